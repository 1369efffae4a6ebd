"""Turns a trace into the buffers, layers and totals that the rest of devprof works with."""

import itertools
import math
import re
from collections import defaultdict

from devprof.engines.blueoil import trace as tracing
from devprof.engines.blueoil.cpp.program import allocates
from devprof.engines.blueoil.cpp.syntax import text
from devprof.engines.blueoil.cpp.values import Allocation
from devprof.engines.blueoil.reading import Survey
from devprof.engines.blueoil.trace import Trace
from devprof.model import Activations, Buffer, Layer, Unresolved


def name_of(allocation: Allocation) -> str:
    return "".join(allocation.name.split()) or "unnamed"


def _site(allocation: Allocation) -> str:
    return allocation.site.document.site(allocation.site.node)


def type_name(allocation: Allocation) -> str:
    element = allocation.site.element
    return "unknown" if not element or "decltype" in element else element


def _layers(trace: Trace) -> tuple[Layer, ...]:
    views, steps = trace.graph.views, len(trace.graph.steps)
    changes = [0] * (steps + 1)
    for view in views:
        if view.first_step is not None and view.last_step is not None and view.name in trace.tensors:
            changes[view.first_step] += trace.tensors[view.name].bytes
            changes[view.last_step + 1] -= trace.tensors[view.name].bytes
    live = list(itertools.accumulate(changes))
    complete = len(trace.tensors) == len(views)
    unknown_steps = {allocation.step for allocation in trace.allocations if allocation.size is None}
    layers, owned = [], set()
    for view in views:
        tensor, step = trace.tensors.get(view.name), view.first_step
        known = step is not None and step not in unknown_steps
        layers.append(
            Layer(
                name=view.name,
                output_bytes=tensor.bytes if tensor else None,
                buffer=view.buffer,
                type=trace.run[0].document.source(view.element) if trace.run else None,
                shape=tensor.shape if tensor else None,
                reuses=view.buffer in owned,
                first_step=step,
                last_step=view.last_step,
                live_bytes=live[step] if step is not None and complete else None,
                estimated_temporary_bytes=trace.machine.step_peaks.get(step or 0, 0) if known else None,
            )
        )
        owned.add(view.buffer)
    return tuple(layers)


def _buffers(trace: Trace, with_another_thread: Trace) -> tuple[Buffer, ...]:
    sharing: dict[str, list[str]] = defaultdict(list)
    for view in trace.graph.views:
        sharing[view.buffer].append(view.name)
    viewed = set(sharing)
    grown: dict[str, int] = defaultdict(int)
    for sign, source in ((1, with_another_thread), (-1, trace)):
        for allocation in source.allocations:
            grown[name_of(allocation) + _site(allocation)] += sign * (allocation.size or 0) * allocation.persistent

    # A temporary is listed once for its site, at its largest.
    groups: dict[object, list[Allocation]] = defaultdict(list)
    for allocation in trace.allocations:
        groups[allocation if allocation.persistent else (_site(allocation), allocation.phase)].append(allocation)
    buffers = []
    for group in groups.values():
        first, sizes = group[0], [allocation.size for allocation in group if allocation.size is not None]
        steps = sorted({allocation.step for allocation in group if allocation.step is not None})
        buffers.append(
            Buffer(
                name=name_of(first),
                kind=trace.kind_of(first, viewed),
                phase=first.phase,
                site=_site(first),
                type=type_name(first),
                persistent=first.persistent,
                estimated_bytes=max(sizes) if len(sizes) == len(group) else None,
                per_thread_bytes=grown.pop(name_of(first) + _site(first), 0),
                layers=tuple(sharing.get(first.name) or (trace.graph.steps[step][1].name for step in steps)),
            )
        )
    return tuple(sorted(buffers, key=lambda buffer: ("static", "construct", "init", "run").index(buffer.phase)))


def _unresolved(trace: Trace) -> tuple[Unresolved, ...]:
    found: dict[str, Unresolved] = {}
    for allocation in trace.allocations:
        if allocation.size is None:
            document, site = allocation.site.document, _site(allocation)
            line = document.view.file.line_at(document.offset(allocation.site.node))[:300]
            found[site] = Unresolved(
                name=name_of(allocation),
                site=site,
                source=line,
                reason=allocation.reason,
                persistent=allocation.persistent,
            )
    sizes = " ".join(
        a.site.document.source(a.site.length) + " " + a.site.element for a in trace.allocations if a.persistent
    )
    for doubt in trace.machine.program.preprocessor.doubts.values():
        defined = re.findall(r"(?:#\s*define\s+(\w+)|(\w+)\s*=[^=])", doubt.guarded)
        if allocates(doubt.guarded) or any(re.search(rf"\b{a or b}\b", sizes) for a, b in defined):
            site = doubt.file.site(doubt.offset)
            reason = "only the compiler can decide this condition"
            found[site] = Unresolved(name="#if", site=site, source=doubt.file.line_at(doubt.offset), reason=reason)
    return tuple(found.values())


def _activations(trace: Trace, buffers: tuple[Buffer, ...], layers: tuple[Layer, ...]) -> Activations | None:
    sizes = [buffer.estimated_bytes for buffer in buffers if buffer.kind == "activation"]
    if not layers or len(trace.tensors) < len(layers) or None in sizes:
        return None
    return Activations(
        float32_bytes=sum(tensor.values * 4 for tensor in trace.tensors.values()),
        quantized_bytes=sum(tensor.bytes for tensor in trace.tensors.values()),
        reused_bytes=sum(size or 0 for size in sizes),
        live_peak_bytes=max(layer.live_bytes or 0 for layer in layers),
    )


def summarise(trace: Trace, with_another_thread: Trace, uses_openmp: bool) -> Survey:
    buffers, layers = _buffers(trace, with_another_thread), _layers(trace)
    terms, site = tracing.announcement_terms(trace) or (None, None)
    given, result = trace.shape_of("input"), trace.shape_of("output")
    return Survey(
        buffers=buffers,
        layers=layers,
        unresolved=_unresolved(trace),
        activations=_activations(trace, buffers, layers),
        temporary_bytes=max(trace.machine.step_peaks.values(), default=0),
        weights=tracing.weights(trace),
        static_bytes=sum(
            array.size if array.spanned is None else array.spanned for array in trace.machine.static_arrays
        ),
        # The debug binary holds its input, the expected output and its own output, as float32.
        harness_bytes=4 * (math.prod(given or (0,)) + 2 * math.prod(result or (0,))),
        source_bytes=sum(len("".join(code.split())) for code in dict(trace.machine.program.documents.keys()).values()),
        uses_openmp=uses_openmp,
        announcement=terms,
        announcement_site=site,
        dumps=tuple(dict.fromkeys(re.findall(r'"debug/([^"/]+)"', text(trace.run[0].node) if trace.run else ""))),
        input_shape=given,
        output_shape=result,
    )
