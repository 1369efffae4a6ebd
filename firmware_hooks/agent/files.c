/* Operations on files. All can safely be repeated. */
#include <sys/file.h>

#include "agent.h"

#define LITERAL 0xffffffffu

static uint8_t block[16384];

void make_parents(const char *path) {
  char parent[DP_PATH_MAX];
  for (size_t i = 0; path[i] && i < sizeof parent; i++) {
    parent[i] = 0;
    if (i && path[i] == '/') DP_SYS(mkdirat, AT_FDCWD, parent, 0700);
    parent[i] = path[i];
  }
}

static int open_to_read(const char *path) { return dp_open(path, O_RDONLY | O_NONBLOCK); }

static int create(const char *path, int flags) {
  int fd = dp_open(path, O_RDWR | O_CREAT | flags);
  if (fd != -ENOENT) return fd;
  make_parents(path);
  return dp_open(path, O_RDWR | O_CREAT | flags);
}

/* Turns read-ahead off. It fills the page cache with folios of up to 2 MiB. A program that maps the file then gets each
 * whole, so its RSS would depend on whether the agent had been the one to read it. */
static void do_not_read_ahead(int fd) { DP_FADVISE(fd, POSIX_FADV_RANDOM); }

/* Computes a file's SHA-256. Returns its size in bytes, or a negative errno. */
static long hash_file(const char *path, uint8_t digest[32]) {
  struct sha256 hash;
  int fd = open_to_read(path);
  do_not_read_ahead(fd);
  long got = fd;
  sha256_start(&hash);
  while (fd >= 0 && (got = DP_SYS(read, fd, block, sizeof block)) > 0) sha256_add(&hash, block, (size_t)got);
  dp_close(fd);
  if (got < 0) return got;
  got = (long)hash.length;
  sha256_finish(&hash, digest);
  return got;
}

long op_digest(struct message *request, struct message *reply) {
  uint8_t digest[32];
  long size = hash_file(take_string(request), digest);
  if (size < 0) return size;
  put_u32(reply, (uint32_t)size);
  put_bytes(reply, digest, sizeof digest);
  return 0;
}

#define LONGEST_KEY 256

uint64_t find_in_file(int fd, const void *key, size_t length, uint64_t most) {
  long got = sizeof block;
  do_not_read_ahead(fd);
  /* The blocks overlap, so that a key cannot hide between two. */
  for (uint64_t offset = 0; offset < most && got == sizeof block; offset += sizeof block - LONGEST_KEY) {
    got = dp_read_at(fd, block, sizeof block, offset);
    for (long at = 0; at + (long)length <= got; at++) {
      size_t same = 0;
      while (same < length && block[(size_t)at + same] == ((const uint8_t *)key)[same]) same++;
      if (same == length) return offset + (size_t)at + length;
    }
  }
  return 0;
}

/* Replies with the bytes that follow a key, which is the rest of the request, where a file first has it. */
long op_find(struct message *request, struct message *reply) {
  enum { FOLLOWING = 16 };
  int fd = open_to_read(take_string(request));
  if (fd < 0) return fd;
  size_t length = dp_min(request->size - request->at, LONGEST_KEY);
  uint64_t end = find_in_file(fd, request->data + request->at, length, UINT64_MAX);
  long following = end ? dp_read_at(fd, block, FOLLOWING, end) : 0;
  put_bytes(reply, block, following > 0 ? (size_t)following : 0);
  dp_close(fd);
  return end ? 0 : -ENODATA;
}

/* Replies with two sums for each whole block: a rolling sum, by which the host finds it at any offset, and its CRC. */
long op_sums(struct message *request, struct message *reply) {
  int fd = open_to_read(take_string(request));
  uint32_t size = take_u32(request), first = take_u32(request), count = take_u32(request);
  if (fd < 0) return fd;
  for (uint32_t i = first; i < first + count && size <= sizeof block; i++) {
    if (dp_read_at(fd, block, size, (uint64_t)i * size) != (long)size) break;
    uint32_t sum = 0, weighted = 0;
    for (uint32_t at = 0; at < size; at++) weighted += sum += block[at];
    put_u32(reply, weighted << 16 | (sum & 0xffff));
    put_u32(reply, dp_crc32(0, block, size));
  }
  dp_close(fd);
  return 0;
}

/* Reads and writes name their file once, with op_select, so that each block costs few bytes. */
static int selected = -1;
static uint8_t *slurped;
static size_t slurped_size;
#define SLURP_LIMIT (1u << 20)

/* Selects a file, and returns its size and first bytes. Files in /proc have no size and change from
 * one read to the next, so they are copied whole. */
long op_select(struct message *request, struct message *reply) {
  const char *path = take_string(request);
  uint32_t writable = take_u32(request), wanted = take_u32(request);
  dp_close(selected);
  if (slurped) DP_SYS(munmap, slurped, SLURP_LIMIT);
  slurped = NULL;
  selected = writable ? create(path, 0) : open_to_read(path);
  if (selected < 0) return selected;
  long size = DP_SYS(lseek, selected, 0, SEEK_END);
  if (dp_after(path, "/proc/") || dp_after(path, "/sys/")) {
    if (!(slurped = dp_map(SLURP_LIMIT))) return -ENOMEM;
    long got;
    for (size = 0; (got = dp_read_at(selected, slurped + size, SLURP_LIMIT - (size_t)size, (uint64_t)size)) > 0;)
      size += got;
    slurped_size = (size_t)size;
  }
  if (size < 0) return size;
  put_u32(reply, (uint32_t)size);
  uint32_t range[2] = {0, wanted};
  return op_read(&(struct message){(uint8_t *)range, 0, sizeof range}, reply);
}

long op_read(struct message *request, struct message *reply) {
  size_t offset = take_u32(request), size = dp_min(take_u32(request), reply->size - reply->at);
  if (slurped) {
    if (offset < slurped_size) put_bytes(reply, slurped + offset, dp_min(size, slurped_size - offset));
    return 0;
  }
  long got = dp_read_at(selected, reply->data + reply->at, size, offset);
  if (got < 0) return got;
  reply->at += (size_t)got;
  return 0;
}

long op_write(struct message *request, struct message *reply) {
  (void)reply;
  uint32_t offset = take_u32(request);
  return dp_write_at(selected, request->data + request->at, request->size - request->at, offset);
}

/* Carries out the steps of one segment: each copies from the old file or holds its own bytes. */
static long run_steps(struct message *steps, int old, int draft) {
  long result = 0;
  while (!result && steps->at + 8 <= steps->size) {
    uint32_t from = take_u32(steps), size = take_u32(steps);
    if (from == LITERAL) {
      if (size > steps->size - steps->at) return -EBADMSG;
      result = dp_write_all(draft, take_bytes(steps, size), size);
      continue;
    }
    for (size_t done = 0, part; !result && done < size; done += part) {
      part = dp_min(size - done, sizeof block);
      result = dp_read_at(old, block, part, from + done) == (long)part ? dp_write_all(draft, block, part) : -EBADMSG;
    }
  }
  return result;
}

/* Applies a patch, which is a series of LZMA segments, each after its properties, packed size and unpacked size. */
static long apply_patch(int patch, int old, int draft) {
  uint32_t header[3];
  long result = 0;
  for (uint64_t at = 0; !result && dp_read_at(patch, header, sizeof header, at) == sizeof header;) {
    size_t packed = header[1], size = header[2];
    if (packed > 8u << 20 || size > 8u << 20) return -EBADMSG;
    uint8_t *memory = dp_map(packed + size);
    if (!memory) return -ENOMEM;
    bool valid = dp_read_at(patch, memory, packed, at + sizeof header) == (long)packed &&
                 lzma_decode(header[0] & 0xff, memory, packed, memory + packed, size);
    if (header[0] >> 8) restore_thumb_calls(memory + packed, size);
    result = valid ? run_steps(&(struct message){memory + packed, 0, size}, old, draft) : -EBADMSG;
    DP_SYS(munmap, memory, packed + size);
    at += sizeof header + packed;
  }
  return result;
}

/* Turns an uploaded patch, or plain copy, into the file. It appears only whole and with the right hash. */
long op_install(struct message *request, struct message *reply) {
  (void)reply;
  const char *spool = take_string(request), *draft = take_string(request), *path = take_string(request);
  uint32_t mode = take_u32(request);
  const uint8_t *expected = take_bytes(request, 32);
  uint8_t digest[32];
  long result = 0;
  dp_close(selected);
  selected = -1;
  if (*draft) {
    int patch = open_to_read(spool), old = open_to_read(path), out = create(draft, O_TRUNC);
    result = patch < 0 ? patch : out < 0 ? out : apply_patch(patch, old, out);
    dp_close(patch);
    dp_close(old);
    dp_close(out);
    DP_SYS(unlinkat, AT_FDCWD, spool, 0);
    spool = draft;
  }
  if (!result && (result = hash_file(spool, digest)) >= 0) {
    result = 0;
    for (int i = 0; i < 32; i++)
      if (digest[i] != expected[i]) result = -EBADMSG;
  }
  make_parents(path);
  if (!result) result = DP_SYS(fchmodat, AT_FDCWD, spool, mode);
  if (!result) result = DP_SYS(renameat, AT_FDCWD, spool, AT_FDCWD, path);
  if (result) DP_SYS(unlinkat, AT_FDCWD, spool, 0);
  return result;
}

static bool is_dot_entry(const uint8_t *record) {
  return dp_same(dirent_name(record), ".") || dp_same(dirent_name(record), "..");
}

/* Lists a folder from entry `first` on, as far as fits in `room` bytes: each entry's size (LITERAL for a folder) and
 * name. */
long op_list(struct message *request, struct message *reply) {
  int folder = dp_open(take_string(request), O_RDONLY | O_DIRECTORY);
  uint32_t first = take_u32(request), room = take_u32(request), index = 0;
  if (folder < 0) return folder;
  for (long got; reply->at < room && (got = DP_SYS(getdents64, folder, block, sizeof block)) > 0;) {
    for (long at = 0; at < got && reply->at < room; at += dirent_length(block + at)) {
      const char *name = dirent_name(block + at);
      if (is_dot_entry(block + at) || index++ < first) continue;
      const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC | O_LARGEFILE;
      int as_folder = (int)DP_SYS(openat, folder, name, flags | O_DIRECTORY);
      int as_file = (int)DP_SYS(openat, folder, name, flags);
      long size = DP_SYS(lseek, as_file, 0, SEEK_END);
      put_u32(reply, as_folder >= 0 ? LITERAL : size < 0 ? 0 : (uint32_t)dp_min((size_t)size, LITERAL - 1));
      put_bytes(reply, name, dp_length(name) + 1);
      dp_close(as_folder);
      dp_close(as_file);
    }
  }
  dp_close(folder);
  return 0;
}

/* Removes a file, or a folder with all that is in it, even if it is read-only. It follows no link, and enters no mount
 * point, for which the kernel says EBUSY. */
static long remove_tree(int parent, const char *name) {
  uint64_t records[40];
  long result = DP_SYS(unlinkat, parent, name, 0);
  if (result == -EISDIR || result == -EPERM) result = DP_SYS(unlinkat, parent, name, AT_REMOVEDIR);
  if (result != -ENOTEMPTY) return result == -ENOENT ? 0 : result;
  DP_SYS(fchmodat, parent, name, 0700);
  int folder = (int)DP_SYS(openat, parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  for (long got; (got = DP_SYS(getdents64, folder, records, sizeof records)) > 0;) {
    for (const uint8_t *record = (uint8_t *)records; record < (uint8_t *)records + got; record += dirent_length(record))
      if (!is_dot_entry(record)) remove_tree(folder, dirent_name(record));
  }
  dp_close(folder);
  return DP_SYS(unlinkat, parent, name, AT_REMOVEDIR);
}

long op_remove(struct message *request, struct message *reply) {
  (void)reply;
  return remove_tree(AT_FDCWD, take_string(request));
}

long op_move(struct message *request, struct message *reply) {
  (void)reply;
  const char *from = take_string(request), *path = take_string(request);
  make_parents(path);
  return DP_SYS(renameat, AT_FDCWD, from, AT_FDCWD, path);
}

/* Makes a symbolic link, in place of any file of its name. */
long op_symlink(struct message *request, struct message *reply) {
  (void)reply;
  const char *text = take_string(request), *path = take_string(request);
  make_parents(path);
  DP_SYS(unlinkat, AT_FDCWD, path, 0);
  return DP_SYS(symlinkat, text, AT_FDCWD, path);
}

/* Replies with the file system's type, block size, blocks and free blocks. */
long op_space(struct message *request, struct message *reply) {
  struct dp_statfs file_system;
  long result = DP_STATFS(take_string(request), &file_system);
  if (result) return result;
  uint64_t values[4] = {file_system.type, file_system.block_size, file_system.blocks, file_system.available};
  put_bytes(reply, values, sizeof values);
  return 0;
}

/* Takes the board's lock until the agent ends, however it ends; else says who holds it. */
long op_lock(struct message *request, struct message *reply) {
  static int held = -1;
  const char *path = take_string(request), *holder = take_string(request);
  if (held >= 0) return 0;
  /* Without O_CREAT first: sticky folders refuse it on another user's file. */
  int fd = dp_open(path, O_RDWR | O_NOFOLLOW);
  if (fd == -ENOENT && (fd = dp_open(path, O_RDWR | O_CREAT | O_EXCL)) >= 0) DP_SYS(fchmod, fd, 0666);
  if (fd < 0) return fd == -EEXIST ? -EAGAIN : fd;
  long result = DP_SYS(flock, fd, LOCK_EX | LOCK_NB);
  if (result) {
    long got = dp_read_at(fd, block, 200, 0);
    put_bytes(reply, block, got > 0 ? (size_t)got : 0);
    dp_close(fd);
    return result;
  }
  held = fd;
  DP_SYS(ftruncate, fd, 0);
  dp_write_at(fd, holder, dp_length(holder), 0);
  return 0;
}
