// The completion queue, receive queue and buffers that a link's queue pairs share, and our count of their
// room.
#pragma once

#include <unordered_map>

#include "link/verbs/memory.hpp"

namespace rdmo::verbs {

class Pair;

class Queues final : Poller::Handler, Immovable {
 public:
  // Throws.
  Queues(Device& device, Registrar& registrar, Poller& poller);

  // Hands a bounded number of completions to their pairs, and counts them.
  unsigned poll();
  // The next completion makes the poller readable.
  void arm() noexcept;
  void report(const DeviceEvent& event) noexcept;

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
  [[nodiscard]] SlotPool& slots() noexcept { return slots_; }

 private:
  friend class Pair;

  void on_ready(uint32_t epoll_events) override;
  void route(const ibv_wc& completion);
  void repost() noexcept;
  void end_sweep() noexcept;
  [[nodiscard]] std::byte* receive_buffer(uint32_t index) const noexcept {
    return receive_arena_.data() + index * kFragmentBytes;
  }

  uint32_t receives_;
  uint32_t capacity_;  // How many send requests the completion queue has room for.
  uint32_t room_;
  Arena receive_arena_;
  SlotPool slots_;
  std::unique_ptr<DeviceQueues> device_queues_;
  Poller::Watch watch_;

  std::unordered_map<uint32_t, Pair*> pairs_;
  std::vector<uint32_t> idle_receives_;
  uint32_t next_serial_ = 1;
  uint64_t sweeps_ = 0;
  uint32_t handled_in_sweep_ = 0;
  uint32_t orphaned_ = 0;  // Room that destroyed pairs held. It is free once the mark has passed.
  uint64_t orphaned_mark_ = 0;
  bool armed_ = false;
  bool broken_ = false;
};

// A queue pair that counts its requests, since not every device refuses one too many.
class Pair : Immovable {
 public:
  // Each of these calls may destroy the pair.
  class Callbacks {
   public:
    // All requests up to this one have ended.
    virtual void on_completion(ibv_wc_status status) = 0;
    virtual void on_receive(const ibv_wc& /*completion*/, Bytes /*data*/) {}
    virtual void on_event(ibv_event_type /*type*/) noexcept {}

   protected:
    ~Callbacks() = default;
  };

  // Throws.
  Pair(Queues& queues, PairShape shape, Callbacks* callbacks);
  ~Pair();

  // Posts one request, for which there must be room. Returns 0 or an errno.
  [[nodiscard]] int post(ibv_send_wr& request) noexcept;
  [[nodiscard]] uint32_t room() const noexcept { return std::min(depth_ - in_flight(), queues_.room()); }
  [[nodiscard]] uint32_t in_flight() const noexcept { return posted_ - ended_; }
  // How many requests have been posted, and have ended. Both counts wrap.
  [[nodiscard]] uint32_t posted() const noexcept { return posted_; }
  [[nodiscard]] uint32_t ended() const noexcept { return ended_; }
  // Have the first `count` requests ended?
  [[nodiscard]] bool has_ended(uint32_t count) const noexcept {
    return static_cast<int32_t>(ended_ - count) >= 0;
  }
  [[nodiscard]] QueuePair& device_pair() const noexcept { return *device_pair_; }

 private:
  friend class Queues;

  Queues& queues_;
  Callbacks* callbacks_;
  std::unique_ptr<QueuePair> device_pair_;
  uint32_t depth_;
  uint32_t serial_;
  uint32_t posted_ = 0;
  uint32_t ended_ = 0;
};

}  // namespace rdmo::verbs
