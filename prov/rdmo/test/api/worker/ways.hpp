// SPDX-License-Identifier: BSD-2-Clause
// The ways by which a worker copies to and from its target's heap.
#pragma once

#include "messaging/host.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::worker {

inline bool has_two_rdma_devices() { return on_nic() && std::getenv("RDMO_TEST_PEER_IFACE") != nullptr; }

// Runs `body` for each way that this run has, and checks that the worker went that way.
inline void for_each_way(const std::function<void(Trio&)>& body, const Options& options = {}) {
  const auto run = [&](const char* count, const Launch& launch, const Options& chosen) {
    SCOPED_TRACE(count);
    Trio trio(chosen, launch);
    ASSERT_EQ(trio.self.flush(), 0);
    body(trio);
    EXPECT_GT(trio.worker.counts().at(count), 0U);
  };
  if (!has_two_rdma_devices()) {
    run("cma_bytes", {}, options);
    return run("relay_bytes", {.settings = {{"FI_RDMO_CMA", "no"}}}, options);
  }
  const MemoryFile secret("a secret of the ways to memory");
  Options on_other_device = options;
  on_other_device.settings.emplace_back("FI_RDMO_IFACE", std::getenv("RDMO_TEST_PEER_IFACE"));
  run("rdma_bytes", {.listen = std::string(messaging::Service().node()) + ":0", .secret_file = secret.path()},
      on_other_device);
}

}  // namespace rdmo::test::worker
