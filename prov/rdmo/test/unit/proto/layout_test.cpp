// What lies below the protocols: the hash table, the shm ring, and the wire's layouts and parsers.
#include <deque>
#include <map>

#include "base/flat_map.hpp"
#include "link/shm/ring.hpp"
#include "raw_peer.hpp"
#include "seeds.hpp"
#include "wire/request.hpp"
#include "wire/sources.hpp"

namespace rdmo::test {
namespace {

template <class Hash>
void hold_against_std_map(Dice& dice) {
  FlatMap<uint64_t, int, Hash> table;
  std::map<uint64_t, int*> model;
  std::array<int, 8> values{};
  const auto keys = dice.one_of<size_t>({10, 100, 400});
  const auto agrees_on = [&](uint64_t key) {
    return table.find(key) == (model.contains(key) ? model[key] : nullptr);
  };
  for (int step = 0; step < 2000; ++step) {
    const uint64_t key = dice.below(keys);
    if (dice.below(700) == 0) {
      table.clear();
      model.clear();
    } else if (dice.chance(55)) {
      table.set(key, model[key] = &values[dice.below(values.size())]);
    } else {
      table.erase(key);
      model.erase(key);
    }
    ASSERT_TRUE(table.empty() == model.empty() && agrees_on(key) && agrees_on(dice.below(keys))) << step;
  }
  for (uint64_t key = 0; key < keys; ++key) ASSERT_TRUE(agrees_on(key));
}

TEST(FlatMap, AgreesWithStdMap) {
  // Long runs of collisions, which cross the end of the array.
  struct Crowding {
    size_t operator()(uint64_t key) const { return key % 7 - 4; }
  };
  for_each_seed(6, hold_against_std_map<WordHash>);
  for_each_seed(6, hold_against_std_map<Crowding>);
}

struct RingEnds {
  // Empty if there is no frame, or garbage.
  Blob read() {
    const uint64_t length = reader.peek();
    if (length == 0) return {};
    Blob frame = blob_of(reader.take(length));
    (void)reader.report();
    return frame;
  }

  bool write(Bytes frame) {
    std::byte* room = writer.reserve(frame.size());
    if (room == nullptr) return false;
    std::memcpy(room, frame.data(), frame.size());
    writer.commit(frame.size());
    return true;
  }

  std::unique_ptr<shm::Layout> layout = std::make_unique<shm::Layout>();
  std::byte* ring = layout->rings[0].data();
  shm::RingWriter writer{*layout, 0};
  shm::RingReader reader{*layout, 1};
};

size_t any_frame_size(Dice& dice) {
  return dice.between(1, dice.one_of<size_t>({56, 300, shm::kRingFrameBytes, 1100, kMaxFrameBytes}));
}

TEST(ShmRing, DeliversWhatWasCommittedAndNothingThatWasOnlyWritten) {
  for_each_seed(6, [](Dice& dice) {
    RingEnds ends;
    std::deque<Bytes> model;
    for (uint64_t step = 0; step < 1500; ++step) {
      if (dice.chance(30)) ends.writer.end_burst();
      const Bytes frame = noise(any_frame_size(dice), step);
      std::byte* room = ends.writer.reserve(frame.size());
      ASSERT_TRUE(room != nullptr || !model.empty()) << "a reader that has caught up leaves room";
      if (room != nullptr) std::memcpy(room, frame.data(), frame.size());
      // The writer is stopped here, perhaps for good.
      size_t reads = room == nullptr || step / 300 % 2 == 0 ? dice.below(4) : 0;
      for (; reads != 0 && !model.empty(); --reads, model.pop_front())
        ASSERT_TRUE(equal(ends.read(), model.front()));
      ASSERT_EQ(ends.reader.peek() == 0, model.empty());
      if (room == nullptr || dice.chance(10)) continue;
      ASSERT_EQ(address_of(room) % 8, 0U);
      ends.writer.commit(frame.size());
      model.push_back(frame);
    }
  });
}

TEST(ShmRing, OnlyAnExchangeThatLastsUsesMoreThanTheShortestLap) {
  RingEnds ends;
  const auto reach_of = [&](size_t messages) {
    size_t reach = 0;
    for (size_t i = 0; i < messages; ++i) {
      ends.writer.end_burst();
      EXPECT_TRUE(ends.write(noise(4 * kKiB, i)));
      const Bytes frame = ends.reader.take(ends.reader.peek());
      EXPECT_TRUE(equal(frame, noise(4 * kKiB, i)));
      reach = std::max<size_t>(reach, frame.data() + frame.size() - ends.layout->bulks[0].data());
      (void)ends.reader.report();
    }
    return reach;
  };
  EXPECT_LE(reach_of(2000), shm::kShortestLap);
  EXPECT_GT(reach_of(200000), shm::kBulkBytes / 2);
  ends.writer.shrink_bulk();
  EXPECT_LE(reach_of(2000), shm::kShortestLap);
}

TEST(ShmRing, OldDataThatImitatesAStampIsNoFrame) {
  for_each_seed(6, [](Dice& dice) {
    RingEnds ends;
    uint64_t lap = 0;
    size_t last_offset = 0;
    for (int step = 0; step < 1000; ++step) {
      const size_t bytes = dice.between(1, dice.one_of<size_t>({56, shm::kRingFrameBytes}));
      std::byte* room = ends.writer.reserve(bytes);
      ASSERT_NE(room, nullptr);
      const auto offset = static_cast<size_t>(room - ends.ring);
      if (offset < std::exchange(last_offset, offset)) ++lap;
      // Each line of the data starts with what the reader will look for there one lap later.
      for (size_t at = round_up(offset, kCacheLine); at + 8 <= offset + bytes; at += kCacheLine)
        store(ends.ring + at, shm::stamp_of((lap + 1) * shm::kRingBytes + at, 8));
      ends.writer.commit(bytes);
      ASSERT_EQ(ends.read().size(), bytes);
      ASSERT_EQ(ends.reader.peek(), 0U);
    }
  });
}

TEST(ShmRing, AGarbageStampGivesNothingOrBytesWithinTheChannel) {
  for_each_seed(20, [](Dice& dice) {
    RingEnds ends;
    uint64_t position = 0;
    for (size_t lines = dice.one_of<size_t>({0, 100, 250, 255}); lines != 0;
         --lines, position += kCacheLine) {
      ASSERT_TRUE(ends.write(noise(8, 0)));
      ends.read();
    }
    shm::stamp_at(ends.ring, position).store(dice.word());
    EXPECT_EQ(ends.reader.peek(), 0U);
    for (const uint64_t length :
         {uint64_t{1}, shm::kRingFrameBytes, shm::kRingFrameBytes + 1, shm::kInBulk, shm::kSkip}) {
      shm::RingReader reader = ends.reader;
      shm::stamp_at(ends.ring, position).store(shm::stamp_of(position, length));
      const Bytes frame = reader.take(reader.peek());
      const bool fits = length <= shm::kRingFrameBytes && position + 8 + length <= shm::kRingBytes;
      ASSERT_EQ(frame.size(), fits ? length : 0);
    }
    shm::stamp_at(ends.ring, position).store(shm::stamp_of(position, shm::kInBulk));
    for (const shm::BulkRecord record : {shm::BulkRecord{0, 1},
                                         {shm::kBulkBytes - kMaxFrameBytes, kMaxFrameBytes},
                                         {0, 0},
                                         {0, kMaxFrameBytes + 1},
                                         {4, 8},
                                         {shm::kBulkBytes - 8, 9},
                                         {~0ULL - 7, 16}}) {
      shm::RingReader reader = ends.reader;
      store(ends.ring + position + 8, record);
      const bool sound = record.length == 1 || record.length == kMaxFrameBytes;
      ASSERT_EQ(reader.take(reader.peek()).size(), sound ? record.length : 0);
    }
  });
}

std::string hex(Bytes bytes) {
  std::string text;
  for (const std::byte byte : bytes) {
    for (const int shift : {4, 0}) text += "0123456789abcdef"[static_cast<unsigned>(byte) >> shift & 15];
  }
  return text;
}

template <Plain T>
std::string hex_of(const T& value) {
  return hex(bytes_of(value));
}

// A change here needs a new kWireVersion, Address::kVersion or kLayoutVersion.
TEST(Wire, FramesKeepTheirLayout) {
  EXPECT_EQ(hex_of(HelloFrame{.keyed = 1, .protocol = Protocol::kControl, .public_key = {9}}),
            "010102000100000009" + std::string(62, '0'));
  EXPECT_EQ(hex_of(ProofFrame{.type = FrameType::kWelcome, .identity = {7}, .mac = {9}}),
            "02000000000000000700000000000000" + hex_of(Address{}) + "09" + std::string(62, '0'));
  EXPECT_EQ(hex_of(PositionFrame{.type = FrameType::kBye, .position = 7}),
            "03000000000000000700000000000000");
  EXPECT_EQ(hex_of(CreditFrame{.bytes = 7}), "0400000007000000");
  EXPECT_EQ(hex_of(MessageHeader{FrameType::kEager, kTagged | kAckMatch, 0, 2, 3, 4}),
            "050900000200000003000000000000000400000000000000");
  EXPECT_EQ(hex_of(RequestHeader{FrameType::kRequest, Verb::kAppend, kFetch | kPulled, 2, 3, 4, 0, 5, 0}),
            "08030902030000000400050000000000");
  EXPECT_EQ(hex_of(Piece{.address = 1, .count = 2, .key = 3}), hex_of(std::array<uint64_t, 3>{1, 2, 3}));
  EXPECT_EQ(hex_of(Source{.address = 1, .length = 2, .key = 3}), hex_of(std::array<uint64_t, 3>{1, 2, 3}));
  EXPECT_EQ(hex_of(PullFrame{.id = 1, .offset = 2, .end = 3}),
            "090000000100000002000000000000000300000000000000");
  EXPECT_EQ(hex_of(DataHeader{FrameType::kBody, kReply | kLast, 0, 1, 2}),
            "0b030000010000000200000000000000");
  EXPECT_EQ(hex_of(DoneHeader{}), "0c000000");
  EXPECT_EQ(hex_of(FailFrame{.reason = Reason::kLogFull, .piece = 1, .id = 2, .value = 7}),
            "0d090100020000000200000000000000"
            "0700000000000000");
  EXPECT_EQ(hex_of(KeyFrame{.type = FrameType::kKeyRevoke, .key = 1}), "10000000000000000100000000000000");
  EXPECT_EQ(
      hex_of(KeyReplyFrame{.access = 6, .key = 1, .origin = 2, .address = 3, .length = 4, .remote_key = 5}),
      hex_of(std::array<uint64_t, 6>{0x060f, 1, 2, 3, 4, 5}));
}

TEST(Wire, AddressesAndSharedMemoryKeepTheirLayout) {
  Address address;
  address.links = 5;
  address.target = {{0xaa}, 0x0102};
  address.secret = {0xbb};
  EXPECT_EQ(hex_of(address), "72640105aa" + std::string(30, '0') + "0201" + std::string(36, '0') + "bb" +
                                 std::string(30, '0'));
  EXPECT_EQ(address.to_string(), "rdmo://" + hex_of(address));
  EXPECT_EQ(sizeof(shm::Side), 512U);
  EXPECT_EQ(offsetof(shm::Layout, rings), 4096U);
  EXPECT_EQ(sizeof(shm::Layout), 4132 * kKiB);
  EXPECT_EQ(shm::stamp_of(128, 5), 0x30005U);
}

TEST(Wire, AnAddressIsParsedOnlyIfItIsWhole) {
  const Address address = Node::address_of(3);
  const std::string text = address.to_string();
  EXPECT_TRUE(Address::from_string(text) == address && Address::parse(bytes_of(address)) == address);
  EXPECT_FALSE(Address::parse(bytes_of(address).first(sizeof address - 1)));
  EXPECT_FALSE(Address::from_string(text + "00"));
  for (size_t at = 0; at < text.size(); ++at) {
    EXPECT_FALSE(Address::from_string(text.substr(0, at)));
    for (const char wrong : {'-', 'g', ' '})
      EXPECT_FALSE(Address::from_string(std::string(text).replace(at, 1, 1, wrong)));
  }
  for (const size_t at : {0, 1, 2, 3}) {
    Blob bytes = blob_of(bytes_of(address));
    bytes[at] = std::byte{0};
    EXPECT_FALSE(Address::parse(bytes)) << at;
  }
}

TEST(Wire, ARequestIsParsedOnlyWithAllOfItsPieces) {
  for (const bool uniform : {false, true}) {
    const auto flags = static_cast<uint8_t>(kNotify | (uniform ? kUniform : 0));
    const Blob frame = frame_of(RequestHeader{FrameType::kRequest, Verb::kWrite, flags, 0, 1, 0, 0, 3, 0},
                                uint64_t{42}, noise(100, 0));
    const size_t head = 24 + (uniform ? 40 : 72);
    for (size_t bytes = 0; bytes <= frame.size(); ++bytes) {
      RequestView request{};
      ASSERT_EQ(request.parse(Bytes(frame).first(bytes)), bytes >= head) << bytes;
      EXPECT_TRUE(bytes < head ||
                  (request.cq_data == 42 && request.pieces == &frame[24] &&
                   request.data.data() == &frame[head] && request.data.size() == bytes - head));
    }
  }
}

TEST(Wire, SourcesHaveToAddUp) {
  const Blob three = frame_of(Source{100, 10, 1}, Source{0, 0, 2}, Source{300, 5, 3});
  Sources sources;
  EXPECT_FALSE(sources.parse(three, 14));
  EXPECT_FALSE(sources.parse(three, 16));
  EXPECT_FALSE(sources.parse(Bytes(three).first(three.size() - 1), 10));
  EXPECT_FALSE(sources.parse(Blob((Sources::kMax + 1) * sizeof(Source)), 0));
  ASSERT_TRUE(sources.parse(three, 15));
  EXPECT_EQ(hex_of(sources.at(9)), hex_of(Source{109, 1, 1}));
  EXPECT_EQ(hex_of(sources.at(10)), hex_of(Source{300, 5, 3}));
  EXPECT_TRUE(sources.parse({}, 15) && sources.empty());
}

TEST(Wire, AFaultSurvivesAsAProviderErrnoEvenFromANewerPeer) {
  const Fault fault = Fault::from_code(Fault{Reason::kOutOfBounds, 1023}.code());
  EXPECT_TRUE(fault.reason == Reason::kOutOfBounds && fault.piece == 1023);
  EXPECT_EQ(fault.fi_errno(), FI_EACCES);
  EXPECT_EQ(Fault{Reason{255}}.fi_errno(), FI_EOTHER);
}

}  // namespace
}  // namespace rdmo::test
