// SPDX-License-Identifier: BSD-2-Clause
// What the engine tells the layer above it, which has frames of its own on the engine's connections.
#pragma once

#include "proto/core/connection.hpp"

namespace rdmo {

class UpperLayer {
 public:
  // A kCollective frame on an open connection. If this throws std::bad_alloc, the connection ends.
  virtual void on_frame(Connection& connection, Bytes frame) = 0;
  // As Channel::Receiver's, whoever committed the frames.
  virtual void on_drained(const Peer& peer) noexcept = 0;
  // The peer's route has ended, none could be made, or the peer was removed from the address vector.
  virtual void on_lost(Peer& peer, Fault fault) noexcept = 0;
  // Does it count on the connection to the peer?
  [[nodiscard]] virtual bool talks_to(const Peer& peer) noexcept = 0;

  // As a role's.
  [[nodiscard]] virtual bool busy() const noexcept = 0;
  virtual unsigned pump() = 0;

 protected:
  ~UpperLayer() = default;
};

}  // namespace rdmo
