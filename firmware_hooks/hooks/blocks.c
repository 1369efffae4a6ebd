/* The table of live blocks.
 *
 * Blocks are sharded by the malloc arena that they lie in, so threads rarely share a lock. One
 * shared total would undo that, so the peak is kept through credit instead: a free gives its shard
 * credit, an allocation spends it, and live = peak - all credit. Only an allocation that finds too
 * little credit locks every shard, and raises the peak by what is missing after pooling the rest.
 *
 * A shard is a hash table with chains. Programs mostly allocate and free neighbours together, so neighbouring addresses
 * have neighbouring buckets, and entries are handed out in order: a large heap then costs few cache misses. A large
 * shard takes 21 to 23.3 bytes for each block: 20 for its entry, and one or two thirds of a bucket.
 */
#include "hooks.h"

#define SHARDS 16
#define ARENA_NUMBERS 256
#define ARENA_SHIFT (sizeof(void *) == 8 ? 26 : 20)
/* glibc gives memory back to the kernel only when at least this much has come free. */
#define TRIM_BYTES 65536

/* The blocks in so many bytes of addresses have their buckets in a row, one for each four words. */
#define ROW_BYTES 16384
#define BUCKET_SPAN (4 * sizeof(void *))
/* Tables with fewer buckets stay sparse, for speed. */
#define DENSE_FROM 16384

struct shard {
  int lock;
  /* Entries are numbered from 1. `issued` is the highest that has been used, and `free` the first of a chain. */
  uint32_t issued, free;
  /* The buckets are doubled once `issued` reaches this. */
  uint32_t limit;
  size_t credit;
  /* Bytes freed and not allocated again since RSS was last checked. */
  size_t dropped;
  /* By how much its blocks have grown since the job was last told. */
  ptrdiff_t drift;
  uint64_t count, requested;
  struct dp_region entries, buckets;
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
  if (threaded()) dp_lock(&pool_lock);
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

static inline struct dp_block_entry *entry_at(const struct shard *shard, uint32_t number) {
  return (struct dp_block_entry *)shard->entries.base + (number - 1);
}

static inline uint32_t *bucket_for(const struct shard *shard, uintptr_t address) {
  size_t count = shard->buckets.size / sizeof(uint32_t);
  size_t row = (size_t)((uint64_t)((uint32_t)(address / ROW_BYTES) * 0x9e3779b1u) * (uint32_t)count >> 32);
  return (uint32_t *)shard->buckets.base + ((row + address % ROW_BYTES / BUCKET_SPAN) & (count - 1));
}

/* Returns the link that holds the number of an address's entry, or NULL if it has none. */
static inline uint32_t *find_link(const struct shard *shard, uintptr_t address) {
  if (!shard->issued) return NULL;
  for (uint32_t *link = bucket_for(shard, address); *link; link = &entry_at(shard, *link)->next)
    if (entry_at(shard, *link)->key == key_of(address)) return link;
  return NULL;
}

/* Enlarges a part of the table, and makes its new pages resident, as they are counted. */
static bool enlarge(struct dp_region *region, size_t by) {
  size_t page = dp_session.peak.page_size, old_size = region->size, size = (old_size + by + page) & ~(page - 1);
  if (dp_session.has_no_table || !dp_region_enlarge(region, size)) return false;
  dp_slot_add_overhead((ptrdiff_t)(size - old_size), 0);
  for (size_t at = old_size; at < size; at += page) *((volatile char *)region->base + at) = 0;
  return true;
}

/* Doubles the buckets, while every entry is in use. */
static bool double_buckets(struct shard *shard) {
  if (!enlarge(&shard->buckets, shard->buckets.size ? shard->buckets.size - 1 : 0)) return false;
  uint32_t count = (uint32_t)(shard->buckets.size / sizeof count), *buckets = shard->buckets.base;
  for (uint32_t i = 0; i < count / 2; i++) buckets[i] = 0;
  for (uint32_t number = 1; number <= shard->issued; number++) {
    struct dp_block_entry *entry = entry_at(shard, number);
    uint32_t *bucket = bucket_for(shard, unpack(entry).address);
    entry->next = *bucket;
    *bucket = number;
  }
  shard->limit = count < DENSE_FROM ? count / 4 : 3 * count;
  return true;
}

/* Adds an entry to an empty chain of free ones. Returns false if there is no memory for it. */
static __attribute__((noinline)) bool issue_entry(struct shard *shard) {
  bool is_full = ((size_t)shard->issued + 1) * sizeof(struct dp_block_entry) > shard->entries.size;
  shard->entries.role = DP_BLOCK_TABLE;
  if (shard->issued >= shard->limit && !double_buckets(shard)) return false;
  if (is_full && !enlarge(&shard->entries, shard->entries.size / 32)) return false;
  shard->free = ++shard->issued;
  return true;
}

static __attribute__((noinline)) void report_drift(struct shard *shard) {
  dp_slot_change_heap(shard->drift);
  shard->drift = 0;
}

/* Takes a block off its counter, and frees its entry. */
static inline void erase(struct shard *shard, uint32_t *link) {
  uint32_t number = *link;
  struct dp_block_entry *entry = entry_at(shard, number);
  change_counter(entry->counter, -amount_of(entry));
  shard->credit += (size_t)entry->size;
  shard->drift -= (ptrdiff_t)entry->size;
  *link = entry->next;
  *entry = (struct dp_block_entry){.next = shard->free};
  shard->free = number;
}

static __attribute__((noinline)) void note_sample(const struct dp_block *block) {
  struct dp_stack_counter *counter = dp_counter_at(dp_session.peak.profile, block->counter);
  while (block->size > (size_t)1 << counter->sample_bits) counter->sample_bits++;
}

static inline bool insert(struct shard *shard, const struct dp_block *block) {
  size_t size = block->size;
  /* There is an entry already if a block was freed unseen, from a signal handler. */
  uint32_t *stale = find_link(shard, block->address);
  if (__builtin_expect(stale != NULL, 0)) erase(shard, stale);
  if (!shard->free && !issue_entry(shard)) return false;
  uint32_t number = shard->free, *bucket = bucket_for(shard, block->address);
  struct dp_block_entry *entry = entry_at(shard, number);
  shard->free = entry->next;
  unsigned phase = block->phase > DP_PHASE_INIT ? DP_PHASE_MAIN : block->phase;
  *entry = (struct dp_block_entry){key_of(block->address), phase, block->tagged, block->sampled, block->number,
                                   size, block->counter, *bucket};
  *bucket = number;
  if (__builtin_expect(block->sampled, 0)) note_sample(block);
  if (__builtin_expect(dp_counter_is_full(change_counter(block->counter, amount_of(entry))), 0))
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

bool dp_blocks_remove(uintptr_t address, struct dp_block *removed) {
  struct shard *shard = shard_for(address);
  lock_shard(shard);
  uint32_t *link = find_link(shard, address);
  size_t size = link ? (size_t)entry_at(shard, *link)->size : 0;
  if (__builtin_expect((shard->dropped += size) >= TRIM_BYTES, 0)) {
    shard->dropped = 0;
    dp_unlock(&shard->lock);
    dp_watch_rss(size); /* while the block is still in the table */
    lock_shard(shard);
    link = find_link(shard, address);
  }
  if (link) {
    *removed = unpack(entry_at(shard, *link));
    erase(shard, link);
    if (__builtin_expect(shard->drift <= -TRIM_BYTES, 0)) report_drift(shard);
  }
  dp_unlock(&shard->lock);
  return link != NULL;
}

/* Copies the block at an address, and with `forgets_model` then takes its model from it. */
static bool look_up(uintptr_t address, struct dp_block *found, bool forgets_model) {
  struct shard *shard = __atomic_load_n(&shard_of_arena[(address >> ARENA_SHIFT) % ARENA_NUMBERS], __ATOMIC_RELAXED);
  if (!shard) return false;
  lock_shard(shard);
  const uint32_t *link = find_link(shard, address);
  struct dp_block_entry *entry = link ? entry_at(shard, *link) : NULL;
  if (entry) *found = unpack(entry);
  if (entry && forgets_model && !entry->sampled) entry->number = 0;
  dp_unlock(&shard->lock);
  return entry != NULL;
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
    for (uint32_t number = 1; number <= shards[i].issued; number++) {
      struct dp_block block = unpack(entry_at(&shards[i], number));
      if (block.address) visit(&block, context);
    }
  }
  unlock_all(count);
}

size_t dp_blocks_table_bytes(void) {
  size_t bytes = 0;
  for (const struct shard *shard = shards; shard < shards + SHARDS; shard++)
    bytes += __atomic_load_n(&shard->entries.size, __ATOMIC_RELAXED) +
             __atomic_load_n(&shard->buckets.size, __ATOMIC_RELAXED);
  return bytes;
}

static void unmap_table(struct shard *shard) {
  if (shard->entries.base) dp_region_replace(&shard->entries, NULL, 0);
  if (shard->buckets.base) dp_region_replace(&shard->buckets, NULL, 0);
  shard->issued = shard->free = shard->limit = 0;
}

size_t dp_blocks_give_up(void) {
  unsigned count = lock_all();
  size_t bytes = dp_blocks_table_bytes();
  dp_session.has_no_table = true;
  for (struct shard *shard = shards; shard < shards + count; shard++) unmap_table(shard);
  unlock_all(count);
  return bytes;
}

void dp_blocks_reset(void) {
  for (struct shard *shard = shards; shard < shards + SHARDS; shard++) {
    unmap_table(shard);
    *shard = (struct shard){.entries = shard->entries, .buckets = shard->buckets};
  }
  pool_lock = 0;
  window_peak = 0;
}
