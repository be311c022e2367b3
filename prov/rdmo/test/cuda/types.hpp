// SPDX-License-Identifier: BSD-2-Clause
// The driver's types and numbers, as in CUDA 13. They are written apart from the provider's, to check them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace rdmo::test::cuda {

enum Result : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kStubLibrary = 34,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kMapFailed = 205,
  kAlreadyMapped = 208,
  kPeerAccessUnsupported = 217,
  kOperatingSystem = 304,
  kInvalidHandle = 400,
  kNotFound = 500,
  kNotReady = 600,
  kIllegalAddress = 700,
  kContextIsDestroyed = 709,
  kAlreadyRegistered = 712,
  kNotRegistered = 713,
  kNotSupported = 801,
  kUnknown = 999,
};

enum PointerAttribute : int {
  kContext = 1,
  kMemoryType = 2,
  kDevicePointer = 3,
  kHostPointer = 4,
  kSyncMemops = 6,
  kBufferId = 7,
  kIsManaged = 8,
  kDeviceOrdinal = 9,
  kIsIpcCapable = 10,
  kRangeStart = 11,
  kRangeSize = 12,
  kIsMapped = 13,
};

// A device address, or a context, stream or event. The real ones are pointers, and are passed alike.
using Address = uint64_t;
using Handle = uint64_t;

struct IpcHandle {
  std::array<char, 64> bytes;
};

struct CopyAttributes {
  int source_order;
  std::array<int, 4> location_hints;
  unsigned flags;
};

struct StridedCopy {
  struct End {
    size_t column;
    size_t row;
    int memory_type;
    Address host;
    Address device;
    Handle array;
    size_t pitch;
  };

  End from;
  End to;
  size_t row_bytes;
  size_t rows;
};

inline constexpr unsigned kNonBlocking = 1;
inline constexpr unsigned kLazyPeerAccess = 1;

}  // namespace rdmo::test::cuda
