/* A process's status belongs to its parent. Others can read it from a zombie, and from Linux 6.15 on from a pidfd that
 * they opened before the parent took it. */
#include "../common/ending_record.h"
#include "monitor.h"

#define MAX_PIDFDS 256
/* Older kernel headers lack these. They are the same on every architecture. */
#define NR_PIDFD_OPEN 434
#define PIDFD_GET_INFO 0xC040FF0B
#define PIDFD_INFO_EXIT 8
#define STAT_EXIT_CODE 52

struct pidfd_info {
  uint64_t mask;
  uint32_t unused[13];
  int32_t exit_code;
};

static long watched_root;
/* The pid of a free entry is 0. */
static struct pidfd {
  int32_t pid, fd;
} pidfds[MAX_PIDFDS];

void endings_write(long pid, int status, const char *command, bool orphan) {
  dp_ending_write(records_path(DP_ENDINGS_NAME),
                  &(struct dp_ending){.pid = pid, .status = status, .orphan = orphan, .command = command});
}

/* Writes the ending of a zombie. A status of 0 tells nothing: the kernel also shows it where it hides the true one. */
static void read_zombie(long pid, const char *command) {
  char name[DP_COMMAND_BYTES];
  uint64_t status = 0, is_alive = 0;
  dp_lines_open(dp_proc_path(pid, "stat"));
  for (const char *line; (line = dp_lines_next());) {
    const char *at = line + dp_length(line), *first = line;
    while (at > line && *at != ')') at--;
    while (first < at && *first++ != '(') continue;
    name[0] = 0;
    dp_append(name, dp_min(sizeof name, (size_t)(at - first) + 1), first);
    for (int field = 2; field <= STAT_EXIT_CODE; field++) {
      status = dp_parse(&at, 10);
      /* In a live process, the field holds the signal that has stopped it. */
      if (field == DP_STAT_VIRTUAL_SIZE) is_alive |= status;
      if (field == DP_STAT_THREADS) is_alive = status > 1;
      while (*at && *at++ != ' ') continue;
    }
  }
  if (status && !is_alive) endings_write(pid, (int)status, command ? command : name, false);
}

static struct pidfd *pidfd_of(long pid) {
  for (struct pidfd *entry = pidfds; entry < pidfds + MAX_PIDFDS; entry++)
    if (entry->pid == pid) return entry;
  return NULL;
}

/* Writes the ending of a process that has been reaped. Its entry is then freed, as it is on an older kernel. */
static void read_pidfd(struct pidfd *entry, const char *command) {
  struct pidfd_info info = {.mask = PIDFD_INFO_EXIT};
  if (!entry || !entry->pid) return;
  if (!DP_SYS(ioctl, entry->fd, PIDFD_GET_INFO, &info)) {
    if (!(info.mask & PIDFD_INFO_EXIT)) return;
    endings_write(entry->pid, info.exit_code, command, false);
  }
  dp_close(entry->fd);
  entry->pid = 0;
}

void endings_start(long root) { endings_note_found(watched_root = root, root); }

void endings_note_found(long root, long pid) {
  static unsigned turn;
  if (root != watched_root || is_devprofs(pid) || pidfd_of(pid)) return;
  /* This frees the entries of processes that the monitor has never seen alive. */
  read_pidfd(&pidfds[turn++ % MAX_PIDFDS], NULL);
  struct pidfd *entry = pidfd_of(0);
  if (entry && (entry->fd = (int32_t)dp_syscall3(pid, 0, 0, NR_PIDFD_OPEN)) >= 0) {
    entry->pid = (int32_t)pid;
    read_pidfd(entry, NULL);
  }
  read_zombie(pid, NULL);
}

void endings_note_reaped(long pid, int status) { endings_write(pid, status, NULL, true); }

void endings_note_gone(const struct process *process) {
  const char *command = *process->slot_copy.command ? process->slot_copy.command : NULL;
  read_zombie(process->pid, command);
  read_pidfd(pidfd_of(process->pid), command);
}

void endings_flush(void) {
  for (struct pidfd *entry = pidfds; entry < pidfds + MAX_PIDFDS; entry++) {
    if (entry->pid) read_zombie(entry->pid, NULL);
    read_pidfd(entry, NULL);
  }
}

void endings_note_stop(void) {
  struct dp_out out = {0};
  endings_flush();
  open_records(&out, DP_ENDINGS_NAME);
  dp_begin(&out, "stopping");
  dp_end(&out);
  dp_flush(&out);
  dp_close(out.fd);
}
