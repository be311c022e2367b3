// SPDX-License-Identifier: BSD-2-Clause
// The model test's part for collectives, which all members post where its other operations have one
// initiator.
#include <numeric>
#include <span>

#include "collectives/crew.hpp"
#include "harness/seeds.hpp"
#include "model/dice.hpp"
#include "one_sided/atomic_model.hpp"

namespace rdmo::test::collectives {
namespace {

using model::Dice;

// One collective of a group, and what it means.
struct Drawn {
  [[nodiscard]] size_t bytes() const { return count * type.size; }
  [[nodiscard]] Bytes input_of(fi_addr_t member) const {
    if (kind == FI_SCATTER) return member == root ? pattern(bytes() * ranks.size(), seed) : Bytes();
    return pattern(bytes(), seed + member);
  }
  [[nodiscard]] Bytes result_of(fi_addr_t member) const {
    if (kind == FI_ALLREDUCE) return reduction();
    if (kind == FI_SCATTER) {
      const Bytes all = input_of(root);
      const uint8_t* own = all.data() + bytes() * (std::ranges::find(ranks, member) - ranks.begin());
      return {own, own + bytes()};
    }
    Bytes all;
    for (const fi_addr_t each : kind == FI_ALLGATHER ? ranks : Ranks{root}) {
      const Bytes part = input_of(each);
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }
  [[nodiscard]] Bytes reduction() const {
    Bytes so_far = input_of(ranks.front());
    for (const fi_addr_t each : std::span(ranks).subspan(1)) {
      const Bytes operands = input_of(each);
      Bytes next;
      for (size_t at = 0; at != bytes(); at += type.size)
        type.append(next, type.apply(op, type.load(&so_far[at]), type.load(&operands[at]), {}));
      so_far = next;
    }
    return so_far;
  }

  size_t group;
  Ranks ranks;
  fi_collective_op kind;
  AtomicType type;
  fi_op op;
  fi_addr_t root;
  size_t count;
  uint64_t seed;
};

// The same in every process.
struct Programme {
  static constexpr size_t kRounds = 4;
  static constexpr size_t kCallsInRound = 10;

  explicit Programme(uint64_t seed) : dice(seed), members(dice.between(3, 6)), victim(dice.below(members)) {
    for (size_t i = 0; i != 3; ++i) {
      Ranks& ranks = groups.emplace_back(members);
      std::iota(ranks.begin(), ranks.end(), 0);
      for (size_t at = 1; at != members; ++at) std::swap(ranks[at], ranks[dice.below(at + 1)]);
      if (i != 0) ranks.resize(dice.between(1, members));
    }
    std::vector<AtomicType> types = atomic_types();
    std::erase_if(types, [](const AtomicType& type) { return !type.is_integer(); });
    for (size_t i = 0; i != kRounds * kCallsInRound; ++i) {
      constexpr std::array kKinds{FI_BARRIER, FI_BROADCAST, FI_ALLREDUCE, FI_ALLGATHER, FI_SCATTER};
      const size_t group = dice.below(groups.size());
      const fi_collective_op kind = kKinds[i % kKinds.size()];
      const AtomicType type = types[dice.below(types.size())];
      // The model of a reduction is slow.
      const size_t most = kind == FI_ALLREDUCE ? 5000 : scaled(kMiB, 160 * kKiB) / type.size;
      calls.push_back(
          {group, groups[group], kind, type,
           dice.pick({FI_MIN, FI_MAX, FI_SUM, FI_PROD, FI_LOR, FI_LAND, FI_BOR, FI_BAND, FI_LXOR, FI_BXOR}),
           groups[group][dice.below(groups[group].size())], kind == FI_BARRIER ? 0 : dice.size(0, most),
           dice.below(1 << 30)});
    }
  }

  Dice dice;
  size_t members;
  size_t victim;  // It is killed in the last round.
  std::vector<Ranks> groups;
  std::vector<Drawn> calls;
};

struct Posted {
  const Drawn& call;
  Bytes input;
  Bytes due;
  Bytes result;
};

bool includes(const Ranks& ranks, fi_addr_t member) { return std::ranges::count(ranks, member) != 0; }

ssize_t post_drawn(fid_ep* ep, fi_addr_t group, Posted& posted) {
  const Drawn& call = posted.call;
  const uint8_t* in = posted.input.data();
  uint8_t* out = posted.result.data();
  switch (call.kind) {
    case FI_BARRIER:
      return fi_barrier(ep, group, &posted);
    case FI_BROADCAST:
      return fi_broadcast(ep, out, call.count, nullptr, group, call.root, call.type.id, 0, &posted);
    case FI_ALLREDUCE:
      return fi_allreduce(ep, in, call.count, nullptr, out, nullptr, group, call.type.id, call.op, 0,
                          &posted);
    case FI_ALLGATHER:
      return fi_allgather(ep, in, call.count, nullptr, out, nullptr, group, call.type.id, 0, &posted);
    default:
      return fi_scatter(ep, in, call.count, nullptr, out, nullptr, group, call.root, call.type.id, 0,
                        &posted);
  }
}

// Each call ends once, in its group's order, with the model's result or an error that the death explains.
void judge_round(const Programme& programme, Member& member, size_t posts, bool with_death) {
  std::vector<const Drawn*> last(programme.groups.size());
  std::vector<bool> broken(programme.groups.size());
  for (; posts != 0; --posts) {
    const Completion entry = member.node.wait_tx();
    const Posted& posted = *static_cast<const Posted*>(entry.op_context);
    const Drawn& call = posted.call;
    SCOPED_TRACE(testing::Message() << "call " << &call - programme.calls.data() << " at " << member.rank);
    const Drawn* before = std::exchange(last[call.group], &call);
    EXPECT_TRUE(before == nullptr || before < &call);
    if (entry.err == 0) {
      EXPECT_FALSE(broken[call.group]);
      EXPECT_TRUE(same_bytes(posted.result.data(), posted.due.data(), posted.due.size()));
    } else {
      EXPECT_TRUE(with_death && includes(call.ranks, programme.victim)) << entry.text;
      broken[call.group] = true;
    }
  }
}

void play_programme(const Programme& programme, Member& member, Channel& parent) {
  std::vector<fi_addr_t> groups;
  groups.reserve(programme.groups.size());
  for (const Ranks& ranks : programme.groups)
    groups.push_back(includes(ranks, member.rank) ? member.join(ranks) : 0);
  Dice own(member.rank);
  for (size_t round = 0; round != Programme::kRounds; ++round) {
    std::deque<Posted> posts;
    for (const Drawn& call :
         std::span(programme.calls).subspan(round * Programme::kCallsInRound, Programme::kCallsInRound)) {
      if (!includes(call.ranks, member.rank)) continue;
      Posted& posted =
          posts.emplace_back(Posted{call, call.input_of(member.rank), call.result_of(member.rank), {}});
      posted.result = call.kind == FI_BROADCAST ? posted.input : Bytes(posted.due.size());
    }
    parent.notify();
    parent.await();
    for (Posted& posted : posts) {
      check(post_drawn(member.node.ep, groups[posted.call.group], posted));
      if (own.one_in(2)) progress();
    }
    parent.notify();
    judge_round(programme, member, posts.size(), round + 1 == Programme::kRounds);
  }
  parent.await();
}

TEST(Model, Collectives) {
  const uint64_t first = number_in("RDMO_TEST_SEED").value_or(1400);
  for (uint64_t i = 0; i != number_in("RDMO_TEST_SEEDS").value_or(1) && !HasFailure(); ++i) {
    SCOPED_TRACE(begin_seed(first + i));
    Programme programme(first + i);
    Crew crew(programme.members,
              [&](Member& member, Channel& parent) { play_programme(programme, member, parent); });
    for (size_t round = 1; round <= Programme::kRounds; ++round) {
      // One member is stopped at some point of its calls, until the others have made theirs.
      const size_t slow = round == Programme::kRounds ? programme.victim : programme.dice.below(crew.size());
      crew.await();
      crew.notify();
      crew[programme.dice.below(crew.size())].sleep_until_ready();
      crew[slow].stop();
      crew.await(slow);
      if (round == Programme::kRounds) break;
      crew[slow].resume();
      crew[slow].await();
    }
    crew[programme.victim].kill();
    crew.notify(programme.victim);
  }
}

}  // namespace
}  // namespace rdmo::test::collectives
