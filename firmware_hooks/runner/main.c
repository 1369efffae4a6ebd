/* Runs a model, phase by phase. The ledger tells a block's phase by the function of this file in its stack. */
#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../include/devprof.h"
#include "runner.h"

#define IN_EVERY_STACK __attribute__((noinline))
#define MAX_INFERENCES_TO_LEVEL 200
#define MAX_SECONDS_FOR_HEAP 120
/* The heap rises in steps, with level inferences between them. */
#define LEVEL_INFERENCES_FOR_HEAP 20

/* The leak test's calls, which the preloaded hooks offer. */
DEVPROF_OPTIONAL unsigned devprof_net_repeats(void);
DEVPROF_OPTIONAL void devprof_net_checkpoint(const char *work, unsigned done);

static struct options options;
static struct bundle expected;
static struct tensors inputs;
static FILE *saved;
static bool output_size_varies;
static volatile sig_atomic_t told_to_stop;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

IN_EVERY_STACK static void start_engine(void) { engine_start(&options); }

IN_EVERY_STACK static void load_model(void) { declare_inputs(inputs = engine_load(&options)); }

IN_EVERY_STACK static void allocate_tensors(unsigned inference) {
  if (shape_inputs(inference)) engine_allocate(inputs);
}

/* Notes whether the outputs' size differs between inferences, which shows that it depends on the values. */
static void note_output_size(struct tensors outputs, unsigned inference) {
  static size_t first;
  size_t bytes = 0;
  for (size_t i = 0; i < outputs.count; i++) bytes += outputs.items[i].element ? tensor_bytes(&outputs.items[i]) : 0;
  if (inference == 0) first = bytes;
  output_size_varies |= bytes != first;
}

/* Runs one inference, and returns its time in seconds. */
IN_EVERY_STACK static double run_inference(unsigned inference) {
  fill_inputs(inference);
  double started = now();
  struct tensors outputs = engine_run(inference == 1);
  double seconds = now() - started;
  note_output_size(outputs, inference);
  for (size_t i = 0; i < outputs.count; i++)
    outputs.items[i].is_quantized |= value_of(options.quantized, outputs.items[i].name) != NULL;
  if (inference < options.inferences) {
    compare_outputs(&expected, inference, outputs);
    if (saved) write_entries(saved, inference, outputs);
  }
  return seconds;
}

static unsigned long anonymous_pages(void) {
  unsigned long all = 0, from_files = 0;
  FILE *figures = fopen("/proc/self/statm", "r");
  if (figures && fscanf(figures, "%*u %lu %lu", &all, &from_files) != 2) all = from_files = 0;
  if (figures) fclose(figures);
  return all - from_files;
}

/* Returns whether the heap may still rise. With no arena, each inference asks malloc for aligned blocks, and glibc
 * often cannot use the freed ones again. A service then takes up to four times what three inferences do. */
static bool is_heap_still_rising(unsigned inference) {
  static unsigned long highest;
  static unsigned last_rise;
  const char *arena = value_of(options.settings, "enable_cpu_mem_arena");
  if (!arena || strcmp(arena, "false")) return false;
  unsigned long pages = anonymous_pages();
  if (pages > highest + highest / 64) {
    highest = pages;
    last_rise = inference;
  }
  return inference < last_rise + LEVEL_INFERENCES_FOR_HEAP;
}

static bool should_continue(unsigned inference, double seconds) {
  bool heap_rises = is_heap_still_rising(inference);
  if (told_to_stop) return false;
  if (inference < options.inferences || seconds < options.seconds) return true;
  if (!heap_rises) return false;
  if (inference < options.inferences + MAX_INFERENCES_TO_LEVEL && seconds < MAX_SECONDS_FOR_HEAP) return true;
  printf("statistic: heap_still_rising 1\n");
  return false;
}

static void run_steadily(void) {
  double quickest = 1e9, started = now();
  unsigned inference = 1;
  while (should_continue(inference, now() - started)) {
    allocate_tensors(inference);
    double seconds = run_inference(inference++);
    if (seconds < quickest) quickest = seconds;
  }
  if (inference > 1) printf("inference: %.9f s, the quickest of %u\n", quickest, inference - 1);
}

static void infer_again(void) {
  allocate_tensors(options.inferences);
  run_inference(options.inferences);
}

static void live_again(void) {
  engine_unload();
  load_model();
  infer_again();
}

/* Repeats some work, with three checkpoints. Checkpoints at doubling counts also catch a container that grows by
 * doubling. */
static void repeat(const char *name, unsigned repeats, void (*work)(void)) {
  for (unsigned done = 1; done <= repeats; done++) {
    work();
    if (done == repeats / 4 || done == repeats / 2 || done == repeats) devprof_net_checkpoint(name, done);
  }
}

static void repeat_for_leak_test(void) {
  unsigned repeats = devprof_net_repeats ? devprof_net_repeats() : 0;
  if (!repeats) return;
  repeat("inference", repeats, infer_again);
  repeat("cycle", repeats, live_again);
  devprof_net_checkpoint(NULL, 0);
}

/* Returns the number after `key` in a file of /proc, or 0 if the file or the line is not there. */
static unsigned long long read_proc_field(const char *path, const char *key) {
  char line[256];
  unsigned long long figure = 0;
  FILE *file = fopen(path, "r");
  while (file && fgets(line, sizeof line, file))
    if (!strncmp(line, key, strlen(key))) figure = strtoull(line + strlen(key), NULL, 10);
  if (file) fclose(file);
  return figure;
}

/* Prints the peak RSS and the number of threads. VmHWM leaves out the latest page faults, which were 2 MiB on Linux
 * 6.1. The present RSS can be had exactly. */
static void print_kernel_statistics(void) {
  unsigned long long peak = read_proc_field("/proc/self/status", "VmHWM:");
  unsigned long long present = read_proc_field("/proc/self/smaps_rollup", "Rss:");
  if (present > peak) peak = present;
  if (!peak) return;
  printf("statistic: peak_rss_bytes %llu\n", peak * 1024);
  printf("statistic: threads %llu\n", read_proc_field("/proc/self/status", "Threads:"));
}

static void set_allocator_threshold(void) {
  const char *threshold = value_of(options.settings, "malloc_mmap_threshold");
  if (!threshold) return;
#ifdef M_MMAP_THRESHOLD
  if (mallopt(M_MMAP_THRESHOLD, atoi(threshold))) return;
#endif
  refuse("this C library does not take a malloc_mmap_threshold of %s", threshold);
}

static void stop_soon(int number) { told_to_stop = number; }

int main(int count, char **words) {
  (void)count; /* the words end with NULL */
  setvbuf(stdout, NULL, _IOLBF, 0);
  options = parse_options(words);
  set_allocator_threshold();
  unsigned cases = open_inputs(&options);
  if (cases > 1) options.inferences *= cases;
  expected = open_bundle(options.expected);
  if (options.save && !(saved = fopen(options.save, "wb"))) refuse("%s: %s", options.save, strerror(errno));

  devprof_phase("start-up");
  start_engine();
  devprof_phase("loading");
  load_model();
  allocate_tensors(0);
  engine_print_statistics("loaded");
  if (devprof_v1_phase) print_zero_ranges();
  devprof_phase("first inference");
  run_inference(0);
  devprof_phase("steady inference");
  signal(SIGTERM, stop_soon);
  read_tables(&options);
  run_steadily();
  engine_print_statistics("steady");
  engine_print_layers();
  print_input_statistics();
  if (output_size_varies) printf("statistic: output_size_varies 1\n");
  print_output_check();
  print_kernel_statistics();
  if (saved && fclose(saved)) refuse("%s: %s", options.save, strerror(errno));
  /* Unloading reads more of the engine's code, which would put a small model's peak where its memory is all freed. */
  if (!options.unload) _exit(0);
  devprof_phase("unloading");
  repeat_for_leak_test();
  engine_unload();
  engine_stop();
  return 0;
}
