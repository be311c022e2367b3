// Registered memory and its keys.
#pragma once

#include <vector>

#include "base/flat_map.hpp"
#include "exec/bounds.hpp"
#include "exec/mappers.hpp"
#include "exec/update_lock.hpp"
#include "os/backing.hpp"
#include "wire/fault.hpp"

namespace rdmo {

class Counter;

enum Rights : uint8_t { kMayRead = 1, kMayWrite = 2 };

struct Region {
  uint64_t key = 0;
  uint64_t serial = 0;  // Never reused in a domain. It is also the region's descriptor.
  std::byte* base = nullptr;
  size_t length = 0;
  uint64_t origin = 0;  // The RMA address of `base`.
  uint8_t rights = 0;
  bool allocated = false;  // It lies in the allocator's memory.
  uint64_t realm = 0;      // Unless 0, only endpoints with this AuthKey::realm serve it.
  Counter* counter = nullptr;
  size_t users = 0;  // Pieces of requests under way.
  Backing backing{};

  // Must succeed before that part is touched.
  [[nodiscard]] RDMO_INLINE bool populate(Bytes part, bool writes) noexcept {
    return backing.populate({base, length}, part, writes);
  }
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

 protected:
  ~RegionWatcher() = default;
};

// A domain's regions. It does not own them.
class RegionTable : Immovable {
 public:
  // Gives it a serial. Without rights it takes no key. False if the key is taken.
  [[nodiscard]] bool add(Region& region);
  void remove(Region& region) noexcept;
  void changed(const Region& region) noexcept;

  // The counter goes up with each request that changes the region.
  void bind(Region& region, Counter& counter) noexcept;
  [[nodiscard]] bool counted() const noexcept { return counted_ != 0; }
  [[nodiscard]] bool has_allocated() const noexcept { return allocated_ != 0; }
  // Held from the plan of an append or an atomic until it has been applied.
  UpdateLock& update_lock() noexcept { return update_lock_; }
  Mappers& mappers() noexcept { return mappers_; }
  uint64_t next_request() noexcept { return ++requests_; }

  RDMO_INLINE Region* find(uint64_t key) noexcept {
    if (last_ != nullptr && last_->key == key) return last_;
    Region* found = by_key_.find(key);
    if (found != nullptr) last_ = found;
    return found;
  }

  // The region of a caller's descriptor, if that is one and holds `memory`.
  [[nodiscard]] const Region* holding(const void* descriptor, Bytes memory) const noexcept;

  void watch(RegionWatcher& watcher) { watchers_.push_back(&watcher); }
  void forget(RegionWatcher& watcher) noexcept { std::erase(watchers_, &watcher); }

 private:
  Region* last_ = nullptr;
  UpdateLock update_lock_;
  FlatMap<uint64_t, Region> by_key_;
  FlatMap<uint64_t, Region> by_serial_;
  uint64_t serials_ = 0;
  size_t counted_ = 0;
  size_t allocated_ = 0;
  uint64_t requests_ = 0;
  std::vector<RegionWatcher*> watchers_;
  Mappers mappers_;
};

}  // namespace rdmo
