/* All that differs by architecture. No file outside this folder tests the compiler's architecture macros.
 *
 * To add an architecture, write a header that defines the following, and include it below. Give it its
 * numbers in newer_kernels.h, and its layout in kernel_stat.h.
 *
 * System calls (lp64.h has the last five for a 64-bit kernel)
 *   dp_arch_syscall(a, ..., f, number)  Makes a system call, and returns its result or a negative errno.
 *   DP_PTRACE_SYSCALL_REGISTER          The index of a system call's number among the registers of NT_PRSTATUS.
 *   DP_PTRACE_ARGUMENT_REGISTER         The same for its first argument.
 *   DP_FILE_OFFSET(bytes)               The arguments by which pread64 and pwrite64 take an offset.
 *   DP_MMAP_OFFSET(bytes)               The argument by which __NR_mmap takes an offset.
 *   DP_FADVISE(fd, advice)              Gives advice on a whole file.
 *   struct dp_statfs, DP_STATFS(path, result)  Describes a file system, with counts of 64 bits.
 *
 * Running without a C library
 *   DP_DEFINE_START(function)           Defines _start, which calls `function` with the first stack pointer.
 *   DP_DEFINE_LIBGCC_STUBS              Defines what libgcc and the unwind tables need from a C library.
 *
 * Unwinding
 *   dp_current_frame()                  Returns the registers of the function that it is inlined into.
 *   DP_THUMB_BIT                        The bit of a code address that tells its instruction set, or 0.
 *   DP_ADDRESS_MASK                     The bits of a saved return address that are the address.
 *   DP_FIRST_SAVED_REGISTER, DP_SAVED_REGISTERS  Where a function saves its caller's registers, in words from the
 *                                       return address, and how many at most.
 *   DP_HAS_LINK_REGISTER                Whether a call leaves its return address in a register.
 *   DP_UNWIND_SEGMENT                   The type of the ELF segment that indexes the unwind tables.
 *   DP_HAS_DWARF_UNWINDING              Whether those are .eh_frame. If not, a C file here stands in for hooks/dwarf.c.
 *   DP_DWARF_SP, DP_DWARF_FP, DP_DWARF_RETURN_ADDRESS  DWARF's numbers for these registers.
 *
 * A signal's mcontext_t. These are macros, so that only their users need <ucontext.h>.
 *   DP_CONTEXT_PC(context)              The address of the interrupted instruction.
 *   DP_CONTEXT_FRAME(context)           The frame from which a walk starts.
 *   DP_CONTEXT_LINK_REGISTER(context)   The link register, if there is one.
 *   DP_CONTEXT_ACCESS(context)          Whether the faulting access was a read or a write.
 */
#ifndef DP_ARCH_H
#define DP_ARCH_H

#include <stdint.h>

#include "newer_kernels.h"

#define DP_ALWAYS_INLINE static inline __attribute__((always_inline))

/* The registers that a stack walk follows. Only 32-bit ARM has a second frame pointer. */
struct dp_frame {
  uintptr_t pc, sp, fp, second_fp;
};

/* The kind of access that caused a fault. An emulator may not tell. */
enum dp_access { DP_READ, DP_WRITE, DP_UNKNOWN_ACCESS, DP_ACCESS_KINDS };

/* DP_ELF(Ehdr) is a type of <elf.h>. DP_MANGLED_SIZE_T is the letter for size_t in the names of C++ operators. */
#if __SIZEOF_POINTER__ == 8
#define DP_ELF(type) Elf64_##type
#define DP_MANGLED_SIZE_T m
#else
#define DP_ELF(type) Elf32_##type
#define DP_MANGLED_SIZE_T j
#endif

#if defined(__x86_64__)
#include "x86_64.h"
#elif defined(__aarch64__)
#include "aarch64.h"
#elif defined(__arm__)
#include "arm.h"
#else
#error "devprof supports x86-64, 32-bit ARM and AArch64"
#endif

#endif
