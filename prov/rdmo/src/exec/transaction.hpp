// SPDX-License-Identifier: BSD-2-Clause
// A call's view of the target's memory. Its writes are kept back until it has ended well, so a call that
// fails changes nothing. In a worker, its reads may have to wait.
#pragma once

#include <vector>

#include "exec/memory.hpp"
#include "exec/region.hpp"

namespace rdmo {

// A worker's copies of memory that it has not mapped. It keeps the last kKept that were loaded.
class FarCopies {
 public:
  static constexpr size_t kKept = 8;

  // The copy of these bytes, `at` itself if they are mapped, or else null.
  [[nodiscard]] virtual const std::byte* find(const std::byte* at, size_t bytes) const noexcept = 0;
  virtual void load(const Region& region, const std::byte* at, size_t bytes) = 0;
  // No load is under way.
  virtual void forget_copies() noexcept = 0;

 protected:
  ~FarCopies() = default;
};

// The pointers that it takes are the target's, and have been checked.
class Transaction : Immovable {
 public:
  // `far` is null unless a region is. `lent` stays in place until the end, so writes from there copy nothing.
  void begin(FarCopies* far, Bytes lent) noexcept;
  // Frees what a large call took.
  void end() noexcept;

  // ---- Reading

  enum class Reach : uint8_t { kReadable, kLoading, kNoSpace };
  // Comes before the calls below. A load also takes the `ahead` bytes that follow, and the caller asks again
  // once it has ended.
  [[nodiscard]] Reach reach(Region& region, const std::byte* at, size_t bytes, size_t ahead = 0);
  // The bytes with our own writes in them, until the next call.
  [[nodiscard]] const std::byte* view(const std::byte* at, size_t bytes);
  [[nodiscard]] uint64_t load_word(std::byte* at);
  // Later reads find memory no older than the earlier ones did, though the target's own CPUs write to it.
  void order_reads() noexcept {
    std::atomic_thread_fence(std::memory_order_acquire);
    if (far_ != nullptr) far_->forget_copies();
  }

  // ---- Writing, to memory that has been populated

  void write(std::byte* at, Bytes bytes);
  void publish_word(std::byte* at, uint64_t value);
  [[nodiscard]] bool has_written(const std::byte* at, size_t bytes) const noexcept;
  [[nodiscard]] const std::byte* last_written(const std::byte* /*at*/) const noexcept { return last_source_; }
  void remember_words(const std::byte* /*at*/, uint64_t /*first*/, uint64_t /*second*/) const noexcept {}

  // Whoever sees one of the writes finds the earlier ones.
  void commit(auto& memory) const {
    for (const Write& each : writes_) {
      if (each.is_word) {
        memory.publish_word(each.at, load<uint64_t>(source_of(each)));
      } else {
        std::atomic_thread_fence(std::memory_order_release);
        memory.write(each.at, {source_of(each), each.bytes});
      }
    }
  }

 private:
  struct Write {
    std::byte* at;
    size_t bytes;
    size_t offset;  // Of its bytes, in lent_ or in kept_.
    bool is_lent;
    bool is_word;
  };

  [[nodiscard]] const std::byte* source_of(const Write& write) const noexcept {
    return (write.is_lent ? lent_.data() : kept_.data()) + write.offset;
  }
  [[nodiscard]] bool may_have_written(const std::byte* at, size_t bytes) const noexcept {
    return address_of(at) < written_end_ && address_of(at) + bytes > written_start_;
  }

  FarCopies* far_ = nullptr;
  Bytes lent_;
  std::vector<Write> writes_;
  std::vector<std::byte> kept_;
  std::vector<std::byte> patched_;
  uint64_t written_start_ = UINT64_MAX;
  uint64_t written_end_ = 0;
  const std::byte* last_source_ = nullptr;
};
static_assert(LogMemory<Transaction>);

// Empties a buffer that calls reuse, and frees it if it has grown large.
template <class T>
void recycle(std::vector<T>& buffer) noexcept {
  if (buffer.capacity() * sizeof(T) > 128 * kKiB) std::vector<T>().swap(buffer);
  buffer.clear();
}

}  // namespace rdmo
