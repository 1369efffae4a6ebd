/* What the job holds through its descriptors: files in RAM, drivers' buffers, and the bytes that wait in pipes and
 * sockets. Each counts once, however many descriptors and processes have it. */
#include "total.h"

/* These are the same on every architecture, and newer than some toolchains' headers. */
enum { PIDFD_OPEN = 434, PIDFD_GETFD = 438 };
enum { UNREAD_BYTES = 0x541b, SOCKET_LEVEL = 1, SOCKET_MEMORY = 55 };
enum { RECEIVED, SENT = 2, QUEUED = 5, SOCKET_FIGURES = 9 };
enum { OWNER_WRITES = 0200, PATH_BYTES = 64 };
/* The least that the kernel takes for a pipe or a socket that holds nothing. */
#define EMPTY_QUEUE_BYTES (128 * sizeof(long))

struct scan {
  struct descriptors *found;
  long pid;
  bool look_inside, has_sent_descriptors;
  int pidfd;
  uint64_t pipe_bytes, socket_bytes;
};

static uint64_t bytes_in_pipe(const char *path) {
  int fd = dp_open(path, O_RDONLY | O_NONBLOCK), unread = 0;
  DP_SYS(ioctl, fd, UNREAD_BYTES, &unread);
  dp_close(fd);
  return (unsigned)unread;
}

/* Returns the memory of a socket's queues. That needs Linux 5.6, and the right to trace the process. */
static uint64_t bytes_in_socket(int pidfd, long number) {
  uint32_t figures[SOCKET_FIGURES] = {0}, size = sizeof figures;
  int fd = (int)dp_syscall3(pidfd, number, 0, PIDFD_GETFD);
  DP_SYS(getsockopt, fd, SOCKET_LEVEL, SOCKET_MEMORY, figures, &size);
  dp_close(fd);
  return (uint64_t)figures[RECEIVED] + (figures[SENT] > figures[QUEUED] ? figures[SENT] : figures[QUEUED]);
}

/* Returns whether descriptors wait in a socket to be received. Linux 5.6 tells their number, and no more. */
static bool has_descriptors_in_flight(const char *fdinfo) {
  uint64_t count;
  dp_sum_field(fdinfo, "scm_fds:", &count);
  return count != 0;
}

static void add_ram_file(struct descriptors *found, const char *path, char *name, const struct file_status *status) {
  struct file_status link;
  bool is_written = file_status_read(path, true, &link) && (link.mode & OWNER_WRITES);
  if (status->links && !is_written) return;
  found->has_ram_file = true;
  long mapped = seen_claim(status->file), unmapped = status->size_in_use - mapped;
  if (mapped < 0 || unmapped <= 0) return;
  *(status->links ? &found->written_files : &found->unlinked_files) += unmapped;
  if (unmapped <= found->largest_file) return;
  found->largest_file = unmapped;
  found->largest_name[0] = 0;
  dp_append(found->largest_name, sizeof found->largest_name, name);
}

static void descriptor_path(char path[PATH_BYTES], long pid, const char *folder, long number) {
  char digits[24];
  path[0] = 0;
  dp_append(path, PATH_BYTES, dp_proc_path(pid, folder));
  dp_append(path, PATH_BYTES, dp_format(digits, (uint64_t)number, 10));
}

static void add_descriptor(long number, void *context) {
  struct scan *scan = context;
  struct file_status status;
  char path[PATH_BYTES], fdinfo[PATH_BYTES], name[DP_COMMAND_BYTES];
  total_keep_watch();
  descriptor_path(path, scan->pid, "fd/", number);
  long length = DP_SYS(readlinkat, AT_FDCWD, path, name, sizeof name - 1);
  if (length <= 0) return;
  name[length] = 0;
  bool is_pipe = dp_after(name, "pipe:"), is_socket = dp_after(name, "socket:");
  if (*name != '/' && !is_dma_buf(name) && !(scan->look_inside && (is_pipe || is_socket))) return;
  if (!file_status_read(path, false, &status)) return;
  descriptor_path(fdinfo, scan->pid, "fdinfo/", number);
  if (is_pipe || is_socket) {
    if (seen_claim(status.file) < 0) return;
    if (is_pipe) scan->pipe_bytes += EMPTY_QUEUE_BYTES + bytes_in_pipe(path);
    if (is_socket) scan->socket_bytes += EMPTY_QUEUE_BYTES + bytes_in_socket(scan->pidfd, number);
    if (is_socket && config->attached) scan->has_sent_descriptors |= has_descriptors_in_flight(fdinfo);
    return;
  }
  if (drivers_add_descriptor(name, &status, fdinfo)) return;
  if ((status.mode & FILE_KIND) == REGULAR_FILE && is_in_ram(path) && !is_hooks_file(name))
    add_ram_file(scan->found, path, name, &status);
}

/* Adds the job's System V segments that no process has attached. */
static void add_detached_segments(struct descriptors *found) {
  enum { CREATOR = 4, ATTACHMENTS = 6, RESIDENT = 14, IN_SWAP, COLUMNS };
  dp_lines_open("/proc/sysvipc/shm");
  for (const char *line; (line = dp_lines_next());) {
    uint64_t columns[COLUMNS];
    for (int i = 0; i < COLUMNS; i++) {
      while (*line == ' ' || *line == '-') line++;
      columns[i] = dp_parse(&line, 10);
    }
    if (columns[ATTACHMENTS] || !process_of((long)columns[CREATOR])) continue;
    found->unlinked_files += KIB(columns[RESIDENT] + columns[IN_SWAP]);
    found->has_ram_file = true;
  }
}

bool descriptors_read(struct descriptors *found, bool look_inside) {
  *found = (struct descriptors){0};
  struct scan scan = {.found = found, .look_inside = look_inside};
  bool is_whole = true;
  FOR_EACH_PROCESS(process) {
    if (!process->has_memory) continue;
    scan.pid = process->thread;
    scan.pidfd = look_inside ? (int)dp_syscall3(process->pid, 0, 0, PIDFD_OPEN) : -1;
    is_whole &= each_numbered_entry(dp_proc_path(scan.pid, "fd"), add_descriptor, &scan);
    dp_close(scan.pidfd);
  }
  found->pipes = KIB(scan.pipe_bytes);
  found->sockets = KIB(scan.socket_bytes);
  found->drivers = *drivers_finish();
  bool is_barred = !is_whole && are_processes_unchanged();
  found->drivers.may_have_unseen |= is_barred || scan.has_sent_descriptors;
  found->may_have_others = found->drivers.has_device || is_barred;
  add_detached_segments(found);
  return is_whole;
}
