/* Follows every process of a job, and keeps the peak of their memory together.
 *
 * A process with hooks keeps its own peaks in the process table, and waits for a reading before it gives memory back.
 * Any other is sampled. No process is traced or stopped from here, so each behaves as it does alone. */
#include "monitor.h"

#define MAX_PROCESSES 512
#define MAX_LISTED 200
/* Processes that outlive the first are followed until they have done nothing for this long. */
#define QUIET_NS 5000000000u
/* A single process that has done nothing for this long is sampled less often. */
#define IDLE_NS 200000000u
enum { FORKED_WITHOUT_EXEC = 0x40, WNOHANG = 1, WALL = 0x40000000, KCMP_VM = 1 };

static struct process processes[MAX_PROCESSES];
static size_t process_count;
const struct monitor_config *config;

static struct {
  struct dp_usage peaks;
  unsigned found, running;
  bool heap_unknown;
  /* More processes ran at once than the list holds. */
  bool overrun;
  /* The highest RSS of any one process, the hooks included. */
  uint64_t largest;
  uint64_t faults, activity, faults_at_reading;
  uint64_t started_ns, spent_ns, ms;
  /* The last reading of several processes together, and the plain sum of their RSS at that time. */
  struct dp_usage last_reading;
  uint64_t sum_at_reading;
  /* The highest figures that the timeline has had. */
  uint64_t highest_total, highest_heap;
  /* The board's shared memory and files in RAM, at the first reading and at their most. */
  uint64_t first_shmem_kib, most_shmem_kib;
} job;

static uint64_t total_of(const struct dp_usage *usage) { return usage->rss + usage->swap; }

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

/* ---- finding processes */

/* Returns an entry for a new process, or NULL if all are running. When the list is full, the smallest process that has
 * ended makes room. The first always stays. */
static struct process *claim_entry(void) {
  struct process *smallest = NULL;
  size_t ended = 0;
  for (struct process *process = processes + 1; process < processes + process_count; process++) {
    if (!process->ended) continue;
    ended++;
    if (!smallest || total_of(&process->slot_copy.peaks) < total_of(&smallest->slot_copy.peaks)) smallest = process;
  }
  if (process_count < MAX_PROCESSES && ended < MAX_LISTED) return &processes[process_count++];
  return smallest;
}

static void note_process(long pid, void *unused) {
  (void)unused;
  if (pid == config->supervisor || pid == DP_SYS(getpid, 0)) return;
  for (size_t i = 0; i < process_count; i++)
    if (processes[i].pid == pid && !processes[i].ended) return;
  struct process *process = claim_entry();
  if (process) *process = (struct process){.pid = pid, .number = job.found++, .found_ms = job.ms};
  job.overrun |= !process;
}

/* Reads a process's stat, and returns whether it is alive. A zombie has no virtual size; neither has a process whose
 * first thread alone has ended, but that has more threads. */
static bool read_stat_if_alive(long pid, uint64_t stat[DP_STAT_FIELDS]) {
  return dp_read_stat(pid, stat) && (stat[DP_STAT_VIRTUAL_SIZE] || stat[DP_STAT_THREADS] > 1);
}

static void note_if_alive(long pid, void *unused) {
  uint64_t stat[DP_STAT_FIELDS];
  if (read_stat_if_alive(pid, stat)) note_process(pid, unused);
}

/* Returns the pid that the kernel gave out last, or 0 if it does not say. */
static long last_pid(void) {
  long number = 0;
  dp_lines_open("/proc/loadavg");
  for (const char *line; (line = dp_lines_next());) {
    const char *word = line + dp_length(line);
    while (word > line && word[-1] != ' ') word--;
    number = (long)dp_parse(&word, 10);
  }
  return number;
}

/* Adds the job's new processes to the list. Going through /proc is slow, so only new pids are looked at. Each is looked
 * at twice, since a process has its pid a moment before it can be seen. */
static void find_processes(void) {
  static long previous, before_that;
  if (!job.found && !config->attached) previous = before_that = DP_SYS(getpid, 0);
  long latest = last_pid(), least = latest < previous || previous < before_that ? 0 : before_that + 1;
  bool may_have_new = !latest || latest != before_that || latest != previous;
  before_that = previous;
  previous = latest;
  for (uint32_t i = 0; config->process_table && i < config->process_table->used; i++)
    if (config->process_table->slots[i].pid) note_process(config->process_table->slots[i].pid, NULL);
  if (config->attached && !job.found) note_process(config->attached, NULL);
  long root = config->attached ? config->attached : DP_SYS(getpid, 0);
  if (may_have_new) each_descendant(root, least, note_if_alive, NULL);
}

/* ---- one process */

static struct dp_process_slot *slot_of(const struct process *process) {
  for (uint32_t i = 0; config->process_table && i < config->process_table->used; i++)
    if (config->process_table->slots[i].pid == process->pid) return &config->process_table->slots[i];
  return NULL;
}

/* Makes a process's figures final. Samples count only where the hooks did not watch it to its end. */
static void finalize(struct process *process) {
  struct dp_process_slot *slot_copy = &process->slot_copy;
  if (!(slot_copy->flags & DP_FINISHED)) dp_usage_raise(&slot_copy->peaks, &process->sampled);
  /* A child that shared its parent's memory until it ended has had no heap of its own. */
  bool unhooked = !process->has_slot && total_of(&slot_copy->peaks);
  if (unhooked || (slot_copy->flags & DP_REPLACED)) slot_copy->flags |= DP_HEAP_UNKNOWN;
  uint64_t with_hooks = total_of(&slot_copy->peaks) + slot_copy->overhead.total;
  if (with_hooks > job.largest) job.largest = with_hooks;
  if (process->profile && process->profile->overflowed) slot_copy->flags |= DP_HEAP_UNKNOWN;
  job.heap_unknown |= (slot_copy->flags & DP_HEAP_UNKNOWN) != 0;
  profile_finalize(process);
}

/* Finalizes a process that has ended, and frees its slot. */
static void retire(struct process *process, struct dp_process_slot *slot) {
  process->ended = true;
  process->ended_ms = job.ms;
  finalize(process);
  endings_note_gone(process);
  process->has_memory = false;
  if (!slot) return;
  *slot = (struct dp_process_slot){.pid = slot->pid};
  __atomic_store_n(&slot->pid, 0, __ATOMIC_SEQ_CST);
}

/* Returns whether a process lives in its parent's memory, as a child of vfork or posix_spawn does until it calls exec.
 * Without kcmp, equal figures tell: a real fork leaves the child fewer pages of files. */
static bool shares_parents_memory(const struct process *process, long parent) {
  struct dp_memory parents;
  long different = DP_SYS(kcmp, process->pid, parent, KCMP_VM, 0);
  if (different >= 0) return !different;
  if (!dp_read_status(parent, &parents)) return false;
  return parents.rss == process->now.rss && parents.high_water == process->now.high_water;
}

static bool is_still_a_fork(const struct process *process) {
  return (dp_stat_field(process->pid, DP_STAT_FLAGS) & FORKED_WITHOUT_EXEC) != 0;
}

static void sample_process(struct process *process) {
  uint64_t stat[DP_STAT_FIELDS];
  bool alive = read_stat_if_alive(process->pid, stat);
  struct dp_process_slot *slot = slot_of(process);
  if (slot) {
    process->has_slot = true;
    process->slot_copy = *slot;
    profile_of(process, slot);
  }
  if (!alive) return retire(process, slot);
  job.running++;
  job.faults += stat[DP_STAT_MINOR_FAULTS] + stat[DP_STAT_MAJOR_FAULTS] + (uint64_t)process->pid;
  job.activity += stat[DP_STAT_USER_TIME] + stat[DP_STAT_SYSTEM_TIME];
  process->forked = (stat[DP_STAT_FLAGS] & FORKED_WITHOUT_EXEC) != 0;
  process->has_memory = dp_read_status(process->pid, &process->now);
  if (process->pid == config->attached) process->forked = false; /* a daemon, or one worker of a server */
  if (process->forked && !slot) {
    /* The first process is a copy of the agent until it calls exec. */
    long parent = (long)stat[DP_STAT_PARENT];
    bool borrowed = parent == config->supervisor || shares_parents_memory(process, parent);
    if (borrowed || !is_still_a_fork(process)) process->has_memory = false;
  }
  if (!process->has_memory) return;
  if (!slot || (slot->flags & DP_REPLACED)) {
    dp_read_command(process->pid, process->slot_copy.command);
    if (slot) dp_copy(slot->command, process->slot_copy.command, DP_COMMAND_BYTES);
    process->slot_copy.overhead = (struct dp_overhead){0, 0};
  }
  /* The hooks' table is counted before it grows, so a later figure for it is never too small. */
  if (slot && !(slot->flags & DP_REPLACED)) process->slot_copy.overhead = slot->overhead;
  limits_sample(process, stat);
  uint64_t high_water = process->now.high_water, overhead = process->slot_copy.overhead.total;
  dp_usage_update(&process->sampled, &process->now, process->slot_copy.overhead);
  if (config->attached && !process->found_ms && !process->earlier_peak) process->earlier_peak = high_water;
  if (high_water > overhead && high_water > process->earlier_peak)
    dp_usage_apply_high_water(&process->sampled, high_water - overhead);
}

/* ---- all of them together */

/* Returns whether every process that was read is as it was. If one has gone, its share of a page has been counted
 * twice. */
static bool are_processes_unchanged(void) {
  for (const struct process *process = processes; process < processes + process_count; process++) {
    uint64_t stat[DP_STAT_FIELDS];
    if (!process->has_memory) continue;
    if (!dp_read_stat(process->pid, stat) || !stat[DP_STAT_VIRTUAL_SIZE]) return false;
    if (process->forked && !(stat[DP_STAT_FLAGS] & FORKED_WITHOUT_EXEC)) return false;
  }
  return true;
}

enum reading { NOT_READ, READ, INCONSISTENT };

/* Reads the memory of all the processes together, if that is worth its time. With READ, the result is in `now`. */
static enum reading read_job_memory(bool requested, struct dp_usage *now) {
  struct dp_memory sum = {0};
  struct dp_overhead overhead = {0, 0};
  unsigned count = 0;
  for (const struct process *process = processes; process < processes + process_count; process++) {
    if (!process->has_memory) continue;
    count++;
    overhead.total += process->slot_copy.overhead.total;
    overhead.shared += process->slot_copy.overhead.shared;
    sum.rss += process->now.rss;
    sum.anonymous += process->now.anonymous;
    sum.swap += process->now.swap;
    sum.shared += process->now.shared;
    sum.page_tables += process->now.page_tables;
  }
  /* The plain sum counts shared pages again, so it is an upper bound. Nothing grows without a page fault. */
  struct dp_usage bound = *now = dp_usage_of(&sum, overhead);
  if (count < 2) return count ? READ : NOT_READ;
  *now = job.last_reading;
  if (job.faults == job.faults_at_reading && sum.rss == job.sum_at_reading) return READ;
  bool may_be_peak = total_of(&bound) > total_of(&job.peaks) || bound.anonymous > job.peaks.anonymous;
  uint64_t begun = dp_now_ns(), plain_sum = sum.rss, elapsed = begun - job.started_ns;
  /* A reading for the timeline alone leaves half of the time for those that may be a peak. */
  bool is_wanted = may_be_peak && (requested || job.spent_ns < 200000000 + elapsed / 10);
  if (!is_wanted && !(timeline_is_due(job.ms) && job.spent_ns < 50000000 + elapsed / 20)) return NOT_READ;
  job_memory_begin();
  for (const struct process *process = processes; process < processes + process_count; process++)
    if (process->has_memory) job_memory_add(process->pid);
  job_memory_total(&sum);
  job.spent_ns += dp_now_ns() - begun;
  if (!are_processes_unchanged()) return INCONSISTENT;
  /* job_memory_add has left the profiles out already. */
  sum.shared = bound.shared < sum.rss - sum.anonymous ? bound.shared : sum.rss - sum.anonymous;
  *now = job.last_reading = dp_usage_of(&sum, (struct dp_overhead){overhead.total - overhead.shared, 0});
  dp_usage_raise(&job.peaks, now);
  job.faults_at_reading = job.faults;
  job.sum_at_reading = plain_sum;
  return READ;
}

/* Raises a sample to a peak that came and went since the one before, which the process's own figures have kept. */
static void include_missed_peaks(struct sample *sample, const struct process *process) {
  const struct dp_usage *peaks = &process->slot_copy.peaks;
  if (!process->ended && total_of(&process->sampled) > total_of(peaks)) peaks = &process->sampled;
  if (total_of(peaks) > job.highest_total && total_of(peaks) > total_of(&sample->usage)) {
    sample->usage = *peaks;
    sample->with_hooks = process->has_slot;
  }
  if (process->slot_copy.peak_heap > job.highest_heap && process->slot_copy.peak_heap > sample->heap) {
    sample->heap = process->slot_copy.peak_heap;
    sample->has_heap |= !job.running && !job.heap_unknown;
  }
}

static void add_to_timeline(const struct dp_usage *now) {
  struct sample sample = {.ms = job.ms, .has_heap = true};
  unsigned count = 0;
  for (struct process *process = processes; process < processes + process_count; process++) {
    if (!process->has_memory) continue;
    struct dp_profile *profile = profile_of(process, NULL);
    sample.has_heap &= profile && !(process->slot_copy.flags & (DP_HEAP_UNKNOWN | DP_REPLACED));
    sample.with_hooks = !count++ && process->has_slot;
    if (process->limits.addresses > sample.addresses) sample.addresses = process->limits.addresses;
    if (sample.has_heap) sample.heap += dp_profile_total(profile, DP_HEAP_NOW);
  }
  sample.has_heap &= count != 0;
  if (now) sample.usage = *now;
  for (const struct process *process = processes; process < processes + process_count; process++)
    include_missed_peaks(&sample, process);
  if (!total_of(&sample.usage)) return;
  if (total_of(&sample.usage) > job.highest_total) job.highest_total = total_of(&sample.usage);
  if (sample.has_heap && sample.heap > job.highest_heap) job.highest_heap = sample.heap;
  timeline_add(&sample);
}

/* Samples every process, and then the job. The `last` reading before the job is stopped takes a snapshot and a
 * per-stack sample, however recent the ones before. */
static void take_reading(bool requested, bool last) {
  struct dp_usage now;
  enum reading reading = INCONSISTENT;
  job.ms = (dp_now_ns() - job.started_ns) / 1000000;
  for (int attempts = requested ? 3 : 1; attempts && reading == INCONSISTENT; attempts--) {
    find_processes();
    job.running = 0;
    job.faults = job.activity = 0;
    for (struct process *process = processes; process < processes + process_count; process++)
      if (!process->ended) sample_process(process);
    if (config->process_table && job.running > 1) config->process_table->has_several_processes = 1;
    reading = read_job_memory(requested, &now);
  }
  add_to_timeline(reading == READ ? &now : NULL);
  if (process_count && !config->emulated) external_snapshot_if_due(processes, last);
  if (!timeline_begin_stack_sample(job.ms, last)) return;
  for (struct process *process = processes; process < processes + process_count; process++)
    if (profile_of(process, NULL) && job.ms - process->found_ms > job.ms / 8) timeline_sample_stacks(process);
}

/* Tracks the board's Shmem, less the profiles. A file that is written to a folder in RAM takes memory that is in no
 * process's RSS. */
static void read_shmem(bool is_first) {
  uint64_t now;
  if (!dp_sum_field("/proc/meminfo", "Shmem:", &now)) return;
  if (is_first) job.first_shmem_kib = now;
  for (uint32_t i = 0; config->process_table && i < config->process_table->used; i++)
    now -= dp_min((size_t)now, (size_t)(config->process_table->slots[i].overhead.shared >> 10));
  if (now > job.most_shmem_kib) job.most_shmem_kib = now;
}

/* ---- the records */

static void write_usage(struct dp_out *out, const struct dp_usage *usage) {
  dp_number(out, "rss", usage->rss);
  dp_number(out, "swap", usage->swap);
  dp_number(out, "anon", usage->anonymous);
  dp_number(out, "shared", usage->shared);
  dp_number(out, "tables", usage->page_tables);
}

static void write_process(struct dp_out *out, const struct process *process) {
  const struct dp_process_slot *slot_copy = &process->slot_copy;
  dp_begin(out, "process");
  dp_number(out, "pid", (uint64_t)process->pid);
  dp_number(out, "order", process->number);
  dp_text(out, "command", slot_copy->command);
  write_usage(out, &slot_copy->peaks);
  dp_number(out, "table", slot_copy->overhead.total);
  if (!(slot_copy->flags & DP_HEAP_UNKNOWN)) dp_number(out, "heap", slot_copy->peak_heap);
  dp_number(out, "hooked", process->has_slot);
  dp_number(out, "finished", (slot_copy->flags & DP_FINISHED) != 0);
  dp_number(out, "replaced", (slot_copy->flags & DP_REPLACED) != 0);
  dp_number(out, "running", !process->ended);
  dp_number(out, "from", process->found_ms);
  if (process->ended) dp_number(out, "until", process->ended_ms);
  if (process->earlier_peak) dp_number(out, "earlier", process->earlier_peak);
  limits_write(out, process);
  dp_end(out);
}

static void write_records(void) {
  static struct dp_out out;
  long usage[DP_RUSAGE_FIELDS];
  timeline_mark("over", job.ms);
  if (process_count) external_snapshot_keep_higher(processes);
  open_records(&out, "capture");
  dp_more(&out, "\n"); /* a kill may have cut the last line short */
  for (struct process *process = processes; process < processes + process_count; process++) {
    if (!process->ended) finalize(process);
    write_process(&out, process);
  }
  DP_SYS(getrusage, -1 /* RUSAGE_CHILDREN */, usage);
  dp_begin(&out, "job");
  write_usage(&out, &job.peaks);
  if (config->process_table && !job.heap_unknown) dp_number(&out, "heap", config->process_table->peak_heap);
  dp_number(&out, "processes", job.found);
  dp_number(&out, "largest", job.largest);
  dp_number(&out, "maxrss", (uint64_t)usage[DP_RUSAGE_MAX_RSS_KIB] * 1024);
  dp_number(&out, "overrun", job.overrun);
  dp_number(&out, "shmem", (job.most_shmem_kib - job.first_shmem_kib) * 1024);
  dp_end(&out);
  dp_flush(&out);
}

/* ---- the loop */

enum supervisor_state { RUNNING, SUCCEEDED, FAILED };

/* Reaps ended children, and notes how the program's parent ended. Returns false once no child is left. */
static bool reap(enum supervisor_state *state) {
  int status;
  long pid;
  while ((pid = DP_SYS(wait4, -1, &status, WNOHANG | WALL, 0)) > 0)
    if (pid == config->supervisor) *state = status ? FAILED : SUCCEEDED;
    else endings_note_reaped(pid, status);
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
  timeline_mark(signal == SIGKILL ? "kill" : "stop", job.ms);
  for (const struct process *process = processes; process < processes + process_count; process++)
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

void monitor_prepare(const struct monitor_config *given) {
  config = given;
  if (config->process_table) profiles_create(config->process_table);
  read_shmem(true);
  timeline_start(job.started_ns = dp_now_ns());
}

void monitor_job(void) {
  static struct dp_process_table no_table;
  struct dp_process_table *process_table = config->process_table ? config->process_table : &no_table;
  enum supervisor_state state = RUNNING;
  uint64_t last_activity = 0, active_ns = job.started_ns, busy_ns = active_ns, stopped_ns = 0;
  for (;;) {
    uint64_t begun = dp_now_ns();
    int32_t requested = __atomic_load_n(&process_table->readings_requested, __ATOMIC_SEQ_CST);
    bool has_children = reap(&state), is_last = !stopped_ns && is_told_to_stop();
    read_shmem(false);
    take_reading(requested != process_table->readings_done || is_last, is_last);
    if (requested != process_table->readings_done) {
      __atomic_store_n(&process_table->readings_done, requested, __ATOMIC_SEQ_CST);
      dp_futex_wake(&process_table->readings_done);
    }
    uint64_t now = dp_now_ns();
    if (is_last) stopped_ns = now;
    /* A service may go into the background and sleep there. */
    if (job.activity + job.faults != last_activity) busy_ns = now;
    if (state == RUNNING || config->grace_ms || busy_ns == now) active_ns = now;
    last_activity = job.activity + job.faults;
    if (config->attached ? processes->ended : state != RUNNING && !has_children) break;
    if (stopped_ns ? !continue_stopping(stopped_ns, now) : state == FAILED || now - active_ns > QUIET_NS) break;
    /* Sampling takes a tenth of one core at most, and less while there is only one process. */
    uint32_t busy_ms = (uint32_t)((now - begun) >> 20);
    uint32_t single_ms = now - busy_ns > IDLE_NS ? 40 : 10;
    uint32_t pause_ms = job.running == 1 ? single_ms + 20 * busy_ms : 2 + 9 * busy_ms;
    /* The parent wakes the monitor before it can be reaped, or in the middle of a reading. */
    if (state == RUNNING && __atomic_load_n(&process_table->program_ended, __ATOMIC_SEQ_CST)) pause_ms = 1;
    dp_futex_wait(&process_table->readings_requested, requested, pause_ms < 100 ? pause_ms : 100);
  }
  process_table->monitor_ended = 1;
  dp_futex_wake(&process_table->readings_done);
  write_records();
}
