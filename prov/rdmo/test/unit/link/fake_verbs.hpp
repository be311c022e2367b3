// An RDMA device in memory, as strict as hardware: it fails the test on an overflow, a bad local key or a
// teardown in the wrong order, which Soft-RoCE lets pass.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "link/verbs/adapters.hpp"

namespace rdmo::test {

class FakeDevice;
class FakePair;

// What the devices of one test share. The test sets the first part, and reads the second.
struct FakeFabric {
  uint32_t max_completions = 1 << 16;
  uint32_t max_receives = 1 << 16;  // Of a shared queue; 0 for none.
  uint32_t max_buffers = 30;
  size_t inline_bytes = 828;         // A pair that asks for more is refused.
  size_t lockable_bytes = SIZE_MAX;  // For each device, like the next.
  size_t max_pairs = SIZE_MAX;
  bool windows = true;
  bool ignores_pair_access = false;  // As bnxt_re did.
  bool refuses_empty_writes = false;
  bool refuses_binds = false;
  // A write is acknowledged, and lands only with a read behind it: of host memory, or of the same dmabuf.
  bool delays_writes = false;
  bool paused = false;               // Requests stay in their send queues.
  bool severed = false;              // Requests run out of retries.
  bool absent = false;               // No device can be opened.
  uint32_t unacknowledged_pair = 0;  // Its requests are carried out, but their completions are late.
  int posts_until_failure = -1;
  verbs::PortState port{
      .active = true, .lid = 1, .mtu = IBV_MTU_1024, .gids = {{0, {}, false, 0}}, .pkeys = {0xffff}};
  std::function<void(const ibv_send_wr&)> on_post;
  std::function<void(MutableBytes, unsigned flags)> on_register;
  // Where the test keeps the contents of device memory at this address, which a dmabuf has at that offset.
  // Unless it is set, the device takes no dmabuf.
  std::function<std::byte*(int file, uint64_t offset, Bytes memory)> open_dmabuf;

  size_t requests = 0;
  size_t doorbells = 0;  // Of send queues.
  size_t signalled_requests = 0;
  size_t inline_requests = 0;
  size_t empty_writes = 0;
  size_t grants = 0;
  size_t receive_batches = 0;
  size_t receiver_not_ready = 0;
  size_t regions = 0;
  size_t registrations = 0;
  size_t bound_windows = 0;
  // Registered memory, and what mlx5 would pin for the pairs' send queues.
  size_t pinned_bytes = 0;
  verbs::Path last_path;
  uint16_t last_pkey_index = 0;
  std::map<uint32_t, FakePair*> pairs;
  std::set<FakeDevice*> devices;

  [[nodiscard]] std::unique_ptr<verbs::Device> make_device();
  // A domain on a host that has one such device.
  [[nodiscard]] std::shared_ptr<verbs::Adapters> make_adapters();
  [[nodiscard]] verbs::QueuePair& first_pair() const;
  // Carries out every request that can be. Posting and polling call it too.
  void run();
  // Gives the event to every device, for each of its queues if it is one of theirs.
  void announce(ibv_event_type type) const;
  // Resets every device that is open: its descriptor stays in error.
  void reset_devices() const;

  uint32_t next_number = 1;    // Of pairs and keys.
  std::set<FakePair*> active;  // They have requests or completions to deliver.
};

}  // namespace rdmo::test
