#include "proto/port.hpp"

#include "os/log.hpp"

namespace rdmo {

void Port::close(Connection& connection, int error) noexcept {
  if (std::exchange(connection.state, Connection::State::kClosed) == Connection::State::kClosed) return;
  connection.error = error;
  connection.state_hook.unlink();
  closed.push_back(connection);
  agenda.due = true;
}

void Port::reject(Connection& connection, const char* what) noexcept {
  if (connection.state == Connection::State::kClosed) return;
  log_warn("a %s connection was dropped: %s", name_of(connection.link_kind), what);
  close(connection, EPROTO);
}

}  // namespace rdmo
