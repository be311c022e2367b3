// SPDX-License-Identifier: BSD-2-Clause
#include "proto/receive/credits.hpp"

#include "os/log.hpp"

namespace rdmo {
namespace {

constexpr size_t kFirstWindow = 256 * kKiB;
constexpr size_t kLargestWindow = 2 * kMiB;
// The sender's query waits behind all that the sockets hold, and a quarter of its window has to last
// meanwhile.
constexpr size_t kLargestHighLatencyWindow = 16 * kMiB;

size_t less(size_t bytes, size_t taken) { return bytes - std::min(bytes, taken); }
size_t beyond_reserve(size_t bytes) { return less(bytes, kReserveCredit); }

}  // namespace

void Credits::on_open(ReceiveWindow& window) {
  ++windows_;
  resize(window, std::min(kFirstWindow, context_.settings.unexpected_limit_bytes / 16 / windows_));
  try_grant(window);
}

void Credits::on_lost(ReceiveWindow& window) {
  --windows_;
  window.starved_hook_.unlink();
  sizes_ -= beyond_reserve(window.size_);
  booked_ = booked_ - window.booked_ + window.held_;
  feed_starved();
}

void Credits::on_query(ReceiveWindow& window, size_t needed) {
  if (needed > kLargestEagerCost || window.starved_hook_.is_linked())
    return window.connection_.reject("a query for credit that no sender needs");
  window.needed_ = needed;
  // A peer keeps its window while it is idle, so all windows together leave half of the limit to messages.
  const size_t half = context_.settings.unexpected_limit_bytes / 2;
  const size_t free = less(half, sizes_ - beyond_reserve(window.size_));
  const size_t largest =
      window.connection_.traits().high_latency ? kLargestHighLatencyWindow : kLargestWindow;
  resize(window, std::min({2 * window.size_, half / 2 / windows_, free / 8, largest}));
  if (!try_grant(window)) starved_.push_back(window);
}

void Credits::resize(ReceiveWindow& window, size_t size) noexcept {
  sizes_ -= beyond_reserve(std::exchange(window.size_, std::max(size, kReserveCredit)));
  sizes_ += beyond_reserve(window.size_);
}

void Credits::book(ReceiveWindow& window) noexcept {
  booked_ -= std::exchange(window.booked_, beyond_reserve(window.credit_ + window.held_));
  booked_ += window.booked_;
}

Credits::Room Credits::room_of(const ReceiveWindow& window) const noexcept {
  const size_t limit = context_.settings.unexpected_limit_bytes;
  const size_t others = booked_ - window.booked_;
  const size_t free = less(limit, others) / 16 * 15;
  // A peer that holds little sends its data as ever, whatever the others hold.
  const size_t for_data = std::min(free, std::max(less(limit / 4 * 3, others), limit / 16 / windows_));
  return {kReserveCredit + for_data, kReserveCredit + free};
}

bool Credits::try_grant(ReceiveWindow& window) {
  const Room room = room_of(window);
  const bool headers_only = window.held_ + kLargestEagerCost > room.for_data;
  if (headers_only && !std::exchange(warned_, true)) {
    log_warn(
        "unexpected messages are filling FI_RDMO_UNEXPECTED_LIMIT (%zu bytes): sends wait until receives "
        "drain "
        "them",
        context_.settings.unexpected_limit_bytes);
  }
  const size_t open = less(headers_only ? room.in_all : room.for_data, window.held_);
  const size_t credit = std::max(window.credit_, std::min(window.size_, open));
  const bool pullable = window.needed_ > kMessageOverheadBytes + kNeverPulledBytes;
  const bool enough = credit >= (headers_only && pullable ? kMessageOverheadBytes : window.needed_);
  if (enough) {
    const size_t grant = credit - std::exchange(window.credit_, credit);
    window.granted_ += grant;
    window.starved_hook_.unlink();
    window.connection_.outbox().send(CreditFrame{.flags = headers_only ? uint8_t{kHeadersOnly} : uint8_t{0},
                                                 .bytes = static_cast<uint32_t>(grant)});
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

// One that gets nothing goes to the back, so that it keeps nobody behind it waiting.
void Credits::feed_starved() {
  while (!starved_.empty() && !context_.is_closing()) {
    if (!try_grant(starved_.front())) return starved_.splice(starved_.end(), starved_, starved_.begin());
  }
}

}  // namespace rdmo
