// SPDX-License-Identifier: BSD-2-Clause
#include "os/mappings.hpp"

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <memory>

namespace rdmo {

bool for_each_mapping(Bytes memory, const std::function<void(const MappedRange&)>& visit) {
  // With "c", no call on the stream is a cancellation point.
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/self/maps", "rce"), std::fclose);
  if (!maps) return false;
  for (std::array<char, 5 * PATH_MAX> line; std::fgets(line.data(), line.size(), maps.get()) != nullptr;) {
    char* next = nullptr;
    MappedRange range{};
    range.start = std::strtoull(line.data(), &next, 16);
    range.end = std::strtoull(next + 1, &next, 16);
    if (range.start >= address_of(memory.data()) + memory.size()) break;
    if (range.end <= address_of(memory.data())) continue;
    range.shared = next[4] == 's';
    range.offset = std::strtoull(next + 5, &next, 16);
    if (const char* path = std::strchr(next, '/')) range.path = {path, std::strcspn(path, "\n")};
    visit(range);
  }
  return std::ferror(maps.get()) == 0;
}

}  // namespace rdmo
