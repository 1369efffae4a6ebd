/* Lists folders without allocating. */
#ifndef DP_FOLDERS_H
#define DP_FOLDERS_H

#include "sys.h"

/* Returns the bytes of a record that getdents64 gives. */
static inline long dirent_length(const uint8_t *record) { return record[16] | record[17] << 8; }
static inline const char *dirent_name(const uint8_t *record) { return (const char *)record + 19; }

/* Calls `visit` for each entry whose name is a number. Returns false if the folder cannot be opened. */
bool dp_each_numbered_entry(const char *folder, void (*visit)(long number, void *), void *context);

#endif
