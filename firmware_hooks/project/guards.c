/* The guard passes. Each persistent buffer gets a mapping of its own, between two zones that cannot be accessed, and
 * lies against one of them. Where alignment keeps its end from the zone, a canary fills the gap.
 *
 * A page of a zone that faults is opened, and the program goes on. So one overrun does not hide the others, and it
 * shows how far it goes. */
#include <signal.h>
#include <sys/mman.h>

#include "interrupted.h"

#define MAX_GUARDS 4096
/* The width of a zone. It is wide, since a thread's share of a loop may begin far outside. A zone takes only address
 * space. */
#define ZONE_BYTES ((size_t)(sizeof(void *) == 8 ? 16 << 20 : 1 << 20))
/* A zone's outer edge is never opened: a loop that runs away must not be blamed on the next buffer. */
#define EDGE_BYTES ((size_t)64 << 10)
#define MALLOC_ALIGNMENT (2 * sizeof(size_t))

enum side { AFTER, BEFORE, SIDES };

struct guard {
  /* 0 once it is freed. */
  uintptr_t address;
  size_t size, canary_size;
  const char *name;
  /* With both zones. */
  uintptr_t mapping;
  size_t mapping_size;
  bool noted[SIDES][DP_ACCESS_KINDS];
  /* How many bytes from the buffer the farthest fault was, counting its own; and what has been written of that. */
  size_t reach[SIDES], written_reach[SIDES];
};

bool dp_guard_pass;
static enum side tight_side;
/* It never moves and only grows, so that it can be searched without a lock. */
static struct guard *guards;
static size_t guard_count;
static struct sigaction previous;

int sigaction(int, const struct sigaction *, struct sigaction *) __attribute__((visibility("default")));

void dp_guard_start(void) {
  const char *side = dp_getenv("DEVPROF_GUARD=");
  tight_side = dp_same(side, "start") ? BEFORE : AFTER;
  if (*side) guards = dp_map(MAX_GUARDS * sizeof *guards);
  dp_guard_pass = guards != NULL;
}

static struct guard *end_of_guards(void) { return guards + __atomic_load_n(&guard_count, __ATOMIC_ACQUIRE); }

/* ---- records. All need the session lock. */

/* Writes an `overrun` record. `gap` is the number of bytes between the buffer and the one that was accessed. */
static void write_overrun(const struct guard *guard, enum side side, size_t gap, enum dp_access access) {
  struct dp_out *out = &dp_session.out;
  const char *layer = dp_open_layer();
  dp_begin(out, "overrun");
  dp_text(out, "name", guard->name);
  dp_number(out, "bytes", guard->size);
  dp_number(out, "before", side == BEFORE);
  dp_number(out, "gap", gap);
  if (access != DP_UNKNOWN_ACCESS) dp_text(out, "access", access == DP_WRITE ? "write" : "read");
  dp_text(out, "phase", dp_phase_name(dp_session.phase));
  if (layer) dp_text(out, "layer", layer);
  dp_end(out);
}

static void write_calls(const uintptr_t *calls, unsigned count) {
  struct dp_out *out = &dp_session.out;
  for (unsigned i = 0; i < count; i++) {
    dp_begin(out, "overrun-call");
    dp_address(out, "caller", calls[i]);
    dp_end(out);
  }
  dp_mappings_write_code(out);
}

static void write_reach(struct guard *guard, enum side side) {
  struct dp_out *out = &dp_session.out;
  if (guard->written_reach[side] == guard->reach[side]) return;
  guard->written_reach[side] = guard->reach[side];
  dp_begin(out, "reach");
  dp_text(out, "name", guard->name);
  dp_number(out, "before", side == BEFORE);
  dp_number(out, "bytes", guard->reach[side]);
  dp_end(out);
  dp_flush(out);
}

/* ---- canaries */

/* Returns the canary's value. The passes differ in it, so that no value can be written unseen in both. */
static uint8_t canary_byte(void) { return tight_side == AFTER ? 0xa5 : 0xc3; }

static void check(struct guard *guard) {
  const volatile uint8_t *canary = (const uint8_t *)guard->address + guard->size;
  for (size_t gap = 0; gap < guard->canary_size; gap++) {
    if (canary[gap] == canary_byte()) continue;
    guard->canary_size = 0;
    write_overrun(guard, AFTER, gap, DP_WRITE);
    dp_flush(&dp_session.out);
  }
  write_reach(guard, AFTER);
  write_reach(guard, BEFORE);
}

void dp_guard_check(void) {
  for (struct guard *guard = guards; guard < end_of_guards(); guard++)
    if (guard->address) check(guard);
}

/* ---- faults */

/* Returns the buffer in one of whose zones `address` lies. */
static struct guard *guard_around(uintptr_t address) {
  for (struct guard *guard = guards; guard < end_of_guards(); guard++) {
    bool in_mapping = guard->address && address - guard->mapping < guard->mapping_size;
    if (in_mapping && address - guard->address >= guard->size) return guard;
  }
  return NULL;
}

/* Records an access to a zone. Only the first access of each kind on each side is written out. For busy callers. */
static void note_fault(struct guard *guard, uintptr_t address, enum dp_access access, const ucontext_t *context) {
  enum side side = address < guard->address ? BEFORE : AFTER;
  size_t gap = side == BEFORE ? guard->address - address - 1 : address - guard->address - guard->size;
  uintptr_t calls[DP_MAX_INTERRUPTED_CALLS];
  bool is_first = !__atomic_exchange_n(&guard->noted[side][access], true, __ATOMIC_RELAXED);
  unsigned count = is_first ? dp_interrupted_calls(context, calls) : 0;
  dp_session_lock();
  if (gap >= guard->reach[side]) guard->reach[side] = gap + 1;
  if (is_first) {
    write_overrun(guard, side, gap, access);
    write_calls(calls, count);
    dp_flush(&dp_session.out);
  }
  dp_session_unlock();
}

/* Gives access to the page that faulted, and returns whether it has. After a read the page stays closed to writes,
 * which are worse. */
static bool open_page(const struct guard *guard, uintptr_t address, enum dp_access access) {
  size_t page = dp_session.peak.page_size;
  if (address - guard->mapping - EDGE_BYTES >= guard->mapping_size - 2 * EDGE_BYTES) return false;
  return !DP_SYS(mprotect, address & ~(page - 1), page, access == DP_READ ? PROT_READ : PROT_READ | PROT_WRITE);
}

static void on_fault(int signal, siginfo_t *info, void *context) {
  uintptr_t address = (uintptr_t)info->si_addr;
  bool was_sent = info->si_code <= 0;
  struct guard *guard = was_sent ? NULL : guard_around(address);
  if (guard && dp_counting()) {
    enum dp_access access = dp_interrupted_access(context);
    note_fault(guard, address, access, context);
    dp_thread.busy = false;
    if (open_page(guard, address, access)) return;
  }
  if (dp_enter()) {
    dp_guard_check();
    dp_leave();
  }
  sigaction(signal, &previous, NULL); /* a crash: let it happen again */
  if (was_sent) DP_SYS(tkill, DP_SYS(gettid, 0), signal);
}

/* Installs the handler for SIGSEGV, or returns false. Needs the session lock. */
static bool catch_faults(void) {
  static struct sigaction action;
  static bool catching;
  if (catching) return true;
  dp_watch_faults(); /* first, since it leaves a signal alone that has a handler */
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO;
  return catching = !sigaction(SIGSEGV, &action, &previous);
}

/* ---- allocation */

static size_t round_up(size_t size, size_t step) { return (size + step - 1) & ~(step - 1); }

/* Maps a buffer with its zones and its canary. Returns false if there is no room. */
static bool place(struct guard *guard, size_t size, size_t alignment) {
  size_t padded = round_up(size, alignment), open = round_up(size, dp_session.peak.page_size);
  guard->mapping_size = open + 2 * ZONE_BYTES;
  guard->mapping = (uintptr_t)dp_map_as(guard->mapping_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!guard->mapping) return false;
  uintptr_t start = guard->mapping + ZONE_BYTES;
  if (DP_SYS(mprotect, start, open, PROT_READ | PROT_WRITE)) {
    DP_SYS(munmap, guard->mapping, guard->mapping_size);
    return false;
  }
  guard->address = tight_side == BEFORE ? start : start + open - padded;
  guard->size = size;
  guard->canary_size = padded - size;
  for (size_t i = size; i < padded; i++) ((uint8_t *)guard->address)[i] = canary_byte();
  return true;
}

void *dp_guard_allocate(size_t size, size_t alignment) {
  const struct dp_tag *tag = &dp_thread.tag;
  if (!tag->name || size < tag->bytes || size > SIZE_MAX / 2 || dp_same(tag->kind, "temporary")) return NULL;
  if (alignment > dp_session.peak.page_size || (alignment & (alignment - 1))) return NULL;
  if (alignment < MALLOC_ALIGNMENT) alignment = MALLOC_ALIGNMENT;
  void *address = NULL;
  dp_session_lock();
  struct guard *guard = &guards[guard_count];
  if (guard_count < MAX_GUARDS && catch_faults() && place(guard, size, alignment)) {
    guard->name = tag->name;
    address = (void *)guard->address;
    __atomic_store_n(&guard_count, guard_count + 1, __ATOMIC_RELEASE);
    dp_begin(&dp_session.out, "guard");
    dp_text(&dp_session.out, "name", guard->name);
    dp_end(&dp_session.out);
  }
  dp_session_unlock();
  return address;
}

static struct guard *guard_of(const void *address) {
  for (struct guard *guard = guards; address && guard < end_of_guards(); guard++)
    if (guard->address == (uintptr_t)address) return guard;
  return NULL;
}

bool dp_guard_size(const void *address, size_t *size) {
  const struct guard *guard = guard_of(address);
  if (guard) *size = guard->size;
  return guard != NULL;
}

bool dp_guard_free(void *address) {
  struct guard *guard = guard_of(address);
  if (!guard) return false;
  /* After the end, or in a forked child, nothing is recorded and the lock may be in any state. */
  bool active = dp_session.state == DP_ACTIVE;
  if (active) {
    dp_session_lock();
    check(guard);
  }
  guard->address = 0;
  if (active) dp_session_unlock();
  DP_SYS(munmap, guard->mapping, guard->mapping_size);
  return true;
}
