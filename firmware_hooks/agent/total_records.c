/* Writes the records of a job's total, with what the board got back as the job ended. */
#include "total.h"

#define LONGEST_FREEING_MS 400

static void write_kib(struct dp_out *out, const char *key, long kib) {
  dp_number(out, key, (uint64_t)greater(0, kib) << 10);
}

static void write_range(struct dp_out *out, struct range range) {
  write_kib(out, "least", range.least);
  write_kib(out, "likely", range.likely);
  write_kib(out, "most", range.most);
}

static void write_drivers(struct dp_out *out, const char *name, const struct moment *moment) {
  static const char sources[][9] = {"exporter", "device", "drm", "nvmap"};
  const struct outside *outside = &moment->outside;
  dp_begin(out, "drivers");
  dp_text(out, "moment", name);
  dp_number(out, "device", outside_has_had_device());
  write_kib(out, "mapped", moment->resident.of_drivers.likely);
  write_kib(out, "slab", outside->firm_slab);
  write_kib(out, "unevictable", outside->unevictable_files);
  write_kib(out, "files", outside->held.unlinked_files + outside->held.written_files);
  write_kib(out, "earlier", outside->earlier_drivers);
  dp_end(out);
  for (int i = 0; i < DRIVER_PARTS; i++) {
    const struct driver_part *part = &outside->held.drivers.parts[i];
    if (part->kib <= 0) continue;
    dp_begin(out, "driver-part");
    dp_text(out, "moment", name);
    dp_text(out, "source", sources[part->source]);
    write_kib(out, "size", part->kib);
    if (*part->name) dp_text(out, "name", part->name);
    dp_end(out);
  }
}

static void write_moment(struct dp_out *out, const char *name, const struct moment *moment) {
  static const char pools[][10] = {"ram-files", "kernel", "pinned", "huge", "held-slab"};
  const struct outside *outside = &moment->outside;
  dp_begin(out, "total");
  dp_text(out, "moment", name);
  write_range(out, moment->resident.pages);
  dp_number(out, "hooks", moment->resident.with_hooks);
  dp_number(out, "tables", moment->resident.usage.page_tables);
  write_kib(out, "beyond", moment->beyond);
  write_kib(out, "earlier", outside->earlier_doubt);
  write_kib(out, "mapped", outside->mapped_ram_files);
  write_kib(out, "threads", outside->threads);
  write_kib(out, "pipes", outside->held.pipes);
  write_kib(out, "sockets", outside->held.sockets);
  write_kib(out, "file", outside->held.largest_file);
  if (outside->held.largest_file) dp_text(out, "path", outside->held.largest_name);
  dp_end(out);
  write_drivers(out, name, moment);
  for (int pool = 0; pool <= HELD_SLAB; pool++) {
    if (outside->parts[pool].most < 4) continue;
    dp_begin(out, "share");
    dp_text(out, "moment", name);
    dp_text(out, "pool", pools[pool]);
    write_range(out, outside->parts[pool]);
    long released = watch.running ? 0 : attribution_released(pool);
    write_kib(out, "released", released > outside->parts[pool].least + outside->resolutions[pool] ? released : 0);
    dp_end(out);
  }
}

static bool is_worth_waiting(const struct moment *most) {
  const struct range *parts = most->outside.parts;
  long resolution = most->outside.resolutions[KERNEL];
  return most_outside(most) > most->total.least - most->resident.pages.least + resolution + MIB / 2 ||
         (parts[HELD_SLAB].most > 512 && parts[KERNEL].most > 2 * MIB);
}

/* Waits until the kernel has stopped freeing what the job held. */
static void await_freeing(void) {
  long before = 0;
  for (int waited_ms = 0; waited_ms < LONGEST_FREEING_MS; waited_ms += 40) {
    wait_readable(NULL, 0, 40);
    attribution_update();
    long released = attribution_released(KERNEL) + attribution_released(HELD_SLAB) + attribution_released(RAM_FILES);
    if (waited_ms && released < before + 256) return;
    before = released;
  }
}

void total_write(struct dp_out *out, const struct moment *least, const struct moment *likely,
                 const struct moment *most, struct range cma_peak) {
  if (!watch.running && is_worth_waiting(most)) await_freeing();
  write_moment(out, "least", least);
  write_moment(out, "likely", likely);
  write_moment(out, "most", most);
  dp_begin(out, "cma");
  write_range(out, cma_peak);
  dp_end(out);
}
