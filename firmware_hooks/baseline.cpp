// A network with no buffers, weights or kernels: what the C and C++ runtimes alone cost on a target.
// Like any test harness, it reads a file, parses and formats numbers, and starts its threads.
#include <cmath>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <string>

int main(int argc, char **argv) {
  std::ifstream file(argv[0], std::ios::binary);
  std::map<std::string, unsigned long> fields;
  std::istringstream header("shape 32");
  std::string key;
  while (header >> key) header >> fields[key];
#ifdef _OPENMP
#pragma omp parallel
#endif
  std::cout << std::flush;
  std::cout << file.get() + std::stoul("1") << ' ' << std::exp(static_cast<float>(argc)) << std::endl;
  return 0;
}
