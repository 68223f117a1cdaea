"""What takes turns off their loop's model without changing the loop: a record of the fleet."""

from .model import Model
from .value import Value


class Diversion(Value, frozen=True, kw_only=True):
    """Names the record that diverts a Handle or a turn, such as a failover's."""

    record: str  # its id, such as `override.failover-assistant-balanced-1a2b3c.4`
    record_hash: str
    model: str  # the alias that it diverts to
    instead_of: str | None = None  # the alias that it diverts from
    percent: float | None = None  # of new runs. None is all of them, and open runs too
    unlisted: Model | None = None  # that model at its effort, if the loop's record lacks it
    each_loop: bool = False  # the record is a spend limit that holds for each loop by itself

    @property
    def kind(self) -> str:
        return self.record.partition(".")[0]

    @property
    def name(self) -> str:
        return self.record.partition(".")[2].rpartition(".")[0]

    @property
    def version(self) -> int:
        return int(self.record.rpartition(".")[2])


class ActiveFailover(Value, frozen=True, kw_only=True):
    """A failover in force: enough of its latest record to divert a Handle by a lookup."""

    diversion: Diversion
    definition: str
    revisions: tuple[int, ...]
    served_at: tuple[str, str, str]  # of the model that has failed
    but: tuple[str, ...] = ()  # the loops that are trying that model again


class Failovers(Value, frozen=True, kw_only=True):
    """All the failovers in force at one position of the journal."""

    position: int = 0  # of the last record of any failover
    active: tuple[ActiveFailover, ...] = ()  # oldest first


NO_FAILOVERS = Failovers()
