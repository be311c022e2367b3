// Raw memory for tables and payloads.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>

#include "base/bytes.hpp"
#include "base/list.hpp"

namespace rdmo {

struct FreeBlock {
  void operator()(void* block) const noexcept { std::free(block); }
};
using Block = std::unique_ptr<std::byte, FreeBlock>;

inline constexpr size_t kHugePage = 2 * kMiB;

// Uninitialised and aligned to a cache line. Large blocks ask for huge pages: at random places in a deep
// queue, TLB misses would cost more than the match.
inline Block allocate_block(size_t bytes) {
  const size_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  Block block(static_cast<std::byte*>(std::aligned_alloc(alignment, round_up(bytes, alignment))));
  if (!block) throw std::bad_alloc();
  if (bytes >= kHugePage) madvise(block.get(), round_up(bytes, alignment), MADV_HUGEPAGE);
  return block;
}

// Frees a large block that a burst took. The heap would keep its pages for as long as it uses any above them.
inline void discard_block(Block& block, size_t bytes) noexcept {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t skipped = round_up(address_of(block.get()), page) - address_of(block.get());
  if (bytes > skipped) madvise(block.get() + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
  block.reset();
}

// Bytes that we keep for a peer. Small ones need no allocation.
class Payload : Immovable {
 public:
  Payload() noexcept {}  // NOLINT(modernize-use-equals-default): leaves small_ unwritten.

  // Drops the content. False if there is no memory, which leaves it empty.
  [[nodiscard]] bool resize(size_t bytes) noexcept {
    large_.reset(bytes > small_.size() ? static_cast<std::byte*>(std::malloc(bytes)) : nullptr);
    size_ = bytes <= small_.size() || large_ ? bytes : 0;
    return size_ == bytes;
  }

  void assign(Bytes bytes) {
    if (!resize(bytes.size())) throw std::bad_alloc();
    copy_bytes(span().data(), bytes.data(), bytes.size());
  }

  // Leaves `other` empty. Large content stays where it is.
  void take(Payload& other) noexcept {
    large_ = std::move(other.large_);
    size_ = std::exchange(other.size_, 0);
    if (!large_) copy_bytes(small_.data(), other.small_.data(), size_);
  }

  void clear() noexcept {
    large_.reset();
    size_ = 0;
  }

  MutableBytes span() noexcept { return {large_ ? large_.get() : small_.data(), size_}; }

 private:
  Block large_;
  size_t size_ = 0;
  alignas(8) std::array<std::byte, 64> small_;
};

}  // namespace rdmo
