// SPDX-License-Identifier: BSD-2-Clause
// A strict log stays stopped until a flush, whatever becomes of connections, targets and workers.
#include <csignal>

#include "messaging/host.hpp"
#include "one_sided/log.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::faults {
namespace {

constexpr size_t kStrictCapacity = 64;

// Three logs of one target.
struct Logs {
  explicit Logs(Node& target)
      : strict(target, kStrictCapacity, FI_RDMO_LOG_STRICT),
        other_strict(target, kStrictCapacity, FI_RDMO_LOG_STRICT),
        lax(target, kStrictCapacity, 0) {}

  void overflow(Caller& self) const {
    EXPECT_EQ(self.append(strict.remote(), kStrictCapacity / 2, 1), 0);
    EXPECT_EQ(self.append(strict.remote(), kStrictCapacity, 2), FI_ENOSPC);
  }

  void expect_all_strict_ones_stopped(Caller& self) const {
    const uint64_t tails = strict.tail() + other_strict.tail();
    EXPECT_EQ(self.append(strict.remote(), 8, 3), FI_ECANCELED);
    EXPECT_EQ(self.append(other_strict.remote(), 8, 3), FI_ECANCELED);
    EXPECT_EQ(self.append(lax.remote(), 8, 3), 0);
    EXPECT_EQ(strict.tail() + other_strict.tail(), tails);
    EXPECT_EQ(self.flush(), 0);
    EXPECT_EQ(self.append(strict.remote(), 8, 4), 0);
    EXPECT_EQ(self.append(other_strict.remote(), 8, 4), 0);
  }

  Log strict;
  Log other_strict;
  Log lax;
};

// An endpoint of a named service, in the domain of `host`, and so with the same logs each time.
class Restartable {
 public:
  Restartable() { server_.emplace(host, service_.serving()); }

  // Returns once the client has got through to the new endpoint.
  void restart(Caller& client, Remote anywhere) {
    server_.reset();
    server_.emplace(host, service_.serving());
    Bytes byte(1);
    wait_until([&] { return client.run(Verb::kRead, byte, {{anywhere, byte.size()}}) == 0; });
  }
  fi_addr_t insert_into(Node& client) const { return service_.insert_into(client); }

  Node host;

 private:
  messaging::Service service_;
  std::optional<Node> server_;
};

TEST(StrictLog, AFailureStopsOnlyTheLogsThatItNames) {
  Rig rig;
  const Logs logs(rig.target);
  logs.overflow(rig.self);
  EXPECT_EQ(rig.self.append(logs.other_strict.remote(), 8, 3), 0);
  EXPECT_EQ(rig.self.append(logs.lax.remote(), 2 * kStrictCapacity, 3), FI_EMSGSIZE);
  EXPECT_EQ(rig.self.append(logs.other_strict.remote(), 8, 4), 0);
  EXPECT_EQ(rig.self.append(logs.strict.remote(), 8, 5), FI_ECANCELED);
}

TEST(StrictLog, AFailureWhoseLogIsUnknownStopsThemAll) {
  Rig rig;
  const Logs logs(rig.target);
  EXPECT_EQ(rig.self.append(wrong_key(logs.strict.remote()), 8, 1), FI_EACCES);
  logs.expect_all_strict_ones_stopped(rig.self);
}

// The first append waits for room, and the second names its log and something that is no log.
void fail_behind_a_waiting_append(bool waits_its_turn) {
  Rig rig;
  const Logs logs(rig.target);
  const Log ring(rig.target, kStrictCapacity, FI_RDMO_LOG_STRICT | FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT);
  const Bytes record = pattern(16, 2);
  ASSERT_EQ(rig.self.append(ring.remote(), kStrictCapacity, 1), 0);
  rig.self.start(Verb::kAppend, record, {{ring.remote(), record.size()}});
  const Remote first = waits_its_turn ? ring.remote() : logs.lax.remote();
  rig.self.start(Verb::kAppend, record, {{first, 8}, {wrong_key(logs.strict.remote()), 8}});
  rig.self.start(Verb::kAppend, record, {{logs.strict.remote(), record.size()}});
  std::multiset<int> errors{rig.self.finish()};
  EXPECT_TRUE(ring.take(kStrictCapacity, 1));
  errors.insert({rig.self.finish(), rig.self.finish()});
  EXPECT_EQ(errors, (std::multiset<int>{0, FI_EACCES, FI_ECANCELED}));
  EXPECT_TRUE(ring.take(record.size(), 2));
  EXPECT_EQ(logs.strict.tail(), 0U);
}

TEST(StrictLog, AFailureCancelsNoEarlierAppend) { fail_behind_a_waiting_append(false); }

TEST(StrictLog, AFailureThatWaitsItsTurnStopsLaterAppendsMeanwhile) { fail_behind_a_waiting_append(true); }

TEST(StrictLog, StaysStoppedWhenItsTargetRestarts) {
  Restartable target;
  const Logs logs(target.host);
  Node client;
  Caller self(client, target.insert_into(client));
  logs.overflow(self);
  target.restart(self, logs.lax.remote());
  logs.expect_all_strict_ones_stopped(self);
}

TEST(StrictLog, IsNotStoppedByARestartThatLostNothing) {
  Restartable target;
  const Logs logs(target.host);
  Node client;
  Caller self(client, target.insert_into(client));
  EXPECT_EQ(self.append(logs.strict.remote(), 8, 1), 0);
  EXPECT_EQ(self.append(logs.lax.remote(), 2 * kStrictCapacity, 2), FI_EMSGSIZE);
  target.restart(self, logs.lax.remote());
  EXPECT_EQ(self.append(logs.strict.remote(), 8, 3), 0);
}

TEST_IF(!on_link("verbs"), WorkerStrictLog, StaysStoppedWhenTheWorkerDrains) {
  worker::Trio trio;
  const Logs logs(trio.target);
  logs.overflow(trio.self);
  trio.worker.signal(SIGTERM);
  EXPECT_EQ(trio.worker.wait(), 0);
  logs.expect_all_strict_ones_stopped(trio.self);
}

TEST_IF(!on_link("verbs"), WorkerStrictLog, AnAppendThatIsLostWithTheWorkerStopsThemAll) {
  worker::Trio trio;
  const Logs logs(trio.target);
  const Bytes record(8);
  EXPECT_EQ(trio.self.flush(), 0);
  trio.worker.stop();
  trio.self.start(Verb::kAppend, record, {{logs.lax.remote(), record.size()}});
  trio.worker.kill();
  EXPECT_EQ(trio.self.finish(), FI_ECONNRESET);
  wait_until([&] { return trio.self.run(Verb::kRead, Bytes(1), {{logs.lax.remote(), 1}}) == 0; });
  logs.expect_all_strict_ones_stopped(trio.self);
}

}  // namespace
}  // namespace rdmo::test::faults
