// SPDX-License-Identifier: BSD-2-Clause
// Tells whether the process at the other end of a channel is in the midst of an access to our memory.
#pragma once

#include <memory>
#include <mutex>

#include "link/shm/layout.hpp"
#include "os/shared_memory.hpp"

namespace rdmo::shm {

// The process at the other end of a shm channel. This object may outlive the channel, as an access may. Any
// thread may ask it.
class Neighbour : Immovable {
 public:
  Neighbour(const Side& side, const Fd& socket) noexcept : side_(&side), socket_(&socket) {}

  // Is the neighbour accessing this region? Once its revocation has been published, false is final.
  [[nodiscard]] bool is_accessing(uint64_t key) const noexcept;
  // The channel has ended, and so has the last access.
  [[nodiscard]] bool has_left() const noexcept;

  // The channel has published its last revocation. Takes over its mapping and socket, if an access is still
  // under way.
  void on_channel_end(std::unique_ptr<SharedMapping>& mapping, Fd& socket) noexcept;

 private:
  // Side::accessed_key, or 0 if the neighbour is dead.
  [[nodiscard]] uint64_t accessed() const noexcept;

  mutable std::mutex mutex_;
  const Side* side_;
  const Fd* socket_;
  std::unique_ptr<SharedMapping> kept_mapping_;
  Fd kept_socket_;
};

}  // namespace rdmo::shm
