// SPDX-License-Identifier: BSD-2-Clause
// The target's side of a notice board: how far it has read.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "exec/memory.hpp"
#include "wire/notice_board.hpp"

namespace rdmo {

class NoticeReader {
 public:
  explicit NoticeReader(std::shared_ptr<control::NoticeBoard> board) : board_(std::move(board)) {}

  // How many notices have not been taken. More than kNoticeWindow means that the worker is faulty.
  [[nodiscard]] uint64_t waiting() const noexcept { return word(board_->tail) - head_; }
  [[nodiscard]] control::Notice front() const noexcept {
    return board_->notices[head_ % control::kNoticeWindow];
  }
  void pop() noexcept { ++head_; }
  // How many notices have been taken since the last call.
  uint64_t take_credit() noexcept { return head_ - std::exchange(credited_, head_); }

  // What has been added to a count since the last call.
  uint64_t take_count(size_t index) noexcept {
    const uint64_t total = word(board_->counts[index]);
    return total > taken_[index] ? total - std::exchange(taken_[index], total) : 0;
  }

 private:
  // Pairs with the release in NoticeWriter.
  static uint64_t word(uint64_t& at) noexcept {
    return LocalMemory::load_word(reinterpret_cast<std::byte*>(&at));
  }

  std::shared_ptr<control::NoticeBoard> board_;
  uint64_t head_ = 0;
  uint64_t credited_ = 0;
  std::vector<uint64_t> taken_ = std::vector<uint64_t>(control::kCounts);
};

}  // namespace rdmo
