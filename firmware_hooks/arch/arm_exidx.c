/* Unwind rules from .ARM.exidx, the tables of ARM's exception-handling ABI. */
#include "arm_unwind.h"

#ifdef __arm__

#define CANNOT_UNWIND 1
#define FINISH 0xb0

/* A function's instructions lie in words, each from its top byte down. */
struct instructions {
  const struct dp_image *image;
  uintptr_t word_at;
  unsigned bytes_left, words_left;
};

static uint32_t word_at(const struct dp_image *image, uintptr_t address) {
  return (uint32_t)dp_image_read(image, address + image->table_shift, 4);
}

/* Returns the address that the 31-bit offset at `address` points at. */
static uintptr_t follow(const struct dp_image *image, uintptr_t address) {
  return address + (uintptr_t)((int32_t)(word_at(image, address) << 1) >> 1);
}

static unsigned next_byte(struct instructions *code) {
  if (!code->bytes_left) {
    if (!code->words_left) return FINISH;
    code->words_left--;
    code->word_at += 4;
    code->bytes_left = 4;
  }
  return word_at(code->image, code->word_at) >> 8 * --code->bytes_left & 255;
}

void dp_pop(struct dp_return *state, unsigned registers) {
  state->popped |= registers;
  for (unsigned number = 0; number < 16; number++) {
    if (!(registers >> number & 1)) continue;
    if (number == 7) state->r7_at = state->offset;
    if (number == 11) state->r11_at = state->offset;
    if (number >= 14) state->return_at = state->offset;
    state->offset += 4;
  }
}

union dp_rule dp_rule_of_return(const struct dp_return *state) {
  const unsigned sp = 1u << 13;
  if (!(state->popped & (DP_LR | DP_PC)) || (state->popped & sp)) return DP_RULE(DP_OUTERMOST);
  long r7_at = state->popped >> 7 & 1 ? state->r7_at - state->offset : 0;
  long r11_at = state->popped >> 11 & 1 ? state->r11_at - state->offset : 0;
  return dp_make_rule(state->base, state->offset, state->return_at - state->offset, r7_at, r11_at);
}

static long take_large_size(struct instructions *code) {
  unsigned long words = 0, byte = 128;
  for (unsigned shift = 0; byte & 128 && shift < 28; shift += 7) words |= ((byte = next_byte(code)) & 127) << shift;
  return (long)(0x204 + 4 * words);
}

/* Carries out one unwind instruction. Returns false if it is not understood. */
static bool step(struct dp_return *state, struct instructions *code, unsigned byte) {
  if (byte < 0x40) {
    state->offset += 4 * (long)byte + 4;
  } else if (byte < 0x80) {
    state->offset -= 4 * (long)(byte & 63) + 4;
  } else if (byte < 0x90) {
    dp_pop(state, (byte & 15) << 12 | next_byte(code) << 4);
  } else if ((byte == 0x97 || byte == 0x9b) && !state->popped) {
    *state = (struct dp_return){.base = byte == 0x97 ? DP_FROM_FP : DP_FROM_SECOND_FP};
  } else if ((byte & 0xf0) == 0xa0) {
    dp_pop(state, ((2u << (byte & 7)) - 1) << 4 | (byte & 8 ? DP_LR : 0));
  } else if (byte == 0xb1) {
    dp_pop(state, next_byte(code));
  } else if (byte == 0xb2) {
    state->offset += take_large_size(code);
  } else if (byte == 0xb3 || byte == 0xc8 || byte == 0xc9) { /* floating-point registers, as are those below */
    state->offset += 8 * (long)(next_byte(code) & 15) + (byte == 0xb3 ? 12 : 8);
  } else if ((byte & 0xf8) == 0xb8 || (byte & 0xf8) == 0xd0) {
    state->offset += 8 * (long)(byte & 7) + (byte < 0xd0 ? 12 : 8);
  } else {
    return false;
  }
  return true;
}

/* Returns the address of the second word of the function's entry; 0 if there is none. */
static uintptr_t find_entry(const struct dp_image *image, uintptr_t call) {
  uintptr_t entry = 0;
  for (size_t low = 0, high = image->table_size / 8; low < high;) {
    size_t middle = (low + high) / 2;
    if (follow(image, image->table + 8 * middle) > call) {
      high = middle;
    } else {
      low = middle + 1;
      entry = image->table + 8 * middle + 4;
    }
  }
  return entry;
}

static struct instructions instructions_of(const struct dp_image *image, uintptr_t at) {
  if (!(word_at(image, at) >> 31)) at = follow(image, at);
  uint32_t first = word_at(image, at);
  /* GCC's personality routines have their own address first. */
  if (!(first >> 31)) return (struct instructions){image, at + 4, 3, word_at(image, at + 4) >> 24};
  if (first >> 24 == 0x80) return (struct instructions){image, at, 3, 0};
  return (struct instructions){image, at, 2, first >> 16 & 255};
}

union dp_rule dp_rule_from_table(const struct dp_image *image, const struct dp_frame *frame) {
  uintptr_t entry = find_entry(image, (frame->pc & ~(uintptr_t)1) - 2 - image->bias);
  if (!entry || word_at(image, entry) == CANNOT_UNWIND) return dp_rule_from_code(image, frame);
  struct instructions code = instructions_of(image, entry);
  struct dp_return state = {.base = DP_FROM_SP};
  for (unsigned byte; (byte = next_byte(&code)) != FINISH;)
    if (!step(&state, &code, byte)) return dp_rule_from_code(image, frame);
  return dp_rule_of_return(&state);
}

#endif
