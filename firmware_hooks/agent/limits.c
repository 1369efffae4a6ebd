#include "monitor.h"

void limits_sample(struct process *process, const uint64_t stat[DP_STAT_FIELDS]) {
  process->limits.addresses = stat[DP_STAT_VIRTUAL_SIZE];
}

void limits_write(struct dp_out *out, const struct process *process) {
  dp_number(out, "addresses", process->limits.addresses);
}
