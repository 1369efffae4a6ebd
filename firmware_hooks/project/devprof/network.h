/* The calls that devprof writes into its private copy of a project. Not a public interface. */
#ifndef DEVPROF_NETWORK_H
#define DEVPROF_NETWORK_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef void (*devprof_sink)(void *context, const char *text, size_t size);

/* Names this thread's next allocation. */
void devprof_net_tag(const char *name, const char *kind, const char *type, const char *site, size_t bytes);
/* Switches to one of the standard phases, and returns the one before. */
int devprof_net_phase(int phase);
/* Holds readings of RSS back while `defer` is set, so that they stay out of the program's own timing. */
void devprof_net_defer(int defer);
void devprof_net_layer(const char *name);

/* Builds the debug-info string. With no sink it is printed, once, unless the hooks are disabled; then `begin` returns 0
 * and nothing more may be called. */
int devprof_net_info_begin(devprof_sink sink, void *context);
void devprof_net_info_buffer(const char *name, const char *kind, const char *type, const char *site, size_t bytes);
void devprof_net_info_layer(const char *name, const char *type, size_t bytes, const char *buffer, int owns);
void devprof_net_info_end(int announce);

/* Returns non-zero if the expected output is a stand-in. Comparing with it would only fill the heap with
 * differences. */
int devprof_net_unchecked(void);

/* Returns how often the leak test wants the work repeated. It is non-zero only once. */
unsigned devprof_net_repeats(void);
/* Records the heap and the mappings by site after `done` repeats of `work`; NULL ends the repeats. */
void devprof_net_checkpoint(const char *work, unsigned done);

#ifdef __cplusplus
}
#endif
#endif
