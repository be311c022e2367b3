#include "proto/credits.hpp"

#include "os/log.hpp"

namespace rdmo {
namespace {

constexpr size_t kFirstWindow = 256 * kKiB;
constexpr size_t kLargestWindow = 2 * kMiB;

}  // namespace

void Credits::open(Connection& connection) {
  ++connections_;
  resize(connection.allowance,
         std::min(kFirstWindow, port_.settings.unexpected_limit_bytes / 16 / connections_));
  answer(connection);
}

void Credits::close(Connection& connection) {
  --connections_;
  connection.starved_hook.unlink();
  windows_ -= connection.allowance.window;
  booked_ -= connection.allowance.booked - connection.allowance.held;
  feed_starved();
}

void Credits::on_query(Connection& connection, size_t needed) {
  if (needed > kLargestEagerCost || connection.starved_hook.is_linked())
    return port_.reject(connection, "a query for credit that no sender needs");
  Allowance& allowance = connection.allowance;
  allowance.needed = needed;
  // A peer keeps its window while it is idle, so all windows together leave half of the limit to messages.
  const size_t half = port_.settings.unexpected_limit_bytes / 2;
  const size_t free = half - std::min(half, windows_ - allowance.window);
  resize(allowance, std::min({2 * allowance.window, half / 2 / connections_, free / 8, kLargestWindow}));
  if (answer(connection)) return;
  starved_.push_back(connection);
  if (std::exchange(warned_, true)) return;
  log_warn(
      "unexpected messages have reached FI_RDMO_UNEXPECTED_LIMIT (%zu bytes): senders wait until receives "
      "drain them",
      port_.settings.unexpected_limit_bytes);
}

void Credits::resize(Allowance& allowance, size_t window) noexcept {
  windows_ -= std::exchange(allowance.window, std::max(window, kReserveCredit));
  windows_ += allowance.window;
}

void Credits::book(Allowance& allowance) noexcept {
  booked_ -= allowance.booked;
  allowance.booked = std::max(allowance.credit + allowance.held, kReserveCredit);
  booked_ += allowance.booked;
}

bool Credits::answer(Connection& connection) {
  Allowance& allowance = connection.allowance;
  const size_t limit = port_.settings.unexpected_limit_bytes;
  // An eighth is kept for new peers' reserves.
  const size_t others = booked_ - allowance.booked + limit / 8;
  const size_t ours = std::max(limit - std::min(limit, others), kReserveCredit);
  const size_t credit =
      std::max(allowance.credit, std::min(allowance.window, ours - std::min(ours, allowance.held)));
  const bool enough = credit >= allowance.needed;
  if (enough) {
    const size_t grant = credit - std::exchange(allowance.credit, credit);
    allowance.granted += grant;
    connection.starved_hook.unlink();
    connection.outbox.send(CreditFrame{.bytes = static_cast<uint32_t>(grant)});
  }
  book(allowance);
  return enough;
}

void Credits::release(Connection* connection, size_t cost) {
  if (connection == nullptr) {
    booked_ -= cost;
  } else {
    connection->allowance.held -= cost;
    book(connection->allowance);
    if (connection->starved_hook.is_linked()) answer(*connection);
  }
  feed_starved();
}

void Credits::feed_starved() {
  while (!starved_.empty() && !port_.closing && answer(starved_.front())) {
  }
}

}  // namespace rdmo
