// A few endpoints under seeded traffic and faults, held against what the operations promise.
#include "link/shm/layout.hpp"
#include "node.hpp"
#include "seeds.hpp"

namespace rdmo::test {
namespace {

constexpr uint64_t kSlotsKey = 1;
constexpr uint64_t kWordsKey = 2;
constexpr uint64_t kLogKey = 3;  // And the next.
constexpr size_t kSlotsBytes = 2 * kMiB;
constexpr size_t kWords = 4500;  // For each initiator. More than a frame holds.
constexpr size_t kLongestRecord = 70 * kKiB;
constexpr size_t kMaxNodes = 4;

constexpr std::byte kClosedByte{0x5c};

enum class Deed : uint8_t { kSend, kWrite, kRead, kAdd, kAppend, kFlush };

// What the operations of a burst have in common.
struct Shape {
  Deed deed;
  size_t bytes;
  size_t pieces = 1;  // Of a write or a read.
  bool even = false;  // They are of one length, which shortens the frame.
  bool may_fence = true;
};

// An operation, and what the model needs to judge it. Its data is noise salted with its serial.
struct Posted {
  uint64_t serial;
  Deed deed;
  fi_addr_t from;
  fi_addr_t to;
  size_t bytes = 0;
  uint64_t salt = 0;
  size_t offset = 0;     // Of its slot.
  uint64_t earlier = 0;  // Adds to its word.
  size_t records = 1;    // Two are a batch, with the same record for each log.
  bool fence = false;
  bool needs_match = false;
  bool region_closed = false;  // While it was under way.
  bool dropped = false;        // Its endpoint closed first.
  bool judged = false;
  unsigned arrivals = 0;
  Ticket* ticket = nullptr;
  Blob data{};
  Blob result{};
};

struct Awaited {
  fi_addr_t at;
  fi_addr_t source;
  Blob buffer;
  Ticket* ticket = nullptr;
  bool dropped = false;
};

struct Host {
  Area* slots = nullptr;  // Null while it is closed. Each write and read has bytes of its own there.
  size_t slots_used = 0;
  Area* words = nullptr;
  std::array<Area*, 2> logs{};
  bool log_closed = false;  // The first.
  bool restarted = false;
};

struct Route {
  bool cut = false;  // Ever. From then on its operations may fail, and two connections may overlap.
  uint64_t adds = 0;
  uint64_t adds_done = 0;
  std::array<uint64_t, 2> last_record{};
  uint64_t last_message = 0;
};

FakeOptions random_link(Dice& dice) {
  FakeOptions link;
  link.traits =
      dice.one_of<Channel::Traits>({{},
                                    {.bodies = true},
                                    {.bodies = true, .high_latency = true},
                                    {.cma = true},
                                    {.rdma = true},
                                    {.rdma = true, .lists = true, .slow_pins = true, .fragments = true}});
  link.coherent_atomics = dice.chance(70);
  link.queue_bytes = dice.one_of<size_t>({2000, 40 * kKiB, kMiB});
  link.delay_percent = dice.one_of({0U, 20U, 60U});
  link.refuse_job_percent = link.refuse_pin_percent = link.refuse_copy_percent = dice.one_of({0U, 0U, 25U});
  return link;
}

FakeOptions random_rings(Dice& dice) {
  FakeOptions link{.traits = {.cma = dice.chance(70)}, .rings = true};
  link.delay_percent = dice.one_of({0U, 20U, 60U});
  link.refuse_copy_percent = dice.one_of({0U, 0U, 25U});
  return link;
}

class Simulation {
 public:
  Simulation(Dice& dice, const FakeOptions& link) : dice_(dice), link_(link), world_(link_, dice.word()) {
    for (size_t count = dice_.between(2, kMaxNodes); count != 0; --count) add_node();
  }

  void run() {
    const bool faults = dice_.chance(50);
    const unsigned pace = dice_.one_of({30U, 70U, 90U});
    for (int step = 0; step < 250 && !testing::Test::HasFailure(); ++step) {
      Node& node = any_node();
      if (faults && dice_.chance(3)) disturb(node);
      if (dice_.chance(15)) consume(node, dice_.below(2));
      if (dice_.chance(8)) receive(node, dice_.chance(50) ? any_node().index : FI_ADDR_UNSPEC);
      if (dice_.chance(pace)) {
        world_.network.accept();
        for (size_t rounds = dice_.between(1, 3); rounds != 0; --rounds) any_node().progress();
      }
      judge_ended();
      if (dice_.chance(30)) post(node, any_node().index, any_shape());
      if (dice_.chance(1)) burst(node, any_node().index);
    }
    drain();
    if (testing::Test::HasFailure()) return;
    judge_messages();
    judge_the_rest();
  }

 private:
  void add_node() {
    Node& node = world_.add_closed();
    node.ordering = dice_.one_of({Ordering::kBasic, Ordering::kBasic, Ordering::kOneSided, Ordering::kAll});
    node.settings.unexpected_limit_bytes = dice_.one_of<size_t>({0, 200 * kKiB, 256 * kMiB});
    node.settings.staging_limit_bytes = dice_.one_of<size_t>({1, 256 * kMiB});
    node.incarnation += Node::kMax * dice_.below(4);
    node.open();
    Host& host = hosts_[node.index];
    host.slots = &node.expose(kSlotsKey, kSlotsBytes);
    host.words = &node.expose(kWordsKey, kMaxNodes * kWords * 8);
    constexpr uint32_t kModes = FI_RDMO_LOG_RING | FI_RDMO_LOG_FRAMED | FI_RDMO_LOG_WAIT;
    for (const size_t i : {0, 1}) host.logs[i] = &node.expose_log(kLogKey + i, 144 * kKiB, kModes);
  }

  Node& any_node() { return world_.nodes[dice_.below(world_.nodes.size())]; }
  Route& route_of(const Posted& op) { return routes_[op.from][op.to]; }
  static bool under_way(const Posted& op) { return op.ticket->waits() && !op.dropped; }

  size_t any_size() {
    if (dice_.chance(45)) return dice_.below(600);
    const auto boundary = dice_.one_of({kEagerBytes, kSegmentBytes, kSarBytes, 128 * kKiB});
    return dice_.chance(50) ? dice_.between(boundary - 1, boundary + 1) : dice_.below(boundary * 3 / 2);
  }

  // Half are such that the request's frame is about as long as a ring takes, where it changes its place.
  size_t any_pieces(bool even) {
    if (dice_.chance(50)) return dice_.between(2, dice_.one_of({size_t{8}, size_t{200}, kMaxPieces}));
    return dice_.between(shm::kRingFrameBytes - 256, shm::kRingFrameBytes + 64) /
           (even ? sizeof(uint64_t) : sizeof(Piece));
  }

  Shape any_shape() {
    const Deed deed =
        dice_.one_of({Deed::kSend, Deed::kSend, Deed::kSend, Deed::kWrite, Deed::kWrite, Deed::kRead,
                      Deed::kAdd, Deed::kAdd, Deed::kAppend, Deed::kAppend, Deed::kFlush});
    const bool even = dice_.chance(50);
    return {deed, any_size(), dice_.chance(50) ? any_pieces(even) : 1, even};
  }

  // ---- Posting

  // Nobody makes progress meanwhile, and no fence holds the rest back, so the link fills. Half are large
  // scatters, whose frames are of every length.
  void burst(Node& node, fi_addr_t to) {
    Shape shape = any_shape();
    if (dice_.chance(50))
      shape = {Deed::kWrite, kSarBytes + dice_.between(kKiB, 4 * kKiB), any_pieces(shape.even), shape.even};
    shape.may_fence = false;
    for (size_t count = dice_.between(10, 70); count != 0; --count) post(node, to, shape);
  }

  void post(Node& node, fi_addr_t to, const Shape& shape) {
    const Deed deed = shape.deed;
    Posted& op = make(deed, node.index, to, shape.bytes);
    if (shape.even && shape.bytes >= shape.pieces) op.bytes -= op.bytes % shape.pieces;
    if (deed == Deed::kWrite || deed == Deed::kRead) take_slot(op);
    const bool read_back = deed == Deed::kWrite && shape.may_fence && dice_.chance(40);
    if (!start(op, shape, false) || !read_back) return;
    // A read sees the write before it, by the endpoint's order or else by a fence.
    Posted& read = make(Deed::kRead, node.index, to, op.bytes);
    read.offset = op.offset;
    read.salt = op.salt;
    read.region_closed = op.region_closed;
    start(read, any_shape(), node.ordering == Ordering::kBasic);
  }

  Posted& make(Deed deed, fi_addr_t from, fi_addr_t to, size_t bytes) {
    const uint64_t serial = posted_.size() + 1;
    return posted_.emplace_back(Posted{serial, deed, from, to, bytes, serial});
  }

  void take_slot(Posted& op) {
    Host& host = hosts_[op.to];
    op.bytes = std::min(op.bytes, (kSlotsBytes - host.slots_used) / 2);
    op.offset = std::exchange(host.slots_used, host.slots_used + op.bytes);
    op.region_closed = host.slots == nullptr;
    if (op.deed == Deed::kRead && !op.region_closed)
      copy_bytes(slot_of(op).data(), data_of(op).data(), op.bytes);
  }

  MutableBytes slot_of(const Posted& op) { return hosts_[op.to].slots->bytes().subspan(op.offset, op.bytes); }
  static Bytes data_of(const Posted& op) { return noise(op.bytes, op.salt); }

  bool start(Posted& op, const Shape& shape, bool fence) {
    Call call = call_for(op);
    if (op.deed == Deed::kWrite || op.deed == Deed::kRead) cut_into_pieces(call, shape);
    split(call.data);
    split(call.result);
    call.post.fence = op.fence = fence || (shape.may_fence && dice_.chance(7));
    call.post.more = dice_.chance(10);
    call.post.inject = !op.data.empty() && op.data.size() <= kInjectBytes && dice_.chance(20);
    op.ticket = &world_.nodes[op.from].post(op.to, call);
    if (op.ticket->refusal != 0) {
      EXPECT_TRUE(call.post.inject && (op.ticket->refusal == -FI_EAGAIN || route_of(op).cut));
      posted_.pop_back();
      return false;
    }
    if (op.deed == Deed::kAdd) op.earlier = route_of(op).adds++;
    if (call.post.inject) spoil(op.data);
    return true;
  }

  Call call_for(Posted& op) {
    switch (op.deed) {
      case Deed::kSend: {
        const auto acks = dice_.one_of<uint8_t>({0, 0, kAckArrival, kAckMatch});
        op.needs_match =
            acks == kAckMatch || op.bytes > (link_.traits.high_latency ? kHighLatencySarBytes : kSarBytes);
        return Call::message(op.data = blob_of(data_of(op)), op.serial, kTagged | acks);
      }
      case Deed::kWrite:
        return Call::write(op.data = blob_of(data_of(op)), op.offset, kSlotsKey);
      case Deed::kRead:
        return Call::read(op.result = blob_of(noise(op.bytes, 0)), op.offset, kSlotsKey);
      case Deed::kAdd: {
        // Only the first word counts. The others are there to take the long way.
        const size_t bytes = 8 * dice_.one_of<size_t>({1, 1, 1, 1, 100, kWords});
        op.data = blob_of(noise(bytes, op.salt));
        store(op.data.data(), uint64_t{1});
        if (dice_.chance(70)) op.result = op.data;
        return Call::atomic(FI_SUM, op.data, op.result, op.from * kWords * 8, kWordsKey);
      }
      case Deed::kAppend:
        return append_for(op);
      default:
        return Call::flush();
    }
  }

  Call append_for(Posted& op) {
    op.bytes = 8 + op.bytes % (kLongestRecord - 8);
    op.records = dice_.chance(30) ? 2 : 1;
    op.region_closed = hosts_[op.to].log_closed;
    op.data = blob_of(noise(op.records * op.bytes, op.salt));
    store(op.data.data(), op.serial);
    if (op.records == 2) std::memcpy(&op.data[op.bytes], op.data.data(), op.bytes);
    Call call = Call::append(op.data, kLogKey + dice_.below(2));
    if (op.records == 2) call.pieces = {{0, op.bytes, kLogKey + 1}, {0, op.bytes, kLogKey}};
    return call;
  }

  void split(std::vector<iovec>& list) {
    while (!list.empty() && list.size() < kMaxBuffers && dice_.chance(20)) {
      const MutableBytes last = span_of(list.back());
      list.back().iov_len = dice_.below(last.size() + 1);
      list.push_back({last.data() + list.back().iov_len, last.size() - list.back().iov_len});
    }
  }

  void cut_into_pieces(Call& call, const Shape& shape) {
    const uint64_t total = call.pieces.front().count;
    const bool even = shape.even && shape.pieces > 1 && total % shape.pieces == 0;
    if (even) call.post.header.flags |= kUniform;
    for (size_t left = shape.pieces; left > 1; --left) {
      const Piece last = call.pieces.back();
      const uint64_t first = even ? last.count / left : dice_.below(2 * last.count / left + 1);
      call.pieces.back().count = first;
      call.pieces.push_back({last.address + first, last.count - first, last.key});
    }
  }

  // The caller has its buffer back: a late access reads rubbish, or trips a sanitiser.
  static void spoil(Blob& buffer) {
    if (!buffer.empty()) std::memset(buffer.data(), 0xdd, buffer.size());
    Blob().swap(buffer);
  }

  Awaited& receive(Node& node, fi_addr_t source) {
    const size_t room = dice_.chance(75) ? 192 * kKiB : any_size();
    Awaited& awaited = awaited_.emplace_back(Awaited{node.index, source, blob_of(noise(room, 0))});
    awaited.ticket = &node.receive(awaited.buffer, {.ignore = ~0ULL, .source = source});
    return awaited;
  }

  // ---- Faults

  void disturb(Node& node) {
    switch (dice_.below(6)) {
      case 0:
      case 1: {
        const Node& other = any_node();
        routes_[node.index][other.index].cut = routes_[other.index][node.index].cut = true;
        return world_.network.cut(node.address.target, other.address.target);
      }
      case 2:
        return restart(node);
      case 3:
        return toggle_log(node);
      default:
        return toggle_slots(node);
    }
  }

  void restart(Node& node) {
    node.close();
    judge_ended();
    for (Posted& op : posted_) {
      if (op.from != node.index || !under_way(op)) continue;
      op.dropped = true;
      spoil(op.data);
      spoil(op.result);
    }
    for (Awaited& awaited : awaited_) {
      if (awaited.at != node.index || !awaited.ticket->waits()) continue;
      awaited.dropped = true;
      spoil(awaited.buffer);
    }
    for (size_t other = 0; other < kMaxNodes; ++other)
      routes_[node.index][other].cut = routes_[other][node.index].cut = true;
    hosts_[node.index].restarted = true;
    node.open();
  }

  void mark_closed(const Node& node, std::initializer_list<Deed> deeds) {
    for (Posted& op : posted_) {
      if (op.to == node.index && under_way(op) && std::ranges::count(deeds, op.deed) != 0)
        op.region_closed = true;
    }
  }

  void toggle_log(Node& node) {
    Host& host = hosts_[node.index];
    host.log_closed = !host.log_closed;
    if (!host.log_closed) {
      EXPECT_TRUE(node.regions.add(host.logs[0]->region));
      return;
    }
    mark_closed(node, {Deed::kAppend});
    node.regions.remove(host.logs[0]->region);
    EXPECT_EQ(host.logs[0]->region.users, 0U);
  }

  // The key comes back with other memory.
  void toggle_slots(Node& node) {
    Area*& slots = hosts_[node.index].slots;
    if (slots == nullptr) {
      slots = &node.expose(kSlotsKey, kSlotsBytes);
      return;
    }
    mark_closed(node, {Deed::kWrite, Deed::kRead});
    node.regions.remove(slots->region);
    EXPECT_EQ(slots->region.users, 0U);
    std::memset(slots->region.base, static_cast<int>(kClosedByte), kSlotsBytes);
    closed_.push_back(std::exchange(slots, nullptr));
  }

  // ---- The model

  bool consume(const Node& node, size_t which) {
    fi_rdmo_log* log = hosts_[node.index].logs[which]->log();
    size_t length = 0;
    const auto* record = static_cast<const std::byte*>(fi_rdmo_log_peek(log, &length));
    if (record == nullptr) return false;
    Posted& op = posted_.at(load<uint64_t>(record) - 1);
    EXPECT_TRUE(op.deed == Deed::kAppend && op.to == node.index);
    EXPECT_TRUE(equal({record + 8, length - 8}, data_of(op).subspan(8))) << "record " << op.serial;
    EXPECT_TRUE(std::exchange(route_of(op).last_record[which], op.serial) < op.serial || route_of(op).cut);
    ++op.arrivals;
    fi_rdmo_log_release(log, length);
    return true;
  }

  void judge_ended() {
    for (Posted& op : posted_) {
      if (op.judged || op.ticket->waits()) continue;
      op.judged = true;
      SCOPED_TRACE("operation " + std::to_string(op.serial));
      op.ticket->succeeded() ? judge_success(op) : judge_failure(op);
      spoil(op.data);
      spoil(op.result);
    }
  }

  void judge_failure(const Posted& op) {
    const Reason reason = op.ticket->reason();
    const bool of_region = reason == Reason::kUnknownKey || reason == Reason::kRegionClosed ||
                           reason == Reason::kClosedWhileWaiting;
    const bool of_connection =
        reason == Reason::kConnectionLost || Fault{reason}.fi_errno() == FI_ECONNREFUSED;
    EXPECT_TRUE((of_region && op.region_closed) || (of_connection && route_of(op).cut))
        << op.ticket->last().failure.fault.describe();
  }

  void judge_success(const Posted& op) {
    // A read behind a write that failed finds no such data.
    const bool sound = !op.region_closed && (op.salt == op.serial ||
                                             posted_[op.salt - 1].ticket->succeeded() || !route_of(op).cut);
    if (op.deed == Deed::kWrite && sound) {
      EXPECT_TRUE(equal(slot_of(op), data_of(op)));
    }
    if (op.deed == Deed::kRead && sound) {
      EXPECT_TRUE(equal(op.result, data_of(op)));
    }
    if (op.deed == Deed::kAdd) ++route_of(op).adds_done;
    if (op.deed == Deed::kAdd && !op.result.empty() && !route_of(op).cut) {
      EXPECT_EQ(load<uint64_t>(op.result.data()), op.earlier);
    }
    if (!op.fence && op.deed != Deed::kFlush) return;
    for (const Posted& before : posted_) {
      if (&before == &op) break;
      if (before.from != op.from || before.to != op.to || before.dropped) continue;
      if (before.deed == Deed::kSend && !op.fence) continue;
      EXPECT_TRUE(!before.ticket->waits() && before.ticket->last().place < op.ticket->last().place)
          << "it overtook " << before.serial;
    }
  }

  // With a receive always posted and the logs read, everything has to end, and no timer is needed for it.
  void drain() {
    std::array<const Ticket*, kMaxNodes> open{};
    for (bool moved = true; moved && !testing::Test::HasFailure();) {
      world_.settle();
      judge_ended();
      moved = false;
      for (Node& node : world_.nodes) {
        while (consume(node, 0) || consume(node, 1)) moved = true;
        if (open[node.index] != nullptr && open[node.index]->waits()) continue;
        open[node.index] = receive(node, FI_ADDR_UNSPEC).ticket;
        moved = true;
      }
    }
  }

  void judge_messages() {
    for (Awaited& awaited : awaited_) {
      if (awaited.dropped) continue;
      if (awaited.ticket->waits()) {
        EXPECT_TRUE(world_.nodes[awaited.at].cancel(*awaited.ticket))
            << "a receive was matched and never ended";
        EXPECT_EQ(awaited.ticket->reason(), Reason::kCancelled);
        continue;
      }
      const Reason reason = awaited.ticket->reason();
      const Event& event = awaited.ticket->last();
      if (reason != Reason::kNone && reason != Reason::kTruncated) {
        EXPECT_TRUE(reason == Reason::kConnectionLost && routes_[event.source][awaited.at].cut);
        continue;
      }
      Posted& op = posted_.at(event.entry.tag - 1);
      SCOPED_TRACE("message " + std::to_string(op.serial));
      const size_t kept = std::min(op.bytes, awaited.buffer.size());
      EXPECT_TRUE(op.to == awaited.at && op.from == event.source);
      EXPECT_TRUE(awaited.source == FI_ADDR_UNSPEC || awaited.source == op.from);
      EXPECT_TRUE(event.entry.len == kept && event.failure.overflow == op.bytes - kept);
      EXPECT_TRUE(equal(Bytes(awaited.buffer).first(kept), data_of(op).first(kept)));
      EXPECT_TRUE(equal(Bytes(awaited.buffer).subspan(kept), noise(awaited.buffer.size(), 0).subspan(kept)));
      EXPECT_TRUE(std::exchange(route_of(op).last_message, op.serial) < op.serial || route_of(op).cut);
      ++op.arrivals;
    }
  }

  void judge_the_rest() {
    for (const Posted& op : posted_) {
      SCOPED_TRACE("operation " + std::to_string(op.serial) + " of kind " +
                   std::to_string(static_cast<int>(op.deed)));
      EXPECT_EQ(op.ticket->events.size(), op.dropped ? 0U : 1U);
      const bool received =
          op.deed == Deed::kSend && (!route_of(op).cut || (op.needs_match && !hosts_[op.to].restarted));
      const bool arrived = op.ticket->succeeded() && (op.deed == Deed::kAppend || received);
      EXPECT_TRUE(op.arrivals == (arrived ? op.records : 0) ||
                  (op.arrivals == op.records && route_of(op).cut))
          << op.arrivals;
      const auto sum = load<uint64_t>(hosts_[op.to].words->region.base + op.from * kWords * 8);
      EXPECT_TRUE(sum >= route_of(op).adds_done && sum <= route_of(op).adds);
    }
    for (const Area* area : closed_) {
      const Bytes bytes = area->bytes();
      EXPECT_TRUE(bytes[0] == kClosedByte && equal(bytes.first(kSlotsBytes - 1), bytes.subspan(1)));
    }
    for (const Node& node : world_.nodes) {
      EXPECT_EQ(node.engine->initiator().operations().room(), kMaxOperations);
      EXPECT_EQ(node.engine->inbox().receives().room(), kMaxReceives);
    }
  }

  Dice& dice_;
  std::deque<Posted> posted_;
  std::deque<Awaited> awaited_;
  FakeOptions link_;
  World world_;  // After the buffers, which a closing endpoint may still use.
  std::array<Host, kMaxNodes> hosts_{};
  std::array<std::array<Route, kMaxNodes>, kMaxNodes> routes_{};
  std::vector<const Area*> closed_;
};

TEST(Simulation, EveryOperationEndsOnceInOrderAndWithItsData) {
  for_each_seed(100, [](Dice& dice) { Simulation(dice, random_link(dice)).run(); });
}

TEST(Simulation, HoldsOnTheShmRings) {
  for_each_seed(100, [](Dice& dice) { Simulation(dice, random_rings(dice)).run(); });
}

}  // namespace
}  // namespace rdmo::test
