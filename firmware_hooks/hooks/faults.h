/* What faults.c shares with waits.c and driver_refusals.c. */
#ifndef DP_FAULTS_H
#define DP_FAULTS_H

#include "../common/ending_record.h"
#include "hooks.h"

/* Declares and begins a function that stands in for the C library's of that name. */
#define DP_INTERPOSE(type, name, ...)                         \
  DP_EXPORT type dp_hook_##name(__VA_ARGS__) __asm__(#name); \
  type dp_hook_##name(__VA_ARGS__)

/* Records how a process of the job ended, if the job is followed. */
void dp_note_ending(const struct dp_ending *ending);
/* Returns the path of the file of endings, which is empty if the job is not followed. */
const char *dp_endings_path(void);

#endif
