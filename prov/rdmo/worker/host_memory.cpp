#include "worker/host_memory.hpp"

#include "link/shm/channel.hpp"

namespace rdmo::worker {
namespace {

constexpr size_t kRelayWindow = 256;

void end_move(Transfer& transfer, bool succeeded) noexcept {
  transfer.failed = transfer.failed || !succeeded;
  --transfer.pending;
}

}  // namespace

void HostMemory::start(Transfer& transfer) {
  if (to_target_.channel() == nullptr) {
    transfer.failed = true;
    return;
  }
  local_.clear();
  remote_.clear();
  for (const Transfer::Move& move : transfer.moves) {
    if (move.region->way == control::Way::kCma) {
      local_.push_back({move.local.data(), move.local.size()});
      remote_.push_back({pointer_at(move.address), move.local.size()});
      counts_.cma_bytes += move.local.size();
    } else if (move.region->way == control::Way::kRdma) {
      start_job(transfer, move);
    } else {
      relay(transfer, move);
    }
  }
  if (!local_.empty()) copy(transfer);
}

// The kernel's copies are plain loads and stores on this CPU. On Arm nothing else would keep a tail behind
// its data, or a record's stores behind the load of the head that made room for it.
void HostMemory::copy(Transfer& transfer) {
  auto& target = static_cast<shm::ShmChannel&>(*to_target_.channel());
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (!target.copy_many(transfer.writes, local_, remote_)) transfer.failed = true;
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void HostMemory::start_job(Transfer& transfer, const Transfer::Move& move) {
  Job& job = jobs_.emplace_front(*this, transfer, move);
  job.place = jobs_.begin();
  job.kind = transfer.writes ? RdmaJob::Kind::kWrite : RdmaJob::Kind::kRead;
  job.local = move.local;
  job.remote_address = move.address;
  job.remote_key = move.region->remote_key;
  ++transfer.pending;
  to_target_.channel()->start(job);
}

void HostMemory::Job::on_end(End end) {
  if (end == End::kDone) {
    owner.counts_.rdma_bytes += local.size();
  } else {
    owner.relay(transfer, move);
  }
  end_move(transfer, true);
  owner.jobs_.erase(place);
}

void HostMemory::relay(Transfer& transfer, const Transfer::Move& move) {
  for (size_t at = 0; at < move.local.size(); at += kSegmentBytes) {
    relayed_.push_back({&transfer,
                        {move.region, move.address + at,
                         move.local.subspan(at, std::min(kSegmentBytes, move.local.size() - at))}});
    ++transfer.pending;
  }
  counts_.relay_bytes += move.local.size();
  send_relays();
}

void HostMemory::send_relays() {
  for (; relays_sent_ < std::min(relayed_.size(), kRelayWindow); ++relays_sent_) {
    const auto& [transfer, move] = relayed_[relays_sent_];
    const control::Relay header{.type = transfer->writes ? control::Type::kStore : control::Type::kLoad,
                                .length = static_cast<uint32_t>(move.local.size()),
                                .region = move.region->id,
                                .address = move.address};
    const iovec data{move.local.data(), transfer->writes ? move.local.size() : 0};
    to_target_.send(bytes_of(header), {&data, 1, data.iov_len});
  }
}

bool HostMemory::on_relayed(Bytes frame) {
  control::Relay answer{};
  if (relays_sent_ == 0 || !take(frame, answer)) return false;
  const auto [transfer, move] = relayed_.front();
  const bool allowed = answer.length != 0;
  if (frame.size() != (allowed && !transfer->writes ? move.local.size() : 0)) return false;
  copy_bytes(move.local.data(), frame.data(), frame.size());
  relayed_.pop_front();
  --relays_sent_;
  end_move(*transfer, allowed);
  send_relays();
  return true;
}

void HostMemory::on_lost() noexcept {
  for (Job& job : jobs_) end_move(job.transfer, false);
  for (const Relayed& each : relayed_) end_move(*each.transfer, false);
  jobs_.clear();
  relayed_.clear();
  relays_sent_ = 0;
}

}  // namespace rdmo::worker
