/* Finds the definitions that the hooks hide: through dlsym, or in the libraries' own tables if the process has none.
 *
 * Before glibc 2.34 dlsym is in libdl, which preloaded hooks must not need: one job may run programs on several C
 * libraries, and not each has that file. A process without libdl has opened no library privately, so the order in which
 * its libraries were loaded is the order in which the loader searches them. */
#include <link.h>

#include "hooks.h"

#ifndef DP_STATIC

#ifdef DP_PRELOAD
#define IF_THERE __attribute__((weak))
#define HAS_DLSYM (dlsym != NULL)
#else
#define IF_THERE
#define HAS_DLSYM true
#endif

/* Not from <dlfcn.h>: on 32-bit musl that leads to another dlsym, which swaps some functions for their 64-bit forms. */
void *dlsym(void *handle, const char *name) IF_THERE;
void *dlopen(const char *name, int flags) IF_THERE;
#define NEXT_DEFINITION ((void *)-1)
#define BIND_LAZILY 1

/* The bit of a symbol's version that marks it as kept for old programs only. */
#define OLD_VERSION 0x8000

extern const char __ehdr_start[] __attribute__((visibility("hidden")));

struct tables {
  const ElfW(Sym) * symbols;
  const char *names;
  const uint16_t *versions;
  const uint32_t *gnu_hash, *hash;
};

struct search {
  const char *name;
  bool is_past_hooks;
  void *found;
};

static struct tables tables_of(uintptr_t bias, const ElfW(Dyn) * entry) {
  struct tables tables = {0};
  for (; entry && entry->d_tag; entry++) {
    /* glibc has added the library's address to these, and other loaders have not. */
    uintptr_t value = entry->d_un.d_ptr;
    const void *table = (const void *)(value < bias ? value + bias : value);
    if (entry->d_tag == DT_SYMTAB) tables.symbols = table;
    if (entry->d_tag == DT_STRTAB) tables.names = table;
    if (entry->d_tag == DT_VERSYM) tables.versions = table;
    if (entry->d_tag == DT_GNU_HASH) tables.gnu_hash = table;
    if (entry->d_tag == DT_HASH) tables.hash = table;
  }
  return tables;
}

static bool defines(const struct tables *tables, uint32_t index, const char *name) {
  const ElfW(Sym) *symbol = &tables->symbols[index];
  if (symbol->st_shndx == SHN_UNDEF || (tables->versions && tables->versions[index] & OLD_VERSION)) return false;
  return dp_same(tables->names + symbol->st_name, name);
}

/* Each returns the index of the symbol that defines `name`, or 0. Reading through all the symbols instead would make
 * them resident. */
static uint32_t find_by_gnu_hash(const struct tables *tables, const char *name) {
  enum { BUCKET_COUNT, FIRST_SYMBOL, FILTER_WORDS, HEADER_WORDS = 4 };
  const uint32_t *header = tables->gnu_hash;
  const uint32_t *buckets = (const uint32_t *)((const uintptr_t *)(header + HEADER_WORDS) + header[FILTER_WORDS]);
  const uint32_t *chains = buckets + header[BUCKET_COUNT];
  uint32_t hash = 5381;
  for (const char *letter = name; *letter; letter++) hash = hash * 33 + (uint8_t)*letter;
  for (uint32_t index = buckets[hash % header[BUCKET_COUNT]]; index; index++) {
    uint32_t entry = chains[index - header[FIRST_SYMBOL]];
    if ((entry | 1) == (hash | 1) && defines(tables, index, name)) return index;
    if (entry & 1) break;
  }
  return 0;
}

static uint32_t find_by_hash(const struct tables *tables, const char *name) {
  const uint32_t bucket_count = tables->hash[0], *buckets = tables->hash + 2, *chains = buckets + bucket_count;
  uint32_t hash = 0;
  for (const char *letter = name; *letter; letter++) {
    hash = (hash << 4) + (uint8_t)*letter;
    hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
  }
  uint32_t index = buckets[hash % bucket_count];
  while (index && !defines(tables, index, name)) index = chains[index];
  return index;
}

struct dp_symbol dp_symbol_of(uintptr_t bias, uintptr_t dynamic_section, const char *name) {
  enum { INDIRECT_FUNCTION = 10, HARDWARE_CAPABILITIES = 16 };
  struct tables tables = tables_of(bias, (const void *)(bias + dynamic_section));
  uint32_t index = tables.gnu_hash ? find_by_gnu_hash(&tables, name) : tables.hash ? find_by_hash(&tables, name) : 0;
  if (!index) return (struct dp_symbol){NULL, 0};
  struct dp_symbol symbol = {(void *)(bias + tables.symbols[index].st_value), tables.symbols[index].st_size};
  if (ELF32_ST_TYPE(tables.symbols[index].st_info) == INDIRECT_FUNCTION)
    symbol.address = ((void *(*)(unsigned long))symbol.address)(dp_auxv(HARDWARE_CAPABILITIES));
  return symbol;
}

static int search_library(struct dl_phdr_info *library, size_t size, void *context) {
  struct search *search = context;
  (void)size;
  if (!search->is_past_hooks) {
    search->is_past_hooks = library->dlpi_addr == (uintptr_t)__ehdr_start;
    return 0;
  }
  for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
    if (segment->p_type == PT_DYNAMIC)
      search->found = dp_symbol_of(library->dlpi_addr, segment->p_vaddr, search->name).address;
  return search->found != NULL;
}

static void *search_tables(const char *name) {
  struct search search = {name, false, NULL};
  dl_iterate_phdr(search_library, &search);
  return search.found;
}

void *dp_next_symbol(const char *name) { return HAS_DLSYM ? dlsym(NEXT_DEFINITION, name) : search_tables(name); }

void *dp_symbol_in(const char *library, const char *name) {
  void *handle = HAS_DLSYM ? dlopen(library, BIND_LAZILY) : NULL;
  void *found = handle ? dlsym(handle, name) : search_tables(name);
  if (!found) __builtin_trap();
  return found;
}

#endif
