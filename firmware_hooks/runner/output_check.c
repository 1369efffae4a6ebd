/* Checks whether outputs agree with the expected ones. Kernels round differently, so they need not be the same. */
#include <math.h>
#include <string.h>

#include "runner.h"

/* The error allowed, as a share of the largest expected magnitude in the tensor. */
#define SHARE_FOR_FLOAT32 1e-3
#define SHARE_FOR_FLOAT16 2e-2
/* Integers of up to 16 bits are taken to be quantized, and may be off by this share of their type's range. */
#define SHARE_FOR_QUANTIZED (4.0 / 256)
/* Wider ones, and booleans, are taken to be labels. This share of them may be another, as on a region's edge. */
#define SHARE_OF_LABELS 0.02

struct distance {
  double largest_error, largest_magnitude;
  size_t different, count;
};

static bool all_identical = true;
static size_t compared;
static char largest_deviation[600];
static double largest_share_of_limit;

static void add_value(struct distance *distance, double expected, double seen) {
  distance->count++;
  if (isfinite(expected)) distance->largest_magnitude = fmax(distance->largest_magnitude, fabs(expected));
  if (expected == seen || (isnan(expected) && isnan(seen))) return;
  distance->different++;
  double error = fabs(expected - seen);
  distance->largest_error = isnan(error) ? INFINITY : fmax(distance->largest_error, error);
}

/* Compares an output with the expected one, a piece at a time, so that the expected output takes no memory. */
static struct distance measure(struct bundle *expected, const struct tensor *output) {
  const struct element *element = expected->entry.element;
  struct distance distance = {0};
  char piece[4096];
  for (size_t count = element_count(output); distance.count < count;) {
    size_t length = count - distance.count;
    if (length > sizeof piece / element->bytes) length = sizeof piece / element->bytes;
    read_entry(expected, piece, length * element->bytes);
    for (size_t i = 0; i < length; i++)
      add_value(&distance, value_at(element, piece, i), value_at(output->element, output->data, distance.count));
  }
  return distance;
}

static bool holds_labels(const struct element *element) {
  return element->kind == BOOLEAN || ((element->kind == SIGNED || element->kind == UNSIGNED) && element->bytes > 2);
}

static double allowed_error(const struct element *element, struct distance distance) {
  if (element->kind == SIGNED || element->kind == UNSIGNED) return ldexp(SHARE_FOR_QUANTIZED, 8 * (int)element->bytes);
  return distance.largest_magnitude * (element->bytes == 2 ? SHARE_FOR_FLOAT16 : SHARE_FOR_FLOAT32);
}

static void judge(const struct tensor *output, struct distance distance) {
  char words[sizeof largest_deviation];
  double deviation = distance.largest_error, limit = allowed_error(output->element, distance);
  if (holds_labels(output->element)) {
    deviation = (double)distance.different;
    limit = SHARE_OF_LABELS * (double)distance.count;
    snprintf(words, sizeof words, "%zu of the %zu labels of %.200s differ, and %.0f may", distance.different,
             distance.count, output->name, floor(limit));
  } else {
    snprintf(words, sizeof words, "%.200s is off by up to %.3g, and may be by %.3g", output->name, deviation, limit);
  }
  all_identical = false;
  if (deviation / limit >= largest_share_of_limit) {
    largest_share_of_limit = deviation / limit;
    strcpy(largest_deviation, words);
  }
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

void compare_outputs(struct bundle *expected, unsigned inference, struct tensors outputs) {
  while (next_entry(expected, inference)) {
    const struct tensor *output = tensor_for_entry(expected, outputs, "output");
    if (!output->element) refuse("the output %s is not an array of numbers, so it cannot be compared", output->name);
    compared++;
    if (!is_shaped_alike(output, &expected->entry)) {
      all_identical = false;
      largest_share_of_limit = INFINITY;
      snprintf(largest_deviation, sizeof largest_deviation, "%.200s has the shape %s, and %s was expected",
               output->name, format_shape(output), format_shape(&expected->entry));
      continue;
    }
    struct distance distance = measure(expected, output);
    if (distance.different) judge(output, distance);
  }
}

void print_output_check(void) {
  if (!compared) return;
  if (all_identical) printf("outputs agree: every value is the same\n");
  else printf("outputs %s: %s\n", largest_share_of_limit > 1 ? "differ" : "agree", largest_deviation);
  printf("statistic: deviation_percent_of_limit %.0f\n", fmin(ceil(100 * largest_share_of_limit), 1e12));
}
