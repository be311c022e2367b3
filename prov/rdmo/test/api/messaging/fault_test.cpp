// SPDX-License-Identifier: BSD-2-Clause
// Peers that die, stop, come late, come back, fork or flood.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::messaging {
namespace {

// Answers the first message, and then makes progress until it is killed.
void live_until_killed(Channel& channel) {
  Side self(channel);
  receive_one(self);
  channel.notify();
  channel.await();
}

void expect_resets(fid_cq* cq, size_t count) {
  for (const auto& [context, entry] : collect(cq, count)) EXPECT_EQ(entry.err, FI_ECONNRESET) << entry.text;
}

TEST(PeerFaults, DeathFailsAllThatWaitsForThatPeerAndNothingElse) {
  Peer victim(live_until_killed);
  Side self(victim, {.caps = kDirectedCaps, .counters = true});
  send_one(self, self.peer);
  victim.await();
  victim.stop();

  Buffers out;
  post_send(self, self.peer, out.emplace_back(kTinyBytes, 1), {.flags = FI_DELIVERY_COMPLETE});
  post_send(self, self.peer, out.emplace_back(kSegmentedBytes, 1), {.flags = FI_MATCH_COMPLETE});
  post_send(self, self.peer, out.emplace_back(kRendezvousBytes, 1));
  post_send(self, self.peer, out.emplace_back(kTinyBytes, 1), {.flags = FI_FENCE});
  Buffers directed;
  post_recv(self, directed.emplace_back(8), {.source = self.peer});
  post_trecv(self, directed.emplace_back(8), {.ignore = kAnyTag, .source = self.peer});
  Buffer wildcard(8);
  post_recv(self, wildcard);
  victim.kill();

  expect_resets(self.tx_cq, out.size());
  expect_resets(self.rx_cq, directed.size());
  EXPECT_EQ(fi_cntr_readerr(self.tx_counter), out.size());
  EXPECT_EQ(fi_cntr_readerr(self.rx_counter), directed.size());

  Node other;
  Buffer greeting(8, 2);
  post_send(other, other.insert(self.address()), greeting);
  EXPECT_EQ(self.rx_ok().op_context, &wildcard);
  EXPECT_TRUE(wildcard.holds(8, 2));
}

TEST(PeerFaults, WhatADeadSenderDeliveredStaysAndWhatItOwedFails) {
  Peer victim([](Channel& channel) {
    Side self(channel);
    Buffer whole(kEagerBytes, 1);
    Buffer owed(kRendezvousBytes, 2);
    post_tsend(self, self.peer, whole, {.tag = 1});
    post_tsend(self, self.peer, owed, {.tag = 2});
    channel.await();
  });
  Side self(victim, {.caps = kDirectedCaps});
  Buffer whole(kEagerBytes);
  Buffer owed(kRendezvousBytes);
  // Peeks until the second message is there.
  wait_until([&] {
    post_trecv(self, owed, {.tag = 2, .flags = FI_PEEK | FI_CLAIM});
    return self.wait_rx().err == 0;
  });
  Buffer watch(0);
  post_recv(self, watch, {.source = self.peer});
  victim.kill();
  expect_resets(self.rx_cq, 1);

  post_trecv(self, owed, {.tag = 2, .flags = FI_CLAIM});
  expect_resets(self.rx_cq, 1);
  post_trecv(self, whole, {.tag = 1, .source = self.peer});
  self.rx_ok();
  EXPECT_TRUE(whole.holds(kEagerBytes, 1));
}

TEST(PeerFaults, DeathWakesASleeper) {
  Peer victim(live_until_killed);
  Side self(victim, {.caps = kDirectedCaps, .wait = FI_WAIT_UNSPEC});
  send_one(self, self.peer);
  victim.await();
  Buffer in(8);
  post_recv(self, in, {.source = self.peer});
  self.paused = true;
  fi_cq_tagged_entry entry{};
  Sleeper reader([&] { EXPECT_EQ(fi_cq_sread(self.rx_cq, &entry, 1, nullptr, -1), -FI_EAVAIL); });
  victim.kill();
  reader.join();
  expect_resets(self.rx_cq, 1);
}

void receive_a_backlog(Channel& channel, size_t count) {
  Side self(channel, {.settings = {{"FI_RDMO_TIMEOUT", "1"}}});
  Buffer in(8 * kKiB);
  for (size_t i = 0; i < count; ++i) post_recv(self, in);
  channel.notify();
  self.rx_ok(count);
  EXPECT_TRUE(in.holds(in.size(), 1));
  channel.barrier();
}

TEST(PeerFaults, AStoppedPeerIsNotDead) {
  // Enough to fill what the link buffers, so that the stopped peer's window closes.
  const size_t count = scaled(1000, 100);
  Peer connected([&](Channel& channel) { receive_a_backlog(channel, count + 1); });
  Peer not_yet_connected([](Channel& channel) { receive_a_backlog(channel, 1); });
  Node self({.caps = kDirectedCaps, .settings = {{"FI_RDMO_TIMEOUT", "1"}}});
  const std::array to{self.meet(connected), self.meet(not_yet_connected)};
  Buffer out(8 * kKiB, 1);
  post_send(self, to[0], out, {.flags = FI_DELIVERY_COMPLETE});
  self.tx_ok();
  for (Peer* peer : {&connected, &not_yet_connected}) {
    peer->await();
    peer->stop();
  }
  Buffer in(8);
  post_recv(self, in, {.source = to[0]});
  for (size_t i = 0; i < count; ++i) post_send(self, to[0], out, {.flags = FI_DELIVERY_COMPLETE});
  post_send(self, to[1], out, {.flags = FI_DELIVERY_COMPLETE});
  progress_for(2500ms);
  EXPECT_FALSE(poll_cq(self.tx_cq));
  EXPECT_FALSE(poll_cq(self.rx_cq));

  for (Peer* peer : {&connected, &not_yet_connected}) peer->resume();
  self.tx_ok(count + 1);
  for (Peer* peer : {&connected, &not_yet_connected}) peer->barrier();
}

TEST(PeerFaults, AServerThatStartsLateIsReachedByTheNextTry) {
  const Service service;
  Node client({.counters = true});
  const fi_addr_t to = service.insert_into(client);
  Buffer lost(8, 1);
  post_send(client, to, lost);
  const Completion entry = client.wait_tx();
  EXPECT_EQ(entry.err, FI_ECONNREFUSED);
  EXPECT_EQ(entry.op_context, &lost);
  EXPECT_EQ(entry.flags, FI_MSG | FI_SEND);

  // An inject has no entry to fail in, and must not be put off for ever.
  const ssize_t result = TRY_POST(fi_inject(client.ep, lost.data(), 8, to));
  wait_until([&] { return result == -FI_ECONNREFUSED || fi_cntr_readerr(client.tx_counter) == 2; });

  Node server(service.serving());
  Buffer in(8);
  post_recv(server, in);
  deliver(client, to, server);
  EXPECT_TRUE(in.untouched());
}

TEST(PeerFaults, ARestartedServerIsReachedAtItsOldAddressAndGetsNoReplay) {
  const Service service;
  const std::string iface = std::getenv("FI_RDMO_IFACE");
  const auto serve = [&](Channel& channel) {
    channel.await();
    Node server(service.serving({.settings = {{"FI_RDMO_IFACE", iface}}}));
    Buffer replayed(8);
    post_recv(server, replayed);
    channel.notify();
    receive_one(server);
    channel.barrier();
    channel.await();
  };
  std::array<Peer, 3> servers{Peer(serve), Peer(serve), Peer(serve)};
  Node client;
  const fi_addr_t to = service.insert_into(client);
  for (Peer& server : servers) {
    server.barrier();
    send_one(client, to);
    server.barrier();
    Buffer out(8, 1);
    if (&server == &servers[1]) {
      post_tsend(client, to, out, {.flags = FI_MATCH_COMPLETE});
      server.notify();
      server.join();
    } else {
      server.stop();
      post_send(client, to, out, {.flags = FI_DELIVERY_COMPLETE});
      server.kill();
    }
    expect_resets(client.tx_cq, 1);
  }
}

TEST(PeerFaults, AFloodWaitsAtTheLimitWhileOtherTrafficFlows) {
  const size_t count = scaled(2000, 400);
  const LogCapture warnings(FI_LOG_WARN);
  Duo duo({}, {.settings = {{"FI_RDMO_UNEXPECTED_LIMIT", "256K"}}});
  const Region region(duo.receiver, kRendezvousBytes);
  Buffers flood;
  for (size_t i = 0; i < count; ++i) post_send(duo.sender, duo.to, flood.emplace_back(kEagerBytes, i));
  wait_until([&] { return !warnings.text().empty(); });

  Node other;
  deliver(other, other.insert(duo.receiver.address()), duo.receiver);
  deliver(duo.receiver, duo.from, duo.sender);
  Buffer written(kRendezvousBytes, 1);
  POST(fi_write(duo.sender.ep, written.data(), written.size(), nullptr, duo.to, 0, region.remote().key,
                &written));
  size_t sent = 0;
  while (duo.sender.tx_ok().op_context != &written) ++sent;
  EXPECT_TRUE(has_pattern(region.data(), region.size(), 1));
  progress_for(kChance);
  while (poll_cq(duo.sender.tx_cq)) ++sent;
  EXPECT_LT(sent * kEagerBytes, kMiB) << "far more than the limit was accepted";

  Buffers in;
  for (size_t i = 0; i < count; ++i) post_recv(duo.receiver, in.emplace_back(kEagerBytes));
  duo.receiver.rx_ok(count);
  duo.sender.tx_ok(count - sent);
  for (size_t i = 0; i < count; ++i) ASSERT_TRUE(in[i].holds(kEagerBytes, i)) << "message " << i;
  EXPECT_TRUE(warnings.mentions("FI_RDMO_UNEXPECTED_LIMIT"));
  EXPECT_EQ(std::ranges::count(warnings.text(), '\n'), 1) << warnings.text();
}

TEST_IF(!on_link("ucx"), Forking, AChildOpensItsOwnEndpointAndDisturbsNoneOfItsParents) {
  Duo duo({.caps = kDirectedCaps});
  duo.deliver();
  Buffer out(kRendezvousBytes, 1);
  Buffer in(kRendezvousBytes);
  post_send(duo.sender, duo.to, out);
  duo.settle();

  Peer child([](Channel& channel) {
    Side self(channel);
    send_one(self, self.peer);
    channel.await();
  });
  const fi_addr_t from_child = duo.receiver.meet(child);
  EXPECT_EQ(receive_one(duo.receiver).source, from_child);
  child.notify();
  child.join();

  post_recv(duo.receiver, in, {.source = duo.from});
  duo.receiver.rx_ok();
  duo.sender.tx_ok();
  EXPECT_TRUE(in.holds(kRendezvousBytes, 1));
  duo.deliver();
}

// As a child does that runs its parent's destructors.
TEST(Forking, AChildClosesWhatItInheritedAndItsParentCarriesOn) {
  auto duo = std::make_unique<Duo>(Options{.caps = kDirectedCaps, .wait = FI_WAIT_FD, .counters = true});
  auto region = std::make_unique<Region>(duo->receiver, kTinyBytes);
  duo->deliver();
  Buffer out(kTinyBytes, 1);
  Buffer in(kTinyBytes);
  post_send(duo->sender, duo->to, out, {.flags = FI_MATCH_COMPLETE});
  Peer([&](Channel& /*parent*/) {
    region.reset();
    duo.reset();
  }).join();

  post_recv(duo->receiver, in, {.source = duo->from});
  duo->receiver.rx_ok();
  POST(fi_write(duo->sender.ep, in.data(), in.size(), nullptr, duo->to, 0, region->remote().key, nullptr));
  duo->sender.tx_ok(2);
  EXPECT_TRUE(has_pattern(region->data(), region->size(), 1));
}

// Adopts a grandchild, so that the test can end it and wait for it.
class Orphan {
 public:
  Orphan() { prctl(PR_SET_CHILD_SUBREAPER, 1); }
  Orphan(const Orphan&) = delete;
  Orphan& operator=(const Orphan&) = delete;
  ~Orphan() {
    if (pid > 0 && kill(pid, SIGKILL) == 0) waitpid(pid, nullptr, 0);
    prctl(PR_SET_CHILD_SUBREAPER, 0);
  }

  pid_t pid = 0;
};

TEST(Forking, AChildThatOutlivesAPeerDoesNotHideItsDeath) {
  Orphan orphan;
  Peer victim([](Channel& channel) {
    Side self(channel);
    receive_one(self);
    const pid_t child = fork();
    if (child == 0) {
      // It ends at the latest when the test's process does.
      while (!channel.ready()) usleep(100'000);
      _exit(0);
    }
    channel.send(child);
    channel.await();
  });
  Side self(victim, {.caps = kDirectedCaps});
  send_one(self, self.peer);
  orphan.pid = victim.receive<pid_t>();
  Buffer in(8);
  post_recv(self, in, {.source = self.peer});
  victim.kill();
  expect_resets(self.rx_cq, 1);
}

}  // namespace
}  // namespace rdmo::test::messaging
