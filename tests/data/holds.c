/* holds KIND MIB HOW: takes so many MiB in one way, and then `exits` at once, `stays`, or `leaks` them each second. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(name) !strcmp(kind, name)

static char block[32768];
static int segment = -1;

static long fill(int fd, long bytes) {
  long done = 0;
  for (long written; done < bytes && (written = write(fd, block, sizeof block)) > 0;) done += written;
  return done;
}

static void *stay(void *unused) {
  for (;;) pause();
  return unused;
}

static void *outlive_first_thread(void *bytes) {
  usleep(100000);
  memset(malloc((size_t)bytes), 1, (size_t)bytes);
  usleep(300000);
  exit(0);
}

static char *map(int fd, long bytes) { return mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0); }

static void take(const char *kind, long bytes) {
  int ends[2], fd;
  pthread_t thread;
  if (IS("heap")) memset(malloc(bytes), 1, bytes);
  if (IS("memfd")) fill(memfd_create("frames", 0), bytes);
  if (IS("tmpfs")) fill(fd = open("/dev/shm/holds", O_WRONLY | O_CREAT | O_APPEND, 0600), bytes), close(fd);
  if (IS("sysv")) shmdt(memset(shmat(segment = shmget(IPC_PRIVATE, bytes, 0600), 0, 0), 1, bytes));
  if (IS("huge")) memset(mmap(0, bytes, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0), 1, bytes);
  if (IS("twice") && !ftruncate(fd = memfd_create("weights", 0), bytes))
    for (int i = 0; i < 2; i++) memset(map(fd, bytes), 1, bytes);
  if (IS("pipes"))
    while (bytes > 0 && !pipe2(ends, O_NONBLOCK)) bytes -= fill(ends[1], bytes);
  if (IS("sockets"))
    while (bytes > 0 && !socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends)) bytes -= fill(ends[0], bytes);
  if (IS("tables")) { /* each read takes a page of the page tables, and maps the page of zeros */
    volatile char *zeros = mmap(0, bytes * 512, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    madvise((void *)zeros, bytes * 512, MADV_NOHUGEPAGE);
    for (long at = 0; at < bytes * 512; at += 2 << 20) (void)zeros[at];
  }
  if (IS("late-thread") && !pthread_create(&thread, 0, outlive_first_thread, (void *)bytes)) pthread_exit(0);
  if (IS("threads")) { /* a hundred for each MiB */
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    for (long i = 0; i < (bytes >> 20) * 100; i++) pthread_create(&thread, &small, stay, 0);
  }
  if (IS("private-workers")) { /* four, whose smaps only root may read */
    for (int i = 0; i < 4; i++) {
      if (fork()) continue;
      prctl(PR_SET_DUMPABLE, 0);
      take("heap", bytes / 4);
      sleep(2);
      _exit(0);
    }
    while (wait(0) > 0) continue;
  }
}

int main(int argc, char **argv) {
  struct rlimit files = {4096, 4096};
  if (argc != 4) return 2;
  setrlimit(RLIMIT_NOFILE, &files);
  const char *kind = argv[3];
  long bytes = atol(argv[2]) << 20;
  while (IS("leaks")) {
    take(argv[1], bytes / 16);
    usleep(1000000 / 16);
  }
  take(argv[1], bytes);
  if (IS("stays")) stay(0);
  if (IS("exits")) unlink("/dev/shm/holds");
  return segment >= 0 && shmctl(segment, IPC_RMID, 0);
}
