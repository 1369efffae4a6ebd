// An application that runs a project's library as a probe runs its network. See probe_main.hpp.
//
// With C_INTERFACE it calls the library's C functions, and otherwise the class in the project's own header.
#include <iterator>

#ifdef C_INTERFACE
extern "C" {
void *network_create();
bool network_init(void *network);
void network_run(void *network, void *input, void *output);
}

namespace {
struct Network {
  void *const handle = network_create();
  bool init() { return network_init(handle); }
  void run(float *input, float *output) { network_run(handle, input, output); }
};
}  // namespace
#else
#include NETWORK_HEADER
#endif

#include "probe_main.hpp"

int main() { return devprof_probe::run<Network>(INPUT_VALUES, OUTPUT_VALUES); }
