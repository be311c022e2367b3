// SPDX-License-Identifier: BSD-2-Clause
#include "payload.hpp"

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "gpu.hpp"

namespace bench {
namespace {

// Odd and dense, so that every byte differs from word to word.
constexpr uint64_t kWordStep = 0x9e3779b97f4a7c15;

std::byte* host_copy(size_t bytes) {
  static std::vector<std::byte> copy;
  if (copy.size() < bytes) copy.resize(bytes);
  return copy.data();
}

}  // namespace

void Payload::write_extent(std::byte* data, size_t extent, uint64_t stamp) {
  const size_t size = extent & ~kOnDevice;
  if (size == 0) return;
  if (size == extent) return write_words(data, size, stamp);
  std::byte* copy = host_copy(size);
  write_words(copy, size, stamp);
  gpu::upload(data, copy, size);
}

void Payload::check_extent(const std::byte* data, size_t extent, uint64_t stamp) {
  const size_t size = extent & ~kOnDevice;
  if (size == 0) return;
  if (size == extent) return check_words(data, size, stamp);
  std::byte* copy = host_copy(size);
  gpu::download(copy, data, size);
  check_words(copy, size, stamp);
}

void Payload::write_words(std::byte* data, size_t size, uint64_t word) {
#pragma GCC unroll 4
  for (; size >= kWord; size -= kWord, data += kWord, word += kWordStep) std::memcpy(data, &word, kWord);
  std::memcpy(data, &word, size);
}

void Payload::check_words(const std::byte* data, size_t size, uint64_t stamp) {
  uint64_t word = stamp;
  uint64_t difference = 0;
#pragma GCC unroll 4
  for (; size >= kWord; size -= kWord, data += kWord, word += kWordStep) {
    uint64_t found = 0;
    std::memcpy(&found, data, kWord);
    difference |= found ^ word;
  }
  if (difference != 0 || std::memcmp(data, &word, size) != 0) {
    throw std::runtime_error(fmt::format("wrong data arrived in operation {}", stamp - 1));
  }
}

std::vector<uint32_t> shuffled(size_t count) {
  std::vector<uint32_t> order(count);
  for (size_t i = 0; i < count; ++i) {
    order[i] = static_cast<uint32_t>(i);
    std::swap(order[i], order[scramble(i) % (i + 1)]);
  }
  return order;
}

}  // namespace bench
