/* A job that takes known amounts of memory, and prints "peak" when all its processes hold theirs.

   job ARRANGEMENT WORKERS TIMING ENDING SHARED [KIND:KIB]...

   TIMING is steady, brief, steps or leak:MILLISECONDS.
   SHARED is a KIND:KIB that the first process takes before it starts its workers. Each worker, or the first process
   if there is none, takes the others. With the ending "witnessed" it never sleeps, and stays at its peak. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "kinds.h"

#define HOLD_MS 250
#define STEP_MS 70
#define LEAK_SLICES 48
/* A neighbour waits until a job opens this FIFO. */
#define STARTED "/run/job-started"
#define STATIC_JOB "/usr/bin/job-static"

/* A worker writes to READY when it holds its memory, and goes on when GO is closed. */
enum { READY = 100, GO };
enum { ARRANGEMENT = 1, WORKERS, TIMING, ENDING, SHARED, FIRST_PART };

static char **words;
static int word_count;

static bool is(int word, const char *value) { return strcmp(words[word], value) == 0; }

static void sleep_until(struct timespec start, long milliseconds) {
  if (is(ENDING, "witnessed")) return;
  long nanoseconds = start.tv_nsec + milliseconds % 1000 * 1000000;
  struct timespec end = {start.tv_sec + milliseconds / 1000 + nanoseconds / 1000000000, nanoseconds % 1000000000};
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL)) {}
}

static struct timespec now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time;
}

static size_t bytes_of(const char *part) { return strtoul(strchr(part, ':') + 1, NULL, 10) * KIB; }

static void take_slice(const char *part, size_t slice, size_t slices) {
  char name[32] = "";
  sscanf(part, "%31[^:]", name);
  size_t units = bytes_of(part) / unit_of(name);
  size_t count = units * (slice + 1) / slices - units * slice / slices;
  if (count) take(name, count);
}

static void take_parts(int worker) {
  size_t own_bytes = 0;
  for (int part = FIRST_PART; part < word_count; part++) own_bytes += bytes_of(words[part]);
  map_models_from(bytes_of(words[SHARED]) + worker * own_bytes);
  size_t slices = is(TIMING, "steps") ? 4 : 1, slice_ms = STEP_MS, leak_ms;
  if (sscanf(words[TIMING], "leak:%zu", &leak_ms) == 1) {
    slices = LEAK_SLICES;
    slice_ms = leak_ms / LEAK_SLICES;
  }
  struct timespec start = now();
  for (size_t slice = 0; slice < slices; slice++) {
    sleep_until(start, slice * slice_ms);
    for (int part = FIRST_PART; part < word_count; part++) take_slice(words[part], slice, slices);
  }
}

static void stay(void) {
  for (;;) pause();
}

static void stay_at_peak(void) {
  MUST(write(STDOUT_FILENO, "peak\n", 5) == 5);
  if (is(ENDING, "witnessed") || (is(ENDING, "stopped") && !is(TIMING, "brief"))) stay();
  if (!is(TIMING, "brief")) sleep_until(now(), HOLD_MS);
}

/* After a brief peak a process lives on without its memory. Any other leaves that to the kernel. */
static void leave_peak(void) {
  give_back(!is(TIMING, "brief"));
  if (is(TIMING, "brief")) sleep_until(now(), HOLD_MS / 2);
}

static void work(int worker) {
  char byte = 0;
  take_parts(worker);
  MUST(write(READY, &byte, 1) == 1 && close(READY) == 0 && read(GO, &byte, 1) == 0);
  /* What an earlier worker left by crashing would add to the peak of the next. */
  int crashing = is(ARRANGEMENT, "in-turn") ? atoi(words[WORKERS]) - 1 : 0;
  if (worker == crashing && is(ENDING, "worker-crash")) raise(SIGSEGV);
  leave_peak();
  exit(0);
}

/* The worker is told its number in place of the count of workers. */
static void become_worker(int worker) {
  bool is_static = is(ARRANGEMENT, "static-children"), is_bare = is(ARRANGEMENT, "empty-environment");
  if (is_static || is_bare || is(ARRANGEMENT, "executed")) {
    char number[] = {'0' + worker, 0}, *no_variables[] = {NULL};
    words[ARRANGEMENT] = "worker";
    words[WORKERS] = number;
    MUST(execve(is_static ? STATIC_JOB : "/proc/self/exe", words, is_bare ? no_variables : environ) == 0);
  }
  if (is(ARRANGEMENT, "undumpable")) MUST(prctl(PR_SET_DUMPABLE, 0) == 0);
  read_mappings();
  disown();
  work(worker);
}

/* Returns, once the workers hold their memory, the descriptor whose closing lets them go on. */
static int start_workers(int first, int count) {
  int ready[2], go[2];
  MUST(pipe2(ready, O_CLOEXEC) == 0 && pipe2(go, O_CLOEXEC) == 0);
  for (int worker = first; worker < first + count; worker++) {
    pid_t child = fork();
    MUST(child >= 0);
    if (child) continue;
    MUST(dup2(ready[1], READY) == READY && dup2(go[0], GO) == GO);
    close(ready[1]);
    close(go[1]);
    become_worker(worker);
  }
  close(ready[1]);
  char byte;
  for (int worker = 0; worker < count; worker++) MUST(read(ready[0], &byte, 1) == 1);
  return go[1];
}

/* Like many a supervisor, it does not look at how they ended. */
static void end_workers(int go) {
  close(go);
  while (wait(NULL) > 0) {}
}

static void *run(void *unused) {
  int workers = atoi(words[WORKERS]), first = 0, go = -1;
  take_slice(words[SHARED], 0, 1);
  for (; is(ARRANGEMENT, "in-turn") && first < workers - 1; first++) end_workers(start_workers(first, 1));
  if (workers) go = start_workers(first, workers - first);
  else take_parts(0);
  stay_at_peak();
  if (is(ENDING, "crash")) abort();
  if (workers) end_workers(go);
  leave_peak();
  if (is(ENDING, "stopped")) stay();
  exit(is(ENDING, "failure") ? 3 : 0);
  return unused;
}

int main(int count, char **given) {
  words = given;
  word_count = count;
  MUST(count >= FIRST_PART);
  if (is(ARRANGEMENT, "worker")) work(atoi(words[WORKERS]));
  struct rlimit descriptors;
  MUST(getrlimit(RLIMIT_NOFILE, &descriptors) == 0);
  descriptors.rlim_cur = descriptors.rlim_max;
  MUST(setrlimit(RLIMIT_NOFILE, &descriptors) == 0);
  close(open(STARTED, O_WRONLY | O_NONBLOCK));
  if (is(ARRANGEMENT, "daemon")) {
    if (fork()) return 0;
    setsid();
  }
  if (is(ARRANGEMENT, "main-thread-gone")) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, run, NULL) == 0);
    syscall(SYS_exit, 0); /* pthread_exit would load a library */
  }
  run(NULL);
}
