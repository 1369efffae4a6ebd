/* Start-up, the terminal and the request loop. */
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <termios.h>

#include "agent.h"

char **environment;

static bool quitting;
static uint64_t last_heard_ns, idle_limit_ns = 20000000000u;

static long op_ping(struct message *request, struct message *reply) {
  (void)request, (void)reply;
  return 0;
}

static long op_hello(struct message *request, struct message *reply) {
  uint8_t cores[128];
  uint32_t count = 0;
  idle_limit_ns = take_u32(request) * (uint64_t)1000000;
  long size = DP_SYS(sched_getaffinity, 0, sizeof cores, cores);
  for (long i = 0; i < size * 8; i++) count += cores[i / 8] >> i % 8 & 1;
  put_u32(reply, (uint32_t)dp_auxv(DP_AT_PAGESZ));
  put_u32(reply, count);
  return 0;
}

static long op_quit(struct message *request, struct message *reply) {
  kill_descendants();
  quitting = true;
  return op_ping(request, reply);
}

static long op_field(struct message *request, struct message *reply) {
  const char *path = take_string(request), *key = take_string(request);
  uint64_t sum;
  if (!dp_sum_field(path, key, &sum)) return -ENOENT;
  put_bytes(reply, &sum, sizeof sum);
  return 0;
}

/* Replies with the end of the kernel's log. */
static long op_log(struct message *request, struct message *reply) {
  long size = DP_SYS(syslog, 3, reply->data + reply->at, dp_min(take_u32(request), reply->size - reply->at));
  if (size < 0) return size;
  reply->at += (size_t)size;
  return 0;
}

static operation *const operations[] = {op_ping,  op_hello,   op_quit,  op_digest, op_sums,  op_read,
                                        op_write, op_install, op_list,  op_remove, op_select, op_space,
                                        op_lock,  op_field,   op_log,   op_spawn,  op_status, op_kill,
                                        op_strays, op_stop, op_find, op_move, op_symlink};

/* Carries out one request and sends its reply. A request is its 16-bit number, the operation and the arguments; a reply
 * is the number, an errno and the results. A request that comes again gets the same reply, and is not carried out
 * twice. */
static void handle(uint8_t *frame, size_t size) {
  static uint8_t answer[MAX_PAYLOAD];
  static size_t answer_size;
  unsigned code = frame[2];
  /* Replies have the top bit of the number set, so that an echoing line cannot feed them back. */
  if (frame[1] & 0x80) return;
  frame[1] |= 0x80;
  if (code == 0) {
    link_send(frame, 3);
  } else {
    if (!answer_size || answer[0] != frame[0] || answer[1] != frame[1]) {
      struct message request = {frame, 3, size}, reply = {answer, 3, sizeof answer};
      long result = code < sizeof operations / sizeof *operations ? operations[code](&request, &reply) : -ENOSYS;
      answer[0] = frame[0];
      answer[1] = frame[1];
      answer[2] = (uint8_t)-result;
      answer_size = reply.at;
    }
    link_send(answer, answer_size);
  }
  last_heard_ns = dp_now_ns();
}

/* Locks the agent into RAM. On a board that is short of memory, the kernel would drop its code and it would fall
 * silent. */
static void stay_resident(void) { DP_SYS(mlockall, 1 /* MCL_CURRENT */ | 4 /* MCL_ONFAULT */); }

static void serve(void) {
  stay_resident();
  DP_SYS(prctl, PR_SET_CHILD_SUBREAPER, 1);
  dp_write_all(1, "devprof-agent-ready\n", 20);
  last_heard_ns = dp_now_ns();
  while (!quitting && dp_now_ns() - last_heard_ns < idle_limit_ns) {
    struct poll_entry entries[3] = {{0, 1, 0}};
    bool was_running = job_running();
    job_poll_entries(entries + 1);
    wait_readable(entries, 3, was_running ? 50 : 1000);
    job_poll();
    /* An unasked frame, number 0, spares the host from polling closely. */
    if (was_running && !job_running()) link_send((const uint8_t *)"\0\x80", 3);
    if (entries[0].seen && !link_receive(handle)) break;
  }
  kill_descendants();
}

/* Serves on a console, in a child. Whatever ends that, the parent swallows the bytes that are still on their way, so
 * that they never reach the shell, and then puts the terminal back. */
static void serve_on_terminal(const struct termios *saved) {
  struct termios raw = *saved;
  raw.c_iflag = raw.c_lflag = 0;
  raw.c_iflag |= IGNBRK;
  raw.c_oflag &= ~(tcflag_t)OPOST;
  raw.c_cc[VMIN] = 1;
  raw.c_cc[VTIME] = 0;
  DP_SYS(ioctl, 0, TCSETSW, &raw);
  long child = fork_process();
  if (child == 0) {
    serve();
    DP_SYS(exit_group, !quitting);
  }
  int status = 1;
  while (DP_SYS(wait4, child, &status, 0, 0) == -EINTR) continue;
  char discarded[256];
  struct poll_entry input = {0, 1, 0};
  while (wait_readable(&input, 1, status ? 600 : 20) > 0 && DP_SYS(read, 0, discarded, sizeof discarded) > 0) continue;
  DP_SYS(ioctl, 0, TCSETSW, saved);
  dp_write_all(1, "\ndevprof-agent-gone\n", 20);
}

__attribute__((used, noreturn)) void agent_main(long *stack) {
  environment = (char **)(stack + stack[0] + 2);
  if (stack[0] == 2) { /* with no argument it only shows that it can run here */
    /* Blocked and not ignored, so that the program inherits nothing: HUP, INT, USR1, PIPE and XFSZ. */
    uint64_t blocked = 1 << 0 | 1 << 1 | 1 << 9 | 1 << 12 | 1 << 24;
    struct termios saved;
    DP_SYS(rt_sigprocmask, 0, &blocked, 0, 8);
    if (DP_SYS(ioctl, 0, TCGETS, &saved) == 0)
      serve_on_terminal(&saved);
    else
      serve();
  }
  for (;;) DP_SYS(exit_group, 0);
}

DP_DEFINE_START(agent_main)
