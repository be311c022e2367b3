// SPDX-License-Identifier: BSD-2-Clause
// What all roles of one endpoint share: the application's choices, the links, the peers and the counts.
#pragma once

#include "completion/reporter.hpp"
#include "device/stager.hpp"
#include "exec/region.hpp"
#include "link/link_set.hpp"
#include "os/random.hpp"
#include "proto/core/connection.hpp"
#include "proto/core/heap_use.hpp"
#include "proto/core/stats.hpp"
#include "wire/keys.hpp"

namespace rdmo {

// Beyond send after send and the orders among atomics, which always hold.
enum class Ordering : uint8_t {
  kBasic,
  kOneSided,  // All one-sided operations to a peer take effect in order.
  kAll,       // As kOneSided, and messages keep their place among them.
};

struct EndpointOptions {
  const Settings& settings;
  RegionTable& regions;
  AddressBook& book;
  Reporter reporter{};  // It may gain counters of local operations.
  const Ordering ordering = Ordering::kBasic;
  const bool fences = false;         // FI_FENCE
  const bool sources = false;        // FI_SOURCE
  const bool source_errors = false;  // FI_SOURCE_ERR
  const bool takes_messages = true;  // False for an endpoint that peers send only requests to.
  // Tells the endpoint from an earlier one at its address, and decides which of two crossing dials wins.
  const uint64_t incarnation = random_value<uint64_t>();
  const AuthKey auth_key{};
  const uint64_t realm = auth_key.realm();
};

class Context : public EndpointOptions, Immovable {
 public:
  Context(const EndpointOptions& options, ChannelSink& sink, PeerTable::Factory make_peer)
      : EndpointOptions(options), links_(settings, sink), peers_(book, status_, std::move(make_peer)) {}

  PendingWork& pending() noexcept { return pending_; }
  Stats& stats() noexcept { return stats_; }
  HeapUse& heap() noexcept { return heap_; }
  EndpointStatus& status() noexcept { return status_; }
  LinkSet& links() noexcept { return links_; }
  [[nodiscard]] const LinkSet& links() const noexcept { return links_; }
  PeerTable& peers() noexcept { return peers_; }
  device::Stager& stager() noexcept { return stager_; }

  // From here on, operations and receives are dropped without a completion.
  void begin_closing() noexcept { closing_ = true; }
  [[nodiscard]] bool is_closing() const noexcept { return closing_; }

  // What a completion gives as its source address.
  [[nodiscard]] fi_addr_t source_of(Peer& peer) const noexcept {
    return sources ? peers_.id_of(peer) : FI_ADDR_NOTAVAIL;
  }
  [[nodiscard]] PeerName name_of(Peer& peer, const ShownAddress& worker = {}) const noexcept {
    return {shown_address(peer.address()), worker, peers_.index_of(peer), peer.status().pid()};
  }

 private:
  PendingWork pending_;
  bool closing_ = false;
  Stats stats_;
  HeapUse heap_;
  LinkSet links_;
  EndpointStatus status_;
  PeerTable peers_;
  device::Stager stager_;
};

}  // namespace rdmo
