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

/* Addresses have 48 bits, and those of blocks end in three zeros. The rest of each word holds part of the size. */
struct entry {
  uint64_t key : 45, size_low : 19;
  uint64_t site : 48, size_high : 11, phase : 2, flags : 3;
};
/* A block of this size or more has its real size in `huge`. */
#define HUGE_SIZE ((1u << 30) - 1)

static struct {
  uint64_t key;
  size_t size;
} huge[64];
static int huge_lock;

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
static size_t window_peak, overall_peak;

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

/* The place in `huge` that has `key`, which is 0 for a free one; it then gets `new_key`. */
static __attribute__((noinline)) size_t *huge_size(uint64_t key, uint64_t new_key) {
  size_t *size = NULL;
  dp_lock(&huge_lock);
  for (size_t i = 0; !size && i < sizeof huge / sizeof *huge; i++) {
    if (huge[i].key != key) continue;
    huge[i].key = new_key;
    size = &huge[i].size;
  }
  dp_unlock(&huge_lock);
  return size;
}

static inline size_t size_of(const struct entry *entry) {
  size_t size = (size_t)entry->size_high << 19 | entry->size_low;
  return __builtin_expect(size == HUGE_SIZE, 0) ? *huge_size(entry->key, entry->key) : size;
}

/* The same, for an entry that is about to go. */
static inline size_t take_size(const struct entry *entry) {
  size_t size = size_of(entry);
  if (__builtin_expect(size >= HUGE_SIZE, 0)) huge_size(entry->key, 0);
  return size;
}

static inline struct dp_block unpack(const struct entry *entry, size_t size) {
  return (struct dp_block){(uintptr_t)entry->key << 3, (uintptr_t)entry->site, size, entry->phase, entry->flags};
}

/* It rises with the hash for any number of slots, so entries keep their order when a table grows. */
static inline size_t home_slot(size_t slots, uint64_t key) {
  uintptr_t hash = (uintptr_t)key * (uintptr_t)(0x9e3779b97f4a7c15u >> (64 - 8 * sizeof hash));
  return (size_t)((uint64_t)(uint32_t)(hash >> (8 * sizeof hash - 32)) * (uint32_t)slots >> 32);
}

static inline size_t next_slot(size_t slots, size_t i) { return i + 1 == slots ? 0 : i + 1; }

/* The slot that holds `key`, or the empty one where it belongs. */
static inline struct entry *find_slot(struct entry *table, size_t slots, uint64_t key) {
  size_t i = home_slot(slots, key);
  while (table[i].key && table[i].key != key) i = next_slot(slots, i);
  return &table[i];
}

static size_t grown_slots(size_t slots) {
  if (slots < DENSE_FROM) return slots ? slots * 2 : 512;
  return (slots + slots / 5) & ~(size_t)255;
}

/* The new table fills from its start while the old one is given back, so the two are never resident together. */
static __attribute__((noinline)) bool grow(struct shard *shard) {
  size_t slots = grown_slots(shard->slots);
  struct entry *old = shard->table.base, *table = dp_map(slots * sizeof *table);
  if (!table) return false;
  DP_SYS(madvise, table, slots * sizeof *table, MADV_NOHUGEPAGE);
  __atomic_add_fetch(&dp_session.peak.member->own, (slots - shard->slots) * sizeof *table, __ATOMIC_RELAXED);
  for (size_t i = 0; i < shard->slots; i++) {
    if (old[i].key) *find_slot(table, slots, old[i].key) = old[i];
    if ((i + 1) % SLOTS_IN_A_PIECE == 0)
      DP_SYS(madvise, old + i + 1 - SLOTS_IN_A_PIECE, SLOTS_IN_A_PIECE * sizeof *old, MADV_DONTNEED);
  }
  dp_region_replace(&shard->table, table, slots * sizeof *table);
  shard->slots = slots;
  shard->limit = slots >= DENSE_FROM ? slots / 256 * 215 : slots == 512 ? 256 : slots / 4;
  return true;
}

static __attribute__((noinline)) void borrow(struct shard *needy, size_t size) {
  unsigned count = lock_all();
  size_t pooled = 0, lenders = 0;
  for (unsigned i = 0; i < count; i++) {
    pooled += shards[i].credit;
    lenders += &shards[i] != needy && shards[i].credit;
  }
  if (pooled < size) window_peak += size - pooled;
  if (window_peak > dp_session.peak.member->peak_heap) dp_session.peak.member->peak_heap = window_peak;
  /* Share out what is left, or two busy threads would take it from each other at every call. */
  size_t left = pooled > size ? pooled - size : 0, share = left / (lenders + 1);
  for (unsigned i = 0; i < count; i++)
    if (shards[i].credit) shards[i].credit = share;
  needy->credit = left - share * lenders;
  unlock_all(count);
}

static __attribute__((noinline)) void report_drift(struct shard *shard) {
  dp_member_move_heap(shard->drift);
  shard->drift = 0;
}

static __attribute__((noinline)) bool make_room(struct shard *shard, uint64_t key, size_t size) {
  if (shard->used >= shard->limit && !grow(shard)) return false;
  if (size < HUGE_SIZE) return true;
  size_t *place = huge_size(0, key);
  if (place) *place = size;
  return place != NULL;
}

/* A block was freed behind our back, from a signal handler. */
static __attribute__((noinline)) void drop_stale(struct shard *shard, const struct entry *slot) {
  size_t size = take_size(slot);
  shard->credit += size;
  shard->drift -= (ptrdiff_t)size;
  shard->used--;
}

bool dp_blocks_add(uintptr_t address, size_t size, uintptr_t site, unsigned phase, unsigned flags) {
  struct shard *shard = shard_for(address);
  uint64_t key = key_of(address);
  lock_shard(shard);
  if (__builtin_expect(shard->used >= shard->limit || size >= HUGE_SIZE, 0) && !make_room(shard, key, size)) {
    dp_unlock(&shard->lock);
    return false;
  }
  struct entry *slot = find_slot(shard->table.base, shard->slots, key);
  if (__builtin_expect(slot->key != 0, 0)) drop_stale(shard, slot);
  shard->used++;
  size_t packed = dp_min(size, HUGE_SIZE);
  *slot = (struct entry){key, packed, site, packed >> 19, phase > DP_PHASE_INIT ? DP_PHASE_MAIN : phase, flags};
  shard->count++;
  shard->requested += size;
  shard->dropped -= dp_min(shard->dropped, size);
  if (__builtin_expect((shard->drift += (ptrdiff_t)size) >= TRIM_BYTES, 0)) report_drift(shard);
  bool covered = shard->credit >= size;
  if (covered) shard->credit -= size;
  dp_unlock(&shard->lock);
  if (!covered) borrow(shard, size);
  return true;
}

/* Closes the gap by moving later entries back, so that the table needs no tombstones. */
static inline void erase(struct shard *shard, struct entry *slot) {
  struct entry *table = shard->table.base;
  size_t slots = shard->slots, gap = (size_t)(slot - table);
  for (size_t i = next_slot(slots, gap); table[i].key; i = next_slot(slots, i)) {
    /* In unsigned distances back from i, which also order rightly across the table's end. */
    if (i - home_slot(slots, table[i].key) < i - gap) continue;
    table[gap] = table[i];
    gap = i;
  }
  table[gap] = (struct entry){0};
  shard->used--;
}

bool dp_blocks_remove(uintptr_t address, struct dp_block *removed) {
  struct shard *shard = shard_for(address);
  uint64_t key = key_of(address);
  lock_shard(shard);
  struct entry *slot = shard->slots ? find_slot(shard->table.base, shard->slots, key) : NULL;
  bool known = slot && slot->key;
  size_t size = known ? size_of(slot) : 0;
  if (__builtin_expect((shard->dropped += size) >= TRIM_BYTES, 0)) {
    shard->dropped = 0;
    dp_unlock(&shard->lock);
    dp_watch_rss(); /* while the block is still in the table */
    lock_shard(shard);
    slot = find_slot(shard->table.base, shard->slots, key);
    known = slot->key != 0;
    size = known ? take_size(slot) : 0; /* a huge block always comes this way */
  }
  if (known) {
    *removed = unpack(slot, size);
    shard->credit += size;
    erase(shard, slot);
    if (__builtin_expect((shard->drift -= (ptrdiff_t)size) <= -TRIM_BYTES, 0)) report_drift(shard);
  }
  dp_unlock(&shard->lock);
  return known;
}

void dp_blocks_mark(struct dp_heap *heap) {
  unsigned count = lock_all();
  if (window_peak > overall_peak) overall_peak = window_peak;
  *heap = (struct dp_heap){.window_peak = window_peak, .peak = overall_peak};
  for (unsigned i = 0; i < count; i++) {
    window_peak -= shards[i].credit;
    shards[i].credit = 0;
    heap->count += shards[i].count;
    heap->requested += shards[i].requested;
  }
  heap->live = window_peak;
  unlock_all(count);
}

void dp_blocks_visit(void (*visit)(const struct dp_block *, void *), void *context) {
  unsigned count = lock_all();
  for (unsigned i = 0; i < count; i++) {
    const struct entry *table = shards[i].table.base;
    for (size_t slot = 0; slot < shards[i].slots; slot++) {
      if (!table[slot].key) continue;
      struct dp_block block = unpack(&table[slot], size_of(&table[slot]));
      visit(&block, context);
    }
  }
  unlock_all(count);
}

void dp_blocks_start_afresh(void) {
  for (struct shard *shard = shards; shard < shards + SHARDS; shard++) {
    if (shard->table.base) dp_region_replace(&shard->table, NULL, 0);
    *shard = (struct shard){.table = shard->table};
  }
  for (size_t i = 0; i < sizeof huge / sizeof *huge; i++) huge[i].key = 0;
  pool_lock = huge_lock = 0;
  window_peak = overall_peak = 0;
}
