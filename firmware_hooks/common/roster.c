#include "roster.h"

#include <sys/mman.h>

/* The kernel's running count of RSS can be off by some hundreds of KiB. */
#define COUNTING_ERROR (512u << 10)
/* A monitor that is this late has been stopped or killed. */
#define MOST_WAITS 50

static void raise_to(uint64_t *peak, uint64_t now) {
  if (now > *peak) *peak = now;
}

static uint64_t less(uint64_t amount, uint64_t part) { return amount > part ? amount - part : 0; }

void dp_usage_raise(struct dp_usage *peaks, const struct dp_usage *now) {
  if (now->rss + now->swap > peaks->rss + peaks->swap) {
    peaks->rss = now->rss;
    peaks->swap = now->swap;
  }
  raise_to(&peaks->anonymous, now->anonymous);
  raise_to(&peaks->shared, now->shared);
  raise_to(&peaks->page_tables, now->page_tables);
}

struct dp_usage dp_usage_of(const struct dp_memory *memory, struct dp_own own) {
  /* Part of the table may be in swap. */
  uint64_t own_anonymous = less(own.all, own.shared), own_in_swap = less(own_anonymous, memory->anonymous);
  return (struct dp_usage){less(memory->rss, own.all - own_in_swap), less(memory->swap, own_in_swap),
                           less(memory->anonymous + memory->swap, own_anonymous), less(memory->shared, own.shared),
                           memory->page_tables};
}

void dp_usage_offer(struct dp_usage *peaks, const struct dp_memory *memory, struct dp_own own) {
  struct dp_usage now = dp_usage_of(memory, own);
  dp_usage_raise(peaks, &now);
}

void dp_usage_allow_for(struct dp_usage *peaks, uint64_t high_water) {
  uint64_t seen = peaks->rss + peaks->swap, missed = less(high_water, seen);
  if (missed <= COUNTING_ERROR || missed <= seen >> 6) return;
  /* Pages from files leave through munmap, which is never missed. */
  peaks->anonymous += missed;
  peaks->rss += missed;
}

void dp_futex_wait(int32_t *word, int32_t value, long milliseconds) {
  const long timeout[2] = {0, milliseconds * 1000000};
  DP_SYS(futex, word, 0 /* FUTEX_WAIT */, value, timeout);
}

void dp_futex_wake(int32_t *word) { DP_SYS(futex, word, 1 /* FUTEX_WAKE */, INT32_MAX); }

struct dp_roster *dp_roster_open(const char *path, bool create) {
  int fd = dp_open(path, create ? O_RDWR | O_CREAT | O_EXCL : O_RDWR);
  if (fd < 0) return NULL;
  /* Written, not sparse: a store into a hole of a full disk would be a SIGBUS in the program. */
  long result = 0;
  if (create) {
    void *zeros = dp_map(DP_ROSTER_BYTES);
    result = zeros ? dp_write_all(fd, zeros, DP_ROSTER_BYTES) : -ENOMEM;
    if (zeros) DP_SYS(munmap, zeros, DP_ROSTER_BYTES);
  }
  struct dp_roster *roster = result ? NULL : dp_map_as(DP_ROSTER_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  dp_close(fd);
  if (create && !roster) DP_SYS(unlinkat, AT_FDCWD, path, 0);
  return roster;
}

struct dp_profile *dp_roster_profile(const struct dp_roster *roster, const struct dp_member *member) {
  int fd = dp_open(roster->profiles, O_RDWR);
  uint64_t offset = (uint64_t)(member - roster->members) * DP_PROFILE_BYTES;
  struct dp_profile *profile = dp_map_as(DP_PROFILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
  dp_close(fd);
  return profile;
}

void dp_read_command(long pid, char command[DP_COMMAND_BYTES]) {
  char text[DP_COMMAND_BYTES];
  int fd = dp_open(dp_proc_path(pid, "cmdline"), O_RDONLY);
  long size = dp_read_at(fd, text, sizeof text - 1, 0);
  dp_close(fd);
  if (size <= 0) return;
  /* The first word alone, since the arguments may be secret. For a path that is too long, the kernel's name. */
  text[size] = 0;
  if (dp_length(text) == sizeof text - 1) {
    dp_lines_open(dp_proc_path(pid, "comm"));
    text[0] = 0;
    for (const char *line; (line = dp_lines_next());) dp_append(text, sizeof text, line);
  }
  command[0] = 0;
  dp_append(command, DP_COMMAND_BYTES, text);
}

struct dp_member *dp_roster_join(struct dp_roster *roster, long pid) {
  for (uint32_t i = 0; i < roster->used; i++)
    if (roster->members[i].pid == pid) return &roster->members[i];
  for (uint32_t i = 0; i < DP_MOST_MEMBERS; i++) {
    int32_t free_place = 0;
    struct dp_member *member = &roster->members[i];
    if (!__atomic_compare_exchange_n(&member->pid, &free_place, pid, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
      continue;
    for (uint32_t used; (used = roster->used) <= i;)
      __atomic_compare_exchange_n(&roster->used, &used, i + 1, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (roster->used > 1) roster->crowded = 1;
    return member;
  }
  return NULL;
}

void dp_roster_ask(struct dp_roster *roster) {
  if (!roster->crowded || roster->closed) return;
  int32_t ticket = __atomic_add_fetch(&roster->asked, 1, __ATOMIC_SEQ_CST);
  dp_futex_wake(&roster->asked);
  for (int waits = 0; waits < MOST_WAITS && !roster->closed; waits++) {
    int32_t taken = __atomic_load_n(&roster->taken, __ATOMIC_SEQ_CST);
    if (taken >= ticket) return;
    dp_futex_wait(&roster->taken, taken, 100);
  }
}
