// SPDX-License-Identifier: BSD-2-Clause
// Pinned staging between device memory and the host, which all of one endpoint's transfers share.
//
// A transfer holds staging only while a device copies, and never while it waits for a peer. So the staging
// has one size, and a stopped peer takes none of it from others.
#pragma once

#include <array>

#include "device/extents.hpp"

namespace rdmo::device {

class Flow;

// It outlives its flows, which are of one back end. One thread uses them at a time.
class Stager : Immovable {
 public:
  // As CopyQueue::prepare.
  void prepare(const Memory& memory) noexcept {
    if (open(memory.backend())) queue_->prepare(memory);
  }

 private:
  friend class Flow;

  static constexpr size_t kSlotBytes = 512 * kKiB;
  static constexpr size_t kInboundSlots = 4;
  static constexpr size_t kOutboundSlots = 8;
  static constexpr size_t kMostBatches = 64;

  // A batch on its way to a device. It has the copies of one flow, so that its failure is no other's.
  struct Inbound {
    Flow* flow;
    CopyQueue::Ticket ticket;
    size_t slot;
  };
  // Bytes of a flow that are, or are about to be, in a slot. They can be dropped and read again.
  struct Outbound {
    [[nodiscard]] bool holds(const Flow& of, size_t offset) const noexcept {
      return flow == &of && offset - begin < bytes;
    }

    Flow* flow = nullptr;
    size_t begin = 0;
    size_t bytes = 0;
    std::optional<CopyQueue::Ticket> ticket;
    uint64_t used = 0;
  };

  // False if there is no queue to be had.
  [[nodiscard]] bool open(Backend& backend) noexcept;
  [[nodiscard]] MutableBytes slot(size_t index) const noexcept {
    return queue_->staging().subspan(index * kSlotBytes, kSlotBytes);
  }

  // ---- To the device
  // Never empty. What `fill` has not taken of it stays free.
  [[nodiscard]] MutableBytes room(size_t wanted) noexcept;
  void fill(size_t bytes) noexcept { filled_ += bytes; }
  void add(Flow& flow, const Copy& copy);
  void launch() noexcept;
  void await_oldest() noexcept;
  void drain(const Flow& flow) noexcept;

  // ---- From the device
  // The bytes from `offset`, as far as one slot has them. It reads ahead, up to `end`.
  [[nodiscard]] Bytes window(Flow& flow, size_t offset, size_t end);
  Outbound& load(Flow& flow, size_t offset, size_t end);
  void settle(Outbound& outbound) noexcept;
  void forget(const Flow& flow) noexcept;

  std::unique_ptr<CopyQueue> queue_;
  bool has_warned_ = false;

  size_t slot_ = 0;  // The inbound one that is being filled.
  size_t filled_ = 0;
  std::vector<Copy> open_batch_;
  Flow* open_flow_ = nullptr;
  std::vector<Inbound> inbound_;  // Oldest first.

  std::array<Outbound, kOutboundSlots> outbound_;
  std::vector<Copy> loads_;
  uint64_t uses_ = 0;
};

}  // namespace rdmo::device
