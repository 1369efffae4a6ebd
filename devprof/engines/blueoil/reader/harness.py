"""Follows the debug binary's main(): what it allocates, and whether it uses the network as the estimate assumes.

That is one Network, made and set up once with no arguments. What main() reads from its files is taken to be the
input and the expected output.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

from devprof.engines.blueoil.cpp.interpreter.calls import CallArguments, invoke
from devprof.engines.blueoil.cpp.interpreter.interpreter import StubbedUse
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import Declaration, child, descendants, parameters, text
from devprof.engines.blueoil.cpp.values import Allocation, CppValue, Unknown
from devprof.engines.blueoil.reader import runtime_allow_list
from devprof.engines.blueoil.reader.audit import unresolved_at
from devprof.engines.blueoil.reader.trace import Trace, is_network
from devprof.model import Unresolved

_READS_FILES = frozenset({"ifstream", "fopen", "fread"})
_SIZE_OF_ANOTHER = re.compile(r"\w+\.size\(\)")


class Harness(Struct, frozen=True):
    """The blocks that main() allocates, and those of its actions that the estimate does not cover."""

    blocks: list[Allocation]
    unresolved: list[Unresolved]


def _is_accounted_for(item: Declaration) -> bool:
    if is_network(item) or "Network" in item.scope or runtime_allow_list.is_support(item):
        return True
    return item.kind == "function" and not _READS_FILES.isdisjoint(identifiers(text(item.body)))


def _changes_the_network(trace: Trace, method: Declaration) -> bool:
    assigned = re.findall(r"(\w+)\s*(?:[-+*/|]?=(?!=)|\+\+|--)", text(method.body))
    return not trace.network.fields.keys().isdisjoint(assigned) or trace.program.may_allocate(text(method.body))


def _why_not_covered(trace: Trace, use: StubbedUse, *, repeated: bool) -> str | None:
    """Returns why the estimate does not cover this use of the network, or None if it does."""
    item = use.declaration
    if trace.run and item is trace.run.function:
        keeps = any(block.phase == "run" and not block.freed for block in trace.allocations)
        return "run() keeps memory, and may be called more than once" if keeps and repeated else None
    if is_network(item) or item is trace.init.function:
        if repeated:
            return "the estimate is for one network that is set up once"
        return "devprof does not follow what is passed here" if use.argument_count else None
    if "Network" in item.scope and _changes_the_network(trace, item):
        return f"devprof does not follow what {item.name}() does to the network"
    return None


def _unusual_uses(trace: Trace) -> Iterator[Unresolved]:
    seen = set()
    for use in trace.interpreter.stubbed_uses:
        reason = _why_not_covered(trace, use, repeated=use.declaration in seen or not use.certain)
        seen.add(use.declaration)
        if reason:
            yield unresolved_at(use.document, use.node, use.declaration.name, reason, persistent=True)


def _members_set(trace: Trace, main: Declaration) -> Iterator[Unresolved]:
    if not re.search(r"(\.|->)\s*\w+\s*[-+*/]?=[^=]", text(main.body)):
        return
    for node in descendants(main.node):
        member = text(child(child(node, "left"), "field"))
        if node.type == "assignment_expression" and member in trace.network.fields:
            reason = "devprof does not follow what main() does to the network"
            yield unresolved_at(main.document, node, member, reason, persistent=True)


def follow_main(trace: Trace) -> Harness:
    """Executes main() last of all. Its blocks are kept apart, since they are none of the network's buffers."""
    interpreter = trace.interpreter
    unresolved: list[Unresolved] = []
    count, events = len(interpreter.heap.allocations), len(interpreter.heap.events)
    interpreter.state.phase, interpreter.is_stubbed = "main", _is_accounted_for
    for main in interpreter.program.functions("main")[:1]:
        given: list[CppValue] = [Unknown("it depends on the command line") for _ in parameters(main.function)]
        with interpreter.state.inside(main.function, main.unit, {}), interpreter.guarded(main.function.node):
            invoke(interpreter, [main], CallArguments([], given), None)
        unresolved += _members_set(trace, main.function)
    blocks = [block for block in interpreter.heap.allocations[count:] if not _is_tensor_sized(block)]
    del interpreter.heap.allocations[count:], interpreter.heap.events[events:]
    return Harness(blocks, [*unresolved, *_unusual_uses(trace)])


def _is_tensor_sized(block: Allocation) -> bool:
    """Whether a block is as long as something that was read from a file."""
    return block.size is None and _SIZE_OF_ANOTHER.fullmatch(text(block.site.length)) is not None
