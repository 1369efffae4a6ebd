/* The agent's code as a shared library, for test_agent_parts.py to call. Its system calls reach the real kernel,
 * except that /proc and /sys can be a folder of made-up files, and that ppoll only notes its timeout. */
#include <stdio.h>
#include <string.h>

#include "common/sys.h"

static char proc_folder[DP_PATH_MAX];
long poll_timeout[2];

static long intercept(long a, long b, long c, long d, long e, long f, long number) {
  char path[2 * DP_PATH_MAX];
  if (number == __NR_ppoll) {
    memcpy(poll_timeout, (const void *)c, sizeof poll_timeout);
    return 0;
  }
  const char *name = number == __NR_openat ? dp_after((const char *)b, "/proc") : NULL;
  if (number == __NR_openat && dp_after((const char *)b, "/sys/")) name = (const char *)b;
  if (name && *proc_folder && !dp_after(name, "/self/")) {
    snprintf(path, sizeof path, "%s%s", proc_folder, name);
    b = (long)path;
    /* A process that runs on has another stat by the time that its status is read. */
    char later[sizeof path + 8];
    size_t length = strlen(path);
    if (length > 7 && dp_same(path + length - 7, "/status")) {
      char stat[sizeof path];
      snprintf(later, sizeof later, "%s.stat", path);
      snprintf(stat, sizeof stat, "%.*s", (int)length - 2, path);
      rename(later, stat);
    }
  }
  return dp_arch_syscall(a, b, c, d, e, f, number);
}

/* These are included for their static names. */
#define dp_arch_syscall intercept
#include "agent/resident.c"
#include "common/smaps.h"
#include "common/sys.c"

char **environment;

static struct monitor_config test_config;

void start_monitor(const char *folder) {
  snprintf(proc_folder, sizeof proc_folder, "%s", folder);
  test_config.process_table = dp_map(DP_PROCESS_TABLE_BYTES);
  config = &test_config;
  test_config.folder = "";
  watch.started_ns = dp_now_ns();
}

/* Gives a process a slot in the process table, as its hooks would. */
void claim_slot(long pid) { dp_process_table_claim_slot(config->process_table, pid); }

/* Has the monitor find and sample the processes. Fills in their pids, and returns their number. */
size_t sample_processes(long *pids) {
  processes_sample();
  for (size_t i = 0; i < process_count; i++) pids[i] = processes[i].pid;
  return process_count;
}

/* Sets how long the job has run, how much of that went into reading it, and its peak so far. */
void set_history(long elapsed_ms, long spent_ms, long peak_bytes) {
  watch.started_ns = dp_now_ns() - (uint64_t)elapsed_ms * 1000000;
  spent_ns = (uint64_t)spent_ms * 1000000;
  watch.peaks.rss = watch.peaks.anonymous = (uint64_t)peak_bytes;
}

/* Returns whether the monitor has read the sampled processes together. */
int read_job(int requested, struct dp_usage *usage) {
  struct resident resident;
  resident_read((struct resident_request){.waited_for = requested, .peak_from = ANY_AMOUNT}, &resident);
  *usage = resident.usage;
  return resident.is_known;
}

/* Has the monitor work out the total of the sampled processes. */
void count_peaks(void) { total_read(true, &(struct sample){0}); }

/* The same for a monitor that has used up its time for mappings. */
void count_peaks_in_a_hurry(void) {
  spent_ns = UINT64_MAX / 2;
  total_read(false, &(struct sample){0});
}

/* Writes the records of the total's peaks to a descriptor. */
void write_peaks(int fd) {
  static struct dp_out out;
  out.fd = fd;
  total_finish(&out);
  dp_flush(&out);
}

/* Gives drivers.c a descriptor that leads to `name`. With a `major` it is of a character device. */
void add_driver_descriptor(const char *name, unsigned major, uint64_t inode, bool is_new, const char *fdinfo) {
  struct file_status status = {.file = dp_file_id(0, 11, inode), .mode = major ? CHARACTER_DEVICE : 0};
  status.device_major = major;
  status.changed_since_start = is_new;
  drivers_add_descriptor(name, &status, fdinfo);
}

long kernel_pool(void) {
  struct board board;
  return board_read(&board) ? board.pools[KERNEL] : 0;
}

long cma_after(long bypassed, long free, long unowned, long isolated, long requests, long scans) {
  return cma_taken((struct cma_counters){bypassed, free, unowned, isolated, requests, scans});
}
