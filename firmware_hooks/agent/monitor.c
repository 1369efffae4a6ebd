/* Follows a job until it ends: samples its processes, reads them together, and writes its records. */
#include "total.h"

/* Processes that outlive the first are followed until they have done nothing for this long. */
#define QUIET_NS 5000000000u
/* A single process that has done nothing for this long is sampled less often. */
#define IDLE_NS 200000000u
enum { WNOHANG = 1 };

const struct monitor_config *config;

const char *records_path(const char *name) {
  static char path[DP_PATH_MAX];
  path[0] = 0;
  dp_append(path, sizeof path, config->folder);
  dp_append(path, sizeof path, "/");
  dp_append(path, sizeof path, name);
  return path;
}

void open_records(struct dp_out *out, const char *name) {
  out->fd = dp_open(records_path(name), O_WRONLY | O_CREAT | O_APPEND);
}

/* ---- one reading */

/* Returns the job's heap now, raised to a peak that came and went since the last sample. */
static struct sample heap_and_addresses(void) {
  static uint64_t highest;
  struct sample sample = {.ms = watch.ms, .has_heap = watch.running || !watch.heap_unknown};
  uint64_t peak = 0;
  FOR_EACH_PROCESS(process) {
    if (process->slot_copy.peak_heap > peak) peak = process->slot_copy.peak_heap;
    if (!process->has_memory) continue;
    struct dp_profile *profile = profile_of(process, NULL);
    sample.has_heap &= profile && !(process->slot_copy.flags & (DP_HEAP_UNKNOWN | DP_REPLACED));
    if (sample.has_heap) sample.heap += dp_profile_total(profile, DP_HEAP_NOW);
    if (process->limits.addresses > sample.addresses) sample.addresses = process->limits.addresses;
  }
  if (peak > highest && peak > sample.heap) sample.heap = peak;
  sample.has_heap &= sample.heap || sample.addresses;
  if (sample.has_heap && sample.heap > highest) highest = sample.heap;
  return sample;
}

/* Samples every process, and then the watch. The `last` reading before the job is stopped takes a snapshot and a
 * per-stack sample, however recent the ones before. Returns the nanoseconds that the least of readings would take. */
static uint64_t take_reading(bool waited_for, bool last) {
  uint64_t sampling_ns = 0;
  struct sample sample;
  for (int attempts = waited_for ? 3 : 1; attempts; attempts--) {
    uint64_t begun = dp_now_ns();
    watch.ms = (begun - watch.started_ns) / 1000000;
    /* With a reading of the board on each side of RSS, memory that moves from one to the other is not in both. */
    if (waited_for) attribution_update();
    processes_sample();
    attribution_update();
    sampling_ns = dp_now_ns() - begun;
    sample = heap_and_addresses();
    if (total_read(waited_for, &sample)) break;
  }
  if (total_of(&sample.usage)) timeline_add(&sample);
  FOR_EACH_PROCESS(process)
    if (!config->emulated) external_snapshot_if_due(process, last);
  if (!timeline_begin_stack_sample(watch.ms, last)) return sampling_ns;
  FOR_EACH_PROCESS(process)
    if (profile_of(process, NULL) && watch.ms - process->found_ms > watch.ms / 8) timeline_sample_stacks(process);
  return sampling_ns;
}

/* ---- the records */

static void write_records(void) {
  static struct dp_out out;
  long usage[DP_RUSAGE_FIELDS];
  timeline_mark("over", watch.ms);
  open_records(&out, "capture");
  dp_more(&out, "\n"); /* a kill may have cut the last line short */
  processes_write(&out);
  total_finish(&out);
  DP_SYS(getrusage, -1 /* RUSAGE_CHILDREN */, usage);
  dp_begin(&out, "job");
  write_usage(&out, &watch.peaks);
  if (config->process_table && !watch.heap_unknown) dp_number(&out, "heap", config->process_table->peak_heap);
  dp_number(&out, "processes", watch.found);
  dp_number(&out, "largest", watch.largest);
  dp_number(&out, "maxrss", (uint64_t)usage[DP_RUSAGE_MAX_RSS_KIB] * 1024);
  dp_number(&out, "overrun", watch.overrun);
  dp_number(&out, "counters", attribution_board() != NULL);
  dp_end(&out);
  dp_flush(&out);
}

/* ---- the loop */

enum supervisor_state { RUNNING, SUCCEEDED, FAILED };

/* Reaps ended children, and notes how the program's parent ended. Returns false once no child is left. The tracer
 * does not count, since its end sends no signal. */
static bool reap(enum supervisor_state *state) {
  int status;
  long pid, usage[DP_RUSAGE_FIELDS];
  while ((pid = DP_SYS(wait4, -1, &status, WNOHANG, usage)) > 0) {
    if (pid == config->supervisor) {
      *state = status ? FAILED : SUCCEEDED;
    } else {
      endings_note_reaped(pid, status);
      processes_note_orphan(usage);
    }
  }
  return pid == 0;
}

/* Returns whether SIGUSR1 has come. It is blocked, so it waits to be taken. */
static bool is_told_to_stop(void) {
  const uint64_t wanted = 1 << (SIGUSR1 - 1);
  const long no_time[2] = {0, 0};
  return DP_SYS(rt_sigtimedwait, &wanted, 0, no_time, 8) == SIGUSR1;
}

static void signal_all(int signal) {
  endings_note_stop();
  watch.is_stopping = true;
  timeline_mark(signal == SIGKILL ? "kill" : "stop", watch.ms);
  FOR_EACH_PROCESS(process)
    if (!process->ended) DP_SYS(kill, process->pid, signal);
}

/* Sends SIGTERM and then SIGKILL, each in its time. Returns false once it is no use waiting for the job any longer. */
static bool continue_stopping(uint64_t stopped_ns, uint64_t now) {
  static bool terminated, killed;
  uint64_t waited_ns = now - stopped_ns, grace_ns = config->grace_ms * (uint64_t)1000000;
  if (config->attached) return false;
  if (grace_ns && !terminated) signal_all(SIGTERM);
  terminated = true;
  if (waited_ns < grace_ns) return true;
  if (!killed) signal_all(SIGKILL);
  killed = true;
  return waited_ns < grace_ns + 1000000000;
}

/* Returns the time until the next sample. Sampling takes a tenth of one core at most, and less while there is only one
 * process. While memory rises in a way that no hook would see the end of, it takes half, for a while. */
static long pause_ns(uint64_t sampling_ns, bool is_idle) {
  static uint64_t hurried_ns;
  long spent = sampling_ns < 100 * MS ? (long)sampling_ns : 100 * (long)MS;
  static unsigned hurried;
  bool has_time = hurried < 1000 || hurried_ns < (dp_now_ns() - watch.started_ns) / 16;
  if ((watch.needs_quick_samples || total_is_rising()) && has_time) {
    hurried_ns += sampling_ns;
    hurried++;
    return greater(spent, MS / 4);
  }
  if (watch.running != 1) return lesser(2 * MS + 9 * spent, 100 * MS);
  return lesser((is_idle ? 40 : 10) * (long)MS + 12 * spent, 100 * MS);
}

void monitor_prepare(void) {
  if (config->process_table) profiles_create(config->process_table);
  file_status_start();
  attribution_update();
  timeline_start(watch.started_ns = dp_now_ns());
}

void monitor_job(void) {
  static struct dp_process_table no_table;
  struct dp_process_table *process_table = config->process_table ? config->process_table : &no_table;
  enum supervisor_state state = RUNNING;
  uint64_t last_activity = 0, active_ns = watch.started_ns, busy_ns = active_ns, stopped_ns = 0;
  for (;;) {
    int32_t requested = __atomic_load_n(&process_table->readings_requested, __ATOMIC_SEQ_CST);
    bool has_children = reap(&state), is_last = !stopped_ns && is_told_to_stop();
    if (process_table->to_trace) DP_SYS(kill, config->tracer, SIGCHLD); /* the thread that asks may have no right to */
    uint64_t sampling_ns = take_reading(requested != process_table->readings_done || is_last, is_last);
    if (requested != process_table->readings_done) {
      __atomic_store_n(&process_table->readings_done, requested, __ATOMIC_SEQ_CST);
      dp_futex_wake(&process_table->readings_done);
    }
    uint64_t now = dp_now_ns();
    if (is_last) stopped_ns = now;
    /* A service may go into the background and sleep there. */
    if (watch.activity + watch.fault_mark != last_activity) busy_ns = now;
    if (state == RUNNING || config->grace_ms || busy_ns == now) active_ns = now;
    last_activity = watch.activity + watch.fault_mark;
    if (config->attached ? processes->ended : state != RUNNING && !has_children) break;
    if (stopped_ns ? !continue_stopping(stopped_ns, now) : state == FAILED || now - active_ns > QUIET_NS) break;
    long pause[2] = {0, pause_ns(sampling_ns, now - busy_ns > IDLE_NS)};
    /* The parent wakes the monitor before it can be reaped, or in the middle of a reading. */
    if (state == RUNNING && __atomic_load_n(&process_table->program_ended, __ATOMIC_SEQ_CST)) pause[1] = MS;
    DP_SYS(futex, &process_table->readings_requested, 0 /* FUTEX_WAIT */, requested, pause);
  }
  process_table->monitor_ended = 1;
  dp_futex_wake(&process_table->readings_done);
  write_records();
}
