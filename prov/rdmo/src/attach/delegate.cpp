#include "attach/delegate.hpp"

#include <fcntl.h>
#include <rdma/fi_errno.h>

#include "os/log.hpp"
#include "os/random.hpp"

namespace rdmo {

DelegatedDomain::DelegatedDomain(const Settings& settings) {
  if (settings.worker.empty()) return;
  try {
    attachment_ = Attachment::join(settings);
    id_ = attachment_->new_id();
  } catch (const Error& error) {
    if (error.fi_errno() == FI_EINVAL) throw;  // A bad setting.
    why_not_ = error;
  }
}

bool DelegatedDomain::check(const Settings& settings) {
  if (attachment_ && attachment_->alive()) return true;
  if (settings.worker.empty() && !settings.worker_required) return false;
  Error why = why_not_.value_or(Error(FI_ECONNRESET, "it has gone"));
  if (settings.worker.empty()) why = Error(FI_EINVAL, "that is not set");
  const std::string what = "no worker at FI_RDMO_WORKER=" + settings.worker + " (" + why.what() + ")";
  if (settings.worker_required) throw Error(why.fi_errno(), what + ", and FI_RDMO_WORKER_REQUIRED is set");
  log_warn("%s: one-sided requests are executed in this process", what.c_str());
  return false;
}

void DelegatedDomain::add(const Region& region) {
  if (!attachment_ || region.rights == 0) return;
  const auto entry = region_ids_.emplace(region.serial, attachment_->new_id()).first;
  try {
    attachment_->lend(id_, entry->second, region);
  } catch (...) {
    region_ids_.erase(entry);
    throw;
  }
}

void DelegatedDomain::bind(const Region& region, Counter& counter) {
  const auto lent = region_ids_.find(region.serial);
  if (lent == region_ids_.end()) return;
  const uint64_t id = counter_ids_.try_emplace(&counter, attachment_->new_id()).first->second;
  counters_[id] = &counter;
  attachment_->bind_counter(lent->second, id);
}

bool DelegatedDomain::remove(const Region& region) {
  const auto lent = region_ids_.find(region.serial);
  if (lent == region_ids_.end()) return true;
  try {
    attachment_->revoke(lent->second);
  } catch (const Error& error) {
    log_warn("a region stays open: %s", error.what());
    return false;
  }
  region_ids_.erase(lent);
  return true;
}

bool DelegatedDomain::refresh(const Region& region) {
  if (!remove(region)) return false;
  add(region);
  if (region.counter != nullptr) bind(region, *region.counter);
  return true;
}

void DelegatedDomain::forget(const Counter& counter) noexcept {
  if (const auto entry = counter_ids_.extract(&counter)) counters_.erase(entry.mapped());
}

DelegatedEndpoint::DelegatedEndpoint(DelegatedDomain& domain, Engine& engine, Address& name)
    : domain_(domain),
      attachment_(*domain.attachment_),
      engine_(engine),
      id_(attachment_.new_id()),
      fd_(Fd::open("dup", [&] { return fcntl(attachment_.fd(), F_DUPFD_CLOEXEC, 0); })) {
  const Port& port = engine.port();
  control::OpenEndpoint command{.where = {name.target.ip, 0}, .domain = domain.id_, .endpoint = id_};
  command.counts_reads = port.reporter.counter(Tally::kRemoteRead) != nullptr ? 1 : 0;
  command.counts_writes = port.reporter.counter(Tally::kRemoteWrite) != nullptr ? 1 : 0;
  for (const LinkKind kind : port.settings.links)
    command.links[command.link_count++] = static_cast<uint8_t>(kind);
  port.settings.iface.copy(command.iface.data(), command.iface.size() - 1);
  // A named service's address has no secret to derive from, and its peers learn this one from a Route.
  command.secret = name.is_named() ? random_value<Secret>() : worker_secret_for(name.secret);
  command.auth_key = port.auth_key.for_worker(command.secret).digest;
  command.realm = port.realm;
  const std::optional<NetAddress> listens = attachment_.open_endpoint(command);
  if (!listens) return;
  if (!name.is_named()) name.worker = *listens;
  engine_.delegate({.worker = *listens, .secret = command.secret}, name);
}

DelegatedEndpoint::~DelegatedEndpoint() { attachment_.close_endpoint(id_); }

unsigned DelegatedEndpoint::progress() {
  const Attachment::Collected collected = attachment_.collect(id_, mail_);
  const bool takes_over = !collected.alive && engine_.port().refusal != Reason::kNone;
  if (mail_.empty() && !takes_over) return collected.work;
  deliver();
  if (takes_over) engine_.take_over();
  return collected.work + 1;
}

bool DelegatedEndpoint::arm(Waiter& waiter) {
  attachment_.arm(waiter);
  return progress() == 0;
}

void DelegatedEndpoint::deliver() {
  const Port& port = engine_.port();
  const Reporter& reporter = port.reporter;
  auto notice = mail_.completions.begin();
  try {
    for (; notice != mail_.completions.end() && reporter.receive != nullptr; ++notice) {
      const fi_addr_t source = port.sources ? port.book.find_alias(notice->initiator) : FI_ADDR_NOTAVAIL;
      reporter.receive->push() = {
          {nullptr, notice->flags, notice->length, nullptr, notice->data, 0}, source, false};
    }
  } catch (const std::bad_alloc&) {
    // The rest wait until the queue has been read.
    mail_.completions.erase(mail_.completions.begin(), notice);
    return;
  }
  for (const auto& [id, count] : mail_.tallies) {
    Counter* counter = id == control::kRemoteReads ? reporter.counter(Tally::kRemoteRead) : nullptr;
    if (id == control::kRemoteWrites) counter = reporter.counter(Tally::kRemoteWrite);
    if (const auto bound = domain_.counters_.find(id); bound != domain_.counters_.end())
      counter = bound->second;
    if (counter != nullptr) counter->set(counter->value() + count);
  }
  mail_.completions.clear();
  mail_.tallies.clear();
}

}  // namespace rdmo
