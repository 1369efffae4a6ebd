/* 32-bit ARM. See arch.h. Its unwinder is in arm_exidx.c and arm_code.c. */

/* ---- system calls */

DP_ALWAYS_INLINE long dp_arch_syscall(long a, long b, long c, long d, long e, long f, long number) {
  register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
  register long r4 __asm__("r4") = e, r5 __asm__("r5") = f, r7 __asm__("r7") = number;
  __asm__ volatile("svc 0" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r7) : "memory");
  return r0;
}

#define DP_PTRACE_SYSCALL_REGISTER 7
#define DP_PTRACE_ARGUMENT_REGISTER 0

/* A 64-bit argument takes an even pair of registers. */
#define DP_FILE_OFFSET(bytes) 0, (uint32_t)(bytes), (uint32_t)((bytes) >> 32)
#define __NR_mmap __NR_mmap2
#define DP_MMAP_OFFSET(bytes) (uint32_t)((bytes) >> 12)
#define DP_FADVISE(fd, advice) DP_SYS(arm_fadvise64_64, fd, advice, 0, 0, 0, 0)

struct dp_statfs {
  uint32_t type, block_size;
  uint64_t blocks, free, available, rest[7];
};
#define DP_STATFS(path, result) DP_SYS(statfs64, path, sizeof(struct dp_statfs), result)

/* ---- running without a C library */

#define DP_DEFINE_START(function) \
  __attribute__((naked, used)) void _start(void) { __asm__("mov r0, sp\nb " #function); }

/* libgcc's division calls raise on a zero divisor. Unwind tables name the other two only to pull them in; the
 * unwinder calls its own copies. */
#define DP_DEFINE_LIBGCC_STUBS                                                   \
  int raise(int signal) { return (int)DP_SYS(kill, DP_SYS(getpid, 0), signal); } \
  void __aeabi_unwind_cpp_pr0(void) {}                                           \
  void __aeabi_unwind_cpp_pr1(void) {}

/* ---- unwinding. The frame pointer is r7 in Thumb code; the second one is r11, in ARM code. */

DP_ALWAYS_INLINE struct dp_frame dp_current_frame(void) {
  struct dp_frame frame = {0, 0, 0, 0};
  /* Clobbering the link register makes the compiler set up its frame first. */
  __asm__ volatile("mov %3, r11\nmov %2, r7\nmov %1, sp\nmov %0, pc"
                   : "=&r"(frame.pc), "=&r"(frame.sp), "=&r"(frame.fp), "=&r"(frame.second_fp)
                   :
                   : "lr");
  return frame;
}

#define DP_THUMB_BIT 1
#define DP_ADDRESS_MASK UINTPTR_MAX
enum { DP_FIRST_SAVED_REGISTER = -8, DP_SAVED_REGISTERS = 8 };
#define DP_HAS_LINK_REGISTER 1
#define DP_UNWIND_SEGMENT 0x70000001 /* PT_ARM_EXIDX */
#define DP_HAS_DWARF_UNWINDING 0

/* ---- a signal's context */

static inline enum dp_access dp_access_of_trap(unsigned long trap, unsigned long fault_status) {
  enum { PAGE_FAULT = 14, BY_WRITE = 1 << 11 };
  if (trap != PAGE_FAULT) return DP_UNKNOWN_ACCESS;
  return fault_status & BY_WRITE ? DP_WRITE : DP_READ;
}

#define DP_CPSR_THUMB_STATE (1u << 5)
#define DP_CONTEXT_PC(context) ((uintptr_t)(context)->arm_pc)
#define DP_CONTEXT_FRAME(context)                                                                         \
  ((struct dp_frame){(context)->arm_pc | ((context)->arm_cpsr & DP_CPSR_THUMB_STATE ? DP_THUMB_BIT : 0), \
                     (context)->arm_sp, (context)->arm_r7, (context)->arm_fp})
#define DP_CONTEXT_LINK_REGISTER(context) ((context)->arm_lr)
#define DP_CONTEXT_ACCESS(context) dp_access_of_trap((context)->trap_no, (context)->error_code)
