/* The board's memory in pools, from the kernel's own counters. None of this needs root.
 *
 * /proc/vmstat is one snapshot of all the counters. What is in use is followed by its counts of pages allocated and
 * freed, since MemFree leaves out the free pages on each core's list, and those that a virtual machine is handing back
 * to its host. Either can be tens of MiB. */
#include "total.h"

#define LEAST_SET_ASIDE 512
#define LONGEST_SET_ASIDE_NS (1000 * MS)

enum counter {
  ALLOCATED,
  FREED,
  FREE,
  FREE_CMA,
  ISOLATED,
  MIGRATED,
  COMPACTION_SCANS,
  CMA_REQUESTS,
  ANONYMOUS_LIST,
  FILE_LIST,
  UNEVICTABLE,
  LOCKED,
  ANONYMOUS_PAGES,
  FILE_PAGES,
  SHMEM,
  MAPPED_PAGES,
  RECLAIMABLE_SLAB,
  UNRECLAIMABLE_SLAB,
  STACKS_KIB,
  OTHER_RECLAIMABLE,
  ELSEWHERE,
  HUGE_POOL_EVENTS,
  HUGE_FAULTS,
  COUNTERS
};

/* Each counter is the sum of the lines that start with one of its names. */
static const struct {
  uint8_t counter;
  char name[27];
} sources[] = {
    {ALLOCATED, "pgalloc_"},
    {FREED, "pgfree "},
    {FREE, "nr_free_pages "},
    /* CMA and compaction take pages without counting them as allocated. */
    {FREE_CMA, "nr_free_cma "},
    {ISOLATED, "compact_isolated "},
    {MIGRATED, "pgmigrate_success "},
    {COMPACTION_SCANS, "compact_migrate_scanned "},
    {CMA_REQUESTS, "cma_alloc_"},
    {ANONYMOUS_LIST, "nr_inactive_anon "},
    {ANONYMOUS_LIST, "nr_active_anon "},
    {ANONYMOUS_LIST, "nr_isolated_anon "},
    {FILE_LIST, "nr_inactive_file "},
    {FILE_LIST, "nr_active_file "},
    {FILE_LIST, "nr_isolated_file "},
    {UNEVICTABLE, "nr_unevictable "},
    {LOCKED, "nr_mlock "},
    {ANONYMOUS_PAGES, "nr_anon_pages "},
    {FILE_PAGES, "nr_file_pages "},
    {SHMEM, "nr_shmem "},
    {MAPPED_PAGES, "nr_mapped "},
    {RECLAIMABLE_SLAB, "nr_slab_reclaimable "},
    {UNRECLAIMABLE_SLAB, "nr_slab_unreclaimable "},
    {STACKS_KIB, "nr_kernel_stack "},
    {OTHER_RECLAIMABLE, "nr_kernel_misc_reclaimable"},
    /* Each process tells its own page tables and swap, and the rest is no program's. */
    {ELSEWHERE, "nr_page_table_pages "},
    {ELSEWHERE, "nr_zspages "},
    {ELSEWHERE, "nr_balloon_pages "},
    {HUGE_POOL_EVENTS, "htlb_buddy_alloc_success "},
    {HUGE_FAULTS, "thp_fault_alloc "},
};

long page_kib(void) {
  static long size;
  if (!size) size = KIB(dp_auxv(DP_AT_PAGESZ));
  return size;
}

/* Reads the counters, in pages. The counts of events wrap on a 32-bit kernel, as these do. */
static bool read_vmstat(long counters[COUNTERS]) {
  for (int i = 0; i < COUNTERS; i++) counters[i] = 0;
  dp_lines_open("/proc/vmstat");
  for (const char *line; (line = dp_lines_next());) {
    for (size_t i = 0; i < sizeof sources / sizeof *sources; i++) {
      if (line[3] != sources[i].name[3] || !dp_after(line, sources[i].name)) continue;
      while (*line && *line != ' ') line++;
      long *counter = &counters[sources[i].counter];
      *counter = (long)((unsigned long)*counter + (unsigned long)dp_parse(&line, 10));
      break;
    }
  }
  return counters[FREE] != 0;
}

static long net_allocated(const long counters[COUNTERS]) {
  return change_of(counters[ALLOCATED], counters[FREED]);
}

/* Returns the free pages, with those on each core's list, and notes how far the running counts can lag. */
static long read_free_pages(struct board *board) {
  long pages = 0, lag = 0, in_zone = 0;
  dp_lines_open("/proc/zoneinfo");
  for (const char *line, *rest; (line = dp_lines_next());) {
    if (*line == 'N') in_zone = 0;
    while (*line == ' ') line++;
    if ((rest = dp_after(line, "pages free")) || (rest = dp_after(line, "count:"))) pages += (long)dp_parse(&rest, 10);
    if ((rest = dp_after(line, "vm stats threshold:"))) lag = greater(lag, in_zone += (long)dp_parse(&rest, 10));
  }
  board->lag = lag * page_kib();
  return pages;
}

/* What must be added to the pages that are counted as allocated to give those in use, less all of RAM. */
static long offset;

/* Returns a number that changes when pages may have been taken uncounted. A plain sum would not: as CMA takes free
 * pages, one counter falls by as much as another rises. */
static long bypass_mark(const long counters[COUNTERS]) {
  unsigned long moved = (unsigned long)counters[ISOLATED] + (unsigned long)counters[MIGRATED];
  return (long)(moved * 0x9e3779b1 + (unsigned long)counters[FREE_CMA]);
}

/* Takes a new offset, without the free pages that CMA has only set aside around the range that it is taking. Those that
 * it really takes are counted as isolated. Returns whether the offset is final. */
static bool set_offset(long found, long isolated) {
  static long final_offset, final_isolated, last_isolated;
  static uint64_t aside_since_ns;
  long most = final_offset + change_of(isolated, final_isolated);
  if (final_isolated && change_of(found, most) > LEAST_SET_ASIDE / page_kib()) {
    if (!aside_since_ns || isolated != last_isolated) aside_since_ns = dp_now_ns();
    last_isolated = isolated;
    /* What stays away for longer was taken in some other way. */
    if (dp_now_ns() - aside_since_ns < LONGEST_SET_ASIDE_NS) return offset = most, false;
  }
  aside_since_ns = 0;
  final_offset = offset = found;
  final_isolated = isolated;
  return true;
}

/* Reads the counters, and the pages in use less all of RAM. */
static bool read_used_pages(struct board *board, long counters[COUNTERS], long *used) {
  static long settled_mark = -1;
  if (!read_vmstat(counters)) return false;
  /* The free pages are in another file, so they count only if little was allocated while that was read. */
  for (int attempts = 3; attempts && (bypass_mark(counters) != settled_mark || !counters[FREED]); attempts--) {
    long mark = bypass_mark(counters), before = net_allocated(counters), free_pages = read_free_pages(board);
    read_vmstat(counters);
    long moved = net_allocated(counters) - before;
    if (attempts > 1 && (moved > 32 || moved < -32)) continue;
    long found = -(free_pages ? free_pages : counters[FREE]) - before - moved / 2;
    bool is_final = set_offset(found, counters[FREED] ? counters[ISOLATED] : 0);
    settled_mark = is_final && moved <= 32 && moved >= -32 ? mark : -1;
    break;
  }
  *used = net_allocated(counters) + offset;
  return true;
}

enum {
  HUGE_TOTAL,
  HUGE_FREE,
  HUGE_RESERVED,
  HUGE_SIZE,
  HUGE_POOLS,
  SWAP_TOTAL,
  SWAP_FREE,
  SWAP_CACHED,
  NVMAP_POOL,
  CMA_TOTAL,
  FIELDS
};

/* Reads what only /proc/meminfo has. A board with no swap, no huge pages and no pool of nvmap's is spared that. */
static const long *read_meminfo(long huge_pool_events) {
  static const char keys[FIELDS][18] = {"HugePages_Total:", "HugePages_Free:", "HugePages_Rsvd:",
                                        "Hugepagesize:",    "Hugetlb:",        "SwapTotal:",
                                        "SwapFree:",        "SwapCached:",     "NvMapMemFree:",
                                        "CmaTotal:"};
  static long fields[FIELDS] = {[NVMAP_POOL] = -1}, events = -1;
  bool can_change = fields[HUGE_TOTAL] || fields[HUGE_POOLS] || fields[SWAP_TOTAL] || fields[NVMAP_POOL] >= 0;
  if (events == huge_pool_events && !can_change) return fields;
  events = huge_pool_events;
  dp_lines_open("/proc/meminfo");
  for (const char *line, *rest; (line = dp_lines_next());)
    for (int i = 0; i < FIELDS; i++)
      if ((rest = dp_after(line, keys[i]))) fields[i] = (long)dp_parse(&rest, 10);
  return fields;
}

/* Returns the pages that ramfs has gained. They are unevictable but not locked, and cached but not Shmem. */
static long ramfs_pages(const long counters[COUNTERS]) {
  static long first_unevictable, first_cached;
  static bool started;
  long unevictable = counters[UNEVICTABLE] - counters[LOCKED];
  long cached = counters[FILE_PAGES] - counters[FILE_LIST] - counters[SHMEM];
  if (!started) first_unevictable = unevictable, first_cached = cached;
  started = true;
  return greater(0, lesser(unevictable - first_unevictable, cached - first_cached));
}

/* Returns the directory entries that something holds, as a file in RAM or an open socket does. They are reclaimable
 * slab in name only. */
static long held_entries(void) {
  long held = 0;
  dp_lines_open("/proc/sys/fs/dentry-state");
  for (const char *line; (line = dp_lines_next());) {
    held = (long)dp_parse(&line, 10);
    held -= (long)dp_parse(&line, 10);
  }
  return held / 16 * (sizeof(long) == 8 ? 3 : 2); /* each has 192 or 128 B */
}

/* Returns what devprof's own records take in RAM. */
static long own_ram_files(void) {
  static const char names[][12] = {"output", "capture", "peaks", "stacks", "timeline"};
  static int records_in_ram = -1;
  struct file_status status;
  long own = 0;
  if (records_in_ram < 0) records_in_ram = is_in_ram(config->folder);
  for (size_t i = 0; records_in_ram && i < sizeof names / sizeof *names; i++)
    if (file_status_read(records_path(names[i]), false, &status)) own += status.size_in_use;
  if (records_in_ram) own += snapshots_size();
  if (config->process_table && file_status_read(config->process_table->profiles, false, &status))
    own += status.size_in_use;
  return own;
}

bool board_read(struct board *board) {
  static long shmem = -1, own, slab = -1, entries;
  long counters[COUNTERS], used, page = page_kib(), *pools = board->pools;
  if (!read_used_pages(board, counters, &used)) return false;
  const long *meminfo = read_meminfo(counters[HUGE_POOL_EVENTS]);
  if (counters[SHMEM] != shmem) own = own_ram_files();
  shmem = counters[SHMEM];
  if (counters[RECLAIMABLE_SLAB] != slab) entries = held_entries();
  slab = counters[RECLAIMABLE_SLAB];

  long listed = counters[ANONYMOUS_LIST] + counters[FILE_LIST] + counters[UNEVICTABLE];
  long huge_pools = greater(meminfo[HUGE_POOLS], meminfo[HUGE_TOTAL] * meminfo[HUGE_SIZE]);
  /* Drivers keep pools of free pages, from which a job can take without the board's free memory falling. */
  long spare = greater(counters[OTHER_RECLAIMABLE] * page, meminfo[NVMAP_POOL]), ramfs = ramfs_pages(counters);
  pools[RAM_FILES] = (shmem + ramfs) * page - own;
  pools[KERNEL] = (used - listed - slab - counters[ELSEWHERE]) * page - huge_pools - spare + entries;
  pools[PINNED] = (listed - counters[ANONYMOUS_PAGES] - counters[FILE_PAGES]) * page;
  pools[HUGE] = (meminfo[HUGE_TOTAL] - meminfo[HUGE_FREE] + meminfo[HUGE_RESERVED]) * meminfo[HUGE_SIZE];
  pools[HELD_SLAB] = slab * page - entries;
  pools[FIRM_SLAB] = counters[UNRECLAIMABLE_SLAB] * page + counters[STACKS_KIB] + entries;
  long unowned = pools[KERNEL] - pools[FIRM_SLAB];
  board->bypassed = (long)((unsigned long)offset * (unsigned long)page);
  /* Cache can fill CMA to the last page, so its free pages do not tell whether there is any. */
  struct cma_counters of_cma = {
      .bypassed = board->bypassed,
      .free = counters[FREE_CMA] * page,
      .unowned = unowned,
      .isolated = (long)((unsigned long)counters[ISOLATED] * (unsigned long)page),
      .requests = counters[CMA_REQUESTS],
      .scans = counters[COMPACTION_SCANS],
  };
  pools[CMA] = meminfo[CMA_TOTAL] ? cma_taken(of_cma) : 0;
  pools[UNEVICTABLE_FILES] = (counters[UNEVICTABLE] - counters[LOCKED] - ramfs) * page;
  pools[ANONYMOUS] = counters[ANONYMOUS_PAGES] * page;
  pools[MAPPED] = counters[MAPPED_PAGES] * page;
  pools[SWAPPED] = meminfo[SWAP_TOTAL] - meminfo[SWAP_FREE] - meminfo[SWAP_CACHED];
  /* A transparent huge page is as many pages as a page has entries of a page table. */
  board->huge_faults = (unsigned long)counters[HUGE_FAULTS] * (unsigned long)(page * page * 128);
  return true;
}
