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
  void on_lost(const Connection& connection) noexcept { count_ -= connection.mapped.size(); }
  // Applies the request, if all of it lies in one mapped region and nothing has to come first.
  // Anything else, a bad request too, is for the executor.
  [[nodiscard]] bool apply(Connection& connection, const Post& post);

  // May the connection's mappings be used?
  RDMO_INLINE static bool is_current(const Connection& connection) noexcept {
    return connection.local().revocations() == connection.revocations &&
           connection.state == Connection::State::kOpen;
  }
  // Between an access and its completion, which says that it is over: no later store of ours may be seen
  // before it.
  RDMO_INLINE static void count(Port& port) noexcept {
    std::atomic_thread_fence(std::memory_order_acq_rel);
    port.stats.add(Stat::kShm);
    port.stats.add(Stat::kDirect);
  }

 private:
  static void offer(Port& port, Connection& connection, const Access& access);

  Port& port_;
  size_t count_ = 0;
};

}  // namespace rdmo
