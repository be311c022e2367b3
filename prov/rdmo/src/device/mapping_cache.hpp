// SPDX-License-Identifier: BSD-2-Clause
// The neighbours' allocations that the process has open.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "device/backend.hpp"

namespace rdmo::device {

// A mapping closes when the cache and its last user have both let go. Any thread may call.
class MappingCache : Immovable {
 public:
  using Mapping = std::shared_ptr<const Memory>;
  using Open = std::function<Mapping(const DeviceHandle&)>;

  // `open` returns null if it cannot.
  MappingCache(size_t capacity, Open open) : capacity_(capacity), open_(std::move(open)) {}

  // Null if it cannot be opened now. May throw std::bad_alloc.
  [[nodiscard]] Mapping get(const DeviceHandle& handle);
  void drop(uint64_t exporter, uint64_t allocation) noexcept;
  void drop_all(uint64_t exporter) noexcept;

 private:
  using Key = std::pair<uint64_t, uint64_t>;  // Exporter and allocation.

  struct Entry {
    DeviceHandle handle;
    std::weak_ptr<const Memory> open;
    Mapping kept;  // Null once dropped. The entry stays while a user holds the mapping open.
    uint64_t last_use = 0;
  };
  using Entries = std::map<Key, Entry>;

  Entries::iterator release(Entries::iterator entry) noexcept;
  bool clear_way_for(const DeviceHandle& handle) noexcept;
  void make_room() noexcept;

  const size_t capacity_;
  const Open open_;
  std::mutex mutex_;
  Entries entries_;
  uint64_t uses_ = 0;
};

}  // namespace rdmo::device
