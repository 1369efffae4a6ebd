/* The job's resident pages, each once. Reading the mappings is slow, so it is done only when it can tell something. */
#include "total.h"

static struct mapped mapped;
static unsigned readings;
static uint64_t spent_ns, last_cost_ns, last_ns;

/* The plain sums of the processes' own figures, in which a shared page counts again. */
struct sums {
  struct dp_memory memory;
  struct dp_overhead overhead;
  unsigned count;
  struct process *last;
};

/* The job when its mappings were last read. */
static struct {
  struct resident resident;
  struct sums sums;
  uint64_t fault_mark, faults;
  unsigned long huge_faults;
} then;

const struct mapped *resident_last_mappings(void) { return &mapped; }
unsigned resident_readings(void) { return readings; }

static long from_files(const struct dp_memory *memory) { return KIB(memory->rss) - KIB(memory->anonymous); }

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
  if (!are_processes_unchanged()) return then.fault_mark = then.sums.count = 0, false;
  then.sums = *sums;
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
  long files = greater(0, KIB(total_of(&usage)) - KIB(usage.anonymous)), repeated = 0, own = files;
  if (then.sums.count == 1 && then.sums.last == process) {
    /* Pages of files that have come or gone since then are taken to be of its own files, so that none counts twice. */
    long files_then = mapped.blind ? from_files(&then.sums.memory) : mapped.rss - mapped.anonymous;
    long change = files + KIB(then.sums.overhead.shared) - files_then;
    resident.is_unread = change > step_for(files);
    repeated = clamp(mapped.repeated + lesser(0, change), 0, files);
    own = lesser(mapped.own_ram_files, files_then) + mapped.repeated - repeated + change;
  }
  resident.plain = KIB(total_of(&usage));
  long pages = resident.plain - repeated;
  resident.pages = (struct range){pages, pages, pages};
  resident.own_ram_files = clamp(own, 0, files - repeated);
  return resident;
}

static bool are_mappings_due(struct resident_request request, const struct sums *sums) {
  const struct process *process = sums->last;
  if (request.needs_mappings || then.sums.count != 1 || then.sums.last != process) return true;
  uint64_t now_ns = dp_now_ns();
  if (!request.waited_for && spent_ns > 50 * MS + (now_ns - watch.started_ns) / 16) return false;
  long files = from_files(&process->now), change = files - from_files(&then.sums.memory), step = step_for(files);
  if (change > step || change < -step) return true;
  /* Before Linux 6.2, each thread's count of RSS lags by up to 64 faults, of 16 pages each. Hooks read it exactly. */
  return !is_watched_from_inside(process) && watch.fault_mark != then.fault_mark &&
         (request.waited_for || now_ns - last_ns > 32 * last_cost_ns);
}

static bool read_one(struct resident_request request, const struct sums *sums, struct resident *resident) {
  struct process *process = sums->last;
  struct dp_memory memory = process->now;
  unsigned readings_before = readings;
  bool is_sound = !are_mappings_due(request, sums) || read_mappings(sums);
  bool is_fresh = readings != readings_before;
  bool is_exact = is_fresh || (watch.fault_mark == then.fault_mark && memory.rss == then.sums.memory.rss);
  if (is_exact && !mapped.blind) {
    memory.rss = (uint64_t)mapped.rss << 10;
    memory.anonymous = (uint64_t)mapped.anonymous << 10;
    if (!is_watched_from_inside(process)) dp_usage_update(&process->sampled, &memory, sums->overhead);
  }
  *resident = resident_of(process, dp_usage_of(&memory, sums->overhead));
  if (is_fresh) then.resident = *resident;
  return is_sound;
}

/* ---- several */

/* Bounds the pages of several processes by their own figures and the board's, where smaps cannot be read. */
static struct resident bound_blindly(const struct sums *sums) {
  long largest = 0, unshared = 0, most_files = 0;
  FOR_EACH_PROCESS(process) {
    if (!process->has_memory) continue;
    long own = KIB(process->now.anonymous);
    largest = greater(largest, own);
    unshared += greater(0, own - (process->forked ? KIB(process->inherited) : 0));
    most_files = greater(most_files, from_files(&process->now));
  }
  struct range anonymous = {greater(largest, unshared), 0, KIB(sums->memory.anonymous)};
  struct range files = {most_files, 0, from_files(&sums->memory)};
  const struct board *board = attribution_board();
  if (board) {
    struct range risen = attribution_share(ANONYMOUS, false);
    long most = config->attached ? board->pools[ANONYMOUS] : risen.most;
    anonymous.most = clamp(most, anonymous.least, anonymous.most);
    anonymous.least = clamp(risen.least, anonymous.least, anonymous.most);
    files.most = clamp(board->pools[MAPPED], files.least, files.most);
    files.least = clamp(attribution_share(MAPPED, false).least, files.least, files.most);
  }
  struct dp_memory memory = sums->memory;
  memory.anonymous = (uint64_t)anonymous.most << 10;
  memory.rss = (uint64_t)(anonymous.most + files.least) << 10;
  if (KIB(memory.shared) > files.least) memory.shared = (uint64_t)files.least << 10;
  struct resident resident = {.usage = dp_usage_of(&memory, sums->overhead), .is_known = true};
  long pages = KIB(total_of(&resident.usage));
  resident.pages = (struct range){pages - anonymous.most + anonymous.least, pages, pages + files.most - files.least};
  resident.own_ram_files = lesser(mapped.own_ram_files, files.least);
  return resident;
}

static struct resident from_mappings(const struct sums *sums) {
  struct dp_memory memory = mapped.once;
  uint64_t shared = dp_usage_of(&sums->memory, sums->overhead).shared, files = memory.rss - memory.anonymous;
  memory.shared = shared < files ? shared : files;
  memory.page_tables = sums->memory.page_tables;
  /* The mappings leave the profiles out already. */
  struct dp_usage usage = dp_usage_of(&memory, (struct dp_overhead){sums->overhead.total - sums->overhead.shared, 0});
  long pages = KIB(total_of(&usage));
  return (struct resident){usage, {pages, pages, pages}, mapped.own_ram_files, .is_known = true};
}

static bool is_worth_reading(struct resident_request request, const struct dp_usage *bound) {
  uint64_t elapsed = dp_now_ns() - watch.started_ns;
  bool may_be_peak = total_of(bound) > total_of(&watch.peaks) || bound->anonymous > watch.peaks.anonymous ||
                     KIB(total_of(bound) + bound->page_tables) > request.peak_from;
  if (request.needs_mappings || (may_be_peak && (request.waited_for || spent_ns < 200 * MS + elapsed / 10))) return true;
  /* A reading for the timeline alone leaves half of the time for those that may be a peak. */
  return timeline_is_due(watch.ms) && spent_ns < 50 * MS + elapsed / 20;
}

/* Returns the last reading, with the most that the job can have grown since. Nothing grows without a page fault. */
static struct resident unread(const struct sums *sums, const struct dp_usage *bound) {
  struct resident resident = then.resident;
  long gained = KIB(sums->memory.anonymous) - KIB(then.sums.memory.anonymous);
  const struct board *board = attribution_board();
  gained = lesser(gained, (long)(watch.faults - then.faults) * page_kib() + (board ? (long)(board->huge_faults - then.huge_faults) : 0));
  long most = clamp(resident.pages.most + gained, 0, KIB(total_of(bound))), shrunk = resident.pages.likely - most;
  resident.pages = (struct range){0, lesser(resident.pages.likely, most), most};
  if (shrunk > 0) resident.usage.rss -= (uint64_t)lesser(shrunk, KIB(resident.usage.rss)) << 10;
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
    if (!is_wanted || !read_mappings(sums)) {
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
  if (readings != readings_before && !mapped.blind) resident->fallen = KIB(sums.memory.anonymous) - mapped.anonymous;
  return is_sound;
}
