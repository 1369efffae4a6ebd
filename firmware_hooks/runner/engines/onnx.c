/* ONNX Runtime, through its C interface: a table of functions that only ever grows at its end. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "../runner.h"

#define OLDEST_INTERFACE 16
#define INTERFACE_WITH_STATISTICS 23
#define LOG_WARNINGS 2
#define ARENA_ALLOCATOR 1
#define DEFAULT_MEMORY 0

/* The kinds of value, by ONNX's number for each. */
enum kind { TENSOR = 1, SEQUENCE = 2, MAP = 3, OPTIONAL = 6 };

typedef void *handle;
/* NULL means success. */
typedef void *status;

/* The place in the table, the result, the name and the parameters. */
#define FUNCTIONS(F)                                                                                                \
  F(2, const char *, GetErrorMessage, (status))                                                                     \
  F(3, status, CreateEnv, (int, const char *, handle *))                                                            \
  F(6, status, DisableTelemetryEvents, (handle))                                                                    \
  F(7, status, CreateSession, (handle, const char *, handle, handle *))                                             \
  F(9, status, Run, (handle, handle, const char **, handle *, size_t, const char **, size_t, handle *))             \
  F(10, status, CreateSessionOptions, (handle *))                                                                   \
  F(11, status, SetOptimizedModelFilePath, (handle, const char *))                                                  \
  F(14, status, EnableProfiling, (handle, const char *))                                                            \
  F(17, status, DisableMemPattern, (handle))                                                                        \
  F(19, status, DisableCpuMemArena, (handle))                                                                       \
  F(23, status, SetSessionGraphOptimizationLevel, (handle, int))                                                    \
  F(24, status, SetIntraOpNumThreads, (handle, int))                                                                \
  F(30, status, SessionGetInputCount, (handle, size_t *))                                                           \
  F(31, status, SessionGetOutputCount, (handle, size_t *))                                                          \
  F(33, status, SessionGetInputTypeInfo, (handle, size_t, handle *))                                                \
  F(36, status, SessionGetInputName, (handle, size_t, handle, char **))                                             \
  F(37, status, SessionGetOutputName, (handle, size_t, handle, char **))                                            \
  F(48, status, CreateTensorAsOrtValue, (handle, const int64_t *, size_t, int, handle *))                           \
  F(49, status, CreateTensorWithDataAsOrtValue, (handle, void *, size_t, const int64_t *, size_t, int, handle *))   \
  F(50, status, IsTensor, (handle, int *))                                                                          \
  F(51, status, GetTensorMutableData, (handle, void **))                                                            \
  F(53, status, GetStringTensorDataLength, (handle, size_t *))                                                      \
  F(54, status, GetStringTensorContent, (handle, void *, size_t, size_t *, size_t))                                 \
  F(55, status, CastTypeInfoToTensorInfo, (handle, handle *))                                                       \
  F(56, status, GetOnnxTypeFromTypeInfo, (handle, int *))                                                           \
  F(60, status, GetTensorElementType, (handle, int *))                                                              \
  F(61, status, GetDimensionsCount, (handle, size_t *))                                                             \
  F(62, status, GetDimensions, (handle, int64_t *, size_t))                                                         \
  F(63, status, GetSymbolicDimensions, (handle, const char **, size_t))                                             \
  F(65, status, GetTensorTypeAndShape, (handle, handle *))                                                          \
  F(69, status, CreateCpuMemoryInfo, (int, int, handle *))                                                          \
  F(76, status, AllocatorFree, (handle, void *))                                                                    \
  F(78, status, GetAllocatorWithDefaultOptions, (handle *))                                                         \
  F(82, status, CreateValue, (const handle *, size_t, int, handle *))                                               \
  F(92, void, ReleaseEnv, (handle))                                                                                 \
  F(93, void, ReleaseStatus, (status))                                                                              \
  F(94, void, ReleaseMemoryInfo, (handle))                                                                          \
  F(95, void, ReleaseSession, (handle))                                                                             \
  F(96, void, ReleaseValue, (handle))                                                                               \
  F(98, void, ReleaseTypeInfo, (handle))                                                                            \
  F(99, void, ReleaseTensorTypeAndShapeInfo, (handle))                                                              \
  F(100, void, ReleaseSessionOptions, (handle))                                                                     \
  F(103, status, CastTypeInfoToMapTypeInfo, (handle, handle *))                                                     \
  F(104, status, CastTypeInfoToSequenceTypeInfo, (handle, handle *))                                                \
  F(105, status, GetMapKeyType, (handle, int *))                                                                    \
  F(106, status, GetMapValueType, (handle, handle *))                                                               \
  F(107, status, GetSequenceElementType, (handle, handle *))                                                        \
  F(110, status, SessionEndProfiling, (handle, handle, char **))                                                    \
  F(130, status, AddSessionConfigEntry, (handle, const char *, const char *))                                       \
  F(131, status, CreateAllocator, (handle, handle, handle *))                                                       \
  F(132, void, ReleaseAllocator, (handle))                                                                          \
  F(192, status, HasValue, (handle, int *))                                                                         \
  F(250, status, CastTypeInfoToOptionalTypeInfo, (handle, handle *))                                                \
  F(251, status, GetOptionalContainedTypeInfo, (handle, handle *))                                                  \
  F(252, status, GetResizedStringTensorElementBuffer, (handle, size_t, size_t, char **))

#define FUNCTIONS_FOR_STATISTICS(F)                          \
  F(297, const char *, GetKeyValue, (handle, const char *)) \
  F(300, void, ReleaseKeyValuePairs, (handle))              \
  F(319, status, AllocatorGetStats, (handle, handle *))

#define DECLARE(place, result, name, parameters) result(*name) parameters;
static struct {
  FUNCTIONS(DECLARE)
  FUNCTIONS_FOR_STATISTICS(DECLARE)
} ort;

struct entry_points {
  void *const *(*get_table)(uint32_t version);
  const char *(*get_release)(void);
};

/* The names of the types of value, by ONNX's number for each. */
static const char *const element_names[] = {
    [1] = "float32", [2] = "uint8",   [3] = "int8",       [4] = "uint16",      [5] = "int16",
    [6] = "int32",   [7] = "int64",   [9] = "bool",       [10] = "float16",    [11] = "float64",
    [12] = "uint32", [13] = "uint64", [14] = "complex64", [15] = "complex128", [16] = "bfloat16",
    [8] = "string",  [17] = "float8_e4m3fn", [18] = "float8_e4m3fnuz", [19] = "float8_e5m2", [20] = "float8_e5m2fnuz",
    [21] = "uint4",  [22] = "int4",   [23] = "float4_e2m1fn", [24] = "float8_e8m0fnu", [25] = "uint2", [26] = "int2",
};
#define ELEMENT_NUMBERS (int)(sizeof element_names / sizeof *element_names)

static const struct level {
  const char *name;
  int number;
} levels[] = {{"disable", 0}, {"basic", 1}, {"extended", 2}, {"all", 99}};

/* One side of the model: its inputs, or its outputs. A sequence is one tensor whose first axis counts its items, and a
 * map is two, NAME.keys and NAME.values. So there may be more tensors than values. */
struct side {
  struct tensors tensors;
  size_t count;
  const char **names;
  handle *values;
  int *kinds;
};

static handle environment, session, memory, strings;
static struct side in, out;
/* The engine's own profile takes memory, so it has a run of its own. */
static bool is_profiled;

static void check(status result, const char *doing) {
  if (!result) return;
  const char *message = ort.GetErrorMessage(result);
  if (strstr(message, "bad_alloc") || strstr(message, "Failed to allocate memory")) out_of_memory(doing);
  refuse("ONNX Runtime cannot %s: %s", doing, message);
}

static void look_up_functions(void *library) {
  const struct entry_points *(*get_entry_points)(void) = dlsym(library, "OrtGetApiBase");
  if (!get_entry_points) refuse("the library has no OrtGetApiBase, so it is not ONNX Runtime");
  const char *release = get_entry_points()->get_release();
  /* Release 1.N has the interfaces up to N. */
  unsigned newest = strncmp(release, "1.", 2) ? INTERFACE_WITH_STATISTICS : (unsigned)atoi(release + 2);
  unsigned version = newest < INTERFACE_WITH_STATISTICS ? OLDEST_INTERFACE : INTERFACE_WITH_STATISTICS;
  void *const *table = get_entry_points()->get_table(version);
  if (!table) refuse("the library is ONNX Runtime %s, which lacks version %u of the interface", release, version);
#define LOOK_UP(place, result, name, parameters) ort.name = table[place];
  FUNCTIONS(LOOK_UP)
  if (version == INTERFACE_WITH_STATISTICS) {
    FUNCTIONS_FOR_STATISTICS(LOOK_UP)
  }
  printf("engine version: %s\n", release);
}

void engine_start(const struct options *options) {
  /* The upstream builds send telemetry unless this is set before the library starts. The call below comes too late. */
  if (setenv("ORT_DISABLE_TELEMETRY", "1", 1)) out_of_memory("turn off telemetry");
  void *library = dlopen(options->library, RTLD_NOW);
  if (!library) refuse("the engine's library cannot be opened: %s", dlerror());
  look_up_functions(library);
  check(ort.CreateEnv(LOG_WARNINGS, "runner", &environment), "start");
  check(ort.DisableTelemetryEvents(environment), "turn off telemetry");
  check(ort.CreateCpuMemoryInfo(ARENA_ALLOCATOR, DEFAULT_MEMORY, &memory), "start");
  check(ort.GetAllocatorWithDefaultOptions(&strings), "start");
}

static status set_level(handle settings, const char *name) {
  for (size_t i = 0; i < sizeof levels / sizeof *levels; i++)
    if (!strcmp(levels[i].name, name)) return ort.SetSessionGraphOptimizationLevel(settings, levels[i].number);
  refuse("there is no optimisation level %s", name);
}

/* Applies one setting. A key with a dot is one of the engine's own entries; an unknown one is for main.c. */
static status apply(handle settings, struct pair setting) {
  bool is_off = !strcmp(setting.value, "false");
  if (!strcmp(setting.key, "graph_optimization_level")) return set_level(settings, setting.value);
  if (!strcmp(setting.key, "enable_mem_pattern") && is_off) return ort.DisableMemPattern(settings);
  if (!strcmp(setting.key, "enable_cpu_mem_arena") && is_off) return ort.DisableCpuMemArena(settings);
  if (!strcmp(setting.key, "optimized_model_filepath")) return ort.SetOptimizedModelFilePath(settings, setting.value);
  if (strchr(setting.key, '.')) return ort.AddSessionConfigEntry(settings, setting.key, setting.value);
  return NULL;
}

static const struct element *element_numbered(int number) {
  return number < ELEMENT_NUMBERS ? element_named(element_names[number]) : NULL;
}

static int number_of(const struct element *element) {
  int number = 1;
  while (element_numbered(number) != element) number++;
  return number;
}

/* Gives a tensor its type, and adds the described axes to those that it has. */
static void describe(struct tensor *tensor, handle description) {
  int number;
  size_t rank;
  check(ort.GetTensorElementType(description, &number), "give a tensor's type");
  check(ort.GetDimensionsCount(description, &rank), "give a tensor's rank");
  if (tensor->rank + rank > MAX_RANK) refuse("%s has over %d dimensions", tensor->name, MAX_RANK);
  check(ort.GetDimensions(description, tensor->shape + tensor->rank, rank), "give a tensor's shape");
  tensor->rank += rank;
  tensor->element = element_numbered(number);
}

static char *joined(const char *start, const char *end) {
  char *text;
  if (asprintf(&text, "%s%s", start, end) < 0) out_of_memory("name a tensor");
  return text;
}

static struct tensor *add_input(const char *name, const char *suffix, bool has_items) {
  struct tensor *input = &in.tensors.items[in.tensors.count++];
  *input = (struct tensor){.name = joined(name, suffix), .rank = has_items, .shape = {DYNAMIC}};
  return input;
}

/* Describes an input by its type. If that is no tensor's, it stays without an element. */
static void describe_input(struct tensor *input, handle type) {
  handle description = NULL;
  size_t first = input->rank;
  check(ort.CastTypeInfoToTensorInfo(type, &description), "give an input's type");
  if (!description) return;
  describe(input, description);
  check(ort.GetSymbolicDimensions(description, input->dimension_names + first, input->rank - first),
        "name a dimension");
  for (size_t axis = first; axis < input->rank; axis++)
    input->dimension_names[axis] = joined(input->dimension_names[axis], "");
}

/* Adds the tensors of one input, releases its type, and returns its kind. An optional input is always given. */
static int declare_input(const char *name, handle type) {
  int kind, number;
  handle container, inner = NULL;
  check(ort.GetOnnxTypeFromTypeInfo(type, &kind), "give an input's type");
  if (kind == OPTIONAL) {
    handle contained;
    check(ort.CastTypeInfoToOptionalTypeInfo(type, &container), "give an input's type");
    check(ort.GetOptionalContainedTypeInfo(container, &contained), "give an input's type");
    kind = declare_input(name, contained);
  } else if (kind == SEQUENCE) {
    check(ort.CastTypeInfoToSequenceTypeInfo(type, &container), "give an input's type");
    check(ort.GetSequenceElementType(container, &inner), "give an input's type");
    struct tensor *input = add_input(name, "", true);
    input->dimension_names[0] = joined(name, ".length");
    describe_input(input, inner);
  } else if (kind == MAP) {
    check(ort.CastTypeInfoToMapTypeInfo(type, &container), "give an input's type");
    check(ort.GetMapKeyType(container, &number), "give an input's type");
    check(ort.GetMapValueType(container, &inner), "give an input's type");
    struct tensor *keys = add_input(name, ".keys", true), *values = add_input(name, ".values", true);
    keys->element = element_numbered(number);
    keys->dimension_names[0] = joined(name, ".length");
    values->dimension_names[0] = joined(name, ".length");
    describe_input(values, inner);
  } else {
    describe_input(add_input(name, "", false), type);
  }
  ort.ReleaseTypeInfo(inner);
  ort.ReleaseTypeInfo(type);
  return kind;
}

static struct side named_side(status (*count_of)(handle, size_t *),
                              status (*name_of)(handle, size_t, handle, char **)) {
  size_t count;
  check(count_of(session, &count), "list the model's tensors");
  struct side side = {{allocate(2 * count, sizeof(struct tensor)), 0}, count, allocate(count, sizeof *side.names),
                      allocate(count, sizeof *side.values), allocate(count, sizeof *side.kinds)};
  for (size_t i = 0; i < count; i++) check(name_of(session, i, strings, (char **)&side.names[i]), "name a tensor");
  return side;
}

struct tensors engine_load(const struct options *options) {
  handle settings;
  check(ort.CreateSessionOptions(&settings), "make options");
  check(ort.SetIntraOpNumThreads(settings, options->threads), "set the number of threads");
  for (size_t i = 0; i < options->settings.count; i++)
    check(apply(settings, options->settings.items[i]), "take a setting");
  is_profiled = getenv("DEVPROF_LAYERS");
  if (is_profiled) check(ort.EnableProfiling(settings, "profile"), "start its profile");
  check(ort.CreateSession(environment, options->model, settings, &session), "load the model");
  ort.ReleaseSessionOptions(settings);
  in = named_side(ort.SessionGetInputCount, ort.SessionGetInputName);
  out = named_side(ort.SessionGetOutputCount, ort.SessionGetOutputName);
  for (; out.tensors.count < out.count; out.tensors.count++)
    out.tensors.items[out.tensors.count].name = joined(out.names[out.tensors.count], "");
  for (size_t i = 0; i < in.count; i++) {
    handle type;
    check(ort.SessionGetInputTypeInfo(session, i, &type), "give an input's type");
    in.kinds[i] = declare_input(in.names[i], type);
  }
  return in.tensors;
}

static void release_values(struct side side) {
  for (size_t i = 0; i < side.count; i++) {
    ort.ReleaseValue(side.values[i]);
    side.values[i] = NULL;
  }
}

__attribute__((noinline)) static void allocate_inputs_and_outputs(struct tensor *tensor) {
  free(tensor->data);
  tensor->data = allocate(tensor_bytes(tensor), 1);
}

void engine_allocate(struct tensors inputs) {
  release_values(in);
  for (size_t i = 0; i < inputs.count; i++) allocate_inputs_and_outputs(&inputs.items[i]);
}

/* Returns the engine's value for one item of a tensor, which has all but its first `outer_axes`. Numbers stay where
 * they are, and strings are copied. */
static handle value_for(const struct tensor *whole, size_t outer_axes, size_t item) {
  struct tensor part = {.name = whole->name, .element = whole->element, .rank = whole->rank - outer_axes};
  memcpy(part.shape, whole->shape + outer_axes, part.rank * sizeof *part.shape);
  size_t count = element_count(&part), bytes = tensor_bytes(&part);
  int number = number_of(part.element);
  handle value;
  if (part.element->kind != TEXT) {
    if (item && count * part.element->bits % 8) refuse("the items of %s do not fill whole bytes", whole->name);
    check(ort.CreateTensorWithDataAsOrtValue(memory, (char *)whole->data + item * bytes, bytes, part.shape, part.rank,
                                             number, &value),
          "take an input");
    return value;
  }
  check(ort.CreateTensorAsOrtValue(strings, part.shape, part.rank, number, &value), "take an input");
  for (size_t i = 0; i < count; i++) {
    size_t length;
    const char *text = text_at(whole, item * count + i, &length);
    char *copy;
    check(ort.GetResizedStringTensorElementBuffer(value, i, length, &copy), "take an input");
    memcpy(copy, text, length);
  }
  return value;
}

/* Returns a sequence of a tensor's items, or a map from that tensor to the one after it. */
static handle container_for(const struct tensor *tensor, int kind) {
  size_t count = kind == MAP ? 2 : (size_t)tensor->shape[0];
  handle container, *parts = allocate(count, sizeof *parts);
  for (size_t i = 0; i < count; i++) parts[i] = kind == MAP ? value_for(tensor + i, 0, 0) : value_for(tensor, 1, i);
  check(ort.CreateValue(parts, count, kind, &container), "take an input");
  for (size_t i = 0; i < count; i++) ort.ReleaseValue(parts[i]);
  free(parts);
  return container;
}

/* Makes the values of the inputs. One that only points at its numbers lasts as long as they do. */
static void wrap_inputs(void) {
  const struct tensor *input = in.tensors.items;
  for (size_t i = 0; i < in.count; input += in.kinds[i++] == MAP ? 2 : 1) {
    if (in.values[i] && in.kinds[i] == TENSOR && input->element->kind != TEXT) continue;
    ort.ReleaseValue(in.values[i]);
    in.values[i] = in.kinds[i] == TENSOR ? value_for(input, 0, 0) : container_for(input, in.kinds[i]);
  }
}

static void copy_strings(struct tensor *output, handle value) {
  size_t count = element_count(output), start = text_header_bytes(count), letters;
  size_t *offsets = allocate(count, sizeof *offsets);
  check(ort.GetStringTensorDataLength(value, &letters), "give an output");
  output->text_bytes = start + letters;
  allocate_inputs_and_outputs(output);
  check(ort.GetStringTensorContent(value, (char *)output->data + start, letters, offsets, count), "give an output");
  int32_t *header = output->data;
  header[0] = (int32_t)count;
  for (size_t i = 0; i <= count; i++) header[i + 1] = (int32_t)(start + (i < count ? offsets[i] : letters));
  free(offsets);
}

static void describe_output(struct tensor *output, handle value) {
  int has_value = 0, is_tensor = 0;
  handle description;
  if (output->text_bytes) free(output->data);
  *output = (struct tensor){.name = output->name};
  if (value) check(ort.HasValue(value, &has_value), "give an output's type");
  if (has_value) check(ort.IsTensor(value, &is_tensor), "give an output's type");
  if (!is_tensor) return;
  check(ort.GetTensorTypeAndShape(value, &description), "give an output's shape");
  describe(output, description);
  ort.ReleaseTensorTypeAndShapeInfo(description);
  if (output->element && output->element->kind == TEXT) copy_strings(output, value);
  else if (output->element) check(ort.GetTensorMutableData(value, &output->data), "give an output");
}

struct tensors engine_run(bool marks_layers) {
  (void)marks_layers; /* it has no call for each node */
  release_values(out);
  wrap_inputs();
  check(ort.Run(session, NULL, in.names, in.values, in.count, out.names, out.count, out.values), "run the model");
  for (size_t i = 0; i < out.count; i++) describe_output(&out.tensors.items[i], out.values[i]);
  return out.tensors;
}

void engine_print_statistics(const char *moment) {
  static const struct pair wanted[] = {{"InUse", "in_use"}, {"MaxInUse", "most_in_use"}, {"TotalAllocated", "size"}};
  handle allocator, figures;
  if (!ort.AllocatorGetStats) return;
  check(ort.CreateAllocator(session, memory, &allocator), "give its arena");
  check(ort.AllocatorGetStats(allocator, &figures), "give its arena's figures");
  for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
    const char *figure = ort.GetKeyValue(figures, wanted[i].key);
    if (figure) printf("statistic: %s_arena_%s_bytes %s\n", moment, wanted[i].value, figure);
  }
  ort.ReleaseKeyValuePairs(figures);
  ort.ReleaseAllocator(allocator);
}

/* Returns where the number or the string for a key begins in a line of JSON. It is "" if the line has no such key. */
static const char *value_in(const char *line, const char *quoted_key) {
  const char *value = strstr(line, quoted_key);
  if (!value) return "";
  value += strlen(quoted_key);
  return value + strspn(value, " :\"");
}

static void print_layer(const char *event) {
  const char *name = value_in(event, "\"name\""), *operator = value_in(event, "\"op_name\"");
  const char *name_end = strstr(name, "_kernel_time\"");
  if (!name_end || !*operator) return;
  printf("layer: %lld us, %lld B, %.*s, %.*s\n", atoll(value_in(event, "\"dur\"")),
         atoll(value_in(event, "\"output_size\"")), (int)strcspn(operator, "\""), operator, (int)(name_end - name),
         name);
}

/* Prints the nodes of the second inference. The profile has a line for each node, and one that ends each inference. */
void engine_print_layers(void) {
  char *path, *event = NULL;
  size_t room = 0;
  if (!is_profiled) return;
  check(ort.SessionEndProfiling(session, strings, &path), "end its profile");
  FILE *profile = fopen(path, "r");
  for (int inference = 0; profile && inference < 2 && getline(&event, &room, profile) > 0;) {
    if (strstr(event, "\"model_run\"")) inference++;
    else if (inference == 1) print_layer(event);
  }
  if (profile) fclose(profile);
  remove(path);
  free(event);
  check(ort.AllocatorFree(strings, path), "free a name");
}

static void release_side(struct side side, bool owns_numbers) {
  release_values(side);
  for (size_t i = 0; i < side.count; i++) check(ort.AllocatorFree(strings, (char *)side.names[i]), "free a name");
  for (struct tensor *tensor = side.tensors.items; tensor < side.tensors.items + side.tensors.count; tensor++) {
    for (size_t axis = 0; axis < MAX_RANK; axis++) free((char *)tensor->dimension_names[axis]);
    if (owns_numbers || tensor->text_bytes) free(tensor->data);
    free((char *)tensor->name);
  }
  free(side.kinds);
  free(side.values);
  free(side.names);
  free(side.tensors.items);
}

void engine_unload(void) {
  release_side(in, true);
  release_side(out, false);
  ort.ReleaseSession(session);
}

void engine_stop(void) {
  ort.ReleaseMemoryInfo(memory);
  ort.ReleaseEnv(environment);
}
