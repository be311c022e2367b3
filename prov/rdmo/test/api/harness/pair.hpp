// SPDX-License-Identifier: BSD-2-Clause
// The usual test: two processes, each with a node that knows the other's address.
//
//   run_pair(
//       [](Side& self) {
//         const Bytes data = pattern(8, 1);
//         POST(fi_send(self.ep, data.data(), data.size(), nullptr, self.peer, nullptr));
//         self.tx_ok();
//       },
//       [](Side& self) { ... });
#pragma once

#include <functional>

#include "harness/node.hpp"
#include "harness/process.hpp"

namespace rdmo::test {

// A node that has met the one at the other end of a channel.
class Side : public Node {
 public:
  explicit Side(Channel& to_peer, const Options& options = {}, Where where = Where::current())
      : Node(options, where), channel(to_peer), peer(meet(to_peer, where)) {}

  void barrier(Where where = Where::current()) { channel.barrier(where); }

  Channel& channel;
  const fi_addr_t peer;
};

using Role = std::function<void(Side&)>;

// Runs `parent` here and `child` in a new process. Both nodes make progress until both roles have returned.
void run_pair(const Role& parent, const Role& child, Where where = Where::current());
void run_pair(const Options& options, const Role& parent, const Role& child, Where where = Where::current());
void run_pair(const Options& parent_options, const Options& child_options, const Role& parent,
              const Role& child, Where where = Where::current());

}  // namespace rdmo::test
