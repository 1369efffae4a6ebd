/* Files of tensors, as devprof/engines/model_file/bundle.py has them. Data goes straight to the engine's own buffers. */
#include <errno.h>
#include <string.h>

#include "runner.h"

/* The header of one tensor in a file. It is followed by the name, and then by the data. */
struct entry_header {
  uint32_t inference, name_bytes;
  char element[12];
  uint32_t rank;
  int64_t shape[MAX_RANK];
};

struct bundle open_bundle(const char *path) {
  struct bundle bundle = {.file = path ? fopen(path, "rb") : NULL};
  if (path && !bundle.file) refuse("%s cannot be read: %s", path, strerror(errno));
  return bundle;
}

void read_entry(struct bundle *bundle, void *data, size_t bytes) {
  if (fread(data, 1, bytes, bundle->file) != bytes) refuse("a file of tensors is cut short");
}

static bool read_header(struct bundle *bundle) {
  static char name[4096];
  struct entry_header header;
  if (fseeko(bundle->file, bundle->next_at, SEEK_SET) || fread(&header, sizeof header, 1, bundle->file) != 1)
    return false;
  header.element[sizeof header.element - 1] = 0;
  const struct element *element = element_named(header.element);
  if (!element || header.rank > MAX_RANK || header.name_bytes >= sizeof name) refuse("a file of tensors is damaged");
  read_entry(bundle, name, header.name_bytes);
  name[header.name_bytes] = 0;
  bundle->entry = (struct tensor){.name = name, .element = element, .rank = header.rank};
  memcpy(bundle->entry.shape, header.shape, sizeof header.shape);
  bundle->position = bundle->next_at && header.inference == bundle->inference ? bundle->position + 1 : 0;
  bundle->inference = header.inference;
  bundle->next_at = ftello(bundle->file) + (int64_t)tensor_bytes(&bundle->entry);
  return true;
}

bool next_entry(struct bundle *bundle, unsigned inference) {
  while (bundle->file && read_header(bundle))
    if (bundle->inference == inference) return true;
  bundle->next_at = 0;
  return false;
}

static const char *format_names(struct tensors tensors) {
  static char text[1000];
  size_t used = 0;
  for (size_t i = 0; i < tensors.count && used < sizeof text; i++)
    used += (size_t)snprintf(text + used, sizeof text - used, "%s%s", i ? ", " : "", tensors.items[i].name);
  return text;
}

struct tensor *tensor_for_entry(const struct bundle *bundle, struct tensors tensors, const char *role) {
  const char *name = bundle->entry.name;
  if (!*name && bundle->position < tensors.count) return &tensors.items[bundle->position];
  if (!*name) refuse("more arrays were given than the model has %ss, which are %s", role, format_names(tensors));
  for (size_t i = 0; i < tensors.count; i++)
    if (!strcmp(tensors.items[i].name, name)) return &tensors.items[i];
  refuse("the model has no %s named %s, only %s", role, name, format_names(tensors));
}

void write_entries(FILE *file, unsigned inference, struct tensors tensors) {
  for (const struct tensor *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++) {
    if (!tensor->element) continue;
    struct entry_header header = {inference, (uint32_t)strlen(tensor->name), {0}, (uint32_t)tensor->rank, {0}};
    strcpy(header.element, tensor->element->name);
    memcpy(header.shape, tensor->shape, tensor->rank * sizeof *header.shape);
    fwrite(&header, sizeof header, 1, file);
    fputs(tensor->name, file);
    fwrite(tensor->data, 1, tensor_bytes(tensor), file);
  }
  if (fflush(file) || ferror(file)) refuse("the outputs cannot be saved: %s", strerror(errno));
}
