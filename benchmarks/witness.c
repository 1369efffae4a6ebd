// A preload that watches a program without any of devprof's code. At exit it writes to $WITNESS_REPORT:
//   the peak of the bytes requested from malloc and anonymous mmap, the peak RSS in bytes,
//   and the bytes that were held when the program printed "set up".
// The kernel's own high-water mark lags, so RSS is read from the page tables before anything large is given back.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t), __libc_free(void *);

// Each block starts with its size and its distance from the start of what glibc gave.
struct header { size_t size, offset; };
enum { LARGE = 64 * 1024 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long live, peak, peak_rss, at_set_up = -1;

static void read_rss(void) {
  char text[2048] = {0};
  int file = open("/proc/self/smaps_rollup", O_RDONLY);
  if (file < 0 || read(file, text, sizeof text - 1) <= 0) abort();
  close(file);
  long rss = 1024 * atol(strstr(text, "Rss:") + 4);
  if (rss > peak_rss) peak_rss = rss;
}

static void count(long bytes) {
  pthread_mutex_lock(&lock);
  if (bytes <= -LARGE || (bytes < 0 && live == peak && peak > 1024 * 1024)) read_rss();
  live += bytes;
  if (live > peak) peak = live;
  pthread_mutex_unlock(&lock);
}

static void *counted(char *start, size_t offset, size_t size) {
  if (!start) return NULL;
  ((struct header *)(start + offset))[-1] = (struct header){size, offset};
  count(size);
  return start + offset;
}

void *malloc(size_t size) { return counted(__libc_malloc(size + 16), 16, size); }
void *calloc(size_t n, size_t each) { return counted(__libc_calloc(1, n * each + 16), 16, n * each); }

void *memalign(size_t align, size_t size) {
  if (align < 16) align = 16;
  return counted(__libc_memalign(align, size + align), align, size);
}

void *aligned_alloc(size_t align, size_t size) { return memalign(align, size); }
int posix_memalign(void **block, size_t align, size_t size) { return !(*block = memalign(align, size)); }

void free(void *block) {
  if (!block) return;
  struct header header = ((struct header *)block)[-1];
  count(-(long)header.size);
  __libc_free((char *)block - header.offset);
}

void *realloc(void *old, size_t size) {
  void *block = malloc(size);
  if (old && block) {
    size_t had = ((struct header *)old)[-1].size;
    memcpy(block, old, had < size ? had : size);
    free(old);
  }
  return block;
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  if (flags & MAP_ANONYMOUS) count(size);
  return (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
}

int munmap(void *address, size_t size) {
  count(-(long)size);
  return syscall(SYS_munmap, address, size);
}

// The project's main() prints this line once init() has returned.
int puts(const char *line) {
  if (strcmp(line, "set up") == 0) at_set_up = live;
  return printf("%s%c", line, '\n');
}

__attribute__((destructor)) static void report(void) {
  read_rss();
  dprintf(open(getenv("WITNESS_REPORT"), O_WRONLY | O_CREAT | O_TRUNC, 0666), "%ld %ld %ld\n", peak, peak_rss, at_set_up);
}
