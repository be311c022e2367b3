// SPDX-License-Identifier: BSD-2-Clause
// Tells whether a named service is still the process that took our earlier requests. If not, a commit cannot
// vouch for those. We may know the service by its handshake, by its worker's secret, or by both.
#pragma once

#include <optional>
#include <utility>

#include "wire/address.hpp"

namespace rdmo {

class RestartWatch {
 public:
  void on_handshake(uint64_t incarnation) noexcept {
    if (incarnation_ && incarnation_ != incarnation) {
      has_restarted_ = true;
      secret_.reset();
    }
    is_in_doubt_ = is_in_doubt_ || (!incarnation_ && secret_);
    incarnation_ = incarnation;
  }

  // The service itself has named its worker, or else a referral has.
  void on_worker(const Secret& secret, bool by_service) noexcept {
    if (secret_ ? secret_ != secret : incarnation_ && !by_service) {
      has_restarted_ = true;
      if (!by_service) incarnation_.reset();
    }
    is_in_doubt_ = is_in_doubt_ && !by_service;
    secret_ = secret;
  }

  // May it have restarted since the last call?
  [[nodiscard]] bool take() noexcept {
    const bool was_in_doubt = std::exchange(is_in_doubt_, false);
    if (was_in_doubt) secret_.reset();
    return std::exchange(has_restarted_, false) || was_in_doubt;
  }

 private:
  std::optional<uint64_t> incarnation_;
  std::optional<Secret> secret_;
  bool has_restarted_ = false;
  bool is_in_doubt_ = false;  // Nothing has tied the handshake to the secret yet.
};

}  // namespace rdmo
