#include "proto/credits.hpp"

#include "os/log.hpp"

namespace rdmo {
namespace {

constexpr size_t kLargestCost = kReserveCredit / 2;  // Of an eager message; a sender with less may be stuck.
constexpr size_t kFirstWindow = 256 * kKiB;
constexpr size_t kLargestWindow = 2 * kMiB;

}  // namespace

void Credits::open(Connection& connection) {
  ++connections_;
  top_up(connection);
}

void Credits::close(Connection& connection) {
  --connections_;
  connection.starved_hook.unlink();
  booked_ -= connection.allowance.booked - connection.allowance.held;
  feed_starved();
}

void Credits::book(Allowance& allowance) noexcept {
  booked_ -= allowance.booked;
  allowance.booked = std::max(allowance.credit + allowance.held, kReserveCredit);
  booked_ += allowance.booked;
}

bool Credits::top_up(Connection& connection) {
  Allowance& allowance = connection.allowance;
  const size_t limit = port_.settings.unexpected_limit_bytes;
  // Credit that idle peers sit on must not crowd out messages, and an eighth is kept for new peers' reserves.
  const size_t share = std::clamp(limit / 4 / connections_, kReserveCredit, kLargestWindow);
  allowance.window = std::min(std::max(2 * allowance.window, kFirstWindow), share);
  allowance.low = allowance.window / 2;
  const size_t others = booked_ - allowance.booked + limit / 8;
  const size_t ours = std::max(limit - std::min(limit, others), kReserveCredit);
  const size_t credit = std::min(allowance.window, ours - std::min(ours, allowance.held));
  const bool worth_a_frame = credit >= allowance.credit + kLargestCost ||
                             (credit > allowance.credit && allowance.credit < kLargestCost);
  if (worth_a_frame) {
    connection.outbox.send(CreditFrame{.bytes = static_cast<uint32_t>(credit - allowance.credit)});
    allowance.credit = credit;
  }
  book(allowance);
  connection.starved_hook.unlink();
  if (allowance.credit >= allowance.low) return true;
  starved_.push_back(connection);
  if (allowance.credit < kLargestCost && !std::exchange(warned_, true)) {
    log_warn(
        "unexpected messages have reached FI_RDMO_UNEXPECTED_LIMIT (%zu bytes): senders wait until receives "
        "drain them",
        limit);
  }
  return false;
}

void Credits::release(Connection* connection, size_t cost) {
  if (connection == nullptr) {
    booked_ -= cost;
  } else {
    connection->allowance.held -= cost;
    book(connection->allowance);
    if (connection->starved_hook.is_linked()) top_up(*connection);
  }
  feed_starved();
}

void Credits::feed_starved() {
  while (!starved_.empty() && !port_.closing && top_up(starved_.front())) {
  }
}

}  // namespace rdmo
