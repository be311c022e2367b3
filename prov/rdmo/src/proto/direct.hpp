// Requests that the NIC serves without the target's CPU, and the exchange of keys that allows them.
//
// A NIC answers a bad access by breaking its queue pair, so a request goes to it only once the target has
// described the region, and has been checked against that here. Everything else, and whatever the NIC
// refuses, is the executor's.
#pragma once

#include "proto/operations.hpp"

namespace rdmo {

// The Rights that a peer may use without the executor, which has to see whatever a counter counts.
uint8_t unobserved_rights(const Port& port, const Region& region) noexcept;

class Direct : Immovable {
 public:
  explicit Direct(Port& port) : port_(port) {}

  enum class Way : uint8_t { kByFrames, kStarted, kNotYet };
  // For a connection with RDMA. The operation is in no list.
  Way try_start(Connection& connection, Op& op, const Post& post);

  void on_query(Connection& connection, uint64_t key);
  static void on_reply(Connection& connection, const KeyReplyFrame& reply);
  static void on_revoke(Connection& connection, uint64_t key) { connection.remote_regions.erase(key); }
  // The region is closing or has changed.
  static void revoke(Connection& connection, const Region& region);

 private:
  [[nodiscard]] unsigned access_needed(const Op& op, const Post& post) const noexcept;
  [[nodiscard]] unsigned access_allowed(const Link& link, const Region& region) const noexcept;
  void start(Connection& connection, Op& op, const KeyReplyFrame& region);

  Port& port_;
};

}  // namespace rdmo
