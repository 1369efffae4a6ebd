/* The job's resident pages where smaps cannot be read. The processes' own counts lag, and have a shared page in them
 * again for each mapping. The board's counts have each page once, and other programs' too. The two bound each other. */
#include "total.h"

/* About the most that a program has resident of the C library and the loader. */
#define USUAL_LIBRARIES (MIB + MIB / 2)
/* Before Linux 6.2, a thread adds to its process's count only after so many page faults, or as it ends. */
#define LAGGING_FAULTS 64

struct range bound_files(long largest, long sum) {
  static long mapped_before = -1, shared_with_others;
  const struct board *board = attribution_board();
  if (!board) return (struct range){largest, largest, sum};
  long on_board = board->pools[MAPPED];
  if (config->attached) {
    long least = lesser(largest, on_board);
    return (struct range){least, least, lesser(sum, on_board)};
  }
  struct range risen = attribution_share(MAPPED, true);
  if (mapped_before < 0) mapped_before = on_board - risen.likely;
  /* The board's count does not rise for a page that another program has mapped already, as most of the C library's. */
  if (largest - risen.most <= mapped_before) shared_with_others = greater(shared_with_others, largest - risen.most);
  long most = lesser(risen.most + greater(shared_with_others, USUAL_LIBRARIES), sum + MOST_LAG * (long)watch.running);
  long least = lesser(greater(largest, risen.least), most);
  long likely = risen.likely + greater(shared_with_others, USUAL_LIBRARIES / 2);
  return (struct range){least, clamp(likely, least, most), most};
}

struct range anonymous_uncounted(long counted) {
  const struct board *board = attribution_board();
  long lag = 0;
  FOR_EACH_PROCESS(process)
    if (process->has_memory && process->threads > 1) lag += process->threads * LAGGING_FAULTS * page_kib();
  if (!board) return (struct range){0, 0, lag};
  struct range risen = attribution_share(ANONYMOUS, false);
  long most = clamp((config->attached ? board->pools[ANONYMOUS] : risen.most) - counted, 0, lag);
  long least = clamp(risen.least - counted, 0, most);
  return (struct range){least, clamp(risen.likely - counted, least, most), most};
}

long own_among(long files) {
  long own = lesser(resident_last_mappings()->own_ram_files, files);
  return config->attached ? own : lesser(own, attribution_share(RAM_FILES, false).most);
}

struct range of_drivers_blindly(long files) {
  long extent = resident_last_mappings()->of_drivers, most = lesser(extent, files);
  /* Most buffers are in no RSS, which shows if there is no room for them. */
  return (struct range){0, most > extent / 4 ? most : 0, most};
}

/* Returns the least anonymous memory of the largest process with threads, given what they have not yet counted. */
static long mean_with_threads(long uncounted) {
  long sum = uncounted, count = 0;
  FOR_EACH_PROCESS(process)
    if (process->has_memory && process->threads > 1) sum += KIB(process->now.anonymous), count++;
  return count ? sum / count : 0;
}

struct resident bound_blindly(const struct sums *sums) {
  long largest = 0, unshared = 0, most_files = 0;
  FOR_EACH_PROCESS(process) {
    if (!process->has_memory) continue;
    long own = KIB(process->now.anonymous);
    largest = greater(largest, own);
    unshared += greater(0, own - (process->forked ? KIB(process->inherited) : 0));
    most_files = greater(most_files, from_files(&process->now));
  }
  struct range uncounted = anonymous_uncounted(KIB(sums->memory.anonymous));
  struct range anonymous = {greater(largest, unshared), 0, KIB(sums->memory.anonymous) + uncounted.likely};
  struct range files = bound_files(most_files, from_files(&sums->memory));
  note_largest(greater(largest, mean_with_threads(uncounted.likely)) + lesser(files.likely, most_files + MOST_LAG));
  const struct board *board = attribution_board();
  if (board) {
    struct range risen = attribution_share(ANONYMOUS, false);
    long most = config->attached ? board->pools[ANONYMOUS] : risen.most;
    anonymous.most = clamp(most, anonymous.least, anonymous.most);
    anonymous.least = clamp(risen.least, anonymous.least, anonymous.most);
  }
  struct dp_memory memory = sums->memory;
  memory.anonymous = (uint64_t)anonymous.most << 10;
  memory.rss = (uint64_t)(anonymous.most + files.likely) << 10;
  if (KIB(memory.shared) > files.likely) memory.shared = (uint64_t)files.likely << 10;
  struct resident resident = {.usage = dp_usage_of(&memory, sums->overhead), .is_known = true};
  long pages = KIB(total_of(&resident.usage));
  long least = pages - (anonymous.most - anonymous.least) - (files.likely - files.least);
  long most = pages + (files.most - files.likely) + (uncounted.most - uncounted.likely);
  resident.pages = (struct range){least, pages, most};
  resident.own_ram_files = own_among(files.likely);
  resident.of_drivers = of_drivers_blindly(files.likely);
  return resident;
}
