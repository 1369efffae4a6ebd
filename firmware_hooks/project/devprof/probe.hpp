// The calls that devprof shrink puts into Network::run(), in the two programs of its proof. See probe_main.hpp.
#ifndef DEVPROF_PROBE_HPP
#define DEVPROF_PROBE_HPP

#include <cstddef>

namespace devprof_probe {

// Reports the size that the program gave its own arena.
void arena_has(std::size_t bytes);
// Returns where a slot is in this run. The program's own table has it at `offset` in `arena`.
unsigned char *slot(const char *name, unsigned char *arena, std::size_t offset);
// Reports that a step begins. In a loop over bands, the same steps come again.
void step(int number);
// Reports that a layer has been written, or its next band.
void layer(const char *name, const volatile void *data, std::size_t bytes);

}  // namespace devprof_probe

#endif
