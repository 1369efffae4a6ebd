/* The job's memory outside RSS: its share of the board's pools, as far as its descriptors bear that out. */
#include "total.h"

/* A thread's stack in the kernel and its task_struct, at their least. */
#define THREAD_KIB (sizeof(long) == 8 ? 20 : 9)
/* Less of files in RAM is not worth asking who wrote them. */
#define SMALL 256
#define ENOUGH_READINGS 3
/* Counts stop here, so that they can still be multiplied by the size of a page. */
#define MOST_COUNTED (ANY_AMOUNT / 64)
/* The pages that a process faults in as it starts, at their least. */
#define START_KIB 512

static struct descriptors held;
static bool has_descriptors;
static long ram_files_then, kernel_then;
static uint64_t last_ns, last_cost_ns;
/* What the job has written to anything but disks, and in how many calls. */
static long written, writes;
/* The most of files in RAM that it has been seen to hold, and to map; and the most in pipes, and with sockets. */
static long most_seen, most_mapped, most_in_pipes, most_in_queues;
static bool has_had_ram_file;
/* How often the descriptors were read just as the board had gained files in RAM that may be the job's. */
static unsigned readings_while_rising;
static bool has_unknown_writes;
static long earlier_doubt;

static bool has_moved(long now, long then, long step) { return now > then + step || now < then - step; }

bool outside_needs_descriptors(bool waited_for) {
  long ram_files = attribution_share(RAM_FILES, false).most, kernel = attribution_share(KERNEL, false).most;
  if (!has_descriptors) return waited_for || config->attached || ram_files || kernel > MIB || watch.ms > 100;
  uint64_t since_ns = dp_now_ns() - last_ns;
  if (!waited_for && since_ns < 16 * last_cost_ns) return false;
  if (has_moved(ram_files, ram_files_then, waited_for ? 0 : 128 + ram_files / 64)) return true;
  if (greater(kernel, kernel_then) > MIB && has_moved(kernel, kernel_then, 512 + kernel / 64)) return true;
  /* Another program may have given back just what the job took. */
  return since_ns > 200 * MS + 256 * last_cost_ns;
}

static long in_threads(void) {
  long threads = 0;
  FOR_EACH_PROCESS(process)
    if (process->has_memory) threads += process->threads;
  return threads * (long)THREAD_KIB;
}

void outside_read_descriptors(const struct resident *resident, uint64_t begun_ns) {
  bool is_whole = descriptors_read(&held, config->attached || attribution_share(KERNEL, false).most > MIB);
  /* A file that has a name may have been there before. */
  const struct mapped *mapped = resident_last_mappings();
  long unnamed = (mapped->blind && !config->attached ? mapped->surely_own : resident->own_ram_files) + held.unlinked_files;
  long named = held.written_files, huge = 0;
  if (!config->attached) named = clamp(attribution_share(RAM_FILES, false).most - unnamed, 0, named);
  held.written_files = named;
  FOR_EACH_PROCESS(process)
    if (process->has_memory) huge = greater(huge, KIB(process->now.huge));
  most_mapped = greater(most_mapped, resident->own_ram_files);
  most_in_pipes = greater(most_in_pipes, held.pipes);
  most_in_queues = greater(most_in_queues, held.pipes + held.sockets);
  has_had_ram_file |= held.has_ram_file || mapped->own_ram_files;
  readings_while_rising += attribution_share(RAM_FILES, false).most > ram_files_then + SMALL;
  /* Pages that were given to a pipe, and not copied, are pinned. */
  held.pipes = greater(0, held.pipes - attribution_share(PINNED, false).least);
  long kernel = held.pipes + held.sockets + in_threads();
  if (config->attached && !has_descriptors) {
    struct earlier earlier = earlier_read(is_whole);
    attribution_add_earlier(RAM_FILES, greater(earlier.ram_files, unnamed + named));
    attribution_add_earlier(KERNEL, greater(earlier.kernel, kernel));
    attribution_add_earlier(HUGE, huge);
    earlier_doubt = greater(0, earlier.doubt - unnamed - named);
  }
  attribution_name(RAM_FILES, unnamed + named);
  attribution_name(KERNEL, kernel);
  attribution_name(HUGE, huge);
  most_seen = greater(most_seen, unnamed + named);
  ram_files_then = attribution_share(RAM_FILES, false).most;
  kernel_then = attribution_share(KERNEL, false).most;
  has_descriptors = true;
  last_ns = dp_now_ns();
  last_cost_ns = last_ns - begun_ns;
}

/* Adds to a sum what a process's count has gained since it was last added. */
static void add_since(long *sum, uint64_t *added, uint64_t count) {
  if (count <= *added) return;
  *sum = count - *added < (uint64_t)(MOST_COUNTED - *sum) ? *sum + (long)(count - *added) : MOST_COUNTED;
  *added = count;
}

/* Adds up what the processes have written. A parent's count takes in its children's, so the sum is an upper bound. */
static void count_writes(void) {
  FOR_EACH_PROCESS(process) {
    uint64_t all = 0, calls = 0, to_disks = 0;
    if (!process->has_memory) continue;
    has_unknown_writes |= !dp_lines_open(dp_proc_path(process->thread, "io")) && are_processes_unchanged();
    for (const char *line, *rest; (line = dp_lines_next());) {
      if ((rest = dp_after(line, "wchar:"))) all = dp_parse(&rest, 10);
      if ((rest = dp_after(line, "syscw:"))) calls = dp_parse(&rest, 10);
      if ((rest = dp_after(line, "write_bytes:"))) to_disks = dp_parse(&rest, 10);
    }
    add_since(&written, &process->written, (all > to_disks ? all - to_disks : 0) >> 10);
    add_since(&writes, &process->writes, calls);
  }
}

static long faulted(void) { return (long)(watch.faults < MOST_COUNTED ? watch.faults : MOST_COUNTED) * page_kib(); }

/* Returns what the job's page faults have brought in beside its anonymous memory and what any process needs to start. */
static long unexplained_faults(void) {
  long anonymous = KIB(watch.peaks.anonymous);
  FOR_EACH_PROCESS(process) anonymous = greater(anonymous, KIB(process->sampled.anonymous));
  return greater(0, faulted() - anonymous - (long)watch.found * START_KIB);
}

/* Returns the most of files in RAM that the job can have filled: by writes, by page faults, or in some other way that
 * its descriptors show. One that has been seen with no such file, while the board gained some, has filled none. */
static long reach_of_job(void) {
  if (held.may_have_others) return ANY_AMOUNT;
  /* Hooks have the descriptors read before such a file is closed. */
  bool is_sure = readings_while_rising >= (watch.found == 1 && is_watched_from_inside(processes) ? 1 : ENOUGH_READINGS);
  if (!has_had_ram_file && is_sure) return 0;
  if (has_unknown_writes || written == MOST_COUNTED || most_seen > written + faulted() + SMALL) return ANY_AMOUNT;
  /* A write of one byte can take a page. A socket may have been filled without a write, and so is not taken off. */
  return greater(most_seen, greater(0, written - most_in_pipes) + writes * page_kib() + unexplained_faults());
}

/* Returns the best estimate of the same. */
static long likely_filled(void) {
  if (!has_had_ram_file) return 0;
  return greater(most_seen, greater(0, greater(written, writes * page_kib()) - most_in_queues) + most_mapped);
}

/* Returns the job's share of the files in RAM, mapped or not. */
static struct range ram_files_of_job(const struct resident *resident) {
  struct range share = attribution_share(RAM_FILES, true);
  long in_swap = attribution_share(SWAPPED, true).most - KIB(resident->usage.swap);
  if (share.most <= share.least + SMALL && in_swap <= SMALL) return share;
  count_writes();
  if (in_swap > SMALL && has_had_ram_file) share.most += in_swap;
  share.most = clamp(reach_of_job(), share.least, share.most);
  long settled = share.most - greater(0, attribution_last_gain(RAM_FILES));
  share.likely = greater(share.likely, lesser(likely_filled(), settled));
  share.likely = lesser(share.likely, share.most);
  return share;
}

/* Leaves out what the board's counters cannot resolve beyond what is `named`. */
static struct range resolved(enum pool pool, struct range share, long named) {
  if (share.least > 4 * attribution_resolution(pool)) return share;
  named = lesser(named, share.most);
  if (share.least < named + attribution_resolution(pool)) share.least = lesser(share.least, named);
  if (share.likely < named + attribution_resolution(pool)) share.likely = lesser(share.likely, named);
  return share;
}

struct outside outside_of(const struct resident *resident) {
  long mapped = resident->own_ram_files;
  struct outside outside = {.held = held, .threads = in_threads(), .mapped_ram_files = mapped};
  outside.earlier_doubt = earlier_doubt;
  struct range all = ram_files_of_job(resident);
  struct range unmapped = {greater(0, all.least - mapped), greater(0, all.likely - mapped), greater(0, all.most - mapped)};
  /* The pages of an older file were no part of the board's gain, and so explain none of it. */
  if ((resident_last_mappings()->has_older_file || resident_last_mappings()->blind) && all.most > SMALL) {
    long sure = resident_last_mappings()->blind ? resident_last_mappings()->surely_own : 0;
    count_writes();
    unmapped.most = greater(unmapped.most, lesser(all.most - sure, has_unknown_writes ? ANY_AMOUNT : written - most_in_pipes));
  }
  outside.parts[RAM_FILES] = resolved(RAM_FILES, unmapped, greater(held.unlinked_files + held.written_files, most_seen - most_mapped));
  struct range *kernel = &outside.parts[KERNEL];
  *kernel = resolved(KERNEL, attribution_share(KERNEL, true), held.pipes + held.sockets + outside.threads);
  *kernel = (struct range){greater(kernel->least, outside.threads), greater(kernel->likely, outside.threads),
                           greater(kernel->most, outside.threads)};
  outside.parts[PINNED] = resolved(PINNED, attribution_share(PINNED, true), 0);
  outside.parts[HUGE] = attribution_share(HUGE, true);
  outside.parts[HELD_SLAB].most = attribution_share(HELD_SLAB, true).most;
  return outside;
}
