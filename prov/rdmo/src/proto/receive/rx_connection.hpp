// SPDX-License-Identifier: BSD-2-Clause
// The receive role's part of a connection: the peer's messages on it that are not complete.
#pragma once

#include "proto/receive/receive_window.hpp"
#include "proto/receive/unexpected_queue.hpp"
#include "proto/transfer/fetch.hpp"

namespace rdmo {

// A SAR or rendezvous message whose data is on its way.
class Arrival : public Fetch, Immovable {
 public:
  // The connection is lost. This ends the arrival.
  virtual void abandon(Fault fault) = 0;

 protected:
  using Fetch::Fetch;
  ~Arrival() = default;

 private:
  friend class RxConnection;

  ListHook hook_;
};

class RxConnection : Immovable {
 public:
  RxConnection(Connection& connection, FetchTable& fetches) noexcept
      : window_(connection), connection_(connection), fetches_(fetches) {}

  [[nodiscard]] Connection& connection() const noexcept { return connection_; }
  ReceiveWindow& window() noexcept { return window_; }
  // Does a send of the peer's wait for us, or is one half here?
  [[nodiscard]] bool has_sends_under_way() const noexcept {
    return !arrivals_.empty() ||
           std::any_of(unexpected_.begin(), unexpected_.end(), [](const Unexpected& message) {
             return message.envelope.header.type == FrameType::kRendezvous ||
                    (message.envelope.header.flags & kAckMatch) != 0;
           });
  }

 private:
  friend class Inbox;

  ReceiveWindow window_;
  Connection& connection_;
  FetchTable& fetches_;
  List<Unexpected, &Unexpected::connection_hook> unexpected_;
  List<Arrival, &Arrival::hook_> arrivals_;
  size_t receives_filling_ = 0;  // The arrivals that go into a receive.
  uint64_t confirmed_ = 0;       // The position in our latest Seen frame.
  ListHook queried_hook_;
};

}  // namespace rdmo
