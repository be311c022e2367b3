// Flow control, deferred replies, order, and the NIC's part, frame by frame.
#include "raw_peer.hpp"
#include "seeds.hpp"

namespace rdmo::test {
namespace {

// `a` is connected to `b`, which has a region.
class Connected : public testing::Test {
 protected:
  static constexpr uint64_t kKey = 9;
  static constexpr uint64_t kLogKey = 10;
  static constexpr size_t kLarge = 100 * kKiB;

  explicit Connected(const FakeOptions& options = {}, Ordering ordering = Ordering::kBasic) : world(options) {
    a.ordering = ordering;
    a.open();
    b.open();
    world.connect(a, b);
  }

  Ticket& post(const Call& call) { return a.post(b.index, call); }
  Ticket& run(const Call& call) {
    Ticket& ticket = post(call);
    world.settle();
    return ticket;
  }

  // Sends more than `b` may hold. Returns the last, which has not left.
  Ticket& flood(Node& from, size_t bytes = kEagerBytes) {
    for (uint64_t tag = 0;; ++tag) {
      const uint64_t held = b.stat(Stat::kUnexpected);
      Ticket& sent = from.post(b.index, Call::message(noise(bytes, tag), tag));
      world.settle();
      if (b.stat(Stat::kUnexpected) == held || tag == 1000) return sent;
    }
  }

  [[nodiscard]] size_t sent(FrameType type) const { return world.network.sent(type); }
  [[nodiscard]] uint64_t word() const { return load<uint64_t>(area.region.base); }
  static MutableBytes bytes_in(uint64_t& value) { return std::as_writable_bytes(std::span(&value, 1)); }

  Blob buffer = Blob(kLarge);
  World world;
  FakeOptions& link = world.network.options;
  Node& a = world.add_closed();
  Node& b = world.add_closed();
  Area& area = b.expose(kKey, kLarge);
};

class Flow : public Connected {
 protected:
  static constexpr size_t kLimit = 400 * kKiB;
  Flow() { b.settings.unexpected_limit_bytes = kLimit; }
};

TEST_F(Flow, ASenderWaitsAtTheUnexpectedLimitUntilReceivesDrainIt) {
  const Ticket& last = flood(a);
  const uint64_t held = b.stat(Stat::kUnexpected);
  EXPECT_TRUE(last.waits());
  const uint64_t whole = sent(FrameType::kEager);
  EXPECT_LE(whole * kEagerBytes + held * kMessageOverheadBytes, kLimit + kReserveCredit);
  EXPECT_GT(whole * kEagerBytes, kLimit / 2);
  EXPECT_GT((held - whole) * kMessageOverheadBytes, kLimit / 8);
  EXPECT_EQ(post(Call::message({}, 0).injected()).refusal, -FI_EAGAIN);
  for (uint64_t tag = 0; tag <= held; ++tag) {
    const Ticket& received = b.receive(buffer, {.ignore = ~0ULL});
    world.settle();
    ASSERT_TRUE(received.succeeded());
    EXPECT_EQ(received.last().entry.tag, tag);
    EXPECT_TRUE(equal(Bytes(buffer).first(kEagerBytes), noise(kEagerBytes, tag)));
  }
  EXPECT_TRUE(last.succeeded());
}

TEST_F(Flow, RequestsFlushesAndOtherPeersPassAFlood) {
  const Ticket& last = flood(a);
  EXPECT_TRUE(run(Call::write(noise(kLarge, 1), 0, kKey)).succeeded());
  EXPECT_TRUE(run(Call::flush()).succeeded());
  Node& c = world.add();
  for (int i = 0; i < 10; ++i) {
    const Ticket& received = b.receive(buffer, {.source = c.index});
    c.post(b.index, Call::message(noise(kEagerBytes, 0), 0));
    world.settle();
    EXPECT_TRUE(received.succeeded());
  }
  EXPECT_TRUE(last.waits());
}

TEST_F(Flow, ALostPeersMessagesCountUntilTheyAreReceived) {
  flood(a, kNeverPulledBytes);
  const uint64_t held = b.stat(Stat::kUnexpected);
  a.close();
  Node& c = world.add();
  const Ticket& last = flood(c, kNeverPulledBytes);
  EXPECT_LE(b.stat(Stat::kUnexpected) * (kNeverPulledBytes + kMessageOverheadBytes), kLimit + kReserveCredit);
  for (uint64_t i = 0; i < held; ++i)
    EXPECT_TRUE(b.receive(buffer, {.ignore = ~0ULL, .source = a.index}).succeeded());
  world.settle();
  EXPECT_TRUE(last.succeeded());
}

TEST_F(Flow, EachSizeTakesItsProtocol) {
  const std::array<std::pair<size_t, FrameType>, 4> cases{{{kEagerBytes, FrameType::kEager},
                                                           {kEagerBytes + 1, FrameType::kSar},
                                                           {kSarBytes, FrameType::kSar},
                                                           {kSarBytes + 1, FrameType::kRendezvous}}};
  for (const auto& [bytes, type] : cases) {
    const size_t before = sent(type);
    const Ticket& received = b.receive(buffer);
    EXPECT_TRUE(run(Call::message(noise(bytes, bytes), 0)).succeeded() && received.succeeded());
    EXPECT_EQ(sent(type), before + 1);
    EXPECT_TRUE(equal(Bytes(buffer).first(bytes), noise(bytes, bytes)));
  }
}

TEST_F(Flow, RepliesWaitForAFullLinkAndKeepWhatTheyRead) {
  uint64_t value = 0;
  store(area.region.base, uint64_t{41});
  const Ticket& read = post(Call::read(bytes_in(value), 0, kKey));
  const Ticket& refused = post(Call::write(noise(8, 0), 0, kKey + 100));
  const Ticket& written = post(Call::write(noise(8, 0), 0, kKey));
  link.full = true;
  world.settle();
  EXPECT_TRUE(equal(area.bytes().first(8), noise(8, 0)));
  EXPECT_TRUE(read.waits() && refused.waits() && written.waits());
  link.full = false;
  world.settle();
  EXPECT_TRUE(read.succeeded() && written.succeeded());
  EXPECT_EQ(refused.reason(), Reason::kUnknownKey);
  EXPECT_EQ(value, 41U);
}

TEST_F(Flow, OperationsQueueForAFullLinkUpToTheLimit) {
  link.full = true;
  const Call call = Call::write(noise(8, 0), 0, kKey);
  for (size_t i = 0; i < kMaxOperations; ++i) ASSERT_EQ(post(call).refusal, 0);
  EXPECT_EQ(post(call).refusal, -FI_EAGAIN);
  link.full = false;
  world.settle();
  EXPECT_EQ(b.stat(Stat::kExecuted), kMaxOperations);
  EXPECT_EQ(a.engine->initiator().operations().room(), kMaxOperations);
}

TEST_F(Flow, AHeldMessageCompletesOnlyOnceItHasLeft) {
  Call call = Call::message({}, 0);
  call.post.more = true;
  const Ticket& held = post(call);
  b.progress();
  EXPECT_TRUE(held.waits());
  EXPECT_EQ(b.stat(Stat::kReceived), 0U);
  world.settle();
  EXPECT_TRUE(held.succeeded());
  EXPECT_EQ(b.stat(Stat::kReceived), 1U);
}

using Order = Connected;

TEST_F(Order, AFenceHoldsItselfAndThoseBehindItUntilEarlierOnesEnd) {
  const Ticket& first = post(Call::message({}, 1, kTagged | kAckMatch));
  const Ticket& fenced = post(Call::write(noise(8, 0), 0, kKey).fenced());
  const Ticket& behind = run(Call::message({}, 2));
  EXPECT_TRUE(first.waits() && fenced.waits() && behind.waits());
  EXPECT_EQ(word(), 0U);
  EXPECT_EQ(post(Call::message({}, 3).injected()).refusal, -FI_EAGAIN);
  b.receive({}, {.tag = 1});
  world.settle();
  EXPECT_TRUE(first.succeeded() && fenced.succeeded() && behind.succeeded());
}

TEST_F(Order, AFlushWaitsForAnAppendThatWaitsWhileMessagesCarryOn) {
  fi_rdmo_log* log = b.expose_log(kLogKey, 64, FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT).log();
  post(Call::append(noise(64, 0), kLogKey));
  const Ticket& waiting = post(Call::append(noise(8, 0), kLogKey));
  const Ticket& flush = post(Call::flush());
  EXPECT_TRUE(run(Call::message({}, 1, kTagged | kAckArrival)).succeeded());
  EXPECT_TRUE(waiting.waits() && flush.waits());
  fi_rdmo_log_release(log, 8);
  world.settle();
  EXPECT_TRUE(waiting.succeeded() && flush.succeeded());
}

TEST_F(Order, AFlushReportsTheFirstSilentFailureOnce) {
  post(Call::write(noise(8, 0), kLarge, kKey).silent());
  post(Call::write(noise(8, 0), 0, kKey + 100).silent());
  EXPECT_EQ(run(Call::flush()).reason(), Reason::kOutOfBounds);
  post(Call::write(noise(8, 0), kLarge, kKey));
  EXPECT_TRUE(run(Call::flush()).succeeded()) << "that failure had an entry of its own";
}

TEST_F(Order, AStrictLogTakesNothingAfterALostAppendUntilAFlush) {
  const fi_rdmo_log* log = b.expose_log(kLogKey, kMiB, FI_RDMO_LOG_STRICT).log();
  const Ticket& lost = post(Call::append(noise(kLarge, 0), kLogKey));
  world.network.cut(a.address.target, b.address.target);
  world.settle();
  EXPECT_EQ(lost.reason(), Reason::kConnectionLost);
  EXPECT_EQ(run(Call::append(noise(8, 0), kLogKey)).reason(), Reason::kAfterFailure);
  run(Call::flush());
  EXPECT_TRUE(run(Call::append(noise(8, 0), kLogKey)).succeeded());
  EXPECT_EQ(fi_rdmo_log_tail(log), 8U);
}

TEST_F(Order, ABatchWaitsForEarlierAppendsToAnyOfItsLogs) {
  b.expose_log(kLogKey, 64, 0);
  const Area& second = b.expose_log(kLogKey + 1, kMiB, 0);
  Call batch = Call::append(noise(16, 2), kLogKey);
  batch.pieces = {{0, 8, kLogKey}, {0, 8, kLogKey + 1}};
  post(Call::append(noise(kLarge, 1), kLogKey + 1));
  EXPECT_TRUE(run(batch).succeeded());
  EXPECT_TRUE(equal(second.bytes().subspan(sizeof(fi_rdmo_log), kLarge + 8),
                    frame_of(noise(kLarge, 1), noise(16, 2).subspan(8))));
}

class Orders : public Connected, public testing::WithParamInterface<Ordering> {
 protected:
  Orders() : Connected({}, GetParam()) {}
};

TEST_P(Orders, DecideWhatMayPassALargeWrite) {
  post(Call::write(noise(kLarge, 1), 0, kKey));
  post(Call::write(noise(8, 2), 0, kKey));
  post(Call::message({}, 1));
  EXPECT_EQ(sent(FrameType::kRequest), GetParam() == Ordering::kBasic ? 3U : 2U) << "with the first flush";
  EXPECT_EQ(sent(FrameType::kEager), GetParam() == Ordering::kAll ? 0U : 1U);
  world.settle();
  EXPECT_TRUE(equal(area.bytes().first(8), noise(8, GetParam() == Ordering::kBasic ? 1 : 2)));
  EXPECT_EQ(b.stat(Stat::kReceived), 1U);
}

TEST_P(Orders, AllKeepAtomicsInOrder) {
  uint64_t seen = 0;
  post(Call::atomic(FI_ATOMIC_WRITE, noise(kLarge, 1), {}, 0, kKey));
  run(Call::atomic(FI_ATOMIC_WRITE, noise(8, 2), bytes_in(seen), 0, kKey));
  EXPECT_TRUE(equal(bytes_of(seen), noise(8, 1)));
  EXPECT_TRUE(equal(area.bytes().first(8), noise(8, 2)));
}

std::string name_of_order(const testing::TestParamInfo<Ordering>& each) {
  return std::array{"Basic", "OneSided", "All"}.at(each.index);
}

INSTANTIATE_TEST_SUITE_P(Each, Orders, testing::Values(Ordering::kBasic, Ordering::kOneSided, Ordering::kAll),
                         name_of_order);

class Nic : public Connected {
 protected:
  Nic() : Connected({.kind = LinkKind::kVerbs, .traits = {.rdma = true}}) {}

  void learn_key() { ASSERT_TRUE(run(Call::write(Blob(8), 0, kKey)).succeeded()); }
  [[nodiscard]] size_t jobs() const { return world.network.jobs_started(); }
  Call add(uint64_t& old) const { return Call::atomic(FI_SUM, bytes_of(one), bytes_in(old), 0, kKey); }

  const uint64_t one = 1;
};

TEST_F(Nic, ServesAKnownRegionWhileTheTargetIsStopped) {
  learn_key();
  EXPECT_EQ(jobs(), 0U) << "a small write does not wait for the key";
  world.stopped = &b;
  EXPECT_TRUE(run(Call::write(noise(kLarge, 1), 0, kKey)).succeeded());
  EXPECT_TRUE(run(Call::read(buffer, 0, kKey)).succeeded());
  EXPECT_TRUE(equal(buffer, noise(kLarge, 1)));
  EXPECT_EQ(sent(FrameType::kKeyQuery), 1U);
  EXPECT_EQ(a.stat(Stat::kDirect), 2U);
}

TEST_F(Nic, ALargeWriteWaitsForTheKey) {
  EXPECT_TRUE(run(Call::write(noise(kLarge, 1), 0, kKey)).succeeded());
  EXPECT_EQ(b.stat(Stat::kExecuted), 0U);
  EXPECT_TRUE(equal(area.bytes(), noise(kLarge, 1)));
}

TEST_F(Nic, NeverGetsABadAccess) {
  b.expose(kKey + 1, 64, kMayRead);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(run(Call::write(noise(8, 0), kLarge - 7, kKey)).reason(), Reason::kOutOfBounds);
    EXPECT_EQ(run(Call::write(noise(8, 0), ~0ULL, kKey)).reason(), Reason::kOutOfBounds);
    EXPECT_EQ(run(Call::write(noise(8, 0), 0, kKey + 1)).reason(), Reason::kNoRight);
    EXPECT_EQ(run(Call::write(noise(kLarge, 0), 0, kKey + 2)).reason(), Reason::kUnknownKey);
  }
  EXPECT_EQ(jobs(), 0U);
}

TEST_F(Nic, WhatItRefusesGoesToTheExecutorAheadOfAFlush) {
  learn_key();
  link.refuse_job_percent = 100;
  const Ticket& written = post(Call::write(noise(kLarge, 1), 0, kKey));
  const Ticket& flush = run(Call::flush());
  ASSERT_TRUE(written.succeeded() && flush.succeeded());
  EXPECT_LT(written.last().place, flush.last().place);
  EXPECT_EQ(b.stat(Stat::kStreamBytes), kLarge) << "the target's read was refused too";
  EXPECT_TRUE(equal(area.bytes(), noise(kLarge, 1)));
}

TEST_F(Nic, ARegionThatCannotBePinnedStillWorks) {
  link.refuse_pin_percent = 100;
  EXPECT_TRUE(run(Call::write(noise(kLarge, 1), 0, kKey)).succeeded());
  EXPECT_EQ(jobs(), 0U);
  EXPECT_TRUE(equal(area.bytes(), noise(kLarge, 1)));
}

TEST_F(Nic, LosesARegionAsItCloses) {
  learn_key();
  const Ticket& late = post(Call::write(noise(8, 1), 0, kKey));
  b.regions.remove(area.region);
  EXPECT_EQ(world.network.pins(), 0U);
  world.settle();
  EXPECT_EQ(late.reason(), Reason::kUnknownKey);
  EXPECT_EQ(sent(FrameType::kKeyRevoke), 1U);
  const Area& again = b.expose(kKey, kLarge);
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(run(Call::write(noise(8, 2), 0, kKey)).succeeded());
  EXPECT_GE(a.stat(Stat::kDirect), 1U);
  EXPECT_TRUE(equal(again.bytes().first(8), noise(8, 2)));
  EXPECT_EQ(word(), 0U);
}

TEST_F(Nic, LeavesWhatACounterHasToSeeToTheExecutor) {
  learn_key();
  Counter counter(Threading::kSerial, false);
  b.regions.bind(area.region, counter);
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(run(Call::write(noise(8, 1), 0, kKey)).succeeded());
  EXPECT_EQ(counter.value(), 3U);
  b.regions.remove(area.region);
}

TEST_F(Nic, ClosingARegionCancelsTheTargetsOwnRead) {
  Call scatter = Call::write(noise(kLarge, 1), 0, kKey);
  scatter.pieces = {{0, kLarge / 2, kKey}, {kLarge / 2, kLarge / 2, kKey}};
  link.jobs_wait = true;
  const Ticket& written = run(scatter);
  EXPECT_EQ(jobs(), 1U);
  b.regions.remove(area.region);
  link.jobs_wait = false;
  world.settle();
  EXPECT_EQ(written.reason(), Reason::kRegionClosed);
  EXPECT_TRUE(equal(area.bytes(), Blob(kLarge)));
  EXPECT_EQ(world.network.pins(), 0U);
}

TEST_F(Nic, GetsNoAtomicUnlessItIsCoherent) {
  learn_key();
  uint64_t old = 0;
  EXPECT_TRUE(run(add(old)).succeeded());
  EXPECT_EQ(jobs(), 0U);
  EXPECT_EQ(word(), 1U);
}

TEST_F(Nic, ACoherentOneGetsALoneAtomicWhichNothingOvertakes) {
  link.coherent_atomics = true;
  learn_key();
  for (const unsigned refusals : {0U, 100U}) {
    const uint64_t first = word();
    const size_t before = jobs();
    std::array<uint64_t, 3> old{};
    link.refuse_job_percent = refusals;
    link.jobs_wait = true;
    for (uint64_t& each : old) run(add(each));
    EXPECT_EQ(word(), first);
    link.jobs_wait = false;
    world.settle();
    EXPECT_EQ(jobs(), before + 1);
    EXPECT_EQ(old, (std::array{first, first + 1, first + 2}));
  }
}

TEST_F(Nic, ACoherentOneComparesAndSwaps) {
  link.coherent_atomics = true;
  learn_key();
  uint64_t old = 1;
  run(Call::atomic(FI_CSWAP, frame_of(uint64_t{7}, uint64_t{0}), bytes_in(old), 0, kKey));
  EXPECT_EQ(old, 0U);
  run(Call::atomic(FI_CSWAP, frame_of(uint64_t{8}, uint64_t{0}), bytes_in(old), 0, kKey));
  EXPECT_EQ(old, 7U);
  EXPECT_EQ(word(), 7U);
  EXPECT_EQ(a.stat(Stat::kDirect), 2U);
}

class Distant : public Connected {
 protected:
  Distant() : Connected({.traits = {.bodies = true, .high_latency = true}}) {}
};

TEST_F(Distant, ALongerMessageGoesWithoutARendezvous) {
  Blob room(kHighLatencySarBytes + 1);
  const auto takes = [&](size_t bytes, FrameType type) {
    const size_t before = sent(type);
    const Ticket& received = b.receive(room);
    EXPECT_TRUE(run(Call::message(noise(bytes, bytes), 0)).succeeded() && received.succeeded());
    EXPECT_TRUE(equal(Bytes(room).first(bytes), noise(bytes, bytes)));
    return sent(type) == before + 1;
  };
  // The credit grows with its use.
  EXPECT_TRUE(takes(kSarBytes + 1, FrameType::kSar));
  EXPECT_TRUE(takes(2 * kSarBytes, FrameType::kSar));
  EXPECT_TRUE(takes(kHighLatencySarBytes, FrameType::kSar));
  EXPECT_TRUE(takes(kHighLatencySarBytes + 1, FrameType::kRendezvous));
}

class Bodies : public Connected {
 protected:
  Bodies() : Connected({.traits = {.bodies = true}, .queue_bytes = 1000}) {}

  // The region closes with part of the operation's body on its way, and its memory changes.
  Reason close_midway(const Call& call) {
    const Ticket& ticket = post(call);
    while (sent(FrameType::kBody) == 0) world.round();
    world.round();
    b.regions.remove(area.region);
    std::memcpy(area.region.base, noise(kLarge, 9).data(), kLarge);
    world.settle();
    EXPECT_TRUE(run(Call::flush()).succeeded());
    EXPECT_EQ(a.stat(Stat::kConnections), 1U);
    return ticket.reason();
  }
};

TEST_F(Bodies, AClosedRegionIsNotReadForTheRestOfOne) {
  EXPECT_EQ(close_midway(Call::read(buffer, 0, kKey)), Reason::kRegionClosed);
  EXPECT_TRUE(equal(buffer, Blob(kLarge)));
}

TEST_F(Bodies, AClosedRegionIsNotWrittenByTheRestOfOne) {
  EXPECT_EQ(close_midway(Call::write(noise(kLarge, 1), 0, kKey)), Reason::kRegionClosed);
  EXPECT_TRUE(equal(area.bytes(), noise(kLarge, 9)));
}

class Cma : public Connected {
 protected:
  Cma() : Connected({.traits = {.cma = true}}) {}
};

TEST_F(Cma, LargeDataArrivesFromAStoppedSender) {
  const fi_rdmo_log* log = b.expose_log(kLogKey, kMiB, 0).log();
  Blob large(kMiB);
  const Ticket& received = b.receive(large);
  post(Call::message(noise(kMiB, 1), 0));
  post(Call::append(noise(kLarge, 2), kLogKey));
  a.progress();
  world.stopped = &a;
  world.settle();
  EXPECT_TRUE(received.succeeded() && equal(large, noise(kMiB, 1)));
  EXPECT_EQ(fi_rdmo_log_tail(log), kLarge);
  EXPECT_EQ(b.stat(Stat::kCmaBytes), kMiB + kLarge);
}

}  // namespace
}  // namespace rdmo::test
