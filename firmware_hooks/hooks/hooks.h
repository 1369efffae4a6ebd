/* What the parts of the hooks share. Lock order: the session, then the block shards. */
#ifndef DP_HOOKS_H
#define DP_HOOKS_H

#include "../common/snapshot.h"

#define DP_EXPORT __attribute__((visibility("default"), used))
#define DP_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/* A static link reaches the hooks through the linker's --wrap; a dynamic one by symbol order. */
#ifdef DP_STATIC
#define DP_SYMBOL(name) "__wrap_" #name
#else
#define DP_SYMBOL(name) #name
#endif

/* Returns the program's errno. Both glibc and musl keep it behind this function. */
int *__errno_location(void) __attribute__((visibility("default")));
static inline int dp_errno(void) { return *__errno_location(); }

/* ---- locks */

void dp_lock_wait(int *lock);
static inline void dp_lock(int *lock) {
  if (__builtin_expect(__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE), 0)) dp_lock_wait(lock);
}
static inline void dp_unlock(int *lock) { __atomic_store_n(lock, 0, __ATOMIC_RELEASE); }

/* ---- regions.c: the hooks' own memory, which is never taken from the program's allocator */

struct dp_region {
  void *base;
  size_t size;
  enum dp_role role;
  struct dp_region *next;
  bool listed;
};
/* Makes room for `size` bytes, keeping the contents, which may move. */
bool dp_region_reserve(struct dp_region *region, size_t size);
/* Remaps a region to a larger size, so that there are never two copies of it. Its pages may move. */
bool dp_region_enlarge(struct dp_region *region, size_t size);
/* Swaps in fresh pages and releases the old ones. The profile is told where all the regions are. */
void dp_region_replace(struct dp_region *region, void *base, size_t size);
/* Notes that a region's pages have been remapped, with their contents, to `base`. */
void dp_region_moved(struct dp_region *region, void *base, size_t size);
/* Returns false if another thread was changing a region when this process was forked. */
bool dp_regions_are_consistent(void);

/* ---- blocks.c: every live heap block, and the exact peak of their total */

struct dp_block {
  uintptr_t address;
  size_t size;
  uint32_t counter;
  /* One of the phases of set-up, or else DP_PHASE_MAIN. */
  unsigned phase;
  bool tagged;
  /* As in dp_block_entry. */
  bool sampled;
  uint16_t number;
};

struct dp_heap {
  /* `window_peak` is the highest total since the previous dp_blocks_mark. */
  uint64_t live, window_peak, peak, count, requested;
};

/* Returns the number of the shard in which a block at this address is kept. */
unsigned dp_shard_of(uintptr_t address);
/* Adds a block, whose counter is one of its shard's. Returns false if the table could not grow. */
bool dp_blocks_add(const struct dp_block *block);
/* Removes a block, or returns false if it is unknown. Checks RSS first if the heap may be about to shrink. */
bool dp_blocks_remove(uintptr_t address, struct dp_block *removed);
/* Finds a block by any word that may be its address, and leaves it in the table. */
bool dp_blocks_find(uintptr_t address, struct dp_block *found);
/* Takes its model from a block, if there is one at this address. */
void dp_blocks_forget_model(uintptr_t address);
/* Reads the heap's totals, and starts a new window for its peak. */
void dp_blocks_mark(struct dp_heap *heap);
/* Locks or unlocks every shard. */
void dp_blocks_freeze(bool frozen);
void dp_blocks_visit(void (*visit)(const struct dp_block *, void *), void *context);
/* Returns the bytes of addresses that the table takes. */
size_t dp_blocks_table_bytes(void);
/* Unmaps the table for good, and returns the bytes that it took. The counters keep what they had. */
size_t dp_blocks_give_up(void);
/* Empties the table in a forked child, which has one thread: the blocks that it inherits are its parent's. */
void dp_blocks_reset(void);

/* ---- session.c: the state of the run and its capture */

enum dp_state { DP_UNSTARTED, DP_ACTIVE, DP_DISABLED };

/* What a project says of the buffer that it is about to allocate. */
struct dp_tag {
  const char *name, *kind, *type, *site;
  size_t bytes;
};

/* A call of operator new that is under way, and the block that it has had from malloc. */
struct dp_new_call {
  /* 0 if there is none, or once malloc has counted it. */
  uintptr_t site;
  size_t size;
  enum dp_kind kind;
  uintptr_t block_start, block_end;
};

/* Addresses of this thread's stack that are known to be readable. */
struct dp_known_stack {
  uintptr_t start;
  size_t size;
};

struct dp_thread {
  /* Set while this thread is inside the hooks or the real allocator. */
  bool busy;
  /* Set while it records the stack of a refused allocation, for which the profile keeps room. */
  bool was_refused;
  /* The number of the model that it works for, or 0. */
  uint8_t model;
  struct dp_tag tag;
  struct dp_new_call new_call;
  struct dp_known_stack known_stack;
};
extern DP_THREAD_LOCAL struct dp_thread dp_thread;

struct dp_session {
  enum dp_state state;
  /* Set while the leak test repeats the same work, which writes no phase, layer or buffer records. */
  bool in_leak_test;
  bool touch_pass, emulated;
  /* The host wants the first block of each stack, to find the buffers of a network that has no tags. */
  bool records_first_blocks;
  /* How often the leak test is to repeat the work. */
  unsigned repeats;
  uint8_t phase;
  /* Some stack's counter is full, so none is to be used before it has been checked. */
  bool has_full_counter;
  /* The table of blocks has been given up, and no block is counted any more. */
  bool has_no_table;
  /* How long the program has been held back by the monitor, and by learning its stacks. */
  uint64_t lost_ns;
  struct dp_peak peak;
  struct dp_out out;
};
extern struct dp_session dp_session;

/* Returns the value of the environment variable whose name and "=" are `prefix`, or "". */
const char *dp_getenv(const char *prefix);
void dp_start(void);
void dp_finish(void);
/* Marks this thread busy and takes the session lock. Returns false when the hooks are disabled or re-entered; then do
 * not call dp_leave. */
bool dp_enter(void);
void dp_leave(void);
/* Takes the session lock, for a caller that is already busy. */
void dp_session_lock(void);
void dp_session_unlock(void);
/* Checks for a new peak of RSS, for a busy caller that is about to release so many bytes. */
void dp_watch_rss(size_t releasing);
/* Does what dp_watch_rss does, for a caller that is not busy. */
void dp_before_release(size_t releasing);
#define DP_ANY_AMOUNT SIZE_MAX
/* Returns whether this is the process that the session began in, and not a vfork child that shares its memory. */
bool dp_is_own_process(void);
/* Reads RSS, and has the whole job read. Needs the session lock. */
void dp_take_last_reading(void);

/* ---- process_slot.c: this process's slot in the job's process table */

/* Claims this process's slot. Returns false if other hooks in this image have it: those that are linked in, where these
 * are preloaded. */
bool dp_slot_claim(const char *table_path);
void dp_slot_claim_after_fork(void);
/* Returns whether the slot is in the process table, where the monitor sees it. */
bool dp_slot_is_shared(void);
void dp_slot_set_flags(unsigned flag);
/* Notes that the hooks' tables are about to grow by `total` bytes, of which `shared` are in the profile. */
void dp_slot_add_overhead(ptrdiff_t total, size_t shared);
/* Returns the bytes of the hooks' private, writable memory, which count against `ulimit -d`. */
size_t dp_slot_own_data_bytes(void);
/* Notes that the hooks have mapped `change` more bytes of addresses. */
void dp_slot_change_addresses(ptrdiff_t change);
/* Maps the first `size` bytes of this process's part of the monitor's file of profiles, or returns NULL. */
struct dp_profile *dp_slot_map_profile(size_t size);
/* Adds `change` bytes to the slot's heap, and raises the job's peak heap. For busy callers. */
void dp_slot_change_heap(ptrdiff_t change);
/* Returns the job's process table, or NULL if there is none. */
struct dp_process_table *dp_slot_table(void);

/* ---- readings.c */

/* Has the monitor read the whole job. Unless `always`, only while that takes little of the program's time. */
void dp_request_job_reading(bool always);

/* ---- marks.c: phases, layers and named buffers */

enum { DP_PHASE_STATIC, DP_PHASE_MAIN, DP_PHASE_CONSTRUCT, DP_PHASE_INIT, DP_PHASE_RUN, DP_FIRST_OWN_PHASE };
const char *dp_phase_name(unsigned phase);
/* Closes the current phase and begins another. This and the next three need the session lock. */
void dp_switch_phase(unsigned phase);
/* Copies the phase's name to the profile, for the monitor. */
void dp_publish_phase(void);
/* Writes the records of the current phase's end. */
void dp_close_phase(void);
/* Holds back the reading of RSS at a phase's end, or lets it go ahead. */
void dp_defer_rss(bool defer);
/* Returns the name of the layer that is running, or NULL. */
const char *dp_open_layer(void);
/* Writes out the finished layers. Returns the name of the unfinished one, or NULL. */
const char *dp_interrupt_layer(void);
/* Records a tagged buffer's allocation, or a failed one if `address` is 0. This and the next two are for busy
 * callers. */
void dp_note_allocation(const struct dp_tag *tag, uintptr_t address, size_t size, uint32_t counter);
/* Records a block, if it is the first of its stack and may be a buffer. */
void dp_note_first_block(const struct dp_block *block, bool is_array);
/* Records that a tagged or watched block is freed. */
void dp_note_release(uintptr_t address);

/* ---- room.c and refusals.c: allocations that fail. All but the resets are for busy callers that hold no lock. */

/* No board has this much for one request. */
#define DP_ABSURD_BYTES (sizeof(size_t) == 8 ? (uint64_t)256 << 30 : (uint64_t)3 << 30)

/* Makes room for an allocation of `bytes` more that has failed. Returns true if it is worth another try, after which
 * the caller must call dp_restore_limits. */
bool dp_make_room(size_t bytes);
void dp_restore_limits(void);
/* Runs `again`, which repeats an allocation of `bytes` more that has failed, if the hooks may have been in its way. */
#define DP_RETRY(bytes, again) \
  do {                         \
    if (dp_make_room(bytes)) { \
      again;                   \
      dp_restore_limits();     \
    }                          \
  } while (0)
/* Gives the table of blocks up, since it has missed one. The heap is unknown from then on. */
void dp_give_up_table(void);
/* Undoes, in a forked child, what another thread was doing to make room. */
void dp_room_reset(void);
/* Records an allocation that was refused. `tag` is NULL unless it was for a named buffer. */
void dp_note_refusal(const struct dp_tag *tag, size_t size, uintptr_t site, enum dp_kind kind);
/* Forgets the stacks of earlier refusals, in a new image or process. */
void dp_refusals_reset(void);

/* ---- driver_refusals.c: memory that a driver refuses */

/* Records an mmap that has failed with ENOMEM, if a driver refused it, and else returns false. For busy callers. */
bool dp_note_refused_device_mapping(int fd, size_t size, uintptr_t site);

/* ---- mappings.c: memory that does not come from malloc. All need the session lock. */

/* Notes the anonymous mappings that the loader has made. */
void dp_mappings_start(void);
/* Takes all mappings for the parent's, in a forked child. */
void dp_mappings_reset(void);
/* Notes that the stack of this counter has loaded the library at `start`. */
void dp_mappings_add_library(uintptr_t start, uint32_t counter);
/* Writes where each file's code lies, by which the host names a `caller`. */
void dp_mappings_write_code(struct dp_out *out);

/* ---- devices.c: mappings of devices and dma-bufs. They need the session lock, unless they say otherwise. */

/* Writes the `name` of what a descriptor is open on, and returns whether that is a device or a dma-buf. Needs no lock. */
bool dp_read_device(int fd, char *name, size_t size);
/* Returns whether a descriptor is a device's or a dma-buf's. Its `number` in the profile is 0 if there is no room. */
bool dp_device_of(int fd, unsigned *number);
/* Adds `change` to the amount of a counter of device mappings, which is `bytes` more, and keeps their peak. */
void dp_devices_count(struct dp_stack_counter *counter, uint64_t change, int64_t bytes);
/* Returns whether any device is mapped. Needs no lock. */
bool dp_devices_are_mapped(void);
void dp_devices_reset(void);

/* ---- models.c: the model that each allocation is for. Only the preloaded hooks have it. All are for busy callers. */

#define DP_WHOLE_FILE 0x80u
#ifdef DP_PRELOAD
extern unsigned dp_model_count;
#else
#define dp_model_count 0
#endif
/* Returns the number of the model that an allocation is for, or 0; with DP_WHOLE_FILE if it can hold just its file. */
unsigned dp_model_for(size_t size, enum dp_kind kind);
/* Notes where the block or the mapping of a file lies that dp_model_for was asked about. Returns the number of the
 * model for which the block is evidence, or 0. */
unsigned dp_models_note(uintptr_t address, size_t size, bool is_mapped);
void dp_models_note_unmapped(uintptr_t start, uintptr_t end);
/* Adds the frame for what dp_model_for gave, and returns its unit. Needs the session lock. */
uint32_t dp_models_add_frame(uint32_t parent, unsigned tie);
/* Forgets what is in the profile, in a forked child. */
void dp_models_reset(void);

/* ---- touch.c: which pages of each buffer an inference uses. All need the session lock. */

void dp_touch_add(uintptr_t address, size_t size);
void dp_touch_remove(uintptr_t address);
/* Takes access away from the pages of all the buffers that have been added. */
void dp_touch_protect(void);
/* Gives access back, and writes which pages were not used. */
void dp_touch_release(struct dp_out *out);

/* ---- project/guards.c: accesses outside a project's buffers. The preloaded hooks have none of it. */

#ifdef DP_PRELOAD
#define dp_guard_pass false
#else
extern bool dp_guard_pass;
#endif
void dp_guard_start(void);
/* The following are for a guard pass only. */
/* Returns zeroed memory between guards, if this thread's tag is that of a persistent buffer; else NULL. For busy
 * callers. */
void *dp_guard_allocate(size_t size, size_t alignment);
/* Gives a guarded block's size. Returns false for a block that is not from dp_guard_allocate. */
bool dp_guard_size(const void *address, size_t *size);
/* Frees a guarded block. Returns false for any other. */
bool dp_guard_free(void *address);
/* Checks the canaries. Needs the session lock. */
void dp_guard_check(void);

/* Returns whether this pass protects pages, in which case its RSS means nothing. */
static inline bool dp_protects_pages(void) { return dp_session.touch_pass || dp_guard_pass; }

/* ---- faults.c: where a crash happens */

void dp_watch_faults(void);
/* Two bytes on, an instruction reads like the return addresses of other records. */
#define DP_AS_RETURN_ADDRESS(instruction) ((instruction) + 2)

/* ---- profile_builder.c: this process's profile. It moves as it grows, so `dp_session.peak.profile` may be used only
 * under the session lock or a shard's. */

/* Where this process's profile has its `paused`, at an address that never moves. It points at NULL before the start,
 * and in a forked child until that has a profile of its own. */
extern int32_t **dp_own_pause;
/* Starts an empty profile, in a process that has one thread. */
bool dp_profile_start(void);
/* Returns the return address of a counter's innermost frame. Needs the session lock. */
uintptr_t dp_counter_caller(uint32_t number);
/* Returns whether a counter's number of blocks is about to overflow, so that its stack needs another. */
static inline bool dp_counter_is_full(const struct dp_stack_counter *counter) {
  return counter->now >> 63;
}

bool dp_wait_for_monitor(void);
/* Waits while the monitor is reading the tables. Returns false if this process has no profile. */
static inline bool dp_may_count(void) {
  const int32_t *paused = *dp_own_pause;
  return __builtin_expect(paused && !__atomic_load_n(paused, __ATOMIC_RELAXED), 1) || dp_wait_for_monitor();
}

/* ---- stacks.c: the callers above an allocation */

bool dp_stacks_start(void);
/* Returns the counter of the stack from the return address `site` outwards; 0 if none can be had. For busy callers that
 * do not hold the session lock. */
uint32_t dp_current_stack_counter(uintptr_t site, enum dp_kind kind, unsigned shard, size_t size);
/* Calls `visit` with each word of this thread's stack in which a caller's register may be saved. Called likewise. */
void dp_each_saved_register(void (*visit)(uintptr_t word, void *), void *context);
/* Forgets all unwind rules and stacks, since a library may have been unloaded. Needs the session lock. */
void dp_stacks_forget_code(void);

/* ---- allocator.c */

/* Returns whether this call is to be counted. The thread is then busy, until dp_count or until the caller ends that. */
bool dp_counting(void);
/* Counts a new block, and returns `address`, which is NULL if the allocation failed. */
void *dp_count(void *address, size_t size, uintptr_t site, enum dp_kind kind);
/* Removes a block before it is freed, or returns false if it is unknown. For busy callers. */
bool dp_forget(void *address, struct dp_block *block);
/* Returns whether the program's calls of malloc come to the hooks at all. */
bool dp_intercepts_malloc(void);

#ifndef DP_STATIC
/* Returns the definition of `name` that the hooks hide. */
void *dp_next_symbol(const char *name);
/* Does what dp_next_symbol does, once, into `cache`, which starts as NULL. What dlsym allocates is not counted. */
void *dp_next_cached(void **cache, const char *name);
#define DP_NEXT(name) ({ static void *cache; dp_next_cached(&cache, name); })
/* Returns a definition in a library that the program may have opened privately, where RTLD_NEXT does not see it. */
void *dp_symbol_in(const char *library, const char *name);
/* Returns what one loaded file exports as `name`, with a NULL address if nothing. It takes no lock. */
struct dp_symbol {
  void *address;
  size_t size;
};
struct dp_symbol dp_symbol_of(uintptr_t bias, uintptr_t dynamic_section, const char *name);
#endif

#endif
