/* A service that holds known amounts of memory until it is killed. It prints "ready" once it has them.

   service NAME [KIND=KIB]...

   heap     anonymous memory of its own
   frames   the file /dev/shm/frames, mapped, which all such services share
   memfd    a memfd that is not mapped
   deleted  a file in /dev/shm that is open and has been removed
   sysv     a System V segment that no process has attached; its key is 0x5e41ce
   workers  forks so many workers (a count), which share all that it has taken
   leak     anonymous memory that it loses each second */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <time.h>
#include <unistd.h>

enum { KIB = 1024, STEPS_A_SECOND = 10, SEGMENT_KEY = 0x5e41ce };

static void require(int holds, const char *what) {
  if (holds) return;
  perror(what);
  exit(1);
}

static void fill(void *memory, size_t size) {
  require(memory != MAP_FAILED, "mapping");
  memset(memory, 1, size);
}

static void fill_anonymous(size_t size) {
  fill(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
}

static int allocated(int file, size_t size) {
  require(file >= 0 && !posix_fallocate(file, 0, (off_t)size), "file");
  return file;
}

static void fork_workers(size_t count) {
  while (count--)
    if (!fork()) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      for (;;) pause();
    }
}

static void take(const char *kind, size_t amount) {
  size_t size = amount * KIB;
  if (!strcmp(kind, "heap")) fill_anonymous(size);
  if (!strcmp(kind, "memfd")) allocated(memfd_create("scratch", 0), size);
  if (!strcmp(kind, "workers")) fork_workers(amount);
  if (!strcmp(kind, "frames")) {
    int file = allocated(open("/dev/shm/frames", O_CREAT | O_RDWR, 0666), size);
    fill(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), size);
  }
  if (!strcmp(kind, "deleted")) {
    allocated(open("/dev/shm/old.log", O_CREAT | O_RDWR, 0600), size);
    unlink("/dev/shm/old.log");
  }
  if (!strcmp(kind, "sysv")) {
    void *segment = shmat(shmget(SEGMENT_KEY, size, IPC_CREAT | 0600), NULL, 0);
    fill(segment, size);
    shmdt(segment);
  }
}

/* The steps keep to the clock, so that the rate does not depend on how busy the board is. */
static void leak(size_t kib_a_second) {
  struct timespec next;
  clock_gettime(CLOCK_MONOTONIC, &next);
  for (;;) {
    if (kib_a_second) fill_anonymous(kib_a_second * KIB / STEPS_A_SECOND);
    next.tv_nsec += 1000000000 / STEPS_A_SECOND;
    next.tv_sec += next.tv_nsec / 1000000000;
    next.tv_nsec %= 1000000000;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
  }
}

int main(int count, char **words) {
  size_t lost = 0;
  prctl(PR_SET_NAME, words[1]);
  for (int index = 2; index < count; index++) {
    const char *kind = strtok(words[index], "=");
    size_t amount = strtoul(strtok(NULL, "="), NULL, 10);
    if (!strcmp(kind, "leak")) lost = amount;
    take(kind, amount);
  }
  dprintf(STDOUT_FILENO, "ready\n");
  leak(lost);
}
