#include "worker/far_executor.hpp"

#include "proto/served.hpp"

namespace rdmo::worker {
namespace {

// How long a full log is left alone before its head is read again.
constexpr Instant kFirstPause = std::chrono::microseconds(20);
constexpr Instant kLongestPause = std::chrono::milliseconds(10);
// What a request costs a batch beyond its data.
constexpr size_t kTicketBytes = 512;

// The bytes of an append's piece that the executor will load, or 0 if it will refuse the piece unread.
size_t header_bytes(const Access& access, size_t piece) {
  const Region* region = access.regions[piece];
  const void* at = access.extents[piece].iov_base;
  if (region == nullptr || !is_far(at)) return 0;
  const bool log = access.header.verb == Verb::kAppend;
  if (address_of(at) % (log ? FI_RDMO_LOG_ALIGN : sizeof(uint64_t)) != 0) return 0;
  if (region->room_from(at) < (log ? sizeof(fi_rdmo_log) : sizeof(uint64_t))) return 0;
  return log ? HeaderCache::kLogBytes : sizeof(uint64_t);
}

}  // namespace

// A request from its submission until its answer has gone. It owns itself, and outlives its connection if
// need be.
class FarExecutor::Ticket final : Task, Stream {
 public:
  Ticket(FarExecutor& owner, Client& client, Connection& connection, const Access& access)
      : owner_(owner),
        client_(&client),
        connection_(&connection),
        initiator_(connection.peer->address),
        access_(access),
        regions_(access.regions, access.regions + access.header.pieces) {
    if (!result_.resize(access.result_bytes())) throw std::bad_alloc();
    access_.extents = nullptr;
    access_.regions = regions_.data();
    owner_.result_bytes_ += result_.span().size();
    connection.tasks.push_back(*this);
    ++connection.pending_requests;
  }

  ~Ticket() {
    owner_.result_bytes_ -= result_.span().size();
    leave_connection();
  }

  MutableBytes result() noexcept { return result_.span(); }

  void end(bool applied) {
    std::unique_ptr<Ticket> self(this);
    std::exchange(client_, nullptr)->on_ended(initiator_, access_, applied);
    if (connection_ == nullptr) return;
    const OpId id = access_.header.id;
    buffer_ = {result().data(), result().size()};
    if (!applied) {
      connection_->outbox.fail(id, {Reason::kTargetMemory});
    } else if (buffer_.iov_len == 0) {
      connection_->outbox.done(id);
    } else if (buffer_.iov_len <= kSegmentBytes) {
      reply(*connection_, id, {&buffer_, 1, buffer_.iov_len});
    } else {
      connection_->outbox.start(*this, id, kReply, {&buffer_, 1, buffer_.iov_len}, 0, buffer_.iov_len);
      (void)self.release();  // NOLINT(bugprone-unused-return-value): until it is streamed or abandoned.
    }
  }

 private:
  void on_streamed(bool /*left*/) override {
    const std::unique_ptr<Ticket> self(this);
    connection_->outbox.done(access_.header.id);
  }

  void abandon(Fault /*fault*/) override {
    leave_connection();
    if (client_ == nullptr) delete this;
  }

  void leave_connection() noexcept {
    task_hook.unlink();
    if (Connection* connection = std::exchange(connection_, nullptr)) {
      connection->outbox.cancel(*this);
      --connection->pending_requests;
    }
  }

  FarExecutor& owner_;
  Client* client_;  // Null once its batch has ended.
  Connection* connection_;
  const Address initiator_;
  Access access_;
  std::vector<Region*> regions_;
  Payload result_;
  iovec buffer_{};
};

uint64_t FarExecutor::Recorder::load_word(std::byte* at) const noexcept {
  return is_far(at) ? owner->headers_.load(address_of(at)) : LocalMemory::load_word(at);
}

void FarExecutor::Recorder::publish_word(std::byte* at, uint64_t value) const {
  if (!is_far(at)) return LocalMemory::publish_word(at, value);
  owner->open_->batch.publish(address_of(at), value);
  owner->headers_.store(address_of(at), value, owner->open_->number);
}

void FarExecutor::Recorder::write(std::byte* at, Bytes bytes) const {
  is_far(at) ? owner->open_->batch.write(address_of(at), bytes) : LocalMemory::write(at, bytes);
}

void FarExecutor::Recorder::atomic(unsigned datatype, unsigned op, std::byte* at, const std::byte* operand,
                                   const std::byte* compare, std::byte* old, size_t count) const {
  if (!is_far(at)) return LocalMemory::atomic(datatype, op, at, operand, compare, old, count);
  owner->open_->batch.atomic(datatype, op, address_of(at), operand, compare, old, count);
}

FarExecutor::FarExecutor(FarMemory& memory, size_t limit_bytes, Counts& counts)
    : memory_(memory),
      limit_bytes_(limit_bytes),
      counts_(counts),
      headers_(memory, counts),
      open_(std::make_unique<Run>()) {
  open_->number = 1;
}

// A request that is past the limit by itself goes alone. Small results never wait for a reader that has
// stalled.
bool FarExecutor::has_room(const Access& access) const noexcept {
  const size_t held = open_->batch.bytes() + open_->tickets.size() * kTicketBytes;
  if (held != 0 && held + access.total > limit_bytes_ / 4) return false;
  return access.result_bytes() <= kSegmentBytes || result_bytes_ == 0 ||
         result_bytes_ + access.result_bytes() <= limit_bytes_;
}

// False while a header is being read. Only this request's logs are paused by that.
bool FarExecutor::gather_headers(const Access& access) {
  planned_.clear();
  for (size_t i = 0; access.header.is_append() && i < access.header.records(); ++i) {
    if (const size_t bytes = header_bytes(access, i)) {
      planned_.push_back(
          &headers_.get(lent(access.regions[i]), address_of(access.extents[i].iov_base), bytes));
    }
  }
  return std::ranges::all_of(planned_,
                             [](const HeaderCache::Entry* entry) { return HeaderCache::ready(*entry); });
}

std::optional<Verdict> FarExecutor::plan(const Access& access, StoppedLogs& stopped, uint64_t& asked) {
  if (asked == 0) asked = headers_.next_read_number();
  if (!access.fault && !has_room(access)) return std::nullopt;
  std::optional<Verdict> verdict;
  if (gather_headers(access)) {
    const bool unreadable =
        std::ranges::any_of(planned_, [](const HeaderCache::Entry* entry) { return entry->read.failed; });
    verdict =
        judge(access, unreadable ? Verdict{{Reason::kTargetMemory}} : executor_.plan(access, stopped), asked);
  }
  if (verdict && verdict->fault) executor_.stop_strict_logs(access, stopped);
  for (HeaderCache::Entry* entry : planned_)
    entry->wanted = entry->wanted || !verdict || verdict->full_log != nullptr;
  return verdict;
}

// The consumer moves the head behind our back, so a refusal counts only on headers read since the request
// came.
std::optional<Verdict> FarExecutor::judge(const Access& access, Verdict verdict, uint64_t& asked) {
  if (verdict.ok()) return verdict;
  bool current = true;
  for (HeaderCache::Entry* entry : planned_) {
    const bool old =
        entry->read_number < asked && !access.fault && verdict.fault.reason != Reason::kAfterFailure;
    current = current && !old;
    // After an error the target may well repair the log.
    entry->stale = old || verdict.fault;
    if (!entry->stale && entry->next_read == kNever) {
      entry->pause = std::clamp(2 * entry->pause, kFirstPause, kLongestPause);
      entry->next_read = now() + entry->pause;
    }
  }
  return current ? std::optional(verdict) : std::nullopt;
}

void FarExecutor::execute(const Access& access, Bytes data, MutableBytes result) {
  if (access.header.verb == Verb::kWrite) return executor_.write(access, data);
  if (access.header.verb != Verb::kRead)
    return executor_.apply(access, data, access.header.has(kFetch) ? result.data() : nullptr);
  for (const iovec& extent : std::span(access.extents, access.header.pieces)) {
    if (is_far(extent.iov_base)) {
      open_->batch.read(address_of(extent.iov_base), result.first(extent.iov_len));
    } else {
      copy_bytes(result.data(), extent.iov_base, extent.iov_len);
    }
    result = result.subspan(extent.iov_len);
  }
}

void FarExecutor::submit(Client& client, Connection& connection, const Access& access, Bytes data) {
  auto made = std::make_unique<Ticket>(*this, client, connection, access);
  open_->tickets.push_back(made.get());
  Ticket& ticket = *made.release();
  try {
    for (const Region* region : std::span(access.regions, access.header.pieces)) {
      if (is_far(region->base)) open_->batch.use(lent(region));
    }
    execute(access, data, ticket.result());
  } catch (const std::bad_alloc&) {
    open_->batch.abort();  // It holds half a request.
  }
}

unsigned FarExecutor::pump() {
  unsigned work = 0;
  if (!in_flight_ && !open_->tickets.empty()) {
    in_flight_ = std::exchange(open_, std::make_unique<Run>());
    open_->number = in_flight_->number + 1;
    ++counts_.batches;
  }
  if (in_flight_ && in_flight_->batch.advance(memory_)) {
    ++work;
    if (in_flight_->batch.state() >= Batch::State::kCommitted) end(*std::exchange(in_flight_, nullptr));
  }
  headers_.sweep(ended_);
  return work;
}

void FarExecutor::end(Run& run) {
  const bool applied = run.batch.state() == Batch::State::kCommitted;
  ended_ = run.number;
  if (!applied) {
    // The open batch was planned on tails that never reached the target.
    if (!open_->tickets.empty()) open_->batch.abort();
    headers_.spoil_all();
  }
  for (Ticket* ticket : run.tickets) ticket->end(applied);
}

}  // namespace rdmo::worker
