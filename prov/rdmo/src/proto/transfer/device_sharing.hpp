// SPDX-License-Identifier: BSD-2-Clause
// Copies between two neighbours' devices. The side that has the data sends handles, and the other maps them
// and copies, so nobody writes to memory of another's.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "device/flow.hpp"
#include "exec/region.hpp"
#include "proto/core/connection.hpp"

namespace rdmo {

class DeviceSharing : Immovable {
 public:
  // ---- The side that has the data
  [[nodiscard]] static bool may_offer(const Connection& connection, const device::Extents& source) noexcept {
    return connection.is_shm() && source.has_handles();
  }
  // Sends a Handles frame, with these DataFlags, for the first `bytes`. False if they have to be streamed.
  [[nodiscard]] bool offer(Connection& connection, OpId id, uint8_t flags, const device::Extents& source,
                           size_t bytes);
  // Has the neighbours drop their mappings of the region's memory. False if none can have one.
  bool revoke(const Region& region) noexcept;

  // ---- The side that takes it
  [[nodiscard]] static bool may_take(const Connection& connection, const device::Extents& sink) noexcept {
    return connection.is_shm() && sink.has_device() && !sink.has_host() && sink.backend()->can_map();
  }
  // Copies what follows a Handles frame's header into the first `bytes` of a sink that may_take it. False if
  // the data has to be streamed, or the connection has been rejected. A failed copy shows in the flow.
  [[nodiscard]] bool take(Connection& connection, const HandlesHeader& header, Bytes rest, device::Flow& sink,
                          size_t bytes);
  void on_unmap(const Connection& connection, uint64_t allocation) noexcept;

  void on_lost(const Connection& connection) noexcept;

 private:
  struct Neighbour {
    Connection* connection;
    bool is_trusted;  // A handle gives all of an allocation, so it goes only to those who could trace us.
    std::unordered_set<uint64_t> lent{};  // Our allocations that it may have mapped.
    // Once we have mapped some of its own.
    uint64_t exporter = 0;
    std::shared_ptr<device::Backend> backend{};
  };

  Neighbour& neighbour_on(Connection& connection);

  std::unordered_map<const Connection*, Neighbour> neighbours_;
};

}  // namespace rdmo
