/* What the parts of the monitor share. */
#ifndef DP_MONITOR_H
#define DP_MONITOR_H

#include "agent.h"
#include "endings.h"
#include "limits.h"

/* The snapshots that the monitor has taken of one image of a process. */
struct external_snapshots {
  /* The RSS of the best; RSS then by the kernel's rough count; and when one was last tried. */
  uint64_t image, best, rough_best, tried_ns;
  /* How long the last one took, and RSS at the last sample. */
  uint64_t cost_ns, last_rss;
  /* The last came after much growth, and may have caught it half done. */
  bool may_be_early;
};

/* A process of the job, as the monitor knows it. */
struct process {
  /* `thread` is one whose files in /proc show its memory. */
  long pid, thread, parent, threads;
  /* The order in which the processes were found, and when, in ms from the job's start. */
  unsigned number;
  uint64_t found_ms, ended_ms;
  /* How often it has been sampled since it last had hooks. */
  unsigned samples_unwatched;
  bool ended, has_slot, has_memory, forked, is_running;
  /* Whether it was there before the watch began. */
  bool is_from_before;
  /* Its minor faults, and those of the children that it has reaped; its writes, and their KiB but to disks. */
  uint64_t faults, children_faults, writes, written;
  /* Its RSS in KiB when its faults were counted, and when its mappings were last read. */
  long rss_at_faults, read_rss;
  /* The most anonymous memory that it can share with its parent, and its peak as far as the job's total has it. */
  uint64_t inherited, counted_peak;
  /* Its anonymous memory when its mappings were last read: by those, and by the kernel's running count. */
  uint64_t read_anonymous, counted_anonymous;
  /* A copy of its slot in the process table; if it has none, this is filled from samples. */
  struct dp_process_slot slot_copy;
  struct dp_usage sampled;
  struct dp_memory now;
  /* The kernel's peak for it from before the watch began. */
  uint64_t earlier_peak;
  /* Its profile, once that has been mapped. */
  struct dp_profile *profile;
  struct process_limits limits;
  struct external_snapshots snapshots;
  /* What it had when the job's total was highest, and its `counted_peak` when that was last looked at. */
  struct dp_usage at_job_peak;
  uint64_t noted_peak;
};

/* Returns whether hooks or a tracer keep the process's peaks. */
static inline bool is_watched_from_inside(const struct process *process) {
  return process->has_slot && !(process->slot_copy.flags & DP_REPLACED);
}

static inline uint64_t total_of(const struct dp_usage *usage) { return usage->rss + usage->swap; }

/* Opens one of the job's files for records, to be added to. */
void open_records(struct dp_out *out, const char *name);
/* Returns the path of one of those files, valid until the next call. */
const char *records_path(const char *name);

/* ---- processes.c */

#define MAX_PROCESSES 512
extern struct process processes[MAX_PROCESSES];
extern size_t process_count;
#define FOR_EACH_PROCESS(name) for (struct process *name = processes; name < processes + process_count; name++)

/* What is known of the job's processes as a whole. */
extern struct watch {
  uint64_t started_ns, ms;
  /* The peaks of several processes together. */
  struct dp_usage peaks;
  /* The highest RSS of any one process, the hooks included. */
  uint64_t largest;
  unsigned found, running;
  /* How many pids the kernel gave out between the last two samples. */
  long new_pids;
  /* These two change whenever a process has a page fault, or runs. */
  uint64_t fault_mark, activity;
  /* All the page faults so far, and those that processes have made between their last sample and their end. */
  uint64_t faults, unseen_faults;
  bool heap_unknown;
  /* More processes ran at once than the list holds. */
  bool overrun;
  /* What the last sample found: a process without hooks that is new or growing; one that has ended. */
  bool needs_quick_samples, has_lost_a_process;
  /* The monitor has sent the job a signal. */
  bool is_stopping;
} watch;

/* Finds the job's new processes, and samples all that have not ended. */
void processes_sample(void);
/* Notes that the mappings of all the processes have just been read, and whether that reading can be used. */
void processes_note_read(bool is_sound);
/* Notes the resources that an orphan had used when the monitor reaped it. */
void processes_note_orphan(const long usage[DP_RUSAGE_FIELDS]);
/* Returns whether every process that was sampled is as it was. One that has gone leaves its pages to the others. */
bool are_processes_unchanged(void);
/* Returns the job's live process of that pid, or NULL. */
struct process *process_of(long pid);
/* Returns whether a process is the monitor, the supervisor or the tracer. */
bool is_devprofs(long pid);
/* Returns whether a process is or was the job's, though it may not have been found yet. */
bool belongs_to_job(long pid);
/* Notes what each process has, if the job's total has just been at a new peak. */
void processes_note_job_peak(bool is_new_peak);
/* Writes a record for each process. */
void processes_write(struct dp_out *out);
void write_usage(struct dp_out *out, const struct dp_usage *usage);

/* The threads that are running or ready to, and the pid that the kernel gave out last. Each is 0 if it does not say. */
struct load {
  long running, last_pid;
};
struct load read_load(void);

/* ---- profiles.c */

/* Makes the file in which the processes keep their profiles. It must be there before the program starts. */
void profiles_create(struct dp_process_table *process_table);
/* Returns the profile that a process shares, or NULL. Given its slot, it maps the profile if need be. */
struct dp_profile *profile_of(struct process *process, const struct dp_process_slot *slot);
/* Writes the profile of a process that has ended, or that the monitor is leaving. */
void profile_finalize(struct process *process);

/* ---- external_snapshots.c: snapshots of a process, for when it takes none itself */

/* Takes a snapshot if the process has grown enough to make one due. With `now` it takes one in any case, and a last one
 * if the process keeps much that it has freed. */
void external_snapshot_if_due(struct process *process, bool now);

/* ---- kept_snapshots.c */

/* Returns the path of a process's snapshot, valid until the next call. `stem` is "peak" for the hooks' and "outside"
 * for the monitor's. */
const char *snapshot_path(const struct process *process, const char *stem, const char *suffix);
/* Keeps the higher of the hooks' snapshot and the monitor's, and any last one, of a process whose figures are final. */
void snapshots_finalize(struct process *process);
/* Returns the KiB that the snapshots of running processes take in their file system. */
long snapshots_size(void);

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
  /* The likely total, and the most that it can be. */
  uint64_t total, most;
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
