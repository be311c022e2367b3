#include "abi/eq.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <memory>

#include "os/clock.hpp"

namespace rdmo {
namespace {

ssize_t eq_read(fid_eq* handle, uint32_t* kind, void* buffer, size_t length, uint64_t flags) noexcept {
  Eq& eq = *static_cast<Eq*>(handle);
  if ((flags & ~FI_PEEK) != 0) return -FI_EBADFLAGS;
  const NoCancel no_cancel;
  const std::lock_guard lock(eq.mutex);
  if (eq.events.empty()) return -FI_EAGAIN;
  const Eq::Event& event = eq.events.front();
  if (!copy_out(event.bytes, buffer, &length)) return -FI_ETOOSMALL;
  if (kind != nullptr) *kind = event.kind;
  if ((flags & FI_PEEK) == 0) eq.events.pop_front();
  eventfd_t count = 0;
  if (eq.events.empty() && eq.ready) eventfd_read(eq.ready.get(), &count);
  return static_cast<ssize_t>(length);
}

ssize_t eq_write(fid_eq* handle, uint32_t kind, const void* buffer, size_t length,
                 uint64_t /*flags*/) noexcept {
  Eq& eq = *static_cast<Eq*>(handle);
  if (!eq.writable || (buffer == nullptr && length != 0)) return -FI_EINVAL;
  return guarded([&] {
    const auto* bytes = static_cast<const std::byte*>(buffer);
    const std::lock_guard lock(eq.mutex);
    eq.events.push_back({kind, {bytes, bytes + length}});
    if (eq.ready) eventfd_write(eq.ready.get(), 1);
    return static_cast<ssize_t>(length);
  });
}

ssize_t eq_sread(fid_eq* handle, uint32_t* kind, void* buffer, size_t length, int timeout_ms,
                 uint64_t flags) {
  const Eq& eq = *static_cast<Eq*>(handle);
  if (!eq.ready) return -FI_EINVAL;
  const Instant deadline = now() + std::chrono::milliseconds(timeout_ms);
  for (;;) {
    const ssize_t result = eq_read(handle, kind, buffer, length, flags);
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now()).count();
    if (result != -FI_EAGAIN || (timeout_ms >= 0 && left <= 0)) return result;
    pollfd watched{eq.ready.get(), POLLIN, 0};
    poll(&watched, 1, timeout_ms < 0 ? -1 : static_cast<int>(left));
  }
}

int eq_close(fid* handle) noexcept {
  auto& eq = object_of<Eq>(handle);
  if (eq.users != 0) return -FI_EBUSY;
  delete &eq;
  return 0;
}

}  // namespace

int Eq::try_wait() {
  if (!ready) return -FI_EINVAL;
  const std::lock_guard lock(mutex);
  return events.empty() ? 0 : -FI_EAGAIN;
}

int open_eq(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** eq, void* context) noexcept {
  if (attributes == nullptr || eq == nullptr) return -FI_EINVAL;
  if ((attributes->flags & ~(FI_WRITE | FI_AFFINITY)) != 0) return -FI_EBADFLAGS;
  return guarded([&] {
    auto made = std::make_unique<Eq>();
    if (sleeps(load<int>(&attributes->wait_obj)))
      made->ready = Fd::open("eventfd", [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
    made->fabric.start(*static_cast<Fabric*>(fabric));
    made->writable = (attributes->flags & FI_WRITE) != 0;
    made->fid = {FI_CLASS_EQ, context, table_of<fi_ops>([](fi_ops& ops) {
                   ops.close = eq_close;
                   ops.control = [](fid* handle, int command, void* argument) {
                     return control_wait_object(object_of<Eq>(handle).ready.get(), command, argument);
                   };
                 })};
    made->ops = table_of<fi_ops_eq>([](fi_ops_eq& ops) {
      ops.read = eq_read;
      ops.readerr = [](fid_eq*, fi_eq_err_entry*, uint64_t) -> ssize_t { return -FI_EAGAIN; };
      ops.write = eq_write;
      ops.sread = eq_sread;
      ops.strerror = [](fid_eq*, int error, const void*, char* buffer, size_t length) {
        return copy_out_text(fi_strerror(error), buffer, length);
      };
    });
    *eq = made.release();
    return 0;
  });
}

}  // namespace rdmo
