/* Unwind rules for 32-bit ARM code that has no table, from its instructions.
 *
 * A compiler gives sp the same offset on every path through a function, so any path from the call to a return shows
 * the frame's size. A function that never returns is read from its prologue instead. Either way the rule is kept
 * only if it leads to an address that follows a call.
 */
#include "arm_unwind.h"

#ifdef __arm__

#define MAX_PATHS 256
#define MAX_STEPS 20000
#define LONGEST_FUNCTION 16384
#define LONGEST_PROLOGUE 40

enum action {
  NOTHING,
  MOVE_SP,     /* by `amount` */
  MOVE_FP,     /* by `amount` */
  SP_FROM_FP,  /* plus `amount` */
  LOSE_SP,     /* to a value that is not known */
  POP,         /* `registers`, and then `amount` bytes more */
  PUSH,        /* `registers` */
  CALL,
  BRANCH,      /* by `amount`, or not */
  JUMP,        /* by `amount` */
  LEAVE,       /* to an address that is not known */
};

struct instruction {
  enum action action;
  long amount;
  unsigned registers;
};
#define IS(...) ((struct instruction){__VA_ARGS__})

static long signed_bits(uint32_t value, unsigned bits) { return (int32_t)(value << (32 - bits)) >> (32 - bits); }
static long rotated(uint32_t value, unsigned by) { return (long)(value >> by | value << (32 - by) % 32); }

static struct instruction decode_thumb(uint32_t op) {
  if ((op & 0xff00) == 0xb000) return IS(MOVE_SP, (long)(op & 127) * (op & 128 ? -4 : 4), 0);
  if ((op & 0xfe00) == 0xbc00) return IS(POP, 0, (op & 255) | (op & 256 ? DP_PC : 0));
  if ((op & 0xfe00) == 0xb400) return IS(PUSH, 0, (op & 255) | (op & 256 ? DP_LR : 0));
  if (op == 0x46bd) return IS(SP_FROM_FP, 0, 0);
  if ((op & 0xfd87) == 0x4485) return IS(LOSE_SP, 0, 0);
  if ((op & 0xff00) == 0x3700) return IS(MOVE_FP, op & 255, 0);
  if ((op & 0xfe3f) == 0x1c3f) return IS(MOVE_FP, op >> 6 & 7, 0);
  if ((op & 0xff87) == 0x4780) return IS(CALL, 0, 0);
  if ((op & 0xff87) == 0x4700 || (op & 0xfd87) == 0x4487 || (op & 0xfe00) == 0xde00) return IS(LEAVE, 0, 0);
  if ((op & 0xf000) == 0xd000) return IS(BRANCH, 4 + 2 * signed_bits(op, 8), 0);
  if ((op & 0xf500) == 0xb100) return IS(BRANCH, 4 + (long)((op >> 3 & 64) | (op >> 2 & 62)), 0);
  if ((op & 0xf800) == 0xe000) return IS(JUMP, 4 + 2 * signed_bits(op, 11), 0);
  return IS(NOTHING, 0, 0);
}

static struct instruction decode_thumb_branch(uint32_t high, uint32_t low) {
  uint32_t sign = high >> 10 & 1, first = low >> 13 & 1, second = low >> 11 & 1;
  if (low & 0x4000) return IS(CALL, 0, 0);
  if (low & 0x1000) {
    uint32_t top = sign << 2 | !(first ^ sign) << 1 | !(second ^ sign);
    return IS(JUMP, 4 + 2 * signed_bits(top << 21 | (high & 1023) << 11 | (low & 2047), 24), 0);
  }
  if ((high & 0x380) == 0x380) return IS(NOTHING, 0, 0); /* hints and barriers */
  uint32_t top = sign << 2 | second << 1 | first;
  return IS(BRANCH, 4 + 2 * signed_bits(top << 17 | (high & 63) << 11 | (low & 2047), 20), 0);
}

/* Decodes add and sub with a constant. */
static struct instruction decode_thumb_sum(uint32_t high, uint32_t low) {
  uint32_t bits = (high >> 10 & 1) << 11 | (low >> 12 & 7) << 8 | (low & 255), from = high & 15, to = low >> 8 & 15;
  bool is_plain = (high & 0x200) || bits < 256;
  long amount = is_plain ? (long)bits : rotated(128 | (bits & 127), bits >> 7);
  if (high & 0x80) amount = -amount;
  if (to == 13) return IS(from == 13 ? MOVE_SP : from == 7 ? SP_FROM_FP : LOSE_SP, amount, 0);
  return IS(to == 7 && from == 7 ? MOVE_FP : NOTHING, amount, 0);
}

static struct instruction decode_long_thumb(uint32_t high, uint32_t low) {
  unsigned loaded = 1u << (low >> 12);
  if (high == 0xe8bd) return IS(POP, 0, low);
  if (high == 0xe92d) return IS(PUSH, 0, low);
  if (high == 0xf84d && (low & 0xfff) == 0xd04) return IS(PUSH, 0, loaded);
  if (high == 0xf85d && (low & 0xf00) == 0xb00) return IS(POP, (long)(low & 255) - 4, loaded);
  if (high == 0xe8fd) return IS(POP, 4 * (long)(low & 255) - 8, loaded | 1u << (low >> 8 & 15));
  if ((high & 0xffbf) == 0xecbd) return IS(MOVE_SP, 4 * (long)(low & 255), 0);
  if ((high & 0xffbf) == 0xed2d) return IS(MOVE_SP, -4 * (long)(low & 255), 0);
  if ((high & 0xf800) == 0xf000 && (low & 0x8000)) return decode_thumb_branch(high, low);
  bool is_sum = (high & 0xfbe0) == 0xf100 || (high & 0xfbe0) == 0xf1a0;
  if (is_sum || (high & 0xfbf0) == 0xf200 || (high & 0xfbf0) == 0xf2a0) return decode_thumb_sum(high, low);
  if ((high & 0xfe00) == 0xea00 && (low >> 8 & 15) == 13) return IS(LOSE_SP, 0, 0);
  bool by_table = (high & 0xfff0) == 0xe8d0 && (low & 0xffe0) == 0xf000;
  if (by_table || ((high & 0xff70) == 0xf850 && loaded == DP_PC)) return IS(LEAVE, 0, 0);
  return IS(NOTHING, 0, 0);
}

static struct instruction decode_arm(uint32_t op) {
  bool always = op >> 28 == 14;
  unsigned to = op >> 12 & 15, from = op >> 16 & 15;
  if (op >> 28 == 15) return IS(op >> 25 == 0x7d ? CALL : NOTHING, 0, 0);
  op &= 0x0fffffff;
  if (op >> 16 == 0x8bd) return IS(POP, 0, op & 0xffff);
  if (op >> 16 == 0x92d) return IS(PUSH, 0, op & 0xffff);
  if (op >> 16 == 0x49d) return IS(POP, (long)(op & 4095) - 4, 1u << to);
  if (op >> 16 == 0x52d) return IS(PUSH, 0, 1u << to);
  if ((op >> 16 & 0xfbf) == 0xcbd) return IS(MOVE_SP, 4 * (long)(op & 255), 0);
  if ((op >> 16 & 0xfbf) == 0xd2d) return IS(MOVE_SP, -4 * (long)(op & 255), 0);
  if (op >> 24 == 0xb || op >> 4 == 0x12fff3) return IS(CALL, 0, 0);
  if (op >> 24 == 0xa) return IS(always ? JUMP : BRANCH, 8 + 4 * signed_bits(op, 24), 0);
  if (op == 0x1a0d00b) return IS(SP_FROM_FP, 0, 0);
  if (to == 13 && (op >> 20 == 0x28 || op >> 20 == 0x24)) {
    long amount = rotated(op & 255, op >> 7 & 30) * (op >> 20 == 0x28 ? 1 : -1);
    return IS(from == 13 ? MOVE_SP : from == 11 ? SP_FROM_FP : LOSE_SP, amount, 0);
  }
  if (to == 13 && (op >> 20 == 0x1a || op >> 20 == 0x04 || op >> 20 == 0x08)) return IS(LOSE_SP, 0, 0);
  bool sets_pc = op >> 4 == 0x12fff1 || (to == 15 && (op >> 20 == 0x08 || (op >> 20 & 0xc5) == 0x41));
  return IS(sets_pc && always ? LEAVE : NOTHING, 0, 0);
}

/* Decodes the instruction at `*address`, whose low bit marks Thumb code, and moves that on to the next. */
static struct instruction decode(const struct dp_image *image, uintptr_t *address) {
  uintptr_t at = *address & ~(uintptr_t)1;
  if (at - image->start >= image->end - image->start) return IS(LEAVE, 0, 0);
  uint32_t word = (uint32_t)dp_image_read(image, at - image->bias + image->code_shift, 4), half = word & 0xffff;
  bool is_thumb = *address & 1, is_short = is_thumb && half < 0xe800;
  *address += is_short ? 2 : 4;
  if (is_short) return decode_thumb(half);
  return is_thumb ? decode_long_thumb(half, word >> 16) : decode_arm(word);
}

/* Returns whether the instruction before `address` is a call. */
static bool follows_call(uintptr_t address) {
  struct dp_image image;
  if ((address & 3) == 2 || !dp_image_at(address - 2, &image)) return false;
  for (uintptr_t back = 4; back >= (address & 1 ? 2 : 4); back -= 2) {
    uintptr_t at = address - back;
    if (decode(&image, &at).action == CALL && at == address) return true;
  }
  return false;
}

/* Returns whether a simulated return leads to an address that follows a call. The ABI keeps sp a multiple of 8 at every
 * call. */
static bool is_confirmed(const struct dp_return *state, const struct dp_frame *frame) {
  uintptr_t base = state->base == DP_FROM_SP ? frame->sp : state->base == DP_FROM_FP ? frame->fp : frame->second_fp;
  uintptr_t caller;
  if (state->base == DP_FROM_SP && state->offset % 8) return false;
  return dp_rule_of_return(state).base != DP_OUTERMOST &&
         dp_read_stack(frame->sp, base + (uintptr_t)state->return_at, &caller) && follows_call(caller);
}

/* ---- forwards, to a return */

static struct path {
  uintptr_t at;
  enum dp_base base;
  long offset;
} paths[MAX_PATHS];
static unsigned path_count;

static void add_path(uintptr_t at, const struct dp_return *state) {
  for (unsigned i = 0; i < path_count; i++)
    if (paths[i].at == at) return;
  if (path_count < MAX_PATHS) paths[path_count++] = (struct path){at, state->base, state->offset};
}

/* Follows a path, and returns whether it ends in a return. What follows a call waits its turn, since the call may be
 * one that never returns, with data or another function after it. */
static bool follow_path(const struct dp_image *image, uintptr_t at, struct dp_return *state, unsigned *steps) {
  long fp_offset = 0;
  while (++*steps < MAX_STEPS && !(state->popped & DP_PC)) {
    uintptr_t here = at;
    struct instruction next = decode(image, &at);
    if (next.action >= CALL && (state->popped & DP_LR)) return next.action != CALL;
    switch (next.action) {
      case NOTHING: break;
      case MOVE_SP: state->offset += next.amount; break;
      case MOVE_FP: fp_offset += next.amount; break;
      case LOSE_SP: state->base = DP_OUTERMOST; break;
      case SP_FROM_FP:
        *state = (struct dp_return){.base = at & 1 ? DP_FROM_FP : DP_FROM_SECOND_FP, .offset = fp_offset + next.amount};
        break;
      case POP:
        dp_pop(state, next.registers);
        state->offset += next.amount;
        break;
      case BRANCH: add_path(here + (uintptr_t)next.amount, state); break;
      case JUMP: add_path(here + (uintptr_t)next.amount, state); return false;
      case CALL: add_path(at, state); return false;
      case PUSH: /* the prologue of another function */
      case LEAVE: return false;
    }
  }
  return state->popped & DP_PC;
}

static bool find_return(const struct dp_image *image, const struct dp_frame *frame, struct dp_return *state) {
  unsigned steps = 0;
  paths[0] = (struct path){frame->pc, DP_FROM_SP, 0};
  path_count = 1;
  for (unsigned i = 0; i < path_count; i++) {
    *state = (struct dp_return){.base = paths[i].base, .offset = paths[i].offset};
    if (follow_path(image, paths[i].at, state, &steps) && is_confirmed(state, frame)) return true;
  }
  return false;
}

/* ---- backwards, to the prologue */

/* Returns whether a push looks like a prologue's. Constants lie among the instructions, and may look like a push. A
 * real one saves r4 and those above it in a row, or else only a frame pointer; it may add some of r0 to r3 to make
 * room. */
static bool is_usual_push(struct instruction push) {
  unsigned saved = (push.registers >> 4) & 255;
  bool in_a_row = !(saved & (saved + 1)) || saved == 1u << (7 - 4) || saved == 1u << (11 - 4);
  unsigned room = push.registers & 15;
  return push.action == PUSH && (push.registers & DP_LR) && in_a_row && (!(room & (room + 1)) || room == 8);
}

static bool find_prologue(const struct dp_image *image, const struct dp_frame *frame, struct dp_return *state) {
  uintptr_t step = frame->pc & 1 ? 2 : 4;
  for (uintptr_t back = 2 * step; back < LONGEST_FUNCTION; back += step) {
    uintptr_t at = frame->pc - back;
    struct instruction push = decode(image, &at);
    if (!is_usual_push(push)) continue;
    *state = (struct dp_return){.base = DP_FROM_SP};
    for (unsigned i = 0; i < LONGEST_PROLOGUE; i++) {
      struct instruction next = decode(image, &at);
      if (next.action >= CALL) break;
      if (next.action == MOVE_SP && next.amount < 0) state->offset -= next.amount;
    }
    dp_pop(state, push.registers);
    if (state->offset % 8 == 0) return is_confirmed(state, frame);
  }
  return false;
}

union dp_rule dp_rule_from_code(const struct dp_image *image, const struct dp_frame *frame) {
  struct dp_return state;
  if (find_return(image, frame, &state) || find_prologue(image, frame, &state)) return dp_rule_of_return(&state);
  return DP_RULE(DP_OUTERMOST);
}

#ifndef DP_PRELOAD
static bool is_return_address(uintptr_t address) {
  dp_session_lock();
  bool result = follows_call(address);
  dp_images_close();
  dp_session_unlock();
  return result;
}

unsigned dp_add_link_register(struct dp_frame frame, uintptr_t link, uintptr_t *calls, unsigned count) {
  /* The C library's memcpy has no table, and the rule that is guessed for a leaf may skip its caller. So the link
   * register comes second, unless it has been put to another use. */
  if ((count > 1 && calls[1] == link) || !is_return_address(link)) return count;
  frame.pc = link;
  if (count == 1) return count + dp_walk(frame, calls + 1);
  for (unsigned i = count; i > 1; i--) calls[i] = calls[i - 1];
  calls[1] = link;
  return count + 1;
}
#endif

#endif
