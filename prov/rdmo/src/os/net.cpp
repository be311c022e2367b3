#include "os/net.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <rdma/fi_errno.h>

#include <algorithm>
#include <memory>

#include "base/bytes.hpp"
#include "os/error.hpp"
#include "os/fd.hpp"

namespace rdmo {
namespace {

constexpr size_t kV4Offset = 12;
constexpr std::array<uint8_t, 16> kV4Any{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr std::array<uint8_t, 16> kV6Loopback{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};

// Ranks an address: higher is better, and 0 is unusable.
int merit(const ifaddrs& interface, const NetAddress& address) {
  // A link-local address means nothing to a peer without a scope, which our addresses have no room for.
  if (address.ip[0] == 0xfe && (address.ip[1] & 0xc0) == 0x80) return 0;
  if ((interface.ifa_flags & IFF_UP) == 0) return 0;
  const bool carries = (interface.ifa_flags & IFF_RUNNING) != 0 && !address.is_loopback();
  return 1 + (address.is_v4() ? 1 : 0) + (address.is_loopback() ? 2 : 0) + (carries ? 4 : 0);
}

}  // namespace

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

std::string NetAddress::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family(), &ip[is_v4() ? kV4Offset : 0], text.data(), text.size());
  const std::string host = text.data();
  return (is_v4() ? host : "[" + host + "]") + ":" + std::to_string(port);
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
  std::optional<NetAddress> best;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    const auto address = NetAddress::from_sockaddr(entry->ai_addr, entry->ai_addrlen);
    if (address && (!best || (address->is_v4() && !best->is_v4()))) best = address;
  }
  if (!best) throw refusal("no IP address");
  return *best;
}

NetAddress local_address(const std::string& iface, int family) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) throw_errno("getifaddrs");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
  NetAddress best;
  int best_merit = 0;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const auto address = NetAddress::from_sockaddr(entry->ifa_addr, sizeof(sockaddr_in6));
    if (!address || (family != AF_UNSPEC && address->family() != family)) continue;
    if ((iface.empty() || iface == entry->ifa_name) && merit(*entry, *address) > best_merit) {
      best = *address;
      best_merit = merit(*entry, *address);
    }
  }
  if (best_merit > 0) return best;
  // Shared memory works even where no interface is up.
  if (iface.empty()) return resolve(family == AF_INET6 ? "::1" : "127.0.0.1", nullptr, family, true);
  throw Error(FI_EADDRNOTAVAIL,
              "FI_RDMO_IFACE is \"" + iface +
                  "\", which is down or has no suitable IP address; `ip address` lists those that do");
}

NetAddress local_address_toward(const NetAddress& peer) {
  const Fd probe = Fd::adopt([&] { return socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  sockaddr_storage storage{};
  socklen_t length = NetAddress{peer.ip, 1}.to_sockaddr(storage);
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  const bool routed =
      probe && connect(probe.get(), address, length) == 0 && getsockname(probe.get(), address, &length) == 0;
  const auto local = routed ? NetAddress::from_sockaddr(address, length) : std::nullopt;
  return local ? NetAddress{local->ip, 0} : local_address({}, peer.family());
}

}  // namespace rdmo
