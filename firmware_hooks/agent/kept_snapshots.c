/* Keeps the snapshots of each process once it has gone. The first one's peak has a file of its own, and all others are
 * added to one file. */
#include "total.h"

/* After so many, only one that is larger than all before is kept; after twice as many, one that is clearly larger. */
#define MAX_KEPT (DP_ALWAYS_WITH_SNAPSHOTS + 16)

static const char stems[][8] = {"peak", "outside"};
static const char suffixes[][10] = {"", ".new", DP_LAST_SNAPSHOT, DP_LAST_SNAPSHOT ".new"};
#define FOR_EACH_FILE(stem, suffix) \
  for (size_t stem = 0; stem < 2; stem++) for (size_t suffix = 0; suffix < sizeof suffixes / sizeof *suffixes; suffix++)

const char *snapshot_path(const struct process *process, const char *stem, const char *suffix) {
  static char path[DP_PATH_MAX];
  dp_snapshot_path(path, records_path(stem), process->number ? process->pid : 0, suffix);
  return path;
}

/* Adds the snapshot at `path` to the file of all others. Returns false if there is none. */
static bool keep(const struct process *process, const char *path, bool is_last) {
  static struct dp_out out;
  int fd = dp_open(path, O_RDONLY);
  if (fd < 0) return false;
  open_records(&out, "peaks");
  dp_begin(&out, "snapshot-of");
  dp_number(&out, "pid", (uint64_t)process->pid);
  dp_number(&out, "last", is_last);
  dp_end(&out);
  dp_flush(&out);
  long got;
  while ((got = DP_SYS(read, fd, out.text, sizeof out.text)) > 0) dp_write_all(out.fd, out.text, (size_t)got);
  dp_close(out.fd);
  dp_close(fd);
  return true;
}

static bool is_worth_keeping(uint64_t rss) {
  static unsigned kept;
  static uint64_t largest;
  if (!rss || (kept >= MAX_KEPT && rss <= largest + (kept >= 2 * MAX_KEPT ? largest / 8 : 0))) return false;
  kept++;
  if (rss > largest) largest = rss;
  return true;
}

void snapshots_finalize(struct process *process) {
  const struct dp_process_slot *slot = &process->slot_copy;
  uint64_t inside = slot->flags & DP_REPLACED && process->number ? 0 : slot->snapshot_rss;
  uint64_t outside = process->snapshots.image == slot->image ? process->snapshots.best : 0;
  /* One that reached its end has had its true peak read from the inside. */
  bool is_higher_outside = outside > inside + (slot->flags & DP_FINISHED ? inside / 64 : 0);
  const char *path = snapshot_path(process, stems[is_higher_outside], "");
  bool is_kept = !process->number || is_worth_keeping(is_higher_outside ? outside : inside);
  if (!process->number && is_higher_outside) DP_SYS(renameat, AT_FDCWD, path, AT_FDCWD, records_path("peak"));
  if (process->number && is_kept) keep(process, path, false);
  if (is_kept && !keep(process, snapshot_path(process, "outside", DP_LAST_SNAPSHOT), true))
    keep(process, snapshot_path(process, "peak", DP_LAST_SNAPSHOT), true);
  FOR_EACH_FILE(stem, suffix)
    if (process->number || stem || suffix)
      DP_SYS(unlinkat, AT_FDCWD, snapshot_path(process, stems[stem], suffixes[suffix]), 0);
}

long snapshots_size(void) {
  struct file_status status;
  long size = 0;
  FOR_EACH_PROCESS(process) {
    if (process->ended && process->number) continue;
    FOR_EACH_FILE(stem, suffix)
      if (file_status_read(snapshot_path(process, stems[stem], suffixes[suffix]), false, &status))
        size += status.size_in_use;
  }
  return size;
}
