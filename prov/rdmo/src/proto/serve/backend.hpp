// SPDX-License-Identifier: BSD-2-Clause
// Whom requests are served for: our own endpoint or, in a worker, another process's. Nothing else in the
// engine tells the two apart.
#pragma once

#include "proto/core/context.hpp"
#include "proto/serve/offload.hpp"
#include "proto/serve/throttle.hpp"

namespace rdmo {

// The flags of the entry that a request's CQ data makes at the target.
inline uint64_t notification_flags(const RequestHeader& header) noexcept {
  return FI_REMOTE_CQ_DATA | (header.has(kAsAtomic) ? FI_ATOMIC : FI_RMA) |
         (header.writes() ? FI_REMOTE_WRITE : FI_REMOTE_READ);
}

class Backend : Immovable {
 public:
  // `offload` is null outside a worker.
  Backend(Context& context, Offload* offload) noexcept : context_(context), offload_(offload) {}

  // The answer to every request while we serve none, and otherwise Reason::kNone.
  [[nodiscard]] Reason refusal() const noexcept { return refusal_; }
  void set_refusal(Reason reason) noexcept { refusal_ = reason; }
  [[nodiscard]] bool is_worker() const noexcept { return offload_ != nullptr; }
  // No initiator has a mapping or a NIC's key yet, and from now on gets only bulk_rights.
  void end_direct_access() noexcept { has_direct_access_ = false; }

  // Is the request for the worker to execute, through `offload`?
  [[nodiscard]] RDMO_INLINE bool diverts(const TargetConnection& from, const Access& access) const noexcept {
    return offload_ != nullptr &&
           (from.lanes().is_occupied(verdict_lane()) || offload_->diverts(from, access));
  }
  // As diverts, for a request that has no earlier one in the verdict lane.
  [[nodiscard]] bool diverts_alone(const TargetConnection& from, const Access& access) const noexcept {
    return offload_ != nullptr && offload_->diverts(from, access);
  }
  [[nodiscard]] bool is_far(const Access& access) const noexcept {
    return offload_ != nullptr && offload_->is_far(access);
  }
  [[nodiscard]] bool may_call(const TargetConnection& from, const Access& access) const noexcept {
    return offload_ == nullptr || offload_->may_call(from, access);
  }
  [[nodiscard]] Offload& offload() const noexcept { return *offload_; }
  // A worker may be unable to plan a request yet that the target would have run on arrival. So that nothing
  // overtakes such a request, it and the connection's later ones stand in this lane until it has a verdict.
  [[nodiscard]] Lanes::Key verdict_lane() const noexcept { return this; }

  // Tells the target's queue and counters of a request whose data is visible.
  RDMO_INLINE void notify(TargetConnection& from, const Access& access) {
    context_.stats().add(Stat::kExecuted);
    try {
      if (offload_ != nullptr) [[unlikely]]
        return offload_->notify(from.connection().peer().address(), access);
      context_.reporter.count(
          access.header.has(kFetch) ? CounterKind::kRemoteRead : CounterKind::kRemoteWrite, true);
      if (access.header.has(kNotify) || context_.regions.counted()) notify_endpoint(from, access);
    } catch (const std::bad_alloc&) {
      from.outbox().give_up();
    }
  }

  Throttle& throttle() noexcept { return throttle_; }
  [[nodiscard]] const Throttle& throttle() const noexcept { return throttle_; }

  // A large read or write has begun to move its data, or with a change of -1 has ended.
  void count_streaming(const Access& access, int change) const noexcept {
    if (offload_ != nullptr && access.header.has(kNotify)) offload_->count_streaming_notice(change);
  }

  // May the short path serve such a request to this region, with notify_small to follow?
  [[nodiscard]] RDMO_INLINE bool is_unwatched(const Region& region,
                                              const RequestHeader& header) const noexcept {
    if (refusal_ != Reason::kNone || region.counter != nullptr) return false;
    if (offload_ == nullptr) [[likely]]
      return true;
    return !header.has(kNotify) && !header.has(kFetch) && header.verb != Verb::kAppendPointer &&
           !offload_->watches(region);
  }
  // The short path of notify, but for CQ data.
  RDMO_INLINE void notify_small(const RequestHeader& header, size_t requests) noexcept {
    context_.stats().add(Stat::kExecuted, requests);
    if (offload_ != nullptr) [[unlikely]]
      return offload_->count_unwatched(requests);
    context_.reporter.count_successes(
        header.has(kFetch) ? CounterKind::kRemoteRead : CounterKind::kRemoteWrite, requests);
  }

  // The Rights that an initiator may use without the executor, which has to see whatever a counter counts.
  [[nodiscard]] uint8_t direct_rights(const Region& region) const noexcept;
  // Those for large transfers by its NIC, where the region is lent to a worker. The executor hears of each
  // write.
  [[nodiscard]] uint8_t bulk_rights(const Region& region) const noexcept {
    return has_direct_access_ || is_worker() ? 0 : unseen_rights(region);
  }

 private:
  void notify_endpoint(TargetConnection& from, const Access& access);
  [[nodiscard]] uint8_t unseen_rights(const Region& region) const noexcept;

  Context& context_;
  Offload* const offload_;
  Reason refusal_ = Reason::kNone;
  bool has_direct_access_ = offload_ == nullptr;
  Throttle throttle_{context_};
};

}  // namespace rdmo
