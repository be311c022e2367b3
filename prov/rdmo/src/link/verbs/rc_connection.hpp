// The life of one verbs connection: set-up over TCP, its pairs for jobs, and teardown.
#pragma once

#include <list>

#include "link/tcp/bootstrap.hpp"
#include "link/verbs/frames.hpp"
#include "link/verbs/jobs.hpp"
#include "link/verbs/responder.hpp"

namespace rdmo::verbs {

class VerbsLink;

// Up to three reliable-connected queue pairs to one peer: one for frames, a requester once we have jobs, and
// a responder once the peer has. The link owns the connection, since it outlives its channel: frames still
// leave, and the queue pair has to drain.
class RcConnection final : public tcp::BootstrappedConnection, RcCallbacks, Immovable {
 public:
  enum class Origin : uint8_t { kDialled, kAccepted };

  RcConnection(VerbsLink& link, std::unique_ptr<Channel> socket, Origin origin);

  // Creates the queue pair of a dialled connection, and offers it. With `has_fallback` another link can reach
  // the peer, so a silent path is soon given up. Throws.
  void dial(bool has_fallback);
  // Makes the channel that the protocols use. Called once.
  [[nodiscard]] std::unique_ptr<Channel> make_channel();

  // Does what had to wait for time to pass.
  void tick(Instant now) noexcept;
  void keep_alive() noexcept;
  // Posts what was deferred. False if some of it has to wait for room.
  [[nodiscard]] bool flush() noexcept;
  void recall(const MemoryPin& region) noexcept;
  void fail(int error) noexcept override;
  [[nodiscard]] bool has_pair() const noexcept { return frames_.has_value(); }
  // May the link destroy this connection?
  [[nodiscard]] bool is_over() const noexcept { return state_ == State::kOver && channel_ == nullptr; }

  ListHook timer_hook;
  ListHook deferred_hook;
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
  void send_offer() override;
  void on_socket_frame(Bytes frame) override;
  void on_socket_closed(int error) override { fail(error); }
  unsigned run_scheduled() override;

  void deliver(Bytes frame) override;
  void on_control(const Control& message) noexcept override;
  void on_peer_lends() noexcept override;
  void on_path_works() noexcept override;
  void on_responder_failed(ibv_wc_status status) noexcept override;
  void schedule() noexcept override;
  void defer() noexcept override;

  void create_frame_pipe();
  void take_offer(const Offer& offer);
  [[nodiscard]] bool awaits_first_answer(Instant now) noexcept;
  [[nodiscard]] bool may_hold(Urgency urgency) noexcept;
  JobQueue& open_jobs();
  void expect_jobs() noexcept;
  void ask_for_responder() noexcept;
  void renew_responder(PairAddress requester) noexcept;
  void release_channel() noexcept;
  void finish_failing();
  void retire() noexcept;

  VerbsLink& link_;
  Handle* channel_ = nullptr;
  Path path_;
  std::optional<FramePipe> frames_;
  std::unique_ptr<JobQueue> jobs_;
  std::unique_ptr<Responder> responder_;
  Instant deadline_ = kNever;  // When the wait for the first answer, kLingering or kRetiring ends.
  uint64_t mark_ = 0;
  uint64_t burst_ = 0;  // The link's burst in which we last posted.
  int error_ = 0;
  State state_ = State::kAwaitingOffer;
  Origin origin_;
  bool trusted_ = false;  // The peer may use keys.
  bool has_fallback_ = false;
  bool windows_work_ = true;
  bool sent_since_tick_ = false;
};

}  // namespace rdmo::verbs
