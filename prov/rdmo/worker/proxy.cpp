#include "worker/proxy.hpp"

namespace rdmo::worker {

Proxy::Proxy(Context context, const control::OpenEndpoint& command, Settings settings, RegionTable& regions,
             const LinkOpener& opener, Address& self)
    : context_(context),
      id_(command.endpoint),
      counts_reads_(command.counts_reads != 0),
      counts_writes_(command.counts_writes != 0),
      settings_(std::move(settings)),
      engine_({.settings = settings_,
               .regions = regions,
               .book = book_,
               .reporter = {},
               .offload = this,
               .auth_key = {command.auth_key},
               .realm = command.realm},
              opener, self) {}

bool Proxy::diverts(const Connection& connection, const Access& access) const noexcept {
  const auto far = [](const Region* region) { return region != nullptr && is_far(region->base); };
  return std::any_of(access.regions, access.regions + access.header.pieces, far) || must_wait(access) ||
         context_.executor.holds_back(connection);
}

bool Proxy::watches(const Region& region) const noexcept {
  return counts_writes_ || is_far(region.base) || lent(&region).counter_id != 0 || delayed_ != 0 ||
         context_.executor.has_batches();
}

std::optional<Verdict> Proxy::plan(Connection& connection, const Access& access, uint64_t& asked) {
  return !access.fault && must_wait(access) ? std::nullopt
                                            : context_.executor.plan(connection, access, asked);
}

void Proxy::submit(Connection& connection, const Access& access, Bytes data) {
  // Once the request has been applied it is too late to find no memory for its counts.
  find_counters(access);
  for (const uint64_t counter : counted_) tallies_.try_emplace(counter);
  context_.executor.submit(*this, connection, access, data);
}

void Proxy::on_submitted(const Access& access) noexcept {
  if (access.header.has(kNotify)) ++promised_;
  ++submitted_;
}

void Proxy::on_ended(const Address& initiator, const Access& access, bool applied) noexcept {
  if (access.header.has(kNotify)) --promised_;
  --submitted_;
  try {
    if (applied) announce(initiator, access);
  } catch (const std::bad_alloc&) {
    context_.to_target.give_up();  // Only for a counter that was bound since the request was submitted.
  }
}

// The notices leave before the initiator's answer, so a target that hears from the initiator finds them
// there.
void Proxy::announce(const Address& initiator, const Access& access) {
  ++context_.counts.requests;
  const RequestHeader& header = access.header;
  if (header.has(kNotify)) {
    // Large writes to mapped memory take no place while their data comes.
    if (completions_.size() + promised_ >= completions_.capacity())
      completions_.set_capacity(2 * completions_.capacity());
    completions_.push_back({.endpoint = id_,
                            .flags = notification_flags(header),
                            .length = access.total,
                            .data = access.cq_data,
                            .initiator = initiator});
  }
  find_counters(access);
  for (const uint64_t counter : counted_) ++tallies_[counter];
  if (!completions_.empty() || !counted_.empty()) pump();
}

// Each once, however many pieces or regions share it.
void Proxy::find_counters(const Access& access) {
  const RequestHeader& header = access.header;
  counted_.clear();
  if (header.has(kFetch) ? counts_reads_ : counts_writes_)
    counted_.push_back(header.has(kFetch) ? control::kRemoteReads : control::kRemoteWrites);
  for (const Region* region : std::span(access.regions, header.writes() ? header.pieces : 0)) {
    const uint64_t counter = lent(region).counter_id;
    if (counter != 0 && std::ranges::find(counted_, counter) == counted_.end()) counted_.push_back(counter);
  }
}

bool Proxy::add_credit(uint64_t notices) noexcept {
  if (notices > control::kNoticeWindow - credit_) return false;
  credit_ += notices;
  return true;
}

unsigned Proxy::pump() {
  Outbox& target = context_.to_target;
  unsigned sent = 0;
  for (; !completions_.empty() && credit_ != 0 && !target.owes_replies(); --credit_, ++sent) {
    target.send(completions_.front());
    completions_.pop_front();
  }
  for (auto next = tallies_.begin(); next != tallies_.end() && !target.owes_replies();) {
    if (next->second != 0) {
      target.send(control::TallyNotice{
          .endpoint = id_, .counter = next->first, .count = std::exchange(next->second, 0)});
      ++sent;
    }
    next = submitted_ == 0 ? tallies_.erase(next) : std::next(next);
  }
  return sent;
}

}  // namespace rdmo::worker
