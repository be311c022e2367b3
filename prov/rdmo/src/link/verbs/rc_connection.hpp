// The life of one verbs connection: set-up over TCP, renewal of its job pairs, and teardown.
#pragma once

#include <list>

#include "link/tcp/bootstrap.hpp"
#include "link/verbs/frames.hpp"
#include "link/verbs/jobs.hpp"

namespace rdmo::verbs {

class VerbsLink;

// Three reliable-connected queue pairs to one peer: one for frames, a requester for our jobs, and a responder
// for the peer's. The link owns the connection, since it outlives its channel: frames still leave, and the
// queue pair has to drain.
class RcConnection final : public tcp::BootstrappedConnection, RcCallbacks, Immovable {
 public:
  enum class Origin : uint8_t { kDialled, kAccepted };

  RcConnection(VerbsLink& link, std::unique_ptr<Channel> socket, Origin origin);

  // Creates the queue pairs of a dialled connection, and offers them. Throws.
  void dial();
  // Makes the channel that the protocols use. Called once.
  [[nodiscard]] std::unique_ptr<Channel> make_channel();

  // Does what had to wait for time to pass.
  void tick(Instant now) noexcept;
  void keep_alive() noexcept;
  void fail(int error) noexcept override;
  // May the link destroy this connection?
  [[nodiscard]] bool is_over() const noexcept { return state_ == State::kOver && channel_ == nullptr; }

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
    kSweeping,   // The completions of those buffers are being collected.
    kOver,
  };

  [[nodiscard]] bool is_setting_up() const noexcept override { return state_ == State::kAwaitingOffer; }
  void send_offer() override { send_setup(bytes_of(own_offer_)); }
  void on_socket_frame(Bytes frame) override;
  void on_socket_closed(int error) override { fail(error); }
  unsigned run_scheduled() override;

  void deliver(Bytes frame) override;
  void schedule() noexcept override;

  void create_pairs();
  void send_setup(Bytes message);
  [[nodiscard]] bool take_offer(const Offer& offer);
  [[nodiscard]] bool take_renewal(const Renewal& renewal);
  void connect_responder(PairAddress requester);
  void admit() noexcept;
  void post_pending() noexcept;
  void release_channel() noexcept;
  void finish_failing();
  void retire() noexcept;

  VerbsLink& link_;
  Handle* channel_ = nullptr;
  std::optional<FramePipe> frames_;
  std::optional<JobQueue> jobs_;
  std::optional<Pair> responder_;
  Offer own_offer_;
  Path path_;
  Instant deadline_ = kNever;  // When kLingering or kRetiring ends.
  uint64_t mark_ = 0;
  int error_ = 0;
  State state_ = State::kAwaitingOffer;
  Origin origin_;
  bool trusted_ = false;  // The peer may use keys.
  bool sent_since_tick_ = false;
};

}  // namespace rdmo::verbs
