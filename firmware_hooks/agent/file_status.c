/* What the kernel says of files and folders. */
#include "../arch/kernel_stat.h"

#include "../common/smaps.h"
#include "total.h"

enum { TMPFS = 0x01021994, RAMFS = (int)0x858458f6, REALTIME_COARSE = 5 };

static long start[2];

/* Files get their times from the coarse clock. */
void file_status_start(void) { DP_SYS(clock_gettime, REALTIME_COARSE, start); }

static unsigned major_of(uint64_t device) { return device >> 8 & 0xfff; }

bool file_status_read(const char *path, bool of_link, struct file_status *status) {
  kernel_status found;
  if (DP_SYS(newfstatat, AT_FDCWD, path, &found, of_link ? AT_SYMLINK_NOFOLLOW : 0)) return false;
  long second = changed_second(&found);
  *status = (struct file_status){
      .file = dp_file_id(major_of(found.st_dev), (found.st_dev & 0xff) | (found.st_dev >> 12 & 0xfff00), found.st_ino),
      .size_in_use = (long)(found.st_blocks >> 1),
      .mode = found.st_mode,
      .links = (unsigned)found.st_nlink,
      .device_major = major_of(found.st_rdev),
      .changed_since_start = second > start[0] || (second == start[0] && changed_nanosecond(&found) > start[1]),
  };
  return true;
}

bool is_in_ram(const char *path) {
  struct dp_statfs found;
  return !DP_STATFS(path, &found) && ((int)found.type == TMPFS || (int)found.type == RAMFS);
}

bool each_numbered_entry(const char *folder, void (*visit)(long number, void *), void *context) {
  return dp_each_numbered_entry(folder, visit, context);
}
