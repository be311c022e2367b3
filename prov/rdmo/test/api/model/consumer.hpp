// SPDX-License-Identifier: BSD-2-Clause
// Reads one log while appends arrive, checks each record's bytes, and notes where it lay.
#pragma once

#include "model/board.hpp"

namespace rdmo::test::model {

class Consumer {
 public:
  // Makes the log.
  Consumer(const Plan& plan, Board& board, unsigned index, uint8_t* commons);

  // Releases at once only in a log whose appends wait, so that the judge can tell when another was full.
  void look();
  // Returns the bytes that were in use.
  uint64_t release_all();

 private:
  // Copies the record at position_, and moves past it.
  const Record& take(uint64_t tail);
  void copy_unframed(uint64_t position, size_t len);
  [[nodiscard]] const Record& record_named_by_copy() const;

  const Plan& plan_;
  Board& board_;
  unsigned index_;
  const LogShape& shape_;
  fi_rdmo_log* log_;
  uint64_t position_ = 0;
  Bytes copy_;
  Bytes expected_;
};

}  // namespace rdmo::test::model
