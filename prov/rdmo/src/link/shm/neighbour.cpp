// SPDX-License-Identifier: BSD-2-Clause
#include "link/shm/neighbour.hpp"

#include <sys/socket.h>

#include "os/poller.hpp"

namespace rdmo::shm {

uint64_t Neighbour::accessed() const noexcept {
  // Pairs with the exchange in ShmChannel::begin_access, and the release in end_access.
  const uint64_t word = side_ != nullptr ? side_->accessed_key.load(std::memory_order_seq_cst) : 0;
  return word != 0 && !has_hung_up(*socket_) ? word : 0;
}

bool Neighbour::is_accessing(uint64_t key) const noexcept {
  const std::lock_guard lock(mutex_);
  return accessed() == ~key;
}

bool Neighbour::has_left() const noexcept {
  const std::lock_guard lock(mutex_);
  return socket_ == &kept_socket_ && accessed() == 0;
}

void Neighbour::on_channel_end(std::unique_ptr<SharedMapping>& mapping, Fd& socket) noexcept {
  const std::lock_guard lock(mutex_);
  if (accessed() == 0) {
    side_ = nullptr;
  } else {
    // The neighbour sees the channel end, and we can still see it die.
    shutdown(socket.get(), SHUT_WR);
    kept_mapping_ = std::move(mapping);
    kept_socket_ = std::move(socket);
  }
  socket_ = &kept_socket_;
}

}  // namespace rdmo::shm
