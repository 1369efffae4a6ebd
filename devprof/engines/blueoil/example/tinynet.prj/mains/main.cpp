// The debug binary: lm_ARCH.elf INPUT.npy EXPECTED.npy. Like Blueoil's, it exits 0 even if the comparison fails.
#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <vector>

#include "network.h"

namespace {

// Reads `count` float32 values from a .npy file of format 1.0.
bool load(const char *path, std::size_t count, std::vector<float> &values) {
  std::ifstream file(path, std::ios::binary);
  unsigned char start[10] = {};
  file.read(reinterpret_cast<char *>(start), sizeof start).ignore(start[8] | start[9] << 8);
  values.resize(count);
  return file.read(reinterpret_cast<char *>(values.data()), count * sizeof(float)) && file.peek() == EOF;
}

struct Measurement {
  using Clock = std::chrono::steady_clock;
  static Clock::time_point started, stopped;
  static void Start() { started = Clock::now(); }
  static void Stop() { stopped = Clock::now(); }
  static long microseconds() {
    return std::chrono::duration_cast<std::chrono::microseconds>(stopped - started).count();
  }
};
Measurement::Clock::time_point Measurement::started, Measurement::stopped;

}  // namespace

namespace dlk_test {

void compare(const std::vector<float> &output, const std::vector<float> &expected) {
  int wrong = 0;
  for (std::size_t i = 0; i < output.size(); i++) wrong += !(std::abs(output[i] - expected[i]) < 1e-5f);
  std::cout << "Comparison: tinynet " << (wrong ? "failed" : "succeeded") << std::endl;
  if (wrong) std::cout << "Failed count: " << wrong << std::endl;
}

}  // namespace dlk_test

int main(int argc, char **argv) {
  if (argc != 3) {
    std::cout << "Usage: " << argv[0] << " INPUT.npy EXPECTED.npy" << std::endl;
    return 1;
  }
  std::vector<float> input, expected, output(10);
  if (!load(argv[1], 32 * 32 * 3, input) || !load(argv[2], output.size(), expected)) {
    std::cout << "Unable to load the debug data: the shapes are 1x32x32x3 and 1x10" << std::endl;
    return 255;
  }
  Network network;
  if (!network.init()) return 1;
  Measurement::Start();
  network.run(input.data(), output.data());
  Measurement::Stop();
  dlk_test::compare(output, expected);
  std::cout << "TotalRunTime " << Measurement::microseconds() << " us" << std::endl;
  return 0;
}
