/* See interrupted.h. The walk is the hooks' own, but its first frame is not at a call: the return address may still
 * be in the link register. */
#include "interrupted.h"

/* Two bytes on, an instruction reads like the return addresses of other records. */
#define AS_RETURN_ADDRESS(instruction) ((uintptr_t)(instruction) + 2)
#define PAGE_FAULT_TRAP 14

#if defined(__x86_64__)

enum dp_access dp_interrupted_access(const ucontext_t *context) {
  const greg_t *registers = context->uc_mcontext.gregs;
  if (registers[REG_TRAPNO] != PAGE_FAULT_TRAP) return DP_UNTOLD;
  return registers[REG_ERR] & 2 ? DP_WRITE : DP_READ;
}

unsigned dp_interrupted_calls(const ucontext_t *context, uintptr_t calls[DP_MOST_INTERRUPTED_CALLS]) {
  const greg_t *registers = context->uc_mcontext.gregs;
  /* A rule is looked up for the byte before the pc. */
  struct dp_frame frame = {(uintptr_t)registers[REG_RIP] + 1, (uintptr_t)registers[REG_RSP],
                           (uintptr_t)registers[REG_RBP], 0};
  unsigned count = dp_walk(frame, calls);
  calls[0] = AS_RETURN_ADDRESS(registers[REG_RIP]);
  return count;
}

#elif defined(__aarch64__)

#define SYNDROME_MAGIC 0x45535201
#define SYNDROME_WRITE (1u << 6)

/* The kernel leaves a list of these after the registers. */
struct extra {
  uint32_t magic, size;
  uint64_t value;
};

enum dp_access dp_interrupted_access(const ucontext_t *context) {
  const char *at = (const char *)context->uc_mcontext.__reserved;
  for (const struct extra *extra; (extra = (const struct extra *)at)->size; at += extra->size)
    if (extra->magic == SYNDROME_MAGIC) return extra->value & SYNDROME_WRITE ? DP_WRITE : DP_READ;
  return DP_UNTOLD;
}

unsigned dp_interrupted_calls(const ucontext_t *context, uintptr_t calls[DP_MOST_INTERRUPTED_CALLS]) {
  const mcontext_t *machine = &context->uc_mcontext;
  /* A rule is looked up for the byte before the pc. */
  struct dp_frame frame = {machine->pc + 1, machine->sp, machine->regs[29], 0};
  unsigned count = dp_walk(frame, calls);
  if (count == 1) {
    frame.sp += dp_leaf_frame_size(frame.pc);
    frame.pc = machine->regs[30] & DP_ADDRESS_MASK;
    count += dp_walk(frame, calls + 1);
  }
  calls[0] = AS_RETURN_ADDRESS(machine->pc);
  return count;
}

#else

#define STATUS_WRITE (1u << 11)
#define THUMB_STATE (1u << 5)

enum dp_access dp_interrupted_access(const ucontext_t *context) {
  if (context->uc_mcontext.trap_no != PAGE_FAULT_TRAP) return DP_UNTOLD;
  return context->uc_mcontext.error_code & STATUS_WRITE ? DP_WRITE : DP_READ;
}

static bool is_return_address(uintptr_t address) {
  dp_session_lock();
  bool follows_call = dp_follows_call(address);
  dp_images_close();
  dp_session_unlock();
  return follows_call;
}

/* The C library's memcpy has no table, and the rule that is guessed for a leaf may skip its caller. So the link
 * register comes second, unless it has been put to another use. */
unsigned dp_interrupted_calls(const ucontext_t *context, uintptr_t calls[DP_MOST_INTERRUPTED_CALLS]) {
  const mcontext_t *machine = &context->uc_mcontext;
  struct dp_frame frame = {machine->arm_pc, machine->arm_sp, machine->arm_r7, machine->arm_fp};
  if (machine->arm_cpsr & THUMB_STATE) frame.pc |= DP_THUMB_BIT;
  unsigned count = dp_walk(frame, calls);
  bool has_link = count > 1 && calls[1] == machine->arm_lr;
  if (!has_link && is_return_address(machine->arm_lr)) {
    if (count == 1) {
      frame.pc = machine->arm_lr;
      count += dp_walk(frame, calls + 1);
    } else {
      for (unsigned i = count++; i > 1; i--) calls[i] = calls[i - 1];
      calls[1] = machine->arm_lr;
    }
  }
  calls[0] = AS_RETURN_ADDRESS(machine->arm_pc);
  return count;
}

#endif
