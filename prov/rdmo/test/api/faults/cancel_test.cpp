// SPDX-License-Identifier: BSD-2-Clause
// pthread_cancel ends a thread where it blocks, and nowhere else in the provider.
// CancelledWaits is not among the suites Threads*: ThreadSanitizer sees no lock that a thread takes once it
// has been cancelled in ppoll.
#include <pthread.h>

#include "faults/traffic.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"
#include "one_sided/caller.hpp"

namespace rdmo::test::faults {
namespace {

// A thread that can be cancelled only within what it passes to `exposed`.
class Victim {
 public:
  explicit Victim(std::function<void()> body) : body_(std::move(body)) {
    if (pthread_create(&thread_, nullptr, run, this) != 0) fail("pthread_create failed");
    wait_until([&] { return id_ != 0; });
  }

  static ssize_t exposed(const std::function<ssize_t()>& call) {
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
    const ssize_t result = call();
    int state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    EXPECT_EQ(state, PTHREAD_CANCEL_ENABLE);
    return result;
  }

  void await_sleep() const { messaging::await_sleep(id_); }
  void cancel() const { pthread_cancel(thread_); }
  // Did it end by being cancelled?
  [[nodiscard]] bool join() const {
    void* result = nullptr;
    note_wait();
    pthread_join(thread_, &result);
    return result == PTHREAD_CANCELED;
  }

 private:
  static void* run(void* argument) {
    auto& self = *static_cast<Victim*>(argument);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    self.id_ = gettid();
    try {
      self.body_();
    } catch (const std::exception& error) {
      ADD_FAILURE() << "in a thread: " << error.what();
    }
    return nullptr;
  }

  std::function<void()> body_;
  std::atomic<pid_t> id_ = 0;
  pthread_t thread_{};
};

// Of three threads in `wait`, the first and the last are cancelled. `wake` has to end the other's call.
void cancel_two_of_three(const std::function<ssize_t()>& wait, const std::function<void()>& wake,
                         ssize_t woken) {
  std::deque<Victim> threads;
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&] { EXPECT_EQ(Victim::exposed(wait), woken); }).await_sleep();
    progress_for(kQuietTime);
  }
  for (const size_t i : {2, 0}) {
    threads[i].cancel();
    EXPECT_TRUE(threads[i].join());
  }
  wake();
  EXPECT_FALSE(threads[1].join());
}

// Only its waiting threads drive the target.
struct Waiting : Rig {
  explicit Waiting(fi_wait_obj wait) : Rig({.wait = wait, .counters = true}) { target.paused = true; }

  void deliver() {
    POST(fi_recv(target.ep, &word, sizeof word, nullptr, FI_ADDR_UNSPEC, nullptr));
    const iovec buffer{&word, sizeof word};
    const fi_msg msg{&buffer, nullptr, 1, self.peer, nullptr, 0};
    POST(fi_sendmsg(self.ep, &msg, FI_COMPLETION | FI_DELIVERY_COMPLETE));
    self.tx_ok();
  }

  uint64_t word = 0;
};

TEST(CancelledWaits, InFiCqSreadLeaveTheQueueToOthers) {
  for (const int timeout_ms : {-1, 600'000}) {
    Waiting rig(FI_WAIT_UNSPEC);
    fi_cq_tagged_entry entry{};
    cancel_two_of_three([&] { return fi_cq_sread(rig.target.rx_cq, &entry, 1, nullptr, timeout_ms); },
                        [&] { rig.deliver(); }, 1);
  }
}

TEST(CancelledWaits, InFiCntrWaitLeaveTheCounterToOthers) {
  Waiting rig(FI_WAIT_UNSPEC);
  cancel_two_of_three([&] { return fi_cntr_wait(rig.target.rx_counter, 1, -1); }, [&] { rig.deliver(); }, 0);
}

TEST(CancelledWaits, InAWaitThatSpinsEndToo) {
  Waiting rig(FI_WAIT_NONE);
  const Victim victim([&] { Victim::exposed([&] { return fi_cntr_wait(rig.target.rx_counter, 2, -1); }); });
  rig.deliver();
  victim.cancel();
  EXPECT_TRUE(victim.join());
  rig.target.paused = false;
  rig.deliver();
  EXPECT_EQ(fi_cntr_read(rig.target.rx_counter), 2U);
}

TEST(CancelledWaits, InFiEqSreadLeaveTheQueueToOthers) {
  const Node node;
  fi_eq_attr attributes{};
  attributes.flags = FI_WRITE;
  attributes.wait_obj = FI_WAIT_UNSPEC;
  fid_eq* eq = nullptr;
  check(fi_eq_open(node.fabric, &attributes, &eq, nullptr));
  const Owned<fid_eq> owned(eq);
  uint64_t event = 0;
  uint32_t kind = 0;
  cancel_two_of_three([&] { return fi_eq_sread(eq, &kind, &event, sizeof event, -1, 0); },
                      [&, sent = uint64_t{7}] { check(fi_eq_write(eq, FI_NOTIFY, &sent, sizeof sent, 0)); },
                      sizeof event);
  EXPECT_EQ(event, 7U);
}

// Runs `body` in a thread whose cancellation is pending, and has to stay so.
void with_cancellation_pending(const std::function<void()>& body) {
  bool finished = false;
  const Victim victim([&] {
    pthread_cancel(pthread_self());
    body();
    finished = true;
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, nullptr);
    pthread_testcancel();
  });
  EXPECT_TRUE(victim.join());
  EXPECT_TRUE(finished);
}

TEST(ThreadsCancelled, BeforehandStillConnectAndCarryTraffic) {
  with_cancellation_pending([] {
    Couple couple({.wait = FI_WAIT_FD, .counters = true});
    for (Node& node : couple.nodes) node.paused = true;
    for (Traffic& each : couple.traffic) {
      each.call = Victim::exposed;
      each.start_receives();
      each.start_transmits();
    }
    const auto busy = [](const Traffic& each) { return each.transmits() + each.receives() != 0; };
    wait_until([&] {
      for (Node& node : couple.nodes) {
        fid* queue = &node.rx_cq->fid;
        Victim::exposed([&] { return fi_cq_read(node.tx_cq, nullptr, 0); });
        Victim::exposed([&] { return fi_cq_signal(node.tx_cq); });
        Victim::exposed([&] { return static_cast<ssize_t>(fi_cntr_read(node.tx_counter)); });
        Victim::exposed([&] { return fi_cntr_add(node.rx_counter, 1); });
        Victim::exposed([&] { return fi_trywait(node.fabric, &queue, 1); });
      }
      couple.collect();
      return std::ranges::none_of(couple.traffic, busy);
    });
    for (const Traffic& each : couple.traffic) EXPECT_TRUE(each.errors.empty());
    // The other side sees its peer go.
    couple.nodes[0].close_endpoint();
    check(couple.traffic[1].start(Kind::kRead, kTrafficSizes[0]));
    wait_until([&] {
      Victim::exposed([&] { return fi_cq_read(couple.nodes[1].tx_cq, nullptr, 0); });
      couple.traffic[1].collect();
      return !busy(couple.traffic[1]);
    });
  });
}

TEST(ThreadsCancelled, BeforehandStillOpenAndCloseEverything) {
  with_cancellation_pending([] {
    const Options options{
        .hints = [](fi_info& hints) { hints.domain_attr->data_progress = FI_PROGRESS_AUTO; },
        .wait = FI_WAIT_FD,
        .counters = true};
    // libfabric's own start-up is no concern of ours.
    const Node first(options);
    Victim::exposed([&] {
      Node node(options);
      const Region region(node, kKiB);
      node.insert(first.address());
      return 0;
    });
  });
}

}  // namespace
}  // namespace rdmo::test::faults
