// SPDX-License-Identifier: BSD-2-Clause
// Applies the reductions to several elements at a time.
#pragma once

#include <rdma/fi_atomic.h>

#include <atomic>
#include <bit>
#include <functional>

#include "base/bytes.hpp"

namespace rdmo::vectors {

// The most that one CPU atomic changes. It is atomic with narrower ones on its parts. The thread sanitizer
// sees no assembly.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
inline constexpr size_t kAtomicBytes = 16;
#else
inline constexpr size_t kAtomicBytes = 8;
#endif

template <class T, size_t Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using): GCC needs it so.
};
using Block = VectorOf<uint64_t, kAtomicBytes>::Type;

inline std::atomic_ref<uint64_t> word_at(std::byte* at) noexcept {
  return std::atomic_ref<uint64_t>(*reinterpret_cast<uint64_t*>(at));
}

// Replaces the block by what `change` makes of it, and returns what it was.
RDMO_INLINE Block change_block(std::byte* at, auto change) noexcept {
  uint64_t low = word_at(at).load(std::memory_order_relaxed);
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
  uint64_t high = word_at(at + sizeof low).load(std::memory_order_relaxed);
  for (bool done = false; !done;) {  // NOLINT(bugprone-infinite-loop): the assembly sets it.
    const Block wanted = change(Block{low, high});
    asm volatile("lock cmpxchg16b (%3)"
                 : "=@ccz"(done), "+a"(low), "+d"(high)
                 : "r"(at), "b"(wanted[0]), "c"(wanted[1])
                 : "memory");
  }
  return Block{low, high};
#else
  while (!word_at(at).compare_exchange_weak(low, change(Block{low})[0], std::memory_order_acq_rel)) {
  }
  return Block{low};
#endif
}

// Returns the bytes that it has done, from the start.
template <class T, class Combine>
size_t reduce_by(Combine combine, bool atomically, std::byte* target, const std::byte* operands,
                 std::byte* old, size_t bytes) noexcept {
  using Private = typename VectorOf<T, 16>::Type;
  using Shared = typename VectorOf<T, kAtomicBytes>::Type;
  size_t at = 0;
  for (; !atomically && at + sizeof(Private) <= bytes; at += sizeof(Private)) {
    const auto value = load<Private>(target + at);
    store(target + at, combine(value, load<Private>(operands + at)));
    if (old != nullptr) store(old + at, value);
  }
  for (; atomically && at + sizeof(Shared) <= bytes; at += sizeof(Shared)) {
    const auto operand = load<Shared>(operands + at);
    const Block value = change_block(target + at, [&](Block seen) {
      return std::bit_cast<Block>(combine(std::bit_cast<Shared>(seen), operand));
    });
    if (old != nullptr) store(old + at, value);
  }
  return at;
}

// As reduce_by, which is none for an operation that is no such reduction. If `atomically`, the target is
// aligned to kAtomicBytes.
template <class T>
[[gnu::noinline]] size_t reduce(unsigned op, bool atomically, std::byte* target, const std::byte* operands,
                                std::byte* old, size_t bytes) noexcept {
  // Unsigned, so that overflow wraps.
  using Wrapping =
      typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;
  const auto by = [&]<class Element>(Element, auto combine) {
    return reduce_by<Element>(combine, atomically, target, operands, old, bytes);
  };
  switch (op) {
    case FI_SUM:
      return by(Wrapping(), std::plus());
    case FI_PROD:
      return by(Wrapping(), std::multiplies());
    case FI_MIN:
      return by(T(), [](auto value, auto operand) { return operand < value ? operand : value; });
    case FI_MAX:
      return by(T(), [](auto value, auto operand) { return operand > value ? operand : value; });
    case FI_BOR:
      return by(uint64_t(), std::bit_or());
    case FI_BAND:
      return by(uint64_t(), std::bit_and());
    case FI_BXOR:
      return by(uint64_t(), std::bit_xor());
    default:
      return 0;
  }
}

}  // namespace rdmo::vectors
