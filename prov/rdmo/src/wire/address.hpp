// An endpoint's address, as fi_getname gives it out. See docs/formats.md.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.hpp"
#include "os/net.hpp"
#include "os/settings.hpp"

namespace rdmo {

using Secret = std::array<uint8_t, 16>;
using Key = std::array<uint8_t, 32>;

struct Address {
  static constexpr uint16_t kMagic = 0x6472;  // "rd"
  static constexpr uint8_t kVersion = 1;
  static constexpr uint8_t kAllLinks = 0xff;

  uint16_t magic = kMagic;
  uint8_t version = kVersion;
  uint8_t links = kAllLinks;  // A bit for each LinkKind that may reach the endpoint.
  NetAddress target;
  NetAddress worker;  // The worker that takes the endpoint's one-sided requests, or zero.
  Secret secret{};    // Zero on a named service.

  // The address of a named service, which is computable by anyone who knows the node and the service.
  static Address named(const NetAddress& service) noexcept;
  // Empty if the bytes are no address.
  static std::optional<Address> parse(Bytes bytes) noexcept;
  static std::optional<Address> from_string(std::string_view text) noexcept;

  [[nodiscard]] bool valid() const noexcept;
  [[nodiscard]] bool is_named() const noexcept { return secret == Secret{}; }
  [[nodiscard]] bool offers(LinkKind kind) const noexcept { return (links & bit(kind)) != 0; }
  // "rdmo://" and the bytes in hexadecimal. It holds the secret, so logs have a ShownAddress instead.
  [[nodiscard]] std::string to_string() const;

  static uint8_t bit(LinkKind kind) noexcept {
    return static_cast<uint8_t>(1U << static_cast<unsigned>(kind));
  }

  // Addresses are equal if they name the same endpoint, whatever their links and worker.
  bool operator==(const Address& other) const noexcept {
    return target == other.target && secret == other.secret;
  }
};
static_assert(Plain<Address> && sizeof(Address) == 56);

// What people are shown of an address. It holds no secret.
struct ShownAddress {
  NetAddress where;
  uint32_t fingerprint = 0;  // It tells apart endpoints that have no port. Zero for the others.

  // "192.0.2.1:7", or without a port "192.0.2.1#0a1b2c3d".
  [[nodiscard]] std::string to_string() const { return with_fingerprint(where.to_string()); }
  // `text` is that of `where`.
  [[nodiscard]] std::string with_fingerprint(std::string text) const {
    if (fingerprint == 0) return text;
    text.resize(text.rfind(':'));
    text += '#';
    for (int shift = 28; shift >= 0; shift -= 4) text += "0123456789abcdef"[fingerprint >> shift & 0xf];
    return text;
  }

  bool operator==(const ShownAddress&) const = default;
};

struct AddressHash {
  size_t operator()(const Address& address) const noexcept;
};

}  // namespace rdmo
