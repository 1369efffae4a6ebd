/* Finds CPython among the process's files. See python.h. */
#include "python.h"

#ifdef DP_PRELOAD

/* glibc keeps a smaller block's pages when it is freed, unless much lies free around it. */
#define LEAST_MAPPED_BLOCK (128u << 10)

struct dp_python dp_python;

/* Returns the layout for a version such as "3.11.2 (main, ...)". Until its first release, a version's may change. */
static const struct dp_python_layout *layout_of(const char *version, unsigned *minor) {
  if (!(version = dp_after(version, "3.")) || dp_contains(version, "free-threading")) return NULL;
  *minor = (unsigned)dp_parse(&version, 10);
  size_t known = sizeof dp_python_layouts / sizeof *dp_python_layouts;
  if (*minor - DP_OLDEST_PYTHON >= known || *version++ != '.') return NULL;
  dp_parse(&version, 10);
  return *version == 'a' || *version == 'b' ? NULL : &dp_python_layouts[*minor - DP_OLDEST_PYTHON];
}

/* Returns whether code objects have the expected size. A build with another header for objects has not. */
static bool has_usual_objects(const struct dp_python *python, const struct dp_python_layout *layout) {
  enum { BASIC_SIZE = 4 };
  return ((const size_t *)python->code_type)[BASIC_SIZE] == layout->code_size;
}

void dp_python_look_in(const struct dp_image *image, const char *path) {
  static bool has_found;
  if (has_found || !image->dynamic || !dp_contains(path, "python")) return;
#define FIND(name) dp_symbol_of(image->bias, image->dynamic, name).address
  const char *(*version)(void) = FIND("Py_GetVersion");
  if (!version) return;
  has_found = true;
  struct dp_symbol evaluator = dp_symbol_of(image->bias, image->dynamic, "_PyEval_EvalFrameDefault");
  struct dp_python found = {
      .start = image->start,
      .size = image->end - image->start,
      .evaluator = (uintptr_t)evaluator.address,
      .evaluator_size = evaluator.size,
      .code_type = FIND("PyCode_Type"),
      .string_type = FIND("PyUnicode_Type"),
      .thread_state = FIND("PyGILState_GetThisThreadState"),
      .is_finalizing = FIND("Py_IsFinalizing") ?: FIND("_Py_IsFinalizing"),
      .line_at = FIND("PyCode_Addr2Line"),
      .get_allocator = FIND("PyMem_GetAllocator"),
      .set_allocator = FIND("PyMem_SetAllocator"),
  };
  const struct dp_python_layout *layout = layout_of(version(), &found.minor_version);
  bool is_whole = found.code_type && found.string_type && found.thread_state && found.is_finalizing && found.line_at &&
                  found.get_allocator && found.set_allocator;
  if (!layout || !is_whole || !has_usual_objects(&found, layout) || !dp_python_frames_start()) return;
  dp_python = found;
  dp_libraries_start();
  dp_session.peak.profile->has_python = true;
  __atomic_store_n(&dp_python.layout, layout, __ATOMIC_RELEASE);
}

/* Python frees a little at every step, also while it grows, and its snapshots are large. */
enum dp_release dp_python_kind_of_release(size_t releasing) {
  static int64_t highest;
  static bool has_seen_end;
  const struct dp_process_slot *slot = dp_session.peak.slot;
  int64_t heap = (int64_t)slot->heap, minor = (int64_t)(slot->peaks.rss >> 6);
  if (heap > highest) highest = heap;
  bool is_ending = !has_seen_end && dp_python.is_finalizing();
  has_seen_end |= is_ending;
  if (is_ending) return DP_ANY_RELEASE;
  int64_t fall = releasing < (uint64_t)minor ? highest - heap + (int64_t)releasing : minor;
  if (fall < minor / 2 && releasing < LEAST_MAPPED_BLOCK) return DP_NO_RELEASE;
  if (fall < minor) return DP_MINOR_RELEASE;
  highest = 0;
  return DP_MAJOR_RELEASE;
}

#endif
