// A domain's and an endpoint's side of a worker. The domain's lock covers them.
#pragma once

#include "attach/attachment.hpp"
#include "os/error.hpp"
#include "proto/engine.hpp"

namespace rdmo {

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

  std::shared_ptr<Attachment> attachment_;
  std::optional<Error> why_not_;
  uint64_t id_ = 0;
  std::unordered_map<uint64_t, uint64_t> region_ids_;  // By serial.
  std::unordered_map<const Counter*, uint64_t> counter_ids_;
  std::unordered_map<uint64_t, Counter*> counters_;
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

 private:
  void deliver();

  DelegatedDomain& domain_;
  Attachment& attachment_;
  Engine& engine_;
  const uint64_t id_;
  Fd fd_;  // The attachment's under another number, since one waiter may have several of its endpoints.
  Mailbox mail_;
};

}  // namespace rdmo
