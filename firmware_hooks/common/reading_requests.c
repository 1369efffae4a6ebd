#include "reading_requests.h"

#include <linux/sysinfo.h>

/* A job of one process waits for one part in so many of its time. Its hooks see its RSS without the monitor. */
#define ALONE_SHARE 64
#define SHMEM_STEP (512u << 10)

static uint64_t started_ns, waited_ns, shmem_at_reading;
/* Pipes and sockets have their own turn, so that the many other occasions do not use it up. */
static uint64_t next_ns[DP_ALWAYS + 1];

static uint64_t board_shmem(void) {
  struct sysinfo info;
  return DP_SYS(sysinfo, &info) ? 0 : (uint64_t)info.sharedram * info.mem_unit;
}

void dp_readings_reset(void) {
  started_ns = dp_now_ns();
  waited_ns = next_ns[DP_BEFORE_CLOSING_QUEUE] = 0;
  /* Little can be taken in less. */
  next_ns[DP_BEFORE_RELEASE] = started_ns + 500000;
  shmem_at_reading = board_shmem();
}

static bool is_due(const struct dp_process_table *table, enum dp_occasion occasion, uint64_t now_ns) {
  if (occasion == DP_ALWAYS) return true;
  if (waited_ns > 200000000 + (now_ns - started_ns) / 10) return false;
  if (table->has_several_processes || now_ns >= next_ns[occasion]) return true;
  uint64_t shmem = board_shmem();
  if (shmem < shmem_at_reading) shmem_at_reading = shmem;
  return shmem > shmem_at_reading + SHMEM_STEP;
}

void dp_ask_for_reading(struct dp_process_table *table, enum dp_occasion occasion) {
  if (!started_ns) dp_readings_reset();
  uint64_t begun = dp_now_ns();
  if (table->monitor_ended || !is_due(table, occasion, begun)) return;
  dp_process_table_request_reading(table);
  uint64_t waited = dp_now_ns() - begun;
  waited_ns += waited;
  next_ns[occasion] = begun + ALONE_SHARE * waited;
  shmem_at_reading = board_shmem();
}

void dp_wake_monitor(struct dp_process_table *table) {
  if (table) dp_futex_wake(&table->readings_requested);
}
