#include "link/shm/link.hpp"

#include <algorithm>

#include "os/error.hpp"
#include "os/interfaces.hpp"
#include "os/log.hpp"

namespace rdmo::shm {
namespace {

constexpr Instant kCoolingPeriod = std::chrono::milliseconds(10);
// A bulk area that goes unused for this long gives its pages back.
constexpr Instant kSweepPeriod = std::chrono::milliseconds(250);
// Long past the time that a store takes to leave its CPU.
constexpr Instant kSecondLook = std::chrono::milliseconds(1);

}  // namespace

ShmLink::ShmLink(const LinkContext& context, const Address& self, const std::vector<NetAddress>& aliases)
    : context_(context) {
  listen_as(self);
  if (!self.is_named()) return;
  for (const NetAddress& alias : aliases) listen_as(Address::named(alias));
}

void ShmLink::listen_as(const Address& address) {
  listeners_.emplace_back(context_.poller, bind_name(address),
                          [this](Fd socket) { accept(std::move(socket)); });
}

std::unique_ptr<Channel> ShmLink::dial(const Address& peer) {
  std::unique_ptr<Channel> channel = dial_name(SocketName(peer));
  if (channel || !peer.is_named()) return channel;
  for (const NetAddress& wildcard : wildcards_covering(peer.target)) {
    if (!channel) channel = dial_name(SocketName(Address::named(wildcard)));
  }
  return channel;
}

Fd ShmLink::connect_to_listener(const Address& service) {
  std::vector<NetAddress> names = wildcards_covering(service.target);
  names.insert(names.begin(), service.target);
  for (const NetAddress& name : names) {
    Fd socket = open_socket();
    if (SocketName(Address::named(name)).connect(socket) == SocketName::Attempt::kConnected) return socket;
  }
  return {};
}

std::unique_ptr<Channel> ShmLink::dial_name(const SocketName& name) {
  Fd socket = open_socket();
  const SocketName::Attempt attempt = name.connect(socket);
  if (attempt == SocketName::Attempt::kNobody) return nullptr;
  Fd memory = create_shared_memory(sizeof(Layout));
  auto channel =
      std::make_unique<ShmChannel>(*this, context_, ShmChannel::kDialler, std::move(socket), memory);
  channel->dial(name, attempt, std::move(memory), context_.settings.timeout);
  return channel;
}

void ShmLink::accept(Fd socket) {
  std::list<PendingSocket> one;
  PendingSocket& pending = one.emplace_back(*this, std::move(socket));
  pending.position = one.begin();
  pending.watch.start(context_.poller, pending.socket.get(), EPOLLIN, pending);
  pending_.splice(pending_.end(), one);
  pending.on_ready(EPOLLIN);
}

void ShmLink::PendingSocket::on_ready(uint32_t /*epoll_events*/) {
  try {
    const Fd memory = receive_memory(socket);
    if (!memory) return;
    watch.stop();
    auto channel =
        std::make_unique<ShmChannel>(link, link.context_, ShmChannel::kAcceptor, std::move(socket), memory);
    channel->begin();
    link.context_.sink.on_accepted(std::move(channel));
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    if (ours == nullptr || ours->fi_errno() != ECONNRESET)
      log_warn("a shm connection was refused: %s", error.what());
  }
  link.pending_.erase(position);
}

void ShmLink::heat(ShmChannel& channel) noexcept {
  channel.used = true;
  if (std::exchange(channel.hot, true)) return;
  channel.poll_hook.unlink();
  hot_.push_back(channel);
}

void ShmLink::mark_awake(ShmChannel& channel) noexcept {
  heat(channel);
  if (!channel.awake_hook.is_linked()) awake_.push_back(channel);
}

void ShmLink::retire(ShmChannel& channel) noexcept {
  channel.poll_hook.unlink();
  channel.awake_hook.unlink();
  channel.dialling_hook.unlink();
}

void ShmLink::look_at_next_cold() noexcept {
  ShmChannel& channel = cold_.front();
  if (channel.has_frame()) {
    heat(channel);
  } else {
    cold_.shift_forward();
  }
}

unsigned ShmLink::tick(Instant now) {
  for (auto next = dialling_.begin(); next != dialling_.end();) (next++)->dial_again(now);
  if (now >= next_sweep_) {
    next_sweep_ = now + kSweepPeriod;
    for (auto* list : {&hot_, &cold_}) std::ranges::for_each(*list, &ShmChannel::sweep);
  }
  if (now >= next_cooling_) {
    next_cooling_ = now + kCoolingPeriod;
    for (auto next = hot_.begin(); next != hot_.end();) {
      ShmChannel& channel = *next++;
      if (std::exchange(channel.used, false)) continue;
      channel.hot = false;
      channel.poll_hook.unlink();
      cold_.push_back(channel);
    }
  }
  for (auto next = cold_.begin(); next != cold_.end();) {
    ShmChannel& channel = *next++;
    if (channel.has_frame()) heat(channel);
  }
  return 0;
}

Instant ShmLink::arm() {
  bool may_sleep = dialling_.empty();
  for (ShmChannel& channel : awake_) may_sleep = channel.fall_asleep() && may_sleep;
  // Pairs with the fence in ShmChannel::wake_sleeper.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (ShmChannel& channel : awake_) {
    if (channel.has_frame()) heat(channel);
  }
  awake_.clear();
  if (!may_sleep) return now() + kSecondLook;
  const bool unswept = std::ranges::any_of(hot_, &ShmChannel::needs_sweep) ||
                       std::ranges::any_of(cold_, &ShmChannel::needs_sweep);
  return unswept ? next_sweep_ : kNever;
}

}  // namespace rdmo::shm
