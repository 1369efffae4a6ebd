/* Reads a thread's Python frames, and adds them to the profile. See python.h. */
#include "python.h"

#ifdef DP_PRELOAD

#define FIELD(type, object, offset) (*(type const *)((object) + (offset)))
#define POINTER(object, offset) FIELD(const char *, object, offset)
/* From 3.14 on, a frame's references have flags in their low bits. */
#define REFERENCE(object, offset) ((const char *)(FIELD(uintptr_t, object, offset) & ~(uintptr_t)3))
#define WORD sizeof(void *)
#define TYPE_OF(object) POINTER(object, WORD)
#define LENGTH_OF(string) FIELD(size_t, string, 2 * WORD)

#define MAX_DEPTH 2048
/* So many of a stack's frames are kept, and of those inside the user's own code. */
#define MAX_KEPT 96
#define MAX_KEPT_IN_LIBRARIES 64
/* A program may compile code without end. */
#define MAX_KNOWN_CODE 32768
/* From this `owner` on, a frame only marks where native code has entered the interpreter. */
#define ENTRY_FRAME 3

/* A frame that runs code. `imported` is the module's name if it is the frame through which each import goes. */
struct frame {
  const char *code, *imported;
  int offset;
};

/* ---- strings */

static bool is_string(const char *object) { return object && TYPE_OF(object) == dp_python.string_type; }

enum { KIND_SHIFT = 2, IS_COMPACT = 32, IS_ASCII = 64 };
static unsigned state_of(const char *string) { return FIELD(uint8_t, string, 4 * WORD); }

static char *put_utf8(char *at, uint32_t letter) {
  /* Python keeps a byte of a file's name that is no UTF-8 as a lone surrogate. */
  unsigned more = letter < 0x80 || letter - 0xdc80 < 0x80 ? 0 : letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
  *at++ = (char)(more ? 0xff80 >> more | letter >> 6 * more : letter);
  while (more--) *at++ = (char)(0x80 | (letter >> 6 * more & 63));
  return at;
}

/* Returns a string as UTF-8, up to the first `stop`. It is valid until the next call. Needs the session lock. */
static const char *text_of(const char *string, uint32_t stop) {
  static char text[DP_PATH_MAX];
  if (!is_string(string) || !(state_of(string) & IS_COMPACT)) return "?";
  unsigned width = state_of(string) >> KIND_SHIFT & 7;
  const char *letters = string + (state_of(string) & IS_ASCII ? dp_python.layout->ascii : dp_python.layout->compact);
  char *at = text;
  for (size_t i = 0; i < LENGTH_OF(string) && at < text + sizeof text - 5; i++) {
    uint32_t letter = width == 1   ? FIELD(uint8_t, letters, i)
                      : width == 2 ? FIELD(uint16_t, letters, 2 * i)
                                   : FIELD(uint32_t, letters, 4 * i);
    if (letter == stop) break;
    at = put_utf8(at, letter);
  }
  *at = 0;
  return text;
}

static inline uint64_t mix(uint64_t hash, uint64_t word) {
  return (hash << 9 | hash >> 55) + word * 0x9e3779b97f4a7c15u;
}

/* Returns a hash of a string's length and its end. The last 16 bytes of a shorter one are its header's. */
static uint64_t hash_of_end(const char *string) {
  uint64_t end[2] = {0, 0};
  if (!is_string(string)) return 0;
  if (state_of(string) & IS_COMPACT)
    __builtin_memcpy(end, string + dp_python.layout->ascii + LENGTH_OF(string) - sizeof end, sizeof end);
  return mix(mix(LENGTH_OF(string), end[0]), end[1]);
}

/* ---- frames */

/* Returns what tells a code object from another that lay at its address. A module's own is freed once it has run, and
 * the name of its file may go with it. */
static inline uint64_t identity_of(const char *code) {
  const struct dp_python_layout *layout = dp_python.layout;
  int first_line = FIELD(int, code, layout->first_line);
  uint64_t identity = mix(mix((uintptr_t)code, FIELD(uintptr_t, code, layout->name) + (unsigned)first_line),
                          FIELD(uintptr_t, code, layout->file) + 31 * FIELD(uintptr_t, code, layout->line_table));
  return first_line == 1 ? mix(identity, hash_of_end(POINTER(code, layout->file))) : identity;
}

static inline bool starts_imports(const char *code) {
  static const char name[] = "_find_and_load";
  const char *own = POINTER(code, dp_python.layout->name);
  if (LENGTH_OF(own) != sizeof name - 1) return false;
  return state_of(own) & IS_COMPACT && dp_same(own + dp_python.layout->ascii, name);
}

/* Reads the frame at `at`. Returns false if it runs no code. */
static inline bool read_frame(const char *at, struct frame *frame) {
  const struct dp_python_layout *layout = dp_python.layout;
  if (layout->owner && at[layout->owner] >= ENTRY_FRAME) return false;
  const char *code = frame->code = REFERENCE(at, layout->code);
  if (!code || TYPE_OF(code) != dp_python.code_type) return false;
  if (dp_python.minor_version >= 11)
    frame->offset = (int)(POINTER(at, layout->instruction) - code - layout->code_size);
  else
    frame->offset = FIELD(int, at, layout->instruction) * (dp_python.minor_version == 10 ? 2 : 1);
  const char *first_local = starts_imports(code) ? REFERENCE(at, layout->locals) : NULL;
  frame->imported = is_string(first_local) ? first_local : NULL;
  return true;
}

#define FOR_EACH_FRAME(at, depth, first) \
  for (at = first, depth = 0; at && depth < MAX_DEPTH; at = POINTER(at, dp_python.layout->previous), depth++)

/* Reads a pointer in a thread's state. An interpreter that shuts down frees the states of threads that still run. */
static const char *read_in_state(const char *state, size_t offset) {
  const char *pointer = __atomic_load_n(&POINTER(state, offset), __ATOMIC_ACQUIRE);
  return dp_python.is_finalizing() ? NULL : pointer;
}

bool dp_python_read_stack(struct dp_python_stack *stack) {
  const struct dp_python_layout *layout = dp_python.layout;
  const char *state = dp_python.is_finalizing() ? NULL : dp_python.thread_state();
  const char *c_frame = state && layout->thread_c_frame ? read_in_state(state, layout->thread_c_frame) : NULL;
  const char *holder = layout->thread_frame ? state : c_frame, *at;
  if (!holder || !(at = read_in_state(holder, layout->thread_frame + layout->c_frame_frame))) return false;
  *stack = (struct dp_python_stack){at, 0, c_frame ? (uintptr_t)c_frame : UINTPTR_MAX, false};
  unsigned depth;
  FOR_EACH_FRAME(at, depth, stack->frame) {
    struct frame frame;
    if (read_frame(at, &frame)) {
      stack->hash = mix(stack->hash, identity_of(frame.code) + (unsigned)frame.offset);
      if (frame.imported) stack->hash = mix(stack->hash, (uintptr_t)frame.imported + hash_of_end(frame.imported));
      stack->is_importing |= frame.imported != NULL;
    } else if (stack->native_end == UINTPTR_MAX && layout->owner) {
      stack->native_end = (uintptr_t)at;
    }
  }
  return stack->hash != 0;
}

/* ---- the profile */

/* By a code object's identity, what is known of it. By the hash of a name, its unit. */
static struct dp_lookup known;
enum origin { OWN_CODE = 1, LIBRARY, IMPORT_SYSTEM };
union code_facts {
  /* `package` is a hash of the installed package that it lies in, or 0. `unit` is that of its name, once it has one. */
  struct {
    uint32_t unit;
    uint16_t package;
    uint8_t origin;
  };
  uint64_t bits;
};

bool dp_python_frames_start(void) { return dp_lookup_start(&known); }

static void remember(uint64_t key, uint64_t value) {
  if (known.used > MAX_KNOWN_CODE) dp_lookup_clear(&known);
  dp_lookup_put(&known, key | (uint64_t)1 << 63, value);
}

static uint64_t recalled(uint64_t key) { return dp_lookup_get(known.table, key | (uint64_t)1 << 63); }

static uint64_t key_of(const char *code) { return identity_of(code) ^ identity_of(code) >> 32; }

static uint16_t package_of(const char *file) {
  uint16_t hash = 0;
  for (const char *name; *file; file++)
    if ((name = dp_after(file, "-packages/")))
      for (hash = 1; *name && *name != '/' && *name != '.'; name++) hash = (uint16_t)(hash * 31 + 2 * *name);
  return hash;
}

/* devprof/analysis/stacks/python_code.py tells the user's own code in the same way. It also knows whether a script in
 * a folder of commands is the user's; here that only keeps more frames. */
static union code_facts facts_of(const char *code) {
  union code_facts facts = {.bits = recalled(key_of(code))};
  if (facts.bits) return facts;
  const char *file = text_of(POINTER(code, dp_python.layout->file), 0);
  int first_line = FIELD(int, code, dp_python.layout->first_line);
  facts.package = package_of(file);
  facts.origin = OWN_CODE;
  if (*file == '<' || facts.package || dp_contains(file, "/lib/python3") || dp_contains(file, "/lib64/python3"))
    facts.origin = dp_after(file, "<frozen importlib._bootstrap") ? IMPORT_SYSTEM : LIBRARY;
  if (first_line == 1 && dp_contains(file, "/bin/") && !dp_contains(file, ".py")) facts.origin = LIBRARY;
  /* Python makes some frames of its own, which have no lines. */
  if (first_line <= 0) facts.origin = IMPORT_SYSTEM;
  remember(key_of(code), facts.bits);
  return facts;
}

/* Returns the unit of a name in the profile, or 0 if there is no room. */
static uint32_t unit_of_name(const char *text, uint32_t file) {
  uint64_t key = file;
  for (const char *letter = text; *letter; letter++) key = mix(key, (uint8_t)*letter);
  uint32_t unit = (uint32_t)recalled(key ^= key >> 32);
  if (!unit && (unit = dp_profile_add_name(text, file))) remember(key, unit);
  return unit;
}

/* Returns a frame as the address of a node, or 0 if there is no room. */
static uint64_t function_and_line(const struct frame *frame) {
  const struct dp_python_layout *layout = dp_python.layout;
  union code_facts facts = facts_of(frame->code);
  if (!facts.unit) {
    uint32_t file = unit_of_name(text_of(POINTER(frame->code, layout->file), 0), 0);
    if (!file || !(facts.unit = unit_of_name(text_of(POINTER(frame->code, layout->name), 0), file))) return 0;
    remember(key_of(frame->code), facts.bits);
  }
  int line = dp_python.line_at(frame->code, frame->offset);
  return dp_named_address(facts.unit, (unsigned)(line > 0 ? line : FIELD(int, frame->code, layout->first_line)));
}

/* The depth of the innermost frame of the user's own code, and that just outside the outermost import within it. Each
 * is 0 if there is none. */
struct depths {
  unsigned own, outside_imports;
};

/* In a program that is itself installed, the outermost package stands for the user's own code. `application` is that
 * package, or 0 while it is not known. */
static struct depths depths_in(const struct dp_python_stack *stack, uint16_t application) {
  struct depths depths = {0, 0};
  struct frame frame;
  const char *at;
  unsigned depth;
  uint16_t outermost = 0;
  FOR_EACH_FRAME(at, depth, stack->frame) {
    if (!read_frame(at, &frame)) continue;
    union code_facts facts = facts_of(frame.code);
    if (facts.origin == OWN_CODE || (application && facts.package == application))
      return (struct depths){depth, depths.outside_imports};
    if (facts.package) outermost = facts.package;
    if (frame.imported) depths.outside_imports = depth + 1;
  }
  return outermost && !application ? depths_in(stack, outermost) : depths;
}

uint32_t dp_python_add_frames(const struct dp_python_stack *stack, enum dp_python_detail detail) {
  static uint64_t kept[MAX_KEPT];
  struct depths depths = depths_in(stack, 0);
  /* Inside this depth, so many frames are kept, and after those only the packages that are being imported. */
  unsigned inside = depths.own, room = detail == DP_NONE_IN_LIBRARIES ? 0 : MAX_KEPT_IN_LIBRARIES, count = 0, depth;
  if (detail != DP_ALL_FRAMES && depths.outside_imports && (room || !depths.own)) {
    inside = depths.outside_imports;
    room = 0;
  }
  const char *at;
  FOR_EACH_FRAME(at, depth, stack->frame) {
    struct frame frame;
    if (!read_frame(at, &frame)) continue;
    if (count == MAX_KEPT) break;
    bool is_left_out = depth < inside && count >= room;
    if (frame.imported) {
      kept[count] = dp_named_address(unit_of_name(text_of(frame.imported, is_left_out ? '.' : 0), 0), 0);
      if (count && kept[count] == kept[count - 1]) continue;
    } else if (is_left_out || facts_of(frame.code).origin == IMPORT_SYSTEM) {
      continue;
    } else {
      kept[count] = function_and_line(&frame);
    }
    if (!kept[count++]) return 0;
  }
  uint32_t unit = dp_profile_root(count && at ? (uintptr_t)kept[count - 1] : 0);
  while (count--) unit = dp_profile_child(unit, DP_PYTHON_FRAME, kept[count]);
  return unit;
}

#endif
