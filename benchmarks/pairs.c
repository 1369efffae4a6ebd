/* 3 million malloc/free pairs of mixed sizes, with 1,024 blocks alive in each of argv[1] threads. With argv[2], each
 * malloc lies 15 frames deep, by one of 16 ways; argv[3] gives another number of millions. */
#include <pthread.h>
#include <stdlib.h>

static long each;
static int deep;

/* The store after each call keeps it from becoming a jump. */
#define FRAME(name, body)                                             \
  __attribute__((noipa)) static char *name(size_t size, unsigned way) { \
    char *block = body;                                               \
    block[0] = (char)way;                                             \
    return block;                                                     \
  }
#define STRAIGHT(name, next) FRAME(name, next(size, way))
#define FORKED(name, next, bit) \
  STRAIGHT(name##_left, next) STRAIGHT(name##_right, next) FRAME(name, (way & bit ? name##_left : name##_right)(size, way))

FRAME(frame_15, malloc(size))
STRAIGHT(frame_14, frame_15)
STRAIGHT(frame_13, frame_14)
FORKED(frame_11, frame_13, 1)
FORKED(frame_9, frame_11, 2)
STRAIGHT(frame_8, frame_9)
FORKED(frame_6, frame_8, 4)
FORKED(frame_4, frame_6, 8)
STRAIGHT(frame_3, frame_4)
STRAIGHT(frame_2, frame_3)

static void *work(void *unused) {
  char *volatile alive[1024] = {0};
  unsigned state = 1;
  for (long i = 0; i < each; i++) {
    state = state * 1664525 + 1013904223;
    size_t size = 16 + (state >> 24) * 2;
    free(alive[i % 1024]);
    alive[i % 1024] = deep ? frame_2(size, (unsigned)i >> 4) : malloc(size);
    alive[i % 1024][0] = 1;
  }
  for (int i = 0; i < 1024; i++) free(alive[i]);
  return unused;
}

int main(int argc, char **argv) {
  pthread_t threads[8];
  int count = argc > 1 ? atoi(argv[1]) : 1;
  each = (argc > 3 ? atol(argv[3]) : 3) * 1000000 / count;
  deep = argc > 2;
  for (int i = 1; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
  work(NULL);
  for (int i = 1; i < count; i++) pthread_join(threads[i], NULL);
  return 0;
}
