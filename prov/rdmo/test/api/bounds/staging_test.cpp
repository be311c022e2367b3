// SPDX-License-Identifier: BSD-2-Clause
// Appenders that are slow, or have stopped, and cannot all be staged at once.
#include <thread>

#include "one_sided/allocation_count.hpp"
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test::bounds {
namespace {

// It takes 12 s, since data gives way only after 1 s.
bool waits_for_slow_appenders() {
  return on_link("tcp") && !under_sanitizer() && !small_scale() && !with_worker();
}

TEST_IF(waits_for_slow_appenders(), SlowAppenders, BothFinishAndLetASmallerRecordPass) {
  // A poll sends 1 MiB.
  constexpr size_t kRecordBytes = 5 * kMiB / 2;
  constexpr size_t kMostPolls = 16;
  Rig rig({.settings = {{"FI_RDMO_STAGING_LIMIT", "4M"}}});
  const Log log(rig.target, 6 * kMiB, kFramed);
  const Bytes record = pattern(kRecordBytes, 1);
  std::array slow{Initiator(rig.target.address()), Initiator(rig.target.address())};
  for (Initiator& each : slow) ASSERT_EQ(each.flush(), 0);
  for (Initiator& each : slow) {
    each.paused = true;
    each.start(Verb::kAppend, record, {{log.remote(), record.size()}});
  }
  progress_for(kQuietTime);
  EXPECT_EQ(rig.self.append(log.remote(), kPulled, 2), 0);
  EXPECT_TRUE(log.take(kPulled, 2));

  const uint64_t end = log.tail() + slow.size() * framed_size(kRecordBytes);
  auto next_poll = std::chrono::steady_clock::now() + std::chrono::milliseconds(1250);
  for (size_t polls = 0; polls < kMostPolls && log.tail() != end;) {
    progress();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (std::chrono::steady_clock::now() < next_poll) continue;
    for (Initiator& each : slow) (void)fi_cq_read(each.tx_cq, nullptr, 0);
    next_poll += std::chrono::milliseconds(1500);
    ++polls;
  }
  ASSERT_EQ(log.tail(), end);
  for (Initiator& each : slow) {
    each.paused = false;
    each.tx_ok();
    EXPECT_TRUE(log.take(kRecordBytes, 1));
  }
}

// A second's wait for each pair would run past the test's deadline.
TEST_IF(waits_for_slow_appenders(), Staging, ARecordDoesNotWaitForTheRoomOfItsSuccessors) {
  constexpr size_t kPairs = 70;
  const std::array records{pattern(100'000, 1), pattern(30'000, 2)};
  Rig rig({.settings = {{"FI_RDMO_STAGING_LIMIT", "64K"}}});
  const Log log(rig.target, 256 * kKiB, kFramedRing);
  for (size_t pair = 0; pair < kPairs; ++pair) {
    Initiator appender(rig.target.address());
    ASSERT_EQ(appender.flush(), 0);
    for (const Bytes& record : records)
      appender.start(Verb::kAppend, record, {{log.remote(), record.size()}});
    for (unsigned i = 0; i < records.size(); ++i) {
      appender.tx_ok();
      ASSERT_TRUE(log.take(records[i].size(), i + 1));
    }
  }
}

}  // namespace
}  // namespace rdmo::test::bounds
