// SPDX-License-Identifier: BSD-2-Clause
// The accesses of many requests to far memory, in the order in which the executor made them.
//
// The accesses are carried out in rounds. A round is one transfer that reads and then one that writes, so it
// ends before a read that must not pass one of its writes.
#pragma once

#include <bitset>

#include "worker/round.hpp"

namespace rdmo::worker {

class Batch : Immovable {
 public:
  // The steps that follow are one request's. Its accesses keep their order with others of that `initiator`.
  // `lent` stays in place until the batch has ended.
  void begin_request(const void* initiator, MutableBytes lent) noexcept;
  // Data is copied unless it lies in `lent` and is no small record, and `to` and `old` stay in place until
  // the batch has ended.
  void write(Location location, Bytes data) { store(Step::Kind::kWrite, location, data); }
  void write_record(Location location, Bytes data) { store(Step::Kind::kRecord, location, data); }
  void publish(Location location, uint64_t value);
  void read(Location location, MutableBytes to);
  void atomic(unsigned datatype, unsigned op, Location location, const std::byte* operand,
              const std::byte* compare, std::byte* old, size_t count);
  // Gives pages to the holes that a later write to these bytes would meet.
  void probe(Location location, size_t bytes);
  // Returns the mark that has_applied takes. The batch is sealed if the request may find a file full, or uses
  // a device.
  size_t end_request();
  // The request could not be recorded whole. It fails, and the batch is sealed.
  void drop_request() noexcept;

  // A sealed batch takes no more requests: its last one may well fail, and must not fail others with it.
  [[nodiscard]] bool sealed() const noexcept { return sealed_; }
  [[nodiscard]] size_t bytes() const noexcept { return bytes_; }
  // True if the batch writes to these bytes. It may also be true if it does not.
  [[nodiscard]] bool may_write(uint64_t at, size_t bytes) const noexcept;
  // Fails a batch that has not begun.
  void abort(Reason reason) noexcept { transfer_.fail(reason); }

  // Runs the rounds as far as their transfers allow. False if nothing happened.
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
  std::bitset<kPageBits> written_pages_;  // Indexed by page number, modulo kPageBits.
  const void* initiator_ = nullptr;
  MutableBytes lent_;
  size_t request_start_ = 0;
  size_t applied_ = 0;  // The number of steps before the current round.
  std::span<Step> round_;
  Transfer transfer_;
};

}  // namespace rdmo::worker
