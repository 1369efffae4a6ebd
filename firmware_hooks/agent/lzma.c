/* An LZMA1 decoder for data that fits in memory whole. Boards seldom have xz, and gzip's output is
 * a tenth larger, which a serial line feels. */
#include "agent.h"

typedef uint16_t probability;

struct lengths {
  probability is_long, is_longest, low[16][8], middle[16][8], high[256];
};

static struct {
  probability is_match[12][16], is_long_repeat[12][16], is_repeat[12], past_first[12], past_second[12], past_third[12];
  probability slot[4][64], near[128], aligned[16];
  struct lengths match_lengths, repeat_lengths;
  probability literal[16][0x300];
} model;

static struct {
  const uint8_t *at, *end;
  uint32_t range, code;
} coder;

static void refill(void) {
  if (coder.range >= 1u << 24) return;
  coder.range <<= 8;
  coder.code = coder.code << 8 | (coder.at < coder.end ? *coder.at++ : 0);
}

static unsigned bit(probability *p) {
  refill();
  uint32_t bound = (coder.range >> 11) * *p;
  if (coder.code < bound) {
    coder.range = bound;
    *p += (probability)((2048 - *p) >> 5);
    return 0;
  }
  coder.range -= bound;
  coder.code -= bound;
  *p -= *p >> 5;
  return 1;
}

static unsigned tree(probability *p, unsigned bits) {
  unsigned node = 1;
  while (node < 1u << bits) node = node * 2 + bit(p + node);
  return node - (1u << bits);
}

static unsigned reversed_tree(probability *p, unsigned bits) {
  unsigned value = 0;
  for (unsigned i = 0, node = 1; i < bits; i++) {
    node = node * 2 + bit(p + node);
    value |= (node & 1) << i;
  }
  return value;
}

static unsigned length(struct lengths *p, unsigned position) {
  if (!bit(&p->is_long)) return 2 + tree(p->low[position], 3);
  return bit(&p->is_longest) ? 18 + tree(p->high, 8) : 10 + tree(p->middle[position], 3);
}

static uint32_t distance(unsigned match_length) {
  unsigned slot = tree(model.slot[dp_min(match_length - 2, 3)], 6), bits = slot / 2 - 1;
  if (slot < 4) return slot;
  uint32_t value = 2 | (slot & 1);
  if (slot < 14) return (value << bits) + reversed_tree(model.near + (value << bits) - slot, bits);
  for (; bits > 4; bits--) {
    refill();
    coder.range >>= 1;
    value = value * 2 + (coder.code >= coder.range);
    if (value & 1) coder.code -= coder.range;
  }
  return (value << 4) + reversed_tree(model.aligned, 4);
}

/* Decodes a literal. After a match, the byte that would have continued it guides the literal until they differ. */
static uint8_t literal(probability *p, bool guided, unsigned guide) {
  unsigned node = 1;
  while (node < 256) {
    unsigned expected = (guide <<= 1) >> 8 & 1;
    node = node * 2 + bit(p + node + (guided ? (1 + expected) << 8 : 0));
    guided &= (node & 1) == expected;
  }
  return (uint8_t)node;
}

bool lzma_decode(unsigned properties, const uint8_t *input, size_t input_size, uint8_t *output, size_t size) {
  unsigned lc = properties % 9, lp = properties / 9 % 5, pb = properties / 45, state = 0;
  uint32_t recent[4] = {0, 0, 0, 0};
  if (lc + lp > 4 || pb > 4 || input_size < 5) return false;
  for (size_t i = 0; i < sizeof model / sizeof(probability); i++) ((probability *)&model)[i] = 1024;
  coder.range = 0xffffffff;
  coder.code = (uint32_t)input[1] << 24 | (uint32_t)input[2] << 16 | (uint32_t)input[3] << 8 | input[4];
  coder.at = input + 5;
  coder.end = input + input_size;

  for (size_t done = 0; done < size;) {
    unsigned position = done & ((1u << pb) - 1), count = 0;
    if (!bit(&model.is_match[state][position])) {
      unsigned context = (unsigned)(done & ((1u << lp) - 1)) << lc | (done ? output[done - 1] : 0u) >> (8 - lc);
      output[done] = literal(model.literal[context], state >= 7, state >= 7 ? output[done - recent[0] - 1] : 0);
      done++;
      state = state < 4 ? 0 : state < 10 ? state - 3 : state - 6;
      continue;
    }
    unsigned which = 3;
    uint32_t chosen;
    if (!bit(&model.is_repeat[state])) {
      count = length(&model.match_lengths, position);
      chosen = distance(count);
      state = state < 7 ? 7 : 10;
    } else {
      which = !bit(&model.past_first[state])    ? 0
              : !bit(&model.past_second[state]) ? 1
                                                : 2 + bit(&model.past_third[state]);
      chosen = recent[which];
      bool single = which == 0 && !bit(&model.is_long_repeat[state][position]);
      count = single ? 1 : length(&model.repeat_lengths, position);
      state = state >= 7 ? 11 : single ? 9 : 8;
    }
    for (; which; which--) recent[which] = recent[which - 1];
    recent[0] = chosen;
    if (chosen >= done || count > size - done) return false;
    for (; count; count--, done++) output[done] = output[done - chosen - 1];
  }
  return true;
}

void restore_thumb_calls(uint8_t *data, size_t size) {
  for (size_t at = 0; at + 4 <= size; at += 2) {
    uint8_t *call = data + at;
    if ((call[1] & 0xf8) != 0xf0 || (call[3] & 0xf8) != 0xf8) continue;
    uint32_t target = (call[1] & 7u) << 19 | (uint32_t)call[0] << 11 | (call[3] & 7u) << 8 | call[2];
    target -= (uint32_t)(at + 4) / 2;
    call[0] = (uint8_t)(target >> 11);
    call[1] = 0xf0 | (target >> 19 & 7);
    call[2] = (uint8_t)target;
    call[3] = 0xf8 | (target >> 8 & 7);
    at += 2;
  }
}
