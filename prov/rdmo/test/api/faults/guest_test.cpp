// SPDX-License-Identifier: BSD-2-Clause
// The process is the application's: its signals, its mappings, its exit and its files.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>

#include "faults/gauges.hpp"
#include "faults/traffic.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::faults {
namespace {

Options with_a_thread() {
  return {.hints = [](fi_info& hints) { hints.domain_attr->data_progress = FI_PROGRESS_AUTO; }};
}

// Each signal's handler, flags and place in the mask.
std::vector<std::tuple<sighandler_t, int, int>> dispositions() {
  std::vector<std::tuple<sighandler_t, int, int>> all;
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    all.emplace_back(action.sa_handler, action.sa_flags, sigismember(&blocked, number));
  }
  return all;
}

TEST_IF(!on_link("ucx"), Signals, KeepTheirDispositions) {
  Peer([](Channel& /*parent*/) {
    // The plugin was loaded before this test began.
    for (const auto& [handler, flags, blocked] : dispositions()) {
      Dl_info owner{};
      if (dladdr(reinterpret_cast<void*>(handler), &owner) == 0) continue;
      EXPECT_EQ(std::string(owner.dli_fname).find("librdmo"), std::string::npos);
    }
    std::signal(SIGPIPE, SIG_DFL);
    const auto before = dispositions();
    {
      Couple couple(with_a_thread());
      couple.exchange();
      EXPECT_EQ(dispositions(), before);
    }
    EXPECT_EQ(dispositions(), before);
  }).join();
}

std::atomic<size_t> interruptions{0};

void start_a_storm() {
  struct sigaction action {};
  action.sa_handler = [](int /*number*/) { ++interruptions; };
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGUSR2;
  const timespec period{0, static_cast<long>(scaled(200'000, 4'000'000))};
  const itimerspec when{period, period};
  timer_t timer{};
  if (sigaction(SIGUSR2, &action, nullptr) != 0 || timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
      timer_settime(timer, 0, &when, nullptr) != 0)
    fail("cannot start a timer");
}

TEST(Signals, ThatInterruptEveryCallFailNothingAndCutNoWaitShort) {
  Peer([](Channel& /*parent*/) {
    start_a_storm();
    for (size_t round = 0; round < scaled(3, 1) || interruptions < scaled(100, 10); ++round) {
      Couple couple({.wait = FI_WAIT_UNSPEC});
      couple.exchange();
      fi_cq_tagged_entry entry{};
      const auto start = std::chrono::steady_clock::now();
      EXPECT_EQ(fi_cq_sread(couple.nodes[0].tx_cq, &entry, 1, nullptr, 10), -FI_EAGAIN);
      EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(10));
    }
  }).join();
}

// A sleeper is woken through its socket, so shared memory writes to one too.
TEST(Signals, OfABrokenPipeAreNotRaised) {
  Peer([](Channel& /*parent*/) {
    std::signal(SIGPIPE, SIG_DFL);
    Peer victim([](Channel& parent) {
      Side self(parent, {.wait = FI_WAIT_UNSPEC});
      messaging::receive_one(self);
      fid* queue = &self.rx_cq->fid;
      wait_until([&] { return fi_trywait(self.fabric, &queue, 1) == 0; });
      self.paused = true;
      parent.barrier();
    });
    Side self(victim);
    messaging::send_one(self, self.peer);
    victim.await();
    victim.kill();
    // With no progress in between, the first meets the closed socket, and the others its reset.
    messaging::Buffers out;
    for (int i = 0; i < 4; ++i)
      messaging::post_send(self, self.peer, out.emplace_back(8, 1), {.flags = FI_DELIVERY_COMPLETE});
    for (size_t i = 0; i < out.size(); ++i) EXPECT_NE(self.wait_tx().err, 0);
  }).join();
}

// Anything that remembered the old pages would move stale bytes.
TEST(Mappings, MayBeReplacedAtTheSameAddress) {
  constexpr size_t kBytes = 192 * kKiB;
  void* area = mmap(nullptr, 3 * kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(area, MAP_FAILED);
  auto* out = static_cast<uint8_t*>(area);
  uint8_t* in = out + kBytes;
  uint8_t* exposed = in + kBytes;
  messaging::Duo duo;
  for (uint64_t seed = 0; seed < 2; ++seed) {
    // One call unmaps and maps, so that no other thread gets the addresses in between.
    ASSERT_EQ(mmap(area, 3 * kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              area);
    fill_pattern(out, kBytes, seed);
    const Region region(duo.receiver, exposed, kBytes, kRemoteAccess);
    POST(fi_recv(duo.receiver.ep, in, kBytes, nullptr, FI_ADDR_UNSPEC, nullptr));
    POST(fi_send(duo.sender.ep, out, kBytes, nullptr, duo.to, nullptr));
    POST(fi_write(duo.sender.ep, out, kBytes, nullptr, duo.to, 0, region.remote().key, nullptr));
    duo.sender.tx_ok(2);
    duo.receiver.rx_ok();
    EXPECT_TRUE(has_pattern(in, kBytes, seed));
    EXPECT_TRUE(has_pattern(exposed, kBytes, seed));
  }
  munmap(area, 3 * kBytes);
}

// exit() runs libfabric's destructor, which unloads the providers.
void exit_amid_traffic(const Options& options) {
  Peer leaver([&](Channel& parent) {
    Party self(parent, options);
    self.traffic.exchange(self.host);
    wait_until([&] {
      self.host.drain();
      return parent.ready();
    });
    self.traffic.start_transmits();
    std::exit(EXIT_SUCCESS);
  });
  Party self(leaver, {.caps = messaging::kDirectedCaps});
  self.traffic.source = self.peer;
  self.traffic.exchange(self.host);
  leaver.notify();
  self.traffic.start_transmits();
  check(self.traffic.start(Kind::kReceive, 1));
  self.traffic.settle(self.host);
  leaver.join();
}

// LeakSanitizer would report, or not, whatever happened to be unreachable in a forked child.
TEST_IF(!under_sanitizer(), Exit, WithoutClosingIsCleanAndFailsThePeersOperations) { exit_amid_traffic({}); }

TEST_IF(!under_sanitizer(), Exit, WithoutClosingIsCleanWhileTheProgressThreadRuns) {
  exit_amid_traffic(with_a_thread());
}

// The files that a process has open or has mapped for sharing, and the paths of its Unix sockets.
std::set<std::string> files_of(pid_t process) {
  const std::string directory = "/proc/" + std::to_string(process);
  const std::vector<std::string> names = descriptor_names(process);
  std::set<std::string> files;
  for (const std::string& name : names) {
    if (name.starts_with('/')) files.insert(name);
  }
  std::ifstream maps(directory + "/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line[line.find(' ') + 4] == 's' && line.find('/') != std::string::npos)
      files.insert(line.substr(line.find('/')));
  }
  for (const std::string& path : unix_socket_names(process)) {
    if (!path.starts_with('@')) files.insert(path);
  }
  std::erase_if(files, [](const std::string& file) {
    return file.starts_with("/memfd:") || file.starts_with("/dev/infiniband/") || file.starts_with("/proc/");
  });
  return files;
}

// What has no name while the process lives cannot be left by SIGKILL.
TEST_IF(!on_link("ucx"), Files, AreNeverMade) {
  const std::set<std::string> before = files_of(getpid());
  messaging::Duo duo({.wait = FI_WAIT_FD});
  duo.deliver();
  fi_rdmo_mem_ops* allocator = nullptr;
  check(fi_open_ops(&duo.receiver.domain->fid, FI_RDMO_MEM_OPS, 0, reinterpret_cast<void**>(&allocator),
                    nullptr));
  void* memory = nullptr;
  check(allocator->alloc(kKiB, &memory));
  EXPECT_EQ(files_of(getpid()), before);
  check(allocator->free(memory));
}

}  // namespace
}  // namespace rdmo::test::faults
