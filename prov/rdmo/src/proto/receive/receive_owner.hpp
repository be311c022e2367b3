// SPDX-License-Identifier: BSD-2-Clause
// What an endpoint asks of whoever holds its receives and does its matching: a shared receive context, or
// another provider.
#pragma once

#include <optional>

#include "proto/receive/posted_queue.hpp"
#include "proto/receive/unexpected_queue.hpp"

namespace rdmo {

// An owner's buffer, lent to an endpoint for one message.
struct Loan {
  ReceivePost post;
  void* id;
  bool shows_buffer = false;  // The entry gives the buffer's address, as for FI_MULTI_RECV.
};

// There is one for each endpoint, and it outlives the engine. The endpoint's lock covers the engine's calls.
class ReceiveOwner : Immovable {
 public:
  virtual ~ReceiveOwner() = default;

  // The endpoint is about to close, so its messages go back to it. A second call does nothing.
  virtual void leave() noexcept = 0;

  virtual std::optional<Loan> match(const Envelope& envelope, Peer& sender) = 0;
  // The message of the last match, which found nothing. The owner keeps it until it calls Inbox::start,
  // discard, dismiss or take_back.
  virtual void queue(Unexpected& message) noexcept = 0;
  // Does this loan's entry release a multi-receive buffer?
  [[nodiscard]] virtual bool releases_buffer(void* /*loan*/) const noexcept { return false; }
  // The loan's entry has been written.
  virtual void on_ended(void* loan) noexcept = 0;
  // The endpoint has lost the peer, or the address vector has.
  virtual void on_gone(Peer& /*peer*/, Fault /*fault*/) noexcept {}

  [[nodiscard]] virtual bool may_trim() const noexcept = 0;
  virtual void trim() noexcept = 0;

 protected:
  ReceiveOwner() = default;
};

}  // namespace rdmo
