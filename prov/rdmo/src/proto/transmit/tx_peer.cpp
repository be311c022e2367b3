// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transmit/tx_peer.hpp"

#include "wire/keys.hpp"

namespace rdmo {

TxPeer::TxPeer(Peer& peer, PeerConnections& connections, Ordering ordering)
    : queue_(ordering), peer_(peer), connections_(connections) {
  const Address& address = peer.address();
  if (address.is_named() || (address.worker == address.target && address.worker.port != 0)) {
    server_ = Server::kUnknown;
  } else if (address.worker != NetAddress{}) {
    server_ = Server::kWorker;
    worker_address_.target = address.worker;
    worker_address_.secret = worker_secret_for(address.secret);
  }
}

bool TxPeer::owes_caller() const noexcept {
  const auto owes = [](const TxConnection* route) { return route != nullptr && route->owes_caller(); };
  return queue_.has_waiting() || owes(route_) || (worker_ != nullptr && owes(worker_->route_));
}

void TxPeer::forget_worker() noexcept {
  if (worker_ != nullptr) std::exchange(worker_, nullptr)->works_for_ = nullptr;
  worker_ref_ = nullptr;
}

}  // namespace rdmo
