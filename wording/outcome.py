"""Says in one line whether a command took effect, for a screen that shows the details itself."""

from ..events.replies import Done, LoopDone, OverrideDone, Reply
from .layout import Caution, Said
from .loops import hidden


def outcome(done: Reply) -> Said:
    report = done.override if isinstance(done, OverrideDone) else None
    if not (isinstance(done, Done) and done.changed):
        yield Caution("Nothing was changed, since there was nothing to do.")
    elif report and report.active and report.refused == report.matched and not report.resting:
        yield Caution("The override is in the journal, but no running loop has taken it.")
    else:
        yield "The change is applied, and is in the journal."
    if isinstance(done, LoopDone):
        yield from hidden(done)
