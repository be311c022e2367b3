#include "abi/eq.hpp"

#include <memory>

namespace rdmo {
namespace {

bool has_failed(const Eq::Event& event) noexcept { return static_cast<bool>(event.failure.fault); }

ssize_t eq_read(fid_eq* handle, uint32_t* kind, void* buffer, size_t length, uint64_t flags) noexcept {
  Eq& eq = *static_cast<Eq*>(handle);
  if ((flags & ~FI_PEEK) != 0) return -FI_EBADFLAGS;
  return guarded([&] {
    const Locked locked(eq.waiter.lock());
    eq.waiter.poll();
    return eq.read(kind, buffer, length, flags);
  });
}

ssize_t eq_sread(fid_eq* handle, uint32_t* kind, void* buffer, size_t length, int timeout_ms,
                 uint64_t flags) {
  Eq& eq = *static_cast<Eq*>(handle);
  if (!eq.waiter.can_sleep()) return -FI_EINVAL;
  if ((flags & ~FI_PEEK) != 0) return -FI_EBADFLAGS;
  return guarded_wait([&] {
    const Locked locked(eq.waiter.lock());
    (void)eq.waiter.wait(timeout_ms, [&] { return !eq.empty(); });
    return eq.read(kind, buffer, length, flags);
  });
}

ssize_t eq_read_error(fid_eq* handle, fi_eq_err_entry* to, uint64_t flags) noexcept {
  Eq& eq = *static_cast<Eq*>(handle);
  if (to == nullptr) return -FI_EINVAL;
  if ((flags & ~FI_PEEK) != 0) return -FI_EBADFLAGS;
  return guarded([&] {
    const Locked locked(eq.waiter.lock());
    return eq.read_error(*to, flags);
  });
}

const char* eq_error_text(fid_eq* handle, int code, const void* /*data*/, char* to, size_t length) noexcept {
  Eq& eq = *static_cast<Eq*>(handle);
  try {
    const Locked locked(eq.waiter.lock());
    return copy_out_text(eq.describe(code), to, length);
  } catch (const std::bad_alloc&) {
    return copy_out_text(fi_strerror(Fault::from_code(code).fi_errno()), to, length);
  }
}

ssize_t eq_write(fid_eq* handle, uint32_t kind, const void* buffer, size_t length,
                 uint64_t /*flags*/) noexcept {
  Eq& eq = *static_cast<Eq*>(handle);
  if (!eq.writable || (buffer == nullptr && length != 0)) return -FI_EINVAL;
  return guarded([&] {
    const auto* bytes = static_cast<const std::byte*>(buffer);
    eq.push({{kind, {bytes, bytes + length}}});
    return static_cast<ssize_t>(length);
  });
}

int eq_close(fid* handle) noexcept {
  auto& eq = object_of<Eq>(handle);
  if (eq.users != 0) return -FI_EBUSY;
  const NoCancel no_cancel;
  delete &eq;
  return 0;
}

}  // namespace

Eq::Events Eq::prepare_event(uint32_t kind, struct fid& source) {
  const fi_eq_entry entry{.fid = &source, .context = source.context, .data = 0};
  const Bytes bytes = bytes_of(entry);
  return {{kind, {bytes.begin(), bytes.end()}, &source}};
}

void Eq::push(Events events) noexcept {
  const std::lock_guard lock(mutex_);
  events_.splice(events_.end(), events);
  waiter.ring();
}

void Eq::drop_events_of(const struct fid* source) noexcept {
  const std::lock_guard lock(mutex_);
  events_.remove_if([&](const Event& event) { return event.source == source; });
}

bool Eq::empty() const noexcept {
  const std::lock_guard lock(mutex_);
  return events_.empty();
}

// Leaves the descriptor readable if there are events. True if there are none, and the caller may sleep on it.
bool Eq::arm() noexcept {
  if (!waiter.can_sleep()) return false;
  const bool is_armed = empty() && guarded([&] { return waiter.arm() ? 1 : 0; }) == 1;
  if (empty()) return is_armed;
  waiter.ring();
  return false;
}

ssize_t Eq::read(uint32_t* kind, void* buffer, size_t length, uint64_t flags) {
  {
    const std::lock_guard lock(mutex_);
    if (events_.empty()) return -FI_EAGAIN;
    const Event& event = events_.front();
    if (has_failed(event)) return -FI_EAVAIL;
    if (!copy_out(event.bytes, buffer, &length)) return -FI_ETOOSMALL;
    if (kind != nullptr) *kind = event.kind;
    if ((flags & FI_PEEK) == 0) events_.pop_front();
  }
  arm();
  return static_cast<ssize_t>(length);
}

ssize_t Eq::read_error(fi_eq_err_entry& to, uint64_t flags) {
  {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(events_, has_failed);
    if (found == events_.end()) return -FI_EAGAIN;
    static_assert(offsetof(fi_eq_err_entry, err) == sizeof(fi_eq_entry));
    std::memcpy(&to, found->bytes.data(), sizeof(fi_eq_entry));
    to.err = found->failure.fault.fi_errno();
    to.prov_errno = error_texts_.code_of(found->failure);
    if (std::exchange(to.err_data_size, 0) == 0) to.err_data = nullptr;
    if ((flags & FI_PEEK) == 0) events_.erase(found);
  }
  arm();
  return sizeof to;
}

int Eq::try_wait() {
  if (!waiter.can_sleep()) return -FI_EINVAL;
  const Locked locked(waiter.lock());
  return arm() ? 0 : -FI_EAGAIN;
}

int open_eq(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** eq, void* context) noexcept {
  if (attributes == nullptr || eq == nullptr) return -FI_EINVAL;
  if ((attributes->flags & ~(FI_WRITE | FI_AFFINITY)) != 0) return -FI_EBADFLAGS;
  return guarded([&] {
    auto* made = new Eq(*static_cast<Fabric*>(fabric), sleeps(load<int>(&attributes->wait_obj)),
                        (attributes->flags & FI_WRITE) != 0);
    made->fid = {FI_CLASS_EQ, context, table_of<fi_ops>([](fi_ops& ops) {
                   ops.close = eq_close;
                   ops.control = [](fid* handle, int command, void* argument) {
                     return control_wait_object(object_of<Eq>(handle).waiter.fd(), command, argument);
                   };
                 })};
    made->ops = table_of<fi_ops_eq>([](fi_ops_eq& ops) {
      ops.read = eq_read;
      ops.readerr = eq_read_error;
      ops.write = eq_write;
      ops.sread = eq_sread;
      ops.strerror = eq_error_text;
    });
    *eq = made;
    return 0;
  });
}

}  // namespace rdmo
