#include "proto/core/outbox.hpp"

namespace rdmo {
namespace {

constexpr size_t kRunsPerFrame = 126;  // Small enough for a shm ring.
// Replies and new operations get their turn between bodies, and other connections between pumps.
constexpr size_t kBodyBytes = kMiB;
constexpr size_t kPumpBytes = kMiB;
constexpr size_t kKeptRuns = 2 * kMaxOperations;
// A send must complete without its receiver. One that has kept an offer waiting gets none for a while.
constexpr Instant kOfferPatience = std::chrono::microseconds(40);
constexpr unsigned kOffersSkipped = 256;

// How much of the `left` bytes at the cursor goes as one body, or 0 if a copy into frames costs less.
size_t body_bytes_at(Cursor& cursor, size_t left) noexcept {
  constexpr size_t kLeastMeanRunBytes = kKiB;
  (void)cursor.run(left);  // Passes the buffers that have been sent, once and for all.
  std::array<iovec, kMaxBodyRuns> room;
  const std::span runs = cursor.runs(std::min(left, kBodyBytes), room);
  const size_t bytes = bytes_in(runs);
  return bytes > kSegmentBytes / 2 && bytes / runs.size() >= kLeastMeanRunBytes ? bytes : 0;
}

size_t result_bytes_in(Bytes frame) noexcept {
  DataHeader header{};
  return take(frame, header) && header.type == FrameType::kData ? frame.size() : 0;
}

}  // namespace

void Outbox::close() noexcept {
  channel_.reset();
  if (std::exchange(listed_, false)) pending_.remove(*this);
  done_.clear();
  deferred_.clear();
  streams_.clear();
  offered_.clear();
  body_stream_ = nullptr;
  body_left_ = 0;
}

void Outbox::give_up() noexcept {
  if (!usable()) return;
  given_up_ = true;
  channel_->receiver().on_closed(ENOMEM);
}

[[gnu::noinline]] void Outbox::enlist() {
  if (listed_ || !channel_) return;
  pending_.add(*this);
  listed_ = true;
}

void Outbox::send(Bytes header, const Buffers& data) {
  if (!usable()) return;
  or_give_up([&] {
    if (!done_.empty()) send_done();
    send_in_order(header, data);
  });
}

void Outbox::send_last(const PositionFrame& bye) {
  streams_.clear();
  offered_.clear();
  // Zeros must not pass for the rest of a body, so nothing can follow one that is under way.
  if (std::exchange(body_left_, 0) != 0) {
    done_.clear();
    deferred_.clear();
  } else {
    or_give_up([&] {
      ended_ = owes_replies() || channel_->reserve(sizeof bye) != nullptr;
      if (ended_) send(bye);
    });
  }
}

[[gnu::noinline]] void Outbox::first_done(IdRun ids) {
  enlist();
  done_.push_back(ids);
}

void Outbox::send_done() {
  for (size_t sent = 0; sent < done_.size(); sent += kRunsPerFrame) {
    const iovec ids{&done_[sent], std::min(kRunsPerFrame, done_.size() - sent) * sizeof(IdRun)};
    send_in_order(bytes_of(DoneHeader{}), {&ids, 1, ids.iov_len});
  }
  done_.clear();
  if (done_.capacity() > kKeptRuns) done_ = std::vector<IdRun>();
  // Done frames are the only answers of the short paths, which do not look at `overflowing` themselves.
  if (overflowing()) [[unlikely]]
    channel_->receiver().on_closed(EOVERFLOW);
}

void Outbox::send_in_order(Bytes header, const Buffers& data) {
  if (given_up_) return;
  const size_t bytes = header.size() + data.bytes;
  std::byte* room = deferred_.empty() ? channel_->reserve(bytes) : nullptr;
  const bool now = room != nullptr;
  if (!now) {
    enlist();
    room = deferred_.emplace_back(bytes).data();
  }
  copy_bytes(room, header.data(), header.size());
  data.gather(room + header.size());
  if (now) {
    channel_->commit(bytes, urgency());
  } else {
    deferred_result_bytes_ += result_bytes_in({room, bytes});
  }
}

void Outbox::start(Stream& stream, OpId id, uint8_t flags, const Buffers& data, uint64_t offset, uint64_t end,
                   size_t segment_bytes) {
  or_give_up([&] { enlist(); });
  if (!usable()) return;
  stream.next_ = {FrameType::kData, flags, 0, id, offset};
  stream.end_ = end;
  stream.segment_bytes_ = channel_->traits().fragments ? kEagerBytes : segment_bytes;
  stream.cursor_ = Cursor(data.list, offset);
  stream.flow_ = nullptr;
  if (!stream.hook_.is_linked()) streams_.push_back(stream);
}

void Outbox::start(Stream& stream, OpId id, uint8_t flags, device::Flow& data, uint64_t offset,
                   uint64_t end) {
  start(stream, id, flags, Buffers{}, offset, end);
  stream.flow_ = &data;
}

bool Outbox::should_offer(size_t bytes) noexcept {
  if (!channel_->peer_welcomes_offers(size_class(bytes))) return false;
  if (offers_to_skip_ == 0) return true;
  --offers_to_skip_;
  return false;
}

void Outbox::start_offered(Stream& stream, OpId id, const Buffers& data) {
  start(stream, id, 0, data, 0, data.bytes);
  stream.offer_ = ++offers_;
  if (!stream.is_streaming()) return;
  stream.hook_.unlink();
  if (offered_.empty()) offer_deadline_ = now() + kOfferPatience;
  offered_.push_back(stream);
}

void Outbox::settle_offers() {
  uint64_t taken = channel_->taken_offers();
  const Instant time = now();
  const bool moved = offered_.front().offer_ <= taken;
  if (moved) offer_deadline_ = time + kOfferPatience;
  const bool withdraws = time > offer_deadline_;
  if (withdraws) taken = channel_->withdraw_offers(offers_);
  while (!offered_.empty() && offered_.front().offer_ <= taken) {
    Stream& stream = offered_.front();
    offered_.pop_front();
    stream.on_streamed(true);
  }
  if (!withdraws || offered_.empty()) return;
  streams_.splice(streams_.end(), offered_);
  offers_to_skip_ = kOffersSkipped;
}

void Outbox::cancel(Stream& stream) noexcept {
  stream.hook_.unlink();
  if (body_stream_ == &stream) body_stream_ = nullptr;
}

unsigned Outbox::pump() {
  unsigned work = 1;
  if (usable()) or_give_up([&] { work = send_what_fits(); });
  return work;
}

unsigned Outbox::send_what_fits() {
  unsigned work = body_left_ != 0 && continue_body() != 0 ? 1 : 0;
  // No event tells of an offer's end, so the endpoint must not sleep before it.
  if (!offered_.empty()) {
    settle_offers();
    ++work;
  }
  for (; !deferred_.empty(); deferred_.pop_front(), ++work) {
    const std::vector<std::byte>& frame = deferred_.front();
    std::byte* room = channel_->reserve(frame.size());
    if (room == nullptr) break;
    std::memcpy(room, frame.data(), frame.size());
    channel_->commit(frame.size(), urgency());
    deferred_result_bytes_ -= result_bytes_in(frame);
  }
  for (size_t sent = 0; sent < kPumpBytes && !streams_.empty() && deferred_.empty() && body_left_ == 0;
       ++work) {
    if (!done_.empty()) send_done();
    const size_t bytes = advance(streams_.front());
    if (bytes == 0) break;
    sent += bytes;
  }
  if (!done_.empty()) send_done();
  return work;
}

// It makes no body, which could not be broken off if a copy failed.
size_t Outbox::advance_from_device(Stream& stream) {
  const DataHeader header = stream.next_;
  const size_t bytes = std::min(stream.end_ - header.offset, stream.segment_bytes_);
  std::byte* room = channel_->reserve(sizeof header + bytes);
  if (room == nullptr) return 0;
  store(room, header);
  const bool has_data = stream.flow_->read(header.offset, {room + sizeof header, bytes}, stream.end_);
  const bool gone = has_data && channel_->commit(sizeof header + bytes, urgency());
  stream.next_.offset += bytes;
  if (!has_data || stream.next_.offset == stream.end_) {
    stream.hook_.unlink();
    stream.on_streamed(gone);
  }
  return bytes;
}

size_t Outbox::advance(Stream& stream) {
  if (stream.flow_ != nullptr) return advance_from_device(stream);
  DataHeader header = stream.next_;
  const size_t left = stream.end_ - header.offset;
  const size_t body_bytes = channel_->traits().bodies ? body_bytes_at(stream.cursor_, left) : 0;
  const bool as_body = body_bytes != 0;
  const size_t bytes = as_body ? body_bytes : std::min(left, stream.segment_bytes_);
  const size_t frame_bytes = sizeof header + (as_body ? sizeof(uint64_t) : bytes);
  std::byte* room = channel_->reserve(frame_bytes);
  if (room == nullptr) return 0;
  stream.next_.offset += bytes;
  if (as_body) {
    header.type = FrameType::kBody;
    store(room, header);
    store(room + sizeof header, uint64_t{bytes});
    channel_->begin_body(frame_bytes, bytes);
    body_stream_ = &stream;
    body_ = stream.cursor_;
    stream.cursor_.advance(bytes);
    body_left_ = bytes;
    continue_body();
    return bytes;
  }
  store(room, header);
  copy_segment(stream.cursor_, room + sizeof header, bytes);
  const bool gone = channel_->commit(frame_bytes, urgency());
  if (bytes == left) {
    stream.hook_.unlink();
    stream.on_streamed(gone);
  }
  return bytes;
}

size_t Outbox::continue_body() {
  static constexpr std::array<std::byte, 4 * kKiB> kZeros{};
  Stream* stream = body_stream_;
  std::array<iovec, kMaxBodyRuns> room;
  const size_t taken = stream != nullptr
                           ? channel_->write_runs(body_.runs(body_left_, room))
                           : channel_->write_body(Bytes(kZeros).first(std::min(body_left_, kZeros.size())));
  body_.advance(taken);
  body_left_ -= taken;
  if (body_left_ != 0) return taken;
  body_stream_ = nullptr;
  if (stream != nullptr && stream->next_.offset == stream->end_) {
    stream->hook_.unlink();
    stream->on_streamed(true);
  }
  return taken;
}

unsigned Outbox::pump_all(PendingWork& pending) {
  unsigned work = 0;
  for (size_t i = 0; i < pending.outboxes_.size();) {
    Outbox& outbox = *pending.outboxes_[i];
    work += outbox.pump();
    if (outbox.idle()) {
      outbox.listed_ = false;
      outbox.allowance_ = 0;
      pending.outboxes_[i] = pending.outboxes_.back();
      pending.outboxes_.pop_back();
    } else {
      ++i;
    }
  }
  if (!pending.has_outboxes()) pending.due_ &= ~PendingWork::kOutboxes;
  return work;
}

}  // namespace rdmo
