/* Takes a known amount of memory through a driver, prints "ready", and holds it.

   driver_buffers SOURCE MODE MIB [OPTION]...

   --seconds=S   how long it lives on once it is ready; 1 by default
   --leak        takes 1 MiB every 200 ms, until it has all or gets SIGTERM, and prints how many it took
   --release=MS  gives the buffers back after so many milliseconds, and then lives on
   --shared      a child uses the buffers too; with the mode dmabuf-sent it receives them over a socket
   --heap=MIB    fills so much of the heap first

   buffers.h lists the sources and modes, and support/drivers.py builds it. It exits with 3 if the driver refuses. */
#define _GNU_SOURCE
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../support/generated/buffers.h"

enum { USAGE = 2, REFUSED = 3 };
#define LEAK_STEP_MS 200

static double seconds = 1;
static long release_ms = -1, heap_mib;
static int leaks, is_shared;
static char *volatile heap;

void refused(const char *call) {
  fprintf(stderr, "driver_buffers: %s: %s\n", call, strerror(errno));
  exit(REFUSED);
}

static void read_options(int count, char **words) {
  static const struct option OPTIONS[] = {
      {"seconds", required_argument, NULL, 's'}, {"release", required_argument, NULL, 'r'},
      {"heap", required_argument, NULL, 'h'},    {"leak", no_argument, &leaks, 1},
      {"shared", no_argument, &is_shared, 1},    {0},
  };
  for (int option; (option = getopt_long(count, words, "", OPTIONS, NULL)) != -1;) {
    if (option == '?') exit(USAGE);
    if (option == 's') seconds = atof(optarg);
    if (option == 'r') release_ms = atol(optarg);
    if (option == 'h') heap_mib = atol(optarg);
  }
  if (count - optind == 3) return;
  fputs("usage: driver_buffers SOURCE MODE MIB [OPTION]...\n", stderr);
  exit(USAGE);
}

static long long now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000ll + time.tv_nsec / 1000000;
}

static void sleep_until(long long milliseconds) {
  struct timespec end = {milliseconds / 1000, milliseconds % 1000 * 1000000};
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL)) {}
}

static volatile sig_atomic_t is_stopped;
static void stop(int signal) { is_stopped = signal; }

/* The steps keep to the clock, so that the rate does not depend on how slow the driver is. */
static void leak(const char *source, const char *mode, size_t mib) {
  long long start = now_ms();
  size_t taken = 0;
  signal(SIGTERM, stop);
  while (taken < mib && !is_stopped) {
    take_buffers(source, mode, 1);
    sleep_until(start + ++taken * LEAK_STEP_MS);
  }
  dprintf(STDOUT_FILENO, "leaked %zu\n", taken);
}

static void hold(void) {
  dprintf(STDOUT_FILENO, "ready\n");
  if (release_ms >= 0) {
    sleep_until(now_ms() + release_ms);
    give_back_buffers();
  }
  sleep_until(now_ms() + (long long)(seconds * 1000));
}

/* The parent keeps all that it has until the child has ended. */
static int hold_with_child(void) {
  int status;
  pid_t child = fork();
  if (child < 0) refused("fork");
  if (child) return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1;
  share_buffers();
  hold();
  return 0;
}

int main(int count, char **words) {
  read_options(count, words);
  if (heap_mib) {
    if (!(heap = malloc(heap_mib << 20))) refused("malloc");
    memset(heap, 1, heap_mib << 20);
  }
  (leaks ? leak : take_buffers)(words[optind], words[optind + 1], atol(words[optind + 2]));
  if (is_shared) return hold_with_child();
  hold();
}
