// SPDX-License-Identifier: BSD-2-Clause
// libsodium, as rdmo calls it.
#pragma once

#include <sodium.h>

#include "base/bytes.hpp"
#include "os/cancellation.hpp"

namespace rdmo {

// Has to be called before any other function of libsodium. It is not done at load time, which every libfabric
// program would pay for.
inline void init_sodium() noexcept {
  // A failure leaves the portable code in place, and we take no random bytes from the library.
  [[maybe_unused]] static const int result = [] {
    const NoCancel no_cancel;
    return sodium_init();
  }();
}

inline const unsigned char* sodium_bytes(Bytes bytes) noexcept {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

// BLAKE2b, with an output of Digest's size.
template <Plain Digest>
Digest digest_of(Bytes message, Bytes key = {}) noexcept {
  init_sodium();
  Digest digest{};
  crypto_generichash(reinterpret_cast<unsigned char*>(&digest), sizeof digest, sodium_bytes(message),
                     message.size(), sodium_bytes(key), key.size());
  return digest;
}

}  // namespace rdmo
