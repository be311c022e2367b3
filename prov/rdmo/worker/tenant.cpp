#include "worker/tenant.hpp"

#include <fcntl.h>
#include <rdma/fi_errno.h>

#include "device/cuda.hpp"
#include "link/tcp/socket.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace rdmo::worker {
namespace {

// How long a closed endpoint's last answers get to leave.
constexpr Instant kClosingGrace = std::chrono::seconds(5);
constexpr Instant kClosingLook = std::chrono::milliseconds(10);
// An initiator that has been silent for so long looks for a recall before it posts again.
constexpr Instant kDrainGrace = std::chrono::seconds(1);

// The proxy of a target on this host listens as the target does, so whoever reaches the one reaches the
// other.
Settings settings_like_target(Settings settings, const control::OpenEndpoint& command) {
  settings.links.clear();
  for (size_t i = 0; i < std::min<size_t>(command.link_count, command.links.size()); ++i) {
    const auto kind = static_cast<LinkKind>(command.links[i]);
    if (command.links[i] < kLinkKinds && std::ranges::find(settings.links, kind) == settings.links.end())
      settings.links.push_back(kind);
  }
  settings.iface.assign(command.iface.data(), strnlen(command.iface.data(), command.iface.size()));
  return settings;
}

// Empty unless all of them have arrived.
std::vector<Fd> take_sockets(const control::OpenEndpoint& command, shm::ShmChannel* neighbour) {
  std::vector<Fd> sockets;
  for (size_t i = 0; neighbour != nullptr && i < std::min(command.sockets, control::kMaxSockets); ++i)
    sockets.push_back(neighbour->take_descriptor());
  // A socket that blocks would hold up every target.
  const auto is_usable = [](const Fd& socket) {
    return socket && (fcntl(socket.get(), F_GETFL) & O_NONBLOCK) != 0;
  };
  if (!std::ranges::all_of(sockets, is_usable)) sockets.clear();
  return sockets;
}

// Expired entries are swept each time that the map has doubled.
void forget_expired(auto& map, auto expired) {
  if (std::has_single_bit(map.size())) std::erase_if(map, expired);
}

}  // namespace

Tenant::Tenant(WorkerContext& context, Outbox& to_target)
    : context_(context),
      to_target_(to_target),
      memory_(to_target, context.counts),
      executor_(memory_, context.options.settings.staging_limit_bytes, context.counts) {}

Tenant::~Tenant() {
  for (auto& entry : endpoints_) context_.waiter.remove(entry.second.proxy->engine());
  for (Closing& closing : closing_) context_.waiter.remove(closing.endpoint.proxy->engine());
}

std::shared_ptr<RegionTable> Tenant::table_for(uint64_t domain) {
  if (const auto found = tables_.find(domain); found != tables_.end() && !found->second.expired())
    return found->second.lock();
  forget_expired(tables_, [](const auto& entry) { return entry.second.expired(); });
  auto table = std::make_shared<RegionTable>();
  tables_[domain] = table;
  return table;
}

std::unique_ptr<LentRegion> Tenant::board_of(const control::OpenEndpoint& command, bool is_neighbour,
                                             const Fd& memory) {
  auto board = std::make_unique<LentRegion>();
  board->id = command.endpoint;
  board->length = sizeof(control::NoticeBoard);
  board->rights = kMayWrite;
  if (is_neighbour) {
    if (!memory) throw Error(EMFILE, "an endpoint's notice board has not arrived; raise ulimit -n");
    board->mapping = std::make_shared<const SharedMapping>(memory, board->length);
    board->base = board->mapping->data();
    board->method = control::AccessMethod::kMapped;
    return board;
  }
  if (!within(command.board_address, board->length, kFarBit))
    throw Error(FI_EINVAL, "a malformed notice board");
  board->base = pointer_at(command.board_address | kFarBit);
  board->remote_key = command.board_remote_key;
  if (command.board_method == control::AccessMethod::kRdma && to_target_.channel()->traits().rdma)
    board->method = control::AccessMethod::kRdma;
  return board;
}

PortRange Tenant::ports_for(const control::OpenEndpoint& command) const noexcept {
  const Options& options = context_.options;
  return options.settings.ports.empty() && options.listen_address.local ? command.ports
                                                                        : options.settings.ports;
}

// The port that the endpoint's last proxy had, if it is free and allowed. Otherwise 0.
uint16_t Tenant::port_for(const control::OpenEndpoint& command, NetAddress where) const {
  const PortRange ports = ports_for(command);
  where.port = command.where.port;
  if (where.port == 0 || (!ports.empty() && (where.port < ports.low || where.port > ports.high))) return 0;
  try {
    (void)tcp::bind_socket(where);
  } catch (const Error&) {
    return 0;
  }
  return where.port;
}

NetAddress Tenant::open_endpoint(const control::OpenEndpoint& command, shm::ShmChannel* neighbour) {
  const Fd memory = neighbour != nullptr && command.board_method == control::AccessMethod::kMapped
                        ? neighbour->take_descriptor()
                        : Fd();
  std::vector<Fd> sockets = take_sockets(command, neighbour);
  std::unique_ptr<LentRegion> board = board_of(command, neighbour != nullptr, memory);
  const Options& options = context_.options;
  if (endpoints_.size() >= options.max_endpoints)
    throw Error(FI_ENOSPC, "a target has reached --max-endpoints");
  if (endpoints_.contains(command.endpoint) || command.secret == Secret{})
    throw Error(FI_EINVAL, "a malformed endpoint");
  Settings settings =
      options.listen_address.local ? settings_like_target(options.settings, command) : options.settings;
  settings.stats = false;
  if (command.has_dscp != 0) settings.dscp = command.dscp % 64;
  settings.ports = ports_for(command);
  Address self;
  self.target.ip = options.listen_address.local ? command.where.ip : context_.host.ip;
  self.target.port = port_for(command, self.target);
  self.secret = command.secret;
  Endpoint endpoint{table_for(command.domain), nullptr};
  endpoint.proxy =
      std::make_unique<Proxy>(Proxy::Services{executor_, to_target_, context_.counts}, command,
                              std::move(board), std::move(settings), *endpoint.table, context_.opener, self);
  if (!sockets.empty() && !draining_) {
    Referral referral{.who = Executes::kWorker, .worker = self.target, .secret = self.secret};
    if (command.where.is_wildcard()) referral.worker.ip = command.where.ip;
    endpoint.listener = std::make_unique<ServiceListener>(endpoint.proxy->engine().context().links().poller(),
                                                          std::move(sockets), referral);
    has_services_ = true;
  }
  Engine& engine = endpoints_.emplace(command.endpoint, std::move(endpoint)).first->second.proxy->engine();
  if (neighbour != nullptr) engine.context().status().set_target_pid(neighbour->peer_pid());
  context_.waiter.add(engine);
  if (draining_) engine.recall();
  return self.target;
}

void Tenant::close_endpoint(uint64_t id, uint64_t serial) {
  auto entry = endpoints_.extract(id);
  if (!entry) return answer(serial);
  entry.mapped().listener.reset();
  entry.mapped().proxy->engine().stop_serving();
  closing_.push_back({std::move(entry.mapped()), serial, executor_.mark(), now() + kClosingGrace});
}

bool Tenant::map(LentRegion& region, const control::Register& command, const Fd& memory) {
  const uint64_t offset = command.address - command.allocation_address;
  if (!memory || !within(offset, command.length, command.allocation_bytes)) return false;
  forget_expired(mappings_, [](const auto& entry) { return entry.second.first.expired(); });
  auto& [known, bytes] = mappings_[command.allocation];
  region.mapping = known.lock();
  if (!region.mapping) {
    region.mapping = std::make_shared<const SharedMapping>(memory, command.allocation_bytes);
    known = region.mapping;
    bytes = command.allocation_bytes;
  }
  if (bytes != command.allocation_bytes) throw Error(FI_EINVAL, "an allocation has changed its size");
  region.base = region.mapping->data() + offset;
  region.length = command.length;
  return true;
}

void Tenant::map_file(LentRegion& region, const control::Register& command, const Fd& file) {
  const uint64_t offset = command.address - command.allocation_address;
  struct stat status {};
  if (!file) throw Error(EMFILE, "a region's file has not arrived; raise ulimit -n");
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || !within(offset, command.length, kFarBit))
    throw Error(FI_EINVAL, "a malformed file");
  forget_expired(files_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const FileMapping>& known = files_[{status.st_dev, status.st_ino}];
  region.mapped_file = known.lock();
  if (!region.mapped_file || region.mapped_file->memory().size() < offset + command.length)
    known = region.mapped_file = std::make_shared<const FileMapping>(file, status, offset + command.length);
  region.base = region.mapped_file->memory().data() + offset;
  region.length = command.length;
  region.backing = {};
  region.durable_file = region.mapped_file->file();
  region.starts_file = offset == 0;
  if (command.sync_failed != 0) region.durable_file->fail();
}

// The region stays relayed if this fails.
void Tenant::map_device(LentRegion& region, const DeviceHandle& handle) const {
  if (!context_.options.settings.hmem.cuda || handle.exporter == 0 ||
      !within((address_of(region.base) & ~kFarBit) - handle.address, region.length, handle.bytes))
    return;
  try {
    region.device_memory = device::open_cuda()->map(handle);
  } catch (const Error& error) {
    log_warn("a region on a device is relayed: %s", error.what());
  }
  region.handle = handle;
  if (region.device_memory) region.method = control::AccessMethod::kDevice;
}

control::AccessMethod Tenant::add_region(const control::Register& command, shm::ShmChannel* neighbour) {
  const Fd memory = neighbour != nullptr && (command.allocation != 0 || command.durable != 0)
                        ? neighbour->take_descriptor()
                        : Fd();
  if (regions_.size() >= context_.options.max_regions)
    throw Error(FI_ENOSPC, "a target has reached --max-regions");
  const bool sound = command.rights != 0 && command.rights <= kAllRights && command.address < kFarBit &&
                     (command.continues == 0 || command.durable == 0) &&
                     (command.on_device == 0 || (command.durable == 0 && command.allocation == 0));
  if (!sound || regions_.contains(command.region)) throw Error(FI_EINVAL, "a malformed region");
  Held held{table_for(command.domain), std::make_unique<LentRegion>()};
  LentRegion& region = *held.region;
  region.id = command.region;
  region.key = command.key;
  region.origin = command.origin;
  region.rights = command.rights;
  region.realm = command.realm;
  region.remote_key = command.remote_key;
  if (command.durable != 0) map_file(region, command, memory);
  if (command.durable != 0 || map(region, command, memory)) {
    region.method = control::AccessMethod::kMapped;
  } else {
    // Some programs register the whole address space, most of which no process can have.
    region.base = pointer_at(command.address | kFarBit);
    region.length = std::min(command.length, kFarBit - 1 - command.address);
    region.on_device = command.on_device != 0;
    if (region.on_device && neighbour != nullptr) map_device(region, command.handle);
    // CMA goes to the process that the kernel says is at the other end, and to no other.
    if (!region.on_device && neighbour != nullptr && neighbour->can_copy_now())
      region.method = control::AccessMethod::kCma;
    if (command.pinned != 0 && to_target_.channel()->traits().rdma)
      region.method = control::AccessMethod::kRdma;
    // Pinned memory has all of its pages.
    if (region.method != control::AccessMethod::kRdma) region.file = {command.files_start, command.files_end};
  }
  RegionTable& table = *regions_.emplace(command.region, std::move(held)).first->second.table;
  Region* first = command.continues != 0 ? table.find(region.key) : nullptr;
  if (command.continues != 0 ? first != nullptr && table.extend(*first, region) : table.add(region)) {
    if (region.durable_file) durable_.push_back({&region});
    return region.method;
  }
  regions_.erase(command.region);
  throw Error(FI_ENOKEY, command.continues != 0 ? "a buffer continues no region" : "a key is in use");
}

bool Tenant::bind_counter(uint64_t region, uint64_t count_index) noexcept {
  if (count_index >= control::kCounts) return false;
  if (const auto found = regions_.find(region); found != regions_.end())
    found->second.region->count_index = count_index;
  return true;
}

void Tenant::revoke(uint64_t id, uint64_t serial) {
  auto entry = regions_.extract(id);
  if (!entry) return answer(serial);
  Held& held = entry.mapped();
  held.table->remove(*held.region);
  std::erase_if(durable_, [&](const Durable& each) { return each.region == held.region.get(); });
  revoked_.push_back({std::move(held.region), serial, executor_.mark()});
}

bool Tenant::add_credit(uint64_t endpoint, uint64_t notices) noexcept {
  const auto found = endpoints_.find(endpoint);
  return found == endpoints_.end() || found->second.proxy->notices().add_credit(notices);
}

// A file that has failed a sync can still be lost.
unsigned Tenant::report_failed_syncs() {
  unsigned work = 0;
  for (Durable& each : durable_) {
    if (!each.region->durable_file->has_failed()) continue;
    if (each.region->mapped_file->is_lost() && !std::exchange(has_lost_file_, true)) ++work;
    if (std::exchange(each.is_reported, true)) continue;
    to_target_.send(control::Command{.type = control::Type::kSyncFailed, .object = each.region->id});
    ++work;
  }
  return work;
}

unsigned Tenant::pump() {
  unsigned work = executor_.pump() + report_failed_syncs();
  for (auto& [id, endpoint] : endpoints_)
    work += endpoint.proxy->pump() + (endpoint.listener ? endpoint.listener->pump() : 0);
  return work;
}

unsigned Tenant::close_drained() {
  unsigned closed = 0;
  for (auto next = endpoints_.begin(); next != endpoints_.end();) {
    auto& [id, endpoint] = *next++;
    Engine& engine = endpoint.proxy->engine();
    if (!engine.handover().is_recalled(kDrainGrace) || engine.owes_peers()) continue;
    close_endpoint(id, 0);
    ++closed;
  }
  return closed;
}

unsigned Tenant::finish_closes() {
  size_t ended = draining_ ? close_drained() : 0;
  ended += revoked_.remove_if([&](Revoked& revoked) {
    if (!executor_.passed(revoked.mark) || executor_.reads_from(revoked.region.get())) return false;
    revoked.region.reset();  // The target may free its memory as soon as it has the answer.
    answer(revoked.serial);
    return true;
  });
  ended += closing_.remove_if([&](Closing& closing) {
    if (!executor_.passed(closing.mark)) return false;
    if (!std::exchange(closing.answered, true)) answer(closing.serial);
    Engine& engine = closing.endpoint.proxy->engine();
    if (engine.owes_peers() && now() < closing.give_up_at) return false;
    context_.waiter.remove(engine);
    return true;
  });
  return static_cast<unsigned>(ended);
}

Instant Tenant::deadline() const noexcept {
  Instant earliest = closing_.empty() && !draining_ ? kNever : now() + kClosingLook;
  if (!has_services_) return earliest;
  for (const auto& [id, endpoint] : endpoints_) {
    if (endpoint.listener) earliest = std::min(earliest, endpoint.listener->deadline());
  }
  return earliest;
}

void Tenant::on_target_lost() {
  memory_.on_lost();
  while (!endpoints_.empty()) close_endpoint(endpoints_.begin()->first, 0);
  while (!regions_.empty()) revoke(regions_.begin()->first, 0);
}

void Tenant::drain() {
  if (std::exchange(draining_, true)) return;
  for (auto& [id, endpoint] : endpoints_) {
    endpoint.listener.reset();
    endpoint.proxy->engine().recall();
  }
  to_target_.send(control::Drain{});
}

size_t Tenant::unanswered_initiators() const noexcept {
  size_t count = 0;
  for (const auto& entry : endpoints_) count += entry.second.proxy->engine().unanswered_peers();
  for (const Closing& closing : closing_) count += closing.endpoint.proxy->engine().unanswered_peers();
  return count;
}

}  // namespace rdmo::worker
