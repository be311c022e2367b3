// SPDX-License-Identifier: BSD-2-Clause
// A connection and a peer, each with all roles' parts in one allocation. Only the engine sees them whole.
#pragma once

#include "proto/connect/lifecycle.hpp"
#include "proto/receive/rx_connection.hpp"
#include "proto/serve/throttle.hpp"
#include "proto/transmit/tx_peer.hpp"

namespace rdmo {

struct PeerRecord final : Peer {
  PeerRecord(PeerTable& table, const Address& address, Ordering ordering)
      : Peer(table, address), transmit(*this, connect, ordering) {}

  // The engine makes all of its peers.
  static PeerRecord& of(Peer& peer) noexcept { return static_cast<PeerRecord&>(peer); }

  PeerConnections connect{*this};
  TxPeer transmit;
};

struct ConnectionRecord : Connection {
  ConnectionRecord(PendingWork& pending, ClosedList& closed, std::unique_ptr<Channel> channel,
                   MappingQuota& quota)
      : Connection(pending, closed, std::move(channel)), transmit(*this, quota) {}

  // The engine makes all of its connections.
  static ConnectionRecord& of(Connection& connection) noexcept {
    return static_cast<ConnectionRecord&>(connection);
  }

  // No frame follows this one.
  void say_bye() {
    Throttle::release(serve);
    outbox().send_last({.type = FrameType::kBye, .position = receive.window().position()});
  }

  TxConnection transmit;
  FetchTable transfer{*this};
  RxConnection receive{*this, transfer};
  TargetConnection serve{*this, transfer};
  Lifecycle connect{*this};

  ListHook hook;
  bool outlives_peer = false;  // The serve role needs it after its end.

  // Disconnector keeps these.
  struct Heard {
    Instant time{};
    uint64_t position = 0;
  };
  ListHook ending_hook;
  Heard last_heard;
};

}  // namespace rdmo
