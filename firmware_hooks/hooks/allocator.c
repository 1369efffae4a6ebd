/* Stands in front of the malloc family. Sizes reach the real allocator unchanged. */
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

void *dp_next_cached(void **cache, const char *name) {
  void *const missing = (void *)1;
  void *found = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (!found) {
    bool was_busy = dp_thread.busy;
    dp_thread.busy = true;
    found = dp_next_symbol(name);
    dp_thread.busy = was_busy;
    __atomic_store_n(cache, found ? found : missing, __ATOMIC_RELAXED);
  }
  return found == missing ? NULL : found;
}

static bool resolving, ready;

/* Looks up the real allocator. Returns false only for the calls that dlsym itself makes. The first call comes before
 * any thread starts. */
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

/* Returns whether this call is to be counted. The thread is then busy until `counted`, or the caller, ends that. */
static inline bool counting(void) {
  if (__builtin_expect(dp_session.state != DP_ACTIVE, 0)) {
    if (dp_session.state == DP_UNSTARTED) dp_start();
    if (dp_session.state != DP_ACTIVE) return false;
  }
  if (dp_thread.busy || !dp_may_count()) return false;
  return dp_thread.busy = true;
}

/* Takes this thread's tag, and returns it if it is that of a block of this size. A tag is stale if its expression
 * turned out not to allocate, as a resize may not. */
static const struct dp_tag *take_tag(size_t size, struct dp_tag *tag) {
  *tag = dp_thread.tag;
  dp_thread.tag.name = NULL;
  return tag->name && size >= tag->bytes ? tag : NULL;
}

/* Records a block if it is a tagged buffer, and returns whether it is. */
static __attribute__((noinline)) bool note_if_tagged(const struct dp_block *block) {
  struct dp_tag tag;
  if (!take_tag(block->size, &tag)) return false;
  dp_note_allocation(&tag, block->address, block->size, block->counter);
  return true;
}

/* Ends a call that has no block to count: it has failed, or the table has been given up. */
static __attribute__((noinline)) void *uncounted(void *address, size_t size, uintptr_t site, enum dp_kind kind) {
  struct dp_tag tag;
  const struct dp_tag *buffer = take_tag(size, &tag);
  if (!address && size) dp_note_refusal(buffer, size, site, kind);
  if (address && buffer) dp_note_allocation(buffer, (uintptr_t)address, size, 0);
  dp_thread.busy = false;
  return address;
}

/* An operator new may round its size up, or add a header. */
#define MAX_ADDED_BY_NEW 4096

static inline void *counted(void *address, size_t size, uintptr_t site, enum dp_kind kind) {
  struct dp_new_call *call = &dp_thread.new_call;
  if (__builtin_expect(call->site != 0, 0)) {
    call->block_start = (uintptr_t)address;
    call->block_end = (uintptr_t)address + size;
    if (size - call->size <= MAX_ADDED_BY_NEW) {
      size = call->size;
      site = call->site;
      kind = call->kind;
      call->site = 0;
    }
  }
  if (__builtin_expect(!address || dp_session.has_no_table, 0)) return uncounted(address, size, site, kind);
  struct dp_block block = {(uintptr_t)address, size, 0, dp_session.phase, false, false, 0};
  block.counter = dp_current_stack_counter(site, kind, dp_shard_of(block.address), size);
  if (__builtin_expect(dp_model_count, 0)) block.number = (uint16_t)dp_models_note(block.address, size, false);
  if (__builtin_expect(dp_thread.tag.name != NULL, 0)) block.tagged = note_if_tagged(&block);
  if (__builtin_expect(!block.counter || !dp_blocks_add(&block), 0)) dp_give_up_table();
  if (__builtin_expect(dp_session.records_first_blocks, 0) && block.counter)
    dp_note_first_block(&block, kind == DP_NEW_ARRAY);
  dp_thread.busy = false;
  return address;
}

/* Counts a block out of line, for the rarer calls, where the size of the code matters more than its speed. */
__attribute__((noinline)) void *dp_count(void *address, size_t size, uintptr_t site, enum dp_kind kind) {
  return counted(address, size, site, kind);
}

static void *counted_rarely(void *address, size_t size, uintptr_t site) {
  return dp_count(address, size, site, DP_MALLOC);
}

bool dp_counting(void) { return counting(); }

/* Removes a block from the table. That comes before it is freed: afterwards another thread may own the address. */
static inline bool forget(void *address, struct dp_block *block) {
  if (!address || !dp_blocks_remove((uintptr_t)address, block)) return false;
  if (__builtin_expect(block->tagged || dp_session.touch_pass, 0)) dp_note_release(block->address);
  return true;
}

bool dp_forget(void *address, struct dp_block *block) { return forget(address, block); }

/* Returns a block between guard pages, or NULL unless this is a guard pass and the block is a buffer. An `alignment` of
 * 0 is malloc's. For busy callers. */
static inline void *guarded(size_t size, size_t alignment) {
  return __builtin_expect(dp_guard_pass, 0) ? dp_guard_allocate(size, alignment) : NULL;
}

static inline void release(void *address) {
  if (__builtin_expect(dp_guard_pass, 0) && dp_guard_free(address)) return;
  REAL(free)(address);
}

static __attribute__((noinline)) void *malloc_again(size_t size) {
  void *address = NULL;
  DP_RETRY(size, address = REAL(malloc)(size));
  return address;
}

static inline void *allocate(size_t size, uintptr_t site) {
  if (!resolved()) return early_block(size);
  if (!counting()) return REAL(malloc)(size);
  return counted(guarded(size, 0) ?: REAL(malloc)(size) ?: malloc_again(size), size, site, DP_MALLOC);
}

HOOK(void *, malloc, size_t size) { return allocate(size, CALLER); }

static __attribute__((noinline)) void *allocate_rarely(size_t size, uintptr_t site) { return allocate(size, site); }

HOOK(void, free, void *address) {
  if (!address || is_early(address) || !resolved()) return;
  if (!counting()) return release(address);
  struct dp_block block;
  /* The allocator will read the block's header. That cache miss can overlap with those in the table. */
  __builtin_prefetch((size_t *)address - 1);
  forget(address, &block);
  release(address);
  dp_thread.busy = false;
}

static size_t product(size_t a, size_t b) {
  size_t result;
  return __builtin_mul_overflow(a, b, &result) ? SIZE_MAX : result;
}

HOOK(void *, calloc, size_t count, size_t size) {
  if (!resolved()) return early_block(product(count, size));
  if (!counting()) return REAL(calloc)(count, size);
  size_t bytes = product(count, size);
  void *address = guarded(bytes, 0) ?: REAL(calloc)(count, size);
  if (!address) DP_RETRY(bytes, address = REAL(calloc)(count, size));
  return counted_rarely(address, bytes, CALLER);
}

/* Reallocates a guarded block, which the real realloc does not know. */
static void *move_guarded(void *address, size_t old_size, size_t size, uintptr_t site) {
  void *moved = allocate_rarely(size, site);
  if (!moved) return NULL;
  dp_copy(moved, address, dp_min(old_size, size));
  dp_free(address);
  return moved;
}

static __attribute__((noinline)) void *reallocate(void *address, size_t size, uintptr_t site) {
  if (!resolved()) return address ? NULL : early_block(size);
  if (is_early(address)) {
    char *copy = allocate_rarely(size, site);
    for (size_t i = 0; copy && i < size && is_early((char *)address + i); i++) copy[i] = ((char *)address)[i];
    return copy;
  }
  size_t old_size = 0;
  if (dp_guard_pass && (!address || dp_guard_size(address, &old_size)))
    return move_guarded(address, old_size, size, site);
  if (!counting()) return REAL(realloc)(address, size);
  struct dp_block old;
  bool known = forget(address, &old);
  void *moved = REAL(realloc)(address, size);
  /* A large block grows where it is, and needs only the difference. */
  if (!moved) DP_RETRY(known && old.size < size ? size - old.size : size, moved = REAL(realloc)(address, size));
  if (!moved && size && known) dp_blocks_add(&old);
  return counted_rarely(moved, size, site);
}

HOOK(void *, realloc, void *address, size_t size) { return reallocate(address, size, CALLER); }

HOOK(void *, reallocarray, void *address, size_t count, size_t size) {
  return reallocate(address, product(count, size), CALLER);
}

/* Calls memalign or aligned_alloc. A call that fails for its alignment is no refusal. */
static __attribute__((noinline)) void *call_aligned(void *(*real)(size_t, size_t), size_t alignment, size_t size,
                                                    uintptr_t site) {
  if (!counting()) return real(alignment, size);
  void *address = guarded(size, alignment) ?: real(alignment, size);
  if (!address && dp_errno() == EINVAL) return counted_rarely(NULL, 0, site);
  if (!address) DP_RETRY(size, address = real(alignment, size));
  return counted_rarely(address, size, site);
}

static void *allocate_aligned(size_t alignment, size_t size, uintptr_t site) {
  return resolved() ? call_aligned(REAL(memalign), alignment, size, site) : NULL;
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
  return resolved() ? call_aligned(REAL(aligned_alloc), alignment, size, CALLER) : NULL;
}

HOOK(int, posix_memalign, void **result, size_t alignment, size_t size) {
  if (!resolved()) return ENOMEM;
  if (!counting()) return REAL(posix_memalign)(result, alignment, size);
  void *buffer = guarded(size, alignment);
  if (buffer) *result = buffer;
  int error = buffer ? 0 : REAL(posix_memalign)(result, alignment, size);
  if (error == ENOMEM) DP_RETRY(size, error = REAL(posix_memalign)(result, alignment, size));
  counted_rarely(error ? NULL : *result, error == EINVAL ? 0 : size, CALLER);
  return error;
}

/* Copies a string. The string copies are hooked so that their blocks carry the caller's site, not the C library's. */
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

#ifdef DP_PRELOAD
static void *own_malloc(size_t size) __attribute__((alias("malloc")));

/* Tests where the program's malloc leads. A program's own malloc comes before a preloaded one. Its address may also
 * differ because the program is not position-independent, or has these hooks linked in; only a call tells. */
bool dp_intercepts_malloc(void) {
  void *(*volatile programs_malloc)(size_t) = dp_malloc;
  if (programs_malloc == own_malloc) return true;
  /* If it comes here, it passes for a new of 0 bytes. */
  dp_thread.new_call = (struct dp_new_call){.site = 1};
  void *block = programs_malloc(1);
  bool heard = !dp_thread.new_call.site;
  dp_thread.new_call.site = 0;
  dp_free(block);
  return heard;
}
#endif
