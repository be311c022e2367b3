// The producer's side of the log in fi_ext_rdmo_log.h.
#pragma once

#include <algorithm>
#include <utility>

#include "exec/checked_log.hpp"
#include "exec/log_records.h"
#include "wire/request.hpp"

namespace rdmo {

// A checked copy of a log's header. The target can overwrite the original at any time, so bounds come from
// here.
class LogState {
 public:
  // Copies and checks the header. `room` is the part of the region from `log` on. A caller that has no
  // use for a log with one of the `unwanted` flags gets kNoLog for it, and is spared the checks of that kind.
  template <LogMemory Memory>
  RDMO_INLINE Reason open(Memory& memory, std::byte* log, size_t room, uint32_t unwanted = 0) noexcept {
    log_ = log;
    if (room < sizeof(fi_rdmo_log)) return room == 0 ? Reason::kOutOfBounds : Reason::kNoLog;
    if (address_of(log) % FI_RDMO_LOG_ALIGN != 0) return Reason::kMisaligned;
    if (memory.load_word(log + offsetof(fi_rdmo_log, magic)) != FI_RDMO_LOG_MAGIC) return Reason::kNoLog;
    const uint64_t format_and_flags = memory.load_word(log + offsetof(fi_rdmo_log, format));
    flags_ = static_cast<uint32_t>(format_and_flags >> 32);
    if (has(unwanted)) return Reason::kNoLog;
    capacity_ = memory.load_word(log + offsetof(fi_rdmo_log, capacity));
    head_ = memory.load_word(log + offsetof(fi_rdmo_log, head));
    tail_ = memory.load_word(log + offsetof(fi_rdmo_log, tail));
    end_ = tail_;
    floor_ = has(FI_RDMO_LOG_RING) ? head_ : 0;
    const bool sound =
        static_cast<uint32_t>(format_and_flags) == fi_rdmo_log_format_(flags_) &&
        memory.load_word(log + offsetof(fi_rdmo_log, seal)) == fi_rdmo_log_seal_(flags_, capacity_) &&
        fi_rdmo_log_shape_ok_(flags_, capacity_) && fi_rdmo_log_ends_ok_(flags_, capacity_, head_, tail_);
    if (!sound) return Reason::kLogDamaged;
    return capacity_ <= room - sizeof(fi_rdmo_log) ? Reason::kNone : Reason::kOutOfBounds;
  }

  // Follows open, for a checked log or a condition, and before the first plan. The trailer has to be
  // readable.
  template <LogMemory Memory>
  Verdict admit(Memory& memory, Region& region, const Operands& condition) {
    const LogWords words(memory, log_);
    if (!has(FI_RDMO_LOG_CHECKED) && condition.epoch != 0) return Verdict::refusal(Reason::kNotChecked);
    if (has(FI_RDMO_LOG_CHECKED)) {
      if (const Verdict verdict = words.check_holder(region, condition.epoch); !verdict.ok()) return verdict;
      if (const Verdict verdict = words.check_open(); !verdict.ok()) return verdict;
    }
    if (condition.position != Operands::kAnyTail && condition.position != tail_)
      return Verdict::refusal(Reason::kWrongTail, tail_);
    if (!has(FI_RDMO_LOG_CHECKED)) return {};
    if (words.is_in_file() && words[words.kCutEnd] != 0) return Verdict::after_sync(log_);
    if (has(FI_RDMO_LOG_RING))
      floor_ = (words.is_in_file() ? std::min(head_, words[words.kReusable]) : head_) - FI_RDMO_LOG_TRAILER_;
    last_ = {condition.epoch, 0};
    if (tail_ == 0) return {};
    std::byte* before = trailer();
    if (before == nullptr || !region.populate({before, sizeof last_}, false))
      return Verdict::refusal(Reason::kLogDamaged);
    last_.checksum = memory.load_word(before + offsetof(rdmo_trailer, checksum));
    return {};
  }

  // That of a checked log's last record, or null.
  [[nodiscard]] std::byte* trailer() const noexcept {
    if (!has(FI_RDMO_LOG_CHECKED) || tail_ < sizeof last_) return nullptr;
    const uint64_t at = rdmo_trailer_offset(capacity_, tail_);
    return capacity_ - at >= sizeof last_ ? data() + at : nullptr;
  }
  // Once a checked log has admitted us: the checksum at its tail, and the epoch of the records that are put.
  [[nodiscard]] uint64_t checksum() const noexcept { return last_.checksum; }
  void set_epoch(uint64_t epoch) noexcept { last_.epoch = epoch; }

  [[nodiscard]] std::byte* address() const noexcept { return log_; }
  [[nodiscard]] std::byte* data() const noexcept { return log_ + sizeof(fi_rdmo_log); }
  [[nodiscard]] uint64_t tail() const noexcept { return tail_; }
  // No record can end beyond this position until more is released.
  [[nodiscard]] uint64_t end_of_room() const noexcept {
    return (has(FI_RDMO_LOG_RING) ? head_ : 0) + capacity_ - kept_behind_head();
  }
  [[nodiscard]] rdmo_log_view view() const noexcept {
    return {flags_, capacity_, head_, tail_, nullptr, nullptr};
  }
  [[nodiscard]] bool has(uint32_t flag) const noexcept { return (flags_ & flag) != 0; }
  [[nodiscard]] bool within(size_t room) const noexcept {
    return room >= sizeof(fi_rdmo_log) && capacity_ <= room - sizeof(fi_rdmo_log);
  }

  // Counts one more record of the request in, and says whether all so far fit. Nothing is written.
  RDMO_INLINE Reason plan(size_t length) noexcept {
    if (length > fi_rdmo_log_max_record_(flags_, capacity_)) return Reason::kNeverFits;
    end_ += fi_rdmo_log_step_(flags_, capacity_, end_, length);
    if (end_ - floor_ <= capacity_) [[likely]]
      return Reason::kNone;
    return end_ - tail_ + kept_behind_head() > capacity_ ? Reason::kNeverFits : Reason::kLogFull;
  }

  // What becomes of a request for which plan has found the log full. A file's ring reuses space only once
  // its release is on storage.
  [[nodiscard]] Verdict when_full(uint16_t piece) const noexcept {
    if (has(FI_RDMO_LOG_RING) && end_ - head_ + kept_behind_head() <= capacity_)
      return Verdict::after_sync(log_);
    return has(FI_RDMO_LOG_WAIT) ? Verdict{{}, log_} : Verdict{{Reason::kLogFull, piece}};
  }

  // Gives the planned records their pages.
  RDMO_INLINE Reason populate(Region& region) const noexcept {
    if (region.backing.is_memory({region.base, region.length})) [[likely]]
      return Reason::kNone;
    const auto [before_wrap, after_wrap] = planned();
    return region.populate(before_wrap, true) && region.populate(after_wrap, true) ? Reason::kNone
                                                                                   : Reason::kNoSpace;
  }

  // The memory that the planned records take, up to the wrap and after it.
  [[nodiscard]] std::array<Bytes, 2> planned() const noexcept {
    const size_t first = std::min(end_ - tail_, capacity_ - offset(tail_));
    return {{{data() + offset(tail_), first}, {data(), end_ - tail_ - first}}};
  }

  // Writes the next planned record past the tail, where no consumer looks. `fill(at, bytes)` supplies its
  // data. One that never has all of that at once supplies the checksum too.
  template <LogMemory Memory, class Fill>
  [[nodiscard]] RDMO_INLINE bool put(Memory& memory, size_t length, Fill& fill, uint64_t& position) {
    if (!has(FI_RDMO_LOG_FRAMED)) {
      const size_t first = std::min<size_t>(length, capacity_ - offset(tail_));
      position = tail_;
      tail_ += length;
      return fill(data() + offset(position), first) && (first == length || fill(data(), length - first));
    }
    const uint64_t last_end = tail_;
    const uint64_t bytes = fi_rdmo_log_frame_(length) + fi_rdmo_log_trailer_(flags_);
    if (const uint64_t skip = fi_rdmo_log_skip_(flags_, capacity_, tail_, bytes)) {
      memory.write(data() + offset(tail_), bytes_of(uint64_t{FI_RDMO_LOG_SKIP}));
      tail_ += skip;
    }
    position = tail_;
    tail_ += bytes;
    std::byte* frame = data() + offset(position);
    memory.write(frame, bytes_of(uint64_t{length}));
    if (!fill(frame + sizeof(uint64_t), length)) return false;
    if (has(FI_RDMO_LOG_CHECKED)) {
      position = last_end;
      if constexpr (requires { fill.checksum(position); }) {
        last_.checksum = fill.checksum(rdmo_record_seed(last_.checksum, position, last_.epoch));
      } else {
        last_.checksum = rdmo_record_checksum(last_.checksum, position, last_.epoch,
                                              memory.last_written(frame + sizeof(uint64_t)), length);
      }
    }
    // Zeros up to the next record, so that a run of records is one run of bytes to write.
    constexpr uint64_t kZeros = 0;
    memory.write(frame + sizeof(uint64_t) + length, bytes_of(kZeros).first(-length % sizeof kZeros));
    if (has(FI_RDMO_LOG_CHECKED)) {
      memory.write(frame + bytes - sizeof last_, bytes_of(last_));
      memory.remember_words(frame + bytes - sizeof last_, last_.epoch, last_.checksum);
    }
    return true;
  }

  template <LogMemory Memory>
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

    // As put, in a checked log whose last record ends in `last`.
    [[nodiscard]] RDMO_INLINE bool put_checked(Bytes record, rdmo_trailer& last) noexcept {
      const std::byte* data = next_ + sizeof(uint64_t);
      const uint64_t at = position();
      if (fi_rdmo_log_frame_(record.size()) + sizeof last > static_cast<size_t>(end_ - next_) ||
          !put<true>(record))
        return false;
      last.checksum = rdmo_record_checksum(last.checksum, at, last.epoch, data, record.size());
      store(next_, last.epoch);
      store(next_ + sizeof last.epoch, last.checksum);
      next_ += sizeof last;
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
    const uint64_t free = capacity_ - std::min(tail_ - floor_, capacity_);
    return {data() + start, std::min({free, capacity_ - start, fi_rdmo_log_max_record_(flags_, capacity_)}),
            tail_};
  }
  void publish(LocalMemory& memory, const Stretch& stretch) noexcept {
    tail_ = stretch.position();
    publish(memory);
  }

 private:
  [[nodiscard]] uint64_t offset(uint64_t position) const noexcept {
    return fi_rdmo_log_offset_(capacity_, position);
  }

  [[nodiscard]] uint64_t kept_behind_head() const noexcept {
    return has(FI_RDMO_LOG_RING) ? fi_rdmo_log_trailer_(flags_) : 0;
  }

  std::byte* log_ = nullptr;
  uint32_t flags_ = 0;
  uint64_t capacity_ = 0;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint64_t floor_ = 0;  // The first position that must not be overwritten. It may be below 0.
  uint64_t end_ = 0;    // The position after the planned records.
  rdmo_trailer last_{};
};

}  // namespace rdmo
