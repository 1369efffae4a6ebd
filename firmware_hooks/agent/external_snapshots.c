/* Snapshots that the monitor takes from outside the process. The hooks take theirs before memory is given back, which a
 * program that is killed never does. So the monitor takes one whenever the first process has grown, and has a recent
 * one whatever happens. */
#include "total.h"

static struct dp_peak peak;
static struct dp_process_slot slot_copy;
/* The RSS at the last snapshot, by the kernel's rough count; when one was last tried; and what all have taken. */
static uint64_t rough_best, tried_ns, spent_ns;
/* The last snapshot came after much growth, and may have caught it half done. */
static bool may_be_early;

/* Returns whether a snapshot is due. The more the process has grown the sooner, so that a short run is not disturbed,
 * and a long one by under 1% of its time. */
static bool is_snapshot_due(uint64_t rss, uint64_t best, uint64_t now_ns) {
  if (!peak.started_ns) peak.started_ns = tried_ns = now_ns;
  uint64_t growth = rss - best, waited_ns = now_ns - tried_ns;
  if (growth > best / 4 && growth > 6u << 20) return true;
  if (growth > best / 16 && waited_ns > 200 * MS) return true;
  if (growth > best / 256 && waited_ns > 200 * MS && may_be_early) return true;
  return growth > best / 256 && waited_ns > 500 * MS && spent_ns < (now_ns - peak.started_ns) / 128;
}

static void forget_earlier_image(const struct process *first) {
  if (first->slot_copy.image != slot_copy.image) peak.best = rough_best = 0;
  slot_copy = first->slot_copy;
}

void external_snapshot_if_due(struct process *first, bool now) {
  forget_earlier_image(first);
  uint64_t begun = dp_now_ns(), best = slot_copy.snapshot_rss > rough_best ? slot_copy.snapshot_rss : rough_best;
  if (!first->has_memory || first->forked || (slot_copy.flags & DP_FINISHED)) return;
  if (!now && (first->now.rss <= best || !is_snapshot_due(first->now.rss, best, begun))) return;
  if (!peak.path[0]) dp_append(peak.path, sizeof peak.path, records_path("outside"));
  peak.pid = first->thread;
  peak.page_size = dp_auxv(DP_AT_PAGESZ);
  peak.slot = &slot_copy;
  peak.profile = slot_copy.flags & DP_REPLACED ? NULL : profile_of(first, NULL);
  if (peak.profile) __atomic_store_n(&peak.profile->paused, 1, __ATOMIC_SEQ_CST);
  /* A change of the tables that had already begun spoils the first try. */
  bool saved = dp_peak_save(&peak);
  if (!saved && peak.profile && first->now.rss > peak.best) saved = dp_peak_save(&peak);
  if (peak.profile) {
    __atomic_store_n(&peak.profile->paused, 0, __ATOMIC_SEQ_CST);
    dp_futex_wake(&peak.profile->paused);
  }
  may_be_early = first->now.rss > best + best / 16;
  if (first->now.rss > best) rough_best = saved ? first->now.rss : best + (first->now.rss - best) / 2;
  tried_ns = dp_now_ns();
  spent_ns += tried_ns - begun;
}

void external_snapshot_keep_higher(const struct process *first) {
  forget_earlier_image(first);
  /* One that reached its end has had its true peak read from the inside. */
  uint64_t margin = slot_copy.flags & DP_FINISHED ? slot_copy.snapshot_rss / 64 : 0;
  if (peak.best > slot_copy.snapshot_rss + margin)
    DP_SYS(renameat, AT_FDCWD, peak.path, AT_FDCWD, records_path("peak"));
}
