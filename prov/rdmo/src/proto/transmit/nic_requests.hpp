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

  enum class Outcome : uint8_t { kByFrames, kStarted, kNotYet };
  // For a connection with RDMA. The operation is in no list.
  Outcome try_start(TxConnection& route, Op& op, const Post& post);
  // What try_start would give, without starting anything.
  Outcome aim(TxConnection& route, Op& op, const Post& post);

 private:
  [[nodiscard]] unsigned access_needed(const Op& op, const Post& post, bool lists) const noexcept;
  void start(TxConnection& route, Op& op);

  Context& context_;
  Pins& pins_;
};

}  // namespace rdmo
