/* Marks that any C or C++ program can leave for devprof. See docs/hook-header.md.
 *
 * There is nothing to link. Without devprof each call is one test of a null pointer;
 * with DEVPROF_DISABLE defined it is nothing at all.
 */
#ifndef DEVPROF_H
#define DEVPROF_H

#include <stddef.h>

#define DEVPROF_HEADER_VERSION 1

#if defined(DEVPROF_DISABLE) || !defined(__GNUC__) || !defined(__ELF__)

#define devprof_phase(name) ((void)sizeof(name))
#define devprof_layer(name) ((void)sizeof(name))
#define devprof_buffer(name, address, bytes) ((void)sizeof(name), (void)sizeof(address), (void)sizeof(bytes))
#define devprof_announce(bytes) ((void)sizeof(bytes))

#else

#ifdef __cplusplus
extern "C" {
#endif

#define DEVPROF_OPTIONAL __attribute__((weak, visibility("default")))
DEVPROF_OPTIONAL void devprof_v1_phase(const char *name);
DEVPROF_OPTIONAL void devprof_v1_layer(const char *name);
DEVPROF_OPTIONAL void devprof_v1_buffer(const char *name, const volatile void *address, size_t bytes);
DEVPROF_OPTIONAL void devprof_v1_announce(unsigned long long bytes);

/* Ends the current phase and starts the named one. "init" is set-up and "run" is inference. */
static __inline__ void devprof_phase(const char *name) {
  if (devprof_v1_phase) devprof_v1_phase(name);
}

/* Ends the current layer and starts the named one; NULL only ends it. */
static __inline__ void devprof_layer(const char *name) {
  if (devprof_v1_layer) devprof_v1_layer(name);
}

/* Names a range of memory: a whole heap block, or a part of an arena or of a static array. */
static __inline__ void devprof_buffer(const char *name, const volatile void *address, size_t bytes) {
  if (devprof_v1_buffer) devprof_v1_buffer(name, address, bytes);
}

/* States how many bytes the program expects its buffers to take. */
static __inline__ void devprof_announce(unsigned long long bytes) {
  if (devprof_v1_announce) devprof_v1_announce(bytes);
}

#ifdef __cplusplus
}
#endif

#endif
#endif
