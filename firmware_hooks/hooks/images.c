/* The files that hold the process's code, found through /proc/self/maps: the loader's own list needs its lock. */
#include <elf.h>

#include "python.h"

typedef DP_ELF(Ehdr) elf_header;
typedef DP_ELF(Phdr) elf_segment;

#define PIECES 8
#define PIECE_BYTES 1024

static struct dp_region images;
static size_t image_count;

/* The pieces of files that were read last. */
static struct piece {
  uint32_t file;
  uintptr_t start;
  uint8_t data[PIECE_BYTES];
} pieces[PIECES];
static unsigned next_piece;

static uint32_t open_file;
static int open_fd;

void dp_images_close(void) {
  if (open_file) dp_close(open_fd);
  open_file = 0;
}

void dp_images_forget(void) {
  image_count = 0;
  for (unsigned i = 0; i < PIECES; i++) pieces[i].file = 0;
#if DP_HAS_DWARF_UNWINDING
  dp_tables_forget();
#endif
}

static const struct piece *piece_at(uint32_t file, uintptr_t start) {
  for (const struct piece *piece = pieces; piece < pieces + PIECES; piece++)
    if (piece->file == file && piece->start == start) return piece;
  if (open_file != file) {
    dp_images_close();
    open_fd = dp_open(dp_profile_file_at(file)->path, O_RDONLY);
    open_file = file;
  }
  struct piece *piece = &pieces[next_piece++ % PIECES];
  long got = dp_read_at(open_fd, piece->data, PIECE_BYTES, start);
  for (long i = got < 0 ? 0 : got; i < PIECE_BYTES; i++) piece->data[i] = 0;
  piece->file = file;
  piece->start = start;
  return piece;
}

uint64_t dp_image_read(const struct dp_image *image, uintptr_t offset, unsigned size) {
  static const struct piece *last = pieces;
  uint64_t value = 0;
  for (unsigned done = 0; done < size;) {
    uintptr_t at = (offset + done) % PIECE_BYTES, start = offset + done - at;
    if (last->file != image->file || last->start != start) last = piece_at(image->file, start);
    for (; at < PIECE_BYTES && done < size; done++) value |= (uint64_t)last->data[at++] << 8 * done;
  }
  return value;
}

static void read_build_id(int fd, const elf_segment *segment, char text[41]) {
  uint32_t note[9];
  for (uintptr_t at = 0; at < segment->p_filesz; at += 12 + ((note[0] + 3) & ~3u) + ((note[1] + 3) & ~3u)) {
    if (dp_read_at(fd, note, sizeof note, segment->p_offset + at) != sizeof note) return;
    if ((note[0] | note[1]) > 0xffff) return;
    if (note[0] != 4 || note[2] != NT_GNU_BUILD_ID || !dp_same((const char *)&note[3], "GNU")) continue;
    for (unsigned i = 0; i < 2 * dp_min(note[1], 20); i++)
      text[i] = "0123456789abcdef"[((const uint8_t *)&note[4])[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return;
  }
}

/* Fills in an image from its file's program headers. `offset` is that of an instruction. In a file that cannot be read,
 * addresses are offsets. */
static void read_headers(struct dp_image *image, const char *path, uintptr_t offset) {
  elf_header header;
  elf_segment segment;
  char build_id[41] = "";
  int fd = dp_open(path, O_RDONLY | O_NONBLOCK);
  bool is_elf = dp_read_at(fd, &header, sizeof header, 0) == sizeof header && dp_after((char *)header.e_ident, ELFMAG);
  for (unsigned i = 0; is_elf && i < header.e_phnum; i++) {
    if (dp_read_at(fd, &segment, sizeof segment, header.e_phoff + i * sizeof segment) != sizeof segment) break;
    if (segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz)
      image->code_shift = segment.p_offset - segment.p_vaddr;
    if (segment.p_type == PT_DYNAMIC) image->dynamic = segment.p_vaddr;
    if (segment.p_type == PT_NOTE && !build_id[0]) read_build_id(fd, &segment, build_id);
    if (segment.p_type != DP_UNWIND_SEGMENT) continue;
    image->table = segment.p_vaddr;
    image->table_size = segment.p_filesz;
    image->table_shift = segment.p_offset - segment.p_vaddr;
  }
  dp_close(fd);
  image->bias += image->code_shift;
  image->file = dp_profile_file(DP_CODE_FILES, path, build_id);
  dp_python_look_in(image, path);
}

/* Finds the mapping at `address` in /proc/self/maps. Code that lies in no file gets an image without one, so that the
 * list need not be read again. */
static bool find_in_maps(uintptr_t address, struct dp_image *image) {
  bool found = false;
  dp_lines_open(dp_proc_path(0, "maps"));
  for (const char *line; !found && (line = dp_lines_next());) {
    uintptr_t start = (uintptr_t)dp_parse(&line, 16);
    line++;
    uintptr_t end = (uintptr_t)dp_parse(&line, 16);
    if (address - start >= end - start) continue;
    found = true;
    line += 5;
    uintptr_t offset = (uintptr_t)dp_parse(&line, 16);
    *image = (struct dp_image){.start = start, .end = end, .bias = start - offset};
    while (*line && *line != '/') line++;
    if (*line && !dp_after(line, "/dev/")) read_headers(image, line, address - start + offset);
  }
  dp_lines_close();
  return found;
}

bool dp_image_at(uintptr_t address, struct dp_image *image) {
  for (size_t i = 0; i < image_count; i++) {
    const struct dp_image *known = (struct dp_image *)images.base + i;
    if (address - known->start >= known->end - known->start) continue;
    *image = *known;
    return image->file != 0;
  }
  if (!find_in_maps(address, image)) return false;
  if (dp_region_reserve(&images, (image_count + 1) * sizeof *image))
    ((struct dp_image *)images.base)[image_count++] = *image;
  return image->file != 0;
}
