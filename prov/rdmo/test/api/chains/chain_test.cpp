// SPDX-License-Identifier: BSD-2-Clause
// What the model's random chains leave out: rights, limits, bad input, real logs, and who else may run.
#include "chains/remote_chain.hpp"
#include "delivery/routes.hpp"
#include "logs/log_file.hpp"

namespace rdmo::test::chains {
namespace {

using Refusal = std::pair<int, uint64_t>;
using worker::for_each_executor;
using worker::Kind;
using worker::Memory;

constexpr auto kConstant = fi_rdmo_const;
constexpr auto kReg = fi_rdmo_reg;

fi_rdmo_place first_word(unsigned region = 0) { return fi_rdmo_at_addr(region, 0); }

// Marks the first word, follows the list from register 0, and reads register 1's bytes of its last node.
Chain list_walk() {
  return Chain([](fi_rdmo_chain* chain) {
    fi_rdmo_chain_store(chain, first_word(), 8, kReg(0));
    fi_rdmo_chain_label(chain, 0);
    fi_rdmo_chain_set(chain, 2, kReg(0));
    fi_rdmo_chain_load(chain, 0, fi_rdmo_at(0, 2, 0), 8);
    fi_rdmo_chain_branch_if(chain, kReg(0), FI_RDMO_CHAIN_NE, kConstant(0), 0);
    fi_rdmo_chain_read(chain, fi_rdmo_at(0, 2, 8), kReg(1));
    fi_rdmo_chain_stop(chain, kReg(2));
  });
}

// A cycle costs a relaying worker over a thousand round trips.
TEST_IF(worker::once_only(), Chain, FollowsAListAndEndsAtABadPointerACycleOrAFullBufferWithNothingChanged) {
  const Chain walk = list_walk();
  for_each_executor([&](Node& target, Initiator& self) {
    const Region list(target, kKiB, kChainAccess);
    auto* words = list.as<uint64_t>();
    words[1] = 400;
    words[50] = 80;
    fill_pattern(&words[11], 100, 1);
    Runner runner(self, {list.remote().key}, 100);
    ASSERT_EQ(runner.run(walk, {8, 100}), 0);
    EXPECT_EQ(std::tuple(runner->status, runner->regs[2], words[0]), std::tuple(80U, 80U, 8U));
    EXPECT_EQ(runner.output(), pattern(100, 1));

    words[0] = 0;
    EXPECT_EQ(runner.refusal(walk, {8, 101}), Refusal(FI_ETOOSMALL, 5));
    EXPECT_EQ(runner.refusal(walk, {8, UINT64_MAX}), Refusal(FI_EACCES, 5));
    for (const auto& [link, expected] : {std::pair{uint64_t{kKiB}, Refusal(FI_EACCES, 3)},
                                         {UINT64_MAX - 7, Refusal(FI_EACCES, 3)},
                                         {12, Refusal(FI_EINVAL, 3)},
                                         {400, Refusal(FI_RDMO_EBUDGET, 2)}}) {
      words[10] = link;
      EXPECT_EQ(runner.refusal(walk, {8, 1}), expected) << link;
      EXPECT_TRUE(self.last.text.starts_with("step " + std::to_string(expected.second) + ": "))
          << self.last.text;
    }
    EXPECT_EQ(words[0], 0U);
  });
}

TEST(Chain, NeedsItsOwnRightAndThoseOfEachStep) {
  Rig rig;
  const Chain copy([](fi_rdmo_chain* chain) {
    fi_rdmo_chain_load(chain, 0, first_word(0), 8);
    fi_rdmo_chain_store(chain, first_word(1), 8, kReg(0));
    fi_rdmo_chain_atomic(chain, 0, first_word(2), FI_DOUBLE, FI_SUM, kReg(0));
  });
  const Region plain(rig.target, 8);
  const Region readable(rig.target, 8, FI_REMOTE_READ | FI_RDMO_CHAIN);
  const Region writable(rig.target, 8, FI_REMOTE_WRITE | FI_RDMO_CHAIN);
  const Region both(rig.target, 8, kChainAccess);
  *readable.as<double>() = 1.5;
  *both.as<double>() = 2;
  const auto refusal = [&](Remote from, const Region& to, const Region& sum) {
    return Runner(rig.self, {from.key, to.remote().key, sum.remote().key}).refusal(copy);
  };
  EXPECT_EQ(refusal(wrong_key(readable.remote()), writable, both), Refusal(FI_EACCES, 1));
  EXPECT_EQ(refusal(writable.remote(), writable, both), Refusal(FI_EACCES, 1));
  EXPECT_EQ(refusal(readable.remote(), plain, both), Refusal(FI_EACCES, 2));
  EXPECT_EQ(refusal(readable.remote(), readable, both), Refusal(FI_EACCES, 2));
  EXPECT_EQ(refusal(readable.remote(), writable, writable), Refusal(FI_EACCES, 3));
  EXPECT_EQ(*writable.as<double>(), 0);
  EXPECT_EQ(refusal(readable.remote(), writable, both).first, 0);
  EXPECT_EQ(std::tuple(*writable.as<double>(), *both.as<double>()), std::tuple(1.5, 3.5));
}

TEST_IF(worker::once_only(), Chain, IsRefusedWhenItIsBuiltIfItIsMalformed) {
  using Build = std::function<void(fi_rdmo_chain*)>;
  const auto one = kConstant(1);
  const std::vector<Build> mistakes{
      [&](auto* chain) { fi_rdmo_chain_set(chain, FI_RDMO_CHAIN_REGS, one); },
      [&](auto* chain) { fi_rdmo_chain_set(chain, 256, one); },
      [&](auto* chain) { fi_rdmo_chain_set(chain, 0, kReg(FI_RDMO_CHAIN_REGS)); },
      [&](auto* chain) { fi_rdmo_chain_set(chain, 0, kReg(64)); },
      [&](auto* chain) { fi_rdmo_chain_load(chain, 0, first_word(), 3); },
      [&](auto* chain) { fi_rdmo_chain_load(chain, 0, first_word(), 264); },
      [&](auto* chain) { fi_rdmo_chain_load(chain, 0, first_word(FI_RDMO_CHAIN_KEYS), 8); },
      [&](auto* chain) { fi_rdmo_chain_store(chain, fi_rdmo_input(0), 8, one); },
      [&](auto* chain) { fi_rdmo_chain_atomic(chain, 0, first_word(), FI_DOUBLE, FI_BOR, one); },
      [&](auto* chain) { fi_rdmo_chain_atomic(chain, 0, first_word(), FI_UINT64, FI_CSWAP, one); },
      [&](auto* chain) { fi_rdmo_chain_atomic(chain, 0, first_word(), FI_LONG_DOUBLE, FI_SUM, one); },
      [&](auto* chain) { fi_rdmo_chain_branch(chain, 1); },
      [&](auto* chain) { fi_rdmo_chain_branch(chain, FI_RDMO_CHAIN_STEPS); },
      [&](auto* chain) { fi_rdmo_chain_label(chain, 0); },
      [&](auto* chain) { fi_rdmo_chain_label(chain, FI_RDMO_CHAIN_STEPS); }};
  Rig rig;
  Runner runner(rig.self, {1});
  for (const Build& mistake : mistakes) {
    const Chain bad([&](fi_rdmo_chain* chain) {
      fi_rdmo_chain_label(chain, 0);
      fi_rdmo_chain_set(chain, 0, one);
      mistake(chain);
    });
    EXPECT_EQ(std::tuple(bad.built, bad.bad_step), std::tuple(-FI_EINVAL, 2U)) << &mistake - mistakes.data();
    EXPECT_EQ(runner.start(bad), -FI_EINVAL);
  }
  Chain longest([&](fi_rdmo_chain* chain) {
    for (int i = 0; i < FI_RDMO_CHAIN_STEPS; ++i)
      fi_rdmo_chain_cswap(chain, 0, fi_rdmo_at_addr(0, 8), one, one, one, one);
  });
  const Region region(rig.target, 16, kChainAccess);
  EXPECT_EQ(Runner(rig.self, {region.remote().key}).run(longest), 0);
  fi_rdmo_chain_stop(&longest, one);
  EXPECT_EQ(runner.start(longest), -FI_EINVAL);
  EXPECT_EQ(fi_rdmo_chain_end(&longest), -FI_EINVAL);
  EXPECT_EQ(longest.bad_step, 65U);
}

TEST(Chain, IsRefusedAgainByItsExecutor) {
  Rig rig;
  const Region region(rig.target, kKiB, kChainAccess);
  Runner runner(rig.self, {region.remote().key});
  const auto refusal = [&](const std::function<void(Chain&)>& forge) {
    Chain chain = list_walk();
    forge(chain);
    return runner.refusal(chain, {8});
  };
  const auto byte_of = [](Chain& chain, size_t step, size_t offset) -> uint8_t& {
    return chain.code_[chain.code_at_[step - 1] + offset];
  };
  EXPECT_EQ(refusal([&](Chain& chain) { byte_of(chain, 2, 0) = 99; }), Refusal(FI_EINVAL, 2));
  EXPECT_EQ(refusal([&](Chain& chain) { byte_of(chain, 3, 4) = 1; }), Refusal(FI_EINVAL, 3));
  EXPECT_EQ(refusal([&](Chain& chain) { byte_of(chain, 4, 3) = 7; }), Refusal(FI_EINVAL, 4));
  EXPECT_EQ(refusal([](Chain& chain) { --chain.code_len_; }), Refusal(FI_EINVAL, 6));
  EXPECT_EQ(refusal([](Chain& chain) { chain.writes_ = false; }), Refusal(FI_EINVAL, 1));
  EXPECT_TRUE(all_bytes(region.data(), region.size(), 0));

  const Chain walk = list_walk();
  EXPECT_EQ(runner.start(walk, {}, {}, FI_INJECT), -FI_EBADFLAGS);
  EXPECT_EQ(runner.start(walk, {}, {nullptr, 1}), -FI_EINVAL);
  EXPECT_EQ(runner.start(walk, {}, {region.data(), FI_RDMO_CHAIN_BYTE_BUDGET + 1}), -FI_EMSGSIZE);
  runner.call.result_size = sizeof(fi_rdmo_chain_result) - 1;
  EXPECT_EQ(runner.start(walk), -FI_ETOOSMALL);
}

TEST(Chain, MayUseItsBudgetsToTheLast) {
  Rig rig;
  constexpr size_t kBytes = FI_RDMO_CHAIN_BYTE_BUDGET / 256;
  const Region region(rig.target, kBytes, kChainAccess);
  Runner runner(rig.self, {region.remote().key});
  // Register 0 counts the rounds, which have four steps each.
  const auto loop = [](const std::function<void(fi_rdmo_chain*)>& body) {
    return Chain([&](fi_rdmo_chain* chain) {
      fi_rdmo_chain_label(chain, 0);
      body(chain);
      fi_rdmo_chain_set(chain, 1, fi_rdmo_reg_plus(1, 1));
      fi_rdmo_chain_compute(chain, 0, kReg(0), FI_RDMO_CHAIN_SUB, kConstant(1));
      fi_rdmo_chain_branch_if(chain, kReg(0), FI_RDMO_CHAIN_GT, kConstant(0), 0);
    });
  };
  const Chain loads = loop([](auto* chain) { fi_rdmo_chain_load(chain, 2, first_word(), 1); });
  const Chain adds = loop(
      [](auto* chain) { fi_rdmo_chain_atomic(chain, 2, first_word(), FI_UINT64, FI_SUM, kConstant(1)); });
  const Chain compares = loop(
      [](auto* chain) { fi_rdmo_chain_compare(chain, 2, first_word(), first_word(), kConstant(kBytes)); });
  for (const auto& [chain, most] : {std::pair{&loads, 1024U}, {&adds, 256U}, {&compares, 256U}}) {
    EXPECT_EQ(runner.refusal(*chain, {most + 1}), Refusal(FI_RDMO_EBUDGET, 1));
    ASSERT_EQ(runner.run(*chain, {most}), 0);
    EXPECT_EQ(runner->regs[1], most);
  }
  EXPECT_EQ(*region.as<uint64_t>(), 256U);
}

// Appends its input twice under the epoch in register 1, and stores the second position at register 2.
Chain double_append() {
  return Chain([](fi_rdmo_chain* chain) {
    for (const unsigned to : {3, 4})
      fi_rdmo_chain_append(chain, to, first_word(), fi_rdmo_input(0), kReg(0), kReg(1));
    fi_rdmo_chain_store(chain, fi_rdmo_at(1, 2, 0), 8, kReg(4));
  });
}

TEST(Chain, AppendsToACheckedRingAndIndexesTheRecordOrDoesNeither) {
  const Chain append = double_append();
  for_each_executor([&](Node& target, Initiator& self) {
    const Log log(target, 3 * kPulled / 8 * 8, logs::kCheckedRing | FI_RDMO_LOG_WAIT, kChainAccess);
    const Memory index(target, Kind::kAllocated, 8, kChainAccess);
    logs::RemoteLog remote(self, log.remote());
    Runner runner(self, {log.remote().key, index->remote().key});
    ASSERT_EQ(remote.claim(5), 0);
    for (const size_t len : {size_t{21}, kPulled, kPulled / 2}) {
      const Bytes record = pattern(len, len);
      ASSERT_EQ(remote.append({5, logs::kAnyTail}, 9, 1), 0);
      const uint64_t tail = log.tail();
      EXPECT_EQ(runner.refusal(append, {len, 4}, record), Refusal(FI_RDMO_EEPOCH, 1));
      EXPECT_EQ(runner.refusal(append, {len + 1, 5}, record), Refusal(FI_EINVAL, 1));
      EXPECT_EQ(runner.refusal(append, {len, 5, 8}, record), Refusal(FI_EACCES, 3));
      ASSERT_EQ(runner.run(append, {len, 5}, record), 0);
      EXPECT_EQ(runner->regs[3], tail);
      if (len == kPulled) {
        EXPECT_EQ(Runner(self, {log.remote().key, index->remote().key}).refusal(append, {len, 5}, record),
                  Refusal(FI_ENOSPC, 1));
      }
      ASSERT_EQ(remote.append({5, logs::kAnyTail}, 9, 2), 0);
      const std::vector<fi_rdmo_record> records = logs::records_in(log.get());
      ASSERT_EQ(records.size(), 4U);
      EXPECT_TRUE(logs::is_record(records[1], len, len));
      EXPECT_TRUE(logs::is_record(records[2], len, len));
      EXPECT_EQ(worker::word_in(index), records[2].position);
      ASSERT_EQ(remote.release(records[3].end), 0);
    }
    const Log strict(target, kKiB, kFramed | FI_RDMO_LOG_STRICT, kChainAccess);
    EXPECT_EQ(Runner(self, {strict.remote().key, index->remote().key}).refusal(append),
              Refusal(FI_EOPNOTSUPP, 1));
  });
}

TEST(Chain, CommitsItsAppendsToAFileAndWaitsForTheSyncThatFreesItsRing) {
  const logs::Directory directory;
  Rig rig(logs::durable());
  const logs::LogFile log(rig.target, directory / "log", 4 * kKiB, logs::kCheckedRing, kChainAccess);
  logs::RemoteLog remote(rig.self, log.remote());
  const Chain append([](fi_rdmo_chain* chain) {
    fi_rdmo_chain_append(chain, 0, first_word(), fi_rdmo_input(0), kConstant(1500), kConstant(0));
  });
  const Chain forging([](fi_rdmo_chain* chain) {
    fi_rdmo_chain_store(chain, fi_rdmo_at_addr(0, offsetof(fi_rdmo_log, cut_end)), 8, kConstant(8));
    fi_rdmo_chain_append(chain, 0, first_word(), fi_rdmo_input(0), kConstant(0), kConstant(0));
  });
  Runner runner(rig.self, {log.remote().key});
  for (uint64_t i = 0; i < 4; ++i) {
    ASSERT_EQ(runner.run(append, {}, pattern(1500, i), i == 3 ? FI_COMMIT_COMPLETE : 0), 0);
    ASSERT_EQ(remote.query(), 0);
    EXPECT_TRUE(logs::is_record(logs::records_in(log.get()).at(0), 1500, i));
    ASSERT_EQ(remote.release(remote.tail()), 0);
  }
  EXPECT_EQ(remote.state.durable, remote.state.tail);
  EXPECT_EQ(runner.refusal(forging), Refusal(FI_ENOSPC, 2));
}

TEST(Chain, KeepsItsTurnAmongAtomicsAndLeavesNobodyAWayPastTheExecutor) {
  const Chain triple([](fi_rdmo_chain* chain) {
    fi_rdmo_chain_atomic(chain, 0, first_word(), FI_UINT64, FI_PROD, kConstant(3));
  });
  const Bytes large(kPulled);
  const std::vector<uint64_t> one{1};
  Rig rig({.stats = true}, {});
  const Memory word(rig.target, Kind::kAllocated, 8, kChainAccess);
  worker::open_shortcuts(rig.self, word);
  Runner runner(rig.self, {word->remote().key});
  rig.self.start(Verb::kAdd, one, {{word->remote(), 8}});
  ASSERT_EQ(runner.start(triple, {}, large), 0);
  rig.self.start(Verb::kAdd, one, {{word->remote(), 8}});
  rig.self.tx_ok(3);
  EXPECT_EQ(worker::word_in(word), 4U);
  EXPECT_EQ(rig.self.close_for_stats().at("direct"), 0U);
}

TEST(Chain, TellsTheTargetWhetherItMayHaveWritten) {
  Rig rig;
  const Region region(rig.target, kKiB, kChainAccess);
  Runner runner(rig.self, {region.remote().key});
  const Chain reading([](fi_rdmo_chain* chain) { fi_rdmo_chain_load(chain, 0, first_word(), 8); });
  for (const bool writes : {false, true}) {
    runner.call.data = writes ? 7 : 6;
    ASSERT_EQ(runner.run(writes ? list_walk() : reading, {8}, {}, FI_REMOTE_CQ_DATA), 0);
    const Completion entry = rig.target.rx_ok();
    EXPECT_EQ(entry.data, runner.call.data);
    EXPECT_EQ(entry.flags & kRemoteAccess, writes ? FI_REMOTE_WRITE : FI_REMOTE_READ);
  }
}

// The target relays each load between two of its counts, so a copy that was kept would show an older count.
TEST_IF(worker::once_only(), Chain, ReadsFarMemoryAfreshAtEachStep) {
  const Chain look([](fi_rdmo_chain* chain) {
    fi_rdmo_chain_load(chain, 0, first_word(), 8);
    fi_rdmo_chain_load(chain, 1, fi_rdmo_at_addr(0, 8), 8);
    fi_rdmo_chain_load(chain, 2, first_word(), 8);
  });
  worker::Trio trio({}, {.settings = {{"FI_RDMO_CMA", "no"}}});
  const Region words(trio.target, 16, kChainAccess);
  ASSERT_EQ(trio.self.flush(), 0);
  Runner runner(trio.self, {words.remote().key});
  ASSERT_EQ(runner.start(look), 0);
  uint64_t count = 0;
  wait_until([&] {
    words.as<uint64_t>()[1] = words.as<uint64_t>()[0] = ++count;
    return poll_cq(trio.self.tx_cq).has_value();
  });
  EXPECT_LE(runner->regs[0], runner->regs[1]);
  EXPECT_LE(runner->regs[1], runner->regs[2]);
}

TEST_IF(!on_nic(), Chain, ThatWaitsForALoadHoldsUpNoOtherTenant) {
  const worker::Daemon daemon({.settings = {{"FI_RDMO_CMA", "no"}}});
  Peer slow([&](Channel& parent) {
    Node target(daemon.attaching());
    const Region list(target, kKiB, kChainAccess);
    parent.send(target.address());
    parent.send(list.remote());
    parent.await();
  });
  Node target(daemon.attaching());
  const Region list(target, kKiB, kChainAccess);
  Initiator waiting(slow.receive<Address>());
  Initiator other(target.address());
  const Chain walk = list_walk();
  Runner held(waiting, {slow.receive<Remote>().key});
  ASSERT_EQ(held.run(walk, {8}), 0);
  slow.stop();
  ASSERT_EQ(held.start(walk, {16}), 0);
  EXPECT_TRUE(waiting.quiet());
  EXPECT_EQ(Runner(other, {list.remote().key}).run(walk, {8}), 0);
  slow.resume();
  ASSERT_EQ(waiting.finish(), 0);
  EXPECT_EQ(held->status, 16U);
  slow.notify();
}

}  // namespace
}  // namespace rdmo::test::chains
