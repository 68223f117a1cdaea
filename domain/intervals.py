"""The difference between two groups of loops, with an interval that may be checked at any time.

The unit is the loop, since one loop's turns resemble each other. The interval is the asymptotic
confidence sequence of arXiv 2103.06476, so looking after every turn does not raise its error rate.
"""

from dataclasses import dataclass
from math import exp, lgamma, log, sqrt

_ERROR_RATE = 0.02
_TIGHTEST_AT = 50  # loops in the smaller group
_TUNING = (-2 * log(_ERROR_RATE) + log(1 - 2 * log(_ERROR_RATE))) / _TIGHTEST_AT
_LONG_ODDS = 100  # to one, against a result that chance alone would give


@dataclass(slots=True)
class Sample:
    """Running sums over the means of a group's loops."""

    loops: int = 0
    values: int = 0  # how many values the means are taken over
    total: float = 0.0
    squares: float = 0.0

    def add_loop(self, values: int, total: float, sign: int = 1) -> None:
        """Adds a loop that has this many values, and this total. A `sign` of -1 takes it out."""
        if values:
            mean = total / values
            self.loops += sign
            self.values += sign * values
            self.total += sign * mean
            self.squares += sign * mean * mean

    @property
    def mean(self) -> float:
        return self.total / self.loops

    @property
    def variance(self) -> float:
        return max(self.squares - self.total * self.mean, 0) / (self.loops - 1)


def margin(old: Sample, new: Sample, size: float) -> float | None:
    """Half the width of the interval of the difference. None while there are too few loops.

    `size` is that of a typical value. A group whose values are all alike has no variance, so we
    allow for its next value being off by that much.
    """
    fewest = min(old.loops, new.loops)
    if fewest < 2 or _log_ways(old.loops, new.loops) < log(_LONG_ODDS):
        return None  # even the most lopsided result could be the luck of the split
    # A few loops often happen to be alike, so both groups are given the larger variance.
    variance = max(old.variance, new.variance) * (1 / old.loops + 1 / new.loops)
    variance += (size / old.values) ** 2 + (size / new.values) ** 2
    grown = fewest * _TUNING + 1
    return sqrt(variance * 2 * grown / (grown - 1) * log(sqrt(grown) / _ERROR_RATE))


def is_uneven(inside: int, outside: int, share: float) -> bool:
    """Whether a split is too lopsided for a random `share`, which is above 0 and below 1.

    This is a Bayes factor against an unknown share, so it too may be checked at any time.
    """
    log_chance = _log_ways(inside, outside) + inside * log(share) + outside * log(1 - share)
    return exp(log_chance) * (inside + outside + 1) < 1 / _LONG_ODDS


def _log_ways(some: int, others: int) -> float:
    """The logarithm of the number of ways to split loops into groups of these sizes."""
    return lgamma(some + others + 1) - lgamma(some + 1) - lgamma(others + 1)
