// Bytes on their way to or from a socket, in memory that a link's connections share.
#pragma once

#include <array>
#include <utility>

#include "link/tcp/format.hpp"

namespace rdmo::tcp {

// The block given back last is lent next, so connections that leave nothing behind all use the same one.
class BlockPool : Immovable {
 public:
  static constexpr size_t kBlockBytes = 2 * record_bytes(kMaxFrameBytes);

  struct Block {
    Block* next;
    alignas(kFrameAlignment) std::array<std::byte, kBlockBytes> bytes;
  };

  BlockPool() = default;
  ~BlockPool() { trim(0); }

  Block* lend() {
    if (spare_ == nullptr) return new Block;
    --spare_count_;
    return std::exchange(spare_, spare_->next);
  }

  void take_back(Block* block) noexcept {
    block->next = std::exchange(spare_, block);
    ++spare_count_;
  }

  void trim(size_t keep) noexcept {
    for (; spare_count_ > keep; --spare_count_) delete std::exchange(spare_, spare_->next);
  }

 private:
  Block* spare_ = nullptr;
  size_t spare_count_ = 0;
};

// A queue of bytes. It borrows a block in space(), and returns it in release_if_empty() or clear().
class Buffer : Immovable {
 public:
  explicit Buffer(BlockPool& pool) : pool_(pool) {}
  ~Buffer() { clear(); }

  [[nodiscard]] bool empty() const noexcept { return begin_ == end_; }
  [[nodiscard]] Bytes data() const noexcept {
    return empty() ? Bytes{} : Bytes{block_->bytes.data() + begin_, end_ - begin_};
  }
  [[nodiscard]] size_t room() const noexcept { return BlockPool::kBlockBytes - end_; }
  [[nodiscard]] MutableBytes space() {
    if (block_ == nullptr) block_ = pool_.lend();
    return {block_->bytes.data() + end_, room()};
  }

  void produce(size_t bytes) noexcept { end_ += bytes; }
  void consume(size_t bytes) noexcept { begin_ += bytes; }

  // Moves the data to the start of the block, which aligns it.
  void compact() noexcept {
    if (begin_ == 0) return;
    std::memmove(block_->bytes.data(), block_->bytes.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
  }

  void release_if_empty() noexcept {
    if (empty()) clear();
  }

  void clear() noexcept {
    if (block_ != nullptr) pool_.take_back(std::exchange(block_, nullptr));
    begin_ = end_ = 0;
  }

 private:
  BlockPool& pool_;
  BlockPool::Block* block_ = nullptr;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace rdmo::tcp
