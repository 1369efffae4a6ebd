/* Files of tensors, as devprof/engines/model_file/bundle.py has them. Data goes straight to the engine's buffers. */
#include <errno.h>
#include <string.h>

#include "runner.h"

/* The header of one tensor in a file. It is followed by the name, and then by the data. */
struct entry_header {
  uint32_t inference, name_bytes;
  char element[16];
  uint32_t rank, ties;
  uint64_t text_bytes;
  int64_t shape[MAX_RANK];
};

struct bundle open_bundle(const char *path) {
  struct bundle bundle = {.file = path ? fopen(path, "rb") : NULL};
  if (path && !bundle.file) refuse("%s cannot be read: %s", path, strerror(errno));
  return bundle;
}

size_t entry_bytes(const struct bundle *bundle) { return tensor_bytes(&bundle->entry) * (1 + bundle->ties); }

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
  bundle->entry.text_bytes = (size_t)header.text_bytes;
  memcpy(bundle->entry.shape, header.shape, sizeof header.shape);
  bundle->inference = header.inference;
  bundle->ties = header.ties;
  bundle->next_at = ftello(bundle->file) + (int64_t)entry_bytes(bundle);
  return true;
}

unsigned count_inferences(struct bundle *bundle) {
  unsigned count = 0;
  while (bundle->file && read_header(bundle)) count = bundle->inference + 1;
  bundle->next_at = 0;
  return count;
}

/* Entries are in the order of their inferences, so going through those in turn reads the file once. */
bool next_entry(struct bundle *bundle, unsigned inference) {
  if (!bundle->is_inside && inference < bundle->first_ahead) bundle->next_at = 0;
  bundle->position = bundle->is_inside ? bundle->position + 1 : 0;
  bundle->first_ahead = inference + 1;
  for (int64_t start = bundle->next_at; bundle->file && read_header(bundle); start = bundle->next_at) {
    if (bundle->inference == inference) return bundle->is_inside = true;
    if (bundle->inference < inference) continue;
    bundle->next_at = start;
    break;
  }
  return bundle->is_inside = false;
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
    struct entry_header header = {.inference = inference, .name_bytes = (uint32_t)strlen(tensor->name),
                                  .rank = (uint32_t)tensor->rank, .text_bytes = tensor->text_bytes};
    strcpy(header.element, tensor->element->name);
    memcpy(header.shape, tensor->shape, tensor->rank * sizeof *header.shape);
    fwrite(&header, sizeof header, 1, file);
    fputs(tensor->name, file);
    fwrite(tensor->data, 1, tensor_bytes(tensor), file);
  }
  if (fflush(file) || ferror(file)) refuse("the outputs cannot be saved: %s", strerror(errno));
}
