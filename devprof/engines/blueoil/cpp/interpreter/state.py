"""Where the interpreter is in the program, and how certain it is that this code runs."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

from msgspec import Struct
from tree_sitter import Node

from devprof.engines.blueoil.cpp.program import TranslationUnit
from devprof.engines.blueoil.cpp.syntax import Declaration, Document, Scope
from devprof.engines.blueoil.cpp.values import CppValue, Instance

_MOST_DEPTH = 40


class TooComplex(Exception):
    """The code nests too deeply or runs too long to follow."""


class CallFrame(Struct):
    """The function or declaration that is being executed, with its variables.

    `scopes` start with a template's bindings and the function's statics.
    """

    unit: TranslationUnit
    document: Document
    namespace: Scope
    this: Instance | None = None
    scopes: list[dict[str, CppValue]] = []
    # Whether a loop that allocates nothing may still decide a size, and so is worth following.
    computes: bool = True
    # The local variables that only refer to an object, and so do not end its life.
    references: set[str] = set()


class Evaluator(Protocol):
    """The two things that the type resolver and the store ask of the interpreter."""

    def evaluate(self, node: Node | None) -> CppValue: ...

    def static_value(
        self, declaration: Declaration, unit: TranslationUnit, bindings: dict[str, CppValue]
    ) -> CppValue: ...


class ExecutionState:
    """The present call frame, phase and step, which the interpreter shares with its type resolver, store and heap."""

    frame: CallFrame

    def __init__(self) -> None:
        self.depth = 0
        self.phase = "static"
        self.step: int | None = None
        # Why the code being executed may not really run; empty when it surely does.
        self.uncertainty = ""
        # Why the present function may already have returned, or left a loop.
        self.uncertain_jumps: list[str] = []
        # The steps of work that are left before the code counts as too complex.
        self.fuel = 0
        # Set while only an expression's type is wanted: calls are not entered, and give any value of their type.
        self.types_only = False

    def local(self, name: str) -> dict[str, CppValue] | None:
        """Returns the scope or object that holds the local variable or member `name`, if any does."""
        for scope in reversed(self.frame.scopes):
            if name in scope:
                return scope
        this = self.frame.this
        if this is not None and name in this.fields:
            return this.fields
        return None

    def is_this(self, holder: dict[str, CppValue]) -> bool:
        """Whether `holder` holds the members of the present object, and not local variables."""
        return self.frame.this is not None and holder is self.frame.this.fields

    @contextlib.contextmanager
    def inside(
        self,
        declaration: Declaration,
        unit: TranslationUnit,
        bindings: dict[str, CppValue],
        this: Instance | None = None,
    ) -> Iterator[None]:
        """Enters a frame in which names mean what they do at `declaration`."""
        if self.depth > _MOST_DEPTH:
            raise TooComplex
        outer = getattr(self, "frame", None)
        namespace = declaration.inner or declaration.scope
        self.frame = CallFrame(unit, declaration.document, namespace, this, [bindings])
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
            if outer:
                self.frame = outer

    @contextlib.contextmanager
    def uncertain(self, reason: str) -> Iterator[None]:
        """Marks the code that is executed meanwhile as code that may not really run.

        An empty reason marks nothing, and an earlier reason is kept.
        """
        outer, self.uncertainty = self.uncertainty, self.uncertainty or reason
        try:
            yield
        finally:
            self.uncertainty = outer

    @contextlib.contextmanager
    def as_at_start_up(self) -> Iterator[None]:
        """Executes code as if before main() and for certain, as a static is, whichever code needs it first."""
        phase, step, uncertainty, types_only = self.phase, self.step, self.uncertainty, self.types_only
        self.phase = "static"
        self.step = None
        self.uncertainty = ""
        self.types_only = False
        try:
            yield
        finally:
            self.phase, self.step, self.uncertainty, self.types_only = phase, step, uncertainty, types_only

    def spend_fuel(self) -> None:
        """Counts one step of work, and raises TooComplex if none is left."""
        self.fuel -= 1
        if self.fuel < 0:
            raise TooComplex
