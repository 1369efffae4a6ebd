/* Decides when a process waits for the monitor to read the whole job, before it gives memory back. */
#ifndef DP_READING_REQUESTS_H
#define DP_READING_REQUESTS_H

#include "process_table.h"

enum dp_occasion { DP_BEFORE_RELEASE, DP_BEFORE_CLOSING_QUEUE, DP_ALWAYS };

/* Starts a new process's or image's allowance of time for readings. */
void dp_readings_reset(void);
/* Has the monitor read the job. Unless DP_ALWAYS, only while that takes little of the program's time. */
void dp_ask_for_reading(struct dp_process_table *table, enum dp_occasion occasion);
/* Has the monitor look for new processes, and does not wait for it. The table may be NULL. */
void dp_wake_monitor(struct dp_process_table *table);
/* Has the agent trace this thread, which is about to start a program that may have no hooks. The table may be NULL. */
void dp_ask_to_be_traced(struct dp_process_table *table);

#endif
