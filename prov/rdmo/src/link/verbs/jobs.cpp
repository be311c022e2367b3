#include "link/verbs/jobs.hpp"

#include <algorithm>

#include "os/log.hpp"

namespace rdmo::verbs {
namespace {

using Kind = RdmaJob::Kind;
using End = RdmaJob::End;

constexpr size_t kPieceBytes = 256 * kKiB;
// This much in flight fills a fast link. Read responses have no flow control, so more would invite loss.
constexpr size_t kMostBytesInFlight = kMiB;
constexpr size_t kWordBytes = sizeof(uint64_t);

bool is_atomic(const RdmaJob& job) noexcept {
  return job.kind == Kind::kFetchAdd || job.kind == Kind::kCompareSwap;
}

size_t length_of(const RdmaJob& job) noexcept { return is_atomic(job) ? kWordBytes : job.local.size(); }

void aim(ibv_send_wr& request, const RdmaJob& job, size_t offset) noexcept {
  const auto key = static_cast<uint32_t>(job.remote_key);
  switch (job.kind) {
    case Kind::kRead:
    case Kind::kWrite:
      request.opcode = job.kind == Kind::kRead ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
      request.wr.rdma = {job.remote_address + offset, key};
      break;
    case Kind::kFetchAdd:
      request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
      request.wr.atomic = {job.remote_address, job.operand, 0, key};
      break;
    case Kind::kCompareSwap:
      request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
      request.wr.atomic = {job.remote_address, job.compare, job.operand, key};
      break;
  }
}

}  // namespace

PairAddress JobQueue::create_pair() {
  counted_ = 0;
  bytes_in_flight_ = 0;
  return pair_
      .emplace(queues_, PairShape{.depth = kDepth - 1, .receives = false}, static_cast<Callbacks*>(this))
      .device_pair()
      .address();
}

void JobQueue::connect(const Path& path, PairAddress responder) {
  pair_->device_pair().connect(path, responder);
  connected_ = true;
  peer_has_atomics_ = path.port.atomics != 0;
  ended_.splice(ended_.end(), awaiting_refusal_);
  connection_.schedule();
}

void JobQueue::start(RdmaJob& job) {
  if (spare_.empty()) spare_.emplace_back();
  spare_.front() = {};
  spare_.front().job = &job;
  waiting_.splice(waiting_.end(), spare_, spare_.begin());
}

void JobQueue::cancel(RdmaJob& job) noexcept {
  for (Entries* entries : {&posted_, &waiting_, &awaiting_refusal_, &ended_}) {
    const auto entry = std::ranges::find(*entries, &job, &Entry::job);
    if (entry == entries->end()) continue;
    entry->job = nullptr;
    if (entries == &waiting_ && entry->posted_bytes == 0) {
      move(waiting_, entry, spare_, End::kRefused);
    } else if (entry->direct) {
      abandon_pair();
    }
    return;
  }
}

bool JobQueue::post_waiting() noexcept {
  while (connected_ && !waiting_.empty()) {
    Entry& entry = waiting_.front();
    if (!may_post(*entry.job)) return pair_->in_flight() != 0;
    const bool untouched = entry.posted_bytes == 0;
    const bool orphaned = entry.job->follows && refused_last_;
    refused_last_ = orphaned || (untouched && !prepare(entry)) || !post_piece(entry);
    if (!refused_last_) {
      if (entry.posted_bytes == length_of(*entry.job))
        posted_.splice(posted_.end(), waiting_, waiting_.begin());
    } else if (untouched) {
      move(waiting_, waiting_.begin(), ended_, End::kRefused);
      connection_.schedule();
    } else {
      abandon_pair();
    }
  }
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
  connected_ = false;
  for (Entries* entries : {&waiting_, &posted_, &awaiting_refusal_, &ended_, &spare_}) entries->clear();
}

void JobQueue::on_completion(ibv_wc_status status) {
  if (status != IBV_WC_SUCCESS) {
    log_info("a one-sided RDMA request failed: %s", ibv_wc_status_str(status));
    // With these statuses the responder has applied neither this request nor any behind it.
    const bool rejected = status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR;
    if (posting_atomics_ && !rejected)
      connection_.fail(status == IBV_WC_RETRY_EXC_ERR ? ETIMEDOUT : ECONNRESET);
    abandon_pair();
    return;
  }
  while (counted_ != pair_->ended()) bytes_in_flight_ -= piece_bytes_[++counted_ % kDepth];
  while (!posted_.empty() && pair_->has_ended(posted_.front().last_request)) {
    const Entry& entry = posted_.front();
    if (entry.job != nullptr && entry.bounce && entry.job->kind != Kind::kWrite) {
      copy_bytes(entry.job->local.data(), entry.bounce->data, entry.job->local.size());
    }
    move(posted_, posted_.begin(), ended_, End::kDone);
  }
  connection_.schedule();
}

bool JobQueue::may_post(const RdmaJob& job) const noexcept {
  if (pair_->room() == 0 || bytes_in_flight_ >= kMostBytesInFlight) return false;
  return pair_->in_flight() == 0 || is_atomic(job) == posting_atomics_;
}

// Finds the local memory that the NIC is to use. False if the job cannot be done.
bool JobQueue::prepare(Entry& entry) noexcept {
  const RdmaJob& job = *entry.job;
  if (job.remote_key > UINT32_MAX) return false;
  if (is_atomic(job) && (!peer_has_atomics_ || job.remote_address % kWordBytes != 0)) return false;
  const bool writes = job.kind == Kind::kWrite;
  if (writes && job.local.size() <= pair_->device_pair().inline_bytes()) return true;
  if (is_atomic(job) || (job.pin == nullptr && job.local.size() <= kMaxFrameBytes)) {
    entry.bounce = queues_.slots().take(length_of(job));
    if (!entry.bounce) return false;
    if (writes) copy_bytes(entry.bounce->data, job.local.data(), job.local.size());
    entry.key = entry.bounce->key;
    return true;
  }
  try {
    if (job.pin == nullptr) entry.own_pin = registrar_.pin(job.local, writes ? 0U : unsigned{kPinLocalWrite});
  } catch (const std::bad_alloc&) {
    return false;
  }
  const Registration* region =
      job.pin != nullptr ? static_cast<const Registration*>(job.pin) : entry.own_pin.get();
  if (region == nullptr) return false;
  entry.direct = true;
  entry.key = region->local_key();
  return true;
}

bool JobQueue::post_piece(Entry& entry) noexcept {
  static_assert(kMaxFrameBytes <= kPieceBytes, "only direct jobs are posted in parts");
  const RdmaJob& job = *entry.job;
  const std::byte* local = entry.bounce ? entry.bounce->data : job.local.data() + entry.posted_bytes;
  const auto length = static_cast<uint32_t>(std::min(length_of(job) - entry.posted_bytes, kPieceBytes));
  ibv_sge piece{address_of(local), length, entry.key};
  ibv_send_wr request{};
  request.sg_list = &piece;
  request.num_sge = 1;
  request.send_flags = IBV_SEND_SIGNALED | (entry.direct || entry.bounce ? 0 : IBV_SEND_INLINE);
  aim(request, job, entry.posted_bytes);
  if (pair_->post(request) != 0) return false;
  entry.posted_bytes += length;
  entry.last_request = pair_->posted();
  piece_bytes_[entry.last_request % kDepth] = length;
  bytes_in_flight_ += length;
  posting_atomics_ = is_atomic(job);
  return true;
}

void JobQueue::abandon_pair() noexcept {
  pair_.reset();
  connected_ = false;
  refused_last_ = true;
  while (!posted_.empty()) move(posted_, posted_.begin(), awaiting_refusal_, End::kRefused);
  if (!waiting_.empty() && waiting_.front().posted_bytes != 0) {
    move(waiting_, waiting_.begin(), awaiting_refusal_, End::kRefused);
  }
  connection_.schedule();
}

// Moves an entry that the NIC is done with to another list, and records how it ended.
void JobQueue::move(Entries& from, Entries::iterator entry, Entries& to, End end) noexcept {
  entry->end = end;
  entry->direct = false;
  entry->bounce.reset();
  entry->own_pin.reset();
  to.splice(to.end(), from, entry);
}

}  // namespace rdmo::verbs
