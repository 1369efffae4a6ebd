/* This process's place in the job's roster. Without a roster, its figures are kept in a place of its own. */
#include <sys/mman.h>

#include "hooks.h"

static struct dp_region mapped;
static struct dp_member unlisted;
static uint64_t image, started_ns, waited_ns;

static struct dp_roster *roster(void) { return mapped.base; }

bool dp_member_is_listed(void) { return dp_session.peak.member != &unlisted; }

static void take_place(struct dp_member *member) {
  member->own.all = member->own.shared = member->heap = member->snapshot_rss = 0;
  /* What was unknown of an earlier image stays unknown of the process. */
  member->flags &= DP_HEAP_UNKNOWN;
  member->image = image;
  if (dp_member_is_listed()) dp_read_command(0, member->command);
  started_ns = dp_now_ns();
  waited_ns = 0;
}

static struct dp_member *find_place(void) {
  struct dp_member *member = roster() ? dp_roster_join(roster(), DP_SYS(getpid, 0)) : NULL;
  return dp_session.peak.member = member ? member : &unlisted;
}

bool dp_member_join(const char *roster_path) {
  struct dp_roster *opened = *roster_path ? dp_roster_open(roster_path, false) : NULL;
  if (opened) {
    dp_region_replace(&mapped, opened, DP_ROSTER_BYTES);
    /* The kernel gives each image 16 random bytes. They seed its stack guard, so only their checksum is kept. */
    const void *random = (const void *)dp_auxv(DP_AT_RANDOM);
    image = (uint64_t)1 << 32 | (random ? dp_crc32(0, random, 16) : (uint32_t)dp_now_ns());
  }
  struct dp_member *member = find_place();
  if (opened && member->image == image) return false;
  take_place(member);
  return true;
}

void dp_member_join_after_fork(void) {
  unsigned inherited = dp_session.peak.member->flags & DP_HEAP_UNKNOWN;
  take_place(find_place());
  dp_member_set(inherited);
}

void dp_member_set(unsigned flag) { dp_session.peak.member->flags |= flag; }

void dp_member_own(size_t all, size_t shared) {
  __atomic_add_fetch(&dp_session.peak.member->own.all, all, __ATOMIC_RELAXED);
  __atomic_add_fetch(&dp_session.peak.member->own.shared, shared, __ATOMIC_RELAXED);
}

struct dp_profile *dp_member_map_profile(void) {
  if (!dp_member_is_listed()) return NULL;
  struct dp_profile *profile = dp_roster_profile(roster(), dp_session.peak.member);
  if (!profile) return NULL;
  DP_SYS(madvise, profile, DP_PROFILE_BYTES, MADV_REMOVE); /* what an earlier image has left */
  DP_SYS(mprotect, profile, DP_PROFILE_BYTES, PROT_NONE);
  return profile;
}

void dp_member_move_heap(ptrdiff_t change) {
  __atomic_add_fetch(&dp_session.peak.member->heap, (uint64_t)(int64_t)change, __ATOMIC_RELAXED);
  if (change < 0 || !roster() || !roster()->crowded) return;
  uint64_t total = 0;
  for (uint32_t i = 0; i < roster()->used; i++) {
    const struct dp_member *member = &roster()->members[i];
    int64_t heap = (int64_t)member->heap;
    if (heap > 0 && !(member->flags & (DP_FINISHED | DP_REPLACED))) total += (uint64_t)heap;
  }
  if (total > roster()->peak_heap) roster()->peak_heap = total;
}

void dp_member_ask(bool always) {
  if (!roster() || !roster()->crowded) return;
  uint64_t begun = dp_now_ns();
  if (!always && waited_ns > 200000000 + (begun - started_ns) / 10) return;
  dp_roster_ask(roster());
  waited_ns += dp_now_ns() - begun;
}
