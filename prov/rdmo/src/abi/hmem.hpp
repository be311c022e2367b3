// SPDX-License-Identifier: BSD-2-Clause
// FI_HMEM: when it is offered, a domain's back end, and the calls that configure it.
#pragma once

#include <rdma/fi_endpoint.h>

#include "device/override.hpp"
#include "os/settings.hpp"

namespace rdmo {

[[nodiscard]] bool asks_for_hmem(const fi_info& info) noexcept;
// Null, or why nothing could give `info` its FI_HMEM.
[[nodiscard]] const char* unmet_for_hmem(const fi_info& info) noexcept;

class Hmem {
 public:
  // Empty unless `info` asks. Throws an Error with `error` and the reason if no back end can work.
  Hmem(const fi_info& info, uint32_t api_version, const Settings& settings, int error);

  [[nodiscard]] const std::shared_ptr<device::Backend>& backend() const noexcept { return backend_; }
  // For fi_set_ops. Throws an Error.
  void override_copies(const fi_hmem_override_ops* functions) const;

  // fi_setopt, for the options that `is_option` knows. `p2p_mode` is the endpoint's.
  [[nodiscard]] bool is_option(int name) const noexcept;
  [[nodiscard]] int set_option(int name, const void* value, size_t length, int& p2p_mode) const noexcept;
  // Asked for each file that the program gives. After a yes, no endpoint can disable peer-to-peer access.
  [[nodiscard]] bool may_use_dmabuf() const noexcept { return settle(P2p::kUsed); }

 private:
  enum class P2p : uint8_t { kOpen, kUsed, kDisabled };

  // The first choice holds for the domain. False if that was the other.
  [[nodiscard]] bool settle(P2p choice) const noexcept {
    P2p first = P2p::kOpen;
    return p2p_.compare_exchange_strong(first, choice) || first == choice;
  }
  [[nodiscard]] bool calls_cuda() const noexcept {
    return has_cuda_ && !(override_ && override_->has_functions());
  }

  std::shared_ptr<device::Backend> backend_;
  std::shared_ptr<device::OverrideBackend> override_;
  bool has_cuda_ = false;
  mutable std::atomic<P2p> p2p_ = P2p::kOpen;
};

}  // namespace rdmo
