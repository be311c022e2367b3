// Counts what each kind of operation would cost on a NIC, with whole engines on the fake verbs device, and
// prints it. docs/testing.md explains the columns.
#if RDMO_HAVE_VERBS

#include <gtest/gtest.h>
#include <sched.h>

#include <cstdio>

#include "../link/bound.hpp"
#include "../link/fake_verbs.hpp"
#include "link/verbs/link.hpp"
#include "node.hpp"

namespace rdmo::test::costs {

// Of both sides together.
struct Costs {
  double requests = 0;
  double doorbells = 0;
  double signalled = 0;
  double receives = 0;
  double copied_bytes = 0;
  double round_trips = 0;
};

class VerbsCosts : public testing::Test {
 protected:
  static constexpr size_t kWindow = 64;
  static constexpr uint64_t kArrayKey = 1;
  static constexpr uint64_t kLogKey = 2;

  // Posts one operation, and returns the tickets that it has to complete.
  using Start = std::function<std::vector<const Ticket*>()>;

  VerbsCosts() {
    fabric_.on_post = [this](const ibv_send_wr& request) { note(request); };
    for (Node* node : {&near_, &far_}) {
      node->settings.timeout = std::chrono::hours(1);
      node->open();
    }
    near_.book.insert(far_.address);
    await({&near_.post(kFar, Call::flush())});
  }

  ~VerbsCosts() override {
    fabric_.on_post = nullptr;  // The second node to close still posts, and `note` looks at both.
    for (Node* node : {&near_, &far_}) node->settings.timeout = {};
  }

  Start send(size_t bytes) {
    return [this, bytes]() -> std::vector<const Ticket*> {
      const Ticket& receive = far_.receive(array_.bytes().first(bytes));
      return {&receive, post(Call::message(local(bytes), 0))};
    };
  }

  Start request(const Call& call) {
    return [this, call] { return std::vector{post(call)}; };
  }

  [[nodiscard]] MutableBytes local(size_t bytes) const { return buffer_.bytes().first(bytes); }

  // Prints the costs of an operation by itself and in a full window, and returns the former.
  Costs measure(const char* name, size_t bytes, const Start& start) {
    const size_t window = std::min(kWindow, 4 * kMiB / bytes);
    average(start, window, 1);  // The keys become known, and the pools grow.
    Costs alone = average(start, 1, window);
    alone.round_trips = count_round_trips(start);
    print(name, bytes, 1, alone);
    print(name, bytes, window, average(start, window, 2));
    return alone;
  }

  static constexpr fi_addr_t kFar = Node::kMax;

 private:
  LinkOpener opener() {
    return [this](const LinkContext& context, Address& self) {
      self.target = local_address("lo", AF_INET);
      auto port = std::make_shared<tcp::SharedListener>(context.poller, bound_to(self.target),
                                                        context.settings.timeout);
      LinkList links;
      links.push_back(std::make_unique<verbs::VerbsLink>(context, std::move(port), fabric_.make_device()));
      return links;
    };
  }

  const Ticket* post(Call call) {
    call.post.descriptor = pointer_at(buffer_.region.serial);
    const Ticket& ticket = near_.post(kFar, call);
    if (ticket.refusal != 0) throw std::runtime_error("an operation was refused");
    return &ticket;
  }

  void note(const ibv_send_wr& request) {
    const bool is_send = request.opcode == IBV_WR_SEND_WITH_IMM;
    // A probe of an idle pair: timers send those, and no operation waits for one.
    if (request.num_sge == 0 && !is_send) return;
    ++total_.requests;
    total_.signalled += (request.send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
    total_.receives += is_send ? 1 : 0;
    one_sided_waits_ = one_sided_waits_ || !is_send;
    if (request.num_sge == 0) return;
    const ibv_sge& piece = *request.sg_list;
    const auto holds = [&](const Area& area) {
      return piece.addr - address_of(area.region.base) < area.region.length;
    };
    int copies = holds(buffer_) || holds(array_) || holds(log_) ? 0 : 1;
    if ((request.send_flags & IBV_SEND_INLINE) != 0) ++copies;
    if (is_send) ++copies;
    total_.copied_bytes += copies * piece.length;
  }

  unsigned progress() {
    const unsigned work = near_.progress() + far_.progress();
    for (size_t bytes = 0; fi_rdmo_log_peek(log_.log(), &bytes) != nullptr;)
      fi_rdmo_log_release(log_.log(), bytes);
    return work;
  }

  void come_to_rest() {
    for (int quiet = 0; quiet < 3;) quiet = progress() == 0 ? quiet + 1 : 0;
  }

  void await(const std::vector<const Ticket*>& tickets) {
    while (std::ranges::any_of(tickets, &Ticket::waits)) {
      if (progress() == 0) sched_yield();
    }
    EXPECT_TRUE(std::ranges::all_of(tickets, &Ticket::succeeded));
    come_to_rest();
  }

  Costs average(const Start& start, size_t window, size_t batches) {
    total_ = {};
    const size_t refills = fabric_.receive_batches;
    for (size_t batch = 0; batch < batches; ++batch) {
      std::vector<const Ticket*> tickets;
      for (size_t i = 0; i < window; ++i) std::ranges::copy(start(), std::back_inserter(tickets));
      await(tickets);
    }
    const auto count = static_cast<double>(window * batches);
    // The device takes one send request a call, and receives in chains.
    const double doorbells = total_.requests + static_cast<double>(fabric_.receive_batches - refills);
    return {total_.requests / count, doorbells / count, total_.signalled / count, total_.receives / count,
            total_.copied_bytes / count};
  }

  // The fabric moves only when both sides wait. A send is then half a trip; anything else ends with its
  // answer.
  double count_round_trips(const Start& start) {
    fabric_.paused = true;
    one_sided_waits_ = false;
    const auto tickets = start();
    double trips = 0;
    for (come_to_rest(); std::ranges::any_of(tickets, &Ticket::waits); come_to_rest()) {
      trips += std::exchange(one_sided_waits_, false) ? 1 : 0.5;
      fabric_.paused = false;
      fabric_.run();
      fabric_.paused = true;
    }
    fabric_.paused = false;
    await(tickets);
    return trips;
  }

  static void print(const char* name, size_t bytes, size_t window, const Costs& costs) {
    std::printf("%-16s %8zu %6zu %9.2f %9.2f %9.2f %9.2f %9.0f", name, bytes, window, costs.requests,
                costs.doorbells, costs.signalled, costs.receives, costs.copied_bytes);
    std::printf(window == 1 ? " %6.1f\n" : "\n", costs.round_trips);
  }

  FakeFabric fabric_;
  Costs total_;
  bool one_sided_waits_ = false;
  Node near_{opener(), 0};
  Node far_{opener(), 1};
  Area& buffer_ = near_.expose(kArrayKey, kMiB);
  Area& array_ = far_.expose(kArrayKey, kMiB);
  Area& log_ = far_.expose_log(kLogKey, 8 * kMiB, FI_RDMO_LOG_RING);
};

TEST_F(VerbsCosts, OfEachOperation) {
  std::printf("%-16s %8s %6s %9s %9s %9s %9s %9s %6s\n", "operation", "bytes", "window", "requests",
              "doorbells", "signalled", "receives", "copied", "trips");
  EXPECT_EQ(measure("tagged send", 8, send(8)).round_trips, 0.5);
  for (const size_t bytes : {4 * kKiB, 64 * kKiB}) measure("tagged send", bytes, send(bytes));
  EXPECT_LT(measure("tagged send", kMiB, send(kMiB)).copied_bytes, kKiB);

  const Costs write = measure("write", 64, request(Call::write(local(64), 0, kArrayKey)));
  EXPECT_EQ(write.round_trips, 1);
  EXPECT_LT(measure("write", kMiB, request(Call::write(local(kMiB), 0, kArrayKey))).copied_bytes, kKiB);
  EXPECT_EQ(measure("read", 64, request(Call::read(local(64), 0, kArrayKey))).round_trips, 1);
  measure("fetch-add", 8, request(Call::atomic(FI_SUM, local(8), local(16).last(8), 0, kArrayKey)));

  EXPECT_EQ(measure("append", 64, request(Call::append(local(64), kLogKey))).round_trips, 1);
  measure("append", kMiB, request(Call::append(local(kMiB), kLogKey)));

  constexpr size_t kPieces = 1024;
  Call scatter = Call::write(local(8 * kPieces), 0, kArrayKey);
  scatter.pieces.clear();
  for (size_t i = 0; i < kPieces; ++i) scatter.pieces.push_back({8 * (mix(i) % (kMiB / 8)), 8, kArrayKey});
  measure("scatter of 1024", 8 * kPieces, request(scatter));
}

}  // namespace rdmo::test::costs

#endif
