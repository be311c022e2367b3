// SPDX-License-Identifier: BSD-2-Clause
// A worker without capabilities, under Yama's ptrace_scope 1. The virtual machine has that.
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <fstream>

#include "worker/daemon.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::network {
namespace {

bool under_yama() {
  int scope = 0;
  std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
  return scope == 1 && geteuid() != 0 && worker::once_only() && !with_worker();
}

const uint64_t kBeacon = 0xbeac04;

void read_on_request(Channel& parent) {
  for (;;) {
    parent.sleep_until_ready();
    uint64_t copy = 0;
    const iovec local{&copy, sizeof copy};
    const iovec remote{const_cast<uint64_t*>(&kBeacon), sizeof copy};
    parent.send(process_vm_readv(parent.receive<pid_t>(), &local, 1, &remote, 1, 0) > 0 && copy == kBeacon);
  }
}

// Stands in for a debugger that the target has named: a sibling, which says whether it can read the target.
struct Debugger {
  Debugger() : process(read_on_request) {}
  bool can_read(pid_t target) {
    process.send(target);
    return process.receive<bool>();
  }
  ~Debugger() { process.kill(); }

  Peer process;
};

struct Outcome {
  Stats counts;
  bool debugger_is_tracer;
};

// Has a target that has named its debugger lend a region to a worker, and writes there.
Outcome write_through(worker::Daemon& daemon, worker::Kind kind) {
  Debugger debugger;
  Peer target([&](Channel& parent) {
    prctl(PR_SET_PTRACER, debugger.process.pid());
    Node node(daemon.attaching());
    const worker::Memory region(node, kind, 64);
    node.meet(parent);
    parent.send(region->remote());
    parent.await();
    EXPECT_EQ(*region->as<uint64_t>(), kBeacon);
  });
  Node initiator;
  const fi_addr_t to = initiator.meet(target);
  const auto remote = target.receive<Remote>();
  POST(fi_write(initiator.ep, &kBeacon, sizeof kBeacon, nullptr, to, remote.addr, remote.key, nullptr));
  initiator.tx_ok();
  Outcome outcome{daemon.counts(), debugger.can_read(target.pid())};
  target.notify();
  target.join();
  return outcome;
}

TEST_IF(under_yama(), Yama, ATargetNamesTheWorkerThatWasRefused) {
  worker::Daemon daemon;
  const Outcome outcome = write_through(daemon, worker::Kind::kHeap);
  EXPECT_EQ(outcome.counts.at("cma_bytes"), sizeof kBeacon);
  EXPECT_EQ(outcome.counts.at("relay_bytes"), 0U);
  EXPECT_FALSE(outcome.debugger_is_tracer);
}

TEST_IF(under_yama(), Yama, ATargetKeepsItsTracerWhileTheWorkerNeedsNoCma) {
  worker::Daemon mapping;
  EXPECT_TRUE(write_through(mapping, worker::Kind::kAllocated).debugger_is_tracer);
  worker::Daemon relaying({.settings = {{"FI_RDMO_CMA", "no"}}});
  const Outcome outcome = write_through(relaying, worker::Kind::kHeap);
  EXPECT_EQ(outcome.counts.at("relay_bytes"), sizeof kBeacon);
  EXPECT_TRUE(outcome.debugger_is_tracer);
}

}  // namespace
}  // namespace rdmo::test::network
