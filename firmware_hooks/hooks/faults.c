/* Records in which layer, and at which instruction, a fatal signal arrives, and then lets it do its work.
 * Runtimes act on whether a signal has a handler, so only a project, or a program that marks layers,
 * gets these, and only for the signals that it has left alone. */
#include <signal.h>
#include <ucontext.h>

#include "hooks.h"

int sigaction(int, const struct sigaction *, struct sigaction *) __attribute__((visibility("default")));

static void on_fatal_signal(int signal, siginfo_t *info, void *context) {
  static const struct sigaction by_default;
  (void)info;
  if (dp_enter()) {
    struct dp_out *out = &dp_session.out;
    const char *layer = dp_interrupt_layer();
    dp_begin(out, "fault");
    dp_number(out, "signal", (unsigned)signal);
    dp_text(out, "phase", dp_phase_name(dp_session.phase));
    if (layer) dp_text(out, "layer", layer);
    dp_address(out, "caller", DP_AS_RETURN_ADDRESS(DP_CONTEXT_PC(&((const ucontext_t *)context)->uc_mcontext)));
    dp_end(out);
    dp_mappings_write_code(out);
    dp_flush(out);
    dp_leave();
  }
  sigaction(signal, &by_default, NULL);
  DP_SYS(tkill, DP_SYS(gettid, 0), signal);
}

void dp_watch_faults(void) {
  static const unsigned char fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  static struct sigaction action, previous;
  if (action.sa_flags) return;
  action.sa_sigaction = on_fatal_signal;
  action.sa_flags = SA_SIGINFO;
  for (size_t i = 0; i < sizeof fatal; i++)
    if (!sigaction(fatal[i], NULL, &previous) && previous.sa_handler == SIG_DFL) sigaction(fatal[i], &action, NULL);
}
