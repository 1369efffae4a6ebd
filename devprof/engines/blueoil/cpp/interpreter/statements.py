"""Executes statements. Where a condition is unknown it takes both ways, and trusts nothing that they do."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tree_sitter import Node

from devprof.engines.blueoil.cpp.interpreter.calls import matters
from devprof.engines.blueoil.cpp.interpreter.conversions import coerce
from devprof.engines.blueoil.cpp.program import allocates
from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import Declaration, child, children, first_child, node_type, specifiers, text
from devprof.engines.blueoil.cpp.values import Aggregate, CppValue, StaticArray, Unknown, target_of, truth, why_unknown

if TYPE_CHECKING:
    from devprof.engines.blueoil.cpp.interpreter.interpreter import Interpreter


_MOST_ITERATIONS = 4096
# For a loop that allocates nothing, and is followed only for what it computes.
_MOST_PLAIN_ITERATIONS = 256
_JUMPS = {
    "return_statement": "return",
    "throw_statement": "return",
    "break_statement": "break",
    "continue_statement": "continue",
}
_FAILURE = re.compile(r"return\s+false|throw\b|(std::)?(abort|exit)\s*\(|assert\s*\(\s*(false|0)")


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


def run_body(interp: Interpreter, function: Declaration) -> CppValue:
    """Executes a function whose frame is set up, and gives what it returns."""
    outer_uncertainty, outer_jumps = interp.state.uncertainty, interp.state.uncertain_jumps
    interp.state.uncertain_jumps = []
    # What a function does to its own locals is certain, even if the call is not.
    if not interp.program.may_allocate(function.name) and interp.state.frame.this is None:
        interp.state.uncertainty = ""
    interp.state.frame.computes = _may_decide_a_size(interp, function)
    try:
        interp.execute(function.body)
        return Unknown(f"{function.name}() returns nothing that is known")
    except _Jump as jump:
        if interp.state.uncertain_jumps:
            return Unknown(interp.state.uncertain_jumps[0])
        kind = interp.types.declared_type(function.node, function.declarator)
        if isinstance(jump.value, Aggregate):
            return jump.value
        return coerce(interp.types, jump.value, kind)
    finally:
        interp.state.uncertainty, interp.state.uncertain_jumps = outer_uncertainty, outer_jumps


def _may_decide_a_size(interp: Interpreter, function: Declaration) -> bool:
    if "constexpr" in specifiers(function.node):
        return True
    if interp.state.phase == "main":
        return False
    has_result = text(child(function.node, "type")) != "void" or interp.state.frame.this is not None
    return has_result and interp.state.phase != "run"


def allocates_in_parallel(interp: Interpreter, node: Node) -> bool:
    """Whether a statement that is so far certain to run follows `#pragma omp parallel`, and may allocate."""
    if interp.state.uncertainty:
        return False
    view, start = interp.state.frame.document.view, node.start_byte
    for at in view.parallel_at:
        if 0 <= start - at < 200 and not view.text[at:start].strip():
            return interp.program.may_allocate(text(node))
    return False


def _evaluate_for_effect(interp: Interpreter, node: Node) -> None:
    for expression in children(node):
        if expression.type != "call_expression" or matters(interp, expression):
            interp.evaluate(expression)


def _alias(interp: Interpreter, node: Node) -> None:
    interp.state.frame.scopes[-1][text(child(node, "name"))] = interp.types.resolve(child(node, "type"))


def _block(interp: Interpreter, node: Node) -> None:
    """Executes a block in a scope of its own.

    Each outermost statement gets fresh fuel, so that one that is too complex does not hide the rest.
    """
    with _scope(interp):
        statements = children(node)
        for index, statement in enumerate(statements):
            try:
                if interp.state.depth > 2 or len(interp.state.frame.scopes) > 3:
                    interp.execute(statement)
                else:
                    with interp.guarded(statement):
                        interp.execute(statement)
            except _Jump:
                if not interp.state.uncertainty:
                    interp.coverage.skip(*statements[index + 1 :])
                raise


@contextlib.contextmanager
def _scope(interp: Interpreter) -> Iterator[None]:
    frame = interp.state.frame
    frame.scopes.append({})
    try:
        yield
    finally:
        uncertainty, interp.state.uncertainty = interp.state.uncertainty, ""
        for name, value in frame.scopes.pop().items():
            if name not in frame.references:
                interp.heap.drop(value)
        interp.state.uncertainty = uncertainty


def _jump(interp: Interpreter, node: Node) -> None:
    operand = None
    if node.type == "return_statement":
        operand = first_child(node)
    if operand is not None and operand.type == "identifier":
        raise _Jump("return", interp.store.move_out(operand))
    raise _Jump(_JUMPS[node.type], interp.evaluate(operand))


def _execute_uncertain(interp: Interpreter, node: Node | None, reason: str) -> None:
    """Executes code that may or may not run. If it may jump, the rest of the function is uncertain too."""
    if node is None:
        return
    if _is_error_path(node, in_main=interp.state.phase == "main"):
        if not allocates(text(node)):
            interp.coverage.skip(node)
        return
    jumps = len(interp.state.uncertain_jumps)
    try:
        with interp.state.uncertain(reason):
            interp.execute(node)
    except _Jump:
        interp.state.uncertain_jumps.append(reason)
    if len(interp.state.uncertain_jumps) > jumps:
        interp.state.uncertainty = interp.state.uncertainty or reason


def _if(interp: Interpreter, node: Node) -> None:
    interp.execute(first_child(child(child(node, "condition"), "initializer")))
    condition = interp.evaluate(child(node, "condition"))
    consequence, otherwise = child(node, "consequence"), first_child(child(node, "alternative"))
    holds = truth(condition)
    if holds is None:
        site = interp.state.frame.document.site(node)
        reason = f"it depends on the condition at {site} ({why_unknown(condition).reason})"
        _execute_uncertain(interp, consequence, reason)
        _execute_uncertain(interp, otherwise, reason)
    elif holds:
        interp.coverage.skip(otherwise)
        interp.execute(consequence)
    else:
        interp.coverage.skip(consequence)
        interp.execute(otherwise)


def _loop(interp: Interpreter, node: Node) -> None:
    """Follows a loop for as long as its condition is known, and takes the rest of it as uncertain."""
    reason = f"it depends on the loop at {interp.state.frame.document.site(node)}"
    turns = _turns_to_follow(interp, node)
    if not turns:
        interp.store.forget_changes(node, reason)
        return
    unlisted = interp.coverage.unlisted_bytes
    with _scope(interp):
        _start_loop(interp, child(node, "initializer"))
        for _ in range(turns):
            holds = truth(interp.evaluate(child(node, "condition")))
            if holds is None or interp.state.uncertainty:
                break
            if not holds:
                interp.coverage.skip(child(node, "body"))
                return
            try:
                interp.execute(child(node, "body"))
            except _Jump as jump:
                if jump.kind == "break":
                    return
                if jump.kind == "return":
                    raise
            interp.evaluate(child(node, "update"))
        skip_unfollowed(interp, node, reason)
        if interp.coverage.unlisted_bytes > unlisted:
            interp.coverage.abandon(node)


def _turns_to_follow(interp: Interpreter, loop: Node) -> int:
    source = text(loop)
    if interp.program.may_allocate(source) or not identifiers(source).isdisjoint(_static_array_names(interp)):
        return _MOST_ITERATIONS
    if interp.state.frame.computes:
        return _MOST_PLAIN_ITERATIONS
    return 0


def _start_loop(interp: Interpreter, start: Node | None) -> None:
    if node_type(start) == "declaration":
        interp.execute(start)
    else:
        interp.evaluate(start)


def _static_array_names(interp: Interpreter) -> set[str]:
    """The names of the present function's static arrays."""
    held = interp.state.frame.scopes[0].items()
    return {name for name, value in held if isinstance(target_of(value), StaticArray)}


def skip_unfollowed(interp: Interpreter, node: Node, reason: str) -> None:
    """Stands in for a statement: what it changes is unknown, and what it allocates is unresolved."""
    interp.store.forget_changes(node, reason)
    source = text(node)
    if re.search(r"\breturn\b(?!\s+false)|\bgoto\b", source):
        interp.state.uncertain_jumps.append(reason)
        interp.state.uncertainty = interp.state.uncertainty or reason
    if not interp.program.may_allocate(source):
        return
    before, unlisted = len(interp.heap.allocations), interp.coverage.unlisted_bytes
    with interp.state.uncertain(reason), _scope(interp):
        for statement in _statements_in(child(node, "body")):
            with contextlib.suppress(_Jump):
                interp.execute(statement)
    if len(interp.heap.allocations) == before and allocates(source):
        interp.heap.allocate_unresolved(node, reason)
    if interp.coverage.unlisted_bytes > unlisted:
        interp.coverage.abandon(node)


# The function that executes each type of statement, but for declarations and `try`.
EXECUTORS: dict[str, Callable[[Interpreter, Node], None]] = {
    "expression_statement": _evaluate_for_effect,
    "alias_declaration": _alias,
    "compound_statement": _block,
    "if_statement": _if,
    "for_statement": _loop,
    "while_statement": _loop,
    **dict.fromkeys(_JUMPS, _jump),
}
