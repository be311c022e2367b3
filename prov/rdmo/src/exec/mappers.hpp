// SPDX-License-Identifier: BSD-2-Clause
// The processes that have mapped a domain's regions. A region cannot close while one of them is inside it.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "os/clock.hpp"

namespace rdmo {

// Any thread may ask it.
class Mapper {
 public:
  virtual ~Mapper() = default;

  [[nodiscard]] virtual bool is_accessing(uint64_t key) const noexcept = 0;
  // True if the process will never access a region again.
  [[nodiscard]] virtual bool has_left() const noexcept = 0;
};

// Any thread may call it, and a wait holds up no other.
class Mappers {
 public:
  void add(std::unique_ptr<Mapper> mapper);
  // Waits until no process is inside a region whose mappings have been revoked. False if an access is still
  // under way at the deadline.
  [[nodiscard]] bool wait_until_outside(uint64_t key, Instant deadline) noexcept;

 private:
  [[nodiscard]] bool any_inside(uint64_t key) noexcept;
  void forget_departed() noexcept;

  std::mutex mutex_;
  std::vector<std::unique_ptr<Mapper>> mappers_;
};

}  // namespace rdmo
