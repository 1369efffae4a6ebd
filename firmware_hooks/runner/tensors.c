/* Types of number, shapes, and seeded contents. Every target is little-endian. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runner.h"

static const struct element elements[] = {
    {"float16", REAL, 2},    {"float32", REAL, 4},    {"float64", REAL, 8},     {"bfloat16", BRAIN_FLOAT, 2},
    {"int8", SIGNED, 1},     {"int16", SIGNED, 2},    {"int32", SIGNED, 4},     {"int64", SIGNED, 8},
    {"uint8", UNSIGNED, 1},  {"uint16", UNSIGNED, 2}, {"uint32", UNSIGNED, 4},  {"uint64", UNSIGNED, 8},
    {"bool", BOOLEAN, 1},    {"complex64", OPAQUE, 8}, {"complex128", OPAQUE, 16},
};

const struct element *element_named(const char *name) {
  for (size_t i = 0; name && i < sizeof elements / sizeof *elements; i++)
    if (!strcmp(elements[i].name, name)) return &elements[i];
  return NULL;
}

struct tensors new_tensors(size_t count) { return (struct tensors){allocate(count, sizeof(struct tensor)), count}; }

size_t element_count(const struct tensor *tensor) {
  size_t count = 1;
  for (size_t axis = 0; axis < tensor->rank; axis++)
    if (__builtin_mul_overflow(count, tensor->shape[axis], &count) || count > SIZE_MAX / 32)
      refuse("%s, at %s, is larger than the address space", tensor->name, format_shape(tensor));
  return count;
}

size_t tensor_bytes(const struct tensor *tensor) { return element_count(tensor) * tensor->element->bytes; }

const char *format_shape(const struct tensor *tensor) {
  static char texts[2][MAX_RANK * 21 + 1];
  static unsigned turn;
  char *text = texts[turn++ % 2], *end = text;
  if (!tensor->rank) return "a single number";
  for (size_t axis = 0; axis < tensor->rank; axis++) {
    if (axis) *end++ = 'x';
    end += tensor->shape[axis] < 0 ? sprintf(end, "?") : sprintf(end, "%" PRId64, tensor->shape[axis]);
  }
  return text;
}

static double half_value(uint16_t bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double magnitude;
  if (exponent == 31) magnitude = fraction ? NAN : INFINITY;
  else if (exponent == 0) magnitude = ldexp(fraction, -24);
  else magnitude = ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 ? -magnitude : magnitude;
}

static double single_value(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

double value_at(const struct element *element, const void *data, size_t index) {
  uint64_t bits = 0;
  double wide;
  memcpy(&bits, (const char *)data + index * element->bytes, element->bytes < 8 ? element->bytes : 8);
  unsigned unused = element->bytes < 8 ? 64 - 8 * (unsigned)element->bytes : 0;
  if (element->kind == SIGNED) return (double)((int64_t)(bits << unused) >> unused);
  if (element->kind == BRAIN_FLOAT) return single_value((uint32_t)bits << 16);
  if (element->kind == OPAQUE && element->bytes == 8) return single_value((uint32_t)bits); /* the real part */
  if (element->kind == UNSIGNED || element->kind == BOOLEAN) return (double)bits;
  if (element->bytes == 2) return half_value((uint16_t)bits);
  if (element->bytes == 4) return single_value((uint32_t)bits);
  memcpy(&wide, &bits, sizeof wide);
  return wide;
}

/* Steps a linear congruential generator, of which only the high bits are used. */
static uint32_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(*state >> 32);
}

/* Returns the bits of level / 256, which every type of real number holds exactly. */
static uint64_t real_bits(const struct element *element, unsigned level) {
  double wide = level / 256.0;
  float single = (float)wide;
  uint64_t wide_bits;
  uint32_t bits;
  memcpy(&wide_bits, &wide, sizeof wide);
  memcpy(&bits, &single, sizeof single);
  if (element->kind == BRAIN_FLOAT) return bits >> 16;
  if (element->bytes == 2) return level ? (bits >> 13) - ((127 - 15) << 10) : 0;
  if (element->bytes == 4 || (element->kind == OPAQUE && element->bytes == 8)) return bits;
  return wide_bits;
}

static uint64_t seeded_bits(const struct element *element, uint32_t random, uint64_t index_limit) {
  if (element->kind == BOOLEAN) return 1;
  if (element->kind != SIGNED && element->kind != UNSIGNED) return real_bits(element, random >> 24);
  if (index_limit) return random % index_limit;
  return element->bytes == 1 ? random >> 24 : 1;
}

void fill_seeded(const struct tensor *tensor, uint64_t seed, uint64_t index_limit) {
  const struct element *element = tensor->element;
  uint64_t state = seed * 0x9e3779b97f4a7c15u + 1;
  size_t count = element_count(tensor);
  for (size_t index = 0; index < count; index++) {
    uint64_t bits[2] = {seeded_bits(element, next_random(&state), index_limit), 0};
    memcpy((char *)tensor->data + index * element->bytes, bits, element->bytes);
  }
}

static float range_of(const float *values, size_t count) {
  float least = INFINITY, most = -INFINITY;
  for (size_t index = 0; index < count; index++) {
    least = fminf(least, values[index]);
    most = fmaxf(most, values[index]);
  }
  return most - least;
}

void nudge(const struct tensor *tensor) {
  const struct element *element = tensor->element;
  bool is_byte = element->bytes == 1 && element->kind != BOOLEAN;
  bool is_float = element->bytes == 4 && element->kind == REAL;
  size_t count = element_count(tensor);
  float step = is_float ? range_of(tensor->data, count) / 256 : 0;
  uint64_t state = 1;
  for (size_t index = 0; index < count; index++) {
    uint32_t random = next_random(&state);
    if (is_byte) ((uint8_t *)tensor->data)[index] ^= (uint8_t)(random >> 31);
    if (is_float && random >> 31) ((float *)tensor->data)[index] += random >> 30 & 1 ? step : -step;
  }
}
