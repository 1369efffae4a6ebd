#include "procfs.h"

static struct {
  int fd;
  size_t at, end;
  char chunk[2048];
  char line[DP_PATH_MAX + 128];
} lines;

const char *dp_proc_path(long pid, const char *name) {
  static char path[64];
  char digits[24];
  path[0] = 0;
  dp_append(path, sizeof path, "/proc/");
  dp_append(path, sizeof path, pid ? dp_format(digits, (uint64_t)pid, 10) : "self");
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
    char c = lines.chunk[lines.at++];
    if (c == '\n') break;
    if (length + 1 < sizeof lines.line) lines.line[length++] = c;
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
      fields[field] = dp_parse(&at, 10);
      while (*at && *at++ != ' ') continue;
    }
  }
  return found;
}

uint64_t dp_stat_field(long pid, enum dp_stat_field field) {
  uint64_t fields[DP_STAT_FIELDS];
  return dp_read_stat(pid, fields) ? fields[field] : 0;
}

unsigned long dp_auxv(unsigned long type) {
  unsigned long entry[2], value = 0;
  int fd = dp_open("/proc/self/auxv", O_RDONLY);
  while (!value && DP_SYS(read, fd, entry, sizeof entry) == sizeof entry)
    if (entry[0] == type) value = entry[1];
  dp_close(fd);
  return value;
}

/* Sums the KiB after each of `count` keys into the figures at the start of `memory`. Returns false if there is no
 * RSS. */
static bool sum_figures(const char *path, const char keys[][12], int count, struct dp_memory *memory) {
  uint64_t sums[6] = {0};
  dp_lines_open(path);
  for (const char *line, *rest; (line = dp_lines_next());)
    for (int i = 0; i < count; i++)
      if ((rest = dp_after(line, keys[i]))) sums[i] += dp_parse(&rest, 10) * 1024;
  if (sums[0]) dp_copy(memory, sums, (size_t)count * sizeof *sums);
  return sums[0] != 0;
}

bool dp_read_status(long pid, struct dp_memory *memory) {
  static const char keys[][12] = {"VmRSS:", "RssAnon:", "VmSwap:", "RssShmem:", "VmPTE:", "VmHWM:"};
  *memory = (struct dp_memory){.source = "status"};
  return sum_figures(dp_proc_path(pid, "status"), keys, 6, memory);
}

void dp_refine_from_smaps(long pid, struct dp_memory *memory) {
  static const char keys[][12] = {"Rss:", "Anonymous:", "Swap:"};
  if (sum_figures(dp_proc_path(pid, "smaps_rollup"), keys, 3, memory) ||
      sum_figures(dp_proc_path(pid, "smaps"), keys, 3, memory))
    memory->source = "smaps";
}

bool dp_read_memory(long pid, struct dp_memory *memory) {
  dp_read_status(pid, memory);
  dp_refine_from_smaps(pid, memory);
  return memory->rss != 0;
}
