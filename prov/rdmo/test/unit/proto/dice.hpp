// Seeded choices.
#pragma once

#include <initializer_list>

#include "base/bytes.hpp"

namespace rdmo::test {

// The same sequence with every standard library, which <random>'s distributions do not promise.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(mix(seed + 1)) {}

  uint64_t word() { return mix(state_ += 0x9e3779b97f4a7c15ULL); }
  size_t below(size_t limit) { return word() % limit; }
  size_t between(size_t least, size_t most) { return least + below(most - least + 1); }
  bool chance(unsigned percent) { return percent != 0 && below(100) < percent; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  uint64_t state_;
};

}  // namespace rdmo::test
