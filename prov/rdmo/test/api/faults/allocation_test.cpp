// SPDX-License-Identifier: BSD-2-Clause
// Each allocation of the provider's fails in turn: alone, or with all that follow it for a while.
#include "faults/gauges.hpp"
#include "faults/traffic.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::faults {
namespace {

// Counts the allocations that are made within its calls, and fails those from `first` to `last`.
class Famine {
 public:
  Famine(size_t first, size_t last) : first_(first), last_(last) {}

  ssize_t operator()(const std::function<ssize_t()>& call) {
    const size_t base = allocation_count() - seen_;
    if (!over_) fail_allocations(base + first_, base + last_);
    const ssize_t result = call();
    fail_allocations(1, 0);
    if (!over_) seen_ = allocation_count() - base;
    return result;
  }

  [[nodiscard]] bool struck() const { return seen_ > first_; }
  void end() { over_ = true; }

 private:
  size_t first_;
  size_t last_;
  size_t seen_ = 0;
  bool over_ = false;
};

// Runs `trial` for one allocation after another, until it makes no more.
void starve_each(size_t stride, size_t duration, const std::function<void(Famine&)>& trial) {
  for (size_t first = 0;; first += stride) {
    SCOPED_TRACE("allocation " + std::to_string(first));
    Famine famine(first, first + duration - 1);
    trial(famine);
    if (famine.struck() && !testing::Test::HasFailure()) continue;
    EXPECT_GT(first, 0U) << "nothing was allocated";
    return;
  }
}

constexpr size_t kForAWhile = 1'000'000;

void open_while_starved(Famine& famine, fi_info* info) {
  std::vector<Owned<fid>> opened;
  opened.reserve(8);
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  fid_av* av = nullptr;
  fid_cq* cq = nullptr;
  fid_cntr* counter = nullptr;
  fid_ep* ep = nullptr;
  fid_mr* mr = nullptr;
  fi_av_attr av_attr{};
  fi_cq_attr cq_attr{};
  fi_cntr_attr counter_attr{};
  cq_attr.wait_obj = counter_attr.wait_obj = FI_WAIT_FD;
  // After a failure, the same call has to work.
  const auto step = [&](const std::function<ssize_t()>& call) {
    const ssize_t result = famine(call);
    if (result == 0) return;
    EXPECT_EQ(result, -FI_ENOMEM);
    famine.end();
    check(call());
  };
  const auto open = [&](auto*& object, const std::function<ssize_t()>& call) {
    step(call);
    opened.emplace_back(&object->fid);
  };
  check(fi_fabric(info->fabric_attr, &fabric, nullptr));
  opened.emplace_back(&fabric->fid);
  open(domain, [&] { return fi_domain(fabric, info, &domain, nullptr); });
  open(av, [&] { return fi_av_open(domain, &av_attr, &av, nullptr); });
  open(cq, [&] { return fi_cq_open(domain, &cq_attr, &cq, nullptr); });
  open(counter, [&] { return fi_cntr_open(domain, &counter_attr, &counter, nullptr); });
  open(ep, [&] { return fi_endpoint(domain, info, &ep, nullptr); });
  step([&] { return fi_ep_bind(ep, &av->fid, 0); });
  step([&] { return fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV); });
  step([&] { return fi_ep_bind(ep, &counter->fid, FI_WRITE); });
  step([&] { return fi_enable(ep); });
  uint64_t word = 0;
  open(mr, [&] { return fi_mr_reg(domain, &word, sizeof word, kRemoteAccess, 0, 1, 0, &mr, nullptr); });
  for (; !opened.empty(); opened.pop_back()) {
    fid* last = opened.back().release();
    EXPECT_EQ(famine([last] { return fi_close(last); }), 0);
  }
}

TEST_IF(on_own_link() && !with_worker(), FailedAllocation, WhileOpeningOrClosingIsAnErrorAndLeaksNothing) {
  const Info info = messaging::query(make_hints().get());
  const std::set<int> descriptors = messaging::open_descriptors();
  for (const size_t duration : {size_t{1}, kForAWhile})
    starve_each(1, duration, [&](Famine& famine) { open_while_starved(famine, info.get()); });
  EXPECT_EQ(messaging::open_descriptors(), descriptors);
}

// One side starts everything, and the other has receives for half of it.
class StarvedCouple : Couple {
 public:
  explicit StarvedCouple(Famine& famine)
      : Couple({.caps = messaging::kDirectedCaps, .wait = FI_WAIT_FD}), famine_(famine) {
    for (Traffic& each : traffic) each.call = std::ref(famine);
  }

  // The first message connects. More entries follow than a completion queue starts with, and are left unread.
  void run() {
    start(0, Kind::kSend, kTrafficSizes[0], FI_DELIVERY_COMPLETE);
    start(1, Kind::kReceive, kTrafficSizes[0]);
    for (int turn = 0; turn < kTurns; ++turn) turn_once();
    traffic[1].source = 0;
    for (int i = 0; i < 12; ++i) start(1, Kind::kReceive, kUnsent);
    traffic[1].source = FI_ADDR_UNSPEC;
    for (int i = 0; i < 270; ++i) {
      start(1, Kind::kReceive, kTrafficSizes[0]);
      start(0, Kind::kSend, kTrafficSizes[0]);
      if (i % 32 == 0) turn_once();
    }
    for (const size_t bytes : {kTrafficSizes[1], kTrafficSizes[2], kTrafficSizes[3]}) {
      start(1, Kind::kReceive, bytes);
      for (const Kind kind : {Kind::kSend, Kind::kSend}) start(0, kind, bytes);
      for (int turn = 0; turn < 3; ++turn) turn_once();
      start(1, Kind::kReceive, bytes);
    }
    for (const Kind kind : {Kind::kWrite, Kind::kRead, Kind::kAdd, Kind::kAppend, Kind::kAppend})
      start(0, kind, kTrafficSizes[2]);
    start(0, Kind::kAppend, kTrafficSizes[0], FI_FENCE);
    start(0, Kind::kFlush, 0);
    for (int turn = 0; turn < kTurns; ++turn) turn_once();
    collect();
  }

  // With memory again, everything ends, and the endpoints are of use.
  void recover() {
    famine_.end();
    for (const size_t bytes : refused_receives_) check(traffic[1].start(Kind::kReceive, bytes));
    settle();
    EXPECT_TRUE(famine_.struck() || traffic[0].errors.empty());
    for (const Traffic& each : traffic) {
      for (const auto& [error, count] : each.errors) {
        EXPECT_TRUE(error == FI_ENOMEM || error == FI_ECONNRESET || error == FI_ECONNREFUSED ||
                    error == FI_ECANCELED || (with_worker() && error == FI_EREMOTEIO))
            << fi_strerror(error);
      }
    }
    EXPECT_GE(hosts[1].records, traffic[0].succeeded[Kind::kAppend]);
    wait_until([&] {
      collect();
      // The connection to a worker may be the one that is lost, with the notices that were in it.
      return traffic[1].notifications >= traffic[0].succeeded[Kind::kAppend] ||
             (with_worker() && !worker::has_worker(nodes[1]));
    });
    // It may take several tries, while the news of a dropped connection is on its way.
    const size_t reads = traffic[0].succeeded[Kind::kRead];
    while (traffic[0].succeeded[Kind::kRead] == reads) {
      check(traffic[0].start(Kind::kRead, kTrafficSizes[0], FI_FENCE));
      settle();
    }
  }

 private:
  static constexpr int kTurns = 12;
  static constexpr size_t kUnsent = 8;  // No message has this tag.

  void start(size_t side, Kind kind, size_t bytes, uint64_t flags = 0) {
    const ssize_t result = traffic[side].start(kind, bytes, flags);
    if (result != 0 && result != -FI_ENOMEM) check(result);
    if (result != 0 && kind == Kind::kReceive) refused_receives_.push_back(bytes);
  }

  // An endpoint that has prepared to sleep looks at its sockets at once, and not at the clock's next tick.
  void turn_once() {
    for (Node& node : nodes) {
      fid* queue = &node.tx_cq->fid;
      famine_([&] { return fi_trywait(node.fabric, &queue, 1); });
      famine_([&] { return fi_cq_read(node.tx_cq, nullptr, 0); });
    }
  }

  // A receive whose message was lost stays posted.
  void settle() {
    wait_until([&] {
      collect();
      return traffic[0].transmits() == 0;
    });
    traffic[1].cancel_receives();
    wait_until([&] {
      collect();
      return traffic[1].receives() == 0;
    });
  }

  Famine& famine_;
  std::vector<size_t> refused_receives_;
};

void carry_traffic_while_starved(Famine& famine) {
  StarvedCouple couple(famine);
  couple.run();
  couple.recover();
}

// The target's queue has as many unread entries as it starts with, so it has to grow for the next.
void notify_while_starved(Famine& famine, Verb verb, size_t bytes) {
  constexpr size_t kFirstEntries = 256;
  Rig rig({.wait = FI_WAIT_FD});
  const Region word(rig.target, sizeof(uint64_t));
  const Log log(rig.target, bytes, 0);
  const Remote at = log.remote() + (verb == Verb::kWrite ? sizeof(fi_rdmo_log) : 0);
  const Bytes data = pattern(bytes, 1);
  constexpr uint64_t kFlags = FI_COMPLETION | FI_REMOTE_CQ_DATA;
  for (size_t i = 0; i < kFirstEntries; ++i)
    rig.self.start(Verb::kWrite, {data.data(), word.size()}, {{word.remote(), word.size()}},
                   {.flags = kFlags});
  rig.self.tx_ok(kFirstEntries);
  rig.target.paused = true;
  rig.self.start(verb, data, {{at, bytes}}, {.flags = kFlags, .cq_data = 7});
  std::optional<Completion> outcome;
  wait_until([&] {
    famine([&] { return fi_cq_read(rig.target.tx_cq, nullptr, 0); });
    return (outcome = poll_cq(rig.self.tx_cq)).has_value();
  });
  rig.target.rx_ok(kFirstEntries);
  const bool applied = verb == Verb::kWrite ? has_pattern(log.get() + 1, bytes, 1) : log.tail() != 0;
  const std::optional<Completion> notice = poll_cq(rig.target.rx_cq);
  EXPECT_TRUE(applied || outcome.value_or(Completion{}).err != 0);
  EXPECT_EQ(notice && notice->data == 7, applied);
}

TEST_IF(on_own_link() && !with_worker(), FailedAllocation, DropsNoCqDataOfARequestThatWasApplied) {
  for (const Verb verb : {Verb::kWrite, Verb::kAppend}) {
    for (const size_t bytes : {size_t{64}, 4 * kPulled})
      starve_each(1, 1, [&](Famine& famine) { notify_while_starved(famine, verb, bytes); });
  }
}

// RDMO_TEST_STRIDE=1 leaves none out.
size_t starving_stride() {
  const char* setting = std::getenv("RDMO_TEST_STRIDE");
  return std::max<size_t>(1, setting != nullptr ? std::strtoul(setting, nullptr, 10) : scaled(5, 17));
}

TEST_IF(on_own_link(), FailedAllocation, InTrafficEndsEveryOperationOnce) {
  starve_each(starving_stride(), 1, carry_traffic_while_starved);
}

TEST_IF(on_own_link(), FailedAllocation, ThatLastsLosesNoCompletion) {
  starve_each(starving_stride(), kForAWhile, carry_traffic_while_starved);
}

}  // namespace
}  // namespace rdmo::test::faults
