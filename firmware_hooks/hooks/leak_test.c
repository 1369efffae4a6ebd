/* The leak test's calls, for the programs that devprof builds: a project's debug binary, and a model's runner. */
#include "hooks.h"

/* The most sites in one list of a checkpoint. */
#define MAX_SITES 2000

DP_EXPORT unsigned devprof_net_repeats(void) {
  unsigned repeats = dp_session.state == DP_ACTIVE ? dp_session.repeats : 0;
  if (repeats) {
    dp_session.repeats = 0;
    dp_session.in_leak_test = true;
  }
  return repeats;
}

/* Reads the virtual size, and RSS plus swap, in bytes. The kernel's own count shows what passes no hook: brk, threads'
 * stacks, shmat and raw system calls. */
static bool read_process_size(uint64_t *virtual, uint64_t *resident) {
  struct dp_memory memory;
  uint64_t virtual_kib;
  if (dp_session.emulated || !dp_read_memory(0, &memory)) return false;
  if (!dp_sum_field("/proc/self/status", "VmSize:", &virtual_kib)) return false;
  *virtual = virtual_kib * 1024;
  *resident = memory.rss + memory.swap;
  return true;
}

DP_EXPORT void devprof_net_checkpoint(const char *work, unsigned done) {
  if (!dp_enter()) return;
  dp_session.in_leak_test = work != NULL;
  if (work) {
    uint64_t virtual, resident;
    dp_begin(&dp_session.out, "checkpoint");
    dp_text(&dp_session.out, "work", work);
    dp_number(&dp_session.out, "done", done);
    if (read_process_size(&virtual, &resident)) {
      dp_number(&dp_session.out, "virtual", virtual);
      dp_number(&dp_session.out, "resident", resident);
    }
    dp_end(&dp_session.out);
    dp_blocks_freeze(true);
    dp_profile_write_sites(dp_session.peak.profile, &dp_session.out, "checkpoint", DP_HEAP_NOW, MAX_SITES);
    dp_profile_write_sites(dp_session.peak.profile, &dp_session.out, "mapped", DP_MAPPED, MAX_SITES);
    dp_blocks_freeze(false);
    dp_flush(&dp_session.out);
  }
  dp_leave();
}
