// SPDX-License-Identifier: BSD-2-Clause
// A worker that runs out of memory, and one whose copies fail.
#include "worker/famine.h"

#include <sys/mman.h>

#include <filesystem>

#include "one_sided/allocation_count.hpp"
#include "one_sided/log.hpp"
#include "worker/ways.hpp"

namespace rdmo::test::worker {
namespace {

// Fails the allocations of a worker that was launched with it.
class WorkerFamine {
 public:
  WorkerFamine()
      : file_(std::string(sizeof(famine), '\0')),
        shared_(static_cast<famine*>(
            mmap(nullptr, sizeof(famine), PROT_READ | PROT_WRITE, MAP_SHARED, file_.fd(), 0))) {}
  WorkerFamine(const WorkerFamine&) = delete;
  WorkerFamine& operator=(const WorkerFamine&) = delete;
  ~WorkerFamine() { munmap(shared_, sizeof(famine)); }

  [[nodiscard]] Launch launch(const char* cma) const {
    const auto module = std::filesystem::read_symlink("/proc/self/exe").parent_path() / ".libs/famine.so";
    return {.settings = {{"LD_PRELOAD", module}, {"RDMO_TEST_FAMINE", file_.path()}, {"FI_RDMO_CMA", cma}}};
  }

  // While the worker is stopped.
  void begin(uint64_t after, uint64_t duration) {
    shared_->first = shared_->count + after;
    shared_->end = shared_->first + duration;
  }
  // False if no allocation has failed.
  bool end() {
    std::atomic_ref(shared_->end) = 0;
    return std::atomic_ref(shared_->count) > shared_->first;
  }

 private:
  MemoryFile file_;
  famine* shared_;
};

// Appends with CQ data to a strict log, among fetching atomics. Every one has to end while the famine lasts.
bool serve_while_starved(Trio& trio, WorkerFamine& famine, uint64_t after, uint64_t duration) {
  constexpr uint64_t kRecords = 7;
  const Log log(trio.target, kKiB, kFramed | FI_RDMO_LOG_STRICT);
  const Region word(trio.target, sizeof(uint64_t));
  std::array<Bytes, kRecords> records;
  std::array<uint64_t, kRecords> fetched{};
  const uint64_t one = 1;
  wait_until([&] { return trio.self.flush() == 0; });
  trio.worker.stop();
  famine.begin(after, duration);
  for (uint64_t i = 0; i < kRecords; ++i) {
    records[i] = pattern(8, i);
    trio.self.start(
        Verb::kAppend, records[i], {{log.remote(), 8}},
        {.flags = FI_COMPLETION | FI_REMOTE_CQ_DATA, .context = &records[i], .cq_data = after << 8 | i});
    if (i % 3 == 0)
      trio.self.start(Verb::kAdd, {&one, sizeof one}, {{word.remote(), sizeof one}},
                      {.fetched = {&fetched[i], 1}});
  }
  trio.worker.resume();
  std::set<uint64_t> unannounced;
  uint64_t added = 0;
  for (uint64_t i = 0; i < kRecords + (kRecords + 2) / 3; ++i) {
    const int error = trio.self.finish();
    const auto* record = static_cast<const Bytes*>(trio.self.last.op_context);
    if (error == 0 && record != nullptr) unannounced.insert(static_cast<uint64_t>(record - records.data()));
    if (error == 0 && record == nullptr) ++added;
    EXPECT_TRUE(error == 0 || error == FI_ENOMEM || error == FI_ECANCELED || error == FI_ECONNRESET ||
                error == FI_EREMOTEIO)
        << fi_strerror(error);
  }
  const bool struck = famine.end();
  EXPECT_TRUE(struck || unannounced.size() == kRecords);
  EXPECT_GE(*word.as<uint64_t>(), added);
  uint64_t landed = 0;
  for (; landed < kRecords && !log.drained(); ++landed) EXPECT_TRUE(log.take(8, landed));
  EXPECT_TRUE(unannounced.empty() || *unannounced.rbegin() < landed);
  // The connection to the target may be what the worker had to give up.
  wait_until([&] {
    if (const auto entry = poll_cq(trio.target.rx_cq); entry && entry->data >> 8 == after)
      unannounced.erase(entry->data & 0xff);
    return unannounced.empty() || !has_worker(trio.target);
  });
  return struck;
}

TEST_IF(once_only() && !under_sanitizer(), WorkerFailedAllocation, LeavesNoRequestUnansweredAndNoGap) {
  for (const char* cma : {"yes", "no"}) {
    for (const uint64_t duration : {uint64_t{1}, uint64_t{1} << 40}) {
      WorkerFamine famine;
      std::optional<Trio> trio;
      uint64_t after = 0;
      for (bool struck = true; struck && !testing::Test::HasFailure(); ++after) {
        SCOPED_TRACE(testing::Message() << "CMA " << cma << ", " << duration << " from allocation " << after);
        if (!trio || !has_worker(trio->target)) trio.emplace(Options{}, famine.launch(cma));
        struck = serve_while_starved(*trio, famine, after, duration);
      }
      EXPECT_GT(after, 1U) << "nothing was allocated";
    }
  }
}

TEST_IF(once_only(), WorkerFailedCopy, StopsTheStrictLogForTheAppendsBehindIt) {
  const auto page = static_cast<size_t>(getpagesize());
  void* memory = mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Trio trio;
  Region area(trio.target, memory, 2 * page, kRemoteAccess);
  const Log other(trio.target, kKiB, kFramed | FI_RDMO_LOG_STRICT);
  check(fi_rdmo_log_init(area.as<fi_rdmo_log>(), area.size(), FI_RDMO_LOG_STRICT));
  ASSERT_EQ(mprotect(area.data() + page, page, PROT_READ), 0);
  EXPECT_EQ(trio.self.append(area.remote(), page, 1), FI_EREMOTEIO);
  EXPECT_EQ(trio.self.append(area.remote(), 8, 2), FI_ECANCELED);
  EXPECT_EQ(trio.self.append(other.remote(), 8, 3), 0);
  EXPECT_EQ(fi_rdmo_log_tail(area.as<fi_rdmo_log>()), 0U);
  EXPECT_EQ(trio.self.flush(), 0);
  EXPECT_EQ(trio.self.append(area.remote(), 8, 4), 0);
  area.close();
  munmap(memory, 2 * page);
}

}  // namespace
}  // namespace rdmo::test::worker
