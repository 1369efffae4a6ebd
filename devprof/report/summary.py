"""What every report says first about a result: its title, its totals and its four figures."""

from typing import NamedTuple

from devprof.base.text import one_line
from devprof.base.units import plural, size
from devprof.model import Announced, Estimate, Finding, Heap, LedgerRow, Result, Rss


class Figure(NamedTuple):
    """A headline size. `witness` says who counted it, or why it is unknown."""

    name: str
    bytes: int | None
    witness: str


def plain(text: object, limit: int = 2000) -> str:
    """Text from a user or a board, as one line that nothing which displays it will act on."""
    return one_line(str(text), limit)


def title(result: Result) -> str:
    text = " on ".join(filter(None, (result.program, result.target)))
    if result.threads and result.program:
        text += f", {plural(result.threads, 'thread')}"
    return plain(text)


def errors(result: Result) -> list[Finding]:
    return [finding for finding in result.findings if finding.severity == "error"]


def ledger_rows(result: Result) -> tuple[LedgerRow, ...]:
    if result.rss is None:
        return ()
    return result.rss.ledger


def totals(result: Result) -> dict[str, int]:
    """The known totals in bytes, under the names by which other programs follow them."""
    found: dict[str, int | None] = {}
    if result.announced:
        found["announced"] = result.announced.bytes
    if result.estimate:
        found["estimated"] = result.estimate.persistent_bytes
        found["predicted-rss"] = result.estimate.rss_bytes
    if result.heap:
        found["peak-heap"] = result.heap.peak_bytes
    if result.rss:
        found["peak-rss"] = result.rss.peak_bytes
    if result.fit:
        found["margin"] = result.fit.margin_bytes
    if result.leak:
        found["leak-per-run"] = result.leak.bytes_per_run
    return {name: value for name, value in found.items() if value is not None}


def is_emulated(result: Result) -> bool:
    return result.board is not None and result.board.emulation is not None


def emulation_notice(result: Result) -> str | None:
    if result.board is None or result.board.emulation is None:
        return None
    if result.board.emulation == "user":
        return "Emulated by qemu-user: the heap is exact, RSS is not measured, and times are not a board's."
    return "Emulated board: memory is counted by a real kernel under QEMU, and times are not a board's."


def _predictions(estimate: Estimate) -> list[Figure]:
    scope = "alive when init() returns"
    if estimate.persistent_bytes is None:
        scope = f"at least {size(estimate.resolved_bytes)}; some are unresolved"
    basis = "a default baseline (`targets check` measures it)"
    if estimate.baseline == "measured":
        basis = "the target's measured baseline"
    return [
        Figure("buffers", estimate.persistent_bytes, scope),
        Figure("peak RSS", estimate.rss_bytes, f"predicted, from {basis}"),
    ]


def _announced(announced: Announced | None) -> Figure:
    if announced is None:
        return Figure("announced", None, "nothing was announced")
    return Figure("announced", announced.bytes, f"by the {announced.origin}, before init()")


def _estimated(estimate: Estimate | None) -> Figure:
    if estimate is None:
        return Figure("estimated", None, "no estimate was given")
    witness = "buffers, by the host"
    if estimate.rss_bytes:
        witness += f"; predicted RSS {size(estimate.rss_bytes)}"
    if estimate.rss_bytes and estimate.tolerance_bytes:
        witness += f" ± {size(estimate.tolerance_bytes)}"
    return Figure("estimated", estimate.persistent_bytes, witness)


def _allocated(heap: Heap | None) -> Figure:
    if heap is None:
        return Figure("allocated", None, "not measured")
    witness = "peak heap, by the hooks"
    if not heap.complete:
        witness += " until the run broke off"
    return Figure("allocated", heap.peak_bytes, witness)


def _resident(rss: Rss | None) -> Figure:
    if rss is None:
        return Figure("resident", None, "not measured")
    return Figure("resident", rss.peak_bytes, f"peak RSS, by the kernel ({plain(rss.source)})")


def figures(result: Result) -> list[Figure]:
    """The headline sizes: four for a run, two for an estimate alone, and none for any other result."""
    if not (result.announced or result.estimate or result.heap or result.rss):
        return []
    ran = result.run or result.announced or result.heap
    if result.estimate and not ran:
        return _predictions(result.estimate)
    return [_announced(result.announced), _estimated(result.estimate), _allocated(result.heap), _resident(result.rss)]
