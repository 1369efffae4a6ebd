#include "process_table.h"

#include <sys/mman.h>

/* The kernel's running count of RSS can be off by some hundreds of KiB. */
#define COUNTING_ERROR (512u << 10)
/* A monitor that is this late has been stopped or killed. */
#define MAX_WAITS 50

static void raise_to(uint64_t *peak, uint64_t now) {
  if (now > *peak) *peak = now;
}

static uint64_t saturating_sub(uint64_t amount, uint64_t part) { return amount > part ? amount - part : 0; }

void dp_usage_raise(struct dp_usage *peaks, const struct dp_usage *now) {
  if (now->rss + now->swap > peaks->rss + peaks->swap) {
    peaks->rss = now->rss;
    peaks->swap = now->swap;
  }
  raise_to(&peaks->anonymous, now->anonymous);
  raise_to(&peaks->shared, now->shared);
  raise_to(&peaks->page_tables, now->page_tables);
}

struct dp_usage dp_usage_of(const struct dp_memory *memory, struct dp_overhead overhead) {
  /* Part of the table may be in swap. */
  uint64_t overhead_anonymous = saturating_sub(overhead.total, overhead.shared);
  uint64_t overhead_in_swap = saturating_sub(overhead_anonymous, memory->anonymous);
  return (struct dp_usage){
      .rss = saturating_sub(memory->rss, overhead.total - overhead_in_swap),
      .swap = saturating_sub(memory->swap, overhead_in_swap),
      .anonymous = saturating_sub(memory->anonymous + memory->swap, overhead_anonymous),
      .shared = saturating_sub(memory->shared, overhead.shared),
      .page_tables = memory->page_tables,
  };
}

void dp_usage_update(struct dp_usage *peaks, const struct dp_memory *memory, struct dp_overhead overhead) {
  struct dp_usage now = dp_usage_of(memory, overhead);
  dp_usage_raise(peaks, &now);
}

void dp_usage_apply_high_water(struct dp_usage *peaks, uint64_t high_water) {
  uint64_t seen = peaks->rss + peaks->swap, missed = saturating_sub(high_water, seen);
  if (missed <= COUNTING_ERROR || missed <= seen >> 6) return;
  /* Pages from files leave through munmap, which is never missed. */
  peaks->anonymous += missed;
  peaks->rss += missed;
}

void dp_futex_wait(int32_t *word, int32_t value, long milliseconds) {
  const long timeout[2] = {0, milliseconds * 1000000};
  DP_SYS(futex, word, 0 /* FUTEX_WAIT */, value, timeout);
}

void dp_futex_wake(int32_t *word) { DP_SYS(futex, word, 1 /* FUTEX_WAKE */, INT32_MAX); }

struct dp_process_table *dp_process_table_open(const char *path, bool create) {
  int fd = dp_open(path, create ? O_RDWR | O_CREAT | O_EXCL : O_RDWR);
  if (fd < 0) return NULL;
  /* Written, not sparse: a store into a hole of a full disk would be a SIGBUS in the program. */
  long result = 0;
  if (create) {
    void *zeros = dp_map(DP_PROCESS_TABLE_BYTES);
    result = zeros ? dp_write_all(fd, zeros, DP_PROCESS_TABLE_BYTES) : -ENOMEM;
    if (zeros) DP_SYS(munmap, zeros, DP_PROCESS_TABLE_BYTES);
  }
  struct dp_process_table *table =
      result ? NULL : dp_map_as(DP_PROCESS_TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  dp_close(fd);
  if (create && !table) DP_SYS(unlinkat, AT_FDCWD, path, 0);
  return table;
}

struct dp_profile *dp_process_table_map_profile(const struct dp_process_table *table,
                                                const struct dp_process_slot *slot, size_t size) {
  int fd = dp_open(table->profiles, O_RDWR);
  uint64_t offset = (uint64_t)(slot - table->slots) * DP_PROFILE_BYTES;
  struct dp_profile *profile = dp_map_as(size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
  dp_close(fd);
  return profile;
}

void dp_read_command(long pid, char command[DP_COMMAND_BYTES]) {
  char text[DP_COMMAND_BYTES];
  int fd = dp_open(dp_proc_path(pid, "cmdline"), O_RDONLY);
  long size = dp_read_at(fd, text, sizeof text - 1, 0);
  dp_close(fd);
  if (size <= 0) return;
  /* The first word alone, since the arguments may be secret. For a path that is too long, the kernel's name. */
  text[size] = 0;
  if (dp_length(text) == sizeof text - 1) {
    dp_lines_open(dp_proc_path(pid, "comm"));
    text[0] = 0;
    for (const char *line; (line = dp_lines_next());) dp_append(text, sizeof text, line);
  }
  command[0] = 0;
  dp_append(command, DP_COMMAND_BYTES, text);
}

struct dp_process_slot *dp_process_table_claim_slot(struct dp_process_table *table, long pid) {
  for (uint32_t i = 0; i < table->used; i++)
    if (table->slots[i].pid == pid) return &table->slots[i];
  for (uint32_t i = 0; i < DP_MAX_PROCESS_SLOTS; i++) {
    int32_t unclaimed = 0;
    struct dp_process_slot *slot = &table->slots[i];
    if (!__atomic_compare_exchange_n(&slot->pid, &unclaimed, pid, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) continue;
    for (uint32_t used; (used = table->used) <= i;)
      __atomic_compare_exchange_n(&table->used, &used, i + 1, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (table->used > 1) table->has_several_processes = 1;
    return slot;
  }
  /* The monitor may never see this process, so another's slot has to say that the job's heap is not known. */
  __atomic_or_fetch(&table->slots[0].flags, DP_HEAP_UNKNOWN, __ATOMIC_SEQ_CST);
  return NULL;
}

void dp_process_table_request_reading(struct dp_process_table *table) {
  if (table->monitor_ended) return;
  int32_t ticket = __atomic_add_fetch(&table->readings_requested, 1, __ATOMIC_SEQ_CST);
  dp_futex_wake(&table->readings_requested);
  for (int waits = 0; waits < MAX_WAITS && !table->monitor_ended; waits++) {
    int32_t done = __atomic_load_n(&table->readings_done, __ATOMIC_SEQ_CST);
    if (done >= ticket) return;
    dp_futex_wait(&table->readings_done, done, 100);
  }
}
