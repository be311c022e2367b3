// Objects of one type, with no allocation once the pool has grown to its load.
//
// `trim` puts the free slots to rest in their blocks, and `make` wakes them when it runs out, lowest block
// first. So a block that rests whole until the next `trim` was not needed, and `make` keeps no count.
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
      slot = refill();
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

  // Could `trim` free something, now or at the call after?
  [[nodiscard]] bool may_trim() const noexcept {
    return chunks_.size() > kKeptChunks && (free_ != nullptr || has_idle_chunk_);
  }

  // Frees the blocks that have not been used since the last call.
  void trim() noexcept {
    if (!may_trim()) return;
    const auto idle = [](const Chunk& chunk) { return chunk.resting_count == chunk.carved; };
    for (Chunk& chunk : std::span(chunks_).subspan(kKeptChunks)) {
      if (idle(chunk)) discard_block(chunk.memory, chunk.bytes);
    }
    std::erase_if(chunks_, [](const Chunk& chunk) { return !chunk.memory; });
    for (Chunk* chunk = &chunks_.front(); free_ != nullptr; ++chunk->resting_count) {
      void* slot = std::exchange(free_, load<void*>(free_));
      if (!chunk->holds(slot))
        chunk = &*std::ranges::find_if(chunks_, [&](const Chunk& each) { return each.holds(slot); });
      store(slot, std::exchange(chunk->resting, slot));
    }
    has_idle_chunk_ = std::ranges::any_of(std::span(chunks_).subspan(kKeptChunks), idle);
    first_with_room_ = 0;
  }

 private:
  static constexpr size_t kSlotBytes = round_up(sizeof(T), kCacheLine);
  static constexpr size_t kKeptChunks = 2;

  struct Chunk {
    [[nodiscard]] bool holds(const void* slot) const noexcept {
      return address_of(slot) - address_of(memory.get()) < bytes;
    }
    [[nodiscard]] bool has_room() const noexcept { return resting != nullptr || carved < bytes / kSlotBytes; }

    Block memory;
    size_t bytes = 0;
    size_t carved = 0;  // The slots that have ever been used.
    void* resting = nullptr;
    size_t resting_count = 0;
  };

  [[gnu::noinline]] void* refill() {
    while (first_with_room_ != chunks_.size() && !chunks_[first_with_room_].has_room()) ++first_with_room_;
    if (first_with_room_ == chunks_.size()) {
      const size_t bytes = chunks_.size() < 3 ? (32 * kKiB) << (2 * chunks_.size()) : kHugePage;
      chunks_.push_back({allocate_block(bytes), bytes});
    }
    Chunk& chunk = chunks_[first_with_room_];
    if (chunk.resting == nullptr) return chunk.memory.get() + kSlotBytes * chunk.carved++;
    chunk.resting_count = 0;
    free_ = load<void*>(chunk.resting);
    return std::exchange(chunk.resting, nullptr);
  }

  void* free_ = nullptr;
  std::vector<Chunk> chunks_;
  size_t first_with_room_ = 0;
  bool has_idle_chunk_ = false;
};

}  // namespace rdmo
