// SPDX-License-Identifier: BSD-2-Clause
// Receive buffers, and the windows that they back. A sender that finds no buffer stalls for a millisecond, so
// peers are promised no more than has been posted.
#pragma once

#include "link/verbs/memory.hpp"

namespace rdmo::verbs {

// A wr_id. It is all that a failed completion says of its request.
struct RequestId {
  static constexpr uint32_t kReceive = 1U << 31;

  // A pair's serial, which unlike its number is not soon reused. A receive adds kReceive, to 0 if it is
  // shared.
  uint32_t owner;
  uint32_t index;  // The receive buffer's index, or the pair's count of requests up to this one.
};

// The buffers of one receive queue, which has to be destroyed before them.
class ReceiveBuffers : Immovable {
 public:
  // A queue of this size keeps `posted` buffers posted, while the rest waits for a batch.
  static constexpr uint32_t size_for(uint32_t posted) noexcept {
    return posted + std::min(kBatch, posted / 4);
  }

  ReceiveBuffers(Adapter& adapter, uint32_t pair_serial) : adapter_(adapter), serial_(pair_serial) {}

  // Registers and posts more buffers, until there are `count`. False if the memory cannot be had.
  bool grow_to(ReceiveTarget& queue, uint32_t count) noexcept;
  [[nodiscard]] uint32_t size() const noexcept { return static_cast<uint32_t>(buffers_.size()); }
  // How many are posted, or have completions that we have yet to handle.
  [[nodiscard]] uint32_t least_posted() const noexcept { return size() - std::min(size(), batch()); }

  [[nodiscard]] Bytes received(const ibv_wc& completion, uint32_t index) const noexcept {
    return {pointer_at(buffers_[index].addr), std::min<size_t>(completion.byte_len, kFragmentBytes)};
  }
  void give_back(ReceiveTarget& queue, uint32_t index) noexcept {
    idle_.push_back(index);
    if (idle_.size() >= batch()) repost(queue);
  }

 private:
  static constexpr uint32_t kBatch = 32;

  [[nodiscard]] uint32_t batch() const noexcept { return std::min(kBatch, size() / 5); }
  void repost(ReceiveTarget& queue) noexcept;

  Adapter& adapter_;
  uint32_t serial_;
  std::vector<std::unique_ptr<Arena>> arenas_;
  std::vector<ibv_sge> buffers_;
  std::vector<uint32_t> idle_;  // Has capacity for every buffer.
};

// Buffers for a peer's grants and control messages, beyond its window.
inline constexpr uint32_t kUncountedSends = 1;

// Divides a shared receive queue among the peers. Each begins with the least window, and gets a wide one once
// it has waited for that. The first two have the widest from the start.
class SharedWindows {
 public:
  enum class Standing : uint8_t { kQuiet, kEarly, kBusy };

  // Enough for 34 peers that begin to send at the same moment. Each further quiet one adds a single buffer.
  static constexpr uint32_t kBaseBuffers = 384;

  [[nodiscard]] Standing join() noexcept;
  [[nodiscard]] Standing widen(Standing standing) noexcept;
  void leave(Standing standing) noexcept { --peers_of(standing); }

  // How many buffers the peers should have, and what they may send with the `posted` ones that they have.
  [[nodiscard]] uint32_t wanted_buffers() const noexcept;
  void set_buffers(uint32_t posted) noexcept;
  [[nodiscard]] uint32_t window(Standing standing) const noexcept {
    if (standing == Standing::kBusy) return busy_window_;
    return standing == Standing::kEarly ? kMostWindow : kLeastWindow;
  }

 private:
  uint32_t& peers_of(Standing standing) noexcept { return counts_[static_cast<size_t>(standing)]; }
  [[nodiscard]] uint32_t busy() const noexcept { return counts_[static_cast<size_t>(Standing::kBusy)]; }
  [[nodiscard]] uint32_t buffers_of_others() const noexcept { return kBaseBuffers + counts_[0] + counts_[1]; }
  [[nodiscard]] uint32_t busy_window_in(uint32_t buffers) const noexcept;

  std::array<uint32_t, 3> counts_{};
  uint32_t busy_window_ = kLeastWindow;
};

}  // namespace rdmo::verbs
