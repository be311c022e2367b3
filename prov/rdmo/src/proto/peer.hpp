// Another endpoint, known by its address, whether or not the application has inserted that.
#pragma once

#include <unordered_map>

#include "proto/address_book.hpp"
#include "proto/append_stream.hpp"
#include "proto/op.hpp"

namespace rdmo {

class PeerTable;

// Who executes our one-sided requests to a peer.
enum class Serving : uint8_t {
  kItself,
  kWorker,
  kUnknown,   // A named service says when we connect.
  kOrphaned,  // We cannot use its worker, and wait to hear that it has none.
};

struct Peer : PeerCount, Immovable {
  Peer(PeerTable& owner, const Address& its);

  // Nothing that was posted earlier stands in a new operation's way.
  [[nodiscard]] bool clear() const noexcept {
    return waiting == 0 && barrier == nullptr && !doubt && !awaits_seen;
  }

  // Null until it is open.
  [[nodiscard]] Connection* request_route() const noexcept {
    if (serving == Serving::kItself) [[likely]]
      return route;
    return serving == Serving::kWorker && worker ? worker->route : nullptr;
  }

  PeerRef forget_worker() noexcept {
    if (worker) worker->principal = nullptr;
    return std::exchange(worker, {});
  }

  Serving serving = Serving::kItself;
  // Requests wait until the peer has confirmed messages that they could overtake.
  bool awaits_seen = false;
  // Completed sends may have been lost with a connection, and the caller has not been told.
  Fault doubt;

  Connection* route = nullptr;  // Open. Our operations take it.
  size_t waiting = 0;           // Operations in the three queues.
  const Op* barrier = nullptr;  // A request that those behind it must not overtake.
  size_t active = 0;            // Operations that have not ended, but for the fenced ones.
  size_t requests_in_flight = 0;

  OpList fenced;  // From an FI_FENCE on.
  OpList messages;
  OpList requests;
  ListHook waiting_hook;

  Fault unreported;  // For the next flush.
  AppendStream appends;
  bool inject_waits = false;  // For the dial, which has nobody else to tell of its failure.
  Fault inject_fault;

  Connection* dial = nullptr;
  std::vector<Connection*> connections;  // All of them, open or not.
  bool lost = false;                     // It was connected, and went without a Bye.

  // Its worker is a peer of its own, which has connections but no operations.
  Address worker_address;
  PeerRef worker;
  Peer* principal = nullptr;  // Whose worker this is.
  bool reached = false;       // A connection to it has opened since the last one was lost.
  bool is_worker = false;     // It stays one when its principal has let go of it.
  bool worker_has_gone = false;
  ListHook orphan_hook;
  Instant orphaned_until{};

  fi_addr_t index = FI_ADDR_NOTAVAIL;
  uint64_t index_edition = 0;
  const Address address;
  PeerTable& table;
};

class PeerTable final : AddressBook::Watcher, Immovable {
 public:
  explicit PeerTable(AddressBook& book) : book_(book) { book_.watch(*this); }
  ~PeerTable();

  // Null if the address vector has no such entry.
  RDMO_INLINE Peer* at(fi_addr_t index) {
    if (index < by_index_.size() && by_index_[index]) [[likely]]
      return &*by_index_[index];
    return first_use(index);
  }

  // Null too if it has not been used yet.
  [[nodiscard]] RDMO_INLINE Peer* known(fi_addr_t index) const noexcept {
    return index < by_index_.size() ? static_cast<Peer*>(by_index_[index].identity()) : nullptr;
  }
  PeerRef with_address(const Address& address);
  [[nodiscard]] bool any_of(auto test) const {
    return std::ranges::any_of(peers_, [&](const auto& entry) { return test(entry.second); });
  }

  [[gnu::noinline]] fi_addr_t index_of(Peer& peer) const noexcept {
    if (std::exchange(peer.index_edition, book_.edition()) != book_.edition())
      peer.index = book_.find(peer.address);
    return peer.index;
  }

 private:
  friend class PeerRef;

  Peer* first_use(fi_addr_t index);
  void on_removed(fi_addr_t index) noexcept override;

  std::vector<PeerRef> by_index_;
  std::unordered_map<Address, Peer, AddressHash> peers_;
  AddressBook& book_;
};

}  // namespace rdmo
