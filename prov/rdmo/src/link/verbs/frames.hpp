// Frames over one queue pair: fragments, credits and selective signalling.
#pragma once

#include "link/tcp/buffer.hpp"
#include "link/verbs/queues.hpp"
#include "link/verbs/rc_callbacks.hpp"

namespace rdmo::verbs {

// The pipe holds no frame back: room is checked by reserve, and commit posts every fragment.
class FramePipe final : Pair::Callbacks {
 public:
  // Throws.
  FramePipe(Queues& queues, tcp::BlockPool& blocks, RcCallbacks& connection);

  [[nodiscard]] QueuePair& device_pair() const noexcept { return pair_.device_pair(); }
  // The peer's pair is connected, so we may send. A grant tells the peer the same of ours.
  void open() noexcept;
  // The peer's pair now takes RDMA writes, so a probe may be an empty one.
  void allow_empty_writes() noexcept { empty_writes_ = true; }
  // Nothing more is sent or will arrive, but what has arrived is still delivered.
  void halt() noexcept;

  [[nodiscard]] std::byte* reserve(size_t bytes) noexcept;
  [[nodiscard]] bool commit(size_t bytes) noexcept;

  // Returns credits, if enough are owed. False if that has to wait for room.
  bool grant() noexcept;
  // Returns credits, however few. They tell the peer that we have taken its frames, should we die. False as
  // grant.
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
  // The peer's process has taken them too, since it has returned their credits.
  [[nodiscard]] bool is_mark_taken() const noexcept {
    return marked_fragments_ + (kCredits - credits_) <= sent_fragments_;
  }
  // Has the device said that it takes no more receive buffers for this pair?
  [[nodiscard]] bool is_quiet() const noexcept { return quiet_; }

 private:
  enum class State : uint8_t { kUnheard, kOpen, kHalted };

  // Grants and probes have room even when all credits are in use.
  static constexpr uint32_t kDepth = 2 * kCredits;

  void on_completion(ibv_wc_status status) override;
  void on_receive(const ibv_wc& completion, Bytes data) override;
  void on_event(ibv_event_type type) noexcept override;

  [[nodiscard]] bool assemble(Bytes fragment, bool more);
  [[nodiscard]] bool send(ibv_sge piece, uint32_t immediate_flags, unsigned send_flags) noexcept;
  void probe() noexcept;
  [[nodiscard]] bool grant_is_due() const noexcept { return owed_ >= kCredits / 2 || must_greet_; }

  Queues& queues_;
  RcCallbacks& connection_;
  Slot reserved_;
  std::array<Slot, kDepth> in_use_;  // Send buffers, indexed by the count of their frame's last request.
  tcp::Buffer partial_;
  Pair pair_;
  size_t inline_bytes_;
  uint64_t sent_fragments_ = 0;
  uint64_t marked_fragments_ = 0;
  uint32_t credits_ = kCredits;
  uint32_t owed_ = 0;
  uint32_t unsignalled_ = 0;
  uint32_t reclaimed_ = 0;       // Requests whose slots have been given back.
  uint32_t last_frame_end_ = 0;  // Requests posted, up to the latest frame.
  uint32_t mark_ = 0;            // Requests posted, up to the marked frame.
  State state_ = State::kUnheard;
  bool mark_acknowledged_ = true;
  bool unacknowledged_ = false;
  bool must_greet_ = false;
  bool empty_writes_ = false;
  bool garbled_ = false;
  bool quiet_ = false;
};

}  // namespace rdmo::verbs
