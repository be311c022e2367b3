#pragma once

#include <atomic>

#include "os/fd.hpp"

namespace rdmo {

// The process's one T. A forked child gets a new one, since another thread may have been changing the
// parent's. None is ever destroyed: libfabric calls us after static destructors have run.
template <class T>
T& per_process() {
  struct Instance {
    unsigned forks = fork_count();
    const Instance* ancestor = nullptr;  // Kept reachable, for leak checkers.
    T value;
  };
  static std::atomic<Instance*> current = nullptr;
  Instance* seen = current.load(std::memory_order_acquire);
  while (seen == nullptr || seen->forks != fork_count()) {
    auto* made = new Instance();
    made->ancestor = seen;
    if (current.compare_exchange_strong(seen, made, std::memory_order_acq_rel)) return made->value;
    delete made;
  }
  return seen->value;
}

}  // namespace rdmo
