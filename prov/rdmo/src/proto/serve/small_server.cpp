// SPDX-License-Identifier: BSD-2-Clause
#include "proto/serve/small_server.hpp"

namespace rdmo {

// What the loops need of a region, where no store to its memory could change it.
class SmallServer::RegionView {
 public:
  explicit RegionView(const Region& region) noexcept
      : origin(region.origin),
        length(region.length),
        base_(address_of(region.base)),
        files_(region.backing.is_memory({region.base, region.length}) ? nullptr : &region.backing) {}

  // Null unless the bytes are in bounds, and in no file.
  [[nodiscard]] RDMO_INLINE std::byte* find(uint64_t address, size_t bytes) const noexcept {
    if (!in_bounds(*this, address, bytes)) [[unlikely]]
      return nullptr;
    std::byte* at = pointer_at(base_ + (address - origin));
    if (files_ != nullptr && !files_->is_memory({at, bytes})) [[unlikely]]
      return nullptr;
    return at;
  }

  const uint64_t origin;
  const uint64_t length;

 private:
  const uint64_t base_;
  const Backing* const files_;
};

// `apply(address, count, data, result)` applies a request, or returns false and has changed nothing.
template <bool Notifies, bool Fetches>
RDMO_INLINE void SmallServer::serve_while(Batch& batch, auto apply) noexcept {
  constexpr size_t kPieceAt = sizeof(RequestHeader) + (Notifies ? sizeof(uint64_t) : 0);
  constexpr size_t kDataAt = kPieceAt + sizeof(Piece);
  FrameRun::Cursor run(batch.run);
  auto words = std::bit_cast<HeaderWords>(batch.header);
  const uint64_t key = batch.piece.key;
  const size_t element_bytes = batch.header.element_bytes();
  const size_t result_bytes = batch.result_bytes;
  CompletionRing* const ring = context_.reporter.receive;
  const uint64_t flags = notification_flags(batch.header);
  const fi_addr_t source = Notifies ? context_.source_of(batch.from.connection().peer()) : FI_ADDR_NOTAVAIL;
  std::byte* result = Fetches ? results_.data() : nullptr;
  for (;;) {
    const Bytes frame = run.frame();
    const std::byte* at = frame.data();
    if (frame.size() < kDataAt || load<uint64_t>(at) != words.first ||
        load<uint64_t>(at + sizeof(uint64_t)) != words.second ||
        load<uint64_t>(at + kPieceAt + offsetof(Piece, key)) != key) [[unlikely]]
      break;
    if (Notifies && (!ring->has_room() || ring->is_full())) break;
    if (Fetches && result + result_bytes > results_.data() + results_.size()) break;
    const auto count = load<uint64_t>(at + kPieceAt + offsetof(Piece, count));
    if (!apply(load<uint64_t>(at + kPieceAt), count, Bytes(at + kDataAt, frame.size() - kDataAt), result))
        [[unlikely]]
      break;
    if (Fetches) result += result_bytes;
    if (Notifies)
      ring->push_in_room(
          {nullptr, flags, count * element_bytes, nullptr, load<uint64_t>(at + sizeof(RequestHeader)), 0},
          source);
    words.next_id();
    if (!run.advance()) [[unlikely]] {
      batch.exhausted = true;
      break;
    }
  }
  batch.served = words.id() - batch.header.id;
}

template <bool Notifies>
[[gnu::noinline]] void SmallServer::write(Batch& batch) noexcept {
  const RegionView region(*batch.region);
  serve_while<Notifies, false>(
      batch, [&](uint64_t address, uint64_t count, Bytes data, std::byte*) __attribute__((always_inline)) {
        std::byte* at = region.find(address, data.size());
        if (at == nullptr || count != data.size()) return false;
        copy_mostly_small(at, data);
        std::atomic_thread_fence(std::memory_order_release);  // As Executor::write.
        return true;
      });
}

[[gnu::noinline]] void SmallServer::read(Batch& batch) noexcept {
  const RegionView region(*batch.region);
  const size_t bytes = batch.result_bytes;
  serve_while<false, true>(
      batch, [&](uint64_t address, uint64_t count, Bytes data, std::byte * result)
                 __attribute__((always_inline)) {
                   const std::byte* at = region.find(address, bytes);
                   if (at == nullptr || count != bytes || !data.empty()) return false;
                   copy_mostly_small(result, {at, bytes});
                   return true;
                 });
}

template <bool Notifies, bool Fetches>
[[gnu::noinline]] void SmallServer::append(Batch& batch) noexcept {
  const uint64_t log_address = batch.piece.address;
  const MutableBytes memory = batch.region->from(log_address);
  LocalMemory local;
  LogState log;
  if (!batch.region->backing.is_memory(memory) || batch.from.stopped_logs().any()) [[unlikely]]
    return;
  if (batch.header.has(kConditional) ||
      log.open(local, memory.data(), memory.size(), FI_RDMO_LOG_CHECKED) != Reason::kNone)
    return append_admitted<Notifies, Fetches>(batch);
  LogState::Stretch stretch = log.stretch();
  const auto append_all = [&]<bool Framed>() __attribute__((always_inline)) {
    serve_while<Notifies, Fetches>(
        batch, [&](uint64_t address, uint64_t count, Bytes data, std::byte * result)
                   __attribute__((always_inline)) {
                     const uint64_t position = stretch.position();
                     if (address != log_address || count != data.size() || !stretch.put<Framed>(data))
                       return false;
                     if (Fetches) store(result, position);
                     return true;
                   });
  };
  log.has(FI_RDMO_LOG_FRAMED) ? append_all.template operator()<true>()
                              : append_all.template operator()<false>();
  // The entries of CQ data cannot be read before this, since we hold the endpoint's lock.
  if (batch.served != 0) log.publish(local, stretch);
}

// As append, for a checked log. It declines a condition on any other.
template <bool Notifies, bool Fetches>
[[gnu::noinline]] void SmallServer::append_admitted(Batch& batch) noexcept {
  const uint64_t log_address = batch.piece.address;
  const MutableBytes memory = batch.region->from(log_address);
  const size_t condition_bytes = batch.header.has(kConditional) ? Operands::kConditionBytes : 0;
  LocalMemory local;
  LogState log;
  if (log.open(local, memory.data(), memory.size()) != Reason::kNone || !log.has(FI_RDMO_LOG_CHECKED)) return;
  const uint64_t epoch =
      condition_bytes != 0 ? LocalMemory::load_word(memory.data() + offsetof(fi_rdmo_log, epoch)) : 0;
  if (!log.admit(local, *batch.region, {.epoch = epoch}).ok()) return;
  LogState::Stretch stretch = log.stretch();
  rdmo_trailer last{epoch, log.checksum()};
  serve_while<Notifies, Fetches>(
      batch, [&](uint64_t address, uint64_t count, Bytes data,
                 std::byte * result) __attribute__((always_inline)) {
        const uint64_t position = stretch.position();
        if (address != log_address || data.size() < condition_bytes || count != data.size() - condition_bytes)
          return false;
        if (condition_bytes != 0) {
          const auto tail = load<uint64_t>(&data[offsetof(Operands, position)]);
          if (load<uint64_t>(data.data()) != epoch || (tail != position && tail != Operands::kAnyTail))
            return false;
        }
        if (!stretch.put_checked(data.subspan(condition_bytes), last)) return false;
        if (Fetches) store(result, position);
        return true;
      });
  if (batch.served != 0) log.publish(local, stretch);
}

// An atomic or a pointer append, which the executor applies.
template <bool Notifies, bool Fetches, Verb Kind>
[[gnu::noinline]] void SmallServer::update(Batch& batch) noexcept {
  const RegionView region(*batch.region);
  RequestHeader header = batch.header;
  header.verb = Kind;
  header.pieces = 1;
  const uint64_t first_count = batch.piece.count;
  serve_while<Notifies, Fetches>(
      batch, [&](uint64_t address, uint64_t count, Bytes data,
                 std::byte * result) __attribute__((always_inline)) {
        if (Kind == Verb::kAtomic ? count != first_count : count != data.size()) return false;
        const size_t total = count * header.element_bytes();
        const iovec extent{region.find(address, Kind == Verb::kAtomic ? total : sizeof(uint64_t)), total};
        const Access access{header, 0, total, {}, &extent, &batch.region};
        if (extent.iov_base == nullptr || data.size() != access.data_bytes() ||
            !executor_.plan(access, batch.from.stopped_logs()).ok())
          return false;
        executor_.apply(access, data, result);
        return true;
      });
}

template <bool Notifies, bool Fetches>
RDMO_INLINE void SmallServer::serve_as(Batch& batch, Verb verb) noexcept {
  if (verb == Verb::kWrite) {
    if constexpr (!Fetches) write<Notifies>(batch);
  } else if (verb == Verb::kRead) {
    if constexpr (Fetches && !Notifies) read(batch);
  } else if (updates_.is_idle()) {
    const Updating updating(context_.regions.update_gate(), *batch.region);
    if (verb == Verb::kAppend) return append<Notifies, Fetches>(batch);
    verb == Verb::kAtomic ? update<Notifies, Fetches, Verb::kAtomic>(batch)
                          : update<Notifies, Fetches, Verb::kAppendPointer>(batch);
  }
}

RDMO_INLINE bool SmallServer::may_serve(const TargetConnection& from, const RequestHeader& header,
                                        const Region* region, uint64_t address,
                                        size_t result_bytes) const noexcept {
  if (check_piece(region, context_.realm, address, 0, rights_needed(header)) != Reason::kNone ||
      !backend_.is_unwatched(*region, header) || from.is_throttled() || from.is_fenced())
    return false;
  if (region->allocated && !header.is_append() && grants_.may_offer(from, *region)) return false;
  if (header.has(kNotify) && context_.reporter.receive == nullptr) return false;
  return !header.has(kFetch) || (result_bytes - 1 < kLongestResult && !from.outbox().has_deferred());
}

[[gnu::noinline]] RunEnd SmallServer::serve(TargetConnection& from, FrameRun& run) {
  Bytes frame = run.frame();
  // The batch is made last, so that these stay in registers, and the first checks simplify the others.
  RequestHeader header;
  Piece piece;
  uint64_t cq_data = 0;
  if (!take(frame, header) || header.pieces != 1 || header.verb > Verb::kAppendPointer ||
      (header.flags & (kUniform | kPulled | kAfterFailure)) != 0 || (header.extras & ~kConditional) != 0 ||
      !header.well_formed() || (header.has(kNotify) && !take(frame, cq_data)) || !take(frame, piece) ||
      piece.count > kSegmentBytes) [[unlikely]]
    return RunEnd::kDeclined;
  Region* region = checker_.find(piece.key);
  const size_t result_bytes =
      header.has(kFetch) ? header.result_bytes(piece.count * header.element_bytes()) : 0;
  if (!may_serve(from, header, region, piece.address, result_bytes)) [[unlikely]]
    return RunEnd::kDeclined;
  Batch batch{from, run, header, piece, region, result_bytes, 0, false};
  if (header.has(kFetch)) {
    header.has(kNotify) ? serve_as<true, true>(batch, header.verb)
                        : serve_as<false, true>(batch, header.verb);
  } else {
    header.has(kNotify) ? serve_as<true, false>(batch, header.verb)
                        : serve_as<false, false>(batch, header.verb);
  }
  if (batch.served == 0) [[unlikely]]
    return RunEnd::kDeclined;
  backend_.notify_small(batch.header, batch.served);
  const IdRun ids{batch.header.id, batch.served};
  if (batch.header.has(kFetch)) {
    const iovec results{results_.data(), batch.served * batch.result_bytes};
    from.outbox().send(bytes_of(ResultsHeader{.ids = ids}), {&results, 1, results.iov_len});
  } else if (batch.exhausted && from.connection().is_shm()) {
    // The initiator can go on while we finish the round.
    from.outbox().done_now(from.connection().shm(), ids);
  } else {
    from.outbox().done(ids);
  }
  return batch.exhausted ? RunEnd::kExhausted : RunEnd::kStopped;
}

}  // namespace rdmo
