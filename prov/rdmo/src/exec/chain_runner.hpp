// SPDX-License-Identifier: BSD-2-Clause
// The interpreter of chains. See fi_rdmo_chain(3).
#pragma once

#include "exec/access.hpp"
#include "exec/call_end.hpp"

namespace rdmo {

// A step that has to wait for a load has changed nothing, and is taken again.
class ChainRunner : Immovable {
 public:
  ChainRunner(Transaction& memory, std::vector<std::byte>& result) noexcept
      : memory_(memory), result_(result) {}

  void begin() noexcept {
    has_begun_ = false;
    recycle(compared_);
  }
  CallEnd run(const Access& access, Bytes data);

 private:
  using Step = fi_rdmo_step_;

  // A step's place, once it has been checked.
  struct Place {
    Region* region = nullptr;  // Null in the input.
    std::byte* at = nullptr;
  };

  struct Spent {
    unsigned steps = 0;
    unsigned writes = 0;
    size_t bytes = 0;
  };

  CallEnd parse(Bytes data);
  CallEnd take_steps();
  CallEnd take(const Step& step);
  CallEnd access_word(const Step& step);
  CallEnd access_bytes(const Step& step);
  CallEnd append(const Step& step, const Place& log, const Place& record, size_t bytes);
  CallEnd plan_append(LogState& state, const Place& log, size_t bytes, uint64_t epoch);
  uint64_t changed_word(const Step& step, uint64_t old) const noexcept;
  uint64_t compare(const Place& left, const Place& right, size_t bytes);

  [[nodiscard]] uint64_t value(const Step& step, size_t index) const noexcept;
  Reason locate(const Step& step, size_t index, size_t bytes, uint8_t rights, Place& place) const noexcept;
  CallEnd reach(const Place& place, size_t bytes);
  Bytes view(const Place& place, size_t bytes);

  Transaction& memory_;
  std::vector<std::byte>& result_;
  const Access* access_ = nullptr;
  Bytes input_;
  std::vector<std::byte> compared_;
  // These last from one load to the next.
  bool has_begun_ = false;
  unsigned count_ = 0;
  unsigned next_ = 0;  // The index of the step that is being taken.
  Spent spent_;
  fi_rdmo_chain_result state_{};
  std::array<Step, FI_RDMO_CHAIN_STEPS> steps_{};
};

}  // namespace rdmo
