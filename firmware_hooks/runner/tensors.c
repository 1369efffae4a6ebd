/* Types of value, shapes, and the values in a tensor. Every target is little-endian. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "runner.h"

static const struct element elements[] = {
    {"float16", REAL, 16},
    {"float32", REAL, 32},
    {"float64", REAL, 64},
    {"bfloat16", BRAIN_FLOAT, 16},
    {"float8_e4m3fn", SMALL_FLOAT, 8},
    {"float8_e4m3fnuz", SMALL_FLOAT, 8},
    {"float8_e5m2", SMALL_FLOAT, 8},
    {"float8_e5m2fnuz", SMALL_FLOAT, 8},
    {"float8_e8m0fnu", SMALL_FLOAT, 8},
    {"float4_e2m1fn", SMALL_FLOAT, 4},
    {"complex64", COMPLEX, 64},
    {"complex128", COMPLEX, 128},
    {"int2", SIGNED, 2},
    {"int4", SIGNED, 4},
    {"int8", SIGNED, 8},
    {"int16", SIGNED, 16},
    {"int32", SIGNED, 32},
    {"int64", SIGNED, 64},
    {"uint2", UNSIGNED, 2},
    {"uint4", UNSIGNED, 4},
    {"uint8", UNSIGNED, 8},
    {"uint16", UNSIGNED, 16},
    {"uint32", UNSIGNED, 32},
    {"uint64", UNSIGNED, 64},
    {"bool", BOOLEAN, 8},
    {"string", TEXT, 0},
};

const struct element *element_named(const char *name) {
  for (size_t i = 0; name && i < sizeof elements / sizeof *elements; i++)
    if (!strcmp(elements[i].name, name)) return &elements[i];
  return NULL;
}

bool stands_for(const struct element *given, const struct element *wanted) {
  if (given == wanted) return true;
  if (wanted->kind == TEXT || (given->kind != SIGNED && given->kind != UNSIGNED)) return false;
  if (wanted->bits < 8) return given->bits == 8;
  return (wanted->kind == BRAIN_FLOAT || wanted->kind == SMALL_FLOAT) && given->kind == UNSIGNED &&
         given->bits == wanted->bits;
}

struct tensors new_tensors(size_t count) { return (struct tensors){allocate(count, sizeof(struct tensor)), count}; }

size_t element_count(const struct tensor *tensor) {
  size_t count = 1;
  for (size_t axis = 0; axis < tensor->rank; axis++)
    if (__builtin_mul_overflow(count, tensor->shape[axis], &count) || count > SIZE_MAX / 32)
      refuse("%s, at %s, is larger than the address space", tensor->name, format_shape(tensor));
  return count;
}

size_t tensor_bytes(const struct tensor *tensor) {
  if (tensor->element->kind == TEXT) return tensor->text_bytes;
  return (size_t)(((uint64_t)element_count(tensor) * tensor->element->bits + 7) / 8);
}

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
  unsigned width = element->kind == COMPLEX ? element->bits / 2 : element->bits, unused = 64 - width;
  uint64_t bits = 0, place = (uint64_t)index * width;
  double wide;
  memcpy(&bits, (const char *)data + place / 8, (width + 7) / 8);
  bits = bits >> place % 8 << unused;
  if (element->kind == SIGNED) return (double)((int64_t)bits >> unused);
  bits >>= unused;
  if (element->kind == BRAIN_FLOAT) return single_value((uint32_t)bits << 16);
  if (element->kind != REAL && element->kind != COMPLEX) return (double)bits;
  if (width == 16) return half_value((uint16_t)bits);
  if (width == 32) return single_value((uint32_t)bits);
  memcpy(&wide, &bits, sizeof wide);
  return wide;
}

size_t text_header_bytes(size_t count) { return (count + 2) * sizeof(int32_t); }

const char *text_at(const struct tensor *tensor, size_t index, size_t *length) {
  const int32_t *offsets = (const int32_t *)tensor->data + 1;
  *length = (size_t)(offsets[index + 1] - offsets[index]);
  return (const char *)tensor->data + offsets[index];
}
