/* The system calls that all 64-bit architectures share. See arch.h. */

#define DP_FILE_OFFSET(bytes) (bytes)
#define DP_MMAP_OFFSET(bytes) (bytes)
#define DP_FADVISE(fd, advice) DP_SYS(fadvise64, fd, 0, 0, advice)

struct dp_statfs {
  uint64_t type, block_size, blocks, free, available, rest[10];
};
#define DP_STATFS(path, result) DP_SYS(statfs, path, result)
