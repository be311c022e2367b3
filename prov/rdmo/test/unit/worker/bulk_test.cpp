// SPDX-License-Identifier: BSD-2-Clause
// Large reads and writes that go past a worker, between the initiator's NIC and the target's.
#include "../proto/seeds.hpp"
#include "rig.hpp"

namespace rdmo::test::bulk {
namespace {

constexpr size_t kBytes = 3 * kSarBytes + 5;
constexpr uint64_t kKey = 1;

struct Scene : Rig {
  Scene(uint64_t seed, Ordering ordering) : Rig(seed, {.rdma = true}) {
    first.close();
    first.ordering = ordering;
    first.open();
  }

  Ticket& start(const Call& call) { return first.post(peer, call); }
  Reason finish(const Call& call) { return end_of(start(call)); }
  // The first large request has the initiator connect to the target, and the next ask for the key.
  void learn_key() {
    for (int i = 0; i < 2; ++i) {
      EXPECT_EQ(finish(Call::write(noise(kBytes, 0), 0, kKey)), Reason::kNone);
      run_a_while();
    }
  }
  [[nodiscard]] uint64_t direct() const { return first.stat(Stat::kDirect); }

  const fi_addr_t peer = add_target();
  Area& area = expose_and_lend(kKey, kBytes);
};

void with_scenes(Ordering ordering, const std::function<void(Scene&)>& body) {
  for_each_seed(6, [&](Dice& dice) {
    Scene scene(dice.word(), ordering);
    body(scene);
  });
}

TEST(Bulk, GoesByTheWorkerUntilTheTargetHasAnsweredAndThenNeedsNeithersCopies) {
  with_scenes(Ordering::kBasic, [](Scene& scene) {
    scene.world().stopped = scene.target;
    scene.learn_key();
    EXPECT_TRUE(equal(scene.area.bytes(), noise(kBytes, 0)));
    EXPECT_EQ(scene.direct(), 0U);
    scene.world().stopped = nullptr;
    scene.run_a_while();
    scene.learn_key();

    scene.world().stopped = scene.target;
    const uint64_t direct = scene.direct();
    const uint64_t requests = scene.counts.requests;
    scene.memory.fails = [&](const worker::Transfer&, uint64_t address) {
      return address - address_of(scene.area.region.base) < kBytes;
    };
    Call write = Call::write(noise(kBytes, 1), 0, kKey);
    write.post.header.flags = kNotify;
    write.post.cq_data = 7;
    EXPECT_EQ(scene.finish(write), Reason::kNone);
    Blob back(kBytes);
    EXPECT_EQ(scene.finish(Call::read(back, 0, kKey)), Reason::kNone);
    EXPECT_TRUE(equal(back, noise(kBytes, 1)));
    EXPECT_EQ(scene.direct(), direct + 2);
    EXPECT_EQ(scene.counts.requests, requests + 1);
    EXPECT_EQ(scene.finish(Call::write(noise(kSarBytes, 1), 0, kKey)), Reason::kTargetMemory);
  });
}

TEST(Bulk, KeepsItsPlaceAmongTheWorkersRequests) {
  for (const Ordering ordering : {Ordering::kBasic, Ordering::kOneSided, Ordering::kAll}) {
    with_scenes(ordering, [&](Scene& scene) {
      scene.learn_key();
      const uint64_t direct = scene.direct();
      Blob large(kBytes);
      Blob small(8);
      std::vector<Ticket*> tickets;
      for (Call call : {Call::write(noise(8, 1), 0, kKey), Call::write(noise(kBytes, 2), 0, kKey),
                        Call::read(small, 0, kKey), Call::write(noise(8, 3), 8, kKey),
                        Call::read(large, 0, kKey), Call::write(noise(8, 4), 16, kKey)})
        tickets.push_back(&scene.start(ordering == Ordering::kBasic ? call.fenced() : call));
      EXPECT_EQ(scene.finish(Call::flush()), Reason::kNone);
      for (const Ticket* ticket : tickets) EXPECT_TRUE(ticket->succeeded());
      Blob expected = blob_of(noise(kBytes, 2));
      EXPECT_TRUE(equal(small, Bytes(expected).first(8)));
      std::ranges::copy(noise(8, 3), &expected[8]);
      EXPECT_TRUE(equal(large, expected));
      std::ranges::copy(noise(8, 4), &expected[16]);
      EXPECT_TRUE(equal(scene.area.bytes(), expected));
      EXPECT_EQ(scene.direct(), direct + 2);
    });
  }
}

TEST(Bulk, AWriteOverALogsHeaderIsSeenByTheNextAppend) {
  with_scenes(Ordering::kBasic, [](Scene& scene) {
    scene.learn_key();
    ASSERT_EQ(fi_rdmo_log_init(scene.area.log(), kBytes, FI_RDMO_LOG_RING), 0);
    const Blob empty_log = blob_of(scene.area.bytes());
    // An append that also waits for room in another log keeps this one's header in the worker's cache.
    const FarArea& full = scene.lend_log(2, 8, FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT);
    full.log()->tail = 8;
    Call batch = Call::append(noise(16, 1), kKey);
    batch.pieces = {{0, 8, kKey}, {0, 8, 2}};
    EXPECT_EQ(scene.finish(Call::append(noise(100, 1), kKey)), Reason::kNone);
    Ticket& waiting = scene.second.post(scene.peer, batch);
    scene.run_a_while();
    const uint64_t direct = scene.direct();
    EXPECT_EQ(scene.finish(Call::write(empty_log, 0, kKey)), Reason::kNone);
    EXPECT_EQ(scene.direct(), direct + 1);
    EXPECT_EQ(scene.finish(Call::append(noise(8, 3), kKey)), Reason::kNone);
    EXPECT_EQ(fi_rdmo_log_tail(scene.area.log()), 8U);
    full.log()->head = 8;
    EXPECT_EQ(scene.end_of(waiting), Reason::kNone);
    EXPECT_EQ(fi_rdmo_log_tail(scene.area.log()), 16U);
  });
}

TEST(Bulk, WhatTheNicRefusesGoesToTheWorker) {
  with_scenes(Ordering::kBasic, [](Scene& scene) {
    scene.learn_key();
    scene.world().stopped = scene.target;
    scene.target->regions.changed(scene.area.region);
    const uint64_t direct = scene.direct();
    EXPECT_EQ(scene.finish(Call::write(noise(kBytes, 1), 0, kKey)), Reason::kNone);
    EXPECT_TRUE(equal(scene.area.bytes(), noise(kBytes, 1)));
    EXPECT_EQ(scene.finish(Call::write(noise(kBytes, 2), 1, kKey)), Reason::kOutOfBounds);
    EXPECT_EQ(scene.direct(), direct);
  });
}

TEST(Bulk, AHostThatCannotBeDialledFailsNoRequest) {
  with_scenes(Ordering::kOneSided, [](Scene& scene) {
    EXPECT_EQ(scene.finish(Call::flush()), Reason::kNone);
    scene.world().network.options.dial = FakeOptions::Dial::kFailsLater;
    scene.start(Call::write(noise(kBytes, 1), 0, kKey));
    EXPECT_EQ(scene.finish(Call::write(noise(kBytes, 2), 0, kKey)), Reason::kNone);
    EXPECT_TRUE(equal(scene.area.bytes(), noise(kBytes, 2)));
  });
}

}  // namespace
}  // namespace rdmo::test::bulk
