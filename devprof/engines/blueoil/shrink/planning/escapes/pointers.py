"""Follows a view or a pointer through statements. Each construct is either on a short list, or not understood."""

import enum
import re
from collections.abc import Callable
from typing import NamedTuple, Protocol

from tree_sitter import Node

from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import (
    Declarator,
    Document,
    child,
    children,
    declarators,
    first_child,
    name_parts,
    specifiers,
    text,
)


class Form(enum.Enum):
    """What an expression is to a buffer. An array or a tuple of views counts as a VIEW."""

    VIEW = enum.auto()
    POINTER = enum.auto()
    ELEMENT = enum.auto()


class NotUnderstood(Exception):
    """A use may let a pointer outlive the statement in run(). The text says where."""


class Effect(NamedTuple):
    """What code does with a buffer to which it keeps no pointer.

    It `writes` if it stores to the buffer on every path. `early_read` is a place that may read before that.
    """

    writes: bool = False
    early_read: str | None = None
    result: Form | None = None


class Callees(Protocol):
    def effect(self, function: Node, arguments: int, index: int, form: Form, site: str) -> Effect:
        """Returns what a call at `site` does with one of its arguments. Raises NotUnderstood."""

    def is_view_type(self, node: Node | None) -> bool: ...


# Methods of a view that give its shape.
SHAPE_METHODS = frozenset({"size", "get_shape", "extent", "get_offset", "get_offset_ary", "rows", "cols"})
_CASTS = ("static_cast", "reinterpret_cast", "const_cast")
_COMPARISONS = ("==", "!=", "<", ">", "<=", ">=", "&&", "||")
_POINTER_TYPE = re.compile(r".*\*\s*(const|__restrict\w*)?\s*|decltype\(\w+\.data\(\)\)", re.DOTALL)
_JUMPS = {"break_statement": "loop", "continue_statement": "loop", "return_statement": "function"}
_LOOPS = ("for_statement", "while_statement", "do_statement", "for_range_loop", "switch_statement")
_BLOCKS = ("compound_statement", "else_clause", "case_statement", "init_statement")


class Tracker:
    """Follows one buffer through code, from the variables in `names` to all that is derived from them.

    It raises NotUnderstood unless each pointer stays in local variables, or goes to functions that keep none.
    """

    def __init__(self, callees: Callees, document: Document, names: dict[str, Form]) -> None:
        self._callees, self._document = callees, document
        self.names = dict(names)
        # The variables in scope that end with the function, and that no other name stands for.
        self.locals: set[str] = set()
        self._written = False
        self._early_read: str | None = None
        self._result: Form | None = None
        # The jumps that may have been taken, and the expressions around this one that may skip it.
        self._jumps: set[str] = set()
        self._conditions = 0
        self._expressions: dict[str, Callable[[Node], Form | None]] = {
            "identifier": lambda node: self.names.get(text(node)),
            "qualified_identifier": lambda node: None,
            "sizeof_expression": lambda node: None,
            "parenthesized_expression": lambda node: self._form(first_child(node)),
            "comma_expression": self._comma,
            "field_expression": self._field,
            "subscript_expression": self._subscript,
            "pointer_expression": self._indirection,
            "unary_expression": self._test,
            "update_expression": self._update,
            "binary_expression": self._binary,
            "conditional_expression": self._conditional,
            "cast_expression": lambda node: self._cast(node, child(node, "type"), child(node, "value")),
            "assignment_expression": self._assignment,
            "call_expression": self._call,
        }

    @property
    def effect(self) -> Effect:
        return Effect(self._written, self._early_read, self._result)

    def refuse(self, node: Node) -> NotUnderstood:
        return NotUnderstood(f"a pointer to it may be kept at {self._document.site(node)}")

    def _mentions(self, node: Node | None) -> bool:
        return not identifiers(text(node)).isdisjoint(self.names)

    def _read(self, site: str | None) -> None:
        if not self._written:
            self._early_read = self._early_read or site

    def _write(self) -> None:
        self._written |= not self._jumps and not self._conditions

    def _form(self, node: Node | None) -> Form | None:
        """Notes the accesses of an expression, and returns what it is to the buffer; None if it is unrelated."""
        if node is None or not self._mentions(node) or node.type in ("string_literal", "char_literal"):
            return None
        if node.has_error or node.type not in self._expressions:
            raise self.refuse(node)
        return self._expressions[node.type](node)

    def _value(self, node: Node | None) -> Form | None:
        """Does as `_form`, for an expression that is copied. An element is read, and its value is unrelated."""
        form = self._form(node)
        if node is None or form is not Form.ELEMENT:
            return form
        self._read(self._document.site(node))
        return None

    def _number(self, node: Node | None) -> None:
        if node is not None and self._value(node):
            raise self.refuse(node)

    def _test(self, node: Node) -> None:
        for part in children(node):
            if part.type in ("declaration", "init_statement") or self._value(part) is Form.VIEW:
                raise self.refuse(node)

    def _comma(self, node: Node) -> Form | None:
        self._form(child(node, "left"))
        return self._form(child(node, "right"))

    def _field(self, node: Node) -> Form | None:
        form, operator = self._form(child(node, "argument")), text(child(node, "operator"))
        if form is None:
            return None
        if (form, operator) not in ((Form.ELEMENT, "."), (Form.POINTER, "->")):
            raise self.refuse(node)
        return Form.ELEMENT

    def _subscript(self, node: Node) -> Form | None:
        for index in children(child(node, "indices")):
            self._number(index)
        form = self._form(child(node, "argument"))
        if form is Form.ELEMENT:
            raise self.refuse(node)
        return Form.ELEMENT if form is Form.POINTER else form

    def _indirection(self, node: Node) -> Form | None:
        match self._form(child(node, "argument")), text(child(node, "operator")):
            case None, _:
                return None
            case Form.POINTER, "*":
                return Form.ELEMENT
            case Form.ELEMENT, "&":
                return Form.POINTER
        raise self.refuse(node)

    def _update(self, node: Node) -> Form | None:
        return self._value(child(node, "argument"))

    def _skippable(self, evaluate: Callable[[Node | None], Form | None], node: Node | None) -> Form | None:
        self._conditions += 1
        form = evaluate(node)
        self._conditions -= 1
        return form

    def _binary(self, node: Node) -> Form | None:
        forms = {self._value(child(node, "left")), self._skippable(self._value, child(node, "right"))} - {None}
        operator = text(child(node, "operator"))
        if not forms or (forms == {Form.POINTER} and operator in _COMPARISONS):
            return None
        if forms != {Form.POINTER} or operator not in ("+", "-"):
            raise self.refuse(node)
        return Form.POINTER

    def _conditional(self, node: Node) -> Form | None:
        self._number(child(node, "condition"))
        forms = {self._skippable(self._form, child(node, side)) for side in ("consequence", "alternative")} - {None}
        if len(forms) > 1:
            raise self.refuse(node)
        return next(iter(forms), None)

    def _cast(self, node: Node, kind: Node | None, operand: Node | None) -> Form | None:
        form = self._form(operand) if "&" in text(kind) else self._value(operand)
        if form and ("&" in text(kind) or form is Form.VIEW or not _POINTER_TYPE.fullmatch(text(kind))):
            raise self.refuse(node)
        return form

    def _alias(self, node: Node, name: str, form: Form) -> None:
        if self.names.setdefault(name, form) is not form:
            raise self.refuse(node)

    def _assignment(self, node: Node) -> Form | None:
        left, operator = child(node, "left"), text(child(node, "operator"))
        if given := self._value(child(node, "right")):
            if text(left) not in self.locals or operator != "=":
                raise self.refuse(node)
            self._alias(node, text(left), given)
        target = self._form(left)
        if target is Form.ELEMENT and operator == "=":
            self._write()
        elif target is Form.ELEMENT:
            self._read(self._document.site(node))
        elif target and text(left) not in self.locals:
            raise self.refuse(node)
        return target

    def _call_on(self, node: Node, form: Form, method: str) -> Form | None:
        """Follows a call of a view or an element itself, which has no `method`, or of one of its methods."""
        for argument in children(child(node, "arguments")):
            self._number(argument)
        if form is Form.VIEW and method in ("", "data"):
            return Form.POINTER if method else Form.ELEMENT
        if form is Form.ELEMENT and method == "Raw":  # the bits of a packed word
            self._read(self._document.site(node))
        elif form is not Form.VIEW or method not in SHAPE_METHODS:
            raise self.refuse(node)
        return None

    def _call(self, node: Node) -> Form | None:
        function, arguments = child(node, "function"), children(child(node, "arguments"))
        assert function
        if function.type == "template_function" and name_parts(function)[0].name in _CASTS and arguments:
            return self._cast(node, first_child(child(function, "arguments")), arguments[0])
        if function.type == "field_expression":
            if owner := self._form(child(function, "argument")):
                return self._call_on(node, owner, text(child(function, "field")))
        elif function.type != "template_function" and (owner := self._form(function)):
            return self._call_on(node, owner, "")
        if function.type == "primitive_type" and arguments:
            self._number(arguments[0])
            return None
        if self._callees.is_view_type(function):
            return Form.VIEW if any(list(map(self._value, arguments))) else None
        return self._pass_on(node, function, arguments)

    def _pass_on(self, node: Node, function: Node, arguments: list[Node]) -> Form | None:
        site, forms = self._document.site(node), list(map(self._form, arguments))
        effects = [self._callees.effect(function, len(forms), at, form, site) for at, form in enumerate(forms) if form]
        for effect in effects:
            self._read(effect.early_read)
        if any(effect.writes for effect in effects):
            self._write()
        results = {effect.result for effect in effects} - {None}
        if len(results) > 1:
            raise self.refuse(node)
        return next(iter(results), None)

    def _initial_form(self, statement: Node, part: Declarator) -> Form | None:
        """Returns what a variable is to the buffer once it is initialised."""
        kind, is_reference = child(statement, "type"), part.layer("reference") is not None
        if part.value is None:
            # The grammar takes `Type object(variable);` for the declaration of a function.
            given = children(child(part.layer("function"), "parameters"))
            forms = {self.names.get(text(name)) for name in given} - {None}
            if not forms and any(map(self._mentions, [*given, child(part.layer("array"), "size")])):
                raise self.refuse(statement)
        elif part.value.type.endswith("_list"):  # a constructor may take an element by reference
            forms = set(map(self._form, children(part.value))) - {None}
        else:
            forms = {self._form(part.value) if is_reference else self._value(part.value)} - {None}
        if not forms:
            return None
        if self._callees.is_view_type(kind) and not part.layer("pointer"):
            return Form.VIEW
        is_plain = text(kind) == "auto" or part.layer("pointer") or (is_reference and forms == {Form.ELEMENT})
        if len(forms) > 1 or not is_plain or part.layer("array"):
            raise self.refuse(statement)
        return forms.pop()

    def _declaration(self, statement: Node) -> None:
        lasts = not specifiers(statement).isdisjoint({"static", "extern", "thread_local"})
        for part in declarators(statement):
            if form := self._initial_form(statement, part):
                if lasts or not part.name.isidentifier():
                    raise self.refuse(statement)
                self._alias(statement, part.name, form)
            self.locals.discard(part.name)
            if not lasts and self.can_hold(statement, part):
                self.locals.add(part.name)

    def can_hold(self, declaration: Node, part: Declarator) -> bool:
        """Whether assigning a pointer or a view to this variable does nothing but store it there."""
        kind = child(declaration, "type")
        if part.layer("reference"):
            return False
        is_derived = text(kind) == "auto" and part.name in self.names
        return is_derived or part.layer("pointer") is not None or self._callees.is_view_type(kind)

    def _if(self, statement: Node) -> None:
        condition = child(statement, "condition")
        if condition and self._mentions(condition):
            self._test(condition)
        before, written = self._written, []
        for side in ("consequence", "alternative"):
            self._written = before
            if branch := child(statement, side):
                self.statement(branch)
            written.append(self._written)
        self._written = all(written)

    def _loop(self, statement: Node) -> None:
        """Follows a loop or a switch. Only a plain `for` is taken to run its body at least once."""
        written, jumps, body = self._written, set(self._jumps), child(statement, "body")
        for part in children(statement):
            if part == body or part.type == "declaration":
                self.statement(part)
            elif part.type == "condition_clause":
                self._test(part)
            elif statement.type == "for_range_loop" and self._mentions(part):
                raise self.refuse(statement)
            else:
                self._skippable(self._value, part)
        self._jumps = jumps | (self._jumps - {"loop"})
        if statement.type != "for_statement":
            self._written = written

    def _jump(self, statement: Node) -> None:
        for value in children(statement):
            if form := self._form(value):
                if self._result not in (None, form):
                    raise self.refuse(statement)
                self._result = form
        self._jumps.add(_JUMPS[statement.type])

    def statement(self, statement: Node) -> None:
        if statement.type == "declaration" and not statement.has_error:
            self._declaration(statement)
            return
        outer = set(self.locals)
        if statement.type in _BLOCKS:
            for part in children(statement):
                self.statement(part)
        elif statement.type == "expression_statement" and not statement.has_error:
            for expression in children(statement):
                self._value(expression)
        elif statement.type == "if_statement":
            self._if(statement)
        elif statement.type in _LOOPS:
            self._loop(statement)
        elif statement.type in _JUMPS:
            self._jump(statement)
        elif self._mentions(statement) or statement.type in ("goto_statement", "ERROR"):
            raise self.refuse(statement)
        self.locals = outer
