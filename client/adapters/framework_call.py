"""A framework's call to a model. If the run moves, the framework writes the request anew."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..turns.request import Request
from ..wire import origins, setting
from ..wire.answers import Json
from ..wire.call import Call
from ..wire.governed import Governed, unwrapped
from ..wire.history import History, origin_of
from ..wire.provider import CannotEnforce
from ..wire.vendors import APIS, Api

_current: ContextVar["FrameworkCall"] = ContextVar("loopsteer_call")


class _Moved(Exception):
    """The run has gone on in another turn."""


class FrameworkCall(Call):
    """A Call whose request a framework writes.

    `own_tools` are the framework's, such as handoffs, and are offered in every mode. So are
    `answer_tools`, which carry a structured answer, and use no round. `speaks` are the APIs that
    the framework can write for.
    """

    def __init__(
        self,
        block: Governed,
        *,
        own_tools: Collection[str] = (),
        answer_tools: Collection[str] = (),
        guards_tools: bool = False,
        speaks: Collection[Api] = APIS,
    ) -> None:
        super().__init__(block, guards_tools=guards_tools, answer_tools=answer_tools, speaks=speaks)
        self._own_tools = own_tools
        self._pending: Request | None = None  # to send once the framework has written it

    def offers(self, tool: str) -> bool:
        return super().offers(tool) or tool in self._own_tools

    def is_foreign(self, reasoning: str | None) -> bool:
        return origins.is_foreign(reasoning, origin_of(self.provider, self.turn))

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Wraps one try at the framework's request to `provider`.

        If the run moves meanwhile, the `with` ends with no error and no result, so use it in a
        loop.
        """
        earlier, token = self._pending, _current.set(self)
        try:
            with unwrapped():
                yield
        except BaseException as error:
            if self._pending not in (None, earlier) and isinstance(error, Exception):
                return
            if self._pending:
                self._pending.abandoned()
            if isinstance(error, Exception):
                self.block.require_open()  # the SDKs report the block's end as a lost connection
            raise
        finally:
            _current.reset(token)

    async def _next_request(self, request: Request | None) -> Request:
        request, self._pending, written_for = request or self._pending, None, self.turn
        request = await super()._next_request(request)
        if request.turn is not written_for:
            self._pending = request
            raise _Moved
        return request

    def _shape(self, api: Api, body: Json, history: History) -> None:
        setting.require_as_told(self.provider, body)
        super()._shape(api, body, history)


def current_call() -> Call:
    if call := _current.get(None):
        return call
    raise CannotEnforce("this client is a turn's, and serves only the requests of its agents")
