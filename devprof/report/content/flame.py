"""The call stacks as a tree, in the form that the page's flame graph reads."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from devprof.model import Frame, Stack
from devprof.report.content.stacks import OTHER_STACKS
from devprof.report.document.charts import FlameGraph, FlameMeasure
from devprof.report.document.prose import plain

# A page with more frames would be slow to open.
_MOST_FRAMES = 20_000


class _Measure(NamedTuple):
    """What the width of a frame can stand for, and how a stack gives that in bytes."""

    name: str
    caption: str
    bytes_of: Callable[[Stack], int | None]


_HEAP = _Measure("Requested", "The heap at its own peak.", lambda stack: stack.bytes)
_RESIDENT = _Measure(
    "Resident", "The heap and mappings that were in RAM when RSS peaked.", lambda stack: stack.resident_bytes
)
_REQUESTED_AT_RSS_PEAK = _Measure(
    "Requested at RSS peak",
    "The heap and mappings when RSS peaked.",
    lambda stack: None if stack.device else stack.requested_bytes,
)
_DEVICES = _Measure(
    "Mapped from devices",
    "The mappings of devices and dma-bufs, in RSS or not.",
    lambda stack: stack.requested_bytes if stack.device else 0,
)


@dataclass
class _FlameFrame:
    """One line of a function, reached by one path. Of its `roles`, the one with the most bytes is shown.

    `source` is the line, or else the module.
    """

    name: str
    source: str
    sizes: list[int]
    roles: Counter[str] = field(default_factory=Counter)
    callees: dict[tuple[str, str], "_FlameFrame"] = field(default_factory=dict)

    def add(self, sizes: Sequence[int], role: str) -> None:
        self.sizes = [ours + theirs for ours, theirs in zip(self.sizes, sizes, strict=True)]
        self.roles[role] += max(sizes)

    def callee(self, frame: Frame) -> "_FlameFrame":
        place = (frame.function, frame.source or frame.module or "")
        if place not in self.callees:
            self.callees[place] = _FlameFrame(*place, [0] * len(self.sizes))
        return self.callees[place]


def _with_its_processes(measure: _Measure, stacks: Sequence[Stack]) -> _Measure:
    """Adds to the measure's caption what the graph holds of a job's processes, if there are several."""
    processes = {stack.process for stack in stacks}
    if len(processes) < 2:
        return measure
    known = {stack.process for stack in stacks if measure.bytes_of(stack) is not None}
    remark = "Each process is at its own."
    if known != processes:
        remark = f"This is known of only {len(known)} of the {len(processes)} processes."
    return measure._replace(caption=f"{measure.caption} {remark}")


def _measures(stacks: Sequence[Stack]) -> list[_Measure]:
    """Returns the measures that are known, and that would not draw the same graph as the heap."""
    measures = [_HEAP, _RESIDENT]
    if any((stack.requested_bytes or 0) != stack.bytes for stack in stacks if not stack.device):
        measures.append(_REQUESTED_AT_RSS_PEAK)
    measures.append(_DEVICES)
    return [_with_its_processes(measure, stacks) for measure in measures if any(map(measure.bytes_of, stacks))]


def _role(stack: Stack, index: int) -> str:
    """Returns a frame's role, which chooses its colour. Below the site lie only containers and wrappers."""
    if stack.site is None or index < stack.site:
        return "call"
    if index > stack.site:
        return "wrapper"
    return "mapping" if stack.kind == "mapping" else "site"


def _frames_with_roles(stack: Stack) -> Iterator[tuple[Frame, str]]:
    if stack.process:
        yield Frame(function=stack.process), "call"
    if not stack.frames:
        yield Frame(function=OTHER_STACKS), "wrapper"
    for index, frame in enumerate(stack.frames):
        yield frame, _role(stack, index)


def _tree(stacks: Sequence[Stack], measures: Sequence[_Measure]) -> _FlameFrame:
    root = _FlameFrame("all", "", [0] * len(measures))
    for stack in stacks:
        sizes = [max(0, measure.bytes_of(stack) or 0) for measure in measures]
        if not any(sizes):
            continue
        node = root
        node.add(sizes, "call")
        for frame, role in _frames_with_roles(stack):
            node = node.callee(frame)
            node.add(sizes, role)
    return root


def _largest_first(root: _FlameFrame) -> list[tuple[_FlameFrame, _FlameFrame]]:
    """Returns each frame with its caller, the largest first.

    No callee is larger than its caller, and the sort is stable, so none precedes it.
    """
    found = [(root, root)]
    for node, _ in found:
        found += [(callee, node) for callee in node.callees.values()]
    return sorted(found, key=lambda pair: -max(pair[0].sizes))


def _heaviest(weights: Counter[str]) -> str:
    return max(weights, key=weights.__getitem__, default="")


def flame_graph(stacks: Sequence[Stack]) -> FlameGraph | None:
    """Returns the stacks as one tree, or None if they hold no memory."""
    measures = _measures(stacks)
    if not measures:
        return None
    frames = _largest_first(_tree(stacks, measures))
    texts: dict[str, int] = {}
    positions: dict[int, int] = {}
    rows: list[list[int | str]] = []
    for node, caller in frames[:_MOST_FRAMES]:
        positions[id(node)] = len(rows)
        name_index = texts.setdefault(plain(node.name, 400), len(texts))
        source_index = texts.setdefault(plain(node.source, 400), len(texts))
        rows.append([positions[id(caller)], name_index, source_index, _heaviest(node.roles), *node.sizes])
    named = [FlameMeasure(measure.name, measure.caption) for measure in measures]
    return FlameGraph(named, {"texts": list(texts), "frames": rows}, len(frames) - len(rows))
