// SPDX-License-Identifier: BSD-2-Clause
// Tells a sender, when it asks, how far its messages have got. It may then reach their buffers by another
// route.
#pragma once

#include "proto/port.hpp"

namespace rdmo {

class Confirmations : Immovable {
 public:
  explicit Confirmations(Port& port) : port_(port) {}

  // One answer serves all the queries of a round of progress.
  void on_query(Connection& connection) noexcept {
    if (!connection.confirm_hook.is_linked()) queried_.push_back(connection);
    port_.agenda.due = true;
  }

  [[nodiscard]] bool busy() const noexcept { return !queried_.empty(); }
  // Answers those whose messages are not on their way into a receive.
  unsigned pump() {
    unsigned work = 0;
    for (auto next = queried_.begin(); next != queried_.end();) {
      Connection& connection = *next++;
      if (connection.receives_filling != 0) continue;
      connection.confirm_hook.unlink();
      const uint64_t position = connection.allowance.position();
      if (std::exchange(connection.confirmed, position) != position &&
          connection.state == Connection::State::kOpen)
        connection.outbox.send(PositionFrame{.type = FrameType::kSeen, .position = position});
      ++work;
    }
    return work;
  }

 private:
  Port& port_;
  List<Connection, &Connection::confirm_hook> queried_;
};

}  // namespace rdmo
