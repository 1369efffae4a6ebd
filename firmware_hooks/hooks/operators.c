/* Stands in front of operator new and operator delete, and passes each call on to the definition that the program
 * would have used without the hooks: the C++ runtime's, another allocator's, or one of its own.
 *
 * Most operators get their block from malloc, which then counts it under the operator's caller. Those of jemalloc,
 * tcmalloc and mimalloc do not, and are counted here. The hooks are weak, so that an operator in the program wins.
 */
#include "hooks.h"

#define CALLER ((uintptr_t)__builtin_return_address(0))
#define WORDS size_t first, size_t second, size_t third
#define PASS first, second, third
typedef void *new_operator(WORDS);
typedef void delete_operator(WORDS);

/* Set once an operator has been seen to cut its blocks from a larger one of malloc's, which is counted already. */
static bool pools_on_malloc;
/* Set once a block has been counted here. Until then, every delete ends in a free that is hooked. */
static bool bypasses_malloc;

/* Calls the next operator new, and counts its block unless malloc has. The thread is not busy meanwhile: the operator
 * may throw, and nothing here would see that. */
static __attribute__((noinline)) void *call_new(WORDS, new_operator *next, uintptr_t site, enum dp_kind kind) {
  struct dp_new_call *call = &dp_thread.new_call;
  /* One form of the operator calls another. */
  bool nested = call->site && call->size == first && !call->block_start;
  if (nested || !dp_counting()) return next(PASS);
  dp_thread.busy = false;
  *call = (struct dp_new_call){.site = site, .size = first, .kind = kind};
  void *address = next(PASS);
  if (!call->site) return address; /* malloc has counted it */
  call->site = 0;
  if ((uintptr_t)address - call->block_start < call->block_end - call->block_start) pools_on_malloc = true;
  if (pools_on_malloc || !dp_counting()) return address;
  if (address && !bypasses_malloc) bypasses_malloc = true;
  return dp_count(address, first, site, kind);
}

#define DECLARE(type, symbol) \
  DP_EXPORT __attribute__((weak)) type dp_##symbol(WORDS) __asm__(DP_SYMBOL(symbol))

#ifdef DP_STATIC

/* Every delete ends in free, which is wrapped. */
#define NEW_HOOK(symbol, kind, stand_in) \
  DECLARE(void *, symbol);              \
  void *__real_##symbol(WORDS);         \
  void *dp_##symbol(WORDS) { return call_new(PASS, __real_##symbol, CALLER, kind); }
#define DELETE_HOOK(symbol, stand_in)
#define STAND_INS(size_code)

#else

static __attribute__((noinline)) void call_delete(WORDS, delete_operator *next) {
  if (bypasses_malloc && dp_counting()) {
    struct dp_block block;
    dp_forget((void *)first, &block);
    dp_thread.busy = false;
  }
  next(PASS);
}

/* There is no next definition where the C++ runtime is linked statically, or has been opened privately. */
#define NEW_HOOK(symbol, kind, stand_in)                              \
  DECLARE(void *, symbol);                                            \
  void *dp_##symbol(WORDS) {                                          \
    new_operator *next = (new_operator *)DP_NEXT(#symbol);            \
    return call_new(PASS, next ? next : stand_in, CALLER, kind);      \
  }
#define DELETE_HOOK(symbol, stand_in)                                 \
  DECLARE(void, symbol);                                              \
  void dp_##symbol(WORDS) {                                           \
    delete_operator *next = (delete_operator *)DP_NEXT(#symbol);      \
    call_delete(PASS, next ? next : stand_in);                        \
  }

#define IMPORTED __attribute__((visibility("default")))
void *malloc(size_t size) IMPORTED;
void *aligned_alloc(size_t alignment, size_t size) IMPORTED;
void free(void *address) IMPORTED;

static void by_free(WORDS) { (void)second, (void)third, free((void *)first); }

static void *by_malloc_or_null(WORDS) { return (void)second, (void)third, malloc(first ? first : 1); }

/* On failure the runtime's own operator takes over: it runs the new-handler and throws. */
#define STAND_INS(size_code)                                                                                   \
  static void *by_malloc(WORDS) {                                                                              \
    void *address = by_malloc_or_null(PASS);                                                                   \
    return address ? address : ((new_operator *)dp_symbol_in("libstdc++.so.6", "_Znw" #size_code))(PASS);      \
  }                                                                                                            \
  static void *by_aligned_alloc(WORDS) {                                                                       \
    void *address = first < SIZE_MAX / 2 ? aligned_alloc(second, (first + second - 1) & ~(second - 1)) : NULL; \
    if (address) return address;                                                                               \
    return ((new_operator *)dp_symbol_in("libstdc++.so.6", "_Znw" #size_code "St11align_val_t"))(PASS);        \
  }

#endif

/* As in the standard, the array and sized forms stand on the plain ones, which the program may have replaced. */
#define OPERATORS(size_code)                                                             \
  STAND_INS(size_code)                                                                   \
  NEW_HOOK(_Znw##size_code, DP_NEW, by_malloc)                                           \
  NEW_HOOK(_Zna##size_code, DP_NEW_ARRAY, dp__Znw##size_code)                            \
  NEW_HOOK(_Znw##size_code##RKSt9nothrow_t, DP_NEW, by_malloc_or_null)                   \
  NEW_HOOK(_Zna##size_code##RKSt9nothrow_t, DP_NEW_ARRAY, by_malloc_or_null)             \
  NEW_HOOK(_Znw##size_code##St11align_val_t, DP_NEW, by_aligned_alloc)                   \
  NEW_HOOK(_Zna##size_code##St11align_val_t, DP_NEW_ARRAY, dp__Znw##size_code##St11align_val_t) \
  DELETE_HOOK(_ZdlPv, by_free)                                                           \
  DELETE_HOOK(_ZdaPv, dp__ZdlPv)                                                         \
  DELETE_HOOK(_ZdlPv##size_code, dp__ZdlPv)                                              \
  DELETE_HOOK(_ZdaPv##size_code, dp__ZdaPv)                                              \
  DELETE_HOOK(_ZdlPvRKSt9nothrow_t, dp__ZdlPv)                                           \
  DELETE_HOOK(_ZdaPvRKSt9nothrow_t, dp__ZdaPv)                                           \
  DELETE_HOOK(_ZdlPvSt11align_val_t, by_free)                                            \
  DELETE_HOOK(_ZdaPvSt11align_val_t, dp__ZdlPvSt11align_val_t)                           \
  DELETE_HOOK(_ZdlPv##size_code##St11align_val_t, by_free)                               \
  DELETE_HOOK(_ZdaPv##size_code##St11align_val_t, by_free)

/* The extra step expands the argument before it is pasted. */
#define DEFINE_OPERATORS(size_code) OPERATORS(size_code)
DEFINE_OPERATORS(DP_MANGLED_SIZE_T)
