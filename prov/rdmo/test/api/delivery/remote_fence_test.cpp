// SPDX-License-Identifier: BSD-2-Clause
// A fence behind requests leaves at once, and their executor holds it.
#include "delivery/routes.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test::worker {
namespace {

const Options kFencing{.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_FENCE};
const std::vector<uint64_t> kAddOne{1};
constexpr uint64_t kFencedInject = FI_INJECT | FI_FENCE;

// A full ring, at which an append waits.
class Obstacle {
 public:
  Obstacle(Node& target, Initiator& self, uint64_t flags) : ring_(target, 2 * framed_size(8), kWaitingRing) {
    for (int i = 0; i < 2; ++i) EXPECT_EQ(self.append(ring_.remote(), 8, 1), 0);
    self.start(Verb::kAppend, record_, {{ring_.remote(), 8}}, {.flags = flags});
  }

  void remove() const { EXPECT_TRUE(ring_.take(8, 1)); }
  [[nodiscard]] bool is_passed() const { return ring_.tail() == 3 * framed_size(8); }

 private:
  Log ring_;
  Bytes record_ = pattern(8, 1);
};

void add_one(Initiator& self, Remote word, uint64_t flags) {
  self.start(Verb::kAdd, kAddOne, {{word, 8}}, {.flags = flags});
}

TEST(RemoteFence, NeedsNoProgressOfItsInitiator) {
  for_each_executor(
      [](Node& target, Initiator& self) {
        for (const uint64_t flags : {uint64_t{FI_FENCE}, kFencedInject}) {
          const Memory words(target, Kind::kHeap, 16);
          const Obstacle obstacle(target, self, FI_COMPLETION);
          add_one(self, words->remote(), flags | FI_COMPLETION);
          add_one(self, words->remote() + 8, FI_INJECT | FI_COMPLETION);
          EXPECT_TRUE(self.quiet());
          EXPECT_TRUE(all_bytes(words->data(), 16, 0));
          self.paused = true;
          obstacle.remove();
          wait_until([&] { return word_in(words) == 1; });
          EXPECT_TRUE(obstacle.is_passed());
          wait_until([&] { return word_in(words, 8) == 1; });
          self.paused = false;
          self.tx_ok(3);
        }
      },
      kFencing);
}

TEST(RemoteFence, FollowsLargeWritesAndEachOther) {
  for_each_executor(
      [](Node& target, Initiator& self) {
        constexpr size_t kRounds = 6;
        const Memory memory(target, Kind::kHeap, kRounds * kPulled);
        for (const Kind kind : kMemoryKinds) {
          const Memory word(target, kind, 8);
          const Bytes data = pattern(memory->size(), word->remote().key);
          for (size_t at = 0; at < data.size(); at += kPulled) {
            self.start(Verb::kWrite, {&data[at], kPulled}, {{memory->remote() + at, kPulled}});
            add_one(self, word->remote(), FI_FENCE | FI_COMPLETION);
          }
          wait_until([&] {
            const uint64_t rounds = word_in(word);
            EXPECT_TRUE(same_bytes(memory->data(), data.data(), rounds * kPulled));
            return rounds == kRounds;
          });
          self.tx_ok(2 * kRounds);
        }
      },
      kFencing);
}

TEST(RemoteFence, WaitsForAResultThatMayBeItsData) {
  for (const size_t bytes : {size_t{8}, kPulled}) {
    Rig rig(kFencing);
    const Region region(rig.target, 2 * bytes);
    fill_pattern(region.data(), bytes, 1);
    ASSERT_EQ(rig.self.flush(), 0);
    const Bytes buffer(bytes);
    rig.self.start(Verb::kRead, buffer, {{region.remote(), bytes}});
    rig.self.start(Verb::kWrite, {buffer.data(), 8}, {{region.remote() + bytes, 8}}, {.flags = FI_FENCE});
    rig.self.tx_ok(2);
    EXPECT_TRUE(has_pattern(region.data() + bytes, 8, 1));
  }
}

TEST(RemoteFence, HoldsAMessageOnlyUntilTheEarlierRequestsHaveEnded) {
  Rig rig(kFencing);
  const Obstacle earlier(rig.target, rig.self, FI_COMPLETION);
  const Log ring(rig.target, 2 * framed_size(8), kWaitingRing);
  const Bytes records = pattern(8, 1);
  for (const uint64_t fence : {uint64_t{FI_FENCE}, uint64_t{0}, uint64_t{0}})
    rig.self.start(Verb::kAppend, records, {{ring.remote(), 8}}, {.flags = fence});
  POST(fi_recv(rig.target.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
  POST(fi_send(rig.self.ep, nullptr, 0, nullptr, rig.self.peer, nullptr));
  progress_for(kQuietTime);
  EXPECT_FALSE(poll_cq(rig.target.rx_cq));
  earlier.remove();
  // The last append waits for the release that this message asks for.
  rig.target.rx_ok();
  wait_until([&] { return ring.tail() == 2 * framed_size(8); });
  EXPECT_TRUE(ring.take(8, 1));
  rig.self.tx_ok(5);
}

TEST(RemoteFence, KeepsWithinWhatTheExecutorHolds) {
  constexpr size_t kWrites = 100;
  constexpr size_t kEach = 16 * kKiB;
  Rig rig(kFencing);
  const Region region(rig.target, kWrites * kEach);
  const Obstacle obstacle(rig.target, rig.self, FI_COMPLETION);
  const Bytes data = pattern(region.size(), 1);
  for (size_t i = 0; i < kWrites; ++i) {
    rig.self.start(Verb::kWrite, {&data[i * kEach], kEach}, {{region.remote() + i * kEach, kEach}},
                   {.flags = i % 7 == 0 ? uint64_t{FI_FENCE} : 0});
  }
  EXPECT_TRUE(rig.self.quiet());
  EXPECT_TRUE(all_bytes(region.data(), region.size(), 0));
  obstacle.remove();
  rig.self.tx_ok(kWrites + 1);
  EXPECT_TRUE(has_pattern(region.data(), region.size(), 1));
}

TEST(RemoteFence, ChecksAHeldRequestInItsTurn) {
  Rig rig(kFencing);
  Region word(rig.target, 8);
  const Obstacle obstacle(rig.target, rig.self, FI_COMPLETION);
  add_one(rig.self, word.remote(), FI_FENCE);
  EXPECT_TRUE(rig.self.quiet());
  word.close();
  obstacle.remove();
  EXPECT_EQ(rig.self.finish(), 0);
  EXPECT_EQ(rig.self.finish(), FI_EACCES);
  EXPECT_TRUE(all_bytes(word.data(), 8, 0));
}

TEST(RemoteFence, OutlivesItsInitiatorOnlyBehindInjects) {
  for_each_executor(
      [](Node& target, Initiator& other) {
        for (const bool injects : {true, false}) {
          const Memory word(target, Kind::kHeap, 8);
          Initiator self(target.address(), kFencing);
          const Obstacle obstacle(target, self, injects ? FI_INJECT : FI_COMPLETION);
          add_one(self, word->remote(), kFencedInject);
          progress_for(kQuietTime);
          self.close_endpoint();
          progress_for(2 * kQuietTime);
          EXPECT_EQ(word_in(word), 0U);
          obstacle.remove();
          if (injects) wait_until([&] { return word_in(word) == 1; });
          progress_for(kQuietTime);
          ASSERT_EQ(other.flush(), 0);
          // An executor that has not seen the close yet still applies both.
          EXPECT_EQ(word_in(word), obstacle.is_passed() ? 1U : 0U);
        }
      },
      kFencing);
}

TEST_IF((on_link("shm") || on_link("verbs")) && !with_worker(), RemoteFence, LeavesADirectAccessDirect) {
  Rig rig(kFencing);
  const Memory memory(rig.target, Kind::kAllocated, 8);
  open_shortcuts(rig.self, memory);
  const Log log(rig.target, kKiB, kFramed);
  const Bytes data = pattern(8, 1);
  POST(fi_rdmo_appenddata(rig.self.ep, data.data(), 8, nullptr, 1, rig.self.peer, log.remote().addr,
                          log.remote().key, nullptr));
  rig.self.paused = true;
  rig.target.rx_ok();
  rig.target.paused = true;
  rig.self.paused = false;
  rig.self.start(Verb::kWrite, data, {{memory->remote(), 8}}, {.flags = FI_FENCE});
  rig.self.tx_ok(2);
  EXPECT_TRUE(has_pattern(memory->data(), 8, 1));
}

}  // namespace
}  // namespace rdmo::test::worker
