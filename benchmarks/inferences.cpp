// An application on a project's library. It prints the time of its first 20 inferences, in microseconds.
#include <chrono>
#include <cstdio>
#include <vector>

#include "network.h"

int main() {
  std::vector<float> input(1 << 22, 0.5f), output(1 << 22);  // room for any network's
  Network network;
  if (!network.init()) return 1;
  auto started = std::chrono::steady_clock::now();
  for (int i = 0; i < 20; i++) network.run(input.data(), output.data());
  std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - started;
  std::printf("TotalRunTime %.0f\n", taken.count());
}
