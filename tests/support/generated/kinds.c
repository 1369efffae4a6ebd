#define _GNU_SOURCE
#include "kinds.h"

#include <errno.h>
#include <fcntl.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "buffers.h"

#define CHUNK (64 * KIB)
#define HUGE_PAGE (2 * MIB)
#define FIRST_KEY 0x6a0b0000
#define KEYS 512
#define IS_64_BIT (sizeof(long) == 8)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define REPEAT(count) for (size_t repeat = 0; repeat < (count); repeat++)

/* boards.py makes these. */
#define TMPFS "/tmp/generated"
#define POSIX_SHM "/dev/shm/generated"
#define RAMFS "/mnt/ramfs/generated"
#define DISK "/var/tmp/generated"
#define DISK_MODEL "/var/tmp/model"
#define RAM_MODEL "/dev/shm/model"

enum type { DESCRIPTOR, BLOCKS, FILLED, RESERVED, THREAD, FILES, SEGMENT, QUEUE };

/* Something to give back. `number` is a descriptor, an id or the first of `size` files. */
static struct held {
  enum type type;
  void *address;
  size_t size;
  int number;
} held[8192];
static size_t held_count, model_offset;
static int file_count;
static char data[CHUNK];

static void hold(enum type type, void *address, size_t size, int number) {
  MUST(held_count < sizeof held / sizeof *held);
  held[held_count++] = (struct held){type, address, size, number};
}

static int keep_open(int descriptor) {
  MUST(descriptor >= 0);
  hold(DESCRIPTOR, NULL, 0, descriptor);
  return descriptor;
}

static void write_pages(volatile char *start, size_t size) {
  for (size_t at = 0; at < size; at += PAGE) start[at] = 1;
}

static void read_pages(volatile char *start, size_t size, size_t step) {
  for (size_t at = 0; at < size; at += step) (void)start[at];
}

static char *map(enum type type, size_t size, int protection, int flags, int file, size_t offset) {
  char *start = mmap(NULL, size, protection, flags, file, offset);
  MUST(start != MAP_FAILED);
  hold(type, start, size, 0);
  return start;
}

static char *map_filled(size_t size, int flags, int file) {
  char *start = map(FILLED, size, READ_WRITE, flags, file, 0);
  write_pages(start, size);
  return start;
}

static int write_chunks(int file, size_t chunks) {
  REPEAT(chunks) MUST(write(file, data, CHUNK) == CHUNK);
  return file;
}

/* The heap and mappings */

static void take_blocks(size_t count, size_t size) {
  void *last = NULL;
  REPEAT(count) {
    void **block = malloc(size);
    MUST(block);
    write_pages((char *)block, size);
    *block = last;
    last = block;
  }
  hold(BLOCKS, last, 0, 0);
}

static void heap(size_t chunks) { take_blocks(1, chunks * CHUNK); }
static void small_blocks(size_t count) { take_blocks(count, KIB - sizeof(long)); }
static void anonymous(size_t chunks) { map_filled(chunks * CHUNK, ANONYMOUS, -1); }
static void shared_anonymous(size_t chunks) { map_filled(chunks * CHUNK, MAP_SHARED | MAP_ANONYMOUS, -1); }
static void huge_pages(size_t count) { map_filled(count * HUGE_PAGE, ANONYMOUS | MAP_HUGETLB, -1); }
static void untouched(size_t chunks) { map(RESERVED, chunks * CHUNK, READ_WRITE, ANONYMOUS, -1, 0); }

static void locked(size_t chunks) {
  MUST(mlock(map(FILLED, chunks * CHUNK, READ_WRITE, ANONYMOUS, -1, 0), chunks * CHUNK) == 0);
}

static void protected(size_t chunks) {
  char *start = map(RESERVED, chunks * CHUNK, READ_WRITE, ANONYMOUS, -1, 0);
  write_pages(start, chunks * CHUNK);
  MUST(mprotect(start, chunks * CHUNK, PROT_NONE) == 0);
}

static void zero_pages(size_t chunks) {
  read_pages(map(RESERVED, chunks * CHUNK, PROT_READ, ANONYMOUS, -1, 0), chunks * CHUNK, PAGE);
}

/* Each read maps the kernel's page of zeros, and so costs only the table that holds it. */
static void page_tables(size_t count) {
  size_t size = count * HUGE_PAGE;
  read_pages(map(RESERVED, size, PROT_READ, ANONYMOUS | MAP_NORESERVE, -1, 0), size, HUGE_PAGE);
}

/* Neighbours differ in their protection, so the kernel cannot merge them. */
static void small_mappings(size_t pairs) {
  char *start = map(RESERVED, pairs * 2 * PAGE, PROT_NONE, ANONYMOUS, -1, 0);
  REPEAT(pairs) MUST(mprotect(start + repeat * 2 * PAGE, PAGE, PROT_READ) == 0);
}

/* Files */

static const char *file_name(const char *folder, int number) {
  static char name[64];
  snprintf(name, sizeof name, "%s/%d.%d", folder, getpid(), number);
  return name;
}

static int create_to_leave(const char *folder) {
  int file = open(file_name(folder, file_count++), O_RDWR | O_CREAT | O_TRUNC, 0600);
  MUST(file >= 0);
  return file;
}

static int create(const char *folder) {
  hold(FILES, (void *)folder, 1, file_count);
  return create_to_leave(folder);
}

static void create_many(size_t count, size_t size) {
  hold(FILES, TMPFS, count, file_count);
  REPEAT(count) {
    int file = create_to_leave(TMPFS);
    MUST(size == 0 || write(file, data, size) > 0);
    close(file);
  }
}

static void map_whole(int file, size_t chunks) {
  MUST(ftruncate(file, chunks * CHUNK) == 0);
  map_filled(chunks * CHUNK, MAP_SHARED, file);
  close(file);
}

static void memfd(size_t chunks) { write_chunks(keep_open(memfd_create("job", 0)), chunks); }
static void memfd_mapped(size_t chunks) { map_whole(memfd_create("job", 0), chunks); }
static void posix_shm(size_t chunks) { map_whole(create(POSIX_SHM), chunks); }
static void tmpfs_open(size_t chunks) { write_chunks(keep_open(create(TMPFS)), chunks); }
static void tmpfs_closed(size_t chunks) { close(write_chunks(create(TMPFS), chunks)); }
static void tmpfs_unlinked(size_t chunks) { write_chunks(keep_open(open(TMPFS, O_RDWR | O_TMPFILE, 0600)), chunks); }
static void tmpfs_left(size_t chunks) { close(write_chunks(create_to_leave(TMPFS), chunks)); }
static void ramfs(size_t chunks) { close(write_chunks(create(RAMFS), chunks)); }
static void small_files(size_t count) { create_many(count, 100); }
static void empty_files(size_t count) { create_many(count, 0); }
static void fallocated(size_t chunks) { MUST(fallocate(keep_open(create(TMPFS)), 0, 0, chunks * CHUNK) == 0); }
static void sparse_file(size_t chunks) { MUST(ftruncate(keep_open(create(TMPFS)), chunks * CHUNK) == 0); }
static void written_cache(size_t chunks) { close(write_chunks(create(DISK), chunks)); }

/* The mapping alone keeps the file, and has none of its pages resident. */
static void memfd_behind_mapping(size_t chunks) {
  int file = write_chunks(memfd_create("job", 0), chunks);
  map(RESERVED, chunks * CHUNK, PROT_READ, MAP_SHARED, file, 0);
  close(file);
}

static void read_cache(size_t chunks) {
  int file = create(DISK);
  MUST(ftruncate(file, chunks * CHUNK) == 0);
  REPEAT(chunks) MUST(read(file, data, CHUNK) == CHUNK);
  close(file);
}

static char *map_model(const char *path, size_t chunks, int protection, size_t times) {
  int file = open(path, O_RDONLY);
  char *start = NULL;
  REPEAT(times) {
    start = map(FILLED, chunks * CHUNK, protection, MAP_PRIVATE, file, model_offset);
    read_pages(start, chunks * CHUNK, PAGE);
  }
  close(file);
  model_offset += chunks * CHUNK;
  return start;
}

static void mapped_file(size_t chunks) { map_model(DISK_MODEL, chunks, PROT_READ, 1); }
static void mapped_twice(size_t chunks) { map_model(DISK_MODEL, chunks, PROT_READ, 2); }
static void mapped_ram_file(size_t chunks) { map_model(RAM_MODEL, chunks, PROT_READ, 1); }

static void copied_on_write(size_t chunks) {
  write_pages(map_model(DISK_MODEL, chunks, READ_WRITE, 1), chunks * CHUNK);
}

/* SysV objects and message queues. Their keys and names are known, so that those of a crashed job can be removed. */

static int new_id(enum type type, size_t size) {
  int id = -1, flags = IPC_CREAT | IPC_EXCL | 0600;
  for (int key = FIRST_KEY; id < 0 && key < FIRST_KEY + KEYS; key++)
    id = type == SEGMENT ? shmget(key, size, flags) : msgget(key, flags);
  MUST(id >= 0);
  hold(type, NULL, 0, id);
  return id;
}

static char *filled_segment(size_t size) {
  char *start = shmat(new_id(SEGMENT, size), NULL, 0);
  MUST(start != MAP_FAILED);
  write_pages(start, size);
  return start;
}

static void sysv_attached(size_t chunks) { hold(FILLED, filled_segment(chunks * CHUNK), chunks * CHUNK, 0); }
static void sysv_detached(size_t chunks) { shmdt(filled_segment(chunks * CHUNK)); }

/* With the kernel's header, a message of this size just fits in a page. */
#define MESSAGE 4000

static void sysv_messages(size_t count) {
  static struct { long type; char text[MESSAGE]; } message = {.type = 1};
  int queue = new_id(QUEUE, 0);
  REPEAT(count) MUST(msgsnd(queue, &message, MESSAGE, IPC_NOWAIT) == 0);
}

static void posix_messages(size_t count) {
  struct mq_attr sizes = {.mq_maxmsg = count, .mq_msgsize = MESSAGE};
  const char *name = file_name("", file_count++);
  int queue = keep_open(mq_open(name, O_RDWR | O_CREAT | O_NONBLOCK, 0600, &sizes));
  mq_unlink(name);
  REPEAT(count) MUST(mq_send(queue, data, MESSAGE, 0) == 0);
}

/* Pipes and sockets */

static int new_pipe(void) {
  int ends[2];
  MUST(pipe2(ends, O_NONBLOCK) == 0);
  keep_open(ends[0]);
  return ends[1];
}

static void pipes(size_t count) { REPEAT(count) close(write_chunks(new_pipe(), 1)); }

/* The pipe keeps pages that were anonymous memory, and are no longer mapped. */
static void spliced_pages(size_t count) {
  REPEAT(count) {
    struct iovec pages = {mmap(NULL, CHUNK, READ_WRITE, ANONYMOUS | MAP_POPULATE, -1, 0), CHUNK};
    int end = new_pipe();
    MUST(vmsplice(end, &pages, 1, 0) == CHUNK);
    close(end);
    munmap(pages.iov_base, CHUNK);
  }
}

static int new_socket_pair(void) {
  int ends[2];
  MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
  keep_open(ends[0]);
  return keep_open(ends[1]);
}

static void unix_sockets(size_t count) { REPEAT(count) write_chunks(new_socket_pair(), 2); }

static void in_flight(size_t chunks) {
  int file = write_chunks(memfd_create("job", 0), chunks);
  union { struct cmsghdr header; char room[CMSG_SPACE(sizeof file)]; } control = {
      .header = {.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), &file, sizeof file);
  struct iovec byte = {data, 1};
  struct msghdr message = {
      .msg_iov = &byte, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  MUST(sendmsg(new_socket_pair(), &message, 0) == 1);
  close(file);
}

/* Returns a socket on loopback with room for 1 MiB, and connects `*sender` to it. */
static int loopback(int type, int *sender) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t length = sizeof address;
  int receiver = socket(AF_INET, type, 0), room = MIB;
  MUST(setsockopt(receiver, SOL_SOCKET, SO_RCVBUF, &room, sizeof room) == 0);
  MUST(bind(receiver, (void *)&address, length) == 0 && getsockname(receiver, (void *)&address, &length) == 0);
  MUST(type == SOCK_DGRAM || listen(receiver, 1) == 0);
  *sender = keep_open(socket(AF_INET, type, 0));
  MUST(connect(*sender, (void *)&address, length) == 0);
  return receiver;
}

static void tcp_sockets(size_t count) {
  REPEAT(count) {
    int sender, listener = loopback(SOCK_STREAM, &sender);
    keep_open(accept(listener, NULL, NULL));
    close(listener);
    write_chunks(sender, 4);
  }
}

/* With its headers, each datagram just fits in 8 KiB. */
static void udp_sockets(size_t count) {
  REPEAT(count) {
    int sender;
    keep_open(loopback(SOCK_DGRAM, &sender));
    REPEAT(32) MUST(write(sender, data, 7500) > 0);
  }
}

/* Other objects of the kernel */

#define WATCHED 256

static void epoll_items(size_t count) {
  static int events[WATCHED];
  if (!events[0]) REPEAT(WATCHED) events[repeat] = eventfd(0, 0);
  REPEAT(count) {
    int poll = keep_open(epoll_create1(0));
    struct epoll_event wanted = {.events = EPOLLIN};
    REPEAT(WATCHED) MUST(epoll_ctl(poll, EPOLL_CTL_ADD, events[repeat], &wanted) == 0);
  }
}

static void *wait_for_end(void *descriptor) {
  char byte;
  return (void *)read((intptr_t)descriptor, &byte, 1);
}

static void threads(size_t count) {
  int ends[2];
  pthread_attr_t small;
  MUST(pipe(ends) == 0 && pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 128 * KIB) == 0);
  keep_open(ends[0]);
  REPEAT(count) {
    pthread_t thread;
    MUST((errno = pthread_create(&thread, &small, wait_for_end, (void *)(intptr_t)ends[0])) == 0);
    hold(THREAD, (void *)thread, 0, 0);
  }
  keep_open(ends[1]); /* given back first, which ends the threads */
}

static const struct kind {
  const char *name;
  size_t unit;
  void (*take)(size_t units);
} KINDS[] = {
    {"heap", CHUNK, heap},
    {"small-blocks", KIB, small_blocks},
    {"anonymous", CHUNK, anonymous},
    {"shared-anonymous", CHUNK, shared_anonymous},
    {"huge-pages", HUGE_PAGE, huge_pages},
    {"locked", CHUNK, locked},
    {"protected", CHUNK, protected},
    {"untouched", CHUNK, untouched},
    {"zero-pages", CHUNK, zero_pages},
    {"page-tables", PAGE, page_tables},
    {"small-mappings", IS_64_BIT ? 400 : 200, small_mappings},
    {"memfd", CHUNK, memfd},
    {"memfd-mapped", CHUNK, memfd_mapped},
    {"memfd-behind-mapping", CHUNK, memfd_behind_mapping},
    {"posix-shm", CHUNK, posix_shm},
    {"tmpfs-open", CHUNK, tmpfs_open},
    {"tmpfs-closed", CHUNK, tmpfs_closed},
    {"tmpfs-unlinked", CHUNK, tmpfs_unlinked},
    {"tmpfs-left", CHUNK, tmpfs_left},
    {"ramfs", CHUNK, ramfs},
    {"small-files", PAGE + KIB, small_files},
    {"empty-files", KIB, empty_files},
    {"fallocated", CHUNK, fallocated},
    {"sparse-file", CHUNK, sparse_file},
    {"written-cache", CHUNK, written_cache},
    {"read-cache", CHUNK, read_cache},
    {"mapped-file", CHUNK, mapped_file},
    {"mapped-twice", CHUNK, mapped_twice},
    {"mapped-ram-file", CHUNK, mapped_ram_file},
    {"copied-on-write", CHUNK, copied_on_write},
    {"sysv-attached", CHUNK, sysv_attached},
    {"sysv-detached", CHUNK, sysv_detached},
    {"sysv-messages", PAGE, sysv_messages},
    {"posix-messages", PAGE, posix_messages},
    {"pipes", CHUNK, pipes},
    {"spliced-pages", CHUNK, spliced_pages},
    {"unix-sockets", 2 * CHUNK, unix_sockets},
    {"in-flight", CHUNK, in_flight},
    {"tcp-sockets", 4 * CHUNK, tcp_sockets},
    {"udp-sockets", 4 * CHUNK, udp_sockets},
    {"epoll-items", WATCHED * (IS_64_BIT ? 192 : 168), epoll_items},
    {"threads", IS_64_BIT ? 32 * KIB : 20 * KIB, threads},
};

static const struct kind *find_kind(const char *name) {
  REPEAT(sizeof KINDS / sizeof *KINDS) if (strcmp(KINDS[repeat].name, name) == 0) return &KINDS[repeat];
  errno = EINVAL;
  refused(name);
}

size_t unit_of(const char *kind) { return strchr(kind, '/') ? MIB : find_kind(kind)->unit; }

void take(const char *kind, size_t units) {
  char source[16], mode[16];
  if (sscanf(kind, "%15[^/]/%15s", source, mode) == 2) take_buffers(source, mode, units);
  else find_kind(kind)->take(units);
}

void refused(const char *call) {
  fprintf(stderr, "broken: %s: %s\n", call, strerror(errno));
  exit(BROKEN);
}

void map_models_from(size_t offset) { model_offset = offset; }

void read_mappings(void) {
  REPEAT(held_count) if (held[repeat].type == FILLED) read_pages(held[repeat].address, held[repeat].size, PAGE);
  share_buffers();
}

void disown(void) {
  held_count = 0;
  disown_buffers();
}

static void free_blocks(void **block) {
  while (block) {
    void **next = *block;
    free(block);
    block = next;
  }
}

void give_back(bool only_names) {
  if (!only_names) give_back_buffers();
  while (held_count) {
    struct held *item = &held[--held_count];
    if (item->type == FILES) REPEAT(item->size) unlink(file_name(item->address, item->number + repeat));
    if (item->type == SEGMENT) shmctl(item->number, IPC_RMID, NULL);
    if (item->type == QUEUE) msgctl(item->number, IPC_RMID, NULL);
    if (only_names) continue;
    if (item->type == DESCRIPTOR) close(item->number);
    if (item->type == BLOCKS) free_blocks(item->address);
    if (item->type == FILLED || item->type == RESERVED) munmap(item->address, item->size);
    if (item->type == THREAD) pthread_join((pthread_t)item->address, NULL);
  }
}

void remove_leftovers(void) {
  for (int key = FIRST_KEY, id; key < FIRST_KEY + KEYS; key++) {
    if ((id = shmget(key, 0, 0)) >= 0) shmctl(id, IPC_RMID, NULL);
    if ((id = msgget(key, 0)) >= 0) msgctl(id, IPC_RMID, NULL);
  }
}
