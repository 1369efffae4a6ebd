/* Made-up values for an input that is not given. */
#include <string.h>

#include "runner.h"

#define LETTERS_IN_A_WORD 6
/* Without these bits, no small float is infinite or NaN. */
#define HIGH_BITS_OF_SMALL_FLOAT 0xc8u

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
  if (element->bits == 16) return level ? (bits >> 13) - ((127 - 15) << 10) : 0;
  if (element->bits == (element->kind == COMPLEX ? 64 : 32)) return bits;
  return wide_bits;
}

static uint64_t seeded_bits(const struct element *element, uint32_t random, uint64_t index_limit) {
  if (element->kind == BOOLEAN) return 1;
  if (element->kind == SMALL_FLOAT) return random >> 24 & ~HIGH_BITS_OF_SMALL_FLOAT;
  if (element->kind != SIGNED && element->kind != UNSIGNED) return real_bits(element, random >> 24);
  if (index_limit) return random % index_limit;
  return element->bits <= 8 ? random >> 24 : 1;
}

size_t seeded_text_bytes(const struct tensor *tensor) {
  size_t count = element_count(tensor);
  return text_header_bytes(count) + count * LETTERS_IN_A_WORD;
}

static void fill_with_words(const struct tensor *tensor, uint64_t state) {
  size_t count = element_count(tensor), start = text_header_bytes(count);
  int32_t *header = tensor->data;
  header[0] = (int32_t)count;
  for (size_t index = 0; index <= count; index++) header[index + 1] = (int32_t)(start + index * LETTERS_IN_A_WORD);
  for (size_t at = start; at < tensor->text_bytes; at++)
    ((char *)tensor->data)[at] = (char)('a' + next_random(&state) % 26);
}

void fill_seeded(const struct tensor *tensor, uint64_t seed, uint64_t index_limit) {
  const struct element *element = tensor->element;
  uint64_t state = seed * 0x9e3779b97f4a7c15u + 1;
  if (element->kind == TEXT) {
    fill_with_words(tensor, state);
    return;
  }
  size_t step = (element->bits + 7) / 8, bytes = tensor_bytes(tensor);
  for (size_t at = 0; at < bytes; at += step) {
    uint64_t bits[2] = {seeded_bits(element, next_random(&state), index_limit), 0};
    memcpy((char *)tensor->data + at, bits, step);
  }
}
