// SPDX-License-Identifier: BSD-2-Clause
// What a peer that breaks the protocol can cost an endpoint.
#include "raw_peer.hpp"
#include "seeds.hpp"

namespace rdmo::test {
namespace {

// An endpoint with a region, a friend, and a peer that is about to misbehave.
class BrokenPeer : public testing::Test {
 protected:
  static constexpr uint64_t kKey = 5;
  static constexpr size_t kAreaBytes = 2 * kMiB;

  BrokenPeer() { world.connect(bystander, node); }

  void expect_dropped(const char* what, const std::function<void(RawPeer&)>& misbehave) {
    SCOPED_TRACE(what);
    RawPeer raw(world, node);
    raw.greet();
    ASSERT_TRUE(raw.welcomed());
    misbehave(raw);
    EXPECT_TRUE(raw.dropped);
    EXPECT_TRUE(passes(world, bystander, node));
    EXPECT_EQ(bystander.stat(Stat::kConnections), 1U);
    EXPECT_EQ(node.stat(Stat::kExecuted), 0U);
  }

  void expect_dropped(const char* what, const Blob& frame) {
    expect_dropped(what, [&](RawPeer& raw) { raw.send(frame); });
  }

  // The peer answers a read of 100 bytes wrongly, which must not write past those.
  void expect_read_fails(const char* what, const std::function<void(RawPeer&, OpId)>& answer) {
    expect_dropped(what, [&](RawPeer& raw) {
      Blob buffer(300);
      const Ticket& read = node.post(RawPeer::kIndex, Call::read(std::span(buffer).first(100), 0, 0));
      raw.settle();
      answer(raw, raw.last_id());
      EXPECT_EQ(read.reason(), Reason::kProtocol);
      EXPECT_TRUE(equal(std::span(buffer).subspan(100), Blob(200)));
    });
  }

  static MessageHeader message(FrameType type) { return {type, 0, 0, 1, 0, 0}; }
  static RequestHeader request(Verb verb, uint16_t pieces, uint8_t flags = 0, uint8_t op = 0,
                               uint8_t type = 0) {
    return {FrameType::kRequest, verb, flags, op, 1, type, 0, pieces, 0};
  }
  static DataHeader result(OpId id, uint8_t flags, uint64_t offset, FrameType type = FrameType::kData) {
    return {type, static_cast<uint8_t>(kReply | flags), 0, id, offset};
  }

  World world{{.traits = {.bodies = true}}};
  Node& node = world.add();
  Node& bystander = world.add();
  Area& area = node.expose(kKey, kAreaBytes);
};

TEST_F(BrokenPeer, AFrameOfOneByteCostsItsConnectionAlone) {
  for (unsigned type = 0; type < 256; type += type < 32 ? 1 : 37) {
    if (FrameType(type) == FrameType::kSeenQuery || FrameType(type) == FrameType::kServerQuery) continue;
    SCOPED_TRACE(type);
    expect_dropped("one byte", frame_of(static_cast<uint8_t>(type)));
  }
}

TEST_F(BrokenPeer, AMalformedMessageCostsItsConnectionAlone) {
  const auto sar = message(FrameType::kSar);
  const auto rendezvous = message(FrameType::kRendezvous);
  expect_dropped("eager too long", frame_of(message(FrameType::kEager), noise(kEagerBytes + 1, 0)));
  expect_dropped("SAR too long", frame_of(sar, uint64_t{kSarBytes + 1}));
  expect_dropped("SAR shorter than its segment", frame_of(sar, uint64_t{7}, noise(8, 0)));
  expect_dropped("rendezvous too long", frame_of(rendezvous, uint64_t{kMaxTransferBytes + 1}));
  expect_dropped("sources too short", frame_of(rendezvous, uint64_t{100}, Source{0, 99, 0}));
  expect_dropped("sources that wrap",
                 frame_of(rendezvous, uint64_t{100}, Source{0, ~0ULL, 0}, Source{0, 101, 0}));
  expect_dropped("one id twice", [&](RawPeer& raw) {
    raw.send(frame_of(sar, uint64_t{1000}));
    raw.send(frame_of(sar, uint64_t{1000}));
  });
}

TEST_F(BrokenPeer, SendingWithoutCreditCostsItsConnectionAlone) {
  node.settings.unexpected_limit_bytes = 0;
  expect_dropped("a third full message", [&](RawPeer& raw) {
    for (int i = 0; i < 3; ++i) raw.send(frame_of(message(FrameType::kEager), noise(kEagerBytes, 0)));
  });
  EXPECT_EQ(node.stat(Stat::kUnexpected), 2U);
}

TEST_F(BrokenPeer, AMalformedRequestCostsItsConnectionAlone) {
  const Piece piece{0, 8, kKey};
  const Bytes word = noise(8, 0);
  expect_dropped("unknown verb", frame_of(request(Verb{200}, 1), piece, word));
  expect_dropped("a piece missing", frame_of(request(Verb::kWrite, 2), piece));
  expect_dropped("too many pieces", frame_of(request(Verb::kWrite, kMaxPieces + 1), Blob(25 * kKiB)));
  expect_dropped("uniform without pieces", frame_of(request(Verb::kWrite, 0, kUniform)));
  expect_dropped("too little data", frame_of(request(Verb::kWrite, 1), piece, noise(7, 0)));
  expect_dropped("too much data", frame_of(request(Verb::kWrite, 1), piece, noise(9, 0)));
  expect_dropped("no CQ data", frame_of(request(Verb::kFlush, 0, kNotify)));
  expect_dropped("small and pulled", frame_of(request(Verb::kWrite, 1, kPulled), piece));
  expect_dropped("an append of nothing", frame_of(request(Verb::kAppend, 0)));
  expect_dropped("unknown datatype", frame_of(request(Verb::kAtomic, 1, 0, FI_SUM, 99), piece, word));
  expect_dropped("unknown operation", frame_of(request(Verb::kAtomic, 1, 0, 99, FI_UINT8), piece, word));
  expect_dropped("a count that wraps", frame_of(request(Verb::kAtomic, 1, 0, FI_SUM, FI_UINT64),
                                                Piece{0, (1ULL << 61) + 1, kKey}, word));
  EXPECT_TRUE(equal(area.bytes().first(64), Blob(64)));
}

TEST_F(BrokenPeer, AMalformedSignalCostsItsConnectionAlone) {
  const auto with_signal = [](RequestHeader header, uint8_t extras) {
    header.extras = extras;
    return frame_of(header, Signal{8, kKey, 1}, Piece{0, 8, kKey}, noise(header.data_bytes(8), 0));
  };
  expect_dropped("of a read", with_signal(request(Verb::kRead, 1, kFetch), kSignalAdds));
  expect_dropped("of an atomic", with_signal(request(Verb::kAtomic, 1, 0, FI_SUM, FI_UINT8), kSignalSets));
  expect_dropped("of both kinds", with_signal(request(Verb::kWrite, 1), kSignalSets | kSignalAdds));
  const Blob whole = with_signal(request(Verb::kWrite, 1), kSignalAdds);
  expect_dropped("cut short", Blob(whole.begin(), whole.begin() + sizeof(RequestHeader) + 8));
  EXPECT_TRUE(equal(area.bytes().first(64), Blob(64)));
}

TEST_F(BrokenPeer, TooMuchBehindAFenceCostsItsConnectionAlone) {
  RequestHeader fenced = request(Verb::kWrite, 1);
  fenced.extras = kFenced;
  const Blob write = frame_of(fenced, Piece{0, kKiB, kKey}, noise(kKiB, 0));
  expect_dropped("one more than the window", [&](RawPeer& raw) {
    raw.send(frame_of(request(Verb::kWrite, 1, kPulled), Piece{0, kSarBytes, kKey}));
    for (size_t i = 0; i < kFenceWindowBytes / fence_window_cost(write.size()); ++i) raw.send(write);
    EXPECT_FALSE(raw.dropped);
    raw.send(write);
  });
  EXPECT_TRUE(equal(area.bytes().first(kKiB), Blob(kKiB)));
}

TEST_F(BrokenPeer, AnAtomicPastTheLimitIsNotStaged) {
  static_assert(kMaxPieces * kAreaBytes > kMaxAtomicBytes);
  expect_dropped("one region 1024 times over",
                 frame_of(request(Verb::kAtomic, kMaxPieces, kUniform | kPulled, FI_SUM, FI_UINT8),
                          Piece{0, kAreaBytes, kKey}, Blob(8 * (kMaxPieces - 1))));
}

TEST_F(BrokenPeer, AnAnswerToNothingCostsItsConnectionAlone) {
  expect_dropped("Done", frame_of(DoneHeader{}, IdRun{OpId{0}}));
  expect_dropped("Done, out of range", frame_of(DoneHeader{}, IdRun{~OpId{0}}));
  expect_dropped("Fail", frame_of(FailFrame{.reason = Reason::kNoLog}));
  expect_dropped("Pull", frame_of(PullFrame{.end = 1}));
  expect_dropped("a result", frame_of(result(0, kLast, 0)));
  expect_dropped("a second Hello", [](RawPeer& raw) { raw.send(frame_of(HelloFrame{})); });
  expect_dropped("a body unannounced",
                 [](RawPeer& raw) { raw.send_with_body(frame_of(CreditFrame{}), noise(9, 0)); });
}

TEST_F(BrokenPeer, SmallWritesWhoseAnswersAreNeverReadCostTheirConnection) {
  world.network.options.queue_bytes = 100;
  RawPeer raw(world, node);
  raw.greet();
  const Blob write = frame_of(RequestHeader{FrameType::kRequest, Verb::kWrite, 0, 0, 0, 0, 0, 1, 0},
                              Piece{0, 8, kKey}, noise(8, 0));
  size_t sent = 0;
  while (sent < 10 * kMaxOperations && raw.send_deaf(write)) ++sent;
  EXPECT_GT(sent, kMaxOperations);
  EXPECT_LT(sent, 5 * kMaxOperations);
}

TEST_F(BrokenPeer, ItCannotEndAnotherPeersOperationOrPullBeyondItsOwn) {
  const Ticket& others = node.post(bystander.index, Call::message({}, 1, kTagged | kAckMatch));
  expect_dropped("another's id", frame_of(DoneHeader{}, IdRun{OpId{0}}));
  EXPECT_TRUE(others.waits());
  expect_dropped("past the end", [&](RawPeer& raw) {
    const Ticket& sent = node.post(RawPeer::kIndex, Call::message(noise(100 * kKiB, 0), 1));
    raw.settle();
    raw.send(frame_of(PullFrame{.id = raw.last_id(), .end = 100 * kKiB + 1}));
    EXPECT_EQ(sent.reason(), Reason::kProtocol);
  });
}

TEST_F(BrokenPeer, AWrongResultFailsTheReadWithinItsBuffer) {
  expect_read_fails("too long",
                    [](RawPeer& raw, OpId id) { raw.send(frame_of(result(id, kLast, 0), noise(101, 0))); });
  expect_read_fails("too short",
                    [](RawPeer& raw, OpId id) { raw.send(frame_of(result(id, kLast, 0), noise(99, 0))); });
  expect_read_fails("elsewhere",
                    [](RawPeer& raw, OpId id) { raw.send(frame_of(result(id, 0, 100), noise(9, 0))); });
  expect_read_fails("none", [](RawPeer& raw, OpId id) { raw.send(frame_of(DoneHeader{}, IdRun{id})); });
  expect_read_fails("no reason", [](RawPeer& raw, OpId id) { raw.send(frame_of(FailFrame{.id = id})); });
  expect_read_fails("a longer body than announced", [](RawPeer& raw, OpId id) {
    raw.send_with_body(frame_of(result(id, 0, 0, FrameType::kBody), uint64_t{100}), noise(200, 0));
  });
}

TEST_F(BrokenPeer, DataCannotSlipInBeforeAnAnnouncedBody) {
  expect_read_fails("the buffer filled twice", [](RawPeer& raw, OpId id) {
    raw.send(frame_of(result(id, 0, 0, FrameType::kBody), uint64_t{100}));
    raw.send_with_body(frame_of(result(id, 0, 0), noise(100, 0)), noise(100, 1));
  });
}

// Nearly right, with the few ids and lengths that make frames collide with each other and with operations.
Blob any_frame(Dice& dice, uint64_t key) {
  const auto id = static_cast<OpId>(dice.below(4));
  const auto length = [&] { return dice.one_of<uint64_t>({0, 600, 600, 1200, 40000}); };
  const auto flags = static_cast<uint8_t>(dice.below(16));
  switch (dice.below(9)) {
    case 0:
      return frame_of(MessageHeader{FrameType::kEager, flags, 0, id, 0, 0}, noise(dice.below(700), 0));
    case 1:
      return frame_of(
          MessageHeader{dice.one_of({FrameType::kSar, FrameType::kRendezvous}), flags, 0, id, 0, 0},
          length());
    case 2:
      return frame_of(PullFrame{.id = id, .offset = dice.chance(70) ? 0 : length(), .end = length()});
    case 3:
      return frame_of(DataHeader{FrameType::kData, flags, 0, id, dice.below(2) * 600}, noise(600, 0));
    case 4:
      return frame_of(DataHeader{FrameType::kBody, flags, 0, id, dice.below(2) * 600}, uint64_t{600});
    case 5:
      return dice.chance(50) ? frame_of(DoneHeader{}, IdRun{id})
                             : frame_of(FailFrame{.reason = Reason{flags}, .id = id});
    default: {
      const auto verb = static_cast<Verb>(dice.below(5));
      const Piece piece{0, length(), key + dice.below(2)};
      const bool pulled = verb != Verb::kRead && piece.count != 0 && (piece.count > 1200 || dice.chance(50));
      const bool fetches = verb == Verb::kRead || (verb != Verb::kWrite && dice.chance(50));
      const auto how = static_cast<uint8_t>((pulled ? kPulled : 0) | (fetches ? kFetch : 0));
      return frame_of(RequestHeader{FrameType::kRequest, verb, how, FI_SUM, id, FI_UINT8, 0, 1, 0}, piece,
                      noise(pulled || verb == Verb::kRead ? 0 : piece.count, 0));
    }
  }
}

TEST(RandomPeer, WhateverItSendsEachOperationEndsOnceAndNothingIsLeftBehind) {
  constexpr uint64_t kKey = 1;
  for_each_seed(300, [](Dice& dice) {
    std::vector<Blob> buffers(6, Blob(1200));
    World world({.traits = {.bodies = true}, .delay_percent = 20}, dice.word());
    Node& node = world.add();
    const Area& area = node.expose(kKey, 40000);
    const Area& log = node.expose_log(kKey + 1, 2048, FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT);
    RawPeer raw(world, node);
    raw.greet();
    constexpr fi_addr_t kRaw = RawPeer::kIndex;
    const std::array tickets{&node.post(kRaw, Call::read(buffers[0], 0, 0)),
                             &node.post(kRaw, Call::write(noise(40000, 0), 0, 0)),
                             &node.post(kRaw, Call::atomic(FI_SUM, buffers[1], buffers[2], 0, 0)),
                             &node.post(kRaw, Call::message(buffers[3], 0, kAckMatch)),
                             &node.receive(buffers[4], {.source = kRaw}),
                             &node.receive(buffers[5], {.source = kRaw, .tagged = false})};
    raw.settle();
    for (int i = 0; i < 40 && !raw.dropped; ++i) {
      const Blob frame = any_frame(dice, kKey);
      const bool announces = frame[0] == static_cast<std::byte>(FrameType::kBody);
      dice.chance(announces ? 85 : 2) ? raw.send_with_body(frame, noise(600, 0)) : raw.send(frame);
    }
    world.network.cut(node.address.target, raw.identity.address.target);
    raw.settle();
    for (const Ticket* ticket : tickets) EXPECT_EQ(ticket->events.size(), 1U);
    EXPECT_EQ(area.region.users + log.region.users, 0U);
    EXPECT_TRUE(passes(world, node, node));
  });
}

}  // namespace
}  // namespace rdmo::test
