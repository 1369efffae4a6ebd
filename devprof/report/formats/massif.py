"""The heap in the format of Valgrind's Massif, for ms_print and its kin: the timeline, and the stacks at the peak."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from devprof.base.text import slug
from devprof.errors import InputError
from devprof.model import Frame, Result, Run, Stack
from devprof.report.content.stacks import call_path, heap_stacks
from devprof.report.content.summary import title
from devprof.report.document.prose import plain

_ROOT = "(heap allocation functions) malloc/new/new[], --alloc-fns, etc."


@dataclass
class _CallerTree:
    """The bytes that were allocated through one line, and the lines that called it."""

    bytes: int = 0
    callers: dict[str, "_CallerTree"] = field(default_factory=dict)


class _HeapSnapshot(NamedTuple):
    seconds: float
    heap_bytes: int
    is_peak: bool = False


def _text(text: str) -> str:
    """Replaces `#`, which readers take for the start of a comment, and which the names of lambdas have."""
    return plain(text).replace("#", "_")


def _label(frame: Frame) -> str:
    """Returns a frame as Massif writes it. Readers expect an address, which stacks do not keep."""
    if frame.source:
        return f"0x0: {frame.function} ({frame.source})"
    if frame.module:
        return f"0x0: {frame.function} (in {frame.module})"
    return f"0x0: {frame.function}"


def _tree(stacks: Sequence[Stack]) -> _CallerTree:
    root = _CallerTree()
    for stack in stacks:
        node = root
        node.bytes += stack.bytes
        for frame in reversed(call_path(stack)):
            node = node.callers.setdefault(_label(frame), _CallerTree())
            node.bytes += stack.bytes
    return root


def _tree_lines(root: _CallerTree) -> Iterator[str]:
    """Yields the tree depth first, the largest first. It does not recurse: a stack may be deeper than Python's."""
    waiting = [(0, _ROOT, root)]
    while waiting:
        depth, label, node = waiting.pop()
        yield f"{' ' * depth}n{len(node.callers)}: {node.bytes} {_text(label)}"
        smallest_first = sorted(node.callers.items(), key=lambda caller: caller[1].bytes)
        waiting += [(depth + 1, name, caller) for name, caller in smallest_first]


def _snapshots(result: Result, peak_bytes: int) -> list[_HeapSnapshot]:
    """Returns the timeline, with the stacks' peak in place of its highest point."""
    known = [
        _HeapSnapshot(point.seconds, point.heap_bytes) for point in result.timeline if point.heap_bytes is not None
    ]
    if not known:
        seconds = result.run.seconds if result.run else None
        return [_HeapSnapshot(0, 0), _HeapSnapshot(seconds or 0, peak_bytes, is_peak=True)]
    known.sort(key=lambda snapshot: snapshot.seconds)
    highest = max(known, key=lambda snapshot: snapshot.heap_bytes)
    known[known.index(highest)] = _HeapSnapshot(highest.seconds, peak_bytes, is_peak=True)
    return known


def _profile(result: Result, stacks: Sequence[Stack]) -> str:
    tree = _tree(stacks)
    description = f"devprof: {title(result)}"
    if any(stack.process for stack in stacks):
        description += "; the peak snapshot has each process at its own peak"
    arguments = result.run.arguments if result.run else ()
    command = " ".join((result.program or "program", *arguments))
    lines = [f"desc: {_text(description)}", f"cmd: {_text(command)}", "time_unit: ms"]
    for number, snapshot in enumerate(_snapshots(result, tree.bytes)):
        lines += ["#-----------", f"snapshot={number}", "#-----------", f"time={round(1000 * snapshot.seconds)}"]
        lines += [f"mem_heap_B={snapshot.heap_bytes}", "mem_heap_extra_B=0", "mem_stacks_B=0"]
        if snapshot.is_peak:
            lines += ["heap_tree=peak", *_tree_lines(tree)]
        else:
            lines.append("heap_tree=empty")
    return "\n".join(lines) + "\n"


def render(run: Run) -> str:
    first, *others = heap_stacks(run)
    if others:
        message = f"A Massif file holds one job, and this run has {len(others) + 1}."
        raise InputError(message, "Give -o with a folder, which gets a file for each.")
    return _profile(*first)


def pages(run: Run, name: str) -> Iterator[tuple[str, str]]:
    """Yields the name and text of each file. With several jobs, each adds its number and folder to `name`."""
    jobs = heap_stacks(run)
    if len(jobs) == 1:
        yield name, _profile(*jobs[0])
        return
    for number, (result, stacks) in enumerate(jobs, 1):
        yield f"{name}.{number}-{slug(result.folder or title(result))}", _profile(result, stacks)
