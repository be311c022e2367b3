// An endpoint's bindings and its life. Its options are in endpoint_ops.cpp.
#include "abi/endpoint.hpp"

#include <thread>

#include "abi/imported_receives.hpp"
#include "os/interfaces.hpp"
#include "os/random.hpp"

namespace rdmo {
namespace {

// In the order of CounterKind.
constexpr std::array<uint64_t, 6> kCountedEvents{FI_SEND,  FI_RECV,        FI_READ,
                                                 FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE};

Address name_for(const Domain& domain, const fi_info& info) {
  if (info.src_addr == nullptr)
    return Address::named(local_address(domain.settings.iface, domain.format.family()));
  const std::optional<Address> address = domain.format.decode(info.src_addr, info.src_addrlen);
  if (!address) throw Error(FI_EINVAL, "src_addr is not an address in the domain's format");
  return *address;
}

// The code points are RFC 4594's. Best effort gets the links' defaults, since RoCE needs its lossless class.
std::optional<uint8_t> dscp_of(uint32_t tclass) noexcept {
  switch (tclass) {
    case FI_TC_LOW_LATENCY:
      return 18;
    case FI_TC_DEDICATED_ACCESS:
      return 46;
    case FI_TC_BULK_DATA:
      return 10;
    case FI_TC_SCAVENGER:
      return 8;
    case FI_TC_NETWORK_CTRL:
      return 48;
    default:
      return (tclass & FI_TC_DSCP) != 0 ? std::optional<uint8_t>(tclass & 0x3f) : std::nullopt;
  }
}

Settings settings_for(const Domain& domain, const fi_info& info) {
  const uint32_t own = info.tx_attr != nullptr ? info.tx_attr->tclass : 0;
  Settings settings = domain.settings;
  settings.dscp = dscp_of(own != FI_TC_UNSPEC ? own : domain.tclass);
  return settings;
}

}  // namespace

Endpoint::Endpoint(Domain& owner, const fi_info& info)
    : fid_ep{},
      domain(owner),
      lock(owner.threading),
      transmit_flags(info.tx_attr != nullptr ? info.tx_attr->op_flags : 0),
      receive_flags(info.rx_attr != nullptr ? info.rx_attr->op_flags : 0),
      caps(caps_for(info.caps)),
      transmit_buffers(transmit_buffers_for(info)),
      name(name_for(owner, info)),
      ordering_(ordering_for(info)),
      auth_key_(auth_key_in(info.ep_attr, owner.default_auth_key)),
      settings_(settings_for(owner, info)),
      needs_srx_(uses_shared_receives(info)) {}

Endpoint::~Endpoint() { stop(); }

void Endpoint::for_each_waiter(auto visit) {
  for (Cq* cq : {transmit_cq_.get(), receive_cq_.get()}) {
    if (cq != nullptr) visit(cq->queue.waiter());
  }
  for (const Use<Cntr>& cntr : cntrs_) {
    if (cntr) visit(cntr->counter.waiter());
  }
  if (groups && groups->eq != nullptr) visit(groups->eq->waiter);
}

void Endpoint::drive(Progressor& source) {
  for_each_waiter([&](Waiter& waiter) { waiter.add(source, lock); });
  domain->add_endpoint(source, lock);
}

void Endpoint::abandon(Progressor& source) noexcept {
  for_each_waiter([&](Waiter& waiter) { waiter.remove(source); });
  domain->remove_endpoint(source);
}

void Endpoint::stop_driving() noexcept {
  const ControlLocked control(domain->control);
  if (attached_) abandon(*attached_);
  if (engine) abandon(*engine);
}

int Endpoint::finish() noexcept {
  if (!engine) return 0;
  stop_driving();
  leave_srx();
  // The engine still hears of regions that close, so each round needs the locks, and no pause has them.
  std::unique_lock control(domain->control);
  std::unique_lock locked(lock);
  const bool delivered = engine->close(domain->settings.timeout, [&](Instant pause) {
    locked.unlock();
    control.unlock();
    std::this_thread::sleep_for(pause);
    control.lock();
    locked.lock();
  });
  return delivered ? 0 : -FI_ETIMEDOUT;
}

// Undoes enable, or as much of it as was done.
void Endpoint::stop() noexcept {
  stop_driving();
  leave_srx();
  // It ends after the engine, and under no lock.
  const std::unique_ptr<ReceiveOwner> receive_owner = std::move(receive_owner_);
  if (attached_) attached_->close();
  const ControlLocked control(domain->control);
  {
    const Locked locked(lock);
    attached_.reset();
    groups.reset();
    engine.reset();
    domain->control.remove_endpoint(lock);
  }
  if (receive_ring_ != nullptr && receive_ring_ != transmit_ring_)
    receive_cq_->queue.close_ring(*receive_ring_);
  if (transmit_ring_ != nullptr) transmit_cq_->queue.close_ring(*transmit_ring_);
  transmit_ring_ = receive_ring_ = nullptr;
}

bool Endpoint::has_worker() {
  if (attached_) attached_->progress();
  return engine->has_worker();
}

int Endpoint::bind(struct fid& bound, uint64_t flags) {
  if (engine) return -FI_EOPBADSTATE;
  switch (bound.fclass) {
    case FI_CLASS_CQ:
      return bind_cq(object_of<Cq>(&bound), flags);
    case FI_CLASS_CNTR:
      return bind_cntr(object_of<Cntr>(&bound), flags);
    case FI_CLASS_SRX_CTX:
      return bind_srx(object_of<Srx>(&bound), flags);
    case FI_CLASS_AV:
      if (object_of<Av>(&bound).domain.get() != domain.get()) return -FI_EDOMAIN;
      if (av_) return -FI_EINVAL;
      av_.start(object_of<Av>(&bound));
      return 0;
    case FI_CLASS_EQ:
      if (eq_) return -FI_EINVAL;
      eq_.start(object_of<Eq>(&bound));
      return 0;
    default:
      return -FI_EINVAL;
  }
}

int Endpoint::bind_srx(Srx& srx, uint64_t flags) {
  constexpr uint64_t kMatchingCaps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_MULTI_RECV;
  if (flags != 0) return -FI_EBADFLAGS;
  if (srx.domain.get() != domain.get()) return -FI_EDOMAIN;
  if (srx_ || (!srx.owner && (caps & kMatchingCaps & ~srx.caps) != 0)) return -FI_EINVAL;
  srx_.start(srx);
  return 0;
}

// Only a read of an owner's queue may ask that owner for buffers, so no other queue may be waited on.
int Endpoint::check_srx() const noexcept {
  if (!srx_) return needs_srx_ ? -FI_EOPBADSTATE : 0;
  if (!srx_->owner) return hears_of_receives() ? 0 : -FI_ENOCQ;
  return receive_cq_ && receive_cq_->is_imported && (!transmit_cq_ || transmit_cq_->is_imported) ? 0
                                                                                                 : -FI_ENOCQ;
}

void Endpoint::join_srx() {
  const std::array reports{unasked_receive_, asked_receive_};
  if (srx_->owner) {
    const ImportedReceives::Binding binding{*engine,
                                            lock,
                                            static_cast<ImportedCq&>(*receive_cq_),
                                            transmit_cq_.get(),
                                            reports,
                                            (caps & (FI_DIRECTED_RECV | FI_SOURCE)) != 0};
    receive_owner_ = std::make_unique<ImportedReceives>(*srx_->owner, binding);
    return;
  }
  const ControlLocked control(domain->control);
  const Locked locked(lock);
  if (const AddressBook* book = srx_->receives.book(); book != nullptr && book != &av_->book)
    throw Error(FI_EINVAL, "the endpoints of a shared receive context need the same address vector");
  receive_owner_ = std::make_unique<SharedReceives::Member>(srx_->receives, *engine, reports);
}

void Endpoint::leave_srx() noexcept {
  if (!receive_owner_) return;
  if (srx_->owner) return receive_owner_->leave();
  const ControlLocked control(domain->control);
  const Locked locked(lock);
  receive_owner_->leave();
}

void Endpoint::cancel(const void* op_context) {
  if (!srx_ || !srx_->receives.cancel(op_context)) engine->cancel(op_context);
}

int Endpoint::bind_cq(Cq& cq, uint64_t flags) {
  const bool transmit = (flags & FI_TRANSMIT) != 0;
  const bool receive = (flags & FI_RECV) != 0;
  const bool selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
  if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) != 0 || (!transmit && !receive))
    return -FI_EBADFLAGS;
  if (cq.domain.get() != domain.get()) return -FI_EDOMAIN;
  if ((transmit && transmit_cq_) || (receive && receive_cq_)) return -FI_EINVAL;
  if (transmit) {
    transmit_cq_.start(cq);
    inject_entry = CompletionSpec::Entry::kOnFailure;
    asked_entry_ = CompletionSpec::Entry::kAlways;
    unasked_entry_ = selective ? CompletionSpec::Entry::kOnFailure : CompletionSpec::Entry::kAlways;
  }
  if (receive) {
    receive_cq_.start(cq);
    asked_receive_ = true;
    unasked_receive_ = !selective;
  }
  return 0;
}

int Endpoint::check_cntr(const Cntr& cntr, uint64_t flags) const noexcept {
  uint64_t unknown = flags;
  bool taken = false;
  for (size_t i = 0; i < cntrs_.size(); ++i) {
    unknown &= ~kCountedEvents[i];
    taken = taken || ((flags & kCountedEvents[i]) != 0 && cntrs_[i]);
  }
  if (unknown != 0) return -FI_EBADFLAGS;
  if (cntr.domain.get() != domain.get()) return -FI_EDOMAIN;
  return taken ? -FI_EINVAL : 0;
}

int Endpoint::bind_cntr(Cntr& cntr, uint64_t flags) {
  if (const int error = check_cntr(cntr, flags)) return error;
  for (size_t i = 0; i < cntrs_.size(); ++i) {
    if ((flags & kCountedEvents[i]) != 0) cntrs_[i].start(cntr);
  }
  return 0;
}

// Peers may hold mappings and NIC keys by now, and a counter of their operations would miss those accesses.
int Endpoint::bind_late(Cntr& cntr, uint64_t flags) {
  if (const int error = check_cntr(cntr, flags); error != 0 || flags == 0) return error;
  if ((flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0) return -FI_EOPBADSTATE;
  const ControlLocked control(domain->control);
  Waiter& waiter = cntr.counter.waiter();
  try {
    if (attached_) waiter.add(*attached_, lock);
    waiter.add(*engine, lock);
  } catch (...) {
    // A counter that drove the endpoint already has been given nothing, so it cannot have failed.
    if (attached_) waiter.remove(*attached_);
    throw;
  }
  const Locked locked(lock);
  for (size_t i = 0; i < cntrs_.size(); ++i) {
    if ((flags & kCountedEvents[i]) == 0) continue;
    cntrs_[i].start(cntr);
    engine->context().reporter.counters[i] = &cntr.counter;
  }
  open_for_posts();
  return 0;
}

int Endpoint::permit_shared_memory(bool permitted) {
  if (engine) return -FI_EOPBADSTATE;
  auto links = domain->settings.links;
  if (!permitted) std::erase(links, LinkKind::kShm);
  if (links.empty()) return -FI_EOPNOTSUPP;
  settings_.links = std::move(links);
  return 0;
}

bool Endpoint::hears_of_sends() const noexcept {
  return transmit_cq_ ||
         std::ranges::any_of(
             std::array{CounterKind::kSend, CounterKind::kRead, CounterKind::kWrite},
             [&](CounterKind counted) { return static_cast<bool>(cntrs_[static_cast<size_t>(counted)]); });
}

bool Endpoint::hears_of_receives() const noexcept {
  return receive_cq_ || cntrs_[static_cast<size_t>(CounterKind::kReceive)];
}

Reporter Endpoint::open_rings() {
  const ControlLocked control(domain->control);
  if (transmit_cq_) transmit_ring_ = &transmit_cq_->queue.open_ring(lock);
  if (receive_cq_)
    receive_ring_ =
        receive_cq_.get() == transmit_cq_.get() ? transmit_ring_ : &receive_cq_->queue.open_ring(lock);
  Reporter reporter{transmit_ring_, receive_ring_};
  for (size_t i = 0; i < cntrs_.size(); ++i) reporter.counters[i] = cntrs_[i] ? &cntrs_[i]->counter : nullptr;
  return reporter;
}

void Endpoint::start_engine(const Reporter& reporter, Address& chosen) {
  const EndpointOptions options{.settings = settings_,
                                .regions = domain->regions,
                                .book = av_->book,
                                .reporter = reporter,
                                .ordering = ordering_,
                                .fences = (caps & FI_FENCE) != 0,
                                .sources = (caps & FI_SOURCE) != 0,
                                .source_errors = (caps & FI_SOURCE_ERR) != 0,
                                .auth_key = auth_key_};
  const ControlLocked control(domain->control);
  // From the second endpoint on, two threads can serve one region.
  if (lock.is_needed() && domain->control.endpoints() != 0) domain->regions.update_gate().require_locks();
  domain->control.add_endpoint(lock);
  const auto opener = [&](const LinkContext& context, Address& self) {
    return open_sharing_links(context, self, {domain->nics, options.realm});
  };
  std::unique_ptr<Engine> made = std::make_unique<Engine>(options, opener, chosen);
  const Locked locked(lock);
  engine = std::move(made);
  if ((caps & FI_COLLECTIVE) != 0)
    groups = std::make_unique<EndpointGroups>(*engine, *av_, eq_ ? eq_.get() : domain->eq.get());
}

int Endpoint::enable() {
  if (engine) return 0;
  if (!av_) return -FI_ENOAV;
  if (const int error = check_srx()) return error;
  // Programs that only write bind nothing for receives, whatever their caps, so that is left to the receive.
  if ((caps & (FI_SEND | FI_READ | FI_WRITE)) != 0 && !hears_of_sends()) return -FI_ENOCQ;
  if ((caps & FI_RECV) != 0 && !hears_of_receives() && !hears_of_sends()) return -FI_ENOCQ;

  const bool has_worker = domain->attached.check(domain->settings);
  Address chosen = name;
  chosen.worker = {};
  if (chosen.is_named() && chosen.target.port == 0 && !domain->format.is_socket())
    chosen.secret = random_value<Secret>();
  if (srx_ && !srx_->owner) lock.merge_into(srx_->lock);
  try {
    start_engine(open_rings(), chosen);
    if (srx_) join_srx();
    if (has_worker)
      attached_ = std::make_unique<AttachedEndpoint>(domain->attached, *engine, chosen, name.target);
    const ControlLocked control(domain->control);
    if (attached_) {
      const Locked locked(lock);
      attached_->start(chosen);
    }
    if (attached_) drive(*attached_);
    drive(*engine);
  } catch (...) {
    stop();
    throw;
  }
  const Locked locked(lock);
  name = chosen;
  open_for_posts();
  return 0;
}

void Endpoint::open_for_posts() noexcept {
  can_receive = hears_of_receives() && !srx_;
  can_transmit = hears_of_sends();
  const bool plain = ordering_ != Ordering::kAll;
  short_transmit = plain && can_transmit ? engine.get() : nullptr;
  short_receive = plain && can_receive ? engine.get() : nullptr;
  choose_shortcuts();
}

void Endpoint::choose_shortcuts() noexcept {
  if (lock.is_needed()) return;
  const bool plain =
      completion(nullptr, transmit_flags, 0, CounterKind::kNothing).entry == CompletionSpec::Entry::kAlways &&
      (transmit_flags & (FI_INJECT | FI_COMMIT_COMPLETE)) == 0;
  any_shortcut = short_transmit;
  request_shortcut = plain ? short_transmit : nullptr;
  send_shortcut = (transmit_flags & kAcknowledged) == 0 ? request_shortcut : nullptr;
  receive_shortcut =
      reports_receive(receive_flags) && (receive_flags & FI_MULTI_RECV) == 0 ? short_receive : nullptr;
}

int Endpoint::set_op_flags(uint64_t flags) noexcept {
  const bool transmit = (flags & FI_TRANSMIT) != 0;
  if (transmit == ((flags & FI_RECV) != 0)) return -FI_EINVAL;
  flags &= ~(FI_TRANSMIT | FI_RECV);
  if ((flags & ~(transmit ? kTransmitOpFlags : kReceiveOpFlags)) != 0) return -FI_EBADFLAGS;
  if ((flags & FI_COMMIT_COMPLETE) != 0 && (caps & FI_RMA_PMEM) == 0) return -FI_EBADFLAGS;
  (transmit ? transmit_flags : receive_flags) = flags;
  choose_shortcuts();
  return 0;
}

}  // namespace rdmo
