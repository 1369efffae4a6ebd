/* The shape and the values of each input in each inference: those that are given, and seeded ones for the rest. */
#include <regex.h>
#include <stdlib.h>
#include <string.h>

#include "runner.h"

/* What exporters call a first dimension that the user has not named, or has named as a batch. */
#define MEANINGLESS_NAME "^([?]?|-1|n|b|bs|none|s[0-9]+|unk_.*|.*dynamic.*|.*dim_?0)$"

/* An input as the model declares it, and as the next inference wants it. */
struct plan {
  struct tensor declared, wanted;
  bool is_given;
};

static const struct options *options;
static struct bundle given;
static unsigned cases;
static struct tensors inputs;
static struct plan *plans;
static bool have_buffers, has_assumed_batch;

/* An empty file only keeps the place of the argument after it. */
unsigned open_inputs(const struct options *chosen) {
  options = chosen;
  given = open_bundle(options->input);
  return cases = count_inferences(&given);
}

void declare_inputs(struct tensors declared) {
  inputs = declared;
  have_buffers = false;
  free(plans);
  plans = allocate(inputs.count, sizeof *plans);
  for (size_t i = 0; i < inputs.count; i++) {
    if (!inputs.items[i].element) refuse("the input %s is of a type that cannot be fed", inputs.items[i].name);
    plans[i].declared = inputs.items[i];
  }
}

static struct tensor shape_from_text(const char *text) {
  struct tensor tensor = {0};
  for (char *end = (char *)text; *end && tensor.rank < MAX_RANK; end += *end != 0)
    tensor.shape[tensor.rank++] = strtoll(end, &end, 10);
  return tensor;
}

/* Gives an input the wanted shape, if its declared shape allows that. A model that declares no rank takes any shape. */
static void resolve_shape(struct tensor *input, const struct tensor *wanted) {
  bool suits = input->rank == wanted->rank || input->rank == 0;
  for (size_t axis = 0; suits && axis < input->rank; axis++)
    suits = input->shape[axis] == DYNAMIC || input->shape[axis] == wanted->shape[axis];
  if (!suits) refuse("the input %s is %s, and cannot be %s", input->name, format_shape(input), format_shape(wanted));
  input->rank = wanted->rank;
  memcpy(input->shape, wanted->shape, sizeof input->shape);
}

static void shape_given_inputs(unsigned number) {
  while (next_entry(&given, number)) {
    struct plan *plan = &plans[tensor_for_entry(&given, inputs, "input") - inputs.items];
    struct tensor *input = &plan->wanted;
    if (!stands_for(given.entry.element, input->element))
      refuse("the input %s takes %s, and was given %s", input->name, input->element->name, given.entry.element->name);
    resolve_shape(input, &given.entry);
    input->text_bytes = given.entry.text_bytes;
    plan->is_given = true;
  }
  for (size_t i = 0; i < inputs.count; i++)
    for (size_t other = 0; other < inputs.count && !plans[i].is_given; other++)
      if (plans[other].is_given && inputs.items[other].signature == inputs.items[i].signature)
        refuse("nothing was given for the input %s", inputs.items[i].name);
}

/* Applies one --shape, which names an input or a dimension. Returns whether the model has that name. */
static bool apply_shape(struct pair option) {
  struct tensor shape = shape_from_text(option.value);
  bool is_known = false;
  for (struct plan *plan = plans; plan < plans + inputs.count; plan++) {
    struct tensor *input = &plan->wanted;
    if (!strcmp(input->name, option.key)) {
      if (!plan->is_given) resolve_shape(input, &shape);
      is_known = true;
    }
    for (size_t axis = 0; axis < input->rank && shape.rank == 1; axis++) {
      if (!input->dimension_names[axis] || strcmp(input->dimension_names[axis], option.key)) continue;
      if (input->shape[axis] == DYNAMIC) input->shape[axis] = shape.shape[0];
      is_known = true;
    }
  }
  return is_known;
}

/* Returns whether an open dimension is the batch. devprof/engines/model_file/input_shapes.py has the same rule. */
static bool is_batch(const struct tensor *input, size_t axis) {
  const char *name = input->dimension_names[axis] ? input->dimension_names[axis] : "";
  regex_t pattern;
  if (strcasestr(name, "batch")) return true;
  if (axis > 0 || input->rank < 2) return false;
  if (regcomp(&pattern, MEANINGLESS_NAME, REG_EXTENDED | REG_ICASE | REG_NOSUB)) out_of_memory("read a name");
  bool says_nothing = !regexec(&pattern, name, 0, NULL, 0);
  regfree(&pattern);
  return says_nothing;
}

static void shape_seeded_input(struct tensor *input) {
  for (size_t axis = 0; axis < input->rank; axis++) {
    if (input->shape[axis] != DYNAMIC || !is_batch(input, axis)) continue;
    input->shape[axis] = 1;
    has_assumed_batch = true;
  }
  if (strchr(format_shape(input), '?'))
    refuse("the input %s is %s, and needs --shape", input->name, format_shape(input));
  if (input->element->kind == TEXT) input->text_bytes = seeded_text_bytes(input);
}

/* Gives an input its wanted size, and returns whether it had another. */
static bool take_size(struct tensor *input, const struct tensor *wanted) {
  bool differs = input->rank != wanted->rank || input->text_bytes != wanted->text_bytes ||
                 memcmp(input->shape, wanted->shape, wanted->rank * sizeof *wanted->shape);
  input->rank = wanted->rank;
  input->text_bytes = wanted->text_bytes;
  memcpy(input->shape, wanted->shape, sizeof input->shape);
  return differs;
}

bool shape_inputs(unsigned inference) {
  bool need_buffers = !have_buffers;
  if (have_buffers && cases < 2) return false;
  for (size_t i = 0; i < inputs.count; i++) plans[i] = (struct plan){plans[i].declared, plans[i].declared, false};
  if (cases) shape_given_inputs(inference % cases);
  for (size_t i = 0; i < options->shapes.count; i++)
    if (!apply_shape(options->shapes.items[i]))
      refuse("the model has no input or dimension named %s", options->shapes.items[i].key);
  for (size_t i = 0; i < inputs.count; i++) {
    if (!plans[i].is_given) shape_seeded_input(&plans[i].wanted);
    need_buffers |= take_size(&inputs.items[i], &plans[i].wanted);
  }
  have_buffers = true;
  return need_buffers;
}

/* Reads values that are given one to a byte, and packs them. */
static void read_packed(const struct tensor *input) {
  unsigned bits = input->element->bits;
  memset(input->data, 0, tensor_bytes(input));
  for (size_t index = 0, count = element_count(input); index < count; index++) {
    uint8_t value;
    read_entry(&given, &value, 1);
    ((uint8_t *)input->data)[index * bits / 8] |= (uint8_t)((value & ((1u << bits) - 1)) << index * bits % 8);
  }
}

void fill_inputs(unsigned inference) {
  bool varies = options->vary && inference > 0;
  while (cases && next_entry(&given, inference % cases)) {
    const struct tensor *input = tensor_for_entry(&given, inputs, "input");
    if (input->element->bits % 8 && given.entry.element != input->element) read_packed(input);
    else read_entry(&given, input->data, tensor_bytes(input));
  }
  for (size_t i = 0; i < inputs.count; i++) {
    const struct tensor *input = &inputs.items[i];
    const char *index_limit = value_of(options->index_limits, input->name);
    if (plans[i].is_given && (!varies || input->element->kind == TEXT)) continue;
    fill_seeded(input, inference * inputs.count + i, index_limit ? strtoull(index_limit, NULL, 10) : 0);
  }
}

void print_input_statistics(void) {
  size_t seeded = 0, counts = 0;
  for (size_t i = 0; i < inputs.count; i++) {
    const struct element *element = inputs.items[i].element;
    bool is_wide_integer = (element->kind == SIGNED || element->kind == UNSIGNED) && element->bits > 16;
    seeded += !plans[i].is_given;
    counts += !plans[i].is_given && (is_wide_integer || element->kind == TEXT || element->kind == BOOLEAN);
  }
  if (seeded) printf("statistic: seeded_inputs %zu\n", seeded);
  if (counts) printf("statistic: seeded_discrete_inputs %zu\n", counts);
  if (has_assumed_batch) printf("statistic: batch_assumed 1\n");
}
