/* Starts and ends the measurement, and owns the capture. The variables are in docs/hook-header.md. */
#include "python.h"

/* A program that marks phases without end must not fill the board's memory. */
#define CAPTURE_LIMIT (16u << 20)

DP_THREAD_LOCAL struct dp_thread dp_thread;
struct dp_session dp_session;

static int session_lock;
static long own_pid;
static char capture_path[DP_PATH_MAX];
/* The length of the first process's path for snapshots, with which those of the others begin. */
static size_t snapshot_stem;
static size_t capture_size;
static bool finishing, has_forked;

#define IMPORTED __attribute__((visibility("default")))
extern char **environ IMPORTED;
int __cxa_at_quick_exit(void (*handler)(void *), void *module) IMPORTED __attribute__((weak));
int __cxa_atexit(void (*handler)(void *), void *argument, void *module) IMPORTED;
/* glibc exports the first and musl the second. */
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *) IMPORTED __attribute__((weak));
int pthread_atfork(void (*)(void), void (*)(void), void (*)(void)) IMPORTED __attribute__((weak));

const char *dp_getenv(const char *prefix) {
  const char *value = NULL;
  for (char **entry = environ; *entry && !value; entry++) value = dp_after(*entry, prefix);
  return value ? value : "";
}

static uint64_t getenv_number(const char *prefix) {
  const char *text = dp_getenv(prefix);
  return dp_parse(&text, 10);
}

/* Appends to the capture. Its file is opened for each write, because programs close descriptors that they do not
 * know. */
static void append_to_capture(void *unused, const char *text, size_t size) {
  (void)unused;
  if (capture_size > CAPTURE_LIMIT && !finishing) return;
  capture_size += size;
  int fd = dp_open(capture_path, O_WRONLY | O_CREAT | O_APPEND);
  if (fd >= 0) dp_write_all(fd, text, size);
  dp_close(fd);
}

/* Drops the records of any process but the first, whose figures go to the process table and its snapshot. */
static void discard(void *unused, const char *text, size_t size) { (void)unused, (void)text, (void)size; }

static void disable_records(void) {
  struct dp_peak *peak = &dp_session.peak;
  dp_session.out.used = 0;
  dp_session.out.sink = discard;
  capture_path[0] = peak->path[snapshot_stem] = 0;
  if (snapshot_stem) dp_snapshot_path(peak->path, peak->path, own_pid, "");
  peak->best = peak->highest = peak->started_ns = peak->spent_ns = 0;
  bool is_late = __atomic_add_fetch(&dp_slot_table()->later_starts, 1, __ATOMIC_RELAXED) > DP_ALWAYS_WITH_SNAPSHOTS;
  peak->least = is_late ? DP_LEAST_FOR_SNAPSHOT : 0;
  dp_session.repeats = 0;
  dp_session.records_first_blocks = false;
}

bool dp_is_own_process(void) { return DP_SYS(getpid, 0) == own_pid; }

void dp_session_lock(void) { dp_lock(&session_lock); }
void dp_session_unlock(void) { dp_unlock(&session_lock); }

bool dp_enter(void) {
  if (dp_session.state == DP_UNSTARTED) dp_start();
  if (dp_session.state != DP_ACTIVE || dp_thread.busy || !dp_may_count()) return false;
  dp_thread.busy = true;
  dp_session_lock();
  return true;
}

void dp_leave(void) {
  dp_session_unlock();
  dp_thread.busy = false;
}

/* The bytes that have been given back past malloc since the last release that was not slight. */
static size_t unmapped;

/* A release is slight until the process has given back 1/128 of its RSS, since a later snapshot tells nearly the same.
 * None is while much lies free in the heap: the smallest block may be all that keeps it resident. */
static enum dp_release kind_of_release(size_t releasing) {
  static ptrdiff_t highest;
  const struct dp_process_slot *slot = dp_session.peak.slot;
  ptrdiff_t heap = (ptrdiff_t)slot->heap;
  size_t slight = (size_t)(slot->peaks.rss / 128);
  if (heap > highest) highest = heap;
  bool has_much_free = (int64_t)slot->peak_heap - heap > 8 * (int64_t)slight;
  if (!has_much_free && releasing < slight && (size_t)(highest - heap) + unmapped + releasing < slight)
    return DP_SLIGHT_RELEASE;
  highest = unmapped = 0;
  return DP_ANY_RELEASE;
}

void dp_watch_rss(size_t releasing) {
  static long faults_seen[DP_ANY_RELEASE + 1];
  if (dp_session.emulated || dp_protects_pages()) return;
  enum dp_release release = dp_has_python() ? dp_python_kind_of_release(releasing) : kind_of_release(releasing);
  if (release == DP_NO_RELEASE) return;
  /* RSS cannot have grown without a page fault. */
  long usage[DP_RUSAGE_FIELDS];
  DP_SYS(getrusage, 0, usage);
  long faults = usage[DP_RUSAGE_MINOR_FAULTS] + usage[DP_RUSAGE_MAJOR_FAULTS];
  if (faults == __atomic_load_n(&faults_seen[release], __ATOMIC_RELAXED)) return;
  dp_session_lock();
  dp_peak_check(&dp_session.peak, release);
  dp_request_job_reading(false);
  __atomic_store_n(&faults_seen[release], faults, __ATOMIC_RELAXED);
  dp_session_unlock();
}

void dp_before_release(size_t releasing) {
  if (dp_session.state != DP_ACTIVE || dp_thread.busy || !dp_may_count()) return;
  dp_thread.busy = true;
  dp_watch_rss(releasing);
  if (releasing < dp_session.peak.slot->peaks.rss / 128) unmapped += releasing;
  dp_thread.busy = false;
}

void dp_take_last_reading(void) {
  struct dp_process_slot *slot = dp_session.peak.slot;
  struct dp_memory memory;
  if (dp_session.emulated || !dp_read_status(0, &memory)) return;
  if (!dp_is_status_exact()) dp_refine_from_smaps(0, &memory);
  if (!dp_protects_pages()) dp_peak_update(&dp_session.peak, &memory);
  if (memory.high_water > slot->overhead.total)
    dp_usage_apply_high_water(&slot->peaks, memory.high_water - slot->overhead.total);
  dp_request_job_reading(true);
}

void dp_start(void) {
  if (!environ) return; /* the loader is still at work */
  dp_session.state = DP_DISABLED;
  own_pid = DP_SYS(getpid, 0);
  uint64_t wanted_pid = getenv_number("DEVPROF_PID=");
  bool is_first = !wanted_pid || wanted_pid == (uint64_t)own_pid;
  if (dp_same(dp_getenv("DEVPROF_HOOKS="), "off") || !dp_slot_claim(dp_getenv("DEVPROF_ROSTER="))) return;
  if (!is_first && !dp_slot_is_shared()) return;

  struct dp_peak *peak = &dp_session.peak;
  struct dp_out *out = &dp_session.out;
  peak->page_size = dp_auxv(DP_AT_PAGESZ);
  if (!peak->page_size) peak->page_size = 4096;
  peak->freeze = dp_blocks_freeze;
  /* qemu-user makes up /proc/self/stat with a virtual size of 0; its smaps is the emulator's. */
  dp_session.emulated = dp_stat_field(0, DP_STAT_VIRTUAL_SIZE) == 0;
  dp_session.touch_pass = is_first && getenv_number("DEVPROF_TOUCH=");
  dp_session.records_first_blocks = is_first && getenv_number("DEVPROF_FIRSTS=");
  dp_session.repeats = (unsigned)getenv_number("DEVPROF_REPEAT=");
  dp_append(capture_path, sizeof capture_path, dp_getenv("DEVPROF_CAPTURE="));
  dp_append(peak->path, sizeof peak->path, dp_getenv("DEVPROF_PEAK="));
  snapshot_stem = dp_length(peak->path);
  out->fd = 1;
  if (capture_path[0]) out->sink = append_to_capture;
  if (!is_first) disable_records();
  /* The snapshot of an earlier image names stacks that are gone. */
  if (peak->path[0]) DP_SYS(unlinkat, AT_FDCWD, peak->path, 0);
  if (!dp_profile_start()) return dp_slot_set_flags(DP_HEAP_UNKNOWN);
  dp_mappings_start();
#ifndef DP_PRELOAD
  if (is_first) dp_guard_start();
#endif

  dp_begin(out, "start");
  dp_number(out, "version", 1);
  dp_number(out, "page", peak->page_size);
  dp_number(out, "emulated", dp_session.emulated);
  dp_end(out);
  dp_flush(out);
  dp_session.state = DP_ACTIVE;
}

static void write_fork(void) {
  dp_begin(&dp_session.out, "fork");
  dp_end(&dp_session.out);
  dp_flush(&dp_session.out);
}

/* Takes one more snapshot if much of what was freed is still resident. Python has just freed all that it had. */
static void take_last_snapshot(void) {
  static struct dp_peak last;
  struct dp_memory memory;
  if (!dp_session.peak.path[0] || dp_has_python() || dp_session.emulated || dp_protects_pages()) return;
  if (!dp_read_status(0, &memory) || !dp_keeps_freed_memory(dp_session.peak.profile, &memory)) return;
  last = dp_session.peak;
  last.best = 0;
  dp_snapshot_path(last.path, last.path, 0, DP_LAST_SNAPSHOT);
  dp_peak_save(&last);
}

/* Returns the highest reading of RSS. Python's peak is that of its snapshot: see dp_snapshot_would_tell_less. */
static uint64_t peak_rss(void) {
  const struct dp_peak *peak = &dp_session.peak;
  if (dp_has_python() && peak->slot->snapshot_rss) return peak->slot->snapshot_rss;
  return peak->highest > peak->best ? peak->highest : peak->best;
}

void dp_finish(void) {
  if (!dp_is_own_process() || !dp_enter()) return;
  struct dp_out *out = &dp_session.out;
  struct dp_heap heap;
  uint64_t high_water = 0;
  dp_defer_rss(false);
  dp_close_phase();
  dp_take_last_reading();
  if (dp_slot_is_shared()) take_last_snapshot();
  dp_flush(out);
  bool cut = capture_size > CAPTURE_LIMIT;
  finishing = true;
  if (cut) dp_more(out, "\n"); /* ends the line that the limit cut */
  if (cut && has_forked) write_fork();
  struct dp_profile *profile = dp_session.peak.profile;
  if (capture_path[0] && !(dp_session.peak.slot->flags & DP_SHARES_PROFILE)) {
    dp_blocks_freeze(true);
    dp_profile_write(profile, out, own_pid, 0);
    dp_blocks_freeze(false);
  }
  dp_blocks_mark(&heap);
  dp_begin(out, "end");
  dp_number(out, "peak", heap.peak);
  dp_number(out, "count", heap.count);
  dp_number(out, "mapped", profile->mapped_peak);
  dp_number(out, "overflowed", profile->overflowed);
  if (cut) dp_number(out, "cut", 1);
  if (peak_rss()) dp_number(out, "rss", peak_rss());
  if (!dp_session.emulated && dp_sum_field(dp_proc_path(0, "status"), "VmHWM:", &high_water))
    dp_number(out, "hwm", high_water * 1024);
  dp_end(out);
  dp_flush(out);
  dp_slot_set_flags(DP_FINISHED);
  dp_session.state = DP_DISABLED;
  dp_leave();
}

static void at_exit(void *unused) {
  (void)unused;
  dp_finish();
}

/* Starts the hooks again in a forked child. No lock is held across the fork, since that could deadlock with the
 * program's own handlers. A child that finds another thread's work half done leaves itself to the monitor, and
 * says so in its slot: it may be gone before the next sample. */
static void in_forked_child(void) {
  bool was_active = dp_session.state == DP_ACTIVE && !dp_protects_pages();
  dp_session.state = DP_DISABLED;
  dp_room_reset();
  if (!was_active || !dp_slot_is_shared()) return;
  own_pid = DP_SYS(getpid, 0);
  const struct dp_profile *parents = dp_session.peak.profile;
  uint64_t inherited = session_lock ? 0 : parents->inherited + dp_session.peak.slot->heap;
  disable_records();
  *dp_own_pause = NULL;
  dp_slot_claim_after_fork();
  if (session_lock || !dp_regions_are_consistent()) return dp_slot_set_flags(DP_REPLACED);
  dp_blocks_reset();
  dp_mappings_reset();
  if (!dp_slot_is_shared() || !dp_profile_start()) return dp_slot_set_flags(DP_REPLACED);
  dp_session.peak.profile->is_fork = true;
  dp_session.peak.profile->inherited = (int64_t)inherited > 0 ? inherited : 0;
#ifdef DP_PRELOAD
  dp_models_reset();
  dp_python_objects_reset();
  if (dp_has_python() && !dp_python_frames_start()) return dp_slot_set_flags(DP_REPLACED);
#endif
  dp_session.state = DP_ACTIVE;
}

static void in_forking_parent(void) {
  if (has_forked || !dp_enter()) return;
  has_forked = true;
  write_fork();
  dp_leave();
}

/* Starts the session, and registers its handlers. The exit handler comes before the program's own and its destructors,
 * so it runs after them. */
__attribute__((constructor(101))) static void install(void) {
  if (dp_session.state == DP_UNSTARTED) dp_start();
  if (dp_session.state != DP_ACTIVE) return;
  dp_thread.busy = true;
  __cxa_atexit(at_exit, NULL, NULL);
  if (__cxa_at_quick_exit) __cxa_at_quick_exit(at_exit, NULL);
  if (__register_atfork)
    __register_atfork(NULL, in_forking_parent, in_forked_child, NULL);
  else if (pthread_atfork)
    pthread_atfork(NULL, in_forking_parent, in_forked_child);
  dp_thread.busy = false;
#ifdef DP_PRELOAD
  dp_session_lock();
  dp_session.phase = DP_PHASE_MAIN;
  dp_publish_phase();
  dp_session_unlock();
  if (dp_intercepts_malloc() || !dp_enter()) return;
  dp_slot_set_flags(DP_HEAP_UNKNOWN);
  dp_begin(&dp_session.out, "own-allocator");
  dp_end(&dp_session.out);
  dp_flush(&dp_session.out);
  dp_leave();
#endif
}

#ifdef DP_PRELOAD
/* Shells and interpreters leave through these, which run no exit handlers. */
DP_EXPORT void dp_exit_now(int status) __asm__("_exit");
void dp_exit_now(int status) {
  dp_finish();
  for (;;) DP_SYS(exit_group, status);
}

DP_EXPORT void dp_exit_now_c99(int status) __asm__("_Exit");
void dp_exit_now_c99(int status) { dp_exit_now(status); }
#endif
