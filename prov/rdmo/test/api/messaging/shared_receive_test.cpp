// SPDX-License-Identifier: BSD-2-Clause
// Shared receive contexts: several endpoints that match against one queue.
#include <atomic>
#include <set>
#include <thread>

#include "messaging/sharing.hpp"

namespace rdmo::test::messaging {
namespace {

TEST(SharedReceive, TakesMessagesOfEveryEndpointAndSize) {
  for (const fi_threading threading : {FI_THREAD_SAFE, FI_THREAD_DOMAIN}) {
    SharingGroup group({.threading = threading});
    const fi_addr_t source = group.know(0);
    uint64_t seed = 0;
    for (const size_t size : kProtocolSizes) {
      for (const int way : {0, 1, 2, 3}) {
        const bool tagged = (way & 1) != 0;
        const bool unexpected = (way & 2) != 0;
        const fi_addr_t to = ++seed % SharingGroup::kEndpoints;
        Buffer out(size, seed);
        Buffer in(size + 1);
        const How how{.tag = seed, .flags = FI_REMOTE_CQ_DATA, .data = seed + 7};
        const auto receive = [&] {
          check((tagged ? try_trecv : try_recv)(group.srx.get(), in, {.tag = seed}));
        };
        if (!unexpected) receive();
        POST((tagged ? try_tsend : try_send)(group.senders[0]->ep, to, out, how));
        if (unexpected) {
          group.settle(0, to);
          receive();
        }
        const Completion entry = group.next();
        group.sent(0);
        EXPECT_EQ(entry.err, 0);
        EXPECT_EQ(entry.op_context, &in);
        EXPECT_EQ(entry.flags, FI_RECV | FI_REMOTE_CQ_DATA | (tagged ? FI_TAGGED : FI_MSG));
        EXPECT_EQ(std::tuple(entry.len, entry.data, entry.source), std::tuple(size, seed + 7, source));
        EXPECT_TRUE(in.holds(size, seed));
      }
    }
  }
}

TEST(SharedReceive, MatchesInOrderOfArrivalAndBySender) {
  SharingGroup group;
  Buffers out;
  // The senders are not known yet. Message i comes from sender i % 2, through endpoint i % 3.
  for (uint64_t i = 0; i < 24; ++i) {
    post_tsend(*group.senders[i % 2], i % 3, out.emplace_back(kTinyBytes, i), {.tag = i});
    group.settle(i % 2, i % 3);
  }
  const fi_addr_t odd = group.know(1);
  for (const auto& [source, first] : {std::pair{odd, 1U}, std::pair{FI_ADDR_UNSPEC, 0U}}) {
    for (uint64_t i = first; i < 24; i += 2) {
      Buffer in(kTinyBytes);
      check(fi_trecv(group.srx.get(), in.data(), in.size(), nullptr, source, 0, kAnyTag, &in));
      EXPECT_EQ(group.next().tag, i);
      EXPECT_TRUE(in.holds(kTinyBytes, i));
    }
  }
  Buffer directed(kTinyBytes - 1);
  check(try_trecv(group.srx.get(), directed, {.tag = 1, .source = odd}));
  post_tsend(*group.senders[0], 1, out[0], {.tag = 1});
  group.settle(0, 1);
  post_tsend(*group.senders[1], 2, out[1], {.tag = 1});
  const Completion entry = group.next();
  EXPECT_EQ(std::tuple(entry.err, entry.olen), std::tuple(FI_ETRUNC, size_t{1}));
  EXPECT_TRUE(directed.holds(kTinyBytes - 1, 1));
}

TEST(SharedReceive, PeeksClaimsDiscardsAndCancels) {
  SharingGroup group;
  fid_ep* srx = group.srx.get();
  const auto probe = [&](Buffer& buffer, uint64_t tag, uint64_t flags) {
    check(try_trecv(srx, buffer, {.tag = tag, .flags = flags}));
    Completion entry = group.next();
    EXPECT_EQ(entry.op_context, &buffer);
    return entry;
  };
  for (const size_t size : {kTinyBytes, kRendezvousBytes}) {
    Buffers out;
    for (uint64_t i = 0; i < 3; ++i) {
      post_tsend(*group.senders[0], i, out.emplace_back(size, i), {.tag = i});
      group.settle(0, i);
    }
    Buffer in(size);
    Buffer other(size);
    EXPECT_EQ(probe(in, 1, FI_PEEK).len, size);
    EXPECT_EQ(probe(in, 1, FI_PEEK | FI_CLAIM).len, size);
    EXPECT_EQ(probe(other, 1, FI_PEEK).err, FI_ENOMSG);
    EXPECT_EQ(probe(other, 0, FI_PEEK | FI_DISCARD).err, 0);
    EXPECT_EQ(probe(other, 0, FI_PEEK).err, FI_ENOMSG);
    EXPECT_EQ(probe(other, 2, FI_PEEK | FI_CLAIM).err, 0);
    EXPECT_EQ(probe(other, 2, FI_CLAIM | FI_DISCARD).err, 0);
    EXPECT_EQ(try_trecv(srx, other, {.flags = FI_CLAIM}), -FI_EINVAL);
    EXPECT_EQ(probe(in, 1, FI_CLAIM).len, size);
    EXPECT_TRUE(in.holds(size, 1));
    EXPECT_TRUE(other.untouched());
    group.sent(0, 3);
  }
  for (fid_ep* through : {srx, group.endpoints[2].get()}) {
    Buffer in(kTinyBytes);
    check(try_recv(srx, in));
    EXPECT_EQ(fi_cancel(&through->fid, &in), 0);
    const Completion entry = group.next();
    EXPECT_EQ(std::tuple(entry.err, entry.op_context), std::tuple(FI_ECANCELED, &in));
  }
}

TEST(SharedReceive, ReleasesAMultiReceiveBufferWithItsLastEntry) {
  SharingGroup group;
  constexpr size_t kLeast = 8;
  check(fi_setopt(&group.srx->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &kLeast, sizeof kLeast));
  for (const size_t size : {kTinyBytes, kRendezvousBytes}) {
    constexpr size_t kMessages = 6;
    Buffers out;
    Buffer in(kMessages * size + kLeast - 1);
    for (uint64_t i = 0; i < kMessages; ++i) {
      if (i == kMessages / 2) check(try_recv(group.srx.get(), in, {.flags = FI_MULTI_RECV}));
      post_send(*group.senders[0], i % 3, out.emplace_back(size, i), {.flags = FI_REMOTE_CQ_DATA, .data = i});
      if (i < kMessages / 2) group.settle(0, i % 3);
    }
    group.sent(0, kMessages);
    std::set<void*> places;
    for (size_t i = 0; i < kMessages; ++i) {
      const Completion entry = group.next();
      EXPECT_EQ((entry.flags & FI_MULTI_RECV) != 0, i == kMessages - 1);
      EXPECT_TRUE(has_pattern(entry.buf, size, entry.data));
      places.insert(entry.buf);
    }
    EXPECT_EQ(places.size(), kMessages);
  }
}

TEST(SharedReceive, FollowsTheEndpointsSelectiveCompletion) {
  SharingGroup group({.bind_flags = FI_SELECTIVE_COMPLETION});
  Buffer out(kTinyBytes, 5);
  Buffer silent(kTinyBytes);
  check(try_recv(group.srx.get(), silent));
  post_send(*group.senders[0], 1, out);
  group.settle(0, 1);
  EXPECT_TRUE(silent.holds(kTinyBytes, 5));
}

TEST(SharedReceive, GivesCreditBackAsReceivesDrainAFlood) {
  SharingGroup group({.settings = {{"FI_RDMO_UNEXPECTED_LIMIT", "262144"}, {"FI_LOG_LEVEL", "warn"}}});
  constexpr size_t kMessages = 600;
  Buffers out;
  for (uint64_t i = 0; i < kMessages; ++i)
    post_tsend(*group.senders[0], i % 2, out.emplace_back(kEagerBytes, i), {.tag = i % 2});
  size_t completed = 0;
  for (const auto until = std::chrono::steady_clock::now() + kChance;
       std::chrono::steady_clock::now() < until;) {
    group.drive();
    completed += poll_cq(group.senders[0]->tx_cq) ? 1 : 0;
  }
  EXPECT_LT(completed, kMessages / 2);
  for (uint64_t i = 0; i < kMessages; ++i) {
    Buffer in(kEagerBytes);
    check(try_trecv(group.srx.get(), in, {.tag = i % 2}));
    ASSERT_EQ(group.next().err, 0);
    ASSERT_TRUE(in.holds(kEagerBytes, i));
  }
  group.sent(0, kMessages - completed);
}

TEST(SharedReceive, AClosingEndpointTakesItsMessagesAndLeavesTheReceives) {
  SharingGroup group;
  fid_ep* srx = group.srx.get();
  Buffer small(kTinyBytes, 1);
  Buffer large(kRendezvousBytes, 2);
  for (const uint64_t tag : {1, 2}) post_tsend(*group.senders[0], 0, small, {.tag = tag});
  post_tsend(*group.senders[0], 0, large, {.tag = 3});
  group.settle(0, 0);
  Buffer claimed(kTinyBytes);
  check(try_trecv(srx, claimed, {.tag = 2, .flags = FI_PEEK | FI_CLAIM}));
  EXPECT_EQ(group.next().err, 0);
  Buffer waiting(kTinyBytes);
  check(try_trecv(srx, waiting, {.tag = 4}));
  // Without the sender's progress this one ends only where the receiver can read the data by itself.
  Buffer filling(kRendezvousBytes);
  check(try_trecv(srx, filling, {.tag = 3}));
  group.endpoints[0].reset();

  const Completion entry = group.next();
  EXPECT_EQ(entry.op_context, &filling);
  EXPECT_TRUE(entry.err == FI_ECANCELED || (entry.err == 0 && filling.holds(kRendezvousBytes, 2)));
  EXPECT_EQ(try_trecv(srx, claimed, {.flags = FI_CLAIM}), -FI_EINVAL);
  check(try_trecv(srx, claimed, {.ignore = kAnyTag, .flags = FI_PEEK}));
  EXPECT_EQ(group.next().err, FI_ENOMSG);
  post_tsend(*group.senders[1], 1, small, {.tag = 4});
  EXPECT_EQ(group.next().op_context, &waiting);
  EXPECT_TRUE(waiting.holds(kTinyBytes, 1));
}

TEST(SharedReceive, FailsDirectedReceivesOnceThePeerIsGone) {
  Peer dying([](Channel& parent) {
    Node node;
    parent.send(node.address());
    const std::array to{node.insert(parent.receive<Address>()), node.insert(parent.receive<Address>())};
    Buffer out(8, 1);
    for (const fi_addr_t each : to) post_tsend(node, each, out, {.flags = FI_TRANSMIT_COMPLETE});
    node.tx_ok(2);
    parent.barrier();
    post_tsend(node, to[1], out, {.tag = 1});
    node.tx_ok();
    parent.notify();
    parent.await();
  });
  SharingGroup group;
  const std::array sources{group.base.insert(dying.receive<Address>()), group.know(1)};
  Buffers in;
  for (const uint64_t tag : {1, 2})
    check(try_trecv(group.srx.get(), in.emplace_back(8), {.tag = tag, .source = sources[0]}));
  for (const size_t endpoint : {0, 2}) dying.send(name_of(group.endpoints[endpoint].get()));
  wait_until([&] { return group.drive(), dying.ready(); });
  dying.barrier();
  // The first endpoint may learn of the death before the last one has read this message.
  wait_until([&] {
    if (!on_link("shm")) group.drive();
    return dying.ready();
  });
  dying.kill();
  auto entries = collect(group.cq.get(), 2);
  EXPECT_EQ(entries[&in[0]].err, 0);
  EXPECT_NE(entries[&in[1]].err, 0);
  check(try_trecv(group.srx.get(), in[1], {.tag = 2, .source = sources[0]}));
  EXPECT_NE(group.next().err, 0);

  check(try_recv(group.srx.get(), in[1], {.source = sources[1]}));
  fi_addr_t removed = sources[1];
  check(fi_av_remove(group.base.av, &removed, 1, 0));
  EXPECT_EQ(group.next().err, FI_ECANCELED);
}

// One thread posts, another sleeps on the queue, a third registers memory, and this one sends.
TEST(ThreadsSharedReceive, ServesThreadsThatPostAndSleep) {
  for (const fi_progress progress : {FI_PROGRESS_MANUAL, FI_PROGRESS_AUTO}) {
    SharingGroup group({.progress = progress, .wait = FI_WAIT_UNSPEC});
    group.base.paused = true;
    constexpr size_t kMessages = 48;
    Buffers in;
    Buffers out;
    for (uint64_t i = 0; i < kMessages; ++i) {
      out.emplace_back(kProtocolSizes[i % 4], i);
      in.emplace_back(kProtocolSizes[i % 4]);
    }
    std::atomic<size_t> received = 0;
    std::jthread reader([&] {
      for (fi_cq_tagged_entry entry{}; received < kMessages; ++received)
        EXPECT_EQ(fi_cq_sread(group.cq.get(), &entry, 1, nullptr, 20'000), 1);
    });
    std::jthread poster([&] {
      for (uint64_t i = 0; i < kMessages; ++i) {
        EXPECT_EQ(try_trecv(group.srx.get(), in[i], {.tag = i}), 0);
        const Region region(group.base, 64);
        while (i % 8 == 7 && received <= i) std::this_thread::yield();
      }
    });
    for (uint64_t i = 0; i < kMessages; ++i) post_tsend(*group.senders[0], i % 3, out[i], {.tag = i});
    wait_until([&] { return received == kMessages; });
    reader.join();
    poster.join();
    for (uint64_t i = 0; i < kMessages; ++i) EXPECT_TRUE(in[i].holds(in[i].size(), i));
    group.sent(0, kMessages);
  }
}

TEST(SharedReceive, RefusesWhatTheManualForbids) {
  EXPECT_EQ(query(make_hints().get())->domain_attr->max_ep_srx_ctx, 0U);
  SharingGroup group;
  Node& base = group.base;
  EXPECT_EQ(base.info->ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
  EXPECT_GT(base.info->domain_attr->max_ep_srx_ctx, 1U);
  Buffer in(8);
  EXPECT_EQ(fi_close(&group.srx->fid), -FI_EBUSY);
  EXPECT_EQ(try_recv(group.endpoints[0].get(), in), -FI_ENOSYS);
  EXPECT_EQ(fi_trecv(group.endpoints[0].get(), in.data(), 8, nullptr, FI_ADDR_UNSPEC, 0, 0, &in), -FI_ENOSYS);
  EXPECT_EQ(try_send(group.srx.get(), 0, in), -FI_ENOSYS);
  EXPECT_EQ(try_recv(group.srx.get(), in, {.source = 99}), -FI_EINVAL);
  EXPECT_EQ(try_trecv(group.srx.get(), in, {.flags = FI_DISCARD}), -FI_EBADFLAGS);
  EXPECT_EQ(fi_recv(group.srx.get(), nullptr, 8, nullptr, FI_ADDR_UNSPEC, &in), -FI_EINVAL);
  EXPECT_EQ(fi_ep_bind(group.senders[0]->ep, &group.srx->fid, 0), -FI_EOPBADSTATE);
  Node foreign({.enable = false});
  EXPECT_EQ(fi_ep_bind(foreign.ep, &group.srx->fid, 0), -FI_EDOMAIN);

  fi_rx_attr narrow = *base.info->rx_attr;
  narrow.caps = FI_MSG;
  fid_ep* opened = nullptr;
  check(fi_srx_context(base.domain, &narrow, &opened, nullptr));
  const Owned<fid_ep> untagged(opened);
  narrow.iov_limit = 99;
  EXPECT_EQ(fi_srx_context(base.domain, &narrow, &opened, nullptr), -FI_EINVAL);
  EXPECT_EQ(fi_srx_context(base.domain, nullptr, &opened, nullptr), -FI_EINVAL);

  // This one has an address vector of its own.
  Node other(base, sharing_options());
  EXPECT_EQ(fi_enable(other.ep), -FI_EOPBADSTATE);
  EXPECT_EQ(fi_ep_bind(other.ep, &untagged->fid, 0), -FI_EINVAL);
  EXPECT_EQ(fi_ep_bind(other.ep, &group.srx->fid, FI_RECV), -FI_EBADFLAGS);
  check(fi_ep_bind(other.ep, &group.srx->fid, 0));
  EXPECT_EQ(fi_ep_bind(other.ep, &group.srx->fid, 0), -FI_EINVAL);
  EXPECT_EQ(fi_enable(other.ep), -FI_EINVAL);
}

}  // namespace
}  // namespace rdmo::test::messaging
