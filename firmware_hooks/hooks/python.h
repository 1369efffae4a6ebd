/* Python's frames and small objects. Only the preloaded hooks have them.
 *
 * The hooks import nothing into the interpreter. They read its frames where the allocating thread has left them, which
 * needs no GIL, and call only functions of its C interface that allocate nothing. */
#ifndef DP_PYTHON_H
#define DP_PYTHON_H

#include "python_layouts.h"
#include "unwind.h"

/* The innermost Python frame of a thread, and what stands for all its frames. */
struct dp_python_stack {
  const char *frame;
  uint64_t hash;
  /* An address in the native frame that runs it, or UINTPTR_MAX if this version does not tell. */
  uintptr_t native_end;
  bool is_importing;
};

/* How many of a Python stack's frames are kept. The innermost line of the user's own code, those outside it, and the
 * packages that are being imported always are. */
enum dp_python_detail { DP_ALL_FRAMES, DP_NONE_IN_IMPORTS, DP_NONE_IN_LIBRARIES };

#ifdef DP_PRELOAD

/* A PyMemAllocatorEx. */
struct dp_python_allocator {
  void *context;
  void *(*malloc)(void *, size_t);
  void *(*calloc)(void *, size_t, size_t);
  void *(*realloc)(void *, void *, size_t);
  void (*free)(void *, void *);
};

/* The interpreter of this process. `layout` is NULL unless there is one, of a version that is known. */
extern struct dp_python {
  const struct dp_python_layout *layout;
  unsigned minor_version;
  /* Its code, and that of the function which runs frames. */
  uintptr_t start, size, evaluator, evaluator_size;
  const void *code_type, *string_type;
  const char *(*thread_state)(void);
  int (*is_finalizing)(void);
  int (*line_at)(const void *code, int offset);
  void (*get_allocator)(int domain, struct dp_python_allocator *);
  void (*set_allocator)(int domain, const struct dp_python_allocator *);
} dp_python;

static inline bool dp_has_python(void) { return __atomic_load_n(&dp_python.layout, __ATOMIC_ACQUIRE); }
static inline bool dp_is_in_python(uintptr_t address) { return address - dp_python.start < dp_python.size; }
static inline bool dp_runs_python_frames(uintptr_t address) {
  return address - dp_python.evaluator < dp_python.evaluator_size;
}

/* ---- python.c */

/* Looks for the interpreter in a file of code that has been found. Needs the session lock. */
void dp_python_look_in(const struct dp_image *image, const char *path);

/* Returns how far the release of so many bytes takes the heap from its highest, and so whether a snapshot can wait. */
enum dp_release dp_python_kind_of_release(size_t releasing);

/* ---- python_frames.c */

/* Forgets what was learnt for an earlier profile. Needs the session lock, or a process that has one thread. */
bool dp_python_frames_start(void);
/* Reads this thread's frames. Returns false if it has none. */
bool dp_python_read_stack(struct dp_python_stack *stack);
/* Adds the frames to the profile, and returns the innermost's unit; 0 if there is no room. Needs the session lock. */
uint32_t dp_python_add_frames(const struct dp_python_stack *stack, enum dp_python_detail detail);

/* ---- python_objects.c */

/* Returns whether a mapping is an arena for small objects. From the first on, those are sampled. For busy callers. */
bool dp_python_note_arena(uintptr_t site, size_t size, int flags);
/* Returns whether a mapping only holds frames. The interpreter may make and drop one at every call. */
static inline bool dp_is_for_python_frames(uintptr_t site, size_t size) {
  return size == 16384 && dp_is_in_python(site);
}
/* Forgets the samples in a forked child. */
void dp_python_objects_reset(void);

/* ---- libraries.c */

/* Gives the libraries that are new to the stack of an allocation, if the loader has made that. For busy callers. */
void dp_note_new_libraries(uintptr_t site, uint32_t counter);
void dp_libraries_start(void);

#else

#define dp_has_python() false
#define dp_is_in_python(address) false
#define dp_runs_python_frames(address) false
#define dp_python_look_in(image, path) ((void)0)
#define dp_python_kind_of_release(releasing) ((void)(releasing), DP_ANY_RELEASE)
#define dp_python_read_stack(stack) false
#define dp_python_add_frames(stack, detail) ((void)(detail), 0)
#define dp_python_note_arena(site, size, flags) false
#define dp_is_for_python_frames(site, size) false
#define dp_note_new_libraries(site, counter) ((void)0)

#endif

#endif
