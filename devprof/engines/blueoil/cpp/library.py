"""What the standard library's allocators, smart pointers and helpers do."""

import math
import re
from collections.abc import Callable

from tree_sitter import Node

from devprof.engines.blueoil.cpp import arithmetic
from devprof.engines.blueoil.cpp.arithmetic import DOUBLE, INT
from devprof.engines.blueoil.cpp.expressions import Expressions
from devprof.engines.blueoil.cpp.syntax import child, children, descendants, parse_expression, text
from devprof.engines.blueoil.cpp.types import unknown_type
from devprof.engines.blueoil.cpp.values import (
    NULL,
    Allocation,
    CppValue,
    Instance,
    Integer,
    Items,
    Pointer,
    Real,
    Type,
    Unknown,
    why_unknown,
)

# The hooks report a block of this size that no buffer accounts for.
NOTICED_FROM = 1024
_BYTE = arithmetic.integer_type(1, False)
# The argument that holds the size.
_C_ALLOCATORS = {"malloc": 0, "valloc": 0, "_mm_malloc": 0, "realloc": 1, "aligned_alloc": 1, "memalign": 1}
_ROUNDINGS: dict[str, Callable[[float], int]] = {"ceil": math.ceil, "floor": math.floor, "trunc": math.trunc}


class Library(Expressions):
    def argument(self, node: Node) -> CppValue:
        """In `T x(a, b);` the grammar takes the arguments for parameters."""
        return self.evaluate(parse_expression(text(node)) if "parameter" in node.type else node)

    def _array(self, node: Node, count: Node, element: Type, element_text: str) -> Allocation:
        value = self.argument(count)
        if isinstance(value, Real):
            value = arithmetic.convert(value, self.model.size_t)
        return self.allocate(node, count, value, element, element_text)

    def new(self, node: Node) -> CppValue:
        kind, shape = self.resolve(child(node, "type")), child(node, "declarator")
        if (placement := child(node, "placement")) and not re.search("nothrow|align_val_t", text(placement)):
            return Pointer()
        if shape is None:
            return self._single(kind, node, children(child(node, "arguments")))
        element_text = self.frame.document.source(child(node, "type") or node)
        for inner in list(descendants(shape))[1:]:
            if inner.type == "new_declarator":
                kind = self._array_of(kind, self.evaluate(child(inner, "length")))
                element_text += f"[{text(child(inner, 'length'))}]"
        return Pointer(self._array(node, child(shape, "length") or shape, kind, element_text))

    def _single(self, kind: Type, node: Node, arguments: list[Node]) -> Pointer:
        """One object on the heap, which counts as a buffer if it is large."""
        made = self.construct(kind, node, arguments, braces=False)
        if (kind.size or 0) >= NOTICED_FROM:
            return Pointer(self.allocate(node, node, Integer(1, INT), kind, ""))
        return Pointer(made if isinstance(made, Instance) else None)

    def make_vector(self, kind: Type, node: Node, arguments: list[Node], element_text: str) -> CppValue:
        """A vector made with round brackets."""
        if not arguments:
            return Pointer(None, True, kind)
        first = self.argument(arguments[0])
        if isinstance(first, Pointer) and first.holder and "move" in text(arguments[0]):
            return first
        element = kind.element or _BYTE
        if element == arithmetic.BOOL or len(kind.arguments) > 1:
            element = unknown_type(f"an element of this vector of {element.name}")
        return Pointer(self.allocate(node, arguments[0], first, element, element_text), holder=kind)

    def _take(self, node: Node | None) -> CppValue:
        """Moves out of a smart pointer."""
        value, lvalue = self.evaluate(node), self.lvalue(node)
        if lvalue and isinstance(value, Pointer) and value.holder:
            lvalue.holder[lvalue.key] = Pointer(None, True, value.holder)
        return value

    def standard_method(
        self, node: Node, owner: Node | None, value: CppValue, name: str, arguments: list[Node]
    ) -> CppValue | None:
        if isinstance(value, Items):
            whole = value.type and value.type.size and value.type.element and value.type.element.size
            if name == "size" and whole and value.type and value.type.element:
                return Integer((value.type.size or 0) // (value.type.element.size or 1), self.model.size_t)
            return Pointer() if name == "data" else None
        if not isinstance(value, Pointer) or value.holder is None:
            return None
        lvalue, holder = self.lvalue(owner), value.holder
        if name in ("get", "data", "begin"):
            return value._replace(holder=None)
        if holder.kind == "owner" and name == "release":
            return self.coerce(self._take(owner), self.model.pointer_to(_BYTE))
        if holder.kind == "owner" and name == "reset":
            return self.store(lvalue, self.evaluate(arguments[0]) if arguments else NULL, text(owner))
        if holder.kind == "vector" and name in ("resize", "reserve", "assign") and arguments:
            with self.doubting("" if value.null else "a vector that is resized again grows by the library's own rule"):
                element = f"typename std::remove_reference<decltype({text(owner)})>::type::value_type"
                made = self.make_vector(holder, node, arguments, element)
            return self.store(lvalue, made, text(owner))
        if holder.kind == "vector" and name in ("push_back", "emplace_back") and arguments:
            added = self.evaluate(arguments[0])
            self.christen(added, text(owner), for_good=True)
            self.appended[node] += (holder.element and holder.element.size) or self.model.pointer_bytes
            grown = self.doubt or 2 * self.appended[node] >= NOTICED_FROM
            if grown and value.target is None and lvalue and self.phase != "run":
                reason = Unknown("a vector that is appended to grows by the library's own rule")
                lvalue.holder[lvalue.key] = Pointer(self.allocate(node, node, reason, _BYTE, ""), holder=holder)
                self.christen(lvalue.holder[lvalue.key], text(owner), for_good=lvalue.lasting)
            return NULL
        return None

    def standard_function(self, node: Node, name: str, template: Node | None, arguments: list[Node]) -> CppValue | None:
        """None if `name` is not one that is known."""
        given = children(template)
        if name.endswith("_cast") and given and arguments:
            return self.coerce(self.evaluate(arguments[0]), self.resolve(given[0]))
        if re.fullmatch(r"make_(unique|shared)(_for_overwrite)?", name) and given:
            return self._make_owner(node, name, given[0], arguments)
        if name in ("move", "forward") and len(arguments) == 1:
            return self._take(arguments[0])
        if name in ("max", "min"):
            return self._extreme(name, self.resolve(given[0]) if given else None, arguments)
        if name.removesuffix("f") in _ROUNDINGS and arguments:
            value = arithmetic.convert(self.evaluate(arguments[0]), DOUBLE)
            return (
                Real(float(_ROUNDINGS[name.removesuffix("f")](value.value)), DOUBLE)
                if isinstance(value, Real)
                else value
            )
        return self._thread_function(name, arguments) or self._c_allocator(node, name, arguments)

    def _make_owner(self, node: Node, name: str, made: Node, arguments: list[Node]) -> CppValue:
        kind = self.resolve(made)
        holder = Type("owner", "unique_ptr", element=kind)
        if kind.kind != "array" or not arguments or kind.element is None:
            return self._single(kind, node, arguments)._replace(holder=holder)
        element_text = re.sub(r"\s*\[\s*\]", "", self.frame.document.source(made), count=1)
        with self.doubting("make_shared adds a header of the library's own" if "shared" in name else ""):
            return Pointer(self._array(node, arguments[0], kind.element, element_text), holder=holder)

    def _extreme(self, name: str, kind: Type | None, arguments: list[Node]) -> CppValue:
        values = [self.evaluate(argument) for argument in arguments]
        if len(values) == 1 and isinstance(values[0], Items):
            values = list(values[0].fields.values())
        numbers = [number for value in values if isinstance(number := self.coerce(value, kind), Integer | Real)]
        if not values or len(numbers) < len(values):
            return why_unknown(*values)
        return (max if name == "max" else min)(numbers, key=lambda number: number.value)

    def _thread_function(self, name: str, arguments: list[Node]) -> CppValue | None:
        if name == "omp_get_max_threads":
            return Integer(self.threads, INT) if self.threads else Unknown("the number of threads is set at run time")
        if name == "omp_set_num_threads" and arguments:
            count = self.evaluate(arguments[0])
            self.threads = count.value if isinstance(count, Integer) and not self.doubt else 0
            return NULL
        if name in ("omp_get_num_procs", "hardware_concurrency") and self.cores:
            return Integer(self.cores, INT if name.startswith("omp") else arithmetic.integer_type(4, False))
        return None

    def _c_allocator(self, node: Node, name: str, arguments: list[Node]) -> CppValue | None:
        if name in ("free", "_mm_free", "realloc") and arguments:
            self.release(self.evaluate(arguments[0]))
            if name != "realloc":
                return NULL
        if len(arguments) > _C_ALLOCATORS.get(name, len(arguments)):
            return Pointer(self._array(node, arguments[_C_ALLOCATORS[name]], _BYTE, "char"))
        if name == "calloc" and len(arguments) == 2:
            element = self._array_of(_BYTE, self.evaluate(arguments[1]))
            each = text(arguments[1])
            constant = re.fullmatch(r"\s*(sizeof\s*\([^()]*\)|\d+)\s*", each)
            return Pointer(self._array(node, arguments[0], element, f"char[{each}]" if constant else ""))
        if name == "posix_memalign" and len(arguments) == 3:
            address = next((part for part in descendants(arguments[0]) if text(part).startswith("&")), None)
            holder = child(address, "argument")
            self.store(
                self.lvalue(holder),
                Pointer(self._array(node, arguments[2], _BYTE, "char")),
                text(holder or arguments[0]),
            )
            return Integer(0, INT)
        return None
