"""What a run tells its trace. With no OpenTelemetry set up, nothing is made of it."""

from contextlib import AbstractContextManager, nullcontext

from ...events.turn import Failure
from .request import Request
from .turn import Turn


class Trace:
    id: str | None = None

    def current(self) -> AbstractContextManager[None]:
        """Makes the run's present turn the parent of the spans that begin in the block."""
        return nullcontext()

    def turn_began(self, turn: Turn, handed_over: bool) -> None: ...

    def turn_ended(self, turn: Turn) -> None: ...

    def request_began(self, request: Request) -> None: ...

    def request_ended(self, request: Request, succeeded: bool, failure: Failure | None) -> None: ...
