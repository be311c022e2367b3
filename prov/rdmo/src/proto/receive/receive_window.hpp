// SPDX-License-Identifier: BSD-2-Clause
// What we let the messages on one connection cost us: the other end of the peer's SendWindow.
#pragma once

#include "proto/core/connection.hpp"

namespace rdmo {

class ReceiveWindow : Immovable {
 public:
  explicit ReceiveWindow(Connection& connection) noexcept : connection_(connection) {}

  [[nodiscard]] RDMO_INLINE bool covers(size_t cost) const noexcept { return cost <= credit_; }
  RDMO_INLINE void spend(size_t cost) noexcept { credit_ -= cost; }
  // A message that has spent this much is unexpected, until Credits::release.
  void hold(size_t cost) noexcept { held_ += cost; }
  // Of the latest message that has come: see PositionFrame.
  [[nodiscard]] uint64_t position() const noexcept { return granted_ - credit_; }

 private:
  friend class Credits;

  size_t credit_ = kReserveCredit;  // Granted, and not yet seen spent.
  uint64_t granted_ = kReserveCredit;
  size_t held_ = 0;
  size_t needed_ = 0;  // By the peer's latest query.
  size_t size_ = 0;    // What a grant brings the credit up to, where there is room.
  size_t booked_ = 0;  // This window's share of Credits::booked_.
  Connection& connection_;
  ListHook starved_hook_;
};

}  // namespace rdmo
