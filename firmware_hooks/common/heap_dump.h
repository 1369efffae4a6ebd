/* The part of a snapshot that comes from the hooks' tables: live blocks, direct mappings and their stacks. */
#ifndef DP_HEAP_DUMP_H
#define DP_HEAP_DUMP_H

#include "profile.h"

/* Told of each mapping of the process in turn, from the lowest. */
void dp_heap_dump_add_mapping(uint64_t start, uint64_t end);

/* `memory` is the process's /proc/PID/mem, or this. False if its tables cannot be read, or were being changed. */
#define DP_THIS_PROCESS INT32_MAX
bool dp_heap_dump_write(struct dp_profile *profile, int memory, size_t page_size, struct dp_out *out);

#endif
