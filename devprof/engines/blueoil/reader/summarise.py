"""Turns a trace into the buffers, layers and totals that the rest of devprof works with."""

import itertools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from devprof.base.ranges import Range, intersection
from devprof.engines.blueoil.cpp.preprocess import UndecidedDirective
from devprof.engines.blueoil.cpp.syntax import text
from devprof.engines.blueoil.cpp.values import Allocation
from devprof.engines.blueoil.reader import runtime_allow_list
from devprof.engines.blueoil.reader import trace as tracing
from devprof.engines.blueoil.reader.audit import audit, unresolved_at
from devprof.engines.blueoil.reader.harness import Harness, follow_main
from devprof.engines.blueoil.reader.makefile import DryRun
from devprof.engines.blueoil.reader.residency import heap_peaks, resident, static_resident
from devprof.engines.blueoil.reader.summary import Bounds, SourceSummary
from devprof.engines.blueoil.reader.trace import FLOAT32_BYTES, Tensor, Trace
from devprof.engines.simulation.malloc import PAGE_BYTES
from devprof.model import Activations, Buffer, Layer, Unresolved
from devprof.model.network import huge_page_bytes
from devprof.target.arch import Arch

_PHASES = ("static", "construct", "init", "run")
GENERATED_TABLES = re.compile(r"src/(inputs/|thresholds\.|scaling_factors\.)")
_INERT_DIRECTIVE = re.compile(
    r"^\s*#\s*(if|el|error|warning|include\s*<|pragma\s+(GCC|clang))(.*\\\n)*.*", re.MULTILINE
)


class Reading(NamedTuple):
    """All that is read of a project for one architecture and thread count. Only its `summary` can be cached."""

    arch: Arch
    threads: int
    build: DryRun
    trace: Trace
    summary: SourceSummary


def name_of(allocation: Allocation) -> str:
    return "".join(allocation.name.split()) or "unnamed"


def _site(allocation: Allocation) -> str:
    return allocation.site.document.site(allocation.site.node)


def type_name(allocation: Allocation) -> str:
    element = allocation.site.element
    if not element or "decltype" in element:
        return "unknown"
    return element


def _bytes_in_place(trace: Trace) -> Counter[int | None]:
    """Returns, for each step, the bytes that its outputs share with the inputs that they overwrite."""
    dying: dict[tuple[str, int, int | None], int] = {}
    shared: Counter[int | None] = Counter()
    for view in trace.graph.views:
        tensor = trace.tensors[view.name]
        if tensor.offset is not None:
            shared[view.first_step] += min(tensor.held, dying.get((view.buffer, tensor.offset, view.first_step), 0))
            dying[view.buffer, tensor.offset, view.last_step] = tensor.held
    return shared


def _live_bytes(trace: Trace) -> dict[int | None, int]:
    """Returns, for each step, the bytes of the outputs that are still needed; nothing unless every size is known."""
    views = trace.graph.views
    if len(trace.tensors) != len(views):
        return {}
    changes = [0] * (len(trace.graph.steps) + 1)
    for view in views:
        if view.first_step is not None and view.last_step is not None:
            changes[view.first_step] += trace.tensors[view.name].held
            changes[view.last_step + 1] -= trace.tensors[view.name].held
    shared = _bytes_in_place(trace)
    return {step: live - shared[step] for step, live in enumerate(itertools.accumulate(changes))}


def _temporary_bytes(trace: Trace) -> dict[int | None, int]:
    """Returns the peak bytes of the temporaries, for each step in which all their sizes are known."""
    unknown = {allocation.step for allocation in trace.allocations if allocation.size is None}
    steps = range(len(trace.graph.steps))
    return {step: trace.interpreter.heap.step_peaks.get(step, 0) for step in steps if step not in unknown}


def _span(tensor: Tensor | None) -> Range:
    """The bytes of its buffer that an output lies in; all of them if that is not known."""
    if tensor is None or tensor.offset is None:
        return (0, sys.maxsize)
    return (tensor.offset, tensor.offset + tensor.held)


def _layers(trace: Trace) -> tuple[Layer, ...]:
    if trace.run is None:
        return ()
    live, temporary = _live_bytes(trace), _temporary_bytes(trace)
    layers = []
    used: dict[str, list[Range]] = defaultdict(list)
    for view in trace.graph.views:
        output_bytes, shape, offset = None, None, None
        if tensor := trace.tensors.get(view.name):
            output_bytes, shape, offset = tensor.bytes, tensor.shape, tensor.offset
        span = _span(tensor)
        layer = Layer(
            name=view.name,
            output_bytes=output_bytes,
            buffer=view.buffer,
            type=trace.run.function.document.source(view.element),
            shape=shape,
            reuses=bool(intersection(used[view.buffer], [span])),
            first_step=view.first_step,
            last_step=view.last_step,
            live_bytes=live.get(view.first_step),
            estimated_temporary_bytes=temporary.get(view.first_step),
            offset=offset,
        )
        layers.append(layer)
        used[view.buffer].append(span)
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
    """Returns the bytes of the largest allocation, or None unless every size is known."""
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


def _may_change_memory(directive: UndecidedDirective) -> bool:
    """Whether an undecided directive may change the program's memory.

    Only a conditional around nothing but the system's headers and messages is known not to.
    """
    if directive.guarded is None:
        return True
    if runtime_allow_list.is_byte_order_test(directive.file.name, directive.guarded):
        return False
    return bool(_INERT_DIRECTIVE.sub("", directive.guarded).strip())


def _unsized(blocks: list[Allocation]) -> Iterator[Unresolved]:
    for block in blocks:
        if block.size is None:
            site = block.site
            yield unresolved_at(site.document, site.node, name_of(block), block.reason, persistent=block.persistent)


def _undecided(trace: Trace) -> Iterator[Unresolved]:
    for directive in filter(_may_change_memory, trace.program.preprocessor.undecided.values()):
        line = directive.file.line_at(directive.offset)[:300]
        name = "#if" if directive.guarded is not None else "".join(line.split()[:1])
        yield Unresolved(name=name, site=directive.file.site(directive.offset), source=line, reason=directive.reason)


def _one_for_each_line(items: list[Unresolved]) -> tuple[Unresolved, ...]:
    """Returns the first unresolved item of each line of the source."""
    found: dict[str, Unresolved] = {}
    for item in items:
        found.setdefault(item.site, item)
    return tuple(found.values())


def _activations(trace: Trace, buffers: tuple[Buffer, ...], layers: tuple[Layer, ...]) -> Activations | None:
    sizes = [buffer.estimated_bytes for buffer in buffers if buffer.kind == "activation"]
    if not layers or len(trace.tensors) < len(layers) or not sizes or None in sizes:
        return None
    tensors = trace.tensors.values()
    return Activations(
        float32_bytes=FLOAT32_BYTES * sum(tensor.values for tensor in tensors),
        quantized_bytes=sum(tensor.bytes for tensor in tensors),
        reused_bytes=sum(filter(None, sizes)),
        live_peak_bytes=max(layer.live_bytes or 0 for layer in layers),
    )


def _harness(trace: Trace, harness: Harness) -> Bounds:
    """Returns the resident bytes of the debug binary's own blocks.

    It holds its input, the expected output and its own output, as float32, and any other blocks of main().
    """
    tensors = [size for side in ("input", "output", "output") if (size := trace.tensor_bytes(side))]
    total = Bounds.exactly(sum(tensors))
    for size in harness.loaded:
        tensors.remove(size)
    for block in harness.blocks:
        if block.size in tensors:
            tensors.remove(block.size)
        else:
            # It may be gone before the network's peak, or made after it.
            total += Bounds(least=0, most=resident(trace.program, block).most)
    return total


def _other_table_bytes(trace: Trace, weights: dict[str, int]) -> int:
    total = 0
    for name, size in weights.items():
        files = [item.document.view.file.name for item, _ in trace.program.definitions.get(name, ())]
        if not any(map(GENERATED_TABLES.match, files)):
            total += size
    return total


def _source_bytes(trace: Trace) -> int:
    """The length of the code without blanks. A file that units see differently counts once, as last seen."""
    code_by_file = dict(trace.program.documents.keys())
    return sum(len("".join(code.split())) for code in code_by_file.values())


def _dumps(trace: Trace) -> tuple[str, ...]:
    if trace.run is None:
        return ()
    names = re.findall(r'"debug/([^"/]+)"', text(trace.run.function.node))
    return tuple(dict.fromkeys(names))


def _temporary_peak(trace: Trace) -> int:
    """Returns the most bytes that run() has allocated at once."""
    live = peak = 0
    for block, freed in trace.interpreter.heap.events:
        if block.phase == "run":
            live += -(block.size or 0) if freed else block.size or 0
            peak = max(peak, live)
    return peak


def summarise(trace: Trace, with_another_thread: Trace, build: DryRun, threads: int) -> SourceSummary:
    """Returns the summary of a trace with so many threads. `with_another_thread` is the same set-up with one more."""
    interpreter, program = trace.interpreter, trace.program
    buffers, layers = _buffers(trace, with_another_thread), _layers(trace)
    terms, site = tracing.announcement_terms(trace) or (None, None)
    harness, weights = follow_main(trace), tracing.weights(trace)
    unresolved = [*_undecided(trace), *_unsized([*trace.allocations, *harness.blocks]), *harness.unresolved]
    peaks = heap_peaks(program, interpreter.heap.events)
    kept = {block: resident(program, block) for block in trace.allocations if block.persistent}
    statics = {array: static_resident(program, array) for array in interpreter.store.static_arrays}
    untouched = [(block.size or 0) - amount.most for block, amount in kept.items()]
    if sum(array.size for array in statics) >= huge_page_bytes(PAGE_BYTES):  # the smallest that a board has
        untouched += [array.size - amount.most for array, amount in statics.items()]
    unresolved += audit(interpreter, set(weights))
    return SourceSummary(
        buffers=buffers,
        layers=layers,
        unresolved=(*build.unresolved, *_one_for_each_line(unresolved)),
        activations=_activations(trace, buffers, layers),
        temporary_bytes=_temporary_peak(trace),
        weights=weights,
        resident_buffers=tuple(kept.values()),
        set_up_peak=peaks.set_up,
        run_peak=peaks.run,
        static_arrays=sum(statics.values(), Bounds()),
        untouched=tuple(amount for amount in untouched if amount > 0),
        other_table_bytes=_other_table_bytes(trace, weights),
        links_statically=build.links_statically,
        own_threads=interpreter.threads if interpreter.threads != threads else None,
        harness=_harness(trace, harness),
        source_bytes=_source_bytes(trace),
        uses_openmp="-fopenmp" in build.recipe.flags,
        announcement=terms,
        announcement_site=site,
        dumps=_dumps(trace),
        input_shape=trace.shape_of("input"),
        output_shape=trace.shape_of("output"),
    )
