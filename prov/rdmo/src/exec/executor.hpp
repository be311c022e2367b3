// Applies checked requests to the target's memory. A request is applied whole, or changes nothing.
#pragma once

#include <vector>

#include "exec/access.hpp"
#include "exec/log.hpp"
#include "exec/signal.hpp"
#include "exec/stopped_logs.hpp"

namespace rdmo {

template <TargetMemory Memory>
class Executor : Immovable {
 public:
  // Supplies data that is at hand.
  class FromBytes {
   public:
    FromBytes(Memory& memory, Bytes data) : memory_(memory), next_(data.data()) {}
    RDMO_INLINE bool operator()(std::byte* at, size_t bytes) {
      memory_.write(at, {next_, bytes});
      next_ += bytes;
      return true;
    }

   private:
    Memory& memory_;
    const std::byte* next_;
  };

  explicit Executor(Memory memory = {}) : memory_(memory) {}

  // Could the request be applied now? A fault that is final is followed by stop_strict_logs.
  RDMO_INLINE Verdict plan(const Access& access, const StoppedLogs& stopped) {
    if (access.fault) return {access.fault};
    if (access.header.verb == Verb::kAppend) {
      return access.header.pieces == 1 ? plan_record(access, stopped) : plan_batch(access, stopped);
    }
    return {access.header.verb == Verb::kAppendPointer ? plan_pointer(access) : Fault{}};
  }

  [[gnu::cold]] void stop_strict_logs(const Access& access, StoppedLogs& stopped) noexcept {
    for (size_t i = 0; access.header.verb == Verb::kAppend && i < access.header.pieces; ++i) {
      LogState log;
      if (access.regions[i] == nullptr ||
          log.open(memory_, start_of(access, i), room_of(access, i)) != Reason::kNone) {
        stopped.add_all();
      } else if (log.has(FI_RDMO_LOG_STRICT)) {
        stopped.add(log.address());
      }
    }
  }

  // Applies what has just been planned. `result` is null or takes access.result_bytes().
  RDMO_INLINE void apply(const Access& access, Bytes data, std::byte* result) {
    if (access.header.verb == Verb::kAtomic) {
      accumulate(access, data, result);
    } else {
      FromBytes fill(memory_, data);
      (void)append(access, fill, result);
    }
  }

  // As apply, for an append whose data comes from `fill(at, bytes)`. If that fails, nothing is published.
  template <class Fill>
  [[nodiscard]] RDMO_INLINE bool append(const Access& access, Fill& fill, std::byte* result) {
    if (access.header.verb == Verb::kAppendPointer) return append_at_pointer(access, fill, result);
    if (access.header.pieces != 1) return append_batch(access, fill, result);
    uint64_t position = 0;
    if (!log_.put(memory_, access.total, fill, position)) return false;
    log_.publish(memory_);
    signal(access);
    if (result != nullptr) store(result, position);
    return true;
  }

  // A write or a scatter, in array order.
  RDMO_INLINE void write(const Access& access, Bytes data) {
    FromBytes fill(memory_, data);
    for (const iovec& extent : std::span(access.extents, access.header.pieces)) {
      fill(static_cast<std::byte*>(extent.iov_base), extent.iov_len);
      std::atomic_thread_fence(std::memory_order_release);  // Whoever sees a piece finds the earlier ones.
    }
  }

  // Follows a write, however its data came. An append does this by itself.
  RDMO_INLINE void signal(const Access& access) {
    if (access.header.signals()) [[unlikely]]
      apply_signal(memory_, access.header, start_of(access, access.header.pieces), access.signal_value);
  }

 private:
  static std::byte* start_of(const Access& access, size_t piece) noexcept {
    return static_cast<std::byte*>(access.extents[piece].iov_base);
  }

  static size_t room_of(const Access& access, size_t piece) noexcept {
    return access.regions[piece]->room_from(start_of(access, piece));
  }

  RDMO_INLINE Verdict open(LogState& log, const Access& access, uint16_t piece, const StoppedLogs& stopped) {
    const Reason reason = log.open(memory_, start_of(access, piece), room_of(access, piece));
    if (reason != Reason::kNone) return {{reason, piece}};
    // An append that names its place cannot leave a gap.
    if (log.has(FI_RDMO_LOG_STRICT) && access.operands.position == Operands::kAnyTail &&
        (access.header.has(kAfterFailure) || stopped.contains(log.address())))
      return {{Reason::kAfterFailure, piece}};
    if (!log.has(FI_RDMO_LOG_CHECKED) && !access.header.has(kConditional)) [[likely]]
      return {};
    Verdict verdict = log.admit(memory_, *access.regions[piece], access.operands);
    verdict.fault.piece = piece;
    return verdict;
  }

  RDMO_INLINE Verdict plan_record(const Access& access, const StoppedLogs& stopped) {
    if (const Verdict verdict = open(log_, access, 0, stopped); !verdict.ok()) return verdict;
    Reason reason = log_.plan(access.total);
    if (reason == Reason::kNone) reason = log_.populate(*access.regions[0]);
    return reason == Reason::kLogFull ? log_.when_full(0) : Verdict{{reason, 0}};
  }

  Verdict plan_batch(const Access& access, const StoppedLogs& stopped) {
    batch_logs_.clear();
    batch_logs_.reserve(access.header.pieces);  // batch_index_ points into the vector.
    batch_index_.clear();
    Verdict verdict;
    for (uint16_t i = 0; i < access.header.pieces; ++i) {
      LogState* log = batch_index_.find(start_of(access, i));
      if (log == nullptr) {
        log = &batch_logs_.emplace_back();
        batch_index_.set(start_of(access, i), log);
        if (const Verdict opened = open(*log, access, i, stopped); !opened.ok()) return opened;
      } else if (!log->within(room_of(access, i))) {
        return {{Reason::kOutOfBounds, i}};
      }
      const Reason reason = log->plan(access.extents[i].iov_len);
      if (reason != Reason::kNone && reason != Reason::kLogFull) return {{reason, i}};
      // A full log is not the last word: a later piece may show that the batch could never succeed.
      if (reason == Reason::kLogFull && !verdict.fault) verdict = log->when_full(i);
    }
    // A log is populated at its first piece, which is where it joined batch_logs_.
    auto log = batch_logs_.begin();
    for (uint16_t i = 0; verdict.ok() && log != batch_logs_.end(); ++i) {
      if (start_of(access, i) == log->address()) verdict.fault = {log++->populate(*access.regions[i]), i};
    }
    return verdict;
  }

  template <class Fill>
  bool append_batch(const Access& access, Fill& fill, std::byte* result) {
    for (size_t i = 0; i < access.header.pieces; ++i) {
      uint64_t position = 0;
      if (!batch_index_.find(start_of(access, i))->put(memory_, access.extents[i].iov_len, fill, position))
        return false;
      if (result != nullptr) store(result + i * sizeof position, position);
    }
    for (const LogState& log : batch_logs_) log.publish(memory_);
    signal(access);
    return true;
  }

  Fault plan_pointer(const Access& access) noexcept {
    if (room_of(access, 0) < sizeof pointer_) return {Reason::kOutOfBounds};
    if (address_of(start_of(access, 0)) % sizeof pointer_ != 0) return {Reason::kMisaligned};
    pointer_ = memory_.load_word(start_of(access, 0));
    const auto piece = static_cast<uint16_t>(access.header.pieces - 1);
    Region& region = *access.regions[piece];
    const MutableBytes window =
        piece == 1 ? span_of(access.extents[1]) : MutableBytes(region.base, region.length);
    const uint64_t first = region.origin + (address_of(window.data()) - address_of(region.base));
    if (pointer_ < first || pointer_ - first > window.size()) return {Reason::kOutsideWindow, piece};
    if (access.total > window.size() - (pointer_ - first)) {
      return {piece == 1 ? Reason::kWindowFull : Reason::kOutsideWindow, piece};
    }
    pointed_at_ = pointer_at(address_of(window.data()) + (pointer_ - first));
    return region.populate({pointed_at_, access.total}, true) ? Fault{} : Fault{Reason::kNoSpace, piece};
  }

  template <class Fill>
  bool append_at_pointer(const Access& access, Fill& fill, std::byte* result) {
    if (!fill(pointed_at_, access.total)) return false;
    memory_.publish_word(start_of(access, 0), pointer_ + access.total);
    if (result != nullptr) store(result, pointer_);
    return true;
  }

  void accumulate(const Access& access, Bytes data, std::byte* result) {
    const RequestHeader& header = access.header;
    const int element_shift = std::countr_zero(header.element_bytes());
    size_t at = 0;
    for (size_t i = 0; i < header.pieces; ++i) {
      const size_t bytes = access.extents[i].iov_len;
      memory_.atomic(header.datatype, header.op, start_of(access, i),
                     header.writes() ? data.data() + at : nullptr,
                     header.compares() ? data.data() + access.total + at : nullptr,
                     result != nullptr ? result + at : nullptr, bytes >> element_shift);
      at += bytes;
    }
  }

  [[no_unique_address]] Memory memory_;
  // What plan leaves for apply.
  LogState log_;
  std::vector<LogState> batch_logs_;
  FlatMap<const void*, LogState> batch_index_;
  uint64_t pointer_ = 0;
  std::byte* pointed_at_ = nullptr;
};

}  // namespace rdmo
