/* The records of how a job's processes ended. The agent and the hooks of every process add to one file. */
#ifndef DP_ENDING_RECORD_H
#define DP_ENDING_RECORD_H

#include "record.h"

/* The name of that file, which lies beside the process table. */
#define DP_ENDINGS_NAME "endings"
/* A bit for each signal that is a crash: ILL, TRAP, ABRT, BUS, FPE, SEGV and SYS. The host has the same list. */
#define DP_FAULT_SIGNALS (1u << 4 | 1u << 5 | 1u << 6 | 1u << 7 | 1u << 8 | 1u << 11 | 1u << 31)

static inline bool dp_is_fault_signal(int signal) { return (unsigned)signal < 32 && DP_FAULT_SIGNALS >> signal & 1; }

struct dp_ending {
  /* The pid is 0 if it is not known. The status is as wait gives it. */
  long pid;
  int status;
  /* Whether no process of the job was there to take the status. */
  bool orphan;
  /* Whether the job has only sent this signal to the process, or with a pid of 0 to a group. */
  bool sent;
  /* Each is NULL if it is not known. `path` is the file in which the faulting instruction lies, at `offset`. */
  const char *command, *path;
  uint64_t offset;
};
/* Adds a record to the file. Any thread may call it, also in a signal handler. */
void dp_ending_write(const char *file, const struct dp_ending *ending);

#endif
