// SPDX-License-Identifier: BSD-2-Clause
// One endpoint with everything under it, and registered memory.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "harness/environment.hpp"
#include "harness/on_device.hpp"
#include "harness/process.hpp"
#include "harness/wait.hpp"

namespace rdmo::test {

// Closes a libfabric object, and fails the test if that is refused.
struct Close {
  void operator()(fid* object) const;
  void operator()(auto* object) const { (*this)(&object->fid); }
};
template <class Fid>
using Owned = std::unique_ptr<Fid, Close>;

struct FreeInfo {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, FreeInfo>;

struct Options {
  uint64_t caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
  uint32_t api_version = FI_VERSION(1, 17);
  // Edits the hints before fi_getinfo.
  std::function<void(fi_info&)> hints{};
  // In force while the node opens.
  Settings settings{};
  fi_av_type av_type = FI_AV_TABLE;
  fi_cq_format cq_format = FI_CQ_FORMAT_TAGGED;
  size_t cq_size = 0;
  // Of the queues and the counters.
  fi_wait_obj wait = FI_WAIT_NONE;
  // Binds both queues with FI_SELECTIVE_COMPLETION.
  bool selective = false;
  // Opens tx_counter and rx_counter, and remote_counter if the caps have FI_RMA_EVENT.
  bool counters = false;
  // Lets close_for_stats() work.
  bool stats = false;
  bool enable = true;
};

// Hints for an RDM endpoint of rdmo, as a Node with these options gives them.
Info make_hints(const Options& options = {});

struct Address {
  std::array<uint8_t, 64> bytes{};
  size_t size = 0;
};

// An entry of a completion queue. `err` is 0 for a success.
struct Completion : fi_cq_err_entry {
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  std::string text;  // of fi_cq_strerror
};

std::optional<Completion> poll_cq(fid_cq* cq, Where where = Where::current());
Completion wait_cq(fid_cq* cq, Where where = Where::current());

// The numbers on an endpoint's FI_RDMO_STATS line. Read them with at().
using Stats = std::map<std::string, uint64_t>;

// What this process writes to its standard error while `body` runs.
std::string capture_stderr(const std::function<void()>& body);

// Every wait of the thread that opened it drives its progress.
class Node {
 public:
  explicit Node(const Options& options = {}, Where where = Where::current());
  // A further endpoint in the domain of `first`, which must outlive it.
  Node(Node& first, const Options& options, Where where = Where::current());
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  [[nodiscard]] Address address() const;
  fi_addr_t insert(const Address& address);
  // Swaps addresses with the node that calls this at the other end.
  fi_addr_t meet(Channel& channel, Where where = Where::current());

  // The next entry, success or error.
  Completion wait_tx(Where where = Where::current()) { return wait_cq(tx_cq, where); }
  Completion wait_rx(Where where = Where::current()) { return wait_cq(rx_cq, where); }
  // Waits for `count` entries, fails on an error, and returns the last.
  Completion tx_ok(size_t count = 1, Where where = Where::current());
  Completion rx_ok(size_t count = 1, Where where = Where::current());

  void close_endpoint();
  // Returns what fi_close does.
  int try_close_endpoint();
  Stats close_for_stats();

  static void progress_all();
  // For a new child process: the nodes that it inherited are its parent's.
  static void forget_all();

  // While set, only calls on this node's own queues and counters drive it.
  bool paused = false;

  Info info;
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  fid_av* av = nullptr;
  fid_cq* tx_cq = nullptr;
  fid_cq* rx_cq = nullptr;
  fid_cntr* tx_counter = nullptr;      // FI_SEND, FI_READ and FI_WRITE
  fid_cntr* rx_counter = nullptr;      // FI_RECV
  fid_cntr* remote_counter = nullptr;  // FI_REMOTE_READ and FI_REMOTE_WRITE
  fid_ep* ep = nullptr;

 private:
  void open(const Options& options, Where where);
  void open_endpoint(const Options& options, Where where);
  fid_cq* bind_cq(const Options& options, uint64_t flags, Where where);
  fid_cntr* bind_counter(const Options& options, uint64_t flags, Where where);

  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  std::vector<Owned<fid>> bound_;
  std::shared_ptr<void> device_calls_;
  Owned<fid_ep> ep_;
};

// What a peer needs to reach registered memory.
struct Remote {
  uint64_t addr = 0;
  uint64_t key = 0;

  Remote operator+(uint64_t offset) const { return {addr + offset, key}; }
};

inline constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;

// Registered memory, under a key that no other region of this process has had.
class Region {
 public:
  // Of zeroed heap, aligned to 64 bytes. In a run on the device, the provider has it as device memory.
  Region(Node& node, size_t bytes, uint64_t access = kRemoteAccess);
  // Of the caller's memory.
  Region(Node& node, void* memory, size_t bytes, uint64_t access);

  [[nodiscard]] uint8_t* data() const { return data_; }
  [[nodiscard]] size_t size() const { return size_; }
  template <class Value>
  [[nodiscard]] Value* as(size_t offset = 0) const {
    return reinterpret_cast<Value*>(data_ + offset);
  }
  [[nodiscard]] fid_mr* mr() const { return mr_.get(); }
  [[nodiscard]] void* desc() const { return fi_mr_desc(mr_.get()); }
  [[nodiscard]] Remote remote() const { return remote_; }

  // Ends the registration. The memory stays.
  void close() { mr_.reset(); }

 protected:
  Region(Node& node, size_t bytes, uint64_t access, const RegionsOnHost& /*meanwhile*/)
      : Region(node, bytes, access) {}

 private:
  void register_with(Node& node, uint64_t access);

  std::unique_ptr<void, void (*)(void*)> heap_;
  uint8_t* data_;
  size_t size_;
  std::shared_ptr<void> device_alias_;
  Owned<fid_mr> mr_;
  Remote remote_;
};

}  // namespace rdmo::test
