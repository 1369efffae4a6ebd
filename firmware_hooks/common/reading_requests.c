#include "reading_requests.h"

#include <sys/sysinfo.h>

/* A job of one process waits for one part in so many of its time. Its hooks see its RSS without the monitor. */
#define ALONE_SHARE 64
#define STEP_KIB 512

/* The board's memory in KiB, by a cheap and rough call: its Shmem, and what no fault of this process explains. */
struct glance {
  long shmem, unexplained;
};

static uint64_t started_ns, waited_ns;
/* Pipes and sockets have their own turn, so that the many other occasions do not use it up. */
static uint64_t next_ns[DP_ALWAYS + 1];
static unsigned turns_for_gains;
static struct glance lowest;

static struct glance glance(void) {
  struct sysinfo info;
  long usage[DP_RUSAGE_FIELDS];
  if (DP_SYS(sysinfo, &info) || DP_SYS(getrusage, 0, usage)) return lowest;
  long free = (long)((uint64_t)info.freeram * info.mem_unit >> 10);
  long shmem = (long)((uint64_t)info.sharedram * info.mem_unit >> 10);
  return (struct glance){shmem, -free - 4 * usage[DP_RUSAGE_MINOR_FAULTS]};
}

void dp_readings_reset(void) {
  started_ns = dp_now_ns();
  waited_ns = turns_for_gains = next_ns[DP_BEFORE_CLOSING_QUEUE] = 0;
  /* Little can be taken in less. */
  next_ns[DP_BEFORE_RELEASE] = started_ns + 500000;
  lowest = glance();
}

/* Returns whether the board has gained memory outside this process's RSS. A busy board often has, so each turn takes a
 * larger gain than the last. */
static bool has_gained(void) {
  struct glance now = glance();
  long step = STEP_KIB + STEP_KIB / 8 * (long)turns_for_gains;
  if (now.shmem < lowest.shmem) lowest.shmem = now.shmem;
  if (now.unexplained < lowest.unexplained) lowest.unexplained = now.unexplained;
  bool gained = now.shmem > lowest.shmem + step || now.unexplained > lowest.unexplained + step;
  turns_for_gains += gained;
  return gained;
}

static bool is_due(const struct dp_process_table *table, enum dp_occasion occasion, uint64_t now_ns) {
  bool has_time = waited_ns < 200000000 + (now_ns - started_ns) / 10;
  bool has_turn = table->has_several_processes || now_ns >= next_ns[occasion];
  return occasion == DP_ALWAYS || (has_time && has_turn) || has_gained();
}

void dp_ask_for_reading(struct dp_process_table *table, enum dp_occasion occasion) {
  if (!started_ns) dp_readings_reset();
  uint64_t begun = dp_now_ns();
  if (table->monitor_ended || !is_due(table, occasion, begun)) return;
  dp_process_table_request_reading(table);
  uint64_t waited = dp_now_ns() - begun;
  waited_ns += waited;
  next_ns[occasion] = begun + ALONE_SHARE * waited;
  lowest = glance();
}

void dp_wake_monitor(struct dp_process_table *table) {
  if (table) dp_futex_wake(&table->readings_requested);
}

void dp_ask_to_be_traced(struct dp_process_table *table) {
  enum { SET_PTRACER = 0x59616d61, CHILD_SIGNAL = 17, MOST_WAITS = 100 };
  if (!table || !table->tracer || table->monitor_ended) return;
  int32_t thread = (int32_t)DP_SYS(gettid, 0);
  bool has_asked = false;
  /* Under Yama, only an ancestor could trace it otherwise. */
  DP_SYS(prctl, SET_PTRACER, table->tracer);
  for (int waits = 0; waits < MOST_WAITS && !table->monitor_ended; waits++) {
    int32_t asking = 0;
    if (!has_asked) has_asked = !(asking = __sync_val_compare_and_swap(&table->to_trace, 0, thread));
    if (has_asked && DP_SYS(kill, table->tracer, CHILD_SIGNAL)) dp_wake_monitor(table);
    dp_futex_wait(&table->to_trace, has_asked ? thread : asking, 100);
    if (has_asked && __atomic_load_n(&table->to_trace, __ATOMIC_SEQ_CST) != thread) return;
  }
}
