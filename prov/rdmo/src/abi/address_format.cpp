#include "abi/address_format.hpp"

#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include "os/error.hpp"

namespace rdmo {
namespace {

constexpr uint32_t kSockaddrIp = 17;  // FI_SOCKADDR_IP, which libfabric 1.17's header lacks.

// Reads fi_sockaddr_in://192.0.2.1:7471 and its like. Throws for a bad host or port.
std::optional<NetAddress> socket_address_in(std::string_view text) {
  const size_t separator = text.find("://");
  const std::string_view scheme = text.substr(0, separator);
  if (scheme != "fi_sockaddr" && scheme != "fi_sockaddr_in" && scheme != "fi_sockaddr_in6")
    return std::nullopt;
  text.remove_prefix(separator + 3);
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  std::string_view host = text.substr(0, colon);
  const std::string port(text.substr(colon + 1));
  const bool is_v6 = host.starts_with('[') && host.ends_with(']');
  if (is_v6) host = host.substr(1, host.size() - 2);
  if (port.empty() || port.find_first_not_of("0123456789") != std::string::npos ||
      scheme == (is_v6 ? "fi_sockaddr_in" : "fi_sockaddr_in6"))
    return std::nullopt;
  return resolve(std::string(host).c_str(), port.c_str(), is_v6 ? AF_INET6 : AF_INET, true);
}

}  // namespace

bool AddressFormat::exists(uint32_t format) noexcept {
  return format <= FI_SOCKADDR_IN6 || format == kSockaddrIp;
}

AddressFormat::AddressFormat(uint32_t format) : format_(format) {
  if (!exists(format)) throw Error(FI_EINVAL, "addr_format is neither unspecified nor FI_SOCKADDR*");
}

AddressFormat AddressFormat::narrowed_to(const Address& address) const {
  return format_ != FI_SOCKADDR ? *this
                                : AddressFormat(address.target.is_v4() ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6);
}

bool AddressFormat::is_socket() const noexcept { return format_ != FI_FORMAT_UNSPEC; }

bool AddressFormat::takes_both_families() const noexcept {
  return format_ == FI_SOCKADDR || format_ == kSockaddrIp;
}

int AddressFormat::family() const noexcept {
  if (format_ == FI_SOCKADDR_IN) return AF_INET;
  return format_ == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

size_t AddressFormat::size_of(const void* bytes) const noexcept {
  if (!is_socket()) return sizeof(Address);
  const int its_family = takes_both_families() && bytes != nullptr ? load<sa_family_t>(bytes) : family();
  return its_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

std::optional<Address> AddressFormat::decode(const void* bytes, size_t length) const noexcept {
  if (bytes == nullptr) return std::nullopt;
  if (!is_socket()) return Address::parse({static_cast<const std::byte*>(bytes), length});
  const auto socket = NetAddress::from_sockaddr(bytes, length);
  if (!socket || (family() != AF_UNSPEC && socket->family() != family())) return std::nullopt;
  return Address::named(*socket);
}

std::vector<std::byte> AddressFormat::encode(const Address& address) const {
  sockaddr_storage socket{};
  const Bytes bytes = is_socket()
                          ? Bytes(reinterpret_cast<std::byte*>(&socket), address.target.to_sockaddr(socket))
                          : bytes_of(address);
  return {bytes.begin(), bytes.end()};
}

std::string AddressFormat::text_of(const Address& address) const {
  if (!is_socket()) return address.to_string();
  return (address.target.is_v4() ? "fi_sockaddr_in://" : "fi_sockaddr_in6://") + address.target.to_string();
}

Address AddressFormat::resolve(const char* node, const char* service, bool numeric) const {
  const std::string_view text = node != nullptr ? node : "";
  if (text.find("://") == std::string_view::npos) {
    const NetAddress found = rdmo::resolve(node, service, family(), numeric);
    // A socket address has one family, which is IPv4 unless the caller has said otherwise.
    const bool is_open =
        takes_both_families() && found.is_wildcard() && text.find(':') == std::string_view::npos;
    return Address::named(is_open ? NetAddress::wildcard(AF_INET, found.port) : found);
  }
  if (service != nullptr) throw Error(FI_ENODATA, "the text of an address takes no service");
  const std::optional<NetAddress> socket = socket_address_in(text);
  if (socket && (family() == AF_UNSPEC || socket->family() == family())) return Address::named(*socket);
  const auto address = is_socket() ? std::nullopt : Address::from_string(text);
  if (!address) throw Error(FI_ENODATA, "the node is not the text of an address in this format");
  return *address;
}

}  // namespace rdmo
