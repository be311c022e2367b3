// Keeps unexpected messages within FI_RDMO_UNEXPECTED_LIMIT, by granting senders no more than there is room
// for.
//
// A message costs credit whether it is expected or not. Granted credit counts against the limit, since it may
// all be spent on unexpected messages. Each peer keeps a reserve, so one peer's flood does not stop another.
#pragma once

#include "proto/port.hpp"

namespace rdmo {

class Credits : Immovable {
 public:
  explicit Credits(Port& port) : port_(port) {}

  void open(Connection& connection);
  // Its unexpected messages stay, and are released without a connection.
  void close(Connection& connection);

  // False if the peer did not have that much. Follow it with hold, or not, and then with settle.
  [[nodiscard]] static bool spend(Connection& connection, size_t cost) noexcept {
    if (cost > connection.allowance.credit) return false;
    connection.allowance.credit -= cost;
    return true;
  }
  static void hold(Connection& connection, size_t cost) noexcept { connection.allowance.held += cost; }
  RDMO_INLINE void settle(Connection& connection) {
    if (connection.allowance.credit < connection.allowance.low) [[unlikely]]
      top_up(connection);
  }

  void release(Connection* connection, size_t cost);

 private:
  // False if there was not room for all that the connection should have.
  bool top_up(Connection& connection);
  void book(Allowance& allowance) noexcept;
  void feed_starved();

  Port& port_;
  size_t booked_ = 0;
  size_t connections_ = 0;
  bool warned_ = false;
  List<Connection, &Connection::starved_hook> starved_;
};

}  // namespace rdmo
