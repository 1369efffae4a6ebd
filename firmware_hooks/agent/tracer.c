/* The tracer: a process that learns how the job's processes without hooks end.
 *
 * Only a process's parent and its tracer are sure to get its status. So a process asks to be traced before it starts
 * another program. It is let go if that program loads the hooks. If not, it stays traced, and so do its descendants.
 * They stop for signals and as they fork, exec and end. */
#include "../common/ending_record.h"
#include "tracer.h"

enum { PEEK = 2, DETACH = 17, GETEVENTMSG = 0x4201, GETSIGINFO = 0x4202, SEIZE = 0x4206, INTERRUPT, LISTEN };
/* PTRACE_O_TRACESYSGOOD, and the events of fork, vfork, clone, exec and exit. */
#define OPTIONS 0x5f
enum { SIGTRAP = 5, CLD_EXITED = 1, CLD_DUMPED = 3, WNOHANG = 1, WALL = 0x40000000 };
enum { AT_BASE = 7, SETS_IDS = 06000 };
/* A thread's system calls are looked at for so many stops, two for each, after a fork or an exec. That is when it may
 * ask for a debugger, or start a program that is to gain privileges. Root's tracer keeps it from none. */
enum { STOPS_OF_ROOTS_FORK = 64, STOPS_OF_USER = 1024 };
/* The names that a program imports and exports lie near its start. */
#define SYMBOL_NAMES_BYTES (256u << 10)

struct signal_info {
  int signal, error, code;
  union {
    struct {
      int pid, uid, status;
    };
    long room[128 / sizeof(long)];
  };
};

static struct dp_process_table *table;
/* The first process, if it is followed through all its system calls; and whether it has become the program. */
static long first;
static bool has_started, is_root;
/* By a thread's number. Threads that share an entry only share their stops. */
static uint16_t stops_left[256];

static uint16_t *stops_of(long thread) { return &stops_left[thread & 255]; }

static long process_with(long thread) {
  uint64_t pid;
  dp_sum_field(dp_proc_path(thread, "status"), "Tgid:", &pid);
  return (long)pid;
}

long traced_call(long thread, long *argument) {
  long registers[40];
  long vector[2] = {(long)registers, sizeof registers};
  if (DP_SYS(ptrace, 0x4204 /* GETREGSET */, thread, 1 /* NT_PRSTATUS */, vector)) return -1;
  *argument = registers[DP_PTRACE_ARGUMENT_REGISTER];
  return registers[DP_PTRACE_SYSCALL_REGISTER];
}

/* ---- who is let go */

static bool has_text(long pid, const char *file, const char *text) {
  int fd = dp_open(dp_proc_path(pid, file), O_RDONLY);
  bool found = find_in_file(fd, text, dp_length(text), SYMBOL_NAMES_BYTES) != 0;
  dp_close(fd);
  return found;
}

/* Returns whether the program that a process has just become will load the hooks, or has a sanitizer. That traces the
 * program itself as it exits, and fails if it cannot. */
static bool is_left_alone(long pid) {
  /* A program with words of another size has no page size here, and cannot load the hooks. */
  if (!dp_auxv_of(pid, AT_BASE) || !dp_auxv_of(pid, DP_AT_PAGESZ)) return false;
  return (has_text(pid, "environ", DP_HOOKS_NAME) && has_text(pid, "environ", "DEVPROF_ROSTER=")) ||
         has_text(pid, "exe", "san_init") || has_text(pid, "exe", "liblsan.");
}

static bool has_hooks(long pid) {
  for (uint32_t i = 0; i < table->used; i++)
    if (table->slots[i].pid == pid) return !(table->slots[i].flags & DP_REPLACED);
  return false;
}

/* Returns whether the file whose path lies at an address may be set-user-ID, set-group-ID or have capabilities. */
static bool may_gain_privileges(long thread, long address) {
  static long words[DP_PATH_MAX / sizeof(long)];
  static char path[DP_PATH_MAX];
  const char *name = (const char *)words + (address & (long)(sizeof(long) - 1));
  address &= -(long)sizeof(long);
  for (size_t i = 0; !i || (name + dp_length(name) >= (char *)&words[i] && i + 1 < sizeof words / sizeof *words); i++) {
    if (DP_SYS(ptrace, PEEK, thread, address + (long)(i * sizeof(long)), &words[i])) return true;
    words[i + 1] = 0;
  }
  path[0] = 0;
  dp_append(path, sizeof path, dp_proc_path(thread, *name == '/' ? "root" : "cwd/"));
  dp_append(path, sizeof path, name);
  struct file_status status;
  return (file_status_read(path, false, &status) && (status.mode & SETS_IDS)) ||
         DP_SYS(getxattr, path, "security.capability", 0, 0) > 0;
}

/* Returns whether tracing would change the outcome of the system call at which a thread is stopped. */
static bool is_in_the_way(long thread) {
  long argument = 0, number = traced_call(thread, &argument);
  if (is_root || number == __NR_ptrace) return number == __NR_ptrace;
  /* On ARM, the result of a call that has failed takes the place of its argument. */
  if (number == __NR_execve) return !dp_failed(argument) && may_gain_privileges(thread, argument);
  return number == __NR_execveat;
}

/* ---- stops */

/* Has the job read before a process loses its memory, and writes its ending if a signal is the cause. */
static void note_exit(long thread) {
  char command[DP_COMMAND_BYTES] = "";
  long status = 0;
  DP_SYS(ptrace, GETEVENTMSG, thread, 0, &status);
  /* The board may be out of memory until a process that was killed has gone. */
  if (status != SIGKILL && is_thread_of(thread, thread)) dp_ask_for_reading(table, DP_BEFORE_RELEASE);
  if (!(status & 0x7f)) return;
  dp_read_command(thread, command);
  endings_write(process_with(thread), (int)status, command, false);
}

/* Writes the ending that a SIGCHLD tells of, which may be that of a child that was let go. */
static void note_child(long thread) {
  struct signal_info info;
  if (!DP_SYS(ptrace, GETSIGINFO, thread, 0, &info) && info.code >= CLD_EXITED && info.code <= CLD_DUMPED)
    endings_write(info.pid, info.code == CLD_EXITED ? info.status << 8 : info.status, NULL, false);
}

/* Returns the request by which a thread goes on, unless it is the first process's. */
static int next_request(long thread, int event, bool is_call) {
  uint16_t *stops = stops_of(thread);
  bool is_fork = event == EVENT_FORK || event == EVENT_VFORK;
  if (event == EVENT_EXIT) note_exit(thread);
  if (is_call && is_in_the_way(thread)) return DETACH;
  if (is_fork && has_hooks(process_with(thread))) return DETACH;
  if (event == EVENT_EXEC && is_left_alone(thread)) return DETACH;
  if (is_call && *stops) --*stops;
  if (is_fork || event == EVENT_EXEC) *stops = is_root ? 0 : STOPS_OF_USER;
  if (event == EVENT_STOP && is_thread_of(thread, thread)) *stops = is_root ? STOPS_OF_ROOTS_FORK : STOPS_OF_USER;
  return *stops ? UNTIL_CALL : CONTINUE;
}

static void handle_stop(long thread, int signal, int event) {
  bool is_call = signal == (SIGTRAP | 0x80);
  int request = CONTINUE;
  if (!event && signal == SIGCHLD) note_child(thread);
  if (event == EVENT_FORK || event == EVENT_EXEC) dp_wake_monitor(table);
  if (event == EVENT_STOP && signal != SIGTRAP) { /* a signal has stopped it, and SIGCONT is to wake it */
    request = LISTEN;
  } else if (!first || !is_thread_of(first, thread)) {
    request = next_request(thread, event, is_call);
  } else if ((has_started |= event == EVENT_EXEC)) {
    trace_first(first, thread, event, is_call);
    request = UNTIL_CALL;
  }
  DP_SYS(ptrace, request, thread, 0, event || is_call ? 0 : signal);
}

/* Starts to trace the thread that asks for it, if one does. */
static void take_request(bool follows_first) {
  long thread = __atomic_load_n(&table->to_trace, __ATOMIC_SEQ_CST);
  if (!thread) return;
  if (follows_first && !has_started) first = thread;
  /* In another namespace of pids, a thread has another number. */
  if (descends_from(thread, DP_SYS(getppid, 0), 64)) {
    DP_SYS(ptrace, SEIZE, thread, 0, OPTIONS);
    DP_SYS(ptrace, INTERRUPT, thread);
    *stops_of(thread) = is_root ? 0 : STOPS_OF_USER;
  }
  __atomic_store_n(&table->to_trace, 0, __ATOMIC_SEQ_CST);
  dp_futex_wake(&table->to_trace);
}

void tracer_run(const char *snapshot_path) {
  const uint64_t wanted = 1 << (SIGCHLD - 1);
  table = config->process_table;
  is_root = !DP_SYS(geteuid, 0);
  trace_start(snapshot_path);
  DP_SYS(rt_sigprocmask, 0 /* SIG_BLOCK */, &wanted, 0, 8);
  for (;;) {
    int status;
    take_request(*snapshot_path);
    /* A job whose first process is followed has no hooks, so only that process asks. */
    long thread = DP_SYS(wait4, -1, &status, WALL | (first ? 0 : WNOHANG), 0);
    if (thread <= 0)
      DP_SYS(rt_sigtimedwait, &wanted, 0, 0, 8);
    else if ((status & 0xff) == 0x7f)
      handle_stop(thread, status >> 8 & 0xff, status >> 16);
    else if (thread == first)
      first = 0;
  }
}
