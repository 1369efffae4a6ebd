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
  F(49, status, CreateTensorWithDataAsOrtValue, (handle, void *, size_t, const int64_t *, size_t, int, handle *))   \
  F(50, status, IsTensor, (handle, int *))                                                                          \
  F(51, status, GetTensorMutableData, (handle, void **))                                                            \
  F(55, status, CastTypeInfoToTensorInfo, (handle, handle *))                                                       \
  F(60, status, GetTensorElementType, (handle, int *))                                                              \
  F(61, status, GetDimensionsCount, (handle, size_t *))                                                             \
  F(62, status, GetDimensions, (handle, int64_t *, size_t))                                                         \
  F(65, status, GetTensorTypeAndShape, (handle, handle *))                                                          \
  F(69, status, CreateCpuMemoryInfo, (int, int, handle *))                                                          \
  F(76, status, AllocatorFree, (handle, void *))                                                                    \
  F(78, status, GetAllocatorWithDefaultOptions, (handle *))                                                         \
  F(92, void, ReleaseEnv, (handle))                                                                                 \
  F(93, void, ReleaseStatus, (status))                                                                              \
  F(94, void, ReleaseMemoryInfo, (handle))                                                                          \
  F(95, void, ReleaseSession, (handle))                                                                             \
  F(96, void, ReleaseValue, (handle))                                                                               \
  F(98, void, ReleaseTypeInfo, (handle))                                                                            \
  F(99, void, ReleaseTensorTypeAndShapeInfo, (handle))                                                              \
  F(100, void, ReleaseSessionOptions, (handle))                                                                     \
  F(110, status, SessionEndProfiling, (handle, handle, char **))                                                    \
  F(130, status, AddSessionConfigEntry, (handle, const char *, const char *))                                       \
  F(131, status, CreateAllocator, (handle, handle, handle *))                                                       \
  F(132, void, ReleaseAllocator, (handle))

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

/* The names of the types of number, by ONNX's number for each. */
static const char *const element_names[] = {
    [1] = "float32", [2] = "uint8",   [3] = "int8",       [4] = "uint16",      [5] = "int16",
    [6] = "int32",   [7] = "int64",   [9] = "bool",       [10] = "float16",    [11] = "float64",
    [12] = "uint32", [13] = "uint64", [14] = "complex64", [15] = "complex128", [16] = "bfloat16",
};
#define ELEMENT_NUMBERS (int)(sizeof element_names / sizeof *element_names)

static const struct level {
  const char *name;
  int number;
} levels[] = {{"disable", 0}, {"basic", 1}, {"extended", 2}, {"all", 99}};

/* One side of the model: its inputs, or its outputs. */
struct side {
  struct tensors tensors;
  const char **names;
  handle *values;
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

static void describe(struct tensor *tensor, handle description) {
  int number;
  check(ort.GetTensorElementType(description, &number), "give a tensor's type");
  check(ort.GetDimensionsCount(description, &tensor->rank), "give a tensor's rank");
  if (tensor->rank > MAX_RANK) refuse("%s has over %d dimensions", tensor->name, MAX_RANK);
  check(ort.GetDimensions(description, tensor->shape, tensor->rank), "give a tensor's shape");
  tensor->element = number < ELEMENT_NUMBERS ? element_named(element_names[number]) : NULL;
}

static struct side named_side(status (*count_of)(handle, size_t *),
                              status (*name_of)(handle, size_t, handle, char **)) {
  size_t count;
  check(count_of(session, &count), "list the model's tensors");
  struct side side = {new_tensors(count), allocate(count, sizeof *side.names), allocate(count, sizeof *side.values)};
  for (size_t i = 0; i < count; i++) {
    char *name;
    check(name_of(session, i, strings, &name), "name a tensor");
    side.names[i] = side.tensors.items[i].name = name;
  }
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
  for (size_t i = 0; i < in.tensors.count; i++) {
    handle type, description;
    check(ort.SessionGetInputTypeInfo(session, i, &type), "give an input's type");
    check(ort.CastTypeInfoToTensorInfo(type, &description), "give an input's type");
    if (description) describe(&in.tensors.items[i], description);
    ort.ReleaseTypeInfo(type);
  }
  return in.tensors;
}

static int number_of(const struct element *element) {
  int number = 1;
  while (element_named(element_names[number]) != element) number++;
  return number;
}

__attribute__((noinline)) static void allocate_inputs_and_outputs(struct tensor *input, handle *value) {
  size_t bytes = tensor_bytes(input);
  input->data = allocate(bytes, 1);
  check(ort.CreateTensorWithDataAsOrtValue(memory, input->data, bytes, input->shape, input->rank,
                                           number_of(input->element), value),
        "take an input");
}

void engine_allocate(struct tensors inputs) {
  for (size_t i = 0; i < inputs.count; i++) allocate_inputs_and_outputs(&inputs.items[i], &in.values[i]);
}

static void release_values(struct side side) {
  for (size_t i = 0; i < side.tensors.count; i++) {
    ort.ReleaseValue(side.values[i]);
    side.values[i] = NULL;
  }
}

static void describe_output(struct tensor *output, handle value) {
  int is_tensor = 0;
  handle description;
  output->element = NULL;
  if (value) check(ort.IsTensor(value, &is_tensor), "give an output's type");
  if (!is_tensor) return;
  check(ort.GetTensorTypeAndShape(value, &description), "give an output's shape");
  describe(output, description);
  ort.ReleaseTensorTypeAndShapeInfo(description);
  if (output->element) check(ort.GetTensorMutableData(value, &output->data), "give an output");
}

struct tensors engine_run(bool marks_layers) {
  (void)marks_layers; /* it has no call for each node */
  release_values(out);
  check(ort.Run(session, NULL, in.names, in.values, in.tensors.count, out.names, out.tensors.count, out.values),
        "run the model");
  for (size_t i = 0; i < out.tensors.count; i++) describe_output(&out.tensors.items[i], out.values[i]);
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

static void release_side(struct side side) {
  release_values(side);
  for (size_t i = 0; i < side.tensors.count; i++)
    check(ort.AllocatorFree(strings, (char *)side.names[i]), "free a name");
  free(side.values);
  free(side.names);
  free(side.tensors.items);
}

void engine_unload(void) {
  for (size_t i = 0; i < in.tensors.count; i++) free(in.tensors.items[i].data);
  release_side(in);
  release_side(out);
  ort.ReleaseSession(session);
}

void engine_stop(void) {
  ort.ReleaseMemoryInfo(memory);
  ort.ReleaseEnv(environment);
}
