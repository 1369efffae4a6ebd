/* The job's resident pages, each once. Reading the mappings is slow, so it is done only when it can tell something. */
#include "total.h"

static struct mapped mapped;
static unsigned readings;
static uint64_t spent_ns, last_cost_ns, last_ns;

/* The job when its mappings were last read. */
static struct {
  struct resident resident;
  struct sums sums;
  /* As in struct resident. */
  long fallen;
  uint64_t fault_mark, faults;
  unsigned long huge_faults;
} then;

/* The pages of files of a process, when it was last read by itself. */
static struct alone {
  const struct process *process;
  long files, repeated, own_ram_files, of_drivers;
  bool blind;
} alone;

const struct mapped *resident_last_mappings(void) { return &mapped; }
unsigned resident_readings(void) { return readings; }

static struct sums sum_processes(void) {
  struct sums sums = {0};
  FOR_EACH_PROCESS(process) {
    if (!process->has_memory) continue;
    sums.count++;
    sums.last = process;
    sums.overhead.total += process->slot_copy.overhead.total;
    sums.overhead.shared += process->slot_copy.overhead.shared;
    sums.memory.rss += process->now.rss;
    sums.memory.anonymous += process->now.anonymous;
    sums.memory.swap += process->now.swap;
    sums.memory.shared += process->now.shared;
    sums.memory.page_tables += process->now.page_tables;
  }
  return sums;
}

static bool read_mappings(const struct sums *sums) {
  uint64_t begun = dp_now_ns();
  job_memory_read(&mapped);
  last_ns = dp_now_ns();
  spent_ns += last_cost_ns = last_ns - begun;
  /* A spoilt reading has left `mapped` of no use. */
  bool is_sound = are_processes_unchanged();
  processes_note_read(is_sound);
  if (!is_sound) return then.fault_mark = then.sums.count = 0, false;
  then.sums = *sums;
  then.fallen = mapped.blind ? 0 : greater(0, KIB(sums->memory.anonymous) - mapped.anonymous);
  then.faults = watch.faults;
  then.fault_mark = watch.fault_mark;
  if (attribution_board()) then.huge_faults = attribution_board()->huge_faults;
  readings++;
  return true;
}

/* ---- one process */

/* Returns the least change of so many pages of files that is worth a reading of the mappings. */
static long step_for(long files) { return 256 + files / 64; }

struct resident resident_of(const struct process *process, struct dp_usage usage) {
  struct resident resident = {.usage = usage, .with_hooks = process->has_slot, .is_known = true};
  long files = greater(0, KIB(total_of(&usage)) - KIB(usage.anonymous)), anonymous = KIB(total_of(&usage)) - files;
  struct range once = exactly(files);
  long own = files;
  if (alone.process == process && alone.blind && process->has_memory && watch.running == 1) {
    once = bound_files(files, files);
    own = own_among(once.likely);
    resident.of_drivers = of_drivers_blindly(once.likely);
  } else if (alone.process == process) {
    /* Pages of files that have come or gone since then are taken to be of its own files, so that none counts twice. */
    long change = files - alone.files, repeated = clamp(alone.repeated + lesser(0, change), 0, files);
    resident.is_unread = change > step_for(files);
    once = exactly(files - repeated);
    own = alone.own_ram_files + alone.repeated - repeated + change;
    /* The same goes for drivers' buffers, if it has had a device. */
    long of_drivers = alone.of_drivers + (outside_has_had_device() ? alone.repeated - repeated + change : 0);
    resident.of_drivers = exactly(clamp(of_drivers, 0, once.likely));
  } else { /* it may be the one that has pages twice */
    once.least = once.likely = once.most = greater(0, files - mapped.repeated);
  }
  resident.plain = files + anonymous;
  resident.pages = (struct range){anonymous + once.least, anonymous + once.likely, anonymous + once.most};
  resident.own_ram_files = clamp(own, 0, once.likely);
  return resident;
}

static void note_alone(const struct process *process, const struct sums *sums) {
  long files = (mapped.blind ? from_files(&sums->memory) : mapped.rss - mapped.anonymous) - KIB(sums->overhead.shared);
  alone = (struct alone){process, files, mapped.repeated, mapped.own_ram_files, mapped.of_drivers, mapped.blind};
  if (!mapped.blind) return;
  long once = bound_files(files, files).likely;
  note_largest(KIB(sums->memory.anonymous) + once);
  alone.repeated = greater(0, files - once);
  alone.own_ram_files = own_among(once);
}

static bool are_mappings_due(struct resident_request request, const struct sums *sums) {
  const struct process *process = sums->last;
  if (request.needs_mappings || then.sums.count != 1 || then.sums.last != process) return true;
  uint64_t now_ns = dp_now_ns();
  if (!request.waited_for && spent_ns > 50 * MS + (now_ns - watch.started_ns) / 16) return false;
  long files = from_files(&process->now), change = files - from_files(&then.sums.memory), step = step_for(files);
  if (change > step || change < -step) return true;
  /* The kernel's count may lag, and hooks read it exactly only at its own peak. */
  return (request.has_more_outside || !is_watched_from_inside(process)) && watch.fault_mark != then.fault_mark &&
         (request.waited_for || now_ns - last_ns > 32 * last_cost_ns);
}

static bool read_one(struct resident_request request, const struct sums *sums, struct resident *resident) {
  struct process *process = sums->last;
  struct dp_memory memory = process->now;
  unsigned readings_before = readings;
  bool is_sound = !are_mappings_due(request, sums) || read_mappings(sums);
  bool is_fresh = readings != readings_before;
  if (is_fresh) note_alone(process, sums);
  /* The running count can lag by a MiB for seconds. Until it moves, the mappings are the better figure. */
  if (is_sound && memory.rss == then.sums.memory.rss && !mapped.blind) {
    memory.rss = (uint64_t)mapped.rss << 10;
    memory.anonymous = (uint64_t)mapped.anonymous << 10;
    dp_usage_update(&process->sampled, &memory, sums->overhead);
  }
  struct range uncounted = mapped.blind ? anonymous_uncounted(KIB(memory.anonymous)) : exactly(0);
  memory.rss += (uint64_t)uncounted.likely << 10;
  memory.anonymous += (uint64_t)uncounted.likely << 10;
  if (uncounted.likely) {
    dp_usage_update(&process->sampled, &memory, sums->overhead);
    note_largest(KIB(memory.rss) - alone.repeated);
  }
  *resident = resident_of(process, dp_usage_of(&memory, sums->overhead));
  if (uncounted.likely) dp_usage_raise(&watch.peaks, &resident->usage); /* its hooks read the count that lags */
  resident->pages.least -= uncounted.likely - uncounted.least;
  resident->pages.most += uncounted.most - uncounted.likely;
  if (is_fresh) then.resident = *resident;
  return is_sound;
}

/* ---- several */

static struct resident from_mappings(const struct sums *sums) {
  struct dp_memory memory = mapped.once;
  uint64_t shared = dp_usage_of(&sums->memory, sums->overhead).shared, files = memory.rss - memory.anonymous;
  memory.shared = shared < files ? shared : files;
  memory.page_tables = sums->memory.page_tables;
  /* The mappings leave the profiles out already. */
  struct dp_usage usage = dp_usage_of(&memory, (struct dp_overhead){sums->overhead.total - sums->overhead.shared, 0});
  long pages = KIB(total_of(&usage));
  return (struct resident){usage, exactly(pages), mapped.own_ram_files, exactly(mapped.of_drivers), .is_known = true};
}

static bool is_worth_reading(struct resident_request request, const struct dp_usage *bound) {
  uint64_t elapsed = dp_now_ns() - watch.started_ns;
  bool may_be_peak = total_of(bound) > total_of(&watch.peaks) || bound->anonymous > watch.peaks.anonymous ||
                     KIB(total_of(bound) + bound->page_tables) > request.peak_from;
  bool has_time = request.waited_for || spent_ns < 200 * MS + elapsed / 10;
  if (request.needs_mappings || (may_be_peak && has_time)) return true;
  /* A reading for the timeline alone leaves half of the time for those that may be a peak. */
  return timeline_is_due(watch.ms) && spent_ns < 50 * MS + elapsed / 20;
}

/* Returns the last reading, with the most that the job can have grown since. Each anonymous page takes a fault. */
static struct resident unread(const struct sums *sums, const struct dp_usage *bound) {
  struct resident resident = then.resident;
  long gained = KIB(sums->memory.anonymous) - KIB(then.sums.memory.anonymous) + then.fallen;
  const struct board *board = attribution_board();
  long in_huge_pages = board ? (long)(board->huge_faults - then.huge_faults) : 0;
  gained = lesser(gained, (long)(watch.faults - then.faults) * page_kib() + in_huge_pages);
  long in_files = greater(0, from_files(&sums->memory) - from_files(&then.sums.memory));
  long most = clamp(resident.pages.most + gained, 0, KIB(total_of(bound))), shrunk = resident.pages.likely - most;
  resident.unread_files = lesser(in_files, KIB(total_of(bound)) - most);
  resident.pages = (struct range){0, lesser(resident.pages.likely, most), most + resident.unread_files};
  if (shrunk > 0) resident.usage.rss -= (uint64_t)lesser(shrunk, KIB(resident.usage.rss)) << 10;
  resident.of_drivers.least = greater(0, resident.of_drivers.least - greater(0, shrunk));
  if (resident.usage.anonymous > bound->anonymous) resident.usage.anonymous = bound->anonymous;
  resident.is_known = false;
  resident.is_unread = true;
  resident.plain = KIB(total_of(bound));
  return resident;
}

static bool read_several(struct resident_request request, const struct sums *sums, struct resident *resident) {
  struct dp_usage bound = dp_usage_of(&sums->memory, sums->overhead);
  bool is_unchanged = watch.fault_mark == then.fault_mark && sums->memory.rss == then.sums.memory.rss;
  if (request.needs_mappings || !is_unchanged || mapped.blind) {
    bool is_wanted = is_worth_reading(request, &bound);
    if (is_wanted ? !read_mappings(sums) : !mapped.blind) {
      *resident = unread(sums, &bound);
      return !is_wanted;
    }
    then.resident = mapped.blind ? bound_blindly(sums) : from_mappings(sums);
    dp_usage_raise(&watch.peaks, &then.resident.usage);
  }
  *resident = then.resident;
  resident->plain = KIB(total_of(&bound));
  return true;
}

bool resident_read(struct resident_request request, struct resident *resident) {
  struct sums sums = sum_processes();
  unsigned readings_before = readings;
  *resident = (struct resident){0};
  if (!sums.count) return true;
  bool is_sound = (sums.count == 1 ? read_one : read_several)(request, &sums, resident);
  if (readings != readings_before) resident->fallen = then.fallen;
  return is_sound;
}
