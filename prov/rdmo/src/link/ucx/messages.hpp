// A channel's messages: their order, and how many may be on their way.
#pragma once

#include <deque>
#include <map>

#include "link/ucx/bounce_buffer.hpp"
#include "link/ucx/format.hpp"

namespace rdmo::ucx {

class Messages : Immovable {
 public:
  class Owner : public Schedulable {
   public:
    // Takes the messages in order, once each. The payload is 8-aligned. False if the message is malformed.
    [[nodiscard]] virtual bool deliver(MessageKind kind, Bytes payload) = 0;
    // Null while there is no way to send.
    [[nodiscard]] virtual Endpoint* endpoint() const noexcept = 0;

   protected:
    ~Owner() = default;
  };

  Messages(BouncePool& bounce_pool, Owner& owner) : bounce_pool_(bounce_pool), owner_(owner) {}
  void address_to(uint32_t channel) noexcept { peer_channel_ = channel; }

  // These implement Channel::reserve and Channel::commit.
  [[nodiscard]] std::byte* reserve(size_t bytes);
  void commit();
  // Sends kKey or kRevoke. It ignores the window, since the number of pins bounds these messages.
  void send_key_message(MessageKind kind, Bytes head, Bytes tail = {});

  // Takes a message from UCX or the socket, in any order. False if it is malformed.
  [[nodiscard]] bool receive(const MessageHeader& header, Bytes payload);

  // Tells the peer of the messages that we have taken, unless it knows.
  void acknowledge();

  // Would every sent message arrive without any more progress here?
  [[nodiscard]] bool have_left() const noexcept;
  [[nodiscard]] bool have_failed() const noexcept;
  void mark() noexcept { mark_ = sent_; }
  [[nodiscard]] bool is_mark_acknowledged() const noexcept { return mark_ <= acknowledged_; }
  // Gives `visit` each unacknowledged message from this number on, with its header. Returns the next number.
  uint64_t for_each_unacknowledged(uint64_t number, auto visit) const {
    const uint64_t oldest = sent_ - unacknowledged_.size();
    for (number = std::max(number, oldest); number != sent_; ++number)
      visit(unacknowledged_[number - oldest]->bytes());
    return number;
  }
  void clear() noexcept;

 private:
  using Loan = BouncePool::Loan;
  // A message that has overtaken an earlier one.
  struct Early {
    MessageKind kind;
    Loan payload;
  };

  void send_numbered(MessageKind kind, Loan bounce);
  void transmit(MessageKind kind, uint64_t number, BounceBuffer& bounce) noexcept;
  [[nodiscard]] bool take_acknowledgement(uint64_t received) noexcept;
  [[nodiscard]] bool deliver_next(MessageKind kind, Bytes payload);
  [[nodiscard]] Loan copy_of(Bytes bytes);

  BouncePool& bounce_pool_;
  Owner& owner_;
  uint32_t peer_channel_ = 0;

  Loan reserved_;
  std::deque<Loan> unacknowledged_;
  size_t unacknowledged_bytes_ = 0;
  uint64_t sent_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t mark_ = 0;
  // UCX may still hold an unacknowledged message, or have failed to send it.
  mutable bool perhaps_busy_ = false;

  std::map<uint64_t, Early> early_;
  uint64_t received_ = 0;
  size_t unreported_messages_ = 0;
  size_t unreported_bytes_ = 0;
};

}  // namespace rdmo::ucx
