#include "proto/peer.hpp"

namespace rdmo {

void PeerRef::release(PeerCount& peer) noexcept {
  auto& peers = static_cast<Peer&>(peer).table.peers_;
  peers.erase(peers.find(static_cast<Peer&>(peer).address));
}

PeerTable::~PeerTable() {
  book_.forget(*this);
  by_index_.clear();
}

PeerRef PeerTable::with_address(const Address& address) {
  return PeerRef(&peers_.try_emplace(address, *this, address).first->second);
}

Peer* PeerTable::first_use(fi_addr_t index) {
  const Address* address = book_.at(index);
  if (address == nullptr) return nullptr;
  if (index >= by_index_.size()) by_index_.resize(index + 1);
  by_index_[index] = with_address(*address);
  return &*by_index_[index];
}

void PeerTable::on_removed(fi_addr_t index) noexcept {
  if (index < by_index_.size()) by_index_[index] = {};
}

}  // namespace rdmo
