"""Tracks how full the store is, and refuses turn records before they crowd out the journal."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf, sqrt
from time import monotonic

import msgspec

from ...events.errors import ChangeError
from ...events.record import encode
from ...events.replies import Finding
from .stream import TRANSIENT, ApiError, ApiReply, Stream, StreamInfo

# Fractions of the space for turn records. New turns stop early, so that open ones can still end.
WARN_AT, _STARTS_UNTIL = 0.7, 0.9
_TURNS_SHARE = 0.85  # of a store that the two streams share
_OVERLAP = 10065
_REFRESH, _MEASURE_AGAIN = 1.0, 5.0


class _Limits(msgspec.Struct):
    max_storage: int = -1


class _Tier(msgspec.Struct):
    storage: int = 0
    reserved_storage: int = 0
    limits: _Limits = msgspec.field(default_factory=_Limits)


class _Account(_Tier):
    tiers: dict[str, _Tier] = {}


class Storage:
    """The space used by both streams, in bytes for one copy of each."""

    def __init__(self, journal: Stream, turns: Stream) -> None:
        self._journal, self._turns = journal, turns
        self._server = self._account = inf  # their limits
        self._others = 0.0  # what other streams of the account take, beyond their reservations
        self._in_flight = 0

    @property
    def journal_fullness(self) -> float:
        return _own_fullness(self._journal, 0) or self._shared_fullness(0)

    @property
    def turns_fullness(self) -> float:
        """How full the store is for turn records. At 1, no turn can start."""
        return self._turns_fullness(0) / _STARTS_UNTIL

    @contextmanager
    def turn_record(self, size: int, may_use_reserve: bool) -> Iterator[None]:
        """Reserves space for a turn record during its append, or raises `durable_append_failed`."""
        if (self._turns_fullness(size) if may_use_reserve else self.turns_fullness) >= 1:
            raise ChangeError("durable_append_failed", self._turns_text())
        self._in_flight += size
        try:
            yield
            self._turns.bytes += size  # an estimate, until the next `info`
        finally:
            self._in_flight -= size

    def findings(self) -> Iterator[Finding]:
        if failure := self._journal.failure or self._turns.failure:
            yield Finding("store full", "problem", f"{failure}. {self._remedy()}")
        elif self.turns_fullness >= 1:
            yield Finding("store full", "problem", self._turns_text())
        elif (most := max(self.journal_fullness, self.turns_fullness)) >= WARN_AT:
            what = "the journal" if most == self.journal_fullness else "turn records"
            detail = f"the store for {what} is {most:.0%} full. {self._remedy()}"
            yield Finding("store filling", "warning", detail)

    async def run(self) -> None:
        losses, measured_at = self._journal.link.losses, monotonic()
        while True:
            await asyncio.sleep(_REFRESH)
            # A restart or a reload may have changed the server's limit.
            again = losses != self._journal.link.losses or (
                self.turns_fullness >= WARN_AT and monotonic() - measured_at > _MEASURE_AGAIN
            )
            if await self.measure(server_too=again) and again:
                losses, measured_at = self._journal.link.losses, monotonic()

    async def measure(self, server_too: bool = True) -> bool:
        with suppress(*TRANSIENT, ChangeError, msgspec.DecodeError):
            before = self._account, self._server
            await self._ask_the_account()
            if server_too:
                await self._journal.info()  # the probe below is harmless only if the journal exists
                self._server = await self._largest_reservation(await self._turns.info())
            if (self._account, self._server) != before:
                self._journal.failure = self._turns.failure = None
            return True
        return False

    async def _ask_the_account(self) -> None:
        link, copies = self._journal.link, self._journal.config["num_replicas"]
        answer = await link.request(f"{link.jetstream_api}.INFO", encode({}), _REFRESH)
        account = msgspec.json.decode(answer, type=_Account)
        tier = account.tiers.get(f"R{copies}")
        limit = (tier or account).limits.max_storage
        # A tier's limit is for each copy, and a plain account's for all together.
        self._account = inf if limit <= 0 else limit if tier else limit / copies
        unreserved = ((tier or account).storage - (tier or account).reserved_storage) / copies
        ours = sum(s.bytes for s in (self._journal, self._turns) if s.config["max_bytes"] < 0)
        self._others = max(unreserved - ours, 0)

    async def _largest_reservation(self, turns: StreamInfo) -> float:
        """Finds the server's max_file_store, which NATS tells no client, by bisection.

        Each probe is a stream update that is always refused: for its size if that is too large,
        and otherwise for taking the journal's subjects.
        """

        async def fits(size: float) -> bool:
            asked = {"max_bytes": int(size), "subjects": self._journal.config["subjects"]}
            try:
                await self._turns.call("STREAM.UPDATE.{}", turns.config | asked, ApiReply)
            except ApiError as error:
                return error.code == _OVERLAP
            return False

        low, high = float(max(turns.state.bytes, 1024)), 2.0**60
        if turns.config["max_bytes"] > 0 or await fits(high) or not await fits(low):
            return inf  # the stream has its own limit, or the server does not tell
        while high > low * 1.01:
            middle = sqrt(low * high)
            low, high = (middle, high) if await fits(middle) else (low, middle)
        return low

    def _turns_fullness(self, more: int) -> float:
        more += self._in_flight
        if self._turns.config["max_bytes"] > 0:
            return _own_fullness(self._turns, more)
        return self._shared_fullness(more) / _TURNS_SHARE

    def _shared_fullness(self, more: int) -> float:
        used = self._journal.bytes + self._turns.bytes + self._others + more
        return used / min(self._server, self._account)

    def _turns_text(self) -> str:
        return f"the store is too full for turn records, so turns are stale. {self._remedy()}"

    def _remedy(self) -> str:
        if self._turns.config["max_bytes"] > 0:
            limit = "`serve --max-bytes`"
        elif self._account < self._server * 1.01:
            limit = "the account's max_file"
        else:
            limit = "max_file_store of nats-server"
        return f"Raise {limit}, or shorten `serve --turn-retention`"


def _own_fullness(stream: Stream, more: int) -> float:
    limit: int = stream.config["max_bytes"]
    return (stream.bytes + more) / limit if limit > 0 else 0
