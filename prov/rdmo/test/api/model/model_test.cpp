// SPDX-License-Identifier: BSD-2-Clause
// One model for every route: random operations and events, from a seed, against the general path's meaning.
#include "harness/seeds.hpp"
#include "model/director.hpp"

namespace rdmo::test::model {
namespace {

uint64_t run_seed(const Route& route, uint64_t seed) {
  SCOPED_TRACE(begin_seed(seed));
  try {
    const Plan plan(route, seed);
    return Director(plan, std::chrono::seconds(deadline_seconds() / 3 + 1)).run();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
    return 0;
  }
}

// Routes start at different seeds, so that a brief run of all of them covers more.
void run_route(const Route& route, uint64_t usual_seed) {
  const std::optional<uint64_t> first = number_in("RDMO_TEST_SEED");
  const uint64_t count = number_in("RDMO_TEST_SEEDS").value_or(1);
  // A few seeds may all avoid the route. We go on until one takes it, unless the caller has chosen them.
  constexpr uint64_t kEnoughSeeds = 10;
  // Device buffers have to stay off the initiators' own routes.
  const bool has_route = route.evidence != nullptr && (!on_device() || route.worker != Route::Worker::kNone);
  const bool needs_evidence = has_route && (!first || count >= kEnoughSeeds);
  uint64_t evidence = 0;
  for (uint64_t i = 0; i < count || (needs_evidence && evidence == 0); ++i) {
    if (i >= std::max(count, kEnoughSeeds))
      FAIL() << "nothing took the route: " << route.evidence << " stayed 0";
    evidence += run_seed(route, first.value_or(usual_seed) + i);
    if (testing::Test::HasFailure()) return;
  }
}

using Worker = Route::Worker;

TEST_IF(on_link("shm"), Model, ShortPath) { run_route({.mostly_small = true}, 100); }

TEST(Model, GeneralPath) { run_route({.counted = true}, 200); }

TEST_IF(on_link("shm") && !with_worker(), Model, Mapping) {
  run_route({.allocator = true, .evidence = "direct"}, 300);
}

TEST_IF(on_link("shm"), Model, Offers) { run_route({.prefers_cma = true, .evidence = "offered"}, 1300); }

TEST_IF(on_link("verbs"), Model, Nic) { run_route({.evidence = "direct"}, 400); }

TEST_IF(!on_nic(), WorkerModel, Mapping) {
  run_route({.allocator = true, .worker = Worker::kOnTheHost, .evidence = "requests"}, 500);
}

TEST_IF(!on_nic(), WorkerModel, Cma) {
  run_route({.worker = Worker::kOnTheHost, .evidence = "cma_bytes"}, 600);
}

TEST_IF(!on_nic(), WorkerModel, Relay) {
  run_route({.worker = Worker::kRelaying, .evidence = "relay_bytes"}, 700);
}

TEST_IF(on_nic() && std::getenv("RDMO_TEST_PEER_IFACE") != nullptr, WorkerModel, Rdma) {
  run_route({.worker = Worker::kOnAnotherDevice, .evidence = "rdma_bytes"}, 800);
}

TEST_IF(!on_nic(), ThreadsModel, SeveralThreadsPost) { run_route({.allocator = true, .threads = 3}, 900); }

TEST_IF(!on_nic(), ThreadsModel, AutomaticProgressInOneDomain) {
  run_route({.counted = true, .threads = 3, .automatic = true, .one_domain = true}, 1000);
}

TEST_IF(!on_nic(), ThreadsModel, AutomaticProgressAndAWorker) {
  run_route({.worker = Worker::kOnTheHost,
             .threads = 3,
             .automatic = true,
             .one_domain = true,
             .evidence = "requests"},
            1100);
}

// The target's own threads then make the worker's accesses.
TEST_IF(!on_nic(), ThreadsModel, AutomaticProgressAndARelayingWorker) {
  run_route({.worker = Worker::kRelaying,
             .threads = 3,
             .automatic = true,
             .one_domain = true,
             .evidence = "relay_bytes"},
            1200);
}

}  // namespace
}  // namespace rdmo::test::model
