// SPDX-License-Identifier: BSD-2-Clause
// Bytes that depend on a seed and on their offset, so that stale, shifted or swapped data shows.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace rdmo::test {

using Bytes = std::vector<uint8_t>;

// Spreads the bits of a number: a repeatable stand-in for a random one.
uint64_t mix(uint64_t value);

// A shorter pattern is a prefix of a longer one with the same seed.
void fill_pattern(void* data, size_t len, uint64_t seed);
Bytes pattern(size_t len, uint64_t seed);

// For EXPECT_TRUE. A failure names the first wrong byte.
testing::AssertionResult has_pattern(const void* data, size_t len, uint64_t seed);
testing::AssertionResult same_bytes(const void* actual, const void* expected, size_t len);
testing::AssertionResult all_bytes(const void* data, size_t len, uint8_t value);

}  // namespace rdmo::test
