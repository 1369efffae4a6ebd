"""Sizes what a project reads from files. Only the two files on its command line have a known size."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tree_sitter import Node

from devprof.engines.blueoil.cpp.program import TranslationUnit
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    child,
    children,
    name_parts,
    parameter_declarator,
    parameters,
    text,
)
from devprof.engines.blueoil.cpp.values import Allocation
from devprof.engines.blueoil.reader import runtime_allow_list
from devprof.engines.blueoil.reader.audit import unresolved_at
from devprof.engines.blueoil.reader.trace import Trace
from devprof.model import Unresolved

_READS_FILES = frozenset({"ifstream", "fread"})
_LOOPS = ("for_statement", "for_range_loop", "while_statement", "do_statement")


class TensorRead(NamedTuple):
    """A call by which main() reads the input or the expected output, and the bytes of that tensor."""

    call: Node
    readers: list[Declaration]
    bytes: int


def _reads_files(item: Declaration) -> bool:
    return item.kind == "function" and not _READS_FILES.isdisjoint(identifiers(text(item.body)))


def _is_within(node: Node, outer: Node) -> bool:
    around: Node | None = node
    while around is not None and around != outer:
        around = around.parent
    return around is not None


def _outside_loops(code: Node) -> Iterator[Node]:
    for part in children(code):
        if part.type not in _LOOPS:
            yield part
            yield from _outside_loops(part)


def tensor_reads(trace: Trace, main: Declaration, unit: TranslationUnit) -> list[TensorRead]:
    """Returns the first call that hands argv[1] to a reader of files, and the first that hands it argv[2]."""
    if main.body is None or len(parameters(main)) < 2:
        return []
    argv, reads = parameter_declarator(parameters(main)[1]).name, []
    calls = [node for node in _outside_loops(main.body) if node.type == "call_expression"]
    for number, side in ((1, "input"), (2, "output")):
        names = {f"{argv}[{number}]", *re.findall(rf"(\w+)\s*=\s*{argv}\[{number}\]\s*[;,]", text(main.body))}
        size = trace.tensor_bytes(side)
        for call in calls:
            if size and any(text(argument) in names for argument in children(child(call, "arguments"))):
                callees = trace.program.functions(name_parts(child(call, "function"))[-1].name, unit)
                if readers := [callee.function for callee in callees if _reads_files(callee.function)]:
                    reads.append(TensorRead(call, readers, size))
                    break
    return reads


def size_from_reads(trace: Trace, blocks: Sequence[Allocation], reads: Sequence[TensorRead]) -> None:
    """Gives the size of a tensor to the block that it is read into, and to each of main()'s that is as long as it."""
    left = list(blocks)
    once = {node for main, _ in trace.program.functions("main") for node in _outside_loops(main.node)}
    for read in reads:
        own = [block for block in left if any(_is_within(block.site.node, reader.node) for reader in read.readers)]
        lengths = {f"{text(argument)}.size()" for argument in children(child(read.call, "arguments"))}
        alike = [
            block
            for block in left
            if block.site.node in once and block.site.element == "float" and text(block.site.length) in lengths
        ]
        for block in (*own[:1], *alike):
            left.remove(block)
            if block.size is None:
                block.size = read.bytes


def other_reads(trace: Trace, reads: Sequence[TensorRead]) -> Iterator[Unresolved]:
    """Yields each use of Blueoil's own reader for a file that is neither the input nor the expected output."""
    known = {read.call for read in reads}
    for use in trace.interpreter.stubbed_uses:
        if use.node not in known and runtime_allow_list.is_support(use.declaration) and _reads_files(use.declaration):
            reason = "devprof does not know the size of the file that is read here"
            yield unresolved_at(use.document, use.node, use.declaration.name, reason, persistent=False)
