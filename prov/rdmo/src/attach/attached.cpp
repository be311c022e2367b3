#include "attach/attached.hpp"

#include <fcntl.h>
#include <rdma/fi_errno.h>

#include "os/log.hpp"
#include "os/random.hpp"

namespace rdmo {
namespace {

// An initiator that has been silent for so long looks for a recall before it posts again.
constexpr Instant kRecallGrace = std::chrono::milliseconds(100);

}  // namespace

AttachedDomain::AttachedDomain(const Settings& settings) {
  if (settings.worker.empty()) return;
  try {
    attachment_ = Attachment::join(settings);
    id_ = attachment_->new_id();
  } catch (const Error& error) {
    if (error.fi_errno() == FI_EINVAL) throw;  // A bad setting.
    why_not_ = error;
  }
}

bool AttachedDomain::check(const Settings& settings) {
  if (attachment_ && attachment_->alive(settings.worker_required)) return true;
  if (settings.worker.empty() && !settings.worker_required) return false;
  Error why = why_not_.value_or(Error(FI_ECONNRESET, "it has gone"));
  if (settings.worker.empty()) why = Error(FI_EINVAL, "that is not set");
  const std::string what = "no worker at FI_RDMO_WORKER=" + settings.worker + " (" + why.what() + ")";
  if (settings.worker_required) throw Error(why.fi_errno(), what + ", and FI_RDMO_WORKER_REQUIRED is set");
  log_warn("%s: one-sided requests are executed in this process", what.c_str());
  return attachment_ != nullptr;
}

uint64_t AttachedDomain::lend(const Region& region) {
  if (!attachment_ || region.rights == 0) return 0;
  const uint64_t region_id = attachment_->new_id();
  attachment_->lend(id_, region_id, region);
  return region_id;
}

size_t AttachedDomain::count_index_for(Counter& counter) {
  auto place = std::ranges::find(counters_, &counter);
  if (place == counters_.end()) place = std::ranges::find(counters_, nullptr);
  if (place == counters_.end()) {
    if (counters_.size() == control::kRegionCounts)
      throw Error(FI_ENOSPC, "with a worker, at most 4096 of a domain's counters are bound to regions");
    place = counters_.insert(place, nullptr);
  }
  *place = &counter;
  return control::kFirstRegionCount + static_cast<size_t>(place - counters_.begin());
}

bool AttachedDomain::revoke(uint64_t region_id) {
  try {
    if (region_id != 0) attachment_->revoke(region_id);
  } catch (const Error& error) {
    log_warn("a region stays open: %s", error.what());
    return false;
  }
  return true;
}

void AttachedDomain::forget(const Counter& counter) noexcept {
  const auto place = std::ranges::find(counters_, &counter);
  if (place == counters_.end()) return;
  *place = nullptr;
  for (AttachedEndpoint* endpoint : endpoints_)
    endpoint->discard_count(control::kFirstRegionCount + static_cast<size_t>(place - counters_.begin()));
}

AttachedEndpoint::AttachedEndpoint(AttachedDomain& domain, Engine& engine, const Address& name,
                                   const NetAddress& bound)
    : domain_(domain),
      attachment_(*domain.attachment_),
      engine_(engine),
      fd_(Fd::open("dup", [&] { return fcntl(attachment_.fd(), F_DUPFD_CLOEXEC, 0); })) {
  const Context& context = engine.context();
  control::OpenEndpoint& command = record_.command;
  command.where = {name.is_named() ? bound.ip : name.target.ip, 0};
  command.domain = domain.id_;
  command.endpoint = attachment_.new_id();
  command.counts_reads = context.reporter.counter(CounterKind::kRemoteRead) != nullptr ? 1 : 0;
  command.counts_writes = context.reporter.counter(CounterKind::kRemoteWrite) != nullptr ? 1 : 0;
  for (const LinkKind kind : context.settings.links)
    command.links[command.link_count++] = static_cast<uint8_t>(kind);
  context.settings.iface.copy(command.iface.data(), command.iface.size() - 1);
  command.ports = context.settings.ports;
  command.has_dscp = context.settings.dscp ? 1 : 0;
  command.dscp = context.settings.dscp.value_or(0);
  // A named service's address has no secret to derive from, and its peers learn this one from a Server frame.
  command.secret = name.is_named() ? random_value<Secret>() : worker_secret_for(name.secret);
  command.auth_key = context.auth_key.for_worker(command.secret).digest;
  command.realm = context.realm;
  route_.secret = command.secret;
  if (name.is_named() && attachment_.is_local())
    record_.sockets = listeners_.emplace(engine.context().links().poller()).sockets();
  attachment_.open_endpoint(record_);
}

void AttachedEndpoint::start(Address& name) {
  domain_.endpoints_.push_back(this);
  NetAddress listens;
  attachment_.visit([&] { listens = record_.listens; });
  // An address that names itself as the worker makes its peers ask.
  if (!name.is_named()) name.worker = listens != NetAddress{} ? listens : name.target;
  engine_.rename(name);
  engine_.vacate();
  progress();
}

// The queue and the counters outlive the endpoint, and get what it has acknowledged until its end.
AttachedEndpoint::~AttachedEndpoint() {
  std::erase(domain_.endpoints_, this);
  deliver_counts();
  (void)deliver_notices();
}

unsigned AttachedEndpoint::collect(SharedRound* round) {
  Handover& handover = engine_.handover();
  const Attachment::Report report{
      handover.is_asked(), handover.holds_requests(),
      handover.state() == Handover::State::kRecalling && handover.is_recalled(kRecallGrace)};
  unsigned work = 0;
  const Attachment::Collected collected = attachment_.collect(record_, report, round, [&] {
    // In this order, whoever sees a count finds the CQ data of the requests that it counts.
    work += deliver_counts();
    const std::optional<uint64_t> notices = deliver_notices();
    work += static_cast<unsigned>(notices.value_or(0));
    return notices ? std::optional(take_credit()) : std::nullopt;
  });
  return collected.work + work + follow(collected);
}

// Returns 1 if the engine's state has changed.
unsigned AttachedEndpoint::follow(const Attachment::Collected& collected) {
  using State = Handover::State;
  const State state = engine_.handover().state();
  switch (collected.duty) {
    case Attachment::Duty::kDelegate:
      if (state == State::kDelegated && route_.worker == collected.listens) return 0;
      route_.worker = collected.listens;
      engine_.delegate(route_);
      break;
    case Attachment::Duty::kWait:
      if (state == State::kVacant) return 0;
      engine_.vacate();
      break;
    case Attachment::Duty::kStandIn:
      if (state == State::kStandIn) return 0;
      if (state == State::kDelegated) engine_.vacate();
      engine_.stand_in();
      break;
    case Attachment::Duty::kRecall:
      if (state == State::kRecalling) return 0;
      engine_.recall();
      break;
  }
  return 1;
}

// The worker gets no credit while the queue is full.
uint64_t AttachedEndpoint::take_credit() noexcept {
  const CompletionRing* queue = engine_.context().reporter.receive;
  if (record_.boards.empty() || (queue != nullptr && queue->is_full())) return 0;
  return record_.boards.back().take_credit();
}

bool AttachedEndpoint::arm(Waiter& waiter) {
  attachment_.arm(waiter);
  return progress_after_arming(waiter) == 0;
}

void AttachedEndpoint::discard_count(size_t index) noexcept {
  attachment_.visit([&] {
    for (NoticeReader& board : record_.boards) board.take_count(index);
  });
}

unsigned AttachedEndpoint::deliver_counts() noexcept {
  unsigned changed = 0;
  const auto add = [&](size_t index, Counter* counter) {
    if (counter == nullptr) return;
    uint64_t count = 0;
    for (NoticeReader& board : record_.boards) count += board.take_count(index);
    if (count == 0) return;
    counter->add(count);
    ++changed;
  };
  const Reporter& reporter = engine_.context().reporter;
  add(control::kRemoteReads, reporter.counter(CounterKind::kRemoteRead));
  add(control::kRemoteWrites, reporter.counter(CounterKind::kRemoteWrite));
  size_t index = control::kFirstRegionCount;
  for (Counter* counter : domain_.counters_) add(index++, counter);
  return changed;
}

// False if the queue has no room, so that the notice waits until that has been read.
bool AttachedEndpoint::deliver(const control::Notice& notice) noexcept {
  const Context& context = engine_.context();
  if (context.reporter.receive == nullptr) return true;
  const Address alias{.target = notice.target, .worker = {}, .secret = notice.secret};
  const fi_addr_t source =
      context.sources ? context.book.id_at(context.book.find_alias(alias)) : FI_ADDR_NOTAVAIL;
  try {
    context.reporter.receive->push() = {
        {nullptr, notice.flags, notice.length, nullptr, notice.data, 0}, source, false};
  } catch (const std::bad_alloc&) {
    return false;
  }
  return true;
}

// Returns how many notices it has taken, or nothing if a board is unsound. The counts have been delivered.
std::optional<uint64_t> AttachedEndpoint::deliver_notices() noexcept {
  uint64_t taken = 0;
  for (std::deque<NoticeReader>& boards = record_.boards; !boards.empty(); boards.pop_front()) {
    NoticeReader& board = boards.front();
    uint64_t waiting = board.waiting();
    if (waiting > control::kNoticeWindow) {
      boards.pop_front();
      return std::nullopt;
    }
    for (; waiting != 0 && deliver(board.front()); --waiting, ++taken) board.pop();
    if (waiting != 0 || boards.size() == 1) break;
  }
  return taken;
}

}  // namespace rdmo
