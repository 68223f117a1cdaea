"""`score`: named numbers for a turn."""

from typing import Annotated

from msgspec.structs import asdict

from ...events.commands import Score
from ...events.errors import quoted
from ...events.replies import Done
from ...wording.turns import scores_text
from .. import arguments
from ..invocation import Invocation, WrongUsage


async def score(
    cli: Invocation,
    sending: arguments.Sending,
    loop: arguments.Loop,
    turn: Annotated[str, "The id of any turn of the run."],
    scores: Annotated[list[str], "Each is NAME=NUMBER, such as helpful=1."],
) -> None:
    """Score a turn. The same name again replaces it."""
    given = dict(map(_named_number, scores))
    if len(given) < len(scores):
        raise WrongUsage("a score is given twice")
    async with cli.connect() as steer:
        done = await steer.command(loop, Score(turn=turn, scores=given, **vars(sending)), Done)
    verb = "already has" if not done.changed else "would get" if sending.dry_run else "now has"
    cli.answer(asdict(done), f"Turn {turn} of {loop} {verb} {scores_text(given)}")


def _named_number(word: str) -> tuple[str, float]:
    name, _, number = word.partition("=")
    try:
        return name.strip(), float(number)
    except ValueError:
        raise WrongUsage(f"{quoted(word)} is not NAME=NUMBER, as in helpful=0.5") from None
