#pragma once

#include "abi/domain.hpp"
#include "completion/counter.hpp"

namespace rdmo {

struct Cntr : fid_cntr, Shared {
  using Handle = fid_cntr;

  Cntr(Domain& owner, bool can_sleep) : fid_cntr{}, domain(owner), counter(owner.threading, can_sleep) {}
  ~Cntr() {
    if (!counts_regions) return;
    {
      const ControlLocked locked(domain->control);
      domain->remove_follower(counter.waiter());
    }
    const AllLocked locked(domain->control);
    domain->attached.forget(counter);
  }

  int try_wait();

  const Use<Domain> domain;
  Counter counter;
  bool counts_regions = false;  // It has been bound to one. The control lock covers this.
  // What the application has been told, under the waiter's lock. A change since then ends a wait, even one
  // that begins after it.
  uint64_t value_told = 0;
  uint64_t errors_told = 0;
};

int open_cntr(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** cntr, void* context) noexcept;

}  // namespace rdmo
