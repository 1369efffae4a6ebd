/* The kernel's own struct stat. Include this first: the C library's headers take its name and those of its fields. */
#include <asm/unistd.h>
#define stat kernel_stat
#define stat64 kernel_stat64
#include <asm/stat.h>
#undef stat
#undef stat64

#if defined(__NR_fstatat64)
typedef struct kernel_stat64 kernel_status;
#define __NR_newfstatat __NR_fstatat64
#else
typedef struct kernel_stat kernel_status;
#endif

static inline long changed_second(const kernel_status *status) { return (long)status->st_ctime; }
static inline long changed_nanosecond(const kernel_status *status) { return (long)status->st_ctime_nsec; }
