"""Writes the header that switches the plan on, and that holds the arena's size and the few helpers of run()."""

from collections.abc import Sequence

from devprof.engines.blueoil.reader.shrunk_copy import CHECKED, CHECKER
from devprof.engines.blueoil.shrink.planning.plan import ShrinkPlan, TargetPlan
from devprof.engines.blueoil.shrink.rewriting.edits import SWITCH

_BY_TARGET = "ARENA_BY_TARGET"

# What run() may use, by the word that shows that it does.
_HELPERS = {
    "borrow(": """\
// Stands in for a smart pointer.
template <typename T> struct Borrowed { T *pointer; T *get() const { return pointer; } };
template <typename T> Borrowed<T> borrow(T *pointer) { return {pointer}; }
""",
    "borrow_vector(": """\
// Stands in for a vector.
template <typename T> struct BorrowedVector { T *pointer; T *data() const { return pointer; } };
template <typename T> BorrowedVector<T> borrow_vector(T *pointer) { return {pointer}; }
""",
    "Rows ": """\
// Those of `most` rows from `start` on that a tensor of this height has.
struct Rows {
  int first, count;
  Rows(int start, int most, int height) : first(std::max(start, 0)), count(std::min(start + most, height) - first) {}
};

// Some rows of a view whose memory begins with row `origin`.
template <int axis = 1, typename View> View rows_of(const View &view, Rows rows, int origin = 0) {
  auto shape = view.get_shape();
  const auto data = view.data() + (rows.first - origin) * (view.size() / shape[axis]);
  shape[axis] = rows.count;
  return View(data, shape);
}

// The rows of a view that has memory only for them.
template <int axis = 1, typename View> View band_of(const View &view, Rows rows) {
  return rows_of<axis>(view, rows, rows.first);
}
""",
    "moved_to(": """\
template <typename View> View moved_to(void *memory, const View &view) {
  return View(static_cast<decltype(view.data())>(memory), view.get_shape());
}
""",
    "copy_rows": """\
// Copies rows between views that begin with the given rows, plane by plane. `to` may be the start of `from`.
template <int axis = 1, typename View>
void copy_rows(const View &from, int from_origin, const View &to, int to_origin, Rows rows) {
  const std::size_t planes = axis ? from.get_shape()[0] : 1, row = from.size() / planes / from.get_shape()[axis];
  for (std::size_t plane = 0; plane < planes; plane++) {
    std::memmove(static_cast<void *>(to.data() + (plane * to.get_shape()[axis] + rows.first - to_origin) * row),
                 from.data() + (plane * from.get_shape()[axis] + rows.first - from_origin) * row,
                 rows.count * row * sizeof *from.data());
  }
}
""",
    "ThreadLimit": """\
// While it lives, layers run on no more threads than their scratch has room for.
struct ThreadLimit {
#ifdef _OPENMP
  const int before = omp_get_max_threads();
  explicit ThreadLimit(int most) { omp_set_num_threads(std::min(most, before)); }
  ~ThreadLimit() { omp_set_num_threads(before); }
#else
  explicit ThreadLimit(int) {}
#endif
};
""",
    "::lent": """\
// The scratch of the layer that this thread is running, for kernels that take no argument for it.
extern thread_local unsigned char *lent;

// Stands in for such a kernel's static buffer. It is made before the kernel starts its threads, which share it.
template <typename T> struct Loan {
  T *const pointer = reinterpret_cast<T *>(lent);
  T *get() const { return pointer; }
};
""",
    "further_threads(": """\
inline std::size_t further_threads() {
#ifdef _OPENMP
  return omp_get_max_threads() - 1;
#else
  return 0;
#endif
}
""",
}


def by_target(values: Sequence[int | None]) -> str:
    """Returns C++ for a number that may differ between the plan's targets. None stands where any will do."""
    known = [value for value in values if value is not None]
    if len(set(known)) == 1:
        return str(known[0])
    return f"{_BY_TARGET}({', '.join(str(value or 0) for value in values)})"


def _branch(plan: ShrinkPlan, target: TargetPlan, pinned: Sequence[str]) -> str:
    lines = f"{target.outline.condition}\n#if {' && '.join([f'defined({CHECKED})', *pinned])}\n#define {SWITCH} 1\n"
    if len(plan.targets) > 1:
        names = [other.outline.arch.replace("-", "_") for other in plan.targets]
        lines += f"#define {_BY_TARGET}({', '.join(names)}) {names[plan.targets.index(target)]}\n"
    others = ", with the macros above" if pinned else ""
    warning = f"No arena: it needs a build that runs {CHECKER} as the Makefile does{others}"
    return f'{lines}#else\n#warning "{warning}"\n#endif\n'


def header_text(plan: ShrinkPlan, pinned: Sequence[Sequence[str]], user: str) -> str:
    """Returns the header, with the helpers that the code of its `user` needs. `pinned` has each target's conditions."""
    branches = "#elif ".join(_branch(plan, *each) for each in zip(plan.targets, pinned, strict=True))
    helpers = "".join(f"\n{code}" for word, code in _HELPERS.items() if word in user)
    includes = "#include <algorithm>\n"
    if "memmove" in helpers:
        includes += "#include <cstring>\n"
    if "omp_" in helpers:
        includes += "#ifdef _OPENMP\n#include <omp.h>\n#endif\n"
    return f"""\
// By devprof shrink: activations and scratch take turns in one arena. Other builds keep the generated buffers.
#pragma once

#if {branches}#endif

#ifndef {SWITCH}
#define {SWITCH} 0
#else
{includes}
namespace network_arena {{

constexpr std::size_t bytes = {by_target([target.arena_bytes for target in plan.targets])};
{helpers}
}}  // namespace network_arena
#endif
"""
