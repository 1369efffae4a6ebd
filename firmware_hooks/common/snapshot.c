#include "snapshot.h"

#include <elf.h>

#if __SIZEOF_POINTER__ == 8
typedef Elf64_Ehdr elf_header;
typedef Elf64_Phdr elf_segment;
#else
typedef Elf32_Ehdr elf_header;
typedef Elf32_Phdr elf_segment;
#endif

enum { RSS, ANONYMOUS, SHARED_CLEAN, SHARED_DIRTY, HUGE_PAGES, SWAP, FIELDS };
static const char field_names[FIELDS][16] = {
    "Rss:", "Anonymous:", "Shared_Clean:", "Shared_Dirty:", "AnonHugePages:", "Swap:"};

static struct {
  uint64_t start, end, offset, field[FIELDS];
  bool device;
  char permissions[5];
  char path[DP_PATH_MAX];
} mapping;

static void parse_heading(const char *line) {
  mapping.start = dp_parse(&line, 16);
  line++;
  mapping.end = dp_parse(&line, 16);
  dp_copy(mapping.permissions, line + 1, 4);
  line += 5;
  mapping.offset = dp_parse(&line, 16);
  for (int skipped = 0; skipped < 2; skipped++) { /* the device and the inode */
    while (*line == ' ') line++;
    while (*line && *line != ' ') line++;
  }
  while (*line == ' ') line++;
  mapping.path[0] = 0;
  dp_append(mapping.path, sizeof mapping.path, line);
  for (int i = 0; i < FIELDS; i++) mapping.field[i] = 0;
  mapping.device = false;
}

static void parse_field(const char *line) {
  const char *rest;
  for (int i = 0; i < FIELDS; i++)
    if ((rest = dp_after(line, field_names[i]))) mapping.field[i] = dp_parse(&rest, 10) * 1024;
  if ((rest = dp_after(line, "VmFlags:")))
    for (; *rest; rest++) mapping.device |= dp_after(rest, " pf") || dp_after(rest, " io");
}

/* n: absent; a, z: anonymous, exclusive or not; f, s: from a file, exclusive or not. */
static char page_state(uint64_t entry) {
  if (!(entry >> 63)) return 'n';
  return "zasf"[(entry >> 61 & 1) * 2 + (entry >> 56 & 1)];
}

static void put_run(struct dp_out *out, uint64_t count, char state) {
  char digits[24], letter[2] = {state, 0};
  dp_more(out, dp_format(digits, count, 10));
  dp_more(out, letter);
}

/* Returns whether the first page is resident. */
static bool write_pages(struct dp_out *out, int pagemap, size_t page_size) {
  static uint64_t entries[256];
  uint64_t page = mapping.start / page_size, end = mapping.end / page_size, run = 0;
  char state = 0;
  bool first_resident = false;
  int runs = 0;
  /* Sanitizers and language runtimes reserve terabytes; walking those would take minutes. */
  if (mapping.end - mapping.start > 64 * mapping.field[RSS] + ((uint64_t)4 << 30)) return false;
  while (page < end) {
    long got = dp_read_at(pagemap, entries, dp_min(256, (size_t)(end - page)) * 8, page * 8);
    if (got < 8) break;
    for (long i = 0; i < got / 8; i++, page++) {
      char next = page_state(entries[i]);
      if (!state) first_resident = next != 'n';
      if (next != state && run) {
        put_run(out, run, state);
        run = 0;
        if (++runs % 64 == 0) dp_end(out);
      }
      if (!run && runs % 64 == 0) {
        dp_begin(out, "pages");
        dp_text(out, "runs", "");
      }
      state = next;
      run++;
    }
  }
  if (run) {
    put_run(out, run, state);
    dp_end(out);
  }
  return first_resident;
}

/* The load address and extent of an ELF image: its .bss is an unnamed mapping in smaps. */
static void write_image(struct dp_out *out, int memory, size_t page_size) {
  elf_header header;
  elf_segment segment;
  uint64_t low = UINT64_MAX, high = 0;
  if (dp_read_at(memory, &header, sizeof header, mapping.start) != sizeof header) return;
  if (!dp_after((const char *)header.e_ident, ELFMAG)) return;
  if (header.e_phoff + header.e_phnum * sizeof segment > page_size) return;
  for (unsigned i = 0; i < header.e_phnum; i++) {
    uint64_t at = mapping.start + header.e_phoff + i * sizeof segment;
    if (dp_read_at(memory, &segment, sizeof segment, at) != sizeof segment) return;
    if (segment.p_type != PT_LOAD) continue;
    if (segment.p_vaddr < low) low = segment.p_vaddr & ~(uint64_t)(page_size - 1);
    if (segment.p_vaddr + segment.p_memsz > high) high = segment.p_vaddr + segment.p_memsz;
  }
  if (!high) return;
  dp_begin(out, "image");
  dp_address(out, "start", mapping.start);
  dp_address(out, "end", mapping.start + high - low);
  dp_address(out, "bias", mapping.start - low);
  dp_text(out, "path", mapping.path);
  dp_end(out);
}

static void write_mapping(const struct dp_peak *peak, struct dp_out *out, int pagemap, int memory) {
  uint64_t shared = mapping.field[SHARED_CLEAN] + mapping.field[SHARED_DIRTY];
  dp_begin(out, "map");
  dp_address(out, "start", mapping.start);
  dp_number(out, "size", mapping.end - mapping.start);
  dp_text(out, "mode", mapping.permissions);
  dp_number(out, "rss", mapping.field[RSS]);
  if (mapping.field[ANONYMOUS]) dp_number(out, "anon", mapping.field[ANONYMOUS]);
  if (shared) dp_number(out, "shared", shared);
  if (mapping.field[HUGE_PAGES]) dp_number(out, "huge", mapping.field[HUGE_PAGES]);
  if (mapping.field[SWAP]) dp_number(out, "swap", mapping.field[SWAP]);
  if (mapping.device) dp_number(out, "device", 1);
  if (mapping.path[0]) dp_text(out, "path", mapping.path);
  dp_end(out);
  if (peak->on_mapping) peak->on_mapping((uintptr_t)mapping.start, (uintptr_t)mapping.end);
  if (!mapping.field[RSS] || mapping.device) return;
  /* Reading an absent page would make it resident. */
  bool readable = pagemap < 0 || write_pages(out, pagemap, peak->page_size);
  if (readable && !mapping.offset && mapping.path[0] == '/' && mapping.permissions[3] == 'p')
    write_image(out, memory, peak->page_size);
}

uint64_t dp_write_mappings(const struct dp_peak *peak, struct dp_out *out) {
  int pagemap = dp_open(dp_proc_path(peak->pid, "pagemap"), O_RDONLY);
  int memory = dp_open(dp_proc_path(peak->pid, "mem"), O_RDONLY);
  uint64_t total = 0;
  bool pending = false;
  dp_lines_open(dp_proc_path(peak->pid, "smaps"));
  for (;;) {
    const char *line = dp_lines_next();
    if (line && *line >= 'A' && *line <= 'Z') {
      parse_field(line);
      continue;
    }
    if (pending) {
      total += mapping.field[RSS];
      write_mapping(peak, out, pagemap, memory);
    }
    if (!line) break;
    parse_heading(line);
    pending = true;
  }
  dp_close(pagemap);
  dp_close(memory);
  return total;
}

/* Returns the RSS that was saved, or 0. A rename keeps the last good one through a crash. */
static uint64_t save_snapshot(const struct dp_peak *peak) {
  static struct dp_out out;
  static char draft[DP_PATH_MAX + 8];
  draft[0] = 0;
  dp_append(draft, sizeof draft, peak->path);
  dp_append(draft, sizeof draft, ".new");
  out.fd = dp_open(draft, O_WRONLY | O_CREAT | O_TRUNC);
  if (out.fd < 0) return 0;
  out.failed = false;
  uint64_t total = dp_write_mappings(peak, &out);
  if (peak->on_done) peak->on_done(&out);
  dp_begin(&out, "snapshot");
  dp_number(&out, "rss", total);
  dp_number(&out, "page", peak->page_size);
  dp_end(&out);
  dp_flush(&out);
  dp_close(out.fd);
  if (out.failed || total <= peak->best) {
    DP_SYS(unlinkat, AT_FDCWD, draft, 0);
    return 0;
  }
  return DP_SYS(renameat, AT_FDCWD, draft, AT_FDCWD, peak->path) ? 0 : total;
}

void dp_peak_offer(struct dp_peak *peak, uint64_t rss) {
  if (rss <= peak->best) return;
  uint64_t saved = peak->path[0] ? save_snapshot(peak) : 0;
  peak->best = saved ? saved : rss;
}

void dp_peak_check(struct dp_peak *peak) {
  /* The kernel's running count is cheap, but can lag by 64 pages for each thread or core. */
  const uint64_t lag = 256 * (uint64_t)peak->page_size;
  uint64_t begun = dp_now_ns(), rough = 0;
  if (!peak->started_ns) peak->started_ns = begun;
  dp_lines_open(dp_proc_path(peak->pid, "statm"));
  for (const char *line; (line = dp_lines_next());) {
    dp_parse(&line, 10);
    rough = dp_parse(&line, 10) * peak->page_size;
  }
  if (rough + lag + (peak->best >> 6) < peak->best) return;
  /* Once exact readings have taken a tenth of the time, only growth of 1/128 earns another. */
  bool costly = peak->spent_ns > 100000000 + (begun - peak->started_ns) / 10;
  if (costly && rough <= peak->best + (peak->best >> 7)) return;
  struct dp_rss rss;
  if (dp_read_rss(peak->pid, &rss)) dp_peak_offer(peak, rss.total);
  peak->spent_ns += dp_now_ns() - begun;
}
