// SPDX-License-Identifier: BSD-2-Clause
// One endpoint's roles, with what they share. The engine runs them, and dispatch hands them frames.
#pragma once

#include "proto/core/upper_layer.hpp"
#include "proto/disconnector.hpp"
#include "proto/receive/inbox.hpp"
#include "proto/records.hpp"
#include "proto/serve/target.hpp"
#include "proto/transmit/initiator.hpp"

namespace rdmo {

struct Roles : Immovable {
  // `self` outlives the roles.
  Roles(const EndpointOptions& options, ChannelSink& sink, ConnectionOwner& owner, const Address& self,
        Offload* offload)
      : context(options, sink,
                [ordering = options.ordering](PeerTable& table, const Address& address) {
                  return std::make_unique<PeerRecord>(table, address, ordering);
                }),
        connect(context, owner, self),
        transmit(context, connect, pins,
                 [](Peer& peer) noexcept -> TxPeer& { return PeerRecord::of(peer).transmit; }),
        serve(context, offload, fetcher, pins),
        disconnector(context, self, transmit, receive) {}

  Context context;
  Pins pins{context.regions};
  MappingQuota mapping_quota;
  Fetcher fetcher{context, pins};
  ConnectionMap connect;
  Initiator transmit;
  Inbox receive{context, fetcher};
  Target serve;
  Disconnector disconnector;
  UpperLayer* upper = nullptr;
};

}  // namespace rdmo
