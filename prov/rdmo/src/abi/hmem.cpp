// SPDX-License-Identifier: BSD-2-Clause
#include "abi/hmem.hpp"

#include "abi/boundary.hpp"
#include "device/cuda.hpp"

namespace rdmo {
namespace {

// FI_OPT_CUDA_API_PERMITTED, which libfabric 1.17's header lacks.
constexpr int kCudaApiPermitted = 10;

uint64_t all_caps_of(const fi_info& info) noexcept {
  return info.caps | (info.tx_attr != nullptr ? info.tx_attr->caps : 0) |
         (info.rx_attr != nullptr ? info.rx_attr->caps : 0);
}

// Before API 1.18 a program cannot forbid CUDA calls, and NCCL's plugin, at 1.6, takes FI_HMEM as a promise
// of none. An older library has no 1.18 to ask for, so there its own version will do.
std::shared_ptr<device::Backend> cuda_for(uint32_t api_version) {
  const uint32_t least = std::min<uint32_t>(FI_VERSION(1, 18), fi_version());
  if (api_version < least)
    throw Error(FI_ENODEV,
                "the program must ask for API version 1." + std::to_string(FI_MINOR(least)) + " or later");
  return device::open_cuda();
}

}  // namespace

bool asks_for_hmem(const fi_info& info) noexcept { return (all_caps_of(info) & FI_HMEM) != 0; }

const char* unmet_for_hmem(const fi_info& info) noexcept {
  if (!asks_for_hmem(info)) return nullptr;
  if (info.domain_attr != nullptr && (info.domain_attr->mr_mode & FI_MR_HMEM) == 0)
    return "FI_HMEM without FI_MR_HMEM in domain_attr->mr_mode";
  return nullptr;
}

Hmem::Hmem(const fi_info& info, uint32_t api_version, const Settings& settings, int error) {
  if (!asks_for_hmem(info)) return;
  if (!settings.hmem.cuda && !settings.hmem.override_ops)
    throw Error(error, "FI_HMEM needs FI_RDMO_HMEM to name cuda or override");
  try {
    if (settings.hmem.cuda) backend_ = cuda_for(api_version);
  } catch (const Error& obstacle) {
    const std::string reason = std::string("FI_RDMO_HMEM names cuda, but ") + obstacle.what();
    if (!settings.hmem.override_ops) throw Error(error, reason);
    log_warn("%s", reason.c_str());
  }
  has_cuda_ = backend_ != nullptr;
  if (settings.hmem.override_ops) backend_ = override_ = std::make_shared<device::OverrideBackend>(backend_);
}

void Hmem::override_copies(const fi_hmem_override_ops* functions) const {
  if (!override_)
    throw Error(FI_ENOSYS,
                "hmem_override_ops needs a domain with FI_HMEM, and FI_RDMO_HMEM to name override");
  override_->set_functions(functions);
}

bool Hmem::is_option(int name) const noexcept {
  return backend_ && (name == kCudaApiPermitted || name == FI_OPT_FI_HMEM_P2P);
}

int Hmem::set_option(int name, const void* value, size_t length, int& p2p_mode) const noexcept {
  if (value == nullptr || length != (name == kCudaApiPermitted ? sizeof(bool) : sizeof(int)))
    return -FI_EINVAL;
  if (name == kCudaApiPermitted) return load<uint8_t>(value) == 0 && calls_cuda() ? -FI_EOPNOTSUPP : 0;
  const int mode = load<int>(value);
  if (mode < FI_HMEM_P2P_ENABLED || mode > FI_HMEM_P2P_DISABLED) return -FI_EINVAL;
  // Small transfers are always staged, and a region's handle serves every endpoint of its domain.
  if (mode == FI_HMEM_P2P_REQUIRED ||
      (mode == FI_HMEM_P2P_DISABLED && (calls_cuda() || !settle(P2p::kDisabled))))
    return -FI_EOPNOTSUPP;
  p2p_mode = mode;
  return 0;
}

}  // namespace rdmo
