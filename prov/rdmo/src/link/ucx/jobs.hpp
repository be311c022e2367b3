// A channel's reads and writes, and the keys that its peer has shared.
#pragma once

#include <deque>
#include <unordered_map>

#include "link/ucx/format.hpp"
#include "link/ucx/parcel.hpp"

namespace rdmo::ucx {

class Jobs : Immovable {
 public:
  Jobs(ParcelPool& parcels, Attendant& attendant) : parcels_(parcels), attendant_(attendant) {}

  void learn(const KeyNotice& notice, std::unique_ptr<RemoteKey> key);
  void forget(uint64_t key) noexcept { regions_.erase(key); }

  void add(RdmaJob& job) { waiting_.push_back(&job); }
  void cancel(RdmaJob& job) noexcept;
  // Is UCX still working on part of a cancelled job?
  [[nodiscard]] bool has_strays() const noexcept { return stray_count_ != 0; }

  // Hands waiting jobs to UCX, as far as there is room.
  void issue(Endpoint& endpoint);
  // Calls on_end for those that are over.
  void reap();
  void clear() noexcept;

 private:
  struct PeerRegion {
    uint64_t address;
    uint64_t length;
    std::shared_ptr<RemoteKey> key;
  };
  struct Chunk {
    RdmaJob* job;  // Null once it is cancelled.
    size_t offset;
    bool last;
    ParcelPool::Loan parcel;
  };

  // Null if the job is to be refused. UCX would end the connection for a bad key, or not notice it.
  [[nodiscard]] std::shared_ptr<RemoteKey> key_for(const RdmaJob& job) const noexcept;

  ParcelPool& parcels_;
  Attendant& attendant_;
  std::unordered_map<uint64_t, PeerRegion> regions_;
  std::deque<RdmaJob*> waiting_;
  size_t issued_bytes_ = 0;   // Of the first that waits.
  std::deque<Chunk> chunks_;  // They are reaped in order, and a job's follow each other.
  size_t stray_count_ = 0;
  bool refused_ = false;  // A chunk of the job that is being reaped has failed.
};

}  // namespace rdmo::ucx
