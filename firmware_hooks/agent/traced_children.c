/* How the children of a traced program end. They have no hooks, and may be gone before the monitor sees them.
 *
 * SIGCHLD tells the tracer what it tells the program. The kernel sends none to a program that ignores it, so the forks
 * of such a one stay traced, though not at their system calls. All others are let go as they start. */
#include "../common/ending_record.h"
#include "monitor.h"

enum { CONTINUE = 7, DETACH = 17, GETEVENTMSG = 0x4201, GETSIGINFO = 0x4202 };
enum { EVENT_FORK = 1, EVENT_EXIT = 6 };
enum { SIGCHLD = 17, SIGSTOP = 19, CLD_EXITED = 1, CLD_DUMPED = 3, WNOHANG = 1, WALL = 0x40000000 };

struct signal_info {
  int signal, error, code;
  union {
    struct {
      int pid, uid, status;
    };
    long room[128 / sizeof(long)];
  };
};

/* The forks that have been made, and have not been seen to start. */
static int starting;

static bool ignores_children(long pid) {
  uint64_t ignored = 0;
  dp_lines_open(dp_proc_path(pid, "status"));
  for (const char *line; (line = dp_lines_next());)
    if ((line = dp_after(line, "SigIgn:"))) ignored = dp_parse(&line, 16);
  return ignored >> (SIGCHLD - 1) & 1;
}

static bool is_thread_of(long pid, long thread) { return DP_SYS(tgkill, pid, thread, 0) != -ESRCH; }

static void note_exit(long pid) {
  char command[DP_COMMAND_BYTES] = "";
  long status = 0;
  DP_SYS(ptrace, GETEVENTMSG, pid, 0, &status);
  dp_read_command(pid, command);
  endings_write(pid, (int)status, command, false);
}

bool traced_children_handle(long first, long thread, int status) {
  if ((status & 0xff) != 0x7f) return false;
  int signal = status >> 8 & 0xff, event = status >> 16;
  struct signal_info info = {0};
  bool is_delivery = !event && signal < 0x80 && !DP_SYS(ptrace, GETSIGINFO, thread, 0, &info);
  if (is_delivery && signal == SIGCHLD && info.code >= CLD_EXITED && info.code <= CLD_DUMPED)
    endings_write(info.pid, info.code == CLD_EXITED ? info.status << 8 : info.status, NULL, false);
  starting += event == EVENT_FORK;
  if (is_thread_of(first, thread)) return false;

  bool is_process = is_thread_of(thread, thread), is_start = is_delivery && signal == SIGSTOP && !info.pid;
  starting -= is_start && is_process;
  if (event == EVENT_EXIT && is_process) note_exit(thread);
  /* A process that is traced cannot be stopped by a signal. */
  bool stays = is_start ? ignores_children(thread) : event || (is_delivery && signal != SIGSTOP);
  DP_SYS(ptrace, stays ? CONTINUE : DETACH, thread, 0, is_delivery && !is_start ? signal : 0);
  return true;
}

void traced_children_release(long first) {
  for (int waits = 0, status; starting > 0 && waits < 2000;) {
    long thread = DP_SYS(wait4, -1, &status, WNOHANG | WALL, 0);
    if (thread < 0) return;
    if (thread)
      traced_children_handle(first, thread, status);
    else
      waits++, wait_readable(NULL, 0, 1);
  }
}
