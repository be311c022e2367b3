// SPDX-License-Identifier: BSD-2-Clause
// A closing channel's copies of its unacknowledged messages, on their way to its bootstrap socket.
#pragma once

#include <deque>
#include <vector>

#include "link/ucx/messages.hpp"

namespace rdmo::ucx {

class Spill {
 public:
  // Copies the messages that are new since the last call, and sends what the socket takes. The socket is
  // marked once it has all that the first call found. Throws.
  void send(const Messages& messages, Channel& socket) {
    next_number_ = messages.for_each_unacknowledged(next_number_, [&](Bytes message) {
      for (const Bytes frame : {message.first(sizeof(MessageHeader)), message.subspan(sizeof(MessageHeader))})
        frames_.emplace_back(frame.begin(), frame.end());
    });
    for (; !frames_.empty(); frames_.pop_front()) {
      std::byte* room = socket.reserve(frames_.front().size());
      if (room == nullptr) return;
      std::ranges::copy(frames_.front(), room);
      socket.commit(frames_.front().size(), frames_.size() == 1 ? Urgency::kNow : Urgency::kHold);
    }
    if (!std::exchange(marked_, true)) socket.mark();
  }

  [[nodiscard]] bool is_sent() const noexcept { return frames_.empty(); }
  [[nodiscard]] bool is_marked() const noexcept { return marked_; }

 private:
  std::deque<std::vector<std::byte>> frames_;
  uint64_t next_number_ = 0;
  bool marked_ = false;
};

}  // namespace rdmo::ucx
