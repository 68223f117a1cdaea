"""The bodies of commands. Each checks its own limits, in the client and in the service alike."""

from .base import Command, Duration, Id, PreviewText
from .fleet import (
    BARRED_FOR,
    KEPT_FOR,
    Define,
    EndFailover,
    KeepFailover,
    PublishCatalog,
    Revert,
    SetOverride,
    SetRollout,
)
from .loops import (
    Change,
    ChangeEffort,
    ChangeItem,
    ChangeMode,
    ChangeModel,
    Interrupt,
    Label,
    Redefine,
    Restart,
    SetMode,
    Start,
    Stop,
    WireItem,
)
from .spend import RemoveSpendLimit, SetSpendLimit, SpendGrant
from .teams import Approve, Reject, SetTeams, SignOn
from .turns import (
    DEFAULT_LEASE,
    OneEnd,
    OtherEnd,
    Report,
    Score,
    Seconds,
    Stale,
    TurnCommand,
    TurnEnd,
    TurnRenew,
    TurnStart,
)

__all__ = [
    "BARRED_FOR",
    "COMMANDS",
    "DEFAULT_LEASE",
    "KEPT_FOR",
    "Approve",
    "Change",
    "ChangeEffort",
    "ChangeItem",
    "ChangeMode",
    "ChangeModel",
    "Command",
    "Define",
    "Duration",
    "EndFailover",
    "Id",
    "Interrupt",
    "KeepFailover",
    "Label",
    "OneEnd",
    "OtherEnd",
    "PreviewText",
    "PublishCatalog",
    "Redefine",
    "Reject",
    "RemoveSpendLimit",
    "Report",
    "Restart",
    "Revert",
    "Score",
    "Seconds",
    "SetMode",
    "SetOverride",
    "SetRollout",
    "SetSpendLimit",
    "SetTeams",
    "SignOn",
    "SpendGrant",
    "Stale",
    "Start",
    "Stop",
    "TurnCommand",
    "TurnEnd",
    "TurnRenew",
    "TurnStart",
    "WireItem",
]

COMMANDS: dict[str, type[Command]] = {
    command.verb: command
    for command in (
        *(Define, PublishCatalog, Start, Restart, SetMode, Change, Redefine, Stop, Interrupt),
        *(SetTeams, Approve, Reject, SignOn),
        *(TurnStart, TurnRenew, TurnEnd, Report, SetOverride, Revert, SetRollout, Label),
        *(Score, KeepFailover, EndFailover),
        *(SetSpendLimit, RemoveSpendLimit, SpendGrant),
    )
}
