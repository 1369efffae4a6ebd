/* The kernel's own struct stat, which DP_SYS(newfstatat) fills in. A C library's may have another layout. */
#include <stdint.h>

#include "arch.h"

#if defined(__x86_64__)
typedef struct {
  uint64_t st_dev, st_ino, st_nlink;
  uint32_t st_mode, st_uid, st_gid, padding;
  uint64_t st_rdev;
  int64_t st_size, st_blksize, st_blocks;
  long accessed[2], modified[2], changed[2], unused[3];
} kernel_status;
#elif defined(__aarch64__)
typedef struct {
  uint64_t st_dev, st_ino;
  uint32_t st_mode, st_nlink, st_uid, st_gid;
  uint64_t st_rdev, padding;
  int64_t st_size;
  int32_t st_blksize, more_padding;
  int64_t st_blocks;
  long accessed[2], modified[2], changed[2], unused;
} kernel_status;
#else
#define __NR_newfstatat __NR_fstatat64
typedef struct {
  uint64_t st_dev;
  uint32_t padding, short_inode, st_mode, st_nlink, st_uid, st_gid;
  uint64_t st_rdev, more_padding;
  int64_t st_size;
  uint32_t st_blksize;
  uint64_t st_blocks;
  long accessed[2], modified[2], changed[2];
  uint64_t st_ino;
} kernel_status;
#endif

static inline long changed_second(const kernel_status *status) { return status->changed[0]; }
static inline long changed_nanosecond(const kernel_status *status) { return status->changed[1]; }
