// SPDX-License-Identifier: BSD-2-Clause
// Tells an endpoint's initiators who executes their requests, and knows which of them may still send us any.
//
//   kDelegated --> kVacant --> kStandIn <--> kRecalling --> kVacant --> kDelegated
//
// A target goes through these when its worker is replaced. A worker's proxy goes from kAlone to kRecalling.
#pragma once

#include "proto/serve/backend.hpp"

namespace rdmo {

class Handover : Immovable {
 public:
  enum class State : uint8_t {
    kAlone,      // We execute, and have no worker.
    kDelegated,  // A worker executes.
    kVacant,     // We do not execute, and know of no worker that takes new requests.
    kStandIn,    // We execute until there is a worker again.
    kRecalling,  // We execute what the initiators had sent before they heard our recall.
  };

  Handover(Context& context, Backend& backend) noexcept : context_(context), backend_(backend) {}

  [[nodiscard]] State state() const noexcept { return state_; }
  // The peers of a named service wait to be told, even if it has no worker.
  void set_named() noexcept { is_named_ = true; }

  // ---- Changes of state

  void delegate(const ServerFrame& worker);
  void vacate() noexcept;
  // Calls `serve` with each connection's held requests.
  using Frames = std::span<const std::vector<std::byte>>;
  void stand_in(const std::function<void(TargetConnection&, Frames)>& serve);
  void recall();

  // ---- What calls for them

  // An initiator waits to hear of an executor.
  [[nodiscard]] bool is_asked() const noexcept { return is_asked_; }
  // Requests have come that only we can answer, while we do not execute.
  [[nodiscard]] bool holds_requests() const noexcept { return holds_requests_; }
  // In kRecalling: is no request under way, and has each initiator confirmed, or been silent for `grace`?
  [[nodiscard]] bool is_recalled(Instant grace) noexcept;

  // ---- The initiators

  void on_open(TargetConnection& connection);
  // This also confirms a recall.
  void on_query(TargetConnection& from);
  // For a request that we do not execute now. True if it was sent to a stand-in, and is kept for the next.
  [[nodiscard]] bool hold(TargetConnection& from, Bytes frame);

 private:
  using Lease = TargetConnection::Lease;

  void tell(TargetConnection& to, Executes who);
  void answer(TargetConnection& to);

  Context& context_;
  Backend& backend_;
  State state_ = State::kAlone;
  bool is_named_ = false;
  bool is_asked_ = false;
  bool holds_requests_ = false;
  ServerFrame worker_;
  // In kRecalling: the count of executed requests, and when that last changed.
  uint64_t executed_ = 0;
  Instant quiet_since_{};
  // Those that have ended stay while their injects are applied.
  List<TargetConnection, &TargetConnection::handover_hook_> connections_;
};

}  // namespace rdmo
