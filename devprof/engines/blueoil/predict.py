"""Adds a survey of the source to a baseline. No earlier run of the project plays any part."""

from devprof.base.text import listing
from devprof.base.units import KIB, plural
from devprof.engines.interface import Survey
from devprof.model import Estimate, Finding, Result, Share
from devprof.target.arch import Arch
from devprof.target.baseline import Baseline, default_baseline

# What a compiled network adds to the empty program, beyond anything that its source states. The
# constants are fitted to Blueoil projects built by GCC 12, by the width of a pointer.
_CODE_PER_SOURCE_BYTE = {4: 1.1, 8: 1.65}
_BOOKKEEPING_BYTES = {4: 56 * KIB, 8: 72 * KIB}
# The used part of a thread's stack, with its descriptor.
_THREAD_BYTES = 20 * KIB
# glibc gives a block of this size pages of its own.
_MAPPED_FROM = 128 * KIB


def _with_overhead(size: int, page: int) -> int:
    return -(-(size + 16) // page) * page if size >= _MAPPED_FROM else size + 16


def predict(survey: Survey, arch: Arch, threads: int, baseline: Baseline | None) -> Result:
    """The part of a result that needs no build and no board."""
    sizes = [buffer.estimated_bytes or 0 for buffer in survey.buffers if buffer.persistent]
    complete = not any(item.persistent for item in survey.unresolved)
    if baseline is None or baseline.plain is None:
        baseline = default_baseline(arch)
    empty = (baseline.openmp if survey.uses_openmp else None) or baseline.plain
    assert empty
    width, weights = arch.isa.pointer_bytes, sum(survey.weights.values())
    code = round(survey.source_bytes * _CODE_PER_SOURCE_BYTE[width])
    anonymous = {
        "buffers": sum(_with_overhead(size, baseline.page_bytes) for size in sizes),
        "temporaries": survey.temporary_bytes,
        "static arrays": survey.static_bytes,
        "input and output": survey.harness_bytes,
        "runtime data and stacks": empty.anonymous_bytes
        + _BOOKKEEPING_BYTES[width]
        + _THREAD_BYTES * (threads - 2) * survey.uses_openmp,
    }
    parts = anonymous | {"weights": weights, "program code": code, "libraries": empty.file_bytes}
    estimate = Estimate(
        persistent_bytes=sum(sizes) if complete else None,
        resolved_bytes=sum(sizes),
        rss_bytes=sum(parts.values()) if complete else None,
        anonymous_bytes=sum(anonymous.values()) if complete else None,
        temporary_bytes=survey.temporary_bytes if all(item.persistent for item in survey.unresolved) else None,
        weights_bytes=weights,
        activations=survey.activations,
        unresolved=survey.unresolved,
        rss_parts=tuple(Share(name=name, bytes=size) for name, size in parts.items() if size),
        baseline="measured" if baseline.measured else "default",
    )
    result = Result(threads=threads, estimate=estimate, buffers=survey.buffers, layers=survey.layers)
    if not survey.unresolved:
        return result
    names = [f"{item.name} ({item.site})" for item in survey.unresolved]
    message = (
        f"The source does not give the size of {plural(len(names), 'allocation')}: {listing(names)}. A run "
        "measures them."
    )
    buffers = tuple(item.name for item in survey.unresolved)
    return result.adding(Finding(code="estimate-unresolved", severity="warning", message=message, buffers=buffers))
