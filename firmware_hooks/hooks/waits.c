/* Records how each child has ended, as its parent takes the status. The child may have had no hooks, or no chance to
 * run their handler: its stack may be used up, or a handler of its own may have come first. The signals with which the
 * job ends its own processes are recorded too, so that the kernel is not blamed for them. */
#include "../common/reading_requests.h"
#include "faults.h"

#ifdef DP_PRELOAD

#include <signal.h>

/* All of them take their arguments as words. With 64-bit times, a 32-bit C library has a wait4 of another name. */
typedef int wait_call(uintptr_t, uintptr_t, uintptr_t, uintptr_t);
enum { WAITPID, WAIT4, WAITID, KILL, WAIT4_TIME64, FORMS };
static const char form_names[FORMS][16] = {"waitpid", "wait4", "waitid", "kill", "__wait4_time64"};
static void *forms[FORMS];

static wait_call *form(int which) { return (wait_call *)dp_next_cached(&forms[which], form_names[which]); }

/* Programs wait in a handler of SIGCHLD, which may not call dlsym. A failed search would leave an error for dlerror. */
__attribute__((constructor(101))) static void find_forms(void) {
  for (int which = 0; which < WAIT4_TIME64; which++) form(which);
}

static int note_status(long pid, int status) {
  int signal = status & 0x7f;
  bool has_ended = signal != 0x7f;
  if (has_ended && (pid || signal)) dp_note_ending(&(struct dp_ending){.pid = pid, .status = status});
  return status;
}

static int wait_for(int which, int pid, int *status, int options, void *usage) {
  int own;
  if (!status) status = &own;
  int child = form(which)((uintptr_t)pid, (uintptr_t)status, (uintptr_t)options, (uintptr_t)usage);
  if (child > 0) note_status(child, *status);
  return child;
}

DP_INTERPOSE(int, wait, int *status) { return wait_for(WAITPID, -1, status, 0, NULL); }
DP_INTERPOSE(int, waitpid, int pid, int *status, int options) { return wait_for(WAITPID, pid, status, options, NULL); }
DP_INTERPOSE(int, wait3, int *status, int options, void *usage) { return wait_for(WAIT4, -1, status, options, usage); }

DP_INTERPOSE(int, wait4, int pid, int *status, int options, void *usage) {
  return wait_for(WAIT4, pid, status, options, usage);
}

#if UINTPTR_MAX == UINT32_MAX
DP_INTERPOSE(int, __wait3_time64, int *status, int options, void *usage) {
  return wait_for(WAIT4_TIME64, -1, status, options, usage);
}

DP_INTERPOSE(int, __wait4_time64, int pid, int *status, int options, void *usage) {
  return wait_for(WAIT4_TIME64, pid, status, options, usage);
}
#endif

DP_INTERPOSE(int, waitid, uintptr_t kind, uintptr_t id, siginfo_t *info, uintptr_t options) {
  siginfo_t own;
  if (!info) info = &own;
  int result = form(WAITID)(kind, id, (uintptr_t)info, options);
  if (result || !info->si_pid) return result;
  if (info->si_code == CLD_EXITED) note_status(info->si_pid, info->si_status << 8);
  if (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED) note_status(info->si_pid, info->si_status);
  return result;
}

DP_INTERPOSE(int, kill, int pid, int signal) {
  if (signal == SIGKILL || signal == SIGTERM)
    dp_note_ending(&(struct dp_ending){.pid = pid > 0 ? pid : 0, .status = signal, .sent = true});
  return form(KILL)((uintptr_t)pid, (uintptr_t)signal, 0, 0);
}

DP_INTERPOSE(void *, popen, const char *command, const char *mode) {
  dp_ask_to_be_traced(dp_slot_table());
  return ((void *(*)(const char *, const char *))DP_NEXT("popen"))(command, mode);
}

/* These two wait inside the C library, and do not tell the child's pid. */
typedef int status_call(const void *);

DP_INTERPOSE(int, pclose, const void *stream) { return note_status(0, ((status_call *)DP_NEXT("pclose"))(stream)); }

DP_INTERPOSE(int, system, const char *command) {
  dp_ask_to_be_traced(dp_slot_table());
  int status = ((status_call *)DP_NEXT("system"))(command);
  return command ? note_status(0, status) : status;
}

#endif
