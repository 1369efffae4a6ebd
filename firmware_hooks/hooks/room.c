/* Gets the hooks out of the way of an allocation that has failed, so that it can be tried once more.
 *
 * Their addresses count against `ulimit -v` and `-d`, strict overcommit and a 32-bit address space. Where that is
 * allowed, the limits are raised by the hooks' share, for the one call alone: the program, its children and the monitor
 * go on seeing the true ones. Otherwise the table of blocks is given up, if that may be enough. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "hooks.h"

/* A smaller table is not worth the heap's figures: the C library grows the heap in larger steps. */
#define TABLE_WORTH_GIVING_UP (64u << 10)
#define UNLIMITED UINT64_MAX

struct limit {
  uint64_t soft, hard;
};

/* A limit as it was before it was raised. */
static struct raised_limit {
  int resource;
  bool is_raised;
  struct limit before;
} limits[] = {{.resource = RLIMIT_AS}, {.resource = RLIMIT_DATA}};

/* Held while room is made, and until the second try has ended. It is taken before the session lock. */
static int room_lock;

/* Raises a limit by `bytes`. Returns false if there is a limit and it could not be raised. */
static bool raise_limit(struct raised_limit *limit, uint64_t bytes) {
  struct limit *before = &limit->before;
  if (DP_SYS(prlimit64, 0, limit->resource, NULL, before) || before->soft == UNLIMITED) return true;
  uint64_t soft = before->soft + bytes;
  struct limit raised = {soft, soft > before->hard ? soft : before->hard};
  return limit->is_raised = !DP_SYS(prlimit64, 0, limit->resource, &raised, NULL);
}

/* Returns whether `bytes` more might be had without the table of blocks. */
static bool is_table_in_the_way(size_t bytes) {
  size_t table = dp_blocks_table_bytes();
  if (table < TABLE_WORTH_GIVING_UP) return false;
  if (bytes <= table) return true;
  void *rest = dp_map(bytes - table);
  if (rest) DP_SYS(munmap, rest, bytes - table);
  return rest != NULL;
}

/* Starts the kernel's high-water mark of RSS afresh. It includes the table, and would pass for the program's. */
static void reset_high_water(void) {
  int fd = dp_open("/proc/self/clear_refs", O_WRONLY);
  dp_write_all(fd, "5", 1);
  dp_close(fd);
}

static void give_up_table(void) {
  dp_session_lock();
  if (dp_session.peak.profile->overflowed) return dp_session_unlock();
  dp_take_last_reading();
  dp_session.peak.profile->overflowed = true;
  dp_slot_set_flags(DP_HEAP_UNKNOWN);
  /* A pass that protects pages must see each buffer freed. */
  size_t released = dp_protects_pages() ? 0 : dp_blocks_give_up();
  reset_high_water();
  /* A sample that is under way may have read RSS with the table in it. */
  if (dp_slot_is_shared()) dp_process_table_request_reading(dp_slot_table());
  dp_slot_add_overhead(-(ptrdiff_t)released, 0);
  dp_session_unlock();
}

void dp_give_up_table(void) {
  dp_lock(&room_lock);
  give_up_table();
  dp_unlock(&room_lock);
}

bool dp_make_room(size_t bytes) {
  if (!bytes || bytes >= DP_ABSURD_BYTES) return false;
  dp_lock(&room_lock);
  bool all_raised = raise_limit(&limits[0], dp_session.peak.slot->own_addresses);
  all_raised &= raise_limit(&limits[1], dp_slot_own_data_bytes());
  bool any_raised = limits[0].is_raised || limits[1].is_raised;
  if (!(any_raised && all_raised) && is_table_in_the_way(bytes)) give_up_table();
  /* Another thread may have given the table up since this one failed. */
  if (any_raised || dp_session.has_no_table) return true;
  dp_unlock(&room_lock);
  return false;
}

void dp_room_reset(void) {
  dp_session.has_no_table = false;
  dp_restore_limits();
}

void dp_restore_limits(void) {
  for (struct raised_limit *limit = limits; limit < limits + sizeof limits / sizeof *limits; limit++) {
    if (limit->is_raised) DP_SYS(prlimit64, 0, limit->resource, &limit->before, NULL);
    limit->is_raised = false;
  }
  dp_unlock(&room_lock);
}
