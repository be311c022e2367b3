#include "attach/attachment.hpp"

#include <poll.h>
#include <rdma/fi_errno.h>

#include <map>
#include <system_error>

#include "link/failed_dials.hpp"
#include "os/allocator.hpp"
#include "os/error.hpp"
#include "os/interfaces.hpp"
#include "os/log.hpp"
#include "os/per_process.hpp"
#include "os/random.hpp"
#include "os/yama.hpp"

namespace rdmo {
namespace {

// Another thread may take the event that a waiting one sleeps for.
constexpr int kAnswerLookMs = 5;

struct Attachments {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<Attachment>> by_worker;
};

}  // namespace

std::shared_ptr<Attachment> Attachment::join(const Settings& settings) {
  auto& attachments = per_process<Attachments>();
  const std::lock_guard lock(attachments.mutex);
  std::weak_ptr<Attachment>& known = attachments.by_worker[settings.worker];
  if (auto attachment = known.lock()) {
    (void)attachment->alive(true);
    return attachment;
  }
  WorkerAddress where = WorkerAddress::parse(settings.worker, "FI_RDMO_WORKER");
  where.address.target = without_wildcard(where.address.target, settings.iface, AF_UNSPEC);
  auto attachment = std::make_shared<Attachment>(where.control_settings(settings), where);
  attachment->open_links();
  attachment->connect();
  if (attachment->session_->alive()) attachment->phase_ = Phase::kAttached;
  attachment->reattacher_.start();
  known = attachment;
  return attachment;
}

Attachment::Attachment(Settings settings, const WorkerAddress& where)
    : settings_(std::move(settings)), where_(where) {
  if (!settings_.worker_secret_file.empty())
    secret_ = read_worker_secret(settings_.worker_secret_file, "FI_RDMO_WORKER_SECRET_FILE");
}

Attachment::~Attachment() {
  visit([&] { closing_ = true; });
  reattacher_.join();
  if (session_) session_->end();
}

void Attachment::open_links() {
  if (!where_.local && !secret_.present())
    throw Error(FI_EACCES, "a worker on a network needs FI_RDMO_WORKER_SECRET_FILE");
  Address self;
  // A neighbour is reached by name, whatever addresses the interface has.
  self.target.ip = where_.address.target.ip;
  if (!where_.local) {
    const NetAddress& worker = where_.address.target;
    self.target =
        settings_.iface.empty() ? local_address_toward(worker) : local_address(settings_.iface, AF_UNSPEC);
  }
  self.secret = random_value<Secret>();
  links_.open(rdmo::open_links, self);
  links_.poller().open_alarm();
}

// Opens a session, or throws. The phase is kGone, so no command is sent meanwhile.
void Attachment::connect() {
  int error = ECONNREFUSED;
  FailedDials failed;
  for (const auto& link : links_.links()) {
    std::unique_lock alone(commands_);  // Nobody still waits on the last session.
    Lock lock(mutex_);
    alone.unlock();
    if (session_) session_->end();
    std::unique_ptr<Channel> channel = link->dial(where_.address);
    if (!channel) continue;
    session_ = std::make_unique<WorkerSession>(links_, pending_, std::move(channel), secret_);
    is_tracer_ = false;
    const std::optional<control::Answer> answer = await(lock, 0);
    if (session_->refusal != nullptr) throw Error(FI_EACCES, session_->refusal);
    if (answer && answer->error == FI_ESHUTDOWN) throw Error(FI_ECONNREFUSED, "it is draining");
    if (answer && answer->error != 0)
      throw Error(answer->error, "it serves as many targets as its --max-targets allows");
    if (answer) return failed.on_reached(where_.address, link->kind());
    error = session_->error();
    failed.add(link->kind(), where_.address, error);
  }
  throw Error(error, std::generic_category().message(error));
}

void Attachment::lend_all() {
  const std::lock_guard alone(commands_);
  Lock lock(mutex_);
  for (const auto& [id, loan] : loans_) {
    send_region(lock, loan);
    if (loan.count_index != 0)
      command(lock, control::Command{.type = control::Type::kCount, .object = id, .value = loan.count_index});
  }
  if (session_->alive()) phase_ = Phase::kLent;
}

// No endpoint stands in, and none begins to. If this throws, the worker may have some of the proxies.
void Attachment::open_proxies() {
  const std::lock_guard alone(commands_);
  Lock lock(mutex_);
  for (Endpoint* endpoint : endpoints_) open_proxy(lock, *endpoint);
  if (phase_ == Phase::kHandingOver) phase_ = Phase::kAttached;
  wake_sleepers();
}

// Has the worker finish and hang up, which is the only sign that it executes no more.
void Attachment::drain() {
  if (session_->alive() && !session_->draining) session_->send(control::Drain{});
  session_->draining = true;
}

Attachment::Duty Attachment::duty_of(Endpoint& endpoint, Report report) {
  endpoint.was_polled = true;
  endpoint.holds_requests = report.holds_requests;
  if (phase_ == Phase::kAttached) {
    if (report.holds_requests) drain();
    return endpoint.has_proxy && !session_->draining ? Duty::kDelegate : Duty::kWait;
  }
  if (phase_ != Phase::kHandingOver) {
    endpoint.stands_in = endpoint.stands_in || report.is_asked || report.holds_requests;
    return endpoint.stands_in ? Duty::kStandIn : Duty::kWait;
  }
  if (endpoint.stands_in && report.is_recalled) {
    endpoint.stands_in = false;
    changed_.notify_all();
  }
  return endpoint.stands_in ? Duty::kRecall : Duty::kWait;
}

void Attachment::wake_sleepers() noexcept {
  for (const Waiter* waiter : sleepers_) waiter->ring();
  sleepers_.clear();
}

// The links outlive the session. Their timers and listeners still make fd() readable until they are served.
unsigned Attachment::progress(bool urgent) {
  const bool woken = urgent || !sleepers_.empty();
  const unsigned events = links_.poll_events(coarse_now(), woken, false);
  return end_round(events + links_.progress());
}

unsigned Attachment::progress_shared(SharedRound& round) {
  round.has_sockets = round.has_sockets || links_.has_sockets();
  return end_round(links_.progress_watched(round.coarse_time, round.readable));
}

// Adds to the links' `work`.
unsigned Attachment::end_round(unsigned work) {
  if (pending_.has_outboxes()) work += Outbox::pump_all(pending_);
  links_.flush();
  if (!session_->alive() && session_->channel() != nullptr) {
    if (std::exchange(phase_, Phase::kGone) == Phase::kAttached) {
      log_warn("the worker at %s has gone: one-sided requests are executed in this process until it is back",
               settings_.worker.c_str());
    }
    session_->end();
    for (Endpoint* endpoint : endpoints_) endpoint->has_proxy = false;
    changed_.notify_all();
    ++work;
  }
  if (work != 0) wake_sleepers();
  return work;
}

bool Attachment::alive(bool retry) {
  Lock lock(mutex_);
  progress(true);
  if (retry && phase_ == Phase::kGone) reattacher_.try_now(lock);
  return phase_ != Phase::kGone;
}

std::optional<control::Answer> Attachment::await(Lock& lock, uint64_t serial) {
  const Instant deadline = now() + settings_.timeout;
  for (bool armed = false;;) {
    const bool idle = progress(true) == 0;
    const std::optional<control::Answer> answer = session_->answers[serial];
    const bool late = now() >= deadline || closing_;
    if (answer || !session_->alive() || late) session_->answers.erase(serial);
    if (answer || !session_->alive()) return answer;
    if (late)
      throw Error(FI_ETIMEDOUT,
                  "the worker at " + settings_.worker + " has not answered within FI_RDMO_TIMEOUT");
    if (idle && armed) {
      pollfd watched{links_.fd(), POLLIN, 0};
      lock.unlock();
      poll(&watched, 1, kAnswerLookMs);
      lock.lock();
    }
    armed = idle && !armed;
    if (armed) links_.arm(kNever);
  }
}

template <class Command>
std::optional<control::Answer> Attachment::command(Lock& lock, Command frame) {
  frame.serial = new_id();
  session_->answers[frame.serial];
  session_->send(frame);
  return await(lock, frame.serial);
}

// A neighbour always maps the board, so that it can answer a request to mapped memory on the spot.
std::shared_ptr<control::NoticeBoard> Attachment::offer_board(control::OpenEndpoint& frame, Fd& memory) {
  WorkerSession::Lent& lent = session_->lent[frame.endpoint];
  std::shared_ptr<control::NoticeBoard> board;
  if (shm::ShmChannel* neighbour = session_->neighbour()) {
    memory = create_shared_memory(sizeof *board);
    const auto mapping = std::make_shared<SharedMapping>(memory, sizeof *board);
    board = {mapping, reinterpret_cast<control::NoticeBoard*>(mapping->data())};
    if (neighbour->pass_descriptor(memory)) frame.board_method = control::AccessMethod::kMapped;
  } else {
    board = std::make_shared<control::NoticeBoard>();
    lent = {.memory = std::as_writable_bytes(std::span(board.get(), 1)), .writable = true, .owner = board};
    if (const std::optional<uint64_t> remote_key = pin(lent)) {
      frame.board_method = control::AccessMethod::kRdma;
      frame.board_remote_key = *remote_key;
    }
  }
  frame.board_address = address_of(board.get());
  return board;
}

void Attachment::open_proxy(Lock& lock, Endpoint& endpoint) {
  if (session_->channel() == nullptr) return;
  control::OpenEndpoint frame = endpoint.command;
  frame.where.port = endpoint.listens.port;
  Fd memory;  // Open until the worker has answered.
  // A new proxy may be dialled at once, so its board is read even if its answer never comes.
  endpoint.boards.emplace_back(offer_board(frame, memory));
  for (const Fd* socket : endpoint.sockets) {
    if (session_->neighbour() == nullptr || frame.sockets == control::kMaxSockets ||
        !session_->neighbour()->pass_descriptor(*socket))
      break;
    ++frame.sockets;
  }
  const std::optional<control::Answer> answer = command(lock, frame);
  if (!answer) return;
  if (answer->error == FI_EADDRINUSE && !answer->ports.empty())
    throw Error(answer->error, "the worker has no port left in FI_RDMO_PORTS=" + answer->ports.to_string());
  if (answer->error != 0)
    throw Error(answer->error, "the worker could not serve another endpoint; its log says why");
  const bool everywhere = where_.local && frame.where.is_wildcard();
  endpoint.listens = everywhere ? NetAddress{frame.where.ip, answer->listens.port} : answer->listens;
  endpoint.has_proxy = session_->channel() != nullptr;
}

void Attachment::open_endpoint(Endpoint& endpoint) {
  const std::shared_lock shared(commands_);
  Lock lock(mutex_);
  endpoints_.push_back(&endpoint);
  if (phase_ != Phase::kAttached) return;
  try {
    open_proxy(lock, endpoint);
  } catch (...) {
    // Nobody has been given the address, so no request can make the worker write to the board.
    std::erase(endpoints_, &endpoint);
    session_->lent.erase(endpoint.command.endpoint);
    session_->send(
        control::Command{.type = control::Type::kCloseEndpoint, .object = endpoint.command.endpoint});
    throw;
  }
}

void Attachment::close_endpoint(Endpoint& endpoint) noexcept {
  const std::shared_lock shared(commands_);
  Lock lock(mutex_);
  std::erase(endpoints_, &endpoint);
  const uint64_t id = endpoint.command.endpoint;
  try {
    if (phase_ != Phase::kGone)
      command(lock, control::Command{.type = control::Type::kCloseEndpoint, .object = id});
    session_->lent.erase(id);
  } catch (const std::exception& error) {
    log_warn("closing an endpoint: %s", error.what());
  }
  endpoint.has_proxy = false;
}

// Returns the key by which the worker's NIC reaches the memory, if it can.
std::optional<uint64_t> Attachment::pin(WorkerSession::Lent& lent) {
  Channel& channel = *session_->channel();
  if (!channel.traits().rdma || lent.memory.empty()) return std::nullopt;
  // Appending to a region means reading its logs' headers.
  lent.pin = channel.link().pin(
      lent.memory, kPinTrusted | kPinRemoteRead | (lent.writable ? kPinRemoteWrite | kPinLocalWrite : 0));
  return lent.pin ? std::optional(channel.share(*lent.pin)) : std::nullopt;
}

// Gives the worker what it needs to reach the memory without us, where we can.
void Attachment::offer(control::Register& frame, WorkerSession::Lent& lent) {
  if (lent.device_memory) {
    const DeviceHandle* handle = lent.device_memory->handle();
    if (handle != nullptr && session_->neighbour() != nullptr) frame.handle = *handle;
  } else if (shm::ShmChannel* neighbour = session_->neighbour()) {
    const std::shared_ptr<const Allocation> allocation = allocation_holding(lent.memory);
    if (!allocation || !neighbour->pass_descriptor(allocation->memory)) return;
    frame.allocation = allocation->id;
    frame.allocation_address = address_of(allocation->mapping.data());
    frame.allocation_bytes = allocation->bytes;
  } else if (const std::optional<uint64_t> remote_key = pin(lent)) {
    frame.pinned = 1;
    frame.remote_key = *remote_key;
  }
}

// True if the worker may now be let in where the kernel had refused it.
bool Attachment::name_as_tracer() {
  if (!is_tracer_ && session_->alive() && session_->neighbour() != nullptr)
    is_tracer_ = name_tracer(session_->neighbour()->peer_process());
  return is_tracer_;
}

// Returns the descriptor, which stays open until the worker has answered.
Fd Attachment::offer_file(control::Register& frame, const WorkerSession::Lent& lent) {
  shm::ShmChannel* neighbour = session_->neighbour();
  if (neighbour == nullptr) throw Error(FI_EOPNOTSUPP, "FI_RMA_PMEM needs a worker on this host, or none");
  const MappedFile file = MappedFile::behind(lent.memory);
  Fd descriptor = file.descriptor();
  if (!neighbour->pass_descriptor(descriptor) && session_->alive())
    throw Error(FI_EMFILE, "a region's file could not be passed to the worker");
  frame.durable = 1;
  frame.sync_failed = lent.durable_file->has_failed() ? 1 : 0;
  frame.allocation_address = frame.address - file.offset;
  return descriptor;
}

void Attachment::send_region(Lock& lock, const Loan& loan) {
  if (session_->channel() == nullptr) return;
  control::Register frame = loan.command;
  WorkerSession::Lent& lent = session_->lent[frame.region];
  lent = {.memory = {pointer_at(frame.address), frame.length},
          .writable = (frame.rights & kMayAppend) != 0,
          .durable_file = loan.durable_file,
          .device_memory = loan.device_memory};
  const Fd file = lent.durable_file ? offer_file(frame, lent) : Fd();
  if (!file) offer(frame, lent);
  if (frame.allocation == 0 && !lent.device_memory)
    std::tie(frame.files_start, frame.files_end) = lent.backing.files_in(lent.memory);
  const bool was_tracer = is_tracer_;
  std::optional<control::Answer> answer = command(lock, frame);
  if (answer && answer->cma_refused != 0 && frame.allocation == 0 && frame.length != 0 && !was_tracer &&
      name_as_tracer()) {
    command(lock, control::Command{.type = control::Type::kRevoke, .object = frame.region});
    answer = command(lock, frame);
  }
  if (answer && answer->error != 0)
    throw Error(answer->error, "the worker could not take another region; its log says why");
  if (answer && answer->method == control::AccessMethod::kRelay && frame.length != 0 &&
      !std::exchange(relay_warned_, true)) {
    log_warn("the worker cannot reach a region by itself, so requests to it need this process's progress; %s",
             frame.on_device == 0 ? "see rdmo-worker(1)"
             : frame.handle.exporter == 0
                 ? "it is device memory without an IPC handle, or the worker is on another host"
                 : "the worker needs FI_RDMO_HMEM=cuda, and access to that GPU");
  }
}

void Attachment::lend(uint64_t domain, uint64_t id, const Region& region) {
  const std::shared_lock shared(commands_);
  Lock lock(mutex_);
  const control::Register frame{.rights = region.rights,
                                .continues = region.continues,
                                .on_device = static_cast<uint8_t>(region.on_device),
                                .domain = domain,
                                .region = id,
                                .key = region.key,
                                .origin = region.origin,
                                .address = address_of(region.base),
                                .length = region.length,
                                .realm = region.realm};
  const Loan loan{frame, region.durable_file, region.device_memory};
  loans_.emplace(id, loan);
  if (phase_ == Phase::kGone) return;
  try {
    send_region(lock, loan);
  } catch (...) {
    end_loan(id);
    throw;
  }
}

// Nobody has been given the key, and a worker that wakes up reads this right after the registration.
void Attachment::end_loan(uint64_t region) {
  loans_.erase(region);
  session_->lent.erase(region);
  if (phase_ != Phase::kGone)
    session_->send(control::Command{.type = control::Type::kRevoke, .object = region});
}

void Attachment::withdraw(uint64_t region) {
  const std::shared_lock shared(commands_);
  const Lock lock(mutex_);
  end_loan(region);
}

void Attachment::bind_counter(uint64_t region, size_t count_index) {
  const std::shared_lock shared(commands_);
  Lock lock(mutex_);
  try {
    if (phase_ != Phase::kGone)
      command(lock, control::Command{.type = control::Type::kCount, .object = region, .value = count_index});
  } catch (...) {
    // The counter is not bound, so it may be closed, and its index go to another.
    session_->send(control::Command{.type = control::Type::kCount, .object = region});
    throw;
  }
  loans_.at(region).count_index = count_index;
}

void Attachment::revoke(uint64_t region) {
  const std::shared_lock shared(commands_);
  Lock lock(mutex_);
  if (phase_ != Phase::kGone)
    command(lock, control::Command{.type = control::Type::kRevoke, .object = region});
  session_->lent.erase(region);
  loans_.erase(region);
}

void Attachment::return_credit(const Endpoint& endpoint, std::optional<uint64_t> notices) {
  if (!notices) return session_->fail(EPROTO);
  // In kGone the session may be a new one, which knows nothing of that board.
  if (*notices != 0 && phase_ != Phase::kGone) {
    session_->send(control::Command{
        .type = control::Type::kNoticeCredit, .object = endpoint.command.endpoint, .value = *notices});
  }
}

void Attachment::arm(Waiter& waiter) {
  const Lock lock(mutex_);
  if (std::ranges::find(sleepers_, &waiter) == sleepers_.end()) sleepers_.push_back(&waiter);
  links_.arm(kNever);
}

void Attachment::forget(Waiter& waiter) noexcept {
  const Lock lock(mutex_);
  std::erase(sleepers_, &waiter);
}

}  // namespace rdmo
