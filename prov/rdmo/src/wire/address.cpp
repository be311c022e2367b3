#include "wire/address.hpp"

#include <charconv>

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
  const char* digits = text.data() + kScheme.size();
  for (uint8_t& byte : bytes) {
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) return std::nullopt;
    digits += 2;
  }
  return parse(bytes_of(bytes));
}

std::string Address::to_string() const {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text(kScheme);
  for (const std::byte byte : bytes_of(*this)) {
    text += kDigits[static_cast<size_t>(byte) / 16];
    text += kDigits[static_cast<size_t>(byte) % 16];
  }
  return text;
}

size_t AddressHash::operator()(const Address& address) const noexcept {
  uint64_t hash = address.target.port;
  for (const uint8_t* part : {address.target.ip.data(), address.secret.data()}) {
    hash = mix(mix(hash ^ load<uint64_t>(part)) ^ load<uint64_t>(part + 8));
  }
  return hash;
}

}  // namespace rdmo
