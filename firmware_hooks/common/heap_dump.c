#include "heap_dump.h"

/* A large mapping is cut into so many stretches, to show where its small blocks lie among the freed memory. */
#define STRETCHES 64
#define MAX_CUT_MAPPINGS 256
#define LEAST_FREED_BYTES (1u << 20)

/* The small blocks in a stretch, with the counter of a random one of them. */
struct stretch {
  uint64_t bytes;
  uint32_t blocks, counter;
};

/* A mapping's small blocks lie from the address `lowest` to `highest`. `sampled` are Python's small objects. */
struct mapping {
  uint64_t start, end, resident, small_bytes, sampled, lowest, highest;
  struct stretch *stretches;
};
static struct mapping *mappings;
static size_t mapping_count, mappings_size;

struct heap_dump {
  struct dp_profile *profile;
  struct dp_out *out;
  int memory;
  size_t page_size;
  /* The bytes of the blocks that have been seen. */
  uint64_t total;
  struct stretch *stretches;
  unsigned cut_mappings;
  /* Where the last small block lay. The next is likely its neighbour. */
  struct mapping *last;
};
#define STRETCHES_BYTES (MAX_CUT_MAPPINGS * STRETCHES * sizeof(struct stretch))

void dp_heap_dump_add_mapping(uint64_t start, uint64_t end, uint64_t resident) {
  if (!resident) return;
  if ((mapping_count + 1) * sizeof *mappings > mappings_size) {
    size_t size = mappings_size ? 4 * mappings_size : 4096;
    struct mapping *larger = dp_map_small_pages(size);
    if (!larger) return;
    dp_copy(larger, mappings, mappings_size);
    if (mappings) DP_SYS(munmap, mappings, mappings_size);
    mappings = larger;
    mappings_size = size;
  }
  mappings[mapping_count++] = (struct mapping){start, end, resident, 0, 0, end, start, NULL};
}

static struct mapping *mapping_at(uint64_t address) {
  for (size_t low = 0, high = mapping_count; low < high;) {
    size_t middle = (low + high) / 2;
    if (address < mappings[middle].start)
      high = middle;
    else if (address >= mappings[middle].end)
      low = middle + 1;
    else
      return &mappings[middle];
  }
  return NULL;
}

static uint64_t stretch_bytes(const struct mapping *mapping) { return (mapping->end - mapping->start) / STRETCHES; }

static void add_to_stretch(struct heap_dump *dump, struct mapping *mapping, uint64_t address,
                           const struct dp_block_entry *entry) {
  if (!mapping->stretches) {
    if (mapping->resident < LEAST_FREED_BYTES || dump->cut_mappings == MAX_CUT_MAPPINGS) return;
    if (!dump->stretches && !(dump->stretches = dp_map_small_pages(STRETCHES_BYTES))) return;
    mapping->stretches = dump->stretches + STRETCHES * dump->cut_mappings++;
  }
  struct stretch *stretch = &mapping->stretches[(size_t)(address - mapping->start) / (size_t)stretch_bytes(mapping)];
  stretch->bytes += entry->size;
  uint32_t blocks = entry->sampled ? entry->number : 1, random = (uint32_t)(entry->key * 0x9e3779b97f4a7c15u >> 32);
  stretch->blocks += blocks;
  /* Reservoir sampling: each block so far is as likely as any other to be the one. */
  if ((uint64_t)random * stretch->blocks >> 32 < blocks) stretch->counter = entry->counter;
}

static void list_block(struct heap_dump *dump, const struct dp_block_entry *entry) {
  uint64_t address = (uint64_t)entry->key << 3, size = entry->size;
  dump->total += size;
  /* A block that fits in a page with its header is resident: the allocator has written to both ends of it. */
  if (entry->sampled || (size + 16 <= dump->page_size && !entry->tagged)) {
    struct mapping *mapping = dump->last;
    if (!mapping || address < mapping->start || address >= mapping->end) mapping = dump->last = mapping_at(address);
    if (!mapping) return;
    add_to_stretch(dump, mapping, address, entry);
    *(entry->sampled ? &mapping->sampled : &mapping->small_bytes) += size;
    if (entry->sampled) return;
    if (address < mapping->lowest) mapping->lowest = address;
    if (address + size > mapping->highest) mapping->highest = address + size;
    return;
  }
  dp_begin(dump->out, "block");
  dp_address(dump->out, "at", address);
  dp_number(dump->out, "bytes", size);
  /* Its frames are written only if it is among the largest sites. */
  dp_number(dump->out, "stack", entry->counter);
  if (entry->tagged) dp_number(dump->out, "tagged", 1);
  dp_end(dump->out);
}

static void begin_range(struct dp_out *out, const char *owner, uint64_t start, uint64_t size) {
  dp_begin(out, "range");
  dp_text(out, "owner", owner);
  dp_address(out, "start", start);
  dp_number(out, "size", size);
}

static void write_hooks_range(struct dp_out *out, uint64_t start, uint64_t size) {
  begin_range(out, "hooks", start, size);
  dp_end(out);
}

static void list_range(struct heap_dump *dump, const struct dp_range *range) {
  static const char owners[DP_RANGE_USES][8] = {"program", "file",   "stack",  "device",
                                                "loader",  "python", "parent", "library"};
  begin_range(dump->out, owners[range->use % DP_RANGE_USES], range->start, range->end - range->start);
  if (range->counter) dp_profile_name_stack(dump->profile, dump->out, range->counter);
  dp_end(dump->out);
}

/* Returns a piece of the process's memory, or NULL if it is gone. It may be a copy that lasts until the next call. */
#define PIECE_BYTES (16 * sizeof(struct dp_block_entry) * sizeof(struct dp_range))
static const void *read_process_memory(const struct heap_dump *dump, uint64_t address, size_t size) {
  static uint64_t copy[PIECE_BYTES / 8];
  if (dump->memory == DP_THIS_PROCESS) return (const void *)(uintptr_t)address;
  return dp_read_at(dump->memory, copy, size, address) == (long)size ? copy : NULL;
}

static bool list_region(struct heap_dump *dump, uint64_t start, uint64_t size, uint64_t role) {
  for (uint64_t done = 0; role != DP_OTHER_REGION && done < size; done += PIECE_BYTES) {
    size_t length = dp_min(PIECE_BYTES, (size_t)(size - done));
    const void *piece = read_process_memory(dump, start + done, length);
    const struct dp_block_entry *entries = piece;
    const struct dp_range *ranges = piece;
    if (!piece) return false;
    for (size_t i = 0; role == DP_BLOCK_TABLE && i < length / sizeof *entries; i++)
      if (entries[i].key) list_block(dump, &entries[i]);
    for (size_t i = 0; role == DP_RANGE_LIST && i < length / sizeof *ranges; i++) {
      if (!ranges[i].end) return true;
      list_range(dump, &ranges[i]);
    }
  }
  return true;
}

static void list_small_blocks(struct heap_dump *dump, const struct mapping *mapping) {
  struct dp_out *out = dump->out;
  if (mapping->small_bytes) {
    dp_begin(out, "small");
    dp_address(out, "map", mapping->start);
    dp_number(out, "bytes", mapping->small_bytes);
    dp_address(out, "start", mapping->lowest);
    dp_address(out, "end", mapping->highest);
    dp_end(out);
  }
  if (!mapping->stretches || mapping->resident < mapping->small_bytes + mapping->sampled + LEAST_FREED_BYTES) return;
  for (unsigned i = 0; i < STRETCHES; i++) {
    if (!mapping->stretches[i].bytes) continue;
    dp_begin(out, "stretch");
    dp_address(out, "start", mapping->start + i * stretch_bytes(mapping));
    dp_number(out, "size", stretch_bytes(mapping));
    dp_number(out, "bytes", mapping->stretches[i].bytes);
    dp_number(out, "blocks", mapping->stretches[i].blocks);
    dp_profile_name_stack(dump->profile, out, mapping->stretches[i].counter);
    dp_end(out);
  }
}

bool dp_heap_dump_write(struct dp_profile *profile, int memory, size_t page_size, struct dp_out *out) {
  struct heap_dump dump = {profile, out, memory, page_size, 0, NULL, 0, NULL};
  bool readable = true;
  for (unsigned i = 0; i < DP_MAX_REGIONS; i++) {
    uint64_t start = profile->regions[i].start, size = profile->regions[i].size;
    if (!start) continue;
    readable &= list_region(&dump, start, size, profile->regions[i].role);
    write_hooks_range(out, start, size);
  }
  if (memory == DP_THIS_PROCESS)
    profile->heap_dump_mappings = (struct dp_extent){(uintptr_t)mappings, mappings_size, 0};
  if (profile->heap_dump_mappings.start)
    write_hooks_range(out, profile->heap_dump_mappings.start, profile->heap_dump_mappings.size);
  for (size_t i = 0; i < mapping_count; i++) list_small_blocks(&dump, &mappings[i]);
  if (dump.stretches) DP_SYS(munmap, dump.stretches, STRETCHES_BYTES);
  mapping_count = 0;
  /* Without the table of blocks, the snapshot is like that of a program without hooks. */
  if (profile->overflowed) return readable;
  dp_profile_write_sites(profile, out, "peak", DP_HEAP_NOW, DP_MAX_SITES);
  dp_begin(out, "moment");
  dp_text(out, "phase", profile->phase);
  if (profile->is_fork) dp_number(out, "inherited", profile->inherited);
  dp_end(out);
  return readable && dump.total == dp_profile_total(profile, DP_HEAP_NOW);
}
