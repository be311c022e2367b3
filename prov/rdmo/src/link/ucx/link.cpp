#include "link/ucx/link.hpp"

#include <algorithm>
#include <thread>

#include "link/ucx/pin.hpp"
#include "os/error.hpp"

namespace rdmo::ucx {
namespace {

// These two count calls of progress.
constexpr uint64_t kQuietPollPeriod = 200;
constexpr unsigned kLongestDrain = 1024;

// UCX wakes nobody when it can go on with a send that it had to put off.
constexpr std::chrono::milliseconds kBusyPollPeriod{10};
constexpr std::chrono::seconds kLongestCancellation{1};

}  // namespace

UcxPin::~UcxPin() {
  for (const uint32_t id : channels_) {
    if (UcxChannel* channel = link_.find(id)) channel->revoke(range_.key);
  }
}

SharedEndpoint::SharedEndpoint(UcxLink& link, Bytes address)
    : link_(link),
      address_(address.begin(), address.end()),
      endpoint_(link.worker().connect(address)),
      one_sided_(endpoint_->has_rdma()) {
  link.one_sided_ = link.one_sided_ || one_sided_;
}

SharedEndpoint::~SharedEndpoint() {
  // An endpoint that failed may have been replaced.
  const auto found = link_.endpoints_.find(address_);
  if (found != link_.endpoints_.end() && found->second.expired()) link_.endpoints_.erase(found);
}

void SharedEndpoint::close() noexcept {
  endpoint_.reset();
  link_.check_by(Instant{});
}

UcxLink::UcxLink(const LinkContext& context, std::shared_ptr<tcp::SharedListener> listener,
                 std::shared_ptr<Context> ucx)
    : BootstrappedLink(context, std::move(listener), LinkKind::kUcx, kQuietPollPeriod),
      ucx_(std::move(ucx)) {}

// UCX warns of a worker that is destroyed before its closed endpoints have given back their operations.
UcxLink::~UcxLink() {
  for (const Instant deadline = now() + kLongestCancellation; bounce_pool_.is_busy() && now() < deadline;) {
    if (worker_->progress() == 0) std::this_thread::yield();
  }
  bounce_pool_.drop_keys();
}

std::unique_ptr<Channel> UcxLink::dial(const Address& peer) {
  worker();
  std::unique_ptr<Channel> socket = dial_socket(peer);
  if (!socket) return nullptr;
  auto channel = std::make_unique<UcxChannel>(*this, std::move(socket));
  channel->offer_when_connected();
  return channel;
}

unsigned UcxLink::tick(Instant now) {
  tick_sockets(now);
  if (now >= next_check_) {
    next_check_ = kNever;
    for (const auto& [id, channel] : channels_) channel->check(now);
  }
  // Without channels there is no progress, and no receiver that a poll from here could call.
  return channels_.empty() ? poll() : static_cast<unsigned>(has_scheduled());
}

Instant UcxLink::arm() {
  const Instant next = std::min(arm_sockets(), next_check_);
  if (!worker_) return next;
  worker_watch_.change(EPOLLIN);
  if (!held_messages_.empty() || !worker_->arm()) return Instant{};
  return bounce_pool_.is_busy() ? std::min(next, now() + kBusyPollPeriod) : next;
}

std::unique_ptr<Pin> UcxLink::pin(MutableBytes memory, unsigned access) {
  const bool remote = (access & (kPinRemoteRead | kPinRemoteWrite)) != 0;
  if (remote && !one_sided_) return nullptr;
  // UCX's software transports check nothing, and its cache keeps a registration after the pin's end.
  if (memory.empty() || (access & kPinRemoteAtomic) != 0 || (remote && (access & kPinTrusted) == 0))
    return nullptr;
  try {
    return std::make_unique<UcxPin>(*this, KeyRange{++last_key_, address_of(memory.data()), memory.size()},
                                    remote ? ucx_->map(memory, (access & kPinRemoteWrite) != 0) : nullptr);
  } catch (const Error& error) {
    warn_once("UCX cannot register memory; if that is for the limit on locked memory, raise it (ulimit -l)",
              error);
    return nullptr;
  }
}

Worker& UcxLink::worker() {
  if (!worker_) {
    std::unique_ptr<Worker> worker = ucx_->make_worker(*this);
    worker_watch_.start(poller(), worker->fd(), 0, *this);
    worker_ = std::move(worker);
  }
  return *worker_;
}

std::shared_ptr<SharedEndpoint> UcxLink::endpoint_to(Bytes address) {
  std::vector<std::byte> name(address.begin(), address.end());
  const auto found = endpoints_.find(name);
  std::shared_ptr<SharedEndpoint> shared = found != endpoints_.end() ? found->second.lock() : nullptr;
  if (!shared || shared->endpoint() == nullptr) {
    shared = std::make_shared<SharedEndpoint>(*this, address);
    endpoints_[std::move(name)] = shared;
  }
  return shared;
}

uint32_t UcxLink::add(UcxChannel& channel) {
  note_traffic();
  while (!channels_.try_emplace(++last_channel_, &channel).second) {
  }
  return last_channel_;
}

UcxChannel* UcxLink::find(uint32_t id) const noexcept {
  const auto found = channels_.find(id);
  return found != channels_.end() ? found->second : nullptr;
}

void UcxLink::check_by(Instant when) noexcept {
  next_check_ = std::min(next_check_, when);
  wake_by(next_check_);
}

void UcxLink::drain() noexcept {
  for (unsigned i = 0; i < kLongestDrain && poll_transport() != 0; ++i) {
  }
}

unsigned UcxLink::poll_transport() noexcept {
  if (!worker_) return 0;
  is_inside_ucx_ = true;
  unsigned events = worker_->progress();
  is_inside_ucx_ = false;
  for (; !held_messages_.empty(); ++events) {
    const std::vector<std::byte> message = std::move(held_messages_.front());
    held_messages_.pop_front();
    deliver(message);
  }
  return events;
}

bool UcxLink::await(const std::function<bool()>& done, Instant patience) noexcept {
  if (done()) return true;
  is_awaiting_ = true;
  for (const Instant deadline = now() + patience; !done() && now() < deadline;) {
    if (worker_->progress() == 0) std::this_thread::yield();
  }
  is_awaiting_ = false;
  return done();
}

std::unique_ptr<Channel> UcxLink::accept(std::unique_ptr<Channel> socket) {
  return std::make_unique<UcxChannel>(*this, std::move(socket));
}

// Only arming the worker clears its descriptor, so that is not watched until then.
void UcxLink::on_ready(uint32_t /*epoll_events*/) {
  worker_watch_.change(0);
  note_traffic();
}

void UcxLink::on_message(Bytes message) noexcept {
  if (!is_awaiting_ && !bounce_pool_.is_busy_in_place() && held_messages_.empty()) return deliver(message);
  try {
    held_messages_.emplace_back(message.begin(), message.end());
  } catch (const std::bad_alloc&) {
    MessageHeader header{};
    tcp::BootstrappedConnection* channel = take(message, header) ? find(header.channel) : nullptr;
    if (channel != nullptr) channel->fail(ENOMEM);
  }
}

void UcxLink::deliver(Bytes message) noexcept {
  MessageHeader header{};
  if (!take(message, header)) return;
  if (UcxChannel* channel = find(header.channel)) channel->take_message(header, message);
}

}  // namespace rdmo::ucx
