/* The limits that can refuse a process memory while the board still has some, and how near the job comes to them. */
#ifndef DP_LIMITS_H
#define DP_LIMITS_H

#include "agent.h"

/* The first three are each process's own. The commit limit is the whole board's. */
enum resource { ADDRESS_SPACE, ULIMIT_ADDRESSES, ULIMIT_DATA, COMMIT, RESOURCES };

/* The most bytes that a process has used under one `limit`, which is 0 for none, and the most that the hooks had. */
struct resource_use {
  uint64_t limit, used, own;
};

struct process_limits {
  /* The bytes of address space that the process has now, without the hooks'. */
  uint64_t addresses;
  /* From the last reading: a sum that changes whenever the process runs, its VmPeak, and where its stack starts. */
  uint64_t activity, peak, stack;
  struct resource_use uses[COMMIT];
};

struct process;
/* Reads a live process. `stat` is its /proc/PID/stat. */
void limits_sample(struct process *process, const uint64_t stat[DP_STAT_FIELDS]);
/* Follows the process's record with one for each limit to which the job came nearer than the records so far say. The
 * caller ends the last record. */
void limits_write(struct dp_out *out, const struct process *process);

#endif
