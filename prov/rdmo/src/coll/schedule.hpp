// SPDX-License-Identifier: BSD-2-Clause
// The algorithms: what one member sends and receives in each step of a collective.
//
// In a step every member sends to the rank at one distance from it, and receives from the one at that
// distance on the other side, even if it has no data for it. The distances of a phase are the powers of two
// below the group's size. So each phase is also a dissemination barrier, and a member only ever talks to its
// neighbours at those distances.
#pragma once

#include "wire/collective.hpp"

namespace rdmo::coll {

// A part of a collective's vector. It goes on at the start if it passes the end.
struct VectorPart {
  size_t offset = 0;
  size_t bytes = 0;
};

struct Step {
  uint32_t to = 0;
  uint32_t from = 0;
  VectorPart sent{};
  VectorPart received{};
  bool reduces = false;  // What is received is combined with what is there.
};

class Schedule {
 public:
  Schedule(const Signature& signature, uint32_t members, uint32_t rank) noexcept;

  static unsigned steps_in_phase(uint32_t members) noexcept { return std::bit_width(members - 1); }

  [[nodiscard]] unsigned steps() const noexcept {
    return steps_in_phase_ * (second_ != Phase::kNone ? 2 : 1);
  }
  [[nodiscard]] Step step(unsigned number) const noexcept;

  // The vector has a block for each rank: its data in a gather or a scatter, and otherwise an equal share.
  [[nodiscard]] size_t vector_bytes() const noexcept { return elements_ * element_bytes_; }
  [[nodiscard]] VectorPart own_block() const noexcept { return blocks(rank_, 1); }
  // The blocks that pass through this member in a scatter. They begin with its own.
  [[nodiscard]] VectorPart subtree() const noexcept;

 private:
  enum class Phase : uint8_t { kNone, kTree, kScatter, kReduceScatter, kAllgather };

  [[nodiscard]] VectorPart blocks(uint32_t first, uint32_t count) const noexcept;
  [[nodiscard]] uint32_t ahead(uint32_t distance) const noexcept { return (rank_ + distance) % members_; }
  [[nodiscard]] Step descend(Phase phase, uint32_t distance) const noexcept;
  [[nodiscard]] Step gather(uint32_t distance) const noexcept;

  uint32_t members_;
  uint32_t rank_;
  uint32_t from_root_;  // Our rank, counted from the root's.
  unsigned steps_in_phase_;
  size_t elements_;
  size_t element_bytes_;
  Phase first_ = Phase::kTree;
  Phase second_ = Phase::kNone;
};

}  // namespace rdmo::coll
