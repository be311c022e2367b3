// SPDX-License-Identifier: BSD-2-Clause
// The back end for any vendor: the program gives the functions that copy.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "device/backend.hpp"

namespace rdmo::device {

// A domain's. Until it has the functions, it leaves everything to `fallback`, which may be null.
class OverrideBackend final : public Backend, public std::enable_shared_from_this<OverrideBackend> {
 public:
  explicit OverrideBackend(std::shared_ptr<Backend> fallback) noexcept : fallback_(std::move(fallback)) {}

  // Throws an Error if one is missing, or device memory has been registered.
  void set_functions(const fi_hmem_override_ops* functions);
  [[nodiscard]] bool has_functions() const noexcept { return has_functions_; }

  std::shared_ptr<Memory> adopt(const fi_mr_attr& attributes, uint64_t flags) override;
  bool is_on_device(const void* pointer) noexcept override;
  std::unique_ptr<CopyQueue> open_queue(size_t staging_bytes) override;
  [[nodiscard]] bool can_map() const noexcept override { return falls_back() && fallback_->can_map(); }
  std::shared_ptr<const Memory> map(const DeviceHandle& handle) noexcept override;
  void unmap(uint64_t exporter, uint64_t allocation) noexcept override;
  void unmap_all(uint64_t exporter) noexcept override;

 private:
  class Registered;
  class Queue;
  using Ranges = std::multimap<uint64_t, size_t>;  // Lengths, by address.

  [[nodiscard]] bool falls_back() const noexcept { return fallback_ && !has_functions_; }

  const std::shared_ptr<Backend> fallback_;
  std::atomic<bool> has_functions_ = false;
  std::mutex mutex_;
  fi_hmem_override_ops functions_{};  // Constant once `has_adopted_`, so copies read it without the lock.
  bool has_adopted_ = false;
  Ranges ranges_;
  size_t longest_range_ = 0;
};

}  // namespace rdmo::device
