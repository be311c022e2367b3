// Registered memory and its keys.
#pragma once

#include <unordered_set>
#include <vector>

#include "base/flat_map.hpp"
#include "device/backend.hpp"
#include "exec/bounds.hpp"
#include "exec/mappers.hpp"
#include "exec/update_lock.hpp"
#include "os/backing.hpp"
#include "wire/fault.hpp"

namespace rdmo {

class Counter;
class DurableFile;

enum Rights : uint8_t {
  kMayRead = 1,
  kMayWrite = 2,
  kMayAppend = 4,  // kMayWrite brings it. Alone, it is for the log that starts the region.
  kMayChain = 8,
  kAllRights = 15,
};

inline constexpr size_t kMaxRegionBuffers = 256;

// Contiguous memory under a key. A registration of several buffers is a list of these, whose RMA addresses
// follow each other. The key finds the first.
struct Region {
  uint64_t key = 0;
  uint64_t serial = 0;  // Never reused in a domain. The serial is also the region's descriptor.
  std::byte* base = nullptr;
  size_t length = 0;
  uint64_t origin = 0;  // The RMA address of `base`.
  uint8_t rights = 0;
  bool allocated = false;  // The region lies in the allocator's memory.
  uint64_t realm = 0;      // Unless 0, only endpoints with this AuthKey::realm serve it.
  Counter* counter = nullptr;
  UpdateLock* update_lock = nullptr;            // Null where one thread serves all, as in a worker.
  std::shared_ptr<DurableFile> durable_file{};  // With FI_RMA_PMEM.
  bool starts_file = false;
  bool closing = false;    // The region is no longer offered for mapping.
  bool continues = false;  // It is a later buffer of the registration that has its key.
  Region* previous = nullptr;
  Region* next = nullptr;
  // Endpoints change only these two, each under its own lock.
  size_t users = 0;  // Pieces of requests under way.
  Backing backing{};
  // Then `base` is a device's address. A worker that cannot map the memory has only the flag.
  bool on_device = false;
  std::shared_ptr<const device::Memory> device_memory{};

  void count_user(int change) noexcept {
    std::atomic_ref(users).fetch_add(static_cast<size_t>(change), std::memory_order_relaxed);
  }
  // Gives a part of the region its pages. This must succeed before the part is touched.
  [[nodiscard]] RDMO_INLINE bool populate(Bytes part, bool writes) noexcept {
    return backing.populate({base, length}, part, writes);
  }
  // Is this where a log that librdmo keeps in the file would be?
  [[nodiscard]] bool keeps_log_at(const void* at) const noexcept { return starts_file && at == base; }
  [[nodiscard]] bool open_to(uint64_t its_realm) const noexcept { return realm == 0 || realm == its_realm; }
  // The memory from an RMA address, which is in bounds, to the end.
  [[nodiscard]] MutableBytes from(uint64_t address) const noexcept {
    return {pointer_at(address_of(base) + (address - origin)), length - (address - origin)};
  }
  // The bytes from `at`, which is inside, to the end.
  [[nodiscard]] size_t room_from(const void* at) const noexcept {
    return length - (address_of(at) - address_of(base));
  }
};

class RegionWatcher {
 public:
  // On return, nothing of the watcher's touches the region's memory or refers to it.
  virtual void on_closing(const Region& region) noexcept = 0;
  // What a NIC or a neighbour was told about the region is out of date.
  virtual void on_changed(const Region& region) noexcept = 0;
  // The table has this memory. A new watcher hears of all that is there.
  virtual void on_added_device(const device::Memory& /*memory*/) noexcept {}

 protected:
  ~RegionWatcher() = default;
};

// A domain's regions. It does not own them. Endpoints read it at the same time, and it changes only while
// none does.
class RegionTable : Immovable {
 public:
  // Adds a region, and gives it a serial. One without rights takes no key. False if the key is taken.
  [[nodiscard]] bool add(Region& region);
  // Adds one more buffer to the registration that begins with `first`. False if it does not start at the
  // address where that ends, or is one too many.
  [[nodiscard]] bool extend(Region& first, Region& buffer);
  void remove(Region& region) noexcept;
  void changed(const Region& region) noexcept;

  // The counter goes up with each request that changes the region.
  void bind(Region& region, Counter& counter) noexcept;
  [[nodiscard]] bool counted() const noexcept { return counted_ != 0; }
  [[nodiscard]] bool has_allocated() const noexcept { return allocated_ != 0; }
  [[nodiscard]] const std::unordered_set<Region*>& durable() const noexcept { return durable_; }
  UpdateGate& update_gate() noexcept { return update_gate_; }
  Mappers& mappers() noexcept { return mappers_; }

  [[nodiscard]] RDMO_INLINE Region* find(uint64_t key) const noexcept { return by_key_.find(key); }
  // Regions on a device are apart, so that code for host memory finds none.
  [[nodiscard]] Region* find_on_device(uint64_t key) const noexcept { return on_device_.find(key); }
  [[nodiscard]] bool has_key(uint64_t key) const noexcept {
    return find(key) != nullptr || find_on_device(key) != nullptr;
  }
  // The region of a caller's descriptor, if that is one.
  [[nodiscard]] const Region* described(const void* descriptor) const noexcept {
    return by_serial_.find(address_of(descriptor));
  }

  // The region of a caller's descriptor, if that is one and holds this host memory.
  [[nodiscard]] const Region* holding(const void* descriptor, Bytes memory) const noexcept;

  void watch(RegionWatcher& watcher);
  void forget(RegionWatcher& watcher) noexcept { std::erase(watchers_, &watcher); }

 private:
  FlatMap<uint64_t, Region>& keys_like(const Region& region) noexcept {
    return region.on_device ? on_device_ : by_key_;
  }

  UpdateGate update_gate_;
  FlatMap<uint64_t, Region> by_key_;
  FlatMap<uint64_t, Region> by_serial_;
  std::unordered_set<Region*> durable_;  // Those with a file that peers can change.
  uint64_t serials_ = 0;
  size_t counted_ = 0;
  size_t allocated_ = 0;
  bool has_had_device_ = false;
  std::vector<RegionWatcher*> watchers_;
  Mappers mappers_;
  FlatMap<uint64_t, Region> on_device_;  // By key.
};

// One endpoint's way into a table. It remembers the region that it found last.
class RegionFinder final : RegionWatcher, Immovable {
 public:
  explicit RegionFinder(RegionTable& table) : table_(table) { table_.watch(*this); }
  ~RegionFinder() { table_.forget(*this); }

  RDMO_INLINE Region* find(uint64_t key) noexcept {
    if (last_ != nullptr && last_->key == key) return last_;
    Region* found = table_.find(key);
    if (found != nullptr) last_ = found;
    return found;
  }
  [[nodiscard]] const RegionTable& table() const noexcept { return table_; }

 private:
  void on_closing(const Region& /*region*/) noexcept override { last_ = nullptr; }
  void on_changed(const Region& /*region*/) noexcept override {}

  Region* last_ = nullptr;
  RegionTable& table_;
};

}  // namespace rdmo
