#include "folders.h"

bool dp_each_numbered_entry(const char *folder, void (*visit)(long number, void *), void *context) {
  uint8_t entries[2048];
  int fd = dp_open(folder, O_RDONLY | O_DIRECTORY);
  for (long got; (got = DP_SYS(getdents64, fd, entries, sizeof entries)) > 0;) {
    for (long at = 0; at < got; at += dirent_length(entries + at)) {
      const char *name = dirent_name(entries + at);
      if (*name >= '0' && *name <= '9') visit((long)dp_parse(&name, 10), context);
    }
  }
  dp_close(fd);
  return fd >= 0;
}
