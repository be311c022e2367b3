// SPDX-License-Identifier: BSD-2-Clause
// An append, an atomic or a call that could not be applied on arrival. In a worker, any request may be one.
#pragma once

#include <boost/intrusive/set.hpp>

#include "proto/serve/held_access.hpp"
#include "proto/serve/slices.hpp"

namespace rdmo {

class UpdateServer;

// It owns itself, and nothing outside UpdateServer and Staging sees it.
struct Update final : PendingRequest, Fetch, Lanes::Member, Slice::Owner {
  Update(UpdateServer& owner, TargetConnection& from, const Access& request);

  // What is fetched at a time: all of the data, or the current slice.
  [[nodiscard]] size_t data_bytes() const noexcept { return slices ? slices->bytes() : access.data_bytes(); }
  // The data or the result, at its place in the whole.
  Buffers placed(Payload& bytes) noexcept;

  using PendingRequest::hold_large_result;
  using PendingRequest::reply;
  using PendingRequest::reply_part;
  void abandon(Fault fault) override;
  void wind_down(Fault fault) override;
  void on_replied() override;
  void on_part_sent() override;
  void on_slice_ended(Reason failure, Payload& slice_result) override;
  void on_fetched() override;
  void on_aborted(Fault fault) override;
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
  std::optional<Slices> slices;
  // Of the slice that Offload has. A write's `slices` are at the next one by then.
  std::optional<Slice::Kind> submitted;
  std::unique_ptr<Placement> placement;  // Of an append with `slices`.
  unsigned lost_places = 0;
  std::unique_ptr<device::Flow> to_device;  // While a write's data goes straight to its pieces.

  CallTurn call_turn;

  // Of a fetch. Followers keeps the last two.
  using DeadlineHook =
      boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
  Instant wait_until{};
  Instant pause{};
  DeadlineHook deadline_hook;

  // The initiator keeps the data until we say Done, so our copy can be dropped and fetched again.
  Payload data;
  bool has_data = false;
  bool is_applied = false;
  Payload result;
  // The data while it is fetched, and the result while that is sent. The first stands for earlier slices.
  std::array<iovec, 2> buffers{};

  // Staging keeps these.
  ListHook staging_hook;
  size_t staged_bytes = 0;
  size_t fetching_bytes = 0;
  size_t ahead_bytes = 0;
  bool has_passed = false;  // It got its room while an earlier update waited for some.
  size_t missing_seen = 0;
  Instant last_look{};
  unsigned still_looks = 0;            // In a row, at which its data had not moved.
  unsigned patience = 1;               // It can be evicted after so many of those.
  std::optional<uint64_t> evicted_at;  // FetchTable::arrivals, when its silent sender cost it its room.
};

}  // namespace rdmo
