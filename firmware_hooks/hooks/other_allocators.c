/* The entry points of jemalloc, tcmalloc and mimalloc beyond the malloc family.
 *
 * Libraries look for these names to learn which allocator is there, so they are built in only for a program that
 * has one of the three.
 */
#include "hooks.h"

#ifdef DP_OTHER_ALLOCATORS

#define CALLER ((uintptr_t)__builtin_return_address(0))
#define WORDS size_t a, size_t b, size_t c, size_t d
#define PASS a, b, c, d
typedef void *entry_point(WORDS);

void free(void *address) __attribute__((visibility("default")));

static void *allocate(WORDS, entry_point *next, size_t size, uintptr_t site) {
  if (!next) return NULL;
  if (!dp_counting()) return next(PASS);
  void *address = next(PASS);
  if (!address) DP_RETRY(size, address = next(PASS));
  return dp_count(address, size, site, DP_MALLOC);
}

static void *reallocate(WORDS, entry_point *next, uintptr_t site) {
  if (!next) return NULL;
  if (!dp_counting()) return next(PASS);
  struct dp_block old;
  bool known = dp_forget((void *)a, &old);
  void *moved = next(PASS);
  if (!moved) DP_RETRY(b, moved = next(PASS));
  if (!moved && b && known) dp_blocks_add(&old);
  return dp_count(moved, b, site, DP_MALLOC);
}

static void release(WORDS, entry_point *next) {
  if (!next) return free((void *)a);
  struct dp_block block;
  bool counting = dp_counting();
  if (counting) dp_forget((void *)a, &block);
  next(PASS);
  if (counting) dp_thread.busy = false;
}

#define HOOK(type, name)                                       \
  DP_EXPORT type dp_hook_##name(WORDS) __asm__(#name);         \
  type dp_hook_##name(WORDS)
#define NEXT(name) ((entry_point *)DP_NEXT(#name))
#define ALLOCATES(name, size) HOOK(void *, name) { return allocate(PASS, NEXT(name), size, CALLER); }
#define REALLOCATES(name) HOOK(void *, name) { return reallocate(PASS, NEXT(name), CALLER); }
#define RELEASES(name) HOOK(void, name) { release(PASS, NEXT(name)); }

ALLOCATES(mallocx, a)
REALLOCATES(rallocx)
RELEASES(dallocx)
RELEASES(sdallocx)
RELEASES(free_sized)
RELEASES(free_aligned_sized)

/* Resizes in place, and returns the size that the block then has. */
HOOK(void *, xallocx) {
  entry_point *next = NEXT(xallocx);
  if (!dp_counting()) return next(PASS);
  struct dp_block old;
  bool known = dp_forget((void *)a, &old);
  size_t size = (size_t)next(PASS);
  if (size >= b) old.size = b;
  if (known) dp_blocks_add(&old);
  dp_thread.busy = false;
  return (void *)size;
}

ALLOCATES(tc_malloc, a)
ALLOCATES(tc_calloc, a * b)
ALLOCATES(tc_memalign, b)
REALLOCATES(tc_realloc)
RELEASES(tc_free)
RELEASES(tc_free_sized)

ALLOCATES(mi_malloc, a)
ALLOCATES(mi_zalloc, a)
ALLOCATES(mi_calloc, a * b)
ALLOCATES(mi_mallocn, a * b)
ALLOCATES(mi_malloc_aligned, a)
ALLOCATES(mi_zalloc_aligned, a)
REALLOCATES(mi_realloc)
REALLOCATES(mi_realloc_aligned)
RELEASES(mi_free)
RELEASES(mi_free_size)
RELEASES(mi_free_aligned)
RELEASES(mi_free_size_aligned)

#endif
