"""Puts an engine's estimate of a model in the form that every prediction has."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from devprof.base.text import listing
from devprof.base.units import MIB, plural, size
from devprof.engines.interface import Machine
from devprof.engines.ledger_spec import FILE_BACKED_ROWS, KIND_OF_HEAP_ROW
from devprof.engines.model_file.description import ModelEstimate
from devprof.engines.model_file.engine import ModelEngine
from devprof.engines.prediction import Prediction
from devprof.model import Buffer, Code, Estimate, Finding, RowId, Share
from devprof.model.network import huge_page_bytes
from devprof.target.baseline import default_baseline

_THREAD_STACK_BYTES = 8 * MIB


def _buffers(model_estimate: ModelEstimate) -> tuple[Buffer, ...]:
    sizes = {**model_estimate.parts, **model_estimate.requested}
    return tuple(
        Buffer(name=row.label, kind=kind, estimated_bytes=sizes[row])
        for row, kind in KIND_OF_HEAP_ROW.items()
        if sizes.get(row)
    )


def python_finding(engine: ModelEngine, machine: Machine) -> Iterator[Finding]:
    """Yields what running the model from Python adds, if that has been measured for the machine's architecture."""
    if added := engine.python_bytes.get(machine.arch.isa.machine):
        message = (
            f"These figures are for a C program. From Python, with numpy and {engine.package}, RSS is about "
            f"{size(added)} higher, as measured on {machine.arch.isa.machine} with a small model."
        )
        yield Finding.of(Code.PYTHON_ADDS, message, bytes=added)


def _unresolved_finding(model_estimate: ModelEstimate, command: str) -> Finding:
    names = tuple(item.name for item in model_estimate.unresolved)
    places = [f"{item.name} ({item.reason})" for item in model_estimate.unresolved]
    message = (
        f"The file does not give the memory that is taken in {plural(len(places), 'place')}: {listing(places)}. "
        f"So RSS is not predicted. Measure it on this machine, which takes seconds: {command}"
    )
    return Finding.of(Code.ESTIMATE_UNRESOLVED, message, buffers=names[:100])


def _with_boards_libraries(model_estimate: ModelEstimate, machine: Machine) -> ModelEstimate | None:
    """Returns the estimate with the board's own C libraries in place of Debian 12's.

    Returns None unless `targets check` has measured those.
    """
    measured, usual = machine.baseline, default_baseline(machine.arch).plain
    if measured is None or measured.plain is None or measured.static or usual is None:
        return None
    libraries = model_estimate.parts.get(RowId.LIBRARIES, 0) + measured.plain.file_bytes - usual.file_bytes
    return model_estimate._replace(parts={**model_estimate.parts, RowId.LIBRARIES: max(0, libraries)})


def _huge_page_uncertainty(model_estimate: ModelEstimate, machine: Machine) -> int:
    """Returns the bytes that transparent huge pages may add.

    By the chance of addresses, one may back the top of a thread's stack, and one what is unwritten in an arena.
    """
    if not machine.may_have_huge_pages:
        return 0
    unwritten = sum(amount - model_estimate.parts.get(row, 0) for row, amount in model_estimate.requested.items())
    huge_page = huge_page_bytes(machine.page_bytes)
    of_a_stack = huge_page if machine.threads > 1 and huge_page <= _THREAD_STACK_BYTES else 0
    return of_a_stack + min(unwritten, huge_page)


def prediction_of(
    model_estimate: ModelEstimate,
    machine: Machine,
    how_to_measure: Callable[[], str],
) -> Prediction:
    """Returns the prediction for a machine.

    If anything in the model is unresolved, it has no RSS, and gives the command from `how_to_measure`.
    """
    on_this_board = _with_boards_libraries(model_estimate, machine)
    model_estimate = on_this_board or model_estimate
    buffers, findings = _buffers(model_estimate), model_estimate.findings
    heap = sum(buffer.estimated_bytes or 0 for buffer in buffers)
    estimate = Estimate(
        persistent_bytes=None,
        resolved_bytes=heap,
        weights_bytes=model_estimate.weights_bytes,
        activations=model_estimate.activations,
        unresolved=model_estimate.unresolved,
        rss_parts=tuple(
            Share(name=row.label, bytes=amount, id=row) for row, amount in model_estimate.parts.items() if amount
        ),
        baseline="measured" if on_this_board else "default",
    )
    if model_estimate.unresolved:
        findings = (_unresolved_finding(model_estimate, how_to_measure()), *findings)
    else:
        estimate = replace(
            estimate,
            persistent_bytes=heap,
            rss_bytes=sum(model_estimate.parts.values()),
            anonymous_bytes=sum(amount for row, amount in model_estimate.parts.items() if row not in FILE_BACKED_ROWS),
            tolerance_bytes=model_estimate.tolerance_bytes + _huge_page_uncertainty(model_estimate, machine),
        )
    return Prediction(estimate=estimate, buffers=buffers, layers=model_estimate.layers, findings=findings)
