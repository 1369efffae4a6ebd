/* Follows every process of a job, and keeps their joint peak.
 *
 * A process with hooks keeps its own peaks in the roster, and waits for a reading before it gives memory back.
 * Any other is sampled. No process is traced or stopped from here, so each behaves as it does alone.
 */
#include "agent.h"

#define MOST_PROCESSES 512
#define MOST_LISTED 200
/* Processes that outlive the first are followed until they have done nothing for this long. */
#define QUIET_NS 5000000000u
enum { PARENT = 4, FLAGS = 9, MINOR_FAULTS = 10, MAJOR_FAULTS = 12, USER_TIME = 14, SYSTEM_TIME = 15, THREADS = 20 };
enum { FORKED_WITHOUT_EXEC = 0x40, WNOHANG = 1, WALL = 0x40000000, KCMP_VM = 1 };

struct process {
  long pid;
  /* The order in which the processes were found. */
  unsigned number;
  bool ended, listed, has_memory, forked;
  /* From the roster, if it is listed there; else from samples. */
  struct dp_member figures;
  struct dp_usage sampled;
  struct dp_memory now;
};

static struct process processes[MOST_PROCESSES];
static size_t process_count;
static const struct watch *watch;

static struct {
  struct dp_usage peaks;
  unsigned found, running;
  bool heap_unknown, overrun;
  /* The highest RSS of any one process, the hooks included. */
  uint64_t largest;
  uint64_t faults, activity, faults_at_reading;
  uint64_t started_ns, spent_ns;
  /* The board's shared memory and files in RAM, at the first reading and at their most. */
  uint64_t first_shmem_kib, most_shmem_kib;
} job;

static uint64_t total_of(const struct dp_usage *usage) { return usage->rss + usage->swap; }

/* ---- finding processes */

/* When the list is full, the smallest process that has ended makes room. The first always stays. */
static struct process *free_entry(void) {
  struct process *smallest = NULL;
  size_t ended = 0;
  for (struct process *process = processes + 1; process < processes + process_count; process++) {
    if (!process->ended) continue;
    ended++;
    if (!smallest || total_of(&process->figures.peaks) < total_of(&smallest->figures.peaks)) smallest = process;
  }
  if (process_count < MOST_PROCESSES && ended < MOST_LISTED) return &processes[process_count++];
  return smallest;
}

static void note_process(long pid, void *unused) {
  (void)unused;
  if (pid == watch->waiter) return;
  for (size_t i = 0; i < process_count; i++)
    if (processes[i].pid == pid && !processes[i].ended) return;
  struct process *process = free_entry();
  if (process) *process = (struct process){.pid = pid, .number = job.found++};
  job.overrun |= !process;
}

static void note_if_alive(long pid, void *unused) {
  uint64_t stat[DP_STAT_FIELDS];
  /* A zombie has no virtual size. One whose first thread alone has ended has more threads. */
  if (dp_read_stat(pid, stat) && (stat[23] || stat[THREADS] > 1)) note_process(pid, unused);
}

/* Going through /proc is slow, and needed only when the kernel has given out another process number. */
static void find_processes(void) {
  static char last_number[24];
  bool changed = false;
  dp_lines_open("/proc/loadavg");
  for (const char *line; (line = dp_lines_next());) {
    const char *word = line + dp_length(line);
    while (word > line && word[-1] != ' ') word--;
    changed = !dp_same(word, last_number) || dp_same(word, "0");
    last_number[0] = 0;
    dp_append(last_number, sizeof last_number, word);
  }
  for (uint32_t i = 0; watch->roster && i < watch->roster->used; i++)
    if (watch->roster->members[i].pid) note_process(watch->roster->members[i].pid, NULL);
  if (changed || !last_number[0]) each_descendant(DP_SYS(getpid, 0), note_if_alive, NULL);
}

/* ---- one process */

static struct dp_member *member_of(const struct process *process) {
  for (uint32_t i = 0; watch->roster && i < watch->roster->used; i++)
    if (watch->roster->members[i].pid == process->pid) return &watch->roster->members[i];
  return NULL;
}

/* Its figures become final. Samples count only where the hooks did not watch it to its end. */
static void conclude(struct process *process) {
  struct dp_member *figures = &process->figures;
  if (!(figures->flags & DP_FINISHED)) dp_usage_raise(&figures->peaks, &process->sampled);
  /* A child that shared its parent's memory until it ended has had no heap of its own. */
  bool unhooked = !process->listed && total_of(&figures->peaks);
  if (unhooked || (figures->flags & DP_REPLACED)) figures->flags |= DP_HEAP_UNKNOWN;
  job.heap_unknown |= (figures->flags & DP_HEAP_UNKNOWN) != 0;
  uint64_t with_hooks = total_of(&figures->peaks) + figures->own;
  if (with_hooks > job.largest) job.largest = with_hooks;
}

static void retire(struct process *process, struct dp_member *member) {
  conclude(process);
  process->ended = true;
  process->has_memory = false;
  if (!member) return;
  *member = (struct dp_member){.pid = member->pid};
  __atomic_store_n(&member->pid, 0, __ATOMIC_SEQ_CST);
}

/* A child of vfork or posix_spawn lives in its parent's memory until it calls exec. Without kcmp, equal figures
 * tell: a real fork leaves the child fewer pages of files. */
static bool borrows_memory(const struct process *process, long parent) {
  struct dp_memory parents;
  long different = DP_SYS(kcmp, process->pid, parent, KCMP_VM, 0);
  if (different >= 0) return !different;
  if (!dp_read_status(parent, &parents)) return false;
  return parents.rss == process->now.rss && parents.high_water == process->now.high_water;
}

static bool is_still_a_fork(const struct process *process) {
  return (dp_stat_field(process->pid, FLAGS) & FORKED_WITHOUT_EXEC) != 0;
}

static void look_at(struct process *process) {
  uint64_t stat[DP_STAT_FIELDS];
  bool alive = dp_read_stat(process->pid, stat) && (stat[23] || stat[THREADS] > 1);
  struct dp_member *member = member_of(process);
  if (member) {
    process->listed = true;
    process->figures = *member;
  }
  if (!alive) return retire(process, member);
  job.running++;
  job.faults += stat[MINOR_FAULTS] + stat[MAJOR_FAULTS] + (uint64_t)process->pid;
  job.activity += stat[USER_TIME] + stat[SYSTEM_TIME];
  process->forked = (stat[FLAGS] & FORKED_WITHOUT_EXEC) != 0;
  process->has_memory = dp_read_status(process->pid, &process->now);
  if (process->forked && !member) {
    /* The first process is a copy of the agent until it calls exec. */
    bool borrowed = (long)stat[PARENT] == watch->waiter || borrows_memory(process, (long)stat[PARENT]);
    if (borrowed || !is_still_a_fork(process)) process->has_memory = false;
  }
  if (!process->has_memory) return;
  if (!member || (member->flags & DP_REPLACED)) {
    dp_read_command(process->pid, process->figures.command);
    if (member) dp_copy(member->command, process->figures.command, DP_COMMAND_BYTES);
    process->figures.own = 0;
  }
  /* The table is counted before it grows, so a later figure for it is never too small. */
  uint64_t own = member && !(member->flags & DP_REPLACED) ? member->own : 0;
  dp_usage_offer(&process->sampled, &process->now, own);
  if (process->now.high_water > own) dp_usage_allow_for(&process->sampled, process->now.high_water - own);
}

/* ---- all of them together */

/* Whether every process that was read is as it was. If one has gone, its share of a page has been counted twice. */
static bool are_unchanged(void) {
  for (const struct process *process = processes; process < processes + process_count; process++) {
    uint64_t stat[DP_STAT_FIELDS];
    if (!process->has_memory) continue;
    if (!dp_read_stat(process->pid, stat) || !stat[23]) return false;
    if (process->forked && !(stat[FLAGS] & FORKED_WITHOUT_EXEC)) return false;
  }
  return true;
}

/* Returns false if the reading was spoilt. */
static bool read_together(bool asked) {
  struct dp_memory sum = {0};
  uint64_t own = 0;
  unsigned count = 0;
  for (const struct process *process = processes; process < processes + process_count; process++) {
    if (!process->has_memory) continue;
    count++;
    own += process->figures.own;
    sum.rss += process->now.rss;
    sum.anonymous += process->now.anonymous;
    sum.swap += process->now.swap;
    sum.shared += process->now.shared;
    sum.page_tables += process->now.page_tables;
  }
  /* The plain sum counts shared pages again, so it is an upper bound. Nothing grows without a page fault. */
  bool may_be_peak = sum.rss + sum.swap > total_of(&job.peaks) + own;
  may_be_peak |= sum.anonymous + sum.swap > job.peaks.anonymous + own;
  if (count < 2 || !may_be_peak || job.faults == job.faults_at_reading) return true;
  uint64_t begun = dp_now_ns();
  if (!asked && job.spent_ns > 200000000 + (begun - job.started_ns) / 10) return true;
  joint_begin();
  for (const struct process *process = processes; process < processes + process_count; process++)
    if (process->has_memory) joint_add(process->pid);
  joint_total(&sum);
  job.spent_ns += dp_now_ns() - begun;
  if (!are_unchanged()) return false;
  if (sum.shared > sum.rss - sum.anonymous) sum.shared = sum.rss - sum.anonymous;
  dp_usage_offer(&job.peaks, &sum, own);
  job.faults_at_reading = job.faults;
  return true;
}

static void take_reading(bool asked) {
  for (int attempt = 0; attempt < 3; attempt++) {
    find_processes();
    job.running = 0;
    job.faults = job.activity = 0;
    for (struct process *process = processes; process < processes + process_count; process++)
      if (!process->ended) look_at(process);
    if (watch->roster && job.running > 1) watch->roster->crowded = 1;
    if (read_together(asked) || !asked) return;
  }
}

/* A file that is written to a folder in RAM takes memory that is in no process's RSS. */
static void read_shmem(bool is_first) {
  uint64_t now;
  if (!dp_sum_field("/proc/meminfo", "Shmem:", &now)) return;
  if (is_first) job.first_shmem_kib = now;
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
  const struct dp_member *figures = &process->figures;
  dp_begin(out, "process");
  dp_number(out, "pid", (uint64_t)process->pid);
  dp_number(out, "order", process->number);
  dp_text(out, "command", figures->command);
  write_usage(out, &figures->peaks);
  dp_number(out, "table", figures->own);
  if (!(figures->flags & DP_HEAP_UNKNOWN)) dp_number(out, "heap", figures->peak_heap);
  dp_number(out, "hooked", process->listed);
  dp_number(out, "finished", (figures->flags & DP_FINISHED) != 0);
  dp_number(out, "replaced", (figures->flags & DP_REPLACED) != 0);
  dp_number(out, "running", !process->ended);
  dp_end(out);
}

static void write_records(void) {
  static struct dp_out out;
  long usage[18];
  out.fd = dp_open(watch->capture_path, O_WRONLY | O_CREAT | O_APPEND);
  dp_more(&out, "\n"); /* a kill may have cut the last line short */
  for (struct process *process = processes; process < processes + process_count; process++) {
    if (!process->ended) conclude(process);
    write_process(&out, process);
  }
  DP_SYS(getrusage, -1 /* RUSAGE_CHILDREN */, usage);
  dp_begin(&out, "job");
  write_usage(&out, &job.peaks);
  if (watch->roster && !job.heap_unknown) dp_number(&out, "heap", watch->roster->peak_heap);
  dp_number(&out, "processes", job.found);
  dp_number(&out, "largest", job.largest);
  dp_number(&out, "maxrss", (uint64_t)usage[4] * 1024);
  dp_number(&out, "overrun", job.overrun);
  dp_number(&out, "shmem", (job.most_shmem_kib - job.first_shmem_kib) * 1024);
  dp_end(&out);
  dp_flush(&out);
}

/* ---- the loop */

enum waiter_state { RUNNING, SUCCEEDED, FAILED };

/* Collects the dead, and notes how the program's parent ended. False once no child is left. */
static bool reap(enum waiter_state *state) {
  int status;
  long pid;
  while ((pid = DP_SYS(wait4, -1, &status, WNOHANG | WALL, 0)) > 0)
    if (pid == watch->waiter) *state = status ? FAILED : SUCCEEDED;
  return pid == 0;
}

void monitor_job(const struct watch *given) {
  static struct dp_roster no_roster;
  struct dp_roster *roster = given->roster ? given->roster : &no_roster;
  enum waiter_state state = RUNNING;
  uint64_t last_activity = 0, active_ns = job.started_ns = dp_now_ns();
  watch = given;
  read_shmem(true);
  for (;;) {
    uint64_t begun = dp_now_ns();
    int32_t asked = __atomic_load_n(&roster->asked, __ATOMIC_SEQ_CST);
    bool has_children = reap(&state);
    take_reading(asked != roster->taken);
    read_shmem(false);
    if (asked != roster->taken) {
      __atomic_store_n(&roster->taken, asked, __ATOMIC_SEQ_CST);
      dp_futex_wake(&roster->taken);
    }
    uint64_t now = dp_now_ns();
    if (state == RUNNING || job.activity + job.faults != last_activity) active_ns = now;
    last_activity = job.activity + job.faults;
    /* A little after the time limit, so that the agent has seen it pass. */
    bool gives_up = state == FAILED || now - active_ns > QUIET_NS || now > watch->deadline_ns + 300000000;
    if (state != RUNNING && (!has_children || gives_up)) break;
    /* Sampling takes a tenth of one core at most, and less while there is only one process. */
    uint32_t busy_ms = (uint32_t)((now - begun) >> 20);
    uint32_t pause_ms = job.running == 1 ? 10 + 20 * busy_ms : 2 + 9 * busy_ms;
    dp_futex_wait(&roster->asked, asked, pause_ms < 100 ? pause_ms : 100);
  }
  roster->closed = 1;
  dp_futex_wake(&roster->taken);
  write_records();
}
