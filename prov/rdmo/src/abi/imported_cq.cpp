// SPDX-License-Identifier: BSD-2-Clause
#include "abi/imported_cq.hpp"

#include "abi/cntr.hpp"
#include "abi/imported_receives.hpp"

namespace rdmo {
namespace {

struct ImportedCntr : Cntr {
  ImportedCntr(Domain& its_domain, peer_api::Counter& its_owner)
      : Cntr(its_domain, false), owner(its_owner) {}

  peer_api::Counter& owner;
};

int drive(Waiter& waiter) noexcept {
  return guarded_data([&] {
    const Locked locked(waiter.lock());
    waiter.poll();
    return 0;
  });
}

ssize_t read_imported_cq(fid_cq* handle, void* /*buffer*/, size_t count) noexcept {
  if (count != 0) return -FI_ENOSYS;
  return guarded([&] {
    static_cast<ImportedCq*>(handle)->progress();
    return 0;
  });
}

// Imports::calls covers what the owner has been told.
uint64_t read_imported_cntr(fid_cntr* handle) noexcept {
  auto& cntr = *static_cast<ImportedCntr*>(handle);
  const NoCancel no_cancel;
  const std::lock_guard calls(cntr.domain->imports.calls);
  (void)drive(cntr.counter.waiter());
  for (; cntr.value_told != cntr.counter.value(); ++cntr.value_told) cntr.owner.owner->add(&cntr.owner);
  for (; cntr.errors_told != cntr.counter.errors(); ++cntr.errors_told)
    cntr.owner.owner->add_error(&cntr.owner);
  return 0;
}

}  // namespace

void ImportedCq::progress() {
  const std::lock_guard calls(domain->imports.calls);
  // No step may be left out for want of memory in another.
  const auto for_each_endpoint = [&](auto step) {
    for (ImportedReceives* each : domain->imports.receives) {
      if (!each->reports_to(*this)) continue;
      (void)guarded_data([&] {
        step(*each);
        return 0;
      });
    }
  };
  for_each_endpoint([](ImportedReceives& each) { each.before_progress(); });
  (void)drive(queue.waiter());
  for_each_endpoint([](ImportedReceives& each) { each.after_progress(); });
  if (forward()) for_each_endpoint([&](ImportedReceives& each) { each.free_entries(*this); });
}

bool ImportedCq::forward() noexcept {
  do {
    for (; !unwritten_.empty(); unwritten_ = unwritten_.subspan(1)) {
      const fi_cq_tagged_entry& entry = unwritten_.front().entry;
      if (owner_.owner->write(&owner_, entry.op_context, entry.flags, entry.len, entry.buf, entry.data,
                              entry.tag, unwritten_.front().source) < 0)
        return false;
    }
    if (error_ && owner_.owner->write_error(&owner_, &error_->entry) < 0) return false;
    error_.reset();
  } while (take_more());
  return true;
}

bool ImportedCq::take_more() noexcept {
  std::unique_lock locked(queue.waiter().lock());
  const ssize_t count = queue.read(taken_.size(), [&](std::span<const Completion> run, size_t number) {
    std::ranges::copy(run, &taken_[number]);
  });
  locked.unlock();
  if (count > 0) unwritten_ = std::span(taken_).first(static_cast<size_t>(count));
  if (count != -FI_EAVAIL) return count > 0;
  Error error{};
  // src_addr, which an older API version does not fill.
  store(reinterpret_cast<std::byte*>(&error) + Cq::kErrorSourceAt, fi_addr_t{FI_ADDR_NOTAVAIL});
  if (ordinary_.readerr(this, &error.entry, 0) == 1) error_ = error;
  return error_.has_value();
}

int open_imported_cq(Domain& domain, size_t size, const fi_ops_cq& ordinary, fid_cq** cq,
                     void* context) noexcept {
  auto* owner = domain.can_import ? peer_api::imported<peer_api::Queue>(context) : nullptr;
  if (owner == nullptr || owner->owner->write == nullptr || owner->owner->write_error == nullptr)
    return -FI_EINVAL;
  return guarded([&] {
    auto* made = new ImportedCq(domain, size, *owner, ordinary);
    made->fid = {FI_CLASS_CQ, context,
                 table_of<fi_ops>([](fi_ops& ops) { ops.close = close_in_domain<ImportedCq>; })};
    made->ops = table_of<fi_ops_cq>([](fi_ops_cq& ops) {
      ops.read = read_imported_cq;
      ops.strerror = [](fid_cq* handle, int code, const void* data, char* to, size_t length) {
        return static_cast<ImportedCq*>(handle)->ordinary().strerror(handle, code, data, to, length);
      };
    });
    *cq = made;
    return 0;
  });
}

int open_imported_cntr(Domain& domain, fid_cntr** cntr, void* context) noexcept {
  auto* owner = domain.can_import ? peer_api::imported<peer_api::Counter>(context) : nullptr;
  if (owner == nullptr || owner->owner->add == nullptr || owner->owner->add_error == nullptr)
    return -FI_EINVAL;
  return guarded([&] {
    auto* made = new ImportedCntr(domain, *owner);
    made->fid = {FI_CLASS_CNTR, context,
                 table_of<fi_ops>([](fi_ops& ops) { ops.close = close_in_domain<ImportedCntr>; })};
    made->ops = table_of<fi_ops_cntr>([](fi_ops_cntr& ops) { ops.read = read_imported_cntr; });
    *cntr = made;
    return 0;
  });
}

}  // namespace rdmo
