/* The callers above an allocation, for the leak test alone: the direct caller of a container's
 * allocation lies in a system header. Each distinct stack is written once, and its number then stands
 * for the site of its blocks. */
#include "hooks.h"

/* A preloaded library repeats nothing, and cannot count on the unwinder's being there. */
#ifndef DP_PRELOAD

#include <unwind.h>

#define DEPTH 8
/* No code lies at an address this low, so a number is never taken for one. */
#define MOST_STACKS 4095

struct stack {
  uintptr_t frames[DEPTH], hash;
  unsigned depth;
};
static struct dp_region stacks;
static size_t stack_count;

/* Frame 0 is given; those of the hooks, which come before it, are passed over. */
static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument) {
  struct stack *stack = argument;
  uintptr_t address = _Unwind_GetIP(context);
  if (!stack->depth && (address | 1) != (stack->frames[0] | 1)) return _URC_NO_REASON;
  if (stack->depth) stack->frames[stack->depth] = address;
  stack->hash = stack->hash * 1000003 + address;
  return ++stack->depth < DEPTH ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void write_stack(const struct stack *stack, size_t number) {
  for (unsigned i = 0; i < stack->depth; i++) {
    dp_begin(&dp_session.out, "frame");
    dp_number(&dp_session.out, "stack", number);
    dp_address(&dp_session.out, "caller", stack->frames[i]);
    dp_end(&dp_session.out);
  }
}

uintptr_t dp_stack_site(uintptr_t site) {
  struct stack stack;
  stack.frames[0] = site;
  stack.hash = stack.depth = 0;
  _Unwind_Backtrace(add_frame, &stack);
  if (stack.depth < 2) return site;
  dp_session_lock();
  size_t i = 0;
  for (const struct stack *known = stacks.base; i < stack_count; i++)
    if (known[i].hash == stack.hash && known[i].frames[0] == site) break;
  if (i == stack_count && i < MOST_STACKS && dp_region_reserve(&stacks, (i + 1) * sizeof stack)) {
    dp_copy((struct stack *)stacks.base + stack_count++, &stack, sizeof stack);
    write_stack(&stack, i + 1);
  }
  if (i < stack_count) site = i + 1;
  dp_session_unlock();
  return site;
}

#endif
