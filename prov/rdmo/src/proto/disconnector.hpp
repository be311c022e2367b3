// SPDX-License-Identifier: BSD-2-Clause
// Ends the connections to a peer that the application has removed from its address vector.
//
// If operations to the peer are outstanding, they fail and the connections close at once. Otherwise nothing
// must be lost, although the peer may be sending, so we ask: it answers with Bye if it is idle, or else with
// KeepOpen. Meanwhile both ends hold new operations, which then dial afresh.
//
// Only a named service hangs up on a peer that does not answer, since only its peers look for a hang-up
// before they send. Any other peer may be computing, and would lose its next send.
#pragma once

#include "proto/receive/inbox.hpp"
#include "proto/records.hpp"
#include "proto/transmit/initiator.hpp"

namespace rdmo {

class Disconnector : Immovable {
 public:
  Disconnector(Context& context, const Address& self, Initiator& transmit, Inbox& receive)
      : context_(context), self_(self), transmit_(transmit), receive_(receive) {}

  // The address vector has no entry for the peer any more.
  void on_removed(PeerRecord& peer) noexcept;

  // The peer's frames. The position in its Disconnect has been noted.
  void on_disconnect(ConnectionRecord& record, bool upper_layer_uses_it);
  static void on_keep_open(ConnectionRecord& record) noexcept;
  void on_lost(ConnectionRecord& record) noexcept;

  [[nodiscard]] bool busy() const noexcept { return !timed_.empty(); }
  // Closes the connections whose Bye has left, and those whose peer does not answer.
  unsigned pump();
  [[nodiscard]] Instant deadline() const noexcept { return busy() ? next_look_ : kNever; }

 private:
  void ask(ConnectionRecord& record) noexcept;
  void begin(ConnectionRecord& record, bool timed) noexcept;
  [[nodiscard]] bool is_overdue(ConnectionRecord& record, Instant time) noexcept;

  Context& context_;
  const Address& self_;
  Initiator& transmit_;
  Inbox& receive_;
  // The connections that are ending: those that pump looks at, and those that wait for the peer without
  // limit.
  List<ConnectionRecord, &ConnectionRecord::ending_hook> timed_;
  List<ConnectionRecord, &ConnectionRecord::ending_hook> untimed_;
  Instant next_look_{};
};

}  // namespace rdmo
