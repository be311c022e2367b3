// SPDX-License-Identifier: BSD-2-Clause
#include "proto/core/peer.hpp"

namespace rdmo {

Peer::Peer(PeerTable& table, const Address& address) noexcept
    : address_(address), table_(table), status_(table.status_, address) {
  status_.set_index(table.index_of(*this));
}

// The node is destroyed once the table is whole again, since this peer may hold the last reference to
// another.
[[gnu::noinline]] void Peer::leave_table() noexcept {
  (void)table_.peers_.extract(table_.peers_.find(address_));
}

PeerRef PeerTable::with_address(const Address& address) {
  auto found = peers_.find(address);
  if (found == peers_.end()) found = peers_.insert(factory_(*this, address)).first;
  return found->get();
}

Peer* PeerTable::find(const Address& address) const noexcept {
  const auto found = peers_.find(address);
  return found != peers_.end() ? found->get() : nullptr;
}

Peer* PeerTable::first_use(fi_addr_t index) {
  const Address* address = book_.at(index);
  if (address == nullptr) return nullptr;
  if (index >= by_index_.size()) by_index_.resize(index + 1);
  indexes_ = by_index_.size();
  by_index_[index] = with_address(*address);
  by_index_[index]->status_.set_index(index);
  return by_index_[index].get();
}

[[gnu::noinline]] void PeerTable::look_up(Peer& peer) const noexcept {
  peer.index_edition_ = book_.edition();
  peer.index_ = book_.find(peer.address_);
  peer.id_ = book_.id_at(peer.index_);
}

void PeerTable::show_indexes() noexcept {
  if (std::exchange(shown_edition_, book_.edition()) == book_.edition()) return;
  for (const std::unique_ptr<Peer>& peer : peers_) {
    // A lookup hashes the address, so a peer that is in use under its index is spared one.
    if (known(peer->index_) != peer.get()) peer->status_.set_index(index_of(*peer));
  }
}

PeerRef PeerTable::on_removed(fi_addr_t index, const Address& address) noexcept {
  PeerRef peer = find(address);
  if (peer) peer->status_.set_index(index_of(*peer));
  if (index < by_index_.size()) by_index_[index] = nullptr;
  return peer && index_of(*peer) == FI_ADDR_NOTAVAIL ? peer : nullptr;
}

}  // namespace rdmo
