/* Finds the anonymous memory that holds only zeros. An engine fills its weights and tables while it loads. Its arena it
 * leaves alone, or zeroes, until an inference. */
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runner.h"

#define FEWEST_PAGES 2
#define MAX_RANGES 1000

static unsigned ranges_printed;

static void print_range(uintptr_t start, uintptr_t end, uintptr_t page) {
  if (end - start >= FEWEST_PAGES * page && ranges_printed++ < MAX_RANGES)
    printf(" %" PRIxPTR "-%" PRIxPTR, start, end);
}

static bool holds_only_zeros(const char *bytes, size_t size) { return !*bytes && !memcmp(bytes, bytes + 1, size - 1); }

/* Prints the ranges of zero pages in one mapping. Only resident pages are read, so that this adds nothing to RSS. */
static void print_zero_pages(uintptr_t start, uintptr_t end) {
  uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), zero_from = start;
  unsigned char states[1024];
  for (uintptr_t at = start; at < end;) {
    size_t count = (end - at) / page < sizeof states ? (end - at) / page : sizeof states;
    if (mincore((void *)at, count * page, states)) return;
    for (size_t i = 0; i < count; i++, at += page) {
      if (!(states[i] & 1) || holds_only_zeros((const char *)at, page)) continue;
      print_range(zero_from, at, page);
      zero_from = at + page;
    }
  }
  print_range(zero_from, end, page);
}

void print_zero_ranges(void) {
  char line[8192], mode[8];
  uintptr_t start, end;
  FILE *maps = fopen("/proc/self/maps", "r");
  if (!maps) return;
  fputs("blank after loading:", stdout);
  while (fgets(line, sizeof line, maps)) {
    bool is_anonymous = !strchr(line, '/') && (!strchr(line, '[') || strstr(line, "[heap]"));
    if (is_anonymous && sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %7s", &start, &end, mode) == 3 && mode[1] == 'w')
      print_zero_pages(start, end);
  }
  putchar('\n');
  fclose(maps);
}
