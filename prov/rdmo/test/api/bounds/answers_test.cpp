// SPDX-License-Identifier: BSD-2-Clause
// What an initiator that does not take its results costs the target, and the others.
#include "faults/gauges.hpp"
#include "one_sided/caller.hpp"

namespace rdmo::test::bounds {
namespace {

constexpr size_t kResultBytes = 32 * kKiB;
constexpr size_t kResults = 2000;

void ask_for_results(Caller& self, Verb verb, Remote from, std::vector<uint64_t>& to) {
  static const std::vector<uint64_t> kZeros(kResultBytes / sizeof(uint64_t));
  for (size_t i = 0; i < scaled(kResults, 100) / (verb == Verb::kRead ? 1 : 4); ++i) {
    if (verb == Verb::kRead) {
      self.start(verb, to, {{from, kResultBytes}});
    } else {
      self.start(verb, kZeros, {{from, kResultBytes}}, {.fetched = to});
    }
  }
}

TEST_IF(faults::counts_bytes() && !with_worker(), UnreadResults, CostTheTargetLittleAndHoldUpNobody) {
  Rig rig;
  const Region region(rig.target, kResultBytes);
  fill_pattern(region.data(), region.size(), 1);
  Initiator busy(rig.target.address());
  ASSERT_EQ(busy.flush(), 0);
  std::vector<uint64_t> result(kResultBytes / sizeof(uint64_t));
  busy.paused = true;
  rig.target.paused = true;
  ask_for_results(busy, Verb::kRead, region.remote(), result);
  const size_t before = faults::heap_bytes();
  rig.target.paused = false;
  progress_for(kQuietTime);
  Bytes other(kResultBytes);
  EXPECT_EQ(rig.self.run(Verb::kRead, other, {{region.remote(), other.size()}}), 0);
  EXPECT_TRUE(has_pattern(other.data(), other.size(), 1));
  EXPECT_LT(faults::heap_bytes(), before + 2 * kMiB);
  busy.paused = false;
  busy.tx_ok(scaled(kResults, 100));
  EXPECT_TRUE(has_pattern(result.data(), kResultBytes, 1));
}

TEST(UnreadResults, DoNotDeadlockTwoPeersThatFetchFromEachOther) {
  const Role fetch_from_peer = [](Side& self) {
    const Region region(self, kResultBytes);
    fill_pattern(region.data(), region.size(), 1);
    self.channel.send(region.remote());
    const auto theirs = self.channel.receive<Remote>();
    Caller caller(self);
    for (const Verb verb : {Verb::kRead, Verb::kAdd}) {
      std::vector<uint64_t> result(kResultBytes / sizeof(uint64_t));
      ask_for_results(caller, verb, theirs, result);
      self.tx_ok(scaled(kResults, 100) / (verb == Verb::kRead ? 1 : 4));
      EXPECT_TRUE(has_pattern(result.data(), kResultBytes, 1));
    }
    self.barrier();
  };
  run_pair(fetch_from_peer, fetch_from_peer);
}

}  // namespace
}  // namespace rdmo::test::bounds
