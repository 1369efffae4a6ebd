/* Writes a profile as records. The hooks do that for snapshots, and the monitor for a process that has ended. */
#include "profile.h"

#define MAX_COUNTERS (DP_PROFILE_BYTES / sizeof(struct dp_stack_counter))
/* After this many sites of a peak, those below 1/8192 of it go into the rest. */
#define SITES_OF_ANY_SIZE 200

/* `sampled` bytes are known from samples, of which none stood for more than `weight`. */
struct amount {
  uint64_t bytes, blocks, sampled, weight;
};

static uint32_t last_counter(const struct dp_profile *profile) {
  return (uint32_t)dp_min(__atomic_load_n(&profile->counters, __ATOMIC_ACQUIRE), MAX_COUNTERS - 1);
}

static bool is_in_counter_sheet(const struct dp_profile *profile, uint32_t number) {
  uint32_t sheet = number / DP_COUNTERS_IN_A_SHEET;
  return profile->counter_sheets[sheet / 8] >> sheet % 8 & 1;
}

static bool is_counter(const struct dp_profile *profile, uint32_t number) {
  return number <= last_counter(profile) && is_in_counter_sheet(profile, number);
}

/* Returns the number of the counter after this one, or 0 if there is none up to `last`. */
static uint32_t next_counter(const struct dp_profile *profile, uint32_t number, uint32_t last) {
  for (number++; number <= last; number = (number | (DP_COUNTERS_IN_A_SHEET - 1)) + 1)
    if (is_in_counter_sheet(profile, number)) return number;
  return 0;
}

static struct amount amount_of(const struct dp_profile *profile, const struct dp_stack_counter *counter,
                               enum dp_view view) {
  bool is_sampled = counter->kind == DP_PYTHON_OBJECTS;
  bool is_mapping = counter->kind >= DP_ANONYMOUS_MAPPING && !is_sampled;
  uint64_t both = __atomic_load_n(&counter->now, __ATOMIC_RELAXED);
  if (view == DP_HEAP_AT_PEAK && counter->epoch == profile->epoch) both = counter->at_peak;
  if (view >= DP_DEVICES_AT_PEAK) {
    struct dp_stack_counter later = dp_after_device_peak(profile, *counter);
    bool is_in_view = counter->kind == DP_DEVICE_MAPPING && later.missed_device_peak == (view == DP_DEVICES_OFF_PEAK);
    both = is_in_view ? later.at_peak : 0;
  } else if (view != DP_CHANGED && is_mapping != (view == DP_MAPPED)) {
    both = 0;
  }
  uint64_t bytes = both % DP_BLOCK * (is_mapping ? DP_MAPPING_UNIT : 1), sampled = is_sampled ? bytes : 0;
  return (struct amount){bytes, both / DP_BLOCK, sampled, sampled ? 1u << counter->sample_bits : 0};
}

uint64_t dp_profile_total(struct dp_profile *profile, enum dp_view view) {
  uint64_t total = 0;
  for (uint32_t number = 0, last = last_counter(profile); (number = next_counter(profile, number, last));)
    total += amount_of(profile, dp_counter_at(profile, number), view).bytes;
  return total;
}

/* Returns the number of bits in what a site is ranked by; 0 if it has nothing to say. */
static unsigned rank_of(const struct dp_stack_counter *counter, struct amount amount, enum dp_view view) {
  uint64_t weight = amount.bytes + (amount.blocks != 0);
  if (view == DP_CHANGED) weight = (uint32_t)__builtin_labs((int32_t)((uint32_t)amount.bytes - counter->reported));
  return weight ? 64 - (unsigned)__builtin_clzll(weight) : 0;
}

void dp_profile_name_stack(struct dp_profile *profile, struct dp_out *out, uint32_t counter) {
  if (is_counter(profile, counter)) dp_counter_at(profile, counter)->needs_frames = 1;
  dp_number(out, "stack", counter);
}

static void write_site(struct dp_profile *profile, struct dp_out *out, const char *moment, uint32_t number,
                       struct amount amount) {
  unsigned kind = number ? dp_counter_at(profile, number)->kind : DP_MALLOC;
  dp_begin(out, "site");
  dp_text(out, "moment", moment);
  dp_profile_name_stack(profile, out, number);
  dp_number(out, "bytes", amount.bytes);
  dp_number(out, "blocks", amount.blocks);
  dp_number(out, "new", kind == DP_NEW || kind == DP_NEW_ARRAY);
  if (amount.sampled) dp_number(out, "sampled", amount.sampled);
  if (amount.sampled) dp_number(out, "weight", amount.weight);
  dp_end(out);
}

void dp_profile_write_sites(struct dp_profile *profile, struct dp_out *out, const char *moment, enum dp_view view,
                            unsigned most) {
  uint32_t of_rank[65] = {0}, highest = last_counter(profile);
  uint64_t total = 0;
  for (uint32_t number = 0; (number = next_counter(profile, number, highest));) {
    const struct dp_stack_counter *counter = dp_counter_at(profile, number);
    struct amount amount = amount_of(profile, counter, view);
    of_rank[rank_of(counter, amount, view)]++;
    total += amount.bytes;
  }
  /* All above the `last` rank are written, and of that one as many as there is `room` for. */
  unsigned last = 64, room = most;
  for (; last > 1 && of_rank[last] <= room; last--) {
    bool negligible = most == DP_MAX_SITES && most - room >= SITES_OF_ANY_SIZE && total >> 13 >> (last - 1) > 1;
    room = negligible ? 0 : room - of_rank[last];
    if (negligible) break;
  }
  struct amount rest = {0};
  for (uint32_t number = 0; (number = next_counter(profile, number, highest));) {
    struct dp_stack_counter *counter = dp_counter_at(profile, number);
    struct amount amount = amount_of(profile, counter, view);
    unsigned rank = rank_of(counter, amount, view);
    if (rank > last || (rank == last && room)) {
      room -= rank == last;
      write_site(profile, out, moment, number, amount);
      if (view == DP_CHANGED) counter->reported = (uint32_t)amount.bytes;
    } else {
      rest.bytes += amount.bytes;
      rest.blocks += amount.blocks;
      rest.sampled += amount.sampled;
      if (amount.weight > rest.weight) rest.weight = amount.weight;
    }
  }
  if (rest.blocks && view != DP_CHANGED) write_site(profile, out, moment, 0, rest);
}

#define NAMED UINT32_MAX

/* Writes a `stack` record. Each frame is written once: a stack that reaches a frame already written says whose outer
 * frames it shares. `writers` has that stack for each of so many `units`, and NAMED for a name that is used. */
static void write_stack(struct dp_profile *profile, struct dp_out *out, uint32_t number, uint32_t *writers,
                        uint32_t units) {
  const struct dp_stack_counter *counter = dp_counter_at(profile, number);
  uint32_t unit = dp_node_at(profile, counter->leaf)->parent, joined = 0, shared = 0;
  char digits[24];
  dp_begin(out, "stack");
  dp_number(out, "id", number);
  dp_number(out, "kind", counter->kind);
  if (counter->kind == DP_DEVICE_MAPPING) dp_number(out, "device", counter->shard);
  dp_text(out, "calls", "");
  for (unsigned depth = 0; unit != profile->root && unit < units && depth < 2 * DP_MAX_FRAMES; depth++) {
    const struct dp_frame_node *node = dp_node_at(profile, unit);
    if (!joined && writers) joined = writers[unit];
    if (joined) {
      shared++;
    } else {
      if (writers) writers[unit] = number;
      bool has_name = node->file == DP_PYTHON_FRAME || node->file == DP_MODEL_FRAME;
      uint64_t name = node->address >> DP_NUMBER_BITS;
      if (writers && has_name && name < units) writers[name] = NAMED;
      if (depth) dp_more(out, ",");
      dp_more(out, dp_format(digits, node->file, 10));
      dp_more(out, ":");
      dp_more(out, dp_format(digits, node->address, 16));
    }
    unit = node->parent;
  }
  if (joined) {
    dp_number(out, "joins", joined);
    dp_number(out, "shared", shared);
  }
  dp_end(out);
}

static void write_name(struct dp_profile *profile, struct dp_out *out, uint32_t unit) {
  const struct dp_name *name = (struct dp_name *)dp_node_at(profile, unit);
  dp_begin(out, "name");
  dp_number(out, "id", unit);
  dp_text(out, "text", name->text);
  if (name->file) dp_text(out, "file", ((struct dp_name *)dp_node_at(profile, name->file))->text);
  dp_end(out);
}

static void write_files(struct dp_profile *profile, struct dp_out *out, enum dp_file_list list) {
  for (uint32_t unit = profile->last_files[list], above = profile->units; unit && unit < above;) {
    const struct dp_file *file = (struct dp_file *)dp_node_at(profile, unit);
    dp_begin(out, list == DP_DEVICES ? "device" : "file");
    dp_number(out, "id", file->number);
    if (list == DP_CODE_FILES) dp_text(out, "build", file->build_id);
    dp_text(out, "path", file->path);
    dp_end(out);
    above = unit;
    unit = file->earlier;
  }
}

static void write_refusal(struct dp_profile *profile, struct dp_out *out, const char *moment,
                          struct dp_refusal refusal) {
  if (is_counter(profile, refusal.counter))
    write_site(profile, out, moment, refusal.counter, (struct amount){.bytes = refusal.bytes, .blocks = 1});
}

void dp_profile_write(struct dp_profile *profile, struct dp_out *out, long pid, uint32_t image) {
  /* A kill may have come between an allocation and the epoch that it was to start. */
  bool peak_is_now = dp_profile_total(profile, DP_HEAP_NOW) > dp_profile_total(profile, DP_HEAP_AT_PEAK);
  enum dp_view at_peak = peak_is_now ? DP_HEAP_NOW : DP_HEAP_AT_PEAK;
  dp_begin(out, "profile");
  dp_number(out, "pid", (uint64_t)pid);
  dp_number(out, "image", image);
  dp_number(out, "peak", dp_profile_total(profile, at_peak));
  dp_number(out, "mapped", profile->mapped_peak);
  dp_number(out, "shortened", profile->shortened);
  dp_number(out, "overflowed", profile->overflowed);
  if (profile->has_python) dp_number(out, "python", 1);
  dp_end(out);
  dp_profile_write_sites(profile, out, "heap", at_peak, DP_MAX_SITES);
  dp_profile_write_sites(profile, out, "exit", DP_HEAP_NOW, 200);
  dp_profile_write_sites(profile, out, "mapped", DP_MAPPED, 200);
  dp_profile_write_sites(profile, out, "devices", DP_DEVICES_AT_PEAK, 200);
  dp_profile_write_sites(profile, out, "devices-off-peak", DP_DEVICES_OFF_PEAK, 200);
  write_refusal(profile, out, "largest-refusal", profile->largest_refusal);
  write_refusal(profile, out, "last-refusal", profile->last_refusal);
  write_files(profile, out, DP_CODE_FILES);
  write_files(profile, out, DP_DEVICES);
  uint32_t last = last_counter(profile);
  uint32_t units = dp_min(profile->units, DP_PROFILE_BYTES / sizeof(struct dp_frame_node));
  uint32_t *writers = dp_map_small_pages(units * sizeof *writers);
  for (uint32_t number = 0; (number = next_counter(profile, number, last));)
    if (dp_counter_at(profile, number)->needs_frames) write_stack(profile, out, number, writers, units);
  for (uint32_t unit = 0; writers && unit < units; unit++)
    if (writers[unit] == NAMED) write_name(profile, out, unit);
  if (writers) DP_SYS(munmap, writers, units * sizeof *writers);
  dp_begin(out, "profile-end");
  dp_end(out);
  dp_flush(out);
}
