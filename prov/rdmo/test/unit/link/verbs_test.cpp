// The verbs link on the fake device, and on the devices of FI_RDMO_IFACE and RDMO_TEST_PEER_IFACE if both are
// set.
#include <sys/wait.h>

#include "verbs_harness.hpp"

namespace rdmo::test {
namespace {

class Verbs : public VerbsTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    const bool real = GetParam() == "real";
    const char* near = real ? secure_getenv("FI_RDMO_IFACE") : nullptr;
    const char* far = real ? secure_getenv("RDMO_TEST_PEER_IFACE") : nullptr;
    if (real && (near == nullptr || far == nullptr)) GTEST_SKIP() << "needs two RDMA devices";
    open(a_, near);
    open(b_, far);
  }
};

INSTANTIATE_TEST_SUITE_P(Device, Verbs, testing::Values("fake", "real"),
                         [](const auto& it) { return it.param; });

TEST_P(Verbs, FramesFlowBothWaysAtOnce) {
  const Ends ends = admitted();
  exchange({&ends.near, &ends.far}, 300, mixed_size);
}

TEST_P(Verbs, AHundredConnectionsAreSetUpAtOnce) {
  constexpr size_t kEachWay = 50;
  for (size_t i = 0; i < kEachWay; ++i) {
    a_.dial(b_);
    b_.dial(a_);
  }
  until([&] { return a_.accepted.size() == kEachWay && b_.accepted.size() == kEachWay; });
  std::vector<Side*> sides;
  for (auto* group : {&a_.dialled, &a_.accepted, &b_.dialled, &b_.accepted}) {
    for (Side& side : *group) sides.push_back(&side);
  }
  exchange(sides, 6, mixed_size);
}

TEST_P(Verbs, AnEndpointReachesItself) {
  const Ends ends = connect(a_, a_);
  exchange({&ends.near, &ends.far}, 11, mixed_size);
}

TEST_P(Verbs, WhatWasCommittedArrivesAfterTheChannelIsDestroyed) {
  const Ends ends = admitted();
  fabric_.paused = true;
  size_t count = 0;
  while (ends.near.send(pattern(2000, count))) ++count;
  ends.near.channel.reset();
  a_.progress();
  fabric_.paused = false;
  until([&] { return ends.far.error != 0; });
  EXPECT_EQ(ends.far.error, ECONNRESET);
  ASSERT_EQ(ends.far.frames.size(), count);
  EXPECT_EQ(ends.far.frames.back(), pattern(2000, count - 1));
}

TEST_P(Verbs, ASleeperIsWokenByAFrameAndByTheEnd) {
  const Ends ends = admitted();
  b_.arm();
  ends.near.send(pattern(8, 1));
  EXPECT_TRUE(b_.is_woken());
  until([&] { return ends.far.frames.size() == 1 && !ends.near.channel->unsent(); });
  b_.arm();
  ends.near.channel.reset();
  EXPECT_TRUE(b_.is_woken());
}

TEST_P(Verbs, ReadsAndWritesNeedNoProgressAtTheTarget) {
  const Ends ends = admitted();
  expect_jobs(ends.near, ends.far);
  for (const size_t size : {size_t{1}, size_t{4000}, kMaxFrameBytes + 1, kMiB + 300 * kKiB + 1}) {
    for (const bool pinned : {false, true}) {
      Blob remote(size);
      Blob source = pattern(size, size);
      Blob copy(size);
      const auto pin = b_.link->pin(remote, kAnyAccess);
      const auto source_pin = pinned ? a_.link->pin(source, 0) : nullptr;
      const auto copy_pin = pinned ? a_.link->pin(copy, kPinLocalWrite) : nullptr;
      Job write(Kind::kWrite, source, remote.data(), pin->remote_key());
      Job read(Kind::kRead, copy, remote.data(), pin->remote_key());
      write.pin = source_pin.get();
      read.pin = copy_pin.get();
      for (Job* job : {&write, &read}) {
        ends.near.channel->start(*job);
        run_until({&a_}, [&] { return job->end.has_value(); });
        EXPECT_EQ(job->end, End::kDone);
      }
      EXPECT_TRUE(same(remote, source) && same(copy, source)) << size;
    }
  }
}

TEST_P(Verbs, ListsOfBuffersAndRangesAreScatteredAndGathered) {
  const Ends ends = admitted();
  Blob remote(300 * kKiB);
  const auto pin = b_.link->pin(remote, kAnyAccess);
  const auto at = [&](size_t offset, size_t length) {
    return RemoteRange{address_of(&remote[offset]), length, pin->remote_key()};
  };
  const std::array ranges{at(200 * kKiB, 70 * kKiB), at(1, 9), at(100 * kKiB, 30 * kKiB - 9)};
  Blob source = pattern(100 * kKiB, 1);
  for (const size_t pinned : {size_t{0}, 50 * kKiB, source.size()}) {
    std::ranges::fill(remote, std::byte{});
    Blob copy(source.size());
    for (Blob* local : {&source, &copy}) {
      std::vector<iovec> list;
      size_t start = 0;
      for (const size_t end : {size_t{3}, size_t{3}, kKiB, 2 * kKiB, 9 * kKiB, 50 * kKiB, local->size()}) {
        list.push_back({&(*local)[start], end - start});
        start = end;
      }
      const Buffers buffers{list.data(), list.size(), local->size()};
      const auto own = a_.link->pin(MutableBytes(*local).first(pinned), kPinLocalWrite);
      Job job(local == &source ? Kind::kWrite : Kind::kRead, {}, nullptr, 0);
      job.local_list = &buffers;
      job.remote_list = ranges;
      job.pin = own.get();
      EXPECT_EQ(finish(ends.near, job), End::kDone);
    }
    EXPECT_TRUE(same(Bytes(remote).subspan(1, 9), Bytes(source).subspan(70 * kKiB, 9)));
    EXPECT_TRUE(same(copy, source)) << pinned;
  }
}

TEST_P(Verbs, APeerReadsWhatIsLentAndNoMoreAndNoLonger) {
  const Ends ends = admitted();
  Blob memory = pattern(64 * kKiB, 1);
  const auto region = b_.link->pin_region({1, memory, 0, 0});
  const MutableBytes part = MutableBytes(memory).subspan(5000, 20000);
  Blob copy(part.size());
  // A frame follows each change to a window, as its key or the next one's would.
  const auto read = [&](const std::byte* from, uint64_t key) {
    expect_jobs(ends.far, ends.near);
    Job job(Kind::kRead, copy, from, key);
    return finish(ends.near, job);
  };
  const auto lend = [&] {
    expect_jobs(ends.near, ends.far);
    return ends.far.channel->lend(*region, part);
  };
  EXPECT_EQ(ends.far.channel->lend(*region, part), nullptr) << "there is no responder yet";
  EXPECT_EQ(read(part.data(), region->remote_key()), End::kRefused);
  uint64_t old_key = 0;
  for (int round = 0; round < 3; ++round) {
    const auto loan = lend();
    ASSERT_NE(loan, nullptr);
    std::ranges::fill(copy, std::byte{});
    EXPECT_EQ(read(part.data(), old_key = loan->remote_key()), End::kDone);
    EXPECT_TRUE(same(copy, part));
  }
  EXPECT_EQ(read(part.data(), old_key), End::kRefused);
  auto loan = lend();
  // Soft-RoCE holds an access to the window's region, and not to the window.
  const std::byte* outside = GetParam() == "fake" ? part.data() + 1 : memory.data() - 1;
  EXPECT_EQ(read(outside, loan->remote_key()), End::kRefused);
  loan = lend();
  EXPECT_EQ(read(part.data(), loan->remote_key()), End::kDone);
  b_.link->recall(*region);
  region->revoke();
  EXPECT_EQ(read(part.data(), loan->remote_key()), End::kRefused);
}

TEST_P(Verbs, AtomicsReturnTheOldValue) {
  const Ends ends = admitted();
  uint64_t word = 5;
  uint64_t old = 0;
  const auto pin = a_.link->pin(word_bytes(word), kAnyAccess);
  Job add(Kind::kFetchAdd, {}, &word, pin->remote_key());
  add.operand = 2;
  EXPECT_EQ(finish(ends.far, add), End::kDone);
  for (const uint64_t compare : {6, 7}) {
    Job swap(Kind::kCompareSwap, word_bytes(old), &word, pin->remote_key());
    swap.compare = compare;
    swap.operand = 40;
    EXPECT_EQ(finish(ends.far, swap), End::kDone);
    EXPECT_EQ(old, 7U);
  }
  EXPECT_EQ(word, 40U);
}

TEST_P(Verbs, ABadKeyRefusesJobsButNotTheChannel) {
  const Ends ends = admitted();
  for (const Kind bad_kind : {Kind::kWrite, Kind::kRead, Kind::kFetchAdd}) {
    for (const auto& [side, target] : {std::pair{&ends.near, &b_}, std::pair{&ends.far, &a_}}) {
      uint64_t word = 0;
      uint64_t local = 0;
      const auto pin = target->link->pin(word_bytes(word), kAnyAccess);
      std::deque<Job> jobs;
      for (int i = 0; i < 60; ++i) {  // More than the pair takes at once.
        Job& job = i == 3 ? jobs.emplace_back(bad_kind, word_bytes(local), &word, kUnknownKey)
                          : jobs.emplace_back(Kind::kFetchAdd, MutableBytes{}, &word, pin->remote_key());
        job.operand = 1;
        side->channel->start(job);
      }
      until([&] { return std::ranges::all_of(jobs, [](const Job& job) { return job.end.has_value(); }); });
      EXPECT_EQ(jobs[2].end, End::kDone);
      EXPECT_EQ(jobs[3].end, End::kRefused);
      EXPECT_EQ(jobs.back().end, End::kDone);
      EXPECT_EQ(word, uint64_t(std::ranges::count(jobs, End::kDone, &Job::end)));
    }
  }
  exchange({&ends.near, &ends.far}, 11, mixed_size);
}

TEST_P(Verbs, AStrangerReachesNoMemory) {
  const Ends ends = connect(a_, b_);
  uint64_t word = 0;
  uint64_t value = 9;
  const auto pin = b_.link->pin(word_bytes(word), kAnyAccess);
  Job early(Kind::kWrite, word_bytes(value), &word, pin->remote_key());
  EXPECT_EQ(finish(ends.near, early), End::kRefused);
  EXPECT_EQ(word, 0U);
  ends.far.channel->admit();
  Job late(Kind::kWrite, word_bytes(value), &word, pin->remote_key());
  EXPECT_EQ(finish(ends.near, late), End::kDone);
  EXPECT_EQ(word, 9U);
}

TEST_P(Verbs, AStrangerThatAnswersReachesNoMemory) {
  const Ends ends = connect(a_, b_);
  ends.far.channel->admit();
  uint64_t word = 0;
  uint64_t value = 9;
  const auto pin = a_.link->pin(word_bytes(word), kAnyAccess);
  Job early(Kind::kWrite, word_bytes(value), &word, pin->remote_key());
  EXPECT_EQ(finish(ends.far, early), End::kRefused);
  EXPECT_EQ(word, 0U);
  ends.near.channel->admit();
  Job late(Kind::kWrite, word_bytes(value), &word, pin->remote_key());
  EXPECT_EQ(finish(ends.far, late), End::kDone);
  EXPECT_EQ(word, 9U);
}

TEST_P(Verbs, ACancelledReadLeavesItsMemoryAlone) {
  const Ends ends = admitted();
  expect_jobs(ends.near, ends.far);
  Blob remote = pattern(2 * kMiB, 1);
  const auto pin = b_.link->pin(remote, kAnyAccess);
  for (const size_t size : {size_t{100}, 100 * kKiB, remote.size()}) {
    Blob local(size);
    Job cancelled(Kind::kRead, local, remote.data(), pin->remote_key());
    fabric_.paused = true;
    ends.near.channel->start(cancelled);
    ends.near.channel->cancel(cancelled);
    std::memset(local.data(), 0, size);
    fabric_.paused = false;
    Blob later(100);
    Job next(Kind::kRead, later, remote.data(), pin->remote_key());
    EXPECT_EQ(finish(ends.near, next), End::kDone);
    EXPECT_FALSE(cancelled.end.has_value());
    EXPECT_TRUE(same(local, Blob(size))) << size;
  }
}

TEST_P(Verbs, AForkedChildLeavesTheParentsConnectionsAlone) {
  const Ends ends = admitted();
  ends.near.send(pattern(8, 1));
  const pid_t child = fork();
  if (child == 0) {
    a_.dialled.clear();
    a_.link.reset();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  until([&] { return !ends.far.frames.empty(); });
  exchange({&ends.near, &ends.far}, 11, mixed_size);
}

}  // namespace
}  // namespace rdmo::test
