// SPDX-License-Identifier: BSD-2-Clause
// An endpoint's side of a receive context with FI_PEER, whose matching another provider does.
//
// The owner takes its lock before it reads our completion queue, so only such a read may ask it for a buffer.
// A message that arrives in another call waits, as an unexpected one, to be announced in the next read. So
// does every message where the endpoint's lock is a real one, which an owner's call back could not take.
#pragma once

#include "abi/imported_cq.hpp"
#include "abi/peer_api.hpp"
#include "proto/engine.hpp"

namespace rdmo {

class ImportedReceives final : public ReceiveOwner {
 public:
  struct Binding {
    Engine& engine;
    DataLock& lock;
    ImportedCq& receive_cq;
    const Cq* transmit_cq;
    std::array<bool, 2> reports;  // Does a receive write an entry: without FI_COMPLETION, and with it?
    bool tells_sources;
  };

  static const peer_api::Receives::PeerTable& peer_table() noexcept;

  // These four are called without a lock.
  ImportedReceives(const peer_api::Owner& owner, const Binding& binding);
  ~ImportedReceives() override;
  // The owner keeps the entries of waiting messages, which can then only be discarded.
  void leave() noexcept override;
  // The address vector has changed.
  static void update_sources(Domain& domain, const AddressBook& book) noexcept;

  // The rest are for a read of `cq`, and need Imports::calls alone.
  [[nodiscard]] bool reports_to(const Cq& cq) const noexcept {
    return &cq == &binding_.receive_cq || &cq == binding_.transmit_cq;
  }
  void before_progress();
  void after_progress();
  // Frees the entries whose completions the owner has.
  void free_entries(const Cq& cq) noexcept;

 private:
  // One of the owner's entries, while it concerns us.
  struct Lease : rdmo::Immovable {
    explicit Lease(ImportedReceives& its_holder) noexcept : holder(its_holder) {}

    ImportedReceives& holder;
    peer_api::Entry* entry = nullptr;  // Null again once its message is to be discarded.
    Unexpected* message = nullptr;     // Until it is started.
    bool knows_source = false;
    ListHook hook;
  };
  using Leases = List<Lease, &Lease::hook>;
  using Messages = List<Unexpected, &Unexpected::hook>;

  std::optional<Loan> match(const Envelope& envelope, Peer& sender) override;
  void queue(Unexpected& message) noexcept override;
  void on_ended(void* loan) noexcept override;
  [[nodiscard]] bool may_trim() const noexcept override { return pool_.may_trim(); }
  void trim() noexcept override { pool_.trim(); }

  template <bool Starts>
  static int on_matched(peer_api::Entry* entry) noexcept;
  Messages& unannounced(bool tagged) noexcept { return unannounced_[tagged ? 1 : 0]; }
  [[nodiscard]] fi_addr_t source_of(Peer& sender) const noexcept;
  [[nodiscard]] Loan loan_of(Lease& lease, bool tagged) const noexcept;
  void announce();
  [[nodiscard]] bool announce_first(bool tagged);
  bool hand_to_owner(Lease& lease) noexcept;
  void queue_missed() noexcept;
  void start_matched() noexcept;
  void update_sources();

  const peer_api::Owner& owner_;
  const Binding binding_;
  Imports& imports_;
  // The endpoint's lock covers the rest.
  bool asks_at_once_ = false;
  Lease* missed_ = nullptr;  // Its match has failed, and it has yet to be queued.
  Pool<Lease> pool_;
  std::array<Messages, 2> unannounced_;
  Leases queued_;
  Leases strangers_;  // Queued without a source.
  Leases matched_;    // They wait for memory.
  Leases ended_;
  Leases reported_;  // Ended before this read took the completions. Imports::calls covers it.
};

}  // namespace rdmo
