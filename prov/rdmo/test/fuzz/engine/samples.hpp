// A target's regions, and an operation of each kind and protocol that is valid for them.
#pragma once

#include "test/fuzz/guarded.hpp"
#include "test/unit/proto/node.hpp"

namespace rdmo::test::fuzz {

enum Key : uint8_t {
  kPlainKey,
  kReadOnlyKey,
  kWriteOnlyKey,
  kWaitingKey,
  kStreamKey,
  kLargeLogKey,
  kCheckedKey,
  kKeys
};

class Estate : Immovable {
 public:
  Estate();
  ~Estate();

  [[nodiscard]] const Guarded& memory(size_t key) const { return memories_[key]; }
  // Releases a record, if that region still holds a sound log.
  void consume(size_t key) const;
  // Is all as it was at first, where the samples write?
  [[nodiscard]] bool untouched() const;

  std::array<Region, kKeys> regions;

 private:
  std::deque<Guarded> memories_;
};

// An operation or a receive, whose buffers are freed as soon as it has ended.
struct Pending {
  std::optional<Guarded> data;
  std::optional<Guarded> result;
  Ticket* ticket = nullptr;
};

inline constexpr size_t kSamples = 31;
Call sample(size_t which, Pending& buffers);

// What a real engine sends for that sample, over a link with those traits.
std::vector<Blob> frames_of_sample(size_t which, size_t traits);

}  // namespace rdmo::test::fuzz
