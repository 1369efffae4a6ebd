"""Turns a trace into the buffers, layers and totals that the rest of devprof works with."""

import itertools
import math
import re
from collections import Counter, defaultdict

from devprof.engines.blueoil import trace as tracing
from devprof.engines.blueoil.cpp.preprocess import Doubt
from devprof.engines.blueoil.cpp.program import allocates
from devprof.engines.blueoil.cpp.syntax import text
from devprof.engines.blueoil.cpp.values import Allocation
from devprof.engines.blueoil.reading import Survey
from devprof.engines.blueoil.trace import Trace
from devprof.model import Activations, Buffer, Layer, Unresolved

_PHASES = ("static", "construct", "init", "run")
_FLOAT32_BYTES = 4


def name_of(allocation: Allocation) -> str:
    return "".join(allocation.name.split()) or "unnamed"


def _site(allocation: Allocation) -> str:
    return allocation.site.document.site(allocation.site.node)


def type_name(allocation: Allocation) -> str:
    element = allocation.site.element
    if not element or "decltype" in element:
        return "unknown"
    return element


def _live_bytes(trace: Trace) -> dict[int | None, int]:
    """For each step, the bytes of the outputs that are still needed. Empty unless every output's size is known."""
    views = trace.graph.views
    if len(trace.tensors) != len(views):
        return {}
    changes = [0] * (len(trace.graph.steps) + 1)
    for view in views:
        if view.first_step is not None and view.last_step is not None:
            changes[view.first_step] += trace.tensors[view.name].bytes
            changes[view.last_step + 1] -= trace.tensors[view.name].bytes
    return dict(enumerate(itertools.accumulate(changes)))


def _temporary_bytes(trace: Trace) -> dict[int | None, int]:
    """The peak of the temporaries, for each step in which all their sizes are known."""
    unknown = {allocation.step for allocation in trace.allocations if allocation.size is None}
    steps = range(len(trace.graph.steps))
    return {step: trace.machine.step_peaks.get(step, 0) for step in steps if step not in unknown}


def _layers(trace: Trace) -> tuple[Layer, ...]:
    if trace.run is None:
        return ()
    live, temporary = _live_bytes(trace), _temporary_bytes(trace)
    layers, owned = [], set()
    for view in trace.graph.views:
        output_bytes, shape = None, None
        if tensor := trace.tensors.get(view.name):
            output_bytes, shape = tensor.bytes, tensor.shape
        layer = Layer(
            name=view.name,
            output_bytes=output_bytes,
            buffer=view.buffer,
            type=trace.run.function.document.source(view.element),
            shape=shape,
            reuses=view.buffer in owned,
            first_step=view.first_step,
            last_step=view.last_step,
            live_bytes=live.get(view.first_step),
            estimated_temporary_bytes=temporary.get(view.first_step),
        )
        layers.append(layer)
        owned.add(view.buffer)
    return tuple(layers)


def _persistent_bytes(trace: Trace) -> Counter[tuple[str, str]]:
    """The known bytes that outlast init(), by name and site."""
    totals: Counter[tuple[str, str]] = Counter()
    for allocation in trace.allocations:
        if allocation.persistent:
            totals[name_of(allocation), _site(allocation)] += allocation.size or 0
    return totals


def _grouped(allocations: list[Allocation]) -> list[list[Allocation]]:
    """The allocations behind each buffer: a persistent one alone, and temporaries by their site and phase."""
    groups: dict[object, list[Allocation]] = defaultdict(list)
    for allocation in allocations:
        if allocation.persistent:
            groups[allocation].append(allocation)
        else:
            groups[_site(allocation), allocation.phase].append(allocation)
    return list(groups.values())


def _largest(group: list[Allocation]) -> int | None:
    """None unless every size is known."""
    sizes = [allocation.size for allocation in group if allocation.size is not None]
    if len(sizes) < len(group):
        return None
    return max(sizes)


def _allocating_layers(trace: Trace, group: list[Allocation]) -> list[str]:
    steps = {allocation.step for allocation in group if allocation.step is not None}
    return [trace.graph.steps[step].output.name for step in sorted(steps)]


def _buffers(trace: Trace, with_another_thread: Trace) -> tuple[Buffer, ...]:
    sharing: dict[str, list[str]] = defaultdict(list)
    for view in trace.graph.views:
        sharing[view.buffer].append(view.name)
    viewed = set(sharing)
    growth = _persistent_bytes(with_another_thread)
    growth.subtract(_persistent_bytes(trace))
    buffers = []
    for group in _grouped(trace.allocations):
        first = group[0]
        name, site = name_of(first), _site(first)
        buffer = Buffer(
            name=name,
            kind=trace.kind_of(first, viewed),
            phase=first.phase,
            site=site,
            type=type_name(first),
            persistent=first.persistent,
            estimated_bytes=_largest(group),
            # Of the buffers with one name and site, the first carries the growth of them all.
            per_thread_bytes=growth.pop((name, site), 0),
            layers=tuple(sharing.get(first.name) or _allocating_layers(trace, group)),
        )
        buffers.append(buffer)
    return tuple(sorted(buffers, key=lambda buffer: _PHASES.index(buffer.phase)))


def _size_expressions(trace: Trace) -> str:
    """The source text of the length and element type of every persistent buffer."""
    sites = [allocation.site for allocation in trace.allocations if allocation.persistent]
    return " ".join(f"{site.document.source(site.length)} {site.element}" for site in sites)


def _may_change_a_size(doubt: Doubt, size_expressions: str) -> bool:
    """Whether the code under a conditional allocates, or sets a name that a size is written with."""
    if allocates(doubt.guarded):
        return True
    settings = re.findall(r"(?:#\s*define\s+(\w+)|(\w+)\s*=[^=])", doubt.guarded)
    return any(re.search(rf"\b{macro or variable}\b", size_expressions) for macro, variable in settings)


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
    size_expressions = _size_expressions(trace)
    for doubt in trace.machine.program.preprocessor.doubts.values():
        if _may_change_a_size(doubt, size_expressions):
            site = doubt.file.site(doubt.offset)
            reason = "only the compiler can decide this condition"
            found[site] = Unresolved(name="#if", site=site, source=doubt.file.line_at(doubt.offset), reason=reason)
    return tuple(found.values())


def _activations(trace: Trace, buffers: tuple[Buffer, ...], layers: tuple[Layer, ...]) -> Activations | None:
    sizes = [buffer.estimated_bytes for buffer in buffers if buffer.kind == "activation"]
    if not layers or len(trace.tensors) < len(layers) or None in sizes:
        return None
    tensors = trace.tensors.values()
    return Activations(
        float32_bytes=_FLOAT32_BYTES * sum(tensor.values for tensor in tensors),
        quantized_bytes=sum(tensor.bytes for tensor in tensors),
        reused_bytes=sum(filter(None, sizes)),
        live_peak_bytes=max(layer.live_bytes or 0 for layer in layers),
    )


def _static_bytes(trace: Trace) -> int:
    """Of an array that has matrix views, only what they span is touched."""
    return sum(array.size if array.spanned is None else array.spanned for array in trace.machine.static_arrays)


def _harness_bytes(input_shape: tuple[int, ...] | None, output_shape: tuple[int, ...] | None) -> int:
    """The debug binary holds its input, the expected output and its own output, as float32."""
    values = 0
    if input_shape:
        values += math.prod(input_shape)
    if output_shape:
        values += 2 * math.prod(output_shape)
    return _FLOAT32_BYTES * values


def _source_bytes(trace: Trace) -> int:
    """The length of the code without blanks. A file that units see differently counts once, as last seen."""
    code_by_file = dict(trace.machine.program.documents.keys())
    return sum(len("".join(code.split())) for code in code_by_file.values())


def _dumps(trace: Trace) -> tuple[str, ...]:
    if trace.run is None:
        return ()
    names = re.findall(r'"debug/([^"/]+)"', text(trace.run.function.node))
    return tuple(dict.fromkeys(names))


def summarise(trace: Trace, with_another_thread: Trace, uses_openmp: bool) -> Survey:
    """The survey of a trace. `with_another_thread` is the same set-up with one thread more."""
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
        static_bytes=_static_bytes(trace),
        harness_bytes=_harness_bytes(given, result),
        source_bytes=_source_bytes(trace),
        uses_openmp=uses_openmp,
        announcement=terms,
        announcement_site=site,
        dumps=_dumps(trace),
        input_shape=given,
        output_shape=result,
    )
