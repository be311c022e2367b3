// SPDX-License-Identifier: BSD-2-Clause
// The part of NVIDIA's driver API that we call, declared here so that the build needs no toolkit.
#pragma once

#include <array>

#include "base/bytes.hpp"
#include "base/list.hpp"
#include "os/cancellation.hpp"

namespace rdmo::device::cuda {

enum class Result : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kStubLibrary = 34,
  kNeedsNewerDriver = 36,
  kNotSupported = 801
};
enum class MemoryType : int { kUnknown = 0, kHost = 1, kDevice = 2, kUnified = 4 };
enum class PointerAttribute : int {
  kMemoryType = 2,
  kBufferId = 7,
  kIsManaged = 8,
  kDeviceOrdinal = 9,
  kHasIpcHandle = 10,
  kRangeStart = 11,
  kRangeBytes = 12,
};

using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Uuid = std::array<std::byte, 16>;
using IpcHandle = std::array<std::byte, 64>;

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr unsigned kPinForAllContexts = 1;
inline constexpr unsigned kLazyPeerAccess = 1;
inline constexpr int kAsDmabuf = 1;

// CUmemcpyAttributes.
struct BatchAttributes {
  int source_access_order = 1;  // That of the stream.
  std::array<int, 4> location_hints{};
  unsigned flags = 0;
};
static_assert(sizeof(BatchAttributes) == 24);

// CUDA_MEMCPY2D.
struct StridedCopy {
  struct End {
    size_t column = 0;
    size_t row = 0;
    MemoryType type = MemoryType::kUnified;
    void* host = nullptr;
    uint64_t address = 0;
    void* array = nullptr;
    size_t pitch = 0;
  };

  End from;
  End to;
  size_t row_bytes = 0;
  size_t rows = 0;
};
static_assert(sizeof(StridedCopy) == 128);

// What the driver knows of an address.
struct PointerFacts {
  [[nodiscard]] bool covers(uint64_t address, size_t length) const noexcept {
    return address >= start && address - start <= bytes && length <= bytes - (address - start);
  }

  MemoryType type = MemoryType::kUnknown;
  bool is_managed = false;
  bool has_ipc_handle = false;
  int ordinal = 0;
  uint64_t buffer_id = 0;
  uint64_t start = 0;  // Of the allocation.
  size_t bytes = 0;
};

struct Driver {
  // Opens libcuda.so.1, for good, and starts it. Throws an Error that says why not.
  static Driver load();

  [[nodiscard]] const char* name_of(Result result) const noexcept;
  // Throws an Error unless the call succeeded.
  void check(const char* call, Result result) const;
  // These need no context.
  [[nodiscard]] PointerFacts facts_of(uint64_t address) const noexcept;
  [[nodiscard]] bool is_out_of_cpu_reach(uint64_t address) const noexcept;

  Result (*error_name)(Result, const char** name);
  Result (*device_count)(int* count);
  Result (*device_at)(int* device, int ordinal);
  Result (*device_uuid)(Uuid* uuid, int device);
  Result (*retain_primary_context)(Context* context, int device);
  Result (*push_context)(Context);
  Result (*pop_context)(Context* popped);
  Result (*pointer_attributes)(unsigned count, PointerAttribute* names, void** values, uint64_t address);
  Result (*create_stream)(Stream* stream, unsigned flags);
  Result (*await_stream)(Stream);
  Result (*destroy_stream)(Stream);
  Result (*create_event)(Event* event, unsigned flags);
  Result (*record_event)(Event, Stream);
  Result (*await_event)(Event);
  Result (*destroy_event)(Event);
  Result (*pin_host)(void* memory, size_t bytes, unsigned flags);
  Result (*unpin_host)(void* memory);
  Result (*copy)(uint64_t to, uint64_t from, size_t bytes, Stream);
  Result (*export_ipc)(IpcHandle* handle, uint64_t allocation);
  Result (*open_ipc)(uint64_t* address, IpcHandle handle, unsigned flags);
  Result (*close_ipc)(uint64_t address);

  // Each of these is null if the driver lacks it.
  Result (*exchange_capture_mode)(int* mode);
  Result (*export_range)(int* file, uint64_t address, size_t bytes, int type, uint64_t flags);
  Result (*copy_strided)(const StridedCopy*, Stream);
  Result (*copy_batch)(uint64_t* to, uint64_t* from, size_t* bytes, size_t count, BatchAttributes* attributes,
                       size_t* first_copies, size_t attribute_count, Stream);
  // The form of CUDA 12.8 and 12.9.
  Result (*copy_batch_12)(uint64_t* to, uint64_t* from, size_t* bytes, size_t count,
                          BatchAttributes* attributes, size_t* first_copies, size_t attribute_count,
                          size_t* failed_copy, Stream);
};

// Makes a context current, and leaves the thread as it was: it may be the program's, or have no context.
class InContext : Immovable {
 public:
  InContext(const Driver& driver, Context context) noexcept;
  ~InContext();

  explicit operator bool() const noexcept { return entered_; }

 private:
  const NoCancel no_cancel_;  // The driver makes system calls.
  const Driver& driver_;
  const bool entered_;
  // Relaxed. In the default mode, our waits would spoil a graph that any thread of the program is capturing.
  int capture_mode_ = 2;
  const bool changed_capture_mode_;
};

}  // namespace rdmo::device::cuda
