/* Checks whether outputs agree with the expected ones. Kernels round differently, so they need not be the same. */
#include <math.h>
#include <string.h>

#include "runner.h"

/* A real number may be off by a share of itself, and by what rounding leaves of a sum whose terms cancel. The size of
 * those terms is taken from its neighbours. `least` is allowed in any tensor whose values reach 1. */
struct tolerance {
  double of_itself, of_neighbours, least;
};
static const struct tolerance for_32_bits = {1e-3, 1e-4, 1e-5}, for_16_bits = {2e-2, 5e-3, 1e-3};
/* A sigmoid is good to a few steps of 1, however small its result. That counts up to a share of the largest value. */
#define ERROR_OF_A_SIGMOID 1e-6
#define MOST_SHARE_FOR_A_SIGMOID 0.1
/* A deep network magnifies rounding in a few places. This share of the values may be off by several limits. */
#define SHARE_OF_OUTLIERS 0.005
#define LIMITS_FOR_AN_OUTLIER 8
#define NEIGHBOURS_ON_EACH_SIDE 8
/* One row may hold a box beside its score, and nothing tells those apart. So its neighbours count only up to this. */
#define LARGEST_SCALE_IN_A_ROW 16.0
/* A quantized number may be off by this share of its type's range. */
#define SHARE_FOR_QUANTIZED (4.0 / 256)
/* This share of the labels may be another. The background of a map does not count towards it. */
#define SHARE_OF_LABELS 0.02
/* This share of them may be a label whose score ties with that of the expected one. */
#define SHARE_OF_TIES (1.0 / 3)

static bool all_identical = true;
static size_t compared;
static char largest_deviation[600];
static double largest_share_of_limit;

static void note_deviation(double share_of_limit, const char *words) {
  all_identical = false;
  if (share_of_limit < largest_share_of_limit) return;
  largest_share_of_limit = share_of_limit;
  snprintf(largest_deviation, sizeof largest_deviation, "%s", words);
}

/* The expected values of one output. They are read a piece at a time, so that they take no memory. */
struct reader {
  struct bundle *bundle;
  const struct element *element;
  size_t bytes_left, next, count;
  char piece[4096];
};

static double next_value(struct reader *reader) {
  if (reader->next == reader->count) {
    size_t bytes = reader->bytes_left < sizeof reader->piece ? reader->bytes_left : sizeof reader->piece;
    read_entry(reader->bundle, reader->piece, bytes);
    reader->bytes_left -= bytes;
    reader->count = bytes * 8 / reader->element->bits * (reader->element->kind == COMPLEX ? 2 : 1);
    reader->next = 0;
  }
  return value_at(reader->element, reader->piece, reader->next++);
}

static double magnitude_at(const struct tensor *output, size_t index) {
  double value = value_at(output->element, output->data, index);
  return isfinite(value) ? fabs(value) : 0;
}

/* Returns the scale of the values that are like this one: the largest near it, along the axis where that is least.
 * In a detector's output that is the axis along which a score has only scores beside it. */
static double scale_of_neighbours(const struct tensor *output, size_t index, size_t count) {
  double scale = INFINITY;
  size_t stride = count, long_axes = 0;
  for (size_t axis = 0; axis < output->rank; axis++) {
    size_t extent = (size_t)output->shape[axis];
    stride /= extent;
    if (extent == 1) continue;
    size_t place = index / stride % extent, start = index - place * stride;
    size_t first = place > NEIGHBOURS_ON_EACH_SIDE ? place - NEIGHBOURS_ON_EACH_SIDE : 0;
    double largest = 0;
    for (size_t other = first; other < extent && other <= place + NEIGHBOURS_ON_EACH_SIDE; other++)
      largest = fmax(largest, magnitude_at(output, start + other * stride));
    scale = fmin(scale, largest);
    long_axes++;
  }
  if (!long_axes) return 0;
  return long_axes == 1 ? fmin(scale, LARGEST_SCALE_IN_A_ROW) : scale;
}

static void compare_numbers(struct reader *reader, const struct tensor *output) {
  const struct element *element = output->element;
  const struct tolerance *tolerance = element->bits == 16 ? &for_16_bits : &for_32_bits;
  bool is_integer = element->kind == SIGNED || element->kind == UNSIGNED;
  size_t count = element_count(output) * (element->kind == COMPLEX ? 2 : 1), wrong = 0;
  double largest = 0, worst_share = 0, worst_seen = 0, worst_expected = 0, worst_limit = 0;
  for (size_t index = 0; index < count; index++) largest = fmax(largest, magnitude_at(output, index));
  double least = tolerance->least * fmin(largest, 1);
  least = fmax(least, fmin(ERROR_OF_A_SIGMOID, MOST_SHARE_FOR_A_SIGMOID * largest));
  for (size_t index = 0; index < count; index++) {
    double expected = next_value(reader), seen = value_at(element, output->data, index), error = fabs(expected - seen);
    if (expected == seen || (isnan(expected) && isnan(seen))) continue;
    double limit = ldexp(SHARE_FOR_QUANTIZED, (int)element->bits);
    if (!is_integer) {
      limit = (isfinite(expected) ? tolerance->of_itself * fabs(expected) : 0) + least;
      /* The neighbours take time, and matter only for a value that is wrong without them, or the worst so far. */
      if (error > limit * fmin(worst_share, 1))
        limit += tolerance->of_neighbours * scale_of_neighbours(output, index, count);
    }
    double share = isfinite(error) ? error / limit : INFINITY;
    wrong += share > 1;
    if (share <= worst_share) continue;
    worst_share = share;
    worst_seen = seen;
    worst_expected = expected;
    worst_limit = limit;
  }
  if (!worst_share) return;
  char words[sizeof largest_deviation];
  if (wrong && !is_integer && (double)wrong <= SHARE_OF_OUTLIERS * (double)count) {
    worst_share /= LIMITS_FOR_AN_OUTLIER;
    worst_limit *= LIMITS_FOR_AN_OUTLIER;
  }
  if (worst_share > 1)
    snprintf(words, sizeof words,
             "%.200s is off in %zu of its %zu values; the worst is %.6g for %.6g, and may be off by %.3g",
             output->name, wrong, count, worst_seen, worst_expected, worst_limit);
  else
    snprintf(words, sizeof words, "the worst value of %.200s is off by %.3g, and may be by %.3g", output->name,
             fabs(worst_seen - worst_expected), worst_limit);
  note_deviation(worst_share, words);
}

/* Returns the label that fills most of an output, if one does. Otherwise it is some label of that output. */
static double background_of(const struct tensor *output) {
  double candidate = 0;
  size_t lead = 0;
  for (size_t index = 0, count = element_count(output); index < count; index++) {
    double label = value_at(output->element, output->data, index);
    if (!lead) candidate = label;
    if (label == candidate) lead++;
    else lead--;
  }
  return candidate;
}

/* Compares labels. Each expected one may be followed by `ties` others that the same scores could give. */
static void compare_labels(struct reader *reader, const struct tensor *output, unsigned ties) {
  size_t count = element_count(output), wrong = 0, tied = 0, foreground = 0;
  double background = background_of(output);
  for (size_t index = 0; index < count; index++) {
    double expected = next_value(reader), seen = value_at(output->element, output->data, index);
    bool is_tied = false;
    for (unsigned tie = 0; tie < ties; tie++) is_tied |= next_value(reader) == seen;
    foreground += expected != background || seen != background;
    if (seen != expected) is_tied ? tied++ : wrong++;
  }
  if (!wrong && !tied) return;
  char words[sizeof largest_deviation];
  double limit = SHARE_OF_LABELS * (double)foreground, limit_of_ties = fmax(1, SHARE_OF_TIES * (double)count);
  if ((double)wrong / limit >= (double)tied / limit_of_ties)
    snprintf(words, sizeof words, "%zu of the %zu labels of %.200s differ, and %.0f may", wrong, count, output->name,
             floor(limit));
  else
    snprintf(words, sizeof words, "%zu of the %zu labels of %.200s differ where their scores nearly tie, and %.0f may",
             tied, count, output->name, floor(limit_of_ties));
  note_deviation(fmax((double)wrong / limit, (double)tied / limit_of_ties), words);
}

static void compare_strings(struct bundle *expected, const struct tensor *output) {
  char piece[4096], words[sizeof largest_deviation];
  bool is_same = expected->entry.text_bytes == output->text_bytes;
  for (size_t at = 0; is_same && at < output->text_bytes; at += sizeof piece) {
    size_t bytes = output->text_bytes - at < sizeof piece ? output->text_bytes - at : sizeof piece;
    read_entry(expected, piece, bytes);
    is_same = !memcmp(piece, (const char *)output->data + at, bytes);
  }
  snprintf(words, sizeof words, "the strings of %.200s are not the expected ones", output->name);
  if (!is_same) note_deviation(INFINITY, words);
}

/* Returns whether two shapes are alike. Extents of 1 play no part. */
static bool is_shaped_alike(const struct tensor *a, const struct tensor *b) {
  for (size_t i = 0, j = 0;; i++, j++) {
    while (i < a->rank && a->shape[i] == 1) i++;
    while (j < b->rank && b->shape[j] == 1) j++;
    if (i == a->rank || j == b->rank) return i == a->rank && j == b->rank;
    if (a->shape[i] != b->shape[j]) return false;
  }
}

static bool holds_labels(const struct tensor *output) {
  enum element_kind kind = output->element->kind;
  if (kind == SIGNED || kind == UNSIGNED) return !output->is_quantized || output->element->bits > 16;
  return kind == BOOLEAN || kind == SMALL_FLOAT;
}

static void compare_output(struct bundle *expected, const struct tensor *output) {
  const struct element *given = expected->entry.element, *own = output->element;
  char words[sizeof largest_deviation];
  if (!is_shaped_alike(output, &expected->entry)) {
    snprintf(words, sizeof words, "%.200s has the shape %s, and %s was expected", output->name, format_shape(output),
             format_shape(&expected->entry));
    note_deviation(INFINITY, words);
  } else if ((given->kind == TEXT) != (own->kind == TEXT) || (given->kind == COMPLEX) != (own->kind == COMPLEX)) {
    snprintf(words, sizeof words, "%.200s is of type %s, and %s was expected", output->name, own->name, given->name);
    note_deviation(INFINITY, words);
  } else if (own->kind == TEXT) {
    compare_strings(expected, output);
  } else {
    bool has_own_bits = given->bits == own->bits && stands_for(given, own);
    struct reader reader = {.bundle = expected, .element = has_own_bits ? own : given};
    reader.bytes_left = entry_bytes(expected);
    if (expected->ties || holds_labels(output)) compare_labels(&reader, output, expected->ties);
    else compare_numbers(&reader, output);
  }
}

void compare_outputs(struct bundle *expected, unsigned inference, struct tensors outputs) {
  while (next_entry(expected, inference)) {
    const struct tensor *output = tensor_for_entry(expected, outputs, "output");
    if (!output->element) refuse("the output %s is not an array, so it cannot be compared", output->name);
    compared++;
    compare_output(expected, output);
  }
}

void print_output_check(void) {
  if (!compared) return;
  if (all_identical) printf("outputs agree: every value is the same\n");
  else printf("outputs %s: %s\n", largest_share_of_limit > 1 ? "differ" : "agree", largest_deviation);
  printf("statistic: deviation_percent_of_limit %.0f\n", fmin(ceil(100 * largest_share_of_limit), 1e12));
}
