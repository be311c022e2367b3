// SPDX-License-Identifier: BSD-2-Clause
// Keeps unexpected messages within FI_RDMO_UNEXPECTED_LIMIT, by granting senders no more than there is room
// for. It grants when a connection opens, and then only when asked.
//
// A message costs credit whether it is expected or not. Granted credit counts against the limit, since it may
// all be spent on unexpected messages. Each peer has a reserve beside the limit, and never gets all that the
// others have left, so one peer's flood does not stop another. Data never gets all that headers can, so the
// message that a program waits for can come in behind a flood.
#pragma once

#include "proto/core/context.hpp"
#include "proto/receive/receive_window.hpp"

namespace rdmo {

class Credits : Immovable {
 public:
  explicit Credits(const Context& context) : context_(context) {}

  void on_open(ReceiveWindow& window);
  // The connection's unexpected messages stay, and are released without a window.
  void on_lost(ReceiveWindow& window);
  // The answer waits until the peer has `needed` in all.
  void on_query(ReceiveWindow& window, size_t needed);
  // An unexpected message has found its receive.
  void release(ReceiveWindow* window, size_t cost);

 private:
  // What one window's credit and unexpected messages may come to.
  struct Room {
    size_t for_data;
    size_t in_all;
  };

  [[nodiscard]] Room room_of(const ReceiveWindow& window) const noexcept;
  void resize(ReceiveWindow& window, size_t size) noexcept;
  // False if there is no room for what the peer needs.
  bool try_grant(ReceiveWindow& window);
  void book(ReceiveWindow& window) noexcept;
  void feed_starved();

  const Context& context_;
  // Neither of these counts the reserves.
  size_t booked_ = 0;  // Credit and unexpected messages: all that counts against the limit.
  size_t sizes_ = 0;   // Of all windows.
  size_t windows_ = 0;
  bool warned_ = false;
  List<ReceiveWindow, &ReceiveWindow::starved_hook_> starved_;
};

}  // namespace rdmo
