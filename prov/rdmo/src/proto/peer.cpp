#include "proto/peer.hpp"

#include "wire/keys.hpp"

namespace rdmo {

Peer::Peer(PeerTable& owner, const Address& its) : address(its), table(owner) {
  if (its.is_named()) {
    serving = Serving::kUnknown;
  } else if (its.worker != NetAddress{}) {
    serving = Serving::kWorker;
    worker_address.target = its.worker;
    worker_address.secret = worker_secret_for(its.secret);
  }
}

[[gnu::noinline]] void PeerRef::release(PeerCount& peer) noexcept {
  // Its worker may be erased too, but not from within this erase.
  const PeerRef worker = static_cast<Peer&>(peer).forget_worker();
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
