// SPDX-License-Identifier: BSD-2-Clause
// The driver's calls on itself, on devices and on contexts.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <string>

#include "process.hpp"

namespace rdmo::test::cuda {
namespace {

int driver_version() { return lacks("batch") ? 12020 : lacks("batch-v2") ? 12080 : 13000; }

const char* name_of(int result) {
  static constexpr std::pair<Result, const char*> kNames[] = {
      {kSuccess, "CUDA_SUCCESS"},
      {kInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {kNotInitialized, "CUDA_ERROR_NOT_INITIALIZED"},
      {kNoDevice, "CUDA_ERROR_NO_DEVICE"},
      {kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
      {kInvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
      {kMapFailed, "CUDA_ERROR_MAP_FAILED"},
      {kAlreadyMapped, "CUDA_ERROR_ALREADY_MAPPED"},
      {kPeerAccessUnsupported, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED"},
      {kOperatingSystem, "CUDA_ERROR_OPERATING_SYSTEM"},
      {kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
      {kNotFound, "CUDA_ERROR_NOT_FOUND"},
      {kNotReady, "CUDA_ERROR_NOT_READY"},
      {kIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS"},
      {kContextIsDestroyed, "CUDA_ERROR_CONTEXT_IS_DESTROYED"},
      {kAlreadyRegistered, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED"},
      {kNotRegistered, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED"},
      {kNotSupported, "CUDA_ERROR_NOT_SUPPORTED"},
      {kUnknown, "CUDA_ERROR_UNKNOWN"}};
  for (const auto& [known, name] : kNames) {
    if (known == result) return name;
  }
  return nullptr;
}

int device_attribute(int attribute) {
  switch (attribute) {
    case 41:   // Unified addressing.
    case 83:   // Managed memory.
    case 89:   // Concurrent access to it.
    case 116:  // GPUDirect RDMA.
      return 1;
    case 124:
      return lacks("dmabuf") ? 0 : 1;
    case 125:  // IPC events, by which programs judge IPC as a whole.
      return lacks("ipc") ? 0 : 1;
    default:
      require(attribute > 0 && attribute < 150);
      return 0;
  }
}

void* own_symbol(const std::string& name) {
  void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* symbol = dlsym(self, name.c_str());
  dlclose(self);
  return symbol;
}

void* versioned_symbol(const std::string& name, int version) {
  if (name == "cuMemcpyBatchAsync" && version < 13000) return version < 12080 ? nullptr : own_symbol(name);
  void* second = own_symbol(name + "_v2");
  return second != nullptr ? second : own_symbol(name);
}

void check_context(const Process& self, Handle context) {
  require(context >= 1 && context <= static_cast<Handle>(self.devices.count()), kInvalidContext);
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Result cuInit(unsigned flags) {
  return enter(Needs::kNothing, [&](Process& self) {
    require(flags == 0);
    require(!lacks("driver"), kStubLibrary);
    self.devices.initialize();
  });
}

Result cuDriverGetVersion(int* version) {
  *version = driver_version();
  return kSuccess;
}

Result cuGetErrorName(int result, const char** name) {
  *name = name_of(result);
  return *name != nullptr ? kSuccess : kInvalidValue;
}

Result cuGetErrorString(int result, const char** text) { return cuGetErrorName(result, text); }

Result cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t /*flags*/, int* status) {
  if (version > driver_version()) return kInvalidValue;
  *function = versioned_symbol(name, version);
  if (status != nullptr) *status = *function != nullptr ? 0 : 1;
  return kSuccess;
}

Result cuDeviceGetCount(int* count) {
  return enter(Needs::kInit, [&](Process& self) { *count = self.devices.count(); });
}

Result cuDeviceGet(int* device, int ordinal) {
  return enter(Needs::kInit,
               [&](Process& self) { *device = self.devices.ordinal_of(self.devices.physical(ordinal)); });
}

Result cuDeviceGetName(char* name, int bytes, int device) {
  return enter(Needs::kInit, [&](Process& self) {
    std::snprintf(name, bytes, "Stand-in %d", self.devices.physical(device));
  });
}

Result cuDeviceGetUuid_v2(char* uuid, int device) {
  return enter(Needs::kInit,
               [&](Process& self) { std::memset(uuid, 0xa0 + self.devices.physical(device), 16); });
}

Result cuDeviceGetUuid(char* uuid, int device) { return cuDeviceGetUuid_v2(uuid, device); }

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  return enter(Needs::kInit, [&](Process& self) {
    static_cast<void>(self.devices.physical(device));
    *value = device_attribute(attribute);
  });
}

Result cuDeviceCanAccessPeer(int* can, int device, int peer) {
  return enter(Needs::kInit, [&](Process& self) {
    *can = self.devices.physical(device) != self.devices.physical(peer) && !lacks("peer-access") ? 1 : 0;
  });
}

Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return enter(Needs::kInit, [&](Process& self) { *context = self.devices.retain(device); });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  return enter(Needs::kInit, [&](Process& self) {
    if (!self.devices.release(device)) return;
    self.memory.free_context(device);
    self.streams.destroy_context(device);
  });
}

Result cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  return enter(Needs::kInit, [&](Process& self) {
    *flags = 0;
    *is_active = self.devices.is_active(device) ? 1 : 0;
  });
}

Result cuCtxPushCurrent_v2(Handle context) {
  return enter(Needs::kInit, [&](Process& self) {
    check_context(self, context);
    Devices::stack().push_back(context);
  });
}

Result cuCtxPopCurrent_v2(Handle* context) {
  return enter(Needs::kInit, [&](Process&) {
    require(!Devices::stack().empty(), kInvalidContext);
    if (context != nullptr) *context = Devices::stack().back();
    Devices::stack().pop_back();
  });
}

Result cuCtxSetCurrent(Handle context) {
  return enter(Needs::kInit, [&](Process& self) {
    if (context != 0) check_context(self, context);
    if (!Devices::stack().empty()) Devices::stack().pop_back();
    if (context != 0) Devices::stack().push_back(context);
  });
}

Result cuCtxGetCurrent(Handle* context) {
  return enter(Needs::kInit,
               [&](Process&) { *context = Devices::stack().empty() ? 0 : Devices::stack().back(); });
}

Result cuCtxGetDevice(int* device) {
  return enter(Needs::kContext, [&](Process& self) { *device = self.devices.current(); });
}

Result cuCtxSynchronize() {
  return enter(Needs::kContext, [&](Process& self) {
    block_until([&] { return self.streams.drain(self.devices.current()); });
  });
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

}  // namespace rdmo::test::cuda
