/* AArch64. See arch.h. */
#include "lp64.h"

/* ---- system calls */

DP_ALWAYS_INLINE long dp_arch_syscall(long a, long b, long c, long d, long e, long f, long number) {
  register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c, x3 __asm__("x3") = d;
  register long x4 __asm__("x4") = e, x5 __asm__("x5") = f, x8 __asm__("x8") = number;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8) : "memory");
  return x0;
}

#define DP_PTRACE_SYSCALL_REGISTER 8
#define DP_PTRACE_ARGUMENT_REGISTER 0

/* ---- running without a C library */

#define DP_DEFINE_START(function) __asm__(".text\n.globl _start\n_start: mov x0, sp\nb " #function);
#define DP_DEFINE_LIBGCC_STUBS

/* ---- unwinding. The frame pointer is x29. */

DP_ALWAYS_INLINE struct dp_frame dp_current_frame(void) {
  struct dp_frame frame = {0, 0, 0, 0};
  /* Clobbering the link register makes the compiler set up its frame first. */
  __asm__ volatile("mov %2, x29\nmov %1, sp\nadr %0, ." : "=r"(frame.pc), "=r"(frame.sp), "=r"(frame.fp) : : "x30");
  return frame;
}

/* A return address may be signed in all the bits above the kernel's width of addresses, which is 36 to 52 bits. XPACLRI
 * clears just those, copying bit 55 into them. It is a hint, so a core that cannot sign ignores it. */
DP_ALWAYS_INLINE uintptr_t dp_address_mask(void) {
  register uintptr_t x30 __asm__("x30") = ((uintptr_t)1 << 55) - 1;
  __asm__("hint 7" : "+r"(x30));
  return x30;
}

#define DP_THUMB_BIT 0
#define DP_ADDRESS_MASK dp_address_mask()
enum { DP_FIRST_SAVED_REGISTER = 1, DP_SAVED_REGISTERS = 10 };
#define DP_HAS_LINK_REGISTER 1
#define DP_UNWIND_SEGMENT PT_GNU_EH_FRAME
#define DP_HAS_DWARF_UNWINDING 1
enum { DP_DWARF_SP = 31, DP_DWARF_FP = 29, DP_DWARF_RETURN_ADDRESS = 30 };

/* ---- a signal's context */

/* Reads the exception syndrome (ESR), from the list of records that the kernel leaves after the registers. */
static inline enum dp_access dp_access_of_syndrome(const char *records) {
  enum { SYNDROME_MAGIC = 0x45535201, BY_WRITE = 1 << 6 };
  const struct {
    uint32_t magic, size;
    uint64_t value;
  } *record;
  for (; (record = (const void *)records)->size; records += record->size)
    if (record->magic == SYNDROME_MAGIC) return record->value & BY_WRITE ? DP_WRITE : DP_READ;
  return DP_UNKNOWN_ACCESS;
}

#define DP_CONTEXT_PC(context) ((uintptr_t)(context)->pc)
/* A rule is looked up for the byte before the pc. */
#define DP_CONTEXT_FRAME(context) ((struct dp_frame){(context)->pc + 1, (context)->sp, (context)->regs[29], 0})
#define DP_CONTEXT_LINK_REGISTER(context) ((context)->regs[30] & DP_ADDRESS_MASK)
#define DP_CONTEXT_ACCESS(context) dp_access_of_syndrome((const char *)(context)->__reserved)
