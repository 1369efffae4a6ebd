/* Runs one program at a time: its time limit, its status and whatever it leaves behind. */
#include <sys/prctl.h>

#include "../common/reading_requests.h"
#include "endings.h"
#include "output.h"

#define WNOHANG 1
#define WALL 0x40000000
#define MAX_STRINGS 1024
/* An endless output must not keep the agent from answering the host. */
#define BYTES_FOR_EACH_POLL (128u << 10)
#define LARGEST_PIPE_BYTES (1u << 20)
/* How long the monitor has for its last readings, before the job is killed without it. */
#define LAST_READINGS_MS 20000

struct outcome {
  uint32_t pid, done, status, exec_error, max_rss_kib, microseconds_low, microseconds_high;
};

static struct {
  bool running, timed_out, attached;
  /* The monitor, if there is one. */
  long monitor;
  uint32_t grace_ms;
  int output_pipe, outcome_pipe;
  uint64_t deadline_ns;
  struct outcome outcome;
} job;

long fork_process(void) { return DP_SYS(clone, SIGCHLD); }

int wait_readable(struct poll_entry *entries, int count, uint32_t milliseconds) {
  long timeout[2] = {(long)(milliseconds / 1000), (long)(milliseconds % 1000) * 1000000};
  return (int)DP_SYS(ppoll, entries, count, timeout, 0, 8);
}

bool job_running(void) { return job.running; }

struct descent {
  long root, least;
  void (*visit)(long pid, void *);
  void *context;
  unsigned count;
};

bool descends_from(long pid, long root, int generations) {
  for (; pid > 2 && pid != root && generations; generations--) pid = (long)dp_stat_field(pid, DP_STAT_PARENT);
  return pid == root;
}

static void visit_if_descendant(long pid, void *context) {
  struct descent *descent = context;
  if (pid < descent->least || pid == descent->root || !descends_from(pid, descent->root, 64)) return;
  endings_note_found(descent->root, pid);
  descent->visit(pid, descent->context);
  descent->count++;
}

/* Visits orphans too, since the agent and the monitor adopt those as their subreapers. */
unsigned each_descendant(long root, long least, void (*visit)(long pid, void *), void *context) {
  struct descent descent = {root, least, visit, context, 0};
  each_numbered_entry("/proc", visit_if_descendant, &descent);
  return descent.count;
}

/* Reaps ended children, and returns whether any child is left. */
static bool reap(void) {
  long result;
  while ((result = DP_SYS(wait4, -1, 0, WNOHANG | WALL, 0)) > 0) continue;
  return result == 0;
}

static void kill_one(long pid, void *unused) {
  (void)unused;
  DP_SYS(kill, pid, SIGKILL);
}

void kill_descendants(void) {
  for (int round = 0; round < 200 && reap(); round++) {
    each_descendant(DP_SYS(getpid, 0), 0, kill_one, NULL);
    wait_readable(NULL, 0, 5);
  }
}

static void add_anonymous(long pid, void *total) {
  struct dp_memory memory;
  if (dp_read_memory(pid, &memory)) *(uint64_t *)total += memory.anonymous;
}

/* Replies with how many processes earlier programs left behind, and their anonymous memory. */
long op_strays(struct message *request, struct message *reply) {
  (void)request;
  uint64_t values[2] = {0, 0};
  if (reap()) values[0] = each_descendant(DP_SYS(getpid, 0), 0, add_anonymous, &values[1]);
  put_bytes(reply, values, sizeof values);
  return 0;
}

long op_kill(struct message *request, struct message *reply) {
  (void)request, (void)reply;
  kill_descendants();
  return 0;
}

static void pump_output(uint32_t most_bytes) {
  if (job.output_pipe < 0 || output_drain(job.output_pipe, most_bytes)) return;
  dp_close(job.output_pipe);
  job.output_pipe = -1;
}

static void finish(void) {
  pump_output(LARGEST_PIPE_BYTES);
  output_close();
  dp_close(job.output_pipe);
  dp_close(job.outcome_pipe);
  job.running = false;
}

void job_poll_entries(struct poll_entry entries[2]) {
  entries[0] = (struct poll_entry){job.running ? job.output_pipe : -1, 1, 0};
  entries[1] = (struct poll_entry){job.running ? job.outcome_pipe : -1, 1, 0};
}

static void signal_program(int signal) {
  if (!job.attached && DP_SYS(kill, -(long)job.outcome.pid, signal)) DP_SYS(kill, job.outcome.pid, signal);
}

/* Stops the job at its first deadline, through the monitor if there is one, and kills it at the second. */
static void pass_deadline(void) {
  uint64_t more_ms = job.grace_ms + (job.monitor ? LAST_READINGS_MS : 0);
  if (job.timed_out || !more_ms)
    signal_program(SIGKILL);
  else if (job.monitor)
    DP_SYS(kill, job.monitor, SIGUSR1);
  else
    signal_program(SIGTERM);
  job.deadline_ns = job.timed_out ? UINT64_MAX : dp_now_ns() + more_ms * 1000000;
  job.timed_out = true;
}

void job_poll(void) {
  reap();
  if (!job.running) return;
  pump_output(BYTES_FOR_EACH_POLL);
  long got;
  while ((got = DP_SYS(read, job.outcome_pipe, &job.outcome, sizeof job.outcome)) > 0) continue;
  if (got == 0)
    finish();
  else if (job.outcome.pid && dp_now_ns() > job.deadline_ns)
    pass_deadline();
}

/* Brings the time limit forward to now. */
long op_stop(struct message *request, struct message *reply) {
  (void)request, (void)reply;
  if (!job.timed_out) job.deadline_ns = 0;
  return 0;
}

struct launch {
  const char *folder, *trace_path, *program;
  /* Its folder is empty for a job that is not followed. */
  struct monitor_config config;
  const char *arguments[MAX_STRINGS], *variables[MAX_STRINGS];
};

static void become_program(struct launch *launch, int output, int errors) {
  uint64_t no_signals = 0;
  char pid[40], digits[24];
  pid[0] = 0;
  dp_append(pid, sizeof pid, "DEVPROF_PID=");
  dp_append(pid, sizeof pid, dp_format(digits, (uint64_t)DP_SYS(getpid, 0), 10));
  launch->variables[0] = pid;
  DP_SYS(setsid, 0);
  DP_SYS(prctl, PR_SET_PDEATHSIG, SIGKILL);
  DP_SYS(rt_sigprocmask, 2 /* SIG_SETMASK */, &no_signals, 0, 8);
  DP_SYS(dup3, dp_open("/dev/null", O_RDONLY), 0, 0);
  DP_SYS(dup3, output, 1, 0);
  DP_SYS(dup3, output, 2, 0);
  /* If memory runs out, the kernel is to kill the program, not the board's SSH server. */
  dp_write_all(dp_open("/proc/self/oom_score_adj", O_WRONLY), "1000", 4);
  long error = DP_SYS(chdir, launch->folder);
  if (!error) dp_ask_to_be_traced(launch->config.process_table);
  if (!error) error = DP_SYS(execve, launch->program, launch->arguments, launch->variables);
  dp_write_all(errors, &error, sizeof error);
  DP_SYS(exit_group, 127);
}

static void report_end(int outcomes, struct outcome outcome, uint64_t started_ns) {
  uint64_t microseconds = (dp_now_ns() - started_ns) / 1000;
  outcome.done = 1;
  outcome.microseconds_low = (uint32_t)microseconds;
  outcome.microseconds_high = (uint32_t)(microseconds >> 32);
  dp_write_all(outcomes, &outcome, sizeof outcome);
}

/* Starts the program, waits for it and reports its end. This process is tiny, because a child inherits its parent's
 * peak RSS in wait4's figure. */
static void supervise(struct launch *launch, int output, int outcomes) {
  struct outcome outcome = {0};
  int errors[2], status = 0;
  long usage[DP_RUSAGE_FIELDS] = {0}, error = 0;
  DP_SYS(prctl, PR_SET_PDEATHSIG, SIGKILL);
  DP_SYS(pipe2, errors, O_CLOEXEC);
  uint64_t started = dp_now_ns();
  long pid = fork_process();
  if (pid == 0) become_program(launch, output, errors[1]);
  dp_close(errors[1]);
  dp_close(output);
  if (pid < 0) {
    error = pid;
  } else {
    outcome.pid = (uint32_t)pid;
    dp_write_all(outcomes, &outcome, sizeof outcome);
    DP_SYS(read, errors[0], &error, sizeof error);
    while (DP_SYS(wait4, pid, &status, 0, usage) == -EINTR) continue;
  }
  outcome.status = (uint32_t)status;
  outcome.exec_error = (uint32_t)-error;
  outcome.max_rss_kib = (uint32_t)usage[DP_RUSAGE_MAX_RSS_KIB];
  report_end(outcomes, outcome, started);
  if (launch->config.process_table) { /* so that the monitor looks at once */
    __atomic_store_n(&launch->config.process_table->program_ended, 1, __ATOMIC_SEQ_CST);
    dp_futex_wake(&launch->config.process_table->readings_requested);
  }
  DP_SYS(exit_group, status != 0 || error != 0);
}

static void follow(long root) {
  endings_start(root);
  monitor_job();
  endings_flush();
}

/* Follows a process that is attached to, in place of starting a program. */
static void watch_only(int outcomes) {
  struct outcome outcome = {.pid = (uint32_t)config->attached};
  uint64_t started = dp_now_ns();
  dp_write_all(outcomes, &outcome, sizeof outcome);
  monitor_prepare();
  follow(config->attached);
  report_end(outcomes, outcome, started);
}

/* Returns whether a job is traced from its start, or has the preloaded hooks, which may ask for that later. */
static bool needs_tracer(const struct launch *launch) {
  bool is_needed = *launch->trace_path;
  for (const char *const *variable = launch->variables + 1; *variable; variable++)
    is_needed |= dp_after(*variable, "LD_PRELOAD=") && dp_contains(*variable, DP_HOOKS_NAME);
  return is_needed && launch->config.process_table;
}

/* Starts the tracer, as a child whose end sends no signal. */
static void start_tracer(struct launch *launch, int output, int outcomes) {
  long pid = DP_SYS(clone, 0);
  if (pid > 0) launch->config.process_table->tracer = (int32_t)(launch->config.tracer = pid);
  if (pid) return;
  DP_SYS(prctl, PR_SET_PDEATHSIG, SIGKILL);
  dp_close(output);
  dp_close(outcomes);
  tracer_run(launch->trace_path);
}

/* Runs a job, in a child of the agent. If the job is followed, this process is its monitor and the parent of its
 * supervisor and its tracer, and the job lasts as long as it does. */
static void start(struct launch *launch, int output, int outcomes) {
  static char table_path[DP_PATH_MAX];
  config = &launch->config;
  if (!*config->folder) supervise(launch, output, outcomes);
  DP_SYS(prctl, PR_SET_PDEATHSIG, SIGKILL);
  if (config->attached) return watch_only(outcomes);
  dp_append(table_path, sizeof table_path, config->folder);
  dp_append(table_path, sizeof table_path, "/" DP_PROCESS_TABLE_NAME);
  launch->config.process_table = dp_process_table_open(table_path, true);
  DP_SYS(prctl, PR_SET_CHILD_SUBREAPER, 1);
  if (needs_tracer(launch)) start_tracer(launch, output, outcomes);
  monitor_prepare();
  launch->config.supervisor = fork_process();
  if (config->supervisor <= 0) supervise(launch, output, outcomes);
  dp_close(output);
  follow(DP_SYS(getpid, 0));
  if (config->tracer && !DP_SYS(kill, config->tracer, SIGKILL)) DP_SYS(wait4, config->tracer, 0, WALL, 0);
}

static bool same_name(const char *a, const char *b) {
  while (*a && *a == *b && *a != '=') a++, b++;
  return *a == '=' && *b == '=';
}

long op_spawn(struct message *request, struct message *reply) {
  static struct launch launch;
  int output[2], outcomes[2];
  (void)reply;
  if (job.running) return -EBUSY;
  uint32_t limit_ms = take_u32(request), arguments = take_u32(request), given = take_u32(request), count = 1;
  if (arguments >= MAX_STRINGS || given >= MAX_STRINGS / 2) return -E2BIG;
  launch.config = (struct monitor_config){.grace_ms = take_u32(request)};
  launch.config.attached = (long)take_u32(request);
  launch.config.emulated = take_u32(request);
  const char *output_path = take_string(request), *keywords = take_string(request);
  launch.folder = take_string(request);
  launch.trace_path = take_string(request);
  launch.config.folder = take_string(request);
  launch.program = take_string(request);
  for (uint32_t i = 0; i <= arguments; i++) launch.arguments[i] = i < arguments ? take_string(request) : NULL;
  while (count <= given) launch.variables[count++] = take_string(request);
  for (char **own = environment; *own && count < MAX_STRINGS - 1; own++) {
    bool replaced = false;
    for (uint32_t i = 1; i <= given; i++) replaced |= same_name(*own, launch.variables[i]);
    if (!replaced) launch.variables[count++] = *own;
  }
  launch.variables[count] = NULL;

  long result = output_open(output_path, keywords);
  DP_SYS(mkdirat, AT_FDCWD, launch.folder, 0700);
  if (result || (result = DP_SYS(pipe2, output, O_CLOEXEC))) return result;
  if ((result = DP_SYS(pipe2, outcomes, O_CLOEXEC)) || (result = fork_process()) < 0) return result;
  job.deadline_ns = dp_now_ns() + limit_ms * (uint64_t)1000000;
  if (result == 0) {
    start(&launch, output[1], outcomes[1]);
    DP_SYS(exit_group, 0);
  }
  job.monitor = *launch.config.folder ? result : 0;
  job.attached = launch.config.attached != 0;
  job.grace_ms = launch.config.grace_ms;
  dp_close(output[1]);
  dp_close(outcomes[1]);
  DP_SYS(fcntl, job.output_pipe = output[0], F_SETFL, O_NONBLOCK);
  DP_SYS(fcntl, job.outcome_pipe = outcomes[0], F_SETFL, O_NONBLOCK);
  job.outcome = (struct outcome){0};
  job.timed_out = false;
  job.running = true;
  return 0;
}

long op_status(struct message *request, struct message *reply) {
  (void)request;
  put_u32(reply, job.running);
  put_u32(reply, job.timed_out);
  output_put_status(reply);
  put_bytes(reply, &job.outcome, sizeof job.outcome);
  return 0;
}
