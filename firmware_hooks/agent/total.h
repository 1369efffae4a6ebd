/* The parts that work out a job's total: all that the board has lost to it. docs/total.md has the method.
 *
 * Sizes here are KiB, which fit in a word on any board. */
#ifndef DP_TOTAL_H
#define DP_TOTAL_H

#include "monitor.h"

#define KIB(bytes) ((long)((bytes) >> 10))
#define MIB 1024L
#define MS 1000000u
#define ANY_AMOUNT (1L << 30)
/* Before Linux 6.2, each thread's count of RSS lags by up to 64 faults, of 16 pages each. */
#define MOST_LAG (4 * MIB)

static inline long lesser(long a, long b) { return a < b ? a : b; }
static inline long greater(long a, long b) { return a > b ? a : b; }
/* Returns the change of a count that may wrap. */
static inline long change_of(long now, long then) { return (long)((unsigned long)now - (unsigned long)then); }
static inline long clamp(long value, long least, long most) { return greater(least, lesser(value, most)); }

/* Notes a process's RSS that is more exact than the kernel's running count. */
static inline void note_largest(long rss) { watch.largest = (uint64_t)greater(KIB(watch.largest), rss) << 10; }

/* A size that is known only within bounds, and the best estimate of it. */
struct range {
  long least, likely, most;
};

static inline struct range exactly(long size) { return (struct range){size, size, size}; }

static inline void raise_to(struct range *range, struct range other) {
  *range = (struct range){greater(range->least, other.least), greater(range->likely, other.likely),
                          greater(range->most, other.most)};
}

static inline void lower_to(struct range *range, long most) {
  *range = (struct range){lesser(range->least, most), lesser(range->likely, most), lesser(range->most, most)};
}

/* ---- board_counters.c: the board's memory in pools */

enum pool {
  RAM_FILES, /* shared memory and files in RAM, mapped or not */
  KERNEL,    /* all that is in use, and in no other pool, no cache and no page table */
  PINNED,    /* pages that no process maps and no file holds */
  HUGE,      /* huge pages that are in use or reserved */
  /* Reclaimable slab. Most is cache, so only what is freed as the job ends is the job's. */
  HELD_SLAB,
  /* These are parts of the pools above. They tell what drivers have of them. */
  FIRM_SLAB,         /* of KERNEL: slab that cannot be reclaimed, and threads' stacks */
  CMA,               /* of KERNEL: what drivers have taken from CMA since the first reading */
  UNEVICTABLE_FILES, /* of RAM_FILES: shared memory that is kept in RAM without mlock */
  /* These say more of RSS where smaps cannot be read. */
  ANONYMOUS,
  MAPPED,
  SWAPPED,
  POOLS
};

struct board {
  long pools[POOLS];
  /* How far the kernel's running counts can lag. */
  long lag;
  /* All that faults have ever filled with transparent huge pages. It may wrap. */
  unsigned long huge_faults;
  /* All that has been taken without being counted as allocated, less a constant. It may wrap. */
  long bypassed;
};
/* Reads the board's counters. Returns false if the kernel does not give them. */
bool board_read(struct board *board);
long page_kib(void);

/* ---- cma.c */

/* The board's counters that bear on CMA. */
struct cma_counters {
  /* As in struct board; and the free part of CMA. */
  long bypassed, free;
  /* The kernel's pool without its slab, less a constant. */
  long unowned;
  /* All that CMA and compaction have ever isolated. It may wrap. */
  long isolated;
  /* Counts that change when CMA has answered a request, from Linux 5.13 on, and when a compaction has ended. */
  long requests, scans;
};
/* Returns what drivers have taken from CMA since the first call, and still hold. */
long cma_taken(struct cma_counters now);

/* ---- activity.c: who has run */

struct activity {
  bool job_ran;
  /* The most that other programs can have taken or given back, by the time that they have had on a core. */
  long others_reach;
};
/* Returns who has run since the last call. If the board's memory `has_moved`, it looks harder. */
struct activity activity_since_last(bool has_moved);

/* ---- attribution.c: the job's share of each pool */

/* Reads the board, and divides each pool's change between the job and other programs. */
void attribution_update(void);
/* Returns the job's share of a pool. A `settled` one leaves out what only the last reading has seen. */
struct range attribution_share(enum pool pool, bool settled);
/* Returns by how much a pool has risen, whoever took it; and how much of that came while only the job ran. */
long attribution_board_gain(enum pool pool);
long attribution_surely_gained(enum pool pool);
/* Says that the job's own processes and descriptors show it to hold this much of a pool. */
void attribution_name(enum pool pool, long held);
/* Says that no more than this is left of what they showed. */
void attribution_lower_name(enum pool pool, long most);
/* Says that the job held this much of a pool before the board's counters were first read. */
void attribution_add_earlier(enum pool pool, long held);
/* Returns the least of a pool that the board's counters can be trusted to show as the job's. */
long attribution_resolution(enum pool pool);
/* Returns by how much the job's share of a pool can have risen in the last interval. */
long attribution_last_gain(enum pool pool);
/* Returns the part of the board's `huge_faults` that no other program can have made. It may wrap. */
unsigned long attribution_own_huge_faults(void);
/* Returns by how much a pool has fallen since the job's last moments. */
long attribution_released(enum pool pool);
/* Returns the last reading of the board, or NULL if there is none. */
const struct board *attribution_board(void);

/* ---- file_status.c */

enum { FILE_KIND = 0170000, REGULAR_FILE = 0100000, CHARACTER_DEVICE = 0020000 };

struct file_status {
  /* As in struct dp_mapping. */
  uint64_t file;
  long size_in_use;
  unsigned mode, links, device_major;
  bool changed_since_start;
};
/* Notes the time from which on a file counts as changed. */
void file_status_start(void);
/* Describes the file at a path, or with `of_link` the link itself. Returns false if there is none. */
bool file_status_read(const char *path, bool of_link, struct file_status *status);
bool is_in_ram(const char *path);

/* ---- seen_files.c */

/* The numbers of a file's entries, beside those of its groups of pages: what is resident of it, how far it is mapped,
 * whether a descriptor has claimed it, and whether it is mapped at an offset or an address. */
#define SEEN_RESIDENT UINT64_MAX
#define SEEN_EXTENT (UINT64_MAX - 1)
#define SEEN_CLAIMED (UINT64_MAX - 2)
#define SEEN_AT(offset) (UINT64_MAX - 3 - ((offset) >> 12))

void seen_reset(void);
/* Sets bits of an entry, and returns those that it had. */
uint64_t seen_mark(uint64_t file, uint64_t number, uint64_t bits);
/* Adds to the sum in an entry, and returns what it was. */
long seen_add(uint64_t file, uint64_t number, long kib);
/* Returns how much of a file is resident in the job's mappings, the first time that it is asked; after that, -1. */
long seen_claim(uint64_t file);

/* ---- drivers.c: the buffers that drivers hold for the job, by name */

#define DRIVER_PARTS 6
#define DRIVER_NAME_BYTES 28
#define MEMFD_EXPORTER "udmabuf"
enum driver_source { EXPORTER, MAPPED_DEVICE, DRM_DRIVER, NVMAP };

struct drivers {
  /* The largest, without what is in RSS. One buffer can be in several. */
  struct driver_part {
    long kib;
    enum driver_source source;
    char name[DRIVER_NAME_BYTES];
  } parts[DRIVER_PARTS];
  /* The whole sizes of its dma-bufs, of its mappings of V4L2 and DRM, and of what drivers put down to it. */
  long in_dma_bufs, in_mappings, in_accounts;
  /* The part of `in_dma_bufs` that may have no pages yet. */
  long maybe_empty;
  /* The part of it that udmabuf has made of memfds. */
  long of_memfds;
  /* Whether it has a device or a dma-buf open or mapped. */
  bool has_device;
  /* Whether it may have buffers that nothing names: by a device's handles, or by descriptors that cannot be seen. */
  bool may_have_unseen;
};
struct dp_mapping;
bool is_dma_buf(const char *name);
/* A reading begins, takes the mappings, and then the descriptors. Each is passed over, with false, unless it is a
 * driver's. `resident` is a mapping's proportional share of RSS, and `name` where a descriptor leads. */
void drivers_begin(void);
bool drivers_add_mapping(const struct dp_mapping *mapping, long resident);
bool drivers_add_descriptor(const char *name, const struct file_status *status, const char *fdinfo);
const struct drivers *drivers_finish(void);

/* ---- driver_shares.c: those buffers in the board's pools */

/* Takes out the buffers that udmabuf has made of the job's own files in RAM, of which it has so much `in_files`. */
void driver_shares_leave_out_files(struct drivers *drivers, long in_files);
/* Adds the buffers to what is `named` of each pool. */
void driver_shares_name(const struct drivers *drivers, long named[POOLS]);
/* Adds the buffers of a job that was attached to, of which some are `in_rss`, and some may be among what is known of it
 * `in_files` in RAM. Returns how much more it can hold in ways that nothing shows. */
long driver_shares_add_earlier(const struct drivers *drivers, long in_rss, long in_files);
/* Takes drivers' pages that are in RSS out of the job's `parts` of the pools, down to their `floors`. */
void driver_shares_leave_out(struct range in_rss, struct range parts[], const long floors[POOLS]);

/* ---- job_memory.c: the mappings of several processes at one moment */

struct mapped {
  /* Each page once, without the hooks' files. */
  struct dp_memory once;
  /* The sums of all mappings' figures, and the pages of files that are in them more than once. */
  long rss, anonymous, repeated;
  /* The resident pages, each once, of shared memory and files in RAM that the job has made or changed. */
  long own_ram_files;
  /* The part of that which smaps shows. */
  long surely_own;
  /* The resident pages, each once, of drivers' buffers. If `blind`, the most that they can be. */
  long of_drivers;
  /* Whether some of those are of a file that was there before, and so may have been in RAM already. */
  bool has_older_file;
  /* Whether smaps could not be read. `own_ram_files` is then only the most that it can be. */
  bool blind;
};
/* Reads the mappings of all the processes that have memory. */
void job_memory_read(struct mapped *mapped);
bool is_hooks_file(const char *path);

/* ---- descriptors.c: what the job holds by its descriptors */

struct descriptors {
  long pipes, sockets;
  /* What is not mapped of files in RAM: of those that have no name, and of those that are open for writing. */
  long unlinked_files, written_files;
  long largest_file;
  char largest_name[DP_COMMAND_BYTES];
  /* Whether it may have files in RAM that are not seen, as a device's buffers are; and whether it has any that is. */
  bool may_have_others, has_ram_file;
  struct drivers drivers;
};
/* Reads the descriptors of all the processes, right after job_memory_read. Pipes and sockets need `look_inside`.
 * Returns false if some could not be read. */
bool descriptors_read(struct descriptors *found, bool look_inside);

/* ---- earlier.c: what a job held before devprof attached to it */

struct earlier {
  /* By its cgroup, if it has one to itself. */
  long ram_files, kernel;
  /* The most that it can hold through descriptors that cannot be read. */
  long doubt;
};
struct earlier earlier_read(bool has_descriptors);

/* ---- resident.c: the job's resident pages */

struct resident {
  /* The job's RSS, in which a page that one process maps twice counts twice. */
  struct dp_usage usage;
  /* Each page once, with swap. */
  struct range pages;
  /* How much of that is in the job's share of RAM_FILES too. */
  long own_ram_files;
  /* How much of it is drivers' buffers, which are in a pool too. */
  struct range of_drivers;
  /* Whether it is of one process that has the hooks' code in it. */
  bool with_hooks;
  /* Whether it may have grown since the mappings were read, in a way that only they would show. */
  bool is_unread;
  /* If not, only `pages.most` holds. */
  bool is_known;
  /* How much of `pages.most` is pages of files that were not read, which other processes may have had already. */
  long unread_files;
  /* The plain sum of its processes' RSS and swap. */
  long plain;
  /* The anonymous memory that went between the sample of the processes and the reading of their mappings. */
  long fallen;
};
/* The plain sums of the processes' own figures, in which a shared page counts again. */
struct sums {
  struct dp_memory memory;
  struct dp_overhead overhead;
  unsigned count;
  struct process *last;
};

static inline long from_files(const struct dp_memory *memory) {
  return KIB(memory->rss) - KIB(memory->anonymous);
}

struct resident_request {
  /* A process waits for the reading; the mappings are wanted for the descriptors. */
  bool waited_for, needs_mappings;
  /* Whether the job holds much outside RSS, so that its total need not be highest when its RSS is. */
  bool has_more_outside;
  /* With more than this resident, the total would be at a new peak. */
  long peak_from;
};
/* Reads the resident pages of the sampled processes. Returns false if one changed meanwhile. */
bool resident_read(struct resident_request request, struct resident *resident);
/* Returns the resident pages of one process by itself, with these figures. */
struct resident resident_of(const struct process *process, struct dp_usage usage);
const struct mapped *resident_last_mappings(void);
/* Returns how often the mappings have been read. */
unsigned resident_readings(void);

/* ---- without_smaps.c */

/* Bounds the job's pages of files, given the `largest` count of one process and the `sum` of all. */
struct range bound_files(long largest, long sum);
/* Bounds the anonymous memory that the job's threads have not yet added to what its processes have `counted`. */
struct range anonymous_uncounted(long counted);
/* Returns how much of so many pages of files is of the job's own files in RAM. */
long own_among(long files);
/* Bounds how much of them is of drivers' buffers. */
struct range of_drivers_blindly(long files);
/* Bounds the pages of several processes. */
struct resident bound_blindly(const struct sums *sums);

/* ---- ram_files.c: the job's files in RAM */

/* Notes a reading of the descriptors. It showed `seen` of such files, and the board had `gained` so much before it. */
void ram_files_note(const struct descriptors *held, long seen, const struct resident *resident, long gained);
/* Returns the job's share of the files in RAM that are not among these resident pages. */
struct range ram_files_unmapped(const struct resident *resident);
/* Returns the most of that which descriptors have ever shown. */
long ram_files_seen_unmapped(void);

/* ---- outside.c: the job's memory outside RSS */

struct outside {
  struct range parts[HELD_SLAB + 1];
  long resolutions[HELD_SLAB + 1];
  struct descriptors held;
  /* The least that its threads take in the kernel, and its files in RAM that are in RSS and so not in `parts`. */
  long threads, mapped_ram_files;
  /* As in struct earlier, and the same for drivers' buffers. They are in no part, since they say nothing of growth. */
  long earlier_doubt, earlier_drivers;
  /* The most that it has of the pools that tell drivers' memory from the rest. */
  long firm_slab, unevictable_files;
  struct range cma;
};
/* Returns whether the descriptors are due to be read, and with them the mappings. */
bool outside_needs_descriptors(bool waited_for);
/* Reads the descriptors. The mappings have just been read, from the time given on. */
void outside_read_descriptors(const struct resident *resident, uint64_t begun_ns);
/* Returns what the job holds beside these resident pages. */
struct outside outside_of(const struct resident *resident);
/* Returns whether the job has been seen with a device or a dma-buf. */
bool outside_has_had_device(void);

/* ---- total.c */

/* The job at one moment. */
struct moment {
  struct range total;
  struct resident resident;
  struct outside outside;
  /* How much more it may have reached between two readings. */
  long beyond;
  /* As in struct board. */
  long bypassed;
};

static inline long most_outside(const struct moment *moment) {
  return moment->total.most - moment->resident.pages.most;
}

/* Works out the total of the sampled processes, and keeps its peaks. Puts it and RSS into the sample, if they are
 * known. Returns false if a process changed meanwhile. */
bool total_read(bool waited_for, struct sample *sample);
/* Reads the board now and then during a long reading of mappings or descriptors. Call it for each of those. */
void total_keep_watch(void);
/* Returns whether memory outside RSS has just risen fast. */
bool total_is_rising(void);
/* Writes the records of the peaks. */
void total_finish(struct dp_out *out);

/* ---- total_records.c */

/* Writes the moments at which each end of the total's range, and its best estimate, were highest, and the peak in CMA.
 * If they are in doubt, it first waits for the kernel to free the job's memory. */
void total_write(struct dp_out *out, const struct moment *least, const struct moment *likely,
                 const struct moment *most, struct range cma_peak);

#endif
