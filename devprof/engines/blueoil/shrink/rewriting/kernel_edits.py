"""The few changes to recognised kernels on which a plan rests.

Most are right with the generated buffers too, and so hold for every build.
"""

import re
from collections.abc import Iterator

from tree_sitter import Node

from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import Declaration, descendants, text
from devprof.engines.blueoil.shrink.planning import requirements
from devprof.engines.blueoil.shrink.planning.kernels import BINARY_CONVOLUTION, FLOAT_CONVOLUTION, QUANTIZER
from devprof.engines.blueoil.shrink.planning.operations import place_of
from devprof.engines.blueoil.shrink.planning.plan import TargetPlan
from devprof.engines.blueoil.shrink.rewriting.edits import (
    SWITCH,
    Rewrites,
    TextEdit,
    comment,
    indent_at,
    instead_of,
    lines_after,
    lines_before,
    with_arena,
)

_PARTIAL_SUMS = """p.kernel_height * p.kernel_width * p.output_channels *
{indent}    std::min<std::size_t>(p.input_height * p.input_width, {block})"""
_WHOLE_KERNEL = re.compile(rf"\s*\+\s*{requirements.LARGEST_KERNEL}\s*\*\s*sizeof\(\w+\)")


def _definitions(plan: TargetPlan, names: tuple[str, ...]) -> list[Declaration]:
    program = plan.outline.trace.program
    return [callee.function for name in names for callee in program.functions(name)]


def _functions_beside(definition: Declaration) -> Iterator[Declaration]:
    return (item for item in definition.document.declarations if item.kind == "function")


def _statements_with(function: Declaration, word: str) -> Iterator[Node]:
    for node in descendants(function.node):
        if node.type in ("declaration", "expression_statement") and word in identifiers(text(node)):
            yield node


def _uses_moved_scratch(plan: TargetPlan) -> bool:
    """Whether run() gives the float convolution a part of the arena."""
    for operation in plan.outline.operations:
        if operation.kernel == FLOAT_CONVOLUTION and "scratch" in operation.buffer_arguments:
            return operation.buffer_arguments["scratch"].buffer in plan.changes.moved
    return False


def _replacements(function: Declaration, pattern: str | re.Pattern[str], new: str) -> list[TextEdit]:
    """Returns the edits that replace a pattern in a function, wherever this build compiles it."""
    code, edits = function.document.view.file.code, []
    for statement in descendants(function.node):
        if statement.type in ("declaration", "for_statement") and (place := function.document.original(statement)):
            end = code.index("\n", place[0]) if statement.type == "for_statement" else place[1]
            edits += [TextEdit(*match.span(), new) for match in re.compile(pattern).finditer(code, place[0], end)]
    return edits


def _pack_convolution_scratch(plan: TargetPlan, rewrites: Rewrites) -> None:
    """Puts each area of a convolution's scratch right after the one before, and not after the largest layer's."""
    (entry, *_) = _definitions(plan, FLOAT_CONVOLUTION.functions)
    file, block = entry.document.view.file, requirements.COLUMN_BLOCK
    for function in _functions_beside(entry):
        if edits := _replacements(function, _WHOLE_KERNEL, ""):  # a 1x1 layer keeps nothing else there
            rewrites.add(file, *edits)
            continue
        edits = _replacements(function, requirements.LARGEST_KERNEL, "kernels.size()")
        if not edits:
            continue
        indent = indent_at(file, edits[0].start)
        if plan.changes.column_block:
            line = f"constexpr std::size_t block_pixels = {SWITCH} ? {plan.changes.column_block} : {block};\n"
            edits.append(lines_before(file, file.text.rfind("\n", 0, edits[0].start) + 1, indent + line))
            edits += _replacements(function, block, "block_pixels")
        sums = _PARTIAL_SUMS.format(indent=indent, block="block_pixels" if plan.changes.column_block else block)
        rewrites.add(file, *edits, *_replacements(function, requirements.LARGEST_SUMS, sums))


def _pack_thread_scratch(plan: TargetPlan, rewrites: Rewrites) -> None:
    """Gives each thread of the matrix product room for this layer's channels, and not for the most of any."""
    for function in _definitions(plan, FLOAT_CONVOLUTION.helpers):
        edits = _replacements(function, rf"constexpr(?=[^;]*{requirements.MOST_CHANNELS})", "const")
        edits += _replacements(function, requirements.MOST_CHANNELS, "A.cols()")
        if edits:
            rewrites.add(function.document.view.file, *edits)


def _lend_instead_of_static(plan: TargetPlan, name: str, rewrites: Rewrites) -> None:
    movable = plan.outline.movable[name]
    reason = comment(f"Network::run() lends each layer what it needs of {name}, from the arena.")
    rewrites.add(movable.file, *instead_of(movable.file, movable.made_at, reason))
    definitions = plan.outline.trace.program.definitions[name]
    variable = next(item for item, _ in definitions if item.document.view.file is movable.file)
    for function in _functions_beside(variable):
        if function.body and name in identifiers(text(function.body)):
            _, opened = place_of(function.document, function.body.children[0])
            local = f"  const network_arena::Loan<{movable.element}> {name}{{}};\n"
            rewrites.add(movable.file, lines_after(movable.file, opened, with_arena(local)))


def _skip_input_copy(function: Declaration, rewrites: Rewrites) -> None:
    for statement in _statements_with(function, "convert_tensor"):
        start, _ = place_of(function.document, statement)
        test = "if (static_cast<const void *>(input.data()) != p.device_input_buf) "
        rewrites.add(function.document.view.file, TextEdit(start, start, test))


def _skip_output_copy(function: Declaration, rewrites: Rewrites) -> None:
    file = function.document.view.file
    for statement in _statements_with(function, "QuantizedConv2D"):
        start, end = place_of(function.document, statement)
        test = "if (static_cast<const void *>(output.data()) == p.device_output_buf) return;  // it is there already"
        rewrites.add(file, lines_after(file, end, f"{indent_at(file, start)}{test}\n"))


def _skip_staging_copies(plan: TargetPlan, rewrites: Rewrites) -> None:
    for function in _definitions(plan, ("QuantizedConv2D",)):
        _skip_input_copy(function, rewrites)
    for function in _definitions(plan, BINARY_CONVOLUTION.functions):
        if "memcpy" in identifiers(text(function.body)):
            _skip_output_copy(function, rewrites)


def _round_quantizer_shares(plan: TargetPlan, rewrites: Rewrites) -> None:
    """Gives each thread whole vectors, since the vector loop and its tail round exact halves differently."""
    for function in _definitions(plan, QUANTIZER.functions):
        file = function.document.view.file
        declaration = next(_statements_with(function, "chunk_size"), None)
        if declaration:
            start, end = place_of(function.document, declaration)
            line = "chunk_size = (chunk_size + 31) / 32 * 32;  // whole vectors, so that bands round alike\n"
            rewrites.add(file, lines_after(file, end, indent_at(file, start) + line))


def edit_kernels(plan: TargetPlan, rewrites: Rewrites) -> None:
    if _uses_moved_scratch(plan):
        _pack_convolution_scratch(plan, rewrites)
        _pack_thread_scratch(plan, rewrites)
    for name, movable in plan.outline.movable.items():
        if movable.is_static and name in plan.changes.moved:
            _lend_instead_of_static(plan, name, rewrites)
    if "staging" in plan.changes.refinements and plan.outline.config.simd != "plain":
        _skip_staging_copies(plan, rewrites)
    banded = (plan.outline.operations[layer.step] for band in plan.changes.bands for layer in band.layers)
    if any(operation.kernel == QUANTIZER for operation in banded):
        _round_quantizer_shares(plan, rewrites)
