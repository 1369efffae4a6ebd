/* The job's files in RAM. Whatever the board gained while the job ran, the job has no more than it had the means to
 * fill. */
#include "total.h"

/* Less of files in RAM is not worth asking who wrote them. */
#define SMALL 256
/* A job that has had no file in RAM at so many readings, while the board gained some, has filled none. */
#define ENOUGH_READINGS 3
/* Counts stop here, so that they can still be multiplied by the size of a page. */
#define MOST_COUNTED (ANY_AMOUNT / 64)
/* The pages that a process faults in as it starts, at their least. */
#define START_KIB 512

/* What the job has written to anything but disks, and in how many calls. */
static long written, writes;
/* The most of files in RAM that it has been seen to hold, and to map; and the most in pipes, and with sockets. */
static long most_seen, most_mapped, most_in_pipes, most_in_queues;
static bool has_had_ram_file;
/* How often the descriptors were read just as the board had gained files in RAM that may be the job's. */
static unsigned readings_while_rising;
static bool has_unknown_writes, may_have_others;

void ram_files_note(const struct descriptors *held, long seen, const struct resident *resident, long gained) {
  most_seen = greater(most_seen, seen);
  most_mapped = greater(most_mapped, resident->own_ram_files);
  most_in_pipes = greater(most_in_pipes, held->pipes);
  most_in_queues = greater(most_in_queues, held->pipes + held->sockets);
  has_had_ram_file |= held->has_ram_file || resident_last_mappings()->own_ram_files;
  may_have_others |= held->may_have_others;
  readings_while_rising += gained > SMALL;
}

long ram_files_seen_unmapped(void) { return most_seen - most_mapped; }

/* Adds to a sum what a process's count has gained since it was last added. */
static void add_since(long *sum, uint64_t *added, uint64_t count) {
  if (count <= *added) return;
  *sum = count - *added < (uint64_t)(MOST_COUNTED - *sum) ? *sum + (long)(count - *added) : MOST_COUNTED;
  *added = count;
}

/* Adds up what the processes have written. */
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

/* Returns what the job's page faults have brought in, beside its anonymous memory and the start of its processes. */
static long unexplained_faults(void) {
  long anonymous = KIB(watch.peaks.anonymous);
  FOR_EACH_PROCESS(process) anonymous = greater(anonymous, KIB(process->sampled.anonymous));
  return greater(0, faulted() - anonymous - (long)watch.found * START_KIB);
}

/* Returns the most of files in RAM that the job can have filled: by writes, by page faults, or in some other way that
 * its descriptors show. */
static long reach_of_job(void) {
  if (may_have_others) return ANY_AMOUNT;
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

struct range ram_files_unmapped(const struct resident *resident) {
  const struct mapped *mappings = resident_last_mappings();
  struct range all = ram_files_of_job(resident);
  long mapped = resident->own_ram_files;
  struct range rest = {greater(0, all.least - mapped), greater(0, all.likely - mapped), greater(0, all.most - mapped)};
  if (!(mappings->has_older_file || mappings->blind) || all.most <= SMALL) return rest;
  /* What is mapped may be of an older file, which was no part of the board's gain, and so explains none of it. */
  count_writes();
  long by_writes = has_unknown_writes ? ANY_AMOUNT : written - most_in_pipes;
  rest.most = greater(rest.most, lesser(all.most - (mappings->blind ? mappings->surely_own : 0), by_writes));
  return rest;
}
