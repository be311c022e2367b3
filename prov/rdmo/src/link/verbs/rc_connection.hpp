// The life of one verbs connection: set-up over TCP, renewal of its job pairs, and teardown.
#pragma once

#include "link/tcp/channel.hpp"
#include "link/verbs/frames.hpp"
#include "link/verbs/jobs.hpp"

namespace rdmo::verbs {

class VerbsLink;

// The link owns it, since it outlives its channel: frames still leave, and the queue pair has to drain.
class RcConnection final : RcCallbacks, Channel::Receiver, Immovable {
 public:
  using Origin = tcp::TcpChannel::Origin;

  RcConnection(VerbsLink& link, std::unique_ptr<Channel> control, Origin origin);

  // Creates the queue pairs of a dialled connection, and offers them. Throws.
  void dial();
  // Once only.
  [[nodiscard]] std::unique_ptr<Channel> make_channel();

  // Does what schedule asked for, and returns how much happened. It may call the receiver and jobs.
  unsigned serve();
  // Does what had to wait for time to pass.
  void tick(Instant now) noexcept;
  void keep_alive() noexcept;
  void fail(int error) noexcept override;
  // May the link destroy it?
  [[nodiscard]] bool is_over() const noexcept { return state_ == State::kOver && channel_ == nullptr; }

  ListHook attention_hook;
  ListHook timer_hook;
  std::list<RcConnection>::iterator position;

 private:
  class Handle;

  enum class State : uint8_t {
    kAwaitingOffer,
    kOpen,
    kLingering,  // The channel is gone, and frames are on their way.
    kFailing,    // What had arrived is being delivered.
    kRetiring,   // The frame pair may still be taking receive buffers.
    kSweeping,   // Their completions are being collected.
    kOver,
  };

  // The control channel's.
  void on_frame(Bytes frame) override;
  void on_closed(int error) override;
  void on_drained() override;
  MutableBytes body_space(size_t /*left*/) override { return {}; }
  void on_body(size_t /*bytes*/) override { fail(EPROTO); }

  void deliver(Bytes frame) override;
  void schedule() noexcept override;

  void create_pairs();
  void send_offer();
  void send_control(Bytes message);
  [[nodiscard]] bool take_offer(const Offer& offer);
  [[nodiscard]] bool take_renewal(const Renewal& renewal);
  void connect_responder(PairAddress requester);
  void admit() noexcept;
  void post_pending() noexcept;
  void release_channel() noexcept;
  void finish_failing();
  void retire() noexcept;
  void guard(auto step) noexcept;

  VerbsLink& link_;
  Handle* channel_ = nullptr;
  std::unique_ptr<Channel> control_;
  std::optional<FramePipe> frames_;
  std::optional<JobQueue> jobs_;
  std::optional<Pair> responder_;
  Offer own_offer_;
  Path path_;
  Instant deadline_ = kNever;  // Of lingering, or of retiring.
  uint64_t mark_ = 0;
  int error_ = 0;
  State state_ = State::kAwaitingOffer;
  Origin origin_;
  bool offered_ = false;
  bool ended_cleanly_ = false;  // The peer has closed the control channel, and has not aborted it.
  bool trusted_ = false;        // The peer may use keys.
  bool sent_since_tick_ = false;
};

}  // namespace rdmo::verbs
