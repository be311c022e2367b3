// SPDX-License-Identifier: BSD-2-Clause
// Copies a stream's segments into frames and out of them, and times that.
//
// The receiver uses vectors or memcpy, which at these sizes is x86's string instruction. By the caches that
// the two CPUs share, either can halve the stream's pace. Most of that is paid by the sender, when it writes
// the same lines a lap later. So the receiver tries each way for longer than a lap, and judges it by the
// slower end.
#pragma once

#include "base/iov.hpp"
#include "link/link.hpp"

namespace rdmo {

enum class CopyInstructions : uint8_t { kVectors, kString };

// What one end's copies have lately cost.
class CopyTimer {
 public:
  void copy(CopyInstructions instructions, std::byte* to, Bytes from) noexcept;
  // As Cursor's read, for the sender, whose way makes little difference.
  void read(Cursor& from, std::byte* to, size_t bytes) noexcept;
  // Nanoseconds for a MiB.
  [[nodiscard]] uint32_t cost() const noexcept {
    return static_cast<uint32_t>(std::min(cost_, 1000.0F) * kMiB);
  }

 private:
  uint8_t copies_ = 0;
  float cost_ = 0;  // Nanoseconds for a byte. 0 until a copy has been timed.
};

// The receiver's choice, which is reviewed after each period.
class InstructionChoice {
 public:
  static constexpr size_t kPeriodBytes = 4 * kMiB;

  [[nodiscard]] CopyInstructions instructions() const noexcept { return instructions_; }
  // `cost` is the slower end's, at the end of the period.
  void on_period(uint32_t cost) noexcept;

 private:
  static constexpr uint8_t kFewestPeriods = 4;

  void change() noexcept;

  CopyInstructions instructions_ = CopyInstructions::kVectors;
  bool on_trial_ = false;
  uint8_t periods_ = 0;                      // Since the last trial.
  uint8_t periods_needed_ = kFewestPeriods;  // Before the next.
  uint32_t known_cost_ = 0;                  // Of the chosen way, at the last trial. 0 before the first.
};

// For the segments that come in on one connection.
class Copier {
 public:
  // Nothing is copied once the channel has gone.
  explicit Copier(const Channel& channel) noexcept : channel_(channel) {}

  void copy(std::byte* to, Bytes from) noexcept;
  // As Cursor's write.
  void write(Cursor& to, Bytes from) noexcept;

 private:
  const Channel& channel_;
  CopyTimer timer_;
  InstructionChoice choice_;
  uint32_t copied_bytes_ = 0;  // In this period.
};

}  // namespace rdmo
