/* Stands in front of the malloc family and operator new. Sizes reach the real allocator unchanged. */
#include "hooks.h"

#define CALLER ((uintptr_t)__builtin_return_address(0))
#define HOOK(type, name, ...)                                   \
  DP_EXPORT type dp_##name(__VA_ARGS__) __asm__(DP_SYMBOL(name)); \
  type dp_##name(__VA_ARGS__)

#define REAL_FUNCTIONS(X)                        \
  X(void *, malloc, size_t)                      \
  X(void, free, void *)                          \
  X(void *, calloc, size_t, size_t)              \
  X(void *, realloc, void *, size_t)             \
  X(void *, memalign, size_t, size_t)            \
  X(void *, aligned_alloc, size_t, size_t)       \
  X(int, posix_memalign, void **, size_t, size_t)

#ifdef DP_STATIC

#define DECLARE(type, name, ...) type __real_##name(__VA_ARGS__);
REAL_FUNCTIONS(DECLARE)
#define REAL(name) __real_##name
static inline bool resolved(void) { return true; }
static inline void *early_block(size_t size) { return (void)size, NULL; }
static inline bool is_early(const void *address) { return (void)address, false; }

#else

#define DECLARE(type, name, ...) static type (*real_##name)(__VA_ARGS__);
REAL_FUNCTIONS(DECLARE)
#define REAL(name) real_##name

void *dlsym(void *handle, const char *name) __attribute__((visibility("default")));
void *dp_next_symbol(const char *name) { return dlsym((void *)-1 /* RTLD_NEXT */, name); }

static bool resolving, ready;

/* False only for the calls that dlsym itself makes. The first call comes before any thread starts. */
static __attribute__((noinline)) bool resolve(void) {
  if (resolving) return false;
  resolving = true;
#define RESOLVE(type, name, ...) real_##name = (type (*)(__VA_ARGS__))dp_next_symbol(#name);
  REAL_FUNCTIONS(RESOLVE)
  return ready = true;
}

static inline bool resolved(void) { return __builtin_expect(ready, 1) || resolve(); }

static char early_pool[512] __attribute__((aligned(16)));

static void *early_block(size_t size) {
  static size_t used;
  if (size > sizeof early_pool - used) return NULL;
  char *block = early_pool + used;
  used += (size + 15) & ~(size_t)15;
  return block;
}

static inline bool is_early(const void *address) {
  return (uintptr_t)address - (uintptr_t)early_pool < sizeof early_pool;
}

#endif

/* True if this call is to be counted; the thread is then busy until `counted` or `released`. */
static inline bool counting(void) {
  if (__builtin_expect(dp_session.state != DP_ACTIVE, 0)) {
    if (dp_session.state == DP_UNSTARTED) dp_start();
    if (dp_session.state != DP_ACTIVE) return false;
  }
  if (dp_thread.busy) return false;
  return dp_thread.busy = true;
}

static __attribute__((noinline)) unsigned note(void *address, size_t size, uintptr_t site) {
  /* A tag is stale if its expression turned out not to allocate, as a resize may not. */
  bool tagged = dp_thread.tag.name && size >= dp_thread.tag.bytes;
  if (tagged || (!address && size)) dp_note_allocation(tagged ? &dp_thread.tag : NULL, (uintptr_t)address, size, site);
  dp_thread.tag.name = NULL;
  return tagged ? DP_TAGGED : 0;
}

static inline void *counted(void *address, size_t size, uintptr_t site, unsigned flags) {
  if (__builtin_expect(dp_thread.tag.name || !address, 0)) flags |= note(address, size, site);
#ifndef DP_PRELOAD
  if (__builtin_expect(dp_session.repeating, 0)) site = dp_stack_site(site);
#endif
  if (address && !dp_blocks_add((uintptr_t)address, size, site, dp_session.phase, flags)) dp_session.overflowed = true;
  dp_thread.busy = false;
  return address;
}

/* For the rarer calls, where the size of the code matters more than its speed. */
static __attribute__((noinline)) void *counted_rarely(void *address, size_t size, uintptr_t site) {
  return counted(address, size, site, DP_MALLOC);
}

/* A block leaves the table before it is freed: afterwards another thread may own the address. */
static inline bool forget(void *address, struct dp_block *block) {
  if (!address || !dp_blocks_remove((uintptr_t)address, block)) return false;
  if (__builtin_expect((block->flags & DP_TAGGED) || dp_session.touch_pass, 0)) dp_note_release(block->address);
  return true;
}

static inline void *allocate(size_t size, uintptr_t site) {
  if (!resolved()) return early_block(size);
  return counting() ? counted(REAL(malloc)(size), size, site, DP_MALLOC) : REAL(malloc)(size);
}

HOOK(void *, malloc, size_t size) { return allocate(size, CALLER); }

static __attribute__((noinline)) void *allocate_rarely(size_t size, uintptr_t site) { return allocate(size, site); }

HOOK(void, free, void *address) {
  if (!address || is_early(address) || !resolved()) return;
  if (!counting()) return REAL(free)(address);
  struct dp_block block;
  forget(address, &block);
  REAL(free)(address);
  dp_thread.busy = false;
}

static size_t product(size_t a, size_t b) {
  size_t result;
  return __builtin_mul_overflow(a, b, &result) ? SIZE_MAX : result;
}

HOOK(void *, calloc, size_t count, size_t size) {
  if (!resolved()) return early_block(product(count, size));
  if (!counting()) return REAL(calloc)(count, size);
  return counted_rarely(REAL(calloc)(count, size), product(count, size), CALLER);
}

static __attribute__((noinline)) void *reallocate(void *address, size_t size, uintptr_t site) {
  if (!resolved()) return address ? NULL : early_block(size);
  if (is_early(address)) {
    char *copy = allocate_rarely(size, site);
    for (size_t i = 0; copy && i < size && is_early((char *)address + i); i++) copy[i] = ((char *)address)[i];
    return copy;
  }
  if (!counting()) return REAL(realloc)(address, size);
  struct dp_block old;
  bool known = forget(address, &old);
  void *moved = REAL(realloc)(address, size);
  if (!moved && size && known) dp_blocks_add(old.address, (size_t)old.size, old.site, old.phase, old.flags);
  return counted_rarely(moved, size, site);
}

HOOK(void *, realloc, void *address, size_t size) { return reallocate(address, size, CALLER); }

HOOK(void *, reallocarray, void *address, size_t count, size_t size) {
  return reallocate(address, product(count, size), CALLER);
}

static __attribute__((noinline)) void *allocate_aligned(size_t alignment, size_t size, uintptr_t site) {
  if (!resolved()) return NULL;
  if (!counting()) return REAL(memalign)(alignment, size);
  return counted_rarely(REAL(memalign)(alignment, size), size, site);
}

HOOK(void *, memalign, size_t alignment, size_t size) { return allocate_aligned(alignment, size, CALLER); }

static size_t page_size(void) {
  return dp_session.peak.page_size ? dp_session.peak.page_size : dp_auxv(DP_AT_PAGESZ);
}

HOOK(void *, valloc, size_t size) { return allocate_aligned(page_size(), size, CALLER); }

static size_t round_up(size_t size, size_t step) {
  return size > SIZE_MAX - step ? SIZE_MAX : (size + step - 1) & ~(step - 1);
}

HOOK(void *, pvalloc, size_t size) { return allocate_aligned(page_size(), round_up(size, page_size()), CALLER); }

HOOK(void *, aligned_alloc, size_t alignment, size_t size) {
  if (!resolved()) return NULL;
  if (!counting()) return REAL(aligned_alloc)(alignment, size);
  return counted_rarely(REAL(aligned_alloc)(alignment, size), size, CALLER);
}

HOOK(int, posix_memalign, void **result, size_t alignment, size_t size) {
  if (!resolved()) return ENOMEM;
  if (!counting()) return REAL(posix_memalign)(result, alignment, size);
  int error = REAL(posix_memalign)(result, alignment, size);
  counted_rarely(error ? NULL : *result, error == EINVAL ? 0 : size, CALLER);
  return error;
}

/* The string copies are hooked so that their blocks carry the caller's site, not the C library's. */
static __attribute__((noinline)) char *duplicate(const char *text, size_t limit, uintptr_t site) {
  size_t length = 0;
  while (length < limit && text[length]) length++;
  char *copy = allocate_rarely(length + 1, site);
  if (!copy) return NULL;
  dp_copy(copy, text, length);
  copy[length] = 0;
  return copy;
}

HOOK(char *, strdup, const char *text) { return duplicate(text, SIZE_MAX, CALLER); }
HOOK(char *, strndup, const char *text, size_t limit) { return duplicate(text, limit, CALLER); }

/* ---- operator new. operator delete needs no hook: it calls free. */

static __attribute__((noinline)) void *try_new(size_t size, size_t alignment, uintptr_t site, unsigned via) {
  resolved();
  bool count = counting();
  size_t asked = size ? size : 1;
  void *address = alignment ? REAL(aligned_alloc)(alignment, round_up(asked, alignment)) : REAL(malloc)(asked);
  return count ? counted(address, size, site, via) : address;
}

#ifdef DP_STATIC
#define NEXT_NEW(symbol)                                                  \
  ({                                                                      \
    extern char __real_##symbol[] __attribute__((visibility("default"))); \
    (void *)__real_##symbol;                                              \
  })
#else
void *dlopen(const char *name, int flags) __attribute__((visibility("default")));

/* A C program may have opened the C++ runtime privately, where RTLD_NEXT does not see it. */
static __attribute__((noinline)) void *next_new(const char *symbol) {
  void *found = dp_next_symbol(symbol);
  void *runtime = found ? NULL : dlopen("libstdc++.so.6", 1 /* RTLD_LAZY */);
  if (runtime) found = dlsym(runtime, symbol);
  if (!found) __builtin_trap();
  return found;
}
#define NEXT_NEW(symbol) next_new(#symbol)
#endif

/* On failure the runtime's own operator takes over: it runs the new-handler and throws. The hooks
 * are weak so that a program's own operator new wins; its calls to malloc are counted instead. */
#define NEW_HOOK(symbol, via, aligned)                                                                     \
  DP_EXPORT __attribute__((weak)) void *dp_##symbol(size_t, size_t, size_t) __asm__(DP_SYMBOL(symbol));      \
  void *dp_##symbol(size_t size, size_t second, size_t third) {                                            \
    void *address = try_new(size, aligned ? second : 0, CALLER, via);                                      \
    return address ? address : ((void *(*)(size_t, size_t, size_t))NEXT_NEW(symbol))(size, second, third); \
  }

#define NEW_HOOKS(size_code)                                                 \
  NEW_HOOK(_Znw##size_code, DP_NEW, false)                                   \
  NEW_HOOK(_Zna##size_code, DP_NEW_ARRAY, false)                             \
  NEW_HOOK(_Znw##size_code##RKSt9nothrow_t, DP_NEW, false)                   \
  NEW_HOOK(_Zna##size_code##RKSt9nothrow_t, DP_NEW_ARRAY, false)             \
  NEW_HOOK(_Znw##size_code##St11align_val_t, DP_NEW, true)                   \
  NEW_HOOK(_Zna##size_code##St11align_val_t, DP_NEW_ARRAY, true)

#if __SIZEOF_POINTER__ == 8
NEW_HOOKS(m)
#else
NEW_HOOKS(j)
#endif
