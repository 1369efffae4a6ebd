"""The two programs of the proof: the original and the copy, each with probes in run() and devprof's own main."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from devprof.build.recipe import MakeProject, Recipe, Variant
from devprof.engines.blueoil.instrumentation.debug_info import literal
from devprof.engines.blueoil.reader.makefile import NAMES
from devprof.engines.blueoil.reader.shrunk_copy import ARENA_BYTES, CHECKED, HEADER
from devprof.engines.blueoil.reader.summarise import name_of
from devprof.engines.blueoil.shrink.planning.operations import place_of
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink, LayerOutput, Outline
from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan, arena_bytes
from devprof.engines.blueoil.shrink.planning.savings import predicted_overruns
from devprof.engines.blueoil.shrink.rewriting.edits import Rewrites, TextEdit
from devprof.engines.blueoil.shrink.rewriting.layer_calls import Instrumenter, RowsWritten
from devprof.engines.blueoil.shrink.rewriting.rewrite import add_missing_includes, rewrite
from devprof.engines.simulation.arena.layout import Layout, owners

_INCLUDE = b"#include <devprof/probe.hpp>\n#line 1\n"
# What only the project's own main() used is now unused, which a Makefile may make an error.
_NO_WARNINGS = "".join(
    f'#pragma GCC diagnostic ignored "-Wunused-{kind}"\n' for kind in ("function", "variable", "const-variable")
)
_NEEDS_THE_ARENA = b'#if !NETWORK_ARENA\n#error "This build has other macros than were planned for"\n#endif\n'
# The original gets this much beyond an overrun that is foreseen, so that more threads have room too.
_MORE_ROOM = 2 << 20


class _ProbeInstrumenter(Instrumenter):
    outline: Outline

    def __init__(self, outline: Outline) -> None:
        self.outline = outline

    def pointer(self, slot: str, expression: str) -> str:
        return f"devprof_probe::slot({literal(slot)}, arena, {expression})"

    def opening(self) -> str:
        return f"devprof_probe::arena_has({ARENA_BYTES});\n"

    def before(self, step: int) -> str:
        return f"devprof_probe::step({step}); "

    def after(self, step: int, rows: RowsWritten | None = None) -> str:
        outputs = filter(None, map(self.outline.outputs.get, self.outline.operations[step].outputs))
        return "".join(f" devprof_probe::{self._hash(output, rows)};" for output in outputs)

    def _hash(self, output: LayerOutput, rows: RowsWritten | None) -> str:
        if rows is None:
            return f"layer({literal(output.name)}, {output.name}.data(), {output.bytes})"
        view, held, needed = rows
        shape = f"{output.planes}, {output.height}, {output.bytes // output.planes // output.height}"
        ranges = f"{held}.first, {held}.count, {needed}.first + {needed}.count"
        return f"band({literal(output.name)}, {view}.data(), {{{shape}, {ranges}}})"


def tensor_shapes(outline: Outline) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the shapes of the network's input and output. Raises CannotShrink if one is not known."""
    given, result = outline.trace.shape_of("input"), outline.trace.shape_of("output")
    if given is None or result is None:
        raise CannotShrink(
            "The proof has to run the network, and the sizes of its input and output are not known. Give Network "
            "the members input_shape and output_shape, as the generator does."
        )
    return given, result


def _replace_main(outline: Outline, rewrites: Rewrites) -> None:
    """Replaces main() by the probe's own. The rest of its file stays, since other files may need it."""
    given, result = tensor_shapes(outline)
    for main, _ in outline.trace.program.functions("main")[:1]:
        file = main.document.view.file
        if file is outline.network:
            raise CannotShrink(f"The proof needs a main() of its own. Move that of {file.name} to another file.")
        own_main = (
            "\n#include <devprof/probe_main.hpp>\n"
            f"int main() {{ return devprof_probe::run<Network>({math.prod(given)}, {math.prod(result)}); }}\n"
        )
        rewrites.add(file, TextEdit(0, 0, _NO_WARNINGS), TextEdit(*place_of(main.document, main.node), own_main))


def _make_room(outline: Outline, rewrites: Rewrites) -> None:
    """Enlarges each buffer that the original is predicted to overrun.

    It then still computes the right output, as there is nothing behind the buffer to spoil.
    """
    for overrun in predicted_overruns(outline):
        site = next(block.site for block in outline.trace.allocations if name_of(block) == overrun.buffer.name)
        start, end = place_of(site.document, site.length)
        more = overrun.reach - (overrun.buffer.estimated_bytes or 0) + _MORE_ROOM
        rewrites.add(site.document.view.file, TextEdit(start, start, "("), TextEdit(end, end, f") + {more}"))


def runnable_original(outline: Outline) -> dict[str, bytes]:
    """Returns the files that the original needs changed in order to compile, and to run without an overrun."""
    rewrites = Rewrites()
    _make_room(outline, rewrites)
    add_missing_includes(outline, rewrites)
    return rewrites.contents()


def _with_probes(outline: Outline, files: dict[str, bytes]) -> dict[str, bytes]:
    return {**files, outline.network.name: _INCLUDE + files[outline.network.name]}


def original_probe(outline: Outline) -> dict[str, bytes]:
    """Returns the files in which the original's probe differs from the original."""
    rewrites, probes = Rewrites(), _ProbeInstrumenter(outline)
    for step, operation in enumerate(outline.operations):
        probed = probes.before(step) + outline.text(operation.statement) + probes.after(step)
        rewrites.add(outline.network, TextEdit(*operation.statement, probed))
    _make_room(outline, rewrites)
    add_missing_includes(outline, rewrites)
    _replace_main(outline, rewrites)
    return _with_probes(outline, rewrites.contents())


def copy_probe(plan: ShrinkPlan, outline: Outline) -> dict[str, bytes]:
    """Returns the files in which the copy's probe differs from the original.

    It keeps the original's Makefile, whose objects it can then reuse, and switches the plan on by itself.
    """
    rewrites = Rewrites()
    _replace_main(outline, rewrites)
    files = {
        name: text for name, text in rewrite(plan, _ProbeInstrumenter(outline), rewrites).items() if name not in NAMES
    }
    header = next(name for name in files if name.endswith(HEADER))
    files[header] = f"#define {CHECKED} 1\n".encode() + files[header] + _NEEDS_THE_ARENA
    return _with_probes(outline, files)


def plan_file(layout: Layout) -> str:
    """Returns the layout as the probe reads it.

    That is the arena's size, and a line for each slot, which ends with the slot whose memory it is.
    """
    owner_of = owners(layout.slots)
    lines = [str(arena_bytes(layout))]
    for slot in layout.slots:
        offset, size = layout.offsets[slot.name], slot.bytes
        lines.append(f"{slot.name} {offset} {size} {slot.first} {slot.last} {owner_of[slot.name]}")
    return "\n".join(lines) + "\n"


@dataclass
class ProbeProject:
    """A project with some files changed, for the build. Its `root` only tells its build folder from others."""

    root: Path
    name: str
    base: MakeProject
    changed: Mapping[str, bytes]

    def files(self) -> Mapping[str, Path]:
        return self.base.files()

    def recipe(self, variant: Variant) -> Recipe:
        return self.base.recipe(variant)

    def instrumented(self, variant: Variant, *, detailed: bool) -> Mapping[str, bytes]:
        return self.changed
