/* Keeps this process's profile: its memory, its tree of frames and its per-stack counters. See ../common/profile.h. */
#include <sys/mman.h>

#include "unwind.h"

#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

#define UNIT sizeof(struct dp_frame_node)
/* New stacks of small blocks are kept whole while the profile is below this, plus 1/64 of the heap's peak. */
#define ROOM_FOR_ANY (1u << 20)
/* A monitor that holds the process for this long has been stopped or killed. */
#define MAX_WAITS 100

static struct dp_profile *no_profile;
struct dp_profile **dp_own_profile = &no_profile;
static struct dp_region pointer_page;

static struct dp_profile *profile;
static bool is_shared;
/* How much is usable at its start and at its end. The rest has no access, so that mlockall leaves it alone. */
static size_t low_bytes, high_bytes;
static uint32_t file_count;
/* What no stack may take: the last of the room is for counters without frames. */
#define SPARE_BYTES (128u << 10)
static size_t kept_back = SPARE_BYTES;

static bool commit(size_t *committed, size_t wanted) {
  size_t step = dp_session.peak.page_size;
  for (; *committed < wanted; *committed += step) {
    if (low_bytes + high_bytes + step + kept_back > DP_PROFILE_BYTES) return false;
    char *page = (char *)profile + (committed == &low_bytes ? low_bytes : DP_PROFILE_BYTES - high_bytes - step);
    if (DP_SYS(mprotect, page, step, PROT_READ | PROT_WRITE)) return false;
    dp_slot_add_overhead(step, is_shared ? step : 0);
    *(volatile char *)page = 0;
  }
  return true;
}

/* Allocates units for `bytes`. Returns the number of the first, or 0 if there is no room. */
static uint32_t take_units(size_t bytes) {
  uint32_t first = profile->units, count = (uint32_t)((bytes + UNIT - 1) / UNIT);
  if (!commit(&low_bytes, (first + count) * UNIT)) return 0;
  profile->units += count;
  return first;
}

static uint32_t add_node(uint32_t parent, unsigned file, uint64_t address) {
  uint32_t unit = take_units(UNIT);
  if (!unit) return 0;
  struct dp_frame_node *above = dp_node_at(profile, parent);
  *dp_node_at(profile, unit) = (struct dp_frame_node){address, file, parent, 0, parent ? above->child : 0};
  if (parent) above->child = unit;
  return unit;
}

static uint32_t child_of(uint32_t parent, unsigned file, uint64_t address) {
  if (!parent) return 0;
  for (uint32_t unit = dp_node_at(profile, parent)->child; unit; unit = dp_node_at(profile, unit)->sibling)
    if (dp_node_at(profile, unit)->file == file && dp_node_at(profile, unit)->address == address) return unit;
  return add_node(parent, file, address);
}

static uint32_t add_counter(uint32_t leaf, enum dp_kind kind, unsigned shard) {
  uint32_t number = profile->counters + 1;
  /* Two lie in a cache line, which threads in different shards would fight over. */
  bool skips = number % 2 == 0 && dp_counter_at(profile, number - 1)->shard != shard;
  if (!commit(&high_bytes, (number + skips) * sizeof(struct dp_stack_counter))) return 0;
  if (skips) *dp_counter_at(profile, number++) = (struct dp_stack_counter){0};
  *dp_counter_at(profile, number) =
      (struct dp_stack_counter){.leaf = leaf, .kind = (uint8_t)kind, .shard = (uint8_t)shard};
  __atomic_store_n(&profile->counters, number, __ATOMIC_RELEASE);
  return dp_node_at(profile, leaf)->child = number;
}

static uint32_t counter_below(uint32_t parent, uintptr_t caller, enum dp_kind kind, unsigned shard) {
  if (!parent) return 0;
  for (uint32_t unit = dp_node_at(profile, parent)->child; unit; unit = dp_node_at(profile, unit)->sibling) {
    const struct dp_frame_node *leaf = dp_node_at(profile, unit);
    if (leaf->file != DP_LEAF || !leaf->child) continue;
    const struct dp_stack_counter *counter = dp_counter_at(profile, leaf->child);
    if (counter->kind == kind && counter->shard == shard && !dp_counter_is_full(counter)) return leaf->child;
  }
  uint32_t leaf = add_node(parent, DP_LEAF, caller);
  return leaf ? add_counter(leaf, kind, shard) : 0;
}

/* Returns a node of file 0, which stands for the frames that were left out. Any function may come next, and children
 * are a list, so there are many such nodes: with one, an engine's start-up would spend most of its time going through
 * that list. */
static uint32_t root_for_cut_stack(uintptr_t outermost) { return child_of(profile->root, 0, outermost % 127); }

uint32_t dp_profile_counter(const uintptr_t *calls, unsigned count, bool cut, enum dp_kind kind, unsigned shard) {
  uint32_t unit = cut ? root_for_cut_stack(calls[count - 1]) : profile->root;
  for (unsigned i = count; i--;) {
    struct dp_image image;
    /* A return address lies after its call, and on ARM its low bit marks Thumb code. */
    uintptr_t call = (calls[i] & ~(uintptr_t)DP_THUMB_BIT) - 1;
    if (dp_image_at(call, &image)) unit = child_of(unit, image.file->number, calls[i] - image.bias);
  }
  return counter_below(unit, count ? calls[0] : 0, kind, shard);
}

uint32_t dp_profile_spare_counter(enum dp_kind kind, unsigned shard) {
  profile->shortened = true;
  kept_back = 0;
  uint32_t number = counter_below(profile->root, 0, kind, shard);
  kept_back = SPARE_BYTES;
  return number;
}

uintptr_t dp_counter_caller(uint32_t number) {
  return number ? (uintptr_t)dp_node_at(profile, dp_counter_at(profile, number)->leaf)->address : 0;
}

bool dp_profile_has_room(void) {
  size_t used = low_bytes + high_bytes;
  return used < ROOM_FOR_ANY + profile->peak / 64 && used < DP_PROFILE_BYTES / 4 * 3;
}

const struct dp_file *dp_profile_file(const char *path, const char *build_id) {
  struct dp_file *file;
  for (uint32_t unit = profile->last_file; unit; unit = file->earlier) {
    file = (struct dp_file *)dp_node_at(profile, unit);
    if (dp_same(file->path, path) && dp_same(file->build_id, build_id)) return file;
  }
  uint32_t unit = file_count + 1 < DP_LEAF ? take_units(sizeof *file + dp_length(path) + 1) : 0;
  if (!unit) return NULL;
  file = (struct dp_file *)dp_node_at(profile, unit);
  file->number = ++file_count;
  file->earlier = profile->last_file;
  dp_copy(file->build_id, build_id, sizeof file->build_id);
  dp_copy(file->path, path, dp_length(path) + 1);
  __atomic_store_n(&profile->last_file, unit, __ATOMIC_RELEASE);
  return file;
}

/* Makes the page that points at the profile. A child that is forked without the C library's handlers finds this page
 * empty, and leaves the profile alone. */
static bool make_pointer_page(void) {
  if (!pointer_page.base && !dp_region_reserve(&pointer_page, sizeof profile)) return false;
  DP_SYS(madvise, pointer_page.base, pointer_page.size, MADV_WIPEONFORK);
  dp_own_profile = pointer_page.base;
  return true;
}

bool dp_profile_start(void) {
  *dp_own_profile = NULL;
  if (profile) {
    DP_SYS(munmap, profile, DP_PROFILE_BYTES);
    dp_slot_change_addresses(-(ptrdiff_t)DP_PROFILE_BYTES);
  }
  profile = dp_slot_map_profile();
  is_shared = profile != NULL;
  if (!is_shared) profile = dp_map_as(DP_PROFILE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!profile) return false;
  dp_slot_change_addresses(DP_PROFILE_BYTES);
  DP_SYS(madvise, profile, DP_PROFILE_BYTES, MADV_NOHUGEPAGE);
  low_bytes = high_bytes = file_count = 0;
  if (!commit(&low_bytes, sizeof *profile) || !make_pointer_page()) return false;
  *profile = (struct dp_profile){.address = (uintptr_t)profile, .units = (sizeof *profile + UNIT - 1) / UNIT};
  profile->root = add_node(0, 0, 0);
  *dp_own_profile = dp_session.peak.profile = profile;
  dp_publish_phase();
  if (!dp_stacks_start()) return false;
  if (is_shared) dp_slot_set_flags(DP_SHARES_PROFILE);
  return true;
}

bool dp_wait_for_monitor(void) {
  if (!*dp_own_profile) return false;
  uint64_t begun = dp_now_ns();
  for (int waits = 0; profile->paused; waits++) {
    if (waits == MAX_WAITS) profile->paused = 0;
    dp_futex_wait(&profile->paused, 1, 100);
  }
  dp_session.lost_ns += dp_now_ns() - begun;
  return true;
}
