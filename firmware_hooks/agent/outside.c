/* The job's memory outside RSS: its share of the board's pools, as far as its descriptors bear that out. */
#include "total.h"

/* A thread's stack in the kernel and its task_struct, at their least. */
#define THREAD_KIB (sizeof(long) == 8 ? 20 : 9)

static struct descriptors held;
static bool has_descriptors;
static long ram_files_then, kernel_then;
static uint64_t last_ns, last_cost_ns;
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
  const struct mapped *mapped = resident_last_mappings();
  long in_rss = mapped->blind && !config->attached ? mapped->surely_own : resident->own_ram_files;
  long unnamed = in_rss + held.unlinked_files, named = held.written_files, huge = 0;
  /* A file that has a name may have been there before. */
  if (!config->attached) named = clamp(attribution_share(RAM_FILES, false).most - unnamed, 0, named);
  held.written_files = named;
  FOR_EACH_PROCESS(process)
    if (process->has_memory) huge = greater(huge, KIB(process->now.huge));
  ram_files_note(&held, unnamed + named, resident, attribution_share(RAM_FILES, false).most - ram_files_then);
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
  ram_files_then = attribution_share(RAM_FILES, false).most;
  kernel_then = attribution_share(KERNEL, false).most;
  has_descriptors = true;
  last_ns = dp_now_ns();
  last_cost_ns = last_ns - begun_ns;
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
  struct outside outside = {.held = held, .threads = in_threads(), .earlier_doubt = earlier_doubt};
  outside.mapped_ram_files = resident->own_ram_files;
  long named = greater(held.unlinked_files + held.written_files, ram_files_seen_unmapped());
  outside.parts[RAM_FILES] = resolved(RAM_FILES, ram_files_unmapped(resident), named);
  struct range *kernel = &outside.parts[KERNEL];
  *kernel = resolved(KERNEL, attribution_share(KERNEL, true), held.pipes + held.sockets + outside.threads);
  *kernel = (struct range){greater(kernel->least, outside.threads), greater(kernel->likely, outside.threads),
                           greater(kernel->most, outside.threads)};
  outside.parts[PINNED] = resolved(PINNED, attribution_share(PINNED, true), 0);
  outside.parts[HUGE] = attribution_share(HUGE, true);
  outside.parts[HELD_SLAB].most = attribution_share(HELD_SLAB, true).most;
  for (int pool = 0; pool <= HELD_SLAB; pool++) outside.resolutions[pool] = attribution_resolution(pool);
  return outside;
}
