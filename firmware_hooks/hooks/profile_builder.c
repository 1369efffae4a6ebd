/* Keeps this process's profile: its memory, its tree of frames and its per-stack counters. See ../common/profile.h. */
#include <sys/mman.h>

#include "python.h"

#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

#define UNIT sizeof(struct dp_frame_node)
/* New stacks of small blocks are kept whole while the profile is below this, plus 1/64 of the heap's peak. */
#define ROOM_FOR_ANY (1u << 20)
#define EIGHTH (DP_PROFILE_BYTES / 8)
/* A monitor that holds the process for this long has been stopped or killed. */
#define MAX_WAITS 100
/* The profile's mapping grows by at least this much. */
#define MAPPING_STEP (32u << 10)
/* The end of the mapping is kept for counters without frames, and for the stack of a refused allocation: by then there
 * may be no addresses left to grow into. */
#define SPARE_BYTES (16u << 10)
/* So many of a node's newest children are searched in its list. A library's start-up code can have thousands. */
#define LISTED_CHILDREN 16

static int32_t *no_pause;
int32_t **dp_own_pause = &no_pause;
/* `header_page` is a second mapping of a shared profile's first page. */
static struct dp_region pointer_page, header_page, mapping;

static struct dp_profile *profile;
static bool is_shared, may_use_spare, shortened;
static uint32_t counter_count;
/* The profile's size, for those who hold no lock. */
static size_t used_bytes;
/* The units of older children, by child_key. Its table is made for the first of them. */
static struct dp_lookup older_children;

static size_t mapping_step(void) {
  return dp_session.peak.page_size > MAPPING_STEP ? dp_session.peak.page_size : MAPPING_STEP;
}

/* Enlarges the profile's mapping. The shards are locked meanwhile, since it may move. */
static bool grow_mapping(void) {
  size_t size = mapping.size + mapping_step();
  if (size > DP_PROFILE_BYTES) return false;
  dp_blocks_freeze(true);
  long base = DP_SYS(mremap, profile, mapping.size, size, MREMAP_MAYMOVE);
  if (!dp_failed(base)) {
    dp_session.peak.profile = profile = (struct dp_profile *)base;
    dp_region_moved(&mapping, profile, size);
  }
  dp_blocks_freeze(false);
  return !dp_failed(base);
}

static void add_resident_page(void) {
  size_t page = dp_session.peak.page_size;
  dp_slot_add_overhead(page, is_shared ? page : 0);
}

/* Adds a sheet to the profile, which may move. Returns its offset in bytes, or 0 if there is no room. */
static uint32_t add_sheet(void) {
  uint32_t start = profile->size;
  size_t end = start + DP_SHEET_BYTES;
  bool fits_in_spare = (may_use_spare || dp_thread.was_refused) && end <= mapping.size;
  if (end + SPARE_BYTES > mapping.size && !grow_mapping() && !fits_in_spare) return 0;
  if (start % dp_session.peak.page_size == 0) add_resident_page();
  *((volatile char *)profile + start) = 0;
  profile->size = (uint32_t)end;
  __atomic_store_n(&used_bytes, end, __ATOMIC_RELAXED);
  return start;
}

/* Allocates units for `bytes`, in one sheet. Returns the number of the first, or 0 if there is no room. */
static uint32_t take_units(size_t bytes) {
  uint32_t first = profile->units, count = (uint32_t)((bytes + UNIT - 1) / UNIT);
  uint32_t left_in_sheet = -first % (uint32_t)(DP_SHEET_BYTES / UNIT);
  if (count > left_in_sheet && !(first = add_sheet() / UNIT)) return 0;
  profile->units = first + count;
  return first;
}

static uint64_t child_key(uint32_t parent, unsigned file, uint64_t address) {
  uint64_t hash = (address + ((uint64_t)file << 48)) * 0x9e3779b97f4a7c15u;
  return (hash ^ hash >> 32 ^ parent) | (uint64_t)1 << 63;
}

/* Enters the child that a new one has pushed beyond LISTED_CHILDREN. Without memory for that, it may be made twice. */
static void note_older_child(uint32_t parent) {
  uint32_t unit = dp_node_at(profile, parent)->child;
  for (unsigned i = 0; unit && i < LISTED_CHILDREN; i++) unit = dp_node_at(profile, unit)->sibling;
  const struct dp_frame_node *node = dp_node_at(profile, unit);
  if (unit && (older_children.table || dp_lookup_start(&older_children)))
    dp_lookup_put(&older_children, child_key(parent, node->file, node->address), unit);
}

static uint32_t add_node(uint32_t parent, unsigned file, uint64_t address) {
  uint32_t unit = take_units(UNIT);
  if (!unit) return 0;
  struct dp_frame_node *above = dp_node_at(profile, parent);
  *dp_node_at(profile, unit) = (struct dp_frame_node){address, file, parent, 0, parent ? above->child : 0};
  if (!parent) return unit;
  above->child = unit;
  note_older_child(parent);
  return unit;
}

static bool is_node(uint32_t unit, uint32_t parent, unsigned file, uint64_t address) {
  const struct dp_frame_node *node = dp_node_at(profile, unit);
  return unit && node->address == address && node->file == file && node->parent == parent;
}

uint32_t dp_profile_child(uint32_t parent, unsigned file, uint64_t address) {
  if (!parent) return 0;
  uint32_t unit = dp_node_at(profile, parent)->child;
  for (unsigned i = 0; unit && i < LISTED_CHILDREN; i++, unit = dp_node_at(profile, unit)->sibling)
    if (is_node(unit, parent, file, address)) return unit;
  if (unit && older_children.table)
    unit = (uint32_t)dp_lookup_get(older_children.table, child_key(parent, file, address));
  return is_node(unit, parent, file, address) ? unit : add_node(parent, file, address);
}

static uint32_t add_counter(uint32_t leaf, enum dp_kind kind, unsigned shard) {
  uint32_t last = profile->counters, number = last + 1;
  /* Two lie in a cache line, which threads in different shards would fight over. */
  if (last && number % 2 && dp_counter_at(profile, last)->shard != shard)
    *dp_counter_at(profile, number++) = (struct dp_stack_counter){0};
  if (!last || number % DP_COUNTERS_IN_A_SHEET == 0) {
    uint32_t sheet = add_sheet() / DP_SHEET_BYTES;
    if (!sheet) return 0;
    profile->counter_sheets[sheet / 8] |= (uint8_t)(1 << sheet % 8);
    number = sheet * DP_COUNTERS_IN_A_SHEET;
  }
  *dp_counter_at(profile, number) =
      (struct dp_stack_counter){.leaf = leaf, .kind = (uint8_t)kind, .shard = (uint8_t)shard};
  __atomic_store_n(&profile->counters, number, __ATOMIC_RELEASE);
  counter_count++;
  return dp_node_at(profile, leaf)->child = number;
}

uint32_t dp_profile_counter(uint32_t parent, uintptr_t caller, enum dp_kind kind, unsigned shard) {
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

/* A node of file 0 stands for the frames that were left out. Any function may come next, so there are many such
 * nodes, each with few children. */
uint32_t dp_profile_root(uintptr_t cut_at) {
  return cut_at ? dp_profile_child(profile->root, 0, cut_at % 127) : profile->root;
}

uint32_t dp_profile_call(uint32_t parent, uintptr_t caller) {
  struct dp_image image;
  /* A return address lies after its call, and on ARM its low bit marks Thumb code. */
  if (!dp_image_at((caller & ~(uintptr_t)DP_THUMB_BIT) - 1, &image)) return parent;
  return dp_profile_child(parent, dp_profile_file_at(image.file)->number, caller - image.bias);
}

uint32_t dp_profile_add_name(const char *text, uint32_t file) {
  uint32_t unit = take_units(sizeof(struct dp_name) + dp_length(text) + 1);
  if (!unit) return 0;
  struct dp_name *name = (struct dp_name *)dp_node_at(profile, unit);
  name->file = file;
  dp_copy(name->text, text, dp_length(text) + 1);
  return unit;
}

uint32_t dp_profile_spare_counter(enum dp_kind kind, unsigned shard) {
  profile->shortened = true;
  may_use_spare = true;
  uint32_t number = dp_profile_counter(profile->root, 0, kind, shard);
  may_use_spare = false;
  return number;
}

uintptr_t dp_counter_caller(uint32_t number) {
  return number ? (uintptr_t)dp_node_at(profile, dp_counter_at(profile, number)->leaf)->address : 0;
}

uint32_t dp_profile_counter_count(void) { return counter_count; }

/* The fuller the profile is, the larger a block must be. So no number of smaller ones takes the room of its stack. */
enum dp_stack_room dp_profile_room_for(size_t size) {
  size_t used = __atomic_load_n(&used_bytes, __ATOMIC_RELAXED);
  if (size < DP_LARGE_BLOCK) {
    if (used >= 3 * EIGHTH) return used < 4 * EIGHTH ? DP_SHORT_STACK : DP_NO_STACK;
    return used < ROOM_FOR_ANY + dp_session.peak.slot->peak_heap / 64 ? DP_WHOLE_STACK : DP_SHORT_STACK;
  }
  size_t whole_until = size < 256u << 10 ? 9 * EIGHTH / 2 : size < 4u << 20 ? 11 * EIGHTH / 2 : 7 * EIGHTH;
  return used < whole_until ? DP_WHOLE_STACK : used < whole_until + EIGHTH ? DP_SHORT_STACK : DP_NO_STACK;
}

void dp_profile_note_shortened(void) {
  if (__atomic_load_n(&shortened, __ATOMIC_RELAXED)) return;
  dp_session_lock();
  profile->shortened = shortened = true;
  dp_session_unlock();
}

const struct dp_file *dp_profile_file_at(uint32_t unit) { return (struct dp_file *)dp_node_at(profile, unit); }

uint32_t dp_profile_file(enum dp_file_list list, const char *path, const char *build_id) {
  struct dp_file *file;
  uint32_t last = profile->last_files[list], number = last ? dp_profile_file_at(last)->number + 1 : 1;
  for (uint32_t unit = last; unit; unit = file->earlier) {
    file = (struct dp_file *)dp_node_at(profile, unit);
    if (dp_same(file->path, path) && dp_same(file->build_id, build_id)) return unit;
  }
  if (number >= (list == DP_DEVICES ? UINT8_MAX : DP_MODEL_FRAME)) return 0;
  uint32_t unit = take_units(sizeof *file + dp_length(path) + 1);
  if (!unit) return 0;
  file = (struct dp_file *)dp_node_at(profile, unit);
  file->number = number;
  file->earlier = last;
  dp_copy(file->build_id, build_id, dp_min(dp_length(build_id) + 1, sizeof file->build_id));
  dp_copy(file->path, path, dp_length(path) + 1);
  __atomic_store_n(&profile->last_files[list], unit, __ATOMIC_RELEASE);
  return unit;
}

/* Makes the page that points at `paused`. A child that is forked without the C library's handlers finds this page
 * empty, and leaves the profile alone. */
static bool make_pointer_page(void) {
  if (!pointer_page.base && !dp_region_reserve(&pointer_page, sizeof *dp_own_pause)) return false;
  DP_SYS(madvise, pointer_page.base, pointer_page.size, MADV_WIPEONFORK);
  dp_own_pause = pointer_page.base;
  return true;
}

/* Gives back the pages that the profile of an earlier image has left in the monitor's file. */
static void remove_earlier_profile(const struct dp_profile *header) {
  size_t size = dp_min(header->size, DP_PROFILE_BYTES);
  struct dp_profile *earlier = size ? dp_slot_map_profile(size) : NULL;
  if (!earlier) return;
  DP_SYS(madvise, earlier, size, MADV_REMOVE);
  DP_SYS(munmap, earlier, size);
}

/* Maps an empty profile, in the monitor's file if that can be had. Returns its `paused`, or NULL. */
static int32_t *map_profile(void) {
  static int32_t never_paused;
  size_t page = dp_session.peak.page_size;
  struct dp_profile *header = dp_slot_map_profile(page);
  dp_region_replace(&header_page, header, header ? page : 0);
  if (header) remove_earlier_profile(header);
  profile = header ? dp_slot_map_profile(mapping_step()) : NULL;
  is_shared = profile != NULL;
  if (!is_shared) profile = dp_map(mapping_step());
  dp_region_replace(&mapping, profile, profile ? mapping_step() : 0);
  if (!profile) return NULL;
  DP_SYS(madvise, profile, mapping.size, MADV_NOHUGEPAGE);
  add_resident_page();
  if (!is_shared) return &never_paused;
  add_resident_page(); /* RSS counts the header in both mappings */
  return &header->paused;
}

bool dp_profile_start(void) {
  *dp_own_pause = NULL;
  int32_t *paused = map_profile();
  if (!paused || !make_pointer_page()) return false;
  used_bytes = counter_count = shortened = 0;
  if (older_children.table) dp_region_replace(&older_children.region, NULL, 0);
  older_children.table = 0;
  *profile = (struct dp_profile){.size = DP_SHEET_BYTES, .units = (sizeof *profile + UNIT - 1) / UNIT};
  profile->root = add_node(0, 0, 0);
  profile->has_python = dp_has_python();
  dp_session.peak.profile = profile;
  *dp_own_pause = paused;
  dp_publish_phase();
  if (!dp_stacks_start()) return false;
  if (is_shared) dp_slot_set_flags(DP_SHARES_PROFILE);
  return true;
}

bool dp_wait_for_monitor(void) {
  int32_t *paused = *dp_own_pause;
  if (!paused) return false;
  uint64_t begun = dp_now_ns();
  for (int waits = 0; __atomic_load_n(paused, __ATOMIC_RELAXED); waits++) {
    if (waits == MAX_WAITS) *paused = 0;
    dp_futex_wait(paused, 1, 100);
  }
  dp_session.lost_ns += dp_now_ns() - begun;
  return true;
}
