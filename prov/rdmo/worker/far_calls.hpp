// SPDX-License-Identifier: BSD-2-Clause
// Runs one target's calls to far memory. Each has that memory to itself from its first load to its end, so
// they take turns with each other and with the batches.
#pragma once

#include "exec/call_runner.hpp"
#include "proto/serve/offload.hpp"
#include "worker/far_memory.hpp"

namespace rdmo::worker {

class FarCalls final : FarCopies, Immovable {
 public:
  explicit FarCalls(FarMemory& memory) noexcept : memory_(memory) {}

  // ---- Turns

  // Puts the call in line. True once it is first, and no other request may join a batch.
  [[nodiscard]] bool await_turn(CallTurn& turn) noexcept;
  // Must a request that is no call wait? If so, it gets its chance between two calls.
  [[nodiscard]] bool keeps_waiting() noexcept;
  // Is a call under way that also has mapped memory, which nobody else may touch meanwhile?
  [[nodiscard]] bool holds_mapped() const noexcept {
    return is_mixed_ && !turns_.empty() && turns_.front().has_begun;
  }
  // `batches_passed` says whether the last call's batch has ended. Counts what happened.
  unsigned pump(bool batches_passed) noexcept;

  // ---- The call whose turn it is, once no batch is left

  CallEnd run(CallTurn& turn, const Access& access, Bytes data, bool is_mixed, bool may_wait);
  [[nodiscard]] const CallRunner& runner() const noexcept { return runner_; }
  // It has ended in any way but CallEnd::Kind::kLoading.
  void end(CallTurn& turn) noexcept;

  // A null `region` stands for any region.
  [[nodiscard]] bool reads_from(const LentRegion* region) const noexcept {
    return !load_.done() && (region == nullptr || load_.moves.front().region == region);
  }

 private:
  struct Copy {
    uint64_t at = 0;
    std::vector<std::byte> bytes;
  };

  const std::byte* find(const std::byte* at, size_t bytes) const noexcept override;
  void load(const Region& region, const std::byte* at, size_t bytes) override;
  void forget_copies() noexcept override;

  FarMemory& memory_;
  List<CallTurn, &CallTurn::hook> turns_;
  bool has_kept_waiting_ = false;
  unsigned pause_rounds_ = 0;
  bool is_mixed_ = false;
  CallRunner runner_;
  std::array<Copy, kKept> copies_;
  size_t loads_ = 0;
  Transfer load_;
};

}  // namespace rdmo::worker
