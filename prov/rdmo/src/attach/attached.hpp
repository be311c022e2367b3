// What a domain and an endpoint keep while their process is attached to a worker.
#pragma once

#include "attach/attachment.hpp"
#include "attach/lent_listeners.hpp"
#include "os/error.hpp"
#include "proto/engine.hpp"

namespace rdmo {

class AttachedEndpoint;

// Keeps the worker's copy of a domain's regions in step. Without a worker it does nothing.
class AttachedDomain : Immovable {
 public:
  // Attaches if the settings name a worker.
  explicit AttachedDomain(const Settings& settings);

  // Warns, or throws if the settings demand a worker and there is none. True if there is one, or has been.
  bool check(const Settings& settings);

  // ---- These wait for the worker, so the caller holds no lock.

  // Returns the worker's id for the region, or 0 if it is not lent.
  [[nodiscard]] uint64_t lend(const Region& region);
  void bind(uint64_t region_id, size_t count_index) { attachment_->bind_counter(region_id, count_index); }
  // False if the worker does not answer, and may still touch the region.
  [[nodiscard]] bool revoke(uint64_t region_id);
  // For a registration that has failed after some of its buffers were lent.
  void withdraw(uint64_t region_id) {
    if (region_id != 0) attachment_->withdraw(region_id);
  }

  // ---- These need the locks of all endpoints.

  // Where on the notice boards the worker is to count for this counter.
  size_t count_index_for(Counter& counter);
  void forget(const Counter& counter) noexcept;

 private:
  friend class AttachedEndpoint;

  std::shared_ptr<Attachment> attachment_;
  std::optional<Error> why_not_;
  uint64_t id_ = 0;
  // The counters that are bound to regions, by the index of their count less kFirstRegionCount. Null is a
  // free place.
  std::vector<Counter*> counters_;
  std::vector<AttachedEndpoint*> endpoints_;
};

// Has the worker serve an endpoint's one-sided requests, and brings its notices to the endpoint's queue and
// counters.
class AttachedEndpoint final : public Progressor, Immovable {
 public:
  // The constructor and close wait for the worker, so the caller holds no lock. Start and the destructor
  // need the domain's control lock and the endpoint's lock.
  // `bound` is where the endpoint was asked to listen, which may be a wildcard.
  AttachedEndpoint(AttachedDomain& domain, Engine& engine, const Address& name, const NetAddress& bound);
  // Begins to send initiators to the worker, and puts the worker's address in `name`.
  void start(Address& name);
  void close() noexcept { attachment_.close_endpoint(record_); }
  // close must have been called.
  ~AttachedEndpoint();

  unsigned progress() override { return collect(nullptr); }
  unsigned progress_shared(SharedRound& round) override { return collect(&round); }
  bool arm(Waiter& waiter) override;
  void forget(Waiter& waiter) noexcept override { attachment_.forget(waiter); }
  [[nodiscard]] int fd() const noexcept override { return fd_.get(); }

  // Drops what has been counted under an index, whose regions are closed, so that another counter can have
  // it.
  void discard_count(size_t index) noexcept;

 private:
  unsigned collect(SharedRound* round);
  unsigned follow(const Attachment::Collected& collected);
  uint64_t take_credit() noexcept;
  [[nodiscard]] bool deliver(const control::Notice& notice) noexcept;
  unsigned deliver_counts() noexcept;
  std::optional<uint64_t> deliver_notices() noexcept;

  AttachedDomain& domain_;
  Attachment& attachment_;
  Engine& engine_;
  // A duplicate of the attachment's descriptor, since one waiter may have several of its endpoints.
  Fd fd_;
  std::optional<LentListeners> listeners_;  // Of a named service.
  Attachment::Endpoint record_;
  ServerFrame route_{.who = Executes::kWorker};
};

}  // namespace rdmo
