/* The numbers that a toolchain's headers may lack: those that came after Linux 2.6.32.
 *
 * Board code includes no header of the kernel's (asm/ or linux/), which musl-gcc does not have. A kernel that lacks one
 * of these calls answers ENOSYS or EINVAL. */
#include <sys/syscall.h>

#if defined(__x86_64__)
#define DP_BY_ARCH(x86_64, arm, aarch64) x86_64
#elif defined(__arm__)
#define DP_BY_ARCH(x86_64, arm, aarch64) arm
#else
#define DP_BY_ARCH(x86_64, arm, aarch64) aarch64
#endif

#ifndef __NR_prlimit64
#define __NR_prlimit64 DP_BY_ARCH(302, 369, 261)
#endif
#ifndef __NR_kcmp
#define __NR_kcmp DP_BY_ARCH(312, 378, 272)
#endif
#ifndef __NR_memfd_create
#define __NR_memfd_create DP_BY_ARCH(319, 385, 279)
#endif
#ifndef __NR_execveat
#define __NR_execveat DP_BY_ARCH(322, 387, 281)
#endif

/* musl 1.2 renames the call that takes a time of 32 bits. */
#if !defined(__NR_clock_gettime) && defined(__NR_clock_gettime32)
#define __NR_clock_gettime __NR_clock_gettime32
#endif

/* Each has one value on all architectures. Where a header has it too, the two definitions are the same. */
#define PR_SET_CHILD_SUBREAPER 36
#define MADV_NOHUGEPAGE 15
