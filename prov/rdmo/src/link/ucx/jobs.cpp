#include "link/ucx/jobs.hpp"

#include <algorithm>

namespace rdmo::ucx {
namespace {

constexpr size_t kChunkBytes = 64 * kKiB;
constexpr size_t kMaxChunks = 32;
constexpr size_t kMaxPeerRegions = size_t{1} << 20;

}  // namespace

void Jobs::learn(const KeyNotice& notice, std::unique_ptr<RemoteKey> key) {
  if (regions_.size() < kMaxPeerRegions)
    regions_[notice.key] = {notice.address, notice.length, std::move(key)};
}

void Jobs::cancel(RdmaJob& job) noexcept {
  if (const auto found = std::ranges::find(waiting_, &job); found != waiting_.end()) {
    if (found == waiting_.begin()) issued_bytes_ = 0;
    waiting_.erase(found);
  }
  for (Chunk& chunk : chunks_) {
    if (chunk.job != &job) continue;
    chunk.job = nullptr;
    ++stray_count_;
  }
}

std::shared_ptr<RemoteKey> Jobs::key_for(const RdmaJob& job) const noexcept {
  const auto found = regions_.find(job.remote_key);
  if (found == regions_.end() || (job.kind != RdmaJob::Kind::kRead && job.kind != RdmaJob::Kind::kWrite))
    return nullptr;
  const PeerRegion& region = found->second;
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
    Parcel& parcel = *chunks_.emplace_back(Chunk{&job, offset, last, parcels_.lend(bytes)}).parcel;
    issued_bytes_ = last ? 0 : offset + bytes;
    if (last) waiting_.pop_front();
    parcel.attendant = &attendant_;
    parcel.key = std::move(key);
    if (!parcel.key) {
      parcel.begin().on_complete(false);
    } else if (job.kind == RdmaJob::Kind::kRead) {
      endpoint.get(parcel.bytes(), job.remote_address + offset, *parcel.key, parcel.begin());
    } else {
      std::ranges::copy(job.local.subspan(offset, bytes), parcel.bytes().data());
      endpoint.put(parcel.bytes(), job.remote_address + offset, *parcel.key, parcel.begin());
      endpoint.flush(parcel.begin());
    }
  }
}

void Jobs::reap() {
  for (size_t count = 0; count < kMaxChunks && !chunks_.empty() && !chunks_.front().parcel->is_busy();
       ++count) {
    const Chunk chunk = std::move(chunks_.front());
    chunks_.pop_front();
    if (chunk.job == nullptr) {
      --stray_count_;
      continue;
    }
    refused_ = (chunk.offset != 0 && refused_) || chunk.parcel->failed;
    if (!refused_ && chunk.job->kind == RdmaJob::Kind::kRead)
      std::ranges::copy(chunk.parcel->bytes(), chunk.job->local.data() + chunk.offset);
    if (chunk.last) chunk.job->on_end(refused_ ? RdmaJob::End::kRefused : RdmaJob::End::kDone);
  }
}

void Jobs::clear() noexcept {
  waiting_.clear();
  chunks_.clear();
  regions_.clear();
}

}  // namespace rdmo::ucx
