"""Works out how much of what is allocated becomes resident. A page that is never written to takes no memory."""

import re

from msgspec import Struct
from tree_sitter import Node

from devprof.base import ranges
from devprof.engines.blueoil.cpp.interpreter.heap import HeapEvent
from devprof.engines.blueoil.cpp.program import CppProgram
from devprof.engines.blueoil.cpp.scan.suspects import words
from devprof.engines.blueoil.cpp.source import IDENTIFIER
from devprof.engines.blueoil.cpp.syntax import child, node_type, text
from devprof.engines.blueoil.cpp.values import Allocation, StaticArray
from devprof.engines.blueoil.reader.summary import Bounds

# Smaller blocks share their pages with others, and are taken as resident.
_OWN_PAGES_FROM = 32 * 1024
_PAGE_BYTES = 4096
_PASSING_ON = ("return_statement", "initializer_list", "conditional_expression")
_KEEPING_CALL = re.compile(r"\w+_cast\s*<.*|.*(\.|->)reset|\(.*\)|posix_memalign", re.DOTALL)


class HeapPeaks(Struct, frozen=True):
    """The most bytes that are resident beyond the persistent buffers, during set-up and during a run."""

    set_up: Bounds
    run: Bounds


def _reaches_no_contents(word: Node) -> bool:
    """Whether this mention of a pointer declares, sets, tests or frees it."""
    if node_type(word.parent) == "field_expression" and word == child(word.parent, "field"):
        word = word.parent or word
    user = word.parent
    if user is None or word == child(user, "declarator"):
        return True
    if user.type == "assignment_expression":
        return word == child(user, "left") and node_type(user.parent) == "expression_statement"
    if user.type == "field_expression":
        return text(child(user, "field")) in ("reset", "reserve")
    if user.type == "argument_list":
        return text(child(user.parent, "function")) in ("free", "std::free")
    if user.type == "binary_expression":
        return text(child(user, "operator")) in ("==", "!=")
    return user.type in ("delete_expression", "unary_expression", "condition_clause", "field_initializer")


def _is_ever_used(program: CppProgram, name: str) -> bool:
    for (_, code), document in program.documents.items():
        if name in code and not all(map(_reaches_no_contents, words(document.root, {name}))):
            return True
    return False


def _goes_straight_to_its_holder(site: Node) -> bool:
    node = site.parent
    while node is not None and not node.type.endswith(("declaration", "expression_statement", "field_initializer")):
        if node.type in _PASSING_ON:
            return False
        if node.type == "call_expression" and not _KEEPING_CALL.fullmatch(text(child(node, "function"))):
            return False
        node = node.parent
    return True


def _may_be_used(program: CppProgram, block: Allocation) -> bool:
    if not block.holders or not _goes_straight_to_its_holder(block.site.node):
        return True
    return any(_is_ever_used(program, name) for holder in block.holders for name in IDENTIFIER.findall(holder))


def resident(program: CppProgram, block: Allocation) -> Bounds:
    """Returns a block's resident bytes: at least what is surely written, and at most all that any code could reach."""
    size = block.size or 0
    if size < _OWN_PAGES_FROM:
        return Bounds.exactly(size)
    written = ranges.length(ranges.union(block.written))
    if not block.persistent and not _may_be_used(program, block):
        return Bounds(least=0, most=max(written, _PAGE_BYTES))  # the compiler may leave it out
    if written == size or _may_be_used(program, block):
        return Bounds(least=written, most=size)
    return Bounds.exactly(max(written, _PAGE_BYTES))


def static_resident(program: CppProgram, array: StaticArray) -> Bounds:
    """Returns a static array's resident bytes. If it has matrix views, only what they span is touched."""
    if array.spanned is not None:
        return Bounds.exactly(array.spanned)
    if array.size < _OWN_PAGES_FROM:
        return Bounds.exactly(array.size)
    return Bounds(least=0, most=array.size if _is_ever_used(program, array.name) else 0)


def heap_peaks(program: CppProgram, events: list[HeapEvent]) -> HeapPeaks:
    """Replays the heap, and returns its peaks.

    A block that is freed before the buffers are made adds only what it exceeds them by.
    """
    amounts = {event.allocation: resident(program, event.allocation) for event in events if not event.freed}
    live = Bounds() - sum((amount for block, amount in amounts.items() if block.persistent), Bounds())
    set_up = run = Bounds()
    for block, freed in events:
        if freed:
            live -= amounts[block]
            continue
        live += amounts[block]
        if block.phase == "run":
            run = run.or_more(live)
        else:
            set_up = set_up.or_more(live)
    return HeapPeaks(set_up, run)
