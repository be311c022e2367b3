// SPDX-License-Identifier: BSD-2-Clause
// A mapping of a neighbour's region ends with that region, and with that neighbour.
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "messaging/host.hpp"
#include "one_sided/caller.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::worker {
namespace {

bool maps_regions() { return on_link("shm") && !with_worker(); }

TEST_IF(maps_regions(), MappingsEnd, WithATargetThatDiedWhileTheInitiatorIdled) {
  for (const Verb verb : {Verb::kWrite, Verb::kRead, Verb::kAdd}) {
    Peer target([](Channel& parent) {
      Side self(parent);
      const Memory memory(self, Kind::kAllocated, kKiB);
      parent.send(memory->remote());
      parent.await();
    });
    Side self(target);
    Caller caller(self);
    const Pieces word{{target.receive<Remote>(), 8}};
    const Bytes data(8);
    for (int i = 0; i < 2; ++i) ASSERT_EQ(caller.run(verb, data, word), 0);
    self.paused = true;
    target.kill();
    std::this_thread::sleep_for(kQuietTime);
    EXPECT_EQ(caller.run(verb, data, word), FI_ECONNRESET);
  }
}

constexpr size_t kWriteBytes = 4 * kMiB;
uint8_t* guarded_page = nullptr;

// Stops in the midst of a write by its mapping, where the source has a page that it may not read yet.
void write_and_stop_halfway(Channel& parent) {
  Side self(parent);
  Caller caller(self);
  const auto region = parent.receive<Remote>();
  auto* source = static_cast<uint8_t*>(
      mmap(nullptr, kWriteBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::memset(source, 1, kWriteBytes);
  ASSERT_EQ(caller.run(Verb::kWrite, {source, 1}, {{region, 1}}), 0);
  guarded_page = source + kWriteBytes / 2;
  mprotect(guarded_page, 1, PROT_NONE);
  (void)std::signal(SIGSEGV, [](int /*number*/) {
    (void)raise(SIGSTOP);
    mprotect(guarded_page, 1, PROT_READ);  // NOLINT(bugprone-signal-handler,cert-sig30-c,cert-msc54-cpp)
  });
  parent.barrier();
  EXPECT_EQ(caller.run(Verb::kWrite, {source, kWriteBytes}, {{region, kWriteBytes}}), 0);
}

void check_close_under_a_writer(bool closes_endpoint, bool kills) {
  Peer writer(write_and_stop_halfway);
  Side self(writer, {.settings = {{"FI_RDMO_TIMEOUT", "1"}}});
  const Memory memory(self, Kind::kAllocated, kWriteBytes);
  fid_mr* mr = nullptr;
  check(fi_mr_reg(self.domain, memory->data(), kWriteBytes, kRemoteAccess, 0, 0xc105e, 0, &mr, nullptr));
  writer.send(Remote{0, fi_mr_key(mr)});
  writer.barrier();
  wait_until([&] {
    return std::count(memory->data(), memory->data() + kWriteBytes, 1) >= static_cast<ptrdiff_t>(kMiB);
  });
  if (closes_endpoint) self.close_endpoint();
  if (kills) {
    writer.kill();
  } else {
    ASSERT_EQ(fi_close(&mr->fid), -FI_EBUSY);
    writer.resume();
  }
  ASSERT_EQ(fi_close(&mr->fid), 0);
  std::memset(memory->data(), 2, kWriteBytes);
  if (!kills) writer.join();
  EXPECT_TRUE(all_bytes(memory->data(), kWriteBytes, 2));
}

TEST_IF(maps_regions(), MappingsEnd, BeforeTheirRegionCloses) { check_close_under_a_writer(false, false); }

TEST_IF(maps_regions(), MappingsEnd, BeforeTheirRegionClosesAlthoughTheEndpointHas) {
  check_close_under_a_writer(true, false);
}

TEST_IF(maps_regions(), MappingsEnd, WithAWriterThatIsKilled) {
  check_close_under_a_writer(false, true);
  check_close_under_a_writer(true, true);
}

}  // namespace
}  // namespace rdmo::test::worker
