// SPDX-License-Identifier: BSD-2-Clause
// Hands the NIC those requests that it can execute without the target's CPU. Everything else, and whatever
// the NIC refuses, goes to the executor in frames.
#pragma once

#include "proto/transfer/pins.hpp"
#include "proto/transmit/operations.hpp"

namespace rdmo {

class NicRequests : Immovable {
 public:
  NicRequests(Context& context, Pins& pins) : context_(context), pins_(pins) {}

  // Is it a read or a write that is worth taking past a worker, to the target's own NIC?
  [[nodiscard]] static bool is_bulk(const Post& post) noexcept {
    return (post.header.verb == Verb::kWrite && post.data.bytes > kSarBytes) ||
           (post.header.verb == Verb::kRead && post.result.bytes > kSarBytes);
  }

  enum class Outcome : uint8_t { kByFrames, kStarted, kNotYet };
  // For a connection with RDMA to the target itself. The operation is in no list. A target that has a worker
  // may be asleep, so kNotYet is never the outcome there.
  Outcome try_start(TxConnection& route, Op& op, const Post& post);
  // What try_start would give, without starting anything.
  Outcome aim(TxConnection& route, Op& op, const Post& post);

 private:
  [[nodiscard]] unsigned access_needed(const Op& op, const Post& post, bool lists) const noexcept;
  [[nodiscard]] std::shared_ptr<Pin> pin_on_device(Link& link, const Op& op);
  [[nodiscard]] bool name_device_buffers(Link& link, Op& op);
  void start(TxConnection& route, Op& op);

  Context& context_;
  Pins& pins_;
};

}  // namespace rdmo
