/* What the parts of the monitor share. */
#ifndef DP_MONITOR_H
#define DP_MONITOR_H

#include "agent.h"
#include "endings.h"
#include "limits.h"

/* A process of the job, as the monitor knows it. */
struct process {
  long pid;
  /* The order in which the processes were found, and when, in ms from the job's start. */
  unsigned number;
  uint64_t found_ms, ended_ms;
  bool ended, has_slot, has_memory, forked;
  /* A copy of its slot in the process table; if it has none, this is filled from samples. */
  struct dp_process_slot slot_copy;
  struct dp_usage sampled;
  struct dp_memory now;
  /* The kernel's peak for it from before the watch began. */
  uint64_t earlier_peak;
  /* Its profile, once that has been mapped. */
  struct dp_profile *profile;
  struct process_limits limits;
};

extern const struct monitor_config *config;
/* Opens one of the job's files for records, to be added to. */
void open_records(struct dp_out *out, const char *name);
/* Returns the path of one of those files, valid until the next call. */
const char *records_path(const char *name);

/* ---- profiles.c */

/* Makes the file in which the processes keep their profiles. It must be there before the program starts. */
void profiles_create(struct dp_process_table *process_table);
/* Returns the profile that a process shares, or NULL. Given its slot, it maps the profile if need be. */
struct dp_profile *profile_of(struct process *process, const struct dp_process_slot *slot);
/* Writes the profile of a process that has ended, or that the monitor is leaving. */
void profile_finalize(struct process *process);

/* ---- external_snapshots.c: snapshots of the first process, for when it takes none itself */

/* Takes a snapshot if the process has grown enough to make one due; with `now`, if it has grown at all. */
void external_snapshot_if_due(struct process *first, bool now);
/* Keeps the higher of the hooks' snapshot and the monitor's, as the job's snapshot. */
void external_snapshot_keep_higher(const struct process *first);

/* ---- timeline.c */

/* The job's memory at one moment. */
struct sample {
  uint64_t ms;
  struct dp_usage usage;
  /* Whether `usage` is of one process that has the hooks' code in it. */
  bool with_hooks, has_heap;
  uint64_t heap;
  /* The address space of the process that has the most. */
  uint64_t addresses;
};
void timeline_start(uint64_t started_ns);
/* Returns whether the next sample will end a point. */
bool timeline_is_due(uint64_t ms);
void timeline_add(const struct sample *sample);
/* Writes out the point that is under way, and then a record of this type for the moment. */
void timeline_mark(const char *type, uint64_t ms);
/* Begins a per-stack sample if one is due, or with `now`, and returns whether it has. */
bool timeline_begin_stack_sample(uint64_t ms, bool now);
/* Adds the stacks of one process that have changed most to the sample that has begun. */
void timeline_sample_stacks(const struct process *process);

#endif
