/* Memory that does not come from malloc: the loader's anonymous mappings, and the program's own mmap calls. */
#include <sys/mman.h>

#include "python.h"

static struct dp_region ranges = {.role = DP_RANGE_LIST};
static size_t range_count;
/* The bytes of the program's anonymous mappings, other than stacks. */
static uint64_t mapped;

static void count(const struct dp_range *range, int64_t sign) {
  struct dp_profile *profile = dp_session.peak.profile;
  uint64_t size = range->end - range->start;
  if (!range->counter || range->use == DP_FOR_LIBRARY) return;
  struct dp_stack_counter *counter = dp_counter_at(profile, range->counter);
  uint64_t change = (uint64_t)sign * (DP_BLOCK + size / DP_MAPPING_UNIT);
  if (range->use == DP_FOR_DEVICE) return dp_devices_count(counter, change, sign * (int64_t)size);
  __atomic_add_fetch(&counter->now, change, __ATOMIC_RELAXED);
  if (range->use == DP_FOR_DATA) mapped += (uint64_t)sign * size;
  if (mapped > profile->mapped_peak) profile->mapped_peak = mapped;
}

/* Adds [start, end), as a range of the same origin as `like`. */
static void append(uint64_t start, uint64_t end, struct dp_range like) {
  if (!dp_region_reserve(&ranges, (range_count + 1) * sizeof like)) return;
  struct dp_range *range = (struct dp_range *)ranges.base + range_count++;
  *range = (struct dp_range){start, end, like.counter, like.use};
  count(range, 1);
}

/* Forgets [start, end), and returns a range of the program's that it overlapped, or one whose counter is 0. */
static struct dp_range cut(uintptr_t start, uintptr_t end) {
  struct dp_range overlapped = {0};
  if (dp_model_count) dp_models_note_unmapped(start, end);
  for (size_t i = 0; i < range_count;) {
    struct dp_range *list = ranges.base, old = list[i];
    if (old.end <= start || old.start >= end) {
      i++;
      continue;
    }
    list[i] = list[--range_count];
    list[range_count] = (struct dp_range){0};
    if (old.counter && old.use != DP_FOR_LIBRARY) overlapped = old;
    count(&old, -1);
    if (old.start < start) append(old.start, start, old);
    if (old.end > end) append(end, old.end, old);
  }
  return overlapped;
}

void dp_mappings_add_library(uintptr_t start, uint32_t counter) {
  cut(start, start + 1);
  append(start, start + 1, (struct dp_range){.counter = counter, .use = DP_FOR_LIBRARY});
}

void dp_mappings_reset(void) {
  struct dp_range *list = ranges.base;
  size_t inherited = range_count;
  range_count = 0;
  for (size_t i = 0; i < inherited; i++) {
    struct dp_range range = list[i];
    list[i] = (struct dp_range){0};
    if (range.use == DP_FOR_FILE || range.use == DP_FOR_DEVICE || range.use == DP_FOR_LIBRARY) continue;
    if (range.use == DP_FOR_DATA) range.use = DP_FOR_PARENT;
    list[range_count++] = (struct dp_range){range.start, range.end, 0, range.use};
  }
  mapped = 0;
  dp_devices_reset();
}

void dp_mappings_start(void) {
  if (dp_session.emulated) return;
  dp_lines_open(dp_proc_path(0, "maps"));
  for (const char *line; (line = dp_lines_next());) {
    bool named = false;
    for (const char *at = line; *at; at++) named |= *at == '/' || *at == '[';
    uintptr_t start = (uintptr_t)dp_parse(&line, 16);
    line++;
    if (!named) append(start, dp_parse(&line, 16), (struct dp_range){.use = DP_FOR_LOADER});
  }
}

void dp_mappings_write_code(struct dp_out *out) {
  dp_lines_open(dp_proc_path(0, "maps"));
  for (const char *line; (line = dp_lines_next());) {
    uint64_t start = dp_parse(&line, 16);
    line++;
    uint64_t end = dp_parse(&line, 16);
    bool executable = line[3] == 'x';
    line += 5;
    uint64_t offset = dp_parse(&line, 16);
    while (*line && *line != '/') line++;
    if (!executable || !*line) continue;
    dp_begin(out, "code");
    dp_address(out, "start", start);
    dp_number(out, "size", end - start);
    dp_number(out, "offset", offset);
    dp_text(out, "path", line);
    dp_end(out);
  }
}

/* Arguments pass through as words: the width of off_t differs between 32-bit C libraries. */
#define WORDS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g, uintptr_t h
#define PASS a, b, c, d, e, f, g, h
typedef uintptr_t (*call)(WORDS);

#ifdef DP_STATIC
#define REAL(name) ({ extern uintptr_t __real_##name(WORDS); __real_##name; })
#else
static call look_up(call *cache, const char *name, const char *fallback) {
  call found = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (!found) found = (call)dp_next_symbol(name);
  if (!found) found = (call)dp_next_symbol(fallback);
  __atomic_store_n(cache, found, __ATOMIC_RELAXED);
  return found;
}
/* musl has no mmap64. */
#define REAL(name) ({ static call cache; look_up(&cache, #name, "mmap"); })
#endif

#define HOOK(name)                                               \
  DP_EXPORT uintptr_t dp_hook_##name(WORDS) __asm__(DP_SYMBOL(name)); \
  uintptr_t dp_hook_##name(WORDS)

static uintptr_t page_end(uintptr_t start, uintptr_t size) {
  return (start + size + dp_session.peak.page_size - 1) & ~(uintptr_t)(dp_session.peak.page_size - 1);
}

#define FAILED ((uintptr_t)MAP_FAILED)

static bool is_refused(uintptr_t result) { return result == FAILED && dp_errno() == ENOMEM; }

/* A call of mmap that has succeeded. */
struct new_mapping {
  uintptr_t site, start, size, flags;
  int fd;
};

/* Adds a new mapping, with its stack, unless `devices_only` and it is no device's. For busy callers. */
static void add_mapping(struct new_mapping made, bool devices_only) {
  enum dp_kind kind = DP_ANONYMOUS_MAPPING;
  enum dp_range_use use = made.flags & MAP_STACK ? DP_FOR_STACK : DP_FOR_DATA;
  unsigned device = 0;
  if (!(made.flags & MAP_ANONYMOUS)) {
    dp_session_lock();
    bool is_device = dp_device_of(made.fd, &device);
    dp_session_unlock();
    kind = is_device ? DP_DEVICE_MAPPING : DP_FILE_MAPPING;
    use = is_device ? DP_FOR_DEVICE : DP_FOR_FILE;
  }
  if (devices_only && use != DP_FOR_DEVICE) return;
  if (dp_python_note_arena(made.site, made.size, (int)made.flags)) use = DP_FOR_PYTHON;
  uint32_t counter = use == DP_FOR_PYTHON ? 0 : dp_current_stack_counter(made.site, kind, device, made.size);
  uintptr_t end = page_end(made.start, made.size);
  dp_session_lock();
  cut(made.start, end);
  append(made.start, end, (struct dp_range){.counter = counter, .use = use});
  if (dp_model_count && use == DP_FOR_FILE) dp_models_note(made.start, made.size, true);
  dp_session_unlock();
}

static uintptr_t map(call real, uintptr_t site, WORDS) {
  if (dp_is_for_python_frames(site, b) && d == (MAP_PRIVATE | MAP_ANONYMOUS)) return real(PASS);
  if (d & MAP_FIXED) dp_before_release(b);
  uintptr_t start = real(PASS);
  /* Huge pages have a pool of their own, and a program that finds it empty takes small ones. */
  bool was_refused = is_refused(start) && !(d & MAP_HUGETLB);
  if ((start == FAILED && !was_refused) || !dp_counting()) return start;
  if (was_refused) DP_RETRY(b, start = real(PASS));
  /* A mapping without access only reserves addresses, and one page at a given address tests where they end. */
  bool is_needed = (int)c != PROT_NONE && !(a && b <= dp_session.peak.page_size);
  if (start != FAILED)
    add_mapping((struct new_mapping){site, start, b, d, (int)e}, false);
  else if (is_needed && d & MAP_ANONYMOUS)
    dp_note_refusal(NULL, b, site, DP_ANONYMOUS_MAPPING);
  else if (is_needed && !dp_note_refused_device_mapping((int)e, b, site))
    dp_note_refusal(NULL, b, site, DP_FILE_MAPPING);
  dp_thread.busy = false;
  return start;
}

HOOK(mmap) { return map(REAL(mmap), (uintptr_t)__builtin_return_address(0), PASS); }
HOOK(mmap64) { return map(REAL(mmap64), (uintptr_t)__builtin_return_address(0), PASS); }

/* Forgets the range that is unmapped. The lock spans the call: afterwards another thread may be given the same
 * addresses. */
HOOK(munmap) {
  call real = REAL(munmap);
  if (!dp_is_for_python_frames((uintptr_t)__builtin_return_address(0), b)) dp_before_release(b);
  if (!dp_enter()) return real(PASS);
  uintptr_t result = real(PASS);
  if (!(int)result) cut(a, page_end(a, b));
  dp_leave();
  return result;
}

/* Calls mremap, and moves the range with it. Needs the session lock. */
static uintptr_t remap(call real, WORDS) {
  uintptr_t start = real(PASS);
  if (start == FAILED) return start;
  struct dp_range moved = cut(a, page_end(a, b));
  if (moved.counter) append(start, page_end(start, c), moved);
  return start;
}

HOOK(mremap) {
  call real = REAL(mremap);
  if (c < b) dp_before_release(b - c);
  if (!dp_enter()) return real(PASS);
  uintptr_t start = remap(real, PASS);
  dp_session_unlock();
  /* A mapping that may not move fails whenever it has a neighbour. */
  if (is_refused(start) && c > b && (d & MREMAP_MAYMOVE)) {
    DP_RETRY(c - b, dp_session_lock(); start = remap(real, PASS); dp_session_unlock());
    if (start == FAILED) dp_note_refusal(NULL, c, (uintptr_t)__builtin_return_address(0), DP_ANONYMOUS_MAPPING);
  }
  dp_thread.busy = false;
  return start;
}

HOOK(madvise) {
  if ((int)c == MADV_DONTNEED || (int)c == MADV_REMOVE) dp_before_release(b);
  return REAL(madvise)(PASS);
}

#ifndef DP_STATIC
/* The C library's `syscall`, once the hooks have started. Allocators call it before that, when dlsym may not be used. */
static call next_syscall;

__attribute__((constructor(101))) static void find_syscall(void) { next_syscall = (call)DP_NEXT("syscall"); }

static uintptr_t early_syscall(uintptr_t number, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e,
                               uintptr_t f) {
  long result = dp_syscall((long)a, (long)b, (long)c, (long)d, (long)e, (long)f, (long)number);
  if (!dp_failed(result)) return (uintptr_t)result;
  *__errno_location() = (int)-result;
  return FAILED;
}

/* libv4l maps its buffers by system call, so as to get past its own mmap. Other memory that is mapped this way is left
 * alone: whoever does so may be an allocator, or in a signal handler. */
HOOK(syscall) {
  if (!next_syscall) return early_syscall(a, b, c, d, e, f, g);
  if (a == __NR_mmap && !(e & MAP_ANONYMOUS)) {
    uintptr_t start = next_syscall(PASS);
    if (start == FAILED || !dp_counting()) return start;
    add_mapping((struct new_mapping){(uintptr_t)__builtin_return_address(0), start, c, e, (int)f}, true);
    dp_thread.busy = false;
    return start;
  }
  if (a != __NR_munmap || !dp_devices_are_mapped()) return next_syscall(PASS);
  dp_before_release(DP_ANY_AMOUNT);
  if (!dp_enter()) return next_syscall(PASS);
  uintptr_t result = next_syscall(PASS);
  if (!result) cut(b, page_end(b, c));
  dp_leave();
  return result;
}

/* Forgets the unwind rules, since another library may be loaded where this one was. */
HOOK(dlclose) {
  call real = (call)DP_NEXT("dlclose");
  dp_before_release(DP_ANY_AMOUNT);
  uintptr_t result = (real ? real : (call)dp_symbol_in("libdl.so.2", "dlclose"))(PASS);
  if (dp_enter()) {
    dp_stacks_forget_code();
    dp_leave();
  }
  return result;
}
#endif
