// SPDX-License-Identifier: BSD-2-Clause
// Other endpoints, each known by its address, whether or not the application has inserted that.
#pragma once

#include <algorithm>
#include <boost/intrusive_ptr.hpp>
#include <functional>
#include <memory>
#include <unordered_set>
#include <utility>

#include "proto/core/address_book.hpp"
#include "proto/core/status.hpp"

namespace rdmo {

class PeerTable;

// What a directed receive names. A table has one for each address, so matching compares pointers.
class Sender : Immovable {
 public:
  virtual ~Sender() = default;

 protected:
  Sender() = default;

 private:
  friend void intrusive_ptr_add_ref(Sender* sender) noexcept { ++sender->references_; }
  friend void intrusive_ptr_release(Sender* sender) noexcept {
    if (--sender->references_ == 0) [[unlikely]]
      sender->leave_table();
  }

  virtual void leave_table() noexcept = 0;

  size_t references_ = 0;  // The endpoint's lock covers the count.
};

using SenderRef = boost::intrusive_ptr<Sender>;

// A peer's identity. The engine derives a record from it, which adds each role's part.
class Peer : public Sender {
 public:
  Peer(PeerTable& table, const Address& address) noexcept;

  [[nodiscard]] const Address& address() const noexcept { return address_; }
  [[nodiscard]] const PeerTable& table() const noexcept { return table_; }
  PeerStatus& status() noexcept { return status_; }

  // The peer as matching knows it: itself, unless the endpoints of a shared receive context know it as one.
  [[nodiscard]] Sender& as_sender() noexcept { return shared_ ? *shared_ : *this; }
  [[nodiscard]] bool is_shared() const noexcept { return static_cast<bool>(shared_); }
  void share_as(SenderRef sender) noexcept { shared_ = std::move(sender); }

 private:
  friend class PeerTable;

  void leave_table() noexcept final;

  // The peer's place in the address vector, and its id there, as of that edition of the vector.
  fi_addr_t index_ = FI_ADDR_NOTAVAIL;
  fi_addr_t id_ = FI_ADDR_NOTAVAIL;
  uint64_t index_edition_ = 0;
  const Address address_;
  PeerTable& table_;
  PeerStatus status_;
  SenderRef shared_;
};

// A peer's record lasts as long as one of these does.
using PeerRef = boost::intrusive_ptr<Peer>;

class PeerTable : Immovable {
 public:
  using Factory = std::function<std::unique_ptr<Peer>(PeerTable&, const Address&)>;

  PeerTable(AddressBook& book, EndpointStatus& status, Factory factory)
      : book_(book), status_(status), factory_(std::move(factory)) {}
  ~PeerTable() { by_index_.clear(); }

  // Null if the address vector has no such entry.
  RDMO_INLINE Peer* at(fi_addr_t index) {
    Peer* peer = known(index);
    return peer != nullptr ? peer : first_use(index);
  }
  // As at, but null too for an entry that has not been used yet.
  [[nodiscard]] RDMO_INLINE Peer* known(fi_addr_t index) const noexcept {
    return index < indexes_ ? by_index_[index].get() : nullptr;
  }
  PeerRef with_address(const Address& address);
  // Null if we have no record of it.
  [[nodiscard]] Peer* find(const Address& address) const noexcept;
  // The address vector has dropped this entry. Returns the peer, if we know it and that was its last entry.
  PeerRef on_removed(fi_addr_t index, const Address& address) noexcept;

  // FI_ADDR_NOTAVAIL if the address vector lacks the peer.
  [[gnu::noinline]] fi_addr_t index_of(Peer& peer) const noexcept {
    if (peer.index_edition_ != book_.edition()) look_up(peer);
    return peer.index_;
  }
  // As index_of, but with the program's own id in place of the index, if it gives such.
  [[gnu::noinline]] fi_addr_t id_of(Peer& peer) const noexcept {
    if (peer.index_edition_ != book_.edition()) look_up(peer);
    return peer.id_;
  }

  // Shows each peer's place in the address vector, if that has changed.
  void show_indexes() noexcept;

  [[nodiscard]] bool any_of(auto test) const {
    return std::ranges::any_of(peers_, [&](const std::unique_ptr<Peer>& peer) { return test(*peer); });
  }

 private:
  friend class Peer;

  struct ByAddress {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)

    static const Address& of(const std::unique_ptr<Peer>& peer) noexcept { return peer->address(); }
    static const Address& of(const Address& address) noexcept { return address; }
    size_t operator()(const auto& key) const { return AddressHash()(of(key)); }
    bool operator()(const auto& left, const auto& right) const noexcept { return of(left) == of(right); }
  };

  Peer* first_use(fi_addr_t index);
  void look_up(Peer& peer) const noexcept;

  std::vector<PeerRef> by_index_;
  size_t indexes_ = 0;  // Its size, which a vector has to work out.
  std::unordered_set<std::unique_ptr<Peer>, ByAddress, ByAddress> peers_;
  AddressBook& book_;
  EndpointStatus& status_;
  uint64_t shown_edition_ = 0;
  const Factory factory_;
};

}  // namespace rdmo
