// The arithmetic of fi_atomic(3).
#pragma once

#include <cstddef>

namespace rdmo {

// Applies a valid operation to `count` elements. Any pointer may be misaligned, and those that the operation
// does not use, and `old`, may be null. An aligned element of up to 8 bytes changes by a CPU atomic, so the
// target's own atomics and other domains' agree with it.
void apply_atomic(unsigned datatype, unsigned op, std::byte* target, const std::byte* operand,
                  const std::byte* compare, std::byte* old, size_t count) noexcept;
// As apply_atomic, for memory that nobody else uses.
void apply_to_copy(unsigned datatype, unsigned op, std::byte* target, const std::byte* operand,
                   const std::byte* compare, std::byte* old, size_t count) noexcept;

}  // namespace rdmo
