// SPDX-License-Identifier: BSD-2-Clause
// The model test's only source of chance.
#pragma once

#include <algorithm>
#include <bit>
#include <initializer_list>

#include "harness/pattern.hpp"

namespace rdmo::test::model {

class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(mix(seed)) {}

  uint64_t below(uint64_t bound) { return mix(state_++) % bound; }
  uint64_t between(uint64_t least, uint64_t most) { return least + below(most - least + 1); }
  bool one_in(uint64_t count) { return below(count) == 0; }

  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

  // Every order of magnitude is as likely as any other. A quarter of the results lie near a power of two,
  // where a protocol's limit less its headers would be.
  size_t size(size_t least, size_t most) {
    const size_t power = size_t{1} << between(std::bit_width(least), std::bit_width(most)) >> 1;
    const size_t low = std::max(least, power);
    if (!one_in(4)) return between(low, std::max(low, std::min(most, 2 * power - (power != 0 ? 1 : 0))));
    const size_t short_by = one_in(2) ? below(3) : below(130);
    return std::clamp(power + 1 - std::min(power, short_by), least, most);
  }

 private:
  uint64_t state_;
};

}  // namespace rdmo::test::model
