"""The few changes to recognised kernels on which a plan rests."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from devprof.engines.blueoil.cpp.source import identifiers
from devprof.engines.blueoil.cpp.syntax import Declaration, children, descendants, text
from devprof.engines.blueoil.shrink.planning import requirements
from devprof.engines.blueoil.shrink.planning.kernels import BINARY_CONVOLUTION, FLOAT_CONVOLUTION, QUANTIZER
from devprof.engines.blueoil.shrink.planning.operations import place_of
from devprof.engines.blueoil.shrink.planning.plan import TargetPlan
from devprof.engines.blueoil.shrink.rewriting.edits import (
    Rewrites,
    comment,
    indent_at,
    instead_of,
    lines_after,
    lines_before,
    with_arena,
)

_PIXELS = f"std::min<std::size_t>(p.input_height * p.input_width, {requirements.COLUMN_BLOCK})"
# For each area of a convolution's scratch: the generated offset, what takes its place, and why that is enough.
_OFFSETS = (
    (
        rf"\s*\+\s*{requirements.LARGEST_KERNEL}\s*\*\s*sizeof\(\w+\)",
        "",
        "A 1x1 layer keeps nothing else in its scratch.",
    ),
    (requirements.LARGEST_KERNEL, "kernels.size()", "Past this layer's own kernel, and not the largest of all layers."),
    (
        requirements.LARGEST_SUMS,
        f"p.kernel_height * p.kernel_width * p.output_channels *\n      {_PIXELS}",
        "Past this layer's own partial sums, for one block of pixels.",
    ),
)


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


def _pack_convolution_scratch(plan: TargetPlan, rewrites: Rewrites) -> None:
    (entry, *_) = _definitions(plan, FLOAT_CONVOLUTION.functions)
    file = entry.document.view.file
    for function in _functions_beside(entry):
        for statement in children(function.body):
            place = place_of(entry.document, statement)
            code, indent = file.code[place[0] : place[1]], indent_at(file, place[0])
            for generated, needed, reason in _OFFSETS:
                if re.search(generated, code):
                    lines = comment(reason, indent) + indent + re.sub(generated, needed, code) + "\n"
                    rewrites.add(file, *instead_of(file, place, lines))
                    break


def _lend_instead_of_static(plan: TargetPlan, name: str, rewrites: Rewrites) -> None:
    movable = plan.outline.movable[name]
    reason = comment(f"Network::run() lends each layer what it needs of {name}, from the arena.")
    rewrites.add(movable.file, *instead_of(movable.file, movable.made_at, reason))
    definitions = plan.outline.trace.program.definitions[name]
    variable = next(item for item, _ in definitions if item.document.view.file is movable.file)
    for function in _functions_beside(variable):
        if function.body and name in identifiers(text(function.body)):
            _, opened = place_of(function.document, function.body.children[0])
            local = f"  const network_arena::Loan<{movable.element}> {name};\n"
            rewrites.add(movable.file, lines_after(movable.file, opened, with_arena(local)))


def _skip_input_copy(function: Declaration, rewrites: Rewrites) -> None:
    file = function.document.view.file
    for statement in _statements_with(function, "convert_tensor"):
        start, _ = place_of(function.document, statement)
        indent = indent_at(file, start)
        reason = comment("Where the arena gives both one place, the input is in the kernel's order already.", indent)
        test = f"{indent}if (static_cast<const void *>(input.data()) != p.device_input_buf)\n"
        rewrites.add(file, lines_before(file, start, with_arena(reason + test)))


def _skip_output_copy(function: Declaration, rewrites: Rewrites) -> None:
    file = function.document.view.file
    for statement in _statements_with(function, "QuantizedConv2D"):
        start, end = place_of(function.document, statement)
        indent = indent_at(file, start)
        reason = comment("Where the arena gives both one place, the kernel has written the output itself.", indent)
        test = f"{indent}if (static_cast<const void *>(output.data()) == p.device_output_buf) return;\n"
        rewrites.add(file, lines_after(file, end, with_arena(reason + test)))


def _skip_staging_copies(plan: TargetPlan, rewrites: Rewrites) -> None:
    for function in _definitions(plan, ("QuantizedConv2D",)):
        _skip_input_copy(function, rewrites)
    for function in _definitions(plan, BINARY_CONVOLUTION.functions):
        if "memcpy" in identifiers(text(function.body)):
            _skip_output_copy(function, rewrites)


def _round_quantizer_shares(plan: TargetPlan, rewrites: Rewrites) -> None:
    reason = (
        "The vector loop and its tail round exact halves differently. With shares of whole vectors, a band gives "
        "what the whole tensor does, however many threads there are."
    )
    for function in _definitions(plan, QUANTIZER.functions):
        file = function.document.view.file
        declaration = next(_statements_with(function, "chunk_size"), None)
        if declaration:
            start, end = place_of(function.document, declaration)
            indent = indent_at(file, start)
            lines = comment(reason, indent) + f"{indent}chunk_size = (chunk_size + 31) / 32 * 32;\n"
            rewrites.add(file, lines_after(file, end, with_arena(lines)))


def edit_kernels(plan: TargetPlan, rewrites: Rewrites) -> None:
    if _uses_moved_scratch(plan):
        _pack_convolution_scratch(plan, rewrites)
    for name, movable in plan.outline.movable.items():
        if movable.is_static and name in plan.changes.moved:
            _lend_instead_of_static(plan, name, rewrites)
    if "staging" in plan.changes.refinements and plan.outline.config.simd != "plain":
        _skip_staging_copies(plan, rewrites)
    if plan.changes.band:
        _round_quantizer_shares(plan, rewrites)
