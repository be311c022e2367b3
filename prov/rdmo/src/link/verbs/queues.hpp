// The completion queue, receive queue and buffers that a link's queue pairs share, and our count of their
// room.
#pragma once

#include <unordered_map>

#include "link/verbs/receives.hpp"

namespace rdmo::verbs {

class Pair;

class Queues final : Poller::Handler, Immovable {
 public:
  // Throws.
  Queues(Adapter& adapter, Poller& poller);
  ~Queues();

  // Hands a bounded number of completions to their pairs, and counts them.
  unsigned poll();
  // The next completion makes the poller readable.
  void arm() noexcept;
  // Hands the adapter's events to their pairs.
  void take_events() noexcept;
  // Posts the requests that a pair has staged.
  void ring() noexcept {
    if (chain_.owner != nullptr) post_chain();
  }

  // A sweep is a run of polls that takes all that the completion queue held at its start. A mark has passed
  // once every completion that was queued when it was made has been handled. The sweep under way may have
  // begun too early for that.
  [[nodiscard]] uint64_t mark() const noexcept { return sweeps_ + 2; }
  [[nodiscard]] bool has_passed(uint64_t mark) const noexcept { return sweeps_ >= mark || broken_; }
  // Will polling free room, even if nothing more completes?
  [[nodiscard]] bool is_reclaiming() const noexcept { return orphaned_ != 0 && !broken_; }

  // How many more requests may be posted. Unsignalled ones count too, since they complete when they fail.
  [[nodiscard]] uint32_t room() const noexcept { return room_; }
  [[nodiscard]] bool is_crowded() const noexcept { return room_ < capacity_ / 2; }
  [[nodiscard]] bool is_broken() const noexcept { return broken_; }
  [[nodiscard]] bool has_pairs() const noexcept { return !pairs_.empty(); }

  [[nodiscard]] Adapter& adapter() const noexcept { return adapter_; }
  [[nodiscard]] SlotPool& slots() noexcept { return slots_; }
  // These two are made on first use, and throw. The word is one that peers may read, and means nothing.
  [[nodiscard]] SlotPool& job_slots();
  [[nodiscard]] const Arena& word();
  // After a failure to register more buffers, none is tried until this is called.
  void allow_growth() noexcept;

 private:
  friend class Pair;

  // The requests behind one doorbell. Staging one for another pair posts them.
  struct Chain {
    static constexpr size_t kLength = 32;

    Pair* owner = nullptr;
    size_t length = 0;
    std::array<ibv_send_wr, kLength> requests{};
    std::array<std::array<ibv_sge, kMaxBuffers>, kLength> buffers{};
    std::array<Slot, kLength> inlined;
  };

  void on_ready(uint32_t epoll_events) override;
  void route(const ibv_wc& completion);
  void post_chain() noexcept;
  void drop_chain() noexcept;
  void back_windows() noexcept;
  void end_sweep() noexcept;

  Adapter& adapter_;
  const bool shares_receives_;
  const uint32_t most_receives_;
  const uint32_t capacity_;  // How many send requests the completion queue has room for.
  uint32_t room_;
  uint32_t own_receives_ = 0;  // Of all pairs, without a shared queue.
  SlotPool slots_;
  std::optional<SlotPool> job_slots_;
  std::optional<Arena> word_;
  ReceiveBuffers receives_;
  SharedWindows windows_;
  std::unique_ptr<DeviceQueues> device_queues_;
  Poller::Watch watch_;
  Chain chain_;

  std::unordered_map<uint32_t, Pair*> pairs_;
  uint32_t last_serial_ = 0;
  uint64_t sweeps_ = 0;
  uint32_t handled_in_sweep_ = 0;
  uint32_t orphaned_ = 0;  // Room that destroyed pairs held. It is free once the mark has passed.
  uint64_t orphaned_mark_ = 0;
  bool may_grow_ = true;
  bool armed_ = false;
  bool broken_ = false;
};

// A queue pair that counts its requests, since not every device refuses one too many.
class Pair : Immovable {
 public:
  class Callbacks {
   public:
    // All requests up to this one have ended. This may destroy the pair.
    virtual void on_completion(ibv_wc_status status) = 0;
    // The staged requests have been posted, unless there is an errno. After one, nothing more is posted.
    virtual void on_rung(int /*error*/) noexcept {}
    virtual void on_receive(const ibv_wc& /*completion*/, Bytes /*data*/) {}
    virtual void on_event(ibv_event_type /*type*/) noexcept {}

   protected:
    ~Callbacks() = default;
  };

  // A pair in Zone::kFrames gets receive buffers. The shape's inline space and buffers are wishes. Throws.
  Pair(Queues& queues, PairShape shape, Callbacks& callbacks);
  ~Pair();

  // Adds a request, for which there must be room, to the chain. It counts as posted. `inlined` is kept until
  // the NIC has the request.
  void stage(const ibv_send_wr& request, std::span<const ibv_sge> buffers, Slot inlined = nullptr) noexcept;
  [[nodiscard]] bool has_staged() const noexcept { return queues_.chain_.owner == this; }
  // Makes the last staged request ask for a completion.
  void signal_staged() noexcept;
  void ring() noexcept {
    if (has_staged()) queues_.post_chain();
  }
  // Posts a request without data, at once and by itself. False, and no harm done, if the device refuses it.
  [[nodiscard]] bool try_post(ibv_send_wr& request) noexcept;
  // Has the device refused a staged request?
  [[nodiscard]] bool has_failed() const noexcept { return error_ != 0; }

  [[nodiscard]] uint32_t room() const noexcept {
    return std::min(shape_.depth - in_flight(), queues_.room());
  }
  [[nodiscard]] uint32_t in_flight() const noexcept { return posted_ - ended_; }
  // How many requests have been posted, and have ended. Both counts wrap.
  [[nodiscard]] uint32_t posted() const noexcept { return posted_; }
  [[nodiscard]] uint32_t ended() const noexcept { return ended_; }
  // Have the first `count` requests ended?
  [[nodiscard]] bool has_ended(uint32_t count) const noexcept { return is_by(count, ended_); }
  static bool is_by(uint32_t count, uint32_t limit) noexcept {
    return static_cast<int32_t>(limit - count) >= 0;
  }

  // The fragments that we have buffers for, of this pair's peer.
  [[nodiscard]] uint32_t window() const noexcept;
  // The peer has waited for its window.
  void widen() noexcept;

  [[nodiscard]] const PairShape& shape() const noexcept { return shape_; }
  [[nodiscard]] QueuePair& device_pair() const noexcept { return *device_pair_; }

 private:
  friend class Queues;

  void create();
  bool grow_own_receives(uint32_t window) noexcept;

  Queues& queues_;
  Callbacks& callbacks_;
  PairShape shape_;
  uint32_t serial_;
  std::optional<ReceiveBuffers> own_receives_;
  std::unique_ptr<QueuePair> device_pair_;
  std::optional<SharedWindows::Standing> standing_;
  uint32_t posted_ = 0;
  uint32_t ended_ = 0;
  int error_ = 0;
};

}  // namespace rdmo::verbs
