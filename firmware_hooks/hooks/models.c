/* Tells which model an allocation is for, in a program that has opened model files.
 *
 * A thread works for the model whose file it opened last, until there is evidence of another. At a large allocation the
 * evidence is in the registers that its callers have saved: an engine that works on a model holds pointers into that
 * model's file, and to the blocks that it allocated for it. That is so in any language, and however it is linked. */
#include "../arch/kernel_stat.h"

#include "unwind.h"

#ifdef DP_PRELOAD

#define MAX_MODELS 63
#define LARGE_BYTES (64u << 10)
/* A copy of a file may have a header or a terminator. */
#define MOST_ADDED_TO_COPY 64
/* An engine's lasting objects are larger than this. Each call makes many that are smaller. */
#define LEAST_VOTER_BYTES 128
#define LEAST_VOTES 2
#define VOTES_OF_A_COPY 4
#define MAX_VOTERS 64

/* Numbered from 1. `copy` is where the file was last mapped, or read to. */
static struct model {
  const char *path;
  size_t size;
  uintptr_t copy;
  bool is_mapped;
  /* Of its path in the profile. */
  uint32_t unit;
} models[MAX_MODELS + 1];
unsigned dp_model_count;

/* The blocks that came last. They belong to the call that is under way, whose model may not be known yet. */
static uintptr_t young[256];
static uint8_t next_young;

#define FOR_EACH_MODEL(model) for (struct model *model = models + 1; model <= models + dp_model_count; model++)

/* ---- files */

static bool is_model_file(const char *path) {
  static const char suffixes[][8] = {".tflite", ".lite", ".onnx", ".ort"};
  size_t length = dp_length(path);
  for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; i++)
    if (length > dp_length(suffixes[i]) && dp_same(path + length - dp_length(suffixes[i]), suffixes[i])) return true;
  return false;
}

/* Returns a model's number, or 0 if there are too many. Needs the session lock. */
static unsigned number_of(const char *path, size_t size) {
  static char paths[8192];
  static size_t used;
  FOR_EACH_MODEL(model)
    if (model->size == size && dp_same(model->path, path)) return (unsigned)(model - models);
  if (dp_model_count == MAX_MODELS || dp_length(path) >= dp_min(sizeof paths - used, DP_PATH_MAX)) return 0;
  dp_append(paths + used, sizeof paths - used, path);
  models[dp_model_count + 1] = (struct model){.path = paths + used, .size = size};
  used += dp_length(path) + 1;
  return __atomic_add_fetch(&dp_model_count, 1, __ATOMIC_RELEASE);
}

static void note_open(long folder, const char *path) {
  kernel_status status;
  if (dp_session.state != DP_ACTIVE || !is_model_file(path)) return;
  if (DP_SYS(newfstatat, folder, path, &status, 0) || !status.st_size || !dp_enter()) return;
  unsigned number = number_of(path, (size_t)status.st_size);
  dp_session_unlock();
  /* An engine makes a session before it opens the session's file. */
  for (size_t i = 0; number != dp_thread.model && i < sizeof young / sizeof *young; i++)
    if (young[i]) dp_blocks_forget_model(young[i]);
  dp_thread.model = (uint8_t)number;
  dp_thread.busy = false;
}

/* Arguments pass through as words. The calls are looked up beforehand: a signal handler may call them and not dlsym. */
typedef long call(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
#define OPENS(X) X(open) X(open64) X(__open_2) X(__open64_2)
#define FOPENS(X) X(fopen) X(fopen64)
#define OPENATS(X) X(openat) X(openat64)
#define NUMBER(name) CALL_##name,
#define NAME(name) #name,
enum { OPENS(NUMBER) FOPENS(NUMBER) OPENATS(NUMBER) CALLS };
static const char names[CALLS][12] = {OPENS(NAME) FOPENS(NAME) OPENATS(NAME)};
static void *calls[CALLS];

/* Returns the hidden call. Where a C library lacks the form with 64 in its name, the plain one before it does that. */
static call *next(int which) {
  return (call *)(dp_next_cached(&calls[which], names[which]) ?: dp_next_cached(&calls[which & ~1], names[which & ~1]));
}

__attribute__((constructor(101))) static void find_calls(void) {
  for (int which = 0; which < CALLS; which++) next(which);
}

static long opened(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, int which) {
  long result = next(which)(a, b, c, d);
  if (which >= CALL_openat) {
    if ((int)result >= 0 && !(c & O_ACCMODE)) note_open((int)a, (const char *)b);
  } else if (which >= CALL_fopen ? result && *(const char *)b == 'r' : (int)result >= 0 && !(b & O_ACCMODE)) {
    note_open(AT_FDCWD, (const char *)a);
  }
  return result;
}

#define HOOK(name)                                                                                \
  DP_EXPORT long dp_hook_##name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) __asm__(#name); \
  long dp_hook_##name(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) { return opened(a, b, c, d, CALL_##name); }
OPENS(HOOK)
FOPENS(HOOK)
OPENATS(HOOK)

/* ---- evidence */

struct ballot {
  uintptr_t voters[MAX_VOTERS];
  unsigned count;
  uint16_t votes[MAX_MODELS + 1];
};

static bool is_among(uintptr_t word, const uintptr_t *words, size_t count) {
  while (count--)
    if (words[count] == word) return true;
  return false;
}

static bool is_copy_size(const struct model *model, size_t size) {
  return size >= LARGE_BYTES && size - model->size <= MOST_ADDED_TO_COPY;
}

static bool points_into_copy(const struct model *model, uintptr_t word) {
  struct dp_block block;
  if (!model->copy || word - model->copy >= model->size) return false;
  return model->is_mapped || (dp_blocks_find(model->copy, &block) && is_copy_size(model, block.size));
}

static void vote(uintptr_t word, void *context) {
  struct ballot *ballot = context;
  struct dp_block block;
  if (ballot->count == MAX_VOTERS || is_among(word, ballot->voters, ballot->count)) return;
  FOR_EACH_MODEL(model) {
    if (!points_into_copy(model, word)) continue;
    ballot->voters[ballot->count++] = word;
    ballot->votes[model - models] += VOTES_OF_A_COPY;
    return;
  }
  if (word % 8 || !dp_blocks_find(word, &block) || block.sampled || !block.number) return;
  if (is_among(word, young, sizeof young / sizeof *young)) return;
  ballot->voters[ballot->count++] = word;
  ballot->votes[block.number]++;
}

/* Returns the model that the callers work on. Without a clear sign of another, that is the `present` one. */
static unsigned model_of_callers(unsigned present) {
  struct ballot ballot = {.count = 0};
  dp_each_saved_register(vote, &ballot);
  unsigned best = present;
  for (unsigned number = 1; number <= dp_model_count; number++)
    if (ballot.votes[number] > ballot.votes[best]) best = number;
  return ballot.votes[best] >= LEAST_VOTES + ballot.votes[present] ? best : present;
}

unsigned dp_model_for(size_t size, enum dp_kind kind) {
  if (kind == DP_PYTHON_OBJECTS) return 0;
  if (dp_model_count == 1) dp_thread.model = 1;
  struct model *own = &models[dp_thread.model];
  if (dp_thread.model && (kind == DP_FILE_MAPPING ? size == own->size : is_copy_size(own, size)))
    return dp_thread.model | DP_WHOLE_FILE;
  if (size >= LARGE_BYTES && dp_model_count > 1) dp_thread.model = (uint8_t)model_of_callers(dp_thread.model);
  return dp_thread.model | (dp_thread.model && is_copy_size(&models[dp_thread.model], size) ? DP_WHOLE_FILE : 0);
}

unsigned dp_models_note(uintptr_t address, size_t size, bool is_mapped) {
  struct model *own = &models[dp_thread.model];
  if (dp_thread.model && (is_mapped ? size == own->size : is_copy_size(own, size))) {
    own->copy = address;
    own->is_mapped = is_mapped;
  }
  if (size < LARGE_BYTES) young[next_young++] = address;
  return size < LEAST_VOTER_BYTES ? 0 : dp_thread.model;
}

void dp_models_note_unmapped(uintptr_t start, uintptr_t end) {
  FOR_EACH_MODEL(model)
    if (model->copy - start < end - start) model->copy = 0;
}

/* ---- the profile */

uint32_t dp_models_add_frame(uint32_t parent, unsigned tie) {
  struct model *model = &models[tie & ~DP_WHOLE_FILE];
  if (!model->unit) model->unit = dp_profile_add_name(model->path, 0);
  if (!model->unit) return parent;
  return dp_profile_child(parent, DP_MODEL_FRAME, dp_named_address(model->unit, (tie & DP_WHOLE_FILE) != 0));
}

void dp_models_reset(void) {
  FOR_EACH_MODEL(model) model->unit = 0;
}

#endif
