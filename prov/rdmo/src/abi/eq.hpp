// An event queue. It holds what the application writes, and the ends of joins. Our other control operations
// are synchronous.
#pragma once

#include <rdma/fi_eq.h>

#include <list>
#include <mutex>
#include <vector>

#include "abi/error_texts.hpp"
#include "abi/fabric.hpp"

namespace rdmo {

class Eq : public fid_eq, public Shared {
 public:
  using Handle = fid_eq;

  struct Event {
    uint32_t kind;
    std::vector<std::byte> bytes;
    const struct fid* source = nullptr;  // If the event is ours. Its bytes are then an fi_eq_entry.
    Failure failure{};
  };
  using Events = std::list<Event>;

  Eq(Fabric& owner, bool can_sleep, bool may_write)
      : fid_eq{}, fabric(owner), writable(may_write), waiter(Threading::kConcurrent, can_sleep) {}

  static Events prepare_event(uint32_t kind, struct fid& source);
  // These may be called under an endpoint's lock.
  void push(Events events) noexcept;
  void drop_events_of(const struct fid* source) noexcept;

  // These need the waiter's lock.
  [[nodiscard]] bool empty() const noexcept;
  ssize_t read(uint32_t* kind, void* buffer, size_t length, uint64_t flags);
  ssize_t read_error(fi_eq_err_entry& to, uint64_t flags);
  [[nodiscard]] std::string describe(int code) const { return error_texts_.describe(code); }

  int try_wait();

  const Use<Fabric> fabric;
  const bool writable;
  Waiter waiter;  // Drives the endpoints that can join groups.

 private:
  bool arm() noexcept;

  mutable std::mutex mutex_;  // Covers the events.
  Events events_;
  ErrorTexts error_texts_;
};

int open_eq(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** eq, void* context) noexcept;

}  // namespace rdmo
