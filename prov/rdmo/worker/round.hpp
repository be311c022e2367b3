// SPDX-License-Identifier: BSD-2-Clause
// Turns a batch's steps into transfers, so that the target sees what it would if it ran them one by one.
#pragma once

#include "worker/far_memory.hpp"

namespace rdmo::worker {

struct Location {
  const LentRegion* region = nullptr;
  uint64_t at = 0;  // A far pointer, or one into a mapped region.
};

struct Step {
  enum class Kind : uint8_t {
    kWrite,
    kRecord,   // Part of an append, which nobody looks at before the next kPublish.
    kPublish,  // A tail or a pointer word.
    kRead,
    kAtomicRead,
    kAtomic,
    kProbe,  // Writes a byte back as it was, to give it a page.
  };

  [[nodiscard]] bool writes() const noexcept { return kind != Kind::kRead && kind != Kind::kAtomicRead; }

  Kind kind = Kind::kWrite;
  uint8_t datatype = 0;
  uint8_t op = 0;
  bool ordered = false;  // The step's read must not pass earlier reads.
  bool starts_round = false;
  bool in_hole = false;  // The region's file may have no page there.
  const void* initiator = nullptr;
  Location location{};
  size_t bytes = 0;
  // Where the batch's data holds what the step writes. An atomic's operands follow that, and then its compare
  // operands.
  size_t value_offset = 0;
  std::byte* lent = nullptr;  // Unless null, what a write or a record writes lies here instead.
  uint64_t word = 0;          // The value of kPublish and kProbe.
  std::byte* result = nullptr;
  const Step* previous = nullptr;  // The round's last atomic on the same bytes, which has their value.
};

// Returns the first steps, at least one, whose reads may all come before their writes, and adds those reads.
std::span<Step> plan_round(std::span<Step> steps, MutableBytes data, std::vector<Transfer::Move>& reads);
// Once the reads are done: applies the atomics, and adds the writes.
void play_round(std::span<Step> round, MutableBytes data, std::vector<Transfer::Move>& writes);
// A step in mapped memory is in no round. It is done here and now.
void play_mapped(const Step& step, MutableBytes data) noexcept;

}  // namespace rdmo::worker
