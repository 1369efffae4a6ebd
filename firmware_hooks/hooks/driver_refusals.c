/* Records the memory that a driver refuses, in an ioctl or in an mmap of its device.
 *
 * The records go to the file of endings, since every process can add to that, and it outlasts a kill and an exec. */
#include <sys/mman.h>

#include "faults.h"

/* So many refusals of each kind get a record. A program may try again without end. */
#define MAX_RECORDS 2
/* The size of the file from which a record is left out. It is above that of any other record there. */
#define MAX_FILE_BYTES (128 << 10)

/* An ioctl's type and number, without its argument's size, which differs between systems. */
#define COMMAND(type, number) ((type) << 8 | (number))
enum {
  V4L2_REQUEST_BUFFERS = COMMAND('V', 8),
  V4L2_CREATE_BUFFERS = COMMAND('V', 92),
  V4L2_REMOVE_BUFFERS = COMMAND('V', 104),
  DRM_CLOSE_HANDLE = COMMAND('d', 0x09),
  DRM_REMOVE_FRAMEBUFFER = COMMAND('d', 0xaf),
  DRM_DESTROY_DUMB = COMMAND('d', 0xb4),
  ION_FREE = COMMAND('I', 1),
  MALI_FREE = COMMAND(0x80, 7),
  NVMAP_FREE = COMMAND('N', 4),
};

struct refusal {
  int fd;
  uintptr_t site;
  /* Of an ioctl. V4L2 reports success if it `got` any of the buffers that were `asked` for. */
  uint32_t request, asked, got;
  /* Of an mmap. */
  size_t bytes;
};

static void write_record(struct dp_out *out, const struct refusal *refusal, const char *device, uint32_t counter) {
  dp_begin(out, "driver-refusal");
  dp_number(out, "pid", (uint64_t)DP_SYS(getpid, 0));
  dp_text(out, "device", device);
  dp_address(out, "request", refusal->request);
  dp_number(out, "asked", refusal->asked);
  dp_number(out, "got", refusal->got);
  dp_number(out, "bytes", refusal->bytes);
  dp_session_lock();
  struct dp_process_slot *slot = dp_session.peak.slot;
  dp_number(out, "image", (uint32_t)slot->image);
  dp_profile_name_stack(dp_session.peak.profile, out, counter);
  /* This has the monitor keep the profile, with the stack, however small the heap is. */
  if (!slot->refusals.last.counter) slot->refusals.last.counter = counter;
  dp_session_unlock();
  dp_end(out);
  dp_flush(out);
}

/* For busy callers. */
static void note(const struct refusal *refusal, const char *device) {
  static unsigned records[2];
  unsigned *of_its_kind = &records[refusal->got != 0];
  struct dp_out *out = *of_its_kind < MAX_RECORDS ? dp_map(sizeof *out) : NULL;
  if (!out) return;
  ++*of_its_kind;
  dp_thread.was_refused = true;
  uint32_t counter = dp_current_stack_counter(refusal->site, DP_FILE_MAPPING, 0, SIZE_MAX);
  dp_thread.was_refused = false;
  out->fd = dp_open(dp_endings_path(), O_WRONLY | O_CREAT | O_APPEND);
  if (DP_SYS(lseek, out->fd, 0, 2 /* SEEK_END */) < MAX_FILE_BYTES) write_record(out, refusal, device, counter);
  dp_close(out->fd);
  DP_SYS(munmap, out, sizeof *out);
  /* The program is likely to give back all that it has got so far. */
  dp_request_job_reading(true);
}

bool dp_note_refused_device_mapping(int fd, size_t size, uintptr_t site) {
  char device[DP_COMMAND_BYTES];
  if (!*dp_endings_path() || !dp_read_device(fd, device, sizeof device)) return false;
  /* If the process has no addresses for it, the driver was never asked. */
  void *addresses = dp_map_as(size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!addresses) return false;
  DP_SYS(munmap, addresses, size);
  note(&(struct refusal){.fd = fd, .site = site, .bytes = size}, device);
  return true;
}

static __attribute__((noinline)) void note_ioctl(const struct refusal *refusal) {
  char device[DP_COMMAND_BYTES];
  int error = dp_errno();
  if (!*dp_endings_path() || !dp_counting()) return;
  dp_read_device(refusal->fd, device, sizeof device);
  /* Sockets answer with ENOMEM when a table of their own is full. */
  if (!dp_after(device, "socket:")) note(refusal, device);
  dp_thread.busy = false;
  *__errno_location() = error;
}

static bool frees_buffers(uint16_t command) {
  return command == V4L2_REQUEST_BUFFERS || command == V4L2_REMOVE_BUFFERS || command == DRM_CLOSE_HANDLE ||
         command == DRM_REMOVE_FRAMEBUFFER || command == DRM_DESTROY_DUMB || command == ION_FREE ||
         command == MALI_FREE || command == NVMAP_FREE;
}

/* Returns where an ioctl's argument has its number of V4L2 buffers, or NULL. */
static const uint32_t *buffer_count(uint16_t command, uintptr_t argument) {
  if (command != V4L2_REQUEST_BUFFERS && command != V4L2_CREATE_BUFFERS) return NULL;
  /* A bad address must give EFAULT, and no crash. This call reads 8 bytes there before it rejects its first argument. */
  if (DP_SYS(rt_sigprocmask, -1, argument, 0, 8) != -EINVAL) return NULL;
  return (const uint32_t *)argument + (command == V4L2_CREATE_BUFFERS);
}

/* The third argument is variadic. On each of our architectures it is passed as any other word is. */
typedef int ioctl_call(int fd, unsigned long request, ...);

/* Programs call this for each frame, so most calls get no system call of ours. */
static int control(ioctl_call *real, uintptr_t site, int fd, unsigned long request, uintptr_t argument) {
  bool is_active = dp_session.state == DP_ACTIVE && !dp_thread.busy;
  if (is_active && frees_buffers((uint16_t)request)) dp_request_job_reading(false);
  const uint32_t *count = is_active ? buffer_count((uint16_t)request, argument) : NULL;
  uint32_t asked = count ? *count : 0;
  int result = real(fd, request, argument);
  uint32_t got = count && !result ? *count : 0;
  if (result == -1 ? dp_errno() == ENOMEM : got && got < asked)
    note_ioctl(&(struct refusal){.fd = fd, .site = site, .request = (uint32_t)request, .asked = asked, .got = got});
  return result;
}

#ifdef DP_STATIC
ioctl_call __real_ioctl;
static ioctl_call *real_ioctl(void) { return __real_ioctl; }
#else
static ioctl_call *real_ioctl(void) { return (ioctl_call *)DP_NEXT("ioctl"); }

/* A signal handler may be the first to call it, and may not call dlsym. */
__attribute__((constructor(101))) static void find_ioctl(void) { real_ioctl(); }
#endif

/* Weak, so that a project's own definition wins. */
#define HOOK(name)                                                                                         \
  DP_EXPORT __attribute__((weak)) int dp_hook_##name(int, unsigned long, uintptr_t) __asm__(DP_SYMBOL(name)); \
  int dp_hook_##name(int fd, unsigned long request, uintptr_t argument)

HOOK(ioctl) { return control(real_ioctl(), (uintptr_t)__builtin_return_address(0), fd, request, argument); }

#if UINTPTR_MAX == UINT32_MAX
/* With 64-bit times, glibc has the same function under a second name. */
HOOK(__ioctl_time64) { return control(real_ioctl(), (uintptr_t)__builtin_return_address(0), fd, request, argument); }
#endif
