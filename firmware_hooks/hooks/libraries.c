/* Notes which import loaded each library.
 *
 * dlopen looks for a file by who calls it, so it has no hook. But glibc's loader allocates after each library that it
 * maps, and holds its lock meanwhile. */
#include <link.h>

#include "python.h"

#ifdef DP_PRELOAD

#define AT_LOADER 7
#define LOADER_BYTES (256u << 10)

static uintptr_t loader;
/* The loader adds each library to the end of its list. This many have been seen. */
static unsigned seen;

struct listing {
  unsigned count;
  uint32_t counter;
};

static int note_library(struct dl_phdr_info *library, size_t size, void *context) {
  struct listing *listing = context;
  (void)size;
  if (listing->count++ < seen || !listing->counter || !library->dlpi_addr) return 0;
  dp_session_lock();
  dp_mappings_add_library(library->dlpi_addr, listing->counter);
  dp_session_unlock();
  return 0;
}

void dp_note_new_libraries(uintptr_t site, uint32_t counter) {
  if (site - loader >= LOADER_BYTES) return;
  struct listing listing = {0, seen ? counter : 0};
  dl_iterate_phdr(note_library, &listing);
  seen = listing.count;
}

void dp_libraries_start(void) { loader = dp_auxv(AT_LOADER); }

#endif
