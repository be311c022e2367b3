// SPDX-License-Identifier: BSD-2-Clause
#include "worker/notice_writer.hpp"

#include "exec/memory.hpp"

namespace rdmo::worker {
namespace {

using control::kNoticeWindow;

// A copy's moves: the notices on either side of the wrap, the tail, and the counts.
constexpr size_t kMostBoardMoves = 4;

// Pairs with the acquire in NoticeReader.
void publish_total(uint64_t& word, uint64_t total) noexcept {
  LocalMemory::publish_word(reinterpret_cast<std::byte*>(&word), total);
}

}  // namespace

NoticeWriter::NoticeWriter(std::unique_ptr<LentRegion> board)
    : region_(std::move(board)),
      image_(is_far(region_->base) ? std::make_unique<control::NoticeBoard>() : nullptr),
      board_(image_ ? *image_ : *reinterpret_cast<control::NoticeBoard*>(region_->base)) {
  copy_.moves.reserve(kMostBoardMoves);
}

bool NoticeWriter::add_credit(uint64_t notices) noexcept {
  if (notices > kNoticeWindow - credit_) return false;
  credit_ += notices;
  return true;
}

void NoticeWriter::add(const control::Notice& notice) noexcept {
  --credit_;
  board_.notices[tail_ % kNoticeWindow] = notice;
  publish_total(board_.tail, ++tail_);
  news_ = true;
}

void NoticeWriter::count(size_t index) noexcept {
  publish_total(board_.counts[index], board_.counts[index] + 1);
  first_changed_ = std::min(first_changed_, index);
  end_changed_ = std::max(end_changed_, index + 1);
  news_ = true;
}

void NoticeWriter::add_move(auto* first, size_t count) noexcept {
  if (count == 0) return;
  const uint64_t offset = address_of(first) - address_of(&board_);
  copy_.moves.push_back({region_.get(), (address_of(region_->base) & ~kFarBit) + offset,
                         std::as_writable_bytes(std::span(first, count))});
}

void NoticeWriter::publish(FarMemory& memory) noexcept {
  if (!far() || !copy_.done()) return;
  if (copy_.failed()) {
    copied_tail_ = 0;
    first_changed_ = 0;
    end_changed_ = control::kCounts;
  }
  copy_.reset(true);
  const size_t added = std::min(tail_ - std::exchange(copied_tail_, tail_), kNoticeWindow);
  const size_t first = (tail_ - added) % kNoticeWindow;
  const size_t before_wrap = std::min(added, kNoticeWindow - first);
  add_move(&board_.notices[first], before_wrap);
  add_move(board_.notices.data(), added - before_wrap);
  add_move(&board_.tail, added != 0 ? 1 : 0);
  if (end_changed_ != 0) add_move(&board_.counts[first_changed_], end_changed_ - first_changed_);
  first_changed_ = control::kCounts;
  end_changed_ = 0;
  if (!copy_.moves.empty()) memory.start(copy_);
}

}  // namespace rdmo::worker
