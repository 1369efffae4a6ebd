/* The job's memory over time. Each point is the highest of an interval that is 1/100 of the time so far, so that no
 * peak is lost, nothing is kept in memory, and a month takes some 1,600 points. */
#include "monitor.h"

#define MIN_INTERVAL_MS 10
#define FIRST_STACK_SAMPLE_MS 400
#define MAX_CHANGED_SITES 24

static struct dp_out out;
static uint64_t interval_end_ms, next_stack_sample_ms = FIRST_STACK_SAMPLE_MS;
/* The point that is in progress, and the one before, which is `held_back` if it is the same as its predecessor. */
static struct sample highest, last;
static bool in_progress, held_back;

void timeline_start(uint64_t started_ns) {
  open_records(&out, "timeline");
  dp_begin(&out, "clock");
  dp_number(&out, "ns", started_ns);
  dp_end(&out);
}

static void write_point(const struct sample *point) {
  dp_begin(&out, "point");
  dp_number(&out, "ms", point->ms);
  dp_number(&out, "rss", point->usage.rss);
  dp_number(&out, "anon", point->usage.anonymous);
  if (point->usage.swap) dp_number(&out, "swap", point->usage.swap);
  if (config->attached) dp_number(&out, "shared", point->usage.shared);
  dp_number(&out, "total", point->total);
  if (point->most > point->total) dp_number(&out, "doubt", point->most - point->total);
  if (point->has_heap) dp_number(&out, "heap", point->heap);
  if (point->addresses) dp_number(&out, "addresses", point->addresses);
  if (!point->with_hooks) dp_number(&out, "hooks", 0);
  dp_end(&out);
}

/* Ends the point in progress. Of a run of equal points only the first and the last are written. */
static void end_point(bool may_hold_back) {
  if (in_progress) {
    bool same = highest.usage.rss == last.usage.rss && highest.usage.anonymous == last.usage.anonymous &&
                highest.heap == last.heap && highest.addresses == last.addresses && highest.total == last.total &&
                highest.most >> 18 == last.most >> 18;
    if (held_back && !same) write_point(&last);
    last = highest;
    held_back = same;
    in_progress = false;
    if (!held_back) write_point(&last);
  }
  if (held_back && !may_hold_back) write_point(&last);
  held_back &= may_hold_back;
  dp_flush(&out);
}

bool timeline_is_due(uint64_t ms) { return ms >= interval_end_ms; }

void timeline_add(const struct sample *sample) {
  if (!in_progress) highest = (struct sample){0};
  in_progress = true;
  if (sample->usage.rss + sample->usage.swap >= highest.usage.rss + highest.usage.swap) {
    highest.ms = sample->ms;
    highest.with_hooks = sample->with_hooks;
  }
  dp_usage_raise(&highest.usage, &sample->usage);
  if (sample->addresses > highest.addresses) highest.addresses = sample->addresses;
  if (sample->total > highest.total) highest.total = sample->total;
  if (sample->most > highest.most) highest.most = sample->most;
  highest.has_heap |= sample->has_heap;
  if (sample->has_heap && sample->heap > highest.heap) highest.heap = sample->heap;
  if (!timeline_is_due(sample->ms)) return;
  end_point(true);
  uint64_t interval_ms = sample->ms / 100;
  interval_end_ms = sample->ms + (interval_ms < MIN_INTERVAL_MS ? MIN_INTERVAL_MS : interval_ms);
}

static void write_moment(const char *type, uint64_t ms) {
  dp_begin(&out, type);
  dp_number(&out, "ms", ms);
  dp_end(&out);
}

void timeline_mark(const char *type, uint64_t ms) {
  end_point(false);
  write_moment(type, ms);
  dp_flush(&out);
}

static void count_entry(long number, void *count) {
  (void)number;
  ++*(uint64_t *)count;
}

/* Writes the number of the job's open descriptors. An empty pipe or socket takes too little to show in the total. */
static void write_descriptors(uint64_t ms) {
  uint64_t count = 0;
  FOR_EACH_PROCESS(process)
    if (process->has_memory) each_numbered_entry(dp_proc_path(process->thread, "fd"), count_entry, &count);
  dp_begin(&out, "descriptors");
  dp_number(&out, "ms", ms);
  dp_number(&out, "count", count);
  dp_end(&out);
}

bool timeline_begin_stack_sample(uint64_t ms, bool now) {
  if (ms < next_stack_sample_ms && !now) return false;
  next_stack_sample_ms = ms + ms / 8;
  write_descriptors(ms);
  write_moment("census", ms);
  return true;
}

void timeline_sample_stacks(const struct process *process) {
  dp_begin(&out, "changes");
  dp_number(&out, "pid", (uint64_t)process->pid);
  dp_number(&out, "image", (uint32_t)process->slot_copy.image);
  dp_number(&out, "stacks", process->profile->counters);
  dp_end(&out);
  dp_profile_write_sites(process->profile, &out, "now", DP_CHANGED, MAX_CHANGED_SITES);
}
