/* Watches RSS from outside, for a program without active hooks: it is stopped before each system
 * call that can release memory, and once more as it exits. */
#include "../common/reading_requests.h"
#include "endings.h"

enum { SYSCALL = 24, SETOPTIONS = 0x4200, GETREGSET = 0x4204 };
enum { SYSGOOD = 1, TRACEFORK = 2, TRACECLONE = 8, TRACEEXEC = 0x10, TRACEEXIT = 0x40 };
enum { EVENT_FORK = 1, EVENT_EXEC = 4, EVENT_EXIT = 6 };
enum { SIGTRAP = 5, SIGSTOP = 19, WALL = 0x40000000 };

enum release { NOTHING, OUTSIDE_RSS, FROM_RSS, EVERYTHING };

/* Returns what the system call at which a thread is stopped can give back. */
static enum release may_release(long thread) {
  long registers[40];
  long vector[2] = {(long)registers, sizeof registers};
  if (DP_SYS(ptrace, GETREGSET, thread, 1 /* NT_PRSTATUS */, vector)) return FROM_RSS;
  long number = registers[DP_PTRACE_SYSCALL_REGISTER];
  if (number == __NR_exit_group) return EVERYTHING;
  if (number == __NR_munmap || number == __NR_brk || number == __NR_madvise || number == __NR_mremap ||
      number == __NR_execve || number == __NR_shmdt)
    return FROM_RSS;
  return number == __NR_close || number == __NR_unlinkat || number == __NR_ftruncate ? OUTSIDE_RSS : NOTHING;
}

static void take_last_reading(struct dp_peak *peak) {
  struct dp_memory memory;
  if (!dp_read_memory(peak->pid, &memory)) return;
  dp_peak_update(peak, &memory);
  dp_usage_apply_high_water(&peak->slot->peaks, memory.high_water);
  peak->slot->flags |= DP_FINISHED;
}

void trace_child(long pid, const char *path, struct dp_process_table *process_table, int *status,
                 long usage[DP_RUSAGE_FIELDS]) {
  static struct dp_peak peak;
  static struct dp_process_slot private_slot;
  bool first = true;
  peak.page_size = dp_auxv(DP_AT_PAGESZ);
  dp_append(peak.path, sizeof peak.path, path);
  peak.slot = process_table ? dp_process_table_claim_slot(process_table, pid) : &private_slot;
  peak.slot->flags = DP_HEAP_UNKNOWN;
  for (;;) {
    long thread = DP_SYS(wait4, -1, status, WALL, usage);
    if (thread == -EINTR) continue;
    bool stopped = (*status & 0xff) == 0x7f;
    if (thread < 0 || (thread == pid && !stopped)) return traced_children_release(pid);
    if (stopped && *status >> 16 == EVENT_FORK && process_table) {
      process_table->has_several_processes = 1;
      dp_wake_monitor(process_table);
    }
    if (!stopped || traced_children_handle(pid, thread, *status)) continue;
    int signal = *status >> 8 & 0xff, event = *status >> 16;
    enum release release = event == EVENT_EXIT ? FROM_RSS : signal == (SIGTRAP | 0x80) ? may_release(thread) : NOTHING;
    peak.pid = thread;
    if (first)
      DP_SYS(ptrace, SETOPTIONS, pid, 0, SYSGOOD | TRACEFORK | TRACECLONE | TRACEEXEC | TRACEEXIT);
    else if (event == EVENT_EXIT && thread == pid)
      take_last_reading(&peak);
    else if (release >= FROM_RSS)
      dp_peak_check(&peak, DP_ANY_RELEASE);
    if (first || event == EVENT_EXEC) dp_read_command(pid, peak.slot->command);
    bool is_last = release == EVERYTHING || (event == EVENT_EXIT && thread == pid);
    if (release && process_table) dp_ask_for_reading(process_table, is_last ? DP_ALWAYS : DP_BEFORE_RELEASE);
    /* Pass on the program's own signals, and none of those that tracing causes. */
    bool ours = first || event || signal == (SIGTRAP | 0x80) || signal == SIGSTOP;
    DP_SYS(ptrace, SYSCALL, thread, 0, ours ? 0 : signal);
    first = false;
  }
}
