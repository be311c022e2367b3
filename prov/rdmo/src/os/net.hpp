// IP addresses and ports.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace rdmo {

// An IP address and a port, in 18 bytes of an endpoint's address. IPv4 is mapped into IPv6 (::ffff:a.b.c.d).
struct NetAddress {
  std::array<uint8_t, 16> ip{};
  uint16_t port = 0;  // In host order.

  // The wildcard of one family. IPv6's, which AF_UNSPEC gives, also stands for IPv4's addresses.
  static NetAddress wildcard(int family, uint16_t port) noexcept;
  // Empty unless `length` bytes hold a sockaddr_in or a sockaddr_in6.
  static std::optional<NetAddress> from_sockaddr(const void* address, size_t length) noexcept;
  // Fills `out`, and returns the length of the address in it.
  socklen_t to_sockaddr(sockaddr_storage& out) const noexcept;

  [[nodiscard]] bool is_v4() const noexcept;
  [[nodiscard]] bool is_wildcard() const noexcept;
  [[nodiscard]] bool is_loopback() const noexcept;
  [[nodiscard]] bool is_link_local() const noexcept;
  [[nodiscard]] int family() const noexcept { return is_v4() ? AF_INET : AF_INET6; }
  // "192.0.2.1" or "2001:db8::1".
  [[nodiscard]] std::string host() const;
  // "192.0.2.1:7" or "[2001:db8::1]:7".
  [[nodiscard]] std::string to_string() const;

  bool operator==(const NetAddress&) const = default;
};

// The ports from `low` to `high`. Zeros leave the choice to the kernel.
struct PortRange {
  [[nodiscard]] bool empty() const noexcept { return low == 0 || low > high; }
  [[nodiscard]] unsigned size() const noexcept { return empty() ? 0 : high - low + 1U; }
  // "7000-7099".
  [[nodiscard]] std::string to_string() const;
  // Calls `take` with each port in turn, from a random one on, until it returns 0 and not an errno. If no
  // port can be had, throws an Error that names the range.
  void take_one(const std::function<int(uint16_t)>& take) const;

  uint16_t low = 0;
  uint16_t high = 0;
};

// Either of `node` and `service` may be null, which gives a wildcard or port 0. This host's own name gives a
// wildcard too, if it maps only to loopback. A `family` of AF_UNSPEC prefers IPv4. Throws.
NetAddress resolve(const char* node, const char* service, int family, bool numeric);

}  // namespace rdmo
