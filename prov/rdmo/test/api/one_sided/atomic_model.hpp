// SPDX-License-Identifier: BSD-2-Clause
// The atomics of fi_atomic(3), computed in the widest type of each kind and cut to size.
#pragma once

#include <rdma/fi_domain.h>

#include <vector>

#include "harness/pattern.hpp"

namespace rdmo::test {

// Integers use `bits`; the other types leave it 0, and use the other two.
struct AtomicValue {
  __uint128_t bits = 0;
  long double real = 0;
  long double imaginary = 0;

  bool operator==(const AtomicValue&) const = default;
};

struct AtomicType {
  enum class Kind { kSigned, kUnsigned, kReal, kComplex };

  [[nodiscard]] bool is_integer() const { return kind == Kind::kSigned || kind == Kind::kUnsigned; }
  [[nodiscard]] bool has(fi_op op) const;
  // Edge cases. The floating ones add and multiply exactly in every precision.
  [[nodiscard]] std::vector<AtomicValue> samples() const;
  [[nodiscard]] AtomicValue load(const uint8_t* element) const;
  void append(Bytes& array, const AtomicValue& value) const;
  // The target's new value.
  [[nodiscard]] AtomicValue apply(fi_op op, const AtomicValue& target, const AtomicValue& source,
                                  const AtomicValue& compare) const;

  fi_datatype id;
  Kind kind;
  size_t size;
};

std::vector<AtomicType> atomic_types();

}  // namespace rdmo::test
