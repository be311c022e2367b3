// SPDX-License-Identifier: BSD-2-Clause
// Our messages on one connection: the credit that they may still spend, and how far the peer has confirmed
// them.
//
// The peer sends credit and confirmations only when we ask. So we know when a frame can come, which on TCP
// would destroy what our kernel still holds if we had exited.
#pragma once

#include "proto/core/outbox.hpp"

namespace rdmo {

class SendWindow : Immovable {
 public:
  // Is there credit for `cost`, without the quarter that is set aside until we ask for more?
  [[nodiscard]] RDMO_INLINE bool covers(size_t cost) const noexcept { return cost <= spendable_; }
  RDMO_INLINE void spend(size_t cost) noexcept {
    spendable_ -= cost;
    *shown_ -= cost;
  }
  // As spend, for a message that completes only on the peer's Done, and so needs no other confirmation.
  void spend_awaited(size_t cost) noexcept;

  // As covers, but it asks for more if need be, and then counts what was set aside. The message can also go
  // for `least`, and the peer answers once we have that much.
  [[nodiscard]] bool can_afford(size_t cost, size_t least, Outbox& outbox);
  void on_credit(const CreditFrame& grant) noexcept;
  // The peer had no room for our data at its last grant, so a message that it can pull goes by rendezvous.
  [[nodiscard]] RDMO_INLINE bool headers_only() const noexcept { return headers_only_; }
  // That may be old news. Asks again, and is true once the answer is the same.
  [[nodiscard]] bool confirm_headers_only(Outbox& outbox);
  [[nodiscard]] bool has_first_credit() const noexcept { return has_first_credit_; }

  [[nodiscard]] bool awaits_credit() const noexcept { return awaits_credit_; }
  // Keeps the credit that is left in `place` from now on.
  void show_in(uint64_t& place) noexcept {
    place = spendable_ + set_aside_;
    shown_ = &place;
  }

  // The position of the latest message: see PositionFrame.
  [[nodiscard]] uint64_t position() const noexcept { return granted_ - spendable_ - set_aside_; }
  // May a message up to there be complete here, and yet not have arrived?
  [[nodiscard]] bool is_unconfirmed(uint64_t position) const noexcept {
    return position > std::max(seen_, awaited_);
  }
  [[nodiscard]] bool has_unconfirmed() const noexcept { return is_unconfirmed(position()); }
  // Sees to it that the peer confirms all messages so far.
  void query_seen(Outbox& outbox);
  // The latest message has asked for that by itself.
  void on_query_sent() noexcept { queried_ = position(); }
  // False if we have not sent that much.
  [[nodiscard]] bool on_seen(uint64_t position) noexcept;

  [[nodiscard]] bool awaits_seen() const noexcept { return seen_ < queried_; }
  [[nodiscard]] bool awaits_frames() const noexcept { return awaits_credit_ || awaits_seen(); }

 private:
  size_t spendable_ = kReserveCredit;
  uint64_t* shown_ = &unshown_;
  uint64_t unshown_ = 0;
  size_t set_aside_ = 0;  // Lasts while a query for more is under way.
  uint64_t granted_ = kReserveCredit;
  bool headers_only_ = false;
  bool confirming_ = false;
  bool has_first_credit_ = false;
  bool awaits_credit_ = true;  // The first grant comes when the connection opens.

  // Positions.
  uint64_t seen_ = 0;
  // Up to here, each message that is not seen has an operation that waits for the peer.
  uint64_t awaited_ = 0;
  uint64_t queried_ = 0;
};

}  // namespace rdmo
