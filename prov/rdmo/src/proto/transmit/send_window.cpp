// SPDX-License-Identifier: BSD-2-Clause
#include "proto/transmit/send_window.hpp"

namespace rdmo {

void SendWindow::spend_awaited(size_t cost) noexcept {
  if (!has_unconfirmed()) awaited_ = position() + cost;
  spend(cost);
}

bool SendWindow::can_afford(size_t cost, size_t least, Outbox& outbox) {
  if (covers(cost)) return true;
  spendable_ += std::exchange(set_aside_, 0);
  if (!std::exchange(awaits_credit_, true)) {
    outbox.send(CreditFrame{.type = FrameType::kCreditQuery,
                            .bytes = static_cast<uint32_t>(covers(least) ? 0 : least)});
  }
  return covers(cost);
}

bool SendWindow::confirm_headers_only(Outbox& outbox) {
  if (confirming_ && !awaits_credit_) return std::exchange(confirming_, false);
  confirming_ = true;
  if (!std::exchange(awaits_credit_, true)) outbox.send(CreditFrame{.type = FrameType::kCreditQuery});
  return false;
}

void SendWindow::on_credit(const CreditFrame& grant) noexcept {
  const size_t bytes = grant.bytes;
  headers_only_ = (grant.flags & kHeadersOnly) != 0;
  confirming_ = confirming_ && headers_only_;
  const size_t credit = spendable_ + set_aside_ + bytes;
  granted_ += bytes;
  *shown_ = credit;
  // After an empty grant, setting credit aside would only make a waiting message ask again, without end.
  set_aside_ = bytes != 0 ? credit / 4 : 0;
  spendable_ = credit - set_aside_;
  awaits_credit_ = false;
  has_first_credit_ = true;
}

void SendWindow::query_seen(Outbox& outbox) {
  if (!has_unconfirmed() || queried_ == position()) return;
  outbox.send(QueryFrame{FrameType::kSeenQuery});
  on_query_sent();
}

bool SendWindow::on_seen(uint64_t position) noexcept {
  if (position > this->position()) return false;
  seen_ = std::max(seen_, position);
  return true;
}

}  // namespace rdmo
