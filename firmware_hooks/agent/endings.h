/* How the job's processes ended, as far as that can be seen from outside. */
#ifndef DP_ENDINGS_H
#define DP_ENDINGS_H

#include "agent.h"

struct process;
/* Starts to note the endings of `root` and its descendants. */
void endings_start(long root);
/* Notes a descendant of `root`, which may be a zombie already, or may have been noted before. */
void endings_note_found(long root, long pid);
/* Notes the wait status of an orphan that the monitor has reaped. It may never have been sampled. */
void endings_note_reaped(long pid, int status);
/* Notes that a process has ended. It may still be a zombie. */
void endings_note_gone(const struct process *process);
/* Notes that the monitor is about to stop the job with a signal of its own. */
void endings_note_stop(void);
/* Writes the endings that are known and have not been written yet. */
void endings_flush(void);
/* Writes one ending. `command` is NULL if it is not known. */
void endings_write(long pid, int status, const char *command, bool orphan);

#endif
