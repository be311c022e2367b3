#include "worker/far_transport.hpp"

#include "link/shm/channel.hpp"

namespace rdmo::worker {
namespace {

constexpr size_t kRelayWindow = 256;

// The end of the moves, from the next on, whose regions have one access method.
size_t end_of_way(const Transfer& transfer) noexcept {
  const control::AccessMethod method = transfer.moves[transfer.next_move].region->method;
  size_t end = transfer.next_move;
  while (end != transfer.moves.size() && transfer.moves[end].region->method == method) ++end;
  return end;
}

}  // namespace

void FarTransport::start(Transfer& transfer) noexcept {
  transfer.next_move = 0;
  transfer.first_refused = SIZE_MAX;
  advance(transfer);
}

// Two access methods keep no order between them, so one begins when the other has ended.
void FarTransport::advance(Transfer& transfer) noexcept {
  if (to_target_.channel() == nullptr) transfer.fail(Reason::kTargetMemory);
  try {
    if (transfer.done() && !transfer.failed() && transfer.first_refused != SIZE_MAX)
      relay(transfer, std::exchange(transfer.next_move, std::exchange(transfer.first_refused, SIZE_MAX)));
    while (transfer.done() && !transfer.failed() && transfer.next_move != transfer.moves.size()) {
      const control::AccessMethod method = transfer.moves[transfer.next_move].region->method;
      if (method == control::AccessMethod::kCma) {
        copy(transfer);
      } else if (method == control::AccessMethod::kRdma) {
        start_jobs(transfer);
      } else if (method == control::AccessMethod::kDevice) {
        copy_on_device(transfer);
      } else {
        relay(transfer, end_of_way(transfer));
      }
    }
  } catch (const std::bad_alloc&) {
    transfer.fail(Reason::kNoMemory);
  } catch (const std::exception&) {
    transfer.fail(Reason::kTargetMemory);
  }
  send_relays();
}

// The kernel's copies are plain loads and stores on this CPU. It takes and drops a move's pages by atomics
// that keep the moves apart. On Arm nothing but these fences would keep a record's stores behind the load of
// the head that made room for it.
void FarTransport::copy(Transfer& transfer) {
  local_.clear();
  remote_.clear();
  bool in_file = false;
  for (const size_t end = end_of_way(transfer); transfer.next_move != end; ++transfer.next_move) {
    const Transfer::Move& move = transfer.moves[transfer.next_move];
    local_.push_back({move.local.data(), move.local.size()});
    remote_.push_back({pointer_at(move.address), move.local.size()});
    counts_.cma_bytes += move.local.size();
    in_file = in_file || move.region->file.overlaps(move.address, move.local.size());
  }
  auto& target = static_cast<shm::ShmChannel&>(*to_target_.channel());
  errno = 0;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  // In a file, EFAULT stands for the SIGBUS that the target would get.
  if (!target.copy_many(transfer.writes, local_, remote_))
    transfer.fail(in_file && errno == EFAULT ? Reason::kNoSpace : Reason::kTargetMemory);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

// One batch for the driver. A write that has to follow those before it, such as a signal's, begins the next.
void FarTransport::copy_on_device(Transfer& transfer) {
  const size_t first = transfer.next_move;
  device::Extents extents;
  for (; transfer.next_move != transfer.moves.size(); ++transfer.next_move) {
    const Transfer::Move& move = transfer.moves[transfer.next_move];
    const LentRegion& region = *move.region;
    if (region.method != control::AccessMethod::kDevice ||
        (transfer.writes && move.ordered && transfer.next_move != first))
      break;
    extents.add(region.device_memory, region.mapped_address(move.address), move.local.size());
  }
  device::Flow flow(stager_, std::move(extents));
  const size_t end = flow.extents().bytes();
  counts_.device_bytes += end;
  size_t offset = 0;
  for (const Transfer::Move& move : std::span(transfer.moves).subspan(first, transfer.next_move - first)) {
    transfer.writes ? flow.write(offset, move.local) : (void)flow.read(offset, move.local, end);
    offset += move.local.size();
  }
  if (!flow.finish())
    transfer.fail(to_target_.channel()->peer_has_left() ? Reason::kConnectionLost : Reason::kDeviceCopy);
}

void FarTransport::start_jobs(Transfer& transfer) {
  Channel& channel = *to_target_.channel();
  for (; transfer.next_move != transfer.moves.size(); ++transfer.next_move) {
    const Transfer::Move& move = transfer.moves[transfer.next_move];
    const bool must_wait = transfer.writes ? channel.link().kind() != LinkKind::kVerbs : move.ordered;
    if (move.region->method != control::AccessMethod::kRdma || (must_wait && !transfer.done())) return;
    std::list<Job> made;
    Job& job = made.emplace_front(*this, transfer);
    job.position = made.begin();
    job.kind = transfer.writes ? RdmaJob::Kind::kWrite : RdmaJob::Kind::kRead;
    job.follows = transfer.writes && !transfer.done();
    job.local = move.local;
    job.remote_address = move.address;
    job.remote_key = move.region->remote_key;
    channel.start(job);
    jobs_.splice(jobs_.begin(), made);
    ++transfer.pending;
  }
}

void FarTransport::Job::on_end(End end) {
  FarTransport& memory = owner;
  Transfer& whole = transfer;
  if (end == End::kDone) {
    memory.counts_.rdma_bytes += local.size();
  } else {
    whole.first_refused = std::min(whole.first_refused, move);
  }
  memory.jobs_.erase(position);
  --whole.pending;
  memory.advance(whole);
}

void FarTransport::relay(Transfer& transfer, size_t end) {
  for (; transfer.next_move != end; ++transfer.next_move) {
    const Transfer::Move& move = transfer.moves[transfer.next_move];
    for (size_t at = 0; at < move.local.size(); at += kSegmentBytes) {
      const MutableBytes part = move.local.subspan(at, std::min(kSegmentBytes, move.local.size() - at));
      relayed_.push_back({&transfer, {move.region, move.address + at, part}, !transfer.done()});
      ++transfer.pending;
    }
    counts_.relay_bytes += move.local.size();
  }
}

void FarTransport::send_relays() {
  for (; relays_sent_ < std::min(relayed_.size(), kRelayWindow); ++relays_sent_) {
    const auto& [transfer, move, follows] = relayed_[relays_sent_];
    const control::Relay header{.type = transfer->writes ? control::Type::kStore : control::Type::kLoad,
                                .follows = static_cast<uint8_t>(follows),
                                .length = static_cast<uint32_t>(move.local.size()),
                                .region = move.region->id,
                                .address = move.address};
    const iovec data{move.local.data(), transfer->writes ? move.local.size() : 0};
    to_target_.send(bytes_of(header), {&data, 1, data.iov_len});
  }
}

bool FarTransport::on_relayed(Bytes frame) {
  control::Relay answer{};
  if (relays_sent_ == 0 || !take(frame, answer)) return false;
  Transfer& transfer = *relayed_.front().transfer;
  const MutableBytes local = relayed_.front().move.local;
  const bool allowed = answer.length != 0;
  if (frame.size() != (allowed && !transfer.writes ? local.size() : 0)) return false;
  copy_bytes(local.data(), frame.data(), frame.size());
  relayed_.pop_front();
  --relays_sent_;
  if (!allowed && answer.copy_failed != 0) transfer.fail(Reason::kDeviceCopy);
  if (!allowed) transfer.fail(answer.no_space != 0 ? Reason::kNoSpace : Reason::kTargetMemory);
  --transfer.pending;
  advance(transfer);
  return true;
}

void FarTransport::on_lost() noexcept {
  const auto fail = [](Transfer& transfer) {
    transfer.fail(Reason::kTargetMemory);
    --transfer.pending;
  };
  for (Job& job : jobs_) fail(job.transfer);
  for (const Relayed& each : relayed_) fail(*each.transfer);
  jobs_.clear();
  relayed_.clear();
  relays_sent_ = 0;
}

}  // namespace rdmo::worker
