// SPDX-License-Identifier: BSD-2-Clause
// Gives back the memory that a burst took. Each pool, table and ring keeps what it has used since its last
// trim, so a steady load allocates nothing.
#pragma once

#include "proto/roles.hpp"

namespace rdmo {

class Trimmer : Immovable {
 public:
  explicit Trimmer(Roles& roles) noexcept : roles_(roles) {}

  void on_tick() noexcept {
    const Instant time = coarse_now();
    if (time < next_) return;
    next_ = time + kPeriod;
    any_store([](auto& store) {
      store.trim();
      return false;
    });
  }

  // When a sleeper has to come back for a tick.
  [[nodiscard]] Instant deadline() const noexcept {
    return any_store([](const auto& store) { return store.may_trim(); }) ? next_ + kLongestTick : kNever;
  }

 private:
  static constexpr Instant kPeriod = std::chrono::milliseconds(500);
  static constexpr Instant kLongestTick = std::chrono::milliseconds(10);

  bool any_store(auto visit) const noexcept {
    const Reporter& reporter = roles_.context.reporter;
    return visit(roles_.transmit.operations()) || visit(roles_.receive) || visit(roles_.context.heap()) ||
           (reporter.transmit != nullptr && visit(*reporter.transmit)) ||
           (reporter.receive != nullptr && reporter.receive != reporter.transmit && visit(*reporter.receive));
  }

  Roles& roles_;
  Instant next_{};
};

}  // namespace rdmo
