/* What one reading has seen of each file, so that nothing counts twice. A file has any number of entries. */
#include "total.h"

/* An entry that holds a sum has this bit, since one without any bit is empty. */
#define IN_USE ((uint64_t)1 << 63)

static struct entry {
  uint64_t file, number, bits;
} *entries;
static size_t slots, count;

static struct entry *find(struct entry *table, size_t size, uint64_t file, uint64_t number) {
  size_t i = (size_t)((file * 31 + number) * 0x9e3779b97f4a7c15u >> 40) & (size - 1);
  while (table[i].bits && (table[i].file != file || table[i].number != number)) i = (i + 1) & (size - 1);
  return &table[i];
}

static bool make_room(void) {
  if (count < slots / 2) return true;
  size_t size = slots ? slots * 2 : 512;
  struct entry *table = dp_map(size * sizeof *table);
  if (!table) return false;
  for (const struct entry *entry = entries; entry < entries + slots; entry++)
    if (entry->bits) *find(table, size, entry->file, entry->number) = *entry;
  if (entries) DP_SYS(munmap, entries, slots * sizeof *entries);
  entries = table;
  slots = size;
  return true;
}

void seen_reset(void) {
  for (size_t i = 0; i < slots; i++) entries[i].bits = 0;
  count = 0;
}

uint64_t seen_mark(uint64_t file, uint64_t number, uint64_t bits) {
  if (!make_room()) return 0;
  struct entry *entry = find(entries, slots, file, number);
  uint64_t before = entry->bits;
  count += !before;
  *entry = (struct entry){file, number, before | bits};
  return before;
}

long seen_add(uint64_t file, uint64_t number, long kib) {
  uint64_t before = seen_mark(file, number, IN_USE);
  if (entries) find(entries, slots, file, number)->bits += (uint64_t)kib;
  return (long)(before & ~IN_USE);
}

long seen_claim(uint64_t file) { return seen_mark(file, SEEN_CLAIMED, 1) ? -1 : seen_add(file, SEEN_RESIDENT, 0); }
