/* What the compiler expects from a C library, for the builds that link none. */
#include "sys.h"

void *memcpy(void *to, const void *from, size_t size) {
  dp_copy(to, from, size);
  return to;
}

void *memset(void *to, int value, size_t size) {
  for (size_t i = 0; i < size; i++) ((char *)to)[i] = (char)value;
  return to;
}

#ifdef __arm__
/* libgcc's division calls this on a zero divisor. */
int raise(int signal) { return (int)DP_SYS(kill, DP_SYS(getpid, 0), signal); }

/* Unwind tables name these only to pull them in; the unwinder calls its own copies. */
void __aeabi_unwind_cpp_pr0(void) {}
void __aeabi_unwind_cpp_pr1(void) {}
#endif
