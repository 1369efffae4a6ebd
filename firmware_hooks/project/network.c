/* The debug-info string, the announcement and the other calls of network.h. Linked into projects only. */
#include "devprof/network.h"

#include "../hooks/hooks.h"

#define IMPORTED __attribute__((visibility("default")))
int snprintf(char *to, size_t size, const char *format, ...) IMPORTED;
int omp_get_max_threads(void) IMPORTED __attribute__((weak));
void devprof_v1_layer(const char *name) IMPORTED;

/* Buffers made before init(): their expressions have been evaluated by the time that it is described. */
struct early_buffer {
  struct dp_tag tag;
  unsigned phase;
};
static struct dp_region early;
static size_t early_count;

static struct {
  struct dp_out out;
  uint64_t total, buffers, layers;
} info;

void devprof_net_tag(const char *name, const char *kind, const char *type, const char *site, size_t bytes) {
  struct dp_tag tag = {name, kind, type, site, bytes};
  if (!dp_enter()) return;
  unsigned phase = dp_session.phase;
  bool persistent = (phase == DP_PHASE_STATIC || phase == DP_PHASE_CONSTRUCT) && !dp_same(kind, "temporary");
  if (persistent && !dp_session.in_leak_test &&
      dp_region_reserve(&early, (early_count + 1) * sizeof(struct early_buffer)))
    ((struct early_buffer *)early.base)[early_count++] = (struct early_buffer){tag, phase};
  dp_leave();
  dp_thread.tag = tag;
}

int devprof_net_phase(int phase) {
  if (!dp_enter()) return DP_PHASE_MAIN;
  int previous = dp_session.phase;
  dp_thread.tag.name = NULL;
  dp_watch_faults();
  dp_switch_phase((unsigned)phase);
  dp_leave();
  return previous;
}

void devprof_net_defer(int defer) {
  if (!dp_enter()) return;
  dp_defer_rss(defer);
  dp_leave();
}

void devprof_net_layer(const char *name) { devprof_v1_layer(name); }

static void write_buffer(const struct dp_tag *tag, unsigned phase) {
  dp_begin(&info.out, "buffer");
  dp_text(&info.out, "name", tag->name);
  dp_text(&info.out, "kind", tag->kind);
  dp_text(&info.out, "phase", dp_phase_name(phase));
  dp_text(&info.out, "type", tag->type);
  dp_number(&info.out, "bytes", tag->bytes);
  dp_text(&info.out, "site", tag->site);
  dp_end(&info.out);
  info.total += tag->bytes;
  info.buffers++;
}

int devprof_net_info_begin(devprof_sink sink, void *context) {
  static bool printed;
  if (!sink) {
    if (printed || dp_session.state != DP_ACTIVE) return 0;
    printed = true;
  }
  info.out.sink = sink;
  info.out.context = context;
  info.out.fd = 1;
  info.total = info.buffers = info.layers = 0;
  dp_begin(&info.out, "debug-info");
  dp_number(&info.out, "version", 1);
  if (omp_get_max_threads) dp_number(&info.out, "threads", (uint64_t)omp_get_max_threads());
  dp_end(&info.out);
  for (size_t i = 0; i < early_count; i++) {
    const struct early_buffer *buffer = (struct early_buffer *)early.base + i;
    write_buffer(&buffer->tag, buffer->phase);
  }
  return 1;
}

void devprof_net_info_buffer(const char *name, const char *kind, const char *type, const char *site, size_t bytes) {
  write_buffer(&(struct dp_tag){name, kind, type, site, bytes}, DP_PHASE_INIT);
}

void devprof_net_info_layer(const char *name, const char *type, size_t bytes, const char *buffer, int owns) {
  dp_begin(&info.out, "layer");
  dp_text(&info.out, "name", name);
  dp_text(&info.out, "type", type);
  dp_number(&info.out, "bytes", bytes);
  dp_text(&info.out, owns ? "owns" : "reuses", buffer);
  dp_end(&info.out);
  info.layers++;
}

void devprof_net_info_end(int announce) {
  dp_begin(&info.out, "debug-info-end");
  dp_number(&info.out, "buffers", info.buffers);
  dp_number(&info.out, "layers", info.layers);
  dp_number(&info.out, "bytes", info.total);
  dp_number(&info.out, "announces", announce != 0);
  dp_end(&info.out);
  dp_flush(&info.out);
  if (announce && !info.out.sink) {
    char line[96];
    snprintf(line, sizeof line, "This network will try to allocate %g MB on the heap\n", (double)info.total / 1048576);
    dp_write_all(1, line, dp_length(line));
  }
}

int devprof_net_unchecked(void) { return dp_getenv("DEVPROF_UNCHECKED=")[0] == '1'; }
