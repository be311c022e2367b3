#include "link/tcp/channel.hpp"

#include <algorithm>
#include <cerrno>

#include "base/iov.hpp"
#include "link/tcp/link.hpp"
#include "link/tcp/socket.hpp"

namespace rdmo::tcp {
namespace {

// After a burst of so many frames, the first of the next is not worth a packet of its own.
constexpr size_t kLongBurstFrames = 8;
// The peer's kernel may narrow a window that small packets fill, so we trust it only so far.
constexpr size_t kMostHeadroomBytes = 16 * kKiB;

constexpr std::chrono::seconds kShortestProbe{1};
constexpr std::chrono::seconds kLongestProbe{4};

// The kernel reports a host's silence as the last ICMP error that it saw, if there was one.
int reported_error(int error, bool reached) noexcept {
  switch (error) {
    case EHOSTUNREACH:
    case EHOSTDOWN:
    case ENETUNREACH:
      return reached ? ETIMEDOUT : EHOSTUNREACH;
    case EPIPE:
    case ECONNRESET:
    case ECONNABORTED:
      return ECONNRESET;
    default:
      return error;
  }
}

}  // namespace

TcpChannel::TcpChannel(TcpLink& link, Fd socket, const std::optional<NetAddress>& dialled)
    : Channel(link, {.bodies = true, .high_latency = true, .resets = true}),
      link_(link),
      socket_(std::move(socket)),
      reader_(link.blocks()),
      outbox_(link.blocks()),
      dialled_(dialled.value_or(NetAddress{})),
      reached_(!dialled) {
  watch_.start(link.poller(), socket_.get(), EPOLLIN, *this);
  link.add(*this);
  if (dialled) send_preamble();
}

TcpChannel::~TcpChannel() {
  push();
  watch_.stop();
  if (is_connected()) link_.listener().retire(std::move(socket_));
  set_state(State::kClosed);
  link_.remove(*this);
}

std::byte* TcpChannel::reserve(size_t bytes) {
  if (outbox_.room() < record_bytes(bytes)) push();
  if (state_ != State::kOpen || body_left_ != 0) return nullptr;
  std::byte* record = outbox_.space().data();
  store(record + record_bytes(bytes) - kFrameAlignment, uint64_t{0});  // Zeroes the padding.
  return record + sizeof(RecordHeader);
}

bool TcpChannel::commit(size_t bytes, Urgency urgency) {
  append_record(bytes, 0);
  const bool first = burst_ != link_.burst();
  const bool expects_more = burst_frames_ >= kLongBurstFrames;
  // No flush follows a frame that was urgent, so that must not start a burst.
  if (urgency != Urgency::kNow) burst_ = link_.burst();
  if (urgency == Urgency::kBurst) burst_frames_ = first ? 1 : burst_frames_ + 1;
  const bool hold = urgency == Urgency::kHold ||
                    (urgency == Urgency::kBurst && (!first || expects_more) && link_.may_hold_burst());
  if (!hold) {
    push();
  } else if (first && urgency == Urgency::kBurst && state_ == State::kOpen) {
    // The kernel holds this one, and so sends it within 200 ms even if no flush follows.
    transmit({}, true);
  }
  if (outbox_.empty() && !corked_ && state_ == State::kOpen) return true;
  owes_drained_ = true;
  link_.schedule_drain(*this);
  return false;
}

void TcpChannel::begin_body(size_t frame_bytes, size_t length) {
  append_record(frame_bytes, length);
  body_left_ = length;
  link_.schedule_drain(*this);
}

size_t TcpChannel::write_body(Bytes data) {
  const iovec run{const_cast<std::byte*>(data.data()), std::min(data.size(), body_left_)};
  return run.iov_len != 0 ? write_runs({&run, 1}) : 0;
}

size_t TcpChannel::write_runs(std::span<const iovec> runs) {
  if (state_ != State::kOpen || body_left_ == 0) return 0;
  const size_t taken = transmit(runs);
  body_left_ -= taken;
  return taken;
}

bool TcpChannel::unsent() const noexcept {
  if (!is_connected()) return state_ == State::kBroken;
  // What the kernel holds is lost too, if the peer sends to us after we have closed.
  return !outbox_.empty() || (in_flight_ && has_unacknowledged(socket_));
}

bool TcpChannel::leaves_host_at_once(size_t bytes) noexcept {
  const size_t needed = bytes == 0 ? 0 : record_bytes(bytes);
  const auto fits = [&] {
    return headroom_ && needed <= headroom_->bytes && (needed == 0 || headroom_->packets != 0);
  };
  push();
  if (state_ != State::kOpen || body_left_ != 0) return false;
  if (fits()) return true;
  headroom_ = headroom_of(socket_);
  if (headroom_) headroom_->bytes = std::min(headroom_->bytes, kMostHeadroomBytes);
  return fits();
}

bool TcpChannel::is_mark_acknowledged() const noexcept {
  return mark_ == 0 || mark_ + unacknowledged_bytes(socket_) <= written_;
}

Delivery TcpChannel::delivery() const noexcept {
  if (!is_connected()) return last_delivery_;
  return is_mark_acknowledged() ? Delivery::kAtHost : Delivery::kUnderWay;
}

void TcpChannel::abort() noexcept {
  if (!is_connected()) return;
  push();
  reset_on_close(socket_);
  set_state(State::kBroken);
}

bool TcpChannel::receive() {
  Reader::Outcome outcome;
  try {
    outcome = reader_.read(socket_, receiver());
  } catch (const std::exception&) {
    outcome.error = ENOMEM;  // A frame is lost, so the stream cannot go on.
  }
  if (outcome.bytes != 0) {
    reached_ = true;
    link_.note_input(*this);
  }
  if (outcome.error != 0) {
    const int error = error_ != 0 ? error_ : outcome.error;
    if (state_ == State::kProbing) {
      close(outcome.error == ECONNREFUSED ? EBUSY : ETIMEDOUT);
    } else if (error != ETIMEDOUT || reached_ || was_ever_acknowledged(socket_) || !probe_host()) {
      close(error);
    }
  }
  return outcome.bytes != 0 || outcome.error != 0;
}

void TcpChannel::push() noexcept {
  if (state_ != State::kOpen) return;
  if (!outbox_.empty()) {
    transmit({});
  } else if (std::exchange(corked_, false)) {
    send_corked(socket_);
  }
}

void TcpChannel::drain() {
  push();
  if (state_ == State::kOpen && std::exchange(owes_drained_, false)) receiver().on_drained();
}

void TcpChannel::check_liveness() noexcept {
  outbox_.release_if_empty();  // A reservation may have come to nothing.
  if (!in_flight_ || !is_connected()) return;
  in_flight_ = has_unacknowledged(socket_);
  if (in_flight_ && is_silent(socket_, link_.timeout())) break_connection(ETIMEDOUT);
}

void TcpChannel::on_ready(uint32_t epoll_events) {
  link_.note_traffic();
  if (state_ == State::kConnecting) send_preamble();
  if ((epoll_events & EPOLLOUT) != 0 && is_connected()) {
    set_state(State::kOpen);
    drain();
  }
  if ((epoll_events & ~uint32_t{EPOLLOUT}) != 0 && state_ != State::kConnecting) receive();
}

void TcpChannel::send_preamble() noexcept {
  const Preamble preamble{.link = link_.purpose()};
  const ssize_t result = send_some(socket_, bytes_of(preamble));
  if (result == -EAGAIN) {
    set_state(State::kConnecting);
  } else if (result == sizeof preamble) {
    tune_socket(socket_, link_.timeout());
    in_flight_ = true;
    set_state(State::kOpen);
  } else {
    break_connection(result < 0 ? static_cast<int>(-result) : ENOBUFS);
  }
}

void TcpChannel::append_record(size_t frame_bytes, size_t body_bytes) {
  store(outbox_.space().data(),
        RecordHeader{static_cast<uint32_t>(frame_bytes), static_cast<uint32_t>(body_bytes)});
  outbox_.produce(record_bytes(frame_bytes));
}

// Sends the outbox with `body` behind it, and returns how much of `body` went.
size_t TcpChannel::transmit(std::span<const iovec> body, bool corks) noexcept {
  const Bytes held = outbox_.data();
  const ssize_t result = send_some(socket_, held, body, corks);
  corked_ = corks;
  if (result < 0 && result != -EAGAIN) {
    break_connection(static_cast<int>(-result));
    return 0;
  }
  const auto sent = static_cast<size_t>(std::max<ssize_t>(result, 0));
  const size_t of_held = std::min(sent, held.size());
  outbox_.consume(of_held);
  outbox_.release_if_empty();
  written_ += sent;
  if (headroom_ && sent <= std::min(headroom_->bytes, kKiB) && headroom_->packets != 0) {
    headroom_ = {headroom_->bytes - sent, headroom_->packets - 1};
  } else {
    headroom_.reset();
  }
  in_flight_ = true;
  link_.note_traffic();
  if (sent < held.size() + bytes_in(body)) set_state(State::kBlocked);
  return sent - of_held;
}

void TcpChannel::set_state(State state) noexcept {
  const auto waits = [](State it) { return it == State::kConnecting || it == State::kBlocked; };
  link_.count_waiting(static_cast<int>(waits(state)) - static_cast<int>(waits(state_)));
  state_ = state;
  watch_.change(waits(state) ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void TcpChannel::break_connection(int error) noexcept {
  error_ = error;
  last_delivery_ = delivery();
  set_state(State::kBroken);
  outbox_.clear();
  shutdown(socket_.get(), SHUT_RDWR);
}

// A kernel whose listen queue is full drops a dial without a word, as if its host had vanished. But it still
// refuses a connection to port 0, where nothing can listen. False if that cannot be tried.
bool TcpChannel::probe_host() noexcept {
  NetAddress closed_port = dialled_;
  closed_port.port = 0;
  set_state(State::kProbing);
  outbox_.clear();
  watch_.stop();
  socket_.reset();
  try {
    socket_ = connect_socket(closed_port, std::clamp(link_.timeout() / 8, kShortestProbe, kLongestProbe));
    watch_.start(link_.poller(), socket_.get(), EPOLLIN, *this);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void TcpChannel::close(int error) {
  last_delivery_ = delivery();
  if (is_connected() && last_delivery_ == Delivery::kAtHost && has_ended_cleanly(socket_))
    last_delivery_ = Delivery::kRead;
  watch_.stop();
  set_state(State::kClosed);
  link_.remove(*this);
  socket_.reset();
  reader_.clear();
  outbox_.clear();
  receiver().on_closed(reported_error(error, reached_));
}

}  // namespace rdmo::tcp
