/* Snapshots that the monitor takes from outside the process. The hooks take theirs before memory is given back, which a
 * program that is killed never does. So the monitor takes one whenever a process has grown, and has a recent
 * one whatever happens. */
#include "total.h"

/* What all the snapshots have taken. */
static uint64_t spent_ns;

/* Returns whether a snapshot is due. The more the process has grown the sooner, so that a short run is not disturbed,
 * and a long one by under 1% of its time. */
static bool is_snapshot_due(struct external_snapshots *taken, uint64_t rss, uint64_t best, uint64_t now_ns) {
  if (!taken->tried_ns) taken->tried_ns = now_ns;
  uint64_t growth = rss - best, waited_ns = now_ns - taken->tried_ns;
  if (growth > best / 4 && growth > 6u << 20) return true;
  /* While it goes on growing, each snapshot is soon outdated. */
  if (rss > taken->last_rss && waited_ns < 32 * taken->cost_ns) return false;
  if (growth > best / 16 && waited_ns > 200 * MS) return true;
  if (growth > best / 256 && waited_ns > 200 * MS && taken->may_be_early) return true;
  return growth > best / 256 && waited_ns > 500 * MS && spent_ns < (now_ns - watch.started_ns) / 128;
}

/* Takes a snapshot, and keeps it at `path` if its RSS is above `best`. Returns that RSS, or 0 if it is not kept. */
static uint64_t take_snapshot(struct process *process, struct dp_profile *profile, const char *path, uint64_t best) {
  static struct dp_peak peak;
  peak = (struct dp_peak){.pid = process->thread, .profile = profile, .slot = &process->slot_copy, .best = best};
  peak.page_size = dp_auxv(DP_AT_PAGESZ);
  dp_append(peak.path, sizeof peak.path, path);
  if (profile) __atomic_store_n(&profile->paused, 1, __ATOMIC_SEQ_CST);
  /* A change of the tables that had already begun spoils the first try. */
  bool saved = dp_peak_save(&peak) || (profile && process->now.rss > best && dp_peak_save(&peak));
  if (profile) {
    __atomic_store_n(&profile->paused, 0, __ATOMIC_SEQ_CST);
    dp_futex_wake(&profile->paused);
  }
  return saved ? peak.best : 0;
}

/* Returns whether a process is one to take snapshots of. In a large job, those that come late must be large too. */
static bool is_wanted(const struct process *process) {
  if (!process->has_memory || (process->slot_copy.flags & DP_FINISHED)) return false;
  if (!process->number) return !process->forked;
  /* A fork of a large process is large from its start, and most call exec at once. */
  if (process->forked && watch.ms < process->found_ms + 50) return false;
  return process->number <= DP_ALWAYS_WITH_SNAPSHOTS || process->now.rss >= DP_LEAST_FOR_SNAPSHOT;
}

void external_snapshot_if_due(struct process *process, bool now) {
  struct external_snapshots *taken = &process->snapshots;
  const struct dp_process_slot *slot = &process->slot_copy;
  if (taken->image != slot->image) *taken = (struct external_snapshots){slot->image, .tried_ns = taken->tried_ns};
  if (!is_wanted(process)) return;
  uint64_t begun = dp_now_ns(), rss = process->now.rss;
  uint64_t best = slot->snapshot_rss > taken->rough_best ? slot->snapshot_rss : taken->rough_best;
  bool is_due = now || (rss > best && is_snapshot_due(taken, rss, best, begun));
  taken->last_rss = rss;
  if (!is_due) return;
  struct dp_profile *profile = slot->flags & DP_REPLACED ? NULL : profile_of(process, NULL);
  uint64_t saved = 0;
  if (!dp_snapshot_would_tell_less(profile, rss))
    saved = take_snapshot(process, profile, snapshot_path(process, "outside", ""), taken->best);
  if (saved) taken->best = saved;
  if (now && profile && dp_keeps_freed_memory(profile, &process->now))
    take_snapshot(process, profile, snapshot_path(process, "outside", DP_LAST_SNAPSHOT), 0);
  taken->may_be_early = rss > best + best / 16;
  if (rss > best) taken->rough_best = saved ? rss : best + (rss - best) / 2;
  taken->tried_ns = dp_now_ns();
  taken->cost_ns = taken->tried_ns - begun;
  spent_ns += taken->cost_ns;
}
