#include "monitor.h"

enum { STAT_STACK_START = 28, STRICT_OVERCOMMIT = 2 };

/* For each resource, the use that left the least room. */
static struct {
  long pid;
  uint64_t limit, used;
  bool written;
} tightest[RESOURCES];

/* The sizes of a process's mappings, in bytes, in the order of their keys. */
struct sizes {
  uint64_t peak, all, data, stack;
};

static uint64_t less(uint64_t from, uint64_t taken) { return from > taken ? from - taken : 0; }
static uint64_t larger(uint64_t one, uint64_t other) { return one > other ? one : other; }
static uint64_t smaller(uint64_t one, uint64_t other) { return one < other ? one : other; }

/* Reads the number after each key of a process's file. A word, such as "unlimited", gives 0. */
static void read_numbers(long pid, const char *file, const char keys[][20], int count, uint64_t *numbers) {
  dp_lines_open(dp_proc_path(pid, file));
  for (const char *line, *rest; (line = dp_lines_next());)
    for (int i = 0; i < count; i++)
      if ((rest = dp_after(line, keys[i]))) numbers[i] = dp_parse(&rest, 10);
}

static struct sizes read_sizes(long pid) {
  static const char keys[][20] = {"VmPeak:", "VmSize:", "VmData:", "VmStk:"};
  uint64_t kib[4] = {0};
  read_numbers(pid, "status", keys, 4, kib);
  return (struct sizes){kib[0] << 10, kib[1] << 10, kib[2] << 10, kib[3] << 10};
}

/* Returns the address at which a process's stack starts, which is just below the end of its address space. The kernel
 * hides that of another user's process, for which the monitor's own stands in. */
static uint64_t read_stack_start(long pid) {
  uint64_t start = 0;
  dp_lines_open(dp_proc_path(pid, "stat"));
  for (const char *line; (line = dp_lines_next());) {
    const char *at = line + dp_length(line);
    while (at > line && *at != ')') at--;
    for (int field = 2; field < STAT_STACK_START && *at;) field += *at++ == ' ';
    start = dp_parse(&at, 10);
  }
  return start ? start : (uintptr_t)__builtin_frame_address(0);
}

static void keep_if_tightest(enum resource resource, long pid, const struct resource_use *use) {
  uint64_t used = less(use->used, use->own);
  if (!use->limit) return;
  if (tightest[resource].limit && less(use->limit, used) >= less(tightest[resource].limit, tightest[resource].used))
    return;
  tightest[resource] = (__typeof__(*tightest)){pid, use->limit, used, false};
}

/* Raises a process's use of a resource. Under another limit, or after an exec, the count starts afresh. */
static void raise_use(struct process *process, enum resource resource, bool new_image, struct resource_use now) {
  struct resource_use *use = &process->limits.uses[resource];
  if (new_image || now.limit != use->limit) {
    keep_if_tightest(resource, process->pid, use);
    *use = now;
  }
  use->used = larger(use->used, now.used);
  use->own = larger(use->own, now.own);
}

/* Returns the bytes of private memory that the hooks have in a process. */
static uint64_t hooks_data(const struct dp_process_slot *slot) {
  return less(slot->overhead.total, slot->overhead.shared);
}

/* Under strict overcommit, keeps the board's highest Committed_AS, without devprof's own share. */
static void sample_commit(uint64_t missed) {
  static uint64_t mode = UINT64_MAX, agent_bytes;
  if (mode == UINT64_MAX) {
    struct sizes monitor = read_sizes(0);
    /* The supervisor and the tracer are copies too. */
    agent_bytes = (monitor.data + monitor.stack) * (1u + !config->attached + !!config->tracer);
    dp_sum_field("/proc/sys/vm/overcommit_memory", "", &mode);
  }
  uint64_t kib, own = agent_bytes;
  if (mode != STRICT_OVERCOMMIT || !dp_sum_field("/proc/meminfo", "Committed_AS:", &kib)) return;
  for (uint32_t i = 0; config->process_table && i < config->process_table->used; i++)
    own += hooks_data(&config->process_table->slots[i]);
  tightest[COMMIT].used = larger(tightest[COMMIT].used, less((kib << 10) + missed, own));
}

void limits_sample(struct process *process, const uint64_t stat[DP_STAT_FIELDS]) {
  static const char keys[][20] = {"Max address space", "Max data size"};
  struct process_limits *limits = &process->limits;
  const struct dp_process_slot *slot = &process->slot_copy;
  uint64_t own = slot->flags & DP_REPLACED ? 0 : slot->own_addresses;
  uint64_t activity = stat[DP_STAT_VIRTUAL_SIZE] + stat[DP_STAT_MINOR_FAULTS] + stat[DP_STAT_USER_TIME] +
                      stat[DP_STAT_SYSTEM_TIME] + own + slot->flags + slot->peak_heap;
  limits->addresses = less(stat[DP_STAT_VIRTUAL_SIZE], own);
  if (activity == limits->activity) return;
  limits->activity = activity;

  uint64_t ulimits[2] = {0};
  read_numbers(process->thread, "limits", keys, 2, ulimits);
  struct sizes sizes = read_sizes(process->thread);
  if (!sizes.all) return;
  bool new_peak = sizes.peak != limits->peak;
  uint64_t stack = new_peak ? read_stack_start(process->thread) : limits->stack;
  bool new_image = sizes.peak < limits->peak || stack != limits->stack;
  limits->peak = sizes.peak;
  limits->stack = stack;

  /* A peak that is over the ulimit came before that was set. */
  uint64_t under_ulimit = new_peak && less(sizes.peak, own) <= ulimits[0] ? sizes.peak : sizes.all;
  /* The kernel keeps no peak of VmData. A past peak of addresses counts as far as it was resident or heap. */
  uint64_t given_back = larger(less(process->now.high_water, process->now.rss), less(slot->peak_heap, slot->heap));
  uint64_t missed = new_peak ? smaller(sizes.peak - sizes.all, given_back) : 0;
  raise_use(process, ADDRESS_SPACE, new_image, (struct resource_use){stack, sizes.peak, own});
  raise_use(process, ULIMIT_ADDRESSES, new_image, (struct resource_use){ulimits[0], under_ulimit, own});
  raise_use(process, ULIMIT_DATA, new_image, (struct resource_use){ulimits[1], sizes.data + missed, hooks_data(slot)});
  sample_commit(missed);
}

void limits_write(struct dp_out *out, const struct process *process) {
  static const char names[RESOURCES][12] = {"addresses", "ulimit-v", "ulimit-d", "commit"};
  for (enum resource resource = 0; resource < RESOURCES; resource++) {
    if (resource != COMMIT) keep_if_tightest(resource, process->pid, &process->limits.uses[resource]);
    if (!tightest[resource].used || tightest[resource].written) continue;
    tightest[resource].written = true;
    dp_end(out);
    dp_begin(out, "limit");
    dp_text(out, "on", names[resource]);
    dp_number(out, "used", tightest[resource].used);
    if (resource == COMMIT) continue;
    dp_number(out, "limit", tightest[resource].limit);
    dp_number(out, "pid", (uint64_t)tightest[resource].pid);
  }
}
