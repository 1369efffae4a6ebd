/* A process's profile: each call stack that has allocated, and what it holds now and held at the heap's peak.
 *
 * It lies in memory that the agent's monitor shares, so it outlasts a SIGKILL, and it is consistent after any single
 * store. It has one layout on every architecture, since under qemu-user the monitor's is another.
 *
 * It grows by sheets, so that a process maps only as much as it uses. A sheet holds either per-stack counters, or the
 * frames, which form a tree, in units of 16 bytes. */
#ifndef DP_PROFILE_H
#define DP_PROFILE_H

#include "record.h"

/* The most that a profile can grow to, and the step by which it does. */
#define DP_PROFILE_BYTES (8u << 20)
#define DP_SHEET_BYTES 4096
#define DP_MAX_FRAMES 128
#define DP_MAX_REGIONS 48

/* How the memory was asked for. */
enum dp_kind {
  DP_MALLOC,
  DP_NEW,
  DP_NEW_ARRAY,
  DP_ANONYMOUS_MAPPING,
  DP_FILE_MAPPING,
  DP_DEVICE_MAPPING,
  DP_PYTHON_OBJECTS, /* these are sampled */
};

/* A call at `address` in a file; the links are numbers of units. File 0 stands for frames that were left out. */
struct dp_frame_node {
  uint64_t address : 48, file : 16;
  uint64_t parent : 20, child : 20, sibling : 20;
};
/* A leaf of this file has a counter as its `child`, and the innermost return address as its `address`. */
#define DP_LEAF 0xffff
/* The `address` of a node of these files has the unit of a name, and a number. A Python frame has its function and its
 * line, or a module that is being imported and 0. A model's has its path, and 1 if the block is the whole file. */
#define DP_PYTHON_FRAME 0xfffe
#define DP_MODEL_FRAME 0xfffd
#define DP_NUMBER_BITS 24
static inline uint64_t dp_named_address(uint32_t unit, unsigned number) {
  return unit ? (uint64_t)unit << DP_NUMBER_BITS | (number & ((1u << DP_NUMBER_BITS) - 1)) : 0;
}

/* A name. That of a Python function has the unit of the name of its `file`. */
struct dp_name {
  uint32_t file;
  char text[];
};

/* A file that holds code, or a device that has been mapped. Each of the two has a list, numbered from 1. */
enum dp_file_list { DP_CODE_FILES, DP_DEVICES, DP_FILE_LISTS };
struct dp_file {
  uint32_t number, earlier;
  char build_id[41];
  char path[];
};

/* One block in a counter's amount, which has bytes below this bit and blocks from it on, so that one store changes
 * both. */
#define DP_BLOCK ((uint64_t)1 << 40)
/* The unit in which mappings are counted, since some reserve terabytes. */
#define DP_MAPPING_UNIT 4096

/* A per-stack counter: what one stack holds in one shard of the table of blocks, whose lock guards it.
 *
 * Each new peak of the heap starts an epoch. The first change after that saves `now` as `at_peak`; until then they are
 * the same. So the peak is kept for every stack, at no cost to those that do not change.
 *
 * Mappings of devices add nothing to the heap, and mostly nothing to RSS, so they have a peak and epochs of their own.
 * The `shard` of such a counter is the number of its device. */
struct dp_stack_counter {
  uint64_t now, at_peak;
  uint32_t epoch, leaf;
  /* The low bits of its bytes when the monitor last reported them. */
  uint32_t reported;
  uint8_t kind, shard;
  /* Some record has named it, so its frames must be written. */
  uint8_t needs_frames;
  /* Its first block has had a record. */
  uint8_t has_first_record : 1;
  /* It had no device mapped at their peak, so `at_peak` is what it had at another time. */
  uint8_t missed_device_peak : 1;
  /* No sample of it has stood for more than 2 to the power of so many bytes. */
  uint8_t sample_bits : 5;
};

enum dp_role { DP_OTHER_REGION, DP_BLOCK_TABLE, DP_RANGE_LIST };
struct dp_extent {
  uint64_t start, size, role;
};

/* An allocation that was refused, and the counter of its stack, or 0. */
struct dp_refusal {
  uint64_t bytes;
  uint32_t counter, unused;
};

struct dp_profile {
  /* A futex. While the monitor has it set, the hooks let no allocation or release begin. They read it through a
   * second mapping, and a cache line that is used at two addresses misses every time on some processors. */
  int32_t paused, rest_of_line[15];
  /* `size` is the bytes of all the sheets, `units` the next unit to be used, and `counters` the highest number. */
  uint32_t size, epoch, units, counters, root, last_files[DP_FILE_LISTS], device_epoch;
  /* Some stacks were shortened to keep the profile small; the table of blocks ran out of memory. */
  uint8_t shortened, overflowed;
  /* The process has a Python whose frames are read; it is a fork that has not called exec. */
  uint8_t has_python, is_fork;
  /* `inherited` is the heap that a fork's parents had allocated. */
  uint64_t peak, mapped_peak, device_peak, inherited;
  /* RSS and the heap in the highest snapshot. */
  uint64_t snapshot_rss, snapshot_heap;
  struct dp_refusal largest_refusal, last_refusal;
  char phase[32];
  /* The hooks' memory in the process. */
  struct dp_extent regions[DP_MAX_REGIONS], heap_dump_mappings;
  /* A bit for each sheet, which is set if it holds counters. */
  uint8_t counter_sheets[DP_PROFILE_BYTES / DP_SHEET_BYTES / 8];
};

/* An entry of a DP_BLOCK_TABLE. Addresses have 48 bits, and those of blocks end in three zeros. A `sampled`
 * object stands for `size` bytes in a `number` of objects. For any other block, that is its model's number, or 0.
 * A free entry has the `key` 0. */
#define DP_MAX_ENTRY_NUMBER 0x7fff
struct __attribute__((packed, aligned(4))) dp_block_entry {
  uint64_t key : 45, phase : 2, tagged : 1, sampled : 1, number : 15;
  uint64_t size : 40, counter : 24;
  /* The number of the next entry in its chain, or 0. */
  uint32_t next;
};

/* What the program has mapped a range for. */
enum dp_range_use {
  DP_FOR_DATA,
  DP_FOR_FILE,
  DP_FOR_STACK,
  DP_FOR_DEVICE,
  DP_FOR_LOADER,
  DP_FOR_PYTHON,  /* an arena for small objects */
  DP_FOR_PARENT,  /* data that a fork has inherited */
  DP_FOR_LIBRARY, /* only the first byte of a library; its counter is of the stack that loaded it */
  DP_RANGE_USES
};

/* An entry of a DP_RANGE_LIST, which ends at one that is empty. `counter` is 0 if it is not the program's own. */
struct dp_range {
  uint64_t start, end;
  uint32_t counter, use;
};

static inline struct dp_frame_node *dp_node_at(struct dp_profile *profile, uint32_t unit) {
  return (struct dp_frame_node *)profile + unit % (DP_PROFILE_BYTES / sizeof(struct dp_frame_node));
}

#define DP_COUNTERS_IN_A_SHEET (DP_SHEET_BYTES / sizeof(struct dp_stack_counter))

/* Returns a counter by its number, which is its place in the profile. Numbers rise, with gaps, and none is 0. */
static inline struct dp_stack_counter *dp_counter_at(struct dp_profile *profile, uint32_t number) {
  return (struct dp_stack_counter *)profile + number;
}

/* Which of the counters' amounts: the heap now or at its peak, the mappings, or either where it has changed; the
 * mappings of devices at their peak, or those of the stacks that had none then. */
enum dp_view { DP_HEAP_NOW, DP_HEAP_AT_PEAK, DP_MAPPED, DP_CHANGED, DP_DEVICES_AT_PEAK, DP_DEVICES_OFF_PEAK };

/* Returns a counter of device mappings as it is once it has caught up with their last peak. */
static inline struct dp_stack_counter dp_after_device_peak(const struct dp_profile *profile,
                                                           struct dp_stack_counter counter) {
  if (counter.epoch == profile->device_epoch) return counter;
  counter.epoch = profile->device_epoch;
  counter.missed_device_peak = !counter.now;
  if (counter.now) counter.at_peak = counter.now;
  return counter;
}

/* Returns the bytes of all the counters together. */
uint64_t dp_profile_total(struct dp_profile *profile, enum dp_view view);
/* Writes a `site` record for each of the `most` largest stacks, and one for all the rest. */
void dp_profile_write_sites(struct dp_profile *profile, struct dp_out *out, const char *moment, enum dp_view view,
                            unsigned most);
/* Adds the key `stack` to a record, and sees to it that its frames are written in the end. */
void dp_profile_name_stack(struct dp_profile *profile, struct dp_out *out, uint32_t counter);
/* Writes a whole profile: its sites at the heap's peak and now, those of its devices and refusals, and the frames of
 * all the stacks that have been named. */
void dp_profile_write(struct dp_profile *profile, struct dp_out *out, long pid, uint32_t image);

/* The most sites in a list of a peak. */
#define DP_MAX_SITES 1000

#endif
