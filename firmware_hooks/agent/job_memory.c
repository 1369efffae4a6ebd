/* The mappings of the job's processes at one moment, with each shared page counted once.
 *
 * Anonymous pages are shared only through fork, and so only within the job: their proportional sizes add up to the
 * whole. Pages of files and of shared memory are also mapped by other programs, so each is known by its file and
 * its place there. Neither needs root, as page frame numbers would.
 */
#include "../common/smaps.h"
#include "total.h"

static size_t page_size;
static struct mapped *sum;

/* Notes a page, and returns whether it had been counted before. An entry has 64 pages in a row. */
static bool seen_before(uint64_t file, uint64_t page) {
  uint64_t bit = (uint64_t)1 << (page & 63);
  return seen_mark(file, page >> 6, bit) & bit;
}

static void add_to_own_file(uint64_t file, long kib) {
  sum->own_ram_files += kib;
  seen_add(file, SEEN_RESIDENT, kib);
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

static bool ends_with(const char *text, const char *ending) {
  size_t length = dp_length(text), wanted = dp_length(ending);
  return length >= wanted && dp_same(text + length - wanted, ending);
}

bool is_hooks_file(const char *path) {
  static const char *const endings[] = DP_HOOKS_PATH_ENDINGS;
  for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
    if (ends_with(path, endings[i])) return true;
  return false;
}

static bool is_in_folder_in_ram(const char *path) {
  static char folder[DP_PATH_MAX];
  size_t length = dp_length(path);
  dp_copy(folder, path, length);
  while (length > 1 && folder[length - 1] != '/') length--;
  folder[length] = 0;
  return is_in_ram(folder);
}

/* Returns whether a mapping is of shared memory or a file in RAM that the job may have filled. A file that was there
 * before, such as the program itself on some boards, is in RSS alone. */
static bool is_own_ram_file(const struct dp_mapping *mapping) {
  static const char nameless[][14] = {"/memfd:", "/dev/zero", "/SYSV", "[anon_shmem:"};
  struct file_status status;
  if (!mapping->file || mapping->file >> 56 || is_hooks_file(mapping->path)) return false; /* no file, or a disk's */
  for (size_t i = 0; i < sizeof nameless / sizeof *nameless; i++)
    if (dp_after(mapping->path, nameless[i])) return true;
  bool exists = file_status_read(mapping->path, false, &status), is_new = !exists || status.changed_since_start;
  bool can_be_filled = mapping->permissions[1] == 'w' && mapping->permissions[3] == 's';
  if (*mapping->path != '/' || !(is_new || can_be_filled) || !is_in_folder_in_ram(mapping->path)) return false;
  sum->has_older_file |= !is_new && !config->attached;
  return true;
}

static void add_mapping(const struct dp_mapping *mapping, void *pagemap) {
  const uint64_t *field = mapping->field, from_files = field[DP_RSS] - field[DP_ANONYMOUS];
  total_keep_watch();
  sum->rss += KIB(field[DP_RSS]);
  sum->anonymous += KIB(field[DP_ANONYMOUS]);
  if (is_hooks_file(mapping->path)) return;
  uint64_t anonymous = field[DP_PSS];
  /* One buffer can be mapped through its device and as a dma-buf, and two buffers can have the same offset. */
  uint64_t of_driver = from_files ? field[DP_PSS] : 0;
  if (drivers_add_mapping(mapping, KIB(of_driver))) {
    anonymous -= of_driver;
    sum->once.rss += of_driver;
    sum->of_drivers += KIB(of_driver);
    sum->repeated += greater(0, KIB(from_files) - KIB(of_driver));
  } else if (from_files) {
    /* Its proportional size mixes both kinds, but is no less than the anonymous part's. */
    if (field[DP_ANONYMOUS] < anonymous) anonymous = field[DP_ANONYMOUS];
    uint64_t repeated = counted_already(mapping, *(int *)pagemap);
    uint64_t fresh = repeated < from_files ? from_files - repeated : 0;
    sum->once.rss += fresh;
    sum->repeated += KIB(from_files - fresh);
    if (fresh && is_own_ram_file(mapping)) {
      add_to_own_file(mapping->file, KIB(fresh));
      sum->surely_own += KIB(fresh);
    }
  }
  sum->once.rss += anonymous;
  sum->once.anonymous += anonymous;
  sum->once.swap += field[mapping->has_swap_pss ? DP_SWAP_PSS : DP_SWAP];
}

/* Adds a line of maps, which says only how much can be resident. */
static void add_extent(const struct dp_mapping *mapping, void *unused) {
  (void)unused;
  total_keep_watch();
  if (drivers_add_mapping(mapping, 0))
    sum->of_drivers += KIB(mapping->end - mapping->start);
  else if (is_own_ram_file(mapping) && !seen_mark(mapping->file, SEEN_AT(mapping->offset), 1))
    add_to_own_file(mapping->file, KIB(mapping->end - mapping->start));
}

static void add_process(struct process *process) {
  int pagemap = dp_open(dp_proc_path(process->thread, "pagemap"), O_RDONLY);
  long before = sum->rss, anonymous_before = sum->anonymous;
  bool is_read = dp_each_mapping(process->thread, add_mapping, &pagemap);
  dp_close(pagemap);
  note_largest(sum->rss - before);
  process->read_anonymous = (uint64_t)(sum->anonymous - anonymous_before) << 10;
  process->counted_anonymous = process->now.anonymous;
  process->read_rss = sum->rss - before;
  if (is_read) return;
  sum->blind = true;
  if (!dp_each_mapping_in(dp_proc_path(process->thread, "maps"), add_extent, NULL))
    sum->own_ram_files += KIB(process->now.shared ? process->now.shared : process->now.rss - process->now.anonymous);
}

void job_memory_read(struct mapped *mapped) {
  page_size = (size_t)page_kib() << 10;
  seen_reset();
  drivers_begin();
  *(sum = mapped) = (struct mapped){0};
  FOR_EACH_PROCESS(process)
    if (process->has_memory) add_process(process);
}
