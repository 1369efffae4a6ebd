#include "procfs.h"

#include <sys/sysinfo.h>
#include <sys/utsname.h>

static struct lines {
  int fd;
  size_t at, end;
  char chunk[2048];
  char line[DP_PATH_MAX + 128];
} lines;

/* Once a process's first thread has ended, /proc/self shows no memory. */
static bool is_first_thread_gone;

const char *dp_proc_path(long pid, const char *name) {
  static char path[64];
  char digits[24];
  path[0] = 0;
  dp_append(path, sizeof path, "/proc/");
  const char *own = is_first_thread_gone ? "thread-self" : "self";
  dp_append(path, sizeof path, pid ? dp_format(digits, (uint64_t)pid, 10) : own);
  dp_append(path, sizeof path, "/");
  dp_append(path, sizeof path, name);
  return path;
}

bool dp_lines_open(const char *path) {
  lines.at = lines.end = 0;
  lines.fd = dp_open(path, O_RDONLY);
  return lines.fd >= 0;
}

void dp_lines_close(void) {
  dp_close(lines.fd);
  lines.fd = -1;
}

void dp_lines_interrupt(void (*work)(void)) {
  struct lines interrupted = lines;
  work();
  lines = interrupted;
}

const char *dp_lines_next(void) {
  size_t length = 0;
  while (lines.fd >= 0) {
    if (lines.at == lines.end) {
      long n = DP_SYS(read, lines.fd, lines.chunk, sizeof lines.chunk);
      if (n == -EINTR) continue;
      if (n <= 0) {
        dp_lines_close();
        break;
      }
      lines.at = 0;
      lines.end = (size_t)n;
    }
    size_t at = lines.at, end = lines.end;
    for (; at < end && lines.chunk[at] != '\n'; at++)
      if (length + 1 < sizeof lines.line) lines.line[length++] = lines.chunk[at];
    lines.at = at + (at < end);
    if (at < end) break;
  }
  lines.line[length] = 0;
  return length || lines.fd >= 0 ? lines.line : NULL;
}

bool dp_sum_field(const char *path, const char *key, uint64_t *sum) {
  bool found = false;
  *sum = 0;
  dp_lines_open(path);
  for (const char *line; (line = dp_lines_next());) {
    while (*line == ' ') line++;
    if ((line = dp_after(line, key))) {
      *sum += dp_parse(&line, 10);
      found = true;
    }
  }
  return found;
}

bool dp_read_stat(long pid, uint64_t fields[DP_STAT_FIELDS]) {
  bool found = false;
  dp_lines_open(dp_proc_path(pid, "stat"));
  for (const char *line; (line = dp_lines_next()); found = true) {
    /* The name in field 2 may itself hold spaces and brackets. */
    const char *at = line + dp_length(line);
    while (at > line && *at != ')') at--;
    for (int field = 2; field < DP_STAT_FIELDS; field++) {
      fields[field] = field == DP_STAT_STATE ? (uint8_t)*at : dp_parse(&at, 10);
      while (*at && *at++ != ' ') continue;
    }
  }
  return found;
}

uint64_t dp_stat_field(long pid, enum dp_stat_field field) {
  uint64_t fields[DP_STAT_FIELDS];
  return dp_read_stat(pid, fields) ? fields[field] : 0;
}

unsigned long dp_auxv_of(long pid, unsigned long type) {
  unsigned long entry[2], value = 0;
  int fd = dp_open(pid ? dp_proc_path(pid, "auxv") : "/proc/self/auxv", O_RDONLY);
  while (!value && DP_SYS(read, fd, entry, sizeof entry) == sizeof entry)
    if (entry[0] == type) value = entry[1];
  dp_close(fd);
  return value;
}

/* Sums the KiB after each of `count` keys into the figures at the start of `memory`, if there is any RSS. Returns a bit
 * for each key that was found, or 0 if there is none. */
static unsigned sum_figures(const char *path, const char keys[][14], int count, struct dp_memory *memory) {
  uint64_t sums[7] = {0};
  unsigned found = 0;
  dp_lines_open(path);
  for (const char *line, *rest; (line = dp_lines_next());) {
    for (int i = 0; i < count; i++) {
      if (*line != *keys[i] || !(rest = dp_after(line, keys[i]))) continue;
      sums[i] += dp_parse(&rest, 10) * 1024;
      found |= 1u << i;
    }
  }
  if (sums[0]) dp_copy(memory, sums, (size_t)count * sizeof *sums);
  return sums[0] ? found : 0;
}

/* Fills in the anonymous memory from statm, for a kernel before 4.5. If that fails too, all of RSS counts as such. */
static void read_anonymous_from_statm(long pid, struct dp_memory *memory) {
  static unsigned long page_size;
  uint64_t from_files = 0;
  if (!page_size) page_size = dp_auxv(DP_AT_PAGESZ);
  dp_lines_open(dp_proc_path(pid, "statm"));
  for (const char *line; (line = dp_lines_next());)
    for (int field = 1; field <= 3; field++) from_files = dp_parse(&line, 10) * page_size;
  memory->anonymous = from_files < memory->rss ? memory->rss - from_files : 0;
}

bool dp_read_status(long pid, struct dp_memory *memory) {
  static const char keys[][14] = {"VmRSS:", "RssAnon:", "VmSwap:", "RssShmem:", "VmPTE:", "VmHWM:", "HugetlbPages:"};
  *memory = (struct dp_memory){.source = "status"};
  unsigned found = sum_figures(dp_proc_path(pid, "status"), keys, 7, memory);
  if (!found && !pid && !is_first_thread_gone && DP_SYS(gettid, 0) != DP_SYS(getpid, 0)) {
    is_first_thread_gone = true;
    return dp_read_status(0, memory);
  }
  if (found && !(found & 2)) read_anonymous_from_statm(pid, memory);
  return found != 0;
}

void dp_refine_from_smaps(long pid, struct dp_memory *memory) {
  static const char keys[][14] = {"Rss:", "Anonymous:", "Swap:"};
  if (sum_figures(dp_proc_path(pid, "smaps_rollup"), keys, 3, memory) ||
      sum_figures(dp_proc_path(pid, "smaps"), keys, 3, memory))
    memory->source = "smaps";
}

/* From Linux 6.16 on, the status adds up the counts of all cores. It leaves out shared memory that is in swap. */
bool dp_is_status_exact(void) {
  struct utsname system;
  struct sysinfo info;
  if (DP_SYS(uname, &system) || DP_SYS(sysinfo, &info)) return false;
  const char *release = system.release;
  uint64_t major = dp_parse(&release, 10);
  release++;
  return (major > 6 || (major == 6 && dp_parse(&release, 10) >= 16)) && info.freeswap == info.totalswap;
}

bool dp_read_memory(long pid, struct dp_memory *memory) {
  dp_read_status(pid, memory);
  dp_refine_from_smaps(pid, memory);
  return memory->rss != 0;
}
