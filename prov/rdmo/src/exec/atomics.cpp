#include "exec/atomics.hpp"

#include <atomic>
#include <complex>

#include "base/bytes.hpp"
#include "exec/vectors.hpp"
#include "wire/atomic_types.hpp"

namespace rdmo {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

template <class T>
constexpr bool kIsInteger = std::is_integral_v<T> || std::is_same_v<T, Int128> || std::is_same_v<T, Uint128>;

template <size_t N>
using Word = std::conditional_t<
    N == 1, uint8_t,
    std::conditional_t<N == 2, uint16_t,
                       std::conditional_t<N == 4, uint32_t, std::conditional_t<N == 8, uint64_t, Uint128>>>>;

template <class T>
T combine_integers(unsigned op, T old, T operand, T compare) {
  // Unsigned and at least as wide as int, so that overflow wraps.
  using Wide = Word<std::max<size_t>(sizeof(T), 8)>;
  const auto a = static_cast<Wide>(old);         // NOLINT(bugprone-signed-char-misuse)
  const auto b = static_cast<Wide>(operand);     // NOLINT(bugprone-signed-char-misuse)
  const auto mask = static_cast<Wide>(compare);  // NOLINT(bugprone-signed-char-misuse)
  switch (op) {
    case FI_SUM:
      return static_cast<T>(a + b);
    case FI_PROD:
      return static_cast<T>(a * b);
    case FI_BOR:
      return static_cast<T>(a | b);
    case FI_BAND:
      return static_cast<T>(a & b);
    case FI_BXOR:
      return static_cast<T>(a ^ b);
    default:
      return static_cast<T>((b & mask) | (a & ~mask));
  }
}

template <class T>
bool replaces_by_order(unsigned op, T old, T operand, T compare) {
  switch (op) {
    case FI_MIN:
      return operand < old;
    case FI_MAX:
      return operand > old;
    case FI_CSWAP_LE:
      return compare <= old;
    case FI_CSWAP_LT:
      return compare < old;
    case FI_CSWAP_GE:
      return compare >= old;
    default:
      return compare > old;
  }
}

// Changes `value`, or returns false if it stays.
template <class T>
bool combine(unsigned op, T& value, T operand, T compare) {
  const auto replace_if = [&](bool condition) {
    if (condition) value = operand;
    return condition;
  };
  switch (op) {
    case FI_ATOMIC_READ:
      return false;
    case FI_ATOMIC_WRITE:
      return replace_if(true);
    case FI_CSWAP:
      return replace_if(compare == value);
    case FI_CSWAP_NE:
      return replace_if(compare != value);
    case FI_LOR:
      value = T(value != T() || operand != T());
      return true;
    case FI_LAND:
      value = T(value != T() && operand != T());
      return true;
    case FI_LXOR:
      value = T((value != T()) != (operand != T()));
      return true;
    case FI_SUM:
    case FI_PROD:
    case FI_BOR:
    case FI_BAND:
    case FI_BXOR:
    case FI_MSWAP:
      if constexpr (kIsInteger<T>) {
        value = combine_integers(op, value, operand, compare);
      } else {
        value = op == FI_SUM ? value + operand : value * operand;
      }
      return true;
    default:
      if constexpr (std::totally_ordered<T>)
        return replace_if(replaces_by_order(op, value, operand, compare));
      return false;
  }
}

// Programs build locks from atomics, so these order the accesses around them.
template <class T>
void apply_by_cpu_atomic(unsigned op, std::byte* target, T operand, T compare, std::byte* old) {
  using Bits = Word<sizeof(T)>;
  const std::atomic_ref<Bits> word(*reinterpret_cast<Bits*>(target));
  Bits seen = 0;
  if (kIsInteger<T> && op == FI_SUM) {
    seen = word.fetch_add(load<Bits>(&operand), std::memory_order_acq_rel);
  } else {
    seen = word.load(std::memory_order_acquire);
    for (T value = load<T>(&seen); combine(op, value, operand, compare); value = load<T>(&seen)) {
      if (word.compare_exchange_weak(seen, load<Bits>(&value), std::memory_order_acq_rel)) break;
    }
  }
  if (old != nullptr) store(old, seen);
}

// x86's long double has six bytes of padding, which must not carry our stack into the target.
template <class T>
void store_value(std::byte* target, const T& value) {
  if constexpr (std::is_same_v<T, std::complex<long double>>) {
    store_value(target, value.real());
    store_value(target + sizeof(long double), value.imag());
  } else {
    constexpr bool kPadded = std::is_same_v<T, long double> && std::numeric_limits<long double>::digits == 64;
    std::memcpy(target, &value, kPadded ? 10 : sizeof value);
  }
}

template <class T>
void apply_elements(unsigned op, std::byte* target, const std::byte* operands, const std::byte* compares,
                    std::byte* old, size_t count, bool shared) {
  const bool atomically = shared && address_of(target) % sizeof(T) == 0;
  const size_t bytes = count * sizeof(T);
  bool tried_vectors = count == 1 || op == FI_ATOMIC_READ;
  for (size_t at = 0; at < bytes; at += sizeof(T)) {
    if constexpr (std::is_arithmetic_v<T> && sizeof(T) <= 8) {
      if (!tried_vectors && (!atomically || address_of(target + at) % vectors::kAtomicBytes == 0))
          [[unlikely]] {
        tried_vectors = true;
        at += vectors::reduce<T>(op, atomically, target + at, operands + at,
                                 old != nullptr ? old + at : nullptr, bytes - at);
        if (at == bytes) return;
      }
    }
    const T operand = op != FI_ATOMIC_READ ? load<T>(operands + at) : T();
    const T compare = op >= FI_CSWAP ? load<T>(compares + at) : T();
    std::byte* result = old != nullptr ? old + at : nullptr;
    if constexpr (sizeof(T) <= 8) {
      if (atomically) {
        apply_by_cpu_atomic(op, target + at, operand, compare, result);
        continue;
      }
    }
    if (result != nullptr) std::memcpy(result, target + at, sizeof(T));
    T value = load<T>(target + at);
    if (combine(op, value, operand, compare)) store_value(target + at, value);
  }
}

// In the order of enum fi_datatype.
template <class... T>
constexpr std::array kAppliersOf{&apply_elements<T>...};
constexpr auto kAppliers = kAppliersOf<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t,
                                       uint64_t, float, double, std::complex<float>, std::complex<double>,
                                       long double, std::complex<long double>, Int128, Uint128>;

}  // namespace

void apply_atomic(unsigned datatype, unsigned op, std::byte* target, const std::byte* operand,
                  const std::byte* compare, std::byte* old, size_t count) noexcept {
  kAppliers[datatype](op, target, operand, compare, old, count, true);
}

void apply_to_copy(unsigned datatype, unsigned op, std::byte* target, const std::byte* operand,
                   const std::byte* compare, std::byte* old, size_t count) noexcept {
  kAppliers[datatype](op, target, operand, compare, old, count, false);
}

}  // namespace rdmo
