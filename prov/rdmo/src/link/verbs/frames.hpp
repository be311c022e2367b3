// Frames and control messages over one queue pair: fragments, windows and selective signalling.
#pragma once

#include "link/tcp/buffer.hpp"
#include "link/verbs/queues.hpp"
#include "link/verbs/rc_callbacks.hpp"

namespace rdmo::verbs {

// Room is checked by reserve, and commit stages every fragment. So a frame waits for nothing but a doorbell.
class FramePipe final : Pair::Callbacks {
 public:
  // Throws.
  FramePipe(Queues& queues, const LocalPort& port, tcp::BlockPool& blocks, RcCallbacks& connection);

  // Our half of an offer.
  void describe(Offer& offer) const noexcept;
  // Throws.
  void connect(const Path& path, const Offer& peer);
  // The peer's pair is connected, so we may send. A grant tells the peer the same of ours.
  void open() noexcept;
  // Nothing more is sent or will arrive, but what has arrived is still delivered.
  void halt() noexcept;

  [[nodiscard]] std::byte* reserve(size_t bytes) noexcept;
  // As Channel::commit. With `may_hold`, the frame may wait for the next doorbell.
  [[nodiscard]] bool commit(size_t bytes, bool may_hold) noexcept;
  // Posts what is held. True if that makes on_drained due.
  [[nodiscard]] bool drain() noexcept;

  // The message goes ahead of every frame that is reserved later. It replaces an unsent one of its kind, or
  // an unsent answer.
  void send_control(const Control& message) noexcept;
  // Later sends tell the peer that it will need a requester.
  void announce_keys() noexcept { flags_ |= kLends; }

  // Posts the control messages, and a grant if one is due. False if that has to wait for room.
  bool post_pending() noexcept;
  // Tells the peer what we have taken, however little, in case we die. False as post_pending.
  bool grant_all() noexcept;
  // Asks for a completion, if the last request did not. False if that has to wait for room.
  bool signal_last_request() noexcept;
  // Makes the peer's NIC answer, unless a request is in flight anyway.
  void keep_alive() noexcept;

  [[nodiscard]] bool has_unacknowledged() const noexcept { return unacknowledged_ && state_ == State::kOpen; }
  void mark() noexcept {
    mark_ = last_frame_end_;
    mark_acknowledged_ = !unacknowledged_;
    marked_fragments_ = sent_fragments_;
  }
  // The peer's NIC has the marked frames.
  [[nodiscard]] bool is_mark_acknowledged() const noexcept { return mark_acknowledged_; }
  // The peer's process has taken them too.
  [[nodiscard]] bool is_mark_taken() const noexcept {
    return marked_fragments_ + untaken_ <= sent_fragments_;
  }
  // Does the device take no more shared receive buffers for this pair?
  [[nodiscard]] bool is_quiet() const noexcept { return quiet_ || !pair_.shape().shares_receives; }
  [[nodiscard]] bool has_heard_peer() const noexcept { return heard_; }

 private:
  enum class State : uint8_t { kUnheard, kOpen, kHalted };

  // With these two, mlx5 pins 16 KiB for the send queue.
  static constexpr uint32_t kDepth = 51;
  static constexpr uint32_t kInlineBytes = 124;
  static constexpr uint32_t kPlaces = std::bit_ceil(kDepth + 1);

  void on_completion(ibv_wc_status status) override;
  void on_rung(int error) noexcept override;
  void on_receive(const ibv_wc& completion, Bytes data) override;
  void on_event(ibv_event_type type) noexcept override;

  [[nodiscard]] bool take(uint32_t word, Bytes data);
  [[nodiscard]] bool assemble(Bytes fragment, bool more);
  void stage_slot(Slot slot, size_t bytes, uint32_t flags, bool signalled) noexcept;
  void stage(std::span<const ibv_sge> data, uint32_t flags, unsigned send_flags,
             Slot inlined = nullptr) noexcept;
  bool grant() noexcept;
  bool post_controls() noexcept;
  void probe() noexcept;
  void note_heard() noexcept;
  [[nodiscard]] bool grant_is_due() const noexcept {
    return taken_ >= told_window_ / 2 || pair_.window() > told_window_ || must_greet_;
  }

  Queues& queues_;
  RcCallbacks& connection_;
  Slot reserved_;
  std::array<Slot, kPlaces> in_use_;  // Send buffers, indexed by the count of their frame's last request.
  tcp::Buffer partial_;
  Pair pair_;
  std::array<std::optional<Control>, 3> controls_;  // Unsent: a kReset, an answer and a kRenew.
  uint32_t unsent_controls_ = 0;
  uint64_t sent_fragments_ = 0;
  uint64_t marked_fragments_ = 0;
  size_t held_bytes_ = 0;
  uint32_t window_ = kLeastWindow;
  uint32_t untaken_ = 0;  // Our fragments that the peer has not said it has taken.
  uint32_t taken_ = 0;    // The peer's that we have not said we have.
  uint32_t told_window_;
  uint32_t flags_ = 0;  // For the next send.
  uint32_t unsignalled_ = 0;
  uint32_t reclaimed_ = 0;       // Requests whose slots have been given back.
  uint32_t last_frame_end_ = 0;  // Requests posted, up to the latest frame.
  uint32_t mark_ = 0;            // Requests posted, up to the marked frame.
  State state_ = State::kUnheard;
  bool mark_acknowledged_ = true;
  bool unacknowledged_ = false;
  bool owes_drained_ = false;
  bool must_greet_ = false;
  bool heard_ = false;
  bool garbled_ = false;
  bool quiet_ = false;
};

}  // namespace rdmo::verbs
