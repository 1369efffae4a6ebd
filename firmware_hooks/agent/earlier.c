/* What a job held outside RSS before devprof attached to it. The board's counters can show only what it gains. */
#include "total.h"

/* A process with no more descriptors than this is taken to have no great store of pipes and sockets. */
#define FEW_DESCRIPTORS 256
#define QUEUE_KIB 256

static char cgroup[DP_PATH_MAX];

static const char *cgroup_file(const char *name) {
  static char path[DP_PATH_MAX];
  path[0] = 0;
  dp_append(path, sizeof path, cgroup);
  dp_append(path, sizeof path, name);
  return path;
}

/* Finds the folder of the job's memory cgroup, where it is usually mounted. Version 1 has the controller if both do. */
static void find_cgroup(void) {
  dp_lines_open(dp_proc_path(processes->thread, "cgroup"));
  for (const char *line, *path; (line = dp_lines_next());) {
    while (*line && *line != ':') line++;
    bool is_version_1 = (path = dp_after(line, ":memory:"));
    if (!is_version_1 && (*cgroup || !(path = dp_after(line, "::")))) continue;
    cgroup[0] = 0;
    dp_append(cgroup, sizeof cgroup, is_version_1 ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup");
    dp_append(cgroup, sizeof cgroup, path);
  }
}

/* Returns whether the job has a cgroup to itself, as a service has under systemd. */
static bool has_own_cgroup(void) {
  unsigned count = 0;
  find_cgroup();
  bool is_alone = dp_lines_open(cgroup_file("/cgroup.procs"));
  for (const char *line; (line = dp_lines_next()); count++) is_alone &= process_of((long)dp_parse(&line, 10)) != NULL;
  return is_alone && count == watch.running;
}

static long cgroup_figure(const char *key) {
  uint64_t bytes;
  dp_sum_field(cgroup_file("/memory.stat"), key, &bytes);
  return KIB(bytes);
}

struct earlier earlier_read(bool has_descriptors) {
  struct earlier earlier = {0, 0, 0};
  uint64_t number;
  if (has_own_cgroup() && dp_sum_field(cgroup_file("/memory.stat"), "shmem ", &number)) {
    /* Linux 5.18 has the sum of all kernel memory, which alone has the pages of pipes. */
    long whole = cgroup_figure("kernel ") - cgroup_figure("pagetables ") - cgroup_figure("slab_reclaimable ");
    long parts = cgroup_figure("slab_unreclaimable ") + cgroup_figure("kernel_stack ");
    earlier.ram_files = KIB(number);
    earlier.kernel = greater(whole, parts) + cgroup_figure("sock ");
    return earlier;
  }
  if (has_descriptors) return earlier;
  dp_sum_field("/proc/meminfo", "Shmem:", &number);
  earlier.doubt = (long)number;
  FOR_EACH_PROCESS(process) {
    dp_sum_field(dp_proc_path(process->thread, "status"), "FDSize:", &number);
    if (number > FEW_DESCRIPTORS) earlier.doubt += (long)number * QUEUE_KIB;
  }
  return earlier;
}
