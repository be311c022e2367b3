// What the servers of one-sided requests have in common.
#pragma once

#include "exec/executor.hpp"
#include "proto/port.hpp"

namespace rdmo {

// A request that outlives its frame. Whoever holds it ends it, or calls forget, when one of its regions
// closes.
class HeldAccess : public Access, Immovable {
 public:
  HeldAccess(Port& port, Connection& connection, const Access& access);
  ~HeldAccess();

  // Lets go of the region, and fails the request for `reason`. False if the request does not use it.
  bool forget(const Region& region, Reason reason) noexcept;
  void forget_all() noexcept;
  // Frees the place that its CQ data has had in the target's queue, for announce to fill at once.
  void release_entry() noexcept;

 private:
  Connection& connection_;
  CompletionQueue* reserved_in_;
  std::vector<iovec> extent_list_;
  std::vector<Region*> region_list_;
};

// Of the entry that a request's CQ data makes at the target.
inline uint64_t notification_flags(const RequestHeader& header) noexcept {
  return FI_REMOTE_CQ_DATA | (header.has(kAsAtomic) ? FI_ATOMIC : FI_RMA) |
         (header.writes() ? FI_REMOTE_WRITE : FI_REMOTE_READ);
}

void notify_target(Port& port, Peer& initiator, const Access& access);

// Tells the target's queue and counters of a request whose data is visible.
RDMO_INLINE void announce(Port& port, Connection& connection, const Access& access) {
  port.stats.add(Stat::kExecuted);
  try {
    if (port.offload != nullptr) [[unlikely]]
      return port.offload->announce(connection.peer->address, access);
    port.reporter.count(access.header.has(kFetch) ? Tally::kRemoteRead : Tally::kRemoteWrite, true);
    if (access.header.has(kNotify) || port.regions.counted()) notify_target(port, *connection.peer, access);
  } catch (const std::bad_alloc&) {
    connection.outbox.give_up();
  }
}

// Fails a request whose strict logs have been stopped.
inline void refuse(Connection& connection, OpId id, Fault fault) {
  connection.outbox.fail(id, fault, connection.stopped_logs.any() ? Stopped::kSome : Stopped::kNone);
}

// A result that fits a frame, and with it Done.
inline void reply(Connection& connection, OpId id, const Buffers& result) {
  connection.outbox.send(bytes_of(DataHeader{FrameType::kData, kReply | kLast, 0, id, 0}), result);
}

}  // namespace rdmo
