/* x86-64. See arch.h. */
#include "lp64.h"

/* ---- system calls */

DP_ALWAYS_INLINE long dp_arch_syscall(long a, long b, long c, long d, long e, long f, long number) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
}

#define DP_PTRACE_SYSCALL_REGISTER 15 /* orig_rax */
#define DP_PTRACE_ARGUMENT_REGISTER 14 /* rdi */

/* ---- running without a C library */

#define DP_DEFINE_START(function) \
  __asm__(".text\n.globl _start\n_start: mov %rsp, %rdi\nand $-16, %rsp\ncall " #function);
#define DP_DEFINE_LIBGCC_STUBS

/* ---- unwinding. The frame pointer is rbp. */

DP_ALWAYS_INLINE struct dp_frame dp_current_frame(void) {
  struct dp_frame frame = {0, 0, 0, 0};
  __asm__ volatile("mov %%rbp, %2\nmov %%rsp, %1\nlea 0(%%rip), %0" : "=r"(frame.pc), "=r"(frame.sp), "=r"(frame.fp));
  return frame;
}

#define DP_THUMB_BIT 0
#define DP_ADDRESS_MASK UINTPTR_MAX
enum { DP_FIRST_SAVED_REGISTER = -6, DP_SAVED_REGISTERS = 6 };
#define DP_HAS_LINK_REGISTER 0
#define DP_UNWIND_SEGMENT PT_GNU_EH_FRAME
#define DP_HAS_DWARF_UNWINDING 1
enum { DP_DWARF_SP = 7, DP_DWARF_FP = 6, DP_DWARF_RETURN_ADDRESS = 16 };

/* ---- a signal's context */

static inline enum dp_access dp_access_of_trap(long long trap, long long error_code) {
  enum { PAGE_FAULT = 14, BY_WRITE = 2 };
  if (trap != PAGE_FAULT) return DP_UNKNOWN_ACCESS;
  return error_code & BY_WRITE ? DP_WRITE : DP_READ;
}

#define DP_CONTEXT_PC(context) ((uintptr_t)(context)->gregs[REG_RIP])
/* A rule is looked up for the byte before the pc. */
#define DP_CONTEXT_FRAME(context)                                                     \
  ((struct dp_frame){DP_CONTEXT_PC(context) + 1, (uintptr_t)(context)->gregs[REG_RSP], \
                     (uintptr_t)(context)->gregs[REG_RBP], 0})
#define DP_CONTEXT_ACCESS(context) dp_access_of_trap((context)->gregs[REG_TRAPNO], (context)->gregs[REG_ERR])
