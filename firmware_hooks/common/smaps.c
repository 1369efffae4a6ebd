#include "smaps.h"

static const char field_names[DP_FIELDS][16] = {"Rss:",          "Pss:",           "Anonymous:", "Shared_Clean:",
                                                "Shared_Dirty:", "AnonHugePages:", "Swap:",      "SwapPss:"};

static struct dp_mapping mapping;

static void parse_heading(const char *line) {
  mapping.start = dp_parse(&line, 16);
  line++;
  mapping.end = dp_parse(&line, 16);
  dp_copy(mapping.permissions, line + 1, 4);
  line += 5;
  mapping.offset = dp_parse(&line, 16);
  uint64_t major = dp_parse(&line, 16);
  line++;
  uint64_t minor = dp_parse(&line, 16);
  mapping.file = dp_file_id(major, minor, dp_parse(&line, 10));
  while (*line == ' ') line++;
  mapping.path[0] = 0;
  dp_append(mapping.path, sizeof mapping.path, line);
  for (int i = 0; i < DP_FIELDS; i++) mapping.field[i] = 0;
  mapping.device = mapping.has_inserted_pages = mapping.has_swap_pss = false;
}

static void parse_field(const char *line) {
  const char *rest;
  for (int i = 0; i < DP_FIELDS; i++) {
    if (*line != *field_names[i] || !(rest = dp_after(line, field_names[i]))) continue;
    mapping.field[i] = dp_parse(&rest, 10) * 1024;
    mapping.has_swap_pss |= i == DP_SWAP_PSS;
  }
  for (rest = dp_after(line, "VmFlags:"); rest && *rest; rest++) {
    mapping.device |= dp_after(rest, " pf") || dp_after(rest, " io");
    mapping.has_inserted_pages |= dp_after(rest, " mm") != NULL;
  }
}

bool dp_each_mapping_in(const char *path, void (*visit)(const struct dp_mapping *, void *), void *context) {
  dp_lines_open(path);
  for (bool pending = false;;) {
    const char *line = dp_lines_next();
    if (line && *line >= 'A' && *line <= 'Z') {
      parse_field(line);
      continue;
    }
    /* The kernel lists a mapping again if it has grown between two reads. */
    const char *heading = line;
    bool is_listed_again = line && dp_parse(&heading, 16) <= mapping.start;
    if (pending && !is_listed_again) visit(&mapping, context);
    if (!line) return pending;
    parse_heading(line);
    pending = true;
  }
}
