// SPDX-License-Identifier: BSD-2-Clause
// How connections begin and end, and what they leave behind.
#include <fcntl.h>

#include <fstream>

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

Options over(const std::string& links) {
  return {.caps = kDirectedCaps, .settings = {{"FI_RDMO_LINKS", links}}, .stats = true};
}

TEST(Connections, AnEndpointReachesItself) {
  Node node({.caps = kDirectedCaps});
  const fi_addr_t itself = node.insert(node.address());
  const Region region(node, kRendezvousBytes);
  for (const size_t size : kProtocolSizes) {
    Buffer out(size, size);
    Buffer in(size);
    post_send(node, itself, out);
    settle(node, itself, node);
    post_recv(node, in, {.source = itself});
    EXPECT_EQ(node.rx_ok().source, itself);
    EXPECT_TRUE(in.holds(size, size));
    POST(fi_write(node.ep, out.data(), size, nullptr, itself, 0, region.remote().key, nullptr));
    node.tx_ok(2);
    EXPECT_TRUE(has_pattern(region.data(), size, size));
  }
}

TEST(Connections, NoneIsMadeBeforeItsFirstUse) {
  Duo duo({.stats = true});
  progress_for(kChance);
  EXPECT_EQ(duo.sender.close_for_stats().at("connections"), 0U);
  EXPECT_EQ(duo.receiver.close_for_stats().at("connections"), 0U);
}

// One side starts `lead` turns of progress before the other, so that they cross at each step of the
// handshake.
void connect_from_both_sides(size_t lead, size_t descriptors_of_one) {
  SCOPED_TRACE(lead);
  constexpr size_t kMessages = 4;
  Duo duo({.stats = true});
  Buffers out;
  for (size_t i = 0; i < kMessages; ++i) post_send(duo.sender, duo.to, out.emplace_back(kEagerBytes, i));
  for (size_t turn = 0; turn < lead; ++turn)
    fi_cq_read(turn % 2 == 0 ? duo.sender.tx_cq : duo.receiver.tx_cq, nullptr, 0);
  for (size_t i = 0; i < kMessages; ++i) post_send(duo.receiver, duo.from, out[i]);
  for (Node* node : {&duo.sender, &duo.receiver}) {
    for (size_t i = 0; i < kMessages; ++i) {
      Buffer in(kEagerBytes);
      post_recv(*node, in);
      node->rx_ok();
      EXPECT_TRUE(in.holds(kEagerBytes, i));
    }
    node->tx_ok(kMessages);
  }
  wait_until([&] { return open_descriptors().size() <= descriptors_of_one; });
  for (Node* node : {&duo.sender, &duo.receiver}) EXPECT_EQ(node->close_for_stats().at("connections"), 1U);
}

TEST(Connections, SimultaneousConnectsSettleOnOne) {
  const size_t descriptors_of_one = [] {
    Duo duo;
    duo.deliver();
    return open_descriptors().size();
  }();
  for (size_t lead = 0; lead < scaled(10, 3); ++lead) connect_from_both_sides(lead, descriptors_of_one);
}

// Opens `count` endpoints, each of which sends its name to the hub and waits for an answer.
void be_a_crowd(Channel& channel, size_t count) {
  const auto hub = channel.receive<Address>();
  Node first;
  std::deque<Node> others;
  std::vector<Node*> nodes{&first};
  while (nodes.size() < count) nodes.push_back(&others.emplace_back(first, Options{}));
  std::deque<Address> names;
  std::deque<Address> answers;
  for (Node* node : nodes) {
    POST(fi_recv(node->ep, &answers.emplace_back(), sizeof(Address), nullptr, FI_ADDR_UNSPEC, nullptr));
    const fi_addr_t to = node->insert(hub);
    POST(fi_send(node->ep, &names.emplace_back(node->address()), sizeof(Address), nullptr, to, nullptr));
  }
  for (size_t i = 0; i < count; ++i) {
    nodes[i]->rx_ok();
    EXPECT_EQ(answers[i].bytes, names[i].bytes);
  }
  channel.barrier();
}

TEST(Connections, OneEndpointHasHundredsOfPeers) {
  // Several processes, so that none comes near the usual limit of 1024 descriptors.
  const size_t processes = on_link("verbs") ? 2 : scaled(5, 2);
  const size_t each = on_link("verbs") ? 10 : scaled(60, 10);
  std::deque<Peer> crowds;
  for (size_t i = 0; i < processes; ++i)
    crowds.emplace_back([&](Channel& channel) { be_a_crowd(channel, each); });
  Node hub({.stats = true});
  for (Peer& crowd : crowds) crowd.send(hub.address());
  std::vector<Address> names(processes * each);
  for (Address& name : names) POST(fi_recv(hub.ep, &name, sizeof name, nullptr, FI_ADDR_UNSPEC, nullptr));
  hub.rx_ok(names.size());
  for (const Address& name : names) {
    const fi_addr_t to = hub.insert(name);
    POST(fi_send(hub.ep, &name, sizeof name, nullptr, to, nullptr));
  }
  hub.tx_ok(names.size());
  for (Peer& crowd : crowds) crowd.barrier();
  EXPECT_EQ(hub.close_for_stats().at("connections"), names.size());
}

TEST(Connections, AWildcardReceiveSeesPeersOnEveryLink) {
  const std::string network = on_link("shm") ? "tcp" : link_name();
  Node hub(over("shm," + network));
  Node neighbour(over("shm"));
  Node distant(over(network));
  for (Node* peer : {&neighbour, &distant}) {
    const fi_addr_t from = hub.insert(peer->address());
    const fi_addr_t to = peer->insert(hub.address());
    for (const size_t size : kProtocolSizes) {
      Buffer out(size, from);
      Buffer in(size);
      post_trecv(hub, in, {.ignore = kAnyTag});
      post_tsend(*peer, to, out, {.tag = size});
      EXPECT_EQ(hub.rx_ok().source, from);
      EXPECT_TRUE(in.holds(size, from));
      peer->tx_ok();
    }
    deliver(hub, from, *peer);
  }
  // These two have no link in common.
  Buffer out(8, 1);
  post_send(neighbour, neighbour.insert(distant.address()), out);
  EXPECT_EQ(neighbour.wait_tx().err, FI_ECONNREFUSED);

  EXPECT_EQ(neighbour.close_for_stats().at(network), 0U);
  EXPECT_EQ(distant.close_for_stats().at("shm"), 0U);
  const Stats stats = hub.close_for_stats();
  EXPECT_EQ(stats.at("shm"), 1U);
  EXPECT_EQ(stats.at(network), 1U);
}

TEST(Connections, ALoneMessageLeavesBeforeTheCallReturns) {
  Duo duo;
  duo.deliver();
  duo.sender.paused = true;
  Buffer out(kTinyBytes, 1);
  Buffer in(kTinyBytes);
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 4; ++i) post_recv(duo.receiver, in);
    ASSERT_EQ(try_send(duo.sender.ep, duo.to, out), 0);
    duo.receiver.rx_ok();
    duo.sender.tx_ok();
    // An inject also takes along what FI_MORE held back.
    ASSERT_EQ(try_send(duo.sender.ep, duo.to, out, {.flags = FI_MORE}), 0);
    for (int i = 0; i < 2; ++i) ASSERT_EQ(fi_inject(duo.sender.ep, out.data(), out.size(), duo.to), 0);
    duo.receiver.rx_ok(3);
    duo.sender.tx_ok();
  }
  EXPECT_TRUE(in.holds(kTinyBytes, 1));
}

TEST(Closing, RightAfterTheLastCompletionLosesNothing) {
  const size_t count = scaled(300, 30);
  Peer sender([&](Channel& channel) {
    Side self(channel);
    Buffers out;
    for (size_t i = 0; i < count; ++i) post_send(self, self.peer, out.emplace_back(kEagerBytes, i));
    self.tx_ok(count);
    POST(fi_inject(self.ep, out[count - 1].data(), kTinyBytes, self.peer));
  });
  Side self(sender);
  sender.join();
  for (size_t i = 0; i <= count; ++i) {
    Buffer in(kEagerBytes);
    post_recv(self, in);
    self.rx_ok();
    ASSERT_TRUE(i < count ? in.holds(kEagerBytes, i) : in.holds(kTinyBytes, count - 1)) << "message " << i;
  }
}

// A socket that closes with unread data resets its connection, which can discard what it had sent.
TEST(Closing, WithUnreadMessagesLosesNothingThatWasSent) {
  constexpr size_t kMessages = 3;
  Duo duo;
  duo.deliver();
  duo.sender.paused = duo.receiver.paused = true;
  Buffers out;
  for (size_t i = 0; i < kMessages; ++i) post_send(duo.sender, duo.to, out.emplace_back(kTinyBytes, i));
  duo.sender.tx_ok(kMessages);
  post_send(duo.receiver, duo.from, out[0]);
  duo.sender.close_endpoint();
  post_send(duo.receiver, duo.from, out[0]);
  for (size_t i = 0; i < kMessages; ++i) {
    Buffer in(kTinyBytes);
    post_recv(duo.receiver, in);
    duo.receiver.rx_ok();
    EXPECT_TRUE(in.holds(kTinyBytes, i));
  }
}

TEST(Closing, DropsItsOwnOperationsAndFailsThoseThatNeedIt) {
  Duo duo({.caps = kDirectedCaps});
  Buffer never(8);
  Buffer out(kRendezvousBytes, 1);
  post_recv(duo.sender, never);
  post_tsend(duo.sender, duo.to, out, {.tag = 1});
  duo.settle();
  Buffer directed(8);
  Buffer unanswered(8, 1);
  post_recv(duo.receiver, directed, {.source = duo.from});
  post_tsend(duo.receiver, duo.from, unanswered, {.flags = FI_MATCH_COMPLETE});
  duo.sender.close_endpoint();
  EXPECT_NE(duo.receiver.wait_tx().err, 0);

  // The data of this message never left the sender, whose buffer is its own again.
  Buffer in(kRendezvousBytes);
  post_trecv(duo.receiver, in, {.tag = 1, .flags = FI_PEEK | FI_CLAIM});
  if (duo.receiver.wait_rx().err != FI_ENOMSG) {
    post_trecv(duo.receiver, in, {.tag = 1, .flags = FI_CLAIM});
    EXPECT_EQ(duo.receiver.wait_rx().err, FI_ECONNRESET);
  }
  EXPECT_TRUE(in.untouched());

  // A clean close is no failure, so a receive that only names the peer stays posted.
  check(fi_cancel(&duo.receiver.ep->fid, &directed));
  EXPECT_EQ(duo.receiver.wait_rx().err, FI_ECANCELED);
}

size_t shared_mappings() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find("/memfd:") != std::string::npos ? 1 : 0;
  return count;
}

void use_and_close_a_pair(const std::function<void()>& meanwhile) {
  Duo duo({.wait = FI_WAIT_FD, .counters = true});
  duo.deliver();
  deliver(duo.sender, duo.sender.insert(duo.sender.address()), duo.sender);
  meanwhile();
}

TEST(Closing, LeavesNoDescriptorOrMappingAndNoneCrossesAnExec) {
  // Libraries may keep what they open on first use.
  use_and_close_a_pair([] {});
  const std::set<int> before = open_descriptors();
  const size_t mappings = shared_mappings();
  use_and_close_a_pair([&] {
    if (on_link("ucx")) return;  // UCX does not set close-on-exec.
    for (const int fd : open_descriptors())
      EXPECT_TRUE(before.contains(fd) || (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0) << "descriptor " << fd;
  });
  EXPECT_EQ(open_descriptors(), before);
  EXPECT_EQ(shared_mappings(), mappings);
}

TEST(Closing, PeersThatComeAndGoLeaveNothingAtAServer) {
  Node server;
  Node stays;
  deliver(stays, stays.insert(server.address()), server);
  const size_t descriptors = open_descriptors().size();
  const size_t mappings = shared_mappings();
  for (size_t visit = 0; visit < scaled(10, 3); ++visit) {
    Node client;
    deliver(client, client.insert(server.address()), server);
  }
  wait_until([&] { return open_descriptors().size() <= descriptors && shared_mappings() <= mappings; });
  deliver(stays, 0, server);
}

}  // namespace
}  // namespace rdmo::test::messaging
