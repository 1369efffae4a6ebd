"""Edits Network::run(), whose statements stay as they are but for the calls that move into a loop over bands."""

import re
from collections.abc import Iterator

from devprof.base.ranges import Range
from devprof.engines.blueoil.shrink.planning.bands import Band
from devprof.engines.blueoil.shrink.planning.operations import place_of
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink
from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan
from devprof.engines.blueoil.shrink.rewriting.band_loop import BandLoop
from devprof.engines.blueoil.shrink.rewriting.edits import (
    TextEdit,
    comment,
    indented,
    instead_of,
    lines_after,
    lines_before,
    with_arena,
)
from devprof.engines.blueoil.shrink.rewriting.header import by_target
from devprof.engines.blueoil.shrink.rewriting.layer_calls import CallWriter, Instrumenter
from devprof.engines.blueoil.shrink.rewriting.pointers import Statements, pointings

_STAND_INS = {"get": "borrow", "data": "borrow_vector"}


class RunEditor:
    """Makes the edits of run(). `owner` is the member that holds the arena, so that the class stays as it is."""

    def __init__(self, plan: ShrinkPlan, instrumenter: Instrumenter) -> None:
        self._plan, self._calls = plan, CallWriter(plan, instrumenter)
        self._outline, self._file = self._calls.outline, self._calls.outline.network
        self._pointings, self._statements = pointings(plan), Statements(plan)
        # How run() takes the address of each buffer: by its name alone, or with get() or data().
        self._accessors = {buffer: self._accessor(first.use.place) for buffer, (first, *_) in self._pointings.items()}
        self.owner = self._owner()

    def _accessor(self, place: Range) -> str:
        call = re.search(r"\.\s*(get|data)\b", self._outline.text(place))
        return call[1] if call else ""

    def _owner(self) -> str:
        for buffer in self._pointings:
            if all(buffer in target.outline.movable for target in self._plan.targets):
                return buffer
        raise CannotShrink("None of the buffers that init() makes can go into an arena.")

    def _value(self, buffer: str, offsets: list[int | None]) -> str:
        pointer = f"reinterpret_cast<{self._calls.element(buffer)} *>(arena + {by_target(offsets)})"
        accessor = self._accessors[buffer]
        return f"network_arena::{_STAND_INS[accessor]}({pointer})" if accessor else pointer

    def _opening(self) -> TextEdit:
        assert self._outline.trace.run and self._outline.trace.run.function.body
        run, accessor = self._outline.trace.run.function.document, self._accessors[self.owner]
        lines = f"const auto arena = reinterpret_cast<unsigned char *>({self.owner}{accessor and f'.{accessor}()'});\n"
        lines += comment("These hide the members. Places overlap only where their contents are not needed together.")
        for buffer, (first, *_) in self._pointings.items():
            lines += f"auto {buffer} = {self._value(buffer, first.offsets)};\n"
        _, opened = place_of(run, self._outline.trace.run.function.body.children[0])
        return lines_after(self._file, opened, with_arena(indented(lines + self._calls.instrumenter.opening(), "  ")))

    def _lines_before_statements(self) -> Iterator[tuple[int, str]]:
        """Yields each line that points a buffer elsewhere or lends scratch, and the statement that it goes before."""
        for buffer, (_, *later) in self._pointings.items():
            for use, offsets in later:
                yield (
                    self._statements.around(use.place)[0],
                    f"{buffer} = {self._value(buffer, offsets)};\n",
                )
        steps = (layer.step for band in self._plan.changes.bands for layer in band.layers)
        in_loops = {self._outline.operations[step].statement for step in steps}
        yield from ((place[0], loan) for place, loan in self._calls.loans.items() if place not in in_loops)

    def _insertions(self) -> Iterator[TextEdit]:
        before: dict[int, str] = {}
        for start, line in self._lines_before_statements():
            before[start] = before.get(start, "") + line
        for start, lines in before.items():
            yield lines_before(self._file, start, with_arena(indented(lines, "  ")))

    def _result_edits(self) -> Iterator[TextEdit]:
        """Yields the edits by which the last layer writes to the caller's array."""
        copy = self._outline.result_copy
        if copy and self._plan.changes.writes_to_caller:
            output = self._outline.outputs[copy.view]
            pointer = f"reinterpret_cast<{output.element} *>({self._outline.text(copy.destination)})"
            line = f"  {copy.view} = decltype({copy.view})({pointer}, {copy.view}.get_shape());\n"
            yield lines_after(self._file, self._statements.around(output.start)[1], with_arena(line))
            yield from instead_of(self._file, copy.statement, "")

    def _band_edits(self, band: Band) -> Iterator[TextEdit]:
        loop, stretches = BandLoop(band, self._calls), list[tuple[Range, str]]()
        for step in range(band.first, band.last + 1):
            (start, end), lines = self._outline.operations[step].statement, loop.kept_parameters(step)
            if stretches and not self._file.code[stretches[-1][0][1] : start].strip():
                (start, _), earlier = stretches.pop()
                lines = earlier + lines
            stretches.append(((start, end), lines + (loop.text() if step == band.last else "")))
        for place, lines in stretches:
            yield from instead_of(self._file, place, indented(lines, "  "))

    def _step_edits(self, step: int) -> Iterator[TextEdit]:
        instrumenter, place = self._calls.instrumenter, self._outline.operations[step].statement
        call = instrumenter.before(step) + self._calls.call(step) + instrumenter.after(step)
        if step in self._plan.changes.limited:
            yield from instead_of(self._file, place, indented(call + "\n", "  "))
        else:
            yield TextEdit(*place, call)

    def edits(self) -> Iterator[TextEdit]:
        yield self._opening()
        yield from self._insertions()
        yield from self._result_edits()
        for step in range(len(self._outline.operations)):
            band = self._plan.changes.band_at(step)
            if band is None:
                yield from self._step_edits(step)
            elif step == band.first:
                yield from self._band_edits(band)
        statements = [operation.statement for operation in self._outline.operations]
        for edit in self._calls.pointer_edits:
            if not any(start <= edit.start < end for start, end in statements):
                yield edit
