// SPDX-License-Identifier: BSD-2-Clause
#include "device/cuda_driver.hpp"

#include <dlfcn.h>
#include <rdma/fi_errno.h>

#include "os/error.hpp"

namespace rdmo::device::cuda {
namespace {

// The driver writes a value of the attribute's own width, which is at most a word.
template <size_t Count>
std::array<uint64_t, Count> attributes_of(const Driver& driver, uint64_t address,
                                          std::array<PointerAttribute, Count> names) noexcept {
  static_assert(std::endian::native == std::endian::little);
  std::array<uint64_t, Count> values{};
  std::array<void*, Count> places{};
  for (size_t i = 0; i < Count; ++i) places[i] = &values[i];
  if (driver.pointer_attributes(Count, names.data(), places.data(), address) != Result::kSuccess) return {};
  return values;
}

}  // namespace

Driver Driver::load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Error(FI_ENODEV, std::string("the CUDA driver does not load: ") + dlerror());
  // The header renames many calls to a later version, and the plain symbol keeps the old signature.
  const auto find = [&]<class Function>(Function*& function, const char* symbol) {
    function = reinterpret_cast<Function*>(dlsym(library, symbol));
    return function != nullptr;
  };
  const auto need = [&](auto& function, const char* symbol) {
    if (!find(function, symbol)) throw Error(FI_ENODEV, std::string("libcuda.so.1 lacks ") + symbol);
  };
  Driver driver{};
  Result (*init)(unsigned flags) = nullptr;
  need(init, "cuInit");
  need(driver.error_name, "cuGetErrorName");
  need(driver.device_count, "cuDeviceGetCount");
  need(driver.device_at, "cuDeviceGet");
  if (!find(driver.device_uuid, "cuDeviceGetUuid_v2")) need(driver.device_uuid, "cuDeviceGetUuid");
  need(driver.retain_primary_context, "cuDevicePrimaryCtxRetain");
  need(driver.push_context, "cuCtxPushCurrent_v2");
  need(driver.pop_context, "cuCtxPopCurrent_v2");
  need(driver.pointer_attributes, "cuPointerGetAttributes");
  need(driver.create_stream, "cuStreamCreate");
  need(driver.await_stream, "cuStreamSynchronize");
  need(driver.destroy_stream, "cuStreamDestroy_v2");
  need(driver.create_event, "cuEventCreate");
  need(driver.record_event, "cuEventRecord");
  need(driver.await_event, "cuEventSynchronize");
  need(driver.destroy_event, "cuEventDestroy_v2");
  need(driver.pin_host, "cuMemHostRegister_v2");
  need(driver.unpin_host, "cuMemHostUnregister");
  need(driver.copy, "cuMemcpyAsync");
  need(driver.export_ipc, "cuIpcGetMemHandle");
  need(driver.open_ipc, "cuIpcOpenMemHandle_v2");
  need(driver.close_ipc, "cuIpcCloseMemHandle");
  find(driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  find(driver.export_range, "cuMemGetHandleForAddressRange");
  find(driver.copy_strided, "cuMemcpy2DAsync_v2");
  find(driver.copy_batch, "cuMemcpyBatchAsync_v2");
  find(driver.copy_batch_12, "cuMemcpyBatchAsync");
  const Result started = init(0);
  // The stub cannot name its own error.
  if (started == Result::kStubLibrary)
    throw Error(FI_ENODEV, "the CUDA driver does not load: libcuda.so.1 is the toolkit's stub");
  driver.check("cuInit", started);
  return driver;
}

const char* Driver::name_of(Result result) const noexcept {
  const char* name = nullptr;
  return error_name(result, &name) == Result::kSuccess && name != nullptr ? name : "an unknown error";
}

void Driver::check(const char* call, Result result) const {
  if (result != Result::kSuccess)
    throw Error(FI_ENODEV, std::string(call) + " failed with " + name_of(result));
}

PointerFacts Driver::facts_of(uint64_t address) const noexcept {
  using enum PointerAttribute;
  const auto [type, managed, ipc, ordinal, id, start, bytes] =
      attributes_of(*this, address,
                    std::array{kMemoryType, kIsManaged, kHasIpcHandle, kDeviceOrdinal, kBufferId, kRangeStart,
                               kRangeBytes});
  return {static_cast<MemoryType>(type), managed != 0, ipc != 0, static_cast<int>(ordinal), id, start, bytes};
}

bool Driver::is_out_of_cpu_reach(uint64_t address) const noexcept {
  const auto [type, managed] =
      attributes_of(*this, address, std::array{PointerAttribute::kMemoryType, PointerAttribute::kIsManaged});
  return static_cast<MemoryType>(type) == MemoryType::kDevice && managed == 0;
}

InContext::InContext(const Driver& driver, Context context) noexcept
    : driver_(driver),
      entered_(driver.push_context(context) == Result::kSuccess),
      changed_capture_mode_(driver.exchange_capture_mode != nullptr &&
                            driver.exchange_capture_mode(&capture_mode_) == Result::kSuccess) {}

InContext::~InContext() {
  if (changed_capture_mode_) driver_.exchange_capture_mode(&capture_mode_);
  Context popped = nullptr;
  if (entered_) driver_.pop_context(&popped);
}

}  // namespace rdmo::device::cuda
