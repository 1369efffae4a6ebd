/* The job's memory outside RSS: its share of the board's pools, as far as its descriptors bear that out. */
#include "total.h"

/* A thread's stack in the kernel and its task_struct, at their least. */
#define THREAD_KIB (sizeof(long) == 8 ? 20 : 9)

static struct descriptors held;
static bool has_descriptors;
/* The job's shares when the descriptors were last read. The kernel's is from before that, since it takes a while. */
static long ram_files_then, kernel_then, kernel_before;
/* The files in RAM that they showed, and the board's gain in pinned pages from before that. */
static long files_named, pinned_then, pinned_before;
static uint64_t last_ns, last_cost_ns;
static long earlier_doubt, earlier_drivers;
static bool has_had_device;

static bool has_moved(long now, long then, long step) { return now > then + step || now < then - step; }

static long in_kernel(void) { return attribution_share(KERNEL, false).most + attribution_share(PINNED, false).least; }

bool outside_needs_descriptors(bool waited_for) {
  long ram_files = attribution_share(RAM_FILES, false).most, kernel = in_kernel();
  kernel_before = kernel;
  pinned_before = attribution_board_gain(PINNED);
  if (!has_descriptors) return waited_for || config->attached || ram_files || kernel > MIB || watch.ms > 100;
  uint64_t since_ns = dp_now_ns() - last_ns;
  /* A buffer is exported and mapped only after it has been taken. */
  if (waited_for && has_had_device) return true;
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
  driver_shares_leave_out_files(&held.drivers, unnamed + named);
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
    long in_files = greater(0, earlier.ram_files - unnamed - named);
    earlier_drivers = driver_shares_add_earlier(&held.drivers, resident->of_drivers.least, in_files);
    earlier_doubt = greater(0, earlier.doubt - unnamed - named);
  }
  long in_pools[POOLS] = {[RAM_FILES] = unnamed + named, [KERNEL] = kernel, [HUGE] = huge};
  driver_shares_name(&held.drivers, in_pools);
  for (int pool = 0; pool < HELD_SLAB; pool++) attribution_name(pool, in_pools[pool]);
  has_had_device |= held.drivers.has_device;
  ram_files_then = attribution_share(RAM_FILES, false).most;
  kernel_then = kernel_before;
  files_named = in_pools[RAM_FILES];
  pinned_then = pinned_before;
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

bool outside_has_had_device(void) { return has_had_device; }

/* Returns the job's share of CMA. Beside other programs, its buffers settle what was in doubt. */
static struct range in_cma(struct range kernel) {
  struct range cma = attribution_share(CMA, true);
  long likely = greater(cma.likely, kernel.likely - (kernel.most - cma.most));
  return (struct range){lesser(cma.least, kernel.least), lesser(likely, kernel.likely), lesser(cma.most, kernel.most)};
}

struct outside outside_of(const struct resident *resident) {
  struct outside outside = {.held = held, .threads = in_threads(), .mapped_ram_files = resident->own_ram_files};
  struct range *parts = outside.parts;
  long named[POOLS] = {[RAM_FILES] = held.unlinked_files + held.written_files,
                       [KERNEL] = held.pipes + held.sockets + outside.threads};
  /* A memfd that a driver has becomes pinned pages as it is closed, maybe before any counter has shown it. */
  if (has_had_device) attribution_lower_name(RAM_FILES, files_named - (attribution_board_gain(PINNED) - pinned_then));
  parts[RAM_FILES] = ram_files_unmapped(resident);
  for (int pool = KERNEL; pool <= HUGE; pool++) parts[pool] = attribution_share(pool, true);
  parts[HELD_SLAB].most = attribution_share(HELD_SLAB, true).most;
  outside.cma = in_cma(parts[KERNEL]);
  driver_shares_leave_out(resident->of_drivers, parts, named);
  named[RAM_FILES] = greater(named[RAM_FILES], ram_files_seen_unmapped());
  for (int pool = 0; pool <= PINNED; pool++) parts[pool] = resolved(pool, parts[pool], named[pool]);
  raise_to(&parts[KERNEL], exactly(outside.threads));
  for (int pool = 0; pool <= HELD_SLAB; pool++) outside.resolutions[pool] = attribution_resolution(pool);
  outside.earlier_doubt = earlier_doubt;
  outside.earlier_drivers = earlier_drivers;
  outside.firm_slab = attribution_share(FIRM_SLAB, true).most;
  outside.unevictable_files = attribution_share(UNEVICTABLE_FILES, true).most;
  return outside;
}
