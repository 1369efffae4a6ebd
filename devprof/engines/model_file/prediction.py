"""Puts an engine's reckoning of a model in the form that every estimate has."""

from msgspec.structs import replace

from devprof.base.text import listing
from devprof.base.units import MIB, plural
from devprof.engines import ledger_spec
from devprof.engines.interface import Machine
from devprof.engines.model_file.description import Reckoning
from devprof.engines.prediction import Prediction
from devprof.model import Buffer, Code, Estimate, Finding, Share
from devprof.target.baseline import default_baseline

_HUGE_PAGE = 2 * MIB


def _buffers(reckoning: Reckoning) -> tuple[Buffer, ...]:
    sizes = {**reckoning.parts, **reckoning.requested}
    return tuple(
        Buffer(name=name, kind=kind, estimated_bytes=sizes[name])
        for name, kind in ledger_spec.KIND_OF_HEAP_ROW.items()
        if sizes.get(name)
    )


def _unresolved_finding(reckoning: Reckoning) -> Finding:
    names = tuple(item.name for item in reckoning.unresolved)
    places = [f"{item.name} ({item.reason})" for item in reckoning.unresolved]
    message = (
        f"The file does not give the memory that is taken in {plural(len(places), 'place')}: {listing(places)}. "
        "So RSS is not predicted; a run measures it."
    )
    return Finding.of(Code.ESTIMATE_UNRESOLVED, message, buffers=names[:100])


def _with_boards_libraries(reckoning: Reckoning, machine: Machine) -> Reckoning | None:
    """A reckoning is for Debian 12's. None unless `targets check` has measured the board's own."""
    measured, usual = machine.baseline, default_baseline(machine.arch).plain
    if measured is None or measured.plain is None or measured.static or usual is None:
        return None
    libraries = reckoning.parts.get(ledger_spec.LIBRARIES, 0) + measured.plain.file_bytes - usual.file_bytes
    return reckoning._replace(parts={**reckoning.parts, ledger_spec.LIBRARIES: max(0, libraries)})


def _huge_page_doubt(reckoning: Reckoning, machine: Machine) -> int:
    """By the chance of addresses, one may back the top of a thread's stack, and one what is unwritten in an arena."""
    if not machine.may_have_huge_pages:
        return 0
    unwritten = sum(amount - reckoning.parts.get(row, 0) for row, amount in reckoning.requested.items())
    of_a_stack = _HUGE_PAGE if machine.threads > 1 else 0
    return of_a_stack + min(unwritten, _HUGE_PAGE)


def forecast_of(reckoning: Reckoning, machine: Machine) -> Prediction:
    on_this_board = _with_boards_libraries(reckoning, machine)
    reckoning = on_this_board or reckoning
    buffers, findings = _buffers(reckoning), reckoning.findings
    heap = sum(buffer.estimated_bytes or 0 for buffer in buffers)
    estimate = Estimate(
        persistent_bytes=None,
        resolved_bytes=heap,
        weights_bytes=reckoning.weights_bytes,
        activations=reckoning.activations,
        unresolved=reckoning.unresolved,
        rss_parts=tuple(Share(name=name, bytes=amount) for name, amount in reckoning.parts.items() if amount),
        baseline="measured" if on_this_board else "default",
    )
    if reckoning.unresolved:
        findings = (_unresolved_finding(reckoning), *findings)
    else:
        estimate = replace(
            estimate,
            persistent_bytes=heap,
            rss_bytes=sum(reckoning.parts.values()),
            anonymous_bytes=sum(
                amount for name, amount in reckoning.parts.items() if name not in ledger_spec.FROM_FILES
            ),
            tolerance_bytes=reckoning.tolerance_bytes + _huge_page_doubt(reckoning, machine),
        )
    return Prediction(estimate=estimate, buffers=buffers, layers=reckoning.layers, findings=findings)
