/* Sums up the live blocks for the host: by mapping for the ledger, and by allocation site. */
#include "hooks.h"

#define SITE_SLOTS_AT_FIRST 128
/* The leak test has a site for each stack. */
#define MOST_SITES (dp_session.repeating ? 2000u : 200u)
#define UNTAGGED_NOTICED_FROM 1024

struct mapping {
  uintptr_t start, end;
  size_t small_bytes, blocks;
};
static struct dp_region mappings;
static size_t mapping_count;

struct site {
  uintptr_t address;
  size_t bytes, blocks;
  unsigned via;
};
static struct dp_region sites;
static size_t site_slots, site_count;

void dp_census_mapping(uintptr_t start, uintptr_t end) {
  if (!dp_region_reserve(&mappings, (mapping_count + 1) * sizeof(struct mapping))) return;
  ((struct mapping *)mappings.base)[mapping_count++] = (struct mapping){start, end, 0, 0};
}

static struct mapping *mapping_at(uintptr_t address) {
  struct mapping *list = mappings.base;
  for (size_t low = 0, high = mapping_count; low < high;) {
    size_t middle = (low + high) / 2;
    if (address < list[middle].start)
      high = middle;
    else if (address >= list[middle].end)
      low = middle + 1;
    else
      return &list[middle];
  }
  return NULL;
}

static void list_block(const struct dp_block *block, void *context) {
  struct dp_out *out = context;
  /* A block smaller than a page is resident: the allocator has written to both ends of it. */
  bool small = block->size + 32 < dp_session.peak.page_size && !(block->flags & DP_TAGGED);
  struct mapping *mapping = mapping_at(block->address);
  if (small && mapping) {
    mapping->small_bytes += block->size;
    mapping->blocks++;
  } else if (!small) {
    dp_begin(out, "block");
    dp_address(out, "at", block->address);
    dp_number(out, "bytes", block->size);
    if (block->flags & DP_TAGGED) dp_number(out, "tagged", 1);
    dp_end(out);
  }
}

static void census_sites_at_peak(struct dp_out *out);

void dp_census_peak(struct dp_out *out) {
  dp_blocks_visit(list_block, out);
  for (size_t i = 0; i < mapping_count; i++) {
    const struct mapping *mapping = (struct mapping *)mappings.base + i;
    if (!mapping->blocks) continue;
    dp_begin(out, "small");
    dp_address(out, "map", mapping->start);
    dp_number(out, "bytes", mapping->small_bytes);
    dp_end(out);
  }
  mapping_count = 0;
  census_sites_at_peak(out);
  dp_mappings_write(out);
  dp_mappings_write_code(out);
  dp_regions_write(out);
  dp_begin(out, "moment");
  dp_text(out, "phase", dp_phase_name(dp_session.phase));
  dp_end(out);
}

static void count_site(const struct dp_block *block, void *unused) {
  (void)unused;
  struct site *slots = sites.base;
  if (site_count > site_slots / 4 * 3) return;
  size_t i = (block->site * 2654435761u >> 8) & (site_slots - 1);
  while (slots[i].blocks && slots[i].address != block->site) i = (i + 1) & (site_slots - 1);
  site_count += !slots[i].blocks++;
  slots[i].address = block->site;
  slots[i].bytes += block->size;
  slots[i].via = block->flags & DP_VIA_MASK;
}

/* Returns the bytes of all live blocks. */
static size_t count_sites(void) {
  if (!site_slots) site_slots = SITE_SLOTS_AT_FIRST;
  for (;; site_slots *= 2) {
    site_count = 0;
    if (!dp_region_reserve(&sites, site_slots * sizeof(struct site))) return 0;
    for (size_t i = 0; i < site_slots; i++) ((struct site *)sites.base)[i] = (struct site){0, 0, 0, 0};
    dp_blocks_visit(count_site, NULL);
    if (site_count <= site_slots / 4 * 3) break;
  }
  size_t total = 0;
  for (size_t i = 0; i < site_slots; i++) total += ((struct site *)sites.base)[i].bytes;
  return total;
}

static void write_site(struct dp_out *out, const char *moment, const struct site *site) {
  dp_begin(out, "site");
  dp_text(out, "moment", moment);
  dp_address(out, "caller", site->address);
  dp_number(out, "bytes", site->bytes);
  dp_number(out, "blocks", site->blocks);
  dp_number(out, "new", site->via != DP_MALLOC);
  dp_end(out);
}

/* The sites of the fullest heap that any snapshot has seen. The last may stand for all the rest. */
static struct {
  size_t total, count;
  struct site sites[32];
} fullest;

static void remember_site(const struct site *site) {
  const size_t room = sizeof fullest.sites / sizeof *fullest.sites;
  if (fullest.count < room) {
    fullest.sites[fullest.count++] = *site;
    return;
  }
  struct site *rest = &fullest.sites[room - 1];
  *rest = (struct site){0, rest->bytes + site->bytes, rest->blocks + site->blocks, DP_MALLOC};
}

/* The largest first; whatever is left goes out as one site at address 0. */
static void write_sites(struct dp_out *out, const char *moment, bool remember) {
  struct site *slots = sites.base;
  for (size_t written = 0; written < site_count && written <= MOST_SITES; written++) {
    struct site *largest = NULL, rest = {0, 0, 0, 0};
    for (size_t i = 0; i < site_slots; i++) {
      if (!slots[i].blocks) continue;
      if (!largest || slots[i].bytes > largest->bytes) largest = &slots[i];
      rest.bytes += slots[i].bytes;
      rest.blocks += slots[i].blocks;
    }
    if (written == MOST_SITES) largest = &rest;
    write_site(out, moment, largest);
    if (remember) remember_site(largest);
    largest->blocks = 0;
  }
}

void dp_census_sites(struct dp_out *out, const char *moment) {
  count_sites();
  write_sites(out, moment, false);
}

/* The allocator keeps freed memory, so RSS often creeps to its peak after the heap has had its own. */
static void census_sites_at_peak(struct dp_out *out) {
  size_t total = count_sites();
  bool is_fullest = total >= fullest.total;
  if (is_fullest) {
    fullest.total = total;
    fullest.count = 0;
  }
  write_sites(out, "peak", is_fullest);
  for (size_t i = 0; !is_fullest && i < fullest.count; i++) write_site(out, "heap", &fullest.sites[i]);
}

static void list_untagged(const struct dp_block *block, void *context) {
  struct dp_out *out = context;
  bool set_up = block->phase != DP_PHASE_MAIN && block->phase <= DP_PHASE_INIT;
  bool array = (block->flags & DP_VIA_MASK) == DP_NEW_ARRAY;
  if (!set_up || (block->flags & DP_TAGGED) || (!array && block->size < UNTAGGED_NOTICED_FROM)) return;
  dp_begin(out, "untagged");
  dp_text(out, "phase", dp_phase_name(block->phase));
  dp_number(out, "bytes", block->size);
  dp_address(out, "at", block->address);
  dp_address(out, "caller", block->site);
  dp_number(out, "new", (block->flags & DP_VIA_MASK) != DP_MALLOC);
  dp_end(out);
}

void dp_census_untagged(struct dp_out *out) {
  dp_blocks_visit(list_untagged, out);
  dp_mappings_write_code(out);
}
