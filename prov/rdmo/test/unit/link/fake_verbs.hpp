// An RDMA device in memory, as strict as hardware: it fails the test on an overflow, a bad local key or a
// teardown in the wrong order, which Soft-RoCE lets pass.
#pragma once

#include <functional>
#include <map>

#include "link/verbs/device.hpp"

namespace rdmo::test {

class FakePair;

// What the devices of one test share. The test sets the first part, and reads the second.
struct FakeFabric {
  uint32_t max_completions = 1 << 16;
  uint32_t max_receives = 1 << 16;
  size_t inline_bytes = 128;
  size_t lockable_bytes = SIZE_MAX;  // For each device.
  bool refuses_empty_writes = false;
  bool paused = false;               // Requests stay in their send queues.
  bool severed = false;              // Requests run out of retries.
  uint32_t unacknowledged_pair = 0;  // Its requests are carried out, but their completions are late.
  int posts_until_failure = -1;
  int pairs_until_failure = -1;
  std::function<void(const ibv_send_wr&)> on_post;

  size_t requests = 0;
  size_t signalled_requests = 0;
  size_t inline_requests = 0;
  size_t empty_writes = 0;
  size_t grants = 0;
  size_t receive_batches = 0;
  size_t regions = 0;
  std::map<uint32_t, FakePair*> pairs;

  [[nodiscard]] std::unique_ptr<verbs::Device> make_device();
  // Carries out every request that can be. Posting and polling call it too.
  void run();
  // Gives the event to every device that has a pair.
  void announce(ibv_event_type type) const;

  uint32_t next_number = 1;  // Of pairs and keys.
};

}  // namespace rdmo::test
