/* Raw system calls. Board code uses no C library, so one build runs with glibc, musl or uClibc-ng,
 * never allocates, and leaves errno alone. The C library's headers supply constants only. */
#ifndef DP_SYS_H
#define DP_SYS_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

#include "../arch/arch.h"

/* musl defines this as mmap, and the hooks have a function of each name. */
#undef mmap64

#define DP_PATH_MAX 1024

/* Makes a system call, and returns its result or a negative errno. */
long dp_syscall(long a, long b, long c, long d, long e, long f, long number);

/* Makes a system call of up to three arguments. These all fit in registers, so its callers take less code. */
long dp_syscall3(long a, long b, long c, long number);

#define DP_SYS_(number, count, a, b, c, d, e, f, ...)                         \
  (count <= 3 ? dp_syscall3((long)(a), (long)(b), (long)(c), number) \
              : dp_syscall((long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f), number))
#define DP_COUNT(a, b, c, d, e, f, count, ...) count
#define DP_SYS(name, ...) \
  DP_SYS_(__NR_##name, DP_COUNT(__VA_ARGS__, 6, 5, 4, 3, 2, 1, 0), __VA_ARGS__, 0, 0, 0, 0, 0, 0)

/* The kernel's struct rusage, as an array of longs. */
enum { DP_RUSAGE_MAX_RSS_KIB = 4, DP_RUSAGE_MINOR_FAULTS = 8, DP_RUSAGE_MAJOR_FAULTS = 9, DP_RUSAGE_FIELDS = 18 };

static inline bool dp_failed(long result) { return (unsigned long)result > -4096UL; }
static inline size_t dp_min(size_t a, size_t b) { return a < b ? a : b; }

int dp_open(const char *path, int flags);
void dp_close(int fd);
long dp_read_at(int fd, void *data, size_t size, uint64_t offset);
/* Writes all the bytes, at an offset or at the file's position. Each returns 0 or a negative errno. */
long dp_write_at(int fd, const void *data, size_t size, uint64_t offset);
long dp_write_all(int fd, const void *data, size_t size);
/* Maps memory as mmap does, or returns NULL. The offset is a multiple of the page size. */
void *dp_map_as(size_t size, int protection, int flags, int fd, uint64_t offset);
/* Maps zeroed private pages, or returns NULL. */
void *dp_map(size_t size);
/* Maps as dp_map does, but never in huge pages, one of which would make a small table cost megabytes of RSS. */
void *dp_map_small_pages(size_t size);
/* Returns the monotonic clock, in nanoseconds. */
uint64_t dp_now_ns(void);

size_t dp_length(const char *text);
/* Returns the rest of `text` if it starts with `prefix`, else NULL. */
const char *dp_after(const char *text, const char *prefix);
bool dp_same(const char *a, const char *b);
bool dp_contains(const char *text, const char *part);
void dp_copy(void *to, const void *from, size_t size);
/* Appends as much of `text` as fits in `capacity` bytes, with its terminator. */
void dp_append(char *to, size_t capacity, const char *text);
/* Formats a number at the end of `digits`, and returns its first character. */
const char *dp_format(char digits[24], uint64_t value, unsigned base);
/* Reads a number after any blanks and moves `*text` past it. */
uint64_t dp_parse(const char **text, unsigned base);
/* Adds bytes to a CRC-32 as zlib does; start with 0. */
uint32_t dp_crc32(uint32_t crc, const void *data, size_t size);

#endif
