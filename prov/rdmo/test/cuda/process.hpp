// SPDX-License-Identifier: BSD-2-Clause
// The stand-in's state in one process: its lock, its devices and their contexts, and its board.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "control.hpp"
#include "memory.hpp"
#include "streams.hpp"

namespace rdmo::test::cuda {

// Ends the call of the driver with this result.
[[noreturn]] inline void refuse(Result result) { throw result; }
inline void require(bool condition, Result otherwise = kInvalidValue) {
  if (!condition) refuse(otherwise);
}

Board& board();
void use_board(Board& board);
void report_misuse(const char* what);
[[nodiscard]] bool strikes(Fault& fault);
// Is it in RDMO_TEST_CUDA_LACKS?
[[nodiscard]] bool lacks(std::string_view feature);

// Only primary contexts exist. A context's handle is its device's ordinal plus one.
class Devices {
 public:
  void initialize();
  [[nodiscard]] bool is_initialized() const { return !visible_.empty(); }
  [[nodiscard]] int count() const { return static_cast<int>(visible_.size()); }
  // The number that all processes agree on.
  [[nodiscard]] int physical(int ordinal) const;
  [[nodiscard]] int ordinal_of(int physical) const;

  Handle retain(int ordinal);
  // True if that has destroyed the context.
  bool release(int ordinal);
  [[nodiscard]] bool is_active(int ordinal) const;
  // The calling thread's contexts.
  static std::vector<Handle>& stack();
  // The ordinal of the current context's device. Refuses if there is none.
  [[nodiscard]] int current() const;

 private:
  std::vector<int> visible_;
  std::array<unsigned, 2> references_{};
};

struct Process {
  Devices devices;
  AddressSpace memory;
  Streams streams{memory};
};

enum class Needs { kNothing, kInit, kContext };

// Runs one call of the driver, under the process's lock.
Result enter(Needs needs, const std::function<void(Process&)>& body) noexcept;
// Within a call: lets other threads in until `done`.
void block_until(const std::function<bool()>& done);
void forget_parent();

}  // namespace rdmo::test::cuda
