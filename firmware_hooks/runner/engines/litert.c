/* LiteRT, through the C interface of its compiled models. Its wheel has no headers, so its calls are declared here. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../include/devprof.h"
#include "../runner.h"

#define NO_MEMORY_STATUS 2
#define FAILURE_STATUS 3
#define ON_THE_CPU 1
#define FIRST_SIGNATURE 0

typedef void *handle;
typedef int status;

struct layout {
  unsigned rank : 7, has_strides : 1;
  int32_t extents[MAX_RANK];
  uint32_t strides[MAX_RANK];
};

struct tensor_type {
  int element;
  struct layout layout;
};

/* The result, the name after "LiteRt", and the parameters. */
#define FUNCTIONS(F)                                                                                     \
  F(status, CreateEnvironment, (int, const void *, handle *))                                            \
  F(status, CreateModelFromFile, (handle, const char *, handle *))                                       \
  F(status, CreateOptions, (handle *))                                                                   \
  F(status, SetOptionsHardwareAccelerators, (handle, int))                                               \
  F(status, CreateOpaqueOptions, (const char *, void *, void (*)(void *), handle *))                     \
  F(status, AddOpaqueOptions, (handle, handle))                                                          \
  F(status, CreateCompiledModel, (handle, handle, handle, handle *))                                     \
  F(status, GetModelSignature, (handle, size_t, handle *))                                               \
  F(status, GetSignatureSubgraph, (handle, handle *))                                                    \
  F(status, GetNumSubgraphOps, (handle, size_t *))                                                       \
  F(status, GetNumSignatureInputs, (handle, size_t *))                                                   \
  F(status, GetNumSignatureOutputs, (handle, size_t *))                                                  \
  F(status, GetSignatureInputName, (handle, size_t, const char **))                                      \
  F(status, GetSignatureOutputName, (handle, size_t, const char **))                                     \
  F(status, GetSignatureInputTensorByIndex, (handle, size_t, handle *))                                  \
  F(status, GetSignatureOutputTensorByIndex, (handle, size_t, handle *))                                 \
  F(status, GetRankedTensorType, (handle, struct tensor_type *))                                         \
  F(status, GetCompiledModelInputTensorLayout, (handle, size_t, size_t, struct layout *))                \
  F(status, GetCompiledModelOutputTensorLayouts, (handle, size_t, size_t, struct layout *, bool))        \
  F(status, CompiledModelResizeInputTensor, (handle, size_t, size_t, const int *, size_t))               \
  F(status, GetCompiledModelInputBufferRequirements, (handle, size_t, size_t, handle *))                 \
  F(status, GetCompiledModelOutputBufferRequirements, (handle, size_t, size_t, handle *))                \
  F(status, CreateManagedTensorBufferFromRequirements, (handle, const struct tensor_type *, handle, handle *)) \
  F(status, GetTensorBufferHostMemory, (handle, void **))                                                \
  F(status, SetCompiledModelCancellationFunction, (handle, void *, bool (*)(void *)))                    \
  F(status, RunCompiledModel, (handle, size_t, size_t, handle *, size_t, handle *))                      \
  F(void, DestroyTensorBuffer, (handle))                                                                 \
  F(void, DestroyCompiledModel, (handle))                                                                \
  F(void, DestroyOptions, (handle))                                                                      \
  F(void, DestroyModel, (handle))                                                                        \
  F(void, DestroyEnvironment, (handle))

#define DECLARE(result, name, parameters) result(*name) parameters;
static struct {
  FUNCTIONS(DECLARE)
} litert;

/* The names of the types of number, by LiteRT's number for each. */
static const char *const element_names[] = {
    [1] = "float32",  [2] = "int32",    [3] = "uint8",       [4] = "int64",   [6] = "bool",
    [7] = "int16",    [8] = "complex64", [9] = "int8",       [10] = "float16", [11] = "float64",
    [12] = "complex128", [13] = "uint64", [16] = "uint32",   [17] = "uint16", [19] = "bfloat16",
};

/* One side of the model: its inputs, or its outputs. */
struct side {
  struct tensors tensors;
  struct tensor_type *types;
  handle *buffers;
};

static handle environment, model, compilation, compiled, signature;
static struct side in, out;
static const char *weight_cache;
static bool wants_single_kernels;

/* LiteRT asks before each node whether to stop. A node is one operator, or all those that XNNPACK has taken over. */
static struct {
  size_t operators, in_last_inference, so_far;
  bool marked;
} nodes;

static void check(status result, const char *doing) {
  if (result == NO_MEMORY_STATUS) out_of_memory(doing);
  if (result) refuse("LiteRT cannot %s (status %d)", doing, result);
}

static void *function_named(void *library, const char *name) {
  void *function = dlsym(library, name);
  if (!function) refuse("the library has no %s, so its interface is not the one that devprof knows", name);
  return function;
}

/* Refuses a library whose interface is not the known one. A function of the same name may take other parameters in
 * another release. */
static void check_interface(void *library) {
  const char *version = "";
  function_named(library, "LiteRtCreateModelFromFile");
  /* This came with release 2.1.6, as did the first parameter of the one above. */
  if (!dlsym(library, "LiteRtCreateModelFromFd"))
    refuse("the library is older than LiteRT 2.1.6, and its interface is not the one that devprof knows");
  status (*get_version)(const char **) = dlsym(library, "LiteRtGetRuntimeAbiVersion");
  if (!get_version) return;
  if (get_version(&version) || strncmp(version, "1.", 2))
    refuse("the library has version %s of LiteRT's interface, and devprof knows version 1", version);
  printf("engine version: interface %s\n", version);
}

void engine_start(const struct options *options) {
  void *library = dlopen(options->library, RTLD_NOW);
  if (!library) refuse("the engine's library cannot be opened: %s", dlerror());
  check_interface(library);
#define LOOK_UP(result, name, parameters) litert.name = function_named(library, "LiteRt" #name);
  FUNCTIONS(LOOK_UP)
  check(litert.CreateEnvironment(0, NULL, &environment), "start");
}

/* Sets the CPU's options, which are a TOML text under a name. What LiteRT does not know it ignores, so their effect is
 * checked later. */
static void set_cpu_options(const struct options *options, const char *name) {
  const char *mode = value_of(options->settings, "kernel_mode");
  char *text;
  size_t length;
  handle opaque;
  FILE *toml = open_memstream(&text, &length);
  if (!toml) out_of_memory("set the options");
  weight_cache = value_of(options->settings, "weight_cache_file_path");
  wants_single_kernels = mode && strcmp(mode, "delegate");
  fprintf(toml, "num_threads = %d\n", options->threads);
  if (mode) fprintf(toml, "kernel_mode = \"%s\"\n", mode);
  if (weight_cache) fprintf(toml, "weight_cache_file_path = \"%s\"\n", weight_cache);
  fclose(toml);
  check(litert.CreateOpaqueOptions(name, text, free, &opaque), "take the options");
  check(litert.AddOpaqueOptions(compilation, opaque), "take the options");
}

static bool before_node(void *unused) {
  char name[24];
  (void)unused;
  if (nodes.marked) {
    snprintf(name, sizeof name, "#%zu", nodes.so_far);
    devprof_layer(name);
  }
  nodes.so_far++;
  return false;
}

static void set_shape(struct tensor *tensor, const struct layout *layout) {
  tensor->rank = layout->rank;
  for (size_t axis = 0; axis < layout->rank; axis++) tensor->shape[axis] = layout->extents[axis];
}

static struct side declared_side(status (*count_of)(handle, size_t *), status (*name_of)(handle, size_t, const char **),
                                 status (*tensor_at)(handle, size_t, handle *)) {
  size_t count;
  check(count_of(signature, &count), "list the model's tensors");
  struct side side = {new_tensors(count), allocate(count, sizeof *side.types), allocate(count, sizeof *side.buffers)};
  for (size_t i = 0; i < count; i++) {
    struct tensor *tensor = &side.tensors.items[i];
    handle declared;
    check(name_of(signature, i, &tensor->name), "name a tensor");
    check(tensor_at(signature, i, &declared), "find a tensor");
    check(litert.GetRankedTensorType(declared, &side.types[i]), "give a tensor's rank");
    size_t number = (size_t)side.types[i].element;
    if (number < sizeof element_names / sizeof *element_names) tensor->element = element_named(element_names[number]);
    set_shape(tensor, &side.types[i].layout);
  }
  return side;
}

/* Sets an open batch size to 1. Converters leave the batch open as a matter of course, and store 1 for it. */
static void assume_batch_of_one(const struct options *options) {
  for (struct tensor *input = in.tensors.items; input < in.tensors.items + in.tensors.count; input++) {
    bool is_open = input->rank && input->shape[0] == DYNAMIC;
    if (is_open && !options->input && !value_of(options->shapes, input->name)) input->shape[0] = 1;
  }
}

struct tensors engine_load(const struct options *options) {
  handle subgraph;
  check(litert.CreateModelFromFile(environment, options->model, &model), "read the model");
  check(litert.GetModelSignature(model, FIRST_SIGNATURE, &signature), "find the model's signature");
  check(litert.GetSignatureSubgraph(signature, &subgraph), "find the model's graph");
  check(litert.GetNumSubgraphOps(subgraph, &nodes.operators), "count the model's operators");
  in = declared_side(litert.GetNumSignatureInputs, litert.GetSignatureInputName, litert.GetSignatureInputTensorByIndex);
  out = declared_side(litert.GetNumSignatureOutputs, litert.GetSignatureOutputName,
                      litert.GetSignatureOutputTensorByIndex);
  assume_batch_of_one(options);
  check(litert.CreateOptions(&compilation), "make options");
  check(litert.SetOptionsHardwareAccelerators(compilation, ON_THE_CPU), "choose the CPU");
  set_cpu_options(options, "cpu_options");
  set_cpu_options(options, "xnnpack"); /* its name before release 2.4 */
  check(litert.CreateCompiledModel(environment, model, compilation, &compiled), "load the model");
  check(litert.SetCompiledModelCancellationFunction(compiled, NULL, before_node), "report its nodes");
  if (weight_cache && access(weight_cache, R_OK)) refuse("LiteRT has made no weight cache for this model");
  return in.tensors;
}

static void resize_input(size_t index) {
  const struct tensor *input = &in.tensors.items[index];
  struct layout *layout = &in.types[index].layout;
  int extents[MAX_RANK];
  check(litert.GetCompiledModelInputTensorLayout(compiled, FIRST_SIGNATURE, index, layout), "give an input's shape");
  for (size_t axis = 0; axis < input->rank; axis++) extents[axis] = (int)input->shape[axis];
  if (layout->rank == input->rank && !memcmp(layout->extents, extents, input->rank * sizeof *extents)) return;
  check(litert.CompiledModelResizeInputTensor(compiled, FIRST_SIGNATURE, index, extents, input->rank),
        "give an input that shape");
  check(litert.GetCompiledModelInputTensorLayout(compiled, FIRST_SIGNATURE, index, layout), "give an input's shape");
}

__attribute__((noinline)) static void allocate_inputs_and_outputs(
    struct side side, status (*requirements_of)(handle, size_t, size_t, handle *)) {
  for (size_t i = 0; i < side.tensors.count; i++) {
    handle needs;
    check(requirements_of(compiled, FIRST_SIGNATURE, i, &needs), "size a tensor");
    check(litert.CreateManagedTensorBufferFromRequirements(environment, &side.types[i], needs, &side.buffers[i]),
          "allocate a tensor");
    check(litert.GetTensorBufferHostMemory(side.buffers[i], &side.tensors.items[i].data), "give a tensor's address");
  }
}

void engine_allocate(struct tensors inputs) {
  size_t count = out.tensors.count;
  struct layout *layouts = allocate(count, sizeof *layouts);
  for (size_t i = 0; i < inputs.count; i++) resize_input(i);
  check(litert.GetCompiledModelOutputTensorLayouts(compiled, FIRST_SIGNATURE, count, layouts, true),
        "plan the model's tensors");
  for (size_t i = 0; i < count; i++) {
    out.types[i].layout = layouts[i];
    set_shape(&out.tensors.items[i], &layouts[i]);
  }
  free(layouts);
  allocate_inputs_and_outputs(in, litert.GetCompiledModelInputBufferRequirements);
  allocate_inputs_and_outputs(out, litert.GetCompiledModelOutputBufferRequirements);
}

struct tensors engine_run(bool marks_layers) {
  nodes.marked = marks_layers && nodes.in_last_inference == nodes.operators;
  nodes.so_far = 0;
  status result =
      litert.RunCompiledModel(compiled, FIRST_SIGNATURE, in.tensors.count, in.buffers, out.tensors.count, out.buffers);
  if (result == FAILURE_STATUS && !nodes.so_far)
    refuse("LiteRT cannot start an inference, as happens if an output's size is settled only while it runs; "
           "convert the model with a fixed batch and fixed sizes");
  check(result, "run the model");
  if (nodes.marked) devprof_layer(NULL);
  nodes.in_last_inference = nodes.so_far;
  if (wants_single_kernels && nodes.so_far < nodes.operators) refuse("this library has ignored kernel_mode");
  return out.tensors;
}

void engine_print_statistics(const char *moment) {
  if (nodes.in_last_inference) printf("statistic: %s_nodes %zu\n", moment, nodes.in_last_inference);
  else printf("statistic: operators %zu\n", nodes.operators);
}

/* Prints nothing, since the nodes have been marked as layers instead. */
void engine_print_layers(void) {}

static void release_side(struct side side) {
  for (size_t i = 0; i < side.tensors.count; i++) litert.DestroyTensorBuffer(side.buffers[i]);
  free(side.buffers);
  free(side.types);
  free(side.tensors.items);
}

void engine_unload(void) {
  litert.DestroyCompiledModel(compiled);
  release_side(in);
  release_side(out);
  litert.DestroyOptions(compilation);
  litert.DestroyModel(model);
}

void engine_stop(void) { litert.DestroyEnvironment(environment); }
