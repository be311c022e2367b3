// The links' records: a shm ring whose peer scribbles, and a TCP stream that is cut anywhere.
#include <sys/socket.h>

#include <deque>

#include "link/shm/ring.hpp"
#include "link/tcp/reader.hpp"
#include "test/fuzz/guarded.hpp"
#include "test/fuzz/targets.hpp"

namespace rdmo::test::fuzz {
namespace {

enum class RingAction : uint8_t { kWrite, kRead, kPass, kScribble, kStamp, kLie, kCount };

// Without a scribble, frames arrive as they were written. With any, both ends stay within their memory.
class RingRig {
 public:
  RingRig() {
    std::memset(layout_.rings[0].data(), 0, shm::kRingBytes);
    layout_.sides[1].ring_read = layout_.sides[1].bulk_read = 0;
  }

  void play(Step step) {
    const auto action = step.action<RingAction>();
    honest_ = honest_ && action < RingAction::kScribble;
    switch (action) {
      case RingAction::kWrite:
        return write(step.padded());
      case RingAction::kRead:
        return read();
      case RingAction::kPass: {
        size_t count = step.below(64);
        for (const Blob frame = step.padded(); count != 0; --count) {
          write(frame);
          read();
        }
        return;
      }
      case RingAction::kScribble: {
        const auto to = MutableBytes(layout_.rings[0]).subspan(step.take<uint16_t>() % shm::kRingBytes);
        return copy_bytes(to.data(), step.rest().data(), std::min(to.size(), step.rest().size()));
      }
      case RingAction::kStamp: {
        const uint64_t position = step.take<uint16_t>() * kCacheLine;
        return shm::stamp_at(layout_.rings[0].data(), position)
            .store(shm::stamp_of(position, step.take<uint16_t>()));
      }
      default:
        layout_.sides[1].ring_read = step.take<uint64_t>();
        layout_.sides[1].bulk_read = step.take<uint64_t>();
    }
  }

 private:
  void expect_inside(Bytes frame) const {
    expect(holds(layout_.rings[0], frame) || holds(layout_.bulks[0], frame),
           "a frame is in its ring or bulk area");
    expect(address_of(frame.data()) % 8 == 0 && frame.size() <= kMaxFrameBytes,
           "a frame is aligned and short");
  }

  void write(const Blob& frame) {
    if (frame.empty() || frame.size() > kMaxFrameBytes) return;
    std::byte* room = writer_.reserve(frame.size());
    if (room == nullptr) return expect(!honest_ || !unread_.empty(), "an empty ring has room");
    expect_inside({room, frame.size()});
    std::memcpy(room, frame.data(), frame.size());
    writer_.commit(frame.size());
    if (honest_) unread_.push_back(frame);
  }

  void read() {
    const uint64_t length = dropped_ ? 0 : reader_.peek();
    expect(!honest_ || (length == 0) == unread_.empty(), "a ring shows a record only while it has one");
    if (length == 0) return;
    const Bytes frame = reader_.take(length);
    dropped_ = frame.empty();
    expect(!honest_ || !dropped_, "a sound record is taken");
    if (dropped_) return;
    FrameRun run(frame, reader_.followers(length, 2 * kKiB));
    do {
      expect_inside(run.frame());
      if (!honest_) continue;
      expect(!unread_.empty() && same(run.frame(), unread_.front()), "a frame arrives as it was written");
      unread_.pop_front();
    } while (run.advance());
    if (run.frame().data() != frame.data()) reader_.pass(run.record_end());
    (void)reader_.report();
  }

  static inline shm::Layout kept_layout;  // Too large to make for each input.
  shm::Layout& layout_ = kept_layout;
  shm::RingWriter writer_{layout_, 0};
  shm::RingReader reader_{layout_, 1};
  std::deque<Blob> unread_;
  bool honest_ = true;
  bool dropped_ = false;
};

// Each step is a part of the stream. What the reader delivers is held against a plain walk over all of it.
class StreamRig final : Channel::Receiver {
 public:
  explicit StreamRig(size_t body_room) : body_(body_room) {
    std::array<int, 2> ends{};
    expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "there is a socket pair");
    near_ = Fd::adopt([&] { return ends[0]; });
    far_ = Fd::adopt([&] { return ends[1]; });
  }

  void play(Step step) {
    if (refused_) return;
    const Blob part = step.padded();
    stream_.resize(stream_.size() + part.size());
    copy_bytes(stream_.data() + stream_.size() - part.size(), part.data(), part.size());
    for (Bytes rest = part; !rest.empty() && !refused_;) {
      rest = rest.subspan(std::max<ssize_t>(send(far_.get(), rest.data(), rest.size(), 0), 0));
      for (tcp::Reader::Outcome outcome{1}; outcome.bytes != 0 && !refused_; refused_ = outcome.error != 0)
        outcome = reader_.read(near_, *this);
    }
    Bytes rest = undelivered();
    tcp::RecordHeader header{};
    const bool whole = take(rest, header);
    expect(body_left_ == 0 || undelivered().empty(), "all of a body that has come is delivered");
    expect(refused_ == (whole && !sound(header)), "a bad header, and nothing else, ends the stream");
    expect(refused_ || !whole || undelivered().size() < tcp::record_bytes(header.frame_bytes),
           "a whole record is delivered");
  }

 private:
  static bool sound(const tcp::RecordHeader& header) {
    return header.frame_bytes != 0 && header.frame_bytes <= kMaxFrameBytes &&
           header.body_bytes <= tcp::kMaxBodyBytes;
  }
  [[nodiscard]] Bytes undelivered() const { return Bytes(stream_).subspan(delivered_); }

  void on_frame(Bytes frame) override {
    Bytes rest = undelivered();
    tcp::RecordHeader header{};
    expect(body_left_ == 0 && take(rest, header) && sound(header) &&
               tcp::record_bytes(header.frame_bytes) <= undelivered().size() &&
               same(frame, rest.first(header.frame_bytes)) && address_of(frame.data()) % 8 == 0,
           "a frame is the stream's next, and aligned");
    delivered_ += tcp::record_bytes(header.frame_bytes);
    body_left_ = header.body_bytes;
  }

  MutableBytes body_space(size_t left) override {
    expect(left == body_left_, "the rest of a body is known");
    return room_ = body_.bytes().last(std::min(left, body_.bytes().size()));
  }

  void on_body(size_t bytes) override {
    expect(bytes <= std::min(body_left_, undelivered().size()) &&
               (room_.empty() ||
                (bytes <= room_.size() && same(room_.first(bytes), undelivered().first(bytes)))),
           "a body is the stream's next bytes");
    delivered_ += bytes;
    body_left_ -= bytes;
  }

  void on_closed(int /*error*/) override {}
  void on_drained() override {}

  Fd near_;
  Fd far_;
  tcp::BlockPool pool_;
  tcp::Reader reader_{pool_};
  Guarded body_;
  MutableBytes room_;
  Blob stream_;
  size_t delivered_ = 0;
  size_t body_left_ = 0;
  bool refused_ = false;
};

constexpr std::array<size_t, 4> kBodyRooms{0, 1000, 8 * kKiB, 20 * kKiB};

}  // namespace

void run_records(Step scene, Steps steps) {
  const auto play = [&](auto&& rig) {
    for (const Step& step : steps) rig.play(step);
  };
  scene.flag() ? play(StreamRig(kBodyRooms[scene.below(kBodyRooms.size())])) : play(RingRig());
}

Seeds records_seeds() {
  Seeds seeds;
  for (const size_t length :
       {size_t{1}, size_t{200}, shm::kRingFrameBytes, shm::kRingFrameBytes + 1, kMaxFrameBytes}) {
    const Blob frame = Script::padded(filler(length));
    seeds.push_back(Script(false)
                        .then(RingAction::kWrite, frame)
                        .then(RingAction::kRead)
                        .then(RingAction::kPass, choice(20), frame));
    seeds.push_back(Script(false)
                        .then(RingAction::kStamp, uint16_t{0}, static_cast<uint16_t>(length))
                        .then(RingAction::kStamp, uint16_t{1}, static_cast<uint16_t>(shm::kSkip))
                        .then(RingAction::kLie, uint64_t{shm::kRingBytes}, uint64_t{0})
                        .then(RingAction::kRead)
                        .then(RingAction::kRead));
    for (size_t room = 0; room < kBodyRooms.size(); ++room) {
      const tcp::RecordHeader header{static_cast<uint32_t>(length), static_cast<uint32_t>(room * 9001)};
      const Blob record =
          Script::padded(Script(header, filler(round_up(length, tcp::kFrameAlignment))).bytes);
      seeds.push_back(Script(true, choice(room))
                          .then(record)
                          .then(Script::padded(filler(header.body_bytes)))
                          .then(record));
    }
  }
  return seeds;
}

}  // namespace rdmo::test::fuzz
