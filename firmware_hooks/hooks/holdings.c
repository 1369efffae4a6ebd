/* Counts what a process holds besides its own pages, for the checkpoints of a leak test. */
#include "../arch/kernel_stat.h"

#include "holdings.h"

/* Where a record of getdents64 has its length, and its name. */
enum { ENTRY_LENGTH = 16, ENTRY_NAME = 19 };
enum { TMPFS = 0x01021994, BLOCK_BYTES = 512, STANDARD_ERROR = 2 };

/* Returns the bytes of the file in RAM that a descriptor is open on, or 0. The standard streams may be devprof's. */
static uint64_t bytes_in_ram(const char *descriptor) {
  char path[48] = "/proc/self/fd/";
  struct dp_statfs file_system;
  kernel_status status;
  dp_append(path, sizeof path, descriptor);
  if (dp_parse(&descriptor, 10) <= STANDARD_ERROR) return 0;
  if (DP_STATFS(path, &file_system) || file_system.type != TMPFS) return 0;
  return DP_SYS(newfstatat, AT_FDCWD, path, &status, 0) ? 0 : (uint64_t)status.st_blocks * BLOCK_BYTES;
}

/* Counts the open descriptors, and the bytes of the files in RAM that they hold. */
static bool count_descriptors(uint64_t *count, uint64_t *held) {
  uint8_t entries[512] __attribute__((aligned(8)));
  int folder = dp_open("/proc/self/fd", O_RDONLY);
  long got;
  *count = *held = 0;
  while ((got = DP_SYS(getdents64, folder, entries, sizeof entries)) > 0) {
    for (long at = 0; at < got; at += entries[at + ENTRY_LENGTH] | entries[at + ENTRY_LENGTH + 1] << 8) {
      const char *name = (const char *)entries + at + ENTRY_NAME;
      *count += *name != '.';
      *held += bytes_in_ram(name);
    }
  }
  dp_close(folder);
  return got == 0;
}

static const char *next_word(const char *text) {
  while (*text && *text++ != ' ') continue;
  return text;
}

/* Counts this thread's children, those that have ended and were not waited for included. */
static bool count_children(uint64_t *count) {
  *count = 0;
  if (!dp_lines_open("/proc/thread-self/children")) return false;
  for (const char *line; (line = dp_lines_next());)
    for (; *line; line = next_word(line)) ++*count;
  return true;
}

/* Returns the number of files in the file system of a line of mountinfo, if that is a tmpfs and not among `seen`. */
static uint64_t files_in_mount(const char *line, uint32_t seen[32]) {
  const char *device = next_word(next_word(line)), *place = next_word(next_word(device)), *type = place;
  while (*type && !dp_after(type, "- ")) type = next_word(type);
  if (!dp_after(type, "- tmpfs ") || !(device = dp_after(device, "0:"))) return 0;
  unsigned minor = (unsigned)dp_parse(&device, 10) % 1024;
  char path[256] = "";
  struct dp_statfs file_system;
  dp_append(path, dp_min(sizeof path, (size_t)(next_word(place) - place)), place);
  if (seen[minor / 32] >> minor % 32 & 1 || DP_STATFS(path, &file_system)) return 0;
  seen[minor / 32] |= 1u << minor % 32;
  return file_system.rest[0] - file_system.rest[1]; /* f_files less f_ffree */
}

/* Counts the whole board's files in RAM and System V segments. Neither needs a descriptor to stay. */
static bool count_ram_files(uint64_t *count) {
  uint32_t seen[32] = {0};
  *count = 0;
  dp_lines_open("/proc/sysvipc/shm");
  while (dp_lines_next()) ++*count;
  if (!dp_lines_open("/proc/self/mountinfo")) return false;
  for (const char *line; (line = dp_lines_next());) *count += files_in_mount(line, seen);
  return true;
}

void dp_holdings_write(struct dp_out *out) {
  uint64_t count, held;
  if (count_descriptors(&count, &held)) {
    dp_number(out, "descriptors", count);
    dp_number(out, "held", held);
  }
  if (dp_sum_field("/proc/self/status", "Threads:", &count)) dp_number(out, "threads", count);
  if (count_children(&count)) dp_number(out, "children", count);
  if (count_ram_files(&count)) dp_number(out, "files", count);
}
