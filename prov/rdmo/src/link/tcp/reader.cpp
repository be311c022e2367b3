#include "link/tcp/reader.hpp"

#include <algorithm>
#include <cerrno>

#include "link/tcp/socket.hpp"

namespace rdmo::tcp {
namespace {

constexpr int kReadsPerCall = 4;
// For a body below this size, a copy costs less than a read of its own.
constexpr size_t kDirectReadBytes = 8 * kKiB;
// After a body the next reads are short, since another body is likely, and its bytes would be copied.
constexpr size_t kShortReadBytes = 2 * kKiB;
constexpr unsigned kShortReads = 4;

}  // namespace

Reader::Outcome Reader::read(const Fd& socket, Channel::Receiver& receiver) {
  Outcome outcome;
  for (int i = 0; i < kReadsPerCall && outcome.error == 0; ++i) {
    const MutableBytes direct = direct_space(receiver);
    MutableBytes space = direct.empty() ? buffer_.space() : direct;
    if (direct.empty() && body_left_ == 0 && short_reads_ != 0)
      space = space.first(std::min(space.size(), kShortReadBytes));
    const ssize_t result = receive_some(socket, space);
    if (result < 0) {
      if (result != -EAGAIN) outcome.error = static_cast<int>(-result);
      break;
    }
    const auto bytes = static_cast<size_t>(result);
    outcome.bytes += bytes;
    if (direct.empty()) {
      if (short_reads_ != 0) --short_reads_;
      buffer_.produce(bytes);
      if (!deliver_buffered(receiver)) outcome.error = EPROTO;
    } else {
      body_left_ -= bytes;
      receiver.on_body(bytes);
    }
    if (bytes < space.size()) break;
  }
  buffer_.release_if_empty();
  return outcome;
}

MutableBytes Reader::direct_space(Channel::Receiver& receiver) const {
  if (body_left_ < kDirectReadBytes) return {};
  const MutableBytes space = receiver.body_space(body_left_);
  return space.size() < kDirectReadBytes ? MutableBytes{} : space.first(std::min(space.size(), body_left_));
}

bool Reader::deliver_buffered(Channel::Receiver& receiver) {
  while (!buffer_.empty()) {
    if (body_left_ != 0) {
      deliver_body(receiver);
      continue;
    }
    if (address_of(buffer_.data().data()) % kFrameAlignment != 0) buffer_.compact();
    Bytes rest = buffer_.data();
    RecordHeader header{};
    if (!take(rest, header)) break;
    if (header.frame_bytes == 0 || header.frame_bytes > kMaxFrameBytes) return false;
    if (header.body_bytes > kMaxBodyBytes) return false;
    if (buffer_.data().size() < record_bytes(header.frame_bytes)) break;
    body_left_ = header.body_bytes;
    if (body_left_ != 0) short_reads_ = kShortReads;
    // Read as one word, the header of a record without a body is its frame's length.
    const size_t followed =
        body_left_ == 0 ? std::min(rest.size(), kMaxFrameBytes) & ~(kFrameAlignment - 1) : 0;
    FrameRun run(rest.first(header.frame_bytes), {address_of(rest.data()) + followed, kFrameAlignment, 0, 0});
    receiver.on_frames(run);
    buffer_.consume(run.record_end() - address_of(buffer_.data().data()));
  }
  buffer_.compact();
  return true;
}

void Reader::deliver_body(Channel::Receiver& receiver) {
  const MutableBytes space = receiver.body_space(body_left_);
  size_t bytes = std::min(buffer_.data().size(), body_left_);
  if (!space.empty()) {
    bytes = std::min(bytes, space.size());
    std::memcpy(space.data(), buffer_.data().data(), bytes);
  }
  buffer_.consume(bytes);
  body_left_ -= bytes;
  receiver.on_body(bytes);
}

}  // namespace rdmo::tcp
