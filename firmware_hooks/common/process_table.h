/* The process table: a small file that all the processes of a job map, and the agent's monitor too. Each process with
 * hooks keeps its own peaks in a slot there, where they outlast it. It also asks the monitor, through the table, to
 * read all the processes together before it gives memory back. It has one layout on every architecture. */
#ifndef DP_PROCESS_TABLE_H
#define DP_PROCESS_TABLE_H

#include "procfs.h"
#include "profile.h"

#define DP_PROCESS_TABLE_BYTES 49152
#define DP_COMMAND_BYTES 64
/* After so many processes, only those with so much RSS have snapshots. A script may start thousands of small ones. */
#define DP_ALWAYS_WITH_SNAPSHOTS 32
#define DP_LEAST_FOR_SNAPSHOT (4u << 20)

/* The names of the process table in the job's folder for records, and of the monitor's file of profiles. */
#define DP_PROCESS_TABLE_NAME "roster"
#define DP_PROFILES_NAME "devprof-profiles"
/* The name of the hooks' library. */
#define DP_HOOKS_NAME "devprof-hooks.so"
/* How the paths of the hooks' own files end in smaps. Their pages are no part of a job. The host has the same list. */
#define DP_HOOKS_PATH_ENDINGS {"/" DP_HOOKS_NAME, "/out/" DP_PROCESS_TABLE_NAME, DP_PROFILES_NAME " (deleted)"}

/* The peak bytes of a process or a job, without the hooks' table. `rss` and `swap` are from the moment at which their
 * sum was highest. `anonymous` includes swap. */
struct dp_usage {
  uint64_t rss, swap, anonymous, shared, page_tables;
};
/* Raises each peak to the present figure, if that is higher. */
void dp_usage_raise(struct dp_usage *peaks, const struct dp_usage *now);
/* The resident bytes of the hooks' tables. The `shared` part of them is the profile, and the rest is anonymous. */
struct dp_overhead {
  uint64_t total, shared;
};
/* Returns a reading without the hooks' overhead. */
struct dp_usage dp_usage_of(const struct dp_memory *memory, struct dp_overhead overhead);
/* Raises the peaks to a reading, less the hooks' overhead. */
void dp_usage_update(struct dp_usage *peaks, const struct dp_memory *memory, struct dp_overhead overhead);
/* Raises the peaks to the kernel's high-water mark, if that is higher by more than its error. */
void dp_usage_apply_high_water(struct dp_usage *peaks, uint64_t high_water);

enum {
  DP_FINISHED = 1,       /* it reached its end, so its peaks are exact */
  DP_REPLACED = 2,       /* it has called exec, or its hooks stopped at a fork, and none have loaded since */
  DP_HEAP_UNKNOWN = 4,   /* its heap is not followed */
  DP_SHARES_PROFILE = 8, /* its profile lies where the monitor can read it */
};

/* The allocations that a process has been refused. Those of an `absurd` size are counted apart, and are `largest` only
 * while there is no other. Probes are not counted, though the first step of one may have had a record. */
struct dp_refusals {
  struct dp_refusal largest, last;
  uint32_t needed, absurd, has_probed, unused;
};

/* One process's entry in the table. */
struct dp_process_slot {
  /* 0 for a free slot. */
  int32_t pid;
  uint32_t flags;
  /* Differs with each exec. */
  uint64_t image;
  /* `heap` is off by up to 64 KiB for each shard of the table of blocks; `peak_heap` is exact. */
  uint64_t heap, peak_heap;
  struct dp_overhead overhead;
  /* The RSS of the snapshot that has been taken from the inside, or by tracing. */
  uint64_t snapshot_rss;
  struct dp_usage peaks;
  /* The bytes of its address space that are the hooks': the preloaded library, and all their tables. */
  uint64_t own_addresses;
  struct dp_refusals refusals;
  char command[DP_COMMAND_BYTES];
};

struct dp_process_table {
  /* Futexes: how many readings have been requested, and up to which the monitor has done them. */
  int32_t readings_requested, readings_done;
  /* Whether the job has had several processes at once, and whether the monitor has stopped reading them. */
  int32_t has_several_processes, monitor_ended;
  /* No slot from this one on has been used. */
  uint32_t used;
  /* The program has ended, and its parent is about to. */
  int32_t program_ended;
  uint64_t peak_heap;
  /* The path of the monitor's file of profiles, which has one for each slot. */
  char profiles[28];
  /* The tracer's pid, or 0; and a futex with the thread that waits to be traced, or 0. */
  int32_t tracer, to_trace;
  /* How many processes and images after the first have started their hooks. */
  uint32_t later_starts;
  struct dp_process_slot slots[];
};
#define DP_MAX_PROCESS_SLOTS \
  ((DP_PROCESS_TABLE_BYTES - sizeof(struct dp_process_table)) / sizeof(struct dp_process_slot))

/* Maps the table's file, or returns NULL. */
struct dp_process_table *dp_process_table_open(const char *path, bool create);
/* Returns the slot of a process, which it may have from before an exec, or NULL if there is no room. */
struct dp_process_slot *dp_process_table_claim_slot(struct dp_process_table *table, long pid);
/* Maps the first `size` bytes of a slot's profile from the monitor's file of profiles, or returns NULL. */
struct dp_profile *dp_process_table_map_profile(const struct dp_process_table *table,
                                                const struct dp_process_slot *slot, size_t size);
/* Has the monitor read all the processes, and waits for that. Returns at once if the monitor has ended. */
void dp_process_table_request_reading(struct dp_process_table *table);
/* Reads the first word of a process's command line. Leaves `command` alone if there is none. */
void dp_read_command(long pid, char command[DP_COMMAND_BYTES]);

void dp_futex_wait(int32_t *word, int32_t value, long milliseconds);
void dp_futex_wake(int32_t *word);

#endif
