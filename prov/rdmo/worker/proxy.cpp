#include "worker/proxy.hpp"

namespace rdmo::worker {
namespace {

// Data that streams straight into a region holds a place on the board for as long as its sender takes. Past
// this many, it is staged first, so that a stopped sender cannot hold them all.
constexpr int kMostStreamingNotices = control::kNoticeWindow / 4;

}  // namespace

Proxy::Proxy(Services services, const control::OpenEndpoint& command, std::unique_ptr<LentRegion> board,
             Settings settings, RegionTable& regions, const LinkOpener& opener, Address& self)
    : services_(services),
      counts_reads_(command.counts_reads != 0),
      counts_writes_(command.counts_writes != 0),
      notices_(std::move(board)),
      settings_(std::move(settings)),
      engine_({.settings = settings_,
               .regions = regions,
               .book = book_,
               .takes_messages = false,
               .auth_key = {command.auth_key},
               .realm = command.realm},
              opener, self, this) {}

bool Proxy::diverts(const TargetConnection& connection, const Access& access) const noexcept {
  if (access.header.pieces == 0 && notices_.far()) return true;
  if (access.header.has(kNotify) && streaming_notices_ >= kMostStreamingNotices) return true;
  return is_far(access) || !may_call(connection, access);
}

bool Proxy::is_far(const Access& access) const noexcept {
  return std::ranges::any_of(access.all_regions(), [](const Region* region) {
    return region != nullptr && worker::is_far(region->base);
  });
}

CallEnd Proxy::call(TargetConnection& connection, const Access& access, Payload& data, CallTurn& turn,
                    bool may_wait) {
  if (!must_wait(access)) return services_.executor.call(*this, connection, access, data, turn, may_wait);
  turn.leave();
  return {CallEnd::Kind::kLoading};
}

bool Proxy::watches(const Region& region) const noexcept {
  return counts_writes_ || worker::is_far(region.base) || lent(&region).count_index != 0 || delayed_ != 0 ||
         services_.executor.may_hold_back();
}

std::optional<Verdict> Proxy::plan(TargetConnection& connection, const Access& access, uint64_t& asked) {
  return !access.fault && must_wait(access) ? std::nullopt
                                            : services_.executor.plan(connection, access, asked);
}

std::optional<Verdict> Proxy::plan_placed(TargetConnection& connection, const Access& access, uint64_t& asked,
                                          const Placement& placement) {
  if (!access.fault && must_wait(access)) return std::nullopt;
  return services_.executor.plan(connection, access, asked, static_cast<const FarPlacement*>(&placement));
}

void Proxy::submit(TargetConnection& connection, const Access& access, Bytes data) {
  services_.executor.submit(*this, connection, access, data);
}

device::Extents Proxy::mapped_on_device(const Access& access) const {
  device::Extents pieces;
  if (!access.on_device || access.header.verb != Verb::kWrite) return pieces;
  for (size_t i = 0; i < access.header.pieces; ++i) {
    const LentRegion& region = lent(access.regions[i]);
    if (region.method != control::AccessMethod::kDevice) return {};
    const iovec& piece = access.extents[i];
    pieces.add(region.device_memory, region.mapped_address(address_of(piece.iov_base) & ~kFarBit),
               piece.iov_len);
  }
  return pieces;
}

bool Proxy::copies_at_once(const Access& access) const noexcept {
  return std::ranges::all_of(access.all_regions(), [](const Region* region) {
    return !worker::is_far(region->base) || lent(region).method == control::AccessMethod::kCma;
  });
}

bool Proxy::may_meet_holes(const Access& access) const noexcept {
  for (size_t i = 0; i < access.header.places(); ++i) {
    const iovec& extent = access.extents[i];
    if (lent(access.regions[i]).file.overlaps(address_of(extent.iov_base) & ~kFarBit, extent.iov_len))
      return true;
  }
  return false;
}

void Proxy::on_submitted(const Access& access) noexcept {
  if (access.header.has(kNotify)) ++submitted_notices_;
  engine_.context().heap().add(access.total);
}

void Proxy::on_ended(const Address& initiator, const Access& access, bool applied) noexcept {
  if (access.header.has(kNotify)) --submitted_notices_;
  engine_.context().heap().remove(access.total);
  if (!applied) return;
  engine_.context().stats().add(Stat::kExecuted);
  notify(initiator, access);
}

// The initiator's answer comes later, so a target that hears from the initiator finds the notice on its
// board.
void Proxy::notify(const Address& initiator, const Access& access) noexcept {
  ++services_.counts.requests;
  const RequestHeader& header = access.header;
  if (header.has(kNotify)) {
    notices_.add(
        {notification_flags(header), access.total, access.cq_data, initiator.secret, initiator.target, {}});
  }
  if (header.has(kFetch) ? counts_reads_ : counts_writes_)
    notices_.count(header.has(kFetch) ? control::kRemoteReads : control::kRemoteWrites);
  if (header.writes()) count_regions(access);
}

// Counts a request once on each counter, however many pieces or regions share it.
void Proxy::count_regions(const Access& access) noexcept {
  const std::span regions = access.all_regions();
  for (const Region* region : regions) {
    const size_t index = lent(region).count_index;
    if (index == 0 || counted_[index]) continue;
    counted_[index] = true;
    notices_.count(index);
  }
  for (const Region* region : regions) counted_[lent(region).count_index] = false;
}

unsigned Proxy::pump() {
  if (services_.to_target.owes_replies() || !notices_.take_news()) return 0;
  services_.to_target.send(control::Doorbell{});
  return 1;
}

}  // namespace rdmo::worker
