// SPDX-License-Identifier: BSD-2-Clause
// The collectives' arguments, types and flags, and how they keep apart from the program's own traffic.
#include <sys/mman.h>

#include <cfenv>

#include "collectives/crew.hpp"
#include "one_sided/atomic_model.hpp"

namespace rdmo::test::collectives {
namespace {

constexpr std::array kReductions{FI_MIN,  FI_MAX, FI_SUM,  FI_PROD, FI_LOR,
                                 FI_LAND, FI_BOR, FI_BAND, FI_LXOR, FI_BXOR};

int query(const Node& node, fi_collective_op collective, fi_datatype datatype, fi_op op,
          fi_collective_attr* answer = nullptr) {
  fi_collective_attr attr{.op = op, .datatype = datatype, .datatype_attr = {}, .max_members = 0, .mode = 0};
  const int result = fi_query_collective(node.domain, collective, &attr, 0);
  if (answer != nullptr) *answer = attr;
  return result;
}

// Every pair of the type's samples meets in some element.
void check_reduction(Circle& circle, const std::vector<fi_addr_t>& groups, const AtomicType& type, fi_op op) {
  SCOPED_TRACE(testing::Message() << "datatype " << type.id << ", op " << op);
  std::array<Bytes, 2> inputs;
  std::vector<AtomicValue> due;
  for (const AtomicValue& one : type.samples()) {
    for (const AtomicValue& other : type.samples()) {
      type.append(inputs[0], one);
      type.append(inputs[1], other);
      due.push_back(type.apply(op, one, other, {}));
    }
  }
  for (Member& member : circle) {
    uint8_t* data = inputs[member.rank].data();
    ASSERT_EQ(fi_allreduce(member.node.ep, data, due.size(), nullptr, data, nullptr, groups[member.rank],
                           type.id, op, 0, nullptr),
              0);
  }
  for (Member& member : circle) member.node.tx_ok();
  EXPECT_EQ(inputs[0], inputs[1]);
  for (size_t i = 0; i != due.size(); ++i) ASSERT_TRUE(type.load(&inputs[0][i * type.size]) == due[i]) << i;
}

TEST_IF(on_link("shm"), Collectives, ReduceEveryTypeInPlaceAsTheQuerySays) {
  Circle circle(2);
  const std::vector<fi_addr_t> groups = circle.join();
  for (const AtomicType& type : atomic_types()) {
    for (const fi_op op : kReductions) {
      fi_collective_attr attr{};
      ASSERT_EQ(query(circle[0].node, FI_ALLREDUCE, type.id, op, &attr), type.has(op) ? 0 : -FI_EOPNOTSUPP);
      if (!type.has(op)) continue;
      EXPECT_EQ(attr.datatype_attr.size, type.size);
      check_reduction(circle, groups, type, op);
    }
  }
}

TEST_IF(on_link("shm"), Collectives, GiveAllTheSameBitsThoughMembersRoundDifferently) {
  constexpr size_t kMembers = 5;
  constexpr size_t kCount = 64;
  const auto term = [](size_t rank, size_t i) { return 1.0 / static_cast<double>(3 + 7 * rank + i); };
  Crew crew(kMembers, [&](Member& member, Channel& parent) {
    std::array<double, kCount> values{};
    for (size_t i = 0; i != kCount; ++i) values[i] = term(member.rank, i);
    std::fesetround(member.rank % 2 == 0 ? FE_UPWARD : FE_DOWNWARD);
    check(fi_allreduce(member.node.ep, values.data(), kCount, nullptr, values.data(), nullptr,
                       member.join(member.everyone), FI_DOUBLE, FI_SUM, 0, nullptr));
    member.node.tx_ok();
    parent.send(values);
  });
  const auto first = crew[0].receive<std::array<double, kCount>>();
  for (size_t rank = 1; rank != kMembers; ++rank)
    EXPECT_EQ((crew[rank].receive<std::array<double, kCount>>()), first);
  for (size_t i = 0; i != kCount; ++i)
    EXPECT_NEAR(first[i], term(0, i) + term(1, i) + term(2, i) + term(3, i) + term(4, i), 1e-14);
}

TEST_IF(on_link("shm"), Collectives, RefuseBadArguments) {
  Circle circle(2);
  for (Member& member : circle) member.begin_join(member.everyone);
  Member& member = circle[0];
  fid_ep* ep = member.node.ep;
  for (Member& each : circle) each.wait_join();
  const fi_addr_t group = member.join({0});
  std::array<uint64_t, 64> words{};
  void* data = words.data();
  const auto allreduce = [&](fi_datatype type, fi_op op, size_t count = 1, uint64_t flags = 0) {
    return fi_allreduce(ep, data, count, nullptr, data, nullptr, group, type, op, flags, nullptr);
  };
  EXPECT_EQ(allreduce(FI_VOID, FI_SUM), -FI_EOPNOTSUPP);
  EXPECT_EQ(allreduce(FI_DOUBLE, FI_BXOR), -FI_EOPNOTSUPP);
  EXPECT_EQ(allreduce(FI_UINT64, FI_ATOMIC_WRITE), -FI_EOPNOTSUPP);
  EXPECT_EQ(allreduce(FI_UINT64, FI_NOOP), -FI_EOPNOTSUPP);
  EXPECT_EQ(allreduce(FI_UINT64, FI_SUM, SIZE_MAX / 8 + 2), -FI_EMSGSIZE);
  EXPECT_EQ(allreduce(FI_UINT64, FI_SUM, words.size(), FI_INJECT), -FI_EMSGSIZE);
  EXPECT_EQ(allreduce(FI_UINT64, FI_SUM, 1, FI_REMOTE_CQ_DATA), -FI_EBADFLAGS);
  EXPECT_EQ(fi_allgather(ep, nullptr, 1, nullptr, data, nullptr, group, FI_UINT8, 0, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_allgather(ep, data, 1, nullptr, nullptr, nullptr, group, FI_UINT8, 0, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_scatter(ep, nullptr, 1, nullptr, data, nullptr, group, 0, FI_UINT8, 0, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_broadcast(ep, data, 1, nullptr, group, 1, FI_UINT8, 0, nullptr), -FI_EINVAL)
      << "a root outside";
  EXPECT_EQ(fi_barrier(ep, 0, nullptr), -FI_EINVAL) << "a peer's address";
  EXPECT_EQ(fi_barrier(circle[1].node.ep, group, nullptr), -FI_EINVAL) << "another endpoint's group";
  EXPECT_EQ(fi_alltoall(ep, data, 1, nullptr, data, nullptr, group, FI_UINT8, 0, nullptr), -FI_ENOSYS);
  const fi_addr_t only_barriers = fi_mc_addr(member.begin_join({0}, FI_BARRIER_SET));
  EXPECT_EQ(fi_broadcast(ep, data, 1, nullptr, only_barriers, 0, FI_UINT8, 0, nullptr), -FI_EOPNOTSUPP);
  EXPECT_FALSE(poll_cq(member.node.tx_cq));
  member.barrier(only_barriers);

  fi_collective_attr attr{};
  EXPECT_EQ(query(member.node, FI_BARRIER, FI_VOID, FI_NOOP, &attr), 0);
  EXPECT_GE(attr.max_members, 1000U);
  EXPECT_EQ(query(member.node, FI_BROADCAST, FI_VOID, FI_NOOP), -FI_EOPNOTSUPP);
  EXPECT_EQ(query(member.node, FI_GATHER, FI_UINT8, FI_NOOP), -FI_ENOSYS);
  attr.mode = 1;
  EXPECT_EQ(fi_query_collective(member.node.domain, FI_BARRIER, &attr, 0), -FI_EINVAL);
}

TEST_IF(on_link("shm"), Collectives, QueueUpToALimitAndHonourTheirFlags) {
  Circle circle(2, {.caps = kCaps, .selective = true, .stats = true});
  const std::vector<fi_addr_t> groups = circle.join();
  const size_t limit = circle[0].node.info->tx_attr->size;
  std::array<std::vector<uint64_t>, 2> sums{std::vector<uint64_t>(limit), std::vector<uint64_t>(limit)};
  for (Member& member : circle) {
    for (uint64_t i = 0, value = 0; i != limit; value = ++i) {
      ASSERT_EQ(fi_allreduce(member.node.ep, &value, 1, nullptr, &sums[member.rank][i], nullptr,
                             groups[member.rank], FI_UINT64, FI_SUM,
                             FI_INJECT | (i + 1 == limit ? FI_COMPLETION : 0), &sums),
                0);
    }
    EXPECT_EQ(fi_barrier(member.node.ep, groups[member.rank], nullptr), -FI_EAGAIN);
  }
  for (Member& member : circle) {
    EXPECT_EQ(member.node.tx_ok().op_context, &sums);
    EXPECT_FALSE(poll_cq(member.node.tx_cq));
    for (size_t i = 0; i != limit; ++i) ASSERT_EQ(sums[member.rank][i], 2 * i);
    member.leave_all();
    EXPECT_EQ(member.node.close_for_stats().at("collective"), limit);
  }
}

TEST(Collectives, OnlyReadALargeBroadcastAtItsRoot) {
  const size_t bytes = scaled(8 * kMiB, 256 * kKiB) + 3;
  const Crew crew(5, [&](Member& member, Channel& /*parent*/) {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(data, MAP_FAILED);
    if (member.rank == 3) {
      fill_pattern(data, bytes, 1);
      ASSERT_EQ(mprotect(data, bytes, PROT_READ), 0);
    }
    check(fi_broadcast(member.node.ep, data, bytes, nullptr, member.join(member.everyone), 3, FI_UINT8, 0,
                       nullptr));
    member.node.tx_ok();
    EXPECT_TRUE(has_pattern(data, bytes, 1));
    // Without a close, so that nothing but the completion vouches for the last frames.
    if (!testing::Test::HasFailure()) _exit(EXIT_SUCCESS);
  });
}

TEST(Collectives, PassAFloodAndShowInNoReceiveOrCounter) {
  const ScopedSettings small(Settings{{"FI_RDMO_UNEXPECTED_LIMIT", "65536"}});
  Circle circle(2, {.caps = kCaps | FI_MSG, .counters = true});
  Node& sender = circle[0].node;
  Node& receiver = circle[1].node;
  Bytes caught(64 * kKiB);
  check(fi_recv(receiver.ep, caught.data(), caught.size(), nullptr, FI_ADDR_UNSPEC, nullptr));
  check(fi_trecv(sender.ep, caught.data(), caught.size(), nullptr, FI_ADDR_UNSPEC, 0, ~uint64_t{0}, nullptr));
  constexpr size_t kFlood = 1000;
  const Bytes message(400);
  for (size_t i = 0; i != kFlood; ++i)
    POST(fi_tsend(sender.ep, message.data(), message.size(), nullptr, 1, 0, nullptr));

  const std::vector<fi_addr_t> groups = circle.join();
  std::array<Bytes, 2> data{pattern(100 * kKiB, 1), Bytes(100 * kKiB)};
  for (Member& member : circle) {
    check(fi_broadcast(member.node.ep, data[member.rank].data(), data[0].size(), nullptr, groups[member.rank],
                       0, FI_UINT8, 0, &data));
  }
  EXPECT_EQ(receiver.tx_ok().op_context, &data);
  size_t sent = 0;
  while (sender.tx_ok().op_context != &data) ++sent;
  EXPECT_TRUE(data[0] == data[1]);
  EXPECT_LT(sent, kFlood) << "the flood has not used up the receiver's room";
  EXPECT_EQ(fi_cntr_read(receiver.tx_counter), 0U);
  for (Member& member : circle) {
    EXPECT_FALSE(poll_cq(member.node.rx_cq));
    EXPECT_EQ(fi_cntr_read(member.node.rx_counter), 0U);
  }
  for (size_t i = 0; i != kFlood; ++i) {
    POST(fi_trecv(receiver.ep, caught.data(), caught.size(), nullptr, FI_ADDR_UNSPEC, 0, ~uint64_t{0},
                  nullptr));
    ASSERT_EQ(receiver.rx_ok().len, message.size());
  }
  sender.tx_ok(kFlood - sent);
}

}  // namespace
}  // namespace rdmo::test::collectives
