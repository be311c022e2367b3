// SPDX-License-Identifier: BSD-2-Clause
// The worker's side of a notice board. A mapped board is written in place. For a far one we keep an image,
// and copy what has changed.
#pragma once

#include "worker/far_memory.hpp"

namespace rdmo::worker {

class NoticeWriter : Immovable {
 public:
  explicit NoticeWriter(std::unique_ptr<LentRegion> board);

  [[nodiscard]] bool far() const noexcept { return image_ != nullptr; }

  // How many notices can be added before the target returns credit.
  [[nodiscard]] size_t room() const noexcept { return credit_; }
  // False if the target returns more than it had.
  [[nodiscard]] bool add_credit(uint64_t notices) noexcept;

  // These two must not be called while a copy is under way. `add` needs room.
  void add(const control::Notice& notice) noexcept;
  void count(size_t index) noexcept;

  // Begins to copy the changes, unless that is under way. Once `copy` is done and has not failed, the target
  // has them.
  void publish(FarMemory& memory) noexcept;
  [[nodiscard]] const Transfer& copy() const noexcept { return copy_; }

  // Has the target's board changed since this was last true?
  [[nodiscard]] bool take_news() noexcept { return copy_.done() && std::exchange(news_, false); }

 private:
  void add_move(auto* first, size_t count) noexcept;

  const std::unique_ptr<LentRegion> region_;
  const std::unique_ptr<control::NoticeBoard> image_;
  control::NoticeBoard& board_;
  size_t credit_ = control::kNoticeWindow;
  uint64_t tail_ = 0;
  bool news_ = false;
  // What has changed since the last copy began: the notices from this one on, and a range of the counts.
  uint64_t copied_tail_ = 0;
  size_t first_changed_ = control::kCounts;
  size_t end_changed_ = 0;
  Transfer copy_;
};

}  // namespace rdmo::worker
