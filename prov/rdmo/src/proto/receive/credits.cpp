// SPDX-License-Identifier: BSD-2-Clause
#include "proto/receive/credits.hpp"

#include "os/log.hpp"

namespace rdmo {
namespace {

constexpr size_t kFirstWindow = 256 * kKiB;
constexpr size_t kLargestWindow = 2 * kMiB;

}  // namespace

void Credits::on_open(ReceiveWindow& window) {
  ++windows_;
  resize(window, std::min(kFirstWindow, context_.settings.unexpected_limit_bytes / 16 / windows_));
  try_grant(window);
}

void Credits::on_lost(ReceiveWindow& window) {
  --windows_;
  window.starved_hook_.unlink();
  sizes_ -= window.size_;
  booked_ -= window.booked_ - window.held_;
  feed_starved();
}

void Credits::on_query(ReceiveWindow& window, size_t needed) {
  if (needed > kLargestEagerCost || window.starved_hook_.is_linked())
    return window.connection_.reject("a query for credit that no sender needs");
  window.needed_ = needed;
  // A peer keeps its window while it is idle, so all windows together leave half of the limit to messages.
  const size_t half = context_.settings.unexpected_limit_bytes / 2;
  const size_t free = half - std::min(half, sizes_ - window.size_);
  resize(window, std::min({2 * window.size_, half / 2 / windows_, free / 8, kLargestWindow}));
  if (try_grant(window)) return;
  starved_.push_back(window);
  if (std::exchange(warned_, true)) return;
  log_warn(
      "unexpected messages have reached FI_RDMO_UNEXPECTED_LIMIT (%zu bytes): senders wait until receives "
      "drain them",
      context_.settings.unexpected_limit_bytes);
}

void Credits::resize(ReceiveWindow& window, size_t size) noexcept {
  sizes_ -= std::exchange(window.size_, std::max(size, kReserveCredit));
  sizes_ += window.size_;
}

void Credits::book(ReceiveWindow& window) noexcept {
  booked_ -= std::exchange(window.booked_, std::max(window.credit_ + window.held_, kReserveCredit));
  booked_ += window.booked_;
}

bool Credits::try_grant(ReceiveWindow& window) {
  const size_t limit = context_.settings.unexpected_limit_bytes;
  // An eighth is kept for new peers' reserves.
  const size_t others = booked_ - window.booked_ + limit / 8;
  const size_t ours = std::max(limit - std::min(limit, others), kReserveCredit);
  const size_t credit = std::max(window.credit_, std::min(window.size_, ours - std::min(ours, window.held_)));
  const bool enough = credit >= window.needed_;
  if (enough) {
    const size_t grant = credit - std::exchange(window.credit_, credit);
    window.granted_ += grant;
    window.starved_hook_.unlink();
    window.connection_.outbox().send(CreditFrame{.bytes = static_cast<uint32_t>(grant)});
  }
  book(window);
  return enough;
}

void Credits::release(ReceiveWindow* window, size_t cost) {
  if (window == nullptr) {
    booked_ -= cost;
  } else {
    window->held_ -= cost;
    book(*window);
    if (window->starved_hook_.is_linked()) try_grant(*window);
  }
  feed_starved();
}

void Credits::feed_starved() {
  while (!starved_.empty() && !context_.is_closing() && try_grant(starved_.front())) {
  }
}

}  // namespace rdmo
