/* Watches RSS from outside, for a program without active hooks: it is stopped before each system
 * call that can release memory, and once more as it exits. */
#include "tracer.h"

static struct dp_peak peak;

enum release { NOTHING, OUTSIDE_RSS, FROM_RSS, EVERYTHING };

/* Returns what the system call at which a thread is stopped can give back. */
static enum release may_release(long thread) {
  long argument, number = traced_call(thread, &argument);
  if (number == __NR_exit_group) return EVERYTHING;
  if (number == __NR_munmap || number == __NR_brk || number == __NR_madvise || number == __NR_mremap ||
      number == __NR_execve || number == __NR_shmdt)
    return FROM_RSS;
  return number == __NR_close || number == __NR_unlinkat || number == __NR_ftruncate ? OUTSIDE_RSS : NOTHING;
}

static void take_last_reading(void) {
  struct dp_memory memory;
  if (!dp_read_memory(peak.pid, &memory)) return;
  dp_peak_update(&peak, &memory);
  dp_usage_apply_high_water(&peak.slot->peaks, memory.high_water);
  peak.slot->flags |= DP_FINISHED;
}

void trace_start(const char *path) {
  peak.page_size = dp_auxv(DP_AT_PAGESZ);
  dp_append(peak.path, sizeof peak.path, path);
}

void trace_first(long pid, long thread, int event, bool is_call) {
  struct dp_process_table *table = config->process_table;
  if (!peak.slot) {
    peak.slot = dp_process_table_claim_slot(table, pid);
    peak.slot->flags = DP_HEAP_UNKNOWN;
  }
  if (event == EVENT_FORK) table->has_several_processes = 1;
  enum release release = event == EVENT_EXIT ? FROM_RSS : is_call ? may_release(thread) : NOTHING;
  bool is_end = event == EVENT_EXIT && thread == pid;
  peak.pid = thread;
  if (is_end)
    take_last_reading();
  else if (release >= FROM_RSS)
    dp_peak_check(&peak, DP_ANY_RELEASE);
  if (event == EVENT_EXEC) dp_read_command(pid, peak.slot->command);
  if (release) dp_ask_for_reading(table, is_end || release == EVERYTHING ? DP_ALWAYS : DP_BEFORE_RELEASE);
}
