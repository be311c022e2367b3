// SPDX-License-Identifier: BSD-2-Clause
// The target's side of a one-sided test.
#pragma once

#include "harness/harness.hpp"

namespace rdmo::test {

inline constexpr uint32_t kFramed = FI_RDMO_LOG_FRAMED;
inline constexpr uint32_t kFramedRing = FI_RDMO_LOG_FRAMED | FI_RDMO_LOG_RING;
inline constexpr uint32_t kWaitingRing = kFramedRing | FI_RDMO_LOG_WAIT;

// What a record takes in a framed log.
constexpr size_t framed_size(size_t len) { return 8 + (len + 7) / 8 * 8; }

// An empty log that fills a region.
class Log : public Region {
 public:
  Log(Node& node, size_t capacity, uint32_t flags, uint64_t access = kRemoteAccess);

  [[nodiscard]] fi_rdmo_log* get() const { return as<fi_rdmo_log>(); }
  [[nodiscard]] uint64_t tail() const { return fi_rdmo_log_tail(get()); }
  [[nodiscard]] bool drained() const { return fi_rdmo_log_head(get()) == tail(); }

  // Is the oldest record there already, and pattern(len, seed)? Releases it.
  testing::AssertionResult take(size_t len, uint64_t seed) const;
};

// A copy of a region, to show later that no byte has changed.
class Snapshot {
 public:
  explicit Snapshot(const Region& region) : data_(region.data()), copy_(data_, data_ + region.size()) {}

  [[nodiscard]] testing::AssertionResult unchanged() const {
    return same_bytes(data_, copy_.data(), copy_.size());
  }

 private:
  const uint8_t* data_;
  Bytes copy_;
};

// The same address under a key that no region has.
inline Remote wrong_key(Remote remote) { return {remote.addr, ~remote.key}; }

}  // namespace rdmo::test
