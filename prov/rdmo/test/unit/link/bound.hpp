// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include "link/binding.hpp"
#include "os/interfaces.hpp"

namespace rdmo::test {

// The sockets for a SharedListener. `where` gets the port that was chosen.
inline std::vector<Fd> bound_to(NetAddress& where) {
  Binding binding(where, Settings{});
  std::vector<Fd> sockets = binding.bind_sockets();
  where = binding.published();
  return sockets;
}

}  // namespace rdmo::test
