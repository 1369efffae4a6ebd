/* Walks the stack above each allocation, and finds its counter. See unwind.h.
 *
 * A stack is known by a hash of the words that the walk read, and of where it read them. So a later allocation from the
 * same caller and depth need not walk: it reads the same places, which do not depend on each other, and if that hash is
 * known, a walk would have read just those. With 63 bits, a million stacks collide once in 18 million runs. */
#include "python.h"

/* The frames of the hooks, and of an operator new, lie between the walk and the caller that it starts from. */
#define MAX_OWN_FRAMES 14
/* A stack that the profile has no room for keeps this many native frames. */
#define SHORT_STACK 4
#define LARGEST_FRAME (64u << 20)

/* The unwind rules by return address, and the counters by the hash of a stack. */
static struct dp_lookup rules, counters;

bool dp_stacks_start(void) {
  dp_images_forget();
  return dp_lookup_start(&rules) && dp_lookup_start(&counters);
}

void dp_stacks_forget_code(void) {
  dp_images_forget();
  dp_lookup_clear(&rules);
  dp_lookup_clear(&counters);
}

union dp_rule dp_make_rule(enum dp_base base, long offset, long return_at, long fp_at, long second_fp_at) {
  long fp = fp_at ? (fp_at - return_at) / 4 : 0, second_fp = second_fp_at ? (second_fp_at - return_at) / 4 : 0;
  union dp_rule rule = {{offset / 4, return_at / 4, fp, second_fp, base}};
  bool fits = rule.offset * 4 == offset && rule.return_at * 4 == return_at && rule.fp_at == fp &&
              rule.second_fp_at == second_fp;
#if DP_HAS_DWARF_UNWINDING && DP_HAS_LINK_REGISTER && !defined(DP_PRELOAD)
  /* A leaf function ends the walk, but dp_leaf_frame_size needs its offset. */
  if (fits && !return_at && base == DP_FROM_SP) return (union dp_rule){.offset = rule.offset, .base = DP_OUTERMOST};
#endif
  return fits && return_at ? rule : DP_RULE(DP_OUTERMOST);
}

/* ---- reading the stack */

/* Returns whether a page can be read. A futex call reads its word, and reports a bad address instead of faulting. */
static bool is_readable(uintptr_t page) {
  const long no_time[2] = {0, 0};
  return DP_SYS(futex, page, 128 /* FUTEX_WAIT_PRIVATE */, 0x7ea5ab1e, no_time) != -EFAULT;
}

/* Extends the known part of this thread's stack to `address`, if that can be read. Threads, coroutines and signal
 * handlers have stacks of unknown extent, so each page is tried once. */
static __attribute__((noinline)) bool widen_known_stack(uintptr_t sp, uintptr_t address) {
  struct dp_known_stack *known = &dp_thread.known_stack;
  size_t page = dp_session.peak.page_size;
  if (address - sp > LARGEST_FRAME) return false;
  /* A caller's sp may be the very end of what is known, and is then still on the same stack. */
  if (sp - known->start > known->size) *known = (struct dp_known_stack){sp & ~(page - 1), page};
  for (; address - known->start >= known->size; known->size += page)
    if (!is_readable(known->start + known->size)) return false;
  return true;
}

static inline bool read_stack(uintptr_t sp, uintptr_t address, uintptr_t *word) {
  const struct dp_known_stack *known = &dp_thread.known_stack;
  address &= ~(sizeof address - 1);
  if (__builtin_expect(address - known->start >= known->size, 0) && !widen_known_stack(sp, address)) return false;
  *word = *(const uintptr_t *)address;
  return true;
}

bool dp_read_stack(uintptr_t sp, uintptr_t address, uintptr_t *word) { return read_stack(sp, address, word); }

/* ---- the walk */

/* Takes the session lock to learn a rule or a stack, and returns the time. That is done once, so its time is no part of
 * a layer's. Outside a layer, the clock need not be read. */
static uint64_t begin_learning(void) {
  dp_session_lock();
  return dp_open_layer() ? dp_now_ns() : 0;
}

static void end_learning(uint64_t begun) {
  dp_images_close();
  if (begun) dp_session.lost_ns += dp_now_ns() - begun;
  dp_session_unlock();
}

static __attribute__((noinline)) uint64_t learn_rule(uintptr_t pc, uintptr_t sp, uintptr_t fp, uintptr_t second_fp) {
  struct dp_frame frame = {pc, sp, fp, second_fp};
  struct dp_image image;
  uint64_t begun = begin_learning();
  union dp_rule rule = DP_RULE(DP_NO_FILE);
  if (dp_image_at((pc & ~(uintptr_t)DP_THUMB_BIT) - 1, &image)) rule = dp_rule_from_table(&image, &frame);
  dp_lookup_put(&rules, pc, rule.bits);
  end_learning(begun);
  return rule.bits;
}

/* The offsets at which a walk read, in words from its first sp. Threads share these without a lock: a torn one only
 * misses. */
#define POINTS_INTO_STACK 0x8000u
#define MAX_OFFSETS 61
struct cached_walk {
  uint32_t check;
  uint16_t length, offsets[MAX_OFFSETS];
};
/* A place may have its walk in either entry of a pair, so that two busy places do not evict each other for ever. */
static struct cached_walk walk_cache[64][2];

struct walk {
  uintptr_t first_sp;
  /* Python's frames take over from the one that runs them, if this is not 0. It has an address in that frame. */
  uintptr_t native_end;
  uint64_t hash;
  /* Where the frame pointers were read; 0 while they are still the registers' own. */
  uintptr_t fp_at, second_fp_at;
  /* There is no room for a new whole stack, so the walk may end once it cannot be an old one. */
  bool ends_if_new;
  /* Its length is above MAX_OFFSETS if it cannot be replayed. */
  struct cached_walk cached;
};

static inline uint64_t mix(uint64_t hash, uintptr_t offset, uintptr_t word) {
  return (hash << 7 | hash >> 57) + offset + (uint64_t)word * 0x9e3779b97f4a7c15u;
}

/* Adds a word that was read to the walk's hash and offsets. A pointer counts from the first sp, so that threads have
 * the same stacks. */
static void note_word(struct walk *walk, uintptr_t address, uintptr_t word, unsigned kind) {
  uintptr_t offset = (address - walk->first_sp) / sizeof word;
  walk->hash = mix(walk->hash, offset, kind ? word - walk->first_sp : word);
  if (offset >= POINTS_INTO_STACK) walk->cached.length = MAX_OFFSETS + 1;
  if (walk->cached.length < MAX_OFFSETS) walk->cached.offsets[walk->cached.length] = (uint16_t)(offset | kind);
  walk->cached.length++;
}

/* Finds the caller's sp. Returns false if the stack cannot be read. */
static bool find_frame(struct walk *walk, struct dp_frame *frame, union dp_rule rule, uintptr_t *sp) {
  uintptr_t base = frame->sp;
  if (rule.base != DP_FROM_SP) {
    base = rule.base == DP_FROM_SECOND_FP ? frame->second_fp : frame->fp;
    uintptr_t read_at = rule.base == DP_FROM_SECOND_FP ? walk->second_fp_at : walk->fp_at;
    note_word(walk, read_at ? read_at : walk->first_sp - sizeof base, base, POINTS_INTO_STACK);
  }
  uintptr_t address = *sp = base + (uintptr_t)(4 * (long)rule.offset);
  if (rule.base != DP_THROUGH_FP) return true;
  if (!dp_read_stack(frame->sp, address, sp) || !dp_read_stack(frame->sp, base, &frame->fp)) return false;
  note_word(walk, address, *sp, POINTS_INTO_STACK);
  walk->fp_at = base;
  return true;
}

/* Moves on to the caller's frame. Returns false if there is none. */
static inline bool step(struct walk *walk, struct dp_frame *frame, union dp_rule rule) {
  uintptr_t sp = frame->sp, callers_sp;
  if (rule.base < DP_FROM_SP || !find_frame(walk, frame, rule, &callers_sp) || callers_sp <= sp) return false;
  uintptr_t return_at = callers_sp + (uintptr_t)(4 * (long)rule.return_at);
  if (!read_stack(sp, return_at, &frame->pc)) return false;
  frame->pc &= DP_ADDRESS_MASK;
  frame->sp = callers_sp;
  note_word(walk, return_at, frame->pc, 0);
  if (rule.fp_at && !read_stack(sp, walk->fp_at = return_at + (uintptr_t)(4 * (long)rule.fp_at), &frame->fp))
    return false;
  if (rule.second_fp_at &&
      !read_stack(sp, walk->second_fp_at = return_at + (uintptr_t)(4 * (long)rule.second_fp_at), &frame->second_fp))
    return false;
  return frame->pc != 0;
}

static inline union dp_rule rule_for(const struct dp_frame *frame) {
  uint64_t bits = dp_lookup_get(__atomic_load_n(&rules.table, __ATOMIC_ACQUIRE), frame->pc);
  return (union dp_rule){.bits = bits ? bits : learn_rule(frame->pc, frame->sp, frame->fp, frame->second_fp)};
}

/* A Bloom filter of the innermost 5, 10, 15... calls of the stacks that are kept whole. Once the profile is full, it
 * saves walking to the end of a stack that would be cut short anyway. */
#define PREFIX_STEP (SHORT_STACK + 1)
static uint8_t known_prefixes[8192];

/* Returns the bit of the filter for the calls up to `calls[count - 1]`. `hash` is that of the shorter prefix. */
static inline unsigned prefix_bit(uint64_t *hash, const uintptr_t *calls, unsigned count) {
  for (unsigned i = count - PREFIX_STEP; i < count; i++) *hash = mix(*hash, 0, calls[i]);
  return (unsigned)(*hash >> 48) % (8 * sizeof known_prefixes);
}

static inline bool is_known_prefix(uint64_t *hash, const uintptr_t *calls, unsigned count) {
  unsigned bit = prefix_bit(hash, calls, count);
  return __atomic_load_n(&known_prefixes[bit / 8], __ATOMIC_RELAXED) >> bit % 8 & 1;
}

static void note_prefixes(const uintptr_t *calls, unsigned count) {
  uint64_t hash = 0;
  for (unsigned length = PREFIX_STEP; length <= count; length += PREFIX_STEP) {
    unsigned bit = prefix_bit(&hash, calls, length);
    __atomic_fetch_or(&known_prefixes[bit / 8], 1 << bit % 8, __ATOMIC_RELAXED);
  }
}

/* Fills in the return addresses from `site` outwards, and returns their number. */
static unsigned walk_from(struct walk *walk, struct dp_frame frame, uintptr_t site, uintptr_t *calls) {
  unsigned count = 0, own = 0;
  uint64_t prefix = 0;
  union dp_rule rule;
  do {
    if (walk->native_end && (frame.sp > walk->native_end || dp_runs_python_frames(frame.pc))) break;
    rule = rule_for(&frame);
    if (count || frame.pc == site) {
      if (rule.base == DP_NO_FILE) break;
      calls[count++] = frame.pc;
      if (walk->ends_if_new && count % PREFIX_STEP == 0 && !is_known_prefix(&prefix, calls, count)) break;
    } else if (++own == MAX_OWN_FRAMES) {
      break;
    }
  } while (count < DP_MAX_FRAMES && step(walk, &frame, rule));
  if (!count) calls[count++] = site;
  return count;
}

#ifdef DP_PRELOAD
void dp_each_saved_register(void (*visit)(uintptr_t word, void *), void *context) {
  struct dp_frame frame = dp_current_frame();
  struct walk walk = {.first_sp = frame.sp};
  for (unsigned depth = 0; depth < DP_MAX_FRAMES && !dp_is_in_python(frame.pc); depth++) {
    union dp_rule rule = rule_for(&frame);
    uintptr_t sp = frame.sp, word;
    if (!step(&walk, &frame, rule)) return;
    uintptr_t at = frame.sp + (uintptr_t)(4 * (long)rule.return_at + DP_FIRST_SAVED_REGISTER * (long)sizeof word);
    for (unsigned i = 0; i < DP_SAVED_REGISTERS; i++, at += sizeof word)
      if (at >= sp && at < frame.sp && read_stack(sp, at, &word)) visit(word, context);
  }
}
#else
unsigned dp_walk(struct dp_frame frame, uintptr_t *calls) {
  struct walk walk = {.first_sp = frame.sp};
  return walk_from(&walk, frame, frame.pc, calls);
}

size_t dp_leaf_frame_size(uintptr_t pc) {
  union dp_rule rule = {.bits = dp_lookup_get(__atomic_load_n(&rules.table, __ATOMIC_ACQUIRE), pc)};
  return rule.base == DP_OUTERMOST ? 4 * (size_t)rule.offset : 0;
}
#endif

/* Returns the hash that a walk would give if it read at the cached offsets, or 0 if they lead off the stack. */
static inline uint64_t replay_walk(const struct cached_walk *cached, uintptr_t sp, uint64_t hash) {
  const struct dp_known_stack *known = &dp_thread.known_stack;
  if (sp - known->start >= known->size) return 0;
  const uintptr_t *stack = (const uintptr_t *)sp;
  const uintptr_t mask = DP_ADDRESS_MASK;
  size_t words = dp_min((known->start + known->size - sp) / sizeof sp, POINTS_INTO_STACK);
  for (const uint16_t *at = cached->offsets, *end = at + dp_min(cached->length, MAX_OFFSETS); at < end; at++) {
    size_t offset = __atomic_load_n(at, __ATOMIC_RELAXED);
    if (__builtin_expect(offset < words, 1))
      hash = mix(hash, offset, stack[offset] & mask);
    else if ((offset -= POINTS_INTO_STACK) < words)
      hash = mix(hash, offset, stack[offset] - sp);
    else
      return 0;
  }
  return hash;
}

static inline uint64_t key_of(uint64_t hash) { return (hash ^ hash >> 32) | (uint64_t)1 << 63; }

/* Returns the counter of a stack that has been seen before, or 0. */
static inline uint32_t known_counter(uint64_t hash) {
  if (__builtin_expect(__atomic_load_n(&dp_session.has_full_counter, __ATOMIC_RELAXED), 0)) return 0;
  return (uint32_t)dp_lookup_get(__atomic_load_n(&counters.table, __ATOMIC_ACQUIRE), key_of(hash));
}

/* An allocation. `python` is NULL if the thread has no Python frames, and `model` is as dp_model_for gives it. */
struct request {
  uintptr_t site;
  size_t size;
  const struct dp_python_stack *python;
  uint8_t kind, shard, model;
};

static inline uint64_t seed_of(struct request request) {
  uint64_t seed = mix(0, (uintptr_t)request.model << 16 | (8u * request.shard + request.kind), request.site);
  return request.python ? seed + request.python->hash : seed;
}

/* Adds a stack to the profile, and returns its counter; 0 if there is no room. Needs the session lock. */
static uint32_t add_stack(const uintptr_t *calls, unsigned count, bool cut, struct request request) {
  bool is_large = request.size >= DP_LARGE_BLOCK;
  enum dp_python_detail detail = cut && count ? DP_NONE_IN_LIBRARIES : is_large ? DP_ALL_FRAMES : DP_NONE_IN_IMPORTS;
  uintptr_t cut_at = cut ? calls[count - 1] : 0;
  uint32_t unit = request.python ? dp_python_add_frames(request.python, detail) : dp_profile_root(cut_at);
  for (unsigned i = count; i--;)
    if (!request.python || !dp_is_in_python(calls[i])) unit = dp_profile_call(unit, calls[i]);
  if (dp_model_count && request.model) unit = dp_models_add_frame(unit, request.model);
  return dp_profile_counter(unit, request.site, request.kind, request.shard);
}

static uint32_t counter_of(const uintptr_t *calls, unsigned count, bool cut, uint64_t hash, struct request request) {
  uint32_t number = known_counter(hash);
  if (number) return number;
  uint64_t begun = begin_learning();
  bool has_full_counter = __atomic_exchange_n(&dp_session.has_full_counter, false, __ATOMIC_RELAXED);
  /* A function that calls alloca gives one stack a hash for each size. */
  if (has_full_counter || counters.used > 2 * dp_profile_counter_count() + 4096) dp_lookup_clear(&counters);
  if (dp_thread.was_refused || dp_profile_room_for(request.size) != DP_NO_STACK)
    number = add_stack(calls, count, cut, request);
  if (!number) number = dp_profile_spare_counter(request.kind, request.shard);
  if (number) dp_lookup_put(&counters, key_of(hash), number);
  end_learning(begun);
  return number;
}

/* Returns the counter of a stack that is kept in part. A larger block from the same place may get more of it. */
static __attribute__((noinline)) uint32_t counter_of_innermost(const uintptr_t *calls, unsigned count,
                                                               struct request request) {
  uint64_t hash = mix(~seed_of(request), dp_profile_room_for(request.size), request.size >= DP_LARGE_BLOCK);
  for (unsigned i = 0; i < count; i++) hash = mix(hash, 0, calls[i]);
  return counter_of(calls, count, true, hash, request);
}

static uint32_t new_counter(const uintptr_t *calls, unsigned count, uint64_t hash, struct request request,
                            enum dp_stack_room room) {
  if (room == DP_WHOLE_STACK || (room == DP_SHORT_STACK && count <= SHORT_STACK && !request.python)) {
    note_prefixes(calls, count);
    return counter_of(calls, count, count == DP_MAX_FRAMES, hash, request);
  }
  dp_profile_note_shortened();
  return counter_of_innermost(calls, room == DP_SHORT_STACK ? (unsigned)dp_min(count, SHORT_STACK) : 1, request);
}

/* Walks the stack and returns its counter. The walk is cached from the second time on, since most stacks come only
 * once. */
static __attribute__((noinline)) uint32_t walk_to_counter(struct dp_frame frame, struct request request, uint64_t seed,
                                                          struct cached_walk pair[2], uint32_t check) {
  static unsigned turn;
  enum dp_stack_room room = dp_profile_room_for(request.size);
  uintptr_t calls[DP_MAX_FRAMES];
  struct walk walk;
  walk.first_sp = frame.sp;
  walk.native_end = request.python ? request.python->native_end : 0;
  walk.hash = seed;
  walk.ends_if_new = room != DP_WHOLE_STACK;
  walk.fp_at = walk.second_fp_at = walk.cached.length = 0;
  /* A walk can be replayed only from a known page, and the walk's first word may lie in the next. */
  widen_known_stack(frame.sp, frame.sp);
  unsigned count = walk_from(&walk, frame, request.site, calls);
  uint32_t number = known_counter(walk.hash);
  if (!number) return new_counter(calls, count, walk.hash, request, room);
  if (walk.cached.length > MAX_OFFSETS) return number;
  struct cached_walk *cached = &pair[__atomic_fetch_add(&turn, 1, __ATOMIC_RELAXED) * 0x9e3779b1u >> 31];
  for (unsigned i = 0; i < walk.cached.length; i++)
    __atomic_store_n(&cached->offsets[i], walk.cached.offsets[i], __ATOMIC_RELAXED);
  cached->length = walk.cached.length;
  cached->check = check;
  return number;
}

DP_ALWAYS_INLINE uint32_t counter_of_callers(struct request request) {
  struct dp_frame frame = dp_current_frame();
  uint64_t seed = seed_of(request), hash;
  uint32_t check = (uint32_t)(request.site * 31 + frame.sp) * 0x9e3779b1u, number;
  struct cached_walk *pair = walk_cache[check >> 26];
  for (const struct cached_walk *cached = pair; cached < pair + 2; cached++)
    if (cached->check == check && (hash = replay_walk(cached, frame.sp, seed)) && (number = known_counter(hash)))
      return number;
  number = walk_to_counter(frame, request, seed, pair, check);
  __asm__ volatile("" : : : "memory"); /* no tail call: the walk starts from this frame */
  return number;
}

/* Returns the counter for a small object, or for a small block in an import, of which there are very many. */
static uint32_t counter_without_native_frames(struct request request) {
  request.site = 0;
  if (dp_profile_room_for(request.size) == DP_WHOLE_STACK) return counter_of(NULL, 0, false, seed_of(request), request);
  dp_profile_note_shortened();
  return counter_of_innermost(&request.site, 1, request);
}

/* Returns the counter in a process that has Python or models. */
static __attribute__((noinline)) uint32_t counter_in_application(struct request request) {
  struct dp_python_stack python;
  if (dp_model_count) request.model = (uint8_t)dp_model_for(request.size, request.kind);
  if (dp_has_python() && dp_python_read_stack(&python)) request.python = &python;
  bool is_importing = request.python && python.is_importing, is_object = request.kind == DP_PYTHON_OBJECTS;
  if (is_object && !request.python) return counter_of_innermost(&request.site, 1, request);
  bool is_one_of_many = is_object || (is_importing && request.size < DP_LARGE_BLOCK && request.kind <= DP_NEW_ARRAY);
  uint32_t number = is_one_of_many ? counter_without_native_frames(request) : counter_of_callers(request);
  if (request.python && !is_object) dp_note_new_libraries(request.site, number);
  return number;
}

uint32_t dp_current_stack_counter(uintptr_t site, enum dp_kind kind, unsigned shard, size_t size) {
  struct request request = {site, size, NULL, (uint8_t)kind, (uint8_t)shard, 0};
#ifndef DP_PRELOAD
  /* A debug binary times its one inference, and its timer allocates. Learning those stacks would take 0.5 ms. */
  if (dp_session.phase == DP_PHASE_RUN && !dp_session.in_leak_test && size < DP_LARGE_BLOCK)
    return counter_of_innermost(&site, 1, request);
#endif
  if (__builtin_expect(dp_has_python() || dp_model_count, 0)) return counter_in_application(request);
  return counter_of_callers(request);
}
