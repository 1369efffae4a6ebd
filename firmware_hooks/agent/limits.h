/* The limits on a process's addresses, and how near it comes to them. */
#ifndef DP_LIMITS_H
#define DP_LIMITS_H

#include "agent.h"

struct process_limits {
  /* The bytes of address space that the process has now. */
  uint64_t addresses;
};

struct process;
/* Reads a live process. `stat` is its /proc/PID/stat. */
void limits_sample(struct process *process, const uint64_t stat[DP_STAT_FIELDS]);
/* Adds keys to the process's record. */
void limits_write(struct dp_out *out, const struct process *process);

#endif
