#pragma once

#include <sys/random.h>

#include <cerrno>

#include "base/bytes.hpp"
#include "os/cancellation.hpp"
#include "os/error.hpp"

namespace rdmo {

// A value that nobody can guess.
template <Plain T>
T random_value() {
  static_assert(sizeof(T) <= 256, "up to this size getrandom returns all or nothing");
  const NoCancel no_cancel;
  T value{};
  while (getrandom(&value, sizeof value, 0) < 0) {
    if (errno != EINTR) throw_errno("getrandom");
  }
  return value;
}

}  // namespace rdmo
