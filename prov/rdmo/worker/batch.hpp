// SPDX-License-Identifier: BSD-2-Clause
// The accesses of many requests to far memory, in the order in which the executor made them.
//
// They are carried out in rounds. A round is one transfer that reads and then one that writes, so it ends
// before a read that must not pass one of its writes.
#pragma once

#include <bitset>

#include "worker/round.hpp"

namespace rdmo::worker {

class Batch : Immovable {
 public:
  // The steps that follow are one request's. Its accesses keep their order with others of that `initiator`.
  void begin_request(const void* initiator) noexcept;
  // Data is copied, and `to` and `old` stay in place until the batch has ended.
  void write(Location location, Bytes data) { store(Step::Kind::kWrite, location, data); }
  void write_record(Location location, Bytes data) { store(Step::Kind::kRecord, location, data); }
  void publish(Location location, uint64_t value);
  void read(Location location, MutableBytes to);
  void atomic(unsigned datatype, unsigned op, Location location, const std::byte* operand,
              const std::byte* compare, std::byte* old, size_t count);
  // Returns the mark that has_applied takes. The batch is sealed if the request may find a file full.
  size_t end_request();
  // The request could not be recorded whole. It fails, and the batch is sealed.
  void drop_request() noexcept;

  // Its last request may well fail, which fails no other. Nothing may be planned behind that.
  [[nodiscard]] bool sealed() const noexcept { return sealed_; }
  [[nodiscard]] size_t bytes() const noexcept { return bytes_; }
  // True if it writes there, and now and then if it does not.
  [[nodiscard]] bool may_write(uint64_t at, size_t bytes) const noexcept;
  // Before it has begun.
  void abort(Reason reason) noexcept { transfer_.fail(reason); }

  // Goes as far as the transfers allow. False if that was nowhere.
  bool advance(FarMemory& memory) noexcept;
  [[nodiscard]] bool ended() const noexcept { return state_ == State::kEnded; }
  [[nodiscard]] bool has_applied(size_t mark) const noexcept { return mark <= applied_; }
  [[nodiscard]] Reason failure() const noexcept { return transfer_.failure; }

 private:
  enum class State : uint8_t { kRecording, kReading, kWriting, kEnded };
  static constexpr size_t kPageBits = 16384;

  Step& add(Step::Kind kind, Location location, size_t bytes);
  void store(Step::Kind kind, Location location, Bytes data);
  size_t keep(const std::byte* data, size_t bytes);
  [[nodiscard]] bool may_find_file_full();
  void probe_request();
  void next_transfer();

  State state_ = State::kRecording;
  bool sealed_ = false;
  bool dropped_ = false;
  size_t bytes_ = 0;
  std::vector<Step> steps_;
  std::vector<std::byte> data_;
  std::bitset<kPageBits> written_pages_;  // By page number, modulo its size.
  const void* initiator_ = nullptr;
  size_t request_start_ = 0;
  size_t applied_ = 0;  // The steps before the round.
  std::span<Step> round_;
  Transfer transfer_;
};

}  // namespace rdmo::worker
