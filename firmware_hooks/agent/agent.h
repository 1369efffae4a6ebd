/* The agent: one small static program that does all of devprof's work on a board.
 * The protocol is in docs/board-protocol.md; devprof/board/agent/client.py is its other end. */
#ifndef DP_AGENT_H
#define DP_AGENT_H

#include "../common/folders.h"
#include "../common/snapshot.h"

#define MAX_PAYLOAD 33792

/* A request being read, or a reply being written. Reading past the end gives zeros. */
struct message {
  uint8_t *data;
  size_t at, size;
};

uint32_t take_u32(struct message *request);
const char *take_string(struct message *request);
const uint8_t *take_bytes(struct message *request, size_t size);
void put_u32(struct message *reply, uint32_t value);
void put_bytes(struct message *reply, const void *data, size_t size);

/* An operation of the protocol. Each returns 0 or a negative errno. */
typedef long operation(struct message *request, struct message *reply);
operation op_digest, op_sums, op_read, op_write, op_install, op_list, op_remove, op_select, op_space, op_lock;
operation op_spawn, op_status, op_kill, op_strays, op_stop, op_find, op_move, op_symlink;

/* ---- files.c */

/* Returns the offset at which a key ends where a file first has it, or 0 if that is not within about `most` bytes. */
uint64_t find_in_file(int fd, const void *key, size_t length, uint64_t most);

/* ---- link.c */

/* Sends a body as one frame. */
void link_send(const uint8_t *frame, size_t size);
/* Reads what is waiting and calls `handle` for each intact frame. Returns false once the host has gone. */
bool link_receive(void (*handle)(uint8_t *frame, size_t size));

/* ---- job.c */

struct poll_entry {
  int fd;
  short events, seen;
};
/* Waits until an entry can be read or the time is up, and returns how many can be read. */
int wait_readable(struct poll_entry *entries, int count, uint32_t milliseconds);
/* Fills two entries with what the running job needs watched. */
void job_poll_entries(struct poll_entry entries[2]);
/* Copies the job's output, and notices its end or its time limit. */
void job_poll(void);
bool job_running(void);
void kill_descendants(void);
long fork_process(void);
void make_parents(const char *path);
/* Visits each process below `root` whose pid is `least` or more, and returns how many there are. */
unsigned each_descendant(long root, long least, void (*visit)(long pid, void *), void *context);

/* ---- file_status.c */

/* Calls `visit` with each number that names an entry of a folder. Returns false if that cannot be read. */
bool each_numbered_entry(const char *folder, void (*visit)(long number, void *), void *context);
/* Returns whether a process is `root`, or is up to so many generations below it. */
bool descends_from(long pid, long root, int generations);

/* ---- monitor.c */

enum { SIGKILL = 9, SIGUSR1 = 10, SIGTERM = 15, SIGCHLD = 17 };

/* What the monitor is to follow, and how. */
struct monitor_config {
  struct dp_process_table *process_table;
  /* The folder for the job's records. */
  const char *folder;
  /* The program's parent, which is devprof's own; or else the process that is only `attached` to. */
  long supervisor, attached;
  /* The tracer, or 0. */
  long tracer;
  /* How long the job has between SIGTERM and SIGKILL when it is stopped. With 0 it gets SIGKILL at once. */
  uint32_t grace_ms;
  /* Whether the job runs under qemu-user, where the kernel's figures are the emulator's. */
  bool emulated;
};
extern const struct monitor_config *config;
/* Sets the monitor up. Call it before the program starts. */
void monitor_prepare(void);
/* Follows all the processes of a job, in their subreaper, and writes their records once the job has ended.
 * SIGUSR1 makes it take its last readings and stop the job. */
void monitor_job(void);

/* ---- job_memory.c: the memory of several processes at one moment, with each shared page counted once */

/* Starts a new sum. */
void job_memory_begin(void);
/* Adds the pages of a process that have not been counted yet. */
void job_memory_add(long pid);
/* Fills in the sum's `rss`, `anonymous` and `swap`, in bytes. */
void job_memory_total(struct dp_memory *total);

/* ---- tracer.c */

/* Traces the threads that ask for it, for ever. Given a path, it keeps the first one's snapshot there. */
void tracer_run(const char *snapshot_path);

/* ---- sha256.c and lzma.c */

struct sha256 {
  uint32_t state[8];
  uint64_t length;
  uint8_t block[64];
};
void sha256_start(struct sha256 *hash);
void sha256_add(struct sha256 *hash, const uint8_t *data, size_t size);
void sha256_finish(struct sha256 *hash, uint8_t digest[32]);

/* Decodes exactly `size` bytes of raw LZMA1. Returns false if the input is damaged. */
bool lzma_decode(unsigned properties, const uint8_t *input, size_t input_size, uint8_t *output, size_t size);
/* Undoes xz's ARM-Thumb filter, which makes the targets of calls absolute so that they repeat. */
void restore_thumb_calls(uint8_t *data, size_t size);

extern char **environment;

#endif
