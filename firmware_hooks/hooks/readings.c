/* Has the monitor read the whole job before this process gives memory back. */
#include "hooks.h"

static uint64_t started_ns, waited_ns;

void dp_readings_reset(void) {
  started_ns = dp_now_ns();
  waited_ns = 0;
}

void dp_request_job_reading(bool always) {
  struct dp_process_table *table = dp_slot_table();
  if (!table || !table->has_several_processes) return;
  uint64_t begun = dp_now_ns();
  if (!always && waited_ns > 200000000 + (begun - started_ns) / 10) return;
  dp_process_table_request_reading(table);
  waited_ns += dp_now_ns() - begun;
}
