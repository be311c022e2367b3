// SPDX-License-Identifier: BSD-2-Clause
// Where an endpoint listens, and which of those addresses it gives to its peers.
#pragma once

#include <vector>

#include "os/fd.hpp"
#include "os/settings.hpp"

namespace rdmo {

class Binding {
 public:
  // A wildcard in `wanted` stands for the addresses of the settings' interface, or without one, of the host.
  Binding(const NetAddress& wanted, const Settings& settings);

  // Binds a TCP socket to each address. A port of zero is replaced by one of the settings' range. Throws.
  [[nodiscard]] std::vector<Fd> bind_sockets();

  // Sockets that are to stay bound for as long as those do.
  void reserve(Fd socket) { reserved_.push_back(std::move(socket)); }
  [[nodiscard]] std::vector<Fd> take_reserved() noexcept { return std::move(reserved_); }

  [[nodiscard]] const NetAddress& published() const noexcept { return published_; }
  // The addresses beside the published one at which the endpoint answers. A wildcard may be among them.
  [[nodiscard]] std::vector<NetAddress> aliases() const;

 private:
  Fd bind_first();
  std::vector<Fd> bind_all();

  std::vector<NetAddress> addresses_;
  NetAddress published_;
  PortRange ports_;
  std::vector<Fd> reserved_;
};

}  // namespace rdmo
