"""Puts values into words for the templates."""

from datetime import UTC, datetime

from markupsafe import Markup
from msgspec.structs import asdict

from ...events.override import Parts, Terms
from ...projections.history import labels_text


def moment(time: datetime) -> Markup:
    """In UTC, until the script puts it into the reader's zone."""
    time = time.astimezone(UTC)
    return Markup('<time datetime="{}">{}</time>').format(
        time.isoformat(timespec="milliseconds"), f"{time:%Y-%m-%d %H:%M:%S} UTC"
    )


def number(count: float) -> str:
    return f"{count:,.0f}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "no price"
    return f"${amount:,.4f}" if 0 < amount < 1 else f"${amount:,.2f}"


def seconds(span: float | None) -> str:
    return "" if span is None else f"{span:,.2f} s"


def mode_name(mode: str) -> str:
    return mode or "(base)"


def parts_text(parts: Parts) -> str:
    chosen = {part: value for part, value in asdict(parts).items() if value is not None}
    return ", ".join(f"{part} {mode_name(value)}" for part, value in chosen.items())


def scope_text(terms: Terms) -> str:
    select = terms.select
    which = labels_text(select.labels), select.selector, select.definition
    text = ", ".join(filter(None, which)) or "all loops"
    if models := [*filter(None, [terms.when_model]), *terms.or_models, *terms.when_providers]:
        text += f", while on {' or '.join(models)}"
    if select.but:
        text += f", but for {counted(len(select.but), 'loop')}"
    return text if select.percent in (None, 100) else f"{select.percent:g}% of {text}"


FILTERS = moment, number, counted, dollars, seconds, mode_name, parts_text, scope_text
