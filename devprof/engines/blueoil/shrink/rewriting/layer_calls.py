"""Writes the call of one layer, for the copy or for its probe."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from devprof.base.ranges import Range
from devprof.engines.blueoil.shrink.planning.outline import Outline
from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan
from devprof.engines.blueoil.shrink.planning.slots import scratch_name
from devprof.engines.blueoil.shrink.rewriting.edits import TextEdit, applied
from devprof.engines.blueoil.shrink.rewriting.header import by_target
from devprof.engines.blueoil.shrink.rewriting.pointers import Use, is_in_a_loop, uses_of


class RowsWritten(NamedTuple):
    """The C++ names of a layer's band, of the rows that it holds, and of those that are right."""

    view: str
    held: str
    needed: str


class Instrumenter:
    """Adds code to the rewritten run(). This one adds none, and that of the proof adds its probes.

    Steps are numbered as in `outline`, if the code is for one target.
    """

    outline: Outline | None = None

    def pointer(self, slot: str, expression: str) -> str:
        """Returns C++ for the address of a slot, which the copy finds by this expression."""
        return expression

    def opening(self) -> str:
        """Returns the lines for the start of run(), once the arena is there."""
        return ""

    def before(self, step: int) -> str:
        return ""

    def after(self, step: int, rows: RowsWritten | None = None) -> str:
        """Returns what follows a step's call, which has written whole layers unless there are `rows`."""
        return ""


class CallWriter:
    """Writes the C++ for slots and calls, which is the same for all of a plan's targets."""

    def __init__(self, plan: ShrinkPlan, instrumenter: Instrumenter) -> None:
        self.plan, self.instrumenter = plan, instrumenter
        self.outline = instrumenter.outline or plan.targets[0].outline
        uses = {use: is_in_a_loop(target, use) for target in plan.targets for use in uses_of(target)}
        self.pointer_edits = [self._pointer_edit(use, in_a_loop=in_a_loop) for use, in_a_loop in uses.items()]

    def element(self, buffer: str) -> str:
        movables = (target.outline.movable for target in self.plan.targets)
        return next(movable[buffer].element for movable in movables if buffer in movable)

    def _address(self, slot: str) -> str:
        return f"arena + {by_target([target.layout.offsets.get(slot) for target in self.plan.targets])}"

    def address(self, slot: str) -> str:
        return self.instrumenter.pointer(slot, self._address(slot))

    def _pointer_edit(self, use: Use, *, in_a_loop: bool) -> TextEdit:
        if in_a_loop:
            pointer = f"reinterpret_cast<{self.element(use.buffer)} *>({self._address(use.slot)})"
        else:
            pointer = self.outline.text(use.place).removeprefix("this->")  # a local of its name hides the member
        return TextEdit(*use.place, self.instrumenter.pointer(use.slot, pointer))

    @functools.cached_property
    def loans(self) -> dict[Range, str]:
        """For the statement of each layer whose kernel has no argument for its scratch, the line that lends it."""
        found = {}
        for target in self.plan.targets:
            for operation in target.outline.operations:
                for requirement in operation.requirements(target.outline.config).values():
                    if requirement.static and (slot := scratch_name(operation, requirement)) in target.layout.offsets:
                        found[operation.statement] = f"network_arena::lent = {self.address(slot)};\n"
        return found

    def call(self, step: int, renamed: Mapping[str, str] | None = None) -> str:
        """Returns a step's statement, with some of its arguments `renamed`."""
        operation, edits = self.outline.operations[step], list(self.pointer_edits)
        for place in operation.arguments:
            if renamed and self.outline.text(place) in renamed:
                edits.append(TextEdit(*place, renamed[self.outline.text(place)]))
        statement = applied(self.outline.network.text, edits, operation.statement)
        if step not in self.plan.changes.limited:
            return statement
        threads = by_target([target.outline.config.threads for target in self.plan.targets])
        return f"{{\n  const network_arena::ThreadLimit limit({threads});\n  {statement}\n}}"
