// SPDX-License-Identifier: BSD-2-Clause
// Each mistake gives the initiator its error, changes no byte, and leaves the endpoint usable.
#include <set>

#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"

namespace rdmo::test {
namespace {

constexpr std::array kRangeVerbs{Verb::kWrite, Verb::kRead, Verb::kAdd};
constexpr std::array kAddressedVerbs{Verb::kWrite,  Verb::kRead,          Verb::kAdd,
                                     Verb::kAppend, Verb::kAppendByWrite, Verb::kAppendPtr};
constexpr std::array kCarriedAndPulled{size_t{8}, 64 * kKiB};

class BadInput : public testing::Test {
 protected:
  // Tries an operation that must leave both sides' memory alone, and returns its error.
  int attempt(Verb verb, Remote at, size_t len, const Extra& extra = {}) {
    SCOPED_TRACE(testing::Message() << "verb " << static_cast<int>(verb) << ", " << len << " bytes");
    const Snapshot before(log);
    Bytes data(len, 7);
    const int error = rig.self.run(verb, data, {{at, len}}, extra);
    EXPECT_TRUE(before.unchanged());
    EXPECT_TRUE(all_bytes(data.data(), len, 7));
    return error;
  }

  void TearDown() override {
    const Log fresh(rig.target, 64, kFramed);
    EXPECT_EQ(rig.self.append(fresh.remote(), 8, 1), 0);
    EXPECT_TRUE(fresh.take(8, 1));
    EXPECT_EQ(rig.self.flush(), 0);
  }

  Rig rig;
  Log log{rig.target, 256 * kKiB, kFramedRing};
};

TEST_F(BadInput, AWrongKey) {
  for (const Verb verb : kAddressedVerbs) {
    for (const size_t len : kCarriedAndPulled)
      EXPECT_EQ(attempt(verb, wrong_key(log.remote()), len), FI_EACCES);
  }
}

TEST_F(BadInput, TheKeyOfAClosedRegion) {
  ASSERT_EQ(rig.self.run(Verb::kRead, Bytes(8), {{log.remote(), 8}}), 0);
  ASSERT_EQ(rig.self.append(log.remote(), 8, 0), 0);
  log.close();
  for (const Verb verb : kAddressedVerbs) {
    for (const size_t len : kCarriedAndPulled) EXPECT_EQ(attempt(verb, log.remote(), len), FI_EACCES);
  }
}

TEST_F(BadInput, ARangePastTheEnd) {
  ASSERT_EQ(rig.self.run(Verb::kRead, Bytes(8), {{log.remote() + (log.size() - 8), 8}}), 0);
  for (const size_t len : kCarriedAndPulled) {
    EXPECT_EQ(attempt(Verb::kWrite, log.remote() + (log.size() - len + 1), len), FI_EACCES);
    for (const Verb verb : kRangeVerbs)
      EXPECT_EQ(attempt(verb, log.remote() + (log.size() - len + 8), len), FI_EACCES);
    for (const Verb verb : kAddressedVerbs)
      EXPECT_EQ(attempt(verb, log.remote() + log.size(), len), FI_EACCES);
  }
}

TEST_F(BadInput, ARangeThatWraps) {
  for (const Verb verb : kAddressedVerbs) {
    for (const size_t len : {size_t{128}, 64 * kKiB})
      EXPECT_EQ(attempt(verb, {UINT64_MAX - 63, log.remote().key}, len), FI_EACCES);
  }
}

TEST_F(BadInput, MissingRights) {
  const Region read_only(rig.target, log.data(), log.size(), FI_REMOTE_READ);
  const Region write_only(rig.target, log.data(), log.size(), FI_REMOTE_WRITE);
  const Region local_only(rig.target, log.data(), log.size(), FI_SEND | FI_RECV | FI_READ | FI_WRITE);
  for (const Verb verb : kAddressedVerbs) {
    for (const size_t len : kCarriedAndPulled) {
      EXPECT_EQ(attempt(verb, (verb == Verb::kRead ? write_only : read_only).remote(), len), FI_EACCES);
      EXPECT_EQ(attempt(verb, local_only.remote(), len), FI_EACCES);
    }
  }
  uint64_t fetched = 0;
  for (const Verb verb : {Verb::kAdd, Verb::kAppend, Verb::kAppendPtr})
    EXPECT_EQ(attempt(verb, write_only.remote(), 8, {.fetched = {&fetched, 1}}), FI_EACCES);
  EXPECT_EQ(rig.self.append(write_only.remote(), 8, 0), 0);
}

TEST_F(BadInput, MemoryThatIsNoLog) {
  for (const size_t len : kCarriedAndPulled) {
    EXPECT_EQ(attempt(Verb::kAppend, log.remote() + 512, len), FI_EINVAL);
    EXPECT_EQ(attempt(Verb::kAppendByWrite, log.remote() + 512, len), FI_EINVAL);
  }
}

TEST_F(BadInput, AMisalignedLogOrWord) {
  std::memcpy(log.data() + 1032, log.data(), sizeof(fi_rdmo_log));
  EXPECT_EQ(attempt(Verb::kAppend, log.remote() + 1032, 8), FI_EINVAL);
  EXPECT_EQ(attempt(Verb::kAppendPtr, log.remote() + 516, 8), FI_EINVAL);
}

TEST_F(BadInput, ALogThatReachesPastItsRegion) {
  const Region cut(rig.target, log.data(), log.size() - 8, kRemoteAccess);
  const int error = attempt(Verb::kAppend, cut.remote(), 8);
  EXPECT_TRUE(error == FI_EACCES || error == FI_EINVAL) << error;
}

TEST_F(BadInput, AHeaderThatTheTargetOverwrote) {
  using Damage = void (*)(fi_rdmo_log&);
  const std::vector<Damage> damages{
      [](fi_rdmo_log& header) { header.magic ^= 1; },
      [](fi_rdmo_log& header) { header.format = 2; },
      [](fi_rdmo_log& header) { header.flags = kFramed; },
      [](fi_rdmo_log& header) { header.capacity = 0; },
      [](fi_rdmo_log& header) { header.capacity -= 8; },
      [](fi_rdmo_log& header) { header.capacity = UINT64_MAX; },
      [](fi_rdmo_log& header) { header.seal = 0; },
      [](fi_rdmo_log& header) { header.tail += 1; },
      [](fi_rdmo_log& header) { header.tail += header.capacity; },
      [](fi_rdmo_log& header) { header.head = header.tail + 8; },
      [](fi_rdmo_log& header) { header.head = header.tail = UINT64_MAX - 7; },
  };
  for (size_t i = 0; i < damages.size(); ++i) {
    // An append just before, so that the executor has seen the header sound.
    ASSERT_EQ(fi_rdmo_log_init(log.get(), log.size(), kFramedRing), 0);
    ASSERT_EQ(rig.self.append(log.remote(), 8, 0), 0);
    damages[i](*log.get());
    for (const size_t len : kCarriedAndPulled)
      EXPECT_EQ(attempt(Verb::kAppend, log.remote(), len), FI_EINVAL) << "damage " << i;
  }
}

TEST_F(BadInput, AFullLog) {
  const size_t largest = fi_rdmo_log_max_record(log.get());
  for (int i = 0; i < 2; ++i) ASSERT_EQ(rig.self.append(log.remote(), largest, 0), 0);
  for (const size_t len : {size_t{0}, size_t{8}, largest})
    EXPECT_EQ(attempt(Verb::kAppend, log.remote(), len), FI_ENOSPC);
  EXPECT_TRUE(log.take(largest, 0));
  EXPECT_EQ(rig.self.append(log.remote(), largest, 0), 0);
}

TEST_F(BadInput, AnOversizedRecord) {
  EXPECT_EQ(attempt(Verb::kAppend, log.remote(), fi_rdmo_log_max_record(log.get()) + 1), FI_EMSGSIZE);
  ASSERT_EQ(fi_rdmo_log_init(log.get(), fi_rdmo_log_size(100), 0), 0);
  EXPECT_EQ(attempt(Verb::kAppendByWrite, log.remote(), 101), FI_EMSGSIZE);
}

TEST_F(BadInput, TotalsThatDiffer) {
  const Snapshot before(log);
  for (const Verb verb : kAddressedVerbs) {
    for (const size_t remote_len : {8, 24})
      EXPECT_EQ(rig.self.run(verb, Bytes(16, 1), {{log.remote(), remote_len}}), FI_EINVAL);
  }
  // These lengths add up to 16 modulo 2^64.
  const int error = rig.self.run(Verb::kWrite, Bytes(16, 1), {{log.remote(), SIZE_MAX}, {log.remote(), 17}});
  EXPECT_TRUE(error == FI_EINVAL || error == FI_EMSGSIZE) << error;
  uint64_t position = 0;
  EXPECT_EQ(rig.self.run(Verb::kAppend, Bytes(16), Pieces(2, {log.remote(), 8}), {.fetched = {&position, 1}}),
            FI_EINVAL);
  EXPECT_TRUE(before.unchanged());
}

TEST_F(BadInput, EachErrorHasItsOwnExplanation) {
  std::set<std::string> texts;
  const Region read_only(rig.target, 8, FI_REMOTE_READ);
  for (const Remote at : {wrong_key(log.remote()), log.remote() + log.size(), read_only.remote()}) {
    EXPECT_EQ(attempt(Verb::kWrite, at, 8), FI_EACCES);
    texts.insert(rig.self.last.text);
  }
  EXPECT_EQ(texts.size(), 3U);
}

TEST_F(BadInput, ABadOrStaleKeyFailsAloneAmongOperationsInFlight) {
  constexpr size_t kRounds = 24;
  const Region good(rig.target, 8 * (kRounds + 1));
  Region stale(rig.target, 8);
  const std::vector<uint64_t> one{1};
  for (const Remote at : {good.remote() + 8, stale.remote(), stale.remote()})
    ASSERT_EQ(rig.self.run(Verb::kWrite, Bytes(8), {{at, 8}}), 0);
  stale.close();
  std::array<std::array<int, 4>, kRounds> outcomes{};
  for (size_t i = 0; i < kRounds; ++i) {
    outcomes[i].fill(-1);
    rig.self.start(Verb::kAdd, one, {{good.remote(), 8}}, {.context = outcomes[i].data()});
    rig.self.start(Verb::kWrite, one, {{i % 2 == 0 ? stale.remote() : wrong_key(good.remote()), 8}},
                   {.context = &outcomes[i][1]});
    rig.self.start(Verb::kWrite, one, {{good.remote() + 8 * (i + 1), 8}}, {.context = &outcomes[i][2]});
    rig.self.start(Verb::kAppend, one, {{log.remote(), 8}}, {.context = &outcomes[i][3]});
  }
  for (size_t i = 0; i < 4 * kRounds; ++i) {
    const int error = rig.self.finish();
    EXPECT_EQ(std::exchange(*static_cast<int*>(rig.self.last.op_context), error), -1);
  }
  for (size_t i = 0; i < kRounds; ++i) {
    EXPECT_EQ(outcomes[i], (std::array{0, FI_EACCES, 0, 0})) << i;
    EXPECT_EQ(*good.as<uint64_t>(8 * (i + 1)), 1U) << i;
  }
  EXPECT_EQ(*good.as<uint64_t>(), kRounds);
  EXPECT_EQ(*stale.as<uint64_t>(), 0U);
  EXPECT_EQ(log.tail(), kRounds * framed_size(8));
}

TEST(Inject, WithABadKeyHasAnErrorEntry) {
  for (const bool selective : {false, true}) {
    Rig rig({.selective = selective});
    const Region region(rig.target, sizeof(uint64_t));
    const uint64_t word = 1;
    for (const Remote at : {region.remote(), wrong_key(region.remote())})
      POST(fi_inject_write(rig.self.ep, &word, sizeof word, rig.self.peer, at.addr, at.key));
    POST(fi_rdmo_flush(rig.self.ep, rig.self.peer, &rig));
    EXPECT_EQ(rig.self.finish(), FI_EACCES);
    ASSERT_EQ(rig.self.last.op_context, nullptr);
    EXPECT_EQ(rig.self.last.flags, FI_RMA | FI_WRITE);
    EXPECT_EQ(rig.self.finish(), FI_EACCES);
    EXPECT_EQ(rig.self.last.op_context, &rig);
    EXPECT_EQ(*region.as<uint64_t>(), word);
  }
}

}  // namespace
}  // namespace rdmo::test
