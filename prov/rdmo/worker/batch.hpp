// A run of requests' accesses to far memory, recorded so that few transfers carry them out.
//
// It reads what its gathers and atomics need, plays all its steps in order on a local image, writes back what
// they changed, and only then writes the tails.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "worker/far_memory.hpp"

namespace rdmo::worker {

class Batch : Immovable {
 public:
  // Addresses are far pointers. Data is copied, and `to` and `old` stay in place until the batch has ended.
  void use(const LentRegion& region);
  void write(uint64_t at, Bytes data);
  void read(uint64_t at, MutableBytes to);
  void atomic(unsigned datatype, unsigned op, uint64_t at, const std::byte* operand, const std::byte* compare,
              std::byte* old, size_t count);
  void publish(uint64_t at, uint64_t value) { words_[at] = value; }

  [[nodiscard]] size_t bytes() const noexcept { return bytes_; }
  void abort() noexcept { transfer_.failed = true; }

  enum class State : uint8_t { kRecording, kReading, kWriting, kPublishing, kCommitted, kFailed };
  [[nodiscard]] State state() const noexcept { return state_; }
  // Goes as far as the transfers allow. False if that was nowhere.
  bool advance(FarMemory& memory) noexcept;

 private:
  struct Range {
    uint64_t at;
    size_t bytes;
    size_t image_offset = 0;
  };

  struct Step {
    enum class Kind : uint8_t { kWrite, kRead, kAtomic };
    Kind kind;
    uint8_t datatype;
    uint8_t op;
    uint64_t at;
    size_t bytes;
    size_t data_offset;
    std::byte* result;
  };

  static std::vector<Range> merged(std::vector<Range> ranges);
  size_t keep(const std::byte* data, size_t bytes);
  void start_reading();
  void start_writing();
  void start_publishing();
  void play_atomic(const Step& step, std::vector<Range>& changed);
  [[nodiscard]] std::byte* image_of(uint64_t at) noexcept;
  void add_moves(uint64_t at, MutableBytes local);

  State state_ = State::kRecording;
  size_t bytes_ = 0;
  std::vector<Step> steps_;
  std::vector<std::byte> data_;
  std::unordered_map<uint64_t, uint64_t> words_;
  std::unordered_set<const LentRegion*> regions_;
  const LentRegion* last_region_ = nullptr;
  std::vector<Range> segments_;
  Payload image_;
  Transfer transfer_;
};

}  // namespace rdmo::worker
