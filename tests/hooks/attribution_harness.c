/* The monitor's attribution.c by itself, for test_attribution.py to feed with made-up readings of one pool. */
#include "agent/attribution.c"

struct process processes[MAX_PROCESSES] = {{.has_memory = true}};
size_t process_count = 1;

static struct board made_up;
static struct activity who_ran;
static uint64_t clock_ns = 1000 * (uint64_t)1000 * MS;

bool board_read(struct board *read) { return *read = made_up, true; }
struct activity activity_since_last(bool has_moved) { return (void)has_moved, who_ran; }
uint64_t dp_now_ns(void) { return clock_ns; }

/* Lets some milliseconds pass, in which the pool changes. Fills in the job's share. */
void step(int ms, int change, int job_ran, int others_reach, struct range *share) {
  clock_ns += (uint64_t)ms * MS;
  made_up.pools[KERNEL] += change;
  who_ran = (struct activity){job_ran, others_reach};
  attribution_update();
  *share = attribution_share(KERNEL, false);
}

void name(int held) { attribution_name(KERNEL, held); }
void end_job(void) { processes->has_memory = false; }
long released(void) { return attribution_released(KERNEL); }

/* Lets both sides run while so much anonymous memory is unmapped and looks pinned, of which `own` was the job's. */
long pin(int unmapped, int own) {
  processes->now.anonymous += (uint64_t)own << 10;
  step(10, 0, true, 0, &(struct range){0});
  processes->now.anonymous -= (uint64_t)own << 10;
  made_up.pools[ANONYMOUS] -= unmapped;
  made_up.pools[PINNED] += unmapped;
  step(10, 0, true, 1000, &(struct range){0});
  return attribution_share(PINNED, false).least;
}

void bypass(int change) { made_up.bypassed += change; }
