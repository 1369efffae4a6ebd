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
#define HOST_MEMORY 1
#define NOT_QUANTIZED 0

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
  F(status, GetNumModelSignatures, (handle, size_t *))                                                   \
  F(status, GetSignatureKey, (handle, const char **))                                                    \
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
  F(status, GetQuantizationTypeId, (handle, int *))                                                      \
  F(status, GetCompiledModelInputTensorLayout, (handle, size_t, size_t, struct layout *))                \
  F(status, GetCompiledModelOutputTensorLayouts, (handle, size_t, size_t, struct layout *, bool))        \
  F(status, CompiledModelResizeInputTensor, (handle, size_t, size_t, const int *, size_t))               \
  F(status, GetCompiledModelInputBufferRequirements, (handle, size_t, size_t, handle *))                 \
  F(status, GetCompiledModelOutputBufferRequirements, (handle, size_t, size_t, handle *))                \
  F(status, CreateManagedTensorBufferFromRequirements, (handle, const struct tensor_type *, handle, handle *)) \
  F(status, CreateManagedTensorBuffer, (handle, int, const struct tensor_type *, size_t, handle *))      \
  F(status, GetTensorBufferSize, (handle, size_t *))                                                     \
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

/* The names of the types of value, by LiteRT's number for each. */
static const char *const element_names[] = {
    [1] = "float32",  [2] = "int32",       [3] = "uint8",   [4] = "int64",     [5] = "string",
    [6] = "bool",     [7] = "int16",       [8] = "complex64", [9] = "int8",    [10] = "float16",
    [11] = "float64", [12] = "complex128", [13] = "uint64", [16] = "uint32",   [17] = "uint16",
    [18] = "int4",    [19] = "bfloat16",   [20] = "int2",   [21] = "uint4",    [22] = "float8_e4m3fn",
    [23] = "float8_e5m2",
};

/* One side of the model: the inputs of all the signatures that run, or their outputs. */
struct side {
  struct tensors tensors;
  struct tensor_type *types;
  struct layout *layouts;
  handle *buffers;
};

/* Some of the tensors of a side. */
struct span {
  size_t first, count;
};

/* A signature that runs. `index` is its place in the model. */
struct signature {
  size_t index;
  handle declared;
  const char *key;
  struct span inputs, outputs;
};

static handle environment, model, compilation, compiled;
static struct side in, out;
static struct signature *signatures, *running;
static size_t signature_count;
static bool was_outgrown;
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

static void set_shape(struct tensor *tensor, const struct layout *layout) {
  tensor->rank = layout->rank;
  for (size_t axis = 0; axis < layout->rank; axis++) tensor->shape[axis] = layout->extents[axis];
}

/* Gives a signature's outputs the shapes that LiteRT has for them now. With `plans`, it plans its tensors first. */
static void update_output_shapes(const struct signature *signature, bool plans) {
  struct span span = signature->outputs;
  if (!span.count) return;
  check(litert.GetCompiledModelOutputTensorLayouts(compiled, signature->index, span.count, &out.layouts[span.first],
                                                   plans),
        "plan the model's tensors");
  for (size_t i = span.first; i < span.first + span.count; i++) {
    out.types[i].layout = out.layouts[i];
    set_shape(&out.tensors.items[i], &out.layouts[i]);
  }
}

static bool has_outgrown_buffer(size_t output) {
  size_t room;
  check(litert.GetTensorBufferSize(out.buffers[output], &room), "give a tensor's size");
  return out.tensors.items[output].element && tensor_bytes(&out.tensors.items[output]) > room;
}

/* Marks a layer, and returns whether to stop. After a Reshape whose shape is computed, LiteRT sizes the tensors only as
 * it runs. It does not check that the outputs still fit their buffers, and would write past them. */
static bool before_node(void *unused) {
  char name[24];
  (void)unused;
  update_output_shapes(running, false);
  for (size_t i = 0; i < running->outputs.count; i++) was_outgrown |= has_outgrown_buffer(running->outputs.first + i);
  if (was_outgrown) return true;
  if (nodes.marked) {
    snprintf(name, sizeof name, "#%zu", nodes.so_far);
    devprof_layer(name);
  }
  nodes.so_far++;
  return false;
}

static void choose_signatures(struct pairs wanted) {
  size_t count;
  check(litert.GetNumModelSignatures(model, &count), "list the model's signatures");
  signatures = allocate(count, sizeof *signatures);
  signature_count = nodes.operators = in.tensors.count = out.tensors.count = 0;
  for (size_t index = 0; index < count; index++) {
    struct signature signature = {.index = index, .inputs.first = in.tensors.count, .outputs.first = out.tensors.count};
    handle subgraph;
    size_t operators;
    check(litert.GetModelSignature(model, index, &signature.declared), "find the model's signature");
    check(litert.GetSignatureKey(signature.declared, &signature.key), "name a signature");
    if (wanted.count && !value_of(wanted, signature.key)) continue;
    check(litert.GetSignatureSubgraph(signature.declared, &subgraph), "find the model's graph");
    check(litert.GetNumSubgraphOps(subgraph, &operators), "count the model's operators");
    check(litert.GetNumSignatureInputs(signature.declared, &signature.inputs.count), "list the model's tensors");
    check(litert.GetNumSignatureOutputs(signature.declared, &signature.outputs.count), "list the model's tensors");
    nodes.operators += operators;
    in.tensors.count += signature.inputs.count;
    out.tensors.count += signature.outputs.count;
    signatures[signature_count++] = signature;
  }
  for (size_t i = 0; i < wanted.count; i++) {
    size_t found = 0;
    while (found < signature_count && strcmp(signatures[found].key, wanted.items[i].key)) found++;
    if (found == signature_count) refuse("the model has no signature named %s", wanted.items[i].key);
  }
}

static struct side new_side(size_t count) {
  return (struct side){new_tensors(count), allocate(count, sizeof(struct tensor_type)),
                       allocate(count, sizeof(struct layout)), allocate(count, sizeof(handle))};
}

/* Returns a new copy of a tensor's name. One that an earlier signature has too becomes SIGNATURE/NAME. */
static char *distinct_name(struct side side, struct span span, const char *key, const char *name) {
  bool is_taken = false;
  char *distinct;
  for (size_t i = 0; i < span.first; i++) is_taken |= !strcmp(side.tensors.items[i].name, name);
  if (asprintf(&distinct, "%s%s%s", is_taken ? key : "", is_taken ? "/" : "", name) < 0) out_of_memory("name a tensor");
  return distinct;
}

static void declare_tensors(struct side side, const struct signature *signature, struct span span,
                            status (*name_of)(handle, size_t, const char **),
                            status (*tensor_at)(handle, size_t, handle *)) {
  for (size_t i = 0; i < span.count; i++) {
    struct tensor *tensor = &side.tensors.items[span.first + i];
    struct tensor_type *type = &side.types[span.first + i];
    const char *name;
    handle declared;
    int quantization;
    check(name_of(signature->declared, i, &name), "name a tensor");
    check(tensor_at(signature->declared, i, &declared), "find a tensor");
    check(litert.GetRankedTensorType(declared, type), "give a tensor's rank");
    check(litert.GetQuantizationTypeId(declared, &quantization), "give a tensor's quantization");
    size_t number = (size_t)type->element;
    if (number < sizeof element_names / sizeof *element_names) tensor->element = element_named(element_names[number]);
    tensor->name = distinct_name(side, span, signature->key, name);
    tensor->signature = (size_t)(signature - signatures);
    tensor->is_quantized = quantization != NOT_QUANTIZED;
    set_shape(tensor, &type->layout);
  }
}

struct tensors engine_load(const struct options *options) {
  check(litert.CreateModelFromFile(environment, options->model, &model), "read the model");
  choose_signatures(options->signatures);
  in = new_side(in.tensors.count);
  out = new_side(out.tensors.count);
  for (const struct signature *each = signatures; each < signatures + signature_count; each++) {
    declare_tensors(in, each, each->inputs, litert.GetSignatureInputName, litert.GetSignatureInputTensorByIndex);
    declare_tensors(out, each, each->outputs, litert.GetSignatureOutputName, litert.GetSignatureOutputTensorByIndex);
  }
  check(litert.CreateOptions(&compilation), "make options");
  check(litert.SetOptionsHardwareAccelerators(compilation, ON_THE_CPU), "choose the CPU");
  set_cpu_options(options, "cpu_options");
  set_cpu_options(options, "xnnpack"); /* its name before release 2.4 */
  check(litert.CreateCompiledModel(environment, model, compilation, &compiled), "load the model");
  check(litert.SetCompiledModelCancellationFunction(compiled, NULL, before_node), "report its nodes");
  if (weight_cache && access(weight_cache, R_OK)) refuse("LiteRT has made no weight cache for this model");
  return in.tensors;
}

static void resize_input(const struct signature *signature, size_t index) {
  const struct tensor *input = &in.tensors.items[signature->inputs.first + index];
  struct layout *layout = &in.types[signature->inputs.first + index].layout;
  int extents[MAX_RANK];
  check(litert.GetCompiledModelInputTensorLayout(compiled, signature->index, index, layout), "give an input's shape");
  for (size_t axis = 0; axis < input->rank; axis++) extents[axis] = (int)input->shape[axis];
  if (layout->rank == input->rank && !memcmp(layout->extents, extents, input->rank * sizeof *extents)) return;
  check(litert.CompiledModelResizeInputTensor(compiled, signature->index, index, extents, input->rank),
        "give an input that shape");
  check(litert.GetCompiledModelInputTensorLayout(compiled, signature->index, index, layout), "give an input's shape");
}

/* Gives one tensor a new buffer, by LiteRT's `needs` if there are any, and else of the tensor's own size. */
__attribute__((noinline)) static void allocate_inputs_and_outputs(struct side side, size_t index, handle needs) {
  struct tensor *tensor = &side.tensors.items[index];
  handle *buffer = &side.buffers[index];
  if (*buffer) litert.DestroyTensorBuffer(*buffer);
  if (needs) {
    check(litert.CreateManagedTensorBufferFromRequirements(environment, &side.types[index], needs, buffer),
          "allocate a tensor");
  } else {
    check(litert.CreateManagedTensorBuffer(environment, HOST_MEMORY, &side.types[index], tensor_bytes(tensor), buffer),
          "allocate a tensor");
  }
  check(litert.GetTensorBufferHostMemory(*buffer, &tensor->data), "give a tensor's address");
}

static void allocate_span(struct side side, const struct signature *signature, struct span span,
                          status (*requirements_of)(handle, size_t, size_t, handle *)) {
  for (size_t i = 0; i < span.count; i++) {
    handle needs = NULL;
    if (!side.tensors.items[span.first + i].text_bytes)
      check(requirements_of(compiled, signature->index, i, &needs), "size a tensor");
    allocate_inputs_and_outputs(side, span.first + i, needs);
  }
}

void engine_allocate(struct tensors inputs) {
  (void)inputs; /* they are those of `in` */
  for (const struct signature *each = signatures; each < signatures + signature_count; each++) {
    for (size_t i = 0; i < each->inputs.count; i++) resize_input(each, i);
    update_output_shapes(each, true);
    allocate_span(in, each, each->inputs, litert.GetCompiledModelInputBufferRequirements);
    allocate_span(out, each, each->outputs, litert.GetCompiledModelOutputBufferRequirements);
  }
}

/* Runs one signature. If an output outgrows its buffer, that gets a larger one, and the signature starts again. */
static void run_signature(struct signature *signature) {
  struct span inputs = signature->inputs, outputs = signature->outputs;
  size_t nodes_before = nodes.so_far;
  status result;
  running = signature;
  do {
    was_outgrown = false;
    nodes.so_far = nodes_before;
    result = litert.RunCompiledModel(compiled, signature->index, inputs.count, &in.buffers[inputs.first],
                                     outputs.count, &out.buffers[outputs.first]);
    update_output_shapes(signature, false);
    for (size_t i = outputs.first; i < outputs.first + outputs.count; i++) {
      if (!has_outgrown_buffer(i)) continue;
      allocate_inputs_and_outputs(out, i, NULL);
      was_outgrown = true;
    }
  } while (was_outgrown);
  if (result == FAILURE_STATUS && nodes.so_far == nodes_before)
    refuse("LiteRT cannot start an inference, as happens if an output's size is settled only while it runs; "
           "convert the model with a fixed batch and fixed sizes, or measure a script that uses its Interpreter");
  check(result, "run the model");
}

struct tensors engine_run(bool marks_layers) {
  nodes.marked = marks_layers && nodes.in_last_inference == nodes.operators;
  nodes.so_far = 0;
  for (size_t i = 0; i < signature_count; i++) run_signature(&signatures[i]);
  if (nodes.marked) devprof_layer(NULL);
  nodes.in_last_inference = nodes.so_far;
  if (wants_single_kernels && nodes.so_far < nodes.operators) refuse("this library has ignored kernel_mode");
  return out.tensors;
}

void engine_print_statistics(const char *moment) {
  if (nodes.in_last_inference) printf("statistic: %s_nodes %zu\n", moment, nodes.in_last_inference);
  else printf("statistic: operators %zu\nstatistic: signatures %zu\n", nodes.operators, signature_count);
}

/* Prints nothing, since the nodes have been marked as layers instead. */
void engine_print_layers(void) {}

static void release_side(struct side side) {
  for (size_t i = 0; i < side.tensors.count; i++) {
    litert.DestroyTensorBuffer(side.buffers[i]);
    free((char *)side.tensors.items[i].name);
  }
  free(side.layouts);
  free(side.buffers);
  free(side.types);
  free(side.tensors.items);
}

void engine_unload(void) {
  litert.DestroyCompiledModel(compiled);
  release_side(in);
  release_side(out);
  free(signatures);
  litert.DestroyOptions(compilation);
  litert.DestroyModel(model);
}

void engine_stop(void) { litert.DestroyEnvironment(environment); }
