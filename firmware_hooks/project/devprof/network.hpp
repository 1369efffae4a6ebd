// The C++ side of network.h. Sizes here come from the target's compiler, never from the estimator.
#ifndef DEVPROF_NETWORK_HPP
#define DEVPROF_NETWORK_HPP

#include <climits>
#include <string>
#include <type_traits>

#include "network.h"

namespace devprof_hooks {

enum phase { in_main = 1, in_construct, in_init, in_run };

class scope {
 public:
  explicit scope(phase entered) : previous_(devprof_net_phase(entered)) {}
  ~scope() { devprof_net_phase(previous_); }
  scope(const scope &) = delete;

 private:
  int previous_;
};

// The first and the last member of the network class: member initialisers run between the two.
struct members_begin {
  int previous = devprof_net_phase(in_construct);
};
struct members_end {
  members_end(const members_begin &begin) { devprof_net_phase(begin.previous); }
};

// Wraps the count of an allocation, which it passes on unchanged.
template <typename Element, typename Count>
inline Count tag(const char *name, const char *kind, const char *type, const char *site, Count count) {
  devprof_net_tag(name, kind, type, site, sizeof(Element) * static_cast<size_t>(count));
  return count;
}

// Returns a tensor's bytes, from the product of its shape. That of a class type counts bits, in whole elements.
template <typename Element>
inline size_t tensor_bytes(unsigned long long count) {
  const size_t per_element = std::is_class<Element>::value ? sizeof(Element) * CHAR_BIT : 1;
  return static_cast<size_t>((count + per_element - 1) / per_element * sizeof(Element));
}

inline void append_to_string(void *string, const char *text, size_t size) {
  static_cast<std::string *>(string)->append(text, size);
}

// Repeats some work, with three checkpoints. Checkpoints at doubling counts also catch a container that grows by
// doubling.
template <typename Work>
inline void repeat(const char *name, unsigned repeats, Work work) {
  for (unsigned done = 1; done <= repeats; done++) {
    work();
    if (done == repeats / 4 || done == repeats / 2 || done == repeats) devprof_net_checkpoint(name, done);
  }
}

template <typename Network>
inline auto repeat_lives(unsigned repeats, int) -> decltype(void(Network().init())) {
  repeat("cycle", repeats, [] {
    Network network;
    network.init();
  });
}
template <typename Network>
inline void repeat_lives(unsigned, long) {}

template <typename Network, typename Run>
__attribute__((cold, noinline)) void leak_test(unsigned repeats, Run run) {
  repeat("inference", repeats, run);
  repeat_lives<Network>(repeats, 0);
  devprof_net_checkpoint(nullptr, 0);
}

}  // namespace devprof_hooks

#endif
