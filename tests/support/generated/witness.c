/* Reads from the kernel what a program costs without devprof. It is for root on a quiet virtual board.

   witness held UID PROGRAM...     reads once the program has printed a line, and then kills it
   witness traced UID PROGRAM...   reads before each system call that can give memory back, and keeps the highest
   witness left UID PROGRAM...     prints its number once it has printed a line, and leaves it in a session of its own
   witness allow PID               lifts the limits that a process passes on to its children

   The cost is the memory that is no longer free, less the file cache, plus the program's resident pages of files that
   it did not put in RAM itself, each once. It is printed as: cost BYTES FILE_BYTES MILLISECONDS. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "kinds.h"

#define QUIET_PAGES 16
#define QUIET_READINGS 3
#define MOST_PROCESSES 1024
/* Page frames are told apart within 4 GiB. */
#define FRAMES (1 << 20)
#define PRESENT_FILE_PAGE (1ull << 63 | 1ull << 61)

struct cost {
  long pages, file_pages;
};

static char text[32 * KIB];
static unsigned char seen_frames[FRAMES / 8];
static struct timespec started;

/* boards.py hides a file of the kernel's by making the first letter of its name a z. */
static int open_hidden(const char *folder, const char *name, int flags) {
  char path[128];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  int file = open(path, flags);
  path[strlen(folder) + 1] = 'z';
  return file >= 0 ? file : open(path, flags);
}

static const char *read_text(const char *folder, const char *name) {
  int file = open_hidden(folder, name, O_RDONLY);
  size_t length = 0;
  for (ssize_t got; (got = read(file, text + length, sizeof text - 1 - length)) > 0;) length += got;
  close(file);
  text[length] = 0;
  return text;
}

static long sum_after(const char *lines, const char *label) {
  long sum = 0;
  while ((lines = strstr(lines, label))) sum += atol(lines += strlen(label));
  return sum;
}

/* Returns the pages that are free, wherever they wait, or are file cache. */
static long spare_pages(void) {
  int refresh = open_hidden("/proc/sys/vm", "stat_refresh", O_WRONLY);
  MUST(write(refresh, "1", 1) == 1);
  close(refresh);
  const char *zones = read_text("/proc", "zoneinfo");
  long pages = sum_after(zones, "pages free") + sum_after(zones, " count:");
  pages += sum_after(zones, "nr_zone_inactive_file") + sum_after(zones, "nr_zone_active_file");
  return pages + atol(read_text("/sys/kernel/mm/hugepages/hugepages-2048kB", "free_hugepages")) * (2 * MIB / PAGE);
}

/* The kernel frees stacks, sockets and inodes some time after their last use. */
static long spare_pages_when_quiet(void) {
  long level = spare_pages();
  for (int readings = 0, same = 0; same < QUIET_READINGS; readings++) {
    MUST(readings < 1000);
    usleep(20000);
    long pages = spare_pages();
    same = labs(pages - level) <= QUIET_PAGES ? same + 1 : 0;
    if (!same) level = pages;
  }
  return level;
}

static long long milliseconds_since(struct timespec then) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (now.tv_sec - then.tv_sec) * 1000ll + (now.tv_nsec - then.tv_nsec) / 1000000;
}

/* Says whether the pages of a mapped file are missing from the memory that the board has lost. */
static bool is_cache_or_older(const char *path) {
  struct stat status;
  struct statfs system;
  /* A device's pages are lost to the board already, though vmalloc's look like those of a file. */
  if (stat(path, &status) || !S_ISREG(status.st_mode) || statfs(path, &system)) return false;
  return system.f_type != TMPFS_MAGIC || milliseconds_since(status.st_ctim) > milliseconds_since(started) + 20;
}

static long count_new_frames(int pagemap, unsigned long start, unsigned long end) {
  long count = 0;
  uint64_t entries[512];
  for (unsigned long page = start / PAGE; page < end / PAGE; page += 512) {
    size_t length = end / PAGE - page < 512 ? end / PAGE - page : 512;
    MUST(pread(pagemap, entries, length * 8, (off_t)page * 8) == (ssize_t)length * 8);
    for (size_t at = 0; at < length; at++) {
      size_t frame = entries[at] % FRAMES;
      if ((entries[at] & PRESENT_FILE_PAGE) != PRESENT_FILE_PAGE || seen_frames[frame / 8] >> frame % 8 & 1) continue;
      seen_frames[frame / 8] |= 1 << frame % 8;
      count++;
    }
  }
  return count;
}

/* Returns -1 for a thread that has ended. */
static long new_file_pages_of_thread(const char *folder) {
  FILE *maps = fdopen(open_hidden(folder, "maps", O_RDONLY), "r");
  if (!maps) return -1;
  int pagemap = open_hidden(folder, "pagemap", O_RDONLY);
  long count = 0, lines = 0;
  for (char line[512]; fgets(line, sizeof line, maps); lines++) {
    char *path = strchr(line, '/'), *dash;
    if (!path || !is_cache_or_older(strtok(path, "\n"))) continue;
    unsigned long start = strtoul(line, &dash, 16);
    count += count_new_frames(pagemap, start, strtoul(dash + 1, NULL, 16));
  }
  fclose(maps);
  close(pagemap);
  return lines ? count : -1;
}

static long new_file_pages(pid_t process) {
  char pattern[64];
  glob_t threads;
  long count = -1;
  snprintf(pattern, sizeof pattern, "/proc/%d/task/*", process);
  if (glob(pattern, GLOB_NOSORT, NULL, &threads)) return 0;
  for (size_t at = 0; count < 0 && at < threads.gl_pathc; at++) count = new_file_pages_of_thread(threads.gl_pathv[at]);
  globfree(&threads);
  return count < 0 ? 0 : count;
}

static pid_t parent_of(pid_t process) {
  char folder[32];
  snprintf(folder, sizeof folder, "/proc/%d", process);
  const char *fields = strrchr(read_text(folder, "stat"), ')');
  return fields ? atoi(fields + 4) : 0;
}

static int find_descendants(pid_t *found) {
  int count = 0;
  DIR *processes = opendir("/proc");
  for (struct dirent *entry; (entry = readdir(processes)) && count < MOST_PROCESSES;) {
    pid_t process = atoi(entry->d_name), ancestor = process;
    while (ancestor > 2 && ancestor != getpid()) ancestor = parent_of(ancestor);
    if (ancestor == getpid() && process != ancestor) found[count++] = process;
  }
  closedir(processes);
  return count;
}

static struct cost cost_with_files(long lost_pages, const pid_t *processes, int count) {
  long file_pages = 0;
  memset(seen_frames, 0, sizeof seen_frames);
  while (count--) file_pages += new_file_pages(processes[count]);
  return (struct cost){lost_pages + file_pages, file_pages};
}

/* Cached pages of a file that was written have buffer heads, which the kernel drops with them. */
static void drop_written_files(void) {
  glob_t files;
  if (glob("/var/tmp/generated/*", 0, NULL, &files)) return;
  for (size_t at = 0; at < files.gl_pathc; at++) MUST(truncate(files.gl_pathv[at], 0) == 0);
  globfree(&files);
}

enum role { HELD, TRACED, LEFT };

static pid_t start(char **command, uid_t user, int output, enum role role) {
  pid_t child = fork();
  MUST(child >= 0);
  if (child) return child;
  MUST(dup2(output, STDOUT_FILENO) >= 0 && setgid(user) == 0 && setuid(user) == 0);
  MUST(role != TRACED || ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
  /* The shell that waits for the witness would wait for all who have its output open. */
  MUST(role != LEFT || (setsid() > 0 && dup2(output, STDERR_FILENO) >= 0 && freopen("/dev/null", "r", stdin)));
  MUST(execvp(command[0], command) == 0);
  return 0;
}

static pid_t start_and_await_line(char **command, uid_t user, enum role role) {
  int output[2];
  MUST(pipe2(output, O_CLOEXEC) == 0);
  pid_t first = start(command, user, output[1], role);
  close(output[1]);
  MUST(read(output[0], text, sizeof text) > 0 && strncmp(text, "broken: ", 8) != 0);
  return first;
}

static void print_cost(struct cost cost, long milliseconds) {
  printf("cost %ld %ld %ld\n", cost.pages * (long)PAGE, cost.file_pages * (long)PAGE, milliseconds);
}

/* Removes what a job has left. */
static void tidy(void) {
  glob_t files;
  remove_leftovers();
  if (glob("{/tmp,/dev/shm,/mnt/ramfs,/var/tmp}/generated/*", GLOB_BRACE | GLOB_NOSORT, NULL, &files)) return;
  for (size_t at = 0; at < files.gl_pathc; at++) unlink(files.gl_pathv[at]);
  globfree(&files);
}

static void witness_held(char **command, uid_t user, long spare) {
  start_and_await_line(command, user, HELD);
  long milliseconds = milliseconds_since(started);
  drop_written_files();
  long lost = spare - spare_pages_when_quiet();
  pid_t processes[MOST_PROCESSES];
  int count = find_descendants(processes);
  print_cost(cost_with_files(lost, processes, count), milliseconds);
  while (count--) kill(processes[count], SIGKILL);
  while (wait(NULL) > 0) {}
  tidy();
  spare_pages_when_quiet(); /* what is freed late must not be set against the next run */
}

static bool may_give_back(pid_t thread) {
  struct __ptrace_syscall_info call;
  static uint64_t heap_end;
  if (ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof call, &call) <= 0) return false;
  if (call.op != PTRACE_SYSCALL_INFO_ENTRY) return false;
  long number = call.entry.nr;
  if (number == SYS_brk) {
    bool shrinks = call.entry.args[0] < heap_end;
    heap_end = call.entry.args[0];
    return shrinks;
  }
  return number == SYS_munmap || number == SYS_mremap || number == SYS_madvise || number == SYS_exit ||
         number == SYS_exit_group;
}

/* Pages of files are slow to count, so they are counted only when the board or the process has gained. */
static void witness_traced(char **command, uid_t user, long spare) {
  struct cost peak = {0, 0};
  long most_lost = 0, most_resident = 0;
  int status, ending = -1;
  pid_t first = start(command, user, open("/dev/null", O_WRONLY), TRACED);
  MUST(waitpid(first, &status, 0) == first && WIFSTOPPED(status));
  long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL;
  MUST(ptrace(PTRACE_SETOPTIONS, first, 0, options) == 0 && ptrace(PTRACE_SYSCALL, first, 0, 0) == 0);
  char folder[32];
  snprintf(folder, sizeof folder, "/proc/%d", first);
  for (pid_t thread; (thread = waitpid(-1, &status, __WALL)) > 0;) {
    if (!WIFSTOPPED(status)) {
      if (thread == first) ending = status;
      continue;
    }
    long signal = WSTOPSIG(status) & 0x7f, resident = 0;
    if (signal == SIGTRAP && may_give_back(thread)) {
      long lost = spare - spare_pages();
      sscanf(read_text(folder, "statm"), "%*d %ld", &resident);
      if (lost > most_lost + QUIET_PAGES || resident > most_resident + QUIET_PAGES) {
        struct cost cost = cost_with_files(lost, &first, 1);
        if (cost.pages > peak.pages) peak = cost;
        if (lost > most_lost) most_lost = lost;
        if (resident > most_resident) most_resident = resident;
      }
    }
    ptrace(PTRACE_SYSCALL, thread, 0, signal == SIGTRAP || signal == SIGSTOP ? 0 : signal);
  }
  MUST(ending == 0);
  print_cost(peak, milliseconds_since(started));
}

static void allow(pid_t process) {
  struct rlimit none = {RLIM_INFINITY, RLIM_INFINITY}, descriptors = {1024, 8192};
  MUST(prlimit(process, RLIMIT_NOFILE, &descriptors, NULL) == 0 && prlimit(process, RLIMIT_NPROC, &none, NULL) == 0);
  MUST(prlimit(process, RLIMIT_MEMLOCK, &none, NULL) == 0 && prlimit(process, RLIMIT_MSGQUEUE, &none, NULL) == 0);
}

int main(int count, char **words) {
  MUST(count > 1);
  if (strcmp(words[1], "allow") == 0) {
    MUST(count == 3);
    allow(atoi(words[2]));
  } else if (strcmp(words[1], "left") == 0) {
    MUST(count > 3);
    allow(getpid());
    printf("%d\n", start_and_await_line(words + 3, atoi(words[2]), LEFT));
  } else {
    MUST(count > 3 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    /* Its own memory must not grow between the readings. */
    memset(text, 1, sizeof text);
    memset(seen_frames, 1, sizeof seen_frames);
    allow(getpid());
    tidy();
    long spare = spare_pages_when_quiet();
    clock_gettime(CLOCK_REALTIME, &started);
    (strcmp(words[1], "held") == 0 ? witness_held : witness_traced)(words + 3, atoi(words[2]), spare);
  }
}
