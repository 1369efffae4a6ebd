/* Finds out who has run between two readings. Memory is taken by a process while it runs, so a change of the board's
 * counters is the job's if no other program ran meanwhile. Any user may read any process's clock of CPU time. */
#include "total.h"

#define MAX_KNOWN 1024
/* The kernel hands out memory at no more than this, in KiB for each 1,024 ns on a core. */
#define FASTEST_RATE 16
/* The clock of a process that is on another core moves only with each tick. */
#define TICK_NS (12 * MS)
enum { KERNEL_THREAD = 0x200000 };

enum kind { NOT_YET_RUN, OF_JOB, OTHER, OF_LINK, IGNORED, KINDS };

/* A process on the board. Only the low bits of its clock are kept. */
static struct known {
  int32_t pid;
  uint32_t microseconds;
  enum kind kind;
} known[MAX_KNOWN];
static size_t known_count;
/* Whether there may be processes that are not in the list: with hidepid, in a container, or for lack of room. */
static bool has_hidden;

static bool read_clock(struct known *process) {
  long time[2];
  if (DP_SYS(clock_gettime, ~(unsigned long)process->pid << 3 | 2 /* its CPUCLOCK_SCHED */, time)) return false;
  process->microseconds = (uint32_t)time[0] * 1000000 + (uint32_t)time[1] / 1000;
  return true;
}

static void add_if_new(long pid, void *is_first) {
  for (size_t i = known_count; i--;)
    if (known[i].pid == pid) return;
  has_hidden |= known_count == MAX_KNOWN;
  if (known_count == MAX_KNOWN) return;
  known[known_count] = (struct known){.pid = (int32_t)pid};
  if (is_first) read_clock(&known[known_count]);
  known_count++;
}

/* Returns whether a process is the agent, or the SSH or adb server that it speaks through. */
static bool is_of_link(long pid) {
  char name[DP_COMMAND_BYTES] = "";
  long agent = DP_SYS(getppid, 0);
  if (!descends_from(agent, pid, 3)) return false;
  dp_lines_open(dp_proc_path(pid, "comm"));
  for (const char *line; (line = dp_lines_next());) dp_append(name, sizeof name, line);
  return pid == agent || dp_after(name, "sshd") || dp_same(name, "dropbear") || dp_same(name, "adbd");
}

static void classify(struct known *process) {
  long pid = process->pid;
  if (is_devprofs(pid) || dp_stat_field(pid, DP_STAT_FLAGS) & KERNEL_THREAD)
    process->kind = IGNORED;
  else if (belongs_to_job(pid))
    process->kind = OF_JOB;
  else
    process->kind = is_of_link(pid) ? OF_LINK : OTHER;
}

/* Returns how many threads of the job may be running now, by the last sample. */
static long running_in_job(void) {
  long count = 0;
  FOR_EACH_PROCESS(process)
    if (!process->ended) count += process->threads > 1 ? process->threads : process->is_running;
  return count;
}

/* Adds up the microseconds that each kind of process has had since the last call. An end counts as one. */
static void sum_times(long times[KINDS]) {
  for (struct known *process = known; process < known + known_count; process++) {
    if (process->kind == IGNORED) continue;
    uint32_t before = process->microseconds;
    bool exists = read_clock(process);
    if (exists && process->microseconds == before) continue;
    if (process->kind == NOT_YET_RUN) classify(process);
    times[process->kind] += exists ? clamp((int32_t)(process->microseconds - before), 1, 1000000) : 1;
    if (!exists) *process-- = known[--known_count];
  }
}

/* Returns whether another program is running now. What runs beside the job is often only the kernel's own work. */
static bool is_another_running(void) {
  for (struct known *process = known; process < known + known_count; process++) {
    if (process->kind == NOT_YET_RUN) classify(process);
    if (process->kind == OTHER && dp_stat_field(process->pid, DP_STAT_STATE) == 'R') return true;
  }
  return false;
}

struct activity activity_since_last(bool has_moved) {
  static long last_pid, recent_reach;
  static uint64_t recent_ns;
  struct load load = read_load();
  bool has_new = !load.last_pid || load.last_pid != last_pid;
  if (!known_count) has_hidden = !(dp_stat_field(2, DP_STAT_FLAGS) & KERNEL_THREAD);
  if (has_new) each_numbered_entry("/proc", add_if_new, known_count ? NULL : known);
  last_pid = load.last_pid;

  long times[KINDS] = {0}, beside_monitor = load.running - 1, in_job = running_in_job();
  sum_times(times);
  long reach = lesser(times[OTHER], ANY_AMOUNT / FASTEST_RATE) * FASTEST_RATE;
  /* A program that has come and gone since the last reading has left no clock, and one that has just woken has not
   * moved its own. */
  bool has_woken = has_moved && beside_monitor > !!in_job && !times[OTHER] && is_another_running();
  if (has_hidden || (has_new && times[OTHER]) || has_woken) reach = ANY_AMOUNT;
  uint64_t now = dp_now_ns();
  if (reach >= recent_reach || now - recent_ns > TICK_NS) recent_reach = reach, recent_ns = now;
  return (struct activity){times[OF_JOB] || (in_job && beside_monitor > 0), recent_reach};
}
