/* Raw system calls. Board code uses no C library, so one build runs on any glibc or musl,
 * never allocates, and leaves errno alone. The C library's headers supply constants only. */
#ifndef DP_SYS_H
#define DP_SYS_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../arch/arch.h"

#define DP_PATH_MAX 1024

/* Returns the result, or a negative errno. */
long dp_syscall(long a, long b, long c, long d, long e, long f, long number);

/* The same for up to three arguments, which all fit in registers: the calls take less code. */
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
long dp_write_at(int fd, const void *data, size_t size, uint64_t offset);
long dp_write_all(int fd, const void *data, size_t size);
/* These return NULL on failure. The offset is a multiple of the page size. */
void *dp_map_as(size_t size, int protection, int flags, int fd, uint64_t offset);
/* Zeroed private pages. */
void *dp_map(size_t size);
/* The same for a table: a huge page would make a small one cost megabytes of RSS. */
void *dp_map_small_pages(size_t size);
uint64_t dp_now_ns(void);

size_t dp_length(const char *text);
/* The rest of `text` if it starts with `prefix`, else NULL. */
const char *dp_after(const char *text, const char *prefix);
bool dp_same(const char *a, const char *b);
void dp_copy(void *to, const void *from, size_t size);
/* Appends as much of `text` as fits in `capacity` bytes, with its terminator. */
void dp_append(char *to, size_t capacity, const char *text);
/* Formats at the end of `digits` and returns the first character. */
const char *dp_format(char digits[24], uint64_t value, unsigned base);
/* Reads a number after any blanks and moves `*text` past it. */
uint64_t dp_parse(const char **text, unsigned base);
/* The CRC-32 of zlib; start with 0. */
uint32_t dp_crc32(uint32_t crc, const void *data, size_t size);

#endif
