"""The one place that gives verdicts. A check passes only if its figure is known to be within its limit.

Every check is a `Figure` held against a limit: bytes against a budget, a gain against the noise, or a count of wrong
values against 0. Evidence that is missing makes a figure a lower bound or unknown, and neither can pass.
"""

import enum
import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

FitWord = Literal["fits", "does-not-fit", "unknown"]
GrowthWord = Literal["grows", "no-growth", "inconclusive"]
LeakWord = Literal["leak", "no-leak", "inconclusive"]
OutputWord = Literal["passed", "failed", "not-checked"]


class Figure(NamedTuple):
    """A quantity whose true value lies between `least` and `most`. `value` is the best estimate, if there is one.

    `doubt` says why the figure is not exact, as a clause that can follow a colon.
    """

    value: float | None
    least: float
    most: float
    doubt: str = ""

    @classmethod
    def exact(cls, value: float) -> "Figure":
        return cls(value, value, value)

    @classmethod
    def within(cls, value: float, tolerance: float, doubt: str = "") -> "Figure":
        """Returns a figure that may be off by `tolerance` either way."""
        return cls(value, value - tolerance, value + tolerance, doubt)

    @classmethod
    def unknown(cls, doubt: str) -> "Figure":
        return cls(None, -math.inf, math.inf, doubt)

    def as_lower_bound(self, doubt: str) -> "Figure":
        """Returns the figure for a quantity that may be any amount higher, as when a run was not watched to its end."""
        return self._replace(most=math.inf, doubt=doubt)

    @property
    def is_lower_bound(self) -> bool:
        return self.most == math.inf

    def minus(self, other: "Figure") -> "Figure":
        """Returns the difference, with the doubt of both."""
        value = None if self.value is None or other.value is None else self.value - other.value
        return Figure(value, self.least - other.most, self.most - other.least, self.doubt or other.doubt)


class Verdict(enum.Enum):
    """The outcome of a check, the worst first. Only this module may make a `PASS`; other code only tests for one."""

    FAIL = 0
    UNKNOWN = 1
    PASS = 2

    @property
    def in_fit(self) -> FitWord:
        return ("does-not-fit", "unknown", "fits")[self.value]

    @property
    def in_growth(self) -> GrowthWord:
        return ("grows", "inconclusive", "no-growth")[self.value]

    @property
    def in_leak(self) -> LeakWord:
        return ("leak", "inconclusive", "no-leak")[self.value]

    @property
    def in_output_check(self) -> OutputWord:
        return ("failed", "not-checked", "passed")[self.value]

    @property
    def in_comparison(self) -> Literal["same", "differs"]:
        """The word for two tensors, which differ unless they are known to be the same."""
        return "same" if self is Verdict.PASS else "differs"


def judge(figure: Figure, limit: float) -> Verdict:
    """Passes a figure that is surely at most `limit`, and fails one that is surely over it."""
    if figure.least > limit:
        return Verdict.FAIL
    return Verdict.PASS if figure.most <= limit else Verdict.UNKNOWN


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Returns the verdict of several checks together. No check at all is no evidence."""
    return min(verdicts, key=lambda verdict: verdict.value, default=Verdict.UNKNOWN)
