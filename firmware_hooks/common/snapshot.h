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

  /* No snapshot is taken of an RSS below this. */
  uint64_t least;

  /* `highest` is the highest exact reading of RSS. It is above `best` while a snapshot is put off. */
  uint64_t best, highest, started_ns, spent_ns;
};

/* Takes a snapshot if RSS is at a new peak. Call it before anything that may lower RSS; it is cheap unless RSS is near
 * its peak. Before a minor release it only updates the peaks, and before a major one too if snapshots have taken long
 * and the last is nearly as high. Those two are Python's. For another program with hooks, once snapshots have taken
 * long, the next is put off if the release is slight or the last is nearly as high. */
enum dp_release { DP_NO_RELEASE, DP_MINOR_RELEASE, DP_MAJOR_RELEASE, DP_SLIGHT_RELEASE, DP_ANY_RELEASE };
void dp_peak_check(struct dp_peak *peak, enum dp_release release);

/* Takes a snapshot, and keeps it if it is the highest. Returns false if it was not, or the process changed under it. */
bool dp_peak_save(struct dp_peak *peak);

/* Makes the path of a snapshot. `pid` is 0 for the job's first process. */
#define DP_LAST_SNAPSHOT ".last"
void dp_snapshot_path(char path[DP_PATH_MAX], const char *stem, long pid, const char *suffix);

/* Returns whether a process has freed much that may still be resident. That earns a snapshot of its end. */
bool dp_keeps_freed_memory(struct dp_profile *profile, const struct dp_memory *memory);

/* Returns whether a snapshot at this RSS would only show as freed what the last one names. A Python that shuts down
 * frees all its objects, and then touches a few pages more. */
bool dp_snapshot_would_tell_less(struct dp_profile *profile, uint64_t rss);

/* Updates the peaks from an exact reading, and takes a snapshot if it is a new peak. */
void dp_peak_update(struct dp_peak *peak, const struct dp_memory *memory);

#endif
