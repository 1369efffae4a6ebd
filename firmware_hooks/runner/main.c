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
#define MAX_SECONDS_FOR_TABLES 30
#define MAX_SECONDS_FOR_HEAP 120
/* The heap rises in steps, with level inferences between them. */
#define LEVEL_INFERENCES_FOR_HEAP 20

/* The leak test's calls, which the preloaded hooks offer. */
DEVPROF_OPTIONAL unsigned devprof_net_repeats(void);
DEVPROF_OPTIONAL void devprof_net_checkpoint(const char *work, unsigned done);

static struct options options;
static struct bundle given, expected;
static struct tensors inputs;
static FILE *saved;
static volatile sig_atomic_t told_to_stop;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static struct tensor with_shape(struct tensor tensor, const char *text) {
  char *end = (char *)text;
  for (tensor.rank = 0; *end && tensor.rank < MAX_RANK; end += *end != 0)
    tensor.shape[tensor.rank++] = strtoll(end, &end, 10);
  return tensor;
}

/* Gives an input the wanted shape, if its declared shape allows that. A model that declares no rank takes any shape. */
static void resolve_shape(struct tensor *input, const struct tensor *wanted) {
  bool suits = input->rank == wanted->rank || input->rank == 0;
  for (size_t axis = 0; suits && axis < input->rank; axis++)
    suits = input->shape[axis] == DYNAMIC || input->shape[axis] == wanted->shape[axis];
  if (!suits) refuse("the input %s is %s, and cannot be %s", input->name, format_shape(input), format_shape(wanted));
  input->rank = wanted->rank;
  memcpy(input->shape, wanted->shape, sizeof input->shape);
}

static void resolve_given_inputs(void) {
  size_t count = 0;
  for (; next_entry(&given, 0); count++) {
    struct tensor *input = tensor_for_entry(&given, inputs, "input");
    if (input->element != given.entry.element)
      refuse("the input %s takes %s, and was given %s", input->name, input->element->name, given.entry.element->name);
    resolve_shape(input, &given.entry);
  }
  if (count < inputs.count) refuse("the model has %zu inputs, and was given %zu", inputs.count, count);
}

static void resolve_seeded_inputs(void) {
  for (size_t i = 0; i < options.shapes.count; i++) {
    struct bundle naming = {.entry.name = options.shapes.items[i].key};
    struct tensor *input = tensor_for_entry(&naming, inputs, "input");
    struct tensor wanted = with_shape(*input, options.shapes.items[i].value);
    resolve_shape(input, &wanted);
  }
  for (struct tensor *input = inputs.items; input < inputs.items + inputs.count; input++)
    if (strchr(format_shape(input), '?'))
      refuse("the input %s is %s, and needs --shape", input->name, format_shape(input));
}

static void fill_inputs(unsigned inference) {
  if (given.file && (inference == 0 || !options.vary)) {
    while (next_entry(&given, 0)) {
      struct tensor *input = tensor_for_entry(&given, inputs, "input");
      read_entry(&given, input->data, tensor_bytes(input));
    }
    return;
  }
  for (size_t i = 0; i < inputs.count; i++) {
    const char *index_limit = value_of(options.index_limits, inputs.items[i].name);
    fill_seeded(&inputs.items[i], inference * inputs.count + i, index_limit ? strtoull(index_limit, NULL, 10) : 0);
  }
}

IN_EVERY_STACK static void start_engine(void) { engine_start(&options); }

IN_EVERY_STACK static void load_model(void) { inputs = engine_load(&options); }

IN_EVERY_STACK static void allocate_tensors(void) {
  for (size_t i = 0; i < inputs.count; i++)
    if (!inputs.items[i].element) refuse("the input %s is not an array of plain numbers", inputs.items[i].name);
  if (given.file) resolve_given_inputs();
  else resolve_seeded_inputs();
  engine_allocate(inputs);
}

/* Runs one inference, and returns its time in seconds. */
IN_EVERY_STACK static double run_inference(unsigned inference) {
  fill_inputs(inference);
  for (size_t i = 0; options.nudge && i < inputs.count; i++) nudge(&inputs.items[i]);
  double started = now();
  struct tensors outputs = engine_run(inference == 1);
  double seconds = now() - started;
  if (inference < options.inferences) {
    compare_outputs(&expected, inference, outputs);
    if (saved) write_entries(saved, inference, outputs);
  }
  return seconds;
}

struct resident_pages {
  unsigned long anonymous, from_files;
};

static struct resident_pages resident_pages(void) {
  unsigned long all = 0, from_files = 0;
  FILE *figures = fopen("/proc/self/statm", "r");
  if (figures && fscanf(figures, "%*u %lu %lu", &all, &from_files) != 2) all = from_files = 0;
  if (figures) fclose(figures);
  return (struct resident_pages){all - from_files, from_files};
}

/* Returns whether the resident pages from files are still rising. A table that is mapped from a file becomes resident
 * as the indexes vary, so a few inferences would flatter it. */
static bool is_still_reading_tables(unsigned inference) {
  static unsigned long two_ago, one_ago;
  if (!options.index_limits.count || (given.file && !options.vary)) return false;
  unsigned long pages = resident_pages().from_files, before = inference > 2 ? two_ago : pages;
  two_ago = one_ago;
  one_ago = pages;
  return pages > before + pages / 256;
}

/* Returns whether the heap may still rise. With no arena, each inference asks malloc for aligned blocks, and glibc often
 * cannot use the freed ones again. A service then takes up to four times what three inferences do. */
static bool is_heap_still_rising(unsigned inference) {
  static unsigned long highest;
  static unsigned last_rise;
  const char *arena = value_of(options.settings, "enable_cpu_mem_arena");
  if (!arena || strcmp(arena, "false")) return false;
  unsigned long pages = resident_pages().anonymous;
  if (pages > highest + highest / 64) {
    highest = pages;
    last_rise = inference;
  }
  return inference < last_rise + LEVEL_INFERENCES_FOR_HEAP;
}

static bool should_continue(unsigned inference, double seconds) {
  bool tables_rise = is_still_reading_tables(inference), heap_rises = is_heap_still_rising(inference);
  if (told_to_stop) return false;
  if (inference < options.inferences || seconds < options.seconds) return true;
  if (inference < MAX_INFERENCES_TO_LEVEL) {
    if (tables_rise && seconds < MAX_SECONDS_FOR_TABLES) return true;
    if (heap_rises && seconds < MAX_SECONDS_FOR_HEAP) return true;
  }
  if (tables_rise) printf("statistic: still_rising 1\n");
  if (heap_rises) printf("statistic: heap_still_rising 1\n");
  return false;
}

static void run_steadily(void) {
  double quickest = 1e9, started = now();
  unsigned inference = 1;
  while (should_continue(inference, now() - started)) {
    double seconds = run_inference(inference++);
    if (seconds < quickest) quickest = seconds;
  }
  if (inference > 1) printf("inference: %.9f s, the quickest of %u\n", quickest, inference - 1);
}

static void infer_again(void) { run_inference(options.inferences); }

static void live_again(void) {
  engine_unload();
  load_model();
  allocate_tensors();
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

/* Opens the file of inputs. An empty file only keeps the place of the argument after it. */
static void open_given_inputs(void) {
  given = open_bundle(options.input);
  if (!given.file || fgetc(given.file) != EOF) return;
  fclose(given.file);
  given.file = NULL;
  options.input = NULL;
}

static void stop_soon(int number) { told_to_stop = number; }

int main(int count, char **words) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  options = parse_options(count, words);
  set_allocator_threshold();
  open_given_inputs();
  expected = open_bundle(options.expected);
  if (options.save && !(saved = fopen(options.save, "wb"))) refuse("%s: %s", options.save, strerror(errno));

  devprof_phase("start-up");
  start_engine();
  devprof_phase("loading");
  load_model();
  allocate_tensors();
  engine_print_statistics("loaded");
  if (devprof_v1_phase) print_zero_ranges();
  devprof_phase("first inference");
  run_inference(0);
  devprof_phase("steady inference");
  signal(SIGTERM, stop_soon);
  run_steadily();
  engine_print_statistics("steady");
  engine_print_layers();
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
