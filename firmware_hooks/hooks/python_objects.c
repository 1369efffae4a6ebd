/* Samples Python's small objects, which come from its own arenas and not from malloc.
 *
 * The bytes that it allocates are cut into stretches, and the object at a random byte of each stands for the whole
 * stretch, which is right on average for any lengths. Stretches are short while sampling takes little time and memory.
 * Every call still goes to Python's own allocator, unchanged. */
#include "python.h"

#ifdef DP_PRELOAD

#define CALLER ((uintptr_t)__builtin_return_address(0))
#define LARGEST_OBJECT 512
#define SHORTEST_STRETCH 512
#define MAX_DOUBLINGS 7
#define MAX_DOUBLINGS_FOR_TIME 5
/* Sampling may take 1/64 of the time. A stretch doubles for each DEBT_STEP_NS that it has taken beyond that, and for
 * each SAMPLES_IN_A_STEP that are alive. */
#define TIME_SHARE 64
#define DEBT_STEP_NS 1000000
#define SAMPLES_IN_A_STEP 8192
/* A sample that took longer was interrupted, or had a new stack to learn. */
#define LONGEST_SAMPLE_NS 50000
#define TIMED_ONE_IN 7
#define FILTER_BYTES (128u << 10)

static struct dp_python_allocator real;
/* How many samples there are at the addresses that share each two bits; 3 is for good. Most frees look no further. */
static struct dp_region filter;

/* The GIL guards these. Interpreters that have a GIL each only make the sample less even. */
static struct {
  /* The bytes until the next sample; the length of its stretch, and how much of that comes after it. */
  long countdown, stretch, rest;
  uint32_t random, alive, taken;
  uint64_t debt_ns, last_ns;
} sampler;

static inline uint8_t *filter_at(const void *address) {
  return (uint8_t *)filter.base + (uintptr_t)address / (8 * sizeof address) % FILTER_BYTES;
}
static inline unsigned shift_for(const void *address) { return (uintptr_t)address / sizeof address & 6; }
static inline unsigned samples_like(const void *address) { return *filter_at(address) >> shift_for(address) & 3; }

static void count_in_filter(const void *address, int by) {
  if (samples_like(address) < 3)
    __atomic_add_fetch(filter_at(address), by * (1 << shift_for(address)), __ATOMIC_RELAXED);
}

static void begin_stretch(void) {
  unsigned for_time = (unsigned)dp_min(sampler.debt_ns / DEBT_STEP_NS, MAX_DOUBLINGS_FOR_TIME);
  unsigned for_memory = (unsigned)dp_min(sampler.alive / SAMPLES_IN_A_STEP, MAX_DOUBLINGS);
  sampler.stretch = SHORTEST_STRETCH << (for_time > for_memory ? for_time : for_memory);
  sampler.random = sampler.random * 1664525 + 1013904223;
  long before = (long)(sampler.random >> 16) * (sampler.stretch / SHORTEST_STRETCH) / (65536 / SHORTEST_STRETCH);
  sampler.countdown += sampler.rest + before;
  sampler.rest = sampler.stretch - before;
}

static void add_sample(void *address, size_t size, size_t weight, uintptr_t site) {
  struct dp_block block;
  /* A block that has shrunk is still malloc's, and counted exactly. */
  if (dp_session.has_no_table || dp_blocks_find((uintptr_t)address, &block)) return;
  block = (struct dp_block){.address = (uintptr_t)address, .size = weight, .phase = dp_session.phase, .sampled = true};
  block.number = (uint16_t)dp_min((weight + size / 2) / size, DP_MAX_ENTRY_NUMBER);
  block.counter = dp_current_stack_counter(site, DP_PYTHON_OBJECTS, dp_shard_of(block.address), size);
  if (!block.counter || !dp_blocks_add(&block)) return dp_give_up_table();
  sampler.alive++;
  count_in_filter(address, 1);
}

static void add_debt(uint64_t begun) {
  uint64_t spent = dp_now_ns() - begun, earned = (begun - sampler.last_ns) / TIME_SHARE;
  sampler.debt_ns -= earned < sampler.debt_ns ? earned : sampler.debt_ns;
  sampler.debt_ns += TIMED_ONE_IN * (spent < LONGEST_SAMPLE_NS ? spent : LONGEST_SAMPLE_NS);
  sampler.last_ns = begun;
}

static __attribute__((noinline)) void *sampled(void *address, size_t size, uintptr_t site) {
  uint64_t begun = ++sampler.taken % TIMED_ONE_IN ? 0 : dp_now_ns();
  size_t weight = 0;
  for (; sampler.countdown < 0; begin_stretch()) weight += (size_t)sampler.stretch;
  if (!address || !size || !weight || !dp_counting()) return address;
  add_sample(address, size, weight, site);
  dp_thread.busy = false;
  if (begun) add_debt(begun);
  return address;
}

static inline bool is_due(size_t size) {
  return size <= LARGEST_OBJECT && __builtin_expect((sampler.countdown -= (long)size) < 0, 0);
}

static __attribute__((noinline)) void forget(void *address) {
  struct dp_block block;
  if (!dp_counting()) return;
  if (dp_blocks_find((uintptr_t)address, &block) && block.sampled && dp_blocks_remove(block.address, &block)) {
    sampler.alive--;
    count_in_filter(address, -1);
  }
  dp_thread.busy = false;
}

/* The rare paths are functions of their own, so that the usual ones need no frame. */
static __attribute__((noinline)) void *malloc_sample(void *context, size_t size, uintptr_t site) {
  return sampled(real.malloc(context, size), size, site);
}

static void *object_malloc(void *context, size_t size) {
  return is_due(size) ? malloc_sample(context, size, CALLER) : real.malloc(context, size);
}

static void *object_calloc(void *context, size_t count, size_t size) {
  if ((count | size) > LARGEST_OBJECT || !is_due(count * size)) return real.calloc(context, count, size);
  return sampled(real.calloc(context, count, size), count * size, CALLER);
}

static void *object_realloc(void *context, void *address, size_t size) {
  if (samples_like(address)) forget(address);
  if (!is_due(size)) return real.realloc(context, address, size);
  return sampled(real.realloc(context, address, size), size, CALLER);
}

static __attribute__((noinline)) void free_sample(void *context, void *address) {
  forget(address);
  real.free(context, address);
}

static void object_free(void *context, void *address) {
  (__builtin_expect(samples_like(address), 0) ? free_sample : real.free)(context, address);
}

/* Empties the filter. All its pages become resident, as they are counted. */
static void clear_filter(void) {
  for (size_t at = 0; at < FILTER_BYTES; at += sizeof(long)) *(volatile long *)((char *)filter.base + at) = 0;
  dp_slot_add_overhead(FILTER_BYTES, 0);
}

void dp_python_objects_reset(void) {
  if (filter.base) clear_filter();
  sampler.alive = 0;
}

/* Steps in front of the allocator of both domains that use arenas, as tracemalloc does. By the time of the first arena,
 * Python has chosen that allocator. */
static void start_sampling(void) {
  enum { MEMORY_DOMAIN = 1, OBJECT_DOMAIN = 2 };
  struct dp_python_allocator of_memory;
  dp_python.get_allocator(MEMORY_DOMAIN, &of_memory);
  dp_python.get_allocator(OBJECT_DOMAIN, &real);
  if (of_memory.malloc != real.malloc || !dp_region_reserve(&filter, FILTER_BYTES)) return;
  clear_filter();
  begin_stretch();
  struct dp_python_allocator own = {of_memory.context, object_malloc, object_calloc, object_realloc, object_free};
  dp_python.set_allocator(MEMORY_DOMAIN, &own);
  own.context = real.context;
  dp_python.set_allocator(OBJECT_DOMAIN, &own);
}

bool dp_python_note_arena(uintptr_t site, size_t size, int flags) {
  if (!dp_has_python() || !dp_is_in_python(site) || flags != (MAP_PRIVATE | MAP_ANONYMOUS)) return false;
  if (size != (sizeof size == 8 && dp_python.minor_version >= 10 ? 1u << 20 : 256u << 10)) return false;
  if (!real.malloc) start_sampling();
  return true;
}

#endif
