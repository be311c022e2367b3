// SPDX-License-Identifier: BSD-2-Clause
#include "harness/pattern.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace rdmo::test {
namespace {

// Patterns are copied and compared in blocks, which is quick without optimisation too.
constexpr size_t kPatternBlock = 4096;
constexpr size_t kPatternStarts = 65521;

// Filled before main: ThreadSanitizer does not see the guard of a lazy static in code that it did not
// instrument.
const auto kPatternNoise = []() noexcept {
  std::array<uint8_t, kPatternStarts + kPatternBlock> bytes{};
  // Never zero, so that even one byte differs from untouched memory.
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(1 + mix(i) % 255);
  return bytes;
}();

const uint8_t* pattern_block(uint64_t seed, size_t offset) {
  return kPatternNoise.data() + mix(mix(seed) + offset) % kPatternStarts;
}

testing::AssertionResult first_difference(const uint8_t* actual, const uint8_t* expected, size_t base,
                                          size_t len) {
  size_t at = 0;
  while (base + at + 1 < len && actual[at] == expected[at]) ++at;
  return testing::AssertionFailure() << "byte " << base + at << " of " << len << " is " << int{actual[at]}
                                     << ", not " << int{expected[at]};
}

}  // namespace

uint64_t mix(uint64_t value) {
  value = (value + 1) * 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93;
  return value ^ (value >> 32);
}

void fill_pattern(void* data, size_t len, uint64_t seed) {
  for (size_t at = 0; at < len; at += kPatternBlock)
    std::memcpy(static_cast<uint8_t*>(data) + at, pattern_block(seed, at), std::min(kPatternBlock, len - at));
}

Bytes pattern(size_t len, uint64_t seed) {
  Bytes bytes(len);
  fill_pattern(bytes.data(), len, seed);
  return bytes;
}

testing::AssertionResult has_pattern(const void* data, size_t len, uint64_t seed) {
  for (size_t at = 0; at < len; at += kPatternBlock) {
    const uint8_t* actual = static_cast<const uint8_t*>(data) + at;
    const uint8_t* expected = pattern_block(seed, at);
    if (std::memcmp(actual, expected, std::min(kPatternBlock, len - at)) != 0)
      return first_difference(actual, expected, at, len);
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult same_bytes(const void* actual, const void* expected, size_t len) {
  if (len == 0 || std::memcmp(actual, expected, len) == 0) return testing::AssertionSuccess();
  return first_difference(static_cast<const uint8_t*>(actual), static_cast<const uint8_t*>(expected), 0, len);
}

testing::AssertionResult all_bytes(const void* data, size_t len, uint8_t value) {
  const auto* bytes = static_cast<const uint8_t*>(data);
  if (len == 0 || (bytes[0] == value && std::memcmp(bytes, bytes + 1, len - 1) == 0))
    return testing::AssertionSuccess();
  return first_difference(bytes, Bytes(len, value).data(), 0, len);
}

}  // namespace rdmo::test
