/* Where drivers' buffers lie among the board's pools. Most are in the kernel's. DRM's are files in RAM that cannot be
 * evicted, and those that a program has lent to a driver are pinned. */
#include "total.h"

static const enum pool homes[] = {KERNEL, RAM_FILES, PINNED};
#define FOR_EACH_HOME(pool) for (const enum pool *pool = homes; pool < homes + sizeof homes / sizeof *homes; pool++)

/* Returns how much of a pool can be drivers', given a figure for each pool. */
static long room_in(enum pool pool, const long figures[POOLS]) {
  if (pool == RAM_FILES) return greater(0, lesser(figures[RAM_FILES], figures[UNEVICTABLE_FILES]));
  return greater(0, figures[pool] - (pool == KERNEL ? figures[FIRM_SLAB] : 0));
}

/* Returns the least that the buffers take, if all but the `empty` lie in RAM. One can show in each of these ways. */
static long at_least(const struct drivers *drivers, long empty) {
  return greater(drivers->in_dma_bufs - empty, greater(drivers->in_mappings, drivers->in_accounts));
}

/* Adds up to `amount` to what is named of the pools, within their `limits`. Returns what found no room. */
static long place(long amount, const long limits[POOLS], long named[POOLS]) {
  FOR_EACH_HOME(pool) {
    long placed = clamp(limits[*pool] - named[*pool], 0, amount);
    named[*pool] += placed;
    amount -= placed;
  }
  return amount;
}

void driver_shares_leave_out_files(struct drivers *drivers, long in_files) {
  const struct board *board = attribution_board();
  /* Once its memfd has gone, a buffer's pages are pinned. */
  long pinned = config->attached && board ? board->pools[PINNED] : attribution_surely_gained(PINNED);
  long twice = clamp(drivers->of_memfds - greater(0, pinned), 0, in_files);
  drivers->in_dma_bufs -= twice;
  for (struct driver_part *part = drivers->parts; part < drivers->parts + DRIVER_PARTS; part++)
    if (dp_same(part->name, MEMFD_EXPORTER)) part->kib = greater(0, part->kib - twice);
}

void driver_shares_name(const struct drivers *drivers, long named[POOLS]) {
  long gains[POOLS], sure[POOLS], room[POOLS];
  for (int pool = 0; pool < POOLS; pool++) {
    gains[pool] = attribution_board_gain(pool);
    sure[pool] = attribution_surely_gained(pool);
  }
  FOR_EACH_HOME(pool) room[*pool] = lesser(gains[*pool], named[*pool] + room_in(*pool, gains));
  /* Whoever ran as a buffer was made, the job holds it. But it need not lie in RAM, so the board must have lost it. */
  place(place(at_least(drivers, drivers->maybe_empty), sure, named), room, named);
}

long driver_shares_add_earlier(const struct drivers *drivers, long in_rss, long in_files) {
  const struct board *board = attribution_board();
  if (!board || !(drivers->has_device || drivers->may_have_unseen)) return 0;
  long pools[POOLS], room[POOLS], placed[POOLS] = {0}, all_room = 0, doubt = 0;
  uint64_t ram;
  dp_sum_field("/proc/meminfo", "MemTotal:", &ram);
  dp_copy(pools, board->pools, sizeof pools);
  pools[KERNEL] += (long)ram;
  FOR_EACH_HOME(pool) all_room += room[*pool] = room_in(*pool, pools);
  long held = at_least(drivers, at_least(drivers, 0) > all_room ? drivers->maybe_empty : 0);
  in_files = lesser(in_files, room[RAM_FILES]);
  room[RAM_FILES] -= in_files;
  place(greater(0, greater(held, in_rss) - in_files), room, placed);
  FOR_EACH_HOME(pool) {
    attribution_add_earlier(*pool, placed[*pool]);
    doubt += room[*pool] - placed[*pool];
  }
  return drivers->may_have_unseen ? doubt : 0;
}

static long take_off(long *amount, long floor, long wanted) {
  long taken = clamp(*amount - floor, 0, wanted);
  *amount -= taken;
  return taken;
}

void driver_shares_leave_out(struct range in_rss, struct range parts[], const long floors[POOLS]) {
  /* The fewer of them are in RSS, the more is outside it. */
  FOR_EACH_HOME(pool) {
    in_rss.most -= take_off(&parts[*pool].least, floors[*pool], in_rss.most);
    in_rss.likely -= take_off(&parts[*pool].likely, floors[*pool], in_rss.likely);
    in_rss.least -= take_off(&parts[*pool].most, floors[*pool], in_rss.least);
    lower_to(&parts[*pool], parts[*pool].most);
    parts[*pool].least = lesser(parts[*pool].least, parts[*pool].likely);
  }
}
