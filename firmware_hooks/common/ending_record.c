#include "ending_record.h"

/* Returns the size of the file from which such a record is left out. The others leave room for the crashes. */
static long room_for(const struct dp_ending *ending) {
  int signal = ending->status & 0x7f;
  if (dp_is_fault_signal(signal)) return 96 << 10;
  if (signal == 9 /* SIGKILL */ || (ending->orphan && ending->status)) return 64 << 10;
  return 8 << 10;
}

void dp_ending_write(const char *file, const struct dp_ending *ending) {
  /* A signal handler's stack may have no room for it. */
  struct dp_out *out = dp_map(sizeof *out);
  if (!out) return;
  out->fd = dp_open(file, O_WRONLY | O_CREAT | O_APPEND);
  if (DP_SYS(lseek, out->fd, 0, 2 /* SEEK_END */) < room_for(ending)) {
    dp_begin(out, "ending");
    dp_number(out, "pid", (uint64_t)ending->pid);
    dp_number(out, "status", (uint64_t)ending->status);
    if (ending->orphan) dp_number(out, "orphan", 1);
    if (ending->sent) dp_number(out, "sent", 1);
    if (ending->command) dp_text(out, "command", ending->command);
    if (ending->path) {
      dp_text(out, "path", ending->path);
      dp_number(out, "offset", ending->offset);
    }
    dp_end(out);
    dp_flush(out);
  }
  dp_close(out->fd);
  DP_SYS(munmap, out, sizeof *out);
}
