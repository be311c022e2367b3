// SPDX-License-Identifier: BSD-2-Clause
// What peers, addresses and endpoints cost in bytes, and that all of it comes back.
#include <unistd.h>

#include "faults/gauges.hpp"
#include "faults/traffic.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"
#include "one_sided/caller.hpp"

namespace rdmo::test::faults {
namespace {

bool measures_scale() { return counts_bytes() && !small_scale() && !with_worker(); }

// Small messages that pass through a whole ring, and a large one.
constexpr size_t kSmallMessages = 17;
constexpr size_t kSmallBytes = 960;
constexpr size_t kLargeBytes = 48 * kKiB;

// The first half of the buffer is sent, and the second received into.
void start_talking(Node& node, fi_addr_t peer, Bytes& buffer) {
  for (size_t i = 0; i <= kSmallMessages; ++i) {
    const size_t bytes = i < kSmallMessages ? kSmallBytes : kLargeBytes;
    POST(fi_trecv(node.ep, &buffer[kLargeBytes], bytes, nullptr, FI_ADDR_UNSPEC, bytes, 0, nullptr));
    POST(fi_tsend(node.ep, buffer.data(), bytes, nullptr, peer, bytes, nullptr));
  }
}

void finish_talking(Node& node) {
  node.tx_ok(kSmallMessages + 1);
  node.rx_ok(kSmallMessages + 1);
}

void be_many_peers(Channel& hub, size_t count) {
  const auto address = hub.receive<Address>();
  Node first;
  std::deque<Node> nodes;
  while (nodes.size() < count) nodes.emplace_back(first, Options{});
  for (Node& node : nodes) {
    const Address name = node.address();
    hub.send(name);
    node.paused = true;
  }
  Bytes buffer(2 * kLargeBytes);
  // Only the hub dials, since dials that cross take two descriptors for a while.
  for (Node& node : nodes) node.paused = false;
  hub.await();
  for (Node& node : nodes) start_talking(node, node.insert(address), buffer);
  for (Node& node : nodes) finish_talking(node);
  wait_until([&] {
    usleep(10'000);
    return hub.ready();
  });
}

TEST_IF(measures_scale(), Scale, AThousandPeersCostAtMost64KiBEachOnceTheyAreIdle) {
  constexpr size_t kPeers = 1000;
  constexpr size_t kProcesses = 4;
  const ScopedLimit files(RLIMIT_NOFILE, 1024);
  std::deque<Peer> crowds;
  for (size_t i = 0; i < kProcesses; ++i)
    crowds.emplace_back([](Channel& hub) { be_many_peers(hub, kPeers / kProcesses); });
  Bytes buffer(2 * kLargeBytes);
  Node hub({.stats = true});
  const size_t before = heap_bytes() + shared_bytes();
  for (Peer& crowd : crowds) crowd.send(hub.address());
  std::vector<fi_addr_t> peers;
  for (size_t i = 0; i < kPeers; ++i) peers.push_back(hub.insert(crowds[i % kProcesses].receive<Address>()));
  for (const fi_addr_t peer : peers) POST(fi_send(hub.ep, buffer.data(), 1, nullptr, peer, nullptr));
  hub.tx_ok(kPeers);
  for (Peer& crowd : crowds) crowd.notify();
  for (const fi_addr_t peer : peers) start_talking(hub, peer, buffer);
  for (size_t i = 0; i < kPeers; ++i) finish_talking(hub);

  // The shared memory is counted whole, though the peers have it too.
  const size_t each =
      once_settled([&] { return (heap_bytes() + shared_bytes() - before) / kPeers; }, 64 * kKiB);
  EXPECT_LE(each, 64 * kKiB);

  EXPECT_EQ(hub.close_for_stats().at("connections"), kPeers);
  for (Peer& crowd : crowds) crowd.notify();
}

// Neither side polls: each is woken once or twice for it.
TEST_IF(on_link("shm") && !with_worker(), Scale, SleepersGiveBackTheirBulkAreasAndUseThemAgain) {
  const Options sleeping{
      .hints = [](fi_info& hints) { hints.domain_attr->data_progress = FI_PROGRESS_AUTO; }};
  const size_t before = shared_bytes();
  Couple couple(sleeping);
  couple.exchange();
  for (Node& node : couple.nodes) node.paused = true;
  const size_t bound = before + 2 * 64 * kKiB;  // Both ends map it.
  EXPECT_LE(once_settled(shared_bytes, bound), bound);
  couple.exchange();
}

// The link makes no difference.
TEST_IF(measures_scale() && on_link("tcp"), Scale, AMillionAddressesCostAtMost128BytesEach) {
  constexpr size_t kAddresses = 1'000'000;
  Node self;
  Node last;
  messaging::deliver(last, last.insert(self.address()), self);
  const size_t before = heap_bytes();
  // They differ in their secrets, which end an address.
  Address other = last.address();
  for (uint64_t i = 1; i < kAddresses; ++i) {
    std::memcpy(&other.bytes[other.size - sizeof i], &i, sizeof i);
    self.insert(other);
  }
  const fi_addr_t to = self.insert(last.address());
  ASSERT_EQ(to, kAddresses - 1);
  messaging::deliver(self, to, last);
  EXPECT_LE(heap_bytes() - before, 128 * kAddresses);
}

// The allocator's caches count as in use, and take a few rounds to fill.
void expect_no_growth(const std::function<void()>& visit) {
  constexpr size_t kVisits = 10;
  for (int attempt = 0;; ++attempt) {
    const size_t before = heap_bytes();
    for (size_t i = 0; i < kVisits; ++i) visit();
    if (heap_bytes() <= before) return;
    ASSERT_LT(attempt, 50) << "each visit leaves " << (heap_bytes() - before) / kVisits << " bytes";
  }
}

TEST_IF(counts_bytes(), Leaks, EndpointsThatCloseAmidTrafficLeaveNoByte) {
  expect_no_growth([] {
    messaging::Buffers buffers;
    messaging::Duo duo({.wait = FI_WAIT_FD, .counters = true});
    for (const size_t size : messaging::kProtocolSizes) {
      messaging::post_tsend(duo.sender, duo.to, buffers.emplace_back(size));
      messaging::post_recv(duo.sender, buffers.emplace_back(8));
    }
    messaging::send_one(duo.receiver, duo.from);
  });
}

TEST_IF(counts_bytes(), Leaks, ClientsThatComeAndGoLeaveNoByteAtAServer) {
  Node server;
  const Log log(server, 64 * kKiB, kFramedRing);
  expect_no_growth([&] {
    const size_t descriptors = messaging::open_descriptors().size();
    {
      Initiator client(server.address());
      messaging::deliver(client, client.peer, server);
      EXPECT_EQ(client.append(log.remote(), 8, 1), 0);
      EXPECT_TRUE(log.take(8, 1));
    }
    wait_until([&] { return messaging::open_descriptors().size() <= descriptors; });
  });
}

}  // namespace
}  // namespace rdmo::test::faults
