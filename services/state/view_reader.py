"""What every handler and background task starts from: a replica's views of the two streams."""

from dataclasses import dataclass

from .journal_view import JournalView
from .turns_view import TurnsView


@dataclass
class ViewReader:
    journal: JournalView
    turns: TurnsView
