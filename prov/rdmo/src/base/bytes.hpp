// Views of bytes, and the loads, stores and copies that the data path makes through them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

// For the few functions on the small-message path that the compiler would leave as calls.
#define RDMO_INLINE [[gnu::always_inline]] inline

namespace rdmo {

static_assert(std::endian::native == std::endian::little, "the wire and the logs are little-endian");

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kCacheLine = 64;

// A type that may be sent as it is: padding would leak memory.
template <class T>
concept Plain = std::has_unique_object_representations_v<T>;

template <Plain T>
Bytes bytes_of(const T& value) noexcept {
  return {reinterpret_cast<const std::byte*>(&value), sizeof value};
}

template <class T>
T load(const void* from) noexcept {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(void* to, const T& value) noexcept {
  std::memcpy(to, &value, sizeof value);
}

// Copies a T off the front of `from`. It is checked afterwards, since the peer may still write to the source.
template <Plain T>
[[nodiscard]] bool take(Bytes& from, T& value) noexcept {
  if (from.size() < sizeof value) return false;
  std::memcpy(&value, from.data(), sizeof value);
  from = from.subspan(sizeof value);
  return true;
}

// glibc copies up to this much by vectors, and more by x86's string instruction. On a frame's lines, which
// another CPU holds, that can take three times as long.
inline constexpr size_t kVectorCopyBytes = 2 * kKiB;

[[gnu::noinline]] inline void copy_by_vectors(void* to, const void* from, size_t length) noexcept {
  for (size_t at = 0; at < length; at += kVectorCopyBytes) {
    size_t part = std::min(kVectorCopyBytes, length - at);
    asm("" : "+r"(part));  // A compiler that knows a bound makes a slow copy of its own.
    std::memcpy(static_cast<std::byte*>(to) + at, static_cast<const std::byte*>(from) + at, part);
  }
}

// memcpy, but by vectors up to the size of a frame's data.
RDMO_INLINE void copy_long(void* to, const void* from, size_t length) noexcept {
  constexpr size_t kMostBytes = 32 * kKiB;
  if (length - (kVectorCopyBytes + 1) < kMostBytes - kVectorCopyBytes)
    return copy_by_vectors(to, from, length);
  std::memcpy(to, from, length);
}

// memcpy without the call for the smallest sizes; null is allowed where `length` is 0.
RDMO_INLINE void copy_bytes(void* to, const void* from, size_t length) noexcept {
  auto* out = static_cast<std::byte*>(to);
  const auto* in = static_cast<const std::byte*>(from);
  if (length >= 8 && length <= 16) {
    store(out, load<uint64_t>(in));
    store(out + length - 8, load<uint64_t>(in + length - 8));
  } else if (length != 0) {
    copy_long(out, in, length);
  }
}

// Above this, the C library copies faster, with its wider stores.
inline constexpr size_t kSmallBytes = 128;

// Up to kSmallBytes, without a call, for which the caller would have to save its registers.
RDMO_INLINE void copy_small(void* to, Bytes from) noexcept {
  auto* out = static_cast<std::byte*>(to);
  const std::byte* in = from.data();
  const size_t length = from.size();
  const auto move = [&]<size_t N>(size_t at) __attribute__((always_inline)) {
    std::memcpy(out + at, in + at, N);
  };
  const auto both_ends = [&]<size_t N>() __attribute__((always_inline)) {
    move.template operator()<N>(0);
    move.template operator()<N>(length - N);
  };
  if (length - 8 <= 8) [[likely]] {
    both_ends.operator()<8>();
  } else if (length - 33 <= 31) {
    both_ends.operator()<32>();
  } else if (length > 64) {
    both_ends.operator()<64>();
  } else if (length > 16) {
    both_ends.operator()<16>();
  } else if (length >= 4) {
    both_ends.operator()<4>();
  } else if (length != 0) {
    both_ends.operator()<1>();
    move.operator()<1>(length / 2);
  }
}

// As copy_small, for bytes that the caller may just have stored. A load that is wider than those stores would
// wait for all earlier ones, among them our last to memory that another CPU reads.
RDMO_INLINE void copy_fresh(void* to, Bytes from) noexcept {
  auto* out = static_cast<std::byte*>(to);
  const size_t length = from.size();
  const auto words = [&]<size_t N>(size_t start) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (size_t at = 0; at < N; at += sizeof(uint64_t)) {
      auto word = load<uint64_t>(from.data() + start + at);
      asm("" : "+r"(word));  // Or the compiler would join them.
      store(out + start + at, word);
    }
  };
  const auto both_ends = [&]<size_t N>() __attribute__((always_inline)) {
    words.template operator()<N>(0);
    words.template operator()<N>(length - N);
  };
  if (length - 8 <= 8) {
    both_ends.operator()<8>();
  } else if (length - 33 <= 31) {
    both_ends.operator()<32>();
  } else if (length - 17 <= 15) {
    both_ends.operator()<16>();
  } else if (length > 64) {
    both_ends.operator()<64>();
  } else {
    copy_small(to, from);
  }
}

template <bool Fresh = false>
RDMO_INLINE void copy_mostly_small(void* to, Bytes from) noexcept {
  if (from.size() <= kSmallBytes) [[likely]]
    return Fresh ? copy_fresh(to, from) : copy_small(to, from);
  size_t length = from.size();
  asm("" : "+r"(length));  // A compiler that knows a bound makes a slow copy of its own.
  copy_long(to, from.data(), length);
}

// Takes a line from other caches. Compilers use x86's instruction only when told that the CPU has it, but one
// without it does nothing.
RDMO_INLINE void prefetch_to_write(const std::byte* line) noexcept {
#ifdef __x86_64__
  asm volatile("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

constexpr size_t round_up(size_t value, size_t power_of_two) noexcept {
  return (value + power_of_two - 1) & ~(power_of_two - 1);
}

inline uint64_t address_of(const void* pointer) noexcept { return reinterpret_cast<uintptr_t>(pointer); }

inline std::byte* pointer_at(uint64_t address) noexcept {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// A bijection in which every input bit reaches every output bit.
constexpr uint64_t mix(uint64_t value) noexcept {
  value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93ULL;
  value = (value ^ (value >> 32)) * 0xd6e8feb86659fd93ULL;
  return value ^ (value >> 32);
}

}  // namespace rdmo
