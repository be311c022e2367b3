// SPDX-License-Identifier: BSD-2-Clause
// fi_av_remove ends a peer's operations and its connection, and loses nothing that is complete.
#include "faults/gauges.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"
#include "one_sided/log.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::delivery {
namespace {

using messaging::Buffer;

void remove(Node& node, fi_addr_t peer) { check(fi_av_remove(node.av, &peer, 1, 0)); }

size_t descriptors() { return messaging::open_descriptors().size(); }

TEST(Removal, EndsTheOperationsOfAStoppedPeerAndClosesItsConnection) {
  Peer stopped([](Channel& parent) {
    Side self(parent);
    const Log log(self, 2 * kMiB, 0);
    parent.send(log.remote());
    messaging::receive_one(self);
    parent.await();
    Buffer awaited(8);
    messaging::post_trecv(self, awaited, {.tag = 7});
    self.rx_ok();
    parent.notify();
  });
  Side self(stopped, {.caps = messaging::kDirectedCaps});
  const auto log = stopped.receive<Remote>();
  messaging::send_one(self, self.peer);
  stopped.stop();
  const size_t connected = descriptors();
  Buffer large(messaging::kRendezvousBytes, 1);
  Buffer directed(8);
  messaging::post_trecv(self, directed, {.source = self.peer});
  size_t posted = 0;
  while (posted < 5000 && messaging::try_tsend(self.ep, self.peer, large) == 0) ++posted;
  // A worker would complete these.
  while (!with_worker() &&
         fi_rdmo_append(self.ep, large.data(), 64, nullptr, self.peer, log.addr, log.key, nullptr) == 0)
    ++posted;
  Address address;
  address.size = address.bytes.size();
  check(fi_av_lookup(self.av, self.peer, address.bytes.data(), &address.size));

  remove(self, self.peer);
  for (size_t i = 0; i < posted; ++i) {
    const std::optional<Completion> entry = poll_cq(self.tx_cq);
    ASSERT_TRUE(entry) << i;
    ASSERT_EQ(entry->err, FI_ECANCELED) << entry->text;
  }
  EXPECT_EQ(self.wait_rx().err, FI_ECANCELED);
  if (faults::on_own_link()) {
    EXPECT_LT(descriptors(), connected);
  }

  stopped.resume();
  Buffer out(8, 1);
  messaging::post_tsend(self, self.insert(address), out, {.tag = 7});
  self.tx_ok();
  stopped.barrier();
}

TEST_IF(faults::on_own_link(), Removal, OfAnIdlePeerClosesItsConnection) {
  messaging::Duo duo({.caps = messaging::kDirectedCaps});
  duo.deliver();
  Buffer directed(8);
  messaging::post_trecv(duo.receiver, directed, {.tag = 9, .source = duo.from});
  const size_t connected = descriptors();
  remove(duo.sender, duo.to);
  wait_until([&] { return descriptors() == connected - 2; });

  // The other end has not taken us for dead, and can call again.
  messaging::deliver(duo.receiver, duo.from, duo.sender);
  Buffer out(8, 1);
  messaging::post_tsend(duo.sender, duo.sender.insert(duo.receiver.address()), out, {.tag = 9});
  EXPECT_EQ(duo.receiver.rx_ok().op_context, &directed);
  duo.sender.tx_ok();
}

TEST_IF(faults::on_own_link(), Removal, OfABusyPeerLosesNoneOfItsLaterSends) {
  const messaging::Service service;
  Node named(service.serving());
  Node unnamed;
  Node client;
  const fi_addr_t to_named = service.insert_into(client);
  const fi_addr_t to_unnamed = client.insert(unnamed.address());
  messaging::deliver(client, to_named, named);
  messaging::deliver(client, to_unnamed, unnamed);
  client.paused = true;
  const size_t connected = descriptors();
  remove(unnamed, unnamed.insert(client.address()));
  remove(named, named.insert(client.address()));
  // The named service does not wait for ever.
  wait_until([&] { return descriptors() < connected; });
  Buffer out(8, 1);
  messaging::Buffers in;
  for (const auto& [server, to] : {std::pair(&unnamed, to_unnamed), std::pair(&named, to_named)}) {
    messaging::post_trecv(*server, in.emplace_back(8));
    ASSERT_EQ(messaging::try_tsend(client.ep, to, out), 0);
  }
  client.paused = false;
  client.tx_ok(2);
  unnamed.rx_ok();
  named.rx_ok();
}

TEST_IF(faults::on_own_link(), Removal, OfABusyPeerLetsItsOperationsEnd) {
  const messaging::Service service;
  Node named(service.serving());
  Node client;
  const fi_addr_t to = service.insert_into(client);
  Buffer out(messaging::kRendezvousBytes, 1);
  Buffer in(out.size());
  messaging::post_tsend(client, to, out, {.tag = 1});
  messaging::settle(client, to, named);
  client.paused = true;
  remove(named, named.insert(client.address()));
  progress_for(std::chrono::milliseconds(1100));
  client.paused = false;
  messaging::post_trecv(named, in, {.tag = 1});
  named.rx_ok();
  client.tx_ok();
}

TEST(Removal, OfOneOfTwoEntriesEndsNothing) {
  messaging::Duo duo;
  const fi_addr_t again = duo.sender.insert(duo.receiver.address());
  Buffer out(messaging::kRendezvousBytes, 1);
  Buffer in(messaging::kRendezvousBytes);
  messaging::post_tsend(duo.sender, again, out);
  remove(duo.sender, duo.to);
  messaging::post_trecv(duo.receiver, in);
  duo.sender.tx_ok();
  duo.receiver.rx_ok();
}

// Each side sends, and now and then removes the other and inserts it again, in every order that a seed gives.
TEST(Removal, LosesNoMessageInEitherDirection) {
  const size_t rounds = on_link("shm") || on_link("tcp") ? scaled(300, 40) : 12;
  const Role role = [&](Side& self) {
    const Address theirs = [&] {
      self.channel.send(self.address());
      return self.channel.receive<Address>();
    }();
    const auto seed = static_cast<uint64_t>(theirs.bytes < self.address().bytes);
    fi_addr_t peer = self.peer;
    Buffer out(64, 1);
    Buffer in(64);
    for (uint64_t round = 0; round < rounds; ++round) {
      messaging::post_tsend(self, peer, out, {.tag = round});
      self.tx_ok();
      if (mix(2 * round + seed) % 3 != 0) {
        remove(self, peer);
        peer = self.insert(theirs);
      }
      if (round % 2 == 0) continue;
      for (const uint64_t tag : {round - 1, round}) {
        messaging::post_trecv(self, in, {.ignore = messaging::kAnyTag});
        ASSERT_EQ(self.rx_ok().tag, tag);
      }
    }
  };
  run_pair(role, role);
}

void inject_and_remove(Node& target, Initiator& self) {
  const Log log(target, kKiB, kFramed);
  ASSERT_EQ(self.append(log.remote(), 8, 0), 0);
  self.inject_append(log.remote(), 8, 1);
  const size_t connected = descriptors();
  remove(self, self.peer);
  wait_until([&] { return log.tail() == 2 * framed_size(8); });
  if (faults::on_own_link()) wait_until([&] { return descriptors() < connected; });
  EXPECT_FALSE(poll_cq(self.tx_cq));
  Caller again(self, self.insert(target.address()));
  EXPECT_EQ(again.append(log.remote(), 8, 2), 0);
  for (const uint64_t seed : {0, 1, 2}) EXPECT_TRUE(log.take(8, seed));
}

TEST(Removal, LetsInjectsLand) {
  Rig rig;
  inject_and_remove(rig.target, rig.self);
}

TEST_IF(worker::once_only(), Removal, HangsUpOnThePeersWorkerToo) {
  worker::Trio trio;
  inject_and_remove(trio.target, trio.self);
}

// A seed chooses among writes, injects, removals and single rounds of progress.
TEST_IF(faults::on_own_link(), Removal, OfAPeerWithAWorkerFailsNoLaterOperation) {
  worker::Trio trio;
  const Region region(trio.target, 8);
  const Remote to = region.remote();
  fi_addr_t peer = trio.self.peer;
  const uint64_t word = 1;
  for (uint64_t step = 0; step < scaled(600, 150); ++step) {
    const uint64_t choice = mix(step) % 4;
    if (choice == 0) {
      POST(fi_write(trio.self.ep, &word, sizeof word, nullptr, peer, to.addr, to.key, nullptr));
      trio.self.tx_ok();
    } else if (choice == 1) {
      const ssize_t result = fi_inject_write(trio.self.ep, &word, sizeof word, peer, to.addr, to.key);
      ASSERT_TRUE(result == 0 || result == -FI_EAGAIN) << result << " at step " << step;
    } else if (choice == 2) {
      remove(trio.self, peer);
      if (step % 2 == 0) progress();
      peer = trio.self.insert(trio.target.address());
    } else {
      progress();
    }
  }
}

}  // namespace
}  // namespace rdmo::test::delivery
