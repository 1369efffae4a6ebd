/* Keeps a program's output in a file of bounded size: its start, its end, and the lines between that have a keyword. */
#ifndef DP_OUTPUT_H
#define DP_OUTPUT_H

#include "agent.h"

/* Starts a new output, for which each of the `keywords` ends with a newline. Returns 0 or a negative errno. */
long output_open(const char *path, const char *keywords);
/* Takes up to about `most_bytes` of what is waiting in a pipe. Returns false once the pipe has no writer. */
bool output_drain(int pipe, uint32_t most_bytes);
/* Writes the end of the output, and closes its file. */
void output_close(void);
/* Adds the errno of a failed write, the size of the whole output, and a bit for each keyword that has lost lines. */
void output_put_status(struct message *reply);

#endif
