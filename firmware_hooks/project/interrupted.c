/* See interrupted.h. The walk is the hooks' own, but its first frame is not at a call: the return address may still
 * be in the link register. */
#include "interrupted.h"

enum dp_access dp_interrupted_access(const ucontext_t *context) { return DP_CONTEXT_ACCESS(&context->uc_mcontext); }

unsigned dp_interrupted_calls(const ucontext_t *context, uintptr_t calls[DP_MAX_INTERRUPTED_CALLS]) {
  const mcontext_t *registers = &context->uc_mcontext;
  struct dp_frame frame = DP_CONTEXT_FRAME(registers);
  unsigned count = dp_walk(frame, calls);
#if DP_HAS_LINK_REGISTER
  count = dp_add_link_register(frame, DP_CONTEXT_LINK_REGISTER(registers), calls, count);
#endif
  calls[0] = DP_AS_RETURN_ADDRESS(DP_CONTEXT_PC(registers));
  return count;
}
