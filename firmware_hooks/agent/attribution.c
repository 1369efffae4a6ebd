/* Divides each change of the board's memory between the job and other programs, by who was running.
 *
 * A change while only the job ran is the job's, and one while only others ran is theirs. Any other may be either's.
 * So each side has a part that is surely its own, from which every loss that may be its own is taken off. The job has
 * at least its own part, and at most all that the board has gained beside the others' part. */
#include "total.h"

/* The kernel frees some memory only a while after the program has let go of it. */
#define LATE_FREE_NS (200 * MS)
/* What a core has counted reaches the board's counters within this time. */
#define LATE_COUNT_NS (2000 * MS)
/* Pages that are being unmapped look pinned for less than this. */
#define UNMAPPING_NS (100 * MS)
/* The job's processes need not all end at once. */
#define LAST_MOMENTS_NS (100 * MS)
/* A busy board's pools rise and fall by this much all the time. That must not wear the sure parts down. */
#define NOISE MIB

/* The lowest of the values of the last one to two periods. */
struct recent_low {
  long newer, older;
  uint64_t since_ns;
};

static struct account {
  /* The pool's change since the start, and its extremes. */
  long all, lowest, highest;
  /* The parts that are surely the job's and the others', and the recent fall that may be either's. */
  long own, of_others, either;
  /* The most that the job can have had so far, and had when others last gave back memory from before its start. */
  long highest_most, hidden;
  /* What the job's processes and descriptors show. */
  long named;
  long last_gain;
  /* The sum of the falls that were not surely the job's, up to twice NOISE. */
  long noise;
  struct range share, share_before;
  struct recent_low negated_all;
} accounts[POOLS];

static struct board board;
static bool has_board;
static uint64_t now_ns;
static unsigned long own_huge_faults;

static long lowest_recently(struct recent_low *low, long value, uint32_t period_ns) {
  if (now_ns - low->since_ns > period_ns) *low = (struct recent_low){value, low->newer, now_ns};
  low->newer = lesser(low->newer, value);
  return lesser(low->newer, low->older);
}

/* Returns the level from which on a pool's rise counts. What others have given back since the start has lowered it. */
static long start_of(const struct account *account) { return lesser(0, account->lowest + NOISE); }

static void set_share(struct account *account) {
  long start = start_of(account);
  long most = account->all - start - greater(0, account->of_others + account->either);
  account->highest_most = greater(account->highest_most, most);
  /* A job that takes and frees over and over would otherwise add up the frees that were put down to others. */
  long least = lesser(account->own + account->either, account->highest - start);
  least = greater(greater(0, least), account->named);
  most = greater(least, most + account->hidden);
  /* A job that has surely taken most of a rise has likely taken the rest. */
  account->share = (struct range){least, most - least <= least / 2 ? most : least, most};
}

/* Who can have caused a change. */
struct suspects {
  struct activity now;
  bool job_just_ran, job_ran_lately, others_ran_lately;
};

static void add_to_all(struct account *account, long change) {
  account->all += change;
  /* Such a fall may have hidden what the job holds. */
  if (account->all < lesser(account->lowest, -NOISE) && !account->hidden) account->hidden = account->highest_most;
  account->lowest = lesser(account->lowest, account->all);
  account->highest = greater(account->highest, account->all);
}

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
  long lost = lesser(0, account->either + either + NOISE);
  account->either = clamp(account->either + either, -NOISE, 0);
  account->own = greater(account->own + own + lost, lost ? 0 : -NOISE);
  account->of_others = greater(account->of_others + change - own - either + lost, lost ? 0 : -NOISE);
  add_to_all(account, change);
  account->noise = lesser(account->noise + greater(0, own - change), 2 * NOISE);
  account->last_gain = own + either;
  account->named = greater(0, account->named + lesser(0, own + either));
  account->share_before = account->share;
  set_share(account);
}

/* Leaves out of the doubt what other programs are only just unmapping. */
static void leave_out_unmapping(struct range *share) {
  static struct recent_low doubt;
  share->most = share->least + lowest_recently(&doubt, share->most - share->least, UNMAPPING_NS);
  share->likely = lesser(share->likely, share->most);
}

static bool job_has_memory(void) {
  FOR_EACH_PROCESS(process)
    if (process->has_memory) return true;
  return false;
}

/* Returns the anonymous memory that others than the job have just unmapped, given the board's `fall`. */
static long unmapped_by_others(long fall) {
  static long before;
  long now = 0;
  FOR_EACH_PROCESS(process)
    if (process->has_memory) now += KIB(process->now.anonymous);
  long own = greater(0, before - now);
  before = now;
  return greater(0, fall - own);
}

/* Takes out of the kernel's recent high what CMA had only set aside, and so is not given back as the job ends. */
static void forget_set_aside(long aside) {
  struct recent_low *high = &accounts[KERNEL].negated_all;
  if (aside < NOISE || !job_has_memory()) return;
  high->newer += aside;
  high->older += aside;
}

void attribution_update(void) {
  static uint64_t job_ran_ns, others_ran_ns;
  struct board before = board;
  bool had_board = has_board;
  if (!board_read(&board)) return;
  has_board = true;
  long moved = 0;
  for (int pool = 0; had_board && pool < HELD_SLAB; pool++)
    moved += greater(board.pools[pool] - before.pools[pool], before.pools[pool] - board.pools[pool]);
  struct activity activity = activity_since_last(moved > NOISE / 4);
  now_ns = dp_now_ns();
  if (!had_board) return;
  struct suspects who = {activity, now_ns - job_ran_ns < LATE_FREE_NS, now_ns - job_ran_ns < LATE_COUNT_NS,
                         now_ns - others_ran_ns < LATE_COUNT_NS};
  if (activity.job_ran) job_ran_ns = now_ns;
  if (activity.others_reach) others_ran_ns = now_ns;
  own_huge_faults += (unsigned long)greater(0, (long)(board.huge_faults - before.huge_faults) - activity.others_reach);
  forget_set_aside(change_of(before.bypassed, board.bypassed));
  long unmapped = unmapped_by_others(before.pools[ANONYMOUS] - board.pools[ANONYMOUS]);
  for (int pool = 0; pool < POOLS; pool++) {
    struct account *account = &accounts[pool];
    /* Reserving huge pages takes no time at all. */
    struct suspects of_pool = who;
    if (pool == HUGE && who.now.others_reach) of_pool.now.others_reach = ANY_AMOUNT;
    /* A large program that ends makes its pages look pinned far faster than it could have taken them. */
    if (pool == PINNED && who.now.others_reach) of_pool.now.others_reach = greater(who.now.others_reach, unmapped);
    divide(account, board.pools[pool] - before.pools[pool], of_pool);
    if (job_has_memory()) lowest_recently(&account->negated_all, -account->all, LAST_MOMENTS_NS);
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

long attribution_board_gain(enum pool pool) { return accounts[pool].all - start_of(&accounts[pool]); }

long attribution_surely_gained(enum pool pool) { return accounts[pool].own + accounts[pool].either; }

void attribution_name(enum pool pool, long held) {
  accounts[pool].named = held;
  set_share(&accounts[pool]);
}

void attribution_lower_name(enum pool pool, long most) {
  if (most < accounts[pool].named) attribution_name(pool, greater(0, most));
}

void attribution_add_earlier(enum pool pool, long held) {
  struct account *account = &accounts[pool];
  account->own += held;
  add_to_all(account, held);
  set_share(account);
  account->share_before = account->share;
}

long attribution_resolution(enum pool pool) { return greater(256 + board.lag, accounts[pool].noise); }

long attribution_last_gain(enum pool pool) { return accounts[pool].last_gain; }

unsigned long attribution_own_huge_faults(void) { return own_huge_faults; }

long attribution_released(enum pool pool) {
  const struct account *account = &accounts[pool];
  return greater(0, -lesser(account->negated_all.newer, account->negated_all.older) - account->all);
}

const struct board *attribution_board(void) { return has_board ? &board : NULL; }
