"""The figures of a result, each declared once.

Budgets, sweeps, `diff`, `history`, charts and exports all go through `METRICS`. A new figure is one declaration here.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from devprof.base.units import KIB, MIB
from devprof.model.findings import Code
from devprof.model.memory import Bounds, JobMemory
from devprof.model.network import Estimate, huge_page_bytes, overlap_bytes
from devprof.model.verdicts import Figure

if TYPE_CHECKING:
    from devprof.model.result import Result

Basis = Literal["measured", "predicted"]


class Noise(msgspec.Struct, frozen=True):
    """How far a figure moves between runs of one binary: so many `bytes`, and a `share` of its size."""

    bytes: int = 0
    share: float = 0
    # Whether it counts resident pages, and so moves by a whole huge page where there are any.
    counts_pages: bool = False
    # Whether it has Python's small objects in it, and so moves by the error of two runs' samples.
    is_sampled: bool = False

    def of(self, result: "Result", size: int) -> int:
        """Returns the noise in bytes of a figure of this size in this result."""
        has_huge_pages = self.counts_pages and result.rss is not None and bool(result.rss.huge_page_bytes)
        huge_page = huge_page_bytes(result.board.page_bytes if result.board else 4 * KIB)
        sampling = 2 * result.job.heap_error_bytes if self.is_sampled and result.job else 0
        return self.bytes + int(self.share * size) + (huge_page if has_huge_pages else 0) + sampling


class Predicted(NamedTuple):
    """An estimate of a figure, which may be off by `tolerance` bytes either way."""

    bytes: int
    tolerance: int


class JobField(msgspec.Struct, frozen=True):
    """Reads the attribute of a result's `job` that has this name."""

    name: str

    def __call__(self, result: "Result") -> int | None:
        value: int | None = result.job and getattr(result.job, self.name)
        return value


MADE_UP_VALUES = "its sizes depend on the values of an input, and none was given with --input"


def _why_incomplete(result: "Result") -> str:
    """Returns a clause on why the figures of a job that is not complete are lower bounds."""
    if result.has(Code.ALLOCATION_REFUSED):
        return "the job was refused memory that it asked for"
    return "the job was not watched to its end"


def _unpredictable(estimate: Estimate) -> None:
    return None


def _exact(result: "Result") -> None:
    return None


class Metric(msgspec.Struct, frozen=True, eq=False):
    """One figure, in bytes, and all that any command needs to know of it."""

    # Its name in CSV, JUnit, LAVA and JSON.
    key: str
    # Its name in a table, and the `name` of its `Change`.
    label: str
    # Gives None where the result lacks the figure. For one that a budget can be on, it is a `JobField`.
    read: Callable[["Result"], int | None]
    # With a basis, `diff` and `history` hold it to the allowed growth, beyond its noise.
    basis: Basis | None = None
    noise: Noise = Noise()
    # With this word, --budget-on can choose it. A fit within `budget_edge` bytes of the budget is tight.
    budget_on: str | None = None
    budget_edge: int = 0
    # Gives what stands in for it in `estimate`.
    predict: Callable[[Estimate], Predicted | None] = _unpredictable
    # Gives the range in which it lies, where it is in doubt.
    bounds: Callable[["Result"], Bounds | None] = _exact
    # Its name in a sentence, if that is not the label.
    long_label: str | None = None
    # Whether the hooks count it, and not the kernel.
    needs_hooks: bool = False
    # Whether it adds swap to RSS, and so is only a lower bound while swap is unknown.
    adds_swap: bool = False
    # Whether only some kinds of program have it, so that nothing is amiss if one side of a comparison lacks it.
    optional: bool = False
    # The finding that fails it, where a format gives each figure its own verdict.
    failed_by: Code | None = None
    # The attribute of a `HistoryPoint` that has it, beside `figures`.
    history_field: str | None = None
    # The attribute of a `TimelinePoint` that follows it over time, and the name of that curve.
    timeline_field: str | None = None
    timeline_label: str | None = None
    # A chart of its history spans at least this share of it, so that noise does not look like growth.
    chart_span: float = 0.02

    @property
    def in_words(self) -> str:
        return self.long_label or self.label

    @property
    def has_history(self) -> bool:
        return self.basis is not None or self.history_field is not None

    def is_lower_bound(self, result: "Result") -> bool:
        """Says whether a measurement stopped early, so that the true figure may be higher."""
        if result.job is not None and not result.job.complete:
            return True
        return self.needs_hooks and result.heap is not None and not result.heap.complete

    def figure(self, result: "Result") -> Figure:
        """Returns the figure with all that the result knows of its doubt, ready to be judged."""
        value = self.read(result)
        if value is None:
            return Figure.unknown(f"the {self.in_words} could not be {self.basis or 'measured'}")
        figure = Figure.exact(value)
        if bounds := self.bounds(result):
            figure = Figure(value, bounds.least_bytes, bounds.most_bytes, bounds.reason)
        if self.basis == "measured" and result.has(Code.SIZES_FROM_MADE_UP_VALUES):
            return Figure(value, 0, math.inf, MADE_UP_VALUES)  # real ones may take less, too
        if self.basis == "measured" and (self.is_lower_bound(result) or not result.ran_to_end):
            return figure.as_lower_bound(_why_incomplete(result))
        return figure


_declared: list[Metric] = []


def _declare(metric: Metric) -> Metric:
    _declared.append(metric)
    return metric


def _within_tolerance(estimate: Estimate, amount: int | None) -> Predicted | None:
    return None if amount is None else Predicted(amount, estimate.tolerance_bytes or 0)


def _with_rss_doubt(result: "Result", value: int | None) -> Bounds | None:
    if value is None or result.job is None or not result.job.rss_doubt_bytes:
        return None
    reason = "not every peak of its processes could be read"
    return Bounds(least_bytes=value, most_bytes=value + result.job.rss_doubt_bytes, reason=reason)


def _with_sampling_error(result: "Result") -> Bounds | None:
    if result.job is None or result.job.heap_bytes is None or not result.job.heap_error_bytes:
        return None
    heap, error = result.job.heap_bytes, result.job.heap_error_bytes
    return Bounds(
        least_bytes=max(0, heap - error), most_bytes=heap + error, reason="Python's small objects are sampled"
    )


def _predicted_heap(estimate: Estimate) -> Predicted | None:
    if estimate.persistent_bytes is None:
        return None
    heap = estimate.persistent_bytes + (estimate.temporary_bytes or 0)
    # Some of the other anonymous memory, such as the input, is on the heap too.
    return Predicted(heap, max(estimate.tolerance_bytes or 0, (estimate.anonymous_bytes or 0) - heap))


def _measured_buffers(result: "Result") -> int | None:
    sizes = [buffer.measured_bytes for buffer in result.buffers if buffer.persistent]
    if all(size is None for size in sizes):
        return None
    return sum(size or 0 for size in sizes) - overlap_bytes(result.buffers)


# Pages of files come in by the 64 KiB around each fault, so their number depends on where the libraries are loaded.
_FILE_PAGE_NOISE = 512 * KIB
# Each CPU passes its changes on to the board's counters in batches, so memory outside RSS moves in such steps.
COUNTER_NOISE = 512 * KIB

ANNOUNCED = _declare(
    Metric(
        "announced",
        "announced",
        lambda result: result.announced and result.announced.bytes,
        history_field="announced_bytes",
    )
)
ESTIMATED_BUFFERS = _declare(
    Metric(
        "estimated",
        "estimated buffers",
        lambda result: result.estimate and result.estimate.persistent_bytes,
        basis="predicted",
        failed_by=Code.ESTIMATE_MISMATCH,
        history_field="estimated_bytes",
    )
)
PREDICTED_RSS = _declare(
    Metric(
        "predicted-rss",
        "predicted RSS",
        lambda result: result.estimate and result.estimate.rss_bytes,
        basis="predicted",
        noise=Noise(_FILE_PAGE_NOISE),
        history_field="predicted_rss_bytes",
    )
)
TOTAL = _declare(
    Metric(
        "total",
        "total",
        JobField("total_bytes"),
        basis="measured",
        noise=Noise(_FILE_PAGE_NOISE + COUNTER_NOISE, 0.01, counts_pages=True),
        budget_on="total",
        budget_edge=200 * KIB,
        predict=lambda estimate: _within_tolerance(estimate, estimate.total_bytes),
        bounds=lambda result: result.job and result.job.total_bounds,
        long_label="total memory",
        adds_swap=True,
        timeline_field="total_bytes",
        timeline_label="total",
        chart_span=0.2,
    )
)
PEAK_RSS = _declare(
    Metric(
        "peak-rss",
        "peak RSS",
        JobField("peak_bytes"),
        basis="measured",
        noise=Noise(_FILE_PAGE_NOISE, 0.01, counts_pages=True),
        budget_on="rss",
        budget_edge=200 * KIB,
        predict=lambda estimate: _within_tolerance(estimate, estimate.rss_bytes),
        bounds=lambda result: _with_rss_doubt(result, result.job and result.job.peak_bytes),
        adds_swap=True,
        history_field="rss_bytes",
        timeline_field="rss_bytes",
        timeline_label="RSS",
        chart_span=0.2,
    )
)
PEAK_ANONYMOUS = _declare(
    Metric(
        "peak-anonymous",
        "anonymous RSS",
        JobField("anonymous_bytes"),
        basis="measured",
        noise=Noise(40 * KIB, 0.005, counts_pages=True),
        budget_on="anonymous",
        predict=lambda estimate: _within_tolerance(estimate, estimate.anonymous_bytes),
        bounds=lambda result: _with_rss_doubt(result, result.job and result.job.anonymous_bytes),
        long_label="peak anonymous memory",
        history_field="anonymous_bytes",
        timeline_field="anonymous_bytes",
        timeline_label="anonymous",
        chart_span=0.04,
    )
)
PEAK_HEAP = _declare(
    Metric(
        "peak-heap",
        "peak heap",
        JobField("heap_bytes"),
        basis="measured",
        noise=Noise(8 * KIB, is_sampled=True),
        budget_on="heap",
        predict=_predicted_heap,
        bounds=_with_sampling_error,
        needs_hooks=True,
        history_field="heap_bytes",
        timeline_field="heap_bytes",
        timeline_label="heap",
    )
)
BUFFERS = _declare(
    Metric(
        "buffers",
        "buffers",
        _measured_buffers,
        basis="measured",
        needs_hooks=True,
        optional=True,
        history_field="buffer_bytes",
    )
)
IN_USE = _declare(
    Metric(
        "in-use",
        "in use",
        lambda result: result.system and result.system.in_use_bytes,
        basis="measured",
        noise=Noise(_FILE_PAGE_NOISE + COUNTER_NOISE, 0.01),
        budget_edge=MIB,
        long_label="memory in use",
        optional=True,
        timeline_field="in_use_bytes",
        chart_span=0.2,
    )
)
SWAP = _declare(Metric("swap", "swap", JobField("swap_bytes")))
MARGIN = _declare(
    Metric("margin", "margin", lambda result: result.fit and result.fit.margin_bytes, failed_by=Code.OVER_BUDGET)
)
NEEDED = _declare(
    Metric("needed", "needed", lambda result: result.fit.needed_bytes if result.fit and result.fit.needs else None)
)
MINIMUM = _declare(Metric("minimum", "minimum", lambda result: result.minimum and result.minimum.bytes))
LEAK_PER_RUN = _declare(
    Metric(
        "leak-per-run", "leak per run", lambda result: result.leak and result.leak.bytes_per_run, failed_by=Code.LEAK
    )
)

METRICS = tuple(_declared)
BY_BUDGET_ON = {metric.budget_on: metric for metric in METRICS if metric.budget_on}
# What a verdict goes by unless the user chooses.
DEFAULT = TOTAL

if TYPE_CHECKING:  # a type checker cannot compute a Literal
    BudgetOn = str
else:
    BudgetOn = Literal[tuple(BY_BUDGET_ON)]


def with_total_of(job: JobMemory, other: JobMemory) -> JobMemory:
    """Returns a job's memory with another's total, which never goes without its parts and its bounds."""
    return msgspec.structs.replace(
        job,
        total_bytes=other.total_bytes,
        total_bounds=other.total_bounds,
        outside_rss=other.outside_rss,
        cma_bytes=other.cma_bytes,
        driver_rss_bytes=other.driver_rss_bytes,
    )


def known_figures(result: "Result") -> dict[Metric, int]:
    """Returns each figure that the result has, in bytes."""
    return {metric: value for metric in METRICS if (value := metric.read(result)) is not None}
