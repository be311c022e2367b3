#include "os/net.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <rdma/fi_errno.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <system_error>

#include "base/bytes.hpp"
#include "os/error.hpp"
#include "os/random.hpp"

namespace rdmo {
namespace {

constexpr size_t kV4Offset = 12;
constexpr std::array<uint8_t, 16> kV4Any{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr std::array<uint8_t, 16> kV6Loopback{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};

// Is `node` the name of this host, which /etc/hosts has mapped to the loopback address `found`? Debian keeps
// 127.0.1.1 for that. Any other name for loopback means loopback.
bool is_own_name(std::string_view node, const NetAddress& found) {
  constexpr std::array<uint8_t, 16> kOwnName{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 1, 1};
  const auto first_label = [](std::string_view name) { return std::string(name.substr(0, name.find('.'))); };
  const std::string label = first_label(node);
  in_addr number{};
  if (inet_aton(std::string(node).c_str(), &number) != 0 || strcasecmp(label.c_str(), "localhost") == 0 ||
      node.ends_with(".localhost"))
    return false;
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return found.ip == kOwnName || strcasecmp(label.c_str(), first_label(host.data()).c_str()) == 0;
}

}  // namespace

NetAddress NetAddress::wildcard(int family, uint16_t port) noexcept {
  return {family == AF_INET ? kV4Any : decltype(ip){}, port};
}

std::optional<NetAddress> NetAddress::from_sockaddr(const void* address, size_t length) noexcept {
  if (address == nullptr || length < sizeof(sockaddr_in)) return std::nullopt;
  NetAddress result;
  const auto family = load<sa_family_t>(address);
  if (family == AF_INET) {
    const auto v4 = load<sockaddr_in>(address);
    result = {kV4Any, ntohs(v4.sin_port)};
    store(&result.ip[kV4Offset], v4.sin_addr);
  } else if (family == AF_INET6 && length >= sizeof(sockaddr_in6)) {
    const auto v6 = load<sockaddr_in6>(address);
    result.port = ntohs(v6.sin6_port);
    store(result.ip.data(), v6.sin6_addr);
  } else {
    return std::nullopt;
  }
  return result;
}

socklen_t NetAddress::to_sockaddr(sockaddr_storage& out) const noexcept {
  out = {};
  if (is_v4()) {
    store(&out, sockaddr_in{AF_INET, htons(port), load<in_addr>(&ip[kV4Offset]), {}});
    return sizeof(sockaddr_in);
  }
  store(&out, sockaddr_in6{AF_INET6, htons(port), 0, load<in6_addr>(ip.data()), 0});
  return sizeof(sockaddr_in6);
}

bool NetAddress::is_v4() const noexcept {
  return std::equal(ip.begin(), ip.begin() + kV4Offset, kV4Any.begin());
}

bool NetAddress::is_wildcard() const noexcept { return ip == kV4Any || ip == decltype(ip){}; }

bool NetAddress::is_loopback() const noexcept { return is_v4() ? ip[kV4Offset] == 127 : ip == kV6Loopback; }

bool NetAddress::is_link_local() const noexcept {
  return is_v4() ? ip[kV4Offset] == 169 && ip[kV4Offset + 1] == 254 : ip[0] == 0xfe && (ip[1] & 0xc0) == 0x80;
}

std::string NetAddress::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family(), &ip[is_v4() ? kV4Offset : 0], text.data(), text.size());
  return text.data();
}

std::string NetAddress::to_string() const {
  return (is_v4() ? host() : "[" + host() + "]") + ":" + std::to_string(port);
}

std::string PortRange::to_string() const { return std::to_string(low) + "-" + std::to_string(high); }

void PortRange::take_one(const std::function<int(uint16_t)>& take) const {
  const unsigned first = random_value<uint16_t>();
  int error = EADDRINUSE;
  // Two processes that try one port at the same instant may both be refused, so each port is tried twice.
  for (unsigned i = 0; i < 2 * size(); ++i) {
    error = take(static_cast<uint16_t>(low + (first + i) % size()));
    if (error == 0) return;
  }
  throw Error(error, "no port of FI_RDMO_PORTS=" + to_string() + " can be had (" +
                         std::generic_category().message(error) + "); each endpoint takes one");
}

NetAddress resolve(const char* node, const char* service, int family, bool numeric) {
  const auto refusal = [&](const char* why) {
    return Error(FI_ENODATA, std::string("cannot resolve node \"") + (node != nullptr ? node : "") +
                                 "\", service \"" + (service != nullptr ? service : "") + "\": " + why);
  };
  // getaddrinfo would cut a larger port to 16 bits.
  if (service != nullptr && std::strtoul(service, nullptr, 10) > UINT16_MAX) throw refusal("no such port");
  addrinfo hints{};
  hints.ai_family = family;
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = (node == nullptr ? AI_PASSIVE : 0) | (numeric ? AI_NUMERICHOST : 0);
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(node, service, &hints, &list)) throw refusal(gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(list, freeaddrinfo);
  const auto rank = [](const NetAddress& address) {
    return std::pair(address.is_loopback(), !address.is_v4());
  };
  std::optional<NetAddress> best;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    const auto address = NetAddress::from_sockaddr(entry->ai_addr, entry->ai_addrlen);
    if (address && (!best || rank(*address) < rank(*best))) best = address;
  }
  if (!best) throw refusal("no IP address");
  const bool is_this_host = node == nullptr || (best->is_loopback() && is_own_name(node, *best));
  return is_this_host ? NetAddress::wildcard(family, best->port) : *best;
}

}  // namespace rdmo
