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

DP_DEFINE_LIBGCC_STUBS
