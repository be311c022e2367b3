// Addresses as the application sees them: ours, or bare socket addresses under FI_SOCKADDR*.
#pragma once

#include <vector>

#include "wire/address.hpp"

namespace rdmo {

class AddressFormat {
 public:
  static bool exists(uint32_t format) noexcept;
  // Throws for a format that we do not have.
  explicit AddressFormat(uint32_t format);

  // The same, with FI_SOCKADDR narrowed to the family of `address`.
  [[nodiscard]] AddressFormat narrowed_to(const Address& address) const;

  [[nodiscard]] uint32_t code() const noexcept { return format_; }
  [[nodiscard]] bool is_socket() const noexcept;
  // AF_UNSPEC if both will do.
  [[nodiscard]] int family() const noexcept;

  // The size of the address at `bytes`.
  [[nodiscard]] size_t size_of(const void* bytes) const noexcept;
  [[nodiscard]] std::optional<Address> decode(const void* bytes, size_t length) const noexcept;
  [[nodiscard]] std::vector<std::byte> encode(const Address& address) const;
  [[nodiscard]] std::string text_of(const Address& address) const;

  // A named service, or the address whose text is in `node`. Throws.
  [[nodiscard]] Address resolve(const char* node, const char* service, bool numeric) const;

 private:
  [[nodiscard]] bool takes_both_families() const noexcept;

  uint32_t format_;
};

}  // namespace rdmo
