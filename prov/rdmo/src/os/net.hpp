// IP addresses, and finding this host's.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace rdmo {

// An IP address and a port, in 18 bytes of an endpoint's address. IPv4 is mapped into IPv6 (::ffff:a.b.c.d).
struct NetAddress {
  std::array<uint8_t, 16> ip{};
  uint16_t port = 0;  // In host order.

  // Empty unless `length` bytes hold a sockaddr_in or a sockaddr_in6.
  static std::optional<NetAddress> from_sockaddr(const void* address, size_t length) noexcept;
  // Fills `out`, and returns the length of the address in it.
  socklen_t to_sockaddr(sockaddr_storage& out) const noexcept;

  [[nodiscard]] bool is_v4() const noexcept;
  [[nodiscard]] bool is_wildcard() const noexcept;
  [[nodiscard]] bool is_loopback() const noexcept;
  [[nodiscard]] int family() const noexcept { return is_v4() ? AF_INET : AF_INET6; }
  // "192.0.2.1:7" or "[2001:db8::1]:7".
  [[nodiscard]] std::string to_string() const;

  bool operator==(const NetAddress&) const = default;
};

// The three functions below throw. `family` may be AF_UNSPEC, which prefers IPv4.

// Either of `node` and `service` may be null, which leaves that part zero.
NetAddress resolve(const char* node, const char* service, int family, bool numeric);
// An address of the interface. Without a name: of the first that is up, with loopback as the last resort.
NetAddress local_address(const std::string& iface, int family);
// The address from which the routing table would reach `peer`. Nothing is sent.
NetAddress local_address_toward(const NetAddress& peer);

}  // namespace rdmo
