/* What the two halves of the unwinder for 32-bit ARM share: arm_exidx.c reads tables, and arm_code.c instructions. */
#ifndef DP_ARM_UNWIND_H
#define DP_ARM_UNWIND_H

#include "../hooks/unwind.h"

/* The state of a simulated return from a function: sp is `base` plus `offset`, and so is each register's place. */
struct dp_return {
  enum dp_base base;
  long offset, r7_at, r11_at, return_at;
  /* A bit for each register that has been popped. */
  unsigned popped;
};
#define DP_LR (1u << 14)
#define DP_PC (1u << 15)

/* Simulates a pop of the registers whose bits are set. */
void dp_pop(struct dp_return *state, unsigned registers);
/* Returns the rule that a finished simulation amounts to. */
union dp_rule dp_rule_of_return(const struct dp_return *state);
/* Returns the rule for code without tables, as C is unless it was built with -funwind-tables. */
union dp_rule dp_rule_from_code(const struct dp_image *image, const struct dp_frame *frame);

#endif
