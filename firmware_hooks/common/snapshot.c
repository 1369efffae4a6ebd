#include "../arch/kernel_stat.h"

#include "snapshot.h"

#include <elf.h>

#include "folders.h"
#include "heap_dump.h"
#include "smaps.h"

#define LEAST_KEPT_BYTES (4u << 20)
#define LEAST_LOSS_BYTES (256u << 10)

typedef DP_ELF(Ehdr) elf_header;
typedef DP_ELF(Phdr) elf_segment;

/* The state of writing one snapshot's mappings. `total` is the RSS so far. */
struct writer {
  const struct dp_peak *peak;
  struct dp_out *out;
  int pagemap, memory;
  uint64_t total;
};

/* Returns the letter for an entry of pagemap. n: absent; a, z: anonymous, exclusive or not; f, s: from a file,
 * exclusive or not. */
static char page_state(uint64_t entry) {
  if (!(entry >> DP_PAGE_PRESENT)) return 'n';
  return "zasf"[(entry >> DP_PAGE_OF_FILE & 1) * 2 + (entry >> DP_PAGE_EXCLUSIVE & 1)];
}

static void put_run(struct dp_out *out, uint64_t count, char state) {
  char digits[24], letter[2] = {state, 0};
  dp_more(out, dp_format(digits, count, 10));
  dp_more(out, letter);
}

static void write_address(struct dp_out *out, const char *type, uint64_t address) {
  dp_begin(out, type);
  dp_address(out, "at", address);
  dp_end(out);
}

/* Returns whether an entry of pagemap is a guard of MADV_GUARD_INSTALL. Linux 6.13 and 6.14 show it as a page in swap. */
static bool is_guard(uint64_t entry, const struct dp_mapping *mapping) {
  enum { IS_GUARD = 58, IS_SWAPPED = 62 };
  return entry >> IS_GUARD & 1 || (entry >> IS_SWAPPED & 1 && !mapping->field[DP_SWAP]);
}

/* Writes a mapping's `pages` records and its first guard, and returns whether its first page is resident. */
static bool write_pages(const struct dp_mapping *mapping, struct dp_out *out, int pagemap, size_t page_size) {
  static uint64_t entries[256];
  uint64_t page = mapping->start / page_size, end = mapping->end / page_size, run = 0, guard = 0;
  char state = 0;
  bool first_resident = false;
  int runs = 0;
  /* Sanitizers and language runtimes reserve terabytes; walking those would take minutes. Many threads' stacks can be
   * one such mapping too, which its first pages tell. */
  bool is_too_large = mapping->end - mapping->start > 64 * mapping->field[DP_RSS] + ((uint64_t)4 << 30);
  while (page < end) {
    long got = dp_read_at(pagemap, entries, dp_min(256, (size_t)(end - page)) * 8, page * 8);
    if (got < 8) break;
    for (long i = 0; i < got / 8 && !guard; i++)
      if (is_guard(entries[i], mapping)) guard = (page + (uint64_t)i) * page_size;
    if (is_too_large) break;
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
  if (guard) write_address(out, "guard-page", guard);
  return first_resident;
}

/* Writes the load address and extent of an ELF image: its .bss is an unnamed mapping in smaps. */
static void write_image(const struct dp_mapping *mapping, struct dp_out *out, int memory, size_t page_size) {
  elf_header header;
  elf_segment segment;
  uint64_t low = UINT64_MAX, high = 0;
  if (dp_read_at(memory, &header, sizeof header, mapping->start) != sizeof header) return;
  if (!dp_after((const char *)header.e_ident, ELFMAG)) return;
  if (header.e_phoff + header.e_phnum * sizeof segment > page_size) return;
  for (unsigned i = 0; i < header.e_phnum; i++) {
    uint64_t at = mapping->start + header.e_phoff + i * sizeof segment;
    if (dp_read_at(memory, &segment, sizeof segment, at) != sizeof segment) return;
    if (segment.p_type != PT_LOAD) continue;
    if (segment.p_vaddr < low) low = segment.p_vaddr & ~(uint64_t)(page_size - 1);
    if (segment.p_vaddr + segment.p_memsz > high) high = segment.p_vaddr + segment.p_memsz;
  }
  if (!high) return;
  dp_begin(out, "image");
  dp_address(out, "start", mapping->start);
  dp_address(out, "end", mapping->start + high - low);
  dp_address(out, "bias", mapping->start - low);
  dp_text(out, "path", mapping->path);
  dp_end(out);
}

/* Returns whether a path in /dev is that of an ordinary file or a disk, whose pages are the page cache's. */
static bool is_cached_file_in_dev(const char *path) {
  kernel_status status;
  return dp_after(path, "/dev/") && !DP_SYS(newfstatat, AT_FDCWD, path, &status, 0) &&
         !dp_is_character_device(status.st_mode);
}

static void write_mapping(const struct dp_mapping *mapping, void *context) {
  struct writer *writer = context;
  const struct dp_peak *peak = writer->peak;
  struct dp_out *out = writer->out;
  writer->total += mapping->field[DP_RSS];
  uint64_t shared = mapping->field[DP_SHARED_CLEAN] + mapping->field[DP_SHARED_DIRTY];
  dp_begin(out, "map");
  dp_address(out, "start", mapping->start);
  dp_number(out, "size", mapping->end - mapping->start);
  dp_text(out, "mode", mapping->permissions);
  dp_number(out, "rss", mapping->field[DP_RSS]);
  if (mapping->field[DP_ANONYMOUS]) dp_number(out, "anon", mapping->field[DP_ANONYMOUS]);
  if (shared) dp_number(out, "shared", shared);
  if (mapping->field[DP_HUGE]) dp_number(out, "huge", mapping->field[DP_HUGE]);
  if (mapping->field[DP_SWAP]) dp_number(out, "swap", mapping->field[DP_SWAP]);
  if (mapping->device) dp_number(out, "device", 1);
  if (mapping->has_inserted_pages) dp_number(out, "inserted", 1);
  if (is_cached_file_in_dev(mapping->path)) dp_number(out, "cached", 1);
  if (mapping->path[0]) dp_text(out, "path", mapping->path);
  dp_end(out);
  if (peak->profile)
    dp_heap_dump_add_mapping(mapping->start, mapping->end, mapping->field[DP_RSS] + mapping->field[DP_SWAP]);
  if (!mapping->field[DP_RSS] || mapping->device) return;
  /* Reading an absent page would make it resident. */
  bool readable = writer->pagemap < 0 || write_pages(mapping, out, writer->pagemap, peak->page_size);
  if (readable && !mapping->offset && mapping->path[0] == '/' && mapping->permissions[3] == 'p')
    write_image(mapping, out, writer->memory, peak->page_size);
}

/* Returns the stack pointer of a thread that is waiting, or 0. It is the last word but one of the file. */
static uint64_t stack_pointer_of(long thread) {
  uint64_t last = 0, before = 0;
  dp_lines_open(dp_proc_path(thread, "syscall"));
  for (const char *line; (line = dp_lines_next());) {
    while (*line) {
      if (*line++ != 'x') continue;
      before = last;
      last = dp_parse(&line, 16);
    }
  }
  return before;
}

/* Writes an address in a thread's stack. glibc keeps the thread's list of robust locks at the top of it, and tells the
 * kernel where. The first thread's list lies elsewhere, and its stack has a name. */
static void write_thread(long thread, void *context) {
  const struct writer *writer = context;
  uintptr_t list = 0, size;
  if (thread == (writer->peak->pid ? writer->peak->pid : DP_SYS(getpid, 0))) return;
  DP_SYS(get_robust_list, thread, &list, &size);
  uint64_t address = list ? list : stack_pointer_of(thread);
  if (address) write_address(writer->out, "thread", address);
}

/* Returns whether a process still has about `total` bytes. One that is read from outside may be dying, and have lost
 * mappings or pages meanwhile. */
static bool has_kept_its_memory(long pid, uint64_t total) {
  struct dp_memory after;
  return dp_read_memory(pid, &after) && after.rss + (total >> 4) >= total;
}

/* Writes all the records but the last. Returns the RSS that they add up to, or 0 if they cannot be believed. */
static uint64_t write_process(const struct dp_peak *peak, struct dp_out *out) {
  struct writer writer = {peak, out, 0, 0, 0};
  writer.pagemap = dp_open(dp_proc_path(peak->pid, "pagemap"), O_RDONLY);
  writer.memory = dp_open(dp_proc_path(peak->pid, "mem"), O_RDONLY);
  dp_each_mapping(peak->pid, write_mapping, &writer);
  /* Without smaps there is nothing to explain, and going through the heap would only hold the program up. */
  bool valid = writer.total != 0;
  if (valid && peak->profile) dp_each_numbered_entry(dp_proc_path(peak->pid, "task"), write_thread, &writer);
  if (valid && peak->freeze) {
    peak->freeze(true);
    dp_heap_dump_write(peak->profile, DP_THIS_PROCESS, peak->page_size, out);
    peak->freeze(false);
  } else if (valid) {
    if (peak->profile) valid = dp_heap_dump_write(peak->profile, writer.memory, peak->page_size, out);
    valid = valid && has_kept_its_memory(peak->pid, writer.total);
  }
  dp_close(writer.pagemap);
  dp_close(writer.memory);
  return valid ? writer.total : 0;
}

/* Writes a draft and renames it, which keeps the last good snapshot through a crash. */
bool dp_peak_save(struct dp_peak *peak) {
  static struct dp_out out;
  static char draft[DP_PATH_MAX + 8];
  draft[0] = 0;
  dp_append(draft, sizeof draft, peak->path);
  dp_append(draft, sizeof draft, ".new");
  out.fd = dp_open(draft, O_WRONLY | O_CREAT | O_TRUNC);
  if (out.fd < 0) return false;
  out.failed = false;
  uint64_t total = write_process(peak, &out);
  dp_begin(&out, "snapshot");
  dp_number(&out, "rss", total);
  dp_number(&out, "page", peak->page_size);
  dp_number(&out, "table", peak->slot->overhead.total);
  dp_number(&out, "profile", peak->slot->overhead.shared);
  dp_end(&out);
  dp_flush(&out);
  dp_close(out.fd);
  if (out.failed || total <= peak->best || DP_SYS(renameat, AT_FDCWD, draft, AT_FDCWD, peak->path)) {
    DP_SYS(unlinkat, AT_FDCWD, draft, 0);
    return false;
  }
  peak->best = total;
  if (peak->profile && total > peak->profile->snapshot_rss) {
    peak->profile->snapshot_rss = total;
    peak->profile->snapshot_heap = dp_profile_total(peak->profile, DP_HEAP_NOW);
  }
  return true;
}

void dp_snapshot_path(char path[DP_PATH_MAX], const char *stem, long pid, const char *suffix) {
  char digits[24];
  if (path != stem) path[0] = 0, dp_append(path, DP_PATH_MAX, stem);
  if (pid) dp_append(path, DP_PATH_MAX, "-");
  if (pid) dp_append(path, DP_PATH_MAX, dp_format(digits, (uint64_t)pid, 10));
  dp_append(path, DP_PATH_MAX, suffix);
}

bool dp_keeps_freed_memory(struct dp_profile *profile, const struct dp_memory *memory) {
  uint64_t live = dp_profile_total(profile, DP_HEAP_NOW) + LEAST_KEPT_BYTES;
  return profile->peak > live && memory->anonymous > live;
}

bool dp_snapshot_would_tell_less(struct dp_profile *profile, uint64_t rss) {
  if (!profile || !profile->has_python || rss > profile->snapshot_rss + profile->snapshot_rss / 16) return false;
  uint64_t gain = rss > profile->snapshot_rss ? rss - profile->snapshot_rss : 0;
  return dp_profile_total(profile, DP_HEAP_NOW) + 2 * gain + LEAST_LOSS_BYTES < profile->snapshot_heap;
}

void dp_peak_update(struct dp_peak *peak, const struct dp_memory *memory) {
  dp_usage_update(&peak->slot->peaks, memory, peak->slot->overhead);
  if (memory->rss <= peak->best) return;
  bool is_wanted = peak->path[0] && memory->rss >= peak->least;
  if (is_wanted && !dp_snapshot_would_tell_less(peak->profile, memory->rss) && dp_peak_save(peak))
    peak->slot->snapshot_rss = peak->best;
  else
    peak->best = memory->rss;
}

/* Returns whether a rough figure may be a new peak. The kernel's running count can lag by 64 pages for each thread or
 * core. Once exact readings are `costly`, only growth of 1/128 earns another. */
static bool may_be_new_peak(const struct dp_peak *peak, uint64_t rough, uint64_t best, bool costly) {
  if (costly) return rough > best + (best >> 7);
  return rough + 256 * (uint64_t)peak->page_size + (best >> 6) >= best;
}

static void note_reading(struct dp_peak *peak, const struct dp_memory *memory) {
  dp_usage_update(&peak->slot->peaks, memory, peak->slot->overhead);
  if (memory->rss > peak->highest) peak->highest = memory->rss;
}

/* Returns whether a snapshot can wait, in a program with hooks and without Python. */
static bool can_put_off(const struct dp_peak *peak, enum dp_release release, uint64_t rss) {
  if (!peak->profile || peak->profile->has_python) return false;
  return release == DP_SLIGHT_RELEASE || rss < peak->best + peak->best / 128;
}

void dp_peak_check(struct dp_peak *peak, enum dp_release release) {
  const struct dp_process_slot *slot = peak->slot;
  const struct dp_usage *peaks = &slot->peaks;
  struct dp_memory now;
  uint64_t begun = dp_now_ns();
  if (!peak->started_ns) peak->started_ns = begun;
  if (!dp_read_status(peak->pid, &now)) return;
  bool is_exact = dp_is_status_exact();
  if (is_exact) note_reading(peak, &now);
  uint64_t allowed_ns = 100000000 + (begun - peak->started_ns) / 10;
  bool has_taken_long = 8 * peak->spent_ns > allowed_ns;
  bool costly = release >= DP_SLIGHT_RELEASE ? peak->spent_ns > allowed_ns : has_taken_long;
  bool is_minor = release == DP_MINOR_RELEASE, is_put_off = has_taken_long && can_put_off(peak, release, now.rss);
  if (release == DP_MAJOR_RELEASE && costly) is_minor = now.rss < slot->snapshot_rss + slot->snapshot_rss / 32;
  uint64_t best = is_put_off && peak->highest > peak->best ? peak->highest : peak->best;
  if ((is_minor || !may_be_new_peak(peak, now.rss, best, costly)) &&
      !may_be_new_peak(peak, now.rss + now.swap, peaks->rss + peaks->swap + slot->overhead.total, costly) &&
      !may_be_new_peak(peak, now.anonymous + now.swap, peaks->anonymous + slot->overhead.total - slot->overhead.shared,
                       costly))
    return;
  if (!is_exact) dp_refine_from_smaps(peak->pid, &now);
  if (is_minor || is_put_off)
    note_reading(peak, &now);
  else
    dp_peak_update(peak, &now);
  peak->spent_ns += dp_now_ns() - begun;
}
