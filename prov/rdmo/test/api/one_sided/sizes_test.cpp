// SPDX-License-Identifier: BSD-2-Clause
// Messages, RMA and appends of every size, by each path that large data can take.
#include <linux/seccomp.h>
#include <sys/syscall.h>

#include "one_sided/caller.hpp"
#include "one_sided/log.hpp"
#include "one_sided/syscall_filter.hpp"

namespace rdmo::test {
namespace {

void receive_every_size(Side& self) {
  const std::vector<size_t> sizes = boundary_sizes();
  // One buffer serves as the log, the receive buffer and the RMA range in turn.
  const Log log(self, sizes.back() + 16, kFramed);
  uint8_t* buffer = log.data() + sizeof(fi_rdmo_log);
  self.channel.send(log.remote());
  for (const size_t len : sizes) {
    SCOPED_TRACE(len);
    buffer[len] = 0;
    POST(fi_recv(self.ep, buffer, len, nullptr, FI_ADDR_UNSPEC, nullptr));
    EXPECT_EQ(self.rx_ok().len, len);
    EXPECT_TRUE(has_pattern(buffer, len, len));
    self.barrier();
    self.channel.await();
    EXPECT_TRUE(has_pattern(buffer, len, len + 1));
    EXPECT_EQ(buffer[len], 0);
    check(fi_rdmo_log_init(log.get(), log.size(), kFramed));
    self.channel.notify();
    wait_until([&] { return !log.drained(); });
    EXPECT_TRUE(log.take(len, len + 1));
  }
}

void send_every_size(Side& self) {
  const std::vector<size_t> sizes = boundary_sizes();
  Bytes buffer(sizes.back());
  Caller caller(self);
  const auto log = self.channel.receive<Remote>();
  for (const size_t len : sizes) {
    SCOPED_TRACE(len);
    const Local local(buffer.data(), len);
    const Pieces range{{log + sizeof(fi_rdmo_log), len}};
    fill_pattern(buffer.data(), len, len);
    POST(fi_send(self.ep, buffer.data(), len, nullptr, self.peer, nullptr));
    self.tx_ok();
    self.barrier();
    fill_pattern(buffer.data(), len, len + 1);
    EXPECT_EQ(caller.run(Verb::kWrite, local, range), 0);
    std::memset(buffer.data(), 0, len);
    EXPECT_EQ(caller.run(Verb::kRead, local, range), 0);
    EXPECT_TRUE(has_pattern(buffer.data(), len, len + 1));
    self.barrier();
    EXPECT_EQ(caller.run(Verb::kAppend, local, {{log, len}}), 0);
  }
}

enum class Cma { kAllowed, kSwitchedOff, kRefused, kRefusedOnceConnected };

// Bytes of large data by path, over both processes.
struct Paths {
  uint64_t cma = 0;
  uint64_t rdma = 0;
  uint64_t stream = 0;  // In a run on the device, copies between devices too.
};

Paths play_sizes(Channel& channel, Cma cma, const Role& role) {
  Options options = cma == Cma::kSwitchedOff ? without_cma() : Options{};
  options.stats = true;
  const auto refuse = [] {
    filter_syscalls({SYS_process_vm_readv, SYS_process_vm_writev}, SECCOMP_RET_ERRNO | EPERM,
                    SECCOMP_RET_ALLOW);
  };
  if (cma == Cma::kRefused) refuse();
  Side self(channel, options);
  EXPECT_EQ(Caller(self).flush(), 0);
  self.barrier();
  if (cma == Cma::kRefusedOnceConnected) refuse();
  self.barrier();
  role(self);
  self.barrier();
  const Stats stats = self.close_for_stats();
  EXPECT_GT(stats.at(link_name()), 0U);
  return {stats.at("cma_bytes"), stats.at("rdma_bytes"), stats.at("stream_bytes") + stats.at("ipc_bytes")};
}

// A seccomp filter cannot be lifted, so both sides are children.
Paths move_every_size(Cma at_initiator, Cma at_target) {
  Peer target([&](Channel& parent) {
    Peer initiator(
        [&](Channel& channel) { channel.send(play_sizes(channel, at_initiator, send_every_size)); });
    const Paths mine = play_sizes(initiator, at_target, receive_every_size);
    const auto theirs = initiator.receive<Paths>();
    parent.send(Paths{mine.cma + theirs.cma, mine.rdma + theirs.rdma, mine.stream + theirs.stream});
  });
  target.sleep_until_ready();
  return target.receive<Paths>();
}

uint64_t largest_size() { return boundary_sizes().back(); }

// A message, a write, a read and an append. A worker receives the write and the append, and counts them
// itself.
uint64_t counted_bytes() { return (with_worker() ? 2 : 4) * largest_size(); }

void expect_only_streaming(const Paths& paths) {
  EXPECT_EQ(paths.cma, 0U);
  EXPECT_EQ(paths.rdma, 0U);
  EXPECT_GE(paths.stream, counted_bytes());
}

// The data is shared between CMA and the stream, in parts that depend on timing.
void expect_either_way(const Paths& paths) {
  EXPECT_EQ(paths.rdma, 0U);
  EXPECT_GE(paths.cma + paths.stream, counted_bytes());
}

TEST_IF(!on_link("shm") && !on_nic(), EverySize, ArrivesByTheSocket) {
  expect_only_streaming(move_every_size(Cma::kAllowed, Cma::kAllowed));
}

TEST_IF(on_nic(), EverySize, ArrivesByRdma) {
  const Paths paths = move_every_size(Cma::kAllowed, Cma::kAllowed);
  EXPECT_EQ(paths.cma, 0U);
  EXPECT_GE(paths.rdma, 2 * largest_size());
}

TEST_IF(on_link("shm"), EverySize, ArrivesWithCma) {
  expect_either_way(move_every_size(Cma::kAllowed, Cma::kAllowed));
}

TEST_IF(on_link("shm"), EverySize, ArrivesWithCmaSwitchedOff) {
  expect_only_streaming(move_every_size(Cma::kSwitchedOff, Cma::kSwitchedOff));
}

TEST_IF(on_link("shm"), EverySize, ArrivesWithCmaRefusedToBoth) {
  expect_only_streaming(move_every_size(Cma::kRefused, Cma::kRefused));
}

TEST_IF(on_link("shm"), EverySize, ArrivesWithCmaRefusedOnceConnected) {
  expect_only_streaming(move_every_size(Cma::kRefusedOnceConnected, Cma::kRefusedOnceConnected));
}

TEST_IF(on_link("shm"), EverySize, ArrivesWithCmaRefusedToTheInitiator) {
  expect_either_way(move_every_size(Cma::kRefused, Cma::kAllowed));
}

TEST_IF(on_link("shm"), EverySize, ArrivesWithCmaRefusedToTheTarget) {
  expect_only_streaming(move_every_size(Cma::kAllowed, Cma::kRefused));
}

// The calls with one buffer take a path of their own for these.
TEST(SmallSizes, ArriveByTheShortCallsAndTouchNothingElse) {
  constexpr size_t kGuard = 64;
  Rig rig;
  const Log log(rig.target, 4 * kKiB, FI_RDMO_LOG_RING | kFramed);
  const Region region(rig.target, kKiB);
  const Remote inside = region.remote() + kGuard;
  const auto holds_only = [&](size_t len, uint64_t seed) {
    const bool right = has_pattern(region.data() + kGuard, len, seed) &&
                       all_bytes(region.data(), kGuard, 0) &&
                       all_bytes(region.data() + kGuard + len, kGuard, 0);
    std::memset(region.data(), 0, region.size());
    return right;
  };
  for (size_t len = 0; len <= 260; len += len < 70 ? 1 : scaled(1, 19)) {
    SCOPED_TRACE(len);
    const Bytes data = pattern(len, len);
    POST(fi_trecv(rig.target.ep, region.data() + kGuard, 300, nullptr, FI_ADDR_UNSPEC, len, 0, nullptr));
    POST(fi_tsenddata(rig.self.ep, data.data(), len, nullptr, ~len, rig.self.peer, len, nullptr));
    const Completion received = rig.target.rx_ok();
    EXPECT_TRUE(received.len == len && received.tag == len && received.data == ~len);
    EXPECT_TRUE(holds_only(len, len));
    POST(fi_write(rig.self.ep, data.data(), len, nullptr, rig.self.peer, inside.addr, inside.key, nullptr));
    rig.self.tx_ok(2);
    EXPECT_TRUE(holds_only(len, len));
    EXPECT_EQ(rig.self.append(log.remote(), len, len), 0);
    EXPECT_TRUE(log.take(len, len));
  }
}

TEST_IF(on_link("shm") && !with_worker(), Cma, FetchesRecordsWithoutTheirSender) {
  constexpr size_t kRecords = 3;
  Rig rig({.stats = true});
  const Log log(rig.target, kMiB, kFramed);
  const Bytes data = pattern(kPulled, 1);
  ASSERT_EQ(rig.self.flush(), 0);
  for (size_t i = 0; i < kRecords; ++i) rig.self.start(Verb::kAppend, data, {{log.remote(), kPulled}});
  rig.self.paused = true;
  wait_until([&] { return log.tail() == kRecords * framed_size(kPulled); });
  for (size_t i = 0; i < kRecords; ++i) EXPECT_TRUE(log.take(kPulled, 1));
  rig.self.tx_ok(kRecords);
  EXPECT_EQ(rig.target.close_for_stats().at("cma_bytes"), kRecords * kPulled);
}

TEST_IF(on_link("shm"), Cma, FetchesAMessageAndAWriteWithoutTheirSender) {
  Rig rig({.stats = true});
  const Region region(rig.target, 2 * kMiB);
  const Bytes data = pattern(kMiB, 1);
  ASSERT_EQ(rig.self.flush(), 0);
  if (with_worker()) {
    // The flush has reached only the worker.
    POST(fi_recv(rig.target.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
    POST(fi_inject(rig.self.ep, nullptr, 0, rig.self.peer));
    rig.target.rx_ok();
  }
  POST(fi_recv(rig.target.ep, region.data(), kMiB, nullptr, FI_ADDR_UNSPEC, nullptr));
  POST(fi_send(rig.self.ep, data.data(), kMiB, nullptr, rig.self.peer, nullptr));
  rig.self.start(Verb::kWrite, data, {{region.remote() + kMiB, kMiB}}, {.flags = FI_REMOTE_CQ_DATA});
  rig.self.paused = true;
  rig.target.rx_ok(2);
  EXPECT_TRUE(has_pattern(region.data(), kMiB, 1));
  EXPECT_TRUE(has_pattern(region.data() + kMiB, kMiB, 1));
  rig.self.tx_ok(2);
  EXPECT_EQ(rig.target.close_for_stats().at("cma_bytes"), with_worker() ? kMiB : 2 * kMiB);
  EXPECT_EQ(rig.self.close_for_stats().at("cma_bytes"), 0U);
}

}  // namespace
}  // namespace rdmo::test
