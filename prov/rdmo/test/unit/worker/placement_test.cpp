// SPDX-License-Identifier: BSD-2-Clause
// Large appends that a worker reads by RDMA, and writes to their place slice by slice.
#include "../proto/seeds.hpp"
#include "rig.hpp"

namespace rdmo::test::placement {
namespace {

constexpr size_t kSlice = 64 * kKiB;
constexpr size_t kLarge = 4 * kSlice + 5;
constexpr uint32_t kChecked = FI_RDMO_LOG_FRAMED | FI_RDMO_LOG_CHECKED;

void with_nics(uint64_t seeds, const std::function<void(Rig&)>& body) {
  for_each_seed(seeds, [&](Dice& dice) {
    Settings settings;
    settings.staging_limit_bytes = 16 * kSlice;
    Rig rig(dice.word(), {.rdma = true}, settings);
    body(rig);
  });
}

Bytes record_of(size_t length) { return noise(length, length); }

FarArea& lend_log(Rig& rig, uint64_t key, size_t capacity, uint32_t flags) {
  FarArea& area = rig.lend_log(key, capacity, flags & ~FI_RDMO_LOG_CHECKED);
  fi_rdmo_log& log = *area.log();
  log.flags = flags;
  log.format = fi_rdmo_log_format_(flags);
  log.seal = fi_rdmo_log_seal_(flags, log.capacity);
  return area;
}

// The lengths of a framed log's records, each of which has to be whole and to verify.
std::vector<size_t> lengths_in(const FarArea& area) {
  const rdmo_log_view view =
      rdmo_log_view_of(area.log(), fi_rdmo_log_head(area.log()), fi_rdmo_log_tail(area.log()));
  fi_rdmo_log_mark mark{FI_RDMO_LOG_AT_HEAD, 0};
  uint64_t walked = 0;
  EXPECT_EQ(rdmo_log_seek(&view, &mark, &walked), 0);
  std::vector<size_t> lengths;
  for (fi_rdmo_record record{}; rdmo_log_step(&view, &mark, UINT64_MAX, &record) == 1;) {
    EXPECT_TRUE(equal({static_cast<const std::byte*>(record.data), record.len}, record_of(record.len)));
    lengths.push_back(record.len);
  }
  EXPECT_EQ(mark.position, view.tail);
  return lengths;
}

bool has_first_slice(const FarArea& area, size_t length) {
  return equal(area.bytes().subspan(sizeof(fi_rdmo_log) + sizeof(uint64_t), kSlice),
               record_of(length).first(kSlice));
}

// Returns once the first slice is in the empty log, and no more can be.
Ticket& begin_large_append(Rig& rig, const FarArea& area) {
  const uint64_t second = address_of(area.log() + 1) + sizeof(uint64_t) + kSlice;
  rig.memory.stalls = [second](const worker::Transfer&, uint64_t address) { return address == second; };
  Ticket& ticket = rig.post(Call::append(record_of(kLarge), area.region.key));
  rig.run_until([&] { return has_first_slice(area, kLarge); });
  return ticket;
}

TEST(Placement, ABatchOfAnySizesLandsWholeInEachKindOfLog) {
  with_nics(12, [](Rig& rig) {
    const std::array logs{&lend_log(rig, 0, kMiB, FI_RDMO_LOG_FRAMED), &lend_log(rig, 1, kMiB, kChecked),
                          &lend_log(rig, 2, kMiB, kChecked)};
    Blob data;
    Call batch = Call::append({}, 0);
    batch.pieces.clear();
    std::array<std::vector<size_t>, logs.size()> expected;
    while (data.size() < kLarge) {
      const size_t length =
          rig.dice.one_of<size_t>({0, 7, kSlice - data.size() % kSlice, rig.dice.below(3 * kSlice)});
      const uint64_t key = rig.dice.below(logs.size());
      batch.pieces.push_back({0, length, key});
      expected[key].push_back(length);
      data.insert(data.end(), record_of(length).begin(), record_of(length).end());
    }
    batch.data = {{data.data(), data.size()}};
    rig.memory.observer = [&] {
      for (size_t key = 0; key < logs.size(); ++key)
        EXPECT_TRUE(fi_rdmo_log_tail(logs[key]->log()) == 0 || lengths_in(*logs[key]) == expected[key]);
    };
    EXPECT_EQ(rig.run(batch), Reason::kNone);
    rig.memory.observer = nullptr;
    for (size_t key = 0; key < logs.size(); ++key) EXPECT_EQ(lengths_in(*logs[key]), expected[key]);
    EXPECT_GT(rig.counts.batches, data.size() / kSlice - 1);
  });
}

TEST(Placement, ARecordWrapsInARingAndItsPositionSignalAndNoticeComeOnce) {
  with_nics(4, [](Rig& rig) {
    const FarArea& ring = lend_log(rig, 1, 5 * kSlice, FI_RDMO_LOG_RING);
    const FarArea& word = rig.lend(2, 8);
    constexpr uint64_t kStart = 3 * kSlice + 1;
    ring.log()->head = ring.log()->tail = kStart;
    uint64_t position = 0;
    Call append = Call::append(record_of(kLarge), 1);
    append.post.header.flags = kFetch | kNotify;
    append.post.header.extras = kSignalAdds;
    append.post.signal = {0, 2, 1};
    append.result = {{&position, sizeof position}};
    rig.memory.observer = [&] { EXPECT_TRUE(word.word() == 0 || ring.log()->tail == kStart + kLarge); };
    EXPECT_EQ(rig.run(append), Reason::kNone);
    rig.memory.observer = nullptr;
    EXPECT_EQ(position, kStart);
    EXPECT_EQ(word.word(), 1U);
    EXPECT_EQ(rig.counts.requests, 1U);
    const Bytes data = ring.bytes().subspan(sizeof(fi_rdmo_log));
    const size_t before_wrap = data.size() - kStart;
    EXPECT_TRUE(equal(data.subspan(kStart), record_of(kLarge).first(before_wrap)));
    EXPECT_TRUE(equal(data.first(kLarge - before_wrap), record_of(kLarge).subspan(before_wrap)));
  });
}

TEST(Placement, APointerMovesBehindItsRecord) {
  with_nics(4, [](Rig& rig) {
    const FarArea& area = rig.lend(1, kLarge + 8);
    area.set_word(8);
    Call append = Call::append(record_of(kLarge), 1);
    append.post.header.verb = Verb::kAppendPointer;
    rig.memory.observer = [&area] {
      EXPECT_TRUE(area.word() == 8 || equal(area.bytes().subspan(8), record_of(kLarge)));
    };
    EXPECT_EQ(rig.run(append), Reason::kNone);
    EXPECT_EQ(area.word(), kLarge + 8);
    EXPECT_GT(rig.counts.batches, kLarge / kSlice);
  });
}

TEST(Placement, LaterAppendsWaitForOneWhoseAppenderHasStopped) {
  with_nics(4, [](Rig& rig) {
    const FarArea& area = lend_log(rig, 1, kMiB, kChecked);
    begin_large_append(rig, area);
    rig.world().stopped = &rig.first;
    Ticket& small = rig.second.post(Rig::kProxy, Call::append(record_of(9), 1));
    Ticket& large = rig.second.post(Rig::kProxy, Call::append(record_of(kLarge + 1), 1));
    rig.run_a_while();
    EXPECT_EQ(fi_rdmo_log_tail(area.log()), 0U);
    rig.memory.stalls = nullptr;
    EXPECT_EQ(rig.end_of(small), Reason::kNone);
    EXPECT_EQ(rig.end_of(large), Reason::kNone);
    EXPECT_EQ(lengths_in(area), (std::vector<size_t>{kLarge, 9, kLarge + 1}));
  });
}

TEST(Placement, AnAppenderThatDiesLeavesNoHole) {
  with_nics(4, [](Rig& rig) {
    const FarArea& area = lend_log(rig, 1, kMiB, kChecked);
    begin_large_append(rig, area);
    rig.first.close();
    Ticket& later = rig.second.post(Rig::kProxy, Call::append(record_of(2 * kSlice), 1));
    rig.run_a_while();
    rig.memory.stalls = nullptr;
    EXPECT_EQ(rig.end_of(later), Reason::kNone);
    EXPECT_EQ(lengths_in(area), std::vector<size_t>{2 * kSlice});
  });
}

TEST(Placement, AStoppedAppenderThatHasToStreamLosesItsPlaceAndBeginsAgain) {
  with_nics(1, [](Rig& rig) {
    const FarArea& area = lend_log(rig, 1, kMiB, kChecked);
    Ticket& large = begin_large_append(rig, area);
    rig.world().stopped = &rig.first;
    rig.world().network.options.refuse_job_percent = 100;
    rig.memory.stalls = nullptr;
    EXPECT_EQ(rig.end_of(rig.second.post(Rig::kProxy, Call::append(record_of(9), 1))), Reason::kNone);
    rig.world().stopped = nullptr;
    EXPECT_EQ(rig.end_of(large), Reason::kNone);
    EXPECT_EQ(lengths_in(area), (std::vector<size_t>{9, kLarge}));
  });
}

// As a chain's append or a truncation would.
TEST(Placement, ATailThatKeepsMovingDoesNotKeepARecordOut) {
  with_nics(2, [](Rig& rig) {
    const FarArea& area = lend_log(rig, 1, kMiB, 0);
    Ticket& large = rig.post(Call::append(record_of(kLarge), 1));
    uint64_t start = 0;
    for (size_t moves = 0; large.waits() && !testing::Test::HasFailure(); ++moves) {
      ASSERT_LT(moves, 10'000U);
      const std::array operands{start + 8, start};
      uint64_t found = 0;
      const Call move =
          Call::atomic(FI_CSWAP, bytes_of(operands), std::as_writable_bytes(std::span(&found, 1)),
                       offsetof(fi_rdmo_log, tail), 1);
      EXPECT_EQ(rig.end_of(rig.second.post(Rig::kProxy, move)), Reason::kNone);
      if (found == start) start += 8;
    }
    EXPECT_TRUE(large.succeeded());
    EXPECT_EQ(fi_rdmo_log_tail(area.log()), start + kLarge);
    EXPECT_TRUE(equal(area.bytes().subspan(sizeof(fi_rdmo_log) + start, kLarge), record_of(kLarge)));
  });
}

}  // namespace
}  // namespace rdmo::test::placement
