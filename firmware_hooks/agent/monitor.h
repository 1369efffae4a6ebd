/* What the parts of the monitor share. */
#ifndef DP_MONITOR_H
#define DP_MONITOR_H

#include "agent.h"

struct process {
  long pid;
  /* The order in which the processes were found, and when, in ms from the job's start. */
  unsigned number;
  uint64_t found_ms, ended_ms;
  bool ended, has_slot, has_memory, forked;
  /* From the roster, if it is listed there; else from samples. */
  struct dp_process_slot slot_copy;
  struct dp_usage sampled;
  struct dp_memory now;
  /* The kernel's peak for it from before the watch began. */
  uint64_t earlier_peak;
  /* Its profile, once that has been mapped. */
  struct dp_profile *profile;
};

extern const struct monitor_config *config;
/* Opens one of the job's files for records, to be added to. */
void open_records(struct dp_out *out, const char *name);
const char *records_path(const char *name);

/* ---- profiles.c */

/* Makes the file in which the processes keep their profiles. It must be there before the program starts. */
void profiles_create(struct dp_process_table *process_table);
/* NULL unless the process shares one. */
struct dp_profile *profile_of(struct process *process, const struct dp_process_slot *slot);
/* Writes the profile of a process that has ended, or that the monitor is leaving. */
void profile_finalize(struct process *process);

/* ---- external_snapshots.c: snapshots of the first process, for when it takes none itself */

/* Takes one if the process has grown enough to earn it; with `now`, if it has grown at all. */
void external_snapshot_if_due(struct process *first, bool now);
/* Leaves the higher of the snapshots from inside and outside. */
void external_snapshot_keep_higher(const struct process *first);

/* ---- timeline.c */

struct sample {
  uint64_t ms;
  struct dp_usage usage;
  /* Whether `usage` is of one process that has the hooks' code in it. */
  bool with_hooks, has_heap;
  uint64_t heap;
};
void timeline_start(uint64_t started_ns);
/* Whether the next sample will end a point. */
bool timeline_is_due(uint64_t ms);
void timeline_add(const struct sample *sample);
/* Writes out the point that is under way, and then a record of this type for the moment. */
void timeline_mark(const char *type, uint64_t ms);
/* True when it is time to say which stacks have changed; `timeline_sample_stacks` is then called for each process. */
bool timeline_begin_stack_sample(uint64_t ms, bool now);
void timeline_sample_stacks(const struct process *process);

#endif
