/* The table of live blocks.
 *
 * Blocks are sharded by the malloc arena that they lie in, so threads rarely share a lock. One
 * shared total would undo that, so the peak is kept through credit instead: a free gives its shard
 * credit, an allocation spends it, and live = peak - all credit. Only an allocation that finds too
 * little credit locks every shard, and raises the peak by what is missing after pooling the rest.
 *
 * A large shard takes at most 23 bytes for each block: entries have 16, and it is 70% to 84% full.
 */
#include <sys/mman.h>

#include "hooks.h"

#define SHARDS 16
#define ARENA_NUMBERS 256
#define ARENA_SHIFT (sizeof(void *) == 8 ? 26 : 20)
/* glibc gives memory back to the kernel only when at least this much has come free. */
#define TRIM_BYTES 65536

/* Tables below this many slots stay sparse, for speed. */
#define DENSE_FROM 8192
#define SLOTS_IN_A_PIECE 4096

struct shard {
  int lock;
  size_t slots, limit, used, credit;
  /* Bytes freed and not allocated again since RSS was last checked. */
  size_t dropped;
  /* By how much its blocks have grown since the job was last told. */
  ptrdiff_t drift;
  uint64_t count, requested;
  struct dp_region table;
} __attribute__((aligned(128)));

static struct shard shards[SHARDS];
static struct shard *shard_of_arena[ARENA_NUMBERS];
static unsigned arenas_seen;
/* Guards arenas_seen and both peaks; taken before any shard's lock. */
static int pool_lock;
static size_t window_peak;

extern char __libc_single_threaded __attribute__((weak, visibility("default")));

static inline bool threaded(void) { return !&__libc_single_threaded || !__libc_single_threaded; }

static inline void lock_shard(struct shard *shard) {
  if (threaded()) dp_lock(&shard->lock);
}

static __attribute__((noinline)) struct shard *assign_shard(size_t arena) {
  dp_lock(&pool_lock);
  if (!shard_of_arena[arena])
    __atomic_store_n(&shard_of_arena[arena], &shards[arenas_seen++ % SHARDS], __ATOMIC_RELAXED);
  struct shard *shard = shard_of_arena[arena];
  dp_unlock(&pool_lock);
  return shard;
}

static inline struct shard *shard_for(uintptr_t address) {
  size_t arena = (address >> ARENA_SHIFT) % ARENA_NUMBERS;
  struct shard *shard = __atomic_load_n(&shard_of_arena[arena], __ATOMIC_RELAXED);
  return shard ? shard : assign_shard(arena);
}

unsigned dp_shard_of(uintptr_t address) { return (unsigned)(shard_for(address) - shards); }

static unsigned lock_all(void) {
  dp_lock(&pool_lock);
  unsigned count = (unsigned)dp_min(arenas_seen, SHARDS);
  for (unsigned i = 0; i < count; i++) lock_shard(&shards[i]);
  return count;
}

static void unlock_all(unsigned count) {
  for (unsigned i = 0; i < count; i++) dp_unlock(&shards[i].lock);
  dp_unlock(&pool_lock);
}

static inline uint64_t key_of(uintptr_t address) { return (uint64_t)(address >> 3) & (((uint64_t)1 << 45) - 1); }

static inline struct dp_block unpack(const struct dp_block_entry *entry) {
  return (struct dp_block){(uintptr_t)entry->key << 3, (size_t)entry->size, entry->counter, entry->phase,
                           entry->tagged, entry->sampled, entry->number};
}

/* Returns what an entry adds to its counter. */
static inline uint64_t amount_of(const struct dp_block_entry *entry) {
  return (__builtin_expect(entry->sampled, 0) ? entry->number * DP_BLOCK : DP_BLOCK) + entry->size;
}

/* Adds to a counter, and returns it. Each store leaves the profile consistent, for a kill may come after any. */
static inline const struct dp_stack_counter *change_counter(uint32_t number, uint64_t by) {
  struct dp_profile *profile = dp_session.peak.profile;
  struct dp_stack_counter *counter = dp_counter_at(profile, number);
  if (counter->epoch != profile->epoch) {
    counter->at_peak = counter->now;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    counter->epoch = profile->epoch;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
  }
  __atomic_store_n(&counter->now, counter->now + by, __ATOMIC_RELAXED);
  return counter;
}

/* Returns the slot at which the search for a key starts. It rises with the hash for any number of slots, so entries
 * keep their order when a table grows. */
static inline size_t home_slot(size_t slots, uint64_t key) {
  uintptr_t hash = (uintptr_t)key * (uintptr_t)(0x9e3779b97f4a7c15u >> (64 - 8 * sizeof hash));
  return (size_t)((uint64_t)(uint32_t)(hash >> (8 * sizeof hash - 32)) * (uint32_t)slots >> 32);
}

static inline size_t next_slot(size_t slots, size_t i) { return i + 1 == slots ? 0 : i + 1; }

/* Returns the slot that holds `key`, or the empty one where it belongs. */
static inline struct dp_block_entry *find_slot(struct dp_block_entry *table, size_t slots, uint64_t key) {
  size_t i = home_slot(slots, key);
  while (table[i].key && table[i].key != key) i = next_slot(slots, i);
  return &table[i];
}

static size_t grown_slots(size_t slots) {
  if (slots < DENSE_FROM) return slots ? slots * 2 : 512;
  return (slots + slots / 5) & ~(size_t)255;
}

/* Moves a shard to a larger table. The new table fills from its start while the old one is given back, so the two are
 * never resident together. */
static __attribute__((noinline)) bool grow(struct shard *shard) {
  if (dp_session.has_no_table) return false;
  size_t slots = grown_slots(shard->slots);
  struct dp_block_entry *old = shard->table.base, *table = dp_map_small_pages(slots * sizeof *table);
  if (!table) return false;
  dp_slot_add_overhead((slots - shard->slots) * sizeof *table, 0);
  for (size_t i = 0; i < shard->slots; i++) {
    if (old[i].key) *find_slot(table, slots, old[i].key) = old[i];
    if ((i + 1) % SLOTS_IN_A_PIECE == 0)
      DP_SYS(madvise, old + i + 1 - SLOTS_IN_A_PIECE, SLOTS_IN_A_PIECE * sizeof *old, MADV_DONTNEED);
  }
  shard->table.role = DP_BLOCK_TABLE;
  dp_region_replace(&shard->table, table, slots * sizeof *table);
  shard->slots = slots;
  shard->limit = slots >= DENSE_FROM ? slots / 256 * 215 : slots == 512 ? 256 : slots / 4;
  return true;
}

static __attribute__((noinline)) void report_drift(struct shard *shard) {
  dp_slot_change_heap(shard->drift);
  shard->drift = 0;
}

/* Drops the entry of a block that was freed unseen, from a signal handler. */
static __attribute__((noinline)) void drop_stale(struct shard *shard, const struct dp_block_entry *slot) {
  change_counter(slot->counter, -amount_of(slot));
  shard->credit += (size_t)slot->size;
  shard->drift -= (ptrdiff_t)slot->size;
  shard->used--;
}

static __attribute__((noinline)) void note_sample(const struct dp_block *block) {
  struct dp_stack_counter *counter = dp_counter_at(dp_session.peak.profile, block->counter);
  while (block->size > (size_t)1 << counter->sample_bits) counter->sample_bits++;
}

static inline bool insert(struct shard *shard, const struct dp_block *block) {
  uint64_t key = key_of(block->address);
  size_t size = block->size;
  if (__builtin_expect(shard->used >= shard->limit, 0) && !grow(shard)) return false;
  struct dp_block_entry *slot = find_slot(shard->table.base, shard->slots, key);
  if (__builtin_expect(slot->key != 0, 0)) drop_stale(shard, slot);
  shard->used++;
  unsigned phase = block->phase > DP_PHASE_INIT ? DP_PHASE_MAIN : block->phase;
  *slot = (struct dp_block_entry){key, phase, block->tagged, block->sampled, block->number, size, block->counter};
  if (__builtin_expect(block->sampled, 0)) note_sample(block);
  if (__builtin_expect(dp_counter_is_full(change_counter(block->counter, amount_of(slot))), 0))
    __atomic_store_n(&dp_session.has_full_counter, true, __ATOMIC_RELAXED);
  shard->count++;
  shard->requested += size;
  shard->dropped -= dp_min(shard->dropped, size);
  if (__builtin_expect((shard->drift += (ptrdiff_t)size) >= TRIM_BYTES, 0)) report_drift(shard);
  return true;
}

static void raise_peak(size_t by) {
  struct dp_profile *profile = dp_session.peak.profile;
  window_peak += by;
  if (window_peak <= profile->peak) return;
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  profile->epoch++;
  profile->peak = window_peak;
  if (window_peak > dp_session.peak.slot->peak_heap) dp_session.peak.slot->peak_heap = window_peak;
}

/* Pools the shards' credit to pay for `size` bytes, and raises the peak by what is missing. The first `count` shards
 * are locked. */
static void borrow(struct shard *needy, size_t size, unsigned count) {
  size_t pooled = 0, lenders = 0;
  for (unsigned i = 0; i < count; i++) {
    pooled += shards[i].credit;
    lenders += &shards[i] != needy && shards[i].credit;
  }
  if (pooled < size) raise_peak(size - pooled);
  /* Share out what is left, or two busy threads would take it from each other at every call. */
  size_t left = pooled > size ? pooled - size : 0, share = left / (lenders + 1);
  for (unsigned i = 0; i < count; i++)
    if (shards[i].credit) shards[i].credit = share;
  needy->credit = left - share * lenders;
}

/* Adds a block for which its shard has too little credit. Every shard is locked, so that the counters at a new peak add
 * up to it. */
static __attribute__((noinline)) bool add_on_loan(struct shard *shard, const struct dp_block *block) {
  if ((uint64_t)block->size / (DP_BLOCK / 2)) return false; /* too large for a counter */
  unsigned count = lock_all();
  bool added = insert(shard, block);
  if (added) borrow(shard, block->size, count);
  unlock_all(count);
  return added;
}

bool dp_blocks_add(const struct dp_block *block) {
  struct shard *shard = shard_for(block->address);
  lock_shard(shard);
  if (shard->credit < block->size) {
    dp_unlock(&shard->lock);
    return add_on_loan(shard, block);
  }
  bool added = insert(shard, block);
  if (added) shard->credit -= block->size;
  dp_unlock(&shard->lock);
  return added;
}

/* Erases an entry, and closes the gap by moving later entries back, so that the table needs no tombstones. */
static inline void erase(struct shard *shard, struct dp_block_entry *slot) {
  struct dp_block_entry *table = shard->table.base;
  size_t slots = shard->slots, gap = (size_t)(slot - table);
  for (size_t i = next_slot(slots, gap); table[i].key; i = next_slot(slots, i)) {
    /* In unsigned distances back from i, which also order rightly across the table's end. */
    if (i - home_slot(slots, table[i].key) < i - gap) continue;
    table[gap] = table[i];
    gap = i;
  }
  table[gap] = (struct dp_block_entry){0};
  shard->used--;
}

bool dp_blocks_remove(uintptr_t address, struct dp_block *removed) {
  struct shard *shard = shard_for(address);
  uint64_t key = key_of(address);
  lock_shard(shard);
  struct dp_block_entry *slot = shard->slots ? find_slot(shard->table.base, shard->slots, key) : NULL;
  bool known = slot && slot->key;
  size_t size = known ? (size_t)slot->size : 0;
  if (__builtin_expect((shard->dropped += size) >= TRIM_BYTES, 0)) {
    shard->dropped = 0;
    dp_unlock(&shard->lock);
    dp_watch_rss(size); /* while the block is still in the table */
    lock_shard(shard);
    slot = shard->slots ? find_slot(shard->table.base, shard->slots, key) : NULL;
    known = slot && slot->key;
    size = known ? (size_t)slot->size : 0;
  }
  if (known) {
    *removed = unpack(slot);
    change_counter(slot->counter, -amount_of(slot));
    shard->credit += size;
    erase(shard, slot);
    if (__builtin_expect((shard->drift -= (ptrdiff_t)size) <= -TRIM_BYTES, 0)) report_drift(shard);
  }
  dp_unlock(&shard->lock);
  return known;
}

/* Copies the block at an address, and with `forgets_model` then takes its model from it. */
static bool look_up(uintptr_t address, struct dp_block *found, bool forgets_model) {
  struct shard *shard = __atomic_load_n(&shard_of_arena[(address >> ARENA_SHIFT) % ARENA_NUMBERS], __ATOMIC_RELAXED);
  if (!shard) return false;
  lock_shard(shard);
  struct dp_block_entry *slot = shard->slots ? find_slot(shard->table.base, shard->slots, key_of(address)) : NULL;
  bool known = slot && slot->key;
  if (known) *found = unpack(slot);
  if (known && forgets_model && !slot->sampled) slot->number = 0;
  dp_unlock(&shard->lock);
  return known;
}

bool dp_blocks_find(uintptr_t address, struct dp_block *found) { return look_up(address, found, false); }

void dp_blocks_forget_model(uintptr_t address) { look_up(address, &(struct dp_block){0}, true); }

void dp_blocks_mark(struct dp_heap *heap) {
  unsigned count = lock_all();
  *heap = (struct dp_heap){.window_peak = window_peak, .peak = dp_session.peak.profile->peak};
  for (unsigned i = 0; i < count; i++) {
    window_peak -= shards[i].credit;
    shards[i].credit = 0;
    heap->count += shards[i].count;
    heap->requested += shards[i].requested;
  }
  heap->live = window_peak;
  unlock_all(count);
}

void dp_blocks_freeze(bool frozen) {
  static unsigned count;
  if (frozen)
    count = lock_all();
  else
    unlock_all(count);
}

void dp_blocks_visit(void (*visit)(const struct dp_block *, void *), void *context) {
  unsigned count = lock_all();
  for (unsigned i = 0; i < count; i++) {
    const struct dp_block_entry *table = shards[i].table.base;
    for (size_t slot = 0; slot < shards[i].slots; slot++) {
      if (!table[slot].key) continue;
      struct dp_block block = unpack(&table[slot]);
      visit(&block, context);
    }
  }
  unlock_all(count);
}

size_t dp_blocks_table_bytes(void) {
  size_t slots = 0;
  for (const struct shard *shard = shards; shard < shards + SHARDS; shard++)
    slots += __atomic_load_n(&shard->slots, __ATOMIC_RELAXED);
  return slots * sizeof(struct dp_block_entry);
}

size_t dp_blocks_give_up(void) {
  unsigned count = lock_all();
  size_t bytes = dp_blocks_table_bytes();
  dp_session.has_no_table = true;
  for (struct shard *shard = shards; shard < shards + count; shard++) {
    dp_region_replace(&shard->table, NULL, 0);
    shard->slots = shard->limit = shard->used = 0;
  }
  unlock_all(count);
  return bytes;
}

void dp_blocks_reset(void) {
  for (struct shard *shard = shards; shard < shards + SHARDS; shard++) {
    if (shard->table.base) dp_region_replace(&shard->table, NULL, 0);
    *shard = (struct shard){.table = shard->table};
  }
  pool_lock = 0;
  window_peak = 0;
}
