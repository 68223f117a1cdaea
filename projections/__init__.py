"""Pure folds from records to views, and the proof that the records are whole."""

from .explanation import Cause, Decision, Explanation
from .export import replay
from .handle import fold
from .history import Difference, History, Step, differences
from .verification import Checkpoint, VerificationError, Verifier

__all__ = [
    "Cause",
    "Checkpoint",
    "Decision",
    "Difference",
    "Explanation",
    "History",
    "Step",
    "VerificationError",
    "Verifier",
    "differences",
    "fold",
    "replay",
]
