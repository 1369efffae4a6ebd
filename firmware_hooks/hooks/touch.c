/* Finds the pages of each buffer that an inference reads or writes, by taking away access to them
 * and giving it back one fault at a time. Pages that a buffer shares with a neighbour are left alone. */
#include <signal.h>
#include <sys/mman.h>

#include "hooks.h"

/* The most idle ranges that are written for one buffer. Its count of idle bytes is exact even beyond this. */
#define MAX_IDLE_RANGES 1000

struct watch {
  uintptr_t address, first_page;
  size_t size, pages, first_flag;
  uint32_t end_hash;
  bool abandoned;
};
static struct dp_region watches, flags;
static size_t watch_count, flag_count;
static struct sigaction previous;
static bool protecting;

int sigaction(int, const struct sigaction *, struct sigaction *) __attribute__((visibility("default")));

static long set_access(uintptr_t start, size_t pages, int access) {
  return DP_SYS(mprotect, start, pages * dp_session.peak.page_size, access);
}

void dp_touch_add(uintptr_t address, size_t size) {
  size_t page = dp_session.peak.page_size;
  uintptr_t first = (address + page - 1) / page, end = (address + size) / page;
  size_t pages = end > first ? end - first : 0;
  if (protecting || !dp_region_reserve(&watches, (watch_count + 1) * sizeof(struct watch))) return;
  if (!dp_region_reserve(&flags, flag_count + pages + 1)) return;
  ((struct watch *)watches.base)[watch_count++] =
      (struct watch){address, first * page, size, pages, flag_count, 0, false};
  flag_count += pages;
}

void dp_touch_remove(uintptr_t address) {
  struct watch *list = watches.base;
  for (size_t i = 0; i < watch_count; i++) {
    if (list[i].address != address || list[i].abandoned) continue;
    if (protecting) set_access(list[i].first_page, list[i].pages, PROT_READ | PROT_WRITE);
    list[i].abandoned = true;
  }
}

static void on_fault(int signal, siginfo_t *info, void *context) {
  (void)context;
  size_t page = dp_session.peak.page_size;
  uintptr_t address = (uintptr_t)info->si_addr & ~(uintptr_t)(page - 1);
  struct watch *list = watches.base;
  bool ours = false;
  for (size_t i = 0; i < watch_count; i++) { /* named ranges may overlap */
    size_t index = (address - list[i].first_page) / page;
    if (index >= list[i].pages) continue;
    ((volatile char *)flags.base)[list[i].first_flag + index] = 1;
    ours = true;
    /* At the kernel's limit of mappings, give up on this buffer instead of on the program. */
    if (set_access(address, 1, PROT_READ | PROT_WRITE)) {
      list[i].abandoned = true;
      set_access(list[i].first_page, list[i].pages, PROT_READ | PROT_WRITE);
    }
  }
  if (!ours) sigaction(signal, &previous, NULL); /* a real crash: let it happen again */
}

/* Returns a hash of the bytes after a buffer's last whole page. A read of them cannot be seen, but a change can. */
static uint32_t hash_of_end(const struct watch *watch) {
  uint32_t hash = 0;
  uintptr_t end = watch->address + watch->size;
  if (!watch->pages) return 0;
  for (uintptr_t at = watch->first_page + watch->pages * dp_session.peak.page_size; at < end; at++)
    hash = hash * 31 + *(const uint8_t *)at;
  return hash;
}

void dp_touch_protect(void) {
  static struct sigaction action;
  struct watch *list = watches.base;
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  if (sigaction(SIGSEGV, &action, &previous)) return;
  for (size_t i = 0; i < watch_count; i++)
    if (!list[i].abandoned) list[i].end_hash = hash_of_end(&list[i]);
  protecting = true;
  for (size_t i = 0; i < watch_count; i++)
    if (!list[i].abandoned && set_access(list[i].first_page, list[i].pages, PROT_NONE)) list[i].abandoned = true;
}

static void write_idle_ranges(struct dp_out *out, const struct watch *watch) {
  const char *touched = (const char *)flags.base + watch->first_flag;
  size_t page = dp_session.peak.page_size, written = 0;
  for (size_t first = 0, end; first < watch->pages && written < MAX_IDLE_RANGES; first = end + 1) {
    for (end = first; end < watch->pages && !touched[end];) end++;
    if (end == first) continue;
    dp_begin(out, "idle");
    dp_number(out, "offset", watch->first_page + first * page - watch->address);
    dp_number(out, "bytes", (end - first) * page);
    dp_end(out);
    written++;
  }
}

void dp_touch_release(struct dp_out *out) {
  const struct watch *list = watches.base;
  if (!protecting) return;
  for (size_t i = 0; i < watch_count; i++) /* all first, since one's end may lie in another's pages */
    if (!list[i].abandoned) set_access(list[i].first_page, list[i].pages, PROT_READ | PROT_WRITE);
  for (size_t i = 0; i < watch_count; i++) {
    if (list[i].abandoned) continue;
    size_t idle = 0;
    for (size_t page = 0; page < list[i].pages; page++) idle += !((char *)flags.base)[list[i].first_flag + page];
    dp_begin(out, "touch");
    dp_address(out, "at", list[i].address);
    dp_number(out, "bytes", list[i].size);
    dp_number(out, "idle", idle * dp_session.peak.page_size);
    if (hash_of_end(&list[i]) != list[i].end_hash) dp_number(out, "end", 1);
    dp_end(out);
    write_idle_ranges(out, &list[i]);
  }
  protecting = false;
  sigaction(SIGSEGV, &previous, NULL);
}
