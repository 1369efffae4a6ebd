"""Stands in for the standard library's allocators, smart pointers and helpers, whose headers are not read."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace
from tree_sitter import Node

from devprof.engines.blueoil.cpp import arithmetic
from devprof.engines.blueoil.cpp.arithmetic import DOUBLE, INT, ONE, ZERO
from devprof.engines.blueoil.cpp.interpreter.conversions import coerce
from devprof.engines.blueoil.cpp.interpreter.expressions import argument_value, argument_values
from devprof.engines.blueoil.cpp.interpreter.heap import name_allocation
from devprof.engines.blueoil.cpp.interpreter.store import Lvalue
from devprof.engines.blueoil.cpp.interpreter.type_resolver import array_of, unknown_type
from devprof.engines.blueoil.cpp.syntax import child, children, descendants, first_child, text
from devprof.engines.blueoil.cpp.values import (
    NULL,
    Allocation,
    CppValue,
    Instance,
    Integer,
    Items,
    Number,
    Pointer,
    Real,
    Type,
    Unknown,
    borrowed,
    element_size,
    is_owner,
    truth,
    why_unknown,
)

if TYPE_CHECKING:
    from devprof.engines.blueoil.cpp.interpreter.interpreter import Interpreter


# The hooks report a block of this size that no buffer accounts for.
NOTICED_FROM = 1024
_BYTE = arithmetic.integer_type(1, False)
# The argument that holds the size.
_C_ALLOCATORS = {"malloc": 0, "valloc": 0, "_mm_malloc": 0, "realloc": 1, "aligned_alloc": 1, "memalign": 1}
_ROUNDINGS: dict[str, Callable[[float], int]] = {"ceil": math.ceil, "floor": math.floor, "trunc": math.trunc}
_EXTREMES: dict[str, Callable[..., Number]] = {"max": max, "min": min}
RESIZING_METHODS = ("resize", "reserve", "assign")


def _rounded(value: CppValue, rounding: Callable[[float], int]) -> CppValue:
    real = arithmetic.convert(value, DOUBLE)
    if isinstance(real, Real):
        return Real(float(rounding(real.value)), DOUBLE)
    return real


class _Receiver(Struct, frozen=True):
    """The smart pointer or vector whose method is called: its expression, value and type, and where it is kept."""

    node: Node | None
    pointer: Pointer
    type: Type
    lvalue: Lvalue | None


def _array(interp: Interpreter, node: Node, count: Node, element: Type, element_text: str) -> Allocation:
    value = argument_value(interp, count)
    if isinstance(value, Real):
        value = arithmetic.convert(value, interp.model.size_t)
    return interp.heap.allocate(node, count, value, element, element_text)


def new_expression(interp: Interpreter, node: Node) -> CppValue:
    kind, shape = interp.types.resolve(child(node, "type")), child(node, "declarator")
    placement = child(node, "placement")
    interp.coverage.follow(next(part for part in node.children if part.type == "new"))
    if placement and not re.search("nothrow|align_val_t", text(placement)):
        return Pointer()
    if shape is None:
        return _single(interp, kind, node, child(node, "type"), children(child(node, "arguments")))
    element_text = interp.state.frame.document.source(child(node, "type") or node)
    for inner in list(descendants(shape))[1:]:
        if inner.type == "new_declarator":
            kind = array_of(kind, interp.evaluate(child(inner, "length")))
            element_text += f"[{text(child(inner, 'length'))}]"
    block = _array(interp, node, child(shape, "length") or shape, kind, element_text)
    if child(node, "arguments"):
        block.write_all()
    return Pointer(block, element=kind)


def _single(interp: Interpreter, kind: Type, node: Node, spelled: Node | None, arguments: list[Node]) -> Pointer:
    """Makes one object on the heap, which counts as a buffer if it is large."""
    made = interp.construct(kind, node, arguments, braces=False)
    interp.coverage.follow_type(spelled, kind)
    if (kind.size or 0) >= NOTICED_FROM or kind.kind == "unknown":
        return Pointer(interp.heap.allocate(node, node, ONE, kind, ""))
    interp.coverage.leave_unlisted(node, kind.size or NOTICED_FROM)
    if isinstance(made, Instance):
        return Pointer(made)
    return Pointer()


def make_vector(interp: Interpreter, kind: Type, node: Node, arguments: list[Node], element_text: str) -> CppValue:
    """Makes a vector from the arguments in its round brackets."""
    if not arguments:
        return Pointer(null=True, holder=kind)
    first = argument_value(interp, arguments[0])
    if is_owner(first) and "move" in text(arguments[0]):
        return first
    element = kind.element or _BYTE
    if element == arithmetic.BOOL or len(kind.arguments) > 1:
        element = unknown_type(f"an element of this vector of {element.name}")
    block = interp.heap.allocate(node, arguments[0], first, element, element_text)
    if not re.search(r"\breserve\s*$", text(child(node, "function"))):
        block.write_all()
        block.filled = block.size or 0
    return Pointer(block, holder=kind, element=element)


def standard_method(
    interp: Interpreter, node: Node, owner: Node | None, value: CppValue, name: str, arguments: list[Node]
) -> CppValue | None:
    """Calls a method of an array, a smart pointer or a vector. None if `name` is not one that is known."""
    if isinstance(value, Items):
        return _array_method(interp, value.type, name)
    if not isinstance(value, Pointer) or value.holder is None:
        return None
    receiver = _Receiver(owner, value, value.holder, interp.store.lvalue(owner))
    if name in ("get", "data", "begin"):
        return borrowed(value)
    if receiver.lvalue is None and name not in ("release", "reset"):
        return None  # what it grows to could not be kept
    if receiver.type.kind == "owner":
        return _owner_method(interp, receiver, name, arguments)
    if name in RESIZING_METHODS and arguments:
        return _resize(interp, node, receiver, arguments)
    if name in ("push_back", "emplace_back") and arguments:
        return _append(interp, node, receiver, arguments[0])
    return None


def _array_method(interp: Interpreter, kind: Type | None, name: str) -> CppValue | None:
    if name == "data":
        return Pointer()
    if name != "size" or kind is None:
        return None
    each = element_size(kind)
    if not kind.size or not each:
        return None
    return Integer(kind.size // each, interp.model.size_t)


def _owner_method(interp: Interpreter, owner: _Receiver, name: str, arguments: list[Node]) -> CppValue | None:
    if name == "release":
        return coerce(interp.types, interp.store.move_from(owner.node), interp.model.pointer_to(_BYTE))
    if name == "reset":
        value = interp.evaluate(arguments[0]) if arguments else NULL
        return interp.store.assign(owner.lvalue, value, text(owner.node))
    return None


def _resize(interp: Interpreter, node: Node, vector: _Receiver, arguments: list[Node]) -> CppValue:
    name = text(vector.node)
    element_text = f"typename std::remove_reference<decltype({name})>::type::value_type"
    uncertainty = ""
    if not vector.pointer.null:
        uncertainty = "a vector that is resized again grows by the library's own rule"
    with interp.state.uncertain(uncertainty):
        made = make_vector(interp, vector.type, node, arguments, element_text)
    return interp.store.assign(vector.lvalue, made, name)


def _append(interp: Interpreter, node: Node, vector: _Receiver, added: Node) -> CppValue:
    """Follows `push_back` or `emplace_back`.

    A vector with no room set aside becomes an unresolved buffer once it may be large enough to be noticed.
    """
    name, lvalue = text(vector.node), vector.lvalue
    name_allocation(interp.evaluate(added), name, final=True)
    interp.heap.appended[node] += element_size(vector.type) or interp.model.pointer_bytes
    element = vector.type.element
    if element is None or element.size is None or interp.program.may_allocate(element.name):
        interp.coverage.abandon(node)  # the element may hold memory of its own
    elif isinstance(vector.pointer.target, Allocation):
        _append_within(interp, node, vector.pointer.target, element.size)
    elif lvalue is None or (not interp.state.uncertainty and 2 * interp.heap.appended[node] < NOTICED_FROM):
        interp.coverage.leave_unlisted(node, element.size)
    else:
        count = Unknown("a vector that is appended to grows by the library's own rule")
        grown = Pointer(interp.heap.allocate(node, node, count, _BYTE, ""), holder=vector.type)
        lvalue.holder[lvalue.key] = grown
        name_allocation(grown, name, final=lvalue.lasting)
    return NULL


def _append_within(interp: Interpreter, node: Node, block: Allocation, each: int) -> None:
    """Appends an element in the room that was reserved. Beyond that, the vector grows by the library's own rule."""
    if block.size is None:
        return
    if interp.state.uncertainty or block.filled + each > block.size:
        interp.coverage.abandon(node)
        return
    block.write(block.filled, each)
    block.filled += each
    interp.coverage.leave_unlisted(node, 0)  # so that a loop which is not followed to its end takes this back


def _fill(interp: Interpreter, name: str, arguments: list[Node]) -> CppValue:
    """Notes what `memset`, `fill` or `fill_n` surely writes."""
    start, second, third = argument_values(interp, arguments)
    if not isinstance(start, Pointer) or not isinstance(start.target, Allocation) or start.offset is None:
        return Unknown(f"{name}() is known only at run time")
    end: int | None = None
    if name == "memset" and isinstance(third, Integer):
        end = start.offset + third.value
    elif name == "fill_n" and isinstance(second, Integer):
        end = start.advanced(second.value).offset
    elif name == "fill" and isinstance(second, Pointer) and second.target is start.target:
        end = second.offset
    value = second if name == "memset" else third
    # The compiler turns malloc() and a fill with zeros into calloc(), which touches nothing.
    may_be_calloc = "malloc" in text(start.target.site.node) and not truth(value)
    if end is not None and not interp.state.uncertainty and not may_be_calloc:
        start.target.write(start.offset, end - start.offset)
    return start


def standard_function(
    interp: Interpreter, node: Node, name: str, template: Node | None, arguments: list[Node]
) -> CppValue | None:
    """Calls a function of the C or C++ library, or of OpenMP. None if `name` is not one that is known."""
    given = first_child(template)
    if given and re.fullmatch(r"make_(unique|shared)(_for_overwrite)?", name):
        return _make_owner(interp, node, name, given, arguments)
    if name in _EXTREMES:
        return _extreme(interp, name, given, arguments)
    if not arguments:
        return _thread_query(interp, name)
    if given and name.endswith("_cast"):
        return coerce(interp.types, interp.evaluate(arguments[0]), interp.types.resolve(given))
    if name in ("move", "forward") and len(arguments) == 1:
        return interp.store.move_from(arguments[0])
    if rounding := _ROUNDINGS.get(name.removesuffix("f")):
        return _rounded(interp.evaluate(arguments[0]), rounding)
    if name in ("memset", "fill", "fill_n") and len(arguments) == 3:
        return _fill(interp, name, arguments)
    if name == "omp_set_num_threads":
        return _set_threads(interp, node, arguments[0])
    return _thread_query(interp, name) or _c_allocator(interp, node, name, arguments)


def _make_owner(interp: Interpreter, node: Node, name: str, made: Node, arguments: list[Node]) -> CppValue:
    kind = interp.types.resolve(made)
    holder = Type("owner", "unique_ptr", element=kind)
    if kind.kind != "array" or not arguments or kind.element is None:
        return replace(_single(interp, kind, node, child(made, "type"), arguments), holder=holder)
    element_text = re.sub(r"\s*\[\s*\]", "", interp.state.frame.document.source(made), count=1)
    uncertainty = ""
    if "shared" in name:
        uncertainty = "make_shared adds a header of the library's own"
    with interp.state.uncertain(uncertainty):
        block = _array(interp, node, arguments[0], kind.element, element_text)
    if not name.endswith("_for_overwrite"):
        block.write_all()
    return Pointer(block, holder=holder, element=kind.element)


def _extreme(interp: Interpreter, name: str, given_type: Node | None, arguments: list[Node]) -> CppValue:
    """Returns the `max` or `min` of the arguments, or of one braced list."""
    kind = interp.types.resolve(given_type) if given_type else None
    values = [interp.evaluate(argument) for argument in arguments]
    if len(values) == 1 and isinstance(values[0], Items):
        values = list(values[0].fields.values())
    converted = [coerce(interp.types, value, kind) for value in values]
    numbers = [value for value in converted if isinstance(value, Number)]
    if not values or len(numbers) < len(values):
        return why_unknown(*values)
    return _EXTREMES[name](numbers, key=lambda number: number.value)


def _thread_query(interp: Interpreter, name: str) -> CppValue | None:
    if name == "omp_get_max_threads":
        interp.asked_for_threads = True
        if not interp.threads:
            return Unknown("the number of threads is set at run time")
        return Integer(interp.threads, INT)
    if name == "omp_get_num_procs" and interp.cores:
        return Integer(interp.cores, INT)
    if name == "hardware_concurrency" and interp.cores:
        return Integer(interp.cores, arithmetic.integer_type(4, False))
    return None


def _set_threads(interp: Interpreter, call: Node, argument: Node) -> CppValue:
    count = interp.evaluate(argument)
    if isinstance(count, Integer) and not interp.state.uncertainty:
        interp.threads = count.value
    else:
        interp.threads = 0
        interp.coverage.abandon(call)
    return NULL


def _c_allocator(interp: Interpreter, node: Node, name: str, arguments: list[Node]) -> CppValue | None:
    """Calls an allocator of the C library, with at least one argument. Returns None if `name` is not one."""
    if name in ("free", "_mm_free"):
        pointer = interp.evaluate(arguments[0])
        interp.heap.release(pointer)
        return NULL if isinstance(pointer, Pointer) else None
    if name == "realloc":
        interp.heap.release(interp.evaluate(arguments[0]))
    if name in _C_ALLOCATORS and _C_ALLOCATORS[name] < len(arguments):
        return Pointer(_array(interp, node, arguments[_C_ALLOCATORS[name]], _BYTE, "char"))
    if name == "calloc" and len(arguments) == 2:
        return _calloc(interp, node, count=arguments[0], each=arguments[1])
    if name == "posix_memalign" and len(arguments) == 3:
        return _posix_memalign(interp, node, result=arguments[0], size=arguments[2])
    return None


def _calloc(interp: Interpreter, node: Node, count: Node, each: Node) -> CppValue:
    element = array_of(_BYTE, interp.evaluate(each))
    element_text = ""
    # Only a constant can be written as the length of an array type.
    if re.fullmatch(r"\s*(sizeof\s*\([^()]*\)|\d+)\s*", text(each)):
        element_text = f"char[{text(each)}]"
    return Pointer(_array(interp, node, count, element, element_text))


def _posix_memalign(interp: Interpreter, node: Node, result: Node, size: Node) -> CppValue:
    address = next((part for part in descendants(result) if text(part).startswith("&")), None)
    variable = child(address, "argument")
    lvalue = interp.store.lvalue(variable)
    interp.store.assign(lvalue, Pointer(_array(interp, node, size, _BYTE, "char")), text(variable or result))
    return ZERO
