// SPDX-License-Identifier: BSD-2-Clause
// One model for every route: random operations and events, from a seed, against the general path's meaning.
//   RDMO_TEST_SEED   the first seed, and by itself the only one
//   RDMO_TEST_SEEDS  how many seeds each route runs
#include "model/director.hpp"

namespace rdmo::test::model {
namespace {

std::optional<uint64_t> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  char* rest = nullptr;
  const uint64_t number = std::strtoull(text, &rest, 10);
  if (rest == text || *rest != '\0') fail(std::string(variable) + " must be a number");
  return number;
}

// Each seed has the deadline of a whole test.
uint64_t run_seed(const Route& route, uint64_t seed) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  static std::string name;
  name = std::string(test.test_suite_name()) + "." + test.name() +
         " with RDMO_TEST_SEED=" + std::to_string(seed);
  const auto deadline = static_cast<unsigned>(number_in("RDMO_TEST_DEADLINE").value_or(60));
  arm_watchdog(name.c_str(), deadline);
  SCOPED_TRACE(name);
  try {
    const Plan plan(route, seed);
    return Director(plan, std::chrono::seconds(deadline / 3 + 1)).run();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
    return 0;
  }
}

// Routes start at different seeds, so that a brief run of all of them covers more.
void run_route(const Route& route, uint64_t usual_seed) {
  const std::optional<uint64_t> first = number_in("RDMO_TEST_SEED");
  const uint64_t count = number_in("RDMO_TEST_SEEDS").value_or(1);
  uint64_t evidence = 0;
  for (uint64_t i = 0; i < count; ++i) {
    evidence += run_seed(route, first.value_or(usual_seed) + i);
    if (testing::Test::HasFailure()) return;
  }
  // A few seeds of the caller's choice may all avoid the route.
  constexpr uint64_t kEnoughSeeds = 10;
  if (route.evidence != nullptr && (!first || count >= kEnoughSeeds)) {
    EXPECT_GT(evidence, 0U) << "no operation took the route: " << route.evidence << " stayed 0";
  }
}

using Worker = Route::Worker;

TEST_IF(on_link("shm"), Model, ShortPath) { run_route({.mostly_small = true}, 100); }

TEST(Model, GeneralPath) { run_route({.counted = true}, 200); }

TEST_IF(!on_nic(), WorkerModel, Mapping) {
  run_route({.allocator = true, .worker = Worker::kOnTheHost, .evidence = "requests"}, 500);
}

TEST_IF(!on_nic(), ThreadsModel, SeveralThreadsPost) { run_route({.threads = 3}, 900); }

}  // namespace
}  // namespace rdmo::test::model
