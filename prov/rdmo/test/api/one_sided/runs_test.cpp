// SPDX-License-Identifier: BSD-2-Clause
// Small requests that a target finds waiting in a row, and serves together.
#include "messaging/transfer.hpp"
#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test {
namespace {

// More than the short path has places for.
constexpr size_t kRun = 300;

// A region takes the short path once it has been used so much that it is known to lie in no file.
void warm_up(Rig& rig, const Region& region) {
  uint64_t word = 0;
  for (size_t i = 0; i < 200; ++i)
    ASSERT_EQ(rig.self.run(Verb::kRead, {&word, 8}, {{region.remote(), 8}}), 0);
}

TEST(Runs, OfAppendsKeepTheirOrderSizesAndPositionsAcrossTheWrap) {
  for (const uint32_t flags : {kWaitingRing, uint32_t{FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT}}) {
    Rig rig;
    const Log log(rig.target, 5000, flags);
    warm_up(rig, log);
    std::vector<Bytes> records;
    std::vector<uint64_t> positions(kRun);
    rig.target.paused = true;
    for (size_t i = 0; i < kRun; ++i) {
      // The longest is worth fetching again, if the target has no room to keep it.
      records.push_back(pattern(1 + mix(i) % (i % 50 == 0 ? 900 : 140), i));
      rig.self.start(Verb::kAppend, records[i], {{log.remote(), records[i].size()}},
                     {.fetched = {&positions[i], 1}});
    }
    rig.target.paused = false;
    Bytes expected;
    for (const Bytes& record : records) expected.insert(expected.end(), record.begin(), record.end());
    Bytes consumed;
    std::vector<uint64_t> ends;
    wait_until([&] {
      for (size_t len = 0;
           const auto* data = static_cast<const uint8_t*>(fi_rdmo_log_peek(log.get(), &len));) {
        consumed.insert(consumed.end(), data, data + len);
        fi_rdmo_log_release(log.get(), len);
        ends.push_back(fi_rdmo_log_head(log.get()));
      }
      return consumed.size() >= expected.size();
    });
    rig.self.tx_ok(kRun);
    EXPECT_EQ(consumed, expected);
    for (size_t i = 0, bytes = 0; i < kRun; bytes += records[i++].size())
      ASSERT_EQ(positions[i], flags == kWaitingRing ? ends.at(i) - framed_size(records[i].size()) : bytes)
          << i;
  }
}

TEST(Runs, ABadRequestAmongGoodOnesFailsAlone) {
  for (const Verb verb : {Verb::kWrite, Verb::kRead, Verb::kAdd}) {
    Rig rig;
    const Region region(rig.target, kRun * 8);
    warm_up(rig, region);
    std::vector<uint64_t> words(kRun, 7);
    rig.target.paused = true;
    for (size_t i = 0; i < kRun; ++i) {
      const Remote good = region.remote() + i * 8;
      const Remote bad = i % 2 == 0 ? wrong_key(good) : region.remote() + region.size();
      rig.self.start(verb, {&words[i], 8}, {{i % 37 == 5 ? bad : good, 8}}, {.context = &words[i]});
    }
    rig.target.paused = false;
    auto ends = messaging::collect(rig.self.tx_cq, kRun);
    for (size_t i = 0; i < kRun; ++i) {
      const bool failed = i % 37 == 5;
      ASSERT_EQ(ends.at(&words[i]).err, failed ? FI_EACCES : 0) << i;
      ASSERT_EQ(*region.as<uint64_t>(i * 8), failed || verb == Verb::kRead ? 0U : 7U) << i;
      ASSERT_EQ(words[i], !failed && verb == Verb::kRead ? 0U : 7U) << i;
    }
  }
}

TEST(Runs, OfWritesWithCqDataGiveEachItsEntryInOrder) {
  Rig rig;
  const Region region(rig.target, kKiB);
  warm_up(rig, region);
  const Bytes data = pattern(100, 1);
  rig.target.paused = true;
  for (size_t i = 0; i < kRun; ++i) {
    rig.self.start(Verb::kWrite, {data.data(), i % 100}, {{region.remote(), i % 100}},
                   {.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA, .cq_data = i});
  }
  rig.target.paused = false;
  for (size_t i = 0; i < kRun; ++i) {
    const Completion entry = rig.target.rx_ok();
    ASSERT_EQ(entry.data, i);
    ASSERT_EQ(entry.len, i % 100);
  }
  rig.self.tx_ok(kRun);
}

}  // namespace
}  // namespace rdmo::test
