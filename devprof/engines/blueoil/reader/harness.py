"""Follows the debug binary's main(): what it allocates, and whether it uses the network as the estimate assumes.

That is one Network, made and set up once with no arguments.
"""

import re
from collections.abc import Iterator

from msgspec import Struct

from devprof.engines.blueoil.cpp.interpreter.calls import CallArguments, invoke
from devprof.engines.blueoil.cpp.interpreter.interpreter import StubbedUse
from devprof.engines.blueoil.cpp.syntax import Declaration, child, descendants, parameters, text
from devprof.engines.blueoil.cpp.values import Allocation, CppValue, Unknown
from devprof.engines.blueoil.reader import runtime_allow_list
from devprof.engines.blueoil.reader.audit import unresolved_at
from devprof.engines.blueoil.reader.file_reads import TensorRead, other_reads, size_from_reads, tensor_reads
from devprof.engines.blueoil.reader.trace import Trace, is_network
from devprof.model import Unresolved


class Harness(Struct, frozen=True):
    """The blocks that main() allocates, and those of its actions that the estimate does not cover.

    `loaded` are the bytes of each tensor that Blueoil's own reader holds, for which there is no block.
    """

    blocks: list[Allocation]
    loaded: list[int]
    unresolved: list[Unresolved]


def _is_accounted_for(item: Declaration) -> bool:
    return is_network(item) or "Network" in item.scope or runtime_allow_list.is_support(item)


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
    reads: list[TensorRead] = []
    count, events = len(interpreter.heap.allocations), len(interpreter.heap.events)
    interpreter.state.phase, interpreter.is_stubbed = "main", _is_accounted_for
    for main in interpreter.program.functions("main")[:1]:
        given: list[CppValue] = [Unknown("it depends on the command line") for _ in parameters(main.function)]
        with interpreter.state.inside(main.function, main.unit, {}), interpreter.guarded(main.function.node):
            invoke(interpreter, [main], CallArguments([], given), None)
        unresolved += _members_set(trace, main.function)
        reads = tensor_reads(trace, main.function, main.unit)
    blocks = interpreter.heap.allocations[count:]
    del interpreter.heap.allocations[count:], interpreter.heap.events[events:]
    size_from_reads(trace, blocks, reads)
    stubbed = {use.node for use in interpreter.stubbed_uses}
    return Harness(
        blocks,
        [read.bytes for read in reads if read.call in stubbed],
        [*unresolved, *_unusual_uses(trace), *other_reads(trace, reads)],
    )
