"""Predicts a project's memory from its source and a baseline. No earlier run of the project plays any part."""

import re

from msgspec import Struct
from msgspec.structs import replace

from devprof.base.text import listing
from devprof.base.units import KIB, plural, round_up
from devprof.build.recipe import Variant
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.reader.summary import Bounds, SourceSummary, SourceTerm
from devprof.engines.interface import Machine
from devprof.engines.prediction import AnnouncedSum, AnnouncedTerm, LayerDumps, Prediction
from devprof.model import Code, Estimate, Finding, RowId, Share
from devprof.model.network import huge_page_bytes
from devprof.target.arch import AARCH64
from devprof.target.baseline import Footprint, default_baseline

# What a compiled network adds to the empty program, beyond anything that its source states. The
# constants are fitted to Blueoil projects built by GCC 12, by the width of a pointer.
_CODE_PER_SOURCE_BYTE = {4: 1.1, 8: 1.65}
_BOOKKEEPING_BYTES = {4: 56 * KIB, 8: 72 * KIB}
# The used part of a thread's stack, with its descriptor.
_THREAD_BYTES = 20 * KIB
# The baseline was measured with this many OpenMP threads.
_BASELINE_THREADS = 2
# glibc gives a block of this size pages of its own.
_MAPPED_FROM = 128 * KIB
_BLOCK_OVERHEAD = 16
# How far predicted RSS may be off, either way: see docs/method.md.
_TOLERANCE = 0.05
# The kernel maps a file's pages 64 KiB at a time, so even the smallest program varies by this much.
_LEAST_TOLERANCE_BYTES = 160 * KIB
# The share of the libraries' pages that is first used after set-up, for mathematics and for output.
_LIBRARIES_USED_LATE = 0.125
# A static program holds only the library code that it calls, which may be this much less than the empty one's.
_MAYBE_NOT_LINKED = 128 * KIB
# An AArch64 kernel may have pages of 16 KiB. On such a board, projects took up to 400 KiB more than was predicted.
_MAYBE_LARGER_PAGES = 384 * KIB
_DUMP_FOLDER = "debug"


def _kib(anonymous: int, from_files: int) -> Footprint:
    return Footprint(anonymous_bytes=anonymous * KIB, file_bytes=from_files * KIB)


# The empty program of Debian 12, linked statically, without the hooks.
_STATIC_PLAIN = {"x86_64": _kib(96, 1384), "arm": _kib(68, 928), "aarch64": _kib(88, 1260)}
_STATIC_OPENMP = {"x86_64": _kib(112, 1576), "arm": _kib(80, 1056), "aarch64": _kib(100, 1388)}


def _with_overhead(size: int, page: int) -> int:
    if size >= _MAPPED_FROM:
        return round_up(size + _BLOCK_OVERHEAD, page)
    return size + _BLOCK_OVERHEAD


def _persistent_sizes(summary: SourceSummary) -> list[int]:
    return [buffer.estimated_bytes or 0 for buffer in summary.buffers if buffer.persistent]


class _Runtime(Struct, frozen=True):
    """The memory of the C and C++ libraries, linked as the project will be, and whether a board has shown it."""

    empty: Footprint
    page_bytes: int
    measured: bool
    static: bool


def _runtime(summary: SourceSummary, machine: Machine) -> _Runtime:
    """Returns the libraries' memory on a machine. A baseline that was measured with the other link mode is not used."""
    saved = machine.baseline
    static = machine.static or summary.links_statically or (saved is not None and saved.static)
    baseline, page_bytes = default_baseline(machine.arch), machine.page_bytes
    if saved is not None and saved.plain is not None and saved.static == static:
        baseline = saved
    elif static:
        footprints = _STATIC_OPENMP if summary.uses_openmp else _STATIC_PLAIN
        return _Runtime(footprints[machine.arch.isa.machine], page_bytes, measured=False, static=True)
    empty = baseline.openmp if summary.uses_openmp and baseline.openmp else baseline.plain
    assert empty
    return _Runtime(empty, page_bytes, baseline.measured, static)


def _buffers(summary: SourceSummary, page_bytes: int) -> Bounds:
    total = Bounds()
    for amount in summary.resident_buffers:
        most = _with_overhead(amount.most, page_bytes)
        total += Bounds(least=most - amount.spread, most=most)
    return total


def _temporaries(summary: SourceSummary, runtime: _Runtime) -> Bounds:
    """Returns the resident bytes that the temporaries add to the peak.

    At an early peak, the weights, the static arrays and some of the libraries may not have been touched yet.
    """
    untouched = sum(summary.weights.values()) + summary.static_arrays.least
    untouched += round(runtime.empty.file_bytes * _LIBRARIES_USED_LATE)
    return summary.run_peak.or_more(summary.set_up_peak - Bounds(least=untouched))


def _anonymous_parts(summary: SourceSummary, machine: Machine, runtime: _Runtime) -> dict[RowId, Bounds]:
    own = runtime.empty.anonymous_bytes + _BOOKKEEPING_BYTES[machine.arch.isa.pointer_bytes]
    if summary.uses_openmp:
        own += _THREAD_BYTES * ((summary.own_threads or machine.threads) - _BASELINE_THREADS)
    return {
        RowId.BUFFERS: _buffers(summary, runtime.page_bytes),
        RowId.TEMPORARIES: _temporaries(summary, runtime),
        RowId.STATIC_ARRAYS: summary.static_arrays,
        RowId.HARNESS_ARRAYS: summary.harness,
        RowId.RUNTIME_DATA: Bounds.exactly(own),
    }


def _file_parts(summary: SourceSummary, machine: Machine, runtime: _Runtime) -> dict[RowId, Bounds]:
    weights = sum(summary.weights.values())
    libraries = runtime.empty.file_bytes
    code = round(summary.source_bytes * _CODE_PER_SOURCE_BYTE[machine.arch.isa.pointer_bytes])
    return {
        RowId.WEIGHTS: Bounds(least=weights - summary.other_table_bytes, most=weights),
        RowId.PROGRAM_CODE: Bounds.exactly(code),
        RowId.LIBRARIES: Bounds(least=libraries - (_MAYBE_NOT_LINKED if runtime.static else 0), most=libraries),
    }


def _huge_page_uncertainty(summary: SourceSummary, machine: Machine) -> int:
    """Returns the bytes that transparent huge pages may add. One may reach into each end of an untouched block."""
    if not machine.may_have_huge_pages:
        return 0
    return sum(min(amount, 2 * huge_page_bytes(machine.page_bytes)) for amount in summary.untouched)


def _estimate(summary: SourceSummary, machine: Machine) -> Estimate:
    """Returns the estimate, with each part at the top of its range, so that a verdict errs on the safe side."""
    runtime = _runtime(summary, machine)
    anonymous = _anonymous_parts(summary, machine, runtime)
    parts = anonymous | _file_parts(summary, machine, runtime)
    resolved = sum(_persistent_sizes(summary))
    buffers_known = not any(item.persistent for item in summary.unresolved)
    temporaries_known = all(item.persistent for item in summary.unresolved)
    partial = Estimate(
        persistent_bytes=resolved if buffers_known else None,
        resolved_bytes=resolved,
        temporary_bytes=summary.temporary_bytes if temporaries_known else None,
        weights_bytes=parts[RowId.WEIGHTS].most,
        activations=summary.activations,
        unresolved=summary.unresolved,
        rss_parts=tuple(
            Share(name=row.label, bytes=amount.most, id=row) for row, amount in parts.items() if amount.most
        ),
        baseline="measured" if runtime.measured else "default",
    )
    if summary.unresolved:
        return partial
    rss = sum(parts.values(), Bounds())
    ranges = rss.spread + _huge_page_uncertainty(summary, machine)
    if machine.arch.isa is AARCH64 and not runtime.measured:
        ranges += _MAYBE_LARGER_PAGES
    return replace(
        partial,
        rss_bytes=rss.most,
        tolerance_bytes=max(round(rss.most * _TOLERANCE), _LEAST_TOLERANCE_BYTES) + ranges,
        anonymous_bytes=sum(amount.most for amount in anonymous.values()),
    )


def _unresolved_findings(summary: SourceSummary) -> tuple[Finding, ...]:
    if not summary.unresolved:
        return ()
    places = [f"{item.name} ({item.site})" for item in summary.unresolved]
    message = (
        f"The source does not give the memory that is taken in {plural(len(places), 'place')}: {listing(places)}. "
        "So RSS is not predicted; a run measures it."
    )
    names = tuple(item.name for item in summary.unresolved)
    return (Finding.of(Code.ESTIMATE_UNRESOLVED, message, buffers=names),)


def _announced_term(term: SourceTerm) -> AnnouncedTerm:
    # The generator writes the next statement straight after a buffer's name in a comment, with no line end.
    separated = re.sub(r"(?<=_raw)(?=[a-z])", " ", term.source)
    return AnnouncedTerm(bytes=term.bytes, names=tuple(re.findall(r"\w+", separated)))


def _announced_sum(summary: SourceSummary) -> AnnouncedSum | None:
    if not summary.announcement or summary.announcement_site is None:
        return None
    return AnnouncedSum(terms=tuple(map(_announced_term, summary.announcement)), site=summary.announcement_site)


def _without_overruns(summary: SourceSummary) -> SourceSummary:
    """Returns the summary without the unresolved items that stand for an overrun, which leave every size known."""
    overrun = {name for item in summary.findings if item.code == Code.OVERRUN_PREDICTED for name in item.buffers}
    others = tuple(item for item in summary.unresolved if item.persistent or item.name not in overrun)
    return replace(summary, unresolved=others)


def prediction_of(summary: SourceSummary, machine: Machine) -> Prediction:
    sized = _without_overruns(summary)
    return Prediction(
        estimate=replace(_estimate(sized, machine), unresolved=summary.unresolved),
        buffers=summary.buffers,
        layers=summary.layers,
        findings=_unresolved_findings(sized) + summary.findings,
        savings=summary.savings,
        exhaustive=True,
        weight_symbols=tuple(summary.weights),
        announced_sum=_announced_sum(summary),
        dumps=LayerDumps(folder=_DUMP_FOLDER, order=summary.dumps) if summary.dumps else None,
        input_shape=summary.input_shape,
        output_shape=summary.output_shape,
    )


def summary_of(project: BlueoilProject, variant: Variant, threads: int, cores: int | None) -> SourceSummary:
    """Returns what the source says of the project's memory and what `shrink` would save, from the cache if it can."""

    def read() -> SourceSummary:
        from devprof.engines.blueoil.shrink.planning.advice import summary_with_advice

        return summary_with_advice(project.read(variant, threads, cores))

    return project.cached(("summary", variant, threads, cores), SourceSummary, read)


class SourceEstimator:
    """Estimates a project from its source."""

    def __init__(self, project: BlueoilProject) -> None:
        self._project = project

    def estimate(self, machine: Machine) -> Prediction:
        variant = Variant(machine.arch, machine.toolchain.flags)
        return prediction_of(summary_of(self._project, variant, machine.threads, machine.cores), machine)
