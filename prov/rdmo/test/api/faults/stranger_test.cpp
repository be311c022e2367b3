// SPDX-License-Identifier: BSD-2-Clause
// Callers that never prove themselves, and keys that they might guess.
#include "faults/gauges.hpp"
#include "faults/impostor.hpp"
#include "messaging/transfer.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::faults {
namespace {

constexpr rlim_t kLowFileLimit = 128;

// Connections that are silent, or stop half-way through the link's set-up, in turn.
class Siege {
 public:
  // It returns once the oldest have been dropped, and no more than the limit on strangers are left.
  Siege(const Door& door, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      Impostor& newest = callers_.emplace_back(door);
      if (i % 2 == 1) newest.begin();
      await_drops(kLowFileLimit);
    }
    await_drops(kLowFileLimit - kLowFileLimit / 8);
  }

 private:
  void await_drops(size_t kept) {
    for (; callers_.size() > kept; callers_.pop_front())
      wait_until([&] { return callers_.front().was_dropped(); });
  }

  std::deque<Impostor> callers_;
};

// It holds all but `free` of its descriptors itself. In the end it dials a peer too.
void serve_under_siege(Channel& parent, size_t free) {
  Side self(parent);
  const Region region(self, 8);
  const DescriptorHog hog(free, kLowFileLimit);
  parent.send(region.remote());
  parent.await();
  messaging::send_one(self, self.peer);
  parent.await();
}

void reach_through_a_siege(size_t free, size_t strangers) {
  Peer target([&](Channel& parent) { serve_under_siege(parent, free); });
  Node called;
  target.send(called.address());
  const auto address = target.receive<Address>();
  const auto word = target.receive<Remote>();
  const Siege siege(Door::of(target.pid(), address), strangers);
  Initiator caller(address);
  messaging::send_one(caller, caller.peer);
  EXPECT_EQ(caller.run(Verb::kWrite, pattern(8, 1), {{word, 8}}), 0);
  target.notify();
  messaging::receive_one(called);
  target.notify();
}

// What is free is for its first connection, which sets up verbs or UCX.
TEST_IF(!with_worker(), Strangers, InTheirThousandsCrowdOutNoPeer) {
  reach_through_a_siege(kLowFileLimit / 2 + 24, on_own_link() ? scaled(2000, 200) : 150);
}

TEST_IF(counts_bytes() && !with_worker(), Strangers, LeaveRoomForPeersWhenDescriptorsAreFew) {
  reach_through_a_siege(12, 200);
}

TEST_IF(on_own_link() && !with_worker(), Strangers, CrowdOutNeitherTargetsNorInitiatorsOfAWorker) {
  worker::Daemon daemon;
  const rlimit files{kLowFileLimit, kLowFileLimit};
  ASSERT_EQ(prlimit(daemon.pid(), RLIMIT_NOFILE, &files, nullptr), 0);
  Node first(daemon.attaching());
  const Region first_word(first, 8);
  // One of them is where targets attach, and together they could take every descriptor.
  std::vector<Door> doors;
  for (const std::string& name : unix_socket_names(daemon.pid())) {
    if (name.starts_with("@rdmo-")) doors.push_back(Door::unix_socket(name));
  }
  if (on_link("tcp")) doors.push_back(Door::port_of(first.address(), true));
  ASSERT_EQ(doors.size(), 2U);
  std::deque<Siege> sieges;
  for (const Door& door : doors) sieges.emplace_back(door, 200);

  Initiator caller(first.address());
  EXPECT_EQ(caller.run(Verb::kWrite, pattern(8, 1), {{first_word.remote(), 8}}), 0);
  Peer([&](Channel& /*parent*/) { EXPECT_TRUE(worker::has_worker(Node(daemon.attaching()))); }).join();
}

// A counter, a clock or an address would leave some bit the same in nearly all, or in nearly all differences.
TEST(Strangers, CannotGuessTheProvidersKeys) {
  constexpr int kKeys = 256;
  const Options options{.hints = [](fi_info& hints) { hints.domain_attr->mr_mode = FI_MR_PROV_KEY; }};
  const auto first_key = [&] {
    Node node(options);
    return Region(node, 8).remote().key;
  };
  Peer twin([&](Channel& parent) { parent.send(first_key()); });
  EXPECT_NE(first_key(), twin.receive<uint64_t>());

  Node node(options);
  std::array<int, 64> ones{};
  std::array<int, 64> changes{};
  for (uint64_t i = 0, last = 0; i < kKeys; ++i) {
    const uint64_t key = Region(node, 8).remote().key;
    const uint64_t step = key - std::exchange(last, key);
    for (size_t bit = 0; bit < 64; ++bit) {
      ones[bit] += static_cast<int>(key >> bit & 1);
      changes[bit] += static_cast<int>(step >> bit & 1);
    }
  }
  // Ten standard deviations.
  for (size_t bit = 0; bit < 64; ++bit) {
    EXPECT_NEAR(ones[bit], kKeys / 2.0, 80) << "bit " << bit;
    EXPECT_NEAR(changes[bit], kKeys / 2.0, 80) << "bit " << bit;
  }
}

}  // namespace
}  // namespace rdmo::test::faults
