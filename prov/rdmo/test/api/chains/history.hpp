// SPDX-License-Identifier: BSD-2-Clause
// Decides whether the history of one key is linearizable.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

namespace rdmo::test::chains {

// A GET or a PUT. No two PUTs have the same value, and the key starts with the value 0.
struct Event {
  static constexpr uint64_t kNever = UINT64_MAX;

  bool is_put = false;
  uint64_t value = 0;
  uint64_t began = 0;       // Times are distinct, and above 1.
  uint64_t ended = kNever;  // A PUT that never ends may take effect at any later time, or not at all.
};

testing::AssertionResult is_linearizable(const std::vector<Event>& history);

}  // namespace rdmo::test::chains
