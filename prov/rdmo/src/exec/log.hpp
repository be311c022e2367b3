// The producer's side of the log in fi_ext_rdmo.h.
#pragma once

#include <rdma/fi_ext_rdmo.h>

#include <algorithm>
#include <utility>

#include "exec/memory.hpp"
#include "wire/fault.hpp"

namespace rdmo {

// A checked copy of a log's header. The target can overwrite the original at any time, so bounds come from
// here.
class LogState {
 public:
  // Copies and checks the header. `room` is the part of the region from `log` on.
  template <TargetMemory Memory>
  RDMO_INLINE Reason open(Memory& memory, std::byte* log, size_t room) noexcept {
    log_ = log;
    if (room < sizeof(fi_rdmo_log)) return room == 0 ? Reason::kOutOfBounds : Reason::kNoLog;
    if (address_of(log) % FI_RDMO_LOG_ALIGN != 0) return Reason::kMisaligned;
    if (memory.load_word(log + offsetof(fi_rdmo_log, magic)) != FI_RDMO_LOG_MAGIC) return Reason::kNoLog;
    const uint64_t format_and_flags = memory.load_word(log + offsetof(fi_rdmo_log, format));
    flags_ = static_cast<uint32_t>(format_and_flags >> 32);
    capacity_ = memory.load_word(log + offsetof(fi_rdmo_log, capacity));
    head_ = memory.load_word(log + offsetof(fi_rdmo_log, head));
    tail_ = memory.load_word(log + offsetof(fi_rdmo_log, tail));
    end_ = tail_;
    const bool sound =
        static_cast<uint32_t>(format_and_flags) == FI_RDMO_LOG_FORMAT &&
        memory.load_word(log + offsetof(fi_rdmo_log, seal)) == fi_rdmo_log_seal_(flags_, capacity_) &&
        fi_rdmo_log_shape_ok_(flags_, capacity_) && fi_rdmo_log_ends_ok_(flags_, capacity_, head_, tail_);
    if (!sound) return Reason::kLogDamaged;
    return capacity_ <= room - sizeof(fi_rdmo_log) ? Reason::kNone : Reason::kOutOfBounds;
  }

  [[nodiscard]] const std::byte* address() const noexcept { return log_; }
  [[nodiscard]] bool has(uint32_t flag) const noexcept { return (flags_ & flag) != 0; }
  [[nodiscard]] bool within(size_t room) const noexcept {
    return room >= sizeof(fi_rdmo_log) && capacity_ <= room - sizeof(fi_rdmo_log);
  }

  // Counts one more record of the request in, and says whether all so far fit. Nothing is written.
  RDMO_INLINE Reason plan(size_t length) noexcept {
    if (length > fi_rdmo_log_max_record_(flags_, capacity_)) return Reason::kNeverFits;
    end_ += has(FI_RDMO_LOG_FRAMED) ? skip_before(end_, length) + fi_rdmo_log_frame_(length) : length;
    if (end_ - tail_ > capacity_) return Reason::kNeverFits;
    return end_ - (has(FI_RDMO_LOG_RING) ? head_ : 0) <= capacity_ ? Reason::kNone : Reason::kLogFull;
  }

  // The memory that the planned records take, up to the wrap and after it.
  [[nodiscard]] std::array<Bytes, 2> planned() const noexcept {
    const size_t first = std::min(end_ - tail_, capacity_ - offset(tail_));
    return {{{data() + offset(tail_), first}, {data(), end_ - tail_ - first}}};
  }

  // Writes the next planned record past the tail, where no consumer looks. `fill(at, bytes)` supplies its
  // data.
  template <TargetMemory Memory, class Fill>
  [[nodiscard]] RDMO_INLINE bool put(Memory& memory, size_t length, Fill& fill, uint64_t& position) {
    if (!has(FI_RDMO_LOG_FRAMED)) {
      const size_t first = std::min<size_t>(length, capacity_ - offset(tail_));
      position = tail_;
      tail_ += length;
      return fill(data() + offset(position), first) && (first == length || fill(data(), length - first));
    }
    if (const uint64_t skip = skip_before(tail_, length)) {
      memory.write(data() + offset(tail_), bytes_of(uint64_t{FI_RDMO_LOG_SKIP}));
      tail_ += skip;
    }
    position = tail_;
    tail_ += fi_rdmo_log_frame_(length);
    std::byte* frame = data() + offset(position);
    memory.write(frame, bytes_of(uint64_t{length}));
    if (!fill(frame + sizeof(uint64_t), length)) return false;
    // Zeros up to the next record, so that a run of records is one run of bytes to write.
    constexpr uint64_t kZeros = 0;
    memory.write(frame + sizeof(uint64_t) + length, bytes_of(kZeros).first(-length % sizeof kZeros));
    return true;
  }

  template <TargetMemory Memory>
  void publish(Memory& memory) const {
    memory.publish_word(log_ + offsetof(fi_rdmo_log, tail), tail_);
  }

  // The short path of plan, put and publish: the room at the tail in which every record is allowed and none
  // wraps.
  class Stretch {
   public:
    [[nodiscard]] uint64_t position() const noexcept { return address_of(next_) + bias_; }

    // False if the record does not fit.
    template <bool Framed>
    [[nodiscard]] RDMO_INLINE bool put(Bytes record) noexcept {
      std::byte* at = next_;
      const size_t bytes = Framed ? fi_rdmo_log_frame_(record.size()) : record.size();
      if (bytes > static_cast<size_t>(end_ - at)) [[unlikely]]
        return false;
      next_ = at + bytes;
      if (Framed) {
        store(next_ - sizeof(uint64_t), uint64_t{0});
        store(std::exchange(at, at + sizeof(uint64_t)), uint64_t{record.size()});
      }
      copy_mostly_small(at, record);
      return true;
    }

   private:
    friend class LogState;
    Stretch(std::byte* start, size_t bytes, uint64_t position) noexcept
        : next_(start), end_(start + bytes), bias_(position - address_of(start)) {}

    std::byte* next_;
    std::byte* end_;
    uint64_t bias_;
  };
  [[nodiscard]] RDMO_INLINE Stretch stretch() const noexcept {
    const uint64_t start = offset(tail_);
    const uint64_t free = capacity_ - (tail_ - (has(FI_RDMO_LOG_RING) ? head_ : 0));
    return {data() + start, std::min({free, capacity_ - start, fi_rdmo_log_max_record_(flags_, capacity_)}),
            tail_};
  }
  void publish(LocalMemory& memory, const Stretch& stretch) noexcept {
    tail_ = stretch.position();
    publish(memory);
  }

 private:
  [[nodiscard]] std::byte* data() const noexcept { return log_ + sizeof(fi_rdmo_log); }
  [[nodiscard]] uint64_t offset(uint64_t position) const noexcept {
    return fi_rdmo_log_offset_(capacity_, position);
  }

  // The bytes to the wrap, if a framed record at `position` would cross it.
  [[nodiscard]] uint64_t skip_before(uint64_t position, size_t length) const noexcept {
    if (!has(FI_RDMO_LOG_RING)) return 0;
    const uint64_t to_wrap = capacity_ - offset(position);
    return fi_rdmo_log_frame_(length) > to_wrap ? to_wrap : 0;
  }

  std::byte* log_ = nullptr;
  uint32_t flags_ = 0;
  uint64_t capacity_ = 0;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint64_t end_ = 0;  // The position after the planned records.
};

}  // namespace rdmo
