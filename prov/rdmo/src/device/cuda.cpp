// SPDX-License-Identifier: BSD-2-Clause
#include "device/cuda.hpp"

#include <rdma/fi_errno.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "device/cuda_queue.hpp"
#include "device/mapping_cache.hpp"
#include "os/log.hpp"
#include "os/per_process.hpp"
#include "os/random.hpp"

namespace rdmo::device::cuda {
namespace {

// A KV cache has an allocation or two for each layer, and a host has up to eight neighbours with one each.
constexpr size_t kCachedMappings = 1024;

class OwnMemory final : public GpuMemory {
 public:
  OwnMemory(std::shared_ptr<Backend> backend, const Driver& driver, Context context, uint64_t address,
            size_t bytes, std::shared_ptr<const DeviceHandle> handle) noexcept
      : GpuMemory(std::move(backend), context, address, bytes), driver_(driver), handle_(std::move(handle)) {}

  [[nodiscard]] const DeviceHandle* handle() const noexcept override { return handle_.get(); }

 private:
  // The driver exports whole pages of the host's size.
  [[nodiscard]] Dmabuf export_dmabuf() const override {
    if (driver_.export_range == nullptr) return {};
    const auto page_bytes = static_cast<size_t>(getpagesize());
    const uint64_t offset = address() % page_bytes;
    const InContext inside(driver_, context());
    int file = -1;
    if (!inside || driver_.export_range(&file, address() - offset, round_up(offset + bytes(), page_bytes),
                                        kAsDmabuf, 0) != Result::kSuccess)
      return {};
    return {Fd::adopt([file] { return file; }), offset};
  }

  const Driver& driver_;
  const std::shared_ptr<const DeviceHandle> handle_;
};

class MappedMemory final : public GpuMemory {
 public:
  MappedMemory(std::shared_ptr<Backend> backend, const Driver& driver, Context context, uint64_t address,
               size_t bytes) noexcept
      : GpuMemory(std::move(backend), context, address, bytes), driver_(driver) {}
  ~MappedMemory() override {
    const InContext inside(driver_, context());
    driver_.close_ipc(address());
  }

  [[nodiscard]] bool is_mapped() const noexcept override { return true; }

 private:
  const Driver& driver_;
};

class CudaBackend final : public Backend, public std::enable_shared_from_this<CudaBackend> {
 public:
  CudaBackend() {
    int count = 0;
    driver_.check("cuDeviceGetCount", driver_.device_count(&count));
    if (count <= 0) throw Error(FI_ENODEV, "the CUDA driver shows no device");
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      Gpu& gpu = gpus_.emplace_back();
      driver_.check("cuDeviceGet", driver_.device_at(&gpu.device, ordinal));
      driver_.check("cuDeviceGetUuid", driver_.device_uuid(&gpu.uuid, gpu.device));
    }
  }

  // The address says which device it is on, so the caller's number for that is not needed.
  std::shared_ptr<Memory> adopt(const fi_mr_attr& attributes, uint64_t /*flags*/) override {
    if (load<int>(&attributes.iface) != FI_HMEM_CUDA)
      throw Error(FI_ENOSYS, "the only kind of device memory that is offered is FI_HMEM_CUDA");
    const uint64_t address = address_of(attributes.mr_iov->iov_base);
    const size_t bytes = attributes.mr_iov->iov_len;
    if (bytes == 0) return nullptr;
    const PointerFacts facts = driver_.facts_of(address);
    if (facts.type == MemoryType::kUnknown || !is_all_alike(facts, address, bytes))
      throw Error(FI_EINVAL, "memory that is registered as FI_HMEM_CUDA is not all in one CUDA allocation");
    if (facts.type == MemoryType::kHost && !facts.is_managed) return nullptr;
    const std::lock_guard locked(mutex_);
    Gpu& gpu =
        gpus_[static_cast<size_t>(facts.ordinal) < gpus_.size() ? static_cast<size_t>(facts.ordinal) : 0];
    retain(gpu);
    if (home_ == nullptr) home_ = &gpu;
    return std::make_shared<OwnMemory>(shared_from_this(), driver_, gpu.context, address, bytes,
                                       handle_for(facts, gpu));
  }

  bool is_on_device(const void* pointer) noexcept override {
    return driver_.is_out_of_cpu_reach(address_of(pointer));
  }

  std::unique_ptr<CopyQueue> open_queue(size_t staging_bytes) override {
    return open_stream_queue(shared_from_this(), driver_, staging_bytes);
  }

  [[nodiscard]] bool can_map() const noexcept override { return true; }

  std::shared_ptr<const Memory> map(const DeviceHandle& handle) noexcept override {
    if (handle.exporter == 0 || handle.bytes == 0) return nullptr;
    try {
      return handle.exporter == exporter_ ? find_own(handle) : mappings_.get(handle);
    } catch (const std::exception& error) {
      log_info("a neighbour's device memory is not mapped: %s", error.what());
      return nullptr;
    }
  }

  void unmap(uint64_t exporter, uint64_t allocation) noexcept override {
    mappings_.drop(exporter, allocation);
  }
  void unmap_all(uint64_t exporter) noexcept override { mappings_.drop_all(exporter); }

 private:
  struct Gpu {
    int device = 0;
    Uuid uuid{};
    Context context = nullptr;  // The primary one, once it is needed. It is never released.
  };

  // Memory that was mapped piece by piece may be reported as several allocations, and has no IPC handle.
  [[nodiscard]] bool is_all_alike(const PointerFacts& first, uint64_t address, size_t bytes) const noexcept {
    if (first.covers(address, bytes)) return true;
    if (first.has_ipc_handle || first.is_managed) return false;
    const PointerFacts last = driver_.facts_of(address + bytes - 1);
    return last.type == first.type && last.ordinal == first.ordinal && !last.has_ipc_handle;
  }

  void retain(Gpu& gpu) const {
    if (gpu.context != nullptr) return;
    const NoCancel no_cancel;
    Context context = nullptr;
    driver_.check("cuDevicePrimaryCtxRetain", driver_.retain_primary_context(&context, gpu.device));
    gpu.context = context;
  }

  // The regions of one allocation share a handle. Null if it has none.
  std::shared_ptr<const DeviceHandle> handle_for(const PointerFacts& facts, const Gpu& gpu) {
    if (!facts.has_ipc_handle || facts.is_managed) return nullptr;
    if (exports_.size() >= sweep_exports_at_) {
      std::erase_if(exports_, [](const auto& entry) { return entry.second.expired(); });
      sweep_exports_at_ = 2 * exports_.size() + 1;
    }
    std::weak_ptr<const DeviceHandle>& known = exports_[facts.buffer_id];
    if (auto handle = known.lock()) return handle;
    DeviceHandle made{exporter_, facts.buffer_id, facts.start, facts.bytes, gpu.uuid};
    const InContext inside(driver_, gpu.context);
    if (!inside || driver_.export_ipc(&made.opaque, facts.start) != Result::kSuccess) return nullptr;
    auto handle = std::make_shared<const DeviceHandle>(made);
    known = handle;
    return handle;
  }

  // A process cannot open its own handle, and need not. Only one that a region still has is believed.
  std::shared_ptr<const Memory> find_own(const DeviceHandle& handle) {
    const std::lock_guard locked(mutex_);
    const auto found = exports_.find(handle.allocation);
    std::shared_ptr<const DeviceHandle> known = found != exports_.end() ? found->second.lock() : nullptr;
    if (!known || *known != handle) return nullptr;
    Context context = std::ranges::find(gpus_, handle.device, &Gpu::uuid)->context;
    return std::make_shared<OwnMemory>(shared_from_this(), driver_, context, handle.address, handle.bytes,
                                       nullptr);
  }

  // A context takes much of a device's memory. So a process that has a device of its own reaches the others
  // from there, and only one that has none, such as a worker, opens the exporter's.
  Context context_to_map(const Uuid& device) {
    const std::lock_guard locked(mutex_);
    const auto gpu = std::ranges::find(gpus_, device, &Gpu::uuid);
    if (gpu != gpus_.end() && gpu->context != nullptr) return gpu->context;
    if (home_ != nullptr) return home_->context;
    if (gpu == gpus_.end()) throw Error(FI_ENODEV, "this process does not see its device");
    retain(*gpu);
    return gpu->context;
  }

  std::shared_ptr<const Memory> open_mapping(const DeviceHandle& handle) {
    Context context = context_to_map(handle.device);
    const InContext inside(driver_, context);
    if (!inside) return nullptr;
    uint64_t address = 0;
    driver_.check("cuIpcOpenMemHandle", driver_.open_ipc(&address, handle.opaque, kLazyPeerAccess));
    try {
      if (!driver_.facts_of(address).covers(address, handle.bytes))
        throw Error(FI_EINVAL, "it is smaller than its handle says");
      return std::make_shared<MappedMemory>(shared_from_this(), driver_, context, address, handle.bytes);
    } catch (const std::exception&) {
      driver_.close_ipc(address);
      throw;
    }
  }

  const Driver driver_ = Driver::load();
  const uint64_t exporter_ = random_value<uint64_t>() | 1;
  // Its lock is taken before ours.
  MappingCache mappings_{kCachedMappings,
                         [this](const DeviceHandle& handle) { return open_mapping(handle); }};
  std::mutex mutex_;
  std::vector<Gpu> gpus_;
  const Gpu* home_ = nullptr;  // The first on which the program has registered memory.
  std::map<uint64_t, std::weak_ptr<const DeviceHandle>> exports_;  // By allocation.
  size_t sweep_exports_at_ = 1;
};

struct ProcessBackend {
  std::mutex mutex;
  std::shared_ptr<Backend> backend;
};

}  // namespace
}  // namespace rdmo::device::cuda

namespace rdmo::device {

// A forked child starts afresh, with no context or mapping of its parent's. If the parent had started the
// driver, the driver then refuses.
std::shared_ptr<Backend> open_cuda() {
  auto& process = per_process<cuda::ProcessBackend>();
  const NoCancel no_cancel;
  const std::lock_guard locked(process.mutex);
  if (!process.backend) process.backend = std::make_shared<cuda::CudaBackend>();
  return process.backend;
}

}  // namespace rdmo::device
