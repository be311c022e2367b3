// SPDX-License-Identifier: BSD-2-Clause
// What an endpoint has left for the end of a round of progress. A round with nothing left costs one test.
#pragma once

#include <utility>
#include <vector>

#include "base/list.hpp"

namespace rdmo {

class Outbox;

class PendingWork : Immovable {
 public:
  // Lasts for one round. The links are flushed at its end, so until then they may hold frames back.
  class Round : Immovable {
   public:
    explicit Round(PendingWork& work) noexcept : work_(work) { work_.in_round_ = true; }
    ~Round() { work_.in_round_ = false; }

   private:
    PendingWork& work_;
  };

  [[nodiscard]] bool in_round() const noexcept { return in_round_; }

  // A role has something for its pump to do.
  void schedule() noexcept { due_ |= kRoles; }
  [[nodiscard]] bool has_role_work() const noexcept { return (due_ & kRoles) != 0; }
  void on_roles_idle() noexcept { due_ &= ~kRoles; }
  // Has a role or an outbox something to do?
  [[nodiscard]] bool is_scheduled() const noexcept { return due_ != 0; }

  // A role waits for something that no event announces, so a sleeper has to wake by itself and look.
  void request_polling() noexcept { polls_ = true; }
  [[nodiscard]] bool take_polling_request() noexcept { return std::exchange(polls_, false); }

  // Outboxes that hold frames.
  void add(Outbox& outbox) {
    outboxes_.push_back(&outbox);
    due_ |= kOutboxes;
  }
  void remove(Outbox& outbox) noexcept { std::erase(outboxes_, &outbox); }
  [[nodiscard]] bool has_outboxes() const noexcept { return !outboxes_.empty(); }

 private:
  friend class Outbox;

  static constexpr unsigned kRoles = 1;
  static constexpr unsigned kOutboxes = 2;

  unsigned due_ = 0;
  bool in_round_ = false;
  bool polls_ = false;
  std::vector<Outbox*> outboxes_;
};

}  // namespace rdmo
