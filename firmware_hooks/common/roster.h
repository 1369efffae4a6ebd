/* The roster: a small file that all the processes of a job map, and the agent's monitor too. Each process with
 * hooks keeps its own peaks there, where they outlast it. It also asks the monitor, through it, to read all the
 * processes together before it gives memory back. It has one layout on every architecture. */
#ifndef DP_ROSTER_H
#define DP_ROSTER_H

#include "procfs.h"
#include "profile.h"

#define DP_ROSTER_BYTES 32768
#define DP_COMMAND_BYTES 64
#define DP_PROFILES_NAME "devprof-profiles"

/* The peaks of a process or a job, without the hooks' table. `rss` and `swap` are from the moment at which their
 * sum was highest. `anonymous` includes swap. */
struct dp_usage {
  uint64_t rss, swap, anonymous, shared, page_tables;
};
void dp_usage_raise(struct dp_usage *peaks, const struct dp_usage *now);
/* The resident bytes of the hooks' tables. The `shared` part of them is the profile, and the rest is anonymous. */
struct dp_own {
  uint64_t all, shared;
};
struct dp_usage dp_usage_of(const struct dp_memory *memory, struct dp_own own);
void dp_usage_offer(struct dp_usage *peaks, const struct dp_memory *memory, struct dp_own own);
/* Takes the kernel's own peak instead, if that is higher by more than its error. */
void dp_usage_allow_for(struct dp_usage *peaks, uint64_t high_water);

enum {
  DP_FINISHED = 1,       /* it reached its end, so its peaks are exact */
  DP_REPLACED = 2,       /* it has called exec, and no hooks have loaded since */
  DP_HEAP_UNKNOWN = 4,   /* its heap is not followed */
  DP_SHARES_PROFILE = 8, /* its profile lies where the monitor can read it */
};

struct dp_member {
  /* 0 for a free place. */
  int32_t pid;
  uint32_t flags;
  /* Differs with each exec. */
  uint64_t image;
  /* `heap` is off by up to 64 KiB for each shard of the table; `peak_heap` is exact. */
  uint64_t heap, peak_heap;
  struct dp_own own;
  /* The RSS of the snapshot that has been taken from the inside, or by tracing. */
  uint64_t snapshot_rss;
  struct dp_usage peaks;
  char command[DP_COMMAND_BYTES];
};

struct dp_roster {
  /* Futexes: how many readings have been asked for, and up to which the monitor has taken. */
  int32_t asked, taken;
  /* Whether the job has several processes, and the monitor is there to read them. */
  int32_t crowded, closed;
  /* No place from this one on has been used. */
  uint32_t used;
  /* The program has ended, and its parent is about to. */
  int32_t ending;
  uint64_t peak_heap;
  /* The path of the monitor's file of profiles, which has one for each place. */
  char profiles[40];
  struct dp_member members[];
};
#define DP_MOST_MEMBERS ((DP_ROSTER_BYTES - sizeof(struct dp_roster)) / sizeof(struct dp_member))

/* NULL if it cannot be mapped. */
struct dp_roster *dp_roster_open(const char *path, bool create);
/* The place of this process, which it may have from before an exec. NULL if there is no room. */
struct dp_member *dp_roster_join(struct dp_roster *roster, long pid);
/* Maps a member's profile from the file of them. NULL if that fails. */
struct dp_profile *dp_roster_profile(const struct dp_roster *roster, const struct dp_member *member);
/* Returns once the monitor has read all the processes, or at once if there is only this one. */
void dp_roster_ask(struct dp_roster *roster);
void dp_read_command(long pid, char command[DP_COMMAND_BYTES]);

void dp_futex_wait(int32_t *word, int32_t value, long milliseconds);
void dp_futex_wake(int32_t *word);

#endif
