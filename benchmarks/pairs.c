/* 3 million malloc/free pairs of mixed sizes, with 1,024 blocks alive in each of argv[1] threads. */
#include <pthread.h>
#include <stdlib.h>

static long each;

static void *work(void *unused) {
  char *volatile alive[1024] = {0};
  unsigned state = 1;
  for (long i = 0; i < each; i++) {
    state = state * 1664525 + 1013904223;
    free(alive[i % 1024]);
    alive[i % 1024] = malloc(16 + (state >> 24) * 2);
    alive[i % 1024][0] = 1;
  }
  for (int i = 0; i < 1024; i++) free(alive[i]);
  return unused;
}

int main(int argc, char **argv) {
  pthread_t threads[8];
  int count = argc > 1 ? atoi(argv[1]) : 1;
  each = 3000000 / count;
  for (int i = 1; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
  work(NULL);
  for (int i = 1; i < count; i++) pthread_join(threads[i], NULL);
  return 0;
}
