// SPDX-License-Identifier: BSD-2-Clause
// The serve role's part of a connection: the initiator's requests that are under way, and their answers.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "exec/access.hpp"
#include "exec/stopped_logs.hpp"
#include "proto/serve/lanes.hpp"
#include "proto/transfer/fetch.hpp"
#include "wire/request.hpp"

namespace rdmo {

class Commits;
class TargetConnection;
struct FenceQueue;

// A request that is under way, and whose success has to wait for syncs of these regions.
struct ExpectedCommit {
  Commits* owner;
  RequestHeader header;
  size_t total;
  std::vector<uint64_t> region_serials;
};

// A request that is not answered on arrival. Whoever derives from it owns it.
class PendingRequest : Stream, Immovable {
 public:
  // The connection is lost. This ends the request, or at least detaches it.
  virtual void abandon(Fault fault) = 0;
  // As abandon, on a connection that stays for its injects' sake. The request may take its time to end.
  virtual void wind_down(Fault fault) { abandon(fault); }

  [[nodiscard]] OpId id() const noexcept { return id_; }
  [[nodiscard]] bool is_attached() const noexcept { return from_ != nullptr; }
  [[nodiscard]] TargetConnection& from() const noexcept { return *from_; }
  void wait_for(status::Wait wait) noexcept {
    if (status_) status_->wait_for(wait);
  }

 protected:
  PendingRequest(TargetConnection& from, const Access& access, status::Wait wait) noexcept;
  ~PendingRequest() { detach(); }

  // Sends the result, which may be empty, and tells the initiator of success. on_replied follows, perhaps
  // within this call. The result's memory is read until then, or until detach.
  void reply(const Buffers& result);
  // The request may be destroyed in here.
  virtual void on_replied() = 0;
  // As reply, for the bytes of `result` from `begin` on. Unless they are the last, on_part_sent follows
  // instead.
  void reply_part(const Buffers& result, size_t begin, bool last);
  virtual void on_part_sent() {}
  // As reply_part, for a whole result on a device. on_part_sent also follows a failure of the flow.
  void stream_from_device(device::Flow& result);

  // The request holds a result of over kSegmentBytes in memory, until it is detached.
  void hold_large_result(size_t bytes) noexcept;

  // Leaves the connection, and stops a reply that is under way.
  void detach() noexcept;

 private:
  friend class TargetConnection;

  void on_streamed(bool left) final;

  TargetConnection* from_;
  const OpId id_;
  const bool injected_;
  std::optional<OpStatus> status_;  // While it is attached.
  bool replies_in_part_ = false;
  const size_t small_result_bytes_;
  size_t large_result_bytes_ = 0;
  ListHook hook_;
};

// Is this an inject that is applied even if its initiator has gone?
[[nodiscard]] inline bool outlives_initiator(const Access& access) noexcept {
  return access.header.has(kInjected) && access.header.writes() && access.data_bytes() <= kNeverPulledBytes;
}

class TargetConnection : Immovable {
 public:
  TargetConnection(Connection& connection, FetchTable& fetches) noexcept
      : connection_(connection), fetches_(fetches) {}

  [[nodiscard]] Connection& connection() const noexcept { return connection_; }
  [[nodiscard]] Outbox& outbox() const noexcept { return connection_.outbox(); }
  [[nodiscard]] FetchTable& fetches() const noexcept { return fetches_; }
  Lanes& lanes() noexcept { return lanes_; }
  [[nodiscard]] const Lanes& lanes() const noexcept { return lanes_; }
  StoppedLogs& stopped_logs() noexcept { return stopped_logs_; }

  [[nodiscard]] size_t pending_requests() const noexcept { return pending_count_; }
  // Is one more request within what an initiator may have outstanding?
  [[nodiscard]] RDMO_INLINE bool admits(const Access& access) const noexcept {
    return pending_count_ < kMaxOperations + kMaxSmallRequests &&
           (!access.header.has(kFetch) || small_result_bytes_ + outbox().deferred_result_bytes() +
                                                  result_window_cost(access.result_bytes()) <=
                                              kResultWindowBytes + kMaxSmallRequests * kSmallBytes);
  }
  [[nodiscard]] size_t large_result_bytes() const noexcept { return large_result_bytes_; }
  [[nodiscard]] bool is_throttled() const noexcept { return throttled_hook_.is_linked(); }
  // Do requests wait behind a fence? Later ones then do too.
  [[nodiscard]] bool is_fenced() const noexcept { return fence_queue_ != nullptr; }
  // May its pending requests still run?
  [[nodiscard]] bool is_served() const noexcept { return !connection_.is_closed() || departed_; }

  // Tells the initiator of success, with a result of up to kSegmentBytes, which may be empty.
  RDMO_INLINE void reply(OpId id, const Buffers& result) {
    if (!expected_commits_.empty() && await_commit(id, result)) [[unlikely]]
      return;
    if (is_throttled()) [[unlikely]]
      return withhold_done(id, result);
    if (result.bytes == 0) return outbox().done(id);
    outbox().send(bytes_of(DataHeader{FrameType::kData, kReply | kLast, 0, id, 0}), result);
  }
  // Tells the initiator of a failure. If that was an append's, its strict logs have been stopped.
  void refuse(OpId id, Fault fault, uint64_t value = 0) {
    expected_commits_.erase(id);
    outbox().fail(id, fault, stopped_logs_.any() ? Stopped::kSome : Stopped::kNone, value);
  }
  // As refuse, where nobody has looked at the request's logs.
  void refuse_unseen(OpId id, Fault fault) {
    expected_commits_.erase(id);
    outbox().fail(id, fault);
  }

 private:
  friend class Commits;
  friend class Fences;
  friend class Grants;
  friend class Handover;
  friend class PendingRequest;
  friend class Staging;
  friend class Target;
  friend class Throttle;

  void send_result_ahead(OpId id, const Buffers& result);
  void withhold_done(OpId id, const Buffers& result);
  [[nodiscard]] bool await_commit(OpId id, const Buffers& result);

  StoppedLogs stopped_logs_;
  Connection& connection_;
  FetchTable& fetches_;
  List<PendingRequest, &PendingRequest::hook_> pending_;
  size_t pending_count_ = 0;
  size_t pending_injects_ = 0;
  size_t small_result_bytes_ = 0;  // Of the pending requests.
  size_t large_result_bytes_ = 0;
  Lanes lanes_;

  // Throttle keeps these: the requests that have succeeded, and count as pending until the initiator is told.
  ListHook throttled_hook_;
  std::vector<OpId> withheld_;

  FenceQueue* fence_queue_ = nullptr;                          // Fences keeps this.
  std::unordered_map<OpId, ExpectedCommit> expected_commits_;  // Commits keeps these.

  // Staging keeps these.
  size_t fetching_bytes_ = 0;
  size_t ahead_bytes_ = 0;

  // Target keeps these.
  ListHook hook_;
  bool departed_ = false;  // The initiator has gone, and has left injects that are still to be applied.

  // Handover keeps these. The lease is the initiator's leave to send requests to a stand-in.
  enum class Lease : uint8_t { kNone, kHeld, kRecalled, kReturned };
  Lease lease_ = Lease::kNone;
  bool owes_server_frame_ = false;  // A ServerQuery waits for its answer.
  ListHook handover_hook_;
  std::vector<std::vector<std::byte>> held_requests_;

  // Grants keeps these: the keys of the regions that the initiator reaches without us.
  std::unordered_set<uint64_t> nic_keys_;
  std::unordered_set<uint64_t> mapped_keys_;
  bool is_mapper_ = false;  // RegionTable::mappers knows the initiator.
};

}  // namespace rdmo
