// Runs a test once for each seed.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "dice.hpp"

namespace rdmo::test {

inline uint64_t number_from_environment(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets it meanwhile.
  if (text == nullptr) return fallback;
  const char* end = text + std::strlen(text);
  uint64_t number = 0;
  const auto parsed = std::from_chars(text, end, number);
  if (parsed.ec != std::errc() || parsed.ptr != end || number == 0)
    ADD_FAILURE() << name << " has to be a whole number from 1";
  return number;
}

// RDMO_TEST_SEEDS replaces `count`. RDMO_TEST_SEED is the first seed, and by itself the only one.
template <class Body>
void for_each_seed(uint64_t count, Body body) {
  const uint64_t chosen = number_from_environment("RDMO_TEST_SEED", 0);
  count = number_from_environment("RDMO_TEST_SEEDS", chosen != 0 ? 1 : count);
  // A crash prints no trace, so a run with a chosen count names each seed beforehand.
  const bool names_each = number_from_environment("RDMO_TEST_SEEDS", 0) != 0;
  for (uint64_t i = 0; i < count && !testing::Test::HasFailure(); ++i) {
    const uint64_t seed = std::max<uint64_t>(chosen, 1) + i;
    SCOPED_TRACE("replay with RDMO_TEST_SEED=" + std::to_string(seed));
    if (names_each) (void)std::fprintf(stderr, "seed %s\n", std::to_string(seed).c_str());
    alarm(120);  // The deadline is for one seed, however many there are.
    try {
      Dice dice(seed);
      body(dice);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  }
}

}  // namespace rdmo::test
