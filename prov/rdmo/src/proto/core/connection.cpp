// SPDX-License-Identifier: BSD-2-Clause
#include "proto/core/connection.hpp"

#include "os/log.hpp"

namespace rdmo {

void Connection::close(int error) noexcept {
  if (std::exchange(state_, State::kClosed) == State::kClosed) return;
  error_ = error;
  closed_.push_back(*this);
  pending_.schedule();
}

void Connection::reject(const char* what) noexcept {
  if (is_closed()) return;
  log_warn("a %s connection was dropped: %s", name_of(link_kind_), what);
  close(EPROTO);
}

}  // namespace rdmo
