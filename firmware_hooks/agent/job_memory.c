/* The memory of several processes at one moment, with each shared page counted once.
 *
 * Anonymous pages are shared only through fork, and so only within the job: their proportional sizes add up to the
 * whole. Pages of files and of shared memory are also mapped by other programs, so each is known by its file and
 * its place there. Neither needs root, as page frame numbers would.
 */
#include "../common/smaps.h"
#include "agent.h"

/* 64 pages in a row of one file, and which of them have been counted. */
struct page_group {
  uint64_t file, number, pages;
};
static struct page_group *groups;
static size_t group_slots, group_count, page_size;
static struct dp_memory total;

static struct page_group *find_group(struct page_group *table, size_t slots, uint64_t file, uint64_t number) {
  size_t i = (size_t)((file * 31 + number) * 0x9e3779b97f4a7c15u >> 40) & (slots - 1);
  while (table[i].pages && (table[i].file != file || table[i].number != number)) i = (i + 1) & (slots - 1);
  return &table[i];
}

static bool make_room(void) {
  if (group_count < group_slots / 2) return true;
  size_t slots = group_slots ? group_slots * 2 : 512;
  struct page_group *table = dp_map(slots * sizeof *table);
  if (!table) return false;
  for (const struct page_group *group = groups; group < groups + group_slots; group++)
    if (group->pages) *find_group(table, slots, group->file, group->number) = *group;
  if (groups) DP_SYS(munmap, groups, group_slots * sizeof *groups);
  groups = table;
  group_slots = slots;
  return true;
}

/* Notes a page, and returns whether it had been counted before. */
static bool seen_before(uint64_t file, uint64_t page) {
  if (!make_room()) return false;
  struct page_group *group = find_group(groups, group_slots, file, page >> 6);
  uint64_t before = group->pages, bit = (uint64_t)1 << (page & 63);
  group_count += !before;
  *group = (struct page_group){file, page >> 6, before | bit};
  return before & bit;
}

/* Returns the bytes of the mapping's file pages that another mapping has too. Without pagemap, none are known to be. */
static uint64_t counted_already(const struct dp_mapping *mapping, int pagemap) {
  static uint64_t entries[256];
  const int shift = __builtin_ctz((unsigned)page_size);
  uint64_t first = mapping->start >> shift, count = (mapping->end >> shift) - first, repeated = 0;
  for (uint64_t done = 0; done < count;) {
    long got = dp_read_at(pagemap, entries, dp_min(256, (size_t)(count - done)) * 8, (first + done) * 8) / 8;
    if (got <= 0) break;
    for (long i = 0; i < got; i++, done++) {
      bool present_from_file = (entries[i] >> DP_PAGE_PRESENT) && (entries[i] >> DP_PAGE_OF_FILE & 1);
      if (present_from_file && seen_before(mapping->file, (mapping->offset >> shift) + done)) repeated += page_size;
    }
  }
  return repeated;
}

static bool ends_with(const char *text, const char *program_ended) {
  size_t length = dp_length(text), wanted = dp_length(program_ended);
  return length >= wanted && dp_same(text + length - wanted, program_ended);
}

static bool belongs_to_hooks(const char *path) {
  static const char *const endings[] = DP_HOOKS_PATH_ENDINGS;
  for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
    if (ends_with(path, endings[i])) return true;
  return false;
}

static void add_mapping(const struct dp_mapping *mapping, void *pagemap) {
  if (belongs_to_hooks(mapping->path)) return;
  const uint64_t *field = mapping->field, from_files = field[DP_RSS] - field[DP_ANONYMOUS];
  uint64_t anonymous = field[DP_PSS];
  if (from_files) {
    /* Its proportional size mixes both kinds, but is no less than the anonymous part's. */
    if (field[DP_ANONYMOUS] < anonymous) anonymous = field[DP_ANONYMOUS];
    uint64_t repeated = counted_already(mapping, *(int *)pagemap);
    if (repeated < from_files) total.rss += from_files - repeated;
  }
  total.rss += anonymous;
  total.anonymous += anonymous;
  total.swap += field[mapping->has_swap_pss ? DP_SWAP_PSS : DP_SWAP];
}

void job_memory_begin(void) {
  if (!page_size) page_size = dp_auxv(DP_AT_PAGESZ);
  for (size_t i = 0; i < group_slots; i++) groups[i].pages = 0;
  group_count = 0;
  total = (struct dp_memory){0};
}

void job_memory_add(long pid) {
  int pagemap = dp_open(dp_proc_path(pid, "pagemap"), O_RDONLY);
  dp_each_mapping(pid, add_mapping, &pagemap);
  dp_close(pagemap);
}

void job_memory_total(struct dp_memory *memory) {
  memory->rss = total.rss;
  memory->anonymous = total.anonymous;
  memory->swap = total.swap;
}
