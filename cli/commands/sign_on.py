"""Single sign-on: a person's `login` and `logout`, and `auth`, which checks tokens for NATS."""

import asyncio
import logging
import secrets
import signal
import webbrowser
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import TYPE_CHECKING, Annotated
from urllib.parse import parse_qsl, urlsplit

import typer
from msgspec.structs import asdict

from ...client import connect
from ...events.errors import ChangeError, quoted
from ...transport.environment import variable
from ...transport.link import Link
from ...transport.tokens import SavedLogin
from ...web.racing import first_to_end
from ...wording import teams as wording
from .. import arguments
from ..invocation import Invocation, WrongUsage, run_as_server
from ..terminal import warn

if TYPE_CHECKING:
    from ...transport.openid import OpenIdClient, Tokens

_PORT = 8802  # where a browser comes back to. A provider wants to know the address beforehand.


async def login(
    cli: Invocation,
    issuer: arguments.Issuer = None,
    client_id: arguments.ClientId = None,
    browser: Annotated[bool, "Use this machine's browser, and no code for another device."] = False,
) -> None:
    """Sign on with your company's identity provider. Later commands to this server use that."""
    from ...transport.openid import OpenIdClient

    endpoint, saved = cli.endpoint, SavedLogin(cli.endpoint.address)
    before = saved.read()
    if not (issuer := issuer or before.get("issuer")):
        raise WrongUsage("give the provider's URL, with --issuer or in LOOPSTEER_ISSUER")
    client = OpenIdClient(issuer, client_id or before.get("client_id") or arguments.CLIENT_ID)
    # Asyncio's handler cannot stop a blocking wait.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if client.has_device_flow and not browser:
        tokens = client.by_device(lambda url, code: warn(f"open {url} and confirm the code {code}"))
    else:
        tokens = _by_browser(client)
    signed_on = replace(endpoint.with_only(None, None), token=tokens.id_token)
    async with connect(signed_on, prefix=cli.prefix) as steer:
        who = await steer.whoami()
    saved.save(issuer=issuer, client_id=client.client_id, **tokens._asdict())
    cli.answer(asdict(who), f"You are logged in to {endpoint.address}.", wording.whoami(who))
    if endpoint.has_own_login:
        warn("a NATS login from the options, the environment or a context wins over this one")


async def logout(cli: Invocation) -> None:
    """Forget your sign-on for this server, and have the provider revoke it."""
    from ...transport.openid import OpenIdClient

    address = cli.endpoint.address
    saved = SavedLogin(address)
    was_in = saved.file.exists()
    if was_in and "refresh_token" in (login := saved.remove()):
        try:
            OpenIdClient(login["issuer"], login["client_id"]).revoke(login["refresh_token"])
        except ChangeError as error:
            warn(f"the sign-on is deleted here, but the provider has not revoked it: {error}")
    said = (
        f"You are logged out of {address}." if was_in else f"You were not logged in to {address}."
    )
    cli.answer({"changed": was_in}, said)


async def auth(
    cli: Invocation,
    issuer: arguments.Issuer = None,
    audience: Annotated[
        list[str] | None,
        typer.Option(help="What a token must be for: the client's id. Can be repeated."),
    ] = None,
    groups_claim: Annotated[str, "The claim that lists a person's groups."] = "groups",
    workload: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL=PATTERN",
            envvar="LOOPSTEER_WORKLOADS",
            help="Also take this issuer's tokens, for the subjects that match. Can be repeated.",
        ),
    ] = None,
    account: Annotated[str, "The NATS account of loopsteer's clients."] = "CLIENTS",
    make_secrets: Annotated[bool, "Print new secrets for .env, and exit."] = False,
    http_port: arguments.HealthPort = None,
    http_host: arguments.HealthHost = "127.0.0.1",
) -> None:
    """Run NATS's auth callout, which lets a token's holder in under that identity alone."""
    from ...services.api.health import serving_health
    from ...services.auth.callout import Callout
    from ...services.auth.issuers import Issuer
    from ...services.auth.signing import Signer, new_seed

    if make_secrets:
        print(f"\nLOOPSTEER_AUTH_SEED={(seed := new_seed())}\nAUTH_KEY={Signer(seed).public_key}")
        print(f"AUTH_PASSWORD=p{secrets.token_hex(24)}")  # NATS would read a digit as a number
        return
    if not (issuer and audience):
        raise WrongUsage("give --issuer and --audience")
    audience = [each.strip() for each in audience]
    signer = Signer(variable("LOOPSTEER_AUTH_SEED"))
    others = [Issuer(url, patterns) for url, patterns in _workloads(workload or [], issuer).items()]
    issuers = [Issuer(issuer, groups_claim=groups_claim), *others]
    stop = run_as_server(logging.INFO)
    async with Link.open(cli.endpoint, "auth") as link:
        callout = Callout(link, cli.subjects, signer, issuers, audience, account)
        checks = callout.not_ready, callout.metrics
        async with serving_health(http_host, http_port, *checks) if http_port else nullcontext():
            await first_to_end(callout.run(), stop.wait())


def _workloads(given: list[str], issuer: str) -> dict[str, list[str]]:
    """Parses --workload. A pattern is required, since a CI service's tokens are for anyone."""
    patterns = defaultdict(list)
    for text in given:
        url, _, pattern = map(str.strip, text.partition("="))
        if not pattern or url.rstrip("/") == issuer.rstrip("/"):
            example = "https://token.actions.githubusercontent.com=repo:acme/*"
            raise WrongUsage(f"{quoted(text)} is no further issuer; write it as in {example}")
        patterns[url.rstrip("/")].append(pattern)
    return patterns


def _by_browser(client: "OpenIdClient") -> "Tokens":
    visit, returned = client.begin(f"http://127.0.0.1:{_PORT}/callback"), dict[str, str]()

    class Return(BaseHTTPRequestHandler):
        timeout = 2  # a browser opens spare connections, and sends nothing on them

        def do_GET(self) -> None:
            if (given := dict(parse_qsl(urlsplit(self.path).query))).get("state") == visit.state:
                returned.update(given)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"You can close this page, and go back to the terminal.")

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", _PORT), Return) as server:
        warn(f"open {visit.url}")
        asyncio.get_running_loop().run_in_executor(None, webbrowser.open, visit.url)
        while not returned:
            server.handle_request()
    return client.finish(visit, returned)
