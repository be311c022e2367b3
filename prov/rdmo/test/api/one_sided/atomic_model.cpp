// SPDX-License-Identifier: BSD-2-Clause
#include "one_sided/atomic_model.hpp"

#include <cstring>

namespace rdmo::test {
namespace {

using Kind = AtomicType::Kind;

__uint128_t sign_bit(const AtomicType& type) { return __uint128_t{1} << (8 * type.size - 1); }

AtomicValue cut_to_size(const AtomicType& type, AtomicValue value) {
  if (type.is_integer()) value.bits &= 2 * sign_bit(type) - 1;
  return value;
}

AtomicValue from_truth(const AtomicType& type, bool truth) {
  if (!truth) return {};
  return type.is_integer() ? AtomicValue{.bits = 1} : AtomicValue{.real = 1};
}

bool is_less(const AtomicType& type, const AtomicValue& left, const AtomicValue& right) {
  if (!type.is_integer()) return left.real < right.real;
  const __uint128_t bias = type.kind == Kind::kSigned ? sign_bit(type) : 0;
  return (left.bits ^ bias) < (right.bits ^ bias);
}

// For the operations that either store the source or leave the target alone.
bool stores_source(const AtomicType& type, fi_op op, const AtomicValue& target, const AtomicValue& source,
                   const AtomicValue& compare) {
  switch (op) {
    case FI_MIN:
      return is_less(type, source, target);
    case FI_MAX:
      return is_less(type, target, source);
    case FI_CSWAP:
      return compare == target;
    case FI_CSWAP_NE:
      return compare != target;
    case FI_CSWAP_LE:
      return !is_less(type, target, compare);
    case FI_CSWAP_LT:
      return is_less(type, compare, target);
    case FI_CSWAP_GE:
      return !is_less(type, compare, target);
    case FI_CSWAP_GT:
      return is_less(type, target, compare);
    default:
      return op == FI_ATOMIC_WRITE;
  }
}

template <class Real>
long double load_as(const uint8_t* bytes) {
  Real value = 0;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

long double load_real(const uint8_t* bytes, size_t size) {
  if (size == sizeof(float)) return load_as<float>(bytes);
  return size == sizeof(double) ? load_as<double>(bytes) : load_as<long double>(bytes);
}

template <class Value>
void append_as(Bytes& array, Value value, size_t size = sizeof(Value)) {
  array.resize(array.size() + size);
  std::memcpy(&array[array.size() - size], &value, size);
}

void append_real(Bytes& array, long double value, size_t size) {
  if (size == sizeof(float)) {
    append_as(array, static_cast<float>(value));
  } else if (size == sizeof(double)) {
    append_as(array, static_cast<double>(value));
  } else {
    append_as(array, value);
  }
}

}  // namespace

bool AtomicType::has(fi_op op) const {
  if (op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP) return is_integer();
  const bool needs_order = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);
  return !needs_order || kind != Kind::kComplex;
}

std::vector<AtomicValue> AtomicType::samples() const {
  if (kind == Kind::kReal) return {{}, {0, -0.0L}, {0, 0.5L}, {0, -2.25L}, {0, 96}};
  if (kind == Kind::kComplex) return {{}, {0, 0, 2}, {0, 0.5L, 0}, {0, 0.5L, -3}, {0, -4, 2}};
  const __uint128_t ones = ~__uint128_t{0};
  return {{}, {2}, cut_to_size(*this, {ones}), {sign_bit(*this)}, cut_to_size(*this, {ones / 255 * 0x5b})};
}

AtomicValue AtomicType::load(const uint8_t* element) const {
  if (kind == Kind::kReal) return {0, load_real(element, size)};
  if (kind == Kind::kComplex)
    return {0, load_real(element, size / 2), load_real(element + size / 2, size / 2)};
  AtomicValue value;
  std::memcpy(&value.bits, element, size);
  return value;
}

void AtomicType::append(Bytes& array, const AtomicValue& value) const {
  if (is_integer()) {
    append_as(array, value.bits, size);
  } else if (kind == Kind::kReal) {
    append_real(array, value.real, size);
  } else {
    append_real(array, value.real, size / 2);
    append_real(array, value.imaginary, size / 2);
  }
}

AtomicValue AtomicType::apply(fi_op op, const AtomicValue& target, const AtomicValue& source,
                              const AtomicValue& compare) const {
  const bool target_true = target != AtomicValue{};
  const bool source_true = source != AtomicValue{};
  switch (op) {
    case FI_SUM:
      return cut_to_size(
          *this, {target.bits + source.bits, target.real + source.real, target.imaginary + source.imaginary});
    case FI_PROD:
      return cut_to_size(
          *this, {target.bits * source.bits, target.real * source.real - target.imaginary * source.imaginary,
                  target.real * source.imaginary + target.imaginary * source.real});
    case FI_LOR:
      return from_truth(*this, target_true || source_true);
    case FI_LAND:
      return from_truth(*this, target_true && source_true);
    case FI_LXOR:
      return from_truth(*this, target_true != source_true);
    case FI_BOR:
      return {target.bits | source.bits};
    case FI_BAND:
      return {target.bits & source.bits};
    case FI_BXOR:
      return {target.bits ^ source.bits};
    case FI_MSWAP:
      return {(source.bits & compare.bits) | (target.bits & ~compare.bits)};
    default:
      return stores_source(*this, op, target, source, compare) ? source : target;
  }
}

std::vector<AtomicType> atomic_types() {
  return {{FI_INT8, Kind::kSigned, 1},
          {FI_UINT8, Kind::kUnsigned, 1},
          {FI_INT16, Kind::kSigned, 2},
          {FI_UINT16, Kind::kUnsigned, 2},
          {FI_INT32, Kind::kSigned, 4},
          {FI_UINT32, Kind::kUnsigned, 4},
          {FI_INT64, Kind::kSigned, 8},
          {FI_UINT64, Kind::kUnsigned, 8},
          {FI_INT128, Kind::kSigned, 16},
          {FI_UINT128, Kind::kUnsigned, 16},
          {FI_FLOAT, Kind::kReal, 4},
          {FI_DOUBLE, Kind::kReal, 8},
          {FI_LONG_DOUBLE, Kind::kReal, sizeof(long double)},
          {FI_FLOAT_COMPLEX, Kind::kComplex, 8},
          {FI_DOUBLE_COMPLEX, Kind::kComplex, 16},
          {FI_LONG_DOUBLE_COMPLEX, Kind::kComplex, 2 * sizeof(long double)}};
}

}  // namespace rdmo::test
