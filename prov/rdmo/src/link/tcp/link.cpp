#include "link/tcp/link.hpp"

#include "link/tcp/socket.hpp"

namespace rdmo::tcp {
namespace {

// These four count calls of progress.
constexpr uint64_t kIdleAfterCalls = 1024;
constexpr uint64_t kIdlePollPeriod = 200;
constexpr uint64_t kColdPollPeriod = 8;
constexpr unsigned kCrowdedCalls = 256;

constexpr int kChecksPerTimeout = 8;
constexpr size_t kSpareBlocks = 4;
constexpr Instant kTrimPeriod = std::chrono::milliseconds(250);

}  // namespace

TcpLink::TcpLink(const LinkContext& context, std::shared_ptr<SharedListener> listener, LinkKind purpose)
    : poller_(context.poller),
      sink_(context.sink),
      listener_(std::move(listener)),
      timeout_(context.settings.timeout),
      purpose_(purpose),
      dscp_(context.settings.dscp) {
  listener_->set_handler(purpose_, [this](Fd socket) {
    if (dscp_) set_dscp(socket, *dscp_);
    sink_.on_accepted(std::make_unique<TcpChannel>(*this, std::move(socket), std::nullopt));
  });
}

TcpLink::~TcpLink() { listener_->set_handler(purpose_, nullptr); }

Fd TcpLink::connect_to_listener(const Address& service) { return connect_socket(service.target, timeout_); }

std::unique_ptr<Channel> TcpLink::dial(const Address& peer) {
  Fd socket = connect_socket(peer.target, timeout_);
  if (!socket) return nullptr;
  if (dscp_) set_dscp(socket, *dscp_);
  return std::make_unique<TcpChannel>(*this, std::move(socket), peer.target);
}

unsigned TcpLink::progress(bool others_busy) {
  ++calls_;
  const unsigned events = undrained_.empty() ? 0 : drain_channels();
  const bool idle = ++quiet_calls_ > kIdleAfterCalls;
  if (idle && poller_.is_watched()) return events;
  if (idle && others_busy) {
    return calls_ % kIdlePollPeriod == 0 ? events + poller_.dispatch() : events;
  }
  return events + poll_sockets();
}

void TcpLink::flush() {
  ++burst_;
  if (habit_.in_burst()) habit_.on_progress(now());
  for (TcpChannel& channel : undrained_) channel.push();
}

unsigned TcpLink::tick(Instant now) {
  if (now >= next_trim_) {
    next_trim_ = now + kTrimPeriod;
    blocks_.trim(kSpareBlocks);
  }
  if (now < next_check_) return 0;
  next_check_ = now + Instant(timeout_) / kChecksPerTimeout;
  for (TcpChannel& channel : channels_) channel.check_liveness();

  return 0;
}

Instant TcpLink::arm() {
  armed_ = true;
  return channels_.empty() ? kNever : next_check_;
}

void TcpLink::add(TcpChannel& channel) noexcept {
  channels_.push_back(channel);
  ++channel_count_;
  note_traffic();
}

void TcpLink::remove(TcpChannel& channel) noexcept {
  if (!channel.member_hook.is_linked()) return;
  channel.member_hook.unlink();
  channel.undrained_hook.unlink();
  --channel_count_;
  if (hot_[1] == &channel) hot_[1] = nullptr;
  if (hot_[0] == &channel) hot_ = {hot_[1], nullptr};
}

void TcpLink::schedule_drain(TcpChannel& channel) noexcept {
  if (!channel.member_hook.is_linked()) return;
  if (!channel.undrained_hook.is_linked()) undrained_.push_back(channel);
  if (std::exchange(armed_, false)) channel.request_attention();
}

void TcpLink::note_input(TcpChannel& channel) noexcept {
  note_traffic();
  if (hot_[0] == &channel) return;
  if (hot_[1] != &channel && hot_[1] != nullptr) crowded_calls_ = kCrowdedCalls;
  hot_ = {&channel, hot_[0]};
}

unsigned TcpLink::drain_channels() {
  // Receivers may commit again, which is for the next call. A channel that is left blocked drains itself.
  Undrained due;
  due.swap(undrained_);
  unsigned events = 0;
  try {
    for (; !due.empty(); ++events) {
      TcpChannel& channel = due.front();
      due.pop_front();
      channel.drain();
    }
  } catch (...) {
    undrained_.splice(undrained_.begin(), due);
    throw;
  }
  return events;
}

unsigned TcpLink::poll_sockets() {
  if (crowded_calls_ != 0) {
    --crowded_calls_;
    return poller_.dispatch();
  }
  if (hot_[0] == nullptr || waiting_count_ != 0) return poller_.dispatch();
  unsigned events = 0;
  size_t polled = 0;
  for (TcpChannel* channel : std::array(hot_)) {
    if (channel == nullptr) break;
    ++polled;
    events += channel->receive() ? 1 : 0;
  }
  if (channel_count_ > polled && calls_ % kColdPollPeriod == 0) events += poller_.dispatch();
  return events;
}

}  // namespace rdmo::tcp
