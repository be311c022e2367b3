#include "wire/address.hpp"

#include "wire/sodium.hpp"

namespace rdmo {
namespace {

constexpr std::string_view kScheme = "rdmo://";

}  // namespace

Address Address::named(const NetAddress& service) noexcept {
  Address address;
  address.target = service;
  return address;
}

bool Address::valid() const noexcept { return magic == kMagic && version == kVersion && links != 0; }

std::optional<Address> Address::parse(Bytes bytes) noexcept {
  Address address;
  if (!take(bytes, address) || !address.valid()) return std::nullopt;
  return address;
}

std::optional<Address> Address::from_string(std::string_view text) noexcept {
  std::array<uint8_t, sizeof(Address)> bytes{};
  if (!text.starts_with(kScheme) || text.size() != kScheme.size() + 2 * bytes.size()) return std::nullopt;
  text.remove_prefix(kScheme.size());
  init_sodium();
  size_t parsed = 0;
  if (sodium_hex2bin(bytes.data(), bytes.size(), text.data(), text.size(), nullptr, &parsed, nullptr) != 0 ||
      parsed != bytes.size())
    return std::nullopt;
  return parse(bytes_of(bytes));
}

std::string Address::to_string() const {
  std::array<char, 2 * sizeof(Address) + 1> digits{};
  init_sodium();
  sodium_bin2hex(digits.data(), digits.size(), sodium_bytes(bytes_of(*this)), sizeof(Address));
  return std::string(kScheme) + digits.data();
}

size_t AddressHash::operator()(const Address& address) const noexcept {
  uint64_t hash = address.target.port;
  for (const uint8_t* part : {address.target.ip.data(), address.secret.data()}) {
    hash = mix(mix(hash ^ load<uint64_t>(part)) ^ load<uint64_t>(part + 8));
  }
  return hash;
}

}  // namespace rdmo
