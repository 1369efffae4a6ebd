#include "sys.h"

__attribute__((noinline)) long dp_syscall(long a, long b, long c, long d, long e, long f, long number) {
  return dp_arch_syscall(a, b, c, d, e, f, number);
}

__attribute__((noinline)) long dp_syscall3(long a, long b, long c, long number) {
  return dp_syscall(a, b, c, 0, 0, 0, number);
}

int dp_open(const char *path, int flags) {
  return (int)DP_SYS(openat, AT_FDCWD, path, flags | O_CLOEXEC | O_LARGEFILE, 0600);
}

void dp_close(int fd) {
  if (fd >= 0) DP_SYS(close, fd);
}

long dp_read_at(int fd, void *data, size_t size, uint64_t offset) {
  return DP_SYS(pread64, fd, data, size, DP_FILE_OFFSET(offset));
}

long dp_write_at(int fd, const void *data, size_t size, uint64_t offset) {
  for (size_t done = 0; done < size;) {
    long n = DP_SYS(pwrite64, fd, (const char *)data + done, size - done, DP_FILE_OFFSET(offset + done));
    if (n <= 0) return n ? n : -ENOSPC;
    done += (size_t)n;
  }
  return 0;
}

long dp_write_all(int fd, const void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    long n = DP_SYS(write, fd, (const char *)data + done, size - done);
    if (n == -EINTR) continue;
    if (n <= 0) return n ? n : -ENOSPC;
    done += (size_t)n;
  }
  return 0;
}

void *dp_map_as(size_t size, int protection, int flags, int fd, uint64_t offset) {
  long at = DP_SYS(mmap, 0, size, protection, flags, fd, DP_MMAP_OFFSET(offset));
  return dp_failed(at) ? NULL : (void *)at;
}

void *dp_map(size_t size) { return dp_map_as(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

void *dp_map_small_pages(size_t size) {
  void *pages = dp_map(size);
  if (pages) DP_SYS(madvise, pages, size, MADV_NOHUGEPAGE);
  return pages;
}

uint64_t dp_now_ns(void) {
  long time[2] = {0, 0};
  DP_SYS(clock_gettime, 1 /* CLOCK_MONOTONIC */, time);
  return (uint64_t)time[0] * 1000000000u + (uint64_t)time[1];
}

size_t dp_length(const char *text) {
  size_t length = 0;
  while (text[length]) length++;
  return length;
}

const char *dp_after(const char *text, const char *prefix) {
  while (*prefix)
    if (*text++ != *prefix++) return NULL;
  return text;
}

bool dp_contains(const char *text, const char *part) {
  while (*text && !dp_after(text, part)) text++;
  return *text;
}

bool dp_same(const char *a, const char *b) {
  const char *rest = dp_after(a, b);
  return rest && !*rest;
}

void dp_copy(void *to, const void *from, size_t size) {
  for (size_t i = 0; i < size; i++) ((char *)to)[i] = ((const char *)from)[i];
}

void dp_append(char *to, size_t capacity, const char *text) {
  size_t at = dp_length(to);
  while (*text && at + 1 < capacity) to[at++] = *text++;
  to[at] = 0;
}

const char *dp_format(char digits[24], uint64_t value, unsigned base) {
  char *at = digits + 23;
  *at = 0;
  do *--at = "0123456789abcdef"[value % base];
  while (value /= base);
  return at;
}

uint64_t dp_parse(const char **text, unsigned base) {
  const char *at = *text;
  uint64_t value = 0;
  while (*at == ' ' || *at == '\t') at++;
  for (;; at++) {
    unsigned digit = *at >= 'a' ? (unsigned)(*at - 'a') + 10 : *at <= '9' ? (unsigned)(*at - '0') : base;
    if (digit >= base) break;
    value = value * base + digit;
  }
  *text = at;
  return value;
}

uint32_t dp_crc32(uint32_t crc, const void *data, size_t size) {
  /* The usual table of 256 words, as the two halves of a byte contribute to it. */
  static const uint32_t low[16] = {0x00000000, 0x77073096, 0xee0e612c, 0x990951ba, 0x076dc419, 0x706af48f,
                                   0xe963a535, 0x9e6495a3, 0x0edb8832, 0x79dcb8a4, 0xe0d5e91e, 0x97d2d988,
                                   0x09b64c2b, 0x7eb17cbd, 0xe7b82d07, 0x90bf1d91};
  static const uint32_t high[16] = {0x00000000, 0x1db71064, 0x3b6e20c8, 0x26d930ac, 0x76dc4190, 0x6b6b51f4,
                                    0x4db26158, 0x5005713c, 0xedb88320, 0xf00f9344, 0xd6d6a3e8, 0xcb61b38c,
                                    0x9b64c2b0, 0x86d3d2d4, 0xa00ae278, 0xbdbdf21c};
  crc = ~crc;
  for (size_t i = 0; i < size; i++) {
    crc ^= ((const uint8_t *)data)[i];
    crc = crc >> 8 ^ low[crc & 15] ^ high[crc >> 4 & 15];
  }
  return ~crc;
}
