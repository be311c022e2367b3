// A channel's reads and writes, and the keys that its peer has shared.
#pragma once

#include <deque>
#include <unordered_map>

#include "link/ucx/bounce_buffer.hpp"
#include "link/ucx/format.hpp"

namespace rdmo::ucx {

class Jobs : Immovable {
 public:
  Jobs(BouncePool& bounce_pool, Schedulable& channel) : bounce_pool_(bounce_pool), channel_(channel) {}

  void learn(const KeyRange& range, std::unique_ptr<RemoteKey> key);
  void forget(uint64_t key) noexcept { peer_pins_.erase(key); }

  void add(RdmaJob& job) { waiting_.push_back(&job); }
  void cancel(RdmaJob& job) noexcept;
  void cancel_all() noexcept;
  // Is UCX still using the buffer of a cancelled job?
  [[nodiscard]] bool uses_cancelled_memory() const noexcept;
  // Is UCX still working on part of a cancelled job?
  [[nodiscard]] bool has_cancelled_chunks() const noexcept { return cancelled_chunks_ != 0; }

  // Hands waiting jobs to UCX, as far as there is room.
  void issue(Endpoint& endpoint);
  // Calls on_end for the jobs that are over.
  void reap();
  void clear() noexcept;

 private:
  struct PeerPin {
    uint64_t address;
    uint64_t length;
    std::shared_ptr<RemoteKey> key;
  };
  struct Chunk {
    RdmaJob* job;  // Null once the job is cancelled.
    size_t offset;
    bool last;
    BouncePool::Loan bounce;
  };

  [[nodiscard]] bool has_room() const noexcept;
  void issue_chunk(Endpoint& endpoint);
  // Null if the job is to be refused. UCX would end the connection for a bad key, or not notice it.
  [[nodiscard]] std::shared_ptr<RemoteKey> key_for(const RdmaJob& job) const noexcept;

  BouncePool& bounce_pool_;
  Schedulable& channel_;
  std::unordered_map<uint64_t, PeerPin> peer_pins_;
  std::deque<RdmaJob*> waiting_;
  size_t issued_bytes_ = 0;   // How much of the first waiting job UCX has been given.
  std::deque<Chunk> chunks_;  // Reaped in order. The chunks of one job are consecutive.
  size_t cancelled_chunks_ = 0;
  bool refused_ = false;  // A chunk of the job that is being reaped has failed.
};

}  // namespace rdmo::ucx
