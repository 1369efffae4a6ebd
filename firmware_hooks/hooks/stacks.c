/* Walks the stack above each allocation, and finds its tally. See unwind.h. */
#include "unwind.h"

/* The frames of the hooks, and of an operator new, lie between the walk and the caller that it starts from. */
#define MOST_OWN_FRAMES 12
/* A stack that the profile has no room for keeps this many frames, unless its block is of the size below. */
#define SHORT_STACK 4
#define ALWAYS_WHOLE_FROM 16384
#define LARGEST_FRAME (64u << 20)

/* By return address, and by the hash of a stack. */
static struct dp_lookup rules, tallies;

bool dp_stacks_start(void) {
  dp_images_forget();
  return dp_lookup_start(&rules) && dp_lookup_start(&tallies);
}

void dp_stacks_forget_code(void) {
  dp_images_forget();
  dp_lookup_clear(&rules);
  dp_lookup_clear(&tallies);
}

union dp_rule dp_make_rule(enum dp_base base, long offset, long return_at, long fp_at, long r11_at) {
  long fp = fp_at ? (fp_at - return_at) / 4 : 0, r11 = r11_at ? (r11_at - return_at) / 4 : 0;
  union dp_rule rule = {{offset / 4, return_at / 4, fp, r11, base}};
  bool fits = rule.offset * 4 == offset && rule.return_at * 4 == return_at && rule.fp_at == fp && rule.r11_at == r11;
  return fits && return_at ? rule : DP_RULE(DP_OUTERMOST);
}

/* ---- reading the stack */

/* A futex call reads its word, and reports a bad address instead of faulting. */
static bool is_readable(uintptr_t page) {
  const long no_time[2] = {0, 0};
  return DP_SYS(futex, page, 128 /* FUTEX_WAIT_PRIVATE */, 0x7ea5ab1e, no_time) != -EFAULT;
}

/* Threads, coroutines and signal handlers have stacks of unknown extent, so each page is tried once. */
static __attribute__((noinline)) bool widen_known_stack(uintptr_t sp, uintptr_t address) {
  struct dp_known_stack *known = &dp_thread.known_stack;
  size_t page = dp_session.peak.page_size;
  if (address - sp > LARGEST_FRAME) return false;
  if (sp - known->start >= known->size) *known = (struct dp_known_stack){sp & ~(page - 1), page};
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

static __attribute__((noinline)) uint64_t learn_rule(uintptr_t pc, uintptr_t sp, uintptr_t fp, uintptr_t r11) {
  struct dp_frame frame = {pc, sp, fp, r11};
  struct dp_image image;
  dp_session_lock();
  union dp_rule rule = DP_RULE(DP_NO_FILE);
  if (dp_image_at((pc & ~(uintptr_t)DP_THUMB_BIT) - 1, &image)) rule = dp_rule_from_table(&image, &frame);
  dp_images_close();
  dp_lookup_put(&rules, pc, rule.bits);
  dp_session_unlock();
  return rule.bits;
}

/* Moves on to the caller's frame. False if there is none. */
static inline bool step(struct dp_frame *frame, union dp_rule rule) {
  uintptr_t sp = frame->sp, base = sp;
  if (__builtin_expect(rule.base != DP_FROM_SP, 0)) {
    if (rule.base < DP_FROM_SP) return false;
    base = rule.base == DP_FROM_R11 ? frame->r11 : frame->fp;
  }
  frame->sp = base + (uintptr_t)(4 * (long)rule.offset);
#ifdef __x86_64__
  if (__builtin_expect(rule.base == DP_THROUGH_FP, 0))
    if (!read_stack(sp, frame->sp, &frame->sp) || !read_stack(sp, base, &frame->fp)) return false;
#endif
  uintptr_t return_at = frame->sp + (uintptr_t)(4 * (long)rule.return_at);
  if (frame->sp <= sp || !read_stack(sp, return_at, &frame->pc)) return false;
  if (rule.fp_at && !read_stack(sp, return_at + (uintptr_t)(4 * (long)rule.fp_at), &frame->fp)) return false;
#ifdef __arm__
  if (rule.r11_at && !read_stack(sp, return_at + (uintptr_t)(4 * (long)rule.r11_at), &frame->r11)) return false;
#elif defined(__aarch64__)
  frame->pc &= ((uintptr_t)1 << 48) - 1; /* without its signature */
#endif
  return frame->pc != 0;
}

/* Clobbering the link register makes the compiler set up its frame first. */
static inline __attribute__((always_inline)) struct dp_frame this_frame(void) {
  struct dp_frame frame = {0, 0, 0, 0};
#if defined(__x86_64__)
  __asm__ volatile("mov %%rbp, %2\nmov %%rsp, %1\nlea 0(%%rip), %0" : "=r"(frame.pc), "=r"(frame.sp), "=r"(frame.fp));
#elif defined(__aarch64__)
  __asm__ volatile("mov %2, x29\nmov %1, sp\nadr %0, ." : "=r"(frame.pc), "=r"(frame.sp), "=r"(frame.fp) : : "x30");
#else
  __asm__ volatile("mov %3, r11\nmov %2, r7\nmov %1, sp\nmov %0, pc"
                   : "=&r"(frame.pc), "=&r"(frame.sp), "=&r"(frame.fp), "=&r"(frame.r11)
                   :
                   : "lr");
#endif
  return frame;
}

static inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15u;
  return hash ^ hash >> 29;
}

/* 0 unless the stack has been seen before. */
static inline uint32_t known_tally(uint64_t hash) {
  uint32_t number = (uint32_t)dp_lookup_get(__atomic_load_n(&tallies.table, __ATOMIC_ACQUIRE), hash | 1ull << 63);
  return number && !dp_tally_is_full(dp_tally_at(dp_session.peak.profile, number)) ? number : 0;
}

/* The hash of the frames is taken for the stack: with 63 bits, a million of them collide once in 18 million runs. */
static __attribute__((noinline)) uint32_t new_tally(const uintptr_t *calls, unsigned count, uint64_t hash,
                                                    enum dp_kind kind, unsigned shard, size_t size) {
  bool cut = count == DP_MOST_FRAMES;
  if (count > SHORT_STACK && size < ALWAYS_WHOLE_FROM && !dp_profile_has_room()) {
    dp_session.peak.profile->shortened = cut = true;
    count = SHORT_STACK;
    hash = mix(~(uint64_t)kind, shard);
    for (unsigned i = 0; i < count; i++) hash = mix(hash, calls[i]);
  }
  uint32_t number = known_tally(hash);
  if (number) return number;
  dp_session_lock();
  number = dp_profile_tally(calls, count, cut, kind, shard);
  if (number) dp_lookup_put(&tallies, hash | 1ull << 63, number);
  if (!number) number = dp_profile_spare_tally(kind, shard);
  dp_images_close();
  dp_session_unlock();
  return number;
}

uint32_t dp_stack_tally(uintptr_t site, enum dp_kind kind, unsigned shard, size_t size) {
  uintptr_t calls[DP_MOST_FRAMES], table = __atomic_load_n(&rules.table, __ATOMIC_ACQUIRE);
  uint64_t hash = (uint64_t)(kind + 1) << 56 | (uint64_t)shard << 48;
  unsigned count = 0, own = 0;
  union dp_rule rule;
  struct dp_frame frame = this_frame();
  do {
    rule.bits = dp_lookup_get(table, frame.pc);
    if (__builtin_expect(!rule.bits, 0)) {
      rule.bits = learn_rule(frame.pc, frame.sp, frame.fp, frame.r11);
      table = __atomic_load_n(&rules.table, __ATOMIC_ACQUIRE);
    }
    if (count || frame.pc == site) {
      if (rule.base == DP_NO_FILE) break;
      hash = mix(hash, calls[count++] = frame.pc);
    } else if (++own == MOST_OWN_FRAMES) {
      break;
    }
  } while (count < DP_MOST_FRAMES && step(&frame, rule));
  if (__builtin_expect(!count, 0)) hash = mix(hash, calls[count++] = site);
  uint32_t number = known_tally(hash);
  return number ? number : new_tally(calls, count, hash, kind, shard, size);
}
