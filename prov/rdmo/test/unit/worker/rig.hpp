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

  explicit Rig(uint64_t seed, const Channel::Traits& traits = {}, const Settings& settings = {})
      : memory(seed),
        dice(seed),
        world_({.traits = traits, .delay_percent = 25}, seed),
        first(world_.add()),
        second(world_.add()) {
    for (const fi_addr_t index : {kProxy, kOtherProxy}) {
      Address self = Node::address_of(index);
      auto region = std::make_unique<worker::LentRegion>();
      region->base = pointer_at(address_of(&boards[index - kProxy]) | worker::kFarBit);
      region->length = sizeof(control::NoticeBoard);
      region->rights = kMayWrite;
      proxies_.emplace_back(worker::Proxy::Services{executor, to_target_, counts}, control::OpenEndpoint{},
                            std::move(region), settings, tables_[index - kProxy],
                            fake_opener({&world_.network}), self);
    }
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
    area.region.key = key;
    area.region.base = pointer_at(address_of(area.memory.get()) | worker::kFarBit);
    area.region.length = bytes;
    area.region.rights = rights;
    EXPECT_TRUE(tables_[0].add(area.region));
    return area;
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

  std::vector<control::NoticeBoard> boards{2};
  SlowMemory memory;
  Dice dice;
  worker::Counts counts;
  worker::FarExecutor executor{memory, 4 * kMiB, counts};

 private:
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
