// SPDX-License-Identifier: BSD-2-Clause
// A thread that is held up in the provider holds up no thread on another endpoint of its domain.
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "messaging/host.hpp"
#include "messaging/transfer.hpp"
#include "one_sided/allocation_count.hpp"
#include "one_sided/log.hpp"
#include "worker/daemon.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::messaging {
namespace {

// A page that holds the first thread that touches it, until it is opened.
class TrapPage {
 public:
  explicit TrapPage(void* page) : page_(page) {
    sem_init(&opened, 0, 0);
    caught = false;
    before_ = std::signal(SIGSEGV, [](int /*number*/) {
      caught = true;
      sem_wait(&opened);  // NOLINT(bugprone-signal-handler,cert-sig30-c,cert-msc54-cpp)
    });
    mprotect(page_, 1, PROT_NONE);
  }
  TrapPage(const TrapPage&) = delete;
  TrapPage& operator=(const TrapPage&) = delete;
  ~TrapPage() { (void)std::signal(SIGSEGV, before_); }

  static void await_thread() {
    wait_until([] { return caught.load(); });
  }
  void open() {
    mprotect(page_, 1, PROT_READ | PROT_WRITE);
    sem_post(&opened);
  }

 private:
  static inline sem_t opened;
  static inline std::atomic<bool> caught;
  void* page_;
  sighandler_t before_;
};

// Registered pages that a TrapPage may be put on.
using Pages = std::unique_ptr<uint8_t, void (*)(void*)>;
size_t page_bytes() { return static_cast<size_t>(getpagesize()); }
Pages allocate_pages(size_t count) {
  return {static_cast<uint8_t*>(std::aligned_alloc(page_bytes(), count * page_bytes())), std::free};
}

// An endpoint that talks to itself, and that only calls on its own queues drive.
struct Loner : Node {
  explicit Loner(const Options& options = {}) : Node(options) { paused = true; }
  explicit Loner(Node& first, const Options& options) : Node(first, options) { paused = true; }

  void append(Remote log) {
    const uint64_t record = 1;
    check(fi_rdmo_append(ep, &record, sizeof record, nullptr, itself, log.addr, log.key, nullptr));
    tx_ok();
  }

  const fi_addr_t itself = insert(address());
};

bool traps_work() { return on_link("shm") && !with_worker() && !under_sanitizer(); }

TEST_IF(traps_work(), ThreadsApart, AnAppendHoldsUpOnlyThoseToRegionsThatOverlapItsOwn) {
  for (const bool one_domain : {true, false}) {
    Loner first;
    Loner second(first, {});
    std::optional<Loner> third;
    one_domain ? third.emplace(first, Options{}) : third.emplace();
    const Pages memory = allocate_pages(2);
    // The log's header ends the first page, so its records are in the second.
    auto* log = reinterpret_cast<fi_rdmo_log*>(memory.get() + page_bytes()) - 1;
    const size_t bytes = fi_rdmo_log_size(page_bytes());
    check(fi_rdmo_log_init(log, bytes, 0));
    const Region narrow(first, log, bytes, kRemoteAccess);
    const Region wide(*third, memory.get(), 2 * page_bytes(), kRemoteAccess);
    const Log other(first, kKiB, 0);

    TrapPage trap(log + 1);
    std::jthread held = start_thread([&] { first.append(narrow.remote()); });
    TrapPage::await_thread();
    second.append(other.remote());
    deliver(second, second.itself, second);
    Sleeper overlapping([&] { third->append(wide.remote() + (page_bytes() - sizeof *log)); });
    progress_for(kChance);
    EXPECT_FALSE(overlapping.finished());
    trap.open();
    overlapping.join();
    held.join();
    EXPECT_EQ(fi_rdmo_log_tail(log), 2 * sizeof(uint64_t));
    EXPECT_EQ(other.tail(), sizeof(uint64_t));
  }
}

// While `waiting` blocks, `bystander` sends and changes its addresses.
void expect_no_stall(Loner& bystander, const Sleeper& waiting) {
  deliver(bystander, bystander.itself, bystander);
  fi_addr_t again = bystander.insert(bystander.address());
  deliver(bystander, again, bystander);
  check(fi_av_remove(bystander.av, &again, 1, 0));
  const Region local(bystander, 8, FI_SEND);
  EXPECT_FALSE(waiting.finished());
}

TEST_IF(on_link("tcp"), ThreadsApart, ACloseThatWaitsForAPeerStallsNoOtherEndpoint) {
  Duo duo;
  Loner bystander(duo.sender, {});
  for (int i = 0; i < 3000; ++i) duo.deliver();
  duo.sender.paused = duo.receiver.paused = true;
  Buffer out(kEagerBytes, 1);
  // More than the receiver's kernel takes, and too little to ask for credit.
  for (int i = 0; i < 150; ++i) {
    post_send(duo.sender, duo.to, out);
    duo.sender.tx_ok();
  }
  Sleeper closing([&] { EXPECT_EQ(duo.sender.try_close_endpoint(), 0); });
  expect_no_stall(bystander, closing);
  duo.receiver.paused = false;
  closing.join();
}

TEST_IF(traps_work(), ThreadsApart, ACloseThatWaitsForANeighbourStallsNoOtherEndpoint) {
  Loner target;
  Loner bystander(target, {});
  const worker::Memory memory(target, worker::Kind::kAllocated, page_bytes());
  Region region(target, memory->data(), page_bytes(), kRemoteAccess);
  Initiator writer(target.address());
  const Pages source = allocate_pages(1);
  const auto write = [&] {
    return writer.run(Verb::kWrite, {source.get(), kKiB}, {{region.remote(), kKiB}});
  };
  target.paused = false;
  for (int i = 0; i < 2; ++i) ASSERT_EQ(write(), 0);
  writer.paused = true;

  TrapPage trap(source.get());
  const std::jthread held = start_thread([&] { EXPECT_EQ(write(), 0); });
  TrapPage::await_thread();
  Sleeper closing([&] { region.close(); });
  expect_no_stall(bystander, closing);
  trap.open();
  closing.join();
}

TEST_IF(worker::once_only(), ThreadsApart, ACallThatWaitsForTheWorkerStallsNoOtherEndpoint) {
  const worker::Daemon daemon;
  Loner bystander(daemon.attaching());
  Node other(bystander, daemon.attaching({.enable = false}));
  other.paused = true;
  const Owned<fid_cntr> counter = open_counter(bystander.domain);
  std::optional<Region> region;
  const std::array<std::function<void()>, 6> calls{
      [&] { check(fi_enable(other.ep)); },
      [&] { region.emplace(bystander, kKiB); },
      [&] { check(fi_mr_bind(region->mr(), &counter->fid, FI_REMOTE_WRITE)); },
      [&] { check(fi_mr_refresh(region->mr(), nullptr, 0, 0)); },
      [&] { region.reset(); },
      [&] { other.close_endpoint(); }};
  for (const std::function<void()>& call : calls) {
    daemon.stop();
    Sleeper waiting(call);
    expect_no_stall(bystander, waiting);
    daemon.resume();
    waiting.join();
  }
}

}  // namespace
}  // namespace rdmo::test::messaging
