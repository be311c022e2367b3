// SPDX-License-Identifier: BSD-2-Clause
// The frames that a link has ready, so that a receiver can take many in one loop. Those that lie one behind
// another in memory are found without a call.
#pragma once

#include <atomic>

#include "base/bytes.hpp"

namespace rdmo {

class FrameRun {
 public:
  // Records that follow a frame. Each starts at a multiple of `alignment`, with a word and then its frame.
  // The word of a whole record at address A is its frame's length, XOR (A + bias) * scale.
  struct Followers {
    uint64_t end = 0;  // Aligned, and at most kMaxFrameBytes away. No record goes past it.
    uint64_t alignment = 1;
    uint64_t bias = 0;
    uint64_t scale = 0;
  };

  // Finds the frames that are no followers.
  class Source {
   public:
    // The run's frame has been handled. Restarts the run at the next one, or returns false.
    virtual bool restart(FrameRun& run) noexcept = 0;

   protected:
    ~Source() = default;
  };

  FrameRun(Bytes frame, const Followers& followers) noexcept : frame_(frame), followers_(followers) {}
  explicit FrameRun(Bytes frame) noexcept : FrameRun(frame, {0, 1, 0, 0}) {}
  // It has no frame until the source restarts it.
  explicit FrameRun(Source& source) noexcept : source_(&source) {}
  void restart(Bytes frame, const Followers& followers) noexcept {
    frame_ = frame;
    followers_ = followers;
  }

  [[nodiscard]] Bytes frame() const noexcept { return frame_; }
  // The address at which the frame's record ends.
  [[nodiscard]] uint64_t record_end() const noexcept { return end_of(frame_, followers_); }

  // The frame has been handled. Moves on to the next, which then has to be. Once this is false, it stays so.
  [[nodiscard]] RDMO_INLINE bool advance() noexcept { return follow(frame_, followers_) || ask_source(); }

  // A run's state in registers, for a loop. The run stands where this does when it is destroyed.
  class Cursor {
   public:
    explicit Cursor(FrameRun& run) noexcept : frame_(run.frame_), run_(run) {}
    Cursor(const Cursor&) = delete;
    Cursor& operator=(const Cursor&) = delete;
    ~Cursor() { run_.frame_ = frame_; }

    [[nodiscard]] Bytes frame() const noexcept { return frame_; }
    [[nodiscard]] RDMO_INLINE bool advance() noexcept {
      if (follow(frame_, run_.followers_)) [[likely]]
        return true;
      run_.frame_ = frame_;
      const bool more = run_.ask_source();
      frame_ = run_.frame_;
      return more;
    }

   private:
    Bytes frame_;
    FrameRun& run_;
  };

 private:
  RDMO_INLINE static uint64_t end_of(Bytes frame, const Followers& followers) noexcept {
    return ((address_of(frame.data()) + frame.size() - 1) | (followers.alignment - 1)) + 1;
  }

  RDMO_INLINE static bool follow(Bytes& frame, const Followers& followers) noexcept {
    const uint64_t record = end_of(frame, followers);
    const auto room = static_cast<int64_t>(followers.end - record - sizeof(uint64_t));
    if (room <= 0) return false;
    // Pairs with the release in shm::RingWriter::publish.
    const uint64_t length =
        std::atomic_ref(*reinterpret_cast<uint64_t*>(pointer_at(record))).load(std::memory_order_acquire) ^
        (record + followers.bias) * followers.scale;
    if (length - 1 >= static_cast<uint64_t>(room)) return false;
    frame = {pointer_at(record + sizeof(uint64_t)), length};
    return true;
  }

  RDMO_INLINE bool ask_source() noexcept {
    if (source_ != nullptr && source_->restart(*this)) return true;
    source_ = nullptr;
    followers_.end = 0;
    return false;
  }

  Bytes frame_;
  Followers followers_;
  Source* source_ = nullptr;
};

}  // namespace rdmo
