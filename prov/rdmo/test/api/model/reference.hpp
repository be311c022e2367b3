// SPDX-License-Identifier: BSD-2-Clause
// What the target's memory would hold if every operation had taken the general path.
#pragma once

#include <optional>
#include <set>

#include "harness/harness.hpp"

namespace rdmo::test::model {

// An arena. A byte is unknown once an operation that was lost may have changed it.
class Image {
 public:
  explicit Image(size_t bytes) : bytes_(bytes), unknown_(bytes) {}

  [[nodiscard]] const uint8_t* at(size_t offset) const { return bytes_.data() + offset; }
  [[nodiscard]] bool knows(size_t offset, size_t len) const;
  // The offset of the first known byte that `actual`, a copy of this range, has wrong.
  [[nodiscard]] std::optional<size_t> first_wrong(size_t offset, const uint8_t* actual, size_t len) const;
  // Fails on such a byte.
  void expect(size_t offset, const uint8_t* actual, size_t len) const;

  void write(size_t offset, const void* data, size_t len);
  void forget(size_t offset, size_t len);

 private:
  Bytes bytes_;
  Bytes unknown_;
};

// The word to which every stream adds 1.
class TicketCounter {
 public:
  // Fails if another addition has fetched the same value.
  void on_fetched(uint64_t ticket);
  void on_doubt() { ++doubtful_; }
  void expect(uint64_t value) const;

 private:
  std::set<uint64_t> tickets_;
  size_t doubtful_ = 0;
};

class Reference {
 public:
  Reference(size_t streams, size_t arena_bytes) : arenas_(streams, Image(arena_bytes)) {}

  Image& arena(unsigned stream) { return arenas_[stream]; }
  TicketCounter& counter() { return counter_; }
  // The offsets of the held logs to which a call was lost.
  std::set<size_t>& logs_in_doubt() { return logs_in_doubt_; }

 private:
  std::vector<Image> arenas_;
  TicketCounter counter_;
  std::set<size_t> logs_in_doubt_;
};

}  // namespace rdmo::test::model
