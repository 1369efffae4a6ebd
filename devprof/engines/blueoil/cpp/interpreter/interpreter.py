"""Executes statements. Where a condition is unknown it takes both ways, and trusts nothing that they do."""

import contextlib
import re
from collections.abc import Callable, Iterator

from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import DataModel
from devprof.engines.blueoil.cpp.interpreter.variables import Variables
from devprof.engines.blueoil.cpp.program import CppProgram, allocates
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    child,
    children,
    children_of_type,
    first_child,
    memoized,
    node_type,
    specifiers,
    text,
)
from devprof.engines.blueoil.cpp.values import (
    Aggregate,
    CppValue,
    Instance,
    Items,
    Pointer,
    StaticArray,
    Type,
    Unknown,
    target_of,
    truth,
    type_of,
    why_unknown,
)

_MOST_ITERATIONS = 4096
# For a loop that allocates nothing, and is followed only for what it computes.
_MOST_PLAIN_ITERATIONS = 256
_JUMPS = {
    "return_statement": "return",
    "throw_statement": "return",
    "break_statement": "break",
    "continue_statement": "continue",
}
_ASSIGNED = re.compile(r"\b([A-Za-z_]\w*)((?:\.\w+|\[[^\]]*\])*)\s*(?:[-+*/%&|^]?=(?!=)|<<=|>>=|\+\+|--)")
_FAILURE = re.compile(r"return\s+false|throw\b|(std::)?(abort|exit)\s*\(|assert\s*\(\s*(false|0)")


@memoized
def _changes(node: Node) -> set[tuple[str, str]]:
    """The variables that `node` may change, each with the member or index after its name."""
    source = text(node)
    stepped = re.findall(r"(?:\+\+|--|[(,]\s*&)\s*([A-Za-z_]\w*)", source)
    return {*_ASSIGNED.findall(source), *((name, "") for name in stepped)}


class _Jump(Exception):
    """A return, break or continue."""

    def __init__(self, kind: str, value: CppValue) -> None:
        self.kind, self.value = kind, value


def _statements_in(body: Node | None) -> list[Node]:
    """The statements of a loop or a switch, those of each case among them."""
    if body is None:
        return []
    if body.type != "compound_statement":
        return [body]
    statements = []
    for part in children(body):
        if part.type == "case_statement":
            statements += children(part)
        else:
            statements.append(part)
    return statements


def _is_error_path(node: Node, *, in_main: bool) -> bool:
    """Whether a branch ends in failure, which is what a network that fits does not do."""
    last = node
    if node.type == "compound_statement" and children(node):
        last = children(node)[-1]
    if in_main and re.match(r"return\s*(-?\s*\d+|EXIT_\w+)\s*;", text(last)):
        return True
    return _FAILURE.match(text(last)) is not None


class Interpreter(Variables):
    """Executes C++ on values that may be unknown, and notes what it allocates."""

    def __init__(self, program: CppProgram, model: DataModel, threads: int, cores: int | None) -> None:
        super().__init__(program, model, threads, cores)
        # Why the present function may already have returned, or left a loop.
        self.uncertain_jumps: list[str] = []
        # Called before each statement, by whoever wants to follow along.
        self.watcher: Callable[[Node], None] | None = None

    def run_body(self, function: Declaration) -> CppValue:
        """Executes a function whose frame is set up, and gives what it returns."""
        outer_uncertainty, outer_jumps = self.uncertainty, self.uncertain_jumps
        self.uncertain_jumps = []
        # What a function does to its own locals is certain, even if the call is not.
        if not self.program.may_allocate(function.name) and self.frame.this is None:
            self.uncertainty = ""
        self.frame.computes = self._may_decide_a_size(function)
        try:
            self.execute(function.body)
            return Unknown(f"{function.name}() returns nothing that is known")
        except _Jump as jump:
            if self.uncertain_jumps:
                return Unknown(self.uncertain_jumps[0])
            kind = self.declared_type(function.node, function.declarator)
            if isinstance(jump.value, Aggregate):
                return jump.value
            return self.coerce(jump.value, kind)
        finally:
            self.uncertainty, self.uncertain_jumps = outer_uncertainty, outer_jumps

    def _may_decide_a_size(self, function: Declaration) -> bool:
        if "constexpr" in specifiers(function.node):
            return True
        if self.phase == "main":
            return False
        has_result = text(child(function.node, "type")) != "void" or self.frame.this is not None
        return has_result and self.phase != "run"

    def execute(self, node: Node | None) -> None:
        if node is None:
            return
        self.spend_fuel()
        self.coverage.executed.add(node)
        if self.watcher:
            self.watcher(node)
        kind = node.type
        if self._allocates_in_parallel(node):
            with self.uncertain("it is inside an OpenMP parallel region"):
                self.execute(node)
        elif kind == "try_statement":
            self.coverage.skip(*children_of_type(node, "catch_clause"))
            self.execute(child(node, "body"))
        elif kind in ("declaration", "type_definition") and not node.has_error:
            self.declare(node)
        elif kind in self._STATEMENTS:
            self._STATEMENTS[kind](self, node)
        else:
            site = self.frame.document.site(node)
            self._unfollowed(node, f"it is inside code that devprof does not follow, at {site}")

    def _allocates_in_parallel(self, node: Node) -> bool:
        """Whether a statement that is not yet in doubt follows `#pragma omp parallel`, and may allocate."""
        if self.uncertainty:
            return False
        view, start = self.frame.document.view, node.start_byte
        for at in view.parallel_at:
            if 0 <= start - at < 200 and not view.text[at:start].strip():
                return self.program.may_allocate(text(node))
        return False

    def _evaluate_for_effect(self, node: Node) -> None:
        for expression in children(node):
            if expression.type != "call_expression" or self.matters(expression):
                self.evaluate(expression)

    def _alias(self, node: Node) -> None:
        self.frame.scopes[-1][text(child(node, "name"))] = self.resolve(child(node, "type"))

    def _block(self, node: Node) -> None:
        """Each outermost statement has an allowance of its own, so one that is too complex does not hide the rest."""
        with self._scope():
            statements = children(node)
            for index, statement in enumerate(statements):
                try:
                    if self._depth > 2 or len(self.frame.scopes) > 3:
                        self.execute(statement)
                    else:
                        with self.guarded(statement):
                            self.execute(statement)
                except _Jump:
                    if not self.uncertainty:
                        self.coverage.skip(*statements[index + 1 :])
                    raise

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        frame = self.frame
        frame.scopes.append({})
        try:
            yield
        finally:
            uncertainty, self.uncertainty = self.uncertainty, ""
            for name, value in frame.scopes.pop().items():
                if name not in frame.references:
                    self.drop(value)
            self.uncertainty = uncertainty

    def _jump(self, node: Node) -> None:
        operand = None
        if node.type == "return_statement":
            operand = first_child(node)
        if operand is not None and operand.type == "identifier":
            raise _Jump("return", self._move_out(operand))
        raise _Jump(_JUMPS[node.type], self.evaluate(operand))

    def _move_out(self, variable: Node) -> CppValue:
        """Takes a returned variable's value, so that the end of its scope does not free what it owns."""
        value = self._take(variable)
        if not isinstance(value, Instance):
            return value
        moved = Instance(value.type, dict(value.fields))
        holder = self.local(text(variable))
        if holder is not None and not self.is_this(holder):
            holder[text(variable)] = Unknown("it was returned")
        return moved

    def _execute_uncertain(self, node: Node | None, reason: str) -> None:
        """Executes code that may or may not run. If it may jump, the rest of the function is in doubt too."""
        if node is None:
            return
        if _is_error_path(node, in_main=self.phase == "main"):
            if not allocates(text(node)):
                self.coverage.skip(node)
            return
        jumps = len(self.uncertain_jumps)
        try:
            with self.uncertain(reason):
                self.execute(node)
        except _Jump:
            self.uncertain_jumps.append(reason)
        if len(self.uncertain_jumps) > jumps:
            self.uncertainty = self.uncertainty or reason

    def _if(self, node: Node) -> None:
        self.execute(first_child(child(child(node, "condition"), "initializer")))
        condition = self.evaluate(child(node, "condition"))
        consequence, otherwise = child(node, "consequence"), first_child(child(node, "alternative"))
        holds = truth(condition)
        if holds is None:
            site = self.frame.document.site(node)
            reason = f"it depends on the condition at {site} ({why_unknown(condition).reason})"
            self._execute_uncertain(consequence, reason)
            self._execute_uncertain(otherwise, reason)
        elif holds:
            self.coverage.skip(otherwise)
            self.execute(consequence)
        else:
            self.coverage.skip(consequence)
            self.execute(otherwise)

    def _loop(self, node: Node) -> None:
        """Follows a loop for as long as its condition is known, and leaves the rest of it in doubt."""
        reason = f"it depends on the loop at {self.frame.document.site(node)}"
        turns = self._turns_to_follow(node)
        if not turns:
            self.forget_changes(node, reason)
            return
        unlisted = self.coverage.unlisted_bytes
        with self._scope():
            self._start_loop(child(node, "initializer"))
            for _ in range(turns):
                holds = truth(self.evaluate(child(node, "condition")))
                if holds is None or self.uncertainty:
                    break
                if not holds:
                    self.coverage.skip(child(node, "body"))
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
            if self.coverage.unlisted_bytes > unlisted:
                self.coverage.abandon(node)

    def _turns_to_follow(self, loop: Node) -> int:
        source = text(loop)
        if self.program.may_allocate(source) or not identifiers(source).isdisjoint(self._static_array_names()):
            return _MOST_ITERATIONS
        if self.frame.computes:
            return _MOST_PLAIN_ITERATIONS
        return 0

    def _start_loop(self, start: Node | None) -> None:
        if node_type(start) == "declaration":
            self.execute(start)
        else:
            self.evaluate(start)

    def _static_array_names(self) -> set[str]:
        """The names of the present function's static arrays."""
        held = self.frame.scopes[0].items()
        return {name for name, value in held if isinstance(target_of(value), StaticArray)}

    def _unfollowed(self, node: Node, reason: str) -> None:
        """Stands in for a statement: what it changes is unknown, and what it allocates is unresolved."""
        self.forget_changes(node, reason)
        source = text(node)
        if re.search(r"\breturn\b(?!\s+false)|\bgoto\b", source):
            self.uncertain_jumps.append(reason)
            self.uncertainty = self.uncertainty or reason
        if not self.program.may_allocate(source):
            return
        before, unlisted = len(self.allocations), self.coverage.unlisted_bytes
        with self.uncertain(reason), self._scope():
            for statement in _statements_in(child(node, "body")):
                with contextlib.suppress(_Jump):
                    self.execute(statement)
        if len(self.allocations) == before and allocates(source):
            self.suspect(node, reason)
        if self.coverage.unlisted_bytes > unlisted:
            self.coverage.abandon(node)

    def forget_changes(self, node: Node, reason: str) -> None:
        for name, access in _changes(node):
            holder = self.local(name)
            if holder is None:
                continue
            old = holder[name]
            if isinstance(old, Items):
                old.fields.clear()
            elif isinstance(old, Instance):
                if access.startswith("."):
                    old.fields.pop(access.split(".")[1], None)
            elif not isinstance(old, Pointer | Type):
                holder[name] = Unknown(f"{name} is not known: {reason}", type_of(old))

    _STATEMENTS: dict[str, Callable[["Interpreter", Node], None]] = {
        "expression_statement": _evaluate_for_effect,
        "alias_declaration": _alias,
        "compound_statement": _block,
        "if_statement": _if,
        "for_statement": _loop,
        "while_statement": _loop,
        **dict.fromkeys(_JUMPS, _jump),
    }
