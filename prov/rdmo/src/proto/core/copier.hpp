// SPDX-License-Identifier: BSD-2-Clause
// Copies a stream's segments by memcpy or by a loop of vectors, whichever it finds to be faster.
//
// At these sizes memcpy is x86's string instruction. On lines that another CPU holds, that takes anything
// from half to twice the loop's time, as the caches that the two share and the buffers' offsets have it.
#pragma once

#include "base/iov.hpp"

namespace rdmo {

// For one direction of one connection.
class Copier {
 public:
  void copy(std::byte* to, Bytes from) noexcept;

  // As Cursor's read and write.
  void read(Cursor& from, std::byte* to, size_t bytes) noexcept;
  void write(Cursor& to, Bytes from) noexcept;

  // Nanoseconds for a MiB, by the faster way.
  [[nodiscard]] uint32_t cost() const noexcept {
    return static_cast<uint32_t>(std::min(costs_[faster_], 1000.0F) * kMiB);
  }

 private:
  enum Kind : uint8_t { kMemcpy, kLoop };

  static void copy_by(Kind kind, std::byte* to, Bytes from) noexcept;
  void sample(Kind kind, std::byte* to, Bytes from) noexcept;

  Kind faster_ = kMemcpy;
  uint8_t copies_ = 0;
  std::array<float, 2> costs_{};  // By Kind, in nanoseconds for a byte. 0 until it has been timed.
};

}  // namespace rdmo
