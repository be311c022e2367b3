// SPDX-License-Identifier: BSD-2-Clause
#include "network.hpp"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace bench {
namespace {

constexpr const char* kUsualPort = "18520";

struct HostAndPort {
  std::string host;
  std::string port = kUsualPort;
};

HostAndPort parse_address(const std::string& text) {
  HostAndPort parts{.host = text};
  const size_t colon = text.rfind(':');
  // Several colons without brackets are an IPv6 address alone.
  if (colon != std::string::npos && (colon == text.find(':') || text[colon - 1] == ']')) {
    parts = {text.substr(0, colon), text.substr(colon + 1)};
  }
  if (parts.host.starts_with('[') && parts.host.ends_with(']')) {
    parts.host = parts.host.substr(1, parts.host.size() - 2);
  }
  if (parts.host.empty() || parts.port.empty() || parts.port.size() > 5 ||
      parts.port.find_first_not_of("0123456789") != std::string::npos || std::stoi(parts.port) > 65535) {
    throw std::invalid_argument(
        fmt::format("an address looks like node1 or node1:{}, not '{}'", kUsualPort, text));
  }
  return parts;
}

template <typename Value>
void set_option(const Channel& channel, int level, int name, const Value& value) {
  if (setsockopt(channel.fd(), level, name, &value, sizeof value) != 0) {
    throw std::system_error(errno, std::generic_category(), "setsockopt");
  }
}

timeval timeval_of(double seconds) {
  const auto microseconds = static_cast<int64_t>(seconds * 1e6);
  return {microseconds / 1000000, microseconds % 1000000};
}

// Keepalives end the wait for a host that has vanished.
void tune(const Channel& channel, double seconds) {
  set_option(channel, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(channel, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(channel, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set_option(channel, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  limit_reads(channel, seconds);
}

// The socket for the first of the host's addresses with which `attempt` succeeds.
template <typename Attempt>
Channel open_socket(const char* purpose, const std::string& address, Attempt attempt) {
  const HostAndPort parts = parse_address(address);
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int failure = getaddrinfo(parts.host.c_str(), parts.port.c_str(), &hints, &found);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::string reason = gai_strerror(failure);
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    Channel channel(socket(each->ai_family, SOCK_STREAM, 0));
    if (channel.fd() >= 0 && attempt(channel, *each)) return channel;
    reason = std::strerror(errno == EINPROGRESS ? ETIMEDOUT : errno);
  }
  throw std::runtime_error(fmt::format("cannot {} {} port {}: {}", purpose, parts.host, parts.port, reason));
}

// An IPv4 client of an IPv6 socket has a mapped address, which no interface has.
HostAndPort in_numbers(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string text = host.data();
  return {text.starts_with("::ffff:") ? text.substr(7) : text, port.data()};
}

HostAndPort end_of(const Channel& channel, int (*ask)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  if (ask(channel.fd(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    throw std::system_error(errno, std::generic_category(), "asking for a socket's address");
  }
  return in_numbers(reinterpret_cast<sockaddr*>(&address));
}

std::string joined(const HostAndPort& parts) {
  return (parts.host.find(':') == std::string::npos ? parts.host : '[' + parts.host + ']') + ':' + parts.port;
}

}  // namespace

Channel listen_on(const std::string& address) {
  return open_socket("listen on", address, [](const Channel& channel, const addrinfo& where) {
    set_option(channel, SOL_SOCKET, SO_REUSEADDR, 1);
    return bind(channel.fd(), where.ai_addr, where.ai_addrlen) == 0 && listen(channel.fd(), 16) == 0;
  });
}

Channel accept_channel(const Channel& listener, double seconds) {
  limit_reads(listener, seconds);
  Channel channel(accept(listener.fd(), nullptr, nullptr));
  if (channel.fd() < 0) {
    throw std::system_error(errno == EAGAIN ? ETIMEDOUT : errno, std::generic_category(),
                            "awaiting a connection");
  }
  tune(channel, seconds);
  return channel;
}

Channel connect_to(const std::string& address, double seconds) {
  return open_socket("connect to", address, [seconds](const Channel& channel, const addrinfo& where) {
    tune(channel, seconds);
    set_option(channel, SOL_SOCKET, SO_SNDTIMEO, timeval_of(seconds));
    if (connect(channel.fd(), where.ai_addr, where.ai_addrlen) != 0) return false;
    set_option(channel, SOL_SOCKET, SO_SNDTIMEO, timeval{});
    return true;
  });
}

void limit_reads(const Channel& channel, double seconds) {
  set_option(channel, SOL_SOCKET, SO_RCVTIMEO, timeval_of(seconds));
}

std::string own_address(const Channel& channel) { return joined(end_of(channel, getsockname)); }

std::string peer_address(const Channel& channel) { return joined(end_of(channel, getpeername)); }

std::string interface_of(const Channel& channel) {
  const std::string host = end_of(channel, getsockname).host;
  if (host.starts_with("127.")) return "lo";
  ifaddrs* found = nullptr;
  if (getifaddrs(&found) != 0) throw std::system_error(errno, std::generic_category(), "getifaddrs");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(found, freeifaddrs);
  for (const ifaddrs* each = found; each != nullptr; each = each->ifa_next) {
    const sockaddr* address = each->ifa_addr;
    if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) continue;
    if (in_numbers(address).host == host) return each->ifa_name;
  }
  throw std::runtime_error(fmt::format("no interface has the address {}; name one with --iface", host));
}

}  // namespace bench
