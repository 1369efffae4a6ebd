/* The job's total: its resident pages, its page tables, and what it holds outside RSS. This keeps the peaks. */
#include "total.h"

/* Anything less of a peak that no reading saw is within the error of the kernel's running counts. */
#define LEAST_MISSED 512
#define LONGEST_FREEING_MS 400

/* The job at one moment. */
struct moment {
  struct range total;
  struct resident resident;
  struct outside outside;
  /* How much more it may have reached between two readings. */
  long beyond;
};

/* The moments at which each end of the total's range, and its best estimate, were highest. */
static struct moment at_least, at_likely, at_most;
/* The last moment, the last before a process ended, and the highest since the mappings were read. */
static struct moment last, with_all, unread;
/* What was gained outside RSS in the last interval, if that was fast; and the interval's length in 128 µs. */
static long fast_gain, fast_interval;
static uint64_t next_watch_ns;

static void add(struct range *sum, struct range part) {
  *sum = (struct range){sum->least + part.least, sum->likely + part.likely, sum->most + part.most};
}

static void add_up(struct moment *moment) {
  long tables = KIB(moment->resident.usage.page_tables);
  moment->total = moment->resident.pages;
  add(&moment->total, (struct range){tables, tables, tables});
  for (int pool = 0; pool < HELD_SLAB; pool++) add(&moment->total, moment->outside.parts[pool]);
}

static struct moment moment_of(struct resident resident) {
  struct moment moment = {.resident = resident, .outside = outside_of(&resident)};
  add_up(&moment);
  return moment;
}

static long named_in(const struct moment *moment) {
  const struct descriptors *held = &moment->outside.held;
  return held->pipes + held->sockets + held->largest_file;
}

/* Gives a peak the names from a later moment that is about as high. The descriptors are read a little after a rise. */
static void update_names(struct moment *peak, const struct moment *later) {
  if (later->total.most >= peak->total.most / 8 * 7 && named_in(later) > named_in(peak))
    peak->outside.held = later->outside.held;
}

static void keep_if_peak(const struct moment *moment) {
  const struct range *total = &moment->total;
  if (total->most > at_most.total.most) at_most = *moment;
  if (!moment->resident.is_known) return;
  if (total->least > at_least.total.least) at_least = *moment;
  if (total->likely > at_likely.total.likely) at_likely = *moment;
  update_names(&at_likely, moment);
  update_names(&at_most, moment);
}

static long most_outside(const struct moment *moment) { return moment->total.most - moment->resident.pages.most; }

/* Settles the moment that waits for the mappings. It may count a page twice, so it gives way to a moment that has been
 * read, unless the job has shrunk since. */
static void settle_unread(const struct moment *read) {
  bool has_shrunk = read->resident.plain < unread.resident.plain - LEAST_MISSED ||
                    most_outside(read) < most_outside(&unread) - 2 * MIB;
  if (has_shrunk) keep_if_peak(&unread);
  unread = (struct moment){0};
}

/* Keeps a moment if it is a peak, and raises the sample to it. */
static void count(const struct moment *moment, struct sample *sample) {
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

/* Returns how much of what has just left RSS may still be there, outside it. The pages of a file in RAM stay when they
 * are unmapped, and the kernel takes a moment to free others. */
static long moved_outside(const struct moment *now, long freed) {
  return lesser(moved_to(RAM_FILES, now, freed) + moved_to(KERNEL, now, freed) + moved_to(PINNED, now, freed), freed);
}

/* Counts a moment with anonymous memory that no reading saw. It is not known to have come on top of all the rest. */
static void count_with_more(struct moment moment, long more, struct sample *sample) {
  struct resident *resident = &moment.resident;
  long moved = moved_outside(&moment, more);
  moment.beyond = moved - moved_to(RAM_FILES, &moment, more);
  moment.total.most += moment.beyond;
  more -= moved;
  long unread = resident->is_known ? 0 : resident->pages.most - resident->pages.likely;
  struct range added = {0, more + unread, more};
  add(&moment.total, added);
  add(&resident->pages, added);
  resident->plain += more;
  resident->usage.rss += (uint64_t)added.likely << 10;
  resident->usage.anonymous += (uint64_t)added.likely << 10;
  resident->is_known = true;
  dp_usage_raise(&watch.peaks, &resident->usage);
  count(&moment, sample);
}

/* Counts the peak of a process, if that has come and gone since the last reading. */
static void count_own_peak(struct process *process, const struct moment *now, struct sample *sample) {
  struct dp_usage peaks = process->slot_copy.peaks;
  if (!(process->slot_copy.flags & DP_FINISHED)) dp_usage_raise(&peaks, &process->sampled);
  uint64_t peak = total_of(&peaks) + peaks.page_tables;
  if (peak <= process->counted_peak) return;
  process->counted_peak = peak;
  struct dp_usage present = {0};
  if (process->has_memory) present = dp_usage_of(&process->now, process->slot_copy.overhead);
  long missed = KIB(peak) - KIB(total_of(&present) + present.page_tables);
  if (missed <= 0 && now->resident.is_known) return;
  /* Hooks read their pages of files exactly, and so can be ahead of the kernel's running count. */
  long in_files = missed - KIB(peaks.anonymous + peaks.page_tables) + KIB(present.anonymous + present.page_tables);
  if (process->has_slot && in_files > 0 && in_files < MOST_LAG) missed -= in_files;
  if (watch.running > 1 && process->has_memory && missed > LEAST_MISSED) count_with_more(*now, missed, sample);
  /* The timeline would take one process for all of them. */
  struct sample unused = {0};
  struct moment alone = moment_of(resident_of(process, peaks));
  if (missed > LEAST_MISSED && moved_to(KERNEL, &alone, missed) + moved_to(PINNED, &alone, missed) > LEAST_MISSED) {
    long most = alone.total.most;
    alone.outside.parts[KERNEL] = with_all.outside.parts[KERNEL];
    alone.outside.parts[PINNED] = with_all.outside.parts[PINNED];
    add_up(&alone);
    alone.beyond = most - alone.total.most;
    alone.total.most = most;
  }
  if (watch.running > 1) alone = (struct moment){.total = alone.resident.pages, .resident = alone.resident};
  count(&alone, watch.running > 1 ? &unused : sample);
}

/* Counts what processes took between their last sample and their end, by the page faults that the kernel counted. */
static void count_unseen(const struct moment *now, struct sample *sample) {
  static unsigned long huge_faults;
  const struct board *board = attribution_board();
  long unseen = (long)watch.unseen_faults * page_kib();
  if (unseen && board) unseen += (long)(board->huge_faults - huge_faults);
  watch.unseen_faults = 0;
  if (board && !watch.has_lost_a_process) huge_faults = board->huge_faults;
  if (unseen > LEAST_MISSED && !watch.is_stopping)
    count_with_more(with_all.total.most > now->total.most ? with_all : *now, unseen, sample);
  if (!watch.has_lost_a_process) with_all = *now;
}

static long most_outside_now(void) {
  long most = 0;
  for (int pool = 0; pool < HELD_SLAB; pool++) most += attribution_share(pool, false).most;
  return most;
}

/* Notes a fast rise outside RSS. If one has turned into a fall, its peak lay between two readings. */
static void follow_fast_rise(bool waited_for) {
  static uint64_t last_ns;
  static long level;
  uint64_t now_ns = dp_now_ns();
  long interval = last_ns ? clamp((long)((now_ns - last_ns) >> 17), 1, 1024) : 1;
  long now = most_outside_now(), gain = now - level;
  if (fast_gain && gain < -LEAST_MISSED - level / 16 && !watch.is_stopping) {
    last.beyond = lesser(fast_gain, 1 << 20) * interval / fast_interval;
    last.total.most += last.beyond;
    keep_if_peak(&last);
  }
  bool is_fast = !waited_for && gain > 128 && gain > 4 * interval && now > 2 * MIB;
  fast_gain = is_fast ? gain : 0;
  fast_interval = interval;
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
  follow_fast_rise(waited_for);
  struct moment now = {0};
  if (total_of(&resident.usage)) {
    last = now = moment_of(resident);
    if (!resident.is_unread) settle_unread(&now);
    count(&now, sample);
    if (resident.fallen > LEAST_MISSED + resident.plain / 64) count_with_more(now, resident.fallen, sample);
  }
  FOR_EACH_PROCESS(process) count_own_peak(process, &now, sample);
  count_unseen(&now, sample);
  return is_sound;
}

/* ---- the records */

static void write_kib(struct dp_out *out, const char *key, long kib) {
  dp_number(out, key, (uint64_t)greater(0, kib) << 10);
}

static void write_range(struct dp_out *out, struct range range) {
  write_kib(out, "least", range.least);
  write_kib(out, "likely", range.likely);
  write_kib(out, "most", range.most);
}

static void write_moment(struct dp_out *out, const char *name, const struct moment *moment) {
  static const char pools[][10] = {"ram-files", "kernel", "pinned", "huge", "held-slab"};
  const struct outside *outside = &moment->outside;
  dp_begin(out, "total");
  dp_text(out, "moment", name);
  write_range(out, moment->resident.pages);
  dp_number(out, "hooks", moment->resident.with_hooks);
  dp_number(out, "tables", moment->resident.usage.page_tables);
  write_kib(out, "beyond", moment->beyond);
  write_kib(out, "earlier", outside->earlier_doubt);
  write_kib(out, "mapped", outside->mapped_ram_files);
  write_kib(out, "threads", outside->threads);
  write_kib(out, "pipes", outside->held.pipes);
  write_kib(out, "sockets", outside->held.sockets);
  write_kib(out, "file", outside->held.largest_file);
  if (outside->held.largest_file) dp_text(out, "path", outside->held.largest_name);
  dp_end(out);
  for (int pool = 0; pool <= HELD_SLAB; pool++) {
    if (outside->parts[pool].most < 4) continue;
    dp_begin(out, "share");
    dp_text(out, "moment", name);
    dp_text(out, "pool", pools[pool]);
    write_range(out, outside->parts[pool]);
    write_kib(out, "released", watch.running ? 0 : attribution_released(pool));
    dp_end(out);
  }
}

static bool is_worth_waiting(void) {
  const struct range *parts = at_most.outside.parts;
  return most_outside(&at_most) > at_most.total.least - at_most.resident.pages.least + 2 * MIB ||
         (parts[HELD_SLAB].most > 512 && parts[KERNEL].most > 2 * MIB);
}

/* Waits until the kernel has stopped freeing what the job held. */
static void await_freeing(void) {
  long before = 0;
  for (int waited_ms = 0; waited_ms < LONGEST_FREEING_MS; waited_ms += 40) {
    wait_readable(NULL, 0, 40);
    attribution_update();
    long released = attribution_released(KERNEL) + attribution_released(HELD_SLAB) + attribution_released(RAM_FILES);
    if (waited_ms && released < before + 256) return;
    before = released;
  }
}

void total_write(struct dp_out *out) {
  keep_if_peak(&unread);
  if (!at_likely.total.likely) return;
  if (!watch.running && is_worth_waiting()) await_freeing();
  write_moment(out, "least", &at_least);
  write_moment(out, "likely", &at_likely);
  write_moment(out, "most", &at_most);
}
