"""Writes the header that holds the plan: a table of offsets for each target, and the arena's size."""

from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan, TargetPlan
from devprof.engines.blueoil.shrink.rewriting.edits import SWITCH, comment
from devprof.engines.simulation.arena.layout import Slot

MEMBERS_SWITCH = f"{SWITCH}_MEMBERS"

_PURPOSE = (
    "The memory plan of this network, written by devprof shrink. It holds for Network::run() and the kernels as they "
    "are now: after a change to either, shrink the changed original again."
)
_ARENA = (
    "Activations and scratch take turns in one arena, which each Network has to itself. Two of them lie at the same "
    "place only if the last step that reads one comes before the step that writes the other. No layer reads bytes "
    "that were not written for it, so nothing has to be cleared in between."
)
_IN_PLACE = (
    '"In place": the layer computes each value from the one at the same index alone, and is the last to read its '
    "input, so it may write over that."
)
_STAGING = (
    '"No copy": a convolution works in its own input and output, which are in the order that it needs already, '
    "instead of in copies of them."
)
_THREADS = (
    "Scratch that grows with the number of threads lies above all else that its step uses, so more threads only move "
    "the arena's end."
)
_MEMBERS = (
    "Network has the arena's members whatever USE_AVX and USE_NEON say, since an application includes network.h "
    "without those flags and has to see the same class."
)
_BYTES = """\
inline std::size_t further_threads() {
#ifdef _OPENMP
  return omp_get_max_threads() - 1;
#else
  return 0;
#endif
}

// The size of the arena, for as many threads as OpenMP would start now.
inline std::size_t bytes() {
  return std::max(least_bytes, growing_end + further_threads() * bytes_per_thread);
}
"""
_LOAN = """
// The scratch of the layer that this thread is running, for kernels that take no argument for it.
extern thread_local unsigned char *lent;

// Stands in for such a kernel's static buffer. It is made before the kernel starts its threads, which share it.
template <typename T>
class Loan {
 public:
  Loan() : data(reinterpret_cast<T *>(lent)) {}
  T *get() const { return data; }

 private:
  T *data;
};
"""


def slot_names(plan: ShrinkPlan) -> dict[str, None]:
    """Returns the names of the slots of all targets, in order."""
    return dict.fromkeys(slot.name for target in plan.targets for slot in target.layout.slots)


def lends(plan: ShrinkPlan) -> bool:
    """Whether a kernel's static buffer has moved."""
    statics = {name for target in plan.targets for name in target.outline.config.statics}
    return not statics.isdisjoint(plan.changes.moved)


def _remark(slot: Slot, plan: TargetPlan) -> str:
    steps = f"step {slot.first}" if slot.first == slot.last else f"steps {slot.first} to {slot.last}"
    remark = f"{slot.bytes:>11,} B, {steps}"
    if slot.per_thread:
        remark += f", and {slot.per_thread:,} B for each further thread"
    if slot.shares:
        how = "in place of" if slot.name in plan.outline.outputs else "no copy of"
        remark += f", {how} {slot.shares}"
    return remark


def _sizes(plan: TargetPlan, *, with_others: bool) -> str:
    layout = plan.layout
    sizes = {
        "least_bytes": layout.least_bytes,
        "growing_end": layout.growing_end,
        "bytes_per_thread": layout.per_thread,
    }
    text = "".join(f"constexpr std::size_t {name} = {value};\n" for name, value in sizes.items())
    if with_others:
        others = [buffer for buffer in plan.outline.buffers if buffer.name not in plan.changes.moved]
        per_thread = sum(buffer.per_thread_bytes for buffer in others)
        total = sum(buffer.estimated_bytes or 0 for buffer in others)
        text += "// The buffers outside the arena.\n"
        text += f"constexpr std::size_t other_bytes = {total - per_thread * (plan.outline.config.threads - 1)};\n"
        text += f"constexpr std::size_t other_bytes_per_thread = {per_thread};\n"
    return text


def _table(plan: TargetPlan, names: dict[str, None]) -> str:
    slots = {slot.name: slot for slot in plan.layout.slots}
    declarations = {name: f"constexpr std::size_t {name} = {plan.layout.offsets.get(name, 0)};" for name in names}
    width = max(map(len, declarations.values()), default=0)
    lines = []
    for name, declaration in declarations.items():
        remark = _remark(slots[name], plan) if name in slots else "not used on this architecture"
        lines.append(f"{declaration:<{width}}  // {remark}\n")
    return "".join(lines)


def _section(plan: TargetPlan, names: dict[str, None], *, with_others: bool) -> str:
    return (
        f"{plan.outline.condition}  // {plan.outline.arch}\n"
        f"#define {SWITCH} 1\n\n"
        f"namespace arena_offset {{\n{_table(plan, names)}}}  // namespace arena_offset\n\n"
        f"namespace network_arena {{\n{_sizes(plan, with_others=with_others)}}}  // namespace network_arena\n\n"
    )


def _reasons(plan: ShrinkPlan) -> str:
    paragraphs = [_PURPOSE, _ARENA]
    if "in-place" in plan.changes.refinements:
        paragraphs.append(_IN_PLACE)
    if "staging" in plan.changes.refinements:
        paragraphs.append(_STAGING)
    if any(target.layout.per_thread for target in plan.targets):
        paragraphs.append(_THREADS)
    return "//\n".join(map(comment, paragraphs))


def header_text(plan: ShrinkPlan, *, with_others: bool) -> str:
    """Returns the text of the header.

    `with_others` adds the size of the other buffers, for a program that announces its memory.
    """
    names = slot_names(plan)
    sections = "#elif ".join(_section(target, names, with_others=with_others) for target in plan.targets)
    isas = " || ".join(dict.fromkeys(f"defined({target.outline.isa_macro})" for target in plan.targets))
    return f"""\
{_reasons(plan)}
#ifndef {SWITCH}_H_INCLUDED
#define {SWITCH}_H_INCLUDED

{comment(_MEMBERS)}\
#if ({isas}) && !defined(RUN_ON_FPGA)
#define {MEMBERS_SWITCH} 1
#include <algorithm>
#include <cstddef>
#include <memory>
#else
#define {MEMBERS_SWITCH} 0
#endif

#if {sections}\
#else  // Every other build keeps the generated code.
#define {SWITCH} 0
#endif

#if {SWITCH}
#ifdef _OPENMP
#include <omp.h>
#endif

namespace network_arena {{

{_BYTES}{_LOAN if lends(plan) else ""}
}}  // namespace network_arena
#endif

#endif  // {SWITCH}_H_INCLUDED
"""
