// What is derived from secrets, with libsodium.
#pragma once

#include <string>

#include "wire/address.hpp"

namespace rdmo {

// The secret that admits an endpoint's peers to its worker, which so never learns the endpoint's own secret.
Secret worker_secret_for(const Secret& secret) noexcept;

// Names an endpoint to a worker, and in that worker's notices. It has a digest in place of the secret, so it
// opens nothing. A named service is its own alias.
Address alias_of(const Address& address) noexcept;

// An address and its alias are shown alike, so that an endpoint has one name in its peers and in their
// workers.
ShownAddress shown_address(const Address& address) noexcept;
ShownAddress shown_alias(const Address& alias) noexcept;

inline constexpr size_t kMaxAuthKeyBytes = 4096;

// The digest of an auth key, or zeros for none.
struct AuthKey {
  static AuthKey of(Bytes key) noexcept;
  // The key in a file: its content, less a byte order mark, and white space at the end. Throws an Error that
  // names `setting`.
  static AuthKey read(const std::string& path, const char* setting, size_t shortest_bytes = 1);

  [[nodiscard]] bool present() const noexcept { return digest != Key{}; }
  // The key of the worker's proxy that has this secret. It opens nothing else.
  [[nodiscard]] AuthKey for_worker(const Secret& secret) const noexcept;
  // A number that tells auth keys apart without giving them away. 0 for no key.
  [[nodiscard]] uint64_t realm() const noexcept;

  Key digest{};
};

// Where a worker listens: "unix:NAME" or "HOST:PORT".
struct WorkerAddress {
  // Throws an Error that says what is accepted. `setting` names where the text came from.
  static WorkerAddress parse(const std::string& text, const char* setting);

  // Returns the settings with the links that a target's connection to this worker takes, whatever carries the
  // initiators' data.
  [[nodiscard]] Settings control_settings(Settings settings) const;

  bool local = false;
  Address address;
};

// The secret that a worker and its targets share, which is the auth key of their handshake.
inline AuthKey read_worker_secret(const std::string& path, const char* setting) {
  constexpr size_t kShortestBytes = 16;
  return AuthKey::read(path, setting, kShortestBytes);
}

}  // namespace rdmo
