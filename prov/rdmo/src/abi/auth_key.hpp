// SPDX-License-Identifier: BSD-2-Clause
// The auth_key and auth_key_size of a domain's, an endpoint's or a region's attributes.
#pragma once

#include <rdma/fi_errno.h>

#include "os/error.hpp"
#include "wire/keys.hpp"

namespace rdmo {

// `otherwise` if they have none. Throws.
AuthKey auth_key_in(const auto* attributes, const AuthKey& otherwise) {
  if (attributes == nullptr || attributes->auth_key_size == 0) return otherwise;
  if (attributes->auth_key == nullptr || attributes->auth_key_size > kMaxAuthKeyBytes) {
    throw Error(FI_EINVAL, "auth_key is null, or auth_key_size is above 4096");
  }
  return AuthKey::of(std::as_bytes(std::span(attributes->auth_key, attributes->auth_key_size)));
}

}  // namespace rdmo
