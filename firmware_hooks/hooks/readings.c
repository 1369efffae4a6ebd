/* Has the monitor read the whole job before this process gives back memory that lies outside its RSS. */
#include "../common/reading_requests.h"
#include "hooks.h"

static void ask(enum dp_occasion occasion) {
  if (dp_slot_table() && !dp_session.emulated) dp_ask_for_reading(dp_slot_table(), occasion);
}

/* A peak that is well above the last is always read, so that what lies outside RSS at that moment is known. */
void dp_request_job_reading(bool always) {
  static uint64_t last_peak;
  const struct dp_usage *peaks = &dp_session.peak.slot->peaks;
  uint64_t peak = peaks->rss + peaks->swap + peaks->page_tables;
  bool is_well_above = peak > last_peak + last_peak / 8 + (1 << 20);
  if (is_well_above) last_peak = peak;
  ask(always || is_well_above ? DP_ALWAYS : DP_BEFORE_RELEASE);
}

#ifdef DP_PRELOAD

/* Arguments pass through as words: the width of off_t differs between 32-bit C libraries. */
#define WORDS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f
#define PASS a, b, c, d, e, f
typedef int call(WORDS);

/* These are looked up beforehand: a signal handler, or a child of vfork, may call them and not dlsym. */
#define RELEASES(X) X(fclose) X(unlink) X(unlinkat) X(remove) X(ftruncate) X(shmdt) X(shmctl) X(msgctl)
#define SPAWNS(X) X(posix_spawn) X(posix_spawnp)
#define NUMBER(name) CALL_##name,
#define NAME(name) #name,
enum { CALL_close, RELEASES(NUMBER) SPAWNS(NUMBER) CALLS };
static const char names[CALLS][14] = {"close", RELEASES(NAME) SPAWNS(NAME)};
static void *calls[CALLS];

static call *next(int which) { return (call *)dp_next_cached(&calls[which], names[which]); }

__attribute__((constructor(101))) static void find_calls(void) {
  for (int which = 0; which < CALLS; which++) next(which);
}

#define HOOK(name)                                    \
  DP_EXPORT int dp_hook_##name(WORDS) __asm__(#name); \
  int dp_hook_##name(WORDS)

static bool is_active(void) { return dp_session.state == DP_ACTIVE && !dp_thread.busy; }

HOOK(close) {
  if (is_active()) ask(DP_SYS(lseek, a, 0, SEEK_CUR) == -ESPIPE ? DP_BEFORE_CLOSING_QUEUE : DP_BEFORE_RELEASE);
  return next(CALL_close)(PASS);
}

static int release(WORDS, int which) {
  if (is_active()) ask(DP_BEFORE_RELEASE);
  return next(which)(PASS);
}

/* The child may have no hooks, and be gone before the next sample. */
static int spawn(WORDS, int which) {
  dp_ask_to_be_traced(dp_slot_table());
  int result = next(which)(PASS);
  dp_wake_monitor(dp_slot_table());
  return result;
}

#define RELEASE_HOOK(name) HOOK(name) { return release(PASS, CALL_##name); }
#define SPAWN_HOOK(name) HOOK(name) { return spawn(PASS, CALL_##name); }
RELEASES(RELEASE_HOOK)
SPAWNS(SPAWN_HOOK)

#endif
