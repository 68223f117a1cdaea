"""Arguments that several commands take, and reading them as people type them."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from typing import Annotated

import typer

from ..client.sweeps import RolloutOptions
from ..events import limits
from ..events.errors import quoted
from ..events.queries import GetHandle
from ..events.selector import requirements
from ..events.value import now
from .invocation import WrongUsage

Loop = Annotated[str, "The loop's id."]
Labels = Annotated[
    list[str] | None, typer.Option("--label", "-l", metavar="KEY=VALUE", help="Can be repeated.")
]
Selector = Annotated[
    list[str] | None,
    typer.Option(
        "--label",
        "--selector",
        "-l",
        metavar="SELECTOR",
        help="As kubectl's: env=prod, team!=pay, 'env in (a,b)', canary, '!canary'. "
        "Can be repeated.",
    ),
]
Percent = Annotated[float | None, typer.Option(min=0, max=100, help="A stable share of the loops.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="As in 2h, or 2026-12-31.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Up to this instant.")]
OfDefinition = Annotated[str | None, "Only loops of this definition."]
Handover = Annotated[bool, "Switch open runs over at their next model request."]
Interrupt = Annotated[bool, "Cancel turns on the old setting."]
_from_catalog = partial(typer.Option, rich_help_panel="From a catalog")
Catalog = Annotated[str | None, _from_catalog(help="Take the model from this catalog.")]
Harness = Annotated[str | None, _from_catalog(help="Default: the agent's default entry's.")]
Source = Annotated[str | None, _from_catalog(help="gateway or native.")]
Alias = Annotated[str | None, _from_catalog("--model", "--alias", help="An alias of the entry.")]
Effort = Annotated[str | None, _from_catalog(help="Default: the model's default.")]
BaseMode = Annotated[bool, "The base mode, in place of --mode."]
Force = Annotated[bool, "Go on past a safety refusal."]
At = Annotated[
    str | None, typer.Option(metavar="TIME|VERSION", help="As it was: 7, 2h, '2026-12-31 14:05'.")
]
Reason = Annotated[str | None, "Why; it goes into the record."]
IfVersion = Annotated[int | None, typer.Option(min=0, help="Refuse unless it is at this version.")]
DryRun = Annotated[bool, "Show what would happen, and change nothing."]
Propose = Annotated[bool, "Store it with its dry run, for somebody else to approve."]
Emergency = Annotated[bool, "Apply it without approval. It needs a --reason, and sends a notice."]
CommandId = Annotated[str | None, "To resend a command whose outcome was unknown."]
Wait = Annotated[
    str | None,
    typer.Option(metavar="60s", help="Wait this long until no turn runs on the old setting."),
]
StreamReplicas = Annotated[
    int, typer.Option(min=1, max=5, help="Copies of each stream; 3 on a cluster.")
]

MaxBytes = Annotated[
    str | None,
    typer.Option(metavar="10GB", help="Room for the journal and the turns together, on each node."),
]

port_option = partial(typer.Option, min=0, max=65535)
HealthPort = Annotated[
    int | None, port_option(min=1, help="Serve /healthz, /readyz and /metrics here.")
]
HealthHost = Annotated[str, "The address for --http-port."]
Issuer = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar="LOOPSTEER_ISSUER", help="Your OpenID Connect provider."),
]
CLIENT_ID = "loopsteer"
ClientId = Annotated[
    str | None,
    typer.Option(envvar="LOOPSTEER_CLIENT_ID", help="Ours at that provider. Default: loopsteer."),
]


@dataclass(kw_only=True)
class Sending:
    """The options of every command that makes a record."""

    reason: Reason = None
    dry_run: DryRun = False
    command_id: CommandId = None
    propose: Propose = False
    emergency: Emergency = False


@dataclass(kw_only=True)
class Share:
    """The options that say which loops get a revision."""

    percent: Percent = None
    label: Selector = None
    again: Annotated[bool, "Roll out a revision that was rolled back."] = False
    force: Force = False

    def options(self, redefine: bool) -> RolloutOptions:
        whom = RolloutOptions(percent=self.percent, selector=selector_of(self.label))
        return whom | {"redefine": redefine, "again": self.again, "force": self.force}


_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_TERM = r"(\d{1,9}(?:\.\d+)?)\s*([a-z]+)\s*"


def labels_of(pairs: list[str] | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, value = map(str.strip, pair.partition("="))
        if not (key and equals) or key.endswith("!") or value.startswith("="):
            raise WrongUsage(f"{quoted(pair)} is no label; write it as key=value")
        if re.search(r",\s*[\w./-]+=", value):
            raise WrongUsage(f"{quoted(pair)} looks like several labels; give each its own -l")
        if labels.setdefault(key, value) != value:
            raise WrongUsage(f"the label {quoted(key)} is given twice, with different values")
    return labels


def selector_of(parts: list[str] | None) -> str | None:
    for part in parts or ():
        requirements(part)  # refuse a bad one before connecting
    return ",".join(parts) if parts else None


def seconds_of(text: str) -> float:
    seconds = 0.0 if text.strip() == "0" else _duration(text.strip().lower())
    if seconds is None:
        raise WrongUsage(
            f"{quoted(text)} is no duration of up to 100 years; "
            "write it with a unit, as in 90s, 15m, 1h30m or 30d"
        )
    return seconds


def dollars_of(text: str) -> float:
    """Parses an amount such as 80, $0.50 or 1,000. One such as 0,5 or 1.000,00 is refused."""
    amount = re.fullmatch(
        r"\$? *((?:[1-9]\d{0,2}(?:,\d{3}){1,2}|\d{1,9})(?:\.\d+)?|\.\d+)", text.strip()
    )
    if amount is None:
        raise WrongUsage(f"{quoted(text)} is no amount of dollars; write it as in 80 or 0.50")
    return float(amount[1].replace(",", ""))


def bytes_of(text: str | None) -> int | None:
    """Parses a size as NATS does: 1G is a billion bytes, and 1GB or 1GiB is 2 to the 30."""
    if text is None:
        return None
    size = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt])(i?b?)|b?)", text.strip().lower())
    if size:
        unit = (1024 if size[3] else 1000) ** (" kmgt".index(size[2] or " "))
        if 64 * limits.KIB <= (total := int(float(size[1]) * unit)) < 2**60:
            return total
    raise WrongUsage(f"{quoted(text)} is no size of 64KB or more; write it as in 500MB or 10GB")


def wait_of(text: str | None) -> float | None:
    return None if text is None else seconds_of(f"{text}s" if text.isdecimal() else text)


def moment_of(at: str | None) -> GetHandle:
    """Parses --at into a query. A bare number is a version, and anything else a time."""
    if at is None:
        return GetHandle()
    if version := re.fullmatch(r"\s*v?([0-9]{1,18})\s*", at):
        return GetHandle(at_version=int(version[1]))
    return GetHandle(at_time=instant_of(at))


def instant_of(text: str) -> datetime:
    """Parses a time. With no offset it is local, and a date alone is the start of that day."""
    typed = text.strip().lower()
    if typed == "now":
        return now()
    if (ago := _duration(typed.removeprefix("-").removesuffix("ago").strip())) is not None:
        return now() - timedelta(seconds=ago)
    iso = re.sub(r"^(?=\d\d?:)", "today ", typed)
    for word, days in (("today", 0), ("yesterday", 1)):
        iso = iso.replace(word, str(date.today() - timedelta(days)))
    iso = re.sub(r"^(\d{4})/(\d\d)/(\d\d)", r"\1-\2-\3", iso)
    iso = re.sub(r"\s*(z|utc|gmt)$", "+00:00", iso)
    iso = re.sub(r"\s+(?=[+-]\d\d(:?\d\d)?$)", "", iso)
    iso = re.sub(r"^(\d{4}-\d\d-\d\d)(?=[+-])", r"\1t00:00", iso)
    iso = re.sub(r"(?:t|\s+)(\d):", r"t0\1:", iso)
    try:
        return datetime.fromisoformat(re.sub(r"\s+", "t", iso).upper()).astimezone()
    except (ValueError, OverflowError):
        raise WrongUsage(
            f"{quoted(text)} is no time; write 2026-12-31, '2026-12-31 14:05', "
            "2026-12-31T14:05+01:00, or 2h for two hours ago"
        ) from None


def _duration(text: str) -> float | None:
    terms = re.findall(_TERM, text)
    if not re.fullmatch(f"(?:{_TERM})+", text) or any(unit not in _UNITS for _, unit in terms):
        return None
    seconds: float = sum(float(number) * _UNITS[unit] for number, unit in terms)
    return seconds if seconds <= limits.DURATION else None
