// SPDX-License-Identifier: BSD-2-Clause
// The verbs link on fakes of other vendors' devices, on fabrics that fail, and with many peers.
#include "host_apart.hpp"
#include "verbs_harness.hpp"
#include "warnings.hpp"

namespace rdmo::test {
namespace {

using namespace std::chrono_literals;

class VerbsFabric : public FakeVerbsTest {
 protected:
  void check_frames_and_jobs(const Ends& ends) {
    exchange({&ends.near, &ends.far}, 200, mixed_size);
    for (const size_t size : {size_t{40}, size_t{100}, 100 * kKiB}) {
      Blob remote(size);
      Blob local = pattern(size, size);
      const auto pin = b_.link->pin(remote, kAnyAccess);
      Job write(Kind::kWrite, local, remote.data(), pin->remote_key());
      EXPECT_EQ(finish(ends.near, write), End::kDone);
      EXPECT_TRUE(same(remote, local));
    }
  }

  // How long a dial takes to fail, by the links' clocks. The wait begins with the answer to its offer.
  Instant wait_for_dead_path() {
    const size_t accepted = b_.accepted.size();
    const Side& near = a_.dial(b_);
    until([&] { return near.error != 0 || near.channel->reserve(1) != nullptr; });
    Instant waited{};
    for (; near.error == 0; waited += 10ms) skip(10ms);
    EXPECT_EQ(near.error, ENOLINK);
    until([&] { return b_.accepted.size() > accepted && b_.accepted.back().error != 0; });
    return waited;
  }
};

TEST_F(VerbsFabric, ADeviceWithoutSharedReceiveQueuesWorks) {
  fabric_.max_receives = 0;
  const Ends ends = open_and_connect();
  check_frames_and_jobs(ends);
  EXPECT_GT(fill(ends.near), verbs::kLeastWindow) << "a busy peer's window has grown";
  ends.near.channel.reset();
  until([&] { return ends.far.error != 0; });
  while (!fabric_.pairs.empty()) skip(10ms);
}

TEST_F(VerbsFabric, ADeviceWithLittleInlineSpaceUsesIt) {
  open_both();
  for (const size_t bytes : {101, 96, 48}) {
    fabric_.inline_bytes = bytes;
    const Ends ends = admitted();
    const size_t before = fabric_.inline_requests;
    ends.near.send(pattern(bytes / 48 * 48, 1));
    EXPECT_EQ(fabric_.inline_requests, before + 1) << bytes;
    until([&] { return !ends.far.frames.empty(); });
    check_frames_and_jobs(ends);
  }
}

TEST_F(VerbsFabric, WhereAPairsFlagsAreIgnoredAStrangerHasNoPairNearTheUsersMemory) {
  fabric_.ignores_pair_access = true;
  open_both();
  const Ends ends = connect(a_, b_);
  uint64_t word = 0;
  uint64_t value = 9;
  const auto pin = b_.link->pin(word_bytes(word), kAnyAccess);
  Job job(Kind::kWrite, word_bytes(value), &word, pin->remote_key());
  EXPECT_EQ(finish(ends.near, job), End::kRefused);
  ASSERT_EQ(fabric_.pairs.size(), 2U);
  // A stranger that does not keep to the protocol writes on the pair that it has.
  ibv_sge piece{address_of(&value), sizeof value, 0};
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_WRITE;
  request.sg_list = &piece;
  request.num_sge = 1;
  request.send_flags = IBV_SEND_INLINE;
  request.wr.rdma = {address_of(&word), static_cast<uint32_t>(pin->remote_key())};
  EXPECT_EQ(fabric_.first_pair().post(request), 0);
  EXPECT_EQ(word, 0U);
}

TEST_F(VerbsFabric, TheClassesAndThePartitionReachThePairs) {
  fabric_.port.pkeys = {0x7fff, 0x8001};
  a_.settings.service_level = b_.settings.service_level = 3;
  a_.settings.timeout = b_.settings.timeout = 3600s;
  open_for_jobs();
  EXPECT_EQ(fabric_.last_pkey_index, 1);
  EXPECT_EQ(fabric_.last_path.own.service_level, 3);
  EXPECT_EQ(fabric_.last_path.ack_timeout, 18) << "1.07 s";
}

TEST_F(VerbsFabric, PortsInDifferentPartitionsGiveWayAtOnce) {
  fabric_.port.pkeys = {0x8001, 0x8002};
  a_.settings.pkey = 2;
  a_.address.links = b_.address.links = UINT8_MAX;
  open_both();
  Warnings warnings;
  EXPECT_EQ(wait_for_dead_path(), 0s);
  EXPECT_NE(warnings.take().at(0).find("different partitions"), std::string::npos);
}

TEST_F(VerbsFabric, APathWithoutRdmaCostsOneShortWaitAndOneWarning) {
  b_.address.links = UINT8_MAX;
  open_both();
  Warnings warnings;
  fabric_.paused = true;
  const Instant first = wait_for_dead_path();
  EXPECT_TRUE(first > 1s && first < 2100ms) << first.count();
  for (int peer = 0; peer < 5; ++peer) EXPECT_EQ(wait_for_dead_path(), 0s);
  // Another host, while no path has ever worked.
  fabric_.port.lid = 2;
  fabric_.announce(IBV_EVENT_LID_CHANGE);
  EXPECT_LT(wait_for_dead_path(), 200ms);
  EXPECT_EQ(warnings.take().size(), 1U);
  fabric_.paused = false;
  skip(31s);
  check_frames_and_jobs(admitted());
}

TEST_F(VerbsFabric, AnAnswerThatCameDuringAPauseIsNoDeadPath) {
  b_.address.links = UINT8_MAX;
  open_both();
  fabric_.paused = true;
  const Side& near = a_.dial(b_);
  until([&] { return near.channel->reserve(1) != nullptr; });
  fabric_.paused = false;
  fabric_.run();
  skip(10s);
  settle();
  skip(10ms);
  settle();
  EXPECT_EQ(near.error, 0);
}

TEST_F(VerbsFabric, APortThatComesBackIsUsedAgainWithItsNewAddress) {
  open_and_connect();
  fabric_.port.active = false;
  fabric_.announce(IBV_EVENT_PORT_ERR);
  Warnings warnings;
  EXPECT_EQ(a_.link->dial(b_.address), nullptr);
  EXPECT_NE(warnings.take().at(0).find("fake0:1 cannot be used: it is not active"), std::string::npos);
  until([&] { return b_.accepted.size() == 2; });
  fabric_.port.active = true;
  fabric_.port.lid = 77;
  fabric_.announce(IBV_EVENT_PORT_ACTIVE);
  check_frames_and_jobs(admitted());
  EXPECT_TRUE(fabric_.last_path.own.address.lid == 77 && fabric_.last_path.peer.lid == 77);
}

TEST_F(VerbsFabric, AnEndpointThatOpensWhileItsPortIsDownUsesItOnceItIsUp) {
  open(b_);
  fabric_.port.active = false;
  open(a_);
  EXPECT_EQ(a_.link->dial(b_.address), nullptr);
  fabric_.port.active = true;
  const Side& early = b_.dial(a_);
  until([&] { return early.error != 0; });
  skip(2s);
  check_frames_and_jobs(admitted());
}

TEST_F(VerbsFabric, AfterAResetASleeperSleepsAndTheDeviceIsOpenedAgain) {
  const Ends ends = open_for_jobs();
  Blob memory(kKiB);
  const auto old = b_.link->pin_region({1, memory, kPinRemoteRead, 0});
  fabric_.absent = true;
  fabric_.reset_devices();
  await_both_closed(ends);
  a_.dialled.clear();
  b_.accepted.clear();
  while (!fabric_.pairs.empty()) skip(10ms);
  a_.arm();  // It returns only once nothing is ready.
  EXPECT_TRUE(old->is_stale());
  EXPECT_EQ(a_.link->dial(b_.address), nullptr);
  until([&] { return !b_.accepted.empty(); });
  fabric_.absent = false;
  skip(2s);
  check_frames_and_jobs(admitted());
  EXPECT_FALSE(b_.link->pin_region({1, memory, kPinRemoteRead, 0})->is_stale());
}

TEST_F(VerbsFabric, EndpointsOfADomainShareADeviceItsPinsAndItsEvents) {
  const auto domain = fabric_.make_adapters();
  open(a_, nullptr, domain);
  open(b_, nullptr, domain);
  EXPECT_EQ(fabric_.devices.size(), 1U);
  Blob memory(kKiB);
  const RegionToPin region{1, memory, kPinRemoteRead | kPinRemoteWrite, 0};
  const auto pin = a_.link->pin_region(region);
  EXPECT_EQ(b_.link->pin_region(region), pin);
  EXPECT_EQ(fabric_.registrations, 1U);
  const Ends ends = admitted();
  fabric_.announce(IBV_EVENT_CQ_ERR);
  run_until({&a_}, [&] { return ends.near.error != 0; });
  b_.link->tick(now());
  EXPECT_EQ(ends.far.channel->reserve(1), nullptr);
}

TEST_F(VerbsFabric, OnlyMemoryThatPeersCannotWriteHasRelaxedOrdering) {
  open_both();
  unsigned flags = 0;
  fabric_.on_register = [&](MutableBytes /*memory*/, unsigned given) { flags = given; };
  admitted();
  EXPECT_NE(flags & IBV_ACCESS_RELAXED_ORDERING, 0U) << "the receive buffers";
  Blob memory(kKiB);
  (void)a_.link->pin_region({1, memory, kPinRemoteRead, 0});
  EXPECT_NE(flags & IBV_ACCESS_RELAXED_ORDERING, 0U);
  (void)a_.link->pin_region({2, memory, kPinRemoteWrite, 0});
  EXPECT_EQ(flags & (IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_REMOTE_READ), 0U);
  (void)a_.link->pin_region({3, memory, kPinRemoteRead | kPinRemoteWrite, 5});
  EXPECT_EQ(flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ), 0U) << "a region of another realm";
  fabric_.on_register = nullptr;
}

TEST_F(VerbsFabric, AWriteEndsOnlyOnceItIsInMemory) {
  fabric_.delays_writes = true;
  const Ends ends = open_for_jobs();
  std::array<uint64_t, 200> remote{};
  uint64_t value = 7;
  const auto pin = b_.link->pin(std::as_writable_bytes(std::span(remote)), kPinRemoteWrite);
  std::deque<Job> jobs;
  for (uint64_t& word : remote)
    ends.near.channel->start(jobs.emplace_back(Kind::kWrite, word_bytes(value), &word, pin->remote_key()));
  until([&] {
    for (size_t i = 0; i < jobs.size(); ++i) EXPECT_TRUE(!jobs[i].end || remote[i] == value) << i;
    return jobs.back().end.has_value();
  });
}

TEST_F(VerbsFabric, AWriteBeforeARefusedOneIsNotRepeated) {
  const Ends ends = open_for_jobs();
  uint64_t word = 0;
  uint64_t value = 7;
  const auto pin = b_.link->pin(word_bytes(word), kPinRemoteWrite);
  Job good(Kind::kWrite, word_bytes(value), &word, pin->remote_key());
  Job bad(Kind::kWrite, word_bytes(value), &word, kUnknownKey);
  good.urgency = Urgency::kHold;
  ends.near.channel->start(good);
  EXPECT_EQ(finish(ends.near, bad), End::kRefused);
  EXPECT_EQ(good.end, End::kDone);
}

TEST_F(VerbsFabric, ALargeJobRegistersInPiecesWhileDataMovesAndASmallerOneNothing) {
  const Ends ends = open_for_jobs();
  Blob remote = pattern(4 * kMiB, 1);
  Blob local(remote.size());
  const auto pin = b_.link->pin(remote, kAnyAccess);
  size_t pieces = 0;
  fabric_.on_register = [&](MutableBytes memory, unsigned /*flags*/) {
    const size_t offset = address_of(memory.data()) - address_of(local.data());
    if (offset >= local.size()) return;
    EXPECT_LT(memory.size(), kMiB);
    EXPECT_TRUE(same(Bytes(local).first(offset), Bytes(remote).first(offset)));
    ++pieces;
  };
  Job small(Kind::kRead, MutableBytes(local).first(kCopiedBytes), remote.data(), pin->remote_key());
  EXPECT_EQ(finish(ends.near, small), End::kDone);
  EXPECT_EQ(pieces, 0U);
  Job large(Kind::kRead, local, remote.data(), pin->remote_key());
  EXPECT_EQ(finish(ends.near, large), End::kDone);
  EXPECT_TRUE(pieces > 1 && same(local, remote));
  fabric_.on_register = nullptr;
}

TEST_F(VerbsFabric, AWindowThatFailsCostsOneReadAndIsNotTriedAgain) {
  const Ends ends = open_for_jobs();
  Blob memory(kKiB);
  const auto region = b_.link->pin_region({1, memory, kPinRemoteRead, 0});
  fabric_.refuses_binds = true;
  const auto loan = ends.far.channel->lend(*region, memory);
  Blob copy(memory.size());
  Job lent(Kind::kRead, copy, memory.data(), loan->remote_key());
  EXPECT_EQ(finish(ends.near, lent), End::kRefused);
  Job plain(Kind::kRead, copy, memory.data(), region->remote_key());
  EXPECT_EQ(finish(ends.near, plain), End::kDone);
  EXPECT_EQ(ends.far.channel->lend(*region, memory), nullptr);
}

TEST_F(VerbsFabric, HeldFramesAndJobsShareADoorbell) {
  const Ends ends = open_for_jobs();
  fabric_.doorbells = 0;
  ends.far.frames.clear();
  for (int i = 0; i < 20; ++i) EXPECT_EQ(ends.near.send(pattern(8, i), Urgency::kHold), false);
  a_.link->flush();
  EXPECT_EQ(fabric_.doorbells, 1U);
  until([&] { return ends.near.drained == 1 && ends.far.frames.size() == 20; });

  uint64_t word = 0;
  uint64_t value = 7;
  const auto pin = b_.link->pin(word_bytes(word), kPinRemoteWrite);
  std::deque<Job> jobs;
  fabric_.doorbells = 0;
  for (int i = 0; i < 20; ++i) {
    jobs.emplace_back(Kind::kWrite, word_bytes(value), &word, pin->remote_key()).urgency = Urgency::kHold;
    ends.near.channel->start(jobs.back());
  }
  ends.near.send(pattern(8, 0));
  EXPECT_EQ(word, value) << "a frame that is not held takes the jobs along";
  EXPECT_EQ(fabric_.doorbells, 2U);
  until([&] { return jobs.back().end.has_value(); });
}

TEST_F(VerbsFabric, ThirtyTwoSendersNeverFindTheReceiverWithoutABuffer) {
  open_both();
  std::vector<Side*> senders(32);
  for (Side*& sender : senders) sender = &admitted().near;
  size_t last_round = 0;
  for (int round = 0; round < 12; ++round) {
    last_round = 0;
    // The receiver is away until each sender has used its whole window.
    for (int part = 0; part < 2; ++part, run_until(
                                             {&a_}, [&] { return a_.progress() == 0; })) {
      for (const Side* sender : senders) last_round += fill(*sender);
    }
    run_until({&b_}, [&] { return b_.progress() == 0; });
    run_until({&a_}, [&] { return a_.progress() == 0; });
  }
  EXPECT_EQ(fabric_.receiver_not_ready, 0U);
  EXPECT_GT(last_round, senders.size() * verbs::kMostWindow / 2) << "the windows have grown";
}

// The peers are connections of one other link, which has a device and descriptors of its own.
TEST_F(VerbsFabric, APeerOfSmallMessagesCostsOnePairAndUnder32KiB) {
  const char* asked = secure_getenv("RDMO_TEST_PEERS");
  const size_t peers = asked != nullptr ? std::stoul(asked) : 400;
  fabric_.max_pairs = peers + peers / 10;
  open_both();
  admitted();
  HostApart apart(b_);
  const size_t fixed_bytes = fabric_.pinned_bytes;
  while (a_.dialled.size() < peers) {
    const size_t first = a_.dialled.size();
    for (int i = 0; i < 64 && a_.dialled.size() < peers; ++i) a_.dial(b_);
    until([&] {
      return b_.accepted.size() == a_.dialled.size() &&
             std::all_of(b_.accepted.begin() + static_cast<ptrdiff_t>(first), b_.accepted.end(),
                         [](const Side& side) { return side.channel->reserve(1) != nullptr; });
    });
    apart.run([&] {
      for (size_t i = first; i < b_.accepted.size(); ++i) b_.accepted[i].channel->admit();
    });
  }
  std::vector<Side*> sides;
  for (auto* group : {&a_.dialled, &b_.accepted}) {
    for (Side& side : *group) sides.push_back(&side);
  }
  exchange(sides, 3, [](size_t /*index*/) { return 64; });
  EXPECT_EQ(fabric_.pairs.size(), 2 * peers);
  const size_t each = (fabric_.pinned_bytes - fixed_bytes) / 2 / (peers - 1);
  EXPECT_LE(each, 32 * kKiB);
  std::printf("%zu peers: one pair and %.1f KiB pinned each, beside %zu KiB\n", peers,
              static_cast<double>(each) / kKiB, fixed_bytes / 2 / kKiB);
}

}  // namespace
}  // namespace rdmo::test
