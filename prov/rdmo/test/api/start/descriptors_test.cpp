// SPDX-License-Identifier: BSD-2-Clause
// Jobs start within an ordinary user's limit on descriptors, which also bounds those in flight on sockets.
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "faults/gauges.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"
#include "worker/daemon.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::start {
namespace {

using namespace messaging;
using faults::ScopedLimit;

bool on_shm_alone() { return on_link("shm") && !with_worker(); }

Options shm_or_tcp(bool stats = false) {
  return {.settings = {{"FI_RDMO_LINKS", "shm,tcp"}, {"FI_RDMO_TIMEOUT", "1"}}, .stats = stats};
}

// For a child. Root's capabilities lift the limit on descriptors in flight.
void drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  if (syscall(SYS_capset, &header, none.data()) != 0) fail("cannot give up capabilities");
}

// While this lives the process can pass no descriptor, as when stopped peers have not taken the user's.
class FullFlight {
 public:
  FullFlight() {
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends_.data()) != 0) fail("socketpair failed");
    // The count is the user's, so ours alone have to pass the limit: other processes' may leave at any time.
    for (rlim_t i = 0; i <= kLimit; ++i) wait_until([&] { return pass_one(); });
    limit_.emplace(RLIMIT_NOFILE, kLimit);
    if (pass_one() || errno != ETOOMANYREFS) fail("the kernel does not limit descriptors in flight");
  }
  FullFlight(const FullFlight&) = delete;
  FullFlight& operator=(const FullFlight&) = delete;
  ~FullFlight() { std::ranges::for_each(ends_, close); }

 private:
  static constexpr rlim_t kLimit = 100;

  bool pass_one() {
    char byte = 0;
    iovec part{&byte, 1};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};  // It names descriptor 0.
    msghdr message{nullptr, 0, &part, 1, control.data(), control.size(), 0};
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    return sendmsg(ends_[0], &message, 0) == 1;
  }

  std::optional<ScopedLimit> limit_;
  std::array<int, 2> ends_{};
};

// Every rank posts all its sends before any makes progress.
void be_a_rank(Channel& launcher, size_t rank, size_t ranks) {
  drop_capabilities();
  const ScopedLimit files(RLIMIT_NOFILE, 1024);
  Node self({.settings = {{"FI_RDMO_LINKS", "shm,tcp"}}, .stats = true});
  self.paused = true;
  launcher.send(self.address());
  launcher.sleep_until_ready();
  for (size_t i = 0; i < ranks; ++i) self.insert(launcher.receive<Address>());
  std::vector<size_t> heard(ranks, rank);
  for (size_t other = 0; other < ranks; ++other) {
    if (other == rank) continue;
    check(fi_trecv(self.ep, &heard[other], sizeof rank, nullptr, FI_ADDR_UNSPEC, other, 0, nullptr));
    check(fi_tsend(self.ep, &rank, sizeof rank, nullptr, other, rank, nullptr));
  }
  launcher.notify();
  launcher.sleep_until_ready();
  launcher.await();
  self.paused = false;
  self.tx_ok(ranks - 1);
  self.rx_ok(ranks - 1);
  for (size_t other = 0; other < ranks; ++other) EXPECT_EQ(heard[other], other);
  launcher.notify();
  launcher.sleep_until_ready();
  launcher.await();
  launcher.send(self.close_for_stats().at("shm"));
}

TEST_IF(on_shm_alone() && !small_scale(), JobStart, AnAllToAllTakesSharedMemoryForEveryPair) {
  const char* wanted = std::getenv("RDMO_TEST_RANKS");
  const size_t count = wanted != nullptr ? std::stoul(wanted) : 40;
  std::deque<Peer> ranks;
  for (size_t rank = 0; rank < count; ++rank)
    ranks.emplace_back([&](Channel& launcher) { be_a_rank(launcher, rank, count); });
  std::vector<Address> addresses;
  addresses.reserve(count);
  for (Peer& rank : ranks) addresses.push_back(rank.receive<Address>());
  for (Peer& rank : ranks) rank.send_bytes(addresses.data(), count * sizeof(Address));
  for (int barrier = 0; barrier < 2; ++barrier) {
    for (Peer& rank : ranks) rank.await();
    for (Peer& rank : ranks) rank.notify();
  }
  uint64_t by_shm = 0;
  for (Peer& rank : ranks) by_shm += rank.receive<uint64_t>();
  EXPECT_EQ(by_shm, count * (count - 1));
}

TEST_IF(on_shm_alone(), FullFlights, KeepNoNeighbourFromSharedMemoryOrFromAMapping) {
  Peer([](Channel& /*parent*/) {
    drop_capabilities();
    Duo duo(shm_or_tcp(true), shm_or_tcp());
    const worker::Memory word(duo.receiver, worker::Kind::kAllocated, 8);
    const FullFlight full;
    duo.deliver();
    for (uint64_t value = 1; value <= 3; ++value) {
      POST(fi_write(duo.sender.ep, &value, sizeof value, nullptr, duo.to, 0, word->remote().key, nullptr));
      duo.sender.tx_ok();
      duo.deliver();
      EXPECT_EQ(*word->as<uint64_t>(), value);
    }
    const Stats stats = duo.sender.close_for_stats();
    EXPECT_EQ(stats.at("tcp"), 0U);
    EXPECT_EQ(stats.at("direct"), 2U);
  }).join();
}

TEST_IF(on_shm_alone(), FullFlights, KeepNoTargetFromItsWorker) {
  worker::Daemon daemon;
  Peer([&](Channel& /*parent*/) {
    drop_capabilities();
    const FullFlight full;
    EXPECT_TRUE(worker::has_worker(Node(daemon.attaching())));
  }).join();
}

// Sends one message from a process that is not dumpable. Nobody can open its descriptors, so it has to pass
// them. Returns the dialler's warnings.
std::string dial_undumpable(bool room_comes, const char* link) {
  Peer acceptor([](Channel& parent) {
    drop_capabilities();
    Node self(shm_or_tcp());
    parent.send(self.address());
    parent.await();
  });
  const auto address = acceptor.receive<Address>();
  Peer dialler([&](Channel& parent) {
    drop_capabilities();
    prctl(PR_SET_DUMPABLE, 0);
    Node self(shm_or_tcp(true));
    const LogCapture log(FI_LOG_WARN);
    std::optional<FullFlight> full(std::in_place);
    Buffer out(8, 1);
    post_send(self, self.insert(address), out, {.flags = FI_DELIVERY_COMPLETE});
    progress_for(kChance);
    if (room_comes) full.reset();
    self.tx_ok();
    full.reset();
    EXPECT_EQ(self.close_for_stats().at(link), 1U);
    std::array<char, 1024> text{};
    log.text().copy(text.data(), text.size() - 1);
    parent.send(text);
  });
  const auto text = dialler.receive<std::array<char, 1024>>();
  acceptor.notify();
  return text.data();
}

TEST_IF(on_shm_alone(), FullFlights, DelayADiallerThatMustPassItsMemory) {
  EXPECT_EQ(dial_undumpable(true, "shm"), "");
}

TEST_IF(on_shm_alone() && !small_scale(), FullFlights, ThatLastLeaveTheNextLinkAndOneWarning) {
  const std::string warnings = dial_undumpable(false, "tcp");
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1) << warnings;
  EXPECT_NE(warnings.find("in flight"), std::string::npos) << warnings;
}

TEST_IF(on_shm_alone() && faults::counts_bytes(), SlowerLinks, GetOneWarningWhenTheNeighbourHangsUp) {
  Peer neighbour([](Channel& parent) {
    Side self(parent, shm_or_tcp());
    const ScopedLimit no_mapping(RLIMIT_AS, faults::mapped_bytes() + kMiB);
    parent.notify();
    receive_one(self);
    parent.await();
  });
  Side self(neighbour, shm_or_tcp());
  const LogCapture log(FI_LOG_WARN);
  neighbour.await();
  send_one(self, self.peer);
  EXPECT_EQ(std::ranges::count(log.text(), '\n'), 1) << log.text();
  EXPECT_TRUE(log.mentions("is reached by tcp"));
  EXPECT_TRUE(log.mentions("shm: the peer hung up"));
  neighbour.notify();
}

TEST_IF(faults::on_own_link() && !with_worker(), Endpoints, ShareAllDescriptorsButTheirPollerAndListeners) {
  constexpr size_t kEndpoints = 10;
  Node first(shm_or_tcp());
  const size_t before = open_descriptors().size();
  std::deque<Node> others;
  while (others.size() < kEndpoints) others.emplace_back(first, shm_or_tcp());
  EXPECT_EQ(open_descriptors().size() - before, 3 * kEndpoints);
}

}  // namespace
}  // namespace rdmo::test::start
