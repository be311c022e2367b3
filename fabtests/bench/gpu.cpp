// SPDX-License-Identifier: BSD-2-Clause
#include "gpu.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <stdexcept>

namespace bench::gpu {
namespace {

void* driver = nullptr;

// The arguments must have the widths that cuda.h gives them. A device address is as wide as a pointer.
template <typename... Arguments>
int try_driver(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
  if (function == nullptr) throw std::runtime_error(fmt::format("libcuda.so.1 lacks {}", name));
  return function(arguments...);
}

template <typename... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  const int result = try_driver(name, arguments...);
  if (result == 0) return;
  const char* error = nullptr;
  const bool is_named = try_driver("cuGetErrorName", result, &error) == 0 && error != nullptr;
  throw std::runtime_error(fmt::format("{}: {}", name, is_named ? error : std::to_string(result)));
}

// A call that writes to a device may return early, and a provider's streams do not wait for the default one.
void await_default_stream() { call_driver("cuStreamSynchronize", static_cast<void*>(nullptr)); }

}  // namespace

void open(int ordinal) {
  driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr)
    throw std::runtime_error(fmt::format("the CUDA driver does not load: {}", dlerror()));
  int device = 0;
  void* context = nullptr;
  call_driver("cuInit", 0U);
  call_driver("cuDeviceGet", &device, ordinal);
  call_driver("cuDevicePrimaryCtxRetain", &context, device);
  call_driver("cuCtxSetCurrent", context);
}

std::byte* allocate(size_t bytes) {
  std::byte* memory = nullptr;
  call_driver("cuMemAlloc_v2", &memory, bytes);
  call_driver("cuMemsetD8_v2", memory, static_cast<unsigned char>(0), bytes);
  await_default_stream();
  return memory;
}

void upload(std::byte* device, const std::byte* host, size_t bytes) {
  call_driver("cuMemcpyHtoD_v2", device, host, bytes);
  await_default_stream();
}

void download(std::byte* host, const std::byte* device, size_t bytes) {
  call_driver("cuMemcpyDtoH_v2", host, device, bytes);
}

}  // namespace bench::gpu
