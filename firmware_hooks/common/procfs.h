/* Reads /proc without allocating. One reader at a time: the line buffer is shared. */
#ifndef DP_PROCFS_H
#define DP_PROCFS_H

#include "sys.h"

/* "/proc/PID/NAME", valid until the next call; pid 0 is this process. */
const char *dp_proc_path(long pid, const char *name);

bool dp_lines_open(const char *path);
/* The next line, or NULL at the end, which also closes the file. Long lines are cut. */
const char *dp_lines_next(void);

/* Sums the number after `key` over the lines that start with it. False if there is none. */
bool dp_sum_field(const char *path, const char *key, uint64_t *sum);

/* Field `index` of /proc/PID/stat, numbered as in proc(5), from 4 up. */
uint64_t dp_stat_field(long pid, int index);

/* The value of one entry of this process's auxiliary vector, or 0. */
unsigned long dp_auxv(unsigned long type);
#define DP_AT_PAGESZ 6

struct dp_rss {
  uint64_t total, anonymous;
  /* "smaps" is exact; "status" is the kernel's running count, for kernels that lack smaps. */
  const char *source;
};
bool dp_read_rss(long pid, struct dp_rss *rss);

#endif
