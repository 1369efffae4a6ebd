/* The leak test's calls, for the programs that devprof builds: a project's debug binary, and a model's runner. */
#include "holdings.h"

/* The most sites in one list of a checkpoint. */
#define MAX_SITES 2000

/* What mallinfo returns in glibc and uClibc. musl has none. */
struct allocator_totals {
  unsigned before[8], free_bytes, after;
};
struct allocator_totals dp_mallinfo(void) __asm__("mallinfo") __attribute__((weak, visibility("default")));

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

static void write_checkpoint(const char *work, unsigned done, unsigned free_heap) {
  struct dp_out *out = &dp_session.out;
  uint64_t virtual, resident, before_kib, after_kib;
  bool has_shmem = dp_sum_field("/proc/meminfo", "Shmem:", &before_kib);
  dp_begin(out, "checkpoint");
  dp_text(out, "work", work);
  dp_number(out, "done", done);
  if (read_process_size(&virtual, &resident)) {
    dp_number(out, "virtual", virtual);
    dp_number(out, "resident", resident);
  }
  dp_end(out);
  dp_blocks_freeze(true);
  dp_profile_write_sites(dp_session.peak.profile, out, "checkpoint", DP_HEAP_NOW, MAX_SITES);
  dp_profile_write_sites(dp_session.peak.profile, out, "mapped", DP_MAPPED, MAX_SITES);
  dp_blocks_freeze(false);
  dp_flush(out);
  dp_begin(out, "holdings");
  dp_holdings_write(out);
  /* The records may themselves go to a file in RAM. */
  if (has_shmem && dp_sum_field("/proc/meminfo", "Shmem:", &after_kib)) {
    dp_number(out, "before", before_kib * 1024);
    dp_number(out, "after", after_kib * 1024);
  }
  if (dp_mallinfo) dp_number(out, "unused", free_heap);
  dp_end(out);
  dp_flush(out);
}

DP_EXPORT void devprof_net_checkpoint(const char *work, unsigned done) {
  /* This takes the allocator's locks, so it must come before the session's. */
  unsigned free_heap = dp_mallinfo ? dp_mallinfo().free_bytes : 0;
  if (!dp_enter()) return;
  dp_session.in_leak_test = work != NULL;
  if (work) write_checkpoint(work, done, free_heap);
  dp_leave();
}
