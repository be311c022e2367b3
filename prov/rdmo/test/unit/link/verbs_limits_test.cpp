// The verbs link where a device runs out or fails, which only the fake can be made to do.
#include "verbs_harness.hpp"

namespace rdmo::test {
namespace {

class VerbsLimits : public FakeVerbsTest {};

TEST_F(VerbsLimits, NothingIsAllocatedBeforeTheFirstConnection) {
  open_both();
  a_.arm();
  EXPECT_EQ(fabric_.regions + fabric_.receive_batches, 0U);
}

TEST_F(VerbsLimits, BothSidesOutOfWindowGoOn) {
  const Ends ends = open_and_connect();
  // A link's first two peers have the widest window, which a send queue takes in two parts.
  const auto fill_window = [](Host& host, const Side& side) {
    const size_t first = fill(side);
    while (host.link->progress(false) != 0) continue;
    return first + fill(side);
  };
  EXPECT_EQ(fill_window(a_, ends.near), verbs::kMostWindow);
  EXPECT_EQ(fill_window(b_, ends.far), verbs::kMostWindow);
  settle();
  EXPECT_EQ(ends.near.frames.size(), verbs::kMostWindow);
  EXPECT_EQ(ends.far.frames.size(), verbs::kMostWindow);
  EXPECT_GT(fill(ends.near), verbs::kMostWindow / 2);
  EXPECT_GT(fill(ends.far), verbs::kMostWindow / 2);
}

TEST_F(VerbsLimits, SignalsAreFewAndReceivesArePostedInBatches) {
  const Ends ends = open_and_connect();
  fabric_.receive_batches = 0;
  for (size_t i = 0; i < 1000; ++i) {
    ends.near.send(pattern(8, i));
    b_.link->progress(false);
    b_.link->flush();
    a_.link->progress(false);
  }
  EXPECT_EQ(ends.far.frames.size(), 1000U);
  EXPECT_EQ(fabric_.inline_requests, 1000U);
  EXPECT_LT(fabric_.signalled_requests, 125U);
  EXPECT_LT(fabric_.receive_batches, 125U);
}

TEST_F(VerbsLimits, AFullSendQueueMakesJobsWait) {
  const Ends ends = open_for_jobs();
  uint64_t word = 0;
  const auto pin = b_.link->pin(word_bytes(word), kAnyAccess);
  fabric_.paused = true;
  std::deque<Job> jobs;
  for (int i = 0; i < 500; ++i) {
    jobs.emplace_back(Kind::kFetchAdd, MutableBytes{}, &word, pin->remote_key()).operand = 1;
    ends.near.channel->start(jobs.back());
  }
  fabric_.paused = false;
  until([&] { return jobs.back().end.has_value(); });
  EXPECT_EQ(word, 500U);
}

TEST_F(VerbsLimits, AFullSendQueueMakesFramesAndGrantsWait) {
  const Ends ends = open_and_connect();
  // Credit keeps coming, while the near end's send queue does not empty.
  fabric_.unacknowledged_pair = fabric_.pairs.begin()->first;
  size_t sent = 0;
  for (int round = 0; round < 10; ++round) {
    sent += fill(ends.near);
    fill(ends.far);
    settle();
  }
  EXPECT_GT(sent, verbs::kMostWindow / 2);
  EXPECT_EQ(ends.near.channel->reserve(1), nullptr);
  fabric_.unacknowledged_pair = 0;
  settle();
  EXPECT_EQ(ends.far.frames.size(), sent);
  exchange({&ends.near, &ends.far}, 200, mixed_size);
}

TEST_F(VerbsLimits, ATinyCompletionQueueIsSharedWithoutOverflow) {
  fabric_.max_completions = 12;
  open_both();
  std::vector<Side*> sides;
  for (int i = 0; i < 5; ++i) {
    const Ends ends = admitted();
    sides.insert(sides.end(), {&ends.near, &ends.far});
  }
  exchange(sides, 100, mixed_size);

  Blob remote(2 * kMiB);
  Blob local = pattern(remote.size(), 1);
  const auto pin = b_.link->pin(remote, kAnyAccess);
  std::deque<Job> jobs;
  for (Side& side : a_.dialled) {
    const uint64_t key = jobs.empty() ? kUnknownKey : pin->remote_key();
    side.channel->start(jobs.emplace_back(Kind::kWrite, local, remote.data(), key));
  }
  until([&] { return std::ranges::all_of(jobs, [](const Job& job) { return job.end.has_value(); }); });
  EXPECT_EQ(std::ranges::count(jobs, End::kDone, &Job::end), 4);
  EXPECT_TRUE(same(remote, local));
}

TEST_F(VerbsLimits, ADeviceWithoutInlineSpaceWorks) {
  fabric_.inline_bytes = 0;
  const Ends ends = open_and_connect();
  exchange({&ends.near, &ends.far}, 100, mixed_size);
  uint64_t word = 0;
  uint64_t value = 3;
  const auto pin = b_.link->pin(word_bytes(word), kAnyAccess);
  Job write(Kind::kWrite, word_bytes(value), &word, pin->remote_key());
  EXPECT_EQ(finish(ends.near, write), End::kDone);
  EXPECT_EQ(word, 3U);
  EXPECT_EQ(fabric_.inline_requests, 0U);
}

TEST_F(VerbsLimits, AFailedPostOfAFrameEndsTheChannelAndDeliversNoPart) {
  open_both();
  for (int fragment = 0; fragment < 4; ++fragment) {
    const Ends ends = admitted();
    ends.near.send(pattern(8, 1));
    a_.arm();
    fabric_.posts_until_failure = fragment;
    EXPECT_EQ(ends.near.send(pattern(kMaxFrameBytes, 2)), false);
    EXPECT_TRUE(a_.is_woken());
    await_both_closed(ends);
    EXPECT_EQ(ends.far.frames.size(), 1U);
  }
}

TEST_F(VerbsLimits, AFailedPostOfAJobRefusesIt) {
  const Ends ends = open_for_jobs();
  Blob remote(2 * kMiB);
  Blob local = pattern(remote.size(), 1);
  const auto pin = b_.link->pin(remote, kAnyAccess);
  const size_t regions = fabric_.regions;
  for (const int piece : {0, 2, -1}) {
    fabric_.posts_until_failure = piece;
    Job write(Kind::kWrite, local, remote.data(), pin->remote_key());
    EXPECT_EQ(finish(ends.near, write), piece < 0 ? End::kDone : End::kRefused);
    EXPECT_EQ(fabric_.regions, regions);
  }
}

TEST_F(VerbsLimits, AWriteThatFollowsARefusedOneIsRefusedUntouched) {
  const Ends ends = open_and_connect();
  Blob remote(64);
  Blob local = pattern(remote.size(), 1);
  const auto pin = b_.link->pin(remote, kAnyAccess);
  // The first key is refused at the far end, and the second before it is posted.
  for (const uint64_t key : {kUnknownKey, uint64_t{1} << 40}) {
    Job first(Kind::kWrite, local, remote.data(), key);
    ends.near.channel->start(first);
    // More than the queue pair takes at once.
    std::deque<Job> followers;
    for (int i = 0; i < 100; ++i) {
      followers.emplace_back(Kind::kWrite, local, remote.data(), pin->remote_key()).follows = true;
      ends.near.channel->start(followers.back());
    }
    until([&] {
      return first.end && std::ranges::all_of(followers, [](const Job& job) { return job.end.has_value(); });
    });
    for (const Job& job : followers) EXPECT_EQ(job.end, End::kRefused);
    EXPECT_TRUE(same(remote, Blob(remote.size())));
  }
  Job alone(Kind::kWrite, local, remote.data(), pin->remote_key());
  EXPECT_EQ(finish(ends.near, alone), End::kDone);
}

TEST_F(VerbsLimits, AJobWithADetourIsRefusedWithoutThePeersProgress) {
  const Ends ends = open_for_jobs();
  Blob local(4 * kMiB);
  uint64_t word = 0;
  const auto pin = b_.link->pin(word_bytes(word), kAnyAccess);
  std::deque<Job> jobs;
  const auto start = [&](MutableBytes bytes, uint64_t key) {
    jobs.emplace_back(Kind::kWrite, bytes, &word, key).has_detour = true;
    ends.near.channel->start(jobs.back());
  };
  const MutableBytes eight = MutableBytes(local).first(sizeof word);
  fabric_.paused = true;
  start(local, kUnknownKey);
  start(eight, pin->remote_key());
  fabric_.paused = false;
  run_until({&a_}, [&] { return jobs[0].end && jobs[1].end; });
  start(eight, pin->remote_key());
  run_until({&a_}, [&] { return jobs[2].end.has_value(); });
  for (const Job& job : jobs) EXPECT_EQ(job.end, End::kRefused);
  settle();
  start(eight, pin->remote_key());
  run_until({&a_}, [&] { return jobs[3].end.has_value(); });
  EXPECT_EQ(jobs[3].end, End::kDone);
}

TEST_F(VerbsLimits, AnUnsignalledTailIsClosedByAnEmptyWriteOrElseAGrant) {
  const Ends ends = open_and_connect();
  for (const bool refuses : {false, true}) {
    fabric_.refuses_empty_writes = refuses;
    fabric_.empty_writes = fabric_.grants = 0;
    ends.near.send(pattern(8, 1));
    // The receiver makes no progress, since its tick would grant too.
    for (; fabric_.empty_writes + fabric_.grants == 0; a_.progress())
      a_.clock_offset += std::chrono::milliseconds(10);
    EXPECT_EQ(fabric_.grants != 0, refuses);
    a_.progress();
    EXPECT_FALSE(ends.near.channel->unsent());
  }
}

TEST_F(VerbsLimits, KeepaliveFindsASilentNic) {
  const Ends ends = open_and_connect();
  a_.progress();
  fabric_.severed = true;
  EXPECT_LT(a_.link->arm(), now() + a_.settings.timeout / 2);
  a_.clock_offset = a_.settings.timeout / 2;
  run_until({&a_}, [&] { return ends.near.error != 0; });
  EXPECT_EQ(ends.near.error, ETIMEDOUT);
}

TEST_F(VerbsLimits, APeerThatMakesNoProgressIsNotDead) {
  fabric_.max_receives = 8;
  const Ends ends = open_and_connect();
  const size_t count = fill(ends.near);
  for (int i = 0; i < 20; ++i) {
    a_.clock_offset += a_.settings.timeout;
    a_.progress();
  }
  EXPECT_TRUE(ends.near.channel->unsent());
  until([&] { return ends.far.frames.size() == count; });
  EXPECT_EQ(ends.near.error, 0);
}

TEST_F(VerbsLimits, AnAtomicOfUnknownOutcomeEndsTheChannel) {
  const Ends ends = open_for_jobs();
  uint64_t word = 0;
  Job add(Kind::kFetchAdd, {}, &word, kUnknownKey);
  fabric_.severed = true;
  ends.near.channel->start(add);
  fabric_.severed = false;
  await_both_closed(ends);
  EXPECT_EQ(ends.near.error, ETIMEDOUT);
  EXPECT_FALSE(add.end.has_value());
}

TEST_F(VerbsLimits, CancellingAReadSparesTheAtomicsAroundIt) {
  const Ends ends = open_for_jobs();
  Blob remote(2 * kMiB);
  Blob local(remote.size());
  const auto pin = b_.link->pin(remote, kAnyAccess);
  Job read(Kind::kRead, local, remote.data(), pin->remote_key());
  Job add(Kind::kFetchAdd, {}, remote.data(), pin->remote_key());
  add.operand = 1;
  ends.near.channel->start(read);
  ends.near.channel->start(add);
  ends.near.channel->cancel(read);
  until([&] { return add.end.has_value(); });
  EXPECT_EQ(add.end, End::kDone);
  EXPECT_EQ(load<uint64_t>(remote.data()), 1U);
}

TEST_F(VerbsLimits, LittleLockableMemorySlowsFramesAndJobsAndLosesNeither) {
  fabric_.max_receives = 16;
  fabric_.lockable_bytes = 600 * kKiB;
  const Ends ends = open_and_connect();
  exchange({&ends.near, &ends.far}, 200, mixed_size);
  Blob remote(2 * kMiB);
  Blob local = pattern(remote.size(), 1);
  EXPECT_EQ(a_.link->pin(local, kAnyAccess), nullptr);
  Job refused(Kind::kWrite, local, remote.data(), kUnknownKey);
  EXPECT_EQ(finish(ends.near, refused), End::kRefused);

  fabric_.lockable_bytes = SIZE_MAX;
  const auto pin = b_.link->pin(remote, kAnyAccess);
  Job first(Kind::kWrite, MutableBytes(local).first(8), remote.data(), pin->remote_key());
  EXPECT_EQ(finish(ends.near, first), End::kDone);
  fabric_.lockable_bytes = 0;
  Job copied(Kind::kWrite, local, remote.data(), pin->remote_key());
  EXPECT_EQ(finish(ends.near, copied), End::kDone);
  EXPECT_TRUE(same(remote, local));
}

TEST_F(VerbsLimits, SetUpEndsWhicheverStepFails) {
  open_both();
  fabric_.lockable_bytes = 64 * kKiB;
  EXPECT_EQ(a_.link->dial(b_.address), nullptr);
  fabric_.lockable_bytes = SIZE_MAX;
  fabric_.max_pairs = 0;
  EXPECT_EQ(a_.link->dial(b_.address), nullptr);
  fabric_.max_pairs = 1;
  const Side& near = a_.dial(b_);
  fabric_.max_pairs = 0;
  until([&] { return near.error != 0; });
  EXPECT_EQ(near.error, ECONNRESET);
  until([&] { return std::ranges::count(b_.accepted, 0, &Side::error) == 0; });
  fabric_.max_pairs = SIZE_MAX;
  admitted();
}

TEST_F(VerbsLimits, WithoutPairsForJobsTheyAreRefusedAndFramesGoOn) {
  const Ends ends = open_and_connect();
  uint64_t word = 0;
  const auto pin = b_.link->pin(word_bytes(word), kAnyAccess);
  // First the requester cannot be had, then the responder, and then both can.
  for (int step = 0; step < 3; ++step) {
    Job add(Kind::kFetchAdd, {}, &word, pin->remote_key());
    add.operand = 1;
    fabric_.max_pairs = step == 0 ? 1 : 2;
    ends.near.channel->start(add);
    fabric_.max_pairs = step == 2 ? 2 : 1;
    until([&] { return add.end.has_value(); });
    EXPECT_EQ(add.end, step == 2 ? End::kDone : End::kRefused);
    exchange({&ends.near, &ends.far}, 11, mixed_size);
  }
  EXPECT_EQ(word, 1U);
}

TEST_F(VerbsLimits, GarbageOnTheControlConnectionEndsIt) {
  open(b_);
  a_.address.target = local_address("lo", AF_INET);
  auto port =
      std::make_shared<tcp::SharedListener>(a_.poller, bound_to(a_.address.target), a_.settings.timeout);
  a_.link = std::make_unique<tcp::TcpLink>(a_.context(), std::move(port), LinkKind::kVerbs);
  const verbs::Offer no_window{.port = {.mtu = IBV_MTU_1024, .reads = 1, .pkey = 0xffff}, .frames = {1, 1}};
  const verbs::Offer no_mtu{};
  for (const Bytes message : {bytes_of(no_window), bytes_of(no_mtu), bytes_of(no_mtu).first(7)}) {
    const Side& near = a_.dial(b_);
    until([&] { return near.send(message).has_value(); });
    until([&] { return near.error != 0; });
    EXPECT_NE(b_.accepted.back().error, 0);
  }
  while (!fabric_.pairs.empty()) skip(std::chrono::milliseconds(10));
}

TEST_F(VerbsLimits, AFatalEventEndsEveryChannelAndTheLinkRecovers) {
  const Ends ends = open_and_connect();
  fabric_.announce(IBV_EVENT_CQ_ERR);
  await_both_closed(ends);
  a_.dialled.clear();
  b_.accepted.clear();
  while (fabric_.regions != 0) skip(std::chrono::milliseconds(10));
  const Ends again = admitted();
  exchange({&again.near, &again.far}, 11, mixed_size);
}

TEST_F(VerbsLimits, TeardownInMidStreamLeaksNeitherBuffersNorRoom) {
  fabric_.max_completions = 64;
  open_both();
  Blob memory(kMiB);
  const auto pin = b_.link->pin(memory, kAnyAccess);
  for (int round = 0; round < 20; ++round) {
    const Ends ends = admitted();
    expect_jobs(ends.near, ends.far);
    settle();
    ends.far.send(pattern(kMaxFrameBytes, 1));
    fabric_.paused = true;
    Job read(Kind::kRead, memory, memory.data(), pin->remote_key());
    ends.near.channel->start(read);
    fill(ends.near);
    fill(ends.far);
    ends.near.channel.reset();
    ends.far.channel.reset();
    fabric_.paused = false;
    while (!fabric_.pairs.empty()) skip(std::chrono::milliseconds(10));
    EXPECT_FALSE(read.end.has_value());
  }
  const Ends ends = admitted();
  settle();
  EXPECT_EQ(fill(ends.near), fabric_.max_completions / 2);
}

}  // namespace
}  // namespace rdmo::test
