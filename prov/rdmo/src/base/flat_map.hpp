// A hash table from a key to a pointer, in one array, so that a look-up misses the cache once.
//
// It takes fewer instructions than Debian 12's packaged tables on each of our uses:
//
//                                                          this   robin-map 1.2   Boost 1.81   Abseil 2022
//   regions: find one of 1,000                               31              34           39            50
//   matching: add, find and erase, among 10,000             176             181          192           265
//   a batch of appends: clear, add 8, find 8                768            1101         1068          1254
//   fetches: add, find, erase and clear, in an empty table   96             183          213           257
//
// Counted by callgrind, as the mean of 100,000 steps on a warm table, with GCC 12 -O2 -DNDEBUG on x86-64.
// All hash with `mix`, but for Boost's unordered_flat_map, which does better with its own mixer.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "base/block.hpp"

namespace rdmo {

struct WordHash {
  size_t operator()(uint64_t key) const noexcept { return mix(key); }
  size_t operator()(const void* key) const noexcept { return mix(address_of(key)); }
};

template <class Key, class T, class Hash = WordHash>
class FlatMap {
 public:
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

  [[nodiscard]] T* find(const Key& key) const noexcept { return size_ == 0 ? nullptr : slot_for(key).value; }

  // `value` is not null. Replacing a key's value never throws.
  void set(const Key& key, T* value) {
    if (size_ * 2 >= needed_ && find(key) == nullptr) grow();
    Slot& slot = slot_for(key);
    if (slot.value == nullptr) ++size_;
    slot = {key, value};
  }

  void erase(const Key& key) noexcept {
    if (size_ == 0) return;
    auto hole = static_cast<size_t>(&slot_for(key) - slots());
    if (slots()[hole].value == nullptr) return;
    --size_;
    // Pull back every entry that the hole would cut off from its home.
    const size_t mask = capacity_ - 1;
    for (size_t at = (hole + 1) & mask; slots()[at].value != nullptr; at = (at + 1) & mask) {
      if (((at - Hash()(slots()[at].key)) & mask) >= ((at - hole) & mask)) {
        slots()[hole] = slots()[at];
        hole = at;
      }
    }
    slots()[hole].value = nullptr;
  }

  void for_each(auto visit) const {
    for (const Slot& slot : std::span(slots(), size_ != 0 ? capacity_ : 0)) {
      if (slot.value != nullptr) visit(*slot.value);
    }
  }

  // A small table keeps its memory.
  void clear() noexcept {
    if (capacity_ > kKeptSlots) {
      *this = {};
    } else if (size_ != 0) {
      std::fill_n(slots(), capacity_, Slot{});
      size_ = 0;
    }
  }

  // Could `trim` free something, now or at the call after?
  [[nodiscard]] bool may_trim() const noexcept { return capacity_ > enough(); }

  // Shrinks the table to what it has needed since the last call.
  void trim() noexcept {
    if (!may_trim()) return;
    try {
      if (needed_ < capacity_) rehash(needed_);
    } catch (const std::bad_alloc&) {
      // The table keeps its size until the next call.
    }
    needed_ = std::min(capacity_, enough());
  }

 private:
  static constexpr size_t kKeptSlots = 256;

  struct Slot {
    Key key;
    T* value;
  };
  static_assert(std::is_trivially_copyable_v<Slot>);

  [[nodiscard]] Slot* slots() const noexcept { return reinterpret_cast<Slot*>(block_.get()); }

  [[nodiscard]] Slot& slot_for(const Key& key) const noexcept {
    for (size_t at = Hash()(key);; ++at) {
      Slot& slot = slots()[at & (capacity_ - 1)];
      if (slot.value == nullptr || slot.key == key) return slot;
    }
  }

  [[nodiscard]] size_t enough() const noexcept { return std::max(kKeptSlots, std::bit_ceil(4 * size_)); }

  [[gnu::noinline]] void grow() {
    const size_t needed = std::max<size_t>(16, needed_ * 2);
    if (needed > capacity_) rehash(needed);
    needed_ = needed;
  }

  void rehash(size_t capacity) {
    FlatMap other;
    other.needed_ = other.capacity_ = capacity;
    other.block_ = allocate_block(capacity * sizeof(Slot));
    other.size_ = size_;
    std::uninitialized_fill_n(other.slots(), capacity, Slot{});
    for (const Slot& slot : std::span(slots(), capacity_)) {
      if (slot.value != nullptr) other.slot_for(slot.key) = slot;
    }
    if (capacity_ * sizeof(Slot) >= kHugePage / 16) discard_block(block_, capacity_ * sizeof(Slot));
    *this = std::move(other);
  }

  Block block_;
  size_t capacity_ = 0;
  size_t size_ = 0;
  size_t needed_ = 0;  // The capacity that would have done since the last trim.
};

}  // namespace rdmo
