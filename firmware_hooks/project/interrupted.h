/* What a thread was doing when it faulted, from the context that its signal handler is given. */
#ifndef DP_INTERRUPTED_H
#define DP_INTERRUPTED_H

#include <ucontext.h>

#include "../hooks/unwind.h"

#define DP_MAX_INTERRUPTED_CALLS (DP_MAX_FRAMES + 1)

/* Returns whether the access that faulted was a read or a write. */
enum dp_access dp_interrupted_access(const ucontext_t *context);

/* Fills in return addresses, innermost first, and returns their number. The first stands for the instruction itself.
 * For busy callers that do not hold the session lock. */
unsigned dp_interrupted_calls(const ucontext_t *context, uintptr_t calls[DP_MAX_INTERRUPTED_CALLS]);

#endif
