"""What the standard library's allocators, smart pointers and helpers do."""

import math
import re
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace
from tree_sitter import Node

from devprof.engines.blueoil.cpp import arithmetic
from devprof.engines.blueoil.cpp.arithmetic import DOUBLE, INT, ONE, ZERO
from devprof.engines.blueoil.cpp.interpreter.expressions import Expressions
from devprof.engines.blueoil.cpp.interpreter.store import Lvalue
from devprof.engines.blueoil.cpp.interpreter.type_resolver import array_of, unknown_type
from devprof.engines.blueoil.cpp.syntax import child, children, descendants, first_child, parse_expression, text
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


class Library(Expressions):
    """The layer of the machine that stands in for the standard library, whose headers are not read."""

    def argument(self, node: Node) -> CppValue:
        """The value of an argument. In `T x(a, b);` the grammar takes the arguments for parameters."""
        if "parameter" in node.type:
            return self.evaluate(parse_expression(text(node)))
        return self.evaluate(node)

    def argument_values(self, nodes: list[Node]) -> list[CppValue]:
        values = []
        for node in nodes:  # a comprehension would take one more stack frame for each nested call
            values.append(self.argument(node))
        return values

    def _array(self, node: Node, count: Node, element: Type, element_text: str) -> Allocation:
        value = self.argument(count)
        if isinstance(value, Real):
            value = arithmetic.convert(value, self.model.size_t)
        return self.allocate(node, count, value, element, element_text)

    def _new_expression(self, node: Node) -> CppValue:
        kind, shape = self.resolve(child(node, "type")), child(node, "declarator")
        placement = child(node, "placement")
        self.coverage.follow(next(part for part in node.children if part.type == "new"))
        if placement and not re.search("nothrow|align_val_t", text(placement)):
            return Pointer()
        if shape is None:
            return self._single(kind, node, child(node, "type"), children(child(node, "arguments")))
        element_text = self.frame.document.source(child(node, "type") or node)
        for inner in list(descendants(shape))[1:]:
            if inner.type == "new_declarator":
                kind = array_of(kind, self.evaluate(child(inner, "length")))
                element_text += f"[{text(child(inner, 'length'))}]"
        block = self._array(node, child(shape, "length") or shape, kind, element_text)
        if child(node, "arguments"):
            block.write_all()
        return Pointer(block, element=kind)

    def _single(self, kind: Type, node: Node, spelled: Node | None, arguments: list[Node]) -> Pointer:
        """One object on the heap, which counts as a buffer if it is large."""
        made = self.construct(kind, node, arguments, braces=False)
        if kind.kind in ("class", "vector"):
            self.coverage.follow(spelled)
        if (kind.size or 0) >= NOTICED_FROM or kind.kind == "unknown":
            return Pointer(self.allocate(node, node, ONE, kind, ""))
        self.coverage.leave_unlisted(node, kind.size or NOTICED_FROM)
        if isinstance(made, Instance):
            return Pointer(made)
        return Pointer()

    def make_vector(self, kind: Type, node: Node, arguments: list[Node], element_text: str) -> CppValue:
        """A vector made with round brackets."""
        if not arguments:
            return Pointer(null=True, holder=kind)
        first = self.argument(arguments[0])
        if is_owner(first) and "move" in text(arguments[0]):
            return first
        element = kind.element or _BYTE
        if element == arithmetic.BOOL or len(kind.arguments) > 1:
            element = unknown_type(f"an element of this vector of {element.name}")
        block = self.allocate(node, arguments[0], first, element, element_text)
        if not re.search(r"\breserve\s*$", text(child(node, "function"))):
            block.write_all()
            block.filled = block.size or 0
        return Pointer(block, holder=kind, element=element)

    def _take(self, node: Node | None) -> CppValue:
        """Moves out of a smart pointer."""
        value, lvalue = self.evaluate(node), self.lvalue(node)
        if lvalue and is_owner(value):
            lvalue.holder[lvalue.key] = Pointer(null=True, holder=value.holder)
        return value

    def standard_method(
        self, node: Node, owner: Node | None, value: CppValue, name: str, arguments: list[Node]
    ) -> CppValue | None:
        """Calls a method of an array, a smart pointer or a vector. None if `name` is not one that is known."""
        if isinstance(value, Items):
            return self._array_method(value.type, name)
        if not isinstance(value, Pointer) or value.holder is None:
            return None
        receiver = _Receiver(owner, value, value.holder, self.lvalue(owner))
        if name in ("get", "data", "begin"):
            return borrowed(value)
        if receiver.lvalue is None and name not in ("release", "reset"):
            return None  # what it grows to could not be kept
        if receiver.type.kind == "owner":
            return self._owner_method(receiver, name, arguments)
        if name in RESIZING_METHODS and arguments:
            return self._resize(node, receiver, arguments)
        if name in ("push_back", "emplace_back") and arguments:
            return self._append(node, receiver, arguments[0])
        return None

    def _array_method(self, kind: Type | None, name: str) -> CppValue | None:
        if name == "data":
            return Pointer()
        if name != "size" or kind is None:
            return None
        each = element_size(kind)
        if not kind.size or not each:
            return None
        return Integer(kind.size // each, self.model.size_t)

    def _owner_method(self, owner: _Receiver, name: str, arguments: list[Node]) -> CppValue | None:
        if name == "release":
            return self.coerce(self._take(owner.node), self.model.pointer_to(_BYTE))
        if name == "reset":
            value = self.evaluate(arguments[0]) if arguments else NULL
            return self.store(owner.lvalue, value, text(owner.node))
        return None

    def _resize(self, node: Node, vector: _Receiver, arguments: list[Node]) -> CppValue:
        name = text(vector.node)
        element_text = f"typename std::remove_reference<decltype({name})>::type::value_type"
        uncertainty = ""
        if not vector.pointer.null:
            uncertainty = "a vector that is resized again grows by the library's own rule"
        with self.uncertain(uncertainty):
            made = self.make_vector(vector.type, node, arguments, element_text)
        return self.store(vector.lvalue, made, name)

    def _append(self, node: Node, vector: _Receiver, added: Node) -> CppValue:
        """A vector with no room set aside becomes an unresolved buffer once it may be large enough to be noticed."""
        name, lvalue = text(vector.node), vector.lvalue
        self.name_allocation(self.evaluate(added), name, final=True)
        self.appended[node] += element_size(vector.type) or self.model.pointer_bytes
        element = vector.type.element
        if element is None or element.size is None or self.program.may_allocate(element.name):
            self.coverage.abandon(node)  # the element may hold memory of its own
        elif isinstance(vector.pointer.target, Allocation):
            self._append_within(node, vector.pointer.target, element.size)
        elif lvalue is None or (not self.uncertainty and 2 * self.appended[node] < NOTICED_FROM):
            self.coverage.leave_unlisted(node, element.size)
        else:
            count = Unknown("a vector that is appended to grows by the library's own rule")
            grown = Pointer(self.allocate(node, node, count, _BYTE, ""), holder=vector.type)
            lvalue.holder[lvalue.key] = grown
            self.name_allocation(grown, name, final=lvalue.lasting)
        return NULL

    def _append_within(self, node: Node, block: Allocation, each: int) -> None:
        """Uses room that was set aside. Beyond it, the vector grows by the library's own rule."""
        if block.size is None:
            return
        if self.uncertainty or block.filled + each > block.size:
            self.coverage.abandon(node)
            return
        block.write(block.filled, each)
        block.filled += each
        self.coverage.leave_unlisted(node, 0)  # so that a loop which is not followed to its end takes this back

    def _fill(self, name: str, arguments: list[Node]) -> CppValue:
        """Notes what `memset`, `fill` or `fill_n` surely writes."""
        start, second, third = self.argument_values(arguments)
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
        if end is not None and not self.uncertainty and not may_be_calloc:
            start.target.write(start.offset, end - start.offset)
        return start

    def standard_function(self, node: Node, name: str, template: Node | None, arguments: list[Node]) -> CppValue | None:
        """Calls a function of the C or C++ library, or of OpenMP. None if `name` is not one that is known."""
        given = first_child(template)
        if given and re.fullmatch(r"make_(unique|shared)(_for_overwrite)?", name):
            return self._make_owner(node, name, given, arguments)
        if name in _EXTREMES:
            return self._extreme(name, given, arguments)
        if not arguments:
            return self._thread_query(name)
        if given and name.endswith("_cast"):
            return self.coerce(self.evaluate(arguments[0]), self.resolve(given))
        if name in ("move", "forward") and len(arguments) == 1:
            return self._take(arguments[0])
        if rounding := _ROUNDINGS.get(name.removesuffix("f")):
            return _rounded(self.evaluate(arguments[0]), rounding)
        if name in ("memset", "fill", "fill_n") and len(arguments) == 3:
            return self._fill(name, arguments)
        if name == "omp_set_num_threads":
            return self._set_threads(node, arguments[0])
        return self._thread_query(name) or self._c_allocator(node, name, arguments)

    def _make_owner(self, node: Node, name: str, made: Node, arguments: list[Node]) -> CppValue:
        kind = self.resolve(made)
        holder = Type("owner", "unique_ptr", element=kind)
        if kind.kind != "array" or not arguments or kind.element is None:
            return replace(self._single(kind, node, child(made, "type"), arguments), holder=holder)
        element_text = re.sub(r"\s*\[\s*\]", "", self.frame.document.source(made), count=1)
        uncertainty = ""
        if "shared" in name:
            uncertainty = "make_shared adds a header of the library's own"
        with self.uncertain(uncertainty):
            block = self._array(node, arguments[0], kind.element, element_text)
        if not name.endswith("_for_overwrite"):
            block.write_all()
        return Pointer(block, holder=holder, element=kind.element)

    def _extreme(self, name: str, given_type: Node | None, arguments: list[Node]) -> CppValue:
        """The `max` or `min` of the arguments, or of one braced list."""
        kind = self.resolve(given_type) if given_type else None
        values = [self.evaluate(argument) for argument in arguments]
        if len(values) == 1 and isinstance(values[0], Items):
            values = list(values[0].fields.values())
        converted = [self.coerce(value, kind) for value in values]
        numbers = [value for value in converted if isinstance(value, Number)]
        if not values or len(numbers) < len(values):
            return why_unknown(*values)
        return _EXTREMES[name](numbers, key=lambda number: number.value)

    def _thread_query(self, name: str) -> CppValue | None:
        if name == "omp_get_max_threads":
            self.asked_for_threads = True
            if not self.threads:
                return Unknown("the number of threads is set at run time")
            return Integer(self.threads, INT)
        if name == "omp_get_num_procs" and self.cores:
            return Integer(self.cores, INT)
        if name == "hardware_concurrency" and self.cores:
            return Integer(self.cores, arithmetic.integer_type(4, False))
        return None

    def _set_threads(self, call: Node, argument: Node) -> CppValue:
        count = self.evaluate(argument)
        if isinstance(count, Integer) and not self.uncertainty:
            self.threads = count.value
        else:
            self.threads = 0
            self.coverage.abandon(call)
        return NULL

    def _c_allocator(self, node: Node, name: str, arguments: list[Node]) -> CppValue | None:
        """Takes a call that has at least one argument."""
        if name in ("free", "_mm_free"):
            pointer = self.evaluate(arguments[0])
            self.release(pointer)
            return NULL if isinstance(pointer, Pointer) else None
        if name == "realloc":
            self.release(self.evaluate(arguments[0]))
        if name in _C_ALLOCATORS and _C_ALLOCATORS[name] < len(arguments):
            return Pointer(self._array(node, arguments[_C_ALLOCATORS[name]], _BYTE, "char"))
        if name == "calloc" and len(arguments) == 2:
            return self._calloc(node, count=arguments[0], each=arguments[1])
        if name == "posix_memalign" and len(arguments) == 3:
            return self._posix_memalign(node, result=arguments[0], size=arguments[2])
        return None

    def _calloc(self, node: Node, count: Node, each: Node) -> CppValue:
        element = array_of(_BYTE, self.evaluate(each))
        element_text = ""
        # Only a constant can be written as the length of an array type.
        if re.fullmatch(r"\s*(sizeof\s*\([^()]*\)|\d+)\s*", text(each)):
            element_text = f"char[{text(each)}]"
        return Pointer(self._array(node, count, element, element_text))

    def _posix_memalign(self, node: Node, result: Node, size: Node) -> CppValue:
        address = next((part for part in descendants(result) if text(part).startswith("&")), None)
        variable = child(address, "argument")
        lvalue = self.lvalue(variable)
        self.store(lvalue, Pointer(self._array(node, size, _BYTE, "char")), text(variable or result))
        return ZERO
