#include "link/ucx/messages.hpp"

#include <algorithm>

namespace rdmo::ucx {
namespace {

// This bound is far beyond the window, since key messages ignore that.
constexpr size_t kMaxEarlyMessages = 1024;

}  // namespace

std::byte* Messages::reserve(size_t bytes) {
  // Room that was found stays, whatever key messages have been sent since.
  if (!reserved_ && (unacknowledged_.size() >= kWindowMessages || unacknowledged_bytes_ >= kWindowBytes))
    return nullptr;
  reserved_.reset();
  reserved_ = bounce_pool_.lend(sizeof(MessageHeader) + bytes);
  return reserved_->bytes().data() + sizeof(MessageHeader);
}

void Messages::commit() { send_numbered(MessageKind::kFrame, std::move(reserved_)); }

void Messages::send_key_message(MessageKind kind, Bytes head, Bytes tail) {
  Loan bounce = bounce_pool_.lend(sizeof(MessageHeader) + head.size() + tail.size());
  std::ranges::copy(tail, std::ranges::copy(head, bounce->bytes().data() + sizeof(MessageHeader)).out);
  send_numbered(kind, std::move(bounce));
}

void Messages::send_numbered(MessageKind kind, Loan bounce) {
  BounceBuffer& kept = *unacknowledged_.emplace_back(std::move(bounce));
  unacknowledged_bytes_ += kept.bytes().size();
  transmit(kind, sent_++, kept);
  if (kept.failed) owner_.schedule();
  if (!kept.is_busy() && !kept.failed) return;
  kept.channel = &owner_;
  perhaps_busy_ = true;
}

void Messages::transmit(MessageKind kind, uint64_t number, BounceBuffer& bounce) noexcept {
  store(bounce.bytes().data(), MessageHeader{peer_channel_, kind, number, received_});
  unreported_messages_ = unreported_bytes_ = 0;
  if (Endpoint* endpoint = owner_.endpoint()) {
    endpoint->send(bounce.bytes(), bounce.begin());
  } else {
    bounce.failed = true;
  }
}

bool Messages::receive(const MessageHeader& header, Bytes payload) {
  if (!take_acknowledgement(header.received) || payload.size() > kMaxFrameBytes) return false;
  // What a closing peer repeats may have come already.
  if (header.kind == MessageKind::kAcknowledgement || header.number < received_) return true;
  if (header.number > received_) {
    early_.try_emplace(header.number, header.kind, copy_of(payload));
    return early_.size() <= kMaxEarlyMessages;
  }
  const bool aligned = address_of(payload.data()) % sizeof(uint64_t) == 0;
  if (!deliver_next(header.kind, aligned ? payload : copy_of(payload)->bytes())) return false;
  while (!early_.empty() && early_.begin()->first == received_) {
    const auto next = early_.extract(early_.begin());
    if (!deliver_next(next.mapped().kind, next.mapped().payload->bytes())) return false;
  }
  if (unreported_messages_ >= kAcknowledgeMessages || unreported_bytes_ >= kAcknowledgeBytes) acknowledge();
  return true;
}

void Messages::acknowledge() {
  if (unreported_messages_ != 0)
    transmit(MessageKind::kAcknowledgement, 0, *bounce_pool_.lend(sizeof(MessageHeader)));
}

bool Messages::take_acknowledgement(uint64_t received) noexcept {
  if (received > sent_) return false;
  if (sent_ - received >= unacknowledged_.size()) return true;
  acknowledged_ = received;
  for (; unacknowledged_.size() > sent_ - received; unacknowledged_.pop_front())
    unacknowledged_bytes_ -= unacknowledged_.front()->bytes().size();
  owner_.schedule();
  return true;
}

bool Messages::deliver_next(MessageKind kind, Bytes payload) {
  ++received_;
  ++unreported_messages_;
  unreported_bytes_ += sizeof(MessageHeader) + payload.size();
  return owner_.deliver(kind, payload);
}

Messages::Loan Messages::copy_of(Bytes bytes) {
  Loan bounce = bounce_pool_.lend(bytes.size());
  std::ranges::copy(bytes, bounce->bytes().data());
  return bounce;
}

bool Messages::have_left() const noexcept {
  if (perhaps_busy_) {
    perhaps_busy_ = std::ranges::any_of(
        unacknowledged_, [](const Loan& bounce) { return bounce->is_busy() || bounce->failed; });
  }
  return !perhaps_busy_ && unacknowledged_bytes_ <= kBufferedBytes;
}

bool Messages::have_failed() const noexcept {
  return perhaps_busy_ && std::ranges::any_of(unacknowledged_, &BounceBuffer::failed);
}

void Messages::clear() noexcept {
  reserved_.reset();
  unacknowledged_.clear();
  unacknowledged_bytes_ = 0;
  early_.clear();
}

}  // namespace rdmo::ucx
