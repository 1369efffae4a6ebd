#define _GNU_SOURCE
#include "buffers.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/udmabuf.h>
#include <linux/videodev2.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define PAGE 4096
#define BUFFER_MIB 4
/* With its first buffer in two halves, this fills a queue of V4L2. */
#define MOST_AT_ONCE 31
#define COUNT(array) (sizeof array / sizeof *array)
#define CONTROL(device, request, argument) checked(ioctl(device, request, argument), #request)

/* Debian has DRM's header for some architectures only. */
struct drm_version { int numbers[3]; struct { size_t length; char *text; } name, date, description; };
struct drm_dumb { uint32_t height, width, bits, flags, handle, pitch; uint64_t size; };
struct drm_place { uint32_t handle, unused; uint64_t offset; };
struct drm_export { uint32_t handle, flags; int32_t descriptor; };
struct drm_close { uint32_t handle, unused; };
#define DRM_VERSION _IOWR('d', 0x00, struct drm_version)
#define DRM_GEM_CLOSE _IOW('d', 0x09, struct drm_close)
#define DRM_PRIME_HANDLE_TO_FD _IOWR('d', 0x2d, struct drm_export)
#define DRM_CREATE_DUMB _IOWR('d', 0xb2, struct drm_dumb)
#define DRM_MAP_DUMB _IOWR('d', 0xb3, struct drm_place)

enum {
  MAPPED = 1 << 0,
  WRITTEN = 1 << 1,
  FREED_BY_IOCTL = 1 << 2,
  EXPORTED = 1 << 3,
  DEVICE_CLOSED = 1 << 4,
  DMABUF_MAPPED = 1 << 5,
  DMABUF_CLOSED = 1 << 6,
  DMABUF_TWICE = 1 << 7,
  SENT = 1 << 8,
  DMABUF_ALONE = EXPORTED | DEVICE_CLOSED,
};

static const struct mode {
  const char *name;
  int flags;
} MODES[] = {
    {"handle", 0},
    {"untouched", MAPPED},
    {"touched", MAPPED | WRITTEN},
    {"handle-freed", FREED_BY_IOCTL},
    {"touched-freed", MAPPED | WRITTEN | FREED_BY_IOCTL},
    {"dmabuf", DMABUF_ALONE},
    {"dmabuf-mapped", DMABUF_ALONE | DMABUF_MAPPED | WRITTEN},
    {"dmabuf-closed", DMABUF_ALONE | DMABUF_MAPPED | WRITTEN | DMABUF_CLOSED},
    {"dmabuf-twice", DMABUF_ALONE | DMABUF_MAPPED | WRITTEN | DMABUF_TWICE},
    {"dmabuf-sent", DMABUF_ALONE | SENT | DMABUF_CLOSED},
    {"every-way", MAPPED | EXPORTED | DMABUF_MAPPED | WRITTEN},
};

/* Descriptor 0 is never one of these, so it stands for none. */
static struct buffer {
  const struct source *source;
  int mode, device, dmabufs[2];
  /* A memfd or a ring that serves this buffer alone. */
  int own_file;
  uint32_t handle;
  bool is_first_of_device;
  size_t size;
  char *mappings[3];
} buffers[1024];
static size_t buffer_count;
static int sockets[2];

struct source {
  const char *name, *path;
  int (*open)(const struct source *);
  /* Makes buffers of `wanted.size` bytes together. */
  void (*make)(struct buffer wanted);
  void (*free)(const struct buffer *);
};

static long checked(long result, const char *call) {
  if (result == -1) refused(call);
  return result;
}

static void require(bool condition, const char *what) {
  errno = EINVAL;
  if (!condition) refused(what);
}

static void close_if_open(int *descriptor) {
  if (*descriptor) close(*descriptor);
  *descriptor = 0;
}

static char *map_shared(int file, size_t size, off_t offset) {
  return (char *)checked((long)mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset), "mmap");
}

static void write_mappings(const struct buffer *buffer) {
  for (size_t which = 0; which < COUNT(buffer->mappings); which++)
    for (size_t at = 0; buffer->mappings[which] && at < buffer->size; at += PAGE) buffer->mappings[which][at] = 1;
}

/* Sends `*descriptor` or receives it, and says whether that was done. */
static bool pass_descriptor(int *descriptor, bool sending) {
  union { struct cmsghdr header; char room[CMSG_SPACE(sizeof(int))]; } control = {
      .header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  struct iovec byte = {&(char){0}, 1};
  struct msghdr message = {
      .msg_iov = &byte, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  memcpy(CMSG_DATA(&control.header), descriptor, sizeof(int));
  if ((sending ? sendmsg(sockets[0], &message, 0) : recvmsg(sockets[1], &message, 0)) != 1) return false;
  memcpy(descriptor, CMSG_DATA(&control.header), sizeof(int));
  return true;
}

static void send_dmabuf(int dmabuf) {
  if (!sockets[0]) checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), "socketpair");
  if (!pass_descriptor(&dmabuf, true)) refused("sendmsg");
}

/* Does with a new buffer's dma-buf and mappings what its mode says. */
static void keep(struct buffer buffer) {
  require(buffer_count < COUNT(buffers), "too many buffers");
  if (buffer.mode & DMABUF_MAPPED) buffer.mappings[1] = map_shared(buffer.dmabufs[0], buffer.size, 0);
  if (buffer.mode & DMABUF_TWICE) {
    buffer.dmabufs[1] = checked(dup(buffer.dmabufs[0]), "dup");
    buffer.mappings[2] = map_shared(buffer.dmabufs[1], buffer.size, 0);
  }
  if (buffer.mode & WRITTEN) write_mappings(&buffer);
  if (buffer.mode & SENT) send_dmabuf(buffer.dmabufs[0]);
  if (buffer.mode & DMABUF_CLOSED) close_if_open(&buffer.dmabufs[0]);
  buffers[buffer_count++] = buffer;
}

static int open_path(const struct source *source) {
  return source->path ? checked(open(source->path, O_RDWR), source->path) : 0;
}

/* V4L2 */

#define CAPTURE .type = V4L2_BUF_TYPE_VIDEO_CAPTURE

/* Another process may have the queue for a moment, until it has exported its buffers. */
static void create_when_free(int device, struct v4l2_create_buffers *request) {
  for (int tries = 0; ioctl(device, VIDIOC_CREATE_BUFS, request); tries++) {
    if (errno != EBUSY || tries == 2000) refused("VIDIOC_CREATE_BUFS");
    usleep(5000);
  }
}

static void make_v4l2(struct buffer buffer) {
  /* On some kernels vivid makes two buffers for an empty queue, whatever is asked for. */
  uint32_t count = buffer.is_first_of_device ? 2 : 1;
  struct v4l2_create_buffers request = {.count = count, .memory = V4L2_MEMORY_MMAP, .format = {CAPTURE}};
  CONTROL(buffer.device, VIDIOC_G_FMT, &request.format);
  request.format.fmt.pix.sizeimage = buffer.size /= count;
  create_when_free(buffer.device, &request);
  errno = ENOMEM;
  if (request.count != count) refused("VIDIOC_CREATE_BUFS");
  for (uint32_t index = request.index; index < request.index + count; index++) {
    struct v4l2_buffer place = {CAPTURE, .index = index};
    struct v4l2_exportbuffer export = {CAPTURE, .index = index, .flags = O_RDWR};
    CONTROL(buffer.device, VIDIOC_QUERYBUF, &place);
    if (buffer.mode & MAPPED) buffer.mappings[0] = map_shared(buffer.device, buffer.size, place.m.offset);
    if (buffer.mode & EXPORTED) CONTROL(buffer.device, VIDIOC_EXPBUF, &export);
    buffer.dmabufs[0] = export.fd;
    keep(buffer);
  }
}

static void free_v4l2(const struct buffer *buffer) {
  struct v4l2_requestbuffers none = {CAPTURE, .memory = V4L2_MEMORY_MMAP};
  CONTROL(buffer->device, VIDIOC_REQBUFS, &none);
}

/* DRM */

/* The cards are numbered in the order in which their drivers started. */
static int open_card(const struct source *source) {
  for (int number = 0;; number++) {
    char path[32], driver[32] = "";
    snprintf(path, sizeof path, "/dev/dri/card%d", number);
    int card = checked(open(path, O_RDWR), path);
    struct drm_version version = {.name = {sizeof driver - 1, driver}};
    CONTROL(card, DRM_VERSION, &version);
    if (strcmp(driver, source->path) == 0) return card;
    close(card);
  }
}

static void make_drm(struct buffer buffer) {
  struct drm_dumb dumb = {.width = PAGE / 4, .height = buffer.size / PAGE, .bits = 32};
  CONTROL(buffer.device, DRM_CREATE_DUMB, &dumb);
  struct drm_place place = {.handle = dumb.handle};
  struct drm_export export = {.handle = dumb.handle, .flags = O_RDWR};
  if (buffer.mode & MAPPED) {
    CONTROL(buffer.device, DRM_MAP_DUMB, &place);
    buffer.mappings[0] = map_shared(buffer.device, buffer.size, place.offset);
  }
  if (buffer.mode & EXPORTED) CONTROL(buffer.device, DRM_PRIME_HANDLE_TO_FD, &export);
  buffer.handle = dumb.handle;
  buffer.dmabufs[0] = export.descriptor;
  keep(buffer);
}

static void free_drm(const struct buffer *buffer) {
  CONTROL(buffer->device, DRM_GEM_CLOSE, &(struct drm_close){.handle = buffer->handle});
}

/* The process's own pages, which a driver pins */

static void make_udmabuf(struct buffer buffer) {
  buffer.own_file = checked(memfd_create("frame", MFD_ALLOW_SEALING), "memfd_create");
  checked(ftruncate(buffer.own_file, buffer.size), "ftruncate");
  checked(fcntl(buffer.own_file, F_ADD_SEALS, F_SEAL_SHRINK), "F_ADD_SEALS");
  struct udmabuf_create request = {.memfd = buffer.own_file, .size = buffer.size};
  buffer.dmabufs[0] = CONTROL(buffer.device, UDMABUF_CREATE, &request);
  if (buffer.mode & MAPPED) buffer.mappings[0] = map_shared(buffer.own_file, buffer.size, 0);
  if (buffer.mode & DEVICE_CLOSED) close_if_open(&buffer.own_file);
  keep(buffer);
}

static void make_io_uring(struct buffer buffer) {
  require(!(buffer.mode & EXPORTED), "io_uring has no dma-bufs");
  buffer.own_file = checked(syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0}), "io_uring_setup");
  void *start = mmap(NULL, buffer.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct iovec pages = {(void *)checked((long)start, "mmap"), buffer.size};
  checked(syscall(SYS_io_uring_register, buffer.own_file, IORING_REGISTER_BUFFERS, &pages, 1), "io_uring_register");
  if (buffer.mode & MAPPED) buffer.mappings[0] = start;
  else munmap(start, buffer.size);
  keep(buffer);
}

static void free_io_uring(const struct buffer *buffer) {
  checked(syscall(SYS_io_uring_register, buffer->own_file, IORING_UNREGISTER_BUFFERS, NULL, 0), "io_uring_register");
}

static const struct source SOURCES[] = {
    {"vmalloc", "/dev/video0", open_path, make_v4l2, free_v4l2},
    {"cma", "/dev/video1", open_path, make_v4l2, free_v4l2},
    {"vgem", "vgem", open_card, make_drm, free_drm},
    {"virtio-gpu", "virtio_gpu", open_card, make_drm, free_drm},
    {"udmabuf", "/dev/udmabuf", open_path, make_udmabuf, NULL},
    {"io-uring", NULL, open_path, make_io_uring, free_io_uring},
};
static int open_devices[COUNT(SOURCES)];

void take_buffers(const char *source_name, const char *mode_name, size_t mib) {
  size_t source = 0, mode = 0;
  while (strcmp(SOURCES[source].name, source_name)) require(++source < COUNT(SOURCES), source_name);
  while (strcmp(MODES[mode].name, mode_name)) require(++mode < COUNT(MODES), mode_name);
  struct buffer wanted = {.source = &SOURCES[source], .mode = MODES[mode].flags};
  require(wanted.source->free || !(wanted.mode & FREED_BY_IOCTL), "no ioctl frees these buffers");
  int passing_device = 0, *device = wanted.mode & DEVICE_CLOSED ? &passing_device : &open_devices[source];
  wanted.is_first_of_device = !*device;
  if (!*device) *device = wanted.source->open(wanted.source);
  wanted.device = *device;
  size_t each = MAX(BUFFER_MIB, howmany(mib, MOST_AT_ONCE));
  for (size_t taken = 0; taken < mib; taken += each) {
    wanted.size = MIN(each, mib - taken) << 20;
    wanted.source->make(wanted);
    wanted.is_first_of_device = false;
  }
  close_if_open(&passing_device);
}

void share_buffers(void) {
  for (size_t at = 0; at < buffer_count; at++)
    if (buffers[at].mode & WRITTEN) write_mappings(&buffers[at]);
  for (int dmabuf = 0; sockets[0] && pass_descriptor(&dmabuf, false);) {
    size_t size = checked(lseek(dmabuf, 0, SEEK_END), "lseek");
    keep((struct buffer){.mode = DMABUF_MAPPED | WRITTEN, .dmabufs = {dmabuf}, .size = size});
  }
}

void disown_buffers(void) {
  buffer_count = sockets[0] = sockets[1] = 0;
  memset(open_devices, 0, sizeof open_devices);
}

/* V4L2 frees all of a queue's buffers at once, so all are unmapped first. */
void give_back_buffers(void) {
  for (struct buffer *buffer = buffers; buffer < buffers + buffer_count; buffer++)
    for (size_t which = 0; which < COUNT(buffer->mappings); which++)
      if (buffer->mappings[which]) munmap(buffer->mappings[which], buffer->size);
  for (struct buffer *buffer = buffers; buffer < buffers + buffer_count; buffer++) {
    if (buffer->mode & FREED_BY_IOCTL) buffer->source->free(buffer);
    close_if_open(&buffer->dmabufs[0]);
    close_if_open(&buffer->dmabufs[1]);
    close_if_open(&buffer->own_file);
  }
  for (size_t source = 0; source < COUNT(SOURCES); source++) close_if_open(&open_devices[source]);
  close_if_open(&sockets[0]);
  close_if_open(&sockets[1]);
  buffer_count = 0;
}
