#include "link/ucx/channel.hpp"

#include <cerrno>

#include "link/ucx/link.hpp"
#include "link/ucx/pin.hpp"
#include "os/error.hpp"

namespace rdmo::ucx {
namespace {

// How long the socket may lag behind UCX in reporting the peer's end.
constexpr std::chrono::seconds kSocketGrace{1};
// Should we die, the peer knows only by an acknowledgement that we have taken its messages.
constexpr std::chrono::milliseconds kAcknowledgeWithin{10};
// A NIC has moved the few chunks in flight by then, unless its path has failed. That is likely for a channel
// that is ending, which has less to lose.
constexpr std::chrono::seconds kCancellingPatience{1};
constexpr std::chrono::milliseconds kEndingPatience{100};

}  // namespace

UcxChannel::UcxChannel(UcxLink& link, std::unique_ptr<Channel> socket)
    : Channel(link, {.rdma = true, .stays_open = true}),
      BootstrappedConnection(link, std::move(socket), ENOMEM),
      link_(link),
      messages_(link.bounce_pool(), *this),
      jobs_(link.bounce_pool(), *this),
      id_(link.add(*this)) {}

UcxChannel::~UcxChannel() {
  shut_down();
  release();
}

void UcxChannel::shut_down() noexcept {
  if (state_ != State::kOpen) return;
  guard([&] { (spill_ ? *spill_ : spill_.emplace()).send(messages_, socket()); });
  if (spill_ && !spill_->is_sent()) schedule();
}

std::byte* UcxChannel::reserve(size_t bytes) {
  // The next frame may tell the peer that a cancelled job's memory is free.
  return state_ == State::kOpen && !jobs_.has_cancelled_chunks() ? messages_.reserve(bytes) : nullptr;
}

bool UcxChannel::commit(size_t /*bytes*/, Urgency /*urgency*/) {
  link_.note_traffic();
  guard([&] { messages_.commit(); });
  if (spill_) shut_down();
  if (state_ == State::kOpen && messages_.have_left()) return true;
  owes_drained_ = true;
  return false;
}

uint64_t UcxChannel::share(const Pin& pin) {
  const auto& ours = static_cast<const UcxPin&>(pin);
  // A job with a key that its side was never sent is refused there, and its data goes by frames.
  if (state_ == State::kOpen && shared_endpoint_->is_one_sided() && ours.note_shared(id_)) {
    ++shared_count_;
    guard([&] { messages_.send_key_message(MessageKind::kKey, bytes_of(ours.range()), ours.packed_key()); });
  }
  return pin.remote_key();
}

void UcxChannel::revoke(uint64_t key) noexcept {
  if (state_ != State::kOpen) return;
  --shared_count_;
  guard([&] { messages_.send_key_message(MessageKind::kRevoke, bytes_of(key)); });
}

void UcxChannel::start(RdmaJob& job) {
  if (state_ > State::kOpen) return;  // The job ends with the channel.
  link_.note_traffic();
  jobs_.add(job);
  if (link_.is_inside_ucx()) return schedule();
  if (Endpoint* peer = endpoint()) guard([&] { jobs_.issue(*peer); });
}

void UcxChannel::cancel(RdmaJob& job) noexcept {
  jobs_.cancel(job);
  regain_memory(kCancellingPatience);
}

// UCX ends an operation early only with its endpoint.
void UcxChannel::regain_memory(Instant patience) noexcept {
  const auto is_free = [this] { return !jobs_.uses_cancelled_memory(); };
  if (link_.await(is_free, patience)) return;
  shared_endpoint_->close();
  (void)link_.await(is_free, kCancellingPatience);
}

bool UcxChannel::unsent() const noexcept {
  if (state_ != State::kOpen) return state_ != State::kSettingUp && state_ != State::kClosed;
  return spill_ ? !spill_->is_sent() || socket().unsent() : !messages_.have_left();
}

Delivery UcxChannel::delivery() const noexcept {
  if (messages_.is_mark_acknowledged()) return delivery_of(true);
  const bool spilled =
      state_ == State::kOpen && spill_ && spill_->is_marked() && socket().delivery() != Delivery::kUnderWay;
  return spilled ? Delivery::kAtHost : Delivery::kUnderWay;
}

void UcxChannel::send_offer() {
  const Bytes address = link_.worker().address();
  if (sizeof(Offer) + address.size() > kMaxFrameBytes)
    throw Error(EMSGSIZE, "UCX has too many devices; set UCX_NET_DEVICES");
  // The first frame fails only on a broken socket, which reports that itself.
  (void)send_on_socket(bytes_of(Offer{.channel = id_}), address);
}

void UcxChannel::on_socket_frame(Bytes frame) {
  if (!peer_address_.empty()) return take_spilled(frame);
  guard([&] { accept_offer(frame); });
}

void UcxChannel::accept_offer(Bytes frame) {
  Offer offer;
  if (!take(frame, offer) || offer.version != Offer{}.version || frame.empty()) return fail(EPROTO);
  peer_address_.assign(frame.begin(), frame.end());
  messages_.address_to(offer.channel);
  schedule();
}

void UcxChannel::connect() {
  // The peer may have gone since it sent its offer, and UCX prints an error when it calls in vain.
  socket().receive();
  if (state_ != State::kSettingUp) return;
  shared_endpoint_ = link_.endpoint_to(peer_address_);
  offer_once();
  state_ = State::kOpen;
}

void UcxChannel::take_spilled(Bytes frame) noexcept {
  if (state_ == State::kUcxFailed) deadline_ = now() + kSocketGrace;
  if (const auto header = std::exchange(spilled_header_, std::nullopt)) {
    take_message(*header, frame);
  } else if (frame.size() == sizeof(MessageHeader)) {
    spilled_header_ = load<MessageHeader>(frame.data());
  } else {
    fail(EPROTO);
  }
}

void UcxChannel::take_message(const MessageHeader& header, Bytes payload) noexcept {
  if (state_ >= State::kFailed) return;
  guard([&] {
    if (!messages_.receive(header, payload)) fail(EPROTO);
  });
}

bool UcxChannel::deliver(MessageKind kind, Bytes payload) {
  if (!std::exchange(acknowledges_at_check_, true)) link_.check_by(now() + kAcknowledgeWithin);
  if (kind == MessageKind::kFrame && !payload.empty()) {
    receiver().on_frame(payload);
  } else if (kind == MessageKind::kRevoke && payload.size() == sizeof(uint64_t)) {
    jobs_.forget(load<uint64_t>(payload.data()));
  } else if (KeyRange range{}; kind == MessageKind::kKey && take(payload, range) && !payload.empty()) {
    if (Endpoint* peer = endpoint(); peer != nullptr && shared_endpoint_->is_one_sided())
      jobs_.learn(range, peer->unpack(payload));
  } else {
    return false;
  }
  return true;
}

Endpoint* UcxChannel::endpoint() const noexcept {
  return state_ == State::kOpen ? shared_endpoint_->endpoint() : nullptr;
}

void UcxChannel::schedule() noexcept { link_.schedule(*this); }

void UcxChannel::check(Instant now) noexcept {
  if (state_ == State::kOpen && endpoint() == nullptr) on_ucx_failed();
  if (std::exchange(acknowledges_at_check_, false) && state_ == State::kOpen)
    guard([&] { messages_.acknowledge(); });
  if (state_ != State::kUcxFailed) return;
  now < deadline_ ? link_.check_by(deadline_) : end(State::kEnding, ECONNRESET);
}

// It always counts as work, so that a channel that schedules itself again keeps the endpoint awake.
unsigned UcxChannel::run_scheduled() {
  if (state_ == State::kSettingUp && !peer_address_.empty()) guard([&] { connect(); });
  if (state_ == State::kOpen) guard([&] { run_open(); });
  if (spill_) shut_down();
  if (state_ == State::kEnding || state_ == State::kFailed) {
    if (state_ == State::kEnding) link_.drain();
    release();
    receiver().on_closed(error_);
  }
  return 1;
}

void UcxChannel::run_open() {
  if (endpoint() == nullptr || messages_.have_failed()) return on_ucx_failed();
  jobs_.reap();
  if (Endpoint* peer = endpoint()) jobs_.issue(*peer);
  if (state_ == State::kOpen && messages_.have_left() && std::exchange(owes_drained_, false))
    receiver().on_drained();
}

void UcxChannel::on_ucx_failed() noexcept {
  state_ = State::kUcxFailed;
  deadline_ = now() + kSocketGrace;
  link_.check_by(deadline_);
}

void UcxChannel::end(State state, int error) noexcept {
  if (state_ >= state) return;
  state_ = state;
  if (error_ == 0) error_ = error;
  schedule();
}

void UcxChannel::release() noexcept {
  if (std::exchange(state_, State::kClosed) == State::kClosed) return;
  // The socket first, so that the peer has what we spilled by the time that its endpoint fails.
  close_socket();
  jobs_.cancel_all();
  regain_memory(kEndingPatience);
  jobs_.clear();
  messages_.clear();
  // The peer can no longer be asked to leave our pins alone, so it loses the endpoint, shared or not.
  if (shared_count_ != 0) shared_endpoint_->close();
  shared_endpoint_.reset();
  link_.remove(id_);
  unschedule();
}

}  // namespace rdmo::ucx
