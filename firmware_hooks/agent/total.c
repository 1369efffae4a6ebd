/* The job's total: its resident pages, its page tables, and what it holds outside RSS. This keeps the peaks. */
#include "total.h"

/* Anything less of a peak that no reading saw is within the error of the kernel's running counts. */
#define LEAST_MISSED 512
/* Brief processes that no sample has seen likely ran no more than so many at a time. */
#define MOST_AT_ONCE 4
#define LONGEST_CMA_MS 100
#define TABLES_STEP_BYTES (128u << 10)

/* The moments at which each end of the total's range, and its best estimate, were highest. */
static struct moment at_least, at_likely, at_most;
/* The last moment, the last before a process ended, and the highest since the mappings were read. */
static struct moment last, with_all, unread;
/* What was gained outside RSS in the last interval, if that was fast; and the interval's length in 128 µs. */
static long fast_gain, fast_interval;
static uint64_t next_watch_ns;
static struct range cma_peak;
/* The highest total that has been counted in this reading. */
static long highest_counted;

static void add(struct range *sum, struct range part) {
  *sum = (struct range){sum->least + part.least, sum->likely + part.likely, sum->most + part.most};
}

static void add_up(struct moment *moment) {
  long tables = KIB(moment->resident.usage.page_tables);
  moment->total = moment->resident.pages;
  add(&moment->total, exactly(tables));
  for (int pool = 0; pool < HELD_SLAB; pool++) add(&moment->total, moment->outside.parts[pool]);
}

static long bypassed_now(void) { return attribution_board() ? attribution_board()->bypassed : 0; }

static struct moment moment_of(struct resident resident) {
  struct moment moment = {.resident = resident, .outside = outside_of(&resident), .bypassed = bypassed_now()};
  add_up(&moment);
  return moment;
}

static long named_in(const struct moment *moment) {
  const struct descriptors *held = &moment->outside.held;
  long named = held->pipes + held->sockets + held->largest_file;
  for (int i = 0; i < DRIVER_PARTS; i++) named += held->drivers.parts[i].kib;
  return named;
}

/* Gives a peak the names from a later moment that is about as high. The descriptors are read a little after a rise. */
static void update_names(struct moment *peak, const struct moment *later) {
  if (later->total.most >= peak->total.most / 8 * 7 && named_in(later) > named_in(peak))
    peak->outside.held = later->outside.held;
}

static void keep_if_peak(const struct moment *moment) {
  const struct range *total = &moment->total;
  raise_to(&cma_peak, moment->outside.cma);
  if (total->most > at_most.total.most) at_most = *moment;
  if (!moment->resident.is_known) return;
  if (total->least > at_least.total.least) at_least = *moment;
  if (total->likely > at_likely.total.likely) at_likely = *moment;
  update_names(&at_likely, moment);
  update_names(&at_most, moment);
}

/* Settles the moment that waits for the mappings, or for CMA. It may count a page twice, so it gives way to a moment
 * that has been read, unless the job has shrunk since. */
static void settle_unread(const struct moment *read) {
  bool has_shrunk = read->resident.plain < unread.resident.plain - LEAST_MISSED ||
                    most_outside(read) < most_outside(&unread) - 2 * MIB;
  if (has_shrunk) keep_if_peak(&unread);
  unread = (struct moment){0};
}

/* Keeps a moment if it is a peak, and raises the sample to it. */
static void count(const struct moment *moment, struct sample *sample) {
  highest_counted = greater(highest_counted, moment->total.likely);
  if (!moment->resident.is_unread)
    keep_if_peak(moment);
  else if (moment->total.most > unread.total.most)
    unread = *moment;
  /* The timeline takes a moment whose resident pages were not read only in place of a long gap. */
  static uint64_t known_ms;
  if (!moment->resident.is_known && watch.ms < known_ms + 50 + watch.ms / 32) return;
  known_ms = watch.ms;
  if (total_of(&moment->resident.usage) > total_of(&sample->usage)) sample->with_hooks = moment->resident.with_hooks;
  dp_usage_raise(&sample->usage, &moment->resident.usage);
  sample->total = (uint64_t)greater(KIB(sample->total), moment->total.likely) << 10;
  sample->most = (uint64_t)greater(KIB(sample->most), moment->total.most) << 10;
}

static long moved_to(enum pool pool, const struct moment *now, long freed) {
  return clamp(now->outside.parts[pool].most - with_all.outside.parts[pool].most, 0, freed);
}

/* Takes out of a pool what it has just gained of `freed`, and lowers that by as much. Returns the likely part. */
static long take_back(enum pool pool, struct moment *now, long *freed) {
  struct range *part = &now->outside.parts[pool], before = with_all.outside.parts[pool];
  long moved = moved_to(pool, now, *freed), likely = clamp(part->likely - before.likely, 0, moved);
  add(part, (struct range){-clamp(part->least - before.least, 0, moved), -likely, -moved});
  lower_to(part, part->most);
  part->least = lesser(part->least, part->likely);
  *freed -= moved;
  return likely;
}

/* Counts a moment with resident memory that its reading lacks: what had fallen before the mappings were read, and
 * `more`. That is not known to have come on top of all the rest, and only so much of it `likely` did. */
static void count_with_more(struct moment moment, long more, long likely, struct sample *sample) {
  struct resident *resident = &moment.resident;
  more += resident->fallen;
  /* What has just left RSS may still be there, outside it. The pages of a file in RAM stay when they are unmapped, and
   * the kernel takes a moment to free others. But the kernel's gain may also have come on top. */
  long left = more, in_files = take_back(RAM_FILES, &moment, &left);
  moment.outside.mapped_ram_files += in_files;
  moment.beyond = left;
  take_back(KERNEL, &moment, &left);
  take_back(PINNED, &moment, &left);
  moment.beyond -= left;
  long unread = resident->is_known ? 0 : resident->pages.most - resident->unread_files - resident->pages.likely;
  struct range added = {0, lesser(likely + resident->fallen, more) + unread, more};
  add(&resident->pages, added);
  add_up(&moment);
  moment.total.most += moment.beyond;
  resident->plain += more;
  resident->usage.rss += (uint64_t)added.likely << 10;
  resident->usage.anonymous += (uint64_t)greater(0, added.likely - in_files) << 10;
  resident->is_known = true;
  dp_usage_raise(&watch.peaks, &resident->usage);
  count(&moment, sample);
}

/* Counts the peak of one process by itself, of which `missed` has gone since. */
static void count_alone(struct resident resident, long missed, struct sample *sample) {
  if (watch.running > 1) { /* the timeline would take it for the whole job */
    struct sample unused = {0};
    return count(&(struct moment){.total = resident.pages, .resident = resident}, &unused);
  }
  struct moment alone = moment_of(resident);
  if (missed > LEAST_MISSED && moved_to(KERNEL, &alone, missed) + moved_to(PINNED, &alone, missed) > LEAST_MISSED) {
    long most = alone.total.most;
    alone.outside.parts[KERNEL] = with_all.outside.parts[KERNEL];
    alone.outside.parts[PINNED] = with_all.outside.parts[PINNED];
    add_up(&alone);
    alone.beyond = most - alone.total.most;
    alone.total.most = most;
  }
  count(&alone, sample);
}

/* Returns the anonymous memory that a process's mappings showed, and that its threads have not yet added to its count. */
static long still_uncounted(const struct process *process) {
  if (!process->has_memory || process->now.anonymous < process->counted_anonymous) return 0;
  return greater(0, KIB(process->read_anonymous) - KIB(process->now.anonymous));
}

/* Counts the peak of a process by itself, if that has come and gone since the last reading. Returns how much of it may
 * have come on top of what the job has `now`. */
static long count_own_peak(struct process *process, const struct moment *now, struct sample *sample) {
  struct dp_usage peaks = process->slot_copy.peaks;
  if (!(process->slot_copy.flags & DP_FINISHED)) dp_usage_raise(&peaks, &process->sampled);
  /* A few more page tables must not bring back an old peak, beside all that lies outside RSS by now. */
  uint64_t level = total_of(&peaks) + (peaks.page_tables & ~(uint64_t)(TABLES_STEP_BYTES - 1));
  if (level <= process->counted_peak) return 0;
  process->counted_peak = level;
  uint64_t peak = total_of(&peaks) + peaks.page_tables;
  struct dp_usage present = {0};
  if (process->has_memory) present = dp_usage_of(&process->now, process->slot_copy.overhead);
  long missed = KIB(peak) - KIB(total_of(&present) + present.page_tables);
  if (missed <= 0 && now->resident.is_known) return 0;
  /* Hooks read their pages of files exactly, and so can be ahead of the kernel's running count. */
  long in_files = missed - KIB(peaks.anonymous + peaks.page_tables) + KIB(present.anonymous + present.page_tables);
  if (process->has_slot && in_files > 0 && in_files < MOST_LAG) missed -= in_files;
  /* A fork's peak starts at its parent's RSS, of which it has no copy. */
  const struct process *parent = process->forked ? process_of(process->parent) : NULL;
  long on_top = parent ? lesser(missed, KIB(peak) - KIB(parent->now.rss)) : missed;
  if (now->resident.is_known) on_top = lesser(on_top, missed - still_uncounted(process));
  count_alone(resident_of(process, peaks), missed, sample);
  return watch.running > 1 && process->has_memory && on_top > LEAST_MISSED ? on_top : 0;
}

/* Counts the peaks that have come and gone since the last reading. They may all have come at once. */
static void count_own_peaks(const struct moment *now, struct sample *sample) {
  long all = 0, largest = 0;
  FOR_EACH_PROCESS(process) {
    long on_top = count_own_peak(process, now, sample);
    all += on_top;
    largest = greater(largest, on_top);
  }
  if (all || now->resident.fallen > LEAST_MISSED + now->resident.plain / 64) count_with_more(*now, all, largest, sample);
}

/* Counts what processes took between their last sample and their end, by the page faults that the kernel counted. */
static void count_unseen(const struct moment *now, struct sample *sample) {
  /* The board is read after the processes, so only the huge pages of the reading before are surely in a sample. */
  static unsigned long huge_then, huge_sampled, own_huge_then;
  unsigned long huge = attribution_board() ? attribution_board()->huge_faults : 0;
  if (!huge_then) huge_then = huge_sampled = huge;
  long small = (long)watch.unseen_faults * page_kib(), most = small + (long)(huge - huge_sampled);
  long own = small + (long)(attribution_own_huge_faults() - own_huge_then);
  long turns = greater(1, watch.new_pids / MOST_AT_ONCE);
  bool was_higher = with_all.total.most + with_all.resident.fallen > now->total.most;
  if (small && most > LEAST_MISSED && !watch.is_stopping)
    count_with_more(was_higher ? with_all : *now, most, own / turns, sample);
  watch.unseen_faults = 0;
  if (watch.has_lost_a_process) return;
  with_all = *now;
  huge_sampled = huge_then;
  huge_then = huge;
  own_huge_then = attribution_own_huge_faults();
}

static long most_outside_now(void) {
  long most = 0;
  for (int pool = 0; pool < HELD_SLAB; pool++) most += attribution_share(pool, false).most;
  return most;
}

/* Takes out of a moment the pages that CMA had only set aside. It does that with up to 16 MiB around a range, for as
 * long as it takes the range. What is really freed does not lower the count of pages that were bypassed. */
static void leave_out_set_aside(struct moment *moment) {
  struct range *kernel = &moment->outside.parts[KERNEL];
  long aside = clamp(change_of(moment->bypassed, bypassed_now()), 0, kernel->most);
  if (aside < LEAST_MISSED) return;
  moment->bypassed = bypassed_now();
  lower_to(kernel, kernel->most - aside);
  lower_to(&moment->outside.cma, greater(0, moment->outside.cma.most - aside));
  add_up(moment);
  moment->total.most += moment->beyond;
}

/* Returns whether CMA may be taking a range just now. */
static bool is_cma_busy(void) {
  static long before;
  static uint64_t until_ms;
  if (change_of(bypassed_now(), before) > LEAST_MISSED && last.total.most) until_ms = watch.ms + LONGEST_CMA_MS;
  before = bypassed_now();
  return watch.ms < until_ms;
}

/* Notes a fast rise outside RSS. If one has turned into a fall, its peak lay between two readings. */
static void follow_fast_rise(bool waited_for, bool has_memory) {
  static uint64_t last_ns;
  static long level, bypassed;
  uint64_t now_ns = dp_now_ns();
  long interval = last_ns ? clamp((long)((now_ns - last_ns) >> 17), 1, 1024) : 1;
  long now = most_outside_now(), gain = now - level + (level ? greater(0, change_of(bypassed, bypassed_now())) : 0);
  bypassed = bypassed_now();
  if (fast_gain && gain < -LEAST_MISSED - level / 16 && !watch.is_stopping) {
    last.beyond = lesser(fast_gain, 1 << 20) * interval / fast_interval;
    last.total.most += last.beyond;
    keep_if_peak(&last);
  }
  bool is_fast = !waited_for && gain > 128 && gain > 4 * interval && now > 2 * MIB;
  /* The pages of a process look pinned while it ends, and that rise is none of the job's. */
  if (has_memory || !is_fast) fast_gain = is_fast ? gain : 0, fast_interval = interval;
  level = now;
  last_ns = now_ns;
}

static void read_board_alone(void) {
  struct resident resident = last.resident;
  resident.is_known = false;
  resident.is_unread = true;
  attribution_update();
  watch.ms = (dp_now_ns() - watch.started_ns) / MS;
  struct moment moment = moment_of(resident);
  struct sample sample = {.ms = watch.ms};
  count(&moment, &sample);
  if (total_of(&sample.usage)) timeline_add(&sample);
}

void total_keep_watch(void) {
  static unsigned calls;
  if (++calls % 16 || dp_now_ns() < next_watch_ns) return;
  uint64_t begun = dp_now_ns();
  dp_lines_interrupt(read_board_alone);
  next_watch_ns = begun + 10 * MS + 8 * (dp_now_ns() - begun);
}

bool total_is_rising(void) { return fast_gain != 0; }

bool total_read(bool waited_for, struct sample *sample) {
  struct resident resident;
  long outside = most_outside_now();
  struct resident_request request = {waited_for, outside_needs_descriptors(waited_for), outside > 2 * MIB,
                                     at_likely.total.likely - outside};
  uint64_t begun = dp_now_ns();
  unsigned readings = resident_readings();
  next_watch_ns = begun + 50 * MS;
  bool is_sound = resident_read(request, &resident);
  if (request.needs_mappings && resident_readings() != readings) outside_read_descriptors(&resident, begun);
  /* The mappings too have a reading of the board on each side. */
  if (resident_readings() != readings) attribution_update();
  leave_out_set_aside(&last);
  leave_out_set_aside(&unread);
  follow_fast_rise(waited_for, total_of(&resident.usage));
  resident.is_unread |= is_cma_busy() && !waited_for;
  struct moment now = {0};
  if (total_of(&resident.usage)) {
    last = now = moment_of(resident);
    if (!resident.is_unread) settle_unread(&now);
    count(&now, sample);
  }
  count_own_peaks(&now, sample);
  /* What no sample saw is added to an earlier moment, so it says nothing of what each process has now. */
  static long highest;
  processes_note_job_peak(highest_counted > highest);
  highest = greater(highest, highest_counted);
  count_unseen(&now, sample);
  highest_counted = 0;
  return is_sound;
}

void total_finish(struct dp_out *out) {
  keep_if_peak(&unread);
  if (at_likely.total.likely) total_write(out, &at_least, &at_likely, &at_most, cma_peak);
}
