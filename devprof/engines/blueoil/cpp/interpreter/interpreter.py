"""The interpreter, which holds the state of one execution and hands each node to the function for its type."""

import contextlib
from collections.abc import Callable, Iterator

from msgspec import Struct
from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import DataModel
from devprof.engines.blueoil.cpp.interpreter import calls, expressions, library, objects, statements, variables
from devprof.engines.blueoil.cpp.interpreter.coverage import SourceCoverage
from devprof.engines.blueoil.cpp.interpreter.heap import Heap
from devprof.engines.blueoil.cpp.interpreter.state import ExecutionState, TooComplex
from devprof.engines.blueoil.cpp.interpreter.store import NAME_EXPRESSIONS, Store
from devprof.engines.blueoil.cpp.interpreter.type_resolver import TypeResolver
from devprof.engines.blueoil.cpp.program import CppProgram
from devprof.engines.blueoil.cpp.syntax import (
    Declaration,
    Document,
    child,
    children_of_type,
    name_parts,
    on_one_line,
    text,
)
from devprof.engines.blueoil.cpp.values import CppValue, Instance, Unknown

_FUEL = 200_000
_EVALUATORS = expressions.EVALUATORS | {
    "call_expression": calls.call_expression,
    "new_expression": library.new_expression,
}


class StubbedUse(Struct, frozen=True):
    """A call or a construction that was stubbed, and so not executed.

    It is `certain` if it happens exactly once at that place.
    """

    declaration: Declaration
    document: Document
    node: Node
    argument_count: int
    certain: bool


class Interpreter:
    """Executes C++ on values that may be unknown, and notes what it allocates. `threads` is 0 if it is not known."""

    def __init__(self, program: CppProgram, model: DataModel, threads: int, cores: int | None) -> None:
        self.program, self.model = program, model
        self.threads, self.cores = threads, cores
        self.asked_for_threads = False
        self.state = ExecutionState()
        self.types = TypeResolver(self.state, model, self)
        self.heap = Heap(self.state, program, model, self.destruct)
        self.store = Store(self.state, self.types, self.heap, self)
        self.coverage = SourceCoverage()
        self.destructed: set[Instance] = set()
        # Chooses the functions and classes that are not to be executed, since the caller accounts for them.
        self.is_stubbed: Callable[[Declaration], bool] = lambda declaration: False
        self.stubbed_uses: list[StubbedUse] = []
        # Called before each statement, by whoever wants to follow along.
        self.watcher: Callable[[Node], None] | None = None

    # C++ is recursive, so a module also needs these functions of the modules that import it.
    # A method that wrapped one would take a stack frame at each level of the source's nesting.
    construct = objects.construct
    destruct = objects.destruct
    initialise_members = objects.initialise_members
    initial_value = variables.initial_value
    static_value = variables.static_value
    run_body = statements.run_body

    def evaluate(self, node: Node | None) -> CppValue:
        """Returns the value of an expression, which is `Unknown` with a reason if the source does not give it."""
        if node is None:
            return Unknown("it is missing")
        self.state.spend_fuel()
        if node.type in NAME_EXPRESSIONS:
            return self.types.look_up(name_parts(node))
        rule = _EVALUATORS.get(node.type)
        if rule is not None and not node.has_error:
            return rule(self, node)
        reason = f"devprof cannot evaluate `{on_one_line(text(node))[:60]}`"
        self.heap.allocate_unresolved(node, reason)
        self.store.forget_changes(node, reason)
        return Unknown(reason)

    def execute(self, node: Node | None) -> None:
        """Executes a statement. What one that is not understood may change or allocate becomes unknown."""
        if node is None:
            return
        self.state.spend_fuel()
        self.coverage.executed.add(node)
        if self.watcher:
            self.watcher(node)
        kind = node.type
        if statements.allocates_in_parallel(self, node):
            with self.state.uncertain("it is inside an OpenMP parallel region"):
                self.execute(node)
        elif kind == "try_statement":
            self.coverage.skip(*children_of_type(node, "catch_clause"))
            self.execute(child(node, "body"))
        elif kind in ("declaration", "type_definition") and not node.has_error:
            variables.declare(self, node)
        elif kind in statements.EXECUTORS:
            statements.EXECUTORS[kind](self, node)
        else:
            site = self.state.frame.document.site(node)
            statements.skip_unfollowed(self, node, f"it is inside code that devprof does not follow, at {site}")

    @contextlib.contextmanager
    def guarded(self, node: Node) -> Iterator[None]:
        """Gives the work fresh fuel. If that runs out, what `node` allocates is unresolved."""
        self.state.fuel = _FUEL
        try:
            yield
        except (TooComplex, RecursionError):
            self.state.fuel = _FUEL
            self.coverage.abandon(node)
            self.store.forget_changes(node, "the code that sets it runs too long for devprof to follow")
            self.heap.allocate_unresolved(node, "the code is too deeply nested or runs too long for devprof to follow")

    def stub(self, declaration: Declaration, node: Node, argument_count: int) -> bool:
        """Returns whether this use of a function or a class is stubbed, and notes it if so."""
        if not self.is_stubbed(declaration):
            return False
        document, certain = self.state.frame.document, not self.state.uncertainty
        self.stubbed_uses.append(StubbedUse(declaration, document, node, argument_count, certain))
        return True

    @property
    def memory_taken(self) -> int:
        """A figure that rises whenever memory is taken, be it listed or not."""
        return len(self.heap.allocations) + self.coverage.unlisted_bytes
