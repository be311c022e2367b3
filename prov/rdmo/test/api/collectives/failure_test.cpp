// SPDX-License-Identifier: BSD-2-Clause
// Members that die, stop, leave or disagree.
#include "collectives/crew.hpp"

namespace rdmo::test::collectives {
namespace {

// Eight is the least size of a group with members that never talk to each other.
constexpr size_t kCrowd = 8;
constexpr size_t kVictim = 5;

void expect_blames_victim(const std::string& text) {
  EXPECT_NE(text.find("fi_addr " + std::to_string(kVictim)), std::string::npos) << text;
}

TEST(GroupFailure, ADeathReachesAllWhoWaitAndTheRestCanJoinAgain) {
  Crew crew(kCrowd, [](Member& member, Channel& parent) {
    const fi_addr_t group = member.join(member.everyone);
    // Rank 0 is late, so that nobody may wait for its call.
    const bool calls = member.rank != kVictim && member.rank != 0;
    uint64_t sum = 1;
    const auto add_up = [&](fi_addr_t among) {
      check(fi_allreduce(member.node.ep, &sum, 1, nullptr, &sum, nullptr, among, FI_UINT64, FI_SUM, 0, &sum));
    };
    for (int i = 0; calls && i != 2; ++i) add_up(group);
    parent.notify();
    for (int i = 0; calls && i != 2; ++i) {
      const Completion entry = member.node.wait_tx();
      EXPECT_EQ(entry.err, FI_ECONNRESET);
      EXPECT_EQ(entry.op_context, &sum);
      expect_blames_victim(entry.text);
    }
    if (member.rank != kVictim) parent.notify();
    parent.await();
    add_up(group);
    EXPECT_EQ(member.node.wait_tx().err, FI_ECONNRESET);

    std::erase(member.everyone, kVictim);
    sum = 1;
    add_up(member.join(member.everyone));
    member.node.tx_ok();
    EXPECT_EQ(sum, kCrowd - 1);
  });
  crew.await();
  crew[kVictim].kill();
  crew.await(kVictim);
  crew.notify(kVictim);
}

TEST(GroupFailure, AMemberThatDiedBeforeAnyContactFailsEveryJoin) {
  Crew crew(kCrowd, [](Member& member, Channel& parent) {
    parent.notify();
    parent.await();
    member.begin_join(member.everyone);
    const JoinEnd end = member.wait_join();
    EXPECT_EQ(end.err, FI_ECONNREFUSED);
    expect_blames_victim(end.text);
    parent.notify();
    parent.await();
  });
  crew.await();
  crew[kVictim].kill();
  crew.notify(kVictim);
  crew.await(kVictim);
  crew.notify(kVictim);
}

TEST(GroupFailure, AStoppedMemberOnlyDelaysItsOwnGroups) {
  Crew crew(3, [](Member& member, Channel& parent) {
    const fi_addr_t all = member.join(member.everyone);
    const fi_addr_t pair = member.rank != 2 ? member.join({0, 1}) : 0;
    parent.notify();
    parent.await();
    Bytes data = member.rank == 0 ? pattern(kMiB, 1) : Bytes(kMiB);
    check(fi_broadcast(member.node.ep, data.data(), data.size(), nullptr, all, 0, FI_UINT8, 0, &data));
    if (member.rank != 2) {
      for (int i = 0; i != 10; ++i) {
        check(fi_barrier(member.node.ep, pair, nullptr));
        EXPECT_EQ(member.node.tx_ok().op_context, nullptr);
      }
      parent.notify();
    }
    EXPECT_EQ(member.node.tx_ok().op_context, &data);
    EXPECT_TRUE(has_pattern(data.data(), data.size(), 1));
  });
  crew.await();
  crew[2].stop();
  crew.notify(2);
  crew.await(2);
  crew[2].resume();
  crew[2].notify();
}

TEST(GroupFailure, EveryMemberHearsOfADisagreement) {
  const Crew crew(4, [](Member& member, Channel& /*parent*/) {
    std::vector<uint32_t> words(20'000);
    void* data = words.data();
    fid_ep* ep = member.node.ep;
    const bool odd = member.rank == 2;
    const auto reduce = [&](fi_addr_t group, size_t count, fi_datatype type, fi_op op) {
      return fi_allreduce(ep, data, count, nullptr, data, nullptr, group, type, op, 0, nullptr);
    };
    const std::map<std::string, std::function<ssize_t(fi_addr_t)>> calls{
        {"count", [&](fi_addr_t group) { return reduce(group, odd ? words.size() : 1, FI_UINT32, FI_SUM); }},
        {"type", [&](fi_addr_t group) { return reduce(group, 1, odd ? FI_FLOAT : FI_UINT32, FI_SUM); }},
        {"op", [&](fi_addr_t group) { return reduce(group, 1, FI_UINT32, odd ? FI_MAX : FI_SUM); }},
        {"kind",
         [&](fi_addr_t group) {
           return odd ? fi_barrier(ep, group, nullptr) : reduce(group, 0, FI_INT8, FI_MIN);
         }},
        {"root", [&](fi_addr_t group) {
           return fi_broadcast(ep, data, 1, nullptr, group, odd ? 1 : 0, FI_UINT32, 0, nullptr);
         }}};
    for (const auto& [about, call] : calls) {
      check(call(member.join(member.everyone)));
      const Completion entry = member.node.wait_tx();
      EXPECT_EQ(entry.err, FI_EINVAL) << about;
      EXPECT_NE(entry.text.find("disagree"), std::string::npos) << entry.text;
      EXPECT_NE(entry.text.find("fi_addr "), std::string::npos) << "no member is named: " << entry.text;
    }
    member.begin_join(odd ? Ranks{3, 1, 2, 0} : member.everyone);
    EXPECT_EQ(member.wait_join().err, FI_EINVAL);
    member.barrier(member.join(member.everyone));
  });
}

TEST(GroupFailure, ClosingAGroupCancelsItsCallsAndFailsTheOthers) {
  Circle circle(3);
  const std::vector<fi_addr_t> groups = circle.join();
  for (const size_t rank : {0, 1}) check(fi_barrier(circle[rank].node.ep, groups[rank], nullptr));
  circle[0].leave_all();
  EXPECT_EQ(circle[0].node.wait_tx().err, FI_ECANCELED);
  const Completion entry = circle[1].node.wait_tx();
  EXPECT_EQ(entry.err, FI_ECONNRESET);
  EXPECT_NE(entry.text.find("closed the group"), std::string::npos) << entry.text;
}

TEST(GroupFailure, RemovingANeighboursAddressBreaksTheGroup) {
  Circle circle(3);
  const std::vector<fi_addr_t> groups = circle.join();
  for (const size_t rank : {0, 1}) check(fi_barrier(circle[rank].node.ep, groups[rank], nullptr));
  check(fi_av_remove(circle[0].node.av, &circle[2].rank, 1, 0));
  EXPECT_EQ(circle[0].node.wait_tx().err, FI_ECANCELED);
  EXPECT_NE(circle[1].node.wait_tx().err, 0);
}

// The connection is ending by agreement meanwhile, and the other member has read more or less of that.
TEST(Groups, MayBeJoinedRightAfterAnAddressWasRemovedAndInsertedAgain) {
  Circle circle(2);
  circle.join();
  for (int rounds_ahead = 0; rounds_ahead < 4; ++rounds_ahead) {
    for (Member& member : circle) member.leave_all();
    progress_for(std::chrono::milliseconds(5));
    check(fi_av_remove(circle[0].node.av, &circle[0].everyone[1], 1, 0));
    circle[0].everyone[1] = circle[0].node.insert(circle[1].node.address());
    fid_mc* early = rounds_ahead % 2 != 0 ? circle[0].begin_join(circle[0].everyone) : nullptr;
    for (int i = 0; i < rounds_ahead; ++i) (void)poll_cq(circle[1].node.tx_cq);
    circle[1].begin_join(circle[1].everyone);
    if (early == nullptr) circle[0].begin_join(circle[0].everyone);
    for (Member& member : circle) {
      const JoinEnd end = member.wait_join();
      ASSERT_EQ(end.err, 0) << rounds_ahead << ": " << end.text;
    }
  }
}

TEST(GroupFailure, AnEndpointWithoutTheCapabilityDeclines) {
  Member member;
  const Node other;
  member.begin_join({member.node.insert(member.node.address()), member.node.insert(other.address())});
  EXPECT_EQ(member.wait_join().err, FI_EOPNOTSUPP);
}

}  // namespace
}  // namespace rdmo::test::collectives
