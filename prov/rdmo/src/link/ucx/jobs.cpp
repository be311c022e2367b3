#include "link/ucx/jobs.hpp"

#include <algorithm>

namespace rdmo::ucx {
namespace {

constexpr size_t kChunkBytes = 64 * kKiB;
constexpr size_t kMaxChunks = 32;
constexpr size_t kMaxPeerRegions = size_t{1} << 20;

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

std::shared_ptr<RemoteKey> Jobs::key_for(const RdmaJob& job) const noexcept {
  const auto found = peer_pins_.find(job.remote_key);
  if (found == peer_pins_.end() || (job.kind != RdmaJob::Kind::kRead && job.kind != RdmaJob::Kind::kWrite))
    return nullptr;
  const PeerPin& region = found->second;
  const uint64_t offset = job.remote_address - region.address;
  return offset <= region.length && job.local.size() <= region.length - offset ? region.key : nullptr;
}

void Jobs::issue(Endpoint& endpoint) {
  while (!waiting_.empty() && chunks_.size() < kMaxChunks) {
    RdmaJob& job = *waiting_.front();
    std::shared_ptr<RemoteKey> key = key_for(job);
    const size_t offset = issued_bytes_;
    const size_t bytes = key ? std::min(job.local.size() - offset, kChunkBytes) : 0;
    const bool last = !key || offset + bytes == job.local.size();
    BounceBuffer& bounce = *chunks_.emplace_back(Chunk{&job, offset, last, bounce_pool_.lend(bytes)}).bounce;
    issued_bytes_ = last ? 0 : offset + bytes;
    if (last) waiting_.pop_front();
    bounce.channel = &channel_;
    bounce.key = std::move(key);
    if (!bounce.key) {
      bounce.begin().on_complete(false);
    } else if (job.kind == RdmaJob::Kind::kRead) {
      endpoint.get(bounce.bytes(), job.remote_address + offset, *bounce.key, bounce.begin());
    } else {
      std::ranges::copy(job.local.subspan(offset, bytes), bounce.bytes().data());
      endpoint.put(bounce.bytes(), job.remote_address + offset, *bounce.key, bounce.begin());
      endpoint.flush(bounce.begin());
    }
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
