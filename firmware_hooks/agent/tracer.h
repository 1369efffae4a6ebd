/* What the parts of the tracer share. */
#ifndef DP_TRACER_H
#define DP_TRACER_H

#include "../common/reading_requests.h"
#include "total.h"

enum { CONTINUE = 7, UNTIL_CALL = 24 };
enum { EVENT_FORK = 1, EVENT_VFORK, EVENT_EXEC = 4, EVENT_EXIT = 6, EVENT_STOP = 128 };

static inline bool is_thread_of(long pid, long thread) { return DP_SYS(tgkill, pid, thread, 0) != -ESRCH; }

/* ---- tracer.c */

/* Returns the number of the system call at which a thread is stopped, and gives its first argument; or returns -1. */
long traced_call(long thread, long *argument);

/* ---- trace.c */

/* Says where the snapshot of the first process's peak is to be kept. */
void trace_start(const char *path);
/* Takes the readings that are due as a thread of the first process stops, at an event or at a system call. */
void trace_first(long pid, long thread, int event, bool is_call);

#endif
