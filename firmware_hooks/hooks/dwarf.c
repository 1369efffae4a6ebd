/* Unwind rules from .eh_frame. Only sp, the frame pointer and the return address matter. */
#include "unwind.h"

#if DP_HAS_DWARF_UNWINDING

/* Version 1, with the encodings that every linker uses: a sorted table of 32-bit offsets. */
#define USUAL_HEADER 0x3b031b01

enum { ADVANCE = 1, SAVE = 2, RESTORE = 3 };
enum {
  NOP = 0x00, ADVANCE_1 = 0x02, ADVANCE_2 = 0x03, ADVANCE_4 = 0x04, SAVE_EXTENDED = 0x05, RESTORE_EXTENDED = 0x06,
  UNDEFINED = 0x07, SAME_VALUE = 0x08, IN_REGISTER = 0x09, REMEMBER = 0x0a, RECALL = 0x0b, CFA = 0x0c,
  CFA_REGISTER = 0x0d, CFA_OFFSET = 0x0e, CFA_EXPRESSION = 0x0f, EXPRESSION = 0x10, SAVE_SIGNED = 0x11,
  CFA_SIGNED = 0x12, CFA_OFFSET_SIGNED = 0x13, SIGN_RETURN_ADDRESS = 0x2d, ARGUMENTS_SIZE = 0x2e,
};
enum { FROM_REGISTER = 0x70, DEREFERENCE = 0x06 };

struct cursor {
  const struct dp_image *image;
  uintptr_t at;
};

/* A row of the call frame table. Its places are from the caller's sp, and 0 for a register that is not on the stack. */
struct row {
  enum dp_base base;
  long offset, return_at, fp_at;
};

struct cfi_state {
  long code_factor, data_factor;
  /* How far the call lies beyond the instructions that have been described. */
  long distance;
  struct row row, initial, remembered[4];
  unsigned depth;
};

static uint64_t take(struct cursor *cursor, unsigned size) {
  cursor->at += size;
  return dp_image_read(cursor->image, cursor->at - size, size);
}

static long take_leb(struct cursor *cursor, bool is_signed) {
  uint64_t value = 0, byte;
  unsigned shift = 0;
  do {
    byte = take(cursor, 1);
    value |= (byte & 127) << shift;
    shift += 7;
  } while (byte & 128 && shift < 56);
  if (is_signed && (byte & 64)) value -= (uint64_t)1 << shift;
  return (long)value;
}

static long take_unsigned(struct cursor *cursor) { return take_leb(cursor, false); }

static unsigned encoded_size(uint64_t encoding) { return (encoding & 7) == 3 ? 4 : (encoding & 7) == 2 ? 2 : 8; }

static void place(struct cfi_state *state, long number, long at) {
  if (number == DP_DWARF_RETURN_ADDRESS) state->row.return_at = at;
  if (number == DP_DWARF_FP) state->row.fp_at = at;
}

static void restore(struct cfi_state *state, long number) {
  place(state, number, number == DP_DWARF_FP ? state->initial.fp_at : state->initial.return_at);
}

static enum dp_base base_of(long number) {
  if (number == DP_DWARF_SP) return DP_FROM_SP;
  return number == DP_DWARF_FP ? DP_FROM_FP : DP_OUTERMOST;
}

/* Reads the one CFA expression that compilers write for ordinary functions: a load from the realigned frame. */
static void define_by_expression(struct row *row, struct cursor *cursor) {
  uintptr_t length = (uintptr_t)take_unsigned(cursor), end = cursor->at + length;
  bool from_fp = take(cursor, 1) == FROM_REGISTER + DP_DWARF_FP;
  row->offset = take_leb(cursor, true);
  row->base = from_fp && take(cursor, 1) == DEREFERENCE && cursor->at == end ? DP_THROUGH_FP : DP_OUTERMOST;
  cursor->at = end;
}

/* Carries out an instruction whose first operand is a register. Returns false for any other. */
static bool step_on_register(struct cfi_state *state, struct cursor *cursor, unsigned code) {
  long number = take_unsigned(cursor), operand = 0;
  if (code == SAVE_EXTENDED || code == IN_REGISTER || code == CFA || code == EXPRESSION)
    operand = take_unsigned(cursor);
  if (code == SAVE_SIGNED || code == CFA_SIGNED) operand = take_leb(cursor, true);
  switch (code) {
    case SAVE_EXTENDED:
    case SAVE_SIGNED: place(state, number, operand * state->data_factor); return true;
    case RESTORE_EXTENDED: restore(state, number); return true;
    case EXPRESSION: cursor->at += (uintptr_t)operand; /* fall through */
    case UNDEFINED:
    case SAME_VALUE:
    case IN_REGISTER: place(state, number, 0); return true;
    case CFA_SIGNED: operand *= state->data_factor; /* fall through */
    case CFA: state->row.offset = operand; /* fall through */
    case CFA_REGISTER: state->row.base = base_of(number); return true;
    default: return false;
  }
}

/* Carries out one instruction. Returns false if it is not understood. */
static bool step(struct cfi_state *state, struct cursor *cursor) {
  const unsigned most_remembered = sizeof state->remembered / sizeof *state->remembered;
  unsigned code = (unsigned)take(cursor, 1), low = code & 63;
  switch (code >> 6) {
    case ADVANCE: state->distance -= (long)low * state->code_factor; return true;
    case SAVE: place(state, low, take_unsigned(cursor) * state->data_factor); return true;
    case RESTORE: restore(state, low); return true;
  }
  switch (code) {
    case NOP:
    case SIGN_RETURN_ADDRESS: return true;
    case ADVANCE_1:
    case ADVANCE_2:
    case ADVANCE_4:
      state->distance -= (long)take(cursor, 1u << (code - ADVANCE_1)) * state->code_factor;
      return true;
    case REMEMBER:
      if (state->depth == most_remembered) return false;
      state->remembered[state->depth++] = state->row;
      return true;
    case RECALL:
      if (!state->depth) return false;
      state->row = state->remembered[--state->depth];
      return true;
    case CFA_OFFSET: state->row.offset = take_unsigned(cursor); return true;
    case CFA_OFFSET_SIGNED: state->row.offset = take_leb(cursor, true) * state->data_factor; return true;
    case CFA_EXPRESSION: define_by_expression(&state->row, cursor); return true;
    case ARGUMENTS_SIZE: take_unsigned(cursor); return true;
    default: return step_on_register(state, cursor, code);
  }
}

static bool run(struct cfi_state *state, struct cursor *cursor, uintptr_t end) {
  while (cursor->at < end && state->distance >= 0)
    if (!step(state, cursor)) return false;
  return true;
}

/* Runs a common information entry (CIE). Returns the size of the addresses in its FDEs, or 0. */
static unsigned run_cie(struct cfi_state *state, struct cursor cursor) {
  uintptr_t length = (uintptr_t)take(&cursor, 4), end = cursor.at + length;
  cursor.at += 5; /* its id and version */
  struct cursor letters = cursor;
  while (take(&cursor, 1)) continue;
  state->code_factor = take_unsigned(&cursor);
  state->data_factor = take_leb(&cursor, true);
  if (take_unsigned(&cursor) != DP_DWARF_RETURN_ADDRESS || take(&letters, 1) != 'z') return 0;
  uintptr_t data_length = (uintptr_t)take_unsigned(&cursor), instructions = cursor.at + data_length;
  unsigned address_size = 8;
  for (uint64_t letter; (letter = take(&letters, 1));) {
    if (letter == 'S') return 0; /* a signal's frame */
    if (letter != 'R' && letter != 'P' && letter != 'L') continue;
    unsigned size = encoded_size(take(&cursor, 1));
    if (letter == 'R') address_size = size;
    if (letter == 'P') cursor.at += size;
  }
  cursor.at = instructions;
  if (!run(state, &cursor, end)) return 0;
  state->initial = state->row;
  return address_size;
}

/* Every search of a table starts with the same few pairs. A large library's are kept, by their `node` in the search,
 * which saves two thirds of the reads from its file. */
#define LARGE_TABLE_BYTES 65536
static struct kept_pair {
  uintptr_t table;
  uint64_t pair;
} kept_pairs[512];

void dp_tables_forget(void) {
  if (kept_pairs[1].table) __builtin_memset(kept_pairs, 0, sizeof kept_pairs);
}

static uint64_t pair_at(const struct dp_image *image, uintptr_t offset, size_t node) {
  bool is_kept = image->table_size > LARGE_TABLE_BYTES && node < sizeof kept_pairs / sizeof *kept_pairs;
  if (!is_kept) return dp_image_read(image, offset, 8);
  uintptr_t table = image->bias + image->table;
  if (kept_pairs[node].table != table) kept_pairs[node] = (struct kept_pair){table, dp_image_read(image, offset, 8)};
  return kept_pairs[node].pair;
}

/* Returns the offset of the FDE for the last function that starts at or before `call`; 0 if there is none. */
static uintptr_t find_fde(const struct dp_image *image, long call, long *function) {
  uintptr_t header = image->table + image->table_shift, entry = 0;
  if (!image->table_size || dp_image_read(image, header, 4) != USUAL_HEADER) return 0;
  for (size_t low = 0, high = (size_t)dp_image_read(image, header + 8, 4), node = 1; low < high;) {
    size_t middle = (low + high) / 2;
    uint64_t pair = pair_at(image, header + 12 + 8 * middle, node);
    node *= 2;
    if ((int32_t)pair > call) {
      high = middle;
    } else {
      node++;
      low = middle + 1;
      *function = (int32_t)pair;
      entry = header + (uintptr_t)(int32_t)(pair >> 32);
    }
  }
  return entry;
}

union dp_rule dp_rule_from_table(const struct dp_image *image, const struct dp_frame *frame) {
  /* Both are counted from the table's header. */
  long call = (long)(frame->pc - 1 - image->bias - image->table), function = 0;
  struct cursor cursor = {image, find_fde(image, call, &function)};
  if (!cursor.at) return DP_RULE(DP_OUTERMOST);
  struct cfi_state state = {.distance = call - function, .row.base = DP_OUTERMOST};
  uintptr_t length = (uintptr_t)take(&cursor, 4), end = cursor.at + length, common = cursor.at;
  common -= (uintptr_t)take(&cursor, 4);
  unsigned address_size = run_cie(&state, (struct cursor){image, common});
  cursor.at += address_size;
  if (!address_size || (uint64_t)(call - function) >= take(&cursor, address_size)) return DP_RULE(DP_OUTERMOST);
  uintptr_t data_length = (uintptr_t)take_unsigned(&cursor);
  cursor.at += data_length;
  if (!run(&state, &cursor, end)) return DP_RULE(DP_OUTERMOST);
  return dp_make_rule(state.row.base, state.row.offset, state.row.return_at, state.row.fp_at, 0);
}

#if DP_HAS_LINK_REGISTER && !defined(DP_PRELOAD)
unsigned dp_add_link_register(struct dp_frame frame, uintptr_t link, uintptr_t *calls, unsigned count) {
  if (count > 1) return count;
  frame.sp += dp_leaf_frame_size(frame.pc);
  frame.pc = link;
  return count + dp_walk(frame, calls + 1);
}
#endif

#endif
