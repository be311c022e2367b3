// All that the worker keeps for one target process: its domains' regions, and its endpoints' proxies.
// The target's numbers mean something only in here, so it can name nothing of another's.
#pragma once

#include "worker/far_transport.hpp"
#include "worker/file_mapping.hpp"
#include "worker/options.hpp"
#include "worker/proxy.hpp"
#include "worker/service_listener.hpp"

namespace rdmo::worker {

// What all tenants share.
struct WorkerContext {
  const Options& options;
  Waiter& waiter;  // Drives the proxies' engines.
  NetAddress host;
  Counts counts;
  bool draining = false;
  LinkOpener opener = open_links;  // Opens each proxy's links.
};

class Tenant : Immovable {
 public:
  Tenant(WorkerContext& context, Outbox& to_target);
  // The tenant must be empty(), unless the worker is exiting.
  ~Tenant();

  // The target's commands. They throw an Error to refuse. Those that take a serial answer later.
  // `neighbour` is null for a target on another host.
  // The ports that a proxy may listen on: the worker's, or else those of a target on this host.
  [[nodiscard]] PortRange ports_for(const control::OpenEndpoint& command) const noexcept;
  NetAddress open_endpoint(const control::OpenEndpoint& command, shm::ShmChannel* neighbour);
  void close_endpoint(uint64_t id, uint64_t serial);
  control::AccessMethod add_region(const control::Register& command, shm::ShmChannel* neighbour);
  // False if a notice board has no such index.
  [[nodiscard]] bool bind_counter(uint64_t region, uint64_t count_index) noexcept;
  void revoke(uint64_t id, uint64_t serial);
  [[nodiscard]] bool add_credit(uint64_t endpoint, uint64_t notices) noexcept;

  FarTransport& memory() noexcept { return memory_; }

  // Moves transfers and notices on. This may be called inside a round of the waiter's progress.
  unsigned pump();
  // Finishes the closes and revocations that have nothing left to wait for. This destroys engines, so it must
  // not be called inside such a round.
  unsigned finish_closes();
  [[nodiscard]] Instant deadline() const noexcept;

  // The target has gone, and its channel is destroyed.
  void on_target_lost();
  // Asks the initiators to finish and hang up, and closes each endpoint once they have.
  void drain();
  // Nothing of ours touches the target's memory any more.
  [[nodiscard]] bool is_drained() const noexcept { return draining_ && endpoints_.empty() && empty(); }

  [[nodiscard]] size_t unanswered_initiators() const noexcept;
  [[nodiscard]] bool empty() const noexcept {
    return closing_.empty() && revoked_.empty() && executor_.idle();
  }
  // A mapped file has shrunk or become unreadable.
  [[nodiscard]] bool has_lost_file() const noexcept { return has_lost_file_; }
  [[nodiscard]] size_t endpoints() const noexcept { return endpoints_.size(); }
  [[nodiscard]] size_t regions() const noexcept { return regions_.size(); }

 private:
  // Members are destroyed bottom-up, so each goes before its table.
  struct Endpoint {
    std::shared_ptr<RegionTable> table;
    std::unique_ptr<Proxy> proxy;
    std::unique_ptr<ServiceListener> listener{};  // For a named service.
  };
  // An endpoint that is closed once the batches up to `mark` have ended, and its answers have left.
  struct Closing {
    Endpoint endpoint;
    uint64_t serial;
    uint64_t mark;
    Instant give_up_at;
    bool answered = false;
  };
  struct Held {
    std::shared_ptr<RegionTable> table;
    std::unique_ptr<LentRegion> region;
  };
  // A region whose revocation is answered once the batches up to `mark` have ended.
  struct Revoked {
    std::unique_ptr<LentRegion> region;
    uint64_t serial;
    uint64_t mark;
  };

  std::shared_ptr<RegionTable> table_for(uint64_t domain);
  std::unique_ptr<LentRegion> board_of(const control::OpenEndpoint& command, bool is_neighbour,
                                       const Fd& memory);
  [[nodiscard]] uint16_t port_for(const control::OpenEndpoint& command, NetAddress where) const;
  unsigned close_drained();
  bool map(LentRegion& region, const control::Register& command, const Fd& memory);
  void map_device(LentRegion& region, const DeviceHandle& handle) const;
  void map_file(LentRegion& region, const control::Register& command, const Fd& file);
  unsigned report_failed_syncs();
  void answer(uint64_t serial) {
    if (serial != 0) to_target_.send(control::Answer{.serial = serial});
  }

  WorkerContext& context_;
  Outbox& to_target_;
  FarTransport memory_;
  FarExecutor executor_;
  std::unordered_map<uint64_t, std::weak_ptr<RegionTable>> tables_;
  // An allocation is mapped once, so that a log has one address under all of its keys.
  std::unordered_map<uint64_t, std::pair<std::weak_ptr<const SharedMapping>, size_t>> mappings_;
  std::map<std::pair<dev_t, ino_t>, std::weak_ptr<const FileMapping>> files_;  // Likewise.
  std::unordered_map<uint64_t, Held> regions_;
  struct Durable {
    const LentRegion* region;
    bool is_reported = false;  // The target knows that its file has failed.
  };
  std::vector<Durable> durable_;
  std::list<Revoked> revoked_;
  std::unordered_map<uint64_t, Endpoint> endpoints_;
  std::list<Closing> closing_;
  bool has_lost_file_ = false;
  bool draining_ = false;
  bool has_services_ = false;
};

}  // namespace rdmo::worker
