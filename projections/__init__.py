"""Pure folds from records to views, and the proof that the records are whole."""

from .checkpoint import Checkpoint, VerificationError
from .explanation import Cause, Decision, Explanation
from .export import replay
from .handle import fold
from .history import Difference, History, Step, differences
from .turn_verification import TurnVerifier
from .verification import Verifier

__all__ = [
    "Cause",
    "Checkpoint",
    "Decision",
    "Difference",
    "Explanation",
    "History",
    "Step",
    "TurnVerifier",
    "VerificationError",
    "Verifier",
    "differences",
    "fold",
    "replay",
]
