/* Divides each change of the board's memory between the job and other programs, by who was running.
 *
 * A change while only the job ran is the job's, and one while only others ran is theirs. Any other may be either's.
 * Those widen the job's share into a range: up by all that they have risen from their lowest, and down by all that
 * they have fallen from their highest. */
#include "total.h"

/* The kernel frees some memory only a while after the program has let go of it. */
#define LATE_FREE_NS (200 * MS)
/* What a core has counted reaches the board's counters within this time. */
#define LATE_COUNT_NS (2000 * MS)
/* Pages that are being unmapped look pinned for less than this. */
#define UNMAPPING_NS (100 * MS)
/* The job's processes need not all end at once. */
#define LAST_MOMENTS_NS (100 * MS)

/* A value and its extremes so far. */
struct track {
  long now, lowest, highest;
};

/* The lowest of the values of the last one to two periods. */
struct recent_low {
  long newer, older;
  uint64_t since_ns;
};

static struct account {
  /* The sums of the changes: the job's, those that may be either's, and all. */
  long own;
  struct track either, all;
  /* What the job's processes and descriptors show. */
  long named;
  long last_gain;
  struct range share, share_before;
  struct recent_low negated_all;
} accounts[POOLS];

static struct board board;
static bool has_board;
static uint64_t now_ns;

static void move(struct track *track, long change) {
  track->now += change;
  track->lowest = lesser(track->lowest, track->now);
  track->highest = greater(track->highest, track->now);
}

static long lowest_recently(struct recent_low *low, long value, uint32_t period_ns) {
  if (now_ns - low->since_ns > period_ns) *low = (struct recent_low){value, low->newer, now_ns};
  low->newer = lesser(low->newer, value);
  return lesser(low->newer, low->older);
}

static void set_share(struct account *account) {
  const struct track *either = &account->either;
  long least = account->own - (either->highest - either->now), most = account->own + either->now - either->lowest;
  /* A job that takes and frees over and over would otherwise add up the frees that were put down to others. */
  most = lesser(most, account->all.highest - account->all.lowest);
  least = greater(greater(0, lesser(least, most)), account->named);
  most = greater(least, most);
  /* A job that has surely taken most of a rise has likely taken the rest. */
  account->share = (struct range){least, most - least <= least / 2 ? most : least, most};
}

/* Who can have caused a change. */
struct suspects {
  struct activity now;
  bool job_just_ran, job_ran_lately, others_ran_lately;
};

static void divide(struct account *account, long change, struct suspects who) {
  long reach = who.now.others_reach, either = 0, own = 0;
  if (who.now.job_ran) {
    either = clamp(change, -reach, reach);
    own = change - either;
  } else if (reach) {
    if (change < 0 && who.job_just_ran) either = change;
  } else if (who.job_ran_lately == who.others_ran_lately) {
    either = change;
  } else if (who.job_ran_lately) {
    own = change;
  }
  account->own += own;
  move(&account->either, either);
  move(&account->all, change);
  account->last_gain = own + either;
  account->named = greater(0, account->named + lesser(0, own + either));
  account->share_before = account->share;
  set_share(account);
}

static void leave_out_unmapping(struct range *share) {
  static struct recent_low least, likely, most;
  *share = (struct range){lowest_recently(&least, share->least, UNMAPPING_NS),
                          lowest_recently(&likely, share->likely, UNMAPPING_NS),
                          lowest_recently(&most, share->most, UNMAPPING_NS)};
}

static bool job_has_memory(void) {
  FOR_EACH_PROCESS(process)
    if (process->has_memory) return true;
  return false;
}

void attribution_update(void) {
  static uint64_t job_ran_ns, others_ran_ns;
  struct board before = board;
  bool had_board = has_board;
  if (!board_read(&board)) return;
  has_board = true;
  struct activity activity = activity_since_last();
  now_ns = dp_now_ns();
  if (!had_board) return;
  struct suspects who = {activity, now_ns - job_ran_ns < LATE_FREE_NS, now_ns - job_ran_ns < LATE_COUNT_NS,
                         now_ns - others_ran_ns < LATE_COUNT_NS};
  if (activity.job_ran) job_ran_ns = now_ns;
  if (activity.others_reach) others_ran_ns = now_ns;
  for (int pool = 0; pool < POOLS; pool++) {
    struct account *account = &accounts[pool];
    /* Reserving huge pages takes no time at all. */
    struct suspects of_pool = who;
    if (pool == HUGE && who.now.others_reach) of_pool.now.others_reach = ANY_AMOUNT;
    divide(account, board.pools[pool] - before.pools[pool], of_pool);
    if (job_has_memory()) lowest_recently(&account->negated_all, -account->all.now, LAST_MOMENTS_NS);
  }
  leave_out_unmapping(&accounts[PINNED].share);
}

struct range attribution_share(enum pool pool, bool settled) {
  const struct account *account = &accounts[pool];
  struct range share = account->share, before = account->share_before;
  if (!settled) return share;
  share.least = greater(account->named, lesser(share.least, before.least));
  share.likely = greater(account->named, lesser(share.likely, before.likely));
  return share;
}

void attribution_name(enum pool pool, long held) {
  accounts[pool].named = held;
  set_share(&accounts[pool]);
}

void attribution_add_earlier(enum pool pool, long held) {
  struct account *account = &accounts[pool];
  account->own += held;
  move(&account->all, held);
  set_share(account);
  account->share_before = account->share;
}

long attribution_last_gain(enum pool pool) { return accounts[pool].last_gain; }

long attribution_released(enum pool pool) {
  const struct account *account = &accounts[pool];
  return greater(0, -lesser(account->negated_all.newer, account->negated_all.older) - account->all.now);
}

const struct board *attribution_board(void) { return has_board ? &board : NULL; }
