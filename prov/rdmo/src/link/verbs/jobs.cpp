#include "link/verbs/jobs.hpp"

#include <algorithm>

#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

using Kind = RdmaJob::Kind;
using End = RdmaJob::End;

constexpr size_t kPieceBytes = 512 * kKiB;
constexpr size_t kCopiedPieceBytes = 32 * kKiB;
// A registration's fixed cost is that of copying about this much.
constexpr size_t kLeastPinnedPieceBytes = 256 * kKiB;
// This much in flight fills a fast link. Read responses have no flow control, so more would invite loss.
constexpr size_t kMostBytesInFlight = kMiB;
constexpr size_t kWordBytes = sizeof(uint64_t);
constexpr uint32_t kJobInlineBytes = 124;

bool is_atomic(const RdmaJob& job) noexcept {
  return job.kind == Kind::kFetchAdd || job.kind == Kind::kCompareSwap;
}

unsigned local_access(const RdmaJob& job) noexcept {
  return job.kind == Kind::kWrite ? 0 : unsigned{kPinLocalWrite};
}

ibv_send_wr request_for(const RdmaJob& job, uint64_t address, uint64_t remote_key) noexcept {
  const auto key = static_cast<uint32_t>(remote_key);
  ibv_send_wr request{};
  switch (job.kind) {
    case Kind::kRead:
    case Kind::kWrite:
      request.opcode = job.kind == Kind::kRead ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
      request.wr.rdma = {address, key};
      break;
    case Kind::kFetchAdd:
      request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
      request.wr.atomic = {address, job.operand, 0, key};
      break;
    case Kind::kCompareSwap:
      request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
      request.wr.atomic = {address, job.compare, job.operand, key};
      break;
  }
  return request;
}

}  // namespace

// Without a requester the peer is asked all the same, since its old responder has to go.
std::optional<Control> JobQueue::renew() noexcept {
  if (state_ != State::kRenewalDue) return std::nullopt;
  state_ = State::kAsked;
  try {
    slots_ = &queues_.job_slots();
    own_word_ = {address_of(queues_.word().data()), kWordBytes, queues_.word().key()};
    const PairShape shape{.pkey_index = path_.own.pkey_index,
                          .depth = kDepth,
                          .buffers = kMaxBuffers,
                          .inline_bytes = kJobInlineBytes};
    pair_.emplace(queues_, shape, static_cast<Callbacks&>(*this));
  } catch (const std::exception& error) {
    log_info("one-sided RDMA cannot be set up: %s", error.what());
  }
  return Control{Control::Kind::kRenew, pair_ ? pair_->device_pair().address() : PairAddress{}};
}

bool JobQueue::on_control(const Control& message) {
  if (message.kind == Control::Kind::kReset) {
    // Only its own completion, or a time-out, tells what has become of an atomic.
    if (state_ == State::kConnected && (!posting_atomics_ || pair_->in_flight() == 0)) abandon_pair();
    return true;
  }
  const bool renewed = message.kind == Control::Kind::kRenewed;
  if (state_ != State::kAsked || (renewed ? !pair_ : message.kind != Control::Kind::kDenied)) return false;
  ended_.splice(ended_.end(), awaiting_renewal_);
  connection_.schedule();
  if (renewed) {
    pair_->device_pair().connect(path_, message.pair);
    peer_word_ = {message.word_address, kWordBytes, message.word_key};
    state_ = State::kConnected;
    connection_.defer();
    return true;
  }
  pair_.reset();
  state_ = State::kIdle;
  refused_last_ = true;
  while (!waiting_.empty()) move(waiting_, waiting_.begin(), ended_, End::kRefused);
  return true;
}

void JobQueue::start(RdmaJob& job) {
  if (spare_.empty()) spare_.emplace_back();
  Entry& entry = spare_.front() = {};
  entry.job = &job;
  entry.single = {job.local.data(), job.local.size()};
  entry.only = {job.remote_address, is_atomic(job) ? kWordBytes : job.local.size(), job.remote_key};
  const bool has_lists = job.local_list != nullptr;
  entry.local = Cursor(has_lists ? job.local_list->list : &entry.single);
  entry.ranges = has_lists ? job.remote_list : std::span<const RemoteRange>(&entry.only, 1);
  entry.bytes = has_lists ? job.local_list->bytes : job.local.size();
  waiting_.splice(waiting_.end(), spare_, spare_.begin());
  if (state_ == State::kIdle) state_ = State::kRenewalDue;
  if (job.has_detour && state_ != State::kConnected) end_detoured(waiting_);
}

void JobQueue::cancel(RdmaJob& job) noexcept {
  for (Entries* entries : {&posted_, &waiting_, &awaiting_renewal_, &ended_}) {
    const auto entry = std::ranges::find(*entries, &job, &Entry::job);
    if (entry == entries->end()) continue;
    entry->job = nullptr;
    if (entry->direct) {
      abandon_pair();
    } else if (entries == &waiting_) {
      // Requests in flight may still refer to the entry.
      move(waiting_, entry, entry->touched ? posted_ : spare_, End::kRefused);
    }
    return;
  }
}

bool JobQueue::post_waiting() noexcept {
  if (state_ != State::kConnected) return true;
  while (!waiting_.empty() && may_post(*waiting_.front().job)) {
    Entry& entry = waiting_.front();
    const bool may_begin = entry.touched || (is_possible(entry) && !(entry.job->follows && refused_last_));
    if (may_begin && post_piece(entry)) {
      refused_last_ = false;
      if (!entry.ranges.empty()) continue;
      entry.unflushed = entry.job->kind == Kind::kWrite && !entry.job->remote_on_device;
      unflushed_ = unflushed_ || entry.unflushed;
      posted_.splice(posted_.end(), waiting_, waiting_.begin());
    } else if (may_begin && pair_->in_flight() != 0) {
      break;  // Completions will free bounce buffers.
    } else {
      refused_last_ = true;
      move(waiting_, waiting_.begin(), ended_, End::kRefused);
      connection_.schedule();
    }
  }
  if (unflushed_ && !flush_ && pair_->room() != 0) post_flush();
  end_chain();
  if (!pair_->has_failed()) return pair_->in_flight() != 0 || (waiting_.empty() && !unflushed_);
  if (posting_atomics_) connection_.fail(ECONNRESET);
  abandon_pair();
  return true;
}

unsigned JobQueue::report_ended() {
  unsigned count = 0;
  // Jobs that end meanwhile wait for the next call, or an owner that starts a refused job again would keep us
  // here.
  for (size_t due = ended_.size(); count < due && !ended_.empty(); ++count) {
    RdmaJob* job = ended_.front().job;
    const End end = ended_.front().end;
    spare_.splice(spare_.begin(), ended_, ended_.begin());
    if (job != nullptr) job->on_end(end);
  }
  return count;
}

void JobQueue::clear() noexcept {
  pair_.reset();
  state_ = State::kIdle;
  for (Request& request : requests_) request = {};
  for (Entries* entries : {&waiting_, &posted_, &awaiting_renewal_, &ended_, &spare_}) entries->clear();
}

void JobQueue::on_completion(ibv_wc_status status) {
  connection_.schedule();
  connection_.defer();
  if (status == IBV_WC_SUCCESS) return on_succeeded(pair_->ended());
  log_info("a one-sided RDMA request failed: %s", ibv_wc_status_str(status));
  // With these statuses the responder has applied neither this request nor any behind it, and all before it.
  const bool rejected = status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR;
  if (rejected) on_succeeded(pair_->ended() - 1);
  if (posting_atomics_ && !rejected)
    connection_.fail(status == IBV_WC_RETRY_EXC_ERR ? ETIMEDOUT : ECONNRESET);
  abandon_pair();
  if (rejected) end_detoured(awaiting_renewal_);
}

// The first so many requests have succeeded.
void JobQueue::on_succeeded(uint32_t requests) noexcept {
  while (succeeded_ != requests) {
    Request& request = requests_[++succeeded_ % kPlaces];
    bytes_in_flight_ -= request.bytes;
    if (request.reader != nullptr && request.reader->job != nullptr)
      request.to.write({request.bounce->data, request.bytes});
    request = {};
  }
  if (flush_ && Pair::is_by(*flush_, succeeded_)) flush_.reset();
  while (!posted_.empty() && !posted_.front().unflushed && Pair::is_by(posted_.front().ends_with, succeeded_))
    move(posted_, posted_.begin(), ended_, End::kDone);
}

// One place is left for the read behind writes.
bool JobQueue::may_post(const RdmaJob& job) const noexcept {
  if (pair_->room() < 2 || bytes_in_flight_ >= kMostBytesInFlight) return false;
  return is_atomic(job) == posting_atomics_ || (pair_->in_flight() == 0 && !unflushed_);
}

bool JobQueue::is_possible(const Entry& entry) const noexcept {
  if (std::ranges::any_of(entry.ranges, [](const RemoteRange& range) { return range.key > UINT32_MAX; }))
    return false;
  return !is_atomic(*entry.job) || (path_.peer.atomics != 0 && entry.only.address % kWordBytes == 0);
}

// Stages the job's next request. False if there is no local memory for the NIC to use.
bool JobQueue::post_piece(Entry& entry) noexcept {
  const RdmaJob& job = *entry.job;
  const RemoteRange& range = entry.ranges.front();
  const size_t limit = std::min(range.length - entry.range_offset, kPieceBytes);
  LocalSide side;
  const bool is_placed =
      !is_atomic(job) && (take_in_place(entry, limit, side) || take_by_own_pin(entry, limit, side));
  if (!is_placed && !take_by_copy(entry, limit, side)) return false;
  const uint32_t bytes = side.request.bytes;
  ibv_send_wr request = request_for(job, range.address + entry.range_offset, range.key);
  if (side.inlined) request.send_flags |= IBV_SEND_INLINE;
  if (is_atomic(job) || bytes >= kCopiedPieceBytes) request.send_flags |= IBV_SEND_SIGNALED;
  pair_->stage(request, std::span(side.buffers).first(side.count));
  requests_[pair_->posted() % kPlaces] = std::move(side.request);
  bytes_in_flight_ += bytes;
  posting_atomics_ = is_atomic(job);
  entry.touched = true;
  entry.direct = entry.direct || (is_placed && !side.inlined);
  entry.range_offset += bytes;
  if (entry.range_offset == range.length) {
    entry.ranges = entry.ranges.subspan(1);
    entry.range_offset = 0;
    if (job.remote_on_device && job.kind == Kind::kWrite &&
        (entry.ranges.empty() || entry.ranges.front().key != range.key))
      post_read_back({range.address, 1, range.key});
  }
  entry.ends_with = entry.last_request = pair_->posted();
  return true;
}

// Takes up to `limit` bytes of the job's own buffers, if they are inlined or its pin covers them.
bool JobQueue::take_in_place(Entry& entry, size_t limit, LocalSide& side) const noexcept {
  const auto* pin = static_cast<const MemoryPin*>(entry.job->pin);
  side.inlined =
      entry.job->kind == Kind::kWrite && !entry.job->local_on_device && limit <= pair_->shape().inline_bytes;
  while (side.request.bytes < limit && side.count < pair_->shape().buffers) {
    const MutableBytes run = entry.local.run(limit - side.request.bytes);
    if (!side.inlined && (pin == nullptr || !pin->allows(run, local_access(*entry.job)))) break;
    const auto length = static_cast<uint32_t>(run.size());
    side.buffers[side.count++] = {address_of(run.data()), length,
                                  side.inlined ? 0 : pin->registration()->mr().lkey};
    side.request.bytes += length;
    entry.local.advance(length);
  }
  return side.count != 0;
}

// Registers the next piece of a large job, while the earlier ones move.
bool JobQueue::take_by_own_pin(Entry& entry, size_t limit, LocalSide& side) noexcept {
  const MutableBytes run = entry.local.run(limit);
  if (entry.bytes <= kCopiedBytes || entry.unpinnable || entry.job->local_on_device ||
      run.size() < kLeastPinnedPieceBytes)
    return false;
  end_chain();
  try {
    side.request.own_pin = queues_.adapter().register_memory(Zone::kJobs, run, local_access(*entry.job));
  } catch (const std::bad_alloc&) {
    // The piece is copied.
  }
  entry.unpinnable = !side.request.own_pin;
  if (entry.unpinnable) return false;
  side.request.bytes = static_cast<uint32_t>(run.size());
  side.buffers[side.count++] = {address_of(run.data()), side.request.bytes, side.request.own_pin->mr().lkey};
  entry.local.advance(run.size());
  return true;
}

bool JobQueue::take_by_copy(Entry& entry, size_t limit, LocalSide& side) noexcept {
  if (entry.job->local_on_device) return false;
  Request& request = side.request;
  request.bytes = static_cast<uint32_t>(std::min(limit, kCopiedPieceBytes));
  request.bounce = slots_->take(request.bytes);
  if (!request.bounce) return false;
  side.buffers[side.count++] = {address_of(request.bounce->data), request.bytes, request.bounce->key};
  if (entry.job->kind == Kind::kWrite) {
    entry.local.read(request.bounce->data, request.bytes);
  } else if (entry.bytes != 0) {
    request.reader = &entry;
    request.to = entry.local;
    entry.local.advance(request.bytes);
  }
  return true;
}

// Reads at most a word, which nobody looks at.
void JobQueue::post_read_back(const RemoteRange& range) noexcept {
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_READ;
  request.wr.rdma = {range.address, static_cast<uint32_t>(range.key)};
  const ibv_sge sink{own_word_.addr, static_cast<uint32_t>(range.length), own_word_.lkey};
  pair_->stage(request, {&sink, 1});
}

void JobQueue::post_flush() noexcept {
  post_read_back(peer_word_);
  flush_ = pair_->posted();
  unflushed_ = false;
  for (Entry& entry : posted_) {
    if (std::exchange(entry.unflushed, false)) entry.ends_with = *flush_;
  }
}

void JobQueue::end_chain() noexcept {
  pair_->signal_staged();
  pair_->ring();
}

// A job whose requests have all succeeded is done, and must not be applied twice.
void JobQueue::abandon_pair() noexcept {
  pair_.reset();
  state_ = State::kRenewalDue;
  for (Request& request : requests_) request = {};
  while (!posted_.empty()) {
    const bool is_done = Pair::is_by(posted_.front().last_request, succeeded_);
    move(posted_, posted_.begin(), awaiting_renewal_, is_done ? End::kDone : End::kRefused);
    refused_last_ = refused_last_ || !is_done;
  }
  if (!waiting_.empty() && waiting_.front().touched) {
    move(waiting_, waiting_.begin(), awaiting_renewal_, End::kRefused);
    refused_last_ = true;
  }
  succeeded_ = 0;
  bytes_in_flight_ = 0;
  flush_.reset();
  unflushed_ = false;
  end_detoured(waiting_);
  connection_.defer();
}

// Nothing of these jobs can still land.
void JobQueue::end_detoured(Entries& entries) noexcept {
  for (auto next = entries.begin(); next != entries.end();) {
    const auto entry = next++;
    if (entry->job == nullptr || !entry->job->has_detour) continue;
    move(entries, entry, ended_, End::kRefused);
    connection_.schedule();
  }
}

// Moves an entry whose memory the NIC is done with to another list, and records how it ended.
void JobQueue::move(Entries& from, Entries::iterator entry, Entries& to, End end) noexcept {
  entry->end = end;
  entry->direct = false;
  to.splice(to.end(), from, entry);
}

}  // namespace rdmo::verbs
