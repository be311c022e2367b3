// Keeps unexpected messages within FI_RDMO_UNEXPECTED_LIMIT, by granting senders no more than there is room
// for. It grants when a connection opens, and then only when asked.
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
  // The answer waits until the peer has `needed` in all.
  void on_query(Connection& connection, size_t needed);

  // False if the peer did not have that much.
  [[nodiscard]] static bool spend(Connection& connection, size_t cost) noexcept {
    if (cost > connection.allowance.credit) return false;
    connection.allowance.credit -= cost;
    return true;
  }
  // For a message that is unexpected, until its release.
  static void hold(Connection& connection, size_t cost) noexcept { connection.allowance.held += cost; }
  void release(Connection* connection, size_t cost);

 private:
  void resize(Allowance& allowance, size_t window) noexcept;
  // False if there is no room for what the peer needs.
  bool answer(Connection& connection);
  void book(Allowance& allowance) noexcept;
  void feed_starved();

  Port& port_;
  size_t booked_ = 0;
  size_t windows_ = 0;
  size_t connections_ = 0;
  bool warned_ = false;
  List<Connection, &Connection::starved_hook> starved_;
};

}  // namespace rdmo
