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
  context_.executor.submit(*this, connection, access, data);
}

void Proxy::on_submitted(const Access& access) noexcept {
  if (access.header.has(kNotify)) ++promised_;
}

void Proxy::on_ended(const Address& initiator, const Access& access, bool applied) noexcept {
  if (access.header.has(kNotify)) --promised_;
  if (applied) announce(initiator, access);
}

// The notices leave before the initiator's answer, so a target that hears from the initiator finds them
// there.
void Proxy::announce(const Address& initiator, const Access& access) {
  ++context_.counts.requests;
  const RequestHeader& header = access.header;
  if (header.has(kNotify)) {
    completions_.push_back({.endpoint = id_,
                            .flags = notification_flags(header),
                            .length = access.total,
                            .data = access.cq_data,
                            .initiator = initiator});
  }
  if (header.has(kFetch) ? counts_reads_ : counts_writes_)
    ++tallies_[header.has(kFetch) ? control::kRemoteReads : control::kRemoteWrites];
  if (header.writes()) count_regions(access);
  if (!completions_.empty() || !tallies_.empty()) pump();
}

// Once on each counter, however many pieces or regions share it.
void Proxy::count_regions(const Access& access) {
  counted_.clear();
  for (const Region* region : std::span(access.regions, access.header.pieces)) {
    const uint64_t counter = lent(region).counter_id;
    if (counter == 0 || std::ranges::find(counted_, counter) != counted_.end()) continue;
    counted_.push_back(counter);
    ++tallies_[counter];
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
  for (; !tallies_.empty() && !target.owes_replies(); ++sent) {
    const auto [counter, count] = *tallies_.begin();
    target.send(control::TallyNotice{.endpoint = id_, .counter = counter, .count = count});
    tallies_.erase(tallies_.begin());
  }
  return sent;
}

}  // namespace rdmo::worker
