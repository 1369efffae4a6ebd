"""Writes the version of Network::run() that works in the arena."""

from collections.abc import Iterator

from devprof.engines.blueoil.shrink.planning.bands import Band, height_axis
from devprof.engines.blueoil.shrink.planning.operations import place_of
from devprof.engines.blueoil.shrink.planning.outline import Operation, Outline
from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan, scratch_name
from devprof.engines.blueoil.shrink.rewriting.edits import TextEdit, applied, comment
from devprof.engines.blueoil.shrink.rewriting.header import slot_names

MAKE_ARENA = """\
arena = std::make_unique<unsigned char[]>(network_arena::bytes());
arena_bytes = network_arena::bytes();
"""
_PACKED_WORD_BYTES = 4


def indented(lines: str, indent: str) -> str:
    return "".join(indent + line for line in lines.splitlines(keepends=True))


class Instrumenter:
    """Adds code to the rewritten run(). This one adds none, and that of the proof adds its probes."""

    def address(self, slot: str) -> str:
        """Returns C++ for the address of a slot."""
        return f"arena.get() + arena_offset::{slot}"

    def opening(self) -> str:
        """Returns the lines for the start of run(), once the arena is there."""
        return ""

    def step(self, step: int, statement: str, written: dict[str, tuple[str, int]]) -> str:
        """Returns the C++ for one step.

        `written` has, for each of the step's layers, the view that the statement writes, and its bytes.
        """
        return statement


def written_by(outline: Outline, operation: Operation, parts: int = 1) -> dict[str, tuple[str, int]]:
    known = [name for name in operation.outputs if name in outline.outputs]
    return {name: (name, outline.outputs[name].bytes // parts) for name in known}


class _RunWriter:
    """Makes the edits of run() that one target asks for. They name only slots, so all targets agree on them."""

    def __init__(self, plan: ShrinkPlan, outline: Outline, instrumenter: Instrumenter) -> None:
        self._outline, self._instrumenter, self._changes = outline, instrumenter, plan.changes
        self._slots = slot_names(plan)
        self._pointers = list(self._pointer_edits())

    def _pointer(self, slot: str, element: str) -> str:
        return f"reinterpret_cast<{element} *>({self._instrumenter.address(slot)})"

    def _pointer_edits(self) -> Iterator[TextEdit]:
        outline = self._outline
        for output in outline.outputs.values():
            if output.name in self._slots:
                yield TextEdit(*output.start, "\n      " + self._pointer(output.name, output.element))
        for operation in outline.operations:
            for buffer, requirement in operation.requirements(outline.config).items():
                slot = scratch_name(operation, requirement)
                if slot in self._slots and not requirement.static and buffer in outline.movable:
                    place = operation.buffer_arguments[requirement.role].place
                    yield TextEdit(*place, self._pointer(slot, outline.movable[buffer].element))

    def _statement(self, step: int, renamed: dict[str, str], indent: str) -> str:
        """The step's statement, after the loan of its scratch if its kernel takes that so."""
        outline, operation = self._outline, self._outline.operations[step]
        edits = list(self._pointers)
        for place in operation.arguments:
            if outline.text(place) in renamed:
                edits.append(TextEdit(*place, renamed[outline.text(place)]))
        statement = applied(outline.network.text, edits, operation.statement)
        for requirement in operation.requirements(outline.config).values():
            if requirement.static and (slot := scratch_name(operation, requirement)) in self._slots:
                statement = f"network_arena::lent = {self._instrumenter.address(slot)};\n{indent}{statement}"
        written = written_by(outline, operation, self._changes.parts_at(step))
        written = {layer: (renamed.get(view, view), size) for layer, (view, size) in written.items()}
        return self._instrumenter.step(step, statement, written)

    def _band_views(self, band: Band) -> tuple[str, dict[str, str]]:
        """Declares one band of the input and of the packed output, and gives the names that they stand in for."""
        outline, convolution = self._outline, self._outline.operations[band.first]
        first, packed = outline.outputs[convolution.name], outline.outputs[outline.operations[band.last].name]
        assert convolution.call and convolution.call.convolution
        given, channels = outline.text(convolution.arguments[0]), convolution.call.convolution.inputs
        _, height, width, _ = first.shape
        shape = list(packed.shape)
        shape[height_axis(packed)] = band.rows
        row_words = packed.bytes // height // _PACKED_WORD_BYTES
        declarations = (
            f"{first.view_type} band_input(\n"
            f"    {given}.data() + band_row * {width} * {channels}, {{1, {band.rows}, {width}, {channels}}});\n"
            f"{packed.view_type} band_output(\n"
            f"    {packed.name}.data() + band_row * {row_words}, {{{', '.join(map(str, shape))}}});\n"
        )
        return declarations, {given: "band_input", packed.name: "band_output"}

    def _band_loop(self, band: Band) -> str:
        outline = self._outline
        parameters = outline.text(outline.operations[band.first].arguments[-1])
        declarations, renamed = self._band_views(band)
        calls = [self._statement(step, renamed, "") + "\n" for step in range(band.first, band.last + 1)]
        reason = (
            f"These layers compute each pixel from the same pixel alone, so they can take {band.rows} rows at a time. "
            "Only the packed result is ever held whole."
        )
        return (
            f"\n{comment(reason, '  ')}"
            f"  {parameters}.input_height = {band.rows};\n"
            f"  {parameters}.output_height = {band.rows};\n"
            f"  for (std::size_t band_row = 0; band_row < {band.rows * band.parts}; band_row += {band.rows}) {{\n"
            f"{indented(declarations + ''.join(calls), '    ')}"
            "  }"
        )

    def _band_edits(self, band: Band) -> Iterator[TextEdit]:
        """Yields the edits that turn the band's steps into one loop.

        The loop goes where its last call stood, since the views are declared on the way there.
        """
        *earlier, last = self._outline.operations[band.first : band.last + 1]
        for operation in earlier:
            height = self._outline.outputs[operation.name].height
            assert height
            yield TextEdit(*height, str(band.rows))
            yield TextEdit(*operation.statement, "")
        yield TextEdit(*last.statement, self._band_loop(band))

    def edits(self) -> Iterator[TextEdit]:
        band, operations = self._changes.band, self._outline.operations
        if band:
            yield from self._band_edits(band)
        for step, operation in enumerate(operations):
            if not (band and band.holds(step)):
                yield TextEdit(*operation.statement, self._statement(step, {}, "  "))
        yield from self._pointers


def _regrowth(plan: ShrinkPlan) -> str:
    if not any(target.layout.per_thread for target in plan.targets):
        return ""
    reason = comment("The application may have asked OpenMP for more threads since init().", "  ")
    return f"{reason}  if (network_arena::bytes() > arena_bytes) {{\n{indented(MAKE_ARENA, '    ')}  }}\n"


def run_text(plan: ShrinkPlan, instrumenter: Instrumenter) -> str:
    """Returns the whole definition of the new run()."""
    outline = plan.targets[0].outline
    assert outline.trace.run and outline.trace.run.function.body
    run = outline.trace.run.function
    edits: dict[tuple[int, int], TextEdit] = {}
    for target in plan.targets:
        for edit in _RunWriter(plan, target.outline, instrumenter).edits():
            known = edits.setdefault((edit.start, edit.end), edit)
            if len(edit.text) > len(known.text):  # only some targets have scratch to add to this statement
                edits[edit.start, edit.end] = edit
    _, opened = place_of(run.document, outline.trace.run.function.body.children[0])
    opening = TextEdit(opened, opened, f"\n{_regrowth(plan)}{instrumenter.opening()}".removesuffix("\n"))
    return applied(outline.network.text, [opening, *edits.values()], place_of(run.document, run.node)) + "\n"
