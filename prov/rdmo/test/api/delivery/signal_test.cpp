// SPDX-License-Identifier: BSD-2-Clause
// A signal changes its word after the data has landed, and only then, whoever executes the request.
#include "delivery/routes.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test::worker {
namespace {

// A worker cuts such a write into slices.
constexpr size_t kSliced = 300 * kKiB + 5;

fi_rdmo_signal adding(Remote word, uint64_t value) { return {word.addr, word.key, value, FI_SUM}; }
fi_rdmo_signal setting(Remote word, uint64_t value) { return {word.addr, word.key, value, FI_ATOMIC_WRITE}; }

void check_word_follows_data(Initiator& self, const Memory& memory, const Memory& word) {
  uint64_t expected = 0;
  for (const size_t bytes : {size_t{0}, size_t{9}, 20 * kKiB, kPulled, kSliced}) {
    for (const fi_op op : {FI_ATOMIC_WRITE, FI_SUM}) {
      SCOPED_TRACE(testing::Message() << bytes << " bytes, op " << op);
      const uint64_t before = expected;
      const uint64_t value = mix(before + 1);
      expected = op == FI_SUM ? before + value : value;
      const Bytes data = pattern(bytes, value);
      const Remote at = memory->remote() + 8;
      fi_rdmo_signal signal{word->remote().addr, word->remote().key, value, op};
      POST(fi_rdmo_write_signal(self.ep, data.data(), bytes, nullptr, self.peer, at.addr, at.key, &signal,
                                nullptr));
      signal = {};
      wait_until([&] { return word_in(word) != before; });
      EXPECT_TRUE(has_pattern(memory->data() + 8, bytes, value));
      self.tx_ok();
      ASSERT_EQ(word_in(word), expected);
    }
  }
}

TEST(Signal, FollowsAWriteOfAnySize) {
  for_each_executor([](Node& target, Initiator& self) {
    for (const Kind kind : kMemoryKinds) {
      const Memory memory(target, kind, 8 + kSliced);
      open_shortcuts(self, memory);
      check_word_follows_data(self, memory, memory);
      for (const Kind words_kind : kMemoryKinds)
        check_word_follows_data(self, memory, Memory(target, words_kind, 8));
    }
  });
}

TEST(Signal, StaysSilentIfAPieceIsBadAndStopsTheDataIfItIs) {
  for_each_executor([](Node& target, Initiator& self) {
    for (const Kind kind : kMemoryKinds) {
      const Memory memory(target, kind, kSliced + 64);
      const Region read_only(target, 8, FI_REMOTE_READ);
      open_shortcuts(self, memory);
      const Remote word = memory->remote();
      for (const size_t bytes : {size_t{8}, kSliced}) {
        const Bytes data(bytes + 8, 7);
        const auto scatter = [&](Remote second, const fi_rdmo_signal& signal) {
          return self.run(Verb::kWrite, data, {{word + 16, bytes}, {second, 8}}, {.signal = &signal});
        };
        EXPECT_EQ(scatter(word + memory->size(), adding(word, 1)), FI_EACCES);
        EXPECT_EQ(scatter(word + 8, adding(wrong_key(word), 1)), FI_EACCES);
        EXPECT_NE(self.last.text.find("piece 2"), std::string::npos) << self.last.text;
        EXPECT_EQ(scatter(word + 8, adding(word + memory->size() / 8 * 8, 1)), FI_EACCES);
        EXPECT_EQ(scatter(word + 8, setting(read_only.remote(), 1)), FI_EACCES);
        EXPECT_EQ(scatter(word + 8, setting(word + 4, 1)), FI_EINVAL);
        EXPECT_EQ(scatter(word + 8, {word.addr, word.key, 1, FI_MAX}), FI_EINVAL);
      }
      EXPECT_TRUE(all_bytes(memory->data(), memory->size(), 0));
      EXPECT_TRUE(all_bytes(read_only.data(), 8, 0));
      // With nothing to read, a worker would not have used its way to the heap.
      EXPECT_EQ(self.run(Verb::kWrite, Bytes(8), {{word, 8}}), 0);
    }
  });
}

TEST(Signal, FollowsAnAppendThatWaitsAndNoneThatFails) {
  for_each_executor([](Node& target, Initiator& self) {
    for (const size_t bytes : {size_t{24}, kPulled}) {
      for (const Kind kind : kMemoryKinds) {
        const Memory word(target, kind, 8);
        const fi_rdmo_signal signal = adding(word->remote(), 1);
        const Bytes record = pattern(bytes, 1);
        const auto append = [&](const Log& log) {
          POST(fi_rdmo_append_signal(self.ep, record.data(), bytes, nullptr, self.peer, log.remote().addr,
                                     log.remote().key, &signal, nullptr));
        };
        const Log ring(target, 2 * framed_size(bytes), kWaitingRing);
        for (int i = 0; i < 3; ++i) append(ring);
        self.tx_ok(2);
        EXPECT_TRUE(self.quiet());
        EXPECT_EQ(word_in(word), 2U);
        EXPECT_TRUE(ring.take(bytes, 1));
        wait_until([&] { return word_in(word) == 3; });
        EXPECT_EQ(ring.tail(), 3 * framed_size(bytes));
        self.tx_ok();

        const Log full(target, framed_size(bytes), kFramed);
        for (const int error : {0, FI_ENOSPC}) {
          append(full);
          EXPECT_EQ(self.finish(), error);
          EXPECT_EQ(word_in(word), 4U);
        }
      }
    }
  });
}

TEST(Signal, GoesWithTheMostPiecesAndWithCqData) {
  for_each_executor([](Node& target, Initiator& self) {
    const size_t count = self.info->tx_attr->rma_iov_limit;
    const Log log(target, count * framed_size(8), kFramed);
    const Memory memory(target, Kind::kHeap, 8 * (count + 1));
    const fi_rdmo_signal signal = adding(memory->remote(), 5);
    const Bytes data = pattern(8 * count, 1);
    Pieces pieces;
    for (size_t i = 1; i <= count; ++i) pieces.push_back({memory->remote() + 8 * i, 8});
    const Extra extra{.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA, .cq_data = 77, .signal = &signal};
    self.start(Verb::kWrite, data, pieces, extra);
    const Completion entry = target.rx_ok();
    EXPECT_EQ(entry.data, 77U);
    EXPECT_EQ(entry.len, data.size());
    EXPECT_EQ(word_in(memory), 5U);
    EXPECT_TRUE(has_pattern(memory->data() + 8, data.size(), 1));
    self.start(Verb::kAppendByWrite, data, Pieces(count, {log.remote(), 8}), extra);
    target.rx_ok();
    EXPECT_EQ(word_in(memory), 10U);
    EXPECT_EQ(log.tail(), count * framed_size(8));
    self.tx_ok(2);
    EXPECT_EQ(self.run(Verb::kWrite, {}, {}, {.signal = &signal}), 0);
    EXPECT_EQ(word_in(memory), 15U);
  });
}

// A NIC would fetch the data without its sender.
TEST_IF(!on_nic(), Signal, StaysSilentIfARegionClosesDuringTheWrite) {
  for (const bool closes_word : {false, true}) {
    Rig rig(without_cma());
    ASSERT_EQ(rig.self.flush(), 0);
    Region memory(rig.target, kPulled);
    Region word(rig.target, 8);
    const fi_rdmo_signal signal = setting(word.remote(), 1);
    const Bytes data = pattern(kPulled, 1);
    rig.self.start(Verb::kWrite, data, {{memory.remote(), kPulled}}, {.signal = &signal});
    rig.self.paused = true;
    progress_for(kQuietTime);
    (closes_word ? word : memory).close();
    rig.self.paused = false;
    EXPECT_EQ(rig.self.finish(), FI_EACCES);
    EXPECT_TRUE(all_bytes(word.data(), 8, 0));
  }
}

TEST_IF(on_link("shm") && !with_worker(), Signal, NeedsNoTargetInAMappedRegion) {
  Rig rig;
  const Memory memory(rig.target, Kind::kAllocated, 8 + kSliced);
  open_shortcuts(rig.self, memory);
  rig.target.paused = true;
  check_word_follows_data(rig.self, memory, memory);
}

}  // namespace
}  // namespace rdmo::test::worker
