"""The machine's memory: frames, allocations, and what it is unsure of."""

import abc
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct
from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import DataModel
from devprof.engines.blueoil.cpp.interpreter.coverage import SourceCoverage
from devprof.engines.blueoil.cpp.program import CppProgram, TranslationUnit
from devprof.engines.blueoil.cpp.syntax import Declaration, Document, Scope
from devprof.engines.blueoil.cpp.values import (
    Allocation,
    AllocationSite,
    CppValue,
    Instance,
    Integer,
    StaticArray,
    Type,
    is_owner,
    target_of,
    why_unknown,
)

_MOST_DEPTH = 40


class TooComplex(Exception):
    """The code nests too deeply or runs too long to follow."""


class CallFrame(Struct):
    """Where the machine is reading. `scopes` start with a template's bindings and the function's statics."""

    unit: TranslationUnit
    document: Document
    namespace: Scope
    this: Instance | None = None
    scopes: list[dict[str, CppValue]] = []
    # Whether a loop that allocates nothing may still decide a size, and so is worth following.
    computes: bool = True
    # The local variables that only refer to an object, and so do not end its life.
    references: set[str] = set()


class HeapEvent(NamedTuple):
    """A block is allocated, or else `freed`."""

    allocation: Allocation
    freed: bool


class StubbedUse(Struct, frozen=True):
    """A call or a construction that the machine was told to pass over. It is `certain` to happen just once there."""

    declaration: Declaration
    document: Document
    node: Node
    argument_count: int
    certain: bool


class State(abc.ABC):
    """The lowest layer of the machine. `threads` is 0 when the count is not known."""

    frame: CallFrame

    def __init__(self, program: CppProgram, model: DataModel, threads: int, cores: int | None) -> None:
        self.program = program
        self.model = model
        self.threads = threads
        self.cores = cores
        self.asked_for_threads = False
        self.phase = "static"
        self.step: int | None = None
        self.allocations: list[Allocation] = []
        self.static_arrays: list[StaticArray] = []
        # For each step of the run, the most that the run has allocated and not yet freed.
        self.step_peaks: dict[int, int] = {}
        # Why the code being executed may not really run; empty when it surely does.
        self.uncertainty = ""
        self.fuel = 0
        # Set while only an expression's type is wanted: calls are not entered, and give any value of their type.
        self.types_only = False
        # Types already worked out, by whatever decides them.
        self.known_types: dict[object, CppValue] = {}
        self.appended: Counter[Node] = Counter()
        self.coverage = SourceCoverage()
        self.heap_events: list[HeapEvent] = []
        # Chooses the functions and classes that are not to be executed, since the caller accounts for them.
        self.is_stubbed: Callable[[Declaration], bool] = lambda declaration: False
        self.stubbed_uses: list[StubbedUse] = []
        self._run_live = 0
        self._depth = 0

    @abc.abstractmethod
    def evaluate(self, node: Node | None) -> CppValue: ...

    @abc.abstractmethod
    def static_value(
        self, declaration: Declaration, unit: TranslationUnit, bindings: dict[str, CppValue]
    ) -> CppValue: ...

    @abc.abstractmethod
    def destruct(self, instance: Instance) -> None: ...

    def stub(self, declaration: Declaration, node: Node, argument_count: int) -> bool:
        """Whether to pass over this use of a function or a class, which is then noted."""
        if not self.is_stubbed(declaration):
            return False
        self.stubbed_uses.append(
            StubbedUse(declaration, self.frame.document, node, argument_count, not self.uncertainty)
        )
        return True

    @property
    def memory_taken(self) -> int:
        """A figure that rises whenever memory is taken, be it listed or not."""
        return len(self.allocations) + self.coverage.unlisted_bytes

    @contextlib.contextmanager
    def inside(
        self,
        declaration: Declaration,
        unit: TranslationUnit,
        bindings: dict[str, CppValue],
        this: Instance | None = None,
    ) -> Iterator[None]:
        """Reads names as they are read at `declaration`."""
        if self._depth > _MOST_DEPTH:
            raise TooComplex
        outer = getattr(self, "frame", None)
        namespace = declaration.inner or declaration.scope
        self.frame = CallFrame(unit, declaration.document, namespace, this, [bindings])
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            if outer:
                self.frame = outer

    @contextlib.contextmanager
    def uncertain(self, reason: str) -> Iterator[None]:
        """Executes code that may not really run. An empty reason adds no doubt, and an earlier one is kept."""
        outer, self.uncertainty = self.uncertainty, self.uncertainty or reason
        try:
            yield
        finally:
            self.uncertainty = outer

    def spend_fuel(self) -> None:
        """Counts one step of work against the allowance."""
        self.fuel -= 1
        if self.fuel < 0:
            raise TooComplex

    def allocate(self, node: Node, count_node: Node, count: CppValue, element: Type, element_text: str) -> Allocation:
        """Notes a block of `count` elements, whose size is known only if the code surely runs."""
        size, reason = None, self.uncertainty
        address_bits = self.model.pointer_bytes * 8
        if not isinstance(count, Integer):
            reason = why_unknown(count).reason
        elif element.size is None:
            reason = f"the size of {element.name} is not known"
        elif not 0 <= count.value * element.size < 1 << (address_bits - 1):
            reason = f"{count.value:,} elements do not fit in the target's address space"
        elif not reason:
            size = count.value * element.size
        site = AllocationSite(self.frame.document, node, count_node, element_text)
        allocation = Allocation(site, size, reason, self.phase, self.step)
        self.allocations.append(allocation)
        self.heap_events.append(HeapEvent(allocation, freed=False))
        if self.phase == "run" and self.step is not None:
            self._run_live += size or 0
            self.step_peaks[self.step] = max(self.step_peaks.get(self.step, 0), self._run_live)
        return allocation

    def release(self, value: CppValue) -> None:
        """Frees what a pointer points at."""
        target = target_of(value)
        if isinstance(target, Instance):
            self.drop(target)
        elif isinstance(target, Allocation) and not target.freed:
            self._free(target)

    def _free(self, target: Allocation) -> None:
        if self.uncertainty and target.size is not None:
            if target.phase != self.phase:
                return  # it may as well stay
            target.size, target.reason = None, f"it may be freed again: {self.uncertainty}"
            return
        target.freed = True
        self.heap_events.append(HeapEvent(target, freed=True))
        if target.phase == "run" and target.step is not None:
            self._run_live -= target.size or 0

    def drop(self, value: CppValue) -> None:
        """Ends the life of a value, which frees what it owns."""
        if is_owner(value):
            self.release(value)
        elif isinstance(value, Instance):
            self.destruct(value)
            # The fields are taken away meanwhile, since they may lead back to the object.
            fields, value.fields = value.fields, {}
            for item in fields.values():
                if isinstance(item, Instance) or is_owner(item):
                    self.drop(item)
            value.fields = fields

    @staticmethod
    def name_allocation(value: CppValue, name: str, *, final: bool) -> None:
        """An allocation takes the name of the first member or static that holds it, else of its first holder."""
        target = target_of(value)
        if not isinstance(target, Allocation):
            return
        target.holders.add(name)
        if target.name_is_final:
            return
        if final or not target.name:
            target.name, target.name_is_final = name, final
