// SPDX-License-Identifier: BSD-2-Clause
#include "proto/core/peer.hpp"

namespace rdmo {

// The node is destroyed once the table is whole again, since this peer may hold the last reference to
// another.
[[gnu::noinline]] void Peer::leave_table() noexcept {
  (void)table_.peers_.extract(table_.peers_.find(address_));
}

PeerTable::~PeerTable() {
  book_.forget(*this);
  by_index_.clear();
}

PeerRef PeerTable::with_address(const Address& address) {
  auto found = peers_.find(address);
  if (found == peers_.end()) found = peers_.insert(factory_(*this, address)).first;
  return found->get();
}

Peer* PeerTable::first_use(fi_addr_t index) {
  const Address* address = book_.at(index);
  if (address == nullptr) return nullptr;
  if (index >= by_index_.size()) by_index_.resize(index + 1);
  by_index_[index] = with_address(*address);
  return by_index_[index].get();
}

void PeerTable::on_removed(fi_addr_t index) noexcept {
  if (index < by_index_.size()) by_index_[index] = nullptr;
}

}  // namespace rdmo
