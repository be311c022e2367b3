#include "link/verbs/rc_connection.hpp"

#include "link/verbs/link.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

// Not every device says when a halted pair has taken its last receive buffer.
constexpr std::chrono::seconds kLongestRetirement{1};

bool can_reach(const PortAddress& own, const PortAddress& peer) noexcept {
  if (peer.ethernet != own.ethernet || peer.reads == 0) return false;
  if (peer.mtu < IBV_MTU_256 || peer.mtu > IBV_MTU_4096) return false;
  return own.ethernet == 0 || NetAddress{own.gid}.is_v4() == NetAddress{peer.gid}.is_v4();
}

}  // namespace

// The Channel that the protocols hold. Destroying it starts the connection's teardown.
class RcConnection::Handle final : public Channel {
 public:
  explicit Handle(RcConnection& connection)
      : Channel(connection.link_, {.rdma = true}), connection_(connection) {
    connection_.channel_ = this;
    connection_.link_.count_channels(1);
  }
  ~Handle() override { connection_.release_channel(); }

  std::byte* reserve(size_t bytes) override {
    return is_open() ? connection_.frames_->reserve(bytes) : nullptr;
  }

  bool commit(size_t bytes, Urgency /*urgency*/) override {
    connection_.sent_since_tick_ = true;
    connection_.link_.note_traffic();
    connection_.link_.schedule_tick(connection_);
    return connection_.frames_->commit(bytes);
  }

  void admit() noexcept override { connection_.admit(); }

  [[nodiscard]] bool peer_has_left() const noexcept override { return connection_.has_socket_ended(); }

  void start(RdmaJob& job) override {
    if (connection_.state_ > State::kOpen) return;  // The job ends with the channel.
    if (!connection_.jobs_) throw Error(ENOTCONN, "a job was started before the peer was heard");
    connection_.jobs_->start(job);
    connection_.link_.note_traffic();
    if (!connection_.jobs_->post_waiting()) connection_.schedule();
  }

  void cancel(RdmaJob& job) noexcept override {
    if (connection_.jobs_) connection_.jobs_->cancel(job);
  }

  [[nodiscard]] bool unsent() const noexcept override {
    if (!is_open()) return connection_.state_ == State::kFailing;
    connection_.link_.note_traffic();
    connection_.frames_->signal_last_request();
    return connection_.frames_->has_unacknowledged();
  }

  void mark() noexcept override {
    if (connection_.frames_) connection_.frames_->mark();
  }

  [[nodiscard]] Delivery delivery() const noexcept override {
    const std::optional<FramePipe>& frames = connection_.frames_;
    if (frames && frames->is_mark_taken()) return connection_.delivery_of(true);
    return frames && frames->is_mark_acknowledged() ? Delivery::kAtHost : Delivery::kUnderWay;
  }

  void abort() noexcept override { connection_.abort_socket(); }

 private:
  [[nodiscard]] bool is_open() const noexcept { return connection_.state_ == State::kOpen; }

  RcConnection& connection_;
};

RcConnection::RcConnection(VerbsLink& link, std::unique_ptr<Channel> socket, Origin origin)
    : BootstrappedConnection(link, std::move(socket), ECONNRESET), link_(link), origin_(origin) {}

void RcConnection::dial() {
  create_pairs();
  offer_when_connected();
}

std::unique_ptr<Channel> RcConnection::make_channel() { return std::make_unique<Handle>(*this); }

unsigned RcConnection::run_scheduled() {
  if (state_ == State::kOpen) post_pending();
  unsigned events = jobs_ ? jobs_->report_ended() : 0;
  if (state_ == State::kFailing) {
    finish_failing();
    ++events;
  }
  return events;
}

void RcConnection::tick(Instant now) noexcept {
  switch (state_) {
    case State::kOpen:
      if (!frames_->grant_all()) break;
      // While frames follow each other, some of them ask for completions.
      if (std::exchange(sent_since_tick_, false) || !frames_->signal_last_request()) break;
      return;
    case State::kLingering:
      frames_->signal_last_request();
      if (!frames_->has_unacknowledged() || now >= deadline_) fail(ECONNRESET);
      break;
    case State::kRetiring:
      if (deadline_ == kNever) deadline_ = now + kLongestRetirement;
      if (!frames_->is_quiet() && now < deadline_) break;
      mark_ = link_.queues().mark();
      state_ = State::kSweeping;
      break;
    case State::kSweeping:
      if (!link_.queues().has_passed(mark_)) break;
      frames_.reset();
      state_ = State::kOver;
      return;
    default:
      return;
  }
  link_.schedule_tick(*this);
}

void RcConnection::keep_alive() noexcept {
  if (state_ == State::kOpen) frames_->keep_alive();
}

void RcConnection::fail(int error) noexcept {
  if (state_ >= State::kFailing) return;
  state_ = State::kFailing;
  error_ = error;
  if (frames_) {
    frames_->halt();
    mark_ = link_.queues().mark();
  }
  schedule();
}

void RcConnection::on_socket_frame(Bytes frame) {
  if (state_ >= State::kLingering) return;
  guard([&] {
    const bool sound = (frame.size() == sizeof(Offer) && take_offer(load<Offer>(frame.data()))) ||
                       (frame.size() == sizeof(Renewal) && take_renewal(load<Renewal>(frame.data())));
    if (!sound) fail(EPROTO);
  });
}

void RcConnection::deliver(Bytes frame) {
  link_.schedule_tick(*this);
  // A dialler sends nothing between its proof and admitting us.
  if (trusted_ && frames_) frames_->allow_empty_writes();
  if (channel_ != nullptr && state_ <= State::kFailing) channel_->receiver().on_frame(frame);
}

void RcConnection::schedule() noexcept { link_.schedule(*this); }

void RcConnection::create_pairs() {
  Queues& queues = link_.open_queues();
  own_offer_.port = link_.port();
  own_offer_.frames =
      frames_.emplace(queues, link_.blocks(), static_cast<RcCallbacks&>(*this)).device_pair().address();
  own_offer_.requester =
      jobs_.emplace(queues, link_.registrar(), static_cast<RcCallbacks&>(*this)).create_pair();
  own_offer_.responder = responder_.emplace(queues, PairShape{1, false}, nullptr).device_pair().address();
}

void RcConnection::send_setup(Bytes message) {
  // Few set-up messages are ever in flight, so a full socket means a peer that asks without reading.
  if (!send_on_socket(message)) fail(ECONNRESET);
}

bool RcConnection::take_offer(const Offer& offer) {
  if (offer.kind != SetupKind::kOffer || state_ != State::kAwaitingOffer) return false;
  if (!can_reach(link_.port(), offer.port)) {
    log_info("a peer's RDMA port is on another kind of network");
    fail(ECONNABORTED);
    return true;
  }
  if (origin_ == Origin::kAccepted) create_pairs();
  path_ = {offer.port, link_.ack_timeout()};
  frames_->device_pair().connect(path_, offer.frames);
  connect_responder(offer.requester);
  jobs_->connect(path_, offer.responder);
  state_ = State::kOpen;
  if (origin_ == Origin::kAccepted) {
    offer_once();
  } else {
    frames_->open();
  }
  return true;
}

bool RcConnection::take_renewal(const Renewal& renewal) {
  if (state_ != State::kOpen) return false;
  if (renewal.kind == SetupKind::kRenewed && jobs_->awaits_responder()) {
    jobs_->connect(path_, renewal.pair);
    return true;
  }
  if (renewal.kind != SetupKind::kRenew) return false;
  const PairAddress address =
      responder_.emplace(link_.queues(), PairShape{1, false}, nullptr).device_pair().address();
  connect_responder(renewal.pair);
  send_setup(bytes_of(Renewal{SetupKind::kRenewed, address}));
  return true;
}

void RcConnection::connect_responder(PairAddress requester) {
  responder_->device_pair().connect(path_, requester);
  if (trusted_) responder_->device_pair().allow(kPinRemoteRead | kPinRemoteWrite | kPinRemoteAtomic);
}

void RcConnection::admit() noexcept {
  if (state_ != State::kOpen) return;
  admit_socket();
  // An acceptor has admitted us before we hear its proof.
  if (origin_ == Origin::kDialled) frames_->allow_empty_writes();
  if (std::exchange(trusted_, true)) return;
  guard([&] {
    frames_->device_pair().allow(kPinRemoteWrite);
    responder_->device_pair().allow(kPinRemoteRead | kPinRemoteWrite | kPinRemoteAtomic);
  });
}

void RcConnection::post_pending() noexcept {
  if (jobs_->needs_pair())
    guard([&] { send_setup(bytes_of(Renewal{SetupKind::kRenew, jobs_->create_pair()})); });
  const bool granted = frames_->grant();
  if (!jobs_->post_waiting() || !granted) schedule();
}

void RcConnection::release_channel() noexcept {
  channel_ = nullptr;
  link_.count_channels(-1);
  if (jobs_) jobs_->clear();
  responder_.reset();
  if (state_ == State::kOpen && frames_->has_unacknowledged()) {
    // The bootstrap socket stays, since its end would make the peer halt its pair.
    state_ = State::kLingering;
    deadline_ = now() + link_.timeout();
    frames_->signal_last_request();
  } else if (state_ <= State::kFailing) {
    fail(ECONNRESET);
    retire();
  }
  link_.schedule_tick(*this);
}

void RcConnection::finish_failing() {
  if (frames_ && !link_.queues().has_passed(mark_)) {
    schedule();
    return;
  }
  retire();
  if (channel_ != nullptr) channel_->receiver().on_closed(error_);
}

void RcConnection::retire() noexcept {
  jobs_.reset();
  responder_.reset();
  close_socket();
  deadline_ = kNever;
  state_ = frames_ ? State::kRetiring : State::kOver;
  link_.schedule_tick(*this);
}

}  // namespace rdmo::verbs
