// A worker's proxy and executor over memory that answers late and out of order, with initiators on a fake
// link.
#pragma once

#include <gtest/gtest.h>

#include "../proto/node.hpp"
#include "worker/proxy.hpp"

namespace rdmo::test {

class SlowMemory final : public worker::FarMemory {
 public:
  explicit SlowMemory(uint64_t seed) : dice_(seed) {}

  void start(worker::Transfer& transfer) noexcept override {
    for (const worker::Transfer::Move& move : transfer.moves) {
      const worker::LentRegion& region = *move.region;
      EXPECT_TRUE(within((move.address | worker::kFarBit) - address_of(region.base), move.local.size(),
                         region.length));
      EXPECT_TRUE(!transfer.writes || (region.rights & kMayWrite) != 0);
      ++transfer.pending;
      moves_.push_back({&transfer, move});
    }
    // Some transfers are over before the call returns.
    while (dice_.chance(immediate_percent) && !transfer.done() && step()) {
    }
  }

  // Makes one move, or part of one, or none.
  bool step() {
    if (moves_.empty() || dice_.chance(100 - speed_percent)) return false;
    auto chosen = moves_.begin() + static_cast<ptrdiff_t>(dice_.below(moves_.size()));
    if (const worker::Transfer* whole = chosen->first; whole->writes || chosen->second.ordered)
      chosen = std::ranges::find(moves_, whole, &Queued::first);
    auto& [transfer, move] = *chosen;
    if (stalls && stalls(*transfer, move.address)) return false;
    if (fails && fails(*transfer, move.address)) transfer->fail(Reason::kTargetMemory);
    if (transfer->failed()) move.local = {};
    // The end of a long move may land before its start.
    const size_t from = move.local.size() > worker::HeaderCache::kLogBytes && dice_.chance(50)
                            ? dice_.below(move.local.size())
                            : 0;
    const MutableBytes part = move.local.subspan(from);
    std::byte* far = pointer_at(move.address + from);
    transfer->writes ? copy_bytes(far, part.data(), part.size()) : copy_bytes(part.data(), far, part.size());
    move.local = move.local.first(from);
    if (from == 0) {
      --transfer->pending;
      moves_.erase(chosen);
    }
    if (observer) observer();
    return true;
  }

  using Choice = std::function<bool(const worker::Transfer&, uint64_t address)>;
  unsigned speed_percent = 60;
  unsigned immediate_percent = 20;
  Choice stalls;
  Choice fails;
  std::function<void()> observer;  // The target's CPU, which looks after every move.

 private:
  using Queued = std::pair<worker::Transfer*, worker::Transfer::Move>;

  Dice dice_;
  std::vector<Queued> moves_;
};

struct FarArea {
  [[nodiscard]] MutableBytes bytes() const { return {memory.get(), region.length}; }
  [[nodiscard]] fi_rdmo_log* log() const { return reinterpret_cast<fi_rdmo_log*>(memory.get()); }
  [[nodiscard]] uint64_t word(size_t offset = 0) const { return load<uint64_t>(memory.get() + offset); }
  void set_word(uint64_t value) const { store(memory.get(), value); }

  Block memory;
  worker::LentRegion region;
};

class Rig : Immovable {
 public:
  static constexpr fi_addr_t kProxy = 6;
  static constexpr fi_addr_t kOtherProxy = 7;  // Of another domain.

  explicit Rig(uint64_t seed, const Channel::Traits& traits = {}, Settings settings = {})
      : memory(seed),
        dice(seed),
        settings_(std::move(settings)),
        world_({.traits = traits, .delay_percent = 25}, seed),
        first(world_.add()),
        second(world_.add()) {
    for (const fi_addr_t index : {kProxy, kOtherProxy})
      add_proxy(Node::address_of(index), index - kProxy, {});
  }

  ~Rig() {
    memory.stalls = nullptr;
    memory.observer = nullptr;
    run_until([&] { return executor.idle(); });
  }

  FarArea& lend(uint64_t key, size_t bytes, uint8_t rights = kMayRead | kMayWrite | kMayAppend) {
    FarArea& area = areas_.emplace_back();
    area.memory = allocate_block(bytes);
    std::memset(area.memory.get(), 0, bytes);
    add_region(area, key, {area.memory.get(), bytes}, rights);
    return area;
  }

  // A node that has a worker, whose proxy serves what is lent. The result is its index for `first` and
  // `second`.
  fi_addr_t add_target() {
    target = &world_.add();
    Address self = Node::address_of(kProxy - 1);
    self.secret = worker_secret_for(target->address.secret);
    add_proxy(self, 0, {.auth_key = AuthKey{}.for_worker(self.secret).digest});
    target->address.worker = self.target;
    target->engine->rename(target->address);
    target->engine->vacate();
    target->engine->delegate({.who = Executes::kWorker, .worker = self.target, .secret = self.secret});
    first.book.insert(target->address);
    second.book.insert(target->address);
    return Node::kMax;
  }

  // A region of that target's, which it has lent.
  Area& expose_and_lend(uint64_t key, size_t bytes) {
    Area& own = target->expose(key, bytes);
    add_region(areas_.emplace_back(), key, own.bytes(), own.region.rights);
    return own;
  }

  FarArea& lend_log(uint64_t key, size_t capacity, uint32_t flags) {
    FarArea& area = lend(key, fi_rdmo_log_size(capacity));
    EXPECT_EQ(fi_rdmo_log_init(area.log(), area.region.length, flags), 0);
    return area;
  }

  // As the worker does before it answers the target's fi_close.
  void revoke(FarArea& area) {
    tables_[0].remove(area.region);
    const uint64_t mark = executor.mark();
    run_until([&] { return executor.passed(mark) && !executor.reads_from(&area.region); });
  }

  World& world() { return world_; }

  void round() {
    world_.round();
    executor.pump();
    for (worker::Proxy& proxy : proxies_) proxy.engine().progress();
    while (memory.step()) {
    }
  }

  // The test's deadline ends a wait that is in vain.
  void run_until(const std::function<bool()>& done) {
    while (!done()) round();
  }
  void run_a_while() {
    for (int i = 0; i < 200; ++i) round();
  }

  Reason end_of(Ticket& ticket) {
    run_until([&] { return !ticket.waits(); });
    return ticket.reason();
  }
  Ticket& post(const Call& call) { return first.post(kProxy, call); }
  void inject(Call call) {
    run_until([&] { return post(call.silent()).refusal == 0; });
  }
  Reason run(const Call& call) { return end_of(post(call)); }

  std::vector<control::NoticeBoard> boards{3};
  Node* target = nullptr;
  SlowMemory memory;
  Dice dice;
  worker::Counts counts;
  worker::FarExecutor executor{memory, 4 * kMiB, counts};

 private:
  void add_proxy(Address self, size_t table, const control::OpenEndpoint& command) {
    auto region = std::make_unique<worker::LentRegion>();
    region->base = pointer_at(address_of(&boards[proxies_.size()]) | worker::kFarBit);
    region->length = sizeof(control::NoticeBoard);
    region->rights = kMayWrite;
    proxies_.emplace_back(worker::Proxy::Services{executor, to_target_, counts}, command, std::move(region),
                          settings_, tables_[table], fake_opener({&world_.network}), self);
  }

  void add_region(FarArea& area, uint64_t key, MutableBytes bytes, uint8_t rights) {
    area.region.key = key;
    area.region.base = pointer_at(address_of(bytes.data()) | worker::kFarBit);
    area.region.length = bytes.size();
    area.region.rights = rights;
    EXPECT_TRUE(tables_[0].add(area.region));
  }

  const Settings settings_;
  std::deque<FarArea> areas_;
  std::array<RegionTable, 2> tables_;
  World world_;
  PendingWork pending_;
  Outbox to_target_{pending_, nullptr};
  std::deque<worker::Proxy> proxies_;

 public:
  Node& first;
  Node& second;
};

}  // namespace rdmo::test
