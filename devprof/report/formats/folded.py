"""The heap at its peak as folded stacks, for flame graph tools: `main;make_ring;xalloc 3686400`.

Direct mappings are left out, so that the lines of a process add up to its heap's peak.
"""

from collections import Counter

from devprof.model import Run, Stack
from devprof.report.content.stacks import OTHER_STACKS, heap_stacks
from devprof.report.content.summary import title
from devprof.report.document.prose import plain


def _frame(name: str) -> str:
    return plain(name).replace(";", ":").strip() or "[unknown]"


def _path(stack: Stack) -> list[str]:
    functions = [frame.function for frame in stack.frames] or [OTHER_STACKS]
    if stack.process:
        return [stack.process, *functions]
    return functions


def render(run: Run) -> str:
    lines: Counter[str] = Counter()
    for result, stacks in heap_stacks(run):
        job = [title(result)] if len(run.results) > 1 else []
        for stack in stacks:
            lines[";".join(map(_frame, job + _path(stack)))] += stack.bytes
    return "".join(f"{line} {held}\n" for line, held in lines.most_common())
