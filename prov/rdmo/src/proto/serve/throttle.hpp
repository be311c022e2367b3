// SPDX-License-Identifier: BSD-2-Clause
// Holds back the initiators whose CQ data fills our completion queue faster than the program reads it.
//
// Their requests are applied as ever, but not answered. An initiator has at most kMaxOperations unanswered,
// so it soon stops. No data is kept, and no request passes another.
#pragma once

#include "proto/core/context.hpp"
#include "proto/serve/target_connection.hpp"

namespace rdmo {

class Throttle : Immovable {
 public:
  explicit Throttle(Context& context) noexcept : context_(context) {}

  // A request of the connection's has written an entry, and has not been answered yet.
  void on_entry(TargetConnection& from) noexcept {
    if (!context_.reporter.receive->is_full() || from.throttled_hook_.is_linked() ||
        from.connection().is_closed())
      return;
    throttled_.push_back(from);
    context_.pending().schedule();
  }

  [[nodiscard]] bool busy() const noexcept { return !throttled_.empty(); }
  unsigned pump() {
    if (!busy()) return 0;
    if (context_.reporter.receive->is_full()) {
      context_.pending().request_polling();  // Reading the queue wakes nobody.
      return 0;
    }
    while (busy()) release(throttled_.front());
    return 1;
  }

  // Sends the answers that were withheld.
  static void release(TargetConnection& connection) {
    connection.throttled_hook_.unlink();
    const std::vector<OpId> withheld = std::exchange(connection.withheld_, {});
    connection.pending_count_ -= withheld.size();
    connection.connection().peer().status().on_answered(withheld.size());
    if (!connection.connection().has_channel()) return;
    for (const OpId id : withheld) connection.outbox().done(id);
  }

 private:
  Context& context_;
  List<TargetConnection, &TargetConnection::throttled_hook_> throttled_;
};

}  // namespace rdmo
