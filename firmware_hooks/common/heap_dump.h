/* The heap dump: the part of a snapshot that comes from the hooks' tables, with the live blocks, the direct mappings
 * and their stacks. */
#ifndef DP_HEAP_DUMP_H
#define DP_HEAP_DUMP_H

#include "profile.h"

/* Adds a mapping of the process, in which small blocks are summed. Mappings must come from the lowest up. */
void dp_heap_dump_add_mapping(uint64_t start, uint64_t end, uint64_t resident);

/* Writes the heap dump. `memory` is the process's /proc/PID/mem, or DP_THIS_PROCESS. Returns false if its tables cannot
 * be read, or were being changed. */
#define DP_THIS_PROCESS INT32_MAX
bool dp_heap_dump_write(struct dp_profile *profile, int memory, size_t page_size, struct dp_out *out);

#endif
