// SPDX-License-Identifier: BSD-2-Clause
#include "link/binding.hpp"

#include <cerrno>
#include <span>

#include "link/tcp/socket.hpp"
#include "os/error.hpp"
#include "os/interfaces.hpp"
#include "os/log.hpp"

namespace rdmo {

Binding::Binding(const NetAddress& wanted, const Settings& settings)
    : addresses_{wanted}, published_(wanted), ports_(settings.ports) {
  if (!wanted.is_wildcard()) return;
  const std::vector<NetAddress> own =
      local_addresses(settings.iface, wanted.is_v4() ? AF_INET : settings.family);
  published_.ip = own.front().ip;
  if (settings.iface.empty()) return;
  addresses_ = own;
  for (NetAddress& address : addresses_) address.port = wanted.port;
}

Fd Binding::bind_first() {
  NetAddress& where = addresses_.front();
  const auto bind = [&] {
    return where.port == 0 && !ports_.empty() ? tcp::listen_in_range(where, ports_) : tcp::bind_socket(where);
  };
  try {
    return bind();
  } catch (const Error& error) {
    if (error.fi_errno() != EAFNOSUPPORT || !where.is_wildcard()) throw;
  }
  where = NetAddress::wildcard(AF_INET, where.port);  // This kernel has no IPv6.
  return bind();
}

std::vector<Fd> Binding::bind_all() {
  std::vector<Fd> sockets;
  sockets.push_back(bind_first());
  for (NetAddress& where : std::span(addresses_).subspan(1)) {
    where.port = addresses_.front().port;
    try {
      sockets.push_back(tcp::bind_socket(where));
    } catch (const Error& error) {
      if (error.fi_errno() != EADDRNOTAVAIL) throw;
      log_warn("a service does not answer on an address that is not ready: %s", error.what());
    }
  }
  return sockets;
}

std::vector<Fd> Binding::bind_sockets() {
  // A port that was chosen on the first address may be taken on another.
  for (int tries = published_.port == 0 && addresses_.size() > 1 ? 16 : 1;; --tries) {
    try {
      addresses_.front().port = published_.port;
      std::vector<Fd> sockets = bind_all();
      published_.port = addresses_.front().port;
      return sockets;
    } catch (const Error& error) {
      if (error.fi_errno() != EADDRINUSE || tries == 1) throw;
    }
  }
}

std::vector<NetAddress> Binding::aliases() const {
  std::vector<NetAddress> others = addresses_;
  std::erase(others, published_);
  return others;
}

}  // namespace rdmo
