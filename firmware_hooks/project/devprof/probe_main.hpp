// The main program of a probe: it runs a network on several inputs, and prints a hash of every layer.
//
// PROBE_MODE says where the slots lie: "own" (where the program has them), "arena", "poison", "after" or "before".
// With "time" it only times inferences. PROBE_INPUTS has a digit for each inference: 0 is probe-input.npy, and the
// others are drawn from its values. The output for 0 is left in probe-output.
#ifndef DEVPROF_PROBE_MAIN_HPP
#define DEVPROF_PROBE_MAIN_HPP

#include <signal.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <memory>

#include "probe.hpp"
#include "probe_memory.hpp"

namespace devprof_probe {
namespace {

constexpr double seconds_of_timing = 0.25;
constexpr int most_timed_inferences = 50;

std::unique_ptr<Memory> memory;
bool hashing = false;
int present_step = -1;
struct LayerHash {
  std::string name;
  std::uint64_t hash;
  int next_row;
};
// The layers' hashes, in the order in which the layers were first written.
std::vector<LayerHash> hashes;
std::map<std::string, std::size_t> hash_index;

std::string setting(const char *name) {
  const char *value = std::getenv(name);
  if (!value) fail("to find its settings");
  return value;
}

// Returns the hash of bytes that lie at `offset` in a layer. Those of its parts, cut at whole words, add up to that of
// the whole.
std::uint64_t hashed(const volatile void *data, std::size_t bytes, std::uint64_t offset = 0) {
  std::uint64_t sum = 0;
  for (std::size_t at = 0; at < bytes; at += 4) {
    std::uint32_t word = 0;
    const char *from = static_cast<const char *>(const_cast<const void *>(data)) + at;
    bytes - at >= 4 ? std::memcpy(&word, from, 4) : std::memcpy(&word, from, bytes - at);
    std::uint64_t mixed = ((offset + at) << 30 | word) * 0x9E3779B97F4A7C15u;
    mixed = (mixed ^ mixed >> 32) * 0xBF58476D1CE4E5B9u;
    sum += mixed ^ mixed >> 32;
  }
  return sum;
}

LayerHash &hash_of(const char *name) {
  const auto known = hash_index.emplace(name, hashes.size());
  if (known.second) hashes.push_back({name, 0, 0});
  return hashes[known.first->second];
}

void on_fault(int signal, siginfo_t *info, void *) {
  static std::atomic_flag reported = ATOMIC_FLAG_INIT;
  while (reported.test_and_set()) pause();  // another thread is about to end the process
  const unsigned char *address = static_cast<unsigned char *>(info->si_addr);
  const Slot *slot = memory && signal == SIGSEGV ? memory->nearest(address, present_step) : nullptr;
  char line[1200];
  const int length = std::snprintf(line, sizeof line, "\nprobe: fault %d %d %s %td\n", signal, present_step,
                                   slot ? slot->name.c_str() : "-", slot ? address - slot->data : 0);
  _exit(write(1, line, length) < 0 ? 4 : 3);
}

void catch_faults() {
  struct sigaction action = {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO;
  for (int signal : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE}) sigaction(signal, &action, nullptr);
}

std::vector<float> given_input(std::size_t count) {
  std::vector<float> values(count);
  std::FILE *file = std::fopen("probe-input.npy", "rb");
  const long bytes = count * sizeof(float);
  if (!file || std::fseek(file, -bytes, SEEK_END) || std::fread(values.data(), bytes, 1, file) != 1) {
    fail("to read the input");
  }
  std::fclose(file);
  return values;
}

// Returns values in the range that the network expects, whatever that is, and the same for the same seed.
std::vector<float> drawn_from(const std::vector<float> &given, unsigned seed) {
  std::vector<float> values(given.size());
  std::uint64_t state = seed;
  for (float &value : values) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    value = given[static_cast<std::uint32_t>(state >> 32) % given.size()];
  }
  return values;
}

void save_output(const std::vector<float> &output) {
  std::FILE *file = std::fopen("probe-output", "wb");
  if (!file || std::fwrite(output.data(), output.size() * sizeof(float), 1, file) != 1 || std::fclose(file)) {
    fail("to write the output");
  }
}

void place_slots(const std::string &mode) {
  const std::map<std::string, Placing> placings = {{"arena", Placing::arena},
                                                   {"poison", Placing::poisoned_arena},
                                                   {"after", Placing::guard_after},
                                                   {"before", Placing::guard_before}};
  if (!placings.count(mode)) return;
  memory.reset(new Memory("probe-plan.txt", placings.at(mode), std::atoi(setting("PROBE_POISON").c_str())));
}

template <typename Network>
void infer(Network &network, std::vector<float> input, std::vector<float> &output) {
  hashes.clear();
  hash_index.clear();
  present_step = -1;
  std::fill(output.begin(), output.end(), 0.0f);
  network.run(input.data(), output.data());
  present_step = -1;
  std::printf("\nprobe: inference\n");
  for (const auto &layer : hashes) {
    std::printf("probe: layer %s %016llx\n", layer.name.c_str(), static_cast<unsigned long long>(layer.hash));
  }
  const unsigned long long hash = hashed(output.data(), output.size() * sizeof(float));
  std::printf("probe: output %016llx\n", hash);
  std::fflush(stdout);
}

// Prints the shortest time of an inference, which the rest of the board disturbed least, and then the mean processor
// time.
template <typename Network>
void time_inferences(Network &network, std::vector<float> input, std::vector<float> &output) {
  double total = 0, shortest = 0;
  int count = 0;
  const std::clock_t first_tick = std::clock();
  for (; count < most_timed_inferences && (count < 2 || total < seconds_of_timing); count++) {
    const auto start = std::chrono::steady_clock::now();
    network.run(input.data(), output.data());
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    shortest = count ? std::min(shortest, seconds) : seconds;
    total += seconds;
  }
  const double processor = static_cast<double>(std::clock() - first_tick) / CLOCKS_PER_SEC / count;
  std::printf("\nprobe: seconds %.9f %.9f\n", shortest, processor);
}

}  // namespace

void arena_has(std::size_t bytes) {
  if (memory && bytes != memory->arena_bytes) std::printf("\nprobe: compiled arena %zu\n", bytes);
}

void *find_slot(const char *name, const unsigned char *arena, void *own) {
  const Slot *planned = memory ? memory->find(name) : nullptr;
  if (!planned) return own;  // only another architecture has a use for it
  if (arena + planned->offset != own) std::printf("\nprobe: compiled %s\n", name);
  return planned->data;
}

void step(int number) {
  if (memory) memory->enter(number, present_step);
  present_step = number;
}

void layer(const char *name, const volatile void *data, std::size_t bytes) {
  if (hashing) hash_of(name).hash += hashed(data, bytes);
}

void band(const char *name, const volatile void *data, BandShape shape) {
  if (!hashing) return;
  LayerHash &layer = hash_of(name);
  for (; layer.next_row < shape.end; layer.next_row++) {
    for (std::size_t plane = 0; plane < shape.planes; plane++) {
      const std::size_t held = plane * shape.count + layer.next_row - shape.first;
      layer.hash += hashed(static_cast<const volatile char *>(data) + held * shape.row_bytes, shape.row_bytes,
                           (plane * shape.height + layer.next_row) * shape.row_bytes);
    }
  }
}

template <typename Network>
int run(std::size_t input_values, std::size_t output_values) {
  const std::string mode = setting("PROBE_MODE");
  const std::vector<float> given = given_input(input_values);
  std::vector<float> output(output_values);
  catch_faults();
  place_slots(mode);
  // It is never destroyed, since an overrun in the original may have spoilt the heap.
  Network &network = *new Network;
  if (!network.init()) fail("to set up the network");
  if (mode == "time") {
    time_inferences(network, given, output);
  } else {
    hashing = true;
    for (char digit : setting("PROBE_INPUTS")) {
      infer(network, digit == '0' ? given : drawn_from(given, digit - '0'), output);
      if (digit == '0' && mode == "own") save_output(output);
    }
  }
  std::printf("probe: done\n");
  return 0;
}

}  // namespace devprof_probe

#endif
