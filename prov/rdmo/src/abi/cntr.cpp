#include "abi/cntr.hpp"

#include "abi/imported_cq.hpp"

namespace rdmo {
namespace {

template <bool Errors>
uint64_t read_count(fid_cntr* handle) noexcept {
  Cntr& cntr = *static_cast<Cntr*>(handle);
  const Locked locked(cntr.counter.waiter().lock());
  // There is no way to report a failure of progress here.
  guarded_data([&] {
    cntr.counter.waiter().poll();
    return 0;
  });
  return Errors ? (cntr.errors_told = cntr.counter.errors()) : (cntr.value_told = cntr.counter.value());
}

template <bool Errors, bool Add>
int change_count(fid_cntr* handle, uint64_t amount) noexcept {
  Cntr& cntr = *static_cast<Cntr*>(handle);
  const Locked locked(cntr.counter.waiter().lock());
  if constexpr (Errors) {
    cntr.errors_told = (Add ? cntr.errors_told : 0) + amount;
    Add ? cntr.counter.add_errors(amount) : cntr.counter.set_errors(amount);
  } else {
    Add ? cntr.counter.add(amount) : cntr.counter.set(amount);
  }
  return 0;
}

int wait_for_count(fid_cntr* handle, uint64_t threshold, int timeout_ms) {
  Cntr& cntr = *static_cast<Cntr*>(handle);
  Counter& counter = cntr.counter;
  return guarded_wait([&] {
    const Locked locked(cntr.counter.waiter().lock());
    const uint64_t errors = cntr.errors_told;
    if (!counter.waiter().wait(timeout_ms,
                               [&] { return counter.value() >= threshold || counter.errors() != errors; })) {
      return -FI_ETIMEDOUT;
    }
    if (counter.value() >= threshold) return 0;
    cntr.errors_told = counter.errors();
    return -FI_EAVAIL;
  });
}

}  // namespace

int Cntr::try_wait() {
  if (!counter.waiter().can_sleep()) return -FI_EINVAL;
  const Locked locked(counter.waiter().lock());
  const bool armed = counter.waiter().arm();
  const bool same_value = std::exchange(value_told, counter.value()) == counter.value();
  const bool same_errors = std::exchange(errors_told, counter.errors()) == counter.errors();
  return armed && same_value && same_errors ? 0 : -FI_EAGAIN;
}

int open_cntr(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** cntr, void* context) noexcept {
  if (attributes == nullptr || cntr == nullptr || load<int>(&attributes->events) != FI_CNTR_EVENTS_COMP)
    return -FI_EINVAL;
  if (attributes->flags == FI_PEER) return open_imported_cntr(*static_cast<Domain*>(domain), cntr, context);
  if (attributes->flags != 0) return -FI_EBADFLAGS;
  return guarded([&] {
    auto* made = new Cntr(*static_cast<Domain*>(domain), sleeps(load<int>(&attributes->wait_obj)));
    made->fid = {FI_CLASS_CNTR, context, table_of<fi_ops>([](fi_ops& ops) {
                   ops.close = close_in_domain<Cntr>;
                   ops.control = [](fid* handle, int command, void* argument) {
                     return control_wait_object(object_of<Cntr>(handle).counter.waiter().fd(), command,
                                                argument);
                   };
                 })};
    made->ops = table_of<fi_ops_cntr>([](fi_ops_cntr& ops) {
      ops.read = read_count<false>;
      ops.readerr = read_count<true>;
      ops.add = change_count<false, true>;
      ops.set = change_count<false, false>;
      ops.wait = wait_for_count;
      ops.adderr = change_count<true, true>;
      ops.seterr = change_count<true, false>;
    });
    *cntr = made;
    return 0;
  });
}

}  // namespace rdmo
