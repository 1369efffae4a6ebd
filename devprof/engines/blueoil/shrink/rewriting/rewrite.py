"""Turns a plan into the files that differ in the copy."""

import posixpath
import re
from collections.abc import Iterator

from devprof.base import ranges
from devprof.engines.blueoil.cpp.source import SourceFile
from devprof.engines.blueoil.cpp.syntax import children, declarators, specifiers
from devprof.engines.blueoil.reader.trace import announcing_method
from devprof.engines.blueoil.shrink.planning.operations import place_of
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink, Outline
from devprof.engines.blueoil.shrink.planning.outline_reader import HEADER
from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan
from devprof.engines.blueoil.shrink.rewriting.edits import (
    Rewrites,
    comment,
    include,
    indent_at,
    instead_of,
    lines_before,
)
from devprof.engines.blueoil.shrink.rewriting.header import MEMBERS_SWITCH, header_text, lends
from devprof.engines.blueoil.shrink.rewriting.kernel_edits import edit_kernels
from devprof.engines.blueoil.shrink.rewriting.run_method import MAKE_ARENA, Instrumenter, indented, run_text

_MEMBERS = f"""\
#if {MEMBERS_SWITCH}
 private:
  // The activations and the scratch of all layers; see {HEADER}.
  std::unique_ptr<unsigned char[]> arena;
  std::size_t arena_bytes = 0;
#endif
"""
_TRUE_TOTAL = """\
{
  std::size_t total = 0;
  total += network_arena::bytes();  // arena
  total += network_arena::other_bytes + network_arena::further_threads() * network_arena::other_bytes_per_thread;
  return total;
}
"""
_HAS_ITERATOR = re.compile(r"#\s*include\s*<iterator>")


def _add_members(outline: Outline, rewrites: Rewrites) -> SourceFile:
    """Adds the arena's members to the class Network, and returns the file of that class."""
    network = outline.trace.network.type.declaration
    assert network and network.body
    file = network.document.view.file
    closing, _ = place_of(network.document, network.body.children[-1])
    rewrites.add(file, lines_before(file, closing, _MEMBERS))
    return file


def _only_sizes(outline: Outline, places: set[ranges.Range]) -> Iterator[ranges.Range]:
    """Yields the constants of init() that only the statements at `places` use, of which the compiler would warn."""
    init, code = outline.trace.init.function, outline.network.code
    start, end = place_of(init.document, init.node)
    for statement in children(init.body):
        if statement.type != "declaration" or "const" not in specifiers(statement) or len(declarators(statement)) != 1:
            continue
        declared = place_of(init.document, statement)
        uses = re.compile(rf"\b{declarators(statement)[0].name}\b").finditer(code, start, end)
        others = [use.start() for use in uses if not declared[0] <= use.start() < declared[1]]
        if others and all(any(first <= at < last for first, last in places) for at in others):
            yield declared


def _allocations(plan: ShrinkPlan) -> list[ranges.Range]:
    """The statements of init() that make the moved buffers, as few stretches as may be."""
    places = set()
    for target in plan.targets:
        for name, movable in target.outline.movable.items():
            if name in plan.changes.moved and not movable.is_static:
                places.add(movable.made_at)
    places |= {place for target in plan.targets for place in _only_sizes(target.outline, places)}
    code = plan.targets[0].outline.network.code
    stretches: list[ranges.Range] = []
    for start, end in sorted(places):
        if stretches and not code[stretches[-1][1] : start].strip():
            start, _ = stretches.pop()
        stretches.append((start, end))
    return stretches


def _makes_one_in(outline: Outline, place: ranges.Range) -> bool:
    members = [movable for movable in outline.movable.values() if not movable.is_static]
    return any(place[0] <= movable.made_at[0] < place[1] for movable in members)


def _edit_init(plan: ShrinkPlan, rewrites: Rewrites) -> None:
    """Replaces the allocations of the moved buffers by that of the arena.

    The arena is made where the last of its buffers was that all targets make, as by then the threads are set.
    """
    file, places = plan.targets[0].outline.network, _allocations(plan)
    everywhere = [place for place in places if all(_makes_one_in(target.outline, place) for target in plan.targets)]
    if not everywhere:
        raise CannotShrink("None of the buffers that init() makes can go into an arena.")
    reason = comment("It replaces the buffers that are left out here, whose pointers stay null.", "  ")
    for place in places:
        lines = reason + indented(MAKE_ARENA, "  ") if place == everywhere[-1] else ""
        rewrites.add(file, *instead_of(file, place, lines))


def _edit_run(plan: ShrinkPlan, instrumenter: Instrumenter, rewrites: Rewrites) -> None:
    outline = plan.targets[0].outline
    assert outline.trace.run
    run, file = outline.trace.run.function, outline.network
    lines = comment(f"The same layers as below, with each view and all scratch at its place in the arena ({HEADER}).")
    if lends(plan):
        lines = f"thread_local unsigned char *network_arena::lent = nullptr;\n\n{lines}"
    rewrites.add(file, *instead_of(file, place_of(run.document, run.node), lines + run_text(plan, instrumenter)))


def _edit_announcement(outline: Outline, rewrites: Rewrites) -> bool:
    """Makes the program's announcement of its memory true, and returns whether it has one."""
    callee = announcing_method(outline.trace.program)
    if callee is None or callee.function.body is None:
        return False
    method, file = callee.function, callee.function.document.view.file
    start, end = place_of(method.document, method.node)
    body, _ = place_of(method.document, callee.function.body)
    lines = indent_at(file, start) + file.text[start:body] + _TRUE_TOTAL
    rewrites.add(file, *instead_of(file, (start, end), lines))
    return True


def add_missing_includes(outline: Outline, rewrites: Rewrites) -> None:
    """Includes <iterator> where it is used. Every release leaves it out, which GCC 12 does not let pass."""
    for document in outline.trace.program.documents.values():
        file = document.view.file
        is_inside = not file.name.startswith(("/", ".."))
        if is_inside and "stream_iterator" in file.code and not _HAS_ITERATOR.search(file.code):
            rewrites.add(file, include(file, "<iterator>"))


def rewrite(
    plan: ShrinkPlan, instrumenter: Instrumenter | None = None, earlier: Rewrites | None = None
) -> dict[str, bytes]:
    """The new and the changed files, by relative path. The edits are made beside any `earlier` ones."""
    outline, rewrites = plan.targets[0].outline, earlier or Rewrites()
    class_file = _add_members(outline, rewrites)
    _edit_init(plan, rewrites)
    _edit_run(plan, instrumenter or Instrumenter(), rewrites)
    announces = _edit_announcement(outline, rewrites)
    for target in plan.targets:
        edit_kernels(target, rewrites)
    for file in rewrites.files:
        if file.name.startswith(("/", "..")):
            raise CannotShrink(f"{file.name} would have to change, and it lies outside the project. Move it inside.")
        if file.name == class_file.name or file.name != outline.network.name:
            rewrites.add_first(file, include(file, f'"{HEADER}"'))
    for target in plan.targets:
        add_missing_includes(target.outline, rewrites)
    header = posixpath.join(posixpath.dirname(class_file.name), HEADER)
    return {**rewrites.contents(), header: header_text(plan, with_others=announces).encode()}
