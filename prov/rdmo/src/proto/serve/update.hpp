// SPDX-License-Identifier: BSD-2-Clause
// An append or an atomic that could not be applied on arrival. In a worker, any request may be one.
#pragma once

#include "proto/serve/held_access.hpp"
#include "proto/serve/target_connection.hpp"

namespace rdmo {

class UpdateServer;

// It owns itself, and nothing outside UpdateServer and Staging sees it.
struct Update final : PendingRequest, Fetch, Lanes::Member {
  Update(UpdateServer& owner, TargetConnection& from, const Access& request);

  using PendingRequest::reply;
  void abandon(Fault fault) override;
  void wind_down(Fault fault) override;
  void on_replied() override;
  void on_fetched() override;
  void on_first() noexcept override;

  UpdateServer& server;
  HeldAccess access;
  uint64_t turn = 0;  // See StoppedLogs.
  ListHook all_hook;
  ListHook ready_hook;

  // In a worker.
  bool diverted = false;        // Offload executes it.
  bool awaits_verdict = false;  // It stands in Backend::verdict_lane alone, and not yet in its own lanes.
  uint64_t asked = 0;           // For Offload::plan.

  // The initiator keeps the data until we say Done, so our copy can be dropped and fetched again.
  Payload data;
  bool has_data = false;
  Payload result;
  iovec buffer{};  // The data while it is fetched, and the result while that is sent.

  // Staging keeps these.
  ListHook staging_hook;
  size_t staged_bytes = 0;
  size_t missing_seen = 0;
  Instant last_moved{};
};

}  // namespace rdmo
