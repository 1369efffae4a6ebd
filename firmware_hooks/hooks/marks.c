/* Phases, layers and named buffers: the entry points of devprof.h and the records that they write. */
#include "hooks.h"

#define PHASES 32
#define NAME_SIZE 128
/* Each reading of smaps takes about a millisecond. */
#define MAX_BOUNDARIES 1000
#define MAX_LAYERS 50000
/* The most `first` records for new[], and as many for the rest. */
#define MAX_FIRST_BLOCKS 4000
#define UNTAGGED_NOTICED_FROM 1024

static char phase_names[PHASES][32] = {"static", "main", "construct", "init", "run"};
static struct dp_heap phase_start;
static uint64_t phase_peak;
static bool deferring;
static int deferred_phase = -1;

/* Layers are written out in batches: formatting each at once would slow a small network by a percent. */
static struct step {
  char name[NAME_SIZE];
  uint64_t ns, count, extra;
} steps[32];
static unsigned step_count;

static struct {
  bool open;
  struct dp_heap heap;
  uint64_t started_ns, hooks_ns;
} layer;

const char *dp_phase_name(unsigned phase) { return phase_names[phase]; }

void dp_publish_phase(void) {
  dp_copy(dp_session.peak.profile->phase, phase_names[dp_session.phase], sizeof phase_names[0]);
}

/* Returns the nanoseconds that the program has lost to the hooks' slow work. */
static uint64_t lost_ns(void) { return dp_session.peak.spent_ns + dp_session.lost_ns; }

static void mark_heap(struct dp_heap *heap) {
  dp_blocks_mark(heap);
  if (heap->window_peak > phase_peak) phase_peak = heap->window_peak;
}

static void write_steps(void) {
  struct dp_out *out = &dp_session.out;
  for (const struct step *step = steps; step < steps + step_count; step++) {
    dp_begin(out, "step");
    dp_text(out, "layer", step->name);
    dp_number(out, "ns", step->ns);
    dp_number(out, "count", step->count);
    dp_number(out, "extra", step->extra);
    dp_end(out);
  }
  step_count = 0;
}

static void write_rss(unsigned phase) {
  struct dp_out *out = &dp_session.out;
  struct dp_memory memory;
  if (!layer.open) write_steps();
  if (!dp_session.emulated && !dp_protects_pages() && dp_read_memory(0, &memory)) {
    dp_begin(out, "rss");
    dp_text(out, "phase", phase_names[phase]);
    dp_number(out, "bytes", memory.rss);
    dp_number(out, "anon", memory.anonymous);
    dp_text(out, "source", memory.source);
    dp_end(out);
    dp_peak_update(&dp_session.peak, &memory);
  }
  dp_flush(out);
}

void dp_defer_rss(bool defer) {
  deferring = defer;
  if (!defer && deferred_phase >= 0) write_rss((unsigned)deferred_phase);
  deferred_phase = -1;
}

/* Ends the open layer, if there is one. The same readings serve as the start of the next. */
static void mark_layer_boundary(void) {
  struct dp_heap heap;
  uint64_t now = dp_now_ns();
  mark_heap(&heap);
  if (layer.open) {
    struct step *step = &steps[step_count++];
    uint64_t elapsed = now - layer.started_ns, in_hooks = lost_ns() - layer.hooks_ns;
    step->ns = elapsed > in_hooks ? elapsed - in_hooks : 0;
    step->count = heap.count - layer.heap.count;
    step->extra = heap.window_peak - layer.heap.live;
    layer.open = false;
  }
  if (step_count == sizeof steps / sizeof *steps) {
    write_steps();
    now = dp_now_ns();
  }
  layer.heap = heap;
  layer.started_ns = now;
  layer.hooks_ns = lost_ns();
}

const char *dp_open_layer(void) { return layer.open ? steps[step_count].name : NULL; }

const char *dp_interrupt_layer(void) {
  const char *name = dp_open_layer();
  layer.open = false;
  write_steps();
  return name;
}

static void list_untagged(const struct dp_block *block, void *context) {
  struct dp_out *out = context;
  unsigned kind = dp_counter_at(dp_session.peak.profile, block->counter)->kind;
  bool set_up = block->phase != DP_PHASE_MAIN && block->phase <= DP_PHASE_INIT;
  if (!set_up || block->tagged || (kind != DP_NEW_ARRAY && block->size < UNTAGGED_NOTICED_FROM)) return;
  dp_begin(out, "untagged");
  dp_text(out, "phase", dp_phase_name(block->phase));
  dp_number(out, "bytes", block->size);
  dp_address(out, "at", block->address);
  dp_address(out, "caller", dp_counter_caller(block->counter));
  dp_number(out, "new", kind != DP_MALLOC);
  dp_end(out);
}

void dp_close_phase(void) {
  struct dp_out *out = &dp_session.out;
  struct dp_heap heap;
  if (dp_guard_pass) dp_guard_check();
  if (layer.open) mark_layer_boundary();
  if (dp_session.touch_pass && dp_session.phase == DP_PHASE_RUN) dp_touch_release(out);
  if (dp_session.phase == DP_PHASE_INIT) {
    dp_blocks_visit(list_untagged, out);
    dp_mappings_write_code(out);
  }
  mark_heap(&heap);
  dp_begin(out, "phase");
  dp_text(out, "name", phase_names[dp_session.phase]);
  dp_number(out, "live", heap.live);
  dp_number(out, "peak", phase_peak);
  dp_number(out, "count", heap.count - phase_start.count);
  dp_number(out, "requested", heap.requested - phase_start.requested);
  dp_end(out);
  phase_start = heap;
  phase_peak = 0;
  if (deferring)
    deferred_phase = dp_session.phase;
  else
    write_rss(dp_session.phase);
}

void dp_switch_phase(unsigned phase) {
  static unsigned boundaries;
  if (phase == dp_session.phase) return;
  bool recorded = !dp_session.in_leak_test && boundaries++ < MAX_BOUNDARIES;
  if (recorded) {
    dp_begin(&dp_session.out, "enter");
    dp_text(&dp_session.out, "phase", phase_names[phase]);
    dp_number(&dp_session.out, "ns", dp_now_ns());
    dp_end(&dp_session.out);
    dp_close_phase();
  }
  dp_session.phase = (uint8_t)phase;
  dp_publish_phase();
  if (recorded && dp_session.touch_pass && phase == DP_PHASE_RUN) dp_touch_protect();
}

void dp_note_allocation(const struct dp_tag *tag, uintptr_t address, size_t size, uint32_t counter) {
  struct dp_out *out = &dp_session.out;
  if (dp_session.in_leak_test && address) return;
  dp_session_lock();
  dp_begin(out, address ? "alloc" : "refused");
  if (tag) {
    dp_text(out, "name", tag->name);
    dp_text(out, "kind", tag->kind);
    dp_text(out, "site", tag->site);
  }
  dp_text(out, "phase", phase_names[dp_session.phase]);
  dp_number(out, "bytes", size);
  dp_address(out, address ? "at" : "caller", address ? address : dp_counter_caller(counter));
  if (!address) dp_profile_name_stack(dp_session.peak.profile, out, counter);
  dp_end(out);
  bool set_up = dp_session.phase != DP_PHASE_RUN;
  if (address && set_up && dp_session.touch_pass) dp_touch_add(address, size);
  /* The caller is about to fill the block, which is when the kernel may kill it. */
  if (set_up || !address || size >= 1u << 20) dp_flush(out);
  dp_session_unlock();
}

void dp_note_first_block(const struct dp_block *block, bool is_array) {
  static unsigned noted[2];
  struct dp_out *out = &dp_session.out;
  if (noted[is_array] >= MAX_FIRST_BLOCKS || (!is_array && block->size < UNTAGGED_NOTICED_FROM)) return;
  dp_session_lock();
  struct dp_stack_counter *counter = dp_counter_at(dp_session.peak.profile, block->counter);
  if (counter->has_first_record) return dp_session_unlock();
  counter->has_first_record = true;
  noted[is_array]++;
  dp_begin(out, "first");
  dp_profile_name_stack(dp_session.peak.profile, out, block->counter);
  dp_number(out, "bytes", block->size);
  dp_address(out, "at", block->address);
  dp_number(out, "array", is_array);
  dp_end(out);
  dp_flush(out);
  dp_session_unlock();
}

void dp_note_release(uintptr_t address) {
  if (dp_session.in_leak_test) return;
  dp_session_lock();
  if (dp_session.touch_pass) {
    dp_touch_remove(address);
  } else if (dp_session.phase != DP_PHASE_RUN && dp_session.phase != DP_PHASE_MAIN) {
    /* Only a release during set-up decides whether a buffer is persistent. */
    dp_begin(&dp_session.out, "free");
    dp_address(&dp_session.out, "at", address);
    dp_end(&dp_session.out);
  }
  dp_session_unlock();
}

DP_EXPORT void devprof_v1_phase(const char *name) {
  if (!name || !*name || !dp_enter()) return;
  char cut[sizeof phase_names[0]];
  cut[0] = 0;
  dp_append(cut, sizeof cut, name);
  unsigned phase = 0;
  while (phase < PHASES - 1 && phase_names[phase][0] && !dp_same(phase_names[phase], cut)) phase++;
  if (!phase_names[phase][0]) dp_append(phase_names[phase], sizeof cut, phase < PHASES - 1 ? cut : "other");
  dp_switch_phase(phase);
  dp_leave();
}

DP_EXPORT void devprof_v1_layer(const char *name) {
  static unsigned layers;
  if (dp_session.in_leak_test || !dp_enter()) return;
  dp_watch_faults();
  if (dp_guard_pass) dp_guard_check();
  mark_layer_boundary();
  if (name && layers++ < MAX_LAYERS) {
    steps[step_count].name[0] = 0;
    dp_append(steps[step_count].name, NAME_SIZE, name);
    layer.open = true;
  }
  dp_leave();
}

DP_EXPORT void devprof_v1_buffer(const char *name, const volatile void *address, size_t bytes) {
  struct dp_out *out = &dp_session.out;
  if (!name || !address || !dp_enter()) return;
  dp_begin(out, "named");
  dp_text(out, "name", name);
  dp_text(out, "phase", phase_names[dp_session.phase]);
  dp_number(out, "bytes", bytes);
  dp_address(out, "at", (uintptr_t)address);
  dp_address(out, "caller", (uintptr_t)__builtin_return_address(0));
  dp_end(out);
  dp_flush(out);
  if (dp_session.touch_pass && dp_session.phase != DP_PHASE_RUN) dp_touch_add((uintptr_t)address, bytes);
  dp_leave();
}

DP_EXPORT void devprof_v1_announce(unsigned long long bytes) {
  if (!dp_enter()) return;
  dp_begin(&dp_session.out, "announce");
  dp_number(&dp_session.out, "bytes", bytes);
  dp_end(&dp_session.out);
  dp_flush(&dp_session.out);
  dp_leave();
}
