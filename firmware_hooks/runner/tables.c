/* Reads the mapped tables. Rows come into memory as they are looked up, so a few inferences would leave most of a table
 * unread, and a long service none of it. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runner.h"

static bool is_at_or_under(const char *file, const char *path) {
  size_t length = strlen(path);
  return !strncmp(file, path, length) && (!file[length] || file[length] == '/');
}

/* Touches each page of a file, from `first` to `end`, that is still mapped. An engine unmaps what it has repacked.
 * A folder stands for every file in it. */
static void touch_mapped_pages(const char *path, uint64_t first, uint64_t end) {
  uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), offset;
  char line[PATH_MAX + 128], mode[8];
  uintptr_t start, stop;
  FILE *maps = fopen("/proc/self/maps", "r");
  if (!maps) refuse("/proc/self/maps cannot be read, so the model's tables cannot be found");
  while (fgets(line, sizeof line, maps)) {
    line[strcspn(line, "\n")] = 0;
    const char *mapped = strchr(line, '/');
    if (!mapped || !is_at_or_under(mapped, path)) continue;
    if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %7s %" SCNx64, &start, &stop, mode, &offset) != 4 || mode[0] != 'r')
      continue;
    for (uintptr_t at = start; at < stop && offset < end; at += (uintptr_t)page, offset += page)
      if (offset + page > first) (void)*(volatile const char *)at;
  }
  fclose(maps);
}

void read_tables(const struct options *options) {
  const char *slash = strrchr(options->model, '/');
  int folder_length = slash ? (int)(slash + 1 - options->model) : 0;
  for (size_t i = 0; i < options->tables.count; i++) {
    const struct pair *table = &options->tables.items[i];
    char name[PATH_MAX], path[PATH_MAX];
    uint64_t offset, length;
    snprintf(name, sizeof name, "%.*s%s", folder_length, options->model, table->key);
    if (!realpath(name, path) || sscanf(table->value, "%" SCNu64 "+%" SCNu64, &offset, &length) != 2)
      refuse("there is no table at %s of %s", table->value, name);
    touch_mapped_pages(path, offset, offset + length);
  }
}
