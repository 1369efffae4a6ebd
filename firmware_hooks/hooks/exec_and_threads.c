/* Two more ways in which memory goes without a call of free or munmap: exec, and the end of a thread. */
#include <stdarg.h>

#include "../common/reading_requests.h"
#include "hooks.h"

#ifdef DP_PRELOAD

#define WORDS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e
#define PASS a, b, c, d, e
typedef int call(WORDS);

#define HOOK(name, ...)                                     \
  DP_EXPORT int dp_hook_##name(__VA_ARGS__) __asm__(#name); \
  int dp_hook_##name(__VA_ARGS__)

/* ---- exec. The C library's forms do not go through each other's symbols, so each has a hook. */

static int replace_image(WORDS, call *next) {
  bool noted = dp_is_own_process() && dp_enter();
  if (noted) {
    /* The snapshot of a fork would only be dropped. */
    uint64_t least = dp_session.peak.least;
    if (dp_session.peak.profile->is_fork) dp_session.peak.least = UINT64_MAX;
    dp_take_last_reading();
    dp_session.peak.least = least;
    dp_slot_set_flags(DP_REPLACED);
    dp_leave();
  }
  if (!noted) dp_wake_monitor(dp_slot_table()); /* a child of vfork, whose new image may have no hooks */
  dp_ask_to_be_traced(dp_slot_table());
  int result = next(PASS);
  if (noted) dp_session.peak.slot->flags &= ~(unsigned)DP_REPLACED;
  return result;
}

/* The forms of exec are looked up beforehand: a vfork child, or the child of a threaded program, may not call dlsym. */
enum { EXECVE, EXECV, EXECVP, EXECVPE, FEXECVE, EXECVEAT, FORMS };
static const char form_names[FORMS][9] = {"execve", "execv", "execvp", "execvpe", "fexecve", "execveat"};
static void *forms[FORMS];

static call *form(int which) { return (call *)dp_next_cached(&forms[which], form_names[which]); }

__attribute__((constructor(101))) static void find_forms(void) {
  for (int which = 0; which < FORMS; which++) form(which);
}

HOOK(execve, WORDS) { return replace_image(PASS, form(EXECVE)); }
HOOK(execv, WORDS) { return replace_image(PASS, form(EXECV)); }
HOOK(execvp, WORDS) { return replace_image(PASS, form(EXECVP)); }
HOOK(execvpe, WORDS) { return replace_image(PASS, form(EXECVPE)); }
HOOK(fexecve, WORDS) { return replace_image(PASS, form(FEXECVE)); }
HOOK(execveat, WORDS) { return replace_image(PASS, form(EXECVEAT)); }

/* Calls exec with a list of arguments. For execle, the environment follows the NULL that ends the arguments. */
static int replace_with_list(const char *path, const char *first, va_list rest, int which) {
  va_list counting;
  size_t count = 1;
  va_copy(counting, rest);
  for (const char *word = first; word; word = va_arg(counting, const char *)) count++;
  va_end(counting);
  const char *words[count];
  words[0] = first;
  for (size_t i = 1; i < count; i++) words[i] = va_arg(rest, const char *);
  uintptr_t environment = which == EXECVE ? va_arg(rest, uintptr_t) : 0;
  return replace_image((uintptr_t)path, (uintptr_t)words, environment, 0, 0, form(which));
}

#define LIST_HOOK(name, which)                                \
  HOOK(name, const char *path, const char *first, ...) {      \
    va_list rest;                                             \
    va_start(rest, first);                                    \
    int result = replace_with_list(path, first, rest, which); \
    va_end(rest);                                             \
    return result;                                            \
  }
LIST_HOOK(execl, EXECV)
LIST_HOOK(execlp, EXECVP)
LIST_HOOK(execle, EXECVE)

/* ---- threads. The C library gives a thread's stack back by itself, with system calls of its own. */

struct start {
  void *(*routine)(void *);
  void *argument;
};
/* A thread that finds no free place here starts without being watched. */
static struct start starts[32];

static void *run_thread(void *place) {
  struct start start = *(struct start *)place;
  __atomic_store_n(&((struct start *)place)->routine, NULL, __ATOMIC_RELEASE);
  void *result = start.routine(start.argument);
  dp_before_release(DP_ANY_AMOUNT);
  return result;
}

static call *thread_call(void *next, const char *name) {
  return (call *)(next ? next : dp_symbol_in("libpthread.so.0", name));
}

/* Starts a thread. The C library maps its stack with a system call of its own, which the hooks may be in the way of. */
static int create_thread(WORDS) {
  call *next = thread_call(DP_NEXT("pthread_create"), "pthread_create");
  int error = next(PASS);
  if (error != EAGAIN || dp_errno() != ENOMEM || !dp_counting()) return error;
  DP_RETRY(dp_session.peak.page_size, error = next(PASS));
  dp_thread.busy = false;
  return error;
}

HOOK(pthread_create, uintptr_t thread, uintptr_t attributes, void *(*routine)(void *), void *argument) {
  for (struct start *place = starts; place < starts + sizeof starts / sizeof *starts; place++) {
    void *(*unclaimed)(void *) = NULL;
    if (!__atomic_compare_exchange_n(&place->routine, &unclaimed, routine, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
      continue;
    place->argument = argument;
    int error = create_thread(thread, attributes, (uintptr_t)run_thread, (uintptr_t)place, 0);
    if (error) __atomic_store_n(&place->routine, NULL, __ATOMIC_RELEASE);
    return error;
  }
  return create_thread(thread, attributes, (uintptr_t)routine, (uintptr_t)argument, 0);
}

HOOK(pthread_exit, WORDS) {
  dp_before_release(DP_ANY_AMOUNT);
  return thread_call(DP_NEXT("pthread_exit"), "pthread_exit")(PASS);
}

#endif
