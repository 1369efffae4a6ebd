/* Finds the job's processes, and samples each by itself.
 *
 * A process with hooks keeps its own peaks in the process table. Any other is known by its samples, and by what the
 * kernel has counted for it. No process is traced or stopped from here, so each behaves as it does alone. */
#include "total.h"

#define MAX_LISTED 200
/* A process without hooks is sampled quickly so many times, and whenever it grows by this much between samples. */
#define FIRST_SAMPLES 16
#define QUICK_GROWTH (256u << 10)
enum { FORKED_WITHOUT_EXEC = 0x40, KCMP_VM = 1 };

struct process processes[MAX_PROCESSES];
size_t process_count;
struct watch watch;

/* The page faults of the children that have been reaped, and how many of those the samples have seen. */
static uint64_t reaped_faults, sampled_faults;
static bool has_sampled;

/* ---- finding processes */

/* Returns an entry for a new process, or NULL if all are running. When the list is full, the smallest process that has
 * ended makes room. The first always stays. */
static struct process *claim_entry(void) {
  struct process *smallest = NULL;
  size_t ended = 0;
  for (struct process *process = processes + 1; process < processes + process_count; process++) {
    if (!process->ended) continue;
    ended++;
    if (!smallest || total_of(&process->slot_copy.peaks) < total_of(&smallest->slot_copy.peaks)) smallest = process;
  }
  if (process_count < MAX_PROCESSES && ended < MAX_LISTED) return &processes[process_count++];
  return smallest;
}

struct process *process_of(long pid) {
  FOR_EACH_PROCESS(process)
    if (process->pid == pid && !process->ended) return process;
  return NULL;
}

bool is_devprofs(long pid) { return pid == config->supervisor || pid == config->tracer || pid == DP_SYS(getpid, 0); }

bool belongs_to_job(long pid) {
  long root = config->attached ? config->attached : DP_SYS(getpid, 0);
  for (int depth = 0; pid > 2 && pid != root && depth < 64; depth++) {
    FOR_EACH_PROCESS(process)
      if (process->pid == pid) return true;
    pid = (long)dp_stat_field(pid, DP_STAT_PARENT);
  }
  return pid == root;
}

static void note_process(long pid, void *unused) {
  (void)unused;
  if (is_devprofs(pid) || process_of(pid)) return;
  struct process *process = claim_entry();
  if (process) {
    *process = (struct process){.pid = pid, .thread = pid, .number = watch.found++, .found_ms = watch.ms};
    process->is_from_before = config->attached && !has_sampled;
  }
  watch.overrun |= !process;
}

/* Returns whether a process is alive. A zombie has no virtual size; neither has a process whose first thread alone has
 * ended, but that has more threads. */
static bool is_alive(const uint64_t stat[DP_STAT_FIELDS]) {
  return stat[DP_STAT_VIRTUAL_SIZE] || stat[DP_STAT_THREADS] > 1;
}

static void note_if_alive(long pid, void *unused) {
  uint64_t stat[DP_STAT_FIELDS];
  if (dp_read_stat(pid, stat) && is_alive(stat)) note_process(pid, unused);
}

struct load read_load(void) {
  struct load load = {0, 0};
  dp_lines_open("/proc/loadavg");
  for (const char *line; (line = dp_lines_next());) {
    for (int averages = 3; averages && *line; line++) averages -= *line == ' ';
    load.running = (long)dp_parse(&line, 10);
    while (*line && *line != ' ') line++;
    load.last_pid = (long)dp_parse(&line, 10);
  }
  return load;
}

/* Adds the job's new processes to the list. Going through /proc is slow, so only new pids are looked at. Each is looked
 * at twice, since a process has its pid a moment before it can be seen. */
static void find_processes(void) {
  static long previous, before_that;
  if (!watch.found && !config->attached) previous = before_that = DP_SYS(getpid, 0);
  long latest = read_load().last_pid, least = latest < previous || previous < before_that ? 0 : before_that + 1;
  bool may_have_new = !latest || latest != before_that || latest != previous;
  watch.new_pids = latest - previous;
  before_that = previous;
  previous = latest;
  for (uint32_t i = 0; config->process_table && i < config->process_table->used; i++)
    if (config->process_table->slots[i].pid) note_process(config->process_table->slots[i].pid, NULL);
  if (config->attached && !watch.found) note_process(config->attached, NULL);
  long root = config->attached ? config->attached : DP_SYS(getpid, 0);
  if (may_have_new) each_descendant(root, least, note_if_alive, NULL);
}

/* ---- one process */

static struct dp_process_slot *slot_of(const struct process *process) {
  for (uint32_t i = 0; config->process_table && i < config->process_table->used; i++)
    if (config->process_table->slots[i].pid == process->pid) return &config->process_table->slots[i];
  return NULL;
}

/* Makes a process's figures final. Samples count only where the hooks did not watch it to its end. A tracer takes
 * the end of the first thread for that. */
static void finalize(struct process *process) {
  struct dp_process_slot *slot_copy = &process->slot_copy;
  if (!(slot_copy->flags & DP_FINISHED) || process->thread != process->pid)
    dp_usage_raise(&slot_copy->peaks, &process->sampled);
  /* A child that shared its parent's memory until it ended has had no heap of its own. */
  bool unhooked = !process->has_slot && total_of(&slot_copy->peaks);
  if (unhooked || (slot_copy->flags & DP_REPLACED)) slot_copy->flags |= DP_HEAP_UNKNOWN;
  uint64_t with_hooks = total_of(&slot_copy->peaks) + slot_copy->overhead.total;
  if (with_hooks > watch.largest) watch.largest = with_hooks;
  if (process->profile && process->profile->overflowed) slot_copy->flags |= DP_HEAP_UNKNOWN;
  watch.heap_unknown |= (slot_copy->flags & DP_HEAP_UNKNOWN) != 0;
  profile_finalize(process);
  if (!config->emulated) snapshots_finalize(process);
}

/* Finalizes a process that has ended, and frees its slot. */
static void retire(struct process *process, struct dp_process_slot *slot) {
  process->ended = true;
  process->ended_ms = watch.ms;
  finalize(process);
  endings_note_gone(process);
  process->has_memory = false;
  watch.has_lost_a_process = true;
  if (process->parent != config->supervisor) sampled_faults += process->faults + process->children_faults;
  struct process *parent = process_of(process->parent);
  if (parent) { /* the kernel adds a child's writes to its parent's */
    parent->written += process->written;
    parent->writes += process->writes;
  }
  if (!slot) return;
  *slot = (struct dp_process_slot){.pid = slot->pid};
  __atomic_store_n(&slot->pid, 0, __ATOMIC_SEQ_CST);
}

/* Returns whether a process lives in its parent's memory, as a child of vfork or posix_spawn does until it calls exec.
 * Without kcmp, equal figures tell: a real fork leaves the child fewer pages of files. */
static bool shares_parents_memory(const struct process *process, long parent) {
  struct dp_memory parents;
  long different = DP_SYS(kcmp, process->pid, parent, KCMP_VM, 0);
  if (different >= 0) return !different;
  if (!dp_read_status(parent, &parents)) return false;
  return parents.rss == process->now.rss && parents.high_water == process->now.high_water;
}

static bool is_still_a_fork(const struct process *process) {
  return (dp_stat_field(process->pid, DP_STAT_FLAGS) & FORKED_WITHOUT_EXEC) != 0;
}

static void count_faults(struct process *process, const uint64_t stat[DP_STAT_FIELDS]) {
  uint64_t faults = stat[DP_STAT_MINOR_FAULTS], of_children = stat[DP_STAT_CHILDREN_MINOR_FAULTS];
  if (has_sampled || !process->is_from_before) reaped_faults += of_children - process->children_faults;
  /* Without hooks in the parent, only a sample can catch the next brief child. */
  watch.needs_quick_samples |= of_children != process->children_faults && !is_watched_from_inside(process);
  watch.faults += faults - process->faults;
  watch.fault_mark += faults + stat[DP_STAT_MAJOR_FAULTS] + (uint64_t)process->pid;
  process->faults = faults;
  process->children_faults = of_children;
  process->rss_at_faults = (long)stat[DP_STAT_RESIDENT_PAGES] * page_kib();
}

/* A process runs on while it is read. Of its faults since they were counted, this adds those whose pages are in a later
 * figure of its `rss`. The others are still unseen. */
static void count_faults_up_to(struct process *process, long rss) {
  long grown = rss - process->rss_at_faults;
  if (!process->has_memory || grown <= KIB(QUICK_GROWTH)) return;
  long since = (long)(dp_stat_field(process->pid, DP_STAT_MINOR_FAULTS) - process->faults);
  unsigned long seen = (unsigned long)clamp(since, 0, grown / page_kib());
  watch.faults += seen;
  process->faults += seen;
  process->rss_at_faults = rss;
}

void processes_note_read(bool is_sound) {
  FOR_EACH_PROCESS(process) {
    if (is_sound)
      count_faults_up_to(process, process->read_rss);
    else
      process->read_anonymous = 0;
  }
}

static void try_thread(long thread, void *context) {
  struct process *process = context;
  if (!process->has_memory && (process->has_memory = dp_read_status(thread, &process->now))) process->thread = thread;
}

/* Reads a process's memory. Once its first thread has ended, only the files of another show that. */
static void read_memory(struct process *process, uint64_t stat[DP_STAT_FIELDS]) {
  process->has_memory = dp_read_status(process->thread, &process->now);
  if (!process->has_memory) each_numbered_entry(dp_proc_path(process->pid, "task"), try_thread, process);
  if (stat[DP_STAT_VIRTUAL_SIZE]) return;
  stat[DP_STAT_VIRTUAL_SIZE] = dp_stat_field(process->thread, DP_STAT_VIRTUAL_SIZE);
  stat[DP_STAT_RESIDENT_PAGES] = (uint64_t)(KIB(process->now.rss) / page_kib());
}

/* Notes the most anonymous memory that a fork can share with its parent. */
static void note_inherited(struct process *process) {
  const struct process *parent = process_of(process->parent);
  process->inherited = process->now.anonymous;
  if (!parent || !parent->has_memory) return;
  uint64_t of_parent = parent->now.high_water - (parent->now.rss - parent->now.anonymous);
  if (of_parent < process->inherited) process->inherited = of_parent;
}

static uint64_t rough_size(const struct process *process) {
  return process->now.rss + process->now.page_tables + process->now.huge + ((uint64_t)process->threads << 15);
}

static void sample_process(struct process *process) {
  uint64_t stat[DP_STAT_FIELDS], tables_before = process->now.page_tables, size_before = rough_size(process);
  bool exists = dp_read_stat(process->pid, stat);
  struct dp_process_slot *slot = slot_of(process);
  if (slot) {
    process->has_slot = true;
    process->slot_copy = *slot;
    profile_of(process, slot);
  }
  uint64_t faults_before = process->faults;
  if (exists) process->parent = (long)stat[DP_STAT_PARENT];
  bool has_ended = !exists || !is_alive(stat);
  if (!has_ended) read_memory(process, stat);
  /* The last faults of a process that is just ending are counted all together, once it has ended. */
  bool is_ending = !has_ended && !process->has_memory;
  watch.has_lost_a_process |= is_ending;
  if (exists && !is_ending) count_faults(process, stat);
  if (has_ended && process->number) watch.unseen_faults += process->faults - faults_before;
  if (has_ended) return retire(process, slot);
  count_faults_up_to(process, KIB(process->now.rss));
  watch.running++;
  watch.activity += stat[DP_STAT_USER_TIME] + stat[DP_STAT_SYSTEM_TIME];
  process->threads = (long)stat[DP_STAT_THREADS];
  process->is_running = stat[DP_STAT_STATE] == 'R';
  process->samples_unwatched = is_watched_from_inside(process) ? 0 : process->samples_unwatched + 1;
  process->forked = (stat[DP_STAT_FLAGS] & FORKED_WITHOUT_EXEC) != 0;
  if (process->pid == config->attached) process->forked = false; /* a daemon, or one worker of a server */
  if (process->forked && !slot) {
    /* The first process is a copy of the agent until it calls exec. */
    bool borrowed = process->parent == config->supervisor || shares_parents_memory(process, process->parent);
    if (borrowed || !is_still_a_fork(process)) process->has_memory = false;
  }
  if (!process->has_memory) return;
  if (process->forked && !process->inherited) note_inherited(process);
  if (!is_watched_from_inside(process)) {
    bool is_new = process->samples_unwatched <= FIRST_SAMPLES && !process->is_from_before;
    watch.needs_quick_samples |= process->number && (is_new || rough_size(process) > size_before + QUICK_GROWTH);
    /* The kernel keeps no peak of the page tables. */
    if (process->now.page_tables + QUICK_GROWTH < tables_before) watch.unseen_faults += process->faults - faults_before;
    dp_read_command(process->thread, process->slot_copy.command);
    if (slot) dp_copy(slot->command, process->slot_copy.command, DP_COMMAND_BYTES);
    process->slot_copy.overhead = (struct dp_overhead){0, 0};
  }
  /* The hooks' table is counted before it grows, so a later figure for it is never too small. */
  if (slot && is_watched_from_inside(process)) process->slot_copy.overhead = slot->overhead;
  limits_sample(process, stat);
  uint64_t high_water = process->now.high_water, overhead = process->slot_copy.overhead.total;
  dp_usage_update(&process->sampled, &process->now, process->slot_copy.overhead);
  if (process->is_from_before && !process->earlier_peak) process->earlier_peak = high_water;
  if (high_water > overhead && high_water > process->earlier_peak)
    dp_usage_apply_high_water(&process->sampled, high_water - overhead);
}

/* ---- all of them */

bool are_processes_unchanged(void) {
  FOR_EACH_PROCESS(process) {
    uint64_t stat[DP_STAT_FIELDS];
    if (!process->has_memory) continue;
    if (!dp_read_stat(process->thread, stat) || !stat[DP_STAT_VIRTUAL_SIZE]) return false;
    if (process->forked && !(stat[DP_STAT_FLAGS] & FORKED_WITHOUT_EXEC)) return false;
  }
  return true;
}

void processes_note_orphan(const long usage[DP_RUSAGE_FIELDS]) {
  reaped_faults += (uint64_t)usage[DP_RUSAGE_MINOR_FAULTS];
}

void processes_sample(void) {
  find_processes();
  watch.running = 0;
  watch.fault_mark = watch.activity = 0;
  watch.needs_quick_samples = watch.has_lost_a_process = false;
  FOR_EACH_PROCESS(process)
    if (!process->ended) sample_process(process);
  has_sampled = true;
  if (config->process_table && watch.running > 1) config->process_table->has_several_processes = 1;
  /* A child that has only just gone would count as never seen. */
  if (reaped_faults <= sampled_faults || !are_processes_unchanged()) return;
  watch.unseen_faults += reaped_faults - sampled_faults;
  watch.faults += reaped_faults - sampled_faults;
  sampled_faults = reaped_faults;
}

void processes_note_job_peak(bool is_new_peak) {
  FOR_EACH_PROCESS(process) {
    bool has_peaked = process->counted_peak != process->noted_peak;
    process->noted_peak = process->counted_peak;
    if (!is_new_peak) continue;
    process->at_job_peak = (struct dp_usage){0};
    if (process->has_memory) process->at_job_peak = dp_usage_of(&process->now, process->slot_copy.overhead);
    if (has_peaked) dp_usage_raise(&process->at_job_peak, &process->slot_copy.peaks);
    if (has_peaked) dp_usage_raise(&process->at_job_peak, &process->sampled);
  }
}

void write_usage(struct dp_out *out, const struct dp_usage *usage) {
  dp_number(out, "rss", usage->rss);
  dp_number(out, "swap", usage->swap);
  dp_number(out, "anon", usage->anonymous);
  dp_number(out, "shared", usage->shared);
  dp_number(out, "tables", usage->page_tables);
}

static void write_process(struct dp_out *out, const struct process *process) {
  const struct dp_process_slot *slot_copy = &process->slot_copy;
  dp_begin(out, "process");
  dp_number(out, "pid", (uint64_t)process->pid);
  dp_number(out, "order", process->number);
  dp_text(out, "command", slot_copy->command);
  write_usage(out, &slot_copy->peaks);
  dp_number(out, "table", slot_copy->overhead.total);
  if (!(slot_copy->flags & DP_HEAP_UNKNOWN)) dp_number(out, "heap", slot_copy->peak_heap);
  dp_number(out, "hooked", process->has_slot);
  dp_number(out, "finished", (slot_copy->flags & DP_FINISHED) != 0);
  dp_number(out, "replaced", (slot_copy->flags & DP_REPLACED) != 0);
  dp_number(out, "running", !process->ended);
  dp_number(out, "then", process->at_job_peak.rss);
  dp_number(out, "from", process->found_ms);
  if (process->ended) dp_number(out, "until", process->ended_ms);
  if (process->earlier_peak) dp_number(out, "earlier", process->earlier_peak);
  limits_write(out, process);
  dp_end(out);
}

void processes_write(struct dp_out *out) {
  FOR_EACH_PROCESS(process) {
    if (!process->ended) finalize(process);
    write_process(out, process);
  }
}
