/* Holds the profiles of the job's processes in a file in memory, and writes each out once its process has gone. */
#include <sys/mman.h>

#include "monitor.h"

/* Beside the first process's, so many profiles are written; after that only those that are larger than any so far. */
#define MAX_WRITTEN 16
#define WORTH_WRITING (256u << 10)

void profiles_create(struct dp_process_table *process_table) {
  char digits[24];
  /* Before Linux 3.17, a file without a name in the work folder has to do. */
  long fd = DP_SYS(memfd_create, DP_PROFILES_NAME, 1 /* MFD_CLOEXEC */);
  if (fd < 0) {
    fd = dp_open(records_path(DP_PROFILES_NAME), O_RDWR | O_CREAT | O_TRUNC);
    DP_SYS(unlinkat, AT_FDCWD, records_path(DP_PROFILES_NAME), 0);
  }
  if (dp_write_at((int)fd, "", 1, (uint64_t)DP_MAX_PROCESS_SLOTS * DP_PROFILE_BYTES)) return;
  dp_append(process_table->profiles, sizeof process_table->profiles, dp_proc_path(DP_SYS(getpid, 0), "fd/"));
  dp_append(process_table->profiles, sizeof process_table->profiles, dp_format(digits, (uint64_t)fd, 10));
}

struct dp_profile *profile_of(struct process *process, const struct dp_process_slot *slot) {
  if (!(process->slot_copy.flags & DP_SHARES_PROFILE)) return NULL;
  if (!process->profile && slot)
    process->profile = dp_process_table_map_profile(config->process_table, slot, DP_PROFILE_BYTES);
  return process->profile;
}

static bool is_worth_writing(const struct process *process) {
  static unsigned written;
  static uint64_t largest;
  uint64_t held = process->profile->peak + process->profile->mapped_peak;
  if (!process->number) return true;
  if (held < WORTH_WRITING || (written >= MAX_WRITTEN && held <= largest + largest / 8)) return false;
  written++;
  if (held > largest) largest = held;
  return true;
}

void profile_finalize(struct process *process) {
  static struct dp_out out;
  if (!process->profile) return;
  if (profile_of(process, NULL) && is_worth_writing(process)) {
    open_records(&out, "stacks");
    dp_profile_write(process->profile, &out, process->pid, (uint32_t)process->slot_copy.image);
    dp_close(out.fd);
  }
  if (process->ended) DP_SYS(madvise, process->profile, DP_PROFILE_BYTES, MADV_REMOVE);
  DP_SYS(munmap, process->profile, DP_PROFILE_BYTES);
  process->profile = NULL;
}
