/* Names the buffers that drivers hold for the job, from its mappings and descriptors and the drivers' own accounts.
 * None of these says for sure what is in RAM, so driver_shares.c holds them against the board's counters. */
#include "../common/smaps.h"
#include "total.h"

enum { VIDEO_MAJOR = 81, DRM_MAJOR = 226 };
/* Keys for seen_files.c that no file has. A dma-buf goes by its inode alone, as debugfs lists it. */
#define DMA_BUF(inode) dp_file_id(0, 0xfff, (inode) & (((uint64_t)1 << 44) - 1))
#define DRM_CLIENT(id) dp_file_id(0, 0xffe, id)

static struct drivers found;
/* What is not in RSS of the dma-bufs that are mapped, and whose exporter no descriptor has told. */
static long nameless;
static bool has_nvmap;

static void name_part(enum driver_source source, const char *name, long kib) {
  struct driver_part given = {.source = source}, *smallest = found.parts;
  dp_append(given.name, sizeof given.name, name);
  for (struct driver_part *part = found.parts; part < found.parts + DRIVER_PARTS; part++) {
    if (part->source == source && dp_same(part->name, given.name)) return (void)(part->kib += kib);
    if (part->kib < smallest->kib) smallest = part;
  }
  if ((given.kib = kib) > smallest->kib) *smallest = given;
}

/* Returns whether a character device is one such as /dev/null, a terminal, an input or a serial bus. */
static bool has_no_buffers(unsigned major) {
  static const uint8_t majors[] = {1, 4, 5, 7, 13, 89, 153, 166, 188, 204, 207, 229};
  for (size_t i = 0; i < sizeof majors; i++)
    if (major == majors[i]) return true;
  return major >> 3 == 17; /* pseudo-terminals */
}

static bool is_device(const struct file_status *status) {
  return (status->mode & FILE_KIND) == CHARACTER_DEVICE && !has_no_buffers(status->device_major);
}

bool is_dma_buf(const char *name) { return dp_after(name, "/dmabuf:") || dp_same(name, "anon_inode:dmabuf"); }

void drivers_begin(void) {
  found = (struct drivers){0};
  nameless = has_nvmap = 0;
}

/* ---- mappings */

static void add_mapped_dma_buf(const struct dp_mapping *mapping, long resident) {
  uint64_t key = DMA_BUF(mapping->file);
  long more = greater(0, KIB(mapping->offset + mapping->end - mapping->start) - seen_add(key, SEEN_EXTENT, 0));
  seen_add(key, SEEN_EXTENT, more);
  seen_add(key, SEEN_RESIDENT, resident);
  found.in_dma_bufs += more;
  nameless += more - resident;
}

static void add_mapped_device(const struct dp_mapping *mapping, unsigned major, long resident) {
  /* V4L2 gives every buffer the offset 0. A fork has its parent's at the same address. */
  long extent = seen_mark(mapping->file, SEEN_AT(mapping->start), 1) ? 0 : KIB(mapping->end - mapping->start);
  /* Other devices map their registers too. */
  if (major == VIDEO_MAJOR || major == DRM_MAJOR) found.in_mappings += extent;
  name_part(MAPPED_DEVICE, mapping->path, extent - resident);
}

bool drivers_add_mapping(const struct dp_mapping *mapping, long resident) {
  static const char kernels_own[][16] = {"anon_inode:", "/drm mm object ", "/i915 "};
  struct file_status status;
  if (is_dma_buf(mapping->path)) {
    add_mapped_dma_buf(mapping, resident);
    return found.has_device = true;
  }
  if (dp_after(mapping->path, "/dev/") && file_status_read(mapping->path, false, &status) && is_device(&status)) {
    add_mapped_device(mapping, status.device_major, resident);
    return found.has_device = found.may_have_unseen = true;
  }
  for (size_t i = 0; i < sizeof kernels_own / sizeof *kernels_own; i++)
    if (dp_after(mapping->path, kernels_own[i])) return true;
  return mapping->file && mapping->has_inserted_pages;
}

/* ---- descriptors */

static void claim_dma_buf(uint64_t inode, const char *exporter, long size, bool counts) {
  long resident = seen_claim(DMA_BUF(inode)), extent = seen_add(DMA_BUF(inode), SEEN_EXTENT, 0);
  if (resident < 0) return;
  nameless -= extent - resident;
  found.in_dma_bufs += (counts ? size : 0) - extent;
  if (!counts) return;
  name_part(EXPORTER, exporter, size - resident);
  /* Many DRM drivers give a buffer its pages only when it is first used. */
  if (!extent && dp_same(exporter, "drm")) found.maybe_empty += size;
  if (dp_same(exporter, MEMFD_EXPORTER)) found.of_memfds += size;
}

static void copy_value(char to[DRIVER_NAME_BYTES], const char *value) {
  while (*value == ' ' || *value == '\t') value++;
  to[0] = 0;
  dp_append(to, DRIVER_NAME_BYTES, value);
}

static void add_dma_buf(const char *fdinfo, const struct file_status *status) {
  char exporter[DRIVER_NAME_BYTES] = "";
  long size = 0;
  dp_lines_open(fdinfo);
  for (const char *line, *rest; (line = dp_lines_next());) {
    if ((rest = dp_after(line, "size:"))) size = KIB(dp_parse(&rest, 10));
    if ((rest = dp_after(line, "exp_name:"))) copy_value(exporter, rest);
  }
  /* The board had lost an older buffer before the job began. */
  claim_dma_buf(status->file, exporter, size, status->changed_since_start || config->attached);
}

/* Returns the KiB in the rest of a line such as "drm-resident-memory: 12 MiB". A card's own memory is not the board's. */
static long in_region(const char *rest) {
  if (dp_after(rest, "vram") || dp_after(rest, "local") || dp_after(rest, "stolen") || dp_after(rest, "cycles")) return 0;
  while (*rest && *rest++ != ':') continue;
  uint64_t number = dp_parse(&rest, 10);
  return dp_after(rest, " MiB") ? (long)number * MIB : dp_after(rest, " KiB") ? (long)number : KIB(number);
}

static void add_drm_client(const char *fdinfo) {
  char driver[DRIVER_NAME_BYTES] = "";
  long resident = -1, by_older_key = 0, total = 0;
  uint64_t id = 0;
  dp_lines_open(fdinfo);
  for (const char *line, *rest; (line = dp_lines_next());) {
    if ((rest = dp_after(line, "drm-driver:"))) copy_value(driver, rest);
    if ((rest = dp_after(line, "drm-client-id:"))) id = dp_parse(&rest, 10);
    if ((rest = dp_after(line, "drm-resident-"))) resident = greater(0, resident) + in_region(rest);
    if ((rest = dp_after(line, "drm-memory-"))) by_older_key += in_region(rest);
    if ((rest = dp_after(line, "drm-total-"))) total += in_region(rest);
  }
  if (seen_claim(DRM_CLIENT(id)) < 0) return;
  long held = resident >= 0 ? resident : by_older_key ? by_older_key : total;
  found.in_accounts += held;
  name_part(DRM_DRIVER, driver, held);
}

bool drivers_add_descriptor(const char *name, const struct file_status *status, const char *fdinfo) {
  if (is_dma_buf(name))
    add_dma_buf(fdinfo, status);
  else if (!is_device(status))
    return false;
  else if (status->device_major == DRM_MAJOR)
    add_drm_client(fdinfo);
  found.may_have_unseen |= !is_dma_buf(name);
  has_nvmap |= dp_same(name, "/dev/nvmap");
  return found.has_device = true;
}

/* ---- debugfs, which only root may read */

/* A row is the size, flags, mode, count, exporter, inode and name, with tabs between them. */
static void name_mapped_dma_bufs(void) {
  dp_lines_open("/sys/kernel/debug/dma_buf/bufinfo");
  for (const char *line; (line = dp_lines_next());) {
    char exporter[DRIVER_NAME_BYTES];
    size_t length = 0;
    long size = *line == '\t' ? 0 : KIB(dp_parse(&line, 10));
    for (int column = 0; column < 3; column++) dp_parse(&line, 16);
    if (!size || *line++ != '\t') continue;
    for (; *line && *line != '\t'; line++)
      if (length + 1 < sizeof exporter) exporter[length++] = *line;
    exporter[length] = 0;
    uint64_t inode = dp_parse(&line, 10);
    if (seen_add(DMA_BUF(inode), SEEN_EXTENT, 0)) claim_dma_buf(inode, exporter, size, true);
  }
}

/* A row ends with a pid and a size such as 5800K. The process's name before them may have spaces. */
static void add_nvmap_clients(void) {
  dp_lines_open("/sys/kernel/debug/nvmap/iovmm/clients");
  for (const char *line; (line = dp_lines_next());) {
    const char *at = line + dp_length(line);
    for (int words = 0; words < 2; words++) {
      while (at > line && at[-1] == ' ') at--;
      while (at > line && at[-1] != ' ') at--;
    }
    long pid = (long)dp_parse(&at, 10), held = (long)dp_parse(&at, 10);
    if (!pid || *at != 'K' || !process_of(pid)) continue;
    found.in_accounts += held;
    name_part(NVMAP, "", held);
  }
}

const struct drivers *drivers_finish(void) {
  if (nameless > 0) name_mapped_dma_bufs();
  if (nameless > 0) name_part(EXPORTER, "", nameless);
  if (has_nvmap) add_nvmap_clients();
  return &found;
}
