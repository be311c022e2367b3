#include "link/verbs/link.hpp"

#include "link/verbs/local_port.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

// In calls of progress.
constexpr uint64_t kQuietPollPeriod = 64;

constexpr std::chrono::milliseconds kTickPeriod{10};
constexpr std::chrono::seconds kReopeningPeriod{1};
constexpr int kKeepalivesPerTimeout = 3;

}  // namespace

VerbsLink::VerbsLink(const LinkContext& context, std::shared_ptr<tcp::SharedListener> listener,
                     AdapterSource source, std::shared_ptr<Adapter> adapter, Instant (*burst_clock)())
    : BootstrappedLink(context, std::move(listener), LinkKind::kVerbs, kQuietPollPeriod),
      settings_(context.settings),
      source_(std::move(source)),
      adapter_(std::move(adapter)),
      burst_clock_(burst_clock) {
  if (adapter_) event_watch_.start(poller(), adapter_->device().event_fd(), EPOLLIN, *this);
}

std::unique_ptr<Channel> VerbsLink::dial(const Address& peer) {
  if (!adapter_ && !open_device()) return nullptr;
  std::unique_ptr<Channel> socket = dial_socket(peer);
  if (!socket) return nullptr;
  RcConnection& connection = add_connection(std::move(socket), RcConnection::Origin::kDialled);
  try {
    connection.dial(has_fallback(peer));
    return connection.make_channel();
  } catch (const std::exception& error) {
    log_failure(error);
    connections_.erase(connection.position);
    return nullptr;
  }
}

bool VerbsLink::has_fallback(const Address& peer) const noexcept {
  const auto ours = std::ranges::find(settings_.links, LinkKind::kVerbs);
  return std::any_of(ours, settings_.links.end(), [&](LinkKind kind) {
    return (kind == LinkKind::kTcp || kind == LinkKind::kUcx) && peer.offers(kind);
  });
}

void VerbsLink::flush() {
  ++burst_;
  if (habit_.in_burst()) habit_.on_progress(burst_clock_());
  if (!deferred_.empty()) {
    Deferred due;
    due.swap(deferred_);
    while (!due.empty()) {
      RcConnection& connection = due.front();
      due.pop_front();
      if (!connection.flush()) defer(connection);
    }
  }
  if (queues_) queues_->ring();
}

unsigned VerbsLink::tick(Instant now) {
  // Without channels there is no progress, and no receiver that a poll from here could call.
  const unsigned events = channel_count_ == 0 ? poll() : 0;
  last_tick_ = now;
  tick_sockets(now);
  take_events();
  if (now >= next_tick_) {
    next_tick_ = now + kTickPeriod;
    tick_connections(now);
  }
  if (now >= next_keepalive_) {
    next_keepalive_ = now + Instant(timeout()) / kKeepalivesPerTimeout;
    for (RcConnection& connection : connections_) connection.keep_alive();
    if (queues_) queues_->allow_growth();
  }
  return events;
}

Instant VerbsLink::arm() {
  const Instant next = arm_sockets();
  if (queues_) queues_->arm();
  if (connections_.empty()) return kNever;
  const bool busy = !timed_.empty() || !deferred_.empty() || has_scheduled();
  return std::min({next, next_keepalive_, busy ? next_tick_ : kNever});
}

void VerbsLink::recall(const Pin& region) noexcept {
  for (RcConnection& connection : connections_) connection.recall(static_cast<const MemoryPin&>(region));
}

Queues& VerbsLink::open_queues() {
  if (adapter_) adapter_->read_events();
  take_events();
  if (queues_ && queues_->is_broken()) {
    if (queues_->has_pairs()) throw Error(EIO, "the RDMA device has failed");
    queues_.reset();
  }
  if ((!adapter_ || adapter_->is_dead()) && !open_device())
    throw Error(EIO, adapter_ ? "the RDMA device has failed" : "no RDMA port can be used");
  // A port that could not be used is read again each time, since not every change has an event.
  if (const uint32_t changes = adapter_->port_changes(); std::exchange(port_changes_, changes) != changes)
    port_.reset();
  try {
    if (!port_) port_ = query_local_port(adapter_->device(), settings_, source_.bound);
  } catch (const Error& error) {
    throw Error(error.fi_errno(), "the port " + adapter_->port_name() + " cannot be used: " + error.what());
  }
  if (!queues_) queues_ = std::make_unique<Queues>(*adapter_, poller());
  return *queues_;
}

bool VerbsLink::open_device() {
  event_watch_.stop();
  std::shared_ptr<Adapter> adapter;
  if (time() >= next_reopening_) {
    next_reopening_ = time() + kReopeningPeriod;
    adapter = source_.open(settings_);
  }
  if (!adapter) return false;
  event_watch_.start(poller(), adapter->device().event_fd(), EPOLLIN, *this);
  adapter_ = std::move(adapter);
  port_.reset();
  return true;
}

// A lost packet stalls its pair for this long, 1.07 s as in UCX. It is halved where the retries would take
// over 60% of the time-out, and no more, since a software device's answers can be seconds late on a busy
// host.
uint8_t VerbsLink::ack_timeout() const noexcept {
  constexpr uint8_t kUsual = 18;
  const Instant retries = Instant(int64_t{4096} << kUsual) * (kRetries + 1);
  return retries <= Instant(timeout()) / 5 * 3 ? kUsual : kUsual - 1;
}

void VerbsLink::on_dead_path(const PortAddress& peer) noexcept {
  explain_unreachable(
      "TCP reaches its host, but RDMA packets go unanswered; check the routes, the MTU, and FI_RDMO_DEVICE, "
      "_GID_INDEX and, on InfiniBand, _PKEY");
  try {
    paths_.on_failed(peer, time());
  } catch (const std::bad_alloc&) {
    // The next connection waits again.
  }
}

void VerbsLink::explain_unreachable(const char* why) noexcept {
  (std::exchange(warned_of_path_, true) ? log_info : log_warn)("our RDMA port does not reach a peer's: %s",
                                                               why);
}

void VerbsLink::log_failure(const std::exception& error) noexcept {
  constexpr const char* kWhat = "an RDMA connection could not be set up";
  const auto* known = dynamic_cast<const Error*>(&error);
  if (!adapter_) {
    log_info("%s: %s", kWhat, error.what());  // Each port has had its warning.
  } else if (known != nullptr && (known->fi_errno() == ENOMEM || known->fi_errno() == EPERM)) {
    adapter_->explain(known->fi_errno());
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

// The descriptor of a device that was reset stays ready, and would keep a sleeper awake.
void VerbsLink::on_ready(uint32_t epoll_events) {
  adapter_->read_events();
  if ((epoll_events & (EPOLLERR | EPOLLHUP)) != 0) adapter_->on_fatal();
  if (adapter_->is_dead()) event_watch_.stop();
  take_events();
}

void VerbsLink::take_events() noexcept {
  if (!queues_) return;
  queues_->take_events();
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
  if (queues_ && queues_->is_broken() && !queues_->has_pairs()) queues_.reset();
}

void VerbsLink::fail_if_broken() noexcept {
  if (!queues_->is_broken()) return;
  for (RcConnection& connection : connections_) {
    if (connection.has_pair()) connection.fail(ECONNRESET);
  }
}

}  // namespace rdmo::verbs
