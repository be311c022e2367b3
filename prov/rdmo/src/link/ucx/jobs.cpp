#include "link/ucx/jobs.hpp"

#include <algorithm>

namespace rdmo::ucx {
namespace {

// A job of up to this size is one chunk, and is copied. UCX gets the buffer of a larger one, a few chunks at
// a time, so that a cancellation has little to wait for.
constexpr size_t kBouncedBytes = 32 * kKiB;
constexpr size_t kChunkBytes = kMiB;
constexpr size_t kMaxChunks = 32;
constexpr size_t kMaxChunksInPlace = 4;
constexpr size_t kMaxPeerRegions = size_t{1} << 20;

bool is_in_place(const RdmaJob& job) noexcept { return job.local.size() > kBouncedBytes; }

}  // namespace

void Jobs::learn(const KeyRange& range, std::unique_ptr<RemoteKey> key) {
  if (peer_pins_.size() < kMaxPeerRegions)
    peer_pins_[range.key] = {range.address, range.length, std::move(key)};
}

void Jobs::cancel(RdmaJob& job) noexcept {
  if (const auto found = std::ranges::find(waiting_, &job); found != waiting_.end()) {
    if (found == waiting_.begin()) issued_bytes_ = 0;
    waiting_.erase(found);
  }
  for (Chunk& chunk : chunks_) {
    if (chunk.job != &job) continue;
    chunk.job = nullptr;
    ++cancelled_chunks_;
  }
}

void Jobs::cancel_all() noexcept {
  waiting_.clear();
  for (Chunk& chunk : chunks_) chunk.job = nullptr;
  cancelled_chunks_ = chunks_.size();
}

bool Jobs::uses_cancelled_memory() const noexcept {
  return std::ranges::any_of(chunks_, [](const Chunk& chunk) {
    return chunk.job == nullptr && chunk.bounce->in_place && chunk.bounce->is_busy();
  });
}

std::shared_ptr<RemoteKey> Jobs::key_for(const RdmaJob& job) const noexcept {
  const auto found = peer_pins_.find(job.remote_key);
  if (found == peer_pins_.end() || (job.kind != RdmaJob::Kind::kRead && job.kind != RdmaJob::Kind::kWrite))
    return nullptr;
  const PeerPin& region = found->second;
  const uint64_t offset = job.remote_address - region.address;
  return offset <= region.length && job.local.size() <= region.length - offset ? region.key : nullptr;
}

bool Jobs::has_room() const noexcept {
  return chunks_.size() < (is_in_place(*waiting_.front()) ? kMaxChunksInPlace : kMaxChunks);
}

void Jobs::issue(Endpoint& endpoint) {
  while (!waiting_.empty() && has_room()) issue_chunk(endpoint);
}

void Jobs::issue_chunk(Endpoint& endpoint) {
  RdmaJob& job = *waiting_.front();
  std::shared_ptr<RemoteKey> key = key_for(job);
  const size_t offset = issued_bytes_;
  const bool in_place = key && is_in_place(job);
  MutableBytes part = job.local.subspan(offset);
  // UCX's cache would merge the registrations of chunks that share a page, and so make ever larger ones.
  if (in_place) part = part.first(std::min(part.size(), kChunkBytes - address_of(part.data()) % kChunkBytes));
  const bool last = offset + part.size() == job.local.size();
  BounceBuffer& bounce =
      *chunks_.emplace_back(Chunk{&job, offset, last, bounce_pool_.lend(key && !in_place ? part.size() : 0)})
           .bounce;
  issued_bytes_ = last ? 0 : offset + part.size();
  if (last) waiting_.pop_front();
  bounce.channel = &channel_;
  bounce.key = std::move(key);
  bounce.in_place = in_place;
  const MutableBytes local = in_place ? part : bounce.bytes();
  if (!bounce.key) {
    bounce.begin().on_complete(false);
  } else if (job.kind == RdmaJob::Kind::kRead) {
    endpoint.get(local, job.remote_address + offset, *bounce.key, bounce.begin());
  } else {
    if (!in_place) std::ranges::copy(part, local.data());
    endpoint.put(local, job.remote_address + offset, *bounce.key, bounce.begin());
    if (last) endpoint.flush(bounce.begin());
  }
}

void Jobs::reap() {
  for (size_t count = 0; count < kMaxChunks && !chunks_.empty() && !chunks_.front().bounce->is_busy();
       ++count) {
    const Chunk chunk = std::move(chunks_.front());
    chunks_.pop_front();
    if (chunk.job == nullptr) {
      --cancelled_chunks_;
      continue;
    }
    refused_ = (chunk.offset != 0 && refused_) || chunk.bounce->failed;
    if (!refused_ && chunk.job->kind == RdmaJob::Kind::kRead)
      std::ranges::copy(chunk.bounce->bytes(), chunk.job->local.data() + chunk.offset);
    if (chunk.last) chunk.job->on_end(refused_ ? RdmaJob::End::kRefused : RdmaJob::End::kDone);
  }
}

void Jobs::clear() noexcept {
  waiting_.clear();
  chunks_.clear();
  peer_pins_.clear();
}

}  // namespace rdmo::ucx
