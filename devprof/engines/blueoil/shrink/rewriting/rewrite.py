"""Turns a plan into the files that differ in the copy."""

import posixpath
import re
from collections.abc import Iterator

from devprof.base import ranges
from devprof.engines.blueoil.cpp.syntax import children, declarators, specifiers
from devprof.engines.blueoil.reader.shrunk_copy import ARENA_BYTES, HEADER
from devprof.engines.blueoil.reader.summarise import name_of
from devprof.engines.blueoil.reader.trace import announcing_method
from devprof.engines.blueoil.shrink.planning.operations import place_of
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink, Outline
from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan
from devprof.engines.blueoil.shrink.rewriting.checksums import check_files
from devprof.engines.blueoil.shrink.rewriting.dependencies import pinned_macros, replaceable_functions, watched_files
from devprof.engines.blueoil.shrink.rewriting.edits import (
    SWITCH,
    Rewrites,
    TextEdit,
    applied,
    include,
    indent_at,
    instead_of,
    lines_before,
    with_arena,
)
from devprof.engines.blueoil.shrink.rewriting.header import by_target, header_text
from devprof.engines.blueoil.shrink.rewriting.kernel_edits import edit_kernels
from devprof.engines.blueoil.shrink.rewriting.layer_calls import Instrumenter
from devprof.engines.blueoil.shrink.rewriting.run_method import RunEditor

_HAS_ITERATOR = re.compile(r"#\s*include\s*<iterator>")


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


def _arena_statement(outline: Outline, owner: str) -> str:
    """Returns the statement by which init() makes a buffer, with the arena's length in the place of its own."""
    site = next(block.site for block in outline.trace.allocations if block.persistent and name_of(block) == owner)
    length = TextEdit(*place_of(site.document, site.length), f"{ARENA_BYTES} / sizeof({site.element})")
    return applied(outline.network.text, [length], outline.movable[owner].made_at)


def _edit_init(plan: ShrinkPlan, owner: str, rewrites: Rewrites) -> None:
    """Leaves out the allocations of the moved buffers, but for that of the one which holds the arena."""
    outlines = {target.outline.movable[owner].made_at: target.outline for target in plan.targets}
    for start, end in _allocations(plan):
        lines = "".join(
            f"  {_arena_statement(outline, owner)}  // the arena\n"
            for place, outline in outlines.items()
            if start <= place[0] < end
        )
        file = plan.targets[0].outline.network
        rewrites.add(file, *instead_of(file, (start, end), lines))


def _define_loan(plan: ShrinkPlan, rewrites: Rewrites) -> None:
    outline = plan.targets[0].outline
    if outline.trace.run and any(plan.changes.moved & target.outline.config.statics for target in plan.targets):
        start, _ = place_of(outline.trace.run.function.document, outline.trace.run.function.node)
        definition = with_arena("thread_local unsigned char *network_arena::lent = nullptr;\n")
        rewrites.add(outline.network, lines_before(outline.network, start, definition))


def _true_total(plan: ShrinkPlan) -> str:
    """Returns the body of a method that adds up the arena and the buffers outside it."""
    others, per_thread = [], []
    for outline in (target.outline for target in plan.targets):
        buffers = [buffer for buffer in outline.buffers if buffer.name not in plan.changes.moved]
        per_thread.append(sum(buffer.per_thread_bytes for buffer in buffers))
        total = sum(buffer.estimated_bytes or 0 for buffer in buffers)
        others.append(total - per_thread[-1] * (outline.config.threads - 1))
    growth = f" + network_arena::further_threads() * {by_target(per_thread)}" if any(per_thread) else ""
    return (
        f"{{\n  std::size_t total = 0;\n  total += {ARENA_BYTES};  // arena\n"
        f"  total += {by_target(others)}{growth};  // all other buffers\n  return total;\n}}\n"
    )


def _edit_announcement(plan: ShrinkPlan, rewrites: Rewrites) -> None:
    """Makes the program's announcement of its memory true, if it has one."""
    callee = announcing_method(plan.targets[0].outline.trace.program)
    if callee is None or callee.function.body is None:
        return
    method, file = callee.function, callee.function.document.view.file
    start, end = place_of(method.document, method.node)
    body, _ = place_of(method.document, callee.function.body)
    lines = indent_at(file, start) + file.text[start:body] + _true_total(plan)
    rewrites.add(file, *instead_of(file, (start, end), lines))


def add_missing_includes(outline: Outline, rewrites: Rewrites) -> None:
    """Includes <iterator> where it is used. Every release leaves it out, which GCC 12 does not let pass."""
    for document in outline.trace.program.documents.values():
        file = document.view.file
        is_inside = not file.name.startswith(("/", ".."))
        if is_inside and "stream_iterator" in file.code and not _HAS_ITERATOR.search(file.code):
            rewrites.add(file, include(file, "<iterator>"))


def _edit_sources(plan: ShrinkPlan, instrumenter: Instrumenter, rewrites: Rewrites) -> None:
    run = RunEditor(plan, instrumenter)
    _edit_init(plan, run.owner, rewrites)
    _define_loan(plan, rewrites)
    rewrites.add(plan.targets[0].outline.network, *run.edits())
    _edit_announcement(plan, rewrites)
    for target in plan.targets:
        edit_kernels(target, rewrites)
    for file in rewrites.files:
        if file.name.startswith(("/", "..")):
            raise CannotShrink(f"{file.name} would have to change, and it lies outside the project. Move it inside.")
        if rewrites.adds(file, SWITCH):
            rewrites.add_first(file, include(file, f'"{HEADER}"'))
    for target in plan.targets:
        add_missing_includes(target.outline, rewrites)


def rewrite(
    plan: ShrinkPlan, instrumenter: Instrumenter | None = None, earlier: Rewrites | None = None
) -> dict[str, bytes]:
    """Returns the new and the changed files, by relative path. The edits are made beside any `earlier` ones."""
    outline, rewrites = plan.targets[0].outline, earlier or Rewrites()
    _edit_sources(plan, instrumenter or Instrumenter(), rewrites)
    changed = rewrites.contents()
    watched = [watched_files(target.outline) for target in plan.targets]
    pinned = [pinned_macros(target.outline, files) for target, files in zip(plan.targets, watched, strict=True)]
    network = outline.trace.network.type.declaration
    assert network
    header = posixpath.join(network.document.view.file.folder, HEADER)
    changed[header] = header_text(plan, pinned, rewrites.added_text()).encode()
    names = {header, *(file.name for files in watched for file in files)}
    functions = set[str]().union(*map(replaceable_functions, (target.outline for target in plan.targets), watched))
    return changed | check_files(outline.trace.program.preprocessor.root, names, changed, functions)
