/* A process's mappings, from smaps. */
#ifndef DP_SMAPS_H
#define DP_SMAPS_H

#include "procfs.h"

enum { DP_RSS, DP_PSS, DP_ANONYMOUS, DP_SHARED_CLEAN, DP_SHARED_DIRTY, DP_HUGE, DP_SWAP, DP_SWAP_PSS, DP_FIELDS };

struct dp_mapping {
  /* `file` is made of the device and the inode. The fields are bytes. */
  uint64_t start, end, offset, file, field[DP_FIELDS];
  /* A `device`'s pages are in no RSS. Those that a driver has inserted are, as if they were a file's. */
  bool device, has_inserted_pages, has_swap_pss;
  char permissions[5];
  char path[DP_PATH_MAX];
};

static inline uint64_t dp_file_id(uint64_t major, uint64_t minor, uint64_t inode) {
  return major << 56 ^ minor << 44 ^ inode;
}

/* Calls `visit` for each mapping in a smaps or maps file, from the lowest, and returns whether there was any. `visit`
 * must not read lines of another file. */
bool dp_each_mapping_in(const char *path, void (*visit)(const struct dp_mapping *, void *), void *context);

static inline bool dp_each_mapping(long pid, void (*visit)(const struct dp_mapping *, void *), void *context) {
  return dp_each_mapping_in(dp_proc_path(pid, "smaps"), visit, context);
}

#endif
