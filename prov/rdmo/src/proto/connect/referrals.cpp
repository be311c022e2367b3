// SPDX-License-Identifier: BSD-2-Clause
#include "proto/connect/referrals.hpp"

#include "link/tcp/socket.hpp"
#include "os/log.hpp"

namespace rdmo {
namespace {

// Each query takes a descriptor, and one to a service without a worker waits for as long as that does.
constexpr size_t kMaxQueries = 16;
constexpr Instant kTurnOfQuery = std::chrono::seconds(1);
// A worker misses a query that is sent long after its connection, so it is made again. Each one stays in the
// listen queue of a stopped service that has no worker, so that is done ever more seldom.
constexpr Instant kFirstPatience = std::chrono::milliseconds(250);
constexpr Instant kLongestPatience = std::chrono::hours(1);

}  // namespace

Fd Referrals::connect(const Address& service) const {
  for (const auto& link : context_.links().links()) {
    if (Fd socket = link->connect_to_listener(service)) return socket;
  }
  return {};
}

void Referrals::ask(Peer& service) noexcept {
  Instant patience = kFirstPatience;
  const auto open = std::ranges::find(queries_, &service, [](const Query& query) { return &*query.service; });
  if (open != queries_.end()) {
    if (now() - open->began < open->patience) return;
    patience = std::min(2 * open->patience, kLongestPatience);
    queries_.erase(open);
  }
  if (queries_.size() == kMaxQueries) {
    if (now() - queries_.front().began < kTurnOfQuery) return;
    queries_.pop_front();
  }
  try {
    Fd socket = connect(service.address());
    if (!socket) return;
    std::list<Query> one;
    Query& query = one.emplace_back(service, std::move(socket));
    query.patience = patience;
    query.watch.start(context_.links().poller(), query.socket.get(), EPOLLOUT, query);
    queries_.splice(queries_.end(), one);
    query.on_ready(EPOLLOUT);
  } catch (const std::exception& error) {
    log_info("cannot ask for a service's worker: %s", error.what());
  }
}

void Referrals::Query::on_ready(uint32_t /*epoll_events*/) {
  if (!was_sent) {
    const ssize_t sent = tcp::send_some(socket, bytes_of(ReferralQuery{}), {}, false);
    if (sent == -EAGAIN) return;
    was_sent = sent == sizeof(ReferralQuery);
    if (was_sent) return watch.change(EPOLLIN);
  } else {
    const ssize_t got =
        tcp::receive_some(socket, std::as_writable_bytes(std::span(&referral, 1)).subspan(received));
    if (got > 0) received += static_cast<size_t>(got);
    if (got == -EAGAIN || (got > 0 && received < sizeof referral)) return;
  }
  watch.stop();
  socket.reset();
}

void Referrals::cancel(const Peer& service) noexcept {
  queries_.remove_if([&](const Query& query) { return &*query.service == &service; });
}

std::optional<Referrals::Answer> Referrals::take_answer() noexcept {
  for (auto next = queries_.begin(); next != queries_.end();) {
    const auto query = next++;
    if (query->socket) continue;
    Answer answer{query->service, query->referral};
    const bool sound = query->received == sizeof(Referral) && answer.referral.type == FrameType::kServer &&
                       answer.referral.who == Executes::kWorker && answer.referral.secret != Secret{};
    queries_.erase(query);
    if (sound) return answer;
  }
  return std::nullopt;
}

}  // namespace rdmo
