/* Holds so many of one kind of thing: blocks, stacks, mappings, threads or processes. Then it waits for some seconds. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile kept;

/* Each value of `path` takes another way through these calls. */
static void branch(long path, int depth) {
  if (!depth)
    kept = memset(malloc(20000), 1, 100);
  else if (path & 1)
    branch(path >> 1, depth - 1);
  else
    branch(path >> 1, depth - 1), kept = 0;
}

static void *work(void *unused) {
  kept = memset(malloc(20000), 1, 20000);
  usleep(300000);
  return unused;
}

int main(int argc, char **argv) {
  pthread_t thread;
  for (long i = 0; i < atol(argv[2]); i++) {
    if (!strcmp(argv[1], "blocks")) kept = memset(malloc(4200), 1, 4200);
    if (!strcmp(argv[1], "stacks")) branch(i, 16);
    if (!strcmp(argv[1], "threads")) pthread_create(&thread, 0, work, 0);
    if (!strcmp(argv[1], "processes") && !fork()) exit(work(0) != 0);
    if (!strcmp(argv[1], "mappings")) *(char *)mmap(0, 8192, i % 2 ? 3 : 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
  }
  if (argc > 3) sleep((unsigned)atoi(argv[3]));
  while (wait(0) > 0) continue;
  return 0;
}
