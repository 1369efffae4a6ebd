"""Adds a survey of the source to a baseline. No earlier run of the project plays any part."""

import re

from msgspec.structs import replace

from devprof.base.text import listing
from devprof.base.units import KIB, plural, round_up
from devprof.build.recipe import Variant
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.reading import Survey, Term
from devprof.engines.forecast import AnnouncedSum, AnnouncedTerm, Forecast, LayerDumps
from devprof.engines.interface import Machine
from devprof.model import Estimate, Finding, Share
from devprof.target.baseline import Baseline, Footprint, default_baseline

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
_DUMP_FOLDER = "debug"


def _with_overhead(size: int, page: int) -> int:
    if size >= _MAPPED_FROM:
        return round_up(size + _BLOCK_OVERHEAD, page)
    return size + _BLOCK_OVERHEAD


def _persistent_sizes(survey: Survey) -> list[int]:
    return [buffer.estimated_bytes or 0 for buffer in survey.buffers if buffer.persistent]


def _empty_program(baseline: Baseline, survey: Survey) -> Footprint:
    if survey.uses_openmp and baseline.openmp:
        return baseline.openmp
    assert baseline.plain
    return baseline.plain


def _anonymous_parts(survey: Survey, machine: Machine, baseline: Baseline) -> dict[str, int]:
    runtime = _empty_program(baseline, survey).anonymous_bytes + _BOOKKEEPING_BYTES[machine.arch.isa.pointer_bytes]
    if survey.uses_openmp:
        runtime += _THREAD_BYTES * (machine.threads - _BASELINE_THREADS)
    return {
        "buffers": sum(_with_overhead(size, baseline.page_bytes) for size in _persistent_sizes(survey)),
        "temporaries": survey.temporary_bytes,
        "static arrays": survey.static_bytes,
        "input and output": survey.harness_bytes,
        "runtime data and stacks": runtime,
    }


def _file_parts(survey: Survey, machine: Machine, baseline: Baseline) -> dict[str, int]:
    return {
        "weights": sum(survey.weights.values()),
        "program code": round(survey.source_bytes * _CODE_PER_SOURCE_BYTE[machine.arch.isa.pointer_bytes]),
        "libraries": _empty_program(baseline, survey).file_bytes,
    }


def _estimate(survey: Survey, machine: Machine) -> Estimate:
    baseline = machine.baseline
    if baseline is None or baseline.plain is None:
        baseline = default_baseline(machine.arch)
    anonymous = _anonymous_parts(survey, machine, baseline)
    parts = anonymous | _file_parts(survey, machine, baseline)
    resolved = sum(_persistent_sizes(survey))
    temporaries_known = all(item.persistent for item in survey.unresolved)
    partial = Estimate(
        persistent_bytes=None,
        resolved_bytes=resolved,
        temporary_bytes=survey.temporary_bytes if temporaries_known else None,
        weights_bytes=parts["weights"],
        activations=survey.activations,
        unresolved=survey.unresolved,
        rss_parts=tuple(Share(name=name, bytes=size) for name, size in parts.items() if size),
        baseline="measured" if baseline.measured else "default",
    )
    if any(item.persistent for item in survey.unresolved):
        return partial
    rss = sum(parts.values())
    return replace(
        partial,
        persistent_bytes=resolved,
        rss_bytes=rss,
        tolerance_bytes=round(rss * _TOLERANCE),
        anonymous_bytes=sum(anonymous.values()),
    )


def _unresolved_findings(survey: Survey) -> tuple[Finding, ...]:
    if not survey.unresolved:
        return ()
    places = [f"{item.name} ({item.site})" for item in survey.unresolved]
    message = (
        f"The source does not give the size of {plural(len(places), 'allocation')}: {listing(places)}. A run "
        "measures them."
    )
    names = tuple(item.name for item in survey.unresolved)
    return (Finding(code="estimate-unresolved", severity="warning", message=message, buffers=names),)


def _announced_term(term: Term) -> AnnouncedTerm:
    # The generator writes the next statement straight after a buffer's name in a comment, with no line end.
    separated = re.sub(r"(?<=_raw)(?=[a-z])", " ", term.source)
    return AnnouncedTerm(bytes=term.bytes, names=tuple(re.findall(r"\w+", separated)))


def _announced_sum(survey: Survey) -> AnnouncedSum | None:
    if not survey.announcement or survey.announcement_site is None:
        return None
    return AnnouncedSum(terms=tuple(map(_announced_term, survey.announcement)), site=survey.announcement_site)


class SourceEstimator:
    """Estimates a project from its source."""

    def __init__(self, project: BlueoilProject) -> None:
        self._project = project

    def estimate(self, machine: Machine) -> Forecast:
        survey = self._project.survey(Variant(machine.arch, machine.toolchain.flags), machine.threads, machine.cores)
        return Forecast(
            estimate=_estimate(survey, machine),
            buffers=survey.buffers,
            layers=survey.layers,
            findings=_unresolved_findings(survey),
            exhaustive=True,
            weight_symbols=tuple(survey.weights),
            announced_sum=_announced_sum(survey),
            dumps=LayerDumps(folder=_DUMP_FOLDER, order=survey.dumps) if survey.dumps else None,
            input_shape=survey.input_shape,
            output_shape=survey.output_shape,
        )
