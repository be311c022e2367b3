// SPDX-License-Identifier: BSD-2-Clause
// A checked log that one stream has to itself for one round, so that the plan knows each call's answer.
#pragma once

#include <deque>

#include "model/plan.hpp"

namespace rdmo::test::model {

class HeldLog {
 public:
  using Mark = fi_rdmo_log_mark;
  // An error entry's `err` and `data`.
  struct Refusal {
    int error = 0;
    uint64_t data = 0;
  };

  explicit HeldLog(const LogShape& its_shape);

  [[nodiscard]] const fi_rdmo_log_state& state() const { return state_; }
  // The places from the head to the tail.
  [[nodiscard]] size_t places() const { return records_.size() + 1; }
  [[nodiscard]] Mark place(size_t index) const { return before(index).end; }
  [[nodiscard]] bool has_room_for(std::span<const size_t> lens) const;

  // Each changes nothing if it refuses.
  Refusal claim(uint64_t epoch);
  Refusal append(fi_rdmo_condition condition, std::span<const size_t> lens, const Bytes& data);
  Refusal truncate(uint64_t epoch, Mark mark);
  Refusal close(uint64_t epoch);
  Refusal release(Mark mark);
  // `result` becomes the start of a buffer of that size.
  Refusal fetch(Mark mark, size_t size, Bytes& result) const;

  const LogShape shape;
  bool last_call_can_be_passed = false;

 private:
  struct Kept {
    uint64_t epoch = 0;
    Mark end{};
    Bytes data{};
  };

  [[nodiscard]] const Kept& before(size_t place) const {
    return place == 0 ? released_ : records_[place - 1];
  }
  [[nodiscard]] Refusal check_writer(uint64_t epoch) const;
  [[nodiscard]] Refusal find(Mark mark, size_t& index) const;
  void note_ends();

  fi_rdmo_log_state state_{};
  Kept released_;  // The last that was.
  std::deque<Kept> records_;
};

}  // namespace rdmo::test::model
