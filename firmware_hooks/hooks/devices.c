/* Mappings of devices and dma-bufs: which device each is of, and what each stack had mapped at their peak. */
#include "../arch/kernel_stat.h"

#include "unwind.h"

#define NAME_BYTES 128
/* /dev/zero, whose mappings are ordinary memory. */
#define ZERO_DEVICE 0x105

/* The bytes of all the mappings of devices. */
static uint64_t mapped;

/* Writes the path of a descriptor's entry in a folder of /proc/self, and returns it. */
static const char *descriptor_path(char path[48], const char *folder, int fd) {
  char digits[24];
  path[0] = 0;
  dp_append(path, 48, folder);
  dp_append(path, 48, dp_format(digits, (unsigned)fd, 10));
  return path;
}

/* Writes "dmabuf:" and the exporter, which Linux tells from 5.3 on. */
static void name_dma_buf(int fd, char name[NAME_BYTES]) {
  char path[48];
  name[0] = 0;
  dp_append(name, NAME_BYTES, "dmabuf:");
  dp_lines_open(descriptor_path(path, "/proc/self/fdinfo/", fd));
  for (const char *line; (line = dp_lines_next());)
    if ((line = dp_after(line, "exp_name:\t"))) dp_append(name, NAME_BYTES, line);
}

static bool is_dma_buf(const char *name) { return dp_after(name, "/dmabuf:") || dp_same(name, "anon_inode:dmabuf"); }

bool dp_read_device(int fd, char *name, size_t size) {
  char path[48];
  kernel_status status;
  long length = DP_SYS(readlinkat, AT_FDCWD, descriptor_path(path, "/proc/self/fd/", fd), name, size - 1);
  name[length > 0 ? length : 0] = 0;
  if (is_dma_buf(name)) return true;
  return !DP_SYS(newfstatat, AT_FDCWD, path, &status, 0) && dp_is_character_device(status.st_mode) &&
         status.st_rdev != ZERO_DEVICE && !dp_after(name, "/dev/ashmem");
}

bool dp_device_of(int fd, unsigned *number) {
  char name[NAME_BYTES];
  if (!dp_read_device(fd, name, sizeof name)) return false;
  if (is_dma_buf(name)) name_dma_buf(fd, name);
  uint32_t unit = dp_profile_file(DP_DEVICES, name, "");
  *number = unit ? dp_profile_file_at(unit)->number : 0;
  return true;
}

void dp_devices_count(struct dp_stack_counter *counter, uint64_t change, int64_t bytes) {
  struct dp_profile *profile = dp_session.peak.profile;
  struct dp_stack_counter later = dp_after_device_peak(profile, *counter);
  later.now += change;
  if (later.missed_device_peak && later.now % DP_BLOCK > later.at_peak % DP_BLOCK) later.at_peak = later.now;
  /* The monitor writes the other fields. */
  counter->at_peak = later.at_peak;
  counter->missed_device_peak = later.missed_device_peak;
  counter->epoch = later.epoch;
  __atomic_store_n(&counter->now, later.now, __ATOMIC_RELEASE);
  if (__atomic_add_fetch(&mapped, (uint64_t)bytes, __ATOMIC_RELAXED) <= profile->device_peak) return;
  profile->device_peak = mapped;
  profile->device_epoch++;
}

bool dp_devices_are_mapped(void) { return __atomic_load_n(&mapped, __ATOMIC_RELAXED) != 0; }

void dp_devices_reset(void) { mapped = 0; }
