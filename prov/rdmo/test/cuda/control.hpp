// SPDX-License-Identifier: BSD-2-Clause
// What tests can ask of the stand-in for libcuda.so.1, beyond the driver's own calls. It also reads:
//   CUDA_VISIBLE_DEVICES   which of its two devices the process sees, and in which order
//   RDMO_TEST_CUDA_BOARD   a file that holds the process's Board
//   RDMO_TEST_CUDA_LACKS   a list of: device, ipc (no export), ipc-open, peer-access, dmabuf,
//                          batch (a driver before 12.8), batch-v2 (one before 13.0),
//                          batch-call (each batch is refused), driver (as the toolkit's stub)
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace rdmo::test::cuda {

// Of the calls that are made from now on, `after` succeed, and then `times` fail.
struct Fault {
  std::atomic<uint64_t> after;
  std::atomic<uint64_t> times;
};

// Starts as zeros. Several processes may share one.
struct Board {
  using Count = std::atomic<uint64_t>;

  // Copies that have ended, each of a batch by itself. scripts/run-examples reads these four by position.
  Count to_device;
  Count to_host;
  Count on_device;
  // What the real driver leaves undefined, such as closing a mapping under a copy. Each is printed.
  Count misuses;

  Count calls;            // To any function of the driver.
  Count polls;            // Those of them that ask whether work has ended.
  Count copy_calls;       // Those that start a copy or a batch.
  Count pageable_copies;  // With an end in host memory that is not pinned.
  Count opens;            // Of another process's handle.
  Count refused_opens;
  Count dmabufs;

  // These also go down.
  Count mappings;
  Count streams;
  Count events;
  Count pinned_bytes;
  Count context_references;

  std::atomic<bool> holds_copies;  // While this is set, a call that starts a copy is counted, and waits.

  Fault copy_start;  // The call returns the error, and copies nothing.
  Fault copy_end;    // The call succeeds, copies nothing, and the wait for it returns the error.
  Fault ipc_export;
  Fault ipc_open;
  Fault pinning;
  Fault stream_creation;
  Fault event_creation;
  Fault event_record;
};

// The library exports one of these as `cuda_stand_in`. Functions that return an address give 0 on failure.
struct Control {
  Board& (*board)();
  void (*use_board)(Board& board);
  // Lets a forked child start over, as if it had called exec. Without this, the driver refuses all its calls.
  void (*forget_parent)();
  // Like cuMemAlloc, but the contents are these bytes of the host, so a test sees them without a copy.
  uint64_t (*alias)(void* contents, size_t bytes);
  // Memory as cuMemCreate and cuMemMap give it: in segments, of no context, and without an IPC handle.
  uint64_t (*map_segments)(size_t count, size_t segment_bytes);
  // Starts a kernel on the default stream. It runs until the byte at this device address is not 0.
  void (*launch_waiting_kernel)(uint64_t address);
};

}  // namespace rdmo::test::cuda
