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

/* A SMALL_FLOAT has at most 8 bits, and is handled only as those bits. */
enum element_kind { REAL, BRAIN_FLOAT, SMALL_FLOAT, COMPLEX, SIGNED, UNSIGNED, BOOLEAN, TEXT };

/* A type of value, by numpy's name for it. Values of fewer than 8 bits are packed, the lowest bits first. */
struct element {
  const char *name;
  enum element_kind kind;
  unsigned bits;
};
/* Returns the type of that name, or NULL for an unknown name and for NULL. */
const struct element *element_named(const char *name);
/* Returns whether values of a type can be given as another. One that numpy lacks comes as integers with its bits. */
bool stands_for(const struct element *given, const struct element *wanted);

/* An input or output. One that is no array of values has no `element`.
 *
 * Strings lie in `data` as LiteRT has them, and take `text_bytes`: their count, the offset of each, the offset of their
 * end, all as int32, and then their letters. */
struct tensor {
  const char *name;
  const struct element *element;
  size_t rank;
  int64_t shape[MAX_RANK];
  /* The name of each dimension that has one. */
  const char *dimension_names[MAX_RANK];
  size_t text_bytes;
  /* The signature that it belongs to, counted among those that run. */
  size_t signature;
  bool is_quantized;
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
/* Returns one number. A complex one counts as two. */
double value_at(const struct element *element, const void *data, size_t index);
/* Returns where one of a tensor's strings begins, and gives its length. */
const char *text_at(const struct tensor *tensor, size_t index, size_t *length);
/* Returns the bytes that come before the letters of `count` strings. */
size_t text_header_bytes(size_t count);

/* ---- seeded.c */

/* Returns the bytes that a tensor's seeded strings take. */
size_t seeded_text_bytes(const struct tensor *tensor);
/* Fills a tensor, with the same values for the same seed. Integers wider than a byte are all 1, or else from 0 to
 * `index_limit`. */
void fill_seeded(const struct tensor *tensor, uint64_t seed, uint64_t index_limit);

/* ---- bundles.c: files of tensors, each marked with the inference that it belongs to */

struct bundle {
  FILE *file;
  /* The entry whose data comes next in the file. Its name is empty if it goes by its position. */
  struct tensor entry;
  /* `ties` is the number of further labels that follow each expected one. */
  unsigned inference, ties;
  size_t position;
  int64_t next_at;
  /* The inference that is being gone through, if any, and the first whose entries may still follow. */
  bool is_inside;
  unsigned first_ahead;
};
struct bundle open_bundle(const char *path);
/* Returns the number of inferences that a bundle has entries for. */
unsigned count_inferences(struct bundle *bundle);
/* Moves to the next entry of that inference. After the last it returns false, and starts again. */
bool next_entry(struct bundle *bundle, unsigned inference);
/* Returns the tensor that the entry is for. `role` is "input" or "output". */
struct tensor *tensor_for_entry(const struct bundle *bundle, struct tensors tensors, const char *role);
/* Returns the bytes of the entry's data. */
size_t entry_bytes(const struct bundle *bundle);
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
  /* Parts of the model's files that are read by index, each as a file's name and OFFSET+LENGTH. */
  struct pairs tables;
  /* These have only keys: the signatures to run, if not all, and the outputs that are quantized. */
  struct pairs signatures, quantized;
  const char *input, *expected, *save;
  unsigned inferences;
  /* Steady inference goes on for this long, if that is longer than `inferences` take. */
  double seconds;
  /* Inferences after the first get seeded inputs, also if the first had given ones. */
  bool vary;
  /* The model and the engine are released at the end, for a leak test. */
  bool unload;
};
struct options parse_options(char **words);
/* Returns a key's value, or NULL if there is no such key. */
const char *value_of(struct pairs pairs, const char *key);

/* Ends the program, since the model or its inputs cannot be run. */
void refuse(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
void out_of_memory(const char *doing) __attribute__((noreturn));
void *allocate(size_t count, size_t size);

/* ---- inputs.c: the given inputs, and seeded ones for the rest */

/* Opens the file of inputs, and returns the number of cases in it. The inferences go through them in turn. */
unsigned open_inputs(const struct options *options);
/* Takes the inputs of a model that has just been loaded. */
void declare_inputs(struct tensors declared);
/* Gives each input its shape for an inference. Returns whether they need new buffers. */
bool shape_inputs(unsigned inference);
void fill_inputs(unsigned inference);
/* Prints what was assumed for the inputs. */
void print_input_statistics(void);

/* ---- tables.c */

/* Makes the mapped tables resident, as a service that has seen every index has them. */
void read_tables(const struct options *options);

/* ---- engines/. Each refuses what it cannot do. */

void engine_start(const struct options *options);
/* Loads the model, and returns its inputs as the model declares them, for all the signatures that run. */
struct tensors engine_load(const struct options *options);
/* Gives each input its `data`, now that its shape is settled. It is called again when a shape changes. */
void engine_allocate(struct tensors inputs);
/* Runs one inference of each signature. The outputs last until the next call. */
struct tensors engine_run(bool marks_layers);
/* Prints what the engine says of its own memory at this `moment`. */
void engine_print_statistics(const char *moment);
/* Prints what the engine's own profile says of each node, if DEVPROF_LAYERS is set. */
void engine_print_layers(void);
void engine_unload(void);
void engine_stop(void);

#endif
