/* Unwinding without a library and without frame pointers.
 *
 * For each return address, the file that holds it says once how to find the caller's frame. That rule is kept, so
 * that a walk is two loads for each frame. Files are read with pread: reading their tables through the program's
 * own mappings would make those resident, and raise its RSS.
 *
 * All but dp_lookup_get, dp_read_stack, dp_walk, dp_leaf_frame_size and dp_add_link_register need the session lock.
 */
#ifndef DP_UNWIND_H
#define DP_UNWIND_H

#include "hooks.h"

enum dp_base {
  DP_NO_RULE,
  DP_OUTERMOST, /* its caller cannot be found */
  DP_NO_FILE,   /* it is in no file, so it cannot be named either */
  DP_FROM_SP,
  DP_FROM_FP,
  DP_FROM_SECOND_FP,
  DP_THROUGH_FP, /* x86 code that realigns its stack keeps the caller's sp in its frame, and its rbp where rbp points */
};

/* An unwind rule. The caller's sp is `base` plus `offset`. The return address lies at `return_at` from that, and the
 * saved frame pointers at `fp_at` and `second_fp_at` from the return address, or nowhere for 0. All are in units of 4
 * bytes. */
union dp_rule {
  struct {
    int64_t offset : 24, return_at : 22, fp_at : 7, second_fp_at : 7;
    uint64_t base : 3;
  };
  uint64_t bits;
};
#define DP_RULE(kind) ((union dp_rule){.base = kind})

/* Makes a rule from offsets in bytes, the last three from the caller's sp. It is DP_OUTERMOST if they do not fit. */
union dp_rule dp_make_rule(enum dp_base base, long offset, long return_at, long fp_at, long second_fp_at);

/* Reads a word of this thread's stack, at or above `sp`. Returns false if there is none: a wrong rule must not
 * crash. */
bool dp_read_stack(uintptr_t sp, uintptr_t address, uintptr_t *word);

/* Walks the stack from a signal's context. Fills in from 1 to DP_MAX_FRAMES addresses, the first being the frame's pc,
 * and returns their number. Not in the preloaded hooks. For busy callers that do not hold the session lock. */
unsigned dp_walk(struct dp_frame frame, uintptr_t *calls);
/* Returns the bytes of the frame at `pc`, at which a walk ended because the return address is in a register. */
size_t dp_leaf_frame_size(uintptr_t pc);

/* ---- lookup.c: a table from keys to values, neither of them 0, which is read without a lock */

struct dp_pair {
  uint64_t key, value;
};

struct dp_lookup {
  /* The address of the pairs, with the logarithm of their number in its low bits. */
  uintptr_t table;
  size_t used;
  struct dp_region region;
};

static inline size_t dp_lookup_slot(uint64_t key, unsigned bits) {
  return (uint32_t)key * 0x9e3779b1u >> (32 - bits);
}

/* Returns a key's value. It is 0 if the key is not there, and now and then while the table is being changed. */
static inline uint64_t dp_lookup_get(uintptr_t table, uint64_t key) {
  const struct dp_pair *pairs = (const struct dp_pair *)(table & ~(uintptr_t)63);
  unsigned bits = table & 63;
  for (size_t i = dp_lookup_slot(key, bits);; i = (i + 1) & (((size_t)1 << bits) - 1)) {
    uint64_t found = __atomic_load_n(&pairs[i].key, __ATOMIC_RELAXED);
    if (__builtin_expect(found == key, 1)) return __atomic_load_n(&pairs[i].value, __ATOMIC_RELAXED);
    if (!found) return 0;
  }
}

/* Starts an empty table, in a process that has one thread. */
bool dp_lookup_start(struct dp_lookup *lookup);
void dp_lookup_put(struct dp_lookup *lookup, uint64_t key, uint64_t value);
void dp_lookup_clear(struct dp_lookup *lookup);

/* ---- images.c: the files that hold the process's code */

/* One mapping of a file. Its addresses are those of the file plus `bias`. */
struct dp_image {
  uintptr_t start, end, bias;
  /* The unwind table, if `table_size` is not 0, by its address in the file. */
  uintptr_t table, table_size;
  /* What to add to an address in the file for its offset there, in the code and in the unwind table. */
  uintptr_t code_shift, table_shift;
  /* The address in the file of its dynamic section, or 0. */
  uintptr_t dynamic;
  /* The unit of its entry in the profile, or 0 if it has none. */
  uint32_t file;
};

/* Finds the image at `address`. Returns false if no file is mapped there. */
bool dp_image_at(uintptr_t address, struct dp_image *image);
/* Returns up to 8 bytes at `offset` in the image's file; zeros if they cannot be read. */
uint64_t dp_image_read(const struct dp_image *image, uintptr_t offset, unsigned size);
/* Closes the file that was read last. The program must not find a descriptor of ours. */
void dp_images_close(void);
void dp_images_forget(void);

/* ---- dwarf.c, or an architecture's own unwinder in ../arch/ */

/* Returns the rule for `frame`, whose pc is a return address in `image`. */
union dp_rule dp_rule_from_table(const struct dp_image *image, const struct dp_frame *frame);
/* Adds the caller in the link register to the `count` addresses that dp_walk found from a signal's `frame`, if they
 * lack it. Returns their new number. Only with DP_HAS_LINK_REGISTER, and called as dp_walk is. */
unsigned dp_add_link_register(struct dp_frame frame, uintptr_t link, uintptr_t *calls, unsigned count);
/* Forgets what was kept of the tables, since other code may now lie at their addresses. Only dwarf.c keeps any. */
void dp_tables_forget(void);

/* ---- profile_builder.c */

/* Returns the unit of the file's entry in the profile, which is made if need be; 0 if there is no room. */
uint32_t dp_profile_file(enum dp_file_list list, const char *path, const char *build_id);
/* Returns the entry at such a unit, valid until the profile next grows. */
const struct dp_file *dp_profile_file_at(uint32_t unit);
/* Returns the unit of a new name; 0 if there is no room. */
uint32_t dp_profile_add_name(const char *text, uint32_t file);
/* Returns the unit from which stacks start. One whose outer frames are missing gives its outermost as `cut_at`. */
uint32_t dp_profile_root(uintptr_t cut_at);
/* Each of the next three returns what lies below `parent`, which is made if need be; 0 if there is no room. */
uint32_t dp_profile_child(uint32_t parent, unsigned file, uint64_t address);
/* Returns the unit of the call that returns to `caller`, or `parent` if that is in no file. */
uint32_t dp_profile_call(uint32_t parent, uintptr_t caller);
/* Returns the counter of a stack whose innermost return address is `caller`. */
uint32_t dp_profile_counter(uint32_t parent, uintptr_t caller, enum dp_kind kind, unsigned shard);
/* Returns a counter without frames, from room that is kept for that. */
uint32_t dp_profile_spare_counter(enum dp_kind kind, unsigned shard);
uint32_t dp_profile_counter_count(void);
/* Returns how much of a new stack is kept, by the size of its block. This and the next need no lock. */
enum dp_stack_room { DP_NO_STACK, DP_SHORT_STACK, DP_WHOLE_STACK };
#define DP_LARGE_BLOCK 16384
enum dp_stack_room dp_profile_room_for(size_t size);
/* Notes that a stack has been cut short for lack of room. */
void dp_profile_note_shortened(void);

#endif
