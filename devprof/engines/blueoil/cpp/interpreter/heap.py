"""The blocks that the interpreted program allocates and frees."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tree_sitter import Node

from devprof.engines.blueoil.cpp.arithmetic import INT, DataModel
from devprof.engines.blueoil.cpp.interpreter.state import ExecutionState
from devprof.engines.blueoil.cpp.program import CppProgram
from devprof.engines.blueoil.cpp.syntax import text
from devprof.engines.blueoil.cpp.values import (
    Allocation,
    AllocationSite,
    CppValue,
    Instance,
    Integer,
    Type,
    Unknown,
    is_owner,
    target_of,
    why_unknown,
)


class HeapEvent(NamedTuple):
    """One change of the heap: a block is allocated, or else `freed`."""

    allocation: Allocation
    freed: bool


def name_allocation(value: CppValue, name: str, *, final: bool) -> None:
    """Names the block that a value points at after the variable that now holds it.

    A block keeps the name of the first member or static that holds it, which is `final`, or else of its first holder.
    """
    target = target_of(value)
    if not isinstance(target, Allocation):
        return
    target.holders.add(name)
    if target.name_is_final:
        return
    if final or not target.name:
        target.name, target.name_is_final = name, final


class Heap:
    """The program's blocks, in the order of their allocation. `destruct` runs the destructor of an object."""

    def __init__(
        self, state: ExecutionState, program: CppProgram, model: DataModel, destruct: Callable[[Instance], None]
    ) -> None:
        self._state, self._program, self._model, self._destruct = state, program, model, destruct
        self.allocations: list[Allocation] = []
        self.events: list[HeapEvent] = []
        # For each step of the run, the most bytes that the run has allocated and not yet freed.
        self.step_peaks: dict[int, int] = {}
        # The bytes that each call of push_back() or emplace_back() has added so far.
        self.appended: Counter[Node] = Counter()
        self._run_live = 0

    def allocate(self, node: Node, count_node: Node, count: CppValue, element: Type, element_text: str) -> Allocation:
        """Notes a block of `count` elements, whose size is known only if the code surely runs."""
        size, reason = None, self._state.uncertainty
        address_bits = self._model.pointer_bytes * 8
        if not isinstance(count, Integer):
            reason = why_unknown(count).reason
        elif element.size is None:
            reason = f"the size of {element.name} is not known"
        elif not 0 <= count.value * element.size < 1 << (address_bits - 1):
            reason = f"{count.value:,} elements do not fit in the target's address space"
        elif not reason:
            size = count.value * element.size
        site = AllocationSite(self._state.frame.document, node, count_node, element_text)
        allocation = Allocation(site, size, reason, self._state.phase, self._state.step)
        self.allocations.append(allocation)
        self.events.append(HeapEvent(allocation, freed=False))
        if self._state.phase == "run" and self._state.step is not None:
            self._run_live += size or 0
            self.step_peaks[self._state.step] = max(self.step_peaks.get(self._state.step, 0), self._run_live)
        return allocation

    def allocate_unresolved(self, node: Node, reason: str) -> None:
        """Notes a block of unknown size, if the code of `node` may allocate at all."""
        if self._program.may_allocate(text(node)):
            self.allocate(node, node, Unknown(reason), INT, "")

    def release(self, value: CppValue) -> None:
        """Frees what a pointer points at."""
        target = target_of(value)
        if isinstance(target, Instance):
            self.drop(target)
        elif isinstance(target, Allocation) and not target.freed:
            self._free(target)

    def _free(self, target: Allocation) -> None:
        if self._state.uncertainty and target.size is not None:
            if target.phase != self._state.phase:
                return  # it may as well stay
            target.size, target.reason = None, f"it may be freed again: {self._state.uncertainty}"
            return
        target.freed = True
        self.events.append(HeapEvent(target, freed=True))
        if target.phase == "run" and target.step is not None:
            self._run_live -= target.size or 0

    def drop(self, value: CppValue) -> None:
        """Ends the life of a value, which frees what it owns."""
        if is_owner(value):
            self.release(value)
        elif isinstance(value, Instance):
            self._destruct(value)
            # The fields are taken away meanwhile, since they may lead back to the object.
            fields, value.fields = value.fields, {}
            for item in fields.values():
                if isinstance(item, Instance) or is_owner(item):
                    self.drop(item)
            value.fields = fields
