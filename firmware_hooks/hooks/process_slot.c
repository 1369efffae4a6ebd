/* This process's slot in the job's process table. Without a table, its figures are kept in a private slot. */
#include "../common/reading_requests.h"
#include "hooks.h"

static struct dp_region mapped;
static struct dp_process_slot private_slot;
static uint64_t image;
/* The bytes of addresses that the hooks have mapped. A forked child inherits them. */
static size_t mapped_bytes;

#define FROM_THE_LINKER __attribute__((visibility("hidden")))
extern const char __ehdr_start[] FROM_THE_LINKER, __bss_start[] FROM_THE_LINKER, _end[] FROM_THE_LINKER;

/* Returns the bytes of addresses that the hooks' library spans. Hooks that are linked in are part of the program. */
static size_t library_bytes(void) {
#ifdef DP_PRELOAD
  return (size_t)(_end - __ehdr_start + 4095) & ~(size_t)4095;
#else
  return 0;
#endif
}

/* Returns the bytes of that library's variables. */
static size_t library_data_bytes(void) {
#ifdef DP_PRELOAD
  return (size_t)(_end - __bss_start);
#else
  return 0;
#endif
}

static struct dp_process_table *table(void) { return mapped.base; }

struct dp_process_table *dp_slot_table(void) { return table(); }

bool dp_slot_is_shared(void) { return dp_session.peak.slot != &private_slot; }

static void reset_slot(struct dp_process_slot *slot) {
  slot->overhead.total = slot->overhead.shared = slot->heap = slot->snapshot_rss = 0;
  /* What was unknown of an earlier image stays unknown of the process. */
  slot->flags &= DP_HEAP_UNKNOWN;
  slot->image = image;
  slot->own_addresses = library_bytes() + mapped_bytes;
  if (dp_slot_is_shared()) dp_read_command(0, slot->command);
  dp_readings_reset();
  dp_refusals_reset();
}

static struct dp_process_slot *find_slot(void) {
  struct dp_process_slot *slot = table() ? dp_process_table_claim_slot(table(), DP_SYS(getpid, 0)) : NULL;
  return dp_session.peak.slot = slot ? slot : &private_slot;
}

bool dp_slot_claim(const char *table_path) {
  struct dp_process_table *opened = *table_path ? dp_process_table_open(table_path, false) : NULL;
  if (opened) {
    dp_region_replace(&mapped, opened, DP_PROCESS_TABLE_BYTES);
    /* The kernel gives each image 16 random bytes. They seed its stack guard, so only their checksum is kept. */
    const void *random = (const void *)dp_auxv(DP_AT_RANDOM);
    image = (uint64_t)1 << 32 | (random ? dp_crc32(0, random, 16) : (uint32_t)dp_now_ns());
  }
  struct dp_process_slot *slot = find_slot();
  if (opened && slot->image == image) return false;
  reset_slot(slot);
  return true;
}

void dp_slot_claim_after_fork(void) {
  unsigned inherited = dp_session.peak.slot->flags & DP_HEAP_UNKNOWN;
  reset_slot(find_slot());
  dp_slot_set_flags(inherited);
}

void dp_slot_set_flags(unsigned flag) { dp_session.peak.slot->flags |= flag; }

void dp_slot_add_overhead(ptrdiff_t total, size_t shared) {
  __atomic_add_fetch(&dp_session.peak.slot->overhead.total, (uint64_t)(int64_t)total, __ATOMIC_RELAXED);
  __atomic_add_fetch(&dp_session.peak.slot->overhead.shared, shared, __ATOMIC_RELAXED);
}

size_t dp_slot_own_data_bytes(void) {
  return library_data_bytes() + mapped_bytes - mapped.size - (size_t)dp_session.peak.slot->overhead.shared;
}

void dp_slot_change_addresses(ptrdiff_t change) {
  size_t now = __atomic_add_fetch(&mapped_bytes, (size_t)change, __ATOMIC_RELAXED);
  if (dp_session.peak.slot) dp_session.peak.slot->own_addresses = library_bytes() + now;
}

struct dp_profile *dp_slot_map_profile(size_t size) {
  return dp_slot_is_shared() ? dp_process_table_map_profile(table(), dp_session.peak.slot, size) : NULL;
}

void dp_slot_change_heap(ptrdiff_t change) {
  __atomic_add_fetch(&dp_session.peak.slot->heap, (uint64_t)(int64_t)change, __ATOMIC_RELAXED);
  if (change < 0 || !table() || !table()->has_several_processes) return;
  uint64_t total = 0;
  for (uint32_t i = 0; i < table()->used; i++) {
    const struct dp_process_slot *slot = &table()->slots[i];
    int64_t heap = (int64_t)slot->heap;
    if (heap > 0 && !(slot->flags & (DP_FINISHED | DP_REPLACED))) total += (uint64_t)heap;
  }
  if (total > table()->peak_heap) table()->peak_heap = total;
}
