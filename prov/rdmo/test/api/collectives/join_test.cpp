// SPDX-License-Identifier: BSD-2-Clause
// The capability, address sets, and the ways to wait for a join.
#include <poll.h>

#include <thread>

#include "collectives/crew.hpp"

namespace rdmo::test::collectives {
namespace {

int ask_for(uint64_t caps, uint64_t* offered = nullptr) {
  fi_info* found = nullptr;
  const int result =
      fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, make_hints({.caps = caps}).get(), &found);
  const Info info(found);
  if (offered != nullptr) *offered = info->caps | info->tx_attr->caps | info->rx_attr->caps;
  return result;
}

// Each member has made the same set. Returns its order, as an allgather among them shows it.
Ranks order_of(Circle& circle, const Ranks& inside, const std::function<fid_av_set*(Member&)>& make) {
  std::vector<Owned<fid_mc>> groups;
  for (const fi_addr_t rank : inside) {
    fid_mc* group = nullptr;
    check(fi_join_collective(circle[rank].node.ep, FI_ADDR_NOTAVAIL, make(circle[rank]), 0, &group,
                             &circle[rank]));
    groups.emplace_back(group);
  }
  std::vector<Ranks> orders(inside.size(), Ranks(inside.size()));
  for (size_t i = 0; i != inside.size(); ++i) {
    Member& member = circle[inside[i]];
    EXPECT_EQ(member.wait_join().err, 0);
    check(fi_allgather(member.node.ep, &member.rank, 1, nullptr, orders[i].data(), nullptr,
                       fi_mc_addr(groups[i].get()), FI_UINT64, 0, nullptr));
  }
  for (const fi_addr_t rank : inside) circle[rank].node.tx_ok();
  return orders.front();
}

TEST_IF(on_link("shm"), Groups, AreOfferedOnlyToHintsThatAsk) {
  uint64_t offered = 0;
  for (const uint64_t caps : std::initializer_list<uint64_t>{0, FI_MSG}) {
    ASSERT_EQ(ask_for(caps, &offered), 0);
    EXPECT_EQ(offered & FI_COLLECTIVE, 0U);
  }
  ASSERT_EQ(ask_for(FI_COLLECTIVE, &offered), 0);
  EXPECT_EQ(offered & (FI_COLLECTIVE | FI_MSG | FI_RMA), FI_COLLECTIVE);
  EXPECT_EQ(ask_for(FI_MSG | FI_COLLECTIVE | FI_HMEM), -FI_ENODATA);

  // An event queue may be read by any thread, so such an endpoint needs a domain that takes locks.
  const Node serial({.hints = [](fi_info& hints) { hints.domain_attr->threading = FI_THREAD_DOMAIN; }});
  serial.info->caps |= FI_COLLECTIVE;
  fid_ep* ep = nullptr;
  EXPECT_EQ(fi_endpoint(serial.domain, serial.info.get(), &ep, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_barrier(serial.ep, 0, nullptr), -FI_EOPNOTSUPP);
}

TEST_IF(on_link("shm"), Groups, TakeTheirOrderFromTheSet) {
  Circle circle(5);
  const auto combined = [](auto combine, const Ranks& one, const Ranks& other) {
    return [=](Member& member) {
      fid_av_set* set = member.make_set(one);
      check(combine(set, member.make_set(other)));
      return set;
    };
  };
  EXPECT_EQ(order_of(circle, {0, 1, 3, 4}, combined(fi_av_set_union, {3, 1}, {4, 1, 0})),
            (Ranks{3, 1, 4, 0}));
  EXPECT_EQ(order_of(circle, {0, 3, 4}, combined(fi_av_set_intersect, {4, 1, 0, 3}, {0, 2, 3, 4})),
            (Ranks{4, 0, 3}));
  EXPECT_EQ(order_of(circle, {1, 2, 3}, combined(fi_av_set_diff, {4, 3, 0, 1, 2}, {0, 4})), (Ranks{3, 1, 2}));
  const auto edited = [](Member& member) {
    fid_av_set* set = member.make_set({}, FI_UNIVERSE);
    check(fi_av_set_remove(set, 1));
    check(fi_av_set_remove(set, 3));
    check(fi_av_set_insert(set, 1));
    check(fi_av_set_union(set, set));
    return set;
  };
  EXPECT_EQ(order_of(circle, {0, 1, 2, 4}, edited), (Ranks{0, 2, 4, 1}));

  std::vector<Owned<fid_av_set>> ranges;
  const auto range_with_a_hole = [&](Member& member) {
    fi_addr_t hole = 2;
    check(fi_av_remove(member.node.av, &hole, 1, 0));
    fi_av_set_attr attr{.count = 2,
                        .start_addr = 0,
                        .end_addr = uint64_t{1} << 62,
                        .stride = 2,
                        .comm_key_size = 0,
                        .comm_key = nullptr,
                        .flags = 0};
    fid_av_set* set = nullptr;
    check(fi_av_set(member.node.av, &attr, &set, nullptr));
    return ranges.emplace_back(set).get();
  };
  EXPECT_EQ(order_of(circle, {0, 4}, range_with_a_hole), (Ranks{0, 4}));
}

TEST_IF(on_link("shm"), Groups, RefuseBadSets) {
  Circle circle(3);
  Member& member = circle[0];
  const auto open = [&](const fi_av_set_attr& given, fid_av* av = nullptr) {
    fi_av_set_attr attr = given;
    fid_av_set* set = nullptr;
    return fi_av_set(av != nullptr ? av : member.node.av, &attr, &set, nullptr);
  };
  constexpr fi_addr_t kNone = FI_ADDR_NOTAVAIL;
  uint8_t key = 0;
  EXPECT_EQ(open({0, 0, 2, 0, 0, nullptr, 0}), -FI_EINVAL) << "no stride";
  EXPECT_EQ(open({0, 2, 1, 1, 0, nullptr, 0}), -FI_EINVAL) << "backwards";
  EXPECT_EQ(open({0, 0, kNone, 1, 0, nullptr, 0}), -FI_EINVAL) << "half a range";
  EXPECT_EQ(open({2, 0, 2, 1, 0, nullptr, 0}), -FI_EINVAL) << "beyond its count";
  EXPECT_EQ(open({0, kNone, kNone, 0, 1, &key, 0}), -FI_ENOSYS);
  EXPECT_EQ(open({0, kNone, kNone, 0, 0, nullptr, FI_ALLTOALL_SET}), -FI_ENOSYS);
  EXPECT_EQ(open({0, kNone, kNone, 0, 0, nullptr, FI_SEND}), -FI_EBADFLAGS);
  const Node map({.av_type = FI_AV_MAP});
  EXPECT_EQ(open({0, 0, 0, 1, 0, nullptr, 0}, map.av), -FI_EINVAL);

  fid_av_set* set = member.make_set({0, 1});
  EXPECT_EQ(fi_av_set_insert(set, 1), -FI_EINVAL);
  EXPECT_EQ(fi_av_set_insert(set, 3), -FI_EINVAL);
  EXPECT_EQ(fi_av_set_insert(set, kNone), -FI_EINVAL);
  EXPECT_EQ(fi_av_set_remove(set, 2), -FI_EINVAL);
  EXPECT_EQ(fi_av_set_union(set, circle[1].make_set({2})), -FI_EINVAL);
  EXPECT_EQ(fi_av_set_diff(set, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_av_set_addr(set, nullptr), -FI_EINVAL);
}

TEST_IF(on_link("shm"), Groups, RefuseBadJoins) {
  Circle circle(3);
  Member& member = circle[0];
  fid_mc* group = nullptr;
  const auto join = [&](fid_av_set* set, fi_addr_t parent = FI_ADDR_NOTAVAIL, uint64_t flags = 0) {
    return fi_join_collective(member.node.ep, parent, set, flags, &group, nullptr);
  };
  fid_av_set* pair = member.make_set({0, 1});
  fi_addr_t smaller = 0;
  check(fi_av_set_addr(member.make_set({0}), &smaller));
  EXPECT_EQ(join(nullptr), -FI_EINVAL);
  EXPECT_EQ(join(circle[1].make_set({0, 1})), -FI_EINVAL) << "of another vector";
  EXPECT_EQ(join(member.make_set({})), -FI_EINVAL);
  EXPECT_EQ(join(member.make_set({1, 2})), -FI_EINVAL) << "without the caller";
  EXPECT_EQ(join(member.make_set({0, 1, member.node.insert(circle[1].node.address())})), -FI_EINVAL);
  EXPECT_EQ(join(pair, 12345), -FI_EINVAL);
  EXPECT_EQ(join(pair, smaller), -FI_EINVAL);
  EXPECT_EQ(join(pair, FI_ADDR_NOTAVAIL, FI_FENCE), -FI_EBADFLAGS);

  const Node without_queue({.caps = kCaps});
  EXPECT_EQ(fi_join_collective(without_queue.ep, FI_ADDR_NOTAVAIL, pair, 0, &group, nullptr), -FI_ENOEQ);
  const Node not_enabled({.caps = kCaps, .enable = false});
  EXPECT_EQ(fi_join_collective(not_enabled.ep, FI_ADDR_NOTAVAIL, pair, 0, &group, nullptr), -FI_EOPBADSTATE);

  const fi_addr_t unfinished = fi_mc_addr(member.begin_join({0, 1}));
  EXPECT_EQ(fi_barrier(member.node.ep, unfinished, nullptr), -FI_EOPBADSTATE);
  EXPECT_EQ(fi_close(&member.node.ep->fid), -FI_EBUSY);
  member.begin_join({0});
  member.leave_all();
  EXPECT_EQ(fi_barrier(member.node.ep, unfinished, nullptr), -FI_EINVAL);
  fi_eq_entry entry{};
  EXPECT_EQ(fi_eq_read(member.eq, nullptr, &entry, sizeof entry, 0), -FI_EAGAIN) << "a closed group's event";
}

TEST_IF(on_link("shm"), Groups, MayBeJoinedByAllOfAParent) {
  Circle circle(3);
  const std::vector<fi_addr_t> world = circle.join();
  std::vector<fi_addr_t> part;
  for (Member& member : circle) part.push_back(fi_mc_addr(member.begin_join({2, 0}, 0, world[member.rank])));
  for (Member& member : circle) EXPECT_EQ(member.wait_join().err, 0);
  EXPECT_EQ(fi_barrier(circle[1].node.ep, part[1], nullptr), -FI_EINVAL);
  check(fi_barrier(circle[0].node.ep, part[0], nullptr));
  circle[2].barrier(part[2]);
  circle[0].node.tx_ok();
}

// Each rank waits in a way of its own, and nothing else drives its endpoint.
TEST(Groups, AreJoinedWhicheverQueueIsWaitedOn) {
  const auto body = [](Member& member, Channel& parent) {
    member.node.paused = true;
    fi_eq_entry entry{};
    const auto read = [&] { return fi_eq_read(member.eq, nullptr, &entry, sizeof entry, 0) > 0; };
    if (member.rank == 4) parent.await();
    fid_mc* group = member.begin_join(member.everyone);
    parent.notify();
    note_wait();
    if (member.rank == 0) {
      check(fi_eq_sread(member.eq, nullptr, &entry, sizeof entry, -1, 0));
    } else if (member.rank == 1) {
      pollfd watched{-1, POLLIN, 0};
      check(fi_control(&member.eq->fid, FI_GETWAIT, &watched.fd));
      for (fid* queue = &member.eq->fid; !read();) {
        if (fi_trywait(member.node.fabric, &queue, 1) == 0) poll(&watched, 1, -1);
      }
    } else if (member.rank == 2) {
      wait_until([&] {
        return !poll_cq(member.node.rx_cq) && fi_barrier(member.node.ep, fi_mc_addr(group), nullptr) == 0;
      });
      EXPECT_TRUE(read());
    } else {
      wait_until(read);
    }
    EXPECT_EQ(entry.fid, &group->fid);
    if (member.rank != 2) check(fi_barrier(member.node.ep, fi_mc_addr(group), nullptr));
    fi_cq_tagged_entry done{};
    note_wait();
    EXPECT_EQ(fi_cq_sread(member.node.tx_cq, &done, 1, nullptr, -1), 1);
    EXPECT_EQ(done.flags, FI_COLLECTIVE);
  };
  Crew crew(5, body, {.caps = kCaps, .wait = FI_WAIT_FD});
  crew.await(4);
  crew[4].notify();
}

TEST(ThreadsGroups, AnEventQueueHasAThreadOfItsOwn) {
  constexpr int kJoins = 20;
  const auto body = [](Member& member, Channel& /*parent*/) {
    std::atomic<int> joined = 0;
    const std::jthread reader([&] {
      fi_eq_entry entry{};
      while (joined != kJoins && fi_eq_sread(member.eq, nullptr, &entry, sizeof entry, 30'000, 0) > 0)
        ++joined;
    });
    for (int i = 1; i <= kJoins; ++i) {
      const fi_addr_t group = fi_mc_addr(member.begin_join(member.everyone));
      wait_until([&] { return joined == i; });
      member.barrier(group);
      member.leave_all();
    }
  };
  const auto serial = [](fi_info& hints) { hints.domain_attr->threading = FI_THREAD_DOMAIN; };
  const Crew crew(2, body, {.caps = kCaps, .hints = serial, .wait = FI_WAIT_UNSPEC});
}

}  // namespace
}  // namespace rdmo::test::collectives
