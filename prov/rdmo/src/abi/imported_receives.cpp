// SPDX-License-Identifier: BSD-2-Clause
#include "abi/imported_receives.hpp"

#include "abi/posting.hpp"

namespace rdmo {
namespace {

using FoundSources = std::unordered_map<const peer_api::Entry*, fi_addr_t>;

// The owner's callback has no argument for it. lnx also passes other providers' entries, so none is read.
thread_local const FoundSources* found_sources = nullptr;

fi_addr_t find_source(peer_api::Entry* entry) noexcept {
  if (found_sources == nullptr) return FI_ADDR_UNSPEC;
  const auto found = found_sources->find(entry);
  return found != found_sources->end() ? found->second : FI_ADDR_UNSPEC;
}

}  // namespace

const peer_api::Receives::PeerTable& ImportedReceives::peer_table() noexcept {
  static constexpr peer_api::Receives::PeerTable kTable{
      sizeof kTable, {on_matched<true>, on_matched<true>}, {on_matched<false>, on_matched<false>}};
  return kTable;
}

ImportedReceives::ImportedReceives(const peer_api::Owner& owner, const Binding& binding)
    : owner_(owner), binding_(binding), imports_(binding.receive_cq.domain->imports) {
  const std::lock_guard calls(imports_.calls);
  imports_.receives.push_back(this);
  const Locked locked(binding_.lock);
  binding_.engine.inbox().receives().set_owner(*this);
}

// The engine has ended every loan.
ImportedReceives::~ImportedReceives() {
  const std::lock_guard calls(imports_.calls);
  reported_.splice(reported_.end(), ended_);
  if (!reported_.empty()) (void)binding_.receive_cq.forward();
  free_entries(binding_.receive_cq);
}

void ImportedReceives::leave() noexcept {
  const std::lock_guard calls(imports_.calls);
  if (std::erase(imports_.receives, this) == 0) return;
  const Locked locked(binding_.lock);
  start_matched();
  Inbox& inbox = binding_.engine.inbox();
  for (Messages& messages : unannounced_)
    messages.clear_and_dispose([&](Unexpected* message) { inbox.take_back(*message); });
  for (Leases* leases : {&queued_, &strangers_, &matched_}) {
    leases->clear_and_dispose([&](Lease* lease) {
      inbox.take_back(*lease->message);
      if (lease->entry != nullptr) peer_api::posted_in(lease->entry).peer_context = nullptr;
      pool_.destroy(*lease);
    });
  }
}

// ---- A message arrives

fi_addr_t ImportedReceives::source_of(Peer& sender) const noexcept {
  return binding_.tells_sources ? binding_.engine.context().peers().id_of(sender) : FI_ADDR_UNSPEC;
}

// Buffers that no receive of ours could have take nothing, so the receive ends as truncated.
Loan ImportedReceives::loan_of(Lease& lease, bool tagged) const noexcept {
  const peer_api::Posted& posted = peer_api::posted_in(lease.entry);
  ReceivePost post{.buffers = {},
                   .descriptor = first_of(posted.descriptors, posted.count),
                   .context = posted.context,
                   .tagged = tagged,
                   .reports = binding_.reports[(posted.flags & FI_COMPLETION) != 0 ? 1 : 0]};
  (void)check_buffers(posted.list, std::min(posted.count, kMaxBuffers), kMaxBuffers, post.buffers);
  return {post, &lease, !tagged && post.buffers.count != 0};
}

std::optional<Loan> ImportedReceives::match(const Envelope& envelope, Peer& sender) {
  if (!asks_at_once_) return std::nullopt;
  queue_missed();
  const bool tagged = envelope.is_tagged();
  if (!unannounced(tagged).empty()) return std::nullopt;
  Lease& lease = pool_.make(*this);
  const fi_addr_t source = source_of(sender);
  lease.knows_source = source != FI_ADDR_UNSPEC;
  const int result = owner_.get(tagged, {source, envelope.length, envelope.header.tag}, lease.entry);
  if (result == 0) return loan_of(lease, tagged);
  if (result == -FI_ENOENT) {
    missed_ = &lease;
  } else {
    pool_.destroy(lease);
  }
  return std::nullopt;
}

// The message has no data yet, so the owner hears of it later.
void ImportedReceives::queue(Unexpected& message) noexcept {
  if (missed_ != nullptr) {
    missed_->message = &message;
  } else {
    unannounced(message.envelope.is_tagged()).push_back(message);
  }
}

void ImportedReceives::queue_missed() noexcept {
  Lease* lease = std::exchange(missed_, nullptr);
  if (lease == nullptr) return;
  if (lease->message != nullptr) return (void)hand_to_owner(*lease);
  ended_.push_back(*lease);  // There was no memory for the message.
}

// If the owner refuses the message, it is announced again in the next read.
bool ImportedReceives::hand_to_owner(Lease& lease) noexcept {
  const Envelope& envelope = lease.message->envelope;
  peer_api::posted_in(lease.entry).peer_context = &lease;
  if ((envelope.header.flags & kHasData) != 0) peer_api::set_cq_data(lease.entry, envelope.header.data);
  {
    const Locked locked(binding_.lock);
    (lease.knows_source ? queued_ : strangers_).push_back(lease);
  }
  if (owner_.queue(envelope.is_tagged(), lease.entry) == 0) return true;
  const Locked locked(binding_.lock);
  unannounced(envelope.is_tagged()).push_front(*lease.message);
  lease.hook.unlink();
  ended_.push_back(lease);
  return false;
}

void ImportedReceives::announce() {
  for (const bool tagged : {false, true}) {
    while (announce_first(tagged)) continue;
  }
}

bool ImportedReceives::announce_first(bool tagged) {
  std::unique_lock locked(binding_.lock);
  if (unannounced(tagged).empty()) return false;
  Lease& lease = pool_.make(*this);
  Unexpected& message = unannounced(tagged).front();
  const peer_api::Match match{source_of(*message.sender), message.envelope.length,
                              message.envelope.header.tag};
  lease.message = &message;
  lease.knows_source = match.source != FI_ADDR_UNSPEC;
  locked.unlock();
  const int result = owner_.get(tagged, match, lease.entry);
  locked.lock();
  if (result != 0 && result != -FI_ENOENT) {
    pool_.destroy(lease);
    return false;
  }
  message.hook.unlink();
  if (result == 0) {
    matched_.push_back(lease);
    start_matched();
    return true;
  }
  locked.unlock();
  return hand_to_owner(lease);
}

// ---- The owner has a receive for it, or discards it

template <bool Starts>
int ImportedReceives::on_matched(peer_api::Entry* entry) noexcept {
  if (entry == nullptr) return -FI_EINVAL;
  auto* lease = static_cast<Lease*>(std::exchange(peer_api::posted_in(entry).peer_context, nullptr));
  if (lease == nullptr) return Starts ? -FI_ENOENT : 0;
  ImportedReceives& self = lease->holder;
  const Locked locked(self.binding_.lock);
  if (!Starts) lease->entry = nullptr;  // The owner frees it.
  lease->hook.unlink();
  self.matched_.push_back(*lease);
  self.start_matched();
  return 0;
}

void ImportedReceives::start_matched() noexcept {
  Engine& engine = binding_.engine;
  try {
    while (!matched_.empty()) {
      engine.inbox().receives().reserve();
      Lease& lease = matched_.front();
      lease.hook.unlink();
      Unexpected& message = *std::exchange(lease.message, nullptr);
      if (lease.entry != nullptr) {
        engine.inbox().start(message, loan_of(lease, message.envelope.is_tagged()));
      } else {
        pool_.destroy(lease);
        engine.inbox().dismiss(message);
      }
      engine.after_receive(nullptr);
    }
  } catch (const std::bad_alloc&) {
    // The next read tries again.
  }
}

void ImportedReceives::on_ended(void* loan) noexcept { ended_.push_back(*static_cast<Lease*>(loan)); }

// ---- A read of the queue

void ImportedReceives::before_progress() {
  if (binding_.lock.is_needed()) return;
  announce();
  asks_at_once_ = true;
}

void ImportedReceives::after_progress() {
  if (!binding_.lock.is_needed()) {
    asks_at_once_ = false;
    queue_missed();
  }
  announce();
  const Locked locked(binding_.lock);
  start_matched();
  reported_.splice(reported_.end(), ended_);
}

// An owner releases a multi-receive buffer when its last entry is freed, so that follows the completion.
void ImportedReceives::free_entries(const Cq& cq) noexcept {
  if (&cq != &binding_.receive_cq || reported_.empty()) return;
  for (const Lease& lease : reported_) owner_.free(lease.entry);
  const Locked locked(binding_.lock);
  while (!reported_.empty()) pool_.destroy(reported_.front());
}

// ---- Senders that are inserted after their messages

void ImportedReceives::update_sources(Domain& domain, const AddressBook& book) noexcept {
  if (!domain.can_import) return;
  const std::lock_guard calls(domain.imports.calls);
  for (ImportedReceives* each : domain.imports.receives) {
    if (&each->binding_.engine.context().book != &book || !each->binding_.tells_sources) continue;
    (void)guarded([&] {
      each->update_sources();
      return 0;
    });
  }
}

void ImportedReceives::update_sources() {
  FoundSources found;
  {
    const Locked locked(binding_.lock);
    for (const Lease& lease : strangers_) {
      const fi_addr_t source = source_of(*lease.message->sender);
      if (source != FI_ADDR_UNSPEC) found.emplace(lease.entry, source);
    }
    strangers_.remove_and_dispose_if([&](const Lease& lease) { return found.contains(lease.entry); },
                                     [&](Lease* lease) { queued_.push_back(*lease); });
  }
  if (found.empty()) return;
  found_sources = &found;
  owner_.update_sources(find_source);
  found_sources = nullptr;
}

}  // namespace rdmo
