// SPDX-License-Identifier: BSD-2-Clause
#include "link/tcp/bootstrap.hpp"

#include <algorithm>
#include <cerrno>

#include "os/log.hpp"

namespace rdmo::tcp {
namespace {

// A link counts as quiet after this many calls of progress without traffic.
constexpr uint64_t kQuietAfterCalls = 1024;

}  // namespace

BootstrappedConnection::BootstrappedConnection(BootstrappedLink& link, std::unique_ptr<Channel> socket,
                                               int step_error) noexcept
    : owner_(link), socket_(std::move(socket)), step_error_(step_error) {
  socket_->set_receiver(*this);
}

void BootstrappedConnection::offer_when_connected() noexcept {
  guard([&] {
    if (socket_->reserve(1) != nullptr) return offer_once();
    socket().drain_when_connected();
  });
}

void BootstrappedConnection::offer_once() {
  if (!std::exchange(offered_, true)) send_offer();
}

bool BootstrappedConnection::send_on_socket(Bytes head, Bytes tail) {
  const size_t bytes = head.size() + tail.size();
  std::byte* room = socket_->reserve(bytes);
  if (room == nullptr) return false;
  std::ranges::copy(tail, std::ranges::copy(head, room).out);
  socket_->commit(bytes, Urgency::kNow);
  return true;
}

void BootstrappedConnection::admit_socket() noexcept {
  if (socket_) socket_->admit();
}

void BootstrappedConnection::abort_socket() noexcept {
  if (socket_) socket_->abort();
}

Delivery BootstrappedConnection::delivery_of(bool acknowledged) const noexcept {
  if (!acknowledged) return Delivery::kUnderWay;
  return ended_cleanly_ ? Delivery::kRead : Delivery::kAtHost;
}

void BootstrappedConnection::on_closed(int error) {
  ended_cleanly_ = socket_->delivery() == Delivery::kRead;
  on_socket_closed(error);
}

// An acceptor sends nothing before its offer, so only a dialler's socket drains before that.
void BootstrappedConnection::on_drained() {
  if (is_setting_up()) guard([&] { offer_once(); });
}

void BootstrappedConnection::on_body(size_t /*bytes*/) { fail(EPROTO); }

void BootstrappedConnection::on_step_failed(const std::exception& error) noexcept {
  owner_.log_failure(error);
  fail(is_setting_up() ? ECONNABORTED : step_error_);
}

BootstrappedLink::BootstrappedLink(const LinkContext& context, std::shared_ptr<SharedListener> listener,
                                   LinkKind kind, uint64_t quiet_poll_period)
    : sink_(context.sink),
      sockets_({context.settings, context.poller, *this}, std::move(listener), kind),
      quiet_poll_period_(quiet_poll_period) {}

unsigned BootstrappedLink::progress(bool others_busy) {
  if (++quiet_calls_ > kQuietAfterCalls && others_busy && quiet_calls_ % quiet_poll_period_ != 0) return 0;
  return poll();
}

void BootstrappedLink::schedule(BootstrappedConnection& connection) noexcept {
  if (!connection.scheduled_hook_.is_linked()) scheduled_.push_back(connection);
  note_traffic();
  if (!polling_ && std::exchange(armed_, false)) wake_by(Instant{});
}

unsigned BootstrappedLink::poll() {
  polling_ = true;
  unsigned events = poll_transport();
  if (has_scheduled()) events += run_scheduled();
  polling_ = false;
  if (events != 0) note_traffic();
  return events;
}

Instant BootstrappedLink::arm_sockets() {
  armed_ = true;
  note_traffic();
  return sockets_.arm();
}

void BootstrappedLink::warn_once(const char* what, const std::exception& error) noexcept {
  (std::exchange(warned_, true) ? log_info : log_warn)("%s: %s", what, error.what());
}

// A connection that schedules itself again runs in the next poll.
unsigned BootstrappedLink::run_scheduled() {
  Scheduled due;
  due.swap(scheduled_);
  unsigned events = 0;
  while (!due.empty()) {
    BootstrappedConnection& connection = due.front();
    due.pop_front();
    try {
      events += connection.run_scheduled();
    } catch (const std::exception&) {
      connection.fail(ENOMEM);
    }
  }
  return events;
}

}  // namespace rdmo::tcp
