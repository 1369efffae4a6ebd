/* Holds the profiles of the job's processes in a file in memory. Once a process has gone, writes out its profile, and
 * what it was refused. */
#include <sys/mman.h>

#include "monitor.h"

/* Beside the first process's, so many profiles are written; after that only those that are larger than any so far. */
#define MAX_WRITTEN 32
#define WORTH_WRITING (256u << 10)
/* So many processes have their refusals told apart. Those of the rest are added to the last of these. */
#define MAX_REFUSED 32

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

static struct refused_process {
  long pid;
  struct dp_refusals refusals;
} refused[MAX_REFUSED];
static unsigned refused_count;

static void note_refusals(const struct process *process) {
  const struct dp_refusals *refusals = &process->slot_copy.refusals;
  if (!refusals->needed && !refusals->absurd && !refusals->has_probed) return;
  if (refused_count < MAX_REFUSED) {
    refused[refused_count++] = (struct refused_process){process->pid, *refusals};
    return;
  }
  struct dp_refusals *rest = &refused[MAX_REFUSED - 1].refusals;
  if (refusals->needed && (!rest->needed || refusals->largest.bytes > rest->largest.bytes))
    rest->largest = refusals->largest;
  rest->needed += dp_min(refusals->needed, UINT32_MAX - rest->needed);
  rest->absurd += dp_min(refusals->absurd, UINT32_MAX - rest->absurd);
}

/* Writes the refusals that have been noted to the capture. That must wait until the first process has gone: it writes
 * there too, and what comes before its last exec is not read. */
static void write_refusals(void) {
  static struct dp_out out;
  if (!refused_count) return;
  open_records(&out, "capture");
  dp_more(&out, "\n"); /* a kill may have cut the last line short */
  for (const struct refused_process *process = refused; process < refused + refused_count; process++) {
    dp_begin(&out, "refusals");
    dp_number(&out, "pid", (uint64_t)process->pid);
    dp_number(&out, "needed", process->refusals.needed);
    dp_number(&out, "absurd", process->refusals.absurd);
    dp_number(&out, "largest", process->refusals.largest.bytes);
    dp_number(&out, "last", process->refusals.last.bytes);
    dp_end(&out);
  }
  dp_flush(&out);
  dp_close(out.fd);
  refused_count = 0;
}

static bool is_worth_writing(const struct process *process) {
  static unsigned written, written_for_refusals;
  static uint64_t largest;
  uint64_t held = process->profile->peak + process->profile->mapped_peak + process->profile->device_peak;
  if (!process->number) return true;
  if (process->slot_copy.refusals.last.counter && written_for_refusals++ < MAX_WRITTEN) return true;
  if (held < WORTH_WRITING || (written >= MAX_WRITTEN && held <= largest + largest / 8)) return false;
  written++;
  if (held > largest) largest = held;
  return true;
}

static void write_profile(struct process *process) {
  static struct dp_out out;
  if (profile_of(process, NULL) && is_worth_writing(process)) {
    open_records(&out, "stacks");
    dp_profile_write(process->profile, &out, process->pid, (uint32_t)process->slot_copy.image);
    dp_close(out.fd);
  }
  if (process->ended) DP_SYS(madvise, process->profile, DP_PROFILE_BYTES, MADV_REMOVE);
  DP_SYS(munmap, process->profile, DP_PROFILE_BYTES);
  process->profile = NULL;
}

void profile_finalize(struct process *process) {
  static bool first_has_gone;
  if (process->profile) write_profile(process);
  note_refusals(process);
  first_has_gone |= !process->number;
  if (first_has_gone) write_refusals();
}
