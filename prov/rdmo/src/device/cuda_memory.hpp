// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include "device/backend.hpp"
#include "device/cuda_driver.hpp"

namespace rdmo::device::cuda {

// All Memory of the CUDA back end is this.
class GpuMemory : public Memory {
 public:
  // In which it is copied.
  [[nodiscard]] Context context() const noexcept { return context_; }
  // A neighbour's memory has an address only in the context that opened it.
  [[nodiscard]] virtual bool is_mapped() const noexcept { return false; }

 protected:
  GpuMemory(std::shared_ptr<Backend> backend, Context context, uint64_t address, size_t bytes) noexcept
      : Memory(std::move(backend), address, bytes), context_(context) {}

 private:
  Context context_;
};

}  // namespace rdmo::device::cuda
