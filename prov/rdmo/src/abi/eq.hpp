// An event queue. Our control operations are all synchronous, so it holds only what the application writes.
#pragma once

#include <rdma/fi_eq.h>

#include <deque>
#include <mutex>
#include <vector>

#include "abi/fabric.hpp"
#include "os/fd.hpp"

namespace rdmo {

struct Eq : fid_eq, Shared {
  using Handle = fid_eq;

  struct Event {
    uint32_t kind;
    std::vector<std::byte> bytes;
  };

  int try_wait();

  Use<Fabric> fabric;
  bool writable = false;
  std::mutex mutex;
  std::deque<Event> events;
  Fd ready;  // Readable while there are events.
};

int open_eq(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** eq, void* context) noexcept;

}  // namespace rdmo
