"""The outcomes of `compare`, `diff` and `history`."""

from typing import Literal

from devprof.errors import Status
from devprof.model.value import Share, Value
from devprof.model.verdicts import GrowthWord

# The file in which a run lists, beside its layer dumps, every layer that the program should have dumped.
DUMP_ORDER = "order.txt"


class Difference(Value, frozen=True, kw_only=True):
    """One layer of a comparison."""

    name: str
    verdict: Literal["same", "differs", "nan", "missing", "shape-mismatch"]
    detail: str = ""
    max_error: float | None = None
    index: tuple[int, ...] | None = None


class Comparison(Value, frozen=True, kw_only=True):
    """The outcome of comparing two sets of dumps."""

    verdict: Literal["same", "differs", "replayed", "continued", "skipped"]
    first_difference: str | None = None
    offset: int | None = None
    order: str = ""
    layers: tuple[Difference, ...] = ()


class Change(Value, frozen=True, kw_only=True):
    """One figure in two runs. `grew` means beyond both the allowance and the noise.

    A change of scope `total` has the key of its `metric`, such as `peak-rss`, and a `verdict`, which is inconclusive
    if the doubt of either run could change it. The scope `outside-rss` is for the parts of `job.outside_rss`, and
    `system` for the rows of the whole board.
    """

    scope: Literal["total", "buffer", "ledger", "site", "outside-rss", "system"]
    name: str
    old_bytes: int
    new_bytes: int
    grew: bool
    source: str | None = None
    metric: str | None = None
    verdict: GrowthWord | None = None

    @property
    def gain(self) -> int:
        return self.new_bytes - self.old_bytes


class HistoryPoint(Value, frozen=True, kw_only=True):
    """One job in one `run`, which is a path. It has no figures unless it was watched to its end.

    `figures` has them all, named by their keys, such as `peak-rss`. The commonest also have an attribute each.
    """

    run: str
    started: str | None = None
    label: str | None = None
    commit: str | None = None
    uncommitted: bool = False
    status: Status = "ok"
    accepted: bool = False
    announced_bytes: int | None = None
    estimated_bytes: int | None = None
    heap_bytes: int | None = None
    rss_bytes: int | None = None
    anonymous_bytes: int | None = None
    buffer_bytes: int | None = None
    predicted_rss_bytes: int | None = None
    figures: tuple[Share, ...] = ()

    def figure(self, key: str) -> int | None:
        """Returns the figure with this key, in bytes."""
        return next((figure.bytes for figure in self.figures if figure.name == key), None)


class HistoryStep(Value, frozen=True, kw_only=True):
    """A rise or fall that stands out, from the point `before` to the one `at`.

    `changes` are the totals that moved, and then the places in which they did. `conditions` changed with it.
    """

    at: HistoryPoint
    before: HistoryPoint
    changes: tuple[Change, ...]
    conditions: tuple[str, ...] = ()


class JobHistory(Value, frozen=True, kw_only=True):
    """One job over many runs, the oldest first.

    The result's own `changes` are from the point `since` to the last one with figures, and were held to `max_growth`.
    """

    points: tuple[HistoryPoint, ...]
    steps: tuple[HistoryStep, ...] = ()
    since: HistoryPoint | None = None
    max_growth: str | None = None
