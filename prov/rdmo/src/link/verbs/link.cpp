#include "link/verbs/link.hpp"

#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

// In calls of progress.
constexpr uint64_t kQuietPollPeriod = 64;

constexpr std::chrono::milliseconds kTickPeriod{10};
constexpr int kKeepalivesPerTimeout = 3;

}  // namespace

VerbsLink::VerbsLink(const LinkContext& context, std::shared_ptr<tcp::SharedListener> listener,
                     std::unique_ptr<Device> device)
    : BootstrappedLink(context, std::move(listener), LinkKind::kVerbs, kQuietPollPeriod),
      device_(std::move(device)),
      registrar_(*device_) {
  event_watch_.start(poller(), device_->event_fd(), EPOLLIN, *this);
}

std::unique_ptr<Channel> VerbsLink::dial(const Address& peer) {
  std::unique_ptr<Channel> socket = dial_socket(peer);
  if (!socket) return nullptr;
  RcConnection& connection = add_connection(std::move(socket), RcConnection::Origin::kDialled);
  try {
    connection.dial();
    return connection.make_channel();
  } catch (const std::exception& error) {
    log_failure(error);
    connections_.erase(connection.position);
    return nullptr;
  }
}

unsigned VerbsLink::tick(Instant now) {
  // Without channels there is no progress, and no receiver that a poll from here could call.
  const unsigned events = channel_count_ == 0 ? poll() : 0;
  tick_sockets(now);
  if (now >= next_tick_) {
    next_tick_ = now + kTickPeriod;
    tick_connections(now);
  }
  if (now >= next_keepalive_) {
    next_keepalive_ = now + Instant(timeout()) / kKeepalivesPerTimeout;
    for (RcConnection& connection : connections_) connection.keep_alive();
    if (queues_) queues_->slots().allow_growth();
  }
  return events;
}

Instant VerbsLink::arm() {
  const Instant next = arm_sockets();
  if (queues_) queues_->arm();
  if (connections_.empty()) return kNever;
  const bool busy = !timed_.empty() || has_scheduled();
  return std::min({next, next_keepalive_, busy ? next_tick_ : kNever});
}

std::unique_ptr<Pin> VerbsLink::pin(MutableBytes memory, unsigned access) {
  return memory.empty() ? nullptr : registrar_.pin(memory, access);
}

Queues& VerbsLink::open_queues() {
  if (!queues_) queues_ = std::make_unique<Queues>(*device_, registrar_, poller());
  if (queues_->is_broken()) throw Error(EIO, "the RDMA device has failed");
  return *queues_;
}

// The retries get 60% of the time-out at most, and keepalive the rest. The floor of 3.8 s in all is for a
// software device, whose answers can be seconds late on a busy host.
uint8_t VerbsLink::ack_timeout() const noexcept {
  constexpr uint8_t kLeast = 17;
  constexpr uint8_t kMost = 31;
  const Instant each = Instant(timeout()) / 5 * 3 / (kRetries + 1);
  uint8_t exponent = kLeast;
  while (exponent < kMost && Instant(int64_t{4096} << (exponent + 1)) <= each) ++exponent;
  return exponent;
}

void VerbsLink::log_failure(const std::exception& error) noexcept {
  constexpr const char* kWhat = "an RDMA connection could not be set up";
  const auto* known = dynamic_cast<const Error*>(&error);
  if (known != nullptr && (known->fi_errno() == ENOMEM || known->fi_errno() == EPERM)) {
    registrar_.explain(known->fi_errno());
    log_info("%s: %s", kWhat, error.what());
  } else {
    warn_once(kWhat, error);
  }
}

std::unique_ptr<Channel> VerbsLink::accept(std::unique_ptr<Channel> socket) {
  RcConnection& connection = add_connection(std::move(socket), RcConnection::Origin::kAccepted);
  try {
    return connection.make_channel();
  } catch (...) {
    connections_.erase(connection.position);
    throw;
  }
}

void VerbsLink::on_ready(uint32_t /*epoll_events*/) {
  const auto event = device_->next_event();
  if (!event || !queues_) return;
  queues_->report(*event);
  fail_if_broken();
}

RcConnection& VerbsLink::add_connection(std::unique_ptr<Channel> socket, RcConnection::Origin origin) {
  const auto position = connections_.emplace(connections_.end(), *this, std::move(socket), origin);
  position->position = position;
  note_traffic();
  return *position;
}

unsigned VerbsLink::poll_transport() {
  if (!queues_) return 0;
  unsigned events = queues_->is_reclaiming() ? 1 : 0;
  events += queues_->poll();
  if (events != 0) fail_if_broken();
  return events;
}

void VerbsLink::tick_connections(Instant now) noexcept {
  Timed due;
  due.swap(timed_);
  while (!due.empty()) {
    RcConnection& connection = due.front();
    due.pop_front();
    connection.tick(now);
    if (connection.is_over()) connections_.erase(connection.position);
  }
  // The next connection starts afresh.
  if (connections_.empty() && queues_ && queues_->is_broken()) queues_.reset();
}

void VerbsLink::fail_if_broken() noexcept {
  if (!queues_->is_broken()) return;
  for (RcConnection& connection : connections_) connection.fail(ECONNRESET);
}

}  // namespace rdmo::verbs
