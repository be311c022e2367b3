// SPDX-License-Identifier: BSD-2-Clause
// The latest fence that we have left to a peer's executor. Until the requests before it have ended, only
// frames on its connection may follow it, since the executor holds nothing else.
#pragma once

#include "proto/transmit/op.hpp"

namespace rdmo {

class RemoteFence {
 public:
  RDMO_INLINE void on_launched(Op& op) const noexcept { op.fences_sent = sent_; }
  RDMO_INLINE void on_left_connection(const Op& op) noexcept {
    if (op.fences_sent != sent_) [[unlikely]]
      --earlier_;
  }

  // `fenced` has just been launched on connection number `serial`, behind that many other operations.
  void on_sent(Op& fenced, uint64_t serial, size_t earlier) noexcept {
    fenced.fences_sent = ++sent_;
    serial_ = serial;
    earlier_ = earlier;
  }
  [[nodiscard]] bool has_earlier() const noexcept { return earlier_ != 0; }
  [[nodiscard]] bool is_on(uint64_t serial) const noexcept { return serial == serial_; }

  // The executor's room, within kFenceWindowBytes. It is all free again once the latest fence has passed.
  [[nodiscard]] bool has_room(size_t frame_bytes) const noexcept {
    return held_bytes_ + fence_window_cost(frame_bytes) <= kFenceWindowBytes;
  }
  void spend(size_t frame_bytes) noexcept { held_bytes_ += fence_window_cost(frame_bytes); }
  void on_passed() noexcept { held_bytes_ = 0; }

 private:
  uint64_t sent_ = 0;
  size_t earlier_ = 0;
  uint64_t serial_ = 0;
  size_t held_bytes_ = 0;
};

}  // namespace rdmo
