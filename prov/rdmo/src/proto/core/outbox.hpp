// The sending side of a connection: it keeps the replies and the large data that a full link cannot take now.
#pragma once

#include <list>
#include <vector>

#include "base/iov.hpp"
#include "device/flow.hpp"
#include "link/link.hpp"
#include "proto/core/copier.hpp"
#include "proto/core/pending_work.hpp"
#include "wire/frames.hpp"
#include "wire/limits.hpp"

namespace rdmo {

// Large data on its way out. It is read as the link takes it.
class Stream {
 public:
  // The link has all of it; `left` is as from Channel::commit. The stream may be destroyed in here.
  virtual void on_streamed(bool left) = 0;

  [[nodiscard]] bool is_streaming() const noexcept { return hook_.is_linked(); }

 protected:
  ~Stream() = default;

 private:
  friend class Outbox;

  ListHook hook_;
  DataHeader next_{};
  uint64_t end_ = 0;
  size_t segment_bytes_ = 0;
  uint64_t offer_ = 0;
  Cursor cursor_;
  device::Flow* flow_ = nullptr;  // In place of the cursor.
};

// No call throws for want of memory: it gives up instead.
class Outbox : Immovable {
 public:
  Outbox(PendingWork& pending, std::unique_ptr<Channel> channel)
      : channel_(std::move(channel)), pending_(pending) {}
  ~Outbox() { close(); }

  // Null once it is closed.
  [[nodiscard]] Channel* channel() const noexcept { return channel_.get(); }
  void close() noexcept;
  // There is no memory for something that the peer is owed. Nothing more is sent, since it would hide the
  // gap, and the channel's receiver hears that it is closed.
  [[gnu::cold]] void give_up() noexcept;

  // Success is reported in batches, at the end of progress.
  void done(OpId id) { done(IdRun{id}); }
  RDMO_INLINE void done(IdRun ids) {
    or_give_up([&]() __attribute__((always_inline)) {
      if (done_.empty() || done_.size() == done_.capacity()) [[unlikely]]
        return first_done(ids);
      done_.push_back(ids);
    });
  }
  void send_done_now() {
    if (usable()) or_give_up([&] { send_done(); });
  }
  // As done, but at once if nothing waits. `channel` is ours, by its own type.
  RDMO_INLINE void done_now(auto& channel, IdRun ids) {
    constexpr size_t kBytes = sizeof(DoneHeader) + sizeof ids;
    std::byte* room = owes_replies() || given_up_ ? nullptr : channel.reserve(kBytes);
    if (room == nullptr) return done(ids);
    store(room, DoneHeader{});
    store(room + sizeof(DoneHeader), ids);
    channel.commit(kBytes, Urgency::kNow);
  }
  void fail(OpId id, Fault fault, Stopped stopped = Stopped::kUnknown, uint64_t value = 0) {
    send(FailFrame{
        .reason = fault.reason, .piece = fault.piece, .id = id, .stopped = stopped, .value = value});
  }

  // These go now or later, in order, and after every earlier `done`.
  template <Plain T>
  void send(const T& frame) {
    send(bytes_of(frame), {});
  }
  void send(Bytes header, const Buffers& data);

  // Drops the streams. The Bye follows the replies that are owed. If none is and the link is full, the Bye
  // is left out.
  void send_last(const PositionFrame& bye);
  [[nodiscard]] bool has_sent_last() const noexcept { return ended_ && !given_up_ && deferred_.empty(); }

  // Sends `data` from `offset` to `end`, in frames with these DataFlags. A stream under way starts again.
  void start(Stream& stream, OpId id, uint8_t flags, const Buffers& data, uint64_t offset, uint64_t end,
             size_t segment_bytes = kSegmentBytes);
  // As start, for device memory. If the flow fails, on_streamed comes early.
  void start(Stream& stream, OpId id, uint8_t flags, device::Flow& data, uint64_t offset, uint64_t end);
  // Copies a segment of large data into its frame.
  void copy_segment(Cursor& from, std::byte* room, size_t bytes) noexcept {
    timer_.read(from, room, bytes);
    channel_->tell_copy_cost(timer_.cost());
  }
  // Should a message of that size be offered to the peer, rather than streamed?
  [[nodiscard]] bool should_offer(size_t bytes) noexcept;
  // As start, for all of `data`, whose offer has just been committed. It is streamed only if the peer does
  // not take that soon.
  void start_offered(Stream& stream, OpId id, const Buffers& data);
  // On return its memory is not read again.
  void cancel(Stream& stream) noexcept;

  // Sends what the link takes now, and returns how much that was.
  unsigned pump();
  // Pumps the outboxes that hold frames, and returns as pump.
  static unsigned pump_all(PendingWork& pending);

  [[nodiscard]] bool owes_replies() const noexcept { return !done_.empty() || !deferred_.empty(); }
  [[nodiscard]] bool has_deferred() const noexcept { return !deferred_.empty(); }
  // Of the results in frames that the link has not taken.
  [[nodiscard]] size_t deferred_result_bytes() const noexcept { return deferred_result_bytes_; }
  // A peer that keeps to its limit of operations cannot cause this.
  [[nodiscard]] bool overflowing() const noexcept {
    return deferred_.size() > 4 * kMaxOperations + allowance_;
  }
  // The next frame is one that the application has caused, by receiving a message.
  void allow_frame() noexcept { allowance_ = std::min(allowance_ + 1, 2 * kMaxUnmatchedSends); }

 private:
  [[nodiscard]] Urgency urgency() const noexcept {
    return pending_.in_round() ? Urgency::kHold : Urgency::kNow;
  }
  [[nodiscard]] bool idle() const noexcept {
    return !owes_replies() && streams_.empty() && offered_.empty() && body_left_ == 0;
  }
  [[nodiscard]] bool usable() const noexcept { return channel_ && !given_up_; }
  RDMO_INLINE void or_give_up(auto step) {
    try {
      step();
    } catch (const std::bad_alloc&) {
      give_up();
    }
  }
  void enlist();
  unsigned send_what_fits();
  void first_done(IdRun ids);  // The slow path of done: starts a batch, or grows done_.
  void send_done();
  void send_in_order(Bytes header, const Buffers& data);
  void settle_offers();
  size_t advance(Stream& stream);
  size_t advance_from_device(Stream& stream);
  size_t continue_body();

  std::unique_ptr<Channel> channel_;
  std::vector<IdRun> done_;
  PendingWork& pending_;
  bool listed_ = false;
  bool given_up_ = false;
  bool ended_ = false;
  std::list<std::vector<std::byte>> deferred_;
  size_t deferred_result_bytes_ = 0;
  size_t allowance_ = 0;  // Since the outbox was last idle.
  List<Stream, &Stream::hook_> streams_;
  List<Stream, &Stream::hook_> offered_;
  CopyTimer timer_;
  uint64_t offers_ = 0;
  Instant offer_deadline_{};
  unsigned offers_to_skip_ = 0;
  // The body that the link is waiting for. If its stream is cancelled, zeros take the place of the rest.
  Stream* body_stream_ = nullptr;
  Cursor body_;
  size_t body_left_ = 0;
};

}  // namespace rdmo
