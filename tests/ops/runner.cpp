// Runs one kernel outside Python, so that it can run under QEMU or a sanitizer.
//
//     runner KERNEL ISA THREADS DIRECTORY   each field is a file in DIRECTORY; prints the result
//     runner                                lists the supported instruction sets
//
// Every array gets a heap block of exactly its size, so a sanitizer detects out-of-bounds accesses.
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <type_traits>

#include "dispatch.h"

int main(int argc, char** argv) {
  if (argc == 1) {
    for (const auto* table : rvs::get_supported_tables()) std::cout << table->name << '\n';
    return 0;
  }
  const std::filesystem::path directory = argv[4];
  std::map<std::string, std::vector<char>> arrays;
  const auto run_kernel = [&]<class Problem>(bool (*function)(const Problem&, int)) {
    Problem problem{};
    problem.visit_fields([&]<class Field>(const char* name, Field& field) {
      const std::filesystem::path path = directory / name;
      std::ifstream file(path, std::ios::binary);
      if constexpr (!std::is_pointer_v<Field>) {
        file >> field;
      } else if (file) {
        auto& bytes = arrays[name] = std::vector<char>(std::filesystem::file_size(path));
        file.read(bytes.data(), bytes.size());
        field = reinterpret_cast<Field>(bytes.data());
      }
    });
    return function(problem, std::stoi(argv[3]));
  };
  std::cout << rvs::dispatch_kernel(argv[1], argv[2], run_kernel);
  for (const auto& [name, bytes] : arrays)
    std::ofstream(directory / name, std::ios::binary).write(bytes.data(), bytes.size());
}
