"""The heap at its peak as folded stacks, for flame graph tools: `main;make_ring;xalloc 3686400`.

Direct mappings are left out, so that the lines of a process add up to its heap's peak.
"""

import itertools
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from devprof.model import Frame, Run
from devprof.report.content.stacks import call_path, heap_stacks
from devprof.report.content.summary import title
from devprof.report.document.prose import plain


def _frame(name: str) -> str:
    return plain(name).replace(";", ":").strip() or "[unknown]"


def _calls(path: Sequence[Frame]) -> Iterator[tuple[tuple[str, ...], str | None]]:
    """Yields each call of a path, as the functions down to the one that is called, with the caller's line."""
    functions = tuple(frame.function for frame in path)
    for depth, caller in enumerate(path[:-1]):
        yield functions[: depth + 2], caller.source


def _labelled(paths: Sequence[Sequence[Frame]]) -> Iterator[list[str]]:
    """Yields the labels of each path. A function that its caller calls from several lines has the line in its own."""
    lines = defaultdict(set)
    for functions, line in itertools.chain.from_iterable(map(_calls, paths)):
        lines[functions].add(line)
    for path in paths:
        labels = [path[0].function]
        for functions, line in _calls(path):
            origin = f" (from {posixpath.basename(line)})" if line and len(lines[functions]) > 1 else ""
            labels.append(functions[-1] + origin)
        yield labels


def render(run: Run) -> str:
    lines: Counter[str] = Counter()
    for result, stacks in heap_stacks(run):
        job = [title(result)] if len(run.results) > 1 else []
        for stack, labels in zip(stacks, _labelled([call_path(stack) for stack in stacks]), strict=True):
            lines[";".join(map(_frame, job + labels))] += stack.bytes
    return "".join(f"{line} {held}\n" for line, held in lines.most_common())
