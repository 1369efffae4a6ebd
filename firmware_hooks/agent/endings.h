/* How the job's processes ended. */
#ifndef DP_ENDINGS_H
#define DP_ENDINGS_H

#include "agent.h"

struct process;
/* Notes the wait status of an orphan that the monitor has reaped. It may never have been sampled. */
void endings_note_reaped(long pid, int status);
/* Notes that a process has ended. It may still be a zombie. */
void endings_note_gone(const struct process *process);
/* Notes that the monitor is about to stop the job with a signal of its own. */
void endings_note_stop(void);

#endif
