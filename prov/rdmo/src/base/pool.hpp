// Objects of one type, with no allocation once the pool has grown to its load.
#pragma once

#include <algorithm>
#include <vector>

#include "base/block.hpp"

namespace rdmo {

// Its owner destroys every object before the pool ends.
template <class T>
class Pool : Immovable {
 public:
  template <class... Arguments>
  RDMO_INLINE T& make(Arguments&&... arguments) {
    static_assert(std::is_nothrow_constructible_v<T, Arguments...>);
    void* slot = free_;
    if (slot != nullptr) {
      free_ = load<void*>(slot);
    } else {
      slot = fresh_slot();
    }
    return *new (slot) T(std::forward<Arguments>(arguments)...);
  }

  // Then make does not throw.
  [[nodiscard]] bool has_spare() const noexcept { return free_ != nullptr; }

  RDMO_INLINE void destroy(T& object) noexcept {
    void* slot = &object;
    object.~T();
    store(slot, free_);
    free_ = slot;
  }

 private:
  static constexpr size_t kSlotBytes = round_up(sizeof(T), kCacheLine);

  [[gnu::noinline]] void* fresh_slot() {
    if (unused_.size() < kSlotBytes) {
      const size_t bytes = blocks_.size() < 3 ? (32 * kKiB) << (2 * blocks_.size()) : kHugePage;
      blocks_.push_back(allocate_block(bytes));
      unused_ = {blocks_.back().get(), bytes};
    }
    void* slot = unused_.data();
    unused_ = unused_.subspan(kSlotBytes);
    return slot;
  }

  void* free_ = nullptr;
  MutableBytes unused_;
  std::vector<Block> blocks_;
};

}  // namespace rdmo
