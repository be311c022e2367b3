#include "abi/address_format.hpp"

#include <netinet/in.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include "os/error.hpp"

namespace rdmo {

AddressFormat::AddressFormat(uint32_t format) : format_(format) {
  if (format != FI_FORMAT_UNSPEC && !is_socket())
    throw Error(FI_EINVAL, "addr_format is neither unspecified nor FI_SOCKADDR*");
}

AddressFormat AddressFormat::narrowed_to(const Address& address) const {
  return format_ != FI_SOCKADDR ? *this
                                : AddressFormat(address.target.is_v4() ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6);
}

bool AddressFormat::is_socket() const noexcept { return format_ == FI_SOCKADDR || family() != AF_UNSPEC; }

int AddressFormat::family() const noexcept {
  if (format_ == FI_SOCKADDR_IN) return AF_INET;
  return format_ == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

size_t AddressFormat::size_of(const void* bytes) const noexcept {
  if (!is_socket()) return sizeof(Address);
  const int its_family = format_ == FI_SOCKADDR && bytes != nullptr ? load<sa_family_t>(bytes) : family();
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
        format_ == FI_SOCKADDR && found.is_wildcard() && text.find(':') == std::string_view::npos;
    return Address::named(is_open ? NetAddress::wildcard(AF_INET, found.port) : found);
  }
  const auto address = service == nullptr && !is_socket() ? Address::from_string(text) : std::nullopt;
  if (!address) throw Error(FI_ENODATA, "the node is not the text of an rdmo address");
  return *address;
}

}  // namespace rdmo
