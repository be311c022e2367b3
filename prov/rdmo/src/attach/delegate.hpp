// A domain's and an endpoint's side of a worker. The domain's lock covers them.
#pragma once

#include "attach/attachment.hpp"
#include "attach/notice_reader.hpp"
#include "os/error.hpp"
#include "proto/engine.hpp"

namespace rdmo {

class DelegatedEndpoint;

// Keeps the worker's copy of a domain's regions in step. Without a worker it does nothing.
class DelegatedDomain : Immovable {
 public:
  // Attaches if the settings name a worker.
  explicit DelegatedDomain(const Settings& settings);

  // Warns, or throws if the settings demand a worker and there is none. True if there is one.
  bool check(const Settings& settings);

  void add(const Region& region);
  void bind(const Region& region, Counter& counter);
  // False if the worker does not answer, and may still touch the region.
  [[nodiscard]] bool remove(const Region& region);
  // The region has other pages now. False as for remove.
  [[nodiscard]] bool refresh(const Region& region);
  void forget(const Counter& counter) noexcept;

 private:
  friend class DelegatedEndpoint;

  size_t count_index_for(Counter& counter);

  std::shared_ptr<Attachment> attachment_;
  std::optional<Error> why_not_;
  uint64_t id_ = 0;
  std::unordered_map<uint64_t, uint64_t> region_ids_;  // By serial.
  // Those that are bound to regions, by the index of their count less kFirstRegionCount. Null is a free
  // place.
  std::vector<Counter*> counters_;
  std::vector<DelegatedEndpoint*> endpoints_;
};

// Has the worker serve an endpoint's one-sided requests, and brings its notices to the endpoint's queue and
// counters.
class DelegatedEndpoint final : public Progressor, Immovable {
 public:
  // `name` gets the worker's address.
  DelegatedEndpoint(DelegatedDomain& domain, Engine& engine, Address& name);
  ~DelegatedEndpoint();

  unsigned progress() override;
  bool arm(Waiter& waiter) override;
  void forget(Waiter& waiter) noexcept override { attachment_.forget(waiter); }
  [[nodiscard]] int fd() const noexcept override { return fd_.get(); }

  // Drops what has been counted under an index, whose regions are closed, so that another counter can have
  // it.
  void discard_count(size_t index) noexcept;

 private:
  unsigned deliver_counts() noexcept;
  std::optional<uint64_t> deliver_notices() noexcept;

  DelegatedDomain& domain_;
  Attachment& attachment_;
  Engine& engine_;
  const uint64_t id_;
  Fd fd_;  // The attachment's under another number, since one waiter may have several of its endpoints.
  std::optional<NoticeReader> reader_;  // Empty if the worker had gone before we opened.
};

}  // namespace rdmo
