#include "link/verbs/rc_connection.hpp"

#include "link/verbs/link.hpp"
#include "link/verbs/local_port.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

// Not every device says when a halted pair has taken its last receive buffer.
constexpr std::chrono::seconds kLongestRetirement{1};

}  // namespace

// The Channel that the protocols hold. Destroying it starts the connection's teardown.
class RcConnection::Handle final : public Channel {
 public:
  explicit Handle(RcConnection& connection)
      : Channel(connection.link_, {.rdma = true, .lists = true, .slow_pins = true, .fragments = true}),
        connection_(connection) {
    connection_.channel_ = this;
    connection_.link_.count_channels(1);
  }
  ~Handle() override { connection_.release_channel(); }

  std::byte* reserve(size_t bytes) override {
    return is_open() ? connection_.frames_->reserve(bytes) : nullptr;
  }

  bool commit(size_t bytes, Urgency urgency) override {
    connection_.sent_since_tick_ = true;
    connection_.link_.note_traffic();
    connection_.link_.schedule_tick(connection_);
    const bool may_hold = connection_.may_hold(urgency);
    const bool left = connection_.frames_->commit(bytes, may_hold);
    if (!may_hold && connection_.deferred_hook.is_linked()) (void)connection_.flush();  // For held jobs.
    return left;
  }

  void admit() noexcept override {
    if (!is_open()) return;
    connection_.admit_socket();
    connection_.trusted_ = true;
  }

  uint64_t share(const Pin& pin) override {
    if (is_open()) connection_.frames_->announce_keys();
    return pin.remote_key();
  }

  // The first part to lend only makes the peer ask for a responder.
  std::unique_ptr<Pin> lend(const Pin& region, MutableBytes part) override {
    const auto& pin = static_cast<const MemoryPin&>(region);
    if (!is_open() || !connection_.windows_work_ || !pin.allows(part, kPinLendable)) return nullptr;
    connection_.frames_->announce_keys();
    return connection_.responder_ ? connection_.responder_->lend(pin, part) : nullptr;
  }

  void expect_jobs() noexcept override { connection_.expect_jobs(); }

  [[nodiscard]] bool peer_has_left() const noexcept override { return connection_.has_socket_ended(); }

  void start(RdmaJob& job) override {
    if (connection_.state_ > State::kOpen) return;  // The job ends with the channel.
    if (!is_open()) throw Error(ENOTCONN, "a job was started before the peer was heard");
    connection_.open_jobs().start(job);
    connection_.link_.note_traffic();
    if (connection_.link_.is_polling() || connection_.may_hold(job.urgency) || !connection_.flush())
      connection_.defer();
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

void RcConnection::dial(bool has_fallback) {
  has_fallback_ = has_fallback;
  create_frame_pipe();
  offer_when_connected();
}

std::unique_ptr<Channel> RcConnection::make_channel() { return std::make_unique<Handle>(*this); }

unsigned RcConnection::run_scheduled() {
  unsigned events = jobs_ ? jobs_->report_ended() : 0;
  if (state_ == State::kOpen && frames_->drain()) {
    channel_->receiver().on_drained();
    ++events;
  }
  if (state_ == State::kFailing) {
    finish_failing();
    ++events;
  }
  return events;
}

void RcConnection::tick(Instant now) noexcept {
  switch (state_) {
    case State::kOpen:
      if (awaits_first_answer(now) || !frames_->grant_all()) break;
      // While frames follow each other, some of them ask for completions.
      if (std::exchange(sent_since_tick_, false) || !frames_->signal_last_request()) break;
      return;
    case State::kLingering:
      frames_->signal_last_request();
      if (!frames_->has_unacknowledged() || now >= deadline_) fail(ECONNRESET);
      break;
    case State::kRetiring:
      if (deadline_ == kNever) deadline_ = now + kLongestRetirement;
      if (!frames_->is_quiet() && now < deadline_ && !link_.queues().is_broken()) break;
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
  if (error == ETIMEDOUT && state_ == State::kOpen && origin_ == Origin::kDialled &&
      !frames_->has_heard_peer()) {
    link_.on_dead_path(path_.peer);
    if (has_fallback_) error = ENOLINK;
  }
  state_ = State::kFailing;
  error_ = error;
  if (frames_) {
    frames_->halt();
    mark_ = link_.queues().mark();
  }
  schedule();
}

bool RcConnection::flush() noexcept {
  if (state_ != State::kOpen) return true;
  ask_for_responder();
  const bool posted = frames_->post_pending();
  return (!jobs_ || state_ != State::kOpen || jobs_->post_waiting()) && posted;
}

void RcConnection::recall(const MemoryPin& region) noexcept {
  if (responder_) responder_->recall(region);
}

void RcConnection::send_offer() {
  Offer offer;
  offer.port = path_.own.address;
  frames_->describe(offer);
  if (!send_on_socket(bytes_of(offer))) fail(ECONNRESET);
}

void RcConnection::on_socket_frame(Bytes frame) {
  if (state_ >= State::kLingering) return;
  if (state_ != State::kAwaitingOffer || frame.size() != sizeof(Offer)) return fail(EPROTO);
  guard([&] { take_offer(load<Offer>(frame.data())); });
}

void RcConnection::deliver(Bytes frame) {
  link_.schedule_tick(*this);
  if (channel_ != nullptr && state_ <= State::kFailing) channel_->receiver().on_frame(frame);
}

void RcConnection::on_control(const Control& message) noexcept {
  if (state_ != State::kOpen) return;
  if (message.kind == Control::Kind::kRenew) return renew_responder(message.pair);
  guard([&] {
    if (!jobs_ || !jobs_->on_control(message)) fail(EPROTO);
  });
}

void RcConnection::on_peer_lends() noexcept {
  if (!jobs_ && trusted_) expect_jobs();
}

void RcConnection::on_path_works() noexcept { link_.paths().on_worked(path_.peer); }

// A flush means that a request of the peer's has broken the pair, and so the peer knows.
void RcConnection::on_responder_failed(ibv_wc_status status) noexcept {
  const bool is_ours = status != IBV_WC_WR_FLUSH_ERR;
  if (is_ours) log_info("a memory window has failed: %s", ibv_wc_status_str(status));
  if (is_ours && !responder_->has_recalled()) windows_work_ = false;
  responder_.reset();
  if (is_ours && state_ == State::kOpen) frames_->send_control({Control::Kind::kReset});
}

void RcConnection::schedule() noexcept { link_.schedule(*this); }

void RcConnection::defer() noexcept { link_.defer(*this); }

void RcConnection::create_frame_pipe() {
  Queues& queues = link_.open_queues();
  path_.own = link_.port();
  frames_.emplace(queues, path_.own, link_.blocks(), static_cast<RcCallbacks&>(*this));
}

// An acceptor answers even a peer that it cannot reach, which then knows why.
void RcConnection::take_offer(const Offer& offer) {
  const bool dialled = origin_ == Origin::kDialled;
  if (!dialled) create_frame_pipe();
  path_.peer = offer.port;
  path_.ack_timeout = link_.ack_timeout();
  if (const char* why = why_unreachable(path_.own.address, offer.port)) {
    if (!dialled) offer_once();
    link_.explain_unreachable(why);
    return fail(has_fallback_ ? ENOLINK : ECONNABORTED);
  }
  const Instant patience = has_fallback_ ? link_.paths().patience(offer.port, link_.time()) : kNever;
  if (patience == Instant{}) return fail(ENOLINK);
  frames_->connect(path_, offer);
  state_ = State::kOpen;
  if (!dialled) return offer_once();
  frames_->open();
  if (patience != kNever) deadline_ = link_.time() + patience;
  link_.schedule_tick(*this);
}

// The answer may have come while we made no progress, so the completion queue is read before the verdict.
bool RcConnection::awaits_first_answer(Instant now) noexcept {
  if (deadline_ == kNever || frames_->has_heard_peer()) return false;
  if (now < deadline_) return true;
  if (mark_ == 0) mark_ = link_.queues().mark();
  if (link_.queues().has_passed(mark_)) fail(ETIMEDOUT);
  return true;
}

bool RcConnection::may_hold(Urgency urgency) noexcept {
  if (urgency != Urgency::kBurst) return urgency == Urgency::kHold;
  return std::exchange(burst_, link_.burst()) == link_.burst() && link_.may_hold_burst();
}

JobQueue& RcConnection::open_jobs() {
  if (!jobs_) jobs_ = std::make_unique<JobQueue>(link_.queues(), path_, static_cast<RcCallbacks&>(*this));
  return *jobs_;
}

void RcConnection::expect_jobs() noexcept {
  if (state_ != State::kOpen) return;
  guard([&] { open_jobs(); });
  ask_for_responder();
}

void RcConnection::ask_for_responder() noexcept {
  if (const std::optional<Control> message = jobs_ ? jobs_->renew() : std::nullopt)
    frames_->send_control(*message);
}

// Without a responder, the peer's data goes by frames.
void RcConnection::renew_responder(PairAddress requester) noexcept {
  responder_.reset();
  Control answer{Control::Kind::kDenied};
  try {
    if (trusted_ && requester.number != 0) {
      const Arena& word = link_.queues().word();
      responder_ =
          std::make_unique<Responder>(link_.queues(), path_, requester, static_cast<RcCallbacks&>(*this));
      answer = {Control::Kind::kRenewed, responder_->address(), word.remote_key(), address_of(word.data())};
    }
  } catch (const std::exception& error) {
    link_.log_failure(error);
  }
  frames_->send_control(answer);
}

void RcConnection::release_channel() noexcept {
  channel_ = nullptr;
  link_.count_channels(-1);
  if (jobs_) jobs_->clear();
  responder_.reset();
  // A dial that is given up ends at once. Or the peer could still welcome it, and send into it.
  const bool is_given_up = origin_ == Origin::kDialled && !trusted_;
  if (state_ == State::kOpen && frames_->has_unacknowledged() && !is_given_up) {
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
