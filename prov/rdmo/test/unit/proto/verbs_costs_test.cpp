// Counts what each kind of operation would cost on a NIC, with whole engines on the fake verbs device, and
// prints it. docs/testing.md explains the columns.
#if RDMO_HAVE_VERBS

#include <gtest/gtest.h>
#include <sched.h>

#include <cstdio>

#include "verbs_opener.hpp"

namespace rdmo::test::costs {

// Of both sides together.
struct Costs {
  double requests = 0;
  double doorbells = 0;
  double signalled = 0;
  double receives = 0;
  double copied_bytes = 0;
  double registrations = 0;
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

  enum class Descriptors : bool { kNone, kGiven };

  Start send(size_t bytes, Descriptors descriptors = Descriptors::kGiven) {
    return [this, bytes, descriptors]() -> std::vector<const Ticket*> {
      const Wanted wanted{.descriptor = descriptor_of(array_, descriptors)};
      const Ticket& receive = far_.receive(array_.bytes().first(bytes), wanted);
      return {&receive, post(Call::message(local(bytes), 0), descriptors)};
    };
  }

  Start request(const Call& call, Descriptors descriptors = Descriptors::kGiven) {
    return [this, call, descriptors] { return std::vector{post(call, descriptors)}; };
  }

  // Does the operation move the initiator's first `bytes` to the target's, or back?
  bool moves_data(size_t bytes, const Start& start, bool outward = true) {
    const MutableBytes from = (outward ? buffer_ : array_).bytes();
    const MutableBytes to = (outward ? array_ : buffer_).bytes();
    for (size_t i = 0; i < bytes; i += 8) store(&from[i], mix(i + ++salt_));
    await(start());
    return equal(from.first(bytes), to.first(bytes));
  }

  FakeFabric& fabric() { return fabric_; }
  Node& near() { return near_; }
  Node& far() { return far_; }
  Area& buffer() { return buffer_; }

  [[nodiscard]] MutableBytes local(size_t bytes) const { return buffer_.bytes().first(bytes); }

  struct Row : Costs {
    Costs in_window;
  };

  // Prints the costs of an operation by itself and in a full window.
  Row measure(const char* name, size_t bytes, const Start& start) {
    const size_t window = std::clamp<size_t>(4 * kMiB / bytes, 2, kWindow);
    // The keys become known, the pools grow, and the link learns that progress follows each burst.
    average(start, window, bytes < kKiB ? 6 : 2);
    Row row{average(start, 1, window), {}};
    row.round_trips = count_round_trips(start);
    row.in_window = average(start, window, 2);
    print(name, bytes, 1, row);
    print(name, bytes, window, row.in_window);
    return row;
  }

  static constexpr fi_addr_t kFar = Node::kMax;

 private:
  static const void* descriptor_of(const Area& area, Descriptors descriptors) {
    return descriptors == Descriptors::kGiven ? pointer_at(area.region.serial) : nullptr;
  }

  const Ticket* post(Call call, Descriptors descriptors) {
    call.post.descriptor = descriptor_of(buffer_, descriptors);
    const Ticket& ticket = near_.post(kFar, call);
    if (ticket.refusal != 0) throw std::runtime_error("an operation was refused");
    return &ticket;
  }

  void note(const ibv_send_wr& request) {
    const bool is_send = request.opcode == IBV_WR_SEND_WITH_IMM;
    // A probe of an idle pair: timers send those, and no operation waits for one.
    if (request.num_sge == 0 && request.opcode == IBV_WR_RDMA_WRITE) return void(++probes_);
    ++total_.requests;
    total_.signalled += (request.send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
    total_.receives += is_send ? 1 : 0;
    one_sided_waits_ = one_sided_waits_ || (!is_send && request.num_sge != 0);
    for (const ibv_sge& piece : std::span(request.sg_list, static_cast<size_t>(request.num_sge)))
      note(request, piece);
  }

  void note(const ibv_send_wr& request, const ibv_sge& piece) {
    // The read behind a write brings a word that nobody looks at.
    if (request.opcode == IBV_WR_RDMA_READ && piece.length == sizeof(uint64_t)) return;
    const auto holds = [&](const Area& area) {
      return piece.addr - address_of(area.region.base) < area.region.length;
    };
    int copies = holds(buffer_) || holds(array_) || holds(log_) ? 0 : 1;
    if ((request.send_flags & IBV_SEND_INLINE) != 0) ++copies;
    if (request.opcode == IBV_WR_SEND_WITH_IMM) ++copies;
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
    const auto doorbells_so_far = [&] { return fabric_.doorbells + fabric_.receive_batches - probes_; };
    const size_t earlier_doorbells = doorbells_so_far();
    const size_t earlier_registrations = fabric_.registrations;
    for (size_t batch = 0; batch < batches; ++batch) {
      std::vector<const Ticket*> tickets;
      for (size_t i = 0; i < window; ++i) std::ranges::copy(start(), std::back_inserter(tickets));
      await(tickets);
    }
    const auto count = static_cast<double>(window * batches);
    const auto doorbells = static_cast<double>(doorbells_so_far() - earlier_doorbells);
    return {total_.requests / count,
            doorbells / count,
            total_.signalled / count,
            total_.receives / count,
            total_.copied_bytes / count,
            static_cast<double>(fabric_.registrations - earlier_registrations) / count};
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
    std::printf("%-22s %8zu %6zu %9.2f %9.2f %9.2f %9.2f %9.0f %6.2f", name, bytes, window, costs.requests,
                costs.doorbells, costs.signalled, costs.receives, costs.copied_bytes, costs.registrations);
    std::printf(window == 1 ? " %6.1f\n" : "\n", costs.round_trips);
  }

  FakeFabric fabric_;
  Costs total_;
  size_t probes_ = 0;
  uint64_t salt_ = 0;
  bool one_sided_waits_ = false;
  Node near_{verbs_opener(fabric_), 0};
  Node far_{verbs_opener(fabric_), 1};
  Area& buffer_ = near_.expose(kArrayKey, 8 * kMiB, 0);
  Area& array_ = far_.expose(kArrayKey, 8 * kMiB);
  Area& log_ = far_.expose_log(kLogKey, 8 * kMiB, FI_RDMO_LOG_RING);
};

TEST_F(VerbsCosts, OfEachOperation) {
  std::printf("%-22s %8s %6s %9s %9s %9s %9s %9s %6s %6s\n", "operation", "bytes", "window", "requests",
              "doorbells", "signalled", "receives", "copied", "pins", "trips");
  EXPECT_EQ(measure("tagged send", 8, send(8)).round_trips, 0.5);
  for (const size_t bytes : {4 * kKiB, 64 * kKiB}) measure("tagged send", bytes, send(bytes));
  EXPECT_LT(measure("tagged send", kMiB, send(kMiB)).copied_bytes, kKiB);
  for (const size_t bytes : {128 * kKiB, kMiB}) {
    const Row row = measure("the same, no desc", bytes, send(bytes, Descriptors::kNone));
    EXPECT_EQ(row.registrations + row.in_window.registrations, 0);
  }
  EXPECT_LT(measure("the same, no desc", 8 * kMiB, send(8 * kMiB, Descriptors::kNone)).copied_bytes,
            4 * kKiB);

  const Costs write = measure("write", 64, request(Call::write(local(64), 0, kArrayKey)));
  EXPECT_EQ(write.round_trips, 1);
  EXPECT_LT(measure("write", kMiB, request(Call::write(local(kMiB), 0, kArrayKey))).copied_bytes, kKiB);
  EXPECT_EQ(
      measure("the same, no desc", kMiB, request(Call::write(local(kMiB), 0, kArrayKey), Descriptors::kNone))
          .registrations,
      0);
  EXPECT_EQ(measure("read", 64, request(Call::read(local(64), 0, kArrayKey))).round_trips, 1);
  measure("fetch-add", 8, request(Call::atomic(FI_SUM, local(8), local(16).last(8), 0, kArrayKey)));

  const Row append = measure("append", 64, request(Call::append(local(64), kLogKey)));
  EXPECT_EQ(append.round_trips, 1);
  EXPECT_LE(append.in_window.doorbells, 0.15);
  measure("append", kMiB, request(Call::append(local(kMiB), kLogKey)));

  constexpr size_t kPieces = 1024;
  Call scatter = Call::write(local(8 * kPieces), 0, kArrayKey);
  scatter.pieces.clear();
  for (size_t i = 0; i < kPieces; ++i) scatter.pieces.push_back({8 * (mix(i) % (kMiB / 8)), 8, kArrayKey});
  measure("scatter of 1024", 8 * kPieces, request(scatter));

  scatter = Call::write(local(kMiB), 0, kArrayKey);
  scatter.pieces.clear();
  for (size_t i = 0; i < 16; ++i) scatter.pieces.push_back({i * 256 * kKiB, 64 * kKiB, kArrayKey});
  const Row large = measure("scatter of 16", kMiB, request(scatter));
  EXPECT_TRUE(large.copied_bytes == 0 && large.receives == 0);
}

class VerbsTransfers : public VerbsCosts {};

TEST_F(VerbsTransfers, AMessageWithoutADescriptorIsPinnedTwoPiecesAtATime) {
  EXPECT_EQ(fabric().pairs.size(), 2U);
  EXPECT_TRUE(moves_data(kMiB, send(kMiB, Descriptors::kNone)));
  EXPECT_EQ(fabric().pairs.size(), 2U) << "it was copied, and needs no pair for jobs";
  size_t most_pinned = 0;
  const size_t before = fabric().pinned_bytes;
  fabric().on_register = [&](MutableBytes memory, unsigned /*flags*/) {
    most_pinned = std::max(most_pinned, fabric().pinned_bytes + memory.size() - before);
  };
  const uint64_t streamed = far().stat(Stat::kStreamBytes);
  EXPECT_TRUE(moves_data(8 * kMiB, send(8 * kMiB, Descriptors::kNone)));
  fabric().on_register = nullptr;
  EXPECT_EQ(far().stat(Stat::kStreamBytes), streamed);
  EXPECT_LT(most_pinned, 7 * kMiB) << "of both sides' 16";
}

TEST_F(VerbsTransfers, AMessageIsStreamedFromThePieceThatCannotBePinned) {
  fabric().on_register = [&](MutableBytes memory, unsigned /*flags*/) {
    if (memory.data() == local(8 * kMiB).subspan(2 * kMiB).data()) fabric().lockable_bytes = 0;
  };
  EXPECT_TRUE(moves_data(8 * kMiB, send(8 * kMiB, Descriptors::kNone)));
  fabric().on_register = nullptr;
  EXPECT_EQ(far().stat(Stat::kRdmaBytes), 4 * kMiB);
  EXPECT_EQ(far().stat(Stat::kStreamBytes), 4 * kMiB);
}

TEST_F(VerbsTransfers, ARegionIsLentByAWindowThatEndsWithTheTransferOrTheRegion) {
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(moves_data(kMiB, send(kMiB)));
  EXPECT_EQ(far().stat(Stat::kRdmaBytes), 2 * kMiB) << "the first had no responder";
  EXPECT_EQ(fabric().bound_windows, 0U);
  Call unmatched = Call::message(local(kMiB), 1);
  unmatched.post.descriptor = pointer_at(buffer().region.serial);
  near().post(kFar, unmatched);
  EXPECT_EQ(fabric().bound_windows, 1U);
  const size_t regions = fabric().regions;
  near().regions.changed(buffer().region);
  EXPECT_EQ(fabric().bound_windows, 0U);
  EXPECT_EQ(fabric().regions, regions - 1);
}

TEST_F(VerbsTransfers, ListsGoByTheNicAlone) {
  for (const bool writes : {true, false}) {
    Call call = writes ? Call::write(local(kMiB), 0, kArrayKey) : Call::read(local(kMiB), 0, kArrayKey);
    (writes ? call.data : call.result) = {{local(kMiB).data(), 5}, {&local(kMiB)[5], kMiB - 5}};
    call.pieces = {{0, 1000, kArrayKey}, {1000, kMiB - 1000, kArrayKey}};
    EXPECT_TRUE(moves_data(kMiB, request(call), writes));
  }
  EXPECT_EQ(near().stat(Stat::kDirect), 2U);
}

TEST_F(VerbsCosts, ALargeRequestWithoutADescriptorIsPinnedInPieces) {
  size_t largest = 0;
  Call write = Call::write(buffer().bytes(), 0, kArrayKey);
  write.post.header.flags = kNotify;
  const size_t bytes = buffer().region.length;
  ASSERT_GT(bytes, 2 * kMiB);
  EXPECT_TRUE(moves_data(bytes, request(write, Descriptors::kNone)));
  fabric().on_register = [&](MutableBytes memory, unsigned /*flags*/) {
    largest = std::max(largest, memory.size());
  };
  EXPECT_TRUE(moves_data(bytes, request(write, Descriptors::kNone)));
  fabric().on_register = nullptr;
  EXPECT_EQ(largest, 2 * kMiB);
  EXPECT_EQ(far().stat(Stat::kRdmaBytes), 2 * bytes);
}

}  // namespace rdmo::test::costs

#endif
