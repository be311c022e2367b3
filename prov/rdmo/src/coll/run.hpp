// SPDX-License-Identifier: BSD-2-Clause
// One member's part in the collective that is under way: its step, and the data that the step moves.
#pragma once

#include "base/block.hpp"
#include "coll/schedule.hpp"

namespace rdmo::coll {

class Run : Immovable {
 public:
  // `input` and `result` are as long as the signature says. A broadcast has only `result`. Throws
  // std::bad_alloc.
  Run(const Signature& signature, uint32_t members, uint32_t rank, const std::byte* input, std::byte* result);

  [[nodiscard]] const Signature& signature() const noexcept { return signature_; }
  [[nodiscard]] const Schedule& schedule() const noexcept { return schedule_; }
  [[nodiscard]] bool is_over() const noexcept { return number_ == schedule_.steps(); }
  // The current step, unless the run is over.
  [[nodiscard]] unsigned number() const noexcept { return number_; }
  [[nodiscard]] const Step& step() const noexcept { return step_; }

  // Each direction of a step goes through these stages. One with little data leaves out the middle two.
  enum class Stage : uint8_t { kFirst, kReady, kMore, kDone };
  [[nodiscard]] Stage sending() const noexcept { return sending_; }
  [[nodiscard]] Stage receiving() const noexcept { return receiving_; }
  [[nodiscard]] size_t unsent() const noexcept { return step_.sent.bytes; }
  [[nodiscard]] size_t unreceived() const noexcept { return step_.received.bytes; }

  // Fills `part` with the next data to send.
  void send(MutableBytes part) noexcept;
  void on_ready_received() noexcept { sending_ = Stage::kMore; }
  // Takes the next data that has come. False if no member would send a part of that size now.
  [[nodiscard]] bool receive(Bytes part) noexcept;
  void on_ready_sent() noexcept { receiving_ = Stage::kMore; }

  // Goes on to the next step if this one is done both ways.
  bool next_step() noexcept;

 private:
  void begin_step() noexcept;
  // Removes up to `most` bytes that lie together from the front of what is `left`, and returns their memory.
  MutableBytes take_front(VectorPart& left, size_t most) const noexcept;

  const Signature signature_;
  const Schedule schedule_;
  std::byte* const result_;
  // Holds the vector from its offset `origin_` on. At a root it is only read.
  std::byte* vector_;
  size_t origin_ = 0;
  Payload forwarded_;  // The vector, at an inner member of a scatter's tree.

  unsigned number_ = 0;
  Step step_;  // Its parts shrink to what is left.
  Stage sending_ = Stage::kFirst;
  Stage receiving_ = Stage::kFirst;
};

}  // namespace rdmo::coll
