/* The job's memory outside RSS: its share of the board's pools, as far as its descriptors bear that out. */
#include "total.h"

/* A thread's stack in the kernel and its task_struct, at their least. */
#define THREAD_KIB (sizeof(long) == 8 ? 20 : 9)
/* Less of files in RAM is not worth asking who wrote them. */
#define SMALL 256

static struct descriptors held;
static bool has_descriptors;
static long ram_files_then, kernel_then;
static uint64_t last_ns, last_cost_ns;
/* What the job has written to anything but disks, and the most of files in RAM that it has been seen to hold. */
static long written, most_seen;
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
  long unnamed = resident->own_ram_files + held.unlinked_files, named = held.written_files, huge = 0;
  if (!config->attached) named = clamp(attribution_share(RAM_FILES, false).most - unnamed, 0, named);
  held.written_files = named;
  FOR_EACH_PROCESS(process)
    if (process->has_memory) huge = greater(huge, KIB(process->now.huge));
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

/* Adds up what the processes have written. A parent's count takes in its children's, so the sum is an upper bound. */
static void count_writes(void) {
  FOR_EACH_PROCESS(process) {
    uint64_t all = 0, to_disks = 0;
    if (!process->has_memory) continue;
    has_unknown_writes |= !dp_lines_open(dp_proc_path(process->pid, "io")) && are_processes_unchanged();
    for (const char *line, *rest; (line = dp_lines_next());) {
      if ((rest = dp_after(line, "wchar:"))) all = dp_parse(&rest, 10);
      if ((rest = dp_after(line, "write_bytes:"))) to_disks = dp_parse(&rest, 10);
    }
    if (all <= to_disks + process->written) continue;
    uint64_t more = (all - to_disks - process->written) >> 10;
    written = more < (uint64_t)(ANY_AMOUNT - written) ? written + (long)more : ANY_AMOUNT;
    process->written += more << 10;
  }
}

/* Returns the job's share of the files in RAM, mapped or not.
 *
 * A program fills those by writing, or through a descriptor or mapping that is seen. One that has done neither has not
 * filled them, whatever the board gained while it ran. */
static struct range ram_files_of_job(const struct resident *resident, bool settled) {
  struct range share = attribution_share(RAM_FILES, settled);
  long in_swap = attribution_share(SWAPPED, settled).most - KIB(resident->usage.swap);
  if (share.most > share.least + SMALL || in_swap > SMALL) count_writes();
  long can_have_written = has_unknown_writes ? ANY_AMOUNT : written;
  if (!held.may_fill_ram_files && most_seen < SMALL) {
    share.most = clamp(can_have_written, share.least, share.most);
    share.likely = lesser(share.likely, share.most);
    return share;
  }
  if (in_swap > SMALL) share.most += clamp(can_have_written - share.most, 0, in_swap);
  long since_last = settled ? greater(0, attribution_last_gain(RAM_FILES)) : 0;
  share.likely = greater(share.likely, lesser(written + most_seen, share.most - since_last));
  return share;
}

/* Leaves out what the board's counters cannot resolve beyond what is `named`. */
static struct range resolved(enum pool pool, struct range share, long named) {
  named = lesser(named, share.most);
  if (share.least < named + attribution_resolution(pool)) share.least = lesser(share.least, named);
  if (share.likely < named + attribution_resolution(pool)) share.likely = lesser(share.likely, named);
  return share;
}

struct outside outside_of(const struct resident *resident, bool settled) {
  long mapped = resident->own_ram_files;
  struct outside outside = {.held = held, .threads = in_threads(), .mapped_ram_files = mapped};
  outside.earlier_doubt = earlier_doubt;
  struct range all = ram_files_of_job(resident, settled);
  struct range unmapped = {greater(0, all.least - mapped), greater(0, all.likely - mapped), greater(0, all.most - mapped)};
  /* The pages of an older file were no part of the board's gain, and so explain none of it. */
  if (resident_last_mappings()->has_older_file && all.most > SMALL) {
    count_writes();
    unmapped.most = greater(unmapped.most, lesser(all.most, has_unknown_writes ? ANY_AMOUNT : written));
  }
  outside.parts[RAM_FILES] = resolved(RAM_FILES, unmapped, held.unlinked_files + held.written_files);
  struct range *kernel = &outside.parts[KERNEL];
  *kernel = resolved(KERNEL, attribution_share(KERNEL, settled), held.pipes + held.sockets + outside.threads);
  *kernel = (struct range){greater(kernel->least, outside.threads), greater(kernel->likely, outside.threads),
                           greater(kernel->most, outside.threads)};
  outside.parts[PINNED] = resolved(PINNED, attribution_share(PINNED, settled), 0);
  outside.parts[HUGE] = attribution_share(HUGE, settled);
  outside.parts[HELD_SLAB].most = attribution_share(HELD_SLAB, settled).most;
  return outside;
}
