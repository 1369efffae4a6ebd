/* Holds known amounts on the heap, on threads' stacks, in a memfd and in pipes, and prints the kernel's figures for it.
 * It uses only what every C library has. The argument is the number of threads; a second is a command to run. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef __NR_memfd_create
#define __NR_memfd_create 319 /* only headers for x86-64 are that old here */
#endif

enum { KIB = 1024, MIB = KIB * KIB, CHUNK = 16 * KIB };
enum { FRAME_BYTES = 6 * MIB, NODES = 2000, NODE_BYTES = 500, STACK_BYTES = 2 * MIB, MEMFD_BYTES = 8 * MIB };
enum { PIPES = 64, PIPE_BYTES = 64 * KIB, MOST_THREADS = 256 };

static pthread_barrier_t barrier;
static size_t stack_bytes_each;
void *frame, *nodes[NODES];

static void need(int is_true) {
  if (!is_true) abort();
}

__attribute__((noinline)) void make_frame(void) { memset(frame = malloc(FRAME_BYTES), 1, FRAME_BYTES); }

__attribute__((noinline)) void make_nodes(void) {
  for (int i = 0; i < NODES; i++) memset(nodes[i] = calloc(1, NODE_BYTES), 1, NODE_BYTES);
}

__attribute__((noinline)) void load(void) {
  make_frame();
  make_nodes();
}

static void *use_stack(void *unused) {
  char room[stack_bytes_each];
  memset(room, 1, sizeof room);
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  return unused;
}

static void fill(int fd, int bytes) {
  for (; bytes > 0; bytes -= CHUNK) need(write(fd, frame, CHUNK) == CHUNK);
}

static void print_file(const char *path) {
  static char text[4096];
  int fd = open(path, O_RDONLY);
  for (ssize_t size; fd >= 0 && (size = read(fd, text, sizeof text)) > 0;) need(write(1, text, size) == size);
}

int main(int count, char **arguments) {
  static pthread_t threads[MOST_THREADS];
  int thread_count = atoi(arguments[1]), ends[2];
  pthread_attr_t attributes;
  print_file("/proc/meminfo");
  load();
  stack_bytes_each = STACK_BYTES / thread_count;
  pthread_barrier_init(&barrier, NULL, thread_count + 1);
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes_each + 256 * KIB);
  for (int i = 0; i < thread_count; i++) need(!pthread_create(&threads[i], &attributes, use_stack, NULL));
  pthread_barrier_wait(&barrier);
  fill(syscall(__NR_memfd_create, "frames", 0), MEMFD_BYTES);
  for (int i = 0; i < PIPES; i++) {
    need(!pipe(ends));
    fill(ends[1], PIPE_BYTES);
  }
  nanosleep(&(struct timespec){0, 400000000}, NULL);
  print_file("/proc/meminfo");
  print_file("/proc/self/status");
  print_file(access("/proc/self/smaps_rollup", R_OK) ? "/proc/self/smaps" : "/proc/self/smaps_rollup");
  pthread_barrier_wait(&barrier);
  for (int i = 0; i < thread_count; i++) pthread_join(threads[i], NULL);
  free(frame);
  return count > 2 && system(arguments[2]);
}
