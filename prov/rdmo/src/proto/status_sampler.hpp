// SPDX-License-Identifier: BSD-2-Clause
// Copies to the status file what changes too often to be stored each time: counts, and the oldest receives.
#pragma once

#include "proto/receive/inbox.hpp"

namespace rdmo {

class StatusSampler {
 public:
  StatusSampler(Context& context, Inbox& inbox) noexcept : context_(context), inbox_(inbox) {}

  // Returns when to call it again, if it has left the queues out.
  [[nodiscard]] Instant sample() noexcept;

 private:
  status::Queues queues() noexcept;

  Context& context_;
  Inbox& inbox_;
  Instant next_search_{};
};

}  // namespace rdmo
