// SPDX-License-Identifier: BSD-2-Clause
// Collectives on the fake link: their results for every size of group, their rounds, and their failures.
#include <sys/resource.h>

#include <numeric>

#include "coll/collectives.hpp"
#include "raw_peer.hpp"
#include "seeds.hpp"

namespace rdmo::test::collectives {
namespace {

using namespace coll;

using Vector = std::vector<uint32_t>;

// A node's part in a group.
struct Rank final : JoinListener {
  explicit Rank(Node& its_node) : node(its_node) { layer.emplace(*node.engine); }

  void on_join_ended(Fault fault, const std::optional<PeerName>& /*peer*/) noexcept override {
    joined = fault.reason;
  }
  void join(std::span<const fi_addr_t> members) {
    joined = Reason::kCount;
    group = &layer->join(Roster(members, node.book, node.address), *this);
  }
  // `input` and `result` are the caller's to size.
  void post(const Signature& signature) {
    ticket = {};
    const CollectivePost call{
        .completion = {&ticket, 0, CounterKind::kNothing, CompletionSpec::Entry::kAlways},
        .signature = signature,
        .input = std::as_bytes(std::span(input)),
        .result = std::as_writable_bytes(std::span(result))};
    if (!layer->post(*group, call)) throw std::runtime_error("a collective was refused");
  }
  // The neighbours hear only that the connection has ended.
  void die(FakeNetwork& network, size_t members) {
    for (fi_addr_t other = 0; other != members; ++other)
      network.cut(node.address.target, Node::address_of(other).target);
    layer.reset();
    node.close();
  }

  Node& node;
  Reason joined = Reason::kCount;
  Vector input;
  Vector result;
  Ticket ticket;
  Group* group = nullptr;
  std::optional<Collectives> layer;
};

class Team {
 public:
  explicit Team(size_t size, const FakeOptions& options = {}, uint64_t seed = 1)
      : world(options, seed), members(size) {
    std::iota(members.begin(), members.end(), 0);
    for (size_t i = 0; i != size; ++i) {
      Node& node = world.add_closed();
      for (fi_addr_t other = Node::kMax; other < size; ++other) node.book.insert(Node::address_of(other));
      node.open();
      ranks.emplace_back(node);
    }
  }

  void join() {
    for (Rank& rank : ranks) rank.join(members);
    world.settle();
    for (const Rank& rank : ranks) {
      if (rank.joined != Reason::kNone) throw std::runtime_error("a join has not succeeded");
    }
  }

  // Gives the ranks their buffers, and returns the results that the definition of the collective gives.
  std::vector<Vector> prepare(const Signature& call, Dice& dice) {
    const size_t count = call.count;
    const size_t inputs = count * (call.collective == FI_SCATTER ? ranks.size() : 1);
    Vector all;
    Vector reduced(count);
    for (Rank& rank : ranks) {
      rank.input.resize(inputs);
      if (inputs != 0) std::memcpy(rank.input.data(), noise(4 * inputs, dice.word()).data(), 4 * inputs);
      rank.result.assign(count * (call.collective == FI_ALLGATHER ? ranks.size() : 1), 0);
      if (call.collective == FI_ALLGATHER) all.insert(all.end(), rank.input.begin(), rank.input.end());
      if (call.collective == FI_ALLREDUCE) reduce(call.op, reduced.data(), rank.input);
    }
    Rank& root = ranks[call.root];
    if (call.collective == FI_BROADCAST) root.result = all = root.input;
    std::vector<Vector> due(ranks.size(), call.collective == FI_ALLREDUCE ? reduced : all);
    for (size_t i = 0; call.collective == FI_SCATTER && i != due.size(); ++i)
      due[i].assign(root.input.data() + i * count, root.input.data() + (i + 1) * count);
    return due;
  }

  // The ranks call at different times.
  void check(const Signature& call, Dice& dice) {
    SCOPED_TRACE(testing::Message() << ranks.size() << " members, collective " << +call.collective
                                    << ", count " << call.count << ", root " << call.root);
    const std::vector<Vector> due = prepare(call, dice);
    const size_t first = dice.below(ranks.size());
    for (size_t i = 0; i != ranks.size(); ++i) {
      if (dice.below(ranks.size()) == 0) world.round();
      ranks[(first + i) % ranks.size()].post(call);
    }
    world.settle();
    for (size_t i = 0; i != ranks.size(); ++i) {
      ASSERT_TRUE(ranks[i].ticket.succeeded()) << "rank " << i;
      ASSERT_TRUE(ranks[i].result == due[i]) << "rank " << i;
    }
  }

  World world;
  std::vector<fi_addr_t> members;
  std::deque<Rank> ranks;

 private:
  static void reduce(unsigned op, uint32_t* to, const Vector& from) {
    for (const uint32_t value : from) {
      *to = op == FI_SUM ? *to + value : std::max(*to, value);
      ++to;
    }
  }
};

Signature call_of(fi_collective_op collective, size_t count = 0, size_t root = 0, fi_op op = FI_MIN) {
  return {static_cast<uint8_t>(collective), FI_UINT32, static_cast<uint8_t>(op), 0,
          static_cast<uint32_t>(root),      count};
}

Signature any_call(Dice& dice, size_t members) {
  const auto count = dice.one_of<size_t>({0, 1, 5, 2048, 2049, 5000});
  return dice.one_of({call_of(FI_BARRIER), call_of(FI_BROADCAST, count, dice.below(members)),
                      call_of(FI_ALLREDUCE, count, 0, FI_SUM), call_of(FI_ALLGATHER, count),
                      call_of(FI_SCATTER, count, dice.below(members))});
}

FakeOptions rough_link(Dice& dice) {
  return {.traits = {.fragments = dice.chance(50)},
          .queue_bytes = dice.one_of<size_t>({100, 20 * kKiB, kMiB}),
          .delay_percent = dice.one_of({0U, 30U}),
          .hold_percent = dice.one_of({0U, 30U})};
}

TEST(Collectives, AgreeWithAModelForEverySizeOfGroup) {
  Dice dice(1);
  for (size_t size = 1; size <= 33 && !HasFailure(); ++size) {
    Team team(size);
    team.join();
    team.check(call_of(FI_ALLREDUCE, 1, 0, FI_SUM), dice);
    team.check(call_of(FI_ALLREDUCE, size + 3, 0, FI_MAX), dice);
    team.check(call_of(FI_ALLREDUCE, 6001, 0, FI_SUM), dice);
    team.check(call_of(FI_ALLGATHER, dice.between(1, 700)), dice);
    team.check(call_of(FI_SCATTER, dice.between(1, 700), dice.below(size)), dice);
    team.check(call_of(FI_BROADCAST, dice.between(1, 3000), dice.below(size)), dice);
    team.check(call_of(FI_BROADCAST, 33001, dice.below(size)), dice);
  }
}

TEST(Collectives, AgreeWithAModelOnARoughLink) {
  for_each_seed(20, [](Dice& dice) {
    Team team(dice.between(2, 9), rough_link(dice), dice.word());
    team.join();
    for (int i = 0; i != 6; ++i) team.check(any_call(dice, team.ranks.size()), dice);
  });
}

// The members' handshakes take seconds, and many more under AddressSanitizer.
#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
constexpr size_t kMembers = 100;
constexpr size_t kRounds = 7;
#else
constexpr size_t kMembers = 1000;
constexpr size_t kRounds = 10;
#endif

TEST(Collectives, ABarrierTakesARoundForEachDoublingOfTheGroup) {
  rlimit limit{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
  limit.rlim_cur = limit.rlim_max;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  Team team(kMembers);
  team.join();
  FakeNetwork& network = team.world.network;
  const size_t frames_before = network.sent(FrameType::kCollective);
  const auto done = [&] {
    return static_cast<size_t>(
        std::ranges::count_if(team.ranks, [](const Rank& rank) { return rank.ticket.succeeded(); }));
  };
  for (Rank& rank : team.ranks) rank.post(call_of(FI_BARRIER));
  // In a round all receive, and only then may they send. So no news travels two hops in one.
  size_t rounds = 0;
  for (; done() == 0 && rounds <= 20; ++rounds) {
    network.options.full = true;
    team.world.round();
    network.options.full = false;
    for (Rank& rank : team.ranks) rank.layer->pump();
  }
  EXPECT_EQ(done(), kMembers);
  EXPECT_EQ(rounds, kRounds);
  EXPECT_EQ(network.sent(FrameType::kCollective) - frames_before, kRounds * kMembers);
}

TEST(Collectives, NoneEndsBeforeTheLastMemberHasCalled) {
  for_each_seed(10, [](Dice& dice) {
    Team team(dice.between(2, 12));
    team.join();
    const Signature call = any_call(dice, team.ranks.size());
    team.prepare(call, dice);
    Rank& last = team.ranks[dice.below(team.ranks.size())];
    for (Rank& rank : team.ranks) {
      if (&rank != &last) rank.post(call);
    }
    team.world.settle();
    for (const Rank& rank : team.ranks) EXPECT_TRUE(rank.ticket.waits());
  });
}

TEST(Collectives, AMemberMayCloseAsSoonAsItHasItsCompletion) {
  for_each_seed(20, [](Dice& dice) {
    Team team(dice.between(2, 12), rough_link(dice), dice.word());
    team.join();
    const Signature call = any_call(dice, team.ranks.size());
    const std::vector<Vector> due = team.prepare(call, dice);
    for (Rank& rank : team.ranks) rank.post(call);
    // Members take their turns at random, so that some fall behind.
    for (int turn = 0; turn != 3000; ++turn) {
      Rank& rank = team.ranks[dice.below(team.ranks.size())];
      rank.node.progress();
      if (rank.ticket.waits()) continue;
      rank.layer.reset();
      rank.node.close();
    }
    team.world.settle();
    for (size_t i = 0; i != due.size(); ++i)
      EXPECT_TRUE(team.ranks[i].ticket.succeeded() && team.ranks[i].result == due[i]) << "rank " << i;
  });
}

TEST(Collectives, EveryMemberHearsOfADisagreement) {
  for_each_seed(40, [](Dice& dice) {
    Team team(dice.between(2, 9), rough_link(dice), dice.word());
    team.join();
    const size_t size = team.ranks.size();
    const Signature one = any_call(dice, size);
    Signature other = one;
    while (other == one) other = any_call(dice, size);
    const size_t camps = dice.between(1, (size_t{1} << size) - 2);
    for (size_t i = 0; i != size; ++i) {
      team.ranks[i].input.resize(5000 * size);
      team.ranks[i].result.resize(5000 * size);
      team.ranks[i].post((camps >> i & 1) != 0 ? one : other);
      if (dice.chance(30)) team.world.round();
    }
    team.world.settle();
    for (const Rank& rank : team.ranks) EXPECT_EQ(rank.ticket.reason(), Reason::kDisagreement);
  });
}

TEST(Collectives, EveryMemberHearsOfAnotherOrderOfRanks) {
  for_each_seed(15, [](Dice& dice) {
    Team team(dice.between(2, 14), rough_link(dice), dice.word());
    std::vector<fi_addr_t> order = team.members;
    std::swap(order[0], order[dice.between(1, order.size() - 1)]);
    const size_t camps = dice.between(1, (size_t{1} << order.size()) - 2);
    for (size_t i = 0; i != order.size(); ++i) {
      team.ranks[i].join((camps >> i & 1) != 0 ? order : team.members);
      if (dice.chance(50)) team.world.settle();
    }
    team.world.settle();
    for (const Rank& rank : team.ranks) EXPECT_EQ(rank.joined, Reason::kDisagreement);
    team.join();
  });
}

TEST(Collectives, ADeathAtAnyMomentLeavesNobodyWaiting) {
  for_each_seed(15, [](Dice& dice) {
    Team team(dice.between(2, 14), rough_link(dice), dice.word());
    team.join();
    const size_t size = team.ranks.size();
    const Signature call = any_call(dice, size);
    const std::vector<Vector> due = team.prepare(call, dice);
    for (Rank& rank : team.ranks) rank.post(call);
    for (size_t rounds = dice.below(8); rounds != 0; --rounds) team.world.round();
    team.ranks[dice.below(size)].die(team.world.network, size);
    team.world.settle();
    for (size_t i = 0; i != size; ++i) {
      Rank& rank = team.ranks[i];
      if (!rank.layer) continue;
      if (rank.ticket.reason() == Reason::kConnectionLost) continue;
      EXPECT_TRUE(rank.ticket.succeeded() && rank.result == due[i]) << "rank " << i;
    }
    // Each fails the next one without the others' calls.
    for (Rank& rank : team.ranks) {
      if (!rank.layer) continue;
      rank.post(call);
      team.world.settle();
      EXPECT_EQ(rank.ticket.reason(), Reason::kConnectionLost);
    }
  });
}

TEST(Collectives, AJoinFailsEverywhereIfAMemberIsDeadAlready) {
  for_each_seed(10, [](Dice& dice) {
    Team team(dice.between(2, 20), rough_link(dice), dice.word());
    team.ranks[dice.below(team.ranks.size())].die(team.world.network, team.ranks.size());
    for (Rank& rank : team.ranks) {
      if (!rank.layer) continue;
      rank.join(team.members);
      if (dice.chance(50)) team.world.settle();
      if (rank.joined != Reason::kCount && dice.chance(50)) rank.layer->leave(*rank.group);
    }
    team.world.settle();
    for (const Rank& rank : team.ranks) {
      EXPECT_TRUE(!rank.layer || rank.joined == Reason::kClosedPort || rank.joined == Reason::kMemberLeft)
          << Fault{rank.joined}.describe();
    }
  });
}

TEST(Collectives, AMemberMayStopPollingAsSoonAsItsJoinHasFailed) {
  for_each_seed(10, [](Dice& dice) {
    Team team(dice.one_of<size_t>({8, 9, 10, 12}), rough_link(dice), dice.word());
    const size_t victim = dice.below(team.ranks.size());
    team.ranks[victim].die(team.world.network, team.ranks.size());
    const auto run = [&] {
      for (int round = 0; round != 100; ++round) {
        team.world.network.accept();
        for (Rank& rank : team.ranks) {
          if (rank.joined == Reason::kCount) rank.node.progress();
        }
      }
    };
    // This one is no neighbour of the victim, and calls when all its own have fallen silent.
    Rank& late = team.ranks[(victim + 3) % team.ranks.size()];
    for (Rank& rank : team.ranks) {
      if (rank.layer && &rank != &late) rank.join(team.members);
    }
    run();
    late.join(team.members);
    run();
    for (const Rank& rank : team.ranks) EXPECT_TRUE(!rank.layer || rank.joined == Reason::kClosedPort);
  });
}

// A member that sends anything costs its own group and connection, and no memory beyond the call's buffers.
TEST(Collectives, FramesThatNoMemberWouldSendEndInAnError) {
  static constexpr size_t kCount = 5000;
  for_each_seed(200, [](Dice& dice) {
    Team team(1);
    Rank& rank = team.ranks.front();
    RawPeer raw(team.world, rank.node);
    raw.greet();
    const std::array<fi_addr_t, 2> members{0, RawPeer::kIndex};
    rank.join(members);
    const auto header = [&](CollectiveKind kind, size_t step) {
      return CollectiveHeader{.kind = kind, .step = static_cast<uint8_t>(step), .group = rank.group->id()};
    };
    raw.send(frame_of(header(CollectiveKind::kGreeting, 0), rank.group->roster().order_digest()));
    raw.send(frame_of(header(CollectiveKind::kFirst, 0), StepHeader{}));
    raw.settle();
    ASSERT_EQ(rank.joined, Reason::kNone);
    const Signature call = call_of(FI_ALLREDUCE, kCount, 0, FI_SUM);
    rank.input.resize(kCount);
    rank.result.assign(2 * kCount, 7);
    rank.post(call);
    if (dice.chance(70))
      raw.send(frame_of(header(CollectiveKind::kFirst, 0), StepHeader{1, call}, noise(kFirstPartBytes, 1)));
    raw.settle();
    for (int frames = 0; frames != 3; ++frames) {
      const auto kind = static_cast<CollectiveKind>(dice.below(6));
      const Bytes data =
          noise(dice.one_of<size_t>({0, 3, 16, 1808, 1812, kFirstPartBytes, kSegmentBytes}), 2);
      const CollectiveHeader head = header(kind, dice.one_of<size_t>({0, 0, 0, 1, 2, 255}));
      raw.send(kind == CollectiveKind::kFirst ? frame_of(head, StepHeader{dice.below(4), call}, data)
                                              : frame_of(head, data));
    }
    raw.send(frame_of(FrameType::kCollective));
    raw.settle();
    EXPECT_EQ(rank.ticket.reason(), Reason::kProtocol);
    EXPECT_EQ(std::count(rank.result.begin() + kCount, rank.result.end(), 7), kCount);
  });
}

}  // namespace
}  // namespace rdmo::test::collectives
