#include "worker/far_executor.hpp"

#include "proto/serve/backend.hpp"

namespace rdmo::worker {
namespace {

// How long a full log is left alone before its head is read again.
constexpr Instant kFirstPause = std::chrono::microseconds(20);
constexpr Instant kLongestPause = std::chrono::milliseconds(10);
// What a request costs a batch beyond its data.
constexpr size_t kTicketBytes = 512;

constexpr uint8_t kAwaitedSweeps = 2;

// Does the request have a piece in far memory, or else in mapped memory?
bool has_piece(const Access& access, bool far) noexcept {
  return std::ranges::any_of(access.all_regions(), [&](const Region* region) {
    return region != nullptr && is_far(region->base) == far;
  });
}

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
// need be. A slice's answer goes to the slice's owner instead.
class FarExecutor::SubmittedRequest final : PendingRequest {
 public:
  SubmittedRequest(FarExecutor& owner, Callbacks& callbacks, TargetConnection& connection,
                   const Access& access, size_t result_bytes)
      : PendingRequest(connection, access, status::Wait::kTargetMemory),
        owner_(owner),
        callbacks_(&callbacks),
        initiator_(connection.connection().peer().address()),
        access_(access),
        regions_(access.regions, access.regions + access.header.places()) {
    if (!result_.resize(result_bytes)) throw std::bad_alloc();
    if (access.header.verb == Verb::kAppend) logs_.assign(access.extents, access.extents + regions_.size());
    access_.extents = logs_.data();
    access_.regions = regions_.data();
    if (access.result_bytes() > kSegmentBytes && (result_bytes > kSegmentBytes || access.header.is_call()))
      large_result_bytes_ = result_bytes;
    hold_large_result(large_result_bytes_);
    owner_.large_result_bytes_ += large_result_bytes_;
  }

  ~SubmittedRequest() { owner_.large_result_bytes_ -= large_result_bytes_; }

  void make_slice(Slice::Kind kind, Slice::Owner& slice_owner) noexcept {
    detach();
    kind_ = kind;
    slice_owner_.push_back(slice_owner);
  }
  [[nodiscard]] bool is_probe() const noexcept { return kind_ == Slice::Kind::kProbe; }

  MutableBytes result() noexcept { return result_.span(); }
  // Staged data that the request has taken over.
  Payload& data() noexcept { return data_; }

  // Where the request's steps end in its batch, for Batch::has_applied.
  size_t mark = SIZE_MAX;

  NoticeWriter& notices() noexcept { return callbacks_->notices(); }
  void report_start() noexcept {
    if (kind_ == Slice::Kind::kLast) callbacks_->on_submitted(access_);
  }
  void report_end(bool applied) noexcept {
    if (kind_ == Slice::Kind::kLast) callbacks_->on_ended(initiator_, access_, applied);
  }

  void end(Reason failure) noexcept {
    if (failure == Reason::kNone) failure = notices().copy().failure;
    const bool applied = failure == Reason::kNone;
    for (size_t i = 0; !applied && i < regions_.size(); ++i) lent(regions_[i]).file.forget();
    callbacks_ = nullptr;
    data_.clear();
    if (applied && is_attached()) {
      buffer_ = {result().data(), result().size()};
      return reply({&buffer_, 1, buffer_.iov_len});
    }
    const std::unique_ptr<SubmittedRequest> self(this);
    if (!slice_owner_.empty()) {
      Slice::Owner& slice_owner = slice_owner_.front();
      slice_owner_.clear();
      return slice_owner.on_slice_ended(failure, result_);
    }
    if (!is_attached()) return;
    // Any request that still waits may have come after this one.
    const StoppedLogs::InTurn before_all(from().stopped_logs(), 0);
    owner_.executor_.stop_strict_logs(access_, from().stopped_logs());
    from().refuse(id(), {failure});
  }

 private:
  void on_replied() override { delete this; }

  void abandon(Fault /*fault*/) override {
    detach();
    if (callbacks_ == nullptr) delete this;
  }

  // An inject stays until it has landed, for the sake of a fence behind it.
  void wind_down(Fault fault) override {
    if (!access_.header.has(kInjected) || large_result_bytes_ != 0) abandon(fault);
  }

  FarExecutor& owner_;
  Callbacks* callbacks_;  // Null once the request's batch has ended.
  const Address initiator_;
  Access access_;
  std::vector<Region*> regions_;
  std::vector<iovec> logs_;
  Slice::Kind kind_ = Slice::Kind::kLast;                      // A whole request is like a last slice.
  List<Slice::Owner, &Slice::Owner::slice_hook> slice_owner_;  // One, unless it has gone.
  Payload data_;
  Payload result_;
  size_t large_result_bytes_ = 0;
  iovec buffer_{};
};

uint64_t FarExecutor::Recorder::load_word(std::byte* at) const noexcept {
  return is_far(at) ? owner->headers_.load(address_of(at)) : LocalMemory::load_word(at);
}

void FarExecutor::Recorder::publish_word(std::byte* at, uint64_t value) const {
  if (owner->recording_ == nullptr) return LocalMemory::publish_word(at, value);
  if (owner->data_only_) return;
  // A later record may pass a tail in the batch, and must not pass a call's words.
  if (owner->recording_->header.is_call() && is_far(at)) return write(at, bytes_of(value));
  owner->open_->batch.publish(owner->location_of(at, sizeof value), value);
  if (is_far(at)) owner->headers_.store(address_of(at), value, owner->open_->number);
}

void FarExecutor::Recorder::write(std::byte* at, Bytes bytes) const {
  if (owner->recording_ == nullptr) return LocalMemory::write(at, bytes);
  owner->last_source_ = bytes.data();
  if (!bytes.empty() && !owner->data_only_) owner->write_far(at, bytes);
}

void FarExecutor::write_far(std::byte* at, Bytes bytes) {
  const Location location = location_of(at, bytes.size());
  Batch& batch = open_->batch;
  recording_->header.is_append() ? batch.write_record(location, bytes) : batch.write(location, bytes);
  headers_.spoil(location.at, bytes.size(), open_->number);
}

void FarExecutor::Recorder::remember_words(const std::byte* at, uint64_t first, uint64_t second) const {
  if (is_far(at) && !owner->data_only_)
    owner->headers_.keep(address_of(at), std::array{first, second}, owner->open_->number);
}

void FarExecutor::Recorder::atomic(unsigned datatype, unsigned op, std::byte* at, const std::byte* operand,
                                   const std::byte* compare, std::byte* old, size_t count) const {
  if (owner->recording_ == nullptr)
    return LocalMemory::atomic(datatype, op, at, operand, compare, old, count);
  if (owner->data_only_) return;
  const size_t bytes = count * datatype_size(datatype);
  owner->open_->batch.atomic(datatype, op, owner->location_of(at, bytes), operand, compare, old, count);
  if (op != FI_ATOMIC_READ) owner->headers_.spoil(address_of(at), bytes, owner->open_->number);
}

// Every access was checked against one of the request's regions, and most follow the order of its pieces.
Location FarExecutor::location_of(const std::byte* at, size_t bytes) noexcept {
  for (;; piece_ = (piece_ + 1) % recording_->header.places()) {
    const Region* region = recording_->regions[piece_];
    // A call records only writes, and a chain's keys may give the same memory with fewer rights.
    const bool may_use = !recording_->header.is_call() || (region->rights & kMayAppend) != 0;
    if (may_use && within(address_of(at) - address_of(region->base), bytes, region->length))
      return {&lent(region), address_of(at)};
  }
}

FarExecutor::FarExecutor(FarMemory& memory, size_t limit_bytes, Counts& counts)
    : memory_(memory), limit_bytes_(limit_bytes), counts_(counts), headers_(memory, counts) {
  open_->number = 1;
}

// A request that is past a batch's limit by itself goes alone. Each connection may hold one large result
// regardless, so none waits for a reader that has stalled.
bool FarExecutor::has_room(const TargetConnection& connection, const Access& access,
                           size_t data_bytes) const noexcept {
  const size_t held = open_->batch.bytes() + open_->requests.size() * kTicketBytes;
  if (held != 0 && held + data_bytes > limit_bytes_ / 4) return false;
  const size_t bytes = access.result_bytes();
  return bytes <= kSegmentBytes || connection.large_result_bytes() == 0 ||
         (connection.large_result_bytes() + bytes <= limit_bytes_ / 16 &&
          large_result_bytes_ + bytes <= limit_bytes_ / 2);
}

bool FarExecutor::holds_back(const TargetConnection& connection) const noexcept {
  if (calls_.holds_mapped()) return true;
  if (connection.pending_requests() == 0) return !passed(mixed_batch_);
  return !passed(mixed_batch_) || open_->initiators.contains(&connection) ||
         (in_flight_ != nullptr && in_flight_->initiators.contains(&connection));
}

bool FarExecutor::may_take(const TargetConnection& connection, const Access& access,
                           const FarPlacement* placement) noexcept {
  const size_t whole_bytes = access.header.has(kMoved) ? 0 : access.total;
  if (!has_room(connection, access, placement != nullptr ? placement->slice_bytes() : whole_bytes))
    return false;
  if (!has_piece(access, true)) return !holds_back(connection);
  if (placements_.keep_waiting(access, placement) || calls_.keeps_waiting()) return false;
  if (open_->batch.sealed() || (in_flight_ != nullptr && in_flight_->batch.sealed())) return false;
  if (!passed(mixed_batch_) && has_piece(access, false)) return false;
  return access.header.is_append() || !access.header.writes() ||
         std::none_of(access.extents, access.extents + access.header.pieces, [&](const iovec& extent) {
           return headers_.is_awaited(address_of(extent.iov_base), extent.iov_len);
         });
}

uint64_t FarExecutor::last_write_to(uint64_t at, size_t bytes) const noexcept {
  if (open_->batch.may_write(at, bytes)) return open_->number;
  return in_flight_ != nullptr && in_flight_->batch.may_write(at, bytes) ? in_flight_->number : 0;
}

// Finds the log headers and pointer words that an append needs. False while one is being read.
bool FarExecutor::gather_headers(const Access& access) {
  planned_.clear();
  for (size_t i = 0; access.header.is_append() && i < access.header.records(); ++i) {
    if (const size_t bytes = header_bytes(access, i)) {
      const uint64_t at = address_of(access.extents[i].iov_base);
      planned_.push_back(&headers_.get(lent(access.regions[i]), at, bytes, last_write_to(at, bytes)));
    }
  }
  return has_gathered() && gather_trailers(access);
}

bool FarExecutor::has_gathered() const noexcept {
  return std::ranges::all_of(planned_,
                             [](const HeaderCache::Entry* entry) { return HeaderCache::ready(*entry); });
}

// A checked log's next record depends on its last one, which the header leads to.
bool FarExecutor::gather_trailers(const Access& access) {
  Recorder memory{this};
  for (size_t i = 0; access.header.verb == Verb::kAppend && i < access.header.pieces; ++i) {
    auto* header = static_cast<std::byte*>(access.extents[i].iov_base);
    LogState log;
    if (header_bytes(access, i) == 0 || (i != 0 && header == access.extents[i - 1].iov_base) ||
        (memory.load_word(header + offsetof(fi_rdmo_log, format)) >> 32 & FI_RDMO_LOG_CHECKED) == 0 ||
        log.open(memory, header, access.regions[i]->room_from(header)) != Reason::kNone ||
        log.trailer() == nullptr)
      continue;
    const uint64_t at = address_of(log.trailer());
    constexpr size_t kBytes = sizeof(rdmo_trailer);
    planned_.push_back(&headers_.get(lent(access.regions[i]), at, kBytes, last_write_to(at, kBytes)));
  }
  return has_gathered();
}

void FarExecutor::prefetch(const Access& access) {
  (void)gather_headers(access);
  for (HeaderCache::Entry* entry : planned_) entry->wanted = true;
}

std::optional<Verdict> FarExecutor::plan(TargetConnection& connection, const Access& access, uint64_t& asked,
                                         const FarPlacement* placement) {
  if (asked == 0) asked = headers_.next_read_number();
  if (!access.fault && !may_take(connection, access, placement)) {
    if (calls_.keeps_waiting()) prefetch(access);
    return std::nullopt;
  }
  StoppedLogs& stopped = connection.stopped_logs();
  std::optional<Verdict> verdict;
  if (gather_headers(access)) {
    const auto unread =
        std::ranges::find_if(planned_, [](const HeaderCache::Entry* entry) { return entry->read.failed(); });
    verdict =
        judge(access,
              unread != planned_.end() ? Verdict{{(*unread)->read.failure}} : executor_.plan(access, stopped),
              asked);
  }
  if (verdict && verdict->fault) executor_.stop_strict_logs(access, stopped);
  for (HeaderCache::Entry* entry : planned_) {
    entry->wanted = entry->wanted || !verdict || verdict->full_log != nullptr;
    entry->awaited = verdict ? 0 : kAwaitedSweeps;
  }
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
  if (access.header.is_call()) {
    const Recorder memory{this};
    calls_.runner().commit(memory);
    return copy_bytes(result.data(), calls_.runner().result().data(), result.size());
  }
  if (access.header.has(kMoved)) {
    if (access.header.has(kPulled)) counts_.device_bytes += access.total;  // Otherwise a NIC has moved it.
    for (const iovec& extent : std::span(access.extents, access.header.pieces))
      headers_.spoil(address_of(extent.iov_base), extent.iov_len, mark());
    return executor_.signal(access);
  }
  if (access.header.verb == Verb::kWrite) {
    executor_.write(access, data);
    return executor_.signal(access);
  }
  if (access.header.verb != Verb::kRead)
    return executor_.apply(access, data, access.header.has(kFetch) ? result.data() : nullptr);
  for (const iovec& extent : std::span(access.extents, access.header.pieces)) {
    if (recording_ != nullptr) {
      open_->batch.read(location_of(span_of(extent).data(), extent.iov_len), result.first(extent.iov_len));
    } else {
      copy_bytes(result.data(), extent.iov_base, extent.iov_len);
    }
    result = result.subspan(extent.iov_len);
  }
}

void FarExecutor::execute_placed(const Access& access, FarPlacement& placement, Bytes data,
                                 MutableBytes result) {
  FarPlacement::Fill fill(placement, data, [this](std::byte* at, Bytes bytes) { write_far(at, bytes); });
  data_only_ = !fill.is_last();
  (void)executor_.append(access, fill, result.empty() ? nullptr : result.data());
}

void FarExecutor::probe(const Access& access) {
  for (size_t i = 0; i < access.header.places(); ++i) {
    const iovec& extent = access.extents[i];
    open_->batch.probe({&lent(access.regions[i]), address_of(extent.iov_base)}, extent.iov_len);
  }
}

void FarExecutor::submit(Callbacks& callbacks, TargetConnection& connection, const Access& access,
                         Bytes data) {
  record(std::make_unique<SubmittedRequest>(*this, callbacks, connection, access, access.result_bytes()),
         connection, access, data);
}

void FarExecutor::submit_staged(Callbacks& callbacks, TargetConnection& connection, const Access& access,
                                Payload& data) {
  auto made = std::make_unique<SubmittedRequest>(*this, callbacks, connection, access, access.result_bytes());
  made->data().take(data);
  const Bytes taken = made->data().span();
  record(std::move(made), connection, access, taken);
}

void FarExecutor::submit_slice(Callbacks& callbacks, TargetConnection& connection, const Access& whole,
                               const Slice& slice, Payload& data, Slice::Owner& owner) {
  auto made =
      std::make_unique<SubmittedRequest>(*this, callbacks, connection, whole, slice.access.result_bytes());
  made->make_slice(slice.kind, owner);
  made->data().take(data);
  const Bytes taken = made->data().span();
  record(std::move(made), connection, slice.access, taken);
}

std::unique_ptr<Placement> FarExecutor::place(const Access& access, size_t slice_bytes) {
  // Appends to a mapped log pass by the executor, and so would not wait.
  return has_piece(access, false) ? nullptr : std::make_unique<FarPlacement>(access, slice_bytes);
}

void FarExecutor::submit_placed(Callbacks& callbacks, TargetConnection& connection, const Access& access,
                                FarPlacement& placement, Payload& data, Slice::Owner* owner) {
  auto made = std::make_unique<SubmittedRequest>(*this, callbacks, connection, access,
                                                 owner != nullptr ? 0 : access.result_bytes());
  if (owner != nullptr) made->make_slice(Slice::Kind::kPart, *owner);
  made->data().take(data);
  const Bytes taken = made->data().span();
  record(std::move(made), connection, access, taken, &placement);
}

CallEnd FarExecutor::call(Callbacks& callbacks, TargetConnection& connection, const Access& access,
                          Payload& data, CallTurn& turn, bool may_wait) {
  if (!turn.has_begun && !has_room(connection, access, access.total)) turn.leave();
  if (!turn.has_begun &&
      (!has_room(connection, access, access.total) || !calls_.await_turn(turn) || has_batches()))
    return {CallEnd::Kind::kLoading};
  const CallEnd end = calls_.run(turn, access, data.span(), has_piece(access, false), may_wait);
  if (end.kind == CallEnd::Kind::kLoading) return end;
  if (end.is_done()) {
    auto made = std::make_unique<SubmittedRequest>(*this, callbacks, connection, access,
                                                   calls_.runner().result().size());
    made->data().take(data);
    record(std::move(made), connection, access, {});
  }
  call_batch_ = mark();
  calls_.end(turn);
  return end;
}

void FarExecutor::record(std::unique_ptr<SubmittedRequest> made, TargetConnection& connection,
                         const Access& access, Bytes data, FarPlacement* placement) {
  // A request without pieces touches no memory but the notice board.
  if (access.header.places() != 0 ? !has_piece(access, true) : !made->notices().far()) {
    made->report_start();
    if (!made->is_probe()) execute(access, data, made->result());
    made->report_end(true);
    return made.release()->end(Reason::kNone);
  }
  open_->initiators.insert(&connection);
  open_->requests.push_back(made.get());
  SubmittedRequest& request = *made.release();
  request.report_start();
  if (has_piece(access, false)) mixed_batch_ = open_->number;
  recording_ = &access;
  piece_ = 0;
  open_->batch.begin_request(&connection, request.data().span());
  try {
    if (placement != nullptr) {
      execute_placed(access, *placement, data, request.result());
    } else {
      request.is_probe() ? probe(access) : execute(access, data, request.result());
    }
    request.mark = open_->batch.end_request();
  } catch (const std::bad_alloc&) {
    open_->batch.drop_request();
  }
  recording_ = nullptr;
  data_only_ = false;
}

unsigned FarExecutor::pump() noexcept {
  unsigned work = 0;
  if (in_flight_ == nullptr && !open_->requests.empty()) {
    const uint64_t next = open_->number + 1;
    in_flight_ = std::exchange(open_, &runs_[next % 2].emplace());
    open_->number = next;
    ++counts_.batches;
  }
  if (in_flight_ != nullptr && !notices_written_ && in_flight_->batch.advance(memory_)) {
    ++work;
    if (in_flight_->batch.ended()) write_notices(*in_flight_);
  }
  if (notices_written_ && is_published(*in_flight_)) {
    ++work;
    notices_written_ = false;
    end(*std::exchange(in_flight_, nullptr));
  }
  headers_.sweep(ended_);
  return work + calls_.pump(passed(call_batch_));
}

void FarExecutor::write_notices(Run& run) noexcept {
  notices_written_ = true;
  for (SubmittedRequest* request : run.requests) request->report_end(run.batch.has_applied(request->mark));
  const NoticeWriter* last = nullptr;
  for (SubmittedRequest* request : run.requests) {
    if (std::exchange(last, &request->notices()) != &request->notices()) request->notices().publish(memory_);
  }
}

bool FarExecutor::is_published(Run& run) noexcept {
  while (run.published != run.requests.size() && run.requests[run.published]->notices().copy().done())
    ++run.published;
  return run.published == run.requests.size();
}

void FarExecutor::end(Run& run) noexcept {
  const Reason failure = run.batch.failure();
  ended_ = run.number;
  placements_.on_batch_ended(ended_);
  if (failure != Reason::kNone) {
    // The open batch was planned on tails that never reached the target.
    if (!open_->requests.empty()) open_->batch.abort(failure);
    headers_.spoil_all();
  }
  for (SubmittedRequest* request : run.requests)
    request->end(run.batch.has_applied(request->mark) ? Reason::kNone : failure);
  runs_[run.number % 2].reset();
}

}  // namespace rdmo::worker
