// SPDX-License-Identifier: BSD-2-Clause
// For tests that a seed decides.
//   RDMO_TEST_SEED   the first seed, and by itself the only one
//   RDMO_TEST_SEEDS  how many seeds each runs
#pragma once

#include "harness/harness.hpp"

namespace rdmo::test {

inline std::optional<uint64_t> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  char* rest = nullptr;
  const uint64_t number = std::strtoull(text, &rest, 10);
  if (rest == text || *rest != '\0') fail(std::string(variable) + " must be a number");
  return number;
}

inline unsigned deadline_seconds() {
  return static_cast<unsigned>(number_in("RDMO_TEST_DEADLINE").value_or(60));
}

// Gives the seed the deadline of a whole test. Returns its name, for failures.
inline const std::string& begin_seed(uint64_t seed) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  static std::string name;
  name = std::string(test.test_suite_name()) + "." + test.name() +
         " with RDMO_TEST_SEED=" + std::to_string(seed);
  arm_watchdog(name.c_str(), deadline_seconds());
  return name;
}

}  // namespace rdmo::test
