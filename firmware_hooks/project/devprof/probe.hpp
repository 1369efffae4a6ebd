// The calls that devprof shrink puts into Network::run(), in the two programs of its proof. See probe_main.hpp.
#ifndef DEVPROF_PROBE_HPP
#define DEVPROF_PROBE_HPP

#include <cstddef>

namespace devprof_probe {

// Reports the size that the program gave its own arena.
void arena_has(std::size_t bytes);
// Returns where a slot is in this run. The program itself has it at `own`, in `arena`.
void *find_slot(const char *name, const unsigned char *arena, void *own);
template <typename T>
T *slot(const char *name, const unsigned char *arena, T *own) {
  return static_cast<T *>(find_slot(name, arena, own));
}
// Reports that a step begins. In a loop over bands, the same steps come again.
void step(int number);
// Reports that a layer has been written.
void layer(const char *name, const volatile void *data, std::size_t bytes);

// A layer lies in `planes` of `height` rows each. Of those, a band holds `count` from `first` on, which are right from
// where the band before ended up to `end`.
struct BandShape {
  std::size_t planes, height, row_bytes;
  int first, count, end;
};
// Reports that the next band of a layer has been written.
void band(const char *name, const volatile void *data, BandShape shape);

}  // namespace devprof_probe

#endif
