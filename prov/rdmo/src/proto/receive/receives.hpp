// The life of a posted buffer: its queue, the parts of a multi-receive buffer, and its completion.
#pragma once

#include "base/pool.hpp"
#include "proto/core/context.hpp"
#include "proto/receive/receive_owner.hpp"

namespace rdmo {

inline constexpr size_t kMaxReceives = size_t{1} << 20;

class Receives : Immovable {
 public:
  explicit Receives(Context& context) : context_(context), always_finishes_(context.source_errors) {}
  ~Receives();

  // Null unless somebody else holds the program's receives.
  [[nodiscard]] ReceiveOwner* owner() const noexcept { return owner_; }
  void set_owner(ReceiveOwner& owner) noexcept {
    owner_ = &owner;
    always_finishes_ = true;
  }

  [[nodiscard]] size_t room() const noexcept { return kMaxReceives - std::min(count_, kMaxReceives); }

  [[nodiscard]] bool has_spare() const noexcept { return pool_.has_spare() && count_ < kMaxReceives; }
  // The next make does not throw.
  void reserve() {
    if (!pool_.has_spare()) pool_.destroy(pool_.make());
  }
  RDMO_INLINE Receive& make(Peer* source = nullptr) {
    Receive& receive = pool_.make(source);
    ++count_;
    context_.status().on_receive_begun();
    return receive;
  }
  void post(Receive& receive, bool tagged) noexcept { queue_of(tagged).push(receive); }

  // The buffer for a message, if one is posted.
  RDMO_INLINE Receive* match(const Envelope& envelope, const Peer* sender) {
    Receive* receive = queue_of((envelope.header.flags & kTagged) != 0).find(envelope.header.tag, sender);
    return receive != nullptr ? &take(*receive, envelope.length) : nullptr;
  }

  // Takes a posted receive out of its queue, or the part of a multi-receive buffer that a message needs.
  RDMO_INLINE Receive& take(Receive& receive, size_t length) {
    if (receive.multi) [[unlikely]]
      return carve(receive, length);
    queue_of(receive.tagged).remove(receive);
    return receive;
  }

  // The buffer has the message, or as much as fits. This ends the receive.
  RDMO_INLINE void complete(Receive& receive, const Envelope& envelope, Peer& sender) noexcept {
    if (envelope.length > receive.bytes || receive.whole != nullptr || always_finishes_) [[unlikely]] {
      return finish(receive, envelope, sender, {});
    }
    try {
      if (receive.reports) {
        Completion& completion = context_.reporter.receive->push();
        completion.entry = entry_for(receive.context, envelope);
        completion.source = context_.source_of(sender);
      }
    } catch (const std::bad_alloc&) {
      return postpone(receive, envelope, sender, {});
    }
    context_.reporter.count(CounterKind::kReceive, true);
    destroy(receive);
  }
  // As complete, for a message that is at hand.
  RDMO_INLINE void deliver(Receive& receive, const Envelope& envelope, Peer& sender, Bytes data) noexcept {
    data = data.first(std::min(data.size(), receive.bytes));
    if (receive.buffers().is_on_device()) [[unlikely]]
      return deliver_to_device(receive, envelope, sender, data);
    receive.buffers().scatter(data);
    complete(receive, envelope, sender);
  }
  // Of a receive whose buffers are on a device.
  [[nodiscard]] static device::Extents extents_of(const Receive& receive);

  // The short path of match and complete, for a run of one sender's eager messages with these flags.
  class Filler {
   public:
    RDMO_INLINE Filler(Receives& receives, uint8_t flags, const Peer& sender) noexcept
        : receives_(receives),
          posted_(receives.queue_of((flags & kTagged) != 0).in_order()),
          flags_(entry_for(nullptr, {{FrameType::kEager, flags, 0, 0, 0, 0}, 0}).flags),
          sender_(sender) {}

    // Fills the oldest receive, if it accepts the frame's message whole, and writes its entry.
    [[nodiscard]] RDMO_INLINE bool fill(const std::byte* frame, size_t length,
                                        fi_cq_tagged_entry& entry) noexcept {
      if (posted_ == nullptr || posted_->empty()) [[unlikely]]
        return false;
      Receive& receive = posted_->front();
      const auto tag = load<uint64_t>(frame + offsetof(MessageHeader, tag));
      if (!receive.plain || length > receive.bytes || !receive.pattern().matches(tag, &sender_)) [[unlikely]]
        return false;
      entry = {receive.context,
               flags_,
               length,
               nullptr,
               load<uint64_t>(frame + offsetof(MessageHeader, data)),
               tag};
      void* buffer = receive.list[0].iov_base;
      receives_.pool_.destroy(receive);
      copy_mostly_small(buffer, {frame + sizeof(MessageHeader), length});
      return true;
    }
    // Ends the run.
    RDMO_INLINE void count(Context& context, size_t filled) noexcept {
      receives_.count_ -= filled;
      context.status().on_receives_ended(filled);
      context.reporter.count_successes(CounterKind::kReceive, filled);
    }

   private:
    Receives& receives_;
    ReceiveList* const posted_;
    const uint64_t flags_;
    const Peer& sender_;
  };
  // As complete, in every case.
  void finish(Receive& receive, const Envelope& envelope, Peer& sender, Fault fault) noexcept;
  // Fails one that no message has taken.
  void withdraw(Receive& receive, Fault fault) noexcept;

  // If the completion queue is full and cannot grow, a receive keeps its outcome until report_overdue.
  [[nodiscard]] bool has_overdue() const noexcept {
    return !overdue_.empty() || !overdue_withdrawals_.empty();
  }
  unsigned report_overdue() noexcept;

  // False if no such receive is posted.
  bool cancel(const void* op_context);
  void fail_directed(Peer& peer, Fault fault) noexcept;

  [[nodiscard]] bool may_trim() const noexcept {
    return pool_.may_trim() || std::ranges::any_of(queues_, &PostedQueue::may_trim) ||
           (owner_ != nullptr && owner_->may_trim());
  }
  void trim() noexcept {
    pool_.trim();
    for (PostedQueue& queue : queues_) queue.trim();
    if (owner_ != nullptr) owner_->trim();
  }

  static fi_cq_tagged_entry entry_for(void* op_context, const Envelope& envelope) noexcept {
    const MessageHeader& header = envelope.header;
    const uint64_t flags = FI_RECV | ((header.flags & kTagged) != 0 ? FI_TAGGED : FI_MSG) |
                           ((header.flags & kHasData) != 0 ? FI_REMOTE_CQ_DATA : 0);
    return {op_context, flags, envelope.length, nullptr, header.data, header.tag};
  }

  PostedQueue& queue_of(bool tagged) noexcept { return queues_[tagged ? 1 : 0]; }

 private:
  RDMO_INLINE void destroy(Receive& receive) noexcept {
    if (receive.kind == Receive::Kind::kOnDevice) [[unlikely]]
      delete receive.extents;
    pool_.destroy(receive);
    --count_;
    context_.status().on_receives_ended(1);
  }
  Receive& carve(Receive& whole, size_t length);
  void deliver_to_device(Receive& receive, const Envelope& envelope, Peer& sender, Bytes data) noexcept;
  void finish_loan(Receive& receive, const Envelope& envelope, Peer& sender, Fault fault) noexcept;
  [[gnu::cold]] void postpone(Receive& receive, Envelope envelope, Peer& sender, Fault fault) noexcept;
  void report(const Receive& receive, const fi_cq_tagged_entry& entry, Peer& sender, Failure failure);

  Context& context_;
  ReceiveOwner* owner_ = nullptr;
  bool always_finishes_;  // `complete` has no short way.
  size_t count_ = 0;
  Pool<Receive> pool_;
  std::array<PostedQueue, 2> queues_;
  ReceiveList overdue_;
  ReceiveList overdue_withdrawals_;
};

}  // namespace rdmo
