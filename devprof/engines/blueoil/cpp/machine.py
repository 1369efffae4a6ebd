"""Executes statements. Where a condition is unknown it takes both ways, and trusts nothing that they do."""

import contextlib
import re
from collections.abc import Callable, Iterator

from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import INT, DataModel
from devprof.engines.blueoil.cpp.calls import Calls
from devprof.engines.blueoil.cpp.expressions import Lvalue
from devprof.engines.blueoil.cpp.program import Program, TranslationUnit, allocates
from devprof.engines.blueoil.cpp.source import identifiers, table_length
from devprof.engines.blueoil.cpp.state import TooComplex
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Declarator,
    child,
    children,
    declarators,
    remembered,
    specifiers,
    text,
)
from devprof.engines.blueoil.cpp.types import name_parts
from devprof.engines.blueoil.cpp.values import (
    CppValue,
    Instance,
    Integer,
    Items,
    Pointer,
    StaticArray,
    Type,
    Unknown,
    truth,
    type_of,
    why_unknown,
)

_FUEL = 200_000
_MOST_ITERATIONS = 4096
_NEW = re.compile(r"\b(new|make_unique)\b")
_ASSIGNED = re.compile(r"\b([A-Za-z_]\w*)((?:\.\w+|\[[^\]]*\])*)\s*(?:[-+*/%&|^]?=(?!=)|<<=|>>=|\+\+|--)")
_FAILURE = re.compile(r"return\s+false|throw\b|(std::)?(abort|exit)\s*\(|assert\s*\(\s*(false|0)")


@remembered
def _changes(node: Node) -> set[tuple[str, str]]:
    """The variables that `node` may change, each with the member or index after its name."""
    source = text(node)
    stepped = re.findall(r"(?:\+\+|--|[(,]\s*&)\s*([A-Za-z_]\w*)", source)
    return {*_ASSIGNED.findall(source), *((name, "") for name in stepped)}


class _Jump(Exception):
    """A return, break or continue."""

    def __init__(self, kind: str, value: CppValue) -> None:
        self.kind, self.value = kind, value


class Machine(Calls):
    def __init__(self, program: Program, model: DataModel, threads: int, cores: int | None) -> None:
        super().__init__(program, model, threads, cores)
        self._statics: dict[object, dict[str, CppValue]] = {}
        self._jumps_doubted: list[str] = []
        # Called before each statement, by whoever wants to follow along.
        self.watcher: Callable[[Node], None] | None = None

    @contextlib.contextmanager
    def guarded(self, node: Node) -> Iterator[None]:
        """Gives the work a fresh allowance; if that runs out, what `node` allocates is unresolved."""
        self.fuel = _FUEL
        try:
            yield
        except (TooComplex, RecursionError):
            self.fuel = _FUEL
            self.suspect(node, "the code is too deeply nested or runs too long for devprof to follow")

    def suspect(self, node: Node, reason: str) -> None:
        if self.program.may_allocate(text(node)):
            self.allocate(node, node, Unknown(reason), INT, "")

    # ---- variables

    def _static_slot(self, declaration: Declaration, unit: TranslationUnit) -> dict[str, CppValue]:
        # A static or const variable in a header exists once in each unit that includes it.
        own = declaration.private or not specifiers(declaration.node).isdisjoint(("static", "const", "constexpr"))
        return self._statics.setdefault((declaration, unit if own else None), {})

    def static_value(self, declaration: Declaration, unit: TranslationUnit, bindings: dict[str, CppValue]) -> CppValue:
        if "extern" in specifiers(declaration.node) and not (declaration.declarator and declaration.declarator.value):
            for other, home in self.program.definitions.get(declaration.name, ()):
                defines = "extern" not in specifiers(other.node) or (other.declarator and other.declarator.value)
                if other.kind == "variable" and other.scope == declaration.scope and defines:
                    declaration, unit = other, home
                    break
            else:
                return Unknown(f"{declaration.name} is defined elsewhere")
        name, slot = declaration.name, self._static_slot(declaration, unit)
        if bindings:
            slot = self._statics.setdefault((declaration, unit, *bindings.items()), {})
        if name not in slot:
            slot[name] = Unknown(f"{name} depends on itself")
            outer = self.phase, self.step, self.doubt, self.types_only
            self.phase, self.step, self.doubt, self.types_only = "static", None, "", False
            try:
                with self.inside(declaration, unit, bindings):
                    slot[name] = self._first_value(declaration)
            finally:
                self.phase, self.step, self.doubt, self.types_only = outer
        return slot[name]

    def _first_value(self, declaration: Declaration) -> CppValue:
        node, name = declaration.node, declaration.name
        if declaration.kind == "enumerator":
            offset = 0
            while not child(node, "value") and node.prev_named_sibling:
                node, offset = node.prev_named_sibling, offset + 1
            first = self.evaluate(child(node, "value")) if child(node, "value") else Integer(0, INT)
            return first._replace(value=first.value + offset) if isinstance(first, Integer) else first
        assert declaration.declarator
        value = self._static_variable(node, declaration.declarator)
        constant = not specifiers(node).isdisjoint(("const", "constexpr"))
        if isinstance(value, Integer) and not constant and self.program.is_assigned(name):
            return Unknown(f"{name} is changed at run time", value.type)
        return value

    def _static_variable(self, node: Node, part: Declarator) -> CppValue:
        if part.layer("array") and (part.value is None or len(text(part.value)) < 5):
            kind = self.declared_type(node, part)
            element = self.resolve(child(node, "type"))
            if kind.size and element.size:
                self.static_arrays.append(StaticArray(part.name, kind.size, element.size))
                return Pointer(self.static_arrays[-1])
        with self.doubting("each thread has its own" if "thread_local" in specifiers(node) else ""):
            value = self.initial_value(node, part)
        self.christen(value, part.name, for_good=True)
        if isinstance(value, Unknown) and part.value is None and part.layer("pointer"):
            return Pointer(null=True)
        return value

    def static_lvalue(self, node: Node) -> Lvalue | None:
        path = tuple(part[0] for part in name_parts(node))
        found = [item for item in self.frame.unit.look_up(path, self.frame.namespace) if item.kind == "variable"]
        if not found:
            return None
        value = self.static_value(found[-1], self.frame.unit, {})
        slot = self._static_slot(found[-1], self.frame.unit)
        return Lvalue(slot, path[-1], True, type_of(value)) if path[-1] in slot else None

    def initial_value(self, node: Node, part: Declarator) -> CppValue:
        kind, given = self.declared_type(node, part), part.value
        if vexing := part.layer("function"):
            given = child(vexing, "parameters")
        if given is None:
            if kind.kind in ("class", "owner", "vector"):
                return self.construct(kind, node, [], braces=False)
            return Items({}, kind) if kind.kind == "array" else Unknown(f"{part.name} is not set", kind)
        arguments = children(given)
        if kind.kind == "array" and arguments and (len(arguments) > 64 or table_length(text(arguments[0]))):
            return Items({}, kind)  # weights
        if part.layer("reference"):
            bracketed = given.type in ("argument_list", "parameter_list") and arguments
            value = self.argument(arguments[0] if bracketed else given)
            return value._replace(holder=None) if isinstance(value, Pointer) else value
        if given.type in ("argument_list", "parameter_list", "initializer_list") and kind.kind != "unknown":
            return self.construct(kind, node, arguments, braces=given.type == "initializer_list")
        if given.type in ("argument_list", "parameter_list"):
            values = [self.argument(argument) for argument in arguments]
            return self.coerce(values[0], kind) if len(values) == 1 else Unknown(f"{kind.name} is not known", kind)
        return self.coerce(self.evaluate(given), kind)

    def _declare(self, node: Node) -> None:
        for part in declarators(node):
            if node.type == "type_definition":
                value: CppValue = self.declared_type(node, part)
            elif specifiers(node).isdisjoint(("static", "thread_local")):
                value = self.initial_value(node, part)
                self.christen(value, part.name, for_good=False)
            else:
                slot = self._statics.setdefault((self.frame.document, node.start_byte), {})
                if part.name not in slot:
                    slot[part.name] = self._static_variable(node, part)
                self.frame.scopes[0] = self.frame.scopes[0] | {part.name: slot[part.name]}
                continue
            self.frame.scopes[-1][part.name] = value

    # ---- statements

    def run_body(self, function: Declaration) -> CppValue:
        outer_doubt, outer_jumps, self._jumps_doubted = self.doubt, self._jumps_doubted, []
        # What a function does to its own locals is certain, even if the call is not.
        pure = not self.program.may_allocate(function.name) and self.frame.this is None
        self.doubt = "" if pure else outer_doubt
        returns = text(child(function.node, "type")) != "void" or self.frame.this is not None
        self.frame.computes = "constexpr" in specifiers(function.node) or (returns and self.phase != "run")
        try:
            self.execute(child(function.node, "body"))
            return Unknown(f"{function.name}() returns nothing that is known")
        except _Jump as jump:
            if self._jumps_doubted:
                return Unknown(self._jumps_doubted[0])
            kind = self.declared_type(function.node, function.declarator)
            return jump.value if isinstance(jump.value, Instance | Items) else self.coerce(jump.value, kind)
        finally:
            self.doubt, self._jumps_doubted = outer_doubt, outer_jumps

    def execute(self, node: Node | None) -> None:
        if node is None:
            return
        self.burn()
        if self.watcher:
            self.watcher(node)
        kind = node.type
        if self._is_parallel(node) and self.program.may_allocate(text(node)) and not self.doubt:
            with self.doubting("it is inside an OpenMP parallel region"):
                self.execute(node)
        elif kind == "expression_statement":
            for expression in children(node):
                if expression.type != "call_expression" or self.matters(expression):
                    self.evaluate(expression)
        elif kind in ("declaration", "type_definition") and not node.has_error:
            self._declare(node)
        elif kind == "alias_declaration":
            self.frame.scopes[-1][text(child(node, "name"))] = self.resolve(child(node, "type"))
        elif kind == "compound_statement":
            with self._scope():
                for statement in children(node):
                    self._statement(statement)
        elif kind == "if_statement":
            self._if(node)
        elif kind in ("for_statement", "while_statement"):
            self._loop(node)
        elif kind == "try_statement":
            self.execute(child(node, "body"))
        elif kind in ("return_statement", "break_statement", "continue_statement", "throw_statement"):
            self._jump(node)
        else:
            self._unfollowed(
                node, f"it is inside code that devprof does not follow, at {self.frame.document.site(node)}"
            )

    def _is_parallel(self, node: Node) -> bool:
        view = self.frame.document.view
        marks = (at for at in view.parallel_at if 0 <= node.start_byte - at < 200)
        return any(not view.text[at : node.start_byte].strip() for at in marks)

    def _statement(self, node: Node) -> None:
        if self._depth > 2 or len(self.frame.scopes) > 3:
            self.execute(node)
            return
        with self.guarded(node):
            self.execute(node)

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        frame = self.frame
        frame.scopes.append({})
        try:
            yield
        finally:
            doubt, self.doubt = self.doubt, ""
            for value in frame.scopes.pop().values():
                self.drop(value)
            self.doubt = doubt

    def _jump(self, node: Node) -> None:
        operand = next(iter(children(node)), None) if node.type == "return_statement" else None
        value = self._take(operand) if operand and operand.type == "identifier" else self.evaluate(operand)
        if isinstance(value, Instance) and operand and operand.type == "identifier":
            value = Instance(value.type, dict(value.fields))
            if (holder := self.local(text(operand))) is not None and holder is not getattr(
                self.frame.this, "fields", None
            ):
                holder[text(operand)] = Unknown("it was returned")
        raise _Jump("return" if node.type == "throw_statement" else node.type.split("_")[0], value)

    def _perhaps(self, node: Node | None, reason: str) -> None:
        """Executes code that may or may not run. If it may jump, the rest of the function is in doubt too."""
        if node is None:
            return
        # Giving up is what a network that fits does not do.
        last = children(node)[-1] if node.type == "compound_statement" and children(node) else node
        if _FAILURE.match(text(last)):
            return
        jumps = len(self._jumps_doubted)
        try:
            with self.doubting(reason):
                self.execute(node)
        except _Jump:
            self._jumps_doubted.append(reason)
        if len(self._jumps_doubted) > jumps:
            self.doubt = self.doubt or reason

    def _if(self, node: Node) -> None:
        condition = self.evaluate(child(node, "condition"))
        otherwise = next(iter(children(child(node, "alternative"))), None)
        if truth(condition) is not None:
            self.execute(child(node, "consequence") if truth(condition) else otherwise)
            return
        reason = f"it depends on the condition at {self.frame.document.site(node)} ({why_unknown(condition).reason})"
        self._perhaps(child(node, "consequence"), reason)
        self._perhaps(otherwise, reason)

    def _loop(self, node: Node) -> None:
        reason = f"it depends on the loop at {self.frame.document.site(node)}"
        names = identifiers(text(node))
        matters = self.program.may_allocate(text(node)) or not names.isdisjoint(self._static_array_names())
        if not self.frame.computes and not matters:
            self._forget_changes(node, reason)
            return
        with self._scope():
            start = child(node, "initializer")
            self.execute(start) if start is None or start.type == "declaration" else self.evaluate(start)
            for _ in range(_MOST_ITERATIONS if matters else 256):
                holds = truth(self.evaluate(child(node, "condition")))
                if holds is None or self.doubt:
                    break
                if not holds:
                    return
                try:
                    self.execute(child(node, "body"))
                except _Jump as jump:
                    if jump.kind == "break":
                        return
                    if jump.kind == "return":
                        raise
                self.evaluate(child(node, "update"))
            self._unfollowed(node, reason)

    def _static_array_names(self) -> set[str]:
        """Those of the present function."""
        held = self.frame.scopes[0].items()
        return {name for name, value in held if isinstance(value, Pointer) and isinstance(value.target, StaticArray)}

    def _unfollowed(self, node: Node, reason: str) -> None:
        self._forget_changes(node, reason)
        source = text(node)
        if re.search(r"\breturn\b(?!\s+false)|\bgoto\b", source):
            self._jumps_doubted.append(reason)
            self.doubt = self.doubt or reason
        if not self.program.may_allocate(source):
            return
        before = len(self.allocations)
        body = child(node, "body")
        statements = [
            part for case in children(body) for part in (children(case) if case.type == "case_statement" else [case])
        ]
        with self.doubting(reason), self._scope():
            for statement in statements if body and body.type == "compound_statement" else [body] if body else []:
                with contextlib.suppress(_Jump):
                    self.execute(statement)
        if len(self.allocations) == before and allocates(source):
            self.suspect(node, reason)

    def _forget_changes(self, node: Node, reason: str) -> None:
        for name, access in _changes(node):
            holder = self.local(name)
            old = holder[name] if holder is not None else None
            if isinstance(old, Items) or (isinstance(old, Instance) and access.startswith(".")):
                old.fields.pop(access[1:].split(".")[0], None) if isinstance(old, Instance) else old.fields.clear()
            elif holder is not None and old is not None and not isinstance(old, Pointer | Instance | Type):
                holder[name] = Unknown(f"{name} is not known: {reason}", type_of(old))

    def start_up(self) -> None:
        """Runs the initialisers of the static variables that may allocate, in link order."""
        for unit in self.program.units:
            for document in unit.documents:
                code = document.view.text
                if not (self.program.may_allocate(code) or "];" in code or _NEW.search(code)):
                    continue
                for item in document.declarations:
                    part = item.declarator
                    if item.kind != "variable" or part is None or item.template or "extern" in specifiers(item.node):
                        continue
                    source = text(item.node)
                    if (
                        (part.layer("array") and part.value is None)
                        or self.program.may_allocate(source)
                        or _NEW.search(source)
                    ):
                        with self.inside(item, unit, {}), self.guarded(item.node):
                            self.static_value(item, unit, {})
