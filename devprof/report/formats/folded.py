"""The heap at its peak as folded stacks, for flame graph tools: `main;make_ring;xalloc 3686400`.

Direct mappings are left out, so that the lines of a process add up to its heap's peak.
"""

from collections import Counter

from devprof.model import Run
from devprof.report.content.stacks import call_path, heap_stacks
from devprof.report.content.summary import title
from devprof.report.document.prose import plain


def _frame(name: str) -> str:
    return plain(name).replace(";", ":").strip() or "[unknown]"


def render(run: Run) -> str:
    lines: Counter[str] = Counter()
    for result, stacks in heap_stacks(run):
        job = [title(result)] if len(run.results) > 1 else []
        for stack in stacks:
            functions = [frame.function for frame in call_path(stack)]
            lines[";".join(map(_frame, job + functions))] += stack.bytes
    return "".join(f"{line} {held}\n" for line, held in lines.most_common())
