/* A small program that runs a model file on an engine's own library. Each engine is one file; see docs/models.md. */
#ifndef RUNNER_H
#define RUNNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define MAX_RANK 8
#define DYNAMIC (-1)

/* ---- tensors.c */

enum element_kind { REAL, BRAIN_FLOAT, SIGNED, UNSIGNED, BOOLEAN, OPAQUE };

/* A type of number, by numpy's name for it. */
struct element {
  const char *name;
  enum element_kind kind;
  size_t bytes;
};
/* Returns the type of that name, or NULL for an unknown name and for NULL. */
const struct element *element_named(const char *name);

/* An input or output. One that does not hold numbers has no `element`. */
struct tensor {
  const char *name;
  const struct element *element;
  size_t rank;
  int64_t shape[MAX_RANK];
  void *data;
};

struct tensors {
  struct tensor *items;
  size_t count;
};

struct tensors new_tensors(size_t count);
size_t element_count(const struct tensor *tensor);
size_t tensor_bytes(const struct tensor *tensor);
/* Returns a shape as text, as in 1x3x?x?. The text lasts for the next few calls. */
const char *format_shape(const struct tensor *tensor);
double value_at(const struct element *element, const void *data, size_t index);
/* Fills a tensor, with the same numbers for the same seed. Integers wider than a byte are all 1, or else from 0 to
 * `index_limit`. */
void fill_seeded(const struct tensor *tensor, uint64_t seed, uint64_t index_limit);
/* Moves about half of the numbers by the smallest step that an 8-bit sensor has. Wider integers stay as they are. */
void nudge(const struct tensor *tensor);

/* ---- bundles.c: files of tensors, each marked with the inference that it belongs to */

struct bundle {
  FILE *file;
  /* The entry whose data comes next in the file. Its name is empty if it goes by its position. */
  struct tensor entry;
  unsigned inference;
  size_t position;
  int64_t next_at;
};
struct bundle open_bundle(const char *path);
/* Moves to the next entry of that inference. After the last it returns false, and starts again. */
bool next_entry(struct bundle *bundle, unsigned inference);
/* Returns the tensor that the entry is for. `role` is "input" or "output". */
struct tensor *tensor_for_entry(const struct bundle *bundle, struct tensors tensors, const char *role);
void read_entry(struct bundle *bundle, void *data, size_t bytes);
void write_entries(FILE *file, unsigned inference, struct tensors tensors);

/* ---- output_check.c */

/* Compares an inference's outputs with the expected ones. The one that is furthest off is remembered. */
void compare_outputs(struct bundle *expected, unsigned inference, struct tensors outputs);
void print_output_check(void);

/* ---- zero_pages.c */

/* Prints the anonymous memory that holds only zeros, by which the ledger tells an arena. */
void print_zero_ranges(void);

/* ---- options.c */

struct pair {
  const char *key, *value;
};

struct pairs {
  struct pair *items;
  size_t count;
};

struct options {
  const char *library, *model;
  int threads;
  struct pairs settings, shapes, index_limits;
  const char *input, *expected, *save;
  unsigned inferences;
  /* Steady inference goes on for this long, if that is longer than `inferences` take. */
  double seconds;
  /* Inferences after the first get seeded inputs, also if the first had given ones. */
  bool vary;
  /* Every input is nudged, to see how much that alone changes the outputs. */
  bool nudge;
  /* The model and the engine are released at the end, for a leak test. */
  bool unload;
};
struct options parse_options(int count, char **words);
/* Returns a key's value, or NULL if there is no such key. */
const char *value_of(struct pairs pairs, const char *key);

/* Ends the program, since the model or its inputs cannot be run. */
void refuse(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
void out_of_memory(const char *doing) __attribute__((noreturn));
void *allocate(size_t count, size_t size);

/* ---- engines/. Each refuses what it cannot do. */

void engine_start(const struct options *options);
/* Loads the model, and returns its inputs as the model declares them. */
struct tensors engine_load(const struct options *options);
/* Gives each input its `data`, now that its shape is settled. */
void engine_allocate(struct tensors inputs);
/* Runs one inference. The outputs last until the next call. */
struct tensors engine_run(bool marks_layers);
/* Prints what the engine says of its own memory at this `moment`. */
void engine_print_statistics(const char *moment);
/* Prints what the engine's own profile says of each node, if DEVPROF_LAYERS is set. */
void engine_print_layers(void);
void engine_unload(void);
void engine_stop(void);

#endif
