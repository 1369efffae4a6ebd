/* Reads /proc without allocating. One reader at a time: the line buffer is shared. */
#ifndef DP_PROCFS_H
#define DP_PROCFS_H

#include "sys.h"

/* Returns "/proc/PID/NAME", valid until the next call; pid 0 is this process. */
const char *dp_proc_path(long pid, const char *name);
/* Opens a file to be read line by line. */
bool dp_lines_open(const char *path);
/* Returns the next line, or NULL at the end, which also closes the file. Long lines are cut. */
const char *dp_lines_next(void);
/* Closes the file, for a reader that stops before the end. */
void dp_lines_close(void);
/* Does some work that reads other files, in the middle of one. */
void dp_lines_interrupt(void (*work)(void));

/* Sums the number after `key` over the lines that start with it. Returns false if there is none. */
bool dp_sum_field(const char *path, const char *key, uint64_t *sum);

/* The fields of /proc/PID/stat that are used, numbered as in proc(5). */
enum dp_stat_field {
  DP_STAT_STATE = 3, /* its letter */
  DP_STAT_PARENT = 4,
  DP_STAT_FLAGS = 9,
  DP_STAT_MINOR_FAULTS = 10,
  DP_STAT_CHILDREN_MINOR_FAULTS = 11,
  DP_STAT_MAJOR_FAULTS = 12,
  DP_STAT_USER_TIME = 14,
  DP_STAT_SYSTEM_TIME = 15,
  DP_STAT_THREADS = 20,
  DP_STAT_VIRTUAL_SIZE = 23,
  DP_STAT_RESIDENT_PAGES = 24,
  DP_STAT_FIELDS
};
/* Reads the numeric fields of /proc/PID/stat. Returns false if the process is gone. */
bool dp_read_stat(long pid, uint64_t fields[DP_STAT_FIELDS]);
/* Returns one field of /proc/PID/stat, or 0 if the process is gone. */
uint64_t dp_stat_field(long pid, enum dp_stat_field field);

/* The bits of an entry of /proc/PID/pagemap. DP_PAGE_OF_FILE is also set for shared memory. */
enum { DP_PAGE_EXCLUSIVE = 56, DP_PAGE_OF_FILE = 61, DP_PAGE_PRESENT = 63 };

/* Returns the value of one entry of a process's auxiliary vector, or 0. */
unsigned long dp_auxv_of(long pid, unsigned long type);
/* The same for this process. It leaves the path of dp_proc_path alone. */
static inline unsigned long dp_auxv(unsigned long type) { return dp_auxv_of(0, type); }
#define DP_AT_PAGESZ 6
#define DP_AT_RANDOM 25

/* A process's memory at one moment, in bytes. */
struct dp_memory {
  uint64_t rss, anonymous, swap, shared, page_tables, high_water, huge;
  /* "smaps" is exact; "status" is the kernel's running count. */
  const char *source;
};
/* Reads /proc/PID/status, which is cheap but rough. Returns false if the process has no memory any more. */
bool dp_read_status(long pid, struct dp_memory *memory);
/* Makes `rss`, `anonymous` and `swap` exact, where the kernel has smaps. */
void dp_refine_from_smaps(long pid, struct dp_memory *memory);
/* Returns whether the status says what smaps would, which saves going through every page. */
bool dp_is_status_exact(void);
/* Reads the status and refines it. Returns false if the process has no memory any more. */
bool dp_read_memory(long pid, struct dp_memory *memory);

#endif
