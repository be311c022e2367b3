// SPDX-License-Identifier: BSD-2-Clause
// Ends the connections to a peer that the application has removed from its address vector.
//
// If operations to the peer are outstanding, they fail and the connections close at once. Otherwise nothing
// must be lost, although the peer may be sending, so we ask: it answers with Bye if it is idle, or else with
// KeepOpen. Meanwhile both ends hold new operations, which then dial afresh.
#pragma once

#include "proto/receive/inbox.hpp"
#include "proto/records.hpp"
#include "proto/transmit/initiator.hpp"

namespace rdmo {

class Disconnector : Immovable {
 public:
  Disconnector(Context& context, Initiator& transmit, Inbox& receive)
      : context_(context), transmit_(transmit), receive_(receive) {}

  // The address vector has no entry for the peer any more.
  void on_removed(PeerRecord& peer) noexcept;

  // The peer's frames. The position in its Disconnect has been noted.
  void on_disconnect(ConnectionRecord& record);
  static void on_keep_open(ConnectionRecord& record) noexcept;
  void on_lost(ConnectionRecord& record) noexcept;

  [[nodiscard]] bool busy() const noexcept { return !ending_.empty(); }
  // Closes the connections whose Bye has left, and those whose peer does not answer.
  unsigned pump();
  [[nodiscard]] Instant deadline() const noexcept { return busy() ? next_look_ : kNever; }

 private:
  void ask(ConnectionRecord& record) noexcept;
  void begin(ConnectionRecord& record) noexcept;
  [[nodiscard]] bool is_overdue(ConnectionRecord& record, Instant time) noexcept;

  Context& context_;
  Initiator& transmit_;
  Inbox& receive_;
  List<ConnectionRecord, &ConnectionRecord::ending_hook> ending_;
  Instant next_look_{};
};

}  // namespace rdmo
