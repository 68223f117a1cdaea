"""The console's addresses."""

from collections.abc import Awaitable, Callable

from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from .charts import plotly_folder
from .screens import (
    audit,
    change,
    definitions,
    fleet,
    incidents,
    login,
    loop,
    models,
    overrides,
    proposals,
    search,
    spend,
    verify,
)
from .visit import Visit

Screen = Callable[[Visit], Awaitable[Response]]


def console_routes() -> list[BaseRoute]:
    plotly = StaticFiles(directory=plotly_folder())
    return [
        _screen("/", fleet.fleet),
        _screen("/search", search.search),
        _screen("/incidents", incidents.incidents),
        _screen("/incidents/{name}", incidents.incident),
        _screen("/spend", spend.spend),
        _screen("/loops/{name}", loop.loop),
        _screen("/models", models.models),
        _screen("/overrides", overrides.overrides),
        _screen("/overrides/{name}", overrides.override),
        _screen("/definitions", definitions.definitions),
        _screen("/definitions/{name}", definitions.definition),
        _screen("/proposals", proposals.proposals),
        _screen("/proposals/{name}", proposals.proposal, "GET", "POST"),
        _screen("/audit", audit.log),
        _screen("/audit/log.csv", audit.log_csv),
        _screen("/audit/turns", audit.turns),
        _screen("/audit/turns.csv", audit.turns_csv),
        _screen("/audit/verify", verify.verify, "GET", "POST"),
        _screen("/change", change.change, "GET", "POST"),
        _screen("/change/{form}", change.form),
        Route("/login", login.log_in, methods=["GET", "POST"]),
        Route("/login/sso", login.leave_for_provider),
        Route("/login/callback", login.back_from_provider),
        Route("/logout", login.log_out, methods=["POST"]),
        Mount("/static/plotly", GZipMiddleware(plotly, compresslevel=1)),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]


def _screen(path: str, screen: Screen, *methods: str) -> Route:
    async def endpoint(request: Request) -> Response:
        state = request.app.state
        await state.sessions.renew(request)
        async with state.logins.use(state.sessions.credentials(request)) as user:
            return await screen(Visit(request, user))

    return Route(path, endpoint, methods=methods or ["GET"])
