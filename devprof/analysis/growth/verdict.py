"""The outcome of every rule for growth, and the words that a result has for it."""

import enum
from typing import Literal

LeakWord = Literal["leak", "no-leak", "inconclusive"]
SteadyGrowthWord = Literal["grows", "no-growth", "inconclusive"]


class Verdict(enum.Enum):
    """Whether memory grows. Each member has its word in `SteadyGrowth.verdict` and in `Leak.verdict`."""

    GROWS = "grows", "leak"
    LEVEL = "no-growth", "no-leak"
    INCONCLUSIVE = "inconclusive", "inconclusive"

    def __init__(self, in_steady_growth: SteadyGrowthWord, in_leak: LeakWord) -> None:
        self.in_steady_growth = in_steady_growth
        self.in_leak = in_leak
