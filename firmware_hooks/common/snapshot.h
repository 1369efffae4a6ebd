/* Describes a process's mappings and resident pages, and keeps the description of its RSS peak. */
#ifndef DP_SNAPSHOT_H
#define DP_SNAPSHOT_H

#include "record.h"
#include "process_table.h"

static inline bool dp_is_character_device(unsigned mode) { return (mode & 0170000) == 0020000; }

/* The tracker of one process's RSS peak. */
struct dp_peak {
  long pid;
  size_t page_size;
  /* The file that holds the best snapshot; empty to keep the figure alone. */
  char path[DP_PATH_MAX];
  /* The profile, if the process has hooks. In the process itself, `freeze` keeps their tables still meanwhile. */
  struct dp_profile *profile;
  void (*freeze)(bool frozen);
  /* Where the process's peaks are kept, and how much of its memory is the hooks' table. Never NULL. */
  struct dp_process_slot *slot;

  uint64_t best, started_ns, spent_ns;
};

/* Takes a snapshot if RSS is at a new peak. Call it before anything that may lower RSS; it is cheap unless RSS is near
 * its peak. */
void dp_peak_check(struct dp_peak *peak);

/* Takes a snapshot, and keeps it if it is the highest. Returns false if it was not, or the process changed under it. */
bool dp_peak_save(struct dp_peak *peak);

/* Updates the peaks from an exact reading, and takes a snapshot if it is a new peak. */
void dp_peak_update(struct dp_peak *peak, const struct dp_memory *memory);

#endif
