// What an endpoint's protocols have in common.
#pragma once

#include "completion/reporter.hpp"
#include "link/link_set.hpp"
#include "os/random.hpp"
#include "proto/connection.hpp"
#include "proto/offload.hpp"
#include "proto/pins.hpp"
#include "proto/stats.hpp"

namespace rdmo {

// Beyond send after send and the orders among atomics, which always hold.
enum class Ordering : uint8_t {
  kBasic,
  kOneSided,  // All one-sided operations to a peer take effect in order.
  kAll,       // And messages keep their place among them.
};

// What the application chose for an endpoint.
struct PortOptions {
  const Settings& settings;
  RegionTable& regions;
  AddressBook& book;
  Reporter reporter;
  Ordering ordering = Ordering::kBasic;
  bool fences = false;         // FI_FENCE
  bool sources = false;        // FI_SOURCE
  bool source_errors = false;  // FI_SOURCE_ERR
  // Tells it from an earlier endpoint at its address, and settles which of two dials wins.
  uint64_t incarnation = random_value<uint64_t>();
  Offload* offload = nullptr;  // In a worker.
  AuthKey auth_key{};
  uint64_t realm = auth_key.realm();
};

struct Port : PortOptions, Immovable {
  Port(const PortOptions& options, ChannelSink& sink)
      : PortOptions(options), links(settings, sink), peers(book), pins(regions) {}

  // The connection is ended at the end of this round of progress, or of the next.
  void close(Connection& connection, int error) noexcept;
  // The peer has sent what no rdmo would. That costs it this connection.
  [[gnu::cold]] void reject(Connection& connection, const char* what) noexcept;

  // Its queues are tried in each round of progress, until they are empty.
  void remind_of(Peer& peer) noexcept {
    if (!peer.waiting_hook.is_linked()) waiting.push_back(peer);
    agenda.due = true;
  }

  [[nodiscard]] fi_addr_t source_of(Peer& peer) const noexcept {
    return sources ? peers.index_of(peer) : FI_ADDR_NOTAVAIL;
  }

  Agenda agenda;
  bool closing = false;            // Operations are dropped without a word.
  Reason refusal = Reason::kNone;  // The answer to every request, while we serve none.
  Stats stats;
  LinkSet links;
  PeerTable peers;
  Pins pins;
  List<Connection, &Connection::state_hook> closed;
  List<Peer, &Peer::waiting_hook> waiting;
};

}  // namespace rdmo
