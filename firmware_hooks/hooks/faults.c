/* Records that a process is dying of a fault, and where, and then lets the signal do its work.
 *
 * Its parent may never ask how it ended, and what it holds outside RSS can be read only while it lives. The handlers
 * stand in for the default action alone. Runtimes act on whether a signal has a handler, so the preloaded hooks show
 * the program the default in their place. Hooks that are linked in cannot, so with those the first process gets the
 * handlers only if it marks layers. */
#include "faults.h"

#include <signal.h>
#include <ucontext.h>

#define IMPORTED __attribute__((visibility("default")))

/* Room for any C library's struct sigaction, since a job may have processes of several. Each has the handler first. */
struct any_action {
  void *handler;
  long rest[39];
};
typedef int sigaction_call(int, const void *, void *);

#ifdef DP_PRELOAD
static sigaction_call *real_sigaction_call(void) { return (sigaction_call *)DP_NEXT("sigaction"); }
#define real_sigaction real_sigaction_call()
#else
int sigaction(int, const struct sigaction *, struct sigaction *) IMPORTED;
#define real_sigaction(signal, action, old) sigaction(signal, (const void *)(action), (void *)(old))
#endif

static bool watching;
/* Empty if the job is not followed. */
static char endings_path[DP_PATH_MAX];

const char *dp_endings_path(void) { return endings_path; }

void dp_note_ending(const struct dp_ending *ending) {
  if (*endings_path) dp_ending_write(endings_path, ending);
}

/* Finds the file and the offset of an instruction. The path is valid until lines are read again. */
static void locate(uintptr_t instruction, struct dp_ending *ending) {
  dp_lines_open(dp_proc_path(0, "maps"));
  for (const char *line; (line = dp_lines_next());) {
    uint64_t start = dp_parse(&line, 16);
    line++;
    if (instruction < start || instruction >= dp_parse(&line, 16)) continue;
    line += 5;
    ending->offset = dp_parse(&line, 16) + instruction - start;
    while (*line && *line != '/') line++;
    if (*line) ending->path = line;
    return dp_lines_close();
  }
}

/* Records the phase and the layer of the first process's fault. */
static void write_fault(int signal, uintptr_t instruction) {
  if (!dp_is_own_process() || !dp_enter()) return;
  struct dp_out *out = &dp_session.out;
  const char *layer = dp_interrupt_layer();
  dp_begin(out, "fault");
  dp_number(out, "signal", (unsigned)signal);
  dp_text(out, "phase", dp_phase_name(dp_session.phase));
  if (layer) dp_text(out, "layer", layer);
  dp_address(out, "caller", DP_AS_RETURN_ADDRESS(instruction));
  dp_end(out);
  dp_mappings_write_code(out);
  dp_flush(out);
  dp_leave();
}

static void on_fault(int signal, siginfo_t *info, void *context) {
  static const struct any_action by_default;
  uintptr_t instruction = DP_CONTEXT_PC(&((const ucontext_t *)context)->uc_mcontext);
  char command[DP_COMMAND_BYTES];
  struct dp_ending ending = {.pid = DP_SYS(getpid, 0), .status = signal, .command = command};
  command[0] = 0;
  dp_read_command(0, command);
  /* A signal that a process has sent says nothing about the instruction at which it arrives. */
  if (info->si_code > 0) locate(instruction, &ending);
  dp_note_ending(&ending);
  write_fault(signal, instruction);
  if (dp_session.state == DP_ACTIVE) dp_request_job_reading(true);
  real_sigaction(signal, &by_default, NULL);
  /* It arrives as this handler returns, so a core dump has the same registers and details as without the hooks.
   * qemu-user would take such details for a fault of its own. */
  long thread = DP_SYS(gettid, 0);
  if (dp_session.emulated || DP_SYS(rt_tgsigqueueinfo, ending.pid, thread, signal, info)) DP_SYS(tkill, thread, signal);
}

/* Takes the place of a signal's default action. */
static void watch(int signal) {
  static struct any_action action;
  struct any_action present;
  if (!watching || !dp_is_fault_signal(signal)) return;
  action.handler = on_fault;
  if (real_sigaction(signal, NULL, &present) || present.handler != SIG_DFL) return;
  real_sigaction(signal, &action, NULL);
  /* The C library has added its way to return. The kernel's own structure has the flags after the handler. */
  if (DP_SYS(rt_sigaction, signal, 0, &present, 8) || present.handler != on_fault) return;
  present.rest[0] |= SA_SIGINFO;
  DP_SYS(rt_sigaction, signal, &present, 0, 8);
}

void dp_watch_faults(void) {
  if (watching) return;
  watching = true;
  for (int signal = 1; signal < 32; signal++) watch(signal);
}

#ifdef DP_PRELOAD

DP_INTERPOSE(int, sigaction, int signal, const struct sigaction *action, struct sigaction *old) {
  int result = real_sigaction(signal, action, old);
  /* SIGKILL always has the default action. */
  if (!result && old && *(void **)old == on_fault) real_sigaction(SIGKILL, NULL, old);
  if (!result && action) watch(signal);
  return result;
}

typedef void *signal_call(int, void *);

static void *set_handler(int signal, void *handler, signal_call *next) {
  void *old = next(signal, handler);
  watch(signal);
  return old == (void *)on_fault ? (void *)SIG_DFL : old;
}

static signal_call *real_signal(void) { return (signal_call *)DP_NEXT("signal"); }

DP_INTERPOSE(void *, signal, int signal, void *handler) { return set_handler(signal, handler, real_signal()); }

#define OTHER_FORM(name)                                                 \
  DP_INTERPOSE(void *, name, int signal, void *handler) {                \
    return set_handler(signal, handler, (signal_call *)DP_NEXT(#name)); \
  }
OTHER_FORM(__sysv_signal)
OTHER_FORM(sysv_signal)
OTHER_FORM(bsd_signal)
OTHER_FORM(sigset)

static void start_watching(void) { dp_watch_faults(); }

#else

/* glibc exports the first and musl the second. */
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *) IMPORTED __attribute__((weak));
int pthread_atfork(void (*)(void), void (*)(void), void (*)(void)) IMPORTED __attribute__((weak));

static void start_watching(void) {
  const char *first = dp_getenv("DEVPROF_PID=");
  if (*first && dp_parse(&first, 10) != (uint64_t)DP_SYS(getpid, 0)) return dp_watch_faults();
  dp_thread.busy = true;
  if (__register_atfork)
    __register_atfork(NULL, NULL, dp_watch_faults, NULL);
  else if (pthread_atfork)
    pthread_atfork(NULL, NULL, dp_watch_faults);
  dp_thread.busy = false;
}

#endif

/* Runs after the session has started. */
__attribute__((constructor(102))) static void install(void) {
#ifdef DP_PRELOAD
  /* A signal handler or a child of vfork may be the first to call these, and may not call dlsym. */
  real_sigaction_call();
  real_signal();
#endif
  const char *table = dp_getenv("DEVPROF_ROSTER=");
  size_t length = dp_length(table), name_length = sizeof DP_PROCESS_TABLE_NAME - 1;
  if (length <= name_length || dp_same(dp_getenv("DEVPROF_HOOKS="), "off")) return;
  dp_append(endings_path, dp_min(sizeof endings_path, length - name_length + 1), table);
  dp_append(endings_path, sizeof endings_path, DP_ENDINGS_NAME);
  start_watching();
}
