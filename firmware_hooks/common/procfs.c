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

const char *dp_lines_next(void) {
  size_t length = 0;
  while (lines.fd >= 0) {
    if (lines.at == lines.end) {
      long n = DP_SYS(read, lines.fd, lines.chunk, sizeof lines.chunk);
      if (n == -EINTR) continue;
      if (n <= 0) {
        dp_close(lines.fd);
        lines.fd = -1;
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

uint64_t dp_stat_field(long pid, int index) {
  uint64_t value = 0;
  dp_lines_open(dp_proc_path(pid, "stat"));
  for (const char *line; (line = dp_lines_next());) {
    /* The name in field 2 may itself hold spaces and brackets. */
    const char *at = line + dp_length(line);
    while (at > line && *at != ')') at--;
    for (int field = 2; field < index && *at; at++) field += *at == ' ';
    value = dp_parse(&at, 10);
  }
  return value;
}

unsigned long dp_auxv(unsigned long type) {
  unsigned long entry[2], value = 0;
  int fd = dp_open("/proc/self/auxv", O_RDONLY);
  while (!value && DP_SYS(read, fd, entry, sizeof entry) == sizeof entry)
    if (entry[0] == type) value = entry[1];
  dp_close(fd);
  return value;
}

static bool sum_rss(const char *path, const char *total, const char *anonymous, struct dp_rss *rss) {
  rss->total = rss->anonymous = 0;
  dp_lines_open(path);
  for (const char *line, *rest; (line = dp_lines_next());) {
    if ((rest = dp_after(line, total))) rss->total += dp_parse(&rest, 10) * 1024;
    if ((rest = dp_after(line, anonymous))) rss->anonymous += dp_parse(&rest, 10) * 1024;
  }
  return rss->total != 0;
}

bool dp_read_rss(long pid, struct dp_rss *rss) {
  rss->source = "smaps";
  if (sum_rss(dp_proc_path(pid, "smaps_rollup"), "Rss:", "Anonymous:", rss)) return true;
  if (sum_rss(dp_proc_path(pid, "smaps"), "Rss:", "Anonymous:", rss)) return true;
  rss->source = "status";
  return sum_rss(dp_proc_path(pid, "status"), "VmRSS:", "RssAnon:", rss);
}
