// SPDX-License-Identifier: BSD-2-Clause
// The driver's calls that allocate, describe and share memory, and the tests' own.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "process.hpp"

namespace rdmo::test::cuda {
namespace {

template <class Value>
void put(void* where, Value value) {
  std::memcpy(where, &value, sizeof value);
}

Result allocate(Allocation::Kind kind, void* address, size_t bytes, void* contents = nullptr) {
  return enter(Needs::kContext, [&](Process& self) {
    put(address, self.memory.allocate(kind, self.devices.current(), bytes, contents).address);
  });
}

Allocation& allocation_at(Process& self, Address address, std::initializer_list<Allocation::Kind> kinds,
                          Result otherwise = kInvalidValue) {
  Allocation* found = self.memory.find(address);
  require(found != nullptr && found->address == address && std::ranges::count(kinds, found->kind) != 0,
          otherwise);
  return *found;
}

// Freeing waits for the device, and so for a kernel.
Result free_when_idle(Address address, std::initializer_list<Allocation::Kind> kinds) {
  return enter(Needs::kContext, [&](Process& self) {
    const int ordinal = allocation_at(self, address, kinds).ordinal;
    block_until([&] { return self.streams.drain(ordinal); });
    self.memory.free(allocation_at(self, address, kinds));
  });
}

// An unknown address has the attributes of an empty allocation. The sizes are those that the driver writes.
void describe(const Allocation* found, Address address, int attribute, void* value) {
  const Allocation& memory =
      found != nullptr ? *found : Allocation{.kind = Allocation::Kind::kPooled, .ordinal = -2};
  const bool is_managed = memory.kind == Allocation::Kind::kManaged;
  switch (attribute) {
    case kContext:
      return put<Handle>(value, memory.has_context() ? memory.ordinal + 1 : 0);
    case kMemoryType:
      return put<unsigned>(value, found == nullptr ? 0 : memory.is_on_host() ? 1 : 2);
    case kDevicePointer:
      return put<Address>(value, found != nullptr ? address : 0);
    case kHostPointer:
      return put<Address>(value, found == nullptr || memory.is_on_host() || is_managed ? address : 0);
    case kSyncMemops:
      return put<unsigned>(value, 0);
    case kBufferId:
      return put<uint64_t>(
          value, found != nullptr ? memory.id + (address - memory.address) / memory.segment_bytes : 0);
    case kIsManaged:
      return put<unsigned>(value, is_managed ? 1 : 0);
    case kDeviceOrdinal:
      return put<int>(value, memory.ordinal);
    case kIsIpcCapable:
      return put<unsigned>(value, memory.kind == Allocation::Kind::kDevice ? 1 : 0);
    case kRangeStart:
      return put<Address>(value, memory.address);
    case kRangeSize:
      return put<size_t>(value, memory.bytes);
    case kIsMapped:
      return put<unsigned>(value, found != nullptr ? 1 : 0);
    default:
      refuse(kInvalidValue);
  }
}

uint64_t alias(void* contents, size_t bytes) {
  Address address = 0;
  allocate(Allocation::Kind::kDevice, &address, bytes, contents);
  return address;
}

uint64_t map_segments(size_t count, size_t segment_bytes) {
  Address address = 0;
  enter(Needs::kContext, [&](Process& self) {
    Allocation& made =
        self.memory.allocate(Allocation::Kind::kSegmented, self.devices.current(), count * segment_bytes);
    made.segment_bytes = segment_bytes;
    address = made.address;
  });
  return address;
}

void launch_waiting_kernel(uint64_t address) {
  const Result result = enter(Needs::kContext, [&](Process& self) {
    self.streams.launch_waiting_kernel(self.devices.current(), address);
  });
  if (result != kSuccess) report_misuse("the kernel could not be launched");
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

[[gnu::visibility("default")]] Control cuda_stand_in{board, use_board,    forget_parent,
                                                     alias, map_segments, launch_waiting_kernel};

Result cuMemAlloc_v2(Address* address, size_t bytes) {
  return allocate(Allocation::Kind::kDevice, address, bytes);
}

Result cuMemAllocAsync(Address* address, size_t bytes, Handle /*stream*/) {
  return allocate(Allocation::Kind::kPooled, address, bytes);
}

Result cuMemAllocManaged(Address* address, size_t bytes, unsigned flags) {
  return flags == 1 || flags == 2 ? allocate(Allocation::Kind::kManaged, address, bytes) : kInvalidValue;
}

Result cuMemFree_v2(Address address) {
  using enum Allocation::Kind;
  return address == 0 ? kSuccess : free_when_idle(address, {kDevice, kPooled, kSegmented, kManaged});
}

Result cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return flags < 8 ? allocate(Allocation::Kind::kPinned, pointer, bytes) : kInvalidValue;
}

Result cuMemAllocHost_v2(void** pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

Result cuMemFreeHost(void* pointer) {
  return free_when_idle(reinterpret_cast<Address>(pointer), {Allocation::Kind::kPinned});
}

Result cuMemHostRegister_v2(void* pointer, size_t bytes, unsigned flags) {
  return enter(Needs::kContext, [&](Process& self) {
    const auto address = reinterpret_cast<Address>(pointer);
    require(pointer != nullptr && flags < 16);
    block_until([&] { return self.streams.drain(self.devices.current()); });  // Pinning waits for a kernel.
    require(self.memory.find(address) == nullptr && self.memory.find(address + bytes - 1) == nullptr,
            kAlreadyRegistered);
    self.memory.allocate(Allocation::Kind::kRegistered, self.devices.current(), bytes, pointer);
  });
}

Result cuMemHostUnregister(void* pointer) {
  return enter(Needs::kContext, [&](Process& self) {
    self.memory.free(allocation_at(self, reinterpret_cast<Address>(pointer), {Allocation::Kind::kRegistered},
                                   kNotRegistered));
  });
}

Result cuPointerGetAttributes(unsigned count, const int* attributes, void** values, Address address) {
  return enter(Needs::kInit, [&](Process& self) {
    for (unsigned i = 0; i < count; ++i)
      describe(self.memory.find(address), address, attributes[i], values[i]);
  });
}

Result cuPointerGetAttribute(void* value, int attribute, Address address) {
  return enter(Needs::kInit, [&](Process& self) {
    require(self.memory.find(address) != nullptr);
    describe(self.memory.find(address), address, attribute, value);
  });
}

Result cuPointerSetAttribute(const void* /*value*/, int attribute, Address address) {
  return enter(Needs::kInit, [&](Process& self) {
    require(attribute == kSyncMemops && self.memory.find(address) != nullptr);
    require(self.memory.find(address)->kind != Allocation::Kind::kSegmented, kNotSupported);
  });
}

Result cuMemGetAddressRange_v2(Address* base, size_t* bytes, Address address) {
  return enter(Needs::kContext, [&](Process& self) {
    const Allocation* found = self.memory.find(address);
    require(found != nullptr, kNotFound);
    if (base != nullptr) *base = address - (address - found->address) % found->segment_bytes;
    if (bytes != nullptr) *bytes = found->segment_bytes;
  });
}

// The descriptor has the range's size, and none of its contents.
Result cuMemGetHandleForAddressRange(void* descriptor, Address address, size_t bytes, int type,
                                     uint64_t flags) {
  return enter(Needs::kContext, [&](Process& self) {
    const size_t page = getpagesize();
    const Allocation* found = self.memory.find(address);
    require(!lacks("dmabuf"), kNotSupported);
    require(type == 1 && flags <= 1 && bytes != 0 && address % page == 0 && bytes % page == 0);
    require(found != nullptr && bytes < found->address + found->bytes + page - address);
    require(found->kind == Allocation::Kind::kDevice || found->kind == Allocation::Kind::kSegmented);
    const int file = memfd_create("dmabuf", MFD_CLOEXEC);
    require(file >= 0 && ftruncate(file, static_cast<off_t>(bytes)) == 0, kOperatingSystem);
    put(descriptor, file);
    ++board().dmabufs;
  });
}

Result cuIpcGetMemHandle(IpcHandle* handle, Address address) {
  return enter(Needs::kContext, [&](Process& self) {
    Allocation* found = self.memory.find(address);
    require(found != nullptr);
    *handle = AddressSpace::export_handle(*found, self.devices.physical(found->ordinal));
  });
}

Result cuIpcOpenMemHandle_v2(Address* address, IpcHandle handle, unsigned flags) {
  const Result result = enter(Needs::kContext, [&](Process& self) {
    require(flags == kLazyPeerAccess);
    const int ordinal = self.devices.current();
    *address = self.memory.open(handle, ordinal, self.devices.physical(ordinal));
  });
  ++(result == kSuccess ? board().opens : board().refused_opens);
  return result;
}

Result cuIpcCloseMemHandle(Address address) {
  return enter(Needs::kContext, [&](Process& self) {
    Allocation& mapping = allocation_at(self, address, {Allocation::Kind::kImported});
    if (--mapping.opens == 0) self.memory.free(mapping);
  });
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

}  // namespace rdmo::test::cuda
