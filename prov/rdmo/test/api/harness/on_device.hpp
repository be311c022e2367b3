// SPDX-License-Identifier: BSD-2-Clause
// Runs tests that were written for host memory on device memory, if RDMO_TEST_DEVICE is "all" or "mixed".
//
// The stand-in gives the tests' memory a second address, on the device. The provider sees only that one, with
// a descriptor, and faults if it touches it. The test goes on reading and writing the first. With "mixed", a
// third of the calls' buffers stay on the host.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <memory>

namespace rdmo::test {

[[nodiscard]] bool on_device();

// For main: loads the stand-in, leaves out the tests that do not apply, and fails a run that copies nothing.
void prepare_device_run();

// Makes hints ask for device memory.
void ask_for_device(fi_info& hints);

// Registers device memory. Returns as fi_mr_regattr.
int register_on_device(fid_domain* domain, void* address, size_t bytes, uint64_t access, uint64_t key,
                       fid_mr** region, uint64_t flags = 0, fi_hmem_iface kind = FI_HMEM_CUDA);

// Has the endpoint's calls pass their buffers as device memory, except where the manual wants host memory.
// The result has to outlive the endpoint, and go before the domain.
[[nodiscard]] std::shared_ptr<void> move_buffers_to_device(fid_domain* domain, fid_ep* ep);
// The test's address of such a buffer.
[[nodiscard]] void* host_address(void* buffer);

// While one lives, this thread's new regions are host memory: logs and pointer words have to be.
class RegionsOnHost {
 public:
  RegionsOnHost() { ++count(); }
  RegionsOnHost(const RegionsOnHost&) = delete;
  RegionsOnHost& operator=(const RegionsOnHost&) = delete;
  ~RegionsOnHost() { --count(); }

  [[nodiscard]] static bool in_force() { return count() != 0; }

 private:
  static unsigned& count() {
    thread_local unsigned alive = 0;
    return alive;
  }
};

}  // namespace rdmo::test
