// SPDX-License-Identifier: BSD-2-Clause
// Peers that die or stop, and regions that close, in the middle of things.
#include "one_sided/caller.hpp"
#include "one_sided/stream.hpp"

namespace rdmo::test {
namespace {

// A process that sleeps until it is told where to append.
std::unique_ptr<Peer> stream_writer(Stream stream, size_t count) {
  return std::make_unique<Peer>([=](Channel& parent) {
    parent.sleep_until_ready();
    Initiator self(parent.receive<Address>());
    write_stream(self, self.peer, parent.receive<Remote>(), stream, count);
  });
}

void send_log(Channel& channel, const Node& node, const Log& log) {
  channel.send(node.address());
  channel.send(log.remote());
}

TEST(Stress, AMillionRecordsPassARingWhileFurtherAppendersAreKilled) {
  constexpr uint16_t kSteady = 4;
  const size_t victims = scaled(8, 2);
  const size_t each = scaled(250'000, 1000);
  std::vector<std::unique_ptr<Peer>> writers;
  for (uint16_t i = 0; i < kSteady + victims; ++i)
    writers.push_back(i < kSteady ? stream_writer({.writer = i}, each)
                                  : stream_writer({.writer = i, .large_every = 16}, UINT32_MAX));
  Node node;
  const Log log(node, kStreamRing, kWaitingRing);
  StreamReader reader(log, writers.size());
  const auto consume_until = [&](size_t writer, size_t count) {
    wait_until([&] {
      reader.drain();
      return reader.seen(writer) >= count;
    });
  };
  for (size_t i = 0; i < kSteady; ++i) send_log(*writers[i], node, log);
  for (size_t i = 0; i < victims; ++i) {
    consume_until(0, i * each / (victims + 2));
    send_log(*writers[kSteady + i], node, log);
    consume_until(kSteady + i, 1 + mix(i) % scaled(300, 30));
    writers[kSteady + i]->kill();
  }
  for (size_t i = 0; i < kSteady; ++i) consume_until(i, each);
  for (size_t i = 0; i < kSteady; ++i) writers[i]->join();
  reader.drain();
  for (size_t i = 0; i < kSteady; ++i) EXPECT_EQ(reader.seen(i), each);
}

// Run it on a network that drops packets.
TEST_IF(!on_link("shm"), Loss, EveryAppendIsAppliedExactlyOnce) {
  const size_t count = scaled(20'000, 1000);
  const std::unique_ptr<Peer> writer = stream_writer({.large_every = 100}, count);
  Node node;
  const Log log(node, kStreamRing, kWaitingRing);
  StreamReader reader(log, 1);
  send_log(*writer, node, log);
  wait_until([&] {
    reader.drain();
    return reader.total() >= count;
  });
  writer->join();
  EXPECT_EQ(reader.total(), count);
  EXPECT_TRUE(log.drained());
}

constexpr size_t kStalledRecord = 768 * kKiB;

// Stalls an appender after its large record is announced, appends around it, and then resumes or kills it.
void append_around_a_stalled_peer(const Options& options, bool resume) {
  Peer stalled([&](Channel& parent) {
    Initiator self(parent.receive<Address>(), options);
    const auto log = parent.receive<Remote>();
    ASSERT_EQ(self.flush(), 0);
    const Bytes record = pattern(kStalledRecord, 1);
    self.start(Verb::kAppend, record, {{log, record.size()}});
    self.paused = true;
    parent.barrier();
    self.tx_ok();
  });
  Rig rig(options);
  const Log log(rig.target, 2 * kMiB, kFramed);
  send_log(stalled, rig.target, log);
  stalled.await();
  stalled.stop();
  progress_for(kQuietTime);
  EXPECT_EQ(rig.self.append(log.remote(), 8, 2), 0);
  EXPECT_EQ(rig.self.append(log.remote(), kStalledRecord + 8, 3), 0);
  if (resume) {
    stalled.resume();
    stalled.notify();
    stalled.join();
  } else {
    stalled.kill();
    progress_for(kQuietTime);
  }
  EXPECT_EQ(rig.self.append(log.remote(), 9, 4), 0);
  // CMA or a NIC can fetch the stalled record without its sender, so it may stand anywhere.
  size_t stalled_records = 0;
  for (const auto& [len, seed] : {std::pair<size_t, int>{8, 2}, {kStalledRecord + 8, 3}, {9, 4}}) {
    size_t next = 0;
    for (; fi_rdmo_log_peek(log.get(), &next) != nullptr && next == kStalledRecord; ++stalled_records)
      EXPECT_TRUE(log.take(next, 1));
    EXPECT_TRUE(log.take(len, seed));
  }
  EXPECT_GE(stalled_records, resume ? 1U : 0U);
  EXPECT_LE(stalled_records, 1U);
}

TEST(StalledAppender, BlocksNobodyAndFinishesWhenItResumes) {
  append_around_a_stalled_peer({}, true);
  append_around_a_stalled_peer(without_cma(), true);
}

TEST(StalledAppender, LeavesNoHoleWhenItIsKilled) {
  append_around_a_stalled_peer({}, false);
  append_around_a_stalled_peer(without_cma(), false);
}

TEST(StalledAppender, LosesItsStagingToAnotherAndIsFetchedAgain) {
  Options options = without_cma();
  options.settings.emplace_back("FI_RDMO_STAGING_LIMIT", std::to_string(kMiB));
  append_around_a_stalled_peer(options, true);
}

// A worker goes on serving for a stopped target, so nothing would be outstanding.
TEST_IF(!with_worker(), DeadTarget, FailsEveryOperationThatIsOutstanding) {
  Peer target([](Channel& parent) {
    Node node;
    const Log log(node, kMiB, kWaitingRing);
    send_log(parent, node, log);
    parent.await();
  });
  Initiator self(target.receive<Address>());
  const auto log = target.receive<Remote>();
  ASSERT_EQ(self.flush(), 0);
  target.stop();
  const Bytes data(64 * kKiB);
  Bytes read(64 * kKiB);
  size_t posted = 0;
  for (const size_t len : {size_t{8}, data.size()}) {
    for (const Verb verb : {Verb::kAppend, Verb::kWrite, Verb::kRead, Verb::kAdd}) {
      const Remote at = log + (verb == Verb::kAppend ? 0 : 512 * kKiB);
      self.start(verb, {verb == Verb::kRead ? read.data() : data.data(), len}, {{at, len}});
      ++posted;
    }
  }
  self.start(Verb::kFlush, {}, {}, {.flags = FI_FENCE});
  EXPECT_TRUE(self.quiet());
  target.kill();
  for (size_t i = 0; i <= posted; ++i) EXPECT_EQ(self.finish(), FI_ECONNRESET) << i;
  EXPECT_TRUE(self.quiet());
}

// Closes a region after so many turns of progress on a large transfer, and then reuses its memory.
// Returns whether the transfer was still in time.
bool close_during(Rig& rig, Verb verb, int turns) {
  constexpr uint8_t kPayload = 0x11;
  constexpr uint8_t kReused = 0xee;
  const size_t len = scaled(4 * kMiB, 512 * kKiB);
  Log log(rig.target, len, 0);
  uint8_t* memory = log.data() + sizeof(fi_rdmo_log);
  Bytes local(len);
  std::memset(verb == Verb::kRead ? memory : local.data(), kPayload, len);
  // So that a NIC knows the key.
  EXPECT_EQ(rig.self.run(Verb::kRead, Bytes(8), {{log.remote(), 8}}), 0);
  rig.self.start(verb, local, {{log.remote() + (verb == Verb::kAppend ? 0 : sizeof(fi_rdmo_log)), len}});
  for (int i = 0; i < turns; ++i) progress();
  log.close();
  const bool had_arrived = all_bytes(memory, len, kPayload);
  std::memset(log.data(), kReused, log.size());
  const int error = rig.self.finish();
  EXPECT_TRUE(error == 0 ? had_arrived : error == FI_EACCES || error == FI_ECANCELED) << error;
  EXPECT_TRUE(error != 0 || all_bytes(local.data(), len, kPayload));
  EXPECT_EQ(rig.self.flush(), 0);
  EXPECT_TRUE(all_bytes(log.data(), log.size(), kReused));
  EXPECT_EQ(std::memchr(local.data(), kReused, len), nullptr);
  return error == 0;
}

TEST(ClosedRegion, IsLeftAloneByATransferThatWasUnderWay) {
  for (const bool cma : {true, false}) {
    if (!cma && !on_link("shm")) continue;
    Rig rig(cma ? Options{} : without_cma());
    for (const Verb verb : {Verb::kWrite, Verb::kRead, Verb::kAppend, Verb::kAdd}) {
      for (int turns = 0; turns < 20; turns += 1 + turns / static_cast<int>(scaled(2, 1))) {
        SCOPED_TRACE(testing::Message()
                     << "verb " << static_cast<int>(verb) << ", " << turns << " turns, CMA " << cma);
        if (close_during(rig, verb, turns)) break;
      }
    }
  }
}

}  // namespace
}  // namespace rdmo::test
