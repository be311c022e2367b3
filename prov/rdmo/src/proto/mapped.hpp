// SPDX-License-Identifier: BSD-2-Clause
// Regions in the allocator's memory, which a neighbour maps and then reads and writes by itself.
//
// The target offers one when it first serves a request to it, so the heap's requests pay for no query.
#pragma once

#include "exec/access.hpp"
#include "proto/port.hpp"
#include "proto/post.hpp"

namespace rdmo {

class Mapped : Immovable {
 public:
  explicit Mapped(Port& port) : port_(port) {}

  // The target's side.
  RDMO_INLINE static void consider(Port& port, Connection& connection, const Access& access) {
    if (port.regions.has_allocated()) [[unlikely]]
      offer(port, connection, access);
  }
  // On return the neighbour starts no further access, even if it has not read the frame that says so.
  static void revoke(Connection& connection, const Region& region);

  // The initiator's side.
  void on_offer(Connection& connection, const MapFrame& offer);
  void on_revoke(Connection& connection, uint64_t key) noexcept;
  void on_lost(Connection& connection) noexcept {
    count_ -= connection.mapped.size();
    connection.mapped.clear();
    connection.last_mapped = nullptr;
    connection.keys_offered.clear();
  }
  // Applies a request that may start, if all of it lies in one mapped region and none is in flight.
  // Anything else, a bad request too, is for the executor.
  [[nodiscard]] bool apply(Connection& connection, const Post& post);

  // False if the mapping may not be used. Otherwise the region stays open until end_access.
  RDMO_INLINE static bool begin_access(const Connection& connection, const MappedRegion& region) noexcept {
    return connection.state == Connection::State::kOpen &&
           connection.local().begin_access(region.key, connection.revocations);
  }
  // Before the completion, which says that the access is over: no later store of ours may be seen before it.
  RDMO_INLINE static void end_access(Port& port, const Connection& connection) noexcept {
    std::atomic_thread_fence(std::memory_order_acq_rel);
    connection.local().end_access();
    port.stats.add(Stat::kShm);
    port.stats.add(Stat::kDirect);
  }

 private:
  static void offer(Port& port, Connection& connection, const Access& access);

  Port& port_;
  size_t count_ = 0;
};

}  // namespace rdmo
