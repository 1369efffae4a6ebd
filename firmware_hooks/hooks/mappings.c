/* Anonymous memory that does not come from malloc: the loader's, and the program's own mmap calls. */
#include <sys/mman.h>

#include "hooks.h"

struct range {
  uintptr_t start, end;
  /* 0 for a mapping that was there before the program's first allocation. */
  uintptr_t site;
  /* A file's mapping is followed only while the leak test repeats the work, and only for that test. */
  bool of_file;
};
static struct dp_region ranges;
static size_t range_count;
static uint64_t mapped, mapped_peak;

static void append(uintptr_t start, uintptr_t end, uintptr_t site, bool of_file) {
  if (!dp_region_reserve(&ranges, (range_count + 1) * sizeof(struct range))) return;
  ((struct range *)ranges.base)[range_count++] = (struct range){start, end, site, of_file};
  if (site && !of_file) mapped += end - start;
  if (mapped > mapped_peak) mapped_peak = mapped;
}

/* Forgets [start, end), and returns a range of the program's that it overlapped, or one whose site is 0. */
static struct range cut(uintptr_t start, uintptr_t end) {
  struct range overlapped = {0, 0, 0, false};
  for (size_t i = 0; i < range_count;) {
    struct range *list = ranges.base, old = list[i];
    if (old.end <= start || old.start >= end) {
      i++;
      continue;
    }
    list[i] = list[--range_count];
    if (old.site) overlapped = old;
    if (old.site && !old.of_file) mapped -= old.end - old.start;
    if (old.start < start) append(old.start, start, old.site, old.of_file);
    if (old.end > end) append(end, old.end, old.site, old.of_file);
  }
  return overlapped;
}

void dp_mappings_start(void) {
  if (dp_session.emulated) return;
  dp_lines_open("/proc/self/maps");
  for (const char *line; (line = dp_lines_next());) {
    bool named = false;
    for (const char *at = line; *at; at++) named |= *at == '/' || *at == '[';
    uintptr_t start = (uintptr_t)dp_parse(&line, 16);
    line++;
    if (!named) append(start, (uintptr_t)dp_parse(&line, 16), 0, false);
  }
}

void dp_mappings_write(struct dp_out *out) {
  for (size_t i = 0; i < range_count; i++) {
    const struct range *range = (struct range *)ranges.base + i;
    if (range->of_file) continue;
    dp_begin(out, "range");
    dp_text(out, "owner", range->site ? "program" : "loader");
    dp_address(out, "start", range->start);
    dp_number(out, "size", range->end - range->start);
    dp_end(out);
  }
}

#ifndef DP_PRELOAD
static bool is_first_of_its_site(size_t index) {
  const struct range *list = ranges.base;
  for (size_t i = 0; i < index; i++)
    if (list[i].site == list[index].site) return false;
  return true;
}

void dp_mappings_write_sites(struct dp_out *out) {
  const struct range *list = ranges.base;
  for (size_t first = 0; first < range_count; first++) {
    if (!list[first].site || !is_first_of_its_site(first)) continue;
    uint64_t bytes = 0, count = 0;
    for (size_t i = first; i < range_count; i++) {
      if (list[i].site != list[first].site) continue;
      bytes += list[i].end - list[i].start;
      count++;
    }
    dp_begin(out, "site");
    dp_text(out, "moment", "mapped");
    dp_address(out, "caller", list[first].site);
    dp_number(out, "bytes", bytes);
    dp_number(out, "blocks", count);
    dp_number(out, "new", 0);
    dp_end(out);
  }
}
#endif

void dp_mappings_write_code(struct dp_out *out) {
  dp_lines_open("/proc/self/maps");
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

uint64_t dp_mappings_peak(void) { return mapped_peak; }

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

static uintptr_t map(call real, uintptr_t site, WORDS) {
  if (d & MAP_FIXED) dp_before_release();
  uintptr_t start = real(PASS);
  if (start != (uintptr_t)MAP_FAILED && dp_enter()) {
    cut(start, page_end(start, b));
    bool of_file = !(d & MAP_ANONYMOUS);
    if (!of_file || dp_session.repeating) append(start, page_end(start, b), site, of_file);
    dp_leave();
  }
  return start;
}

HOOK(mmap) { return map(REAL(mmap), (uintptr_t)__builtin_return_address(0), PASS); }
HOOK(mmap64) { return map(REAL(mmap64), (uintptr_t)__builtin_return_address(0), PASS); }

/* The lock spans the call: afterwards another thread may be given the same addresses. */
HOOK(munmap) {
  call real = REAL(munmap);
  dp_before_release();
  if (!dp_enter()) return real(PASS);
  uintptr_t result = real(PASS);
  if (!(int)result) cut(a, page_end(a, b));
  dp_leave();
  return result;
}

HOOK(mremap) {
  call real = REAL(mremap);
  if (c < b) dp_before_release();
  if (!dp_enter()) return real(PASS);
  uintptr_t start = real(PASS);
  if (start != (uintptr_t)MAP_FAILED) {
    struct range moved = cut(a, page_end(a, b));
    if (moved.site) append(start, page_end(start, c), moved.site, moved.of_file);
  }
  dp_leave();
  return start;
}

HOOK(madvise) {
  if ((int)c == MADV_DONTNEED || (int)c == MADV_REMOVE) dp_before_release();
  return REAL(madvise)(PASS);
}
