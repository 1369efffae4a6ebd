/* The command line, and the ways in which the runner gives up. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "runner.h"

#define USAGE                                                                                                   \
  "usage: RUNNER LIBRARY MODEL [--threads N] [--set KEY VALUE] [--signature NAME] [--shape INPUT 1x2x3]\n"      \
  "       [--below INPUT N] [--table FILE OFFSET+LENGTH] [--quantized OUTPUT] [--inferences N] [--seconds S]\n" \
  "       [--vary] [--unload] [--save FILE] [--expect FILE] [INPUTS [EXPECTED]]\n"

void refuse(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("refused: ", stdout);
  char message[2000];
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  for (const char *letter = message; *letter; letter++) putchar(*letter == '\n' ? ' ' : *letter);
  putchar('\n');
  exit(2);
}

void out_of_memory(const char *doing) {
  printf("std::bad_alloc: there was no memory to %s\n", doing);
  exit(3);
}

void *allocate(size_t count, size_t size) {
  void *block = calloc(count ? count : 1, size);
  if (!block) out_of_memory("hold the inputs and outputs");
  return block;
}

const char *value_of(struct pairs pairs, const char *key) {
  for (size_t i = 0; i < pairs.count; i++)
    if (!strcmp(pairs.items[i].key, key)) return pairs.items[i].value;
  return NULL;
}

static void usage(void) {
  fputs(USAGE, stderr);
  exit(64);
}

static const char *take(char ***next) {
  if (!**next) usage();
  return *(*next)++;
}

static void add_pair(struct pairs *pairs, const char *key, const char *value) {
  pairs->items = realloc(pairs->items, (pairs->count + 1) * sizeof *pairs->items);
  if (!pairs->items) out_of_memory("read the options");
  pairs->items[pairs->count++] = (struct pair){key, value};
}

static void take_pair(char ***next, struct pairs *pairs) {
  const char *key = take(next);
  add_pair(pairs, key, take(next));
}

static void take_option(char ***next, struct options *options) {
  const char *word = take(next);
  if (!strcmp(word, "--threads")) options->threads = atoi(take(next));
  else if (!strcmp(word, "--set")) take_pair(next, &options->settings);
  else if (!strcmp(word, "--shape")) take_pair(next, &options->shapes);
  else if (!strcmp(word, "--below")) take_pair(next, &options->index_limits);
  else if (!strcmp(word, "--table")) take_pair(next, &options->tables);
  else if (!strcmp(word, "--signature")) add_pair(&options->signatures, take(next), "");
  else if (!strcmp(word, "--quantized")) add_pair(&options->quantized, take(next), "");
  else if (!strcmp(word, "--inferences")) options->inferences = (unsigned)atoi(take(next));
  else if (!strcmp(word, "--seconds")) options->seconds = atof(take(next));
  else if (!strcmp(word, "--vary")) options->vary = true;
  else if (!strcmp(word, "--unload")) options->unload = true;
  else if (!strcmp(word, "--save")) options->save = take(next);
  else if (!strcmp(word, "--expect")) options->expected = take(next);
  else if (word[0] != '-' && !options->input) options->input = word;
  else if (word[0] != '-' && !options->expected) options->expected = word;
  else usage();
}

struct options parse_options(char **words) {
  /* An engine may plan its memory anew after the first inference, so the peak can come in the second. */
  struct options options = {.threads = 1, .inferences = 3};
  char **next = words + 1;
  options.library = take(&next);
  options.model = take(&next);
  while (*next) take_option(&next, &options);
  if (options.threads < 1 || options.inferences < 2) usage();
  return options;
}
