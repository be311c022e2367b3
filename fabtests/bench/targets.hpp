// SPDX-License-Identifier: BSD-2-Clause
// The targets that take each record as it arrives.
#pragma once

#include "fabric_port.hpp"
#include "rounds.hpp"

namespace bench {

// Checks and releases each record of a ring as it arrives.
class LogConsumer final : public Side {
 public:
  LogConsumer(FabricPort& port, fi_rdmo_log* log, size_t size, bool notified = false)
      : port_(port), log_(log), size_(size), notified_(notified) {}

  static fi_rdmo_log* make_ring(std::byte* memory, size_t capacity, bool checked) {
    auto* log = reinterpret_cast<fi_rdmo_log*>(memory);
    const uint32_t flags = FI_RDMO_LOG_RING | FI_RDMO_LOG_WAIT | (checked ? FI_RDMO_LOG_CHECKED : 0);
    if (fi_rdmo_log_init(log, fi_rdmo_log_size(capacity), flags) != 0)
      throw std::runtime_error("fi_rdmo_log_init failed");
    return log;
  }

  void prepare(const Round& /*round*/) override { port_.expect_signal(); }

  void run(const Round& round) override {
    const Payload payload(size_, round.whole);
    do {
      port_.poll();
      consume(payload);
    } while (port_.busy(0) || (notified_ && port_.notifications() < round.first + round.count));
    port_.signal();
  }

  void check(const Round& round) override {
    check_total("records in the log", consumed_, round.first + round.count);
  }

  // The capacity is a multiple of the size, so no record straddles the wrap.
  void consume(Payload payload) {
    if ((log_->flags & FI_RDMO_LOG_CHECKED) != 0) return consume_checked(payload);
    size_t bytes = 0;
    while (const auto* data = static_cast<const std::byte*>(fi_rdmo_log_peek(log_, &bytes))) {
      uint64_t number = consumed_;
      for (size_t at = 0, size = size_; at < bytes; at += size) payload.check(data + at, number++);
      consumed_ = number;
      fi_rdmo_log_release(log_, bytes);
      port_.note_activity();
    }
  }

 private:
  void consume_checked(Payload payload) {
    if (mark_.position == fi_rdmo_log_tail(log_)) return;
    int found = 0;
    for (fi_rdmo_record record; (found = fi_rdmo_log_next(log_, &mark_, &record)) == 1;) {
      check_total("bytes in a record", record.len, size_);
      payload.check(static_cast<const std::byte*>(record.data), consumed_++);
    }
    if (found != 0 || fi_rdmo_log_release_to(log_, mark_) != 0)
      throw std::runtime_error("a record is damaged");
    port_.note_activity();
  }

  FabricPort& port_;
  fi_rdmo_log* log_;
  fi_rdmo_log_mark mark_{};
  size_t size_;
  bool notified_;  // each record comes with CQ data
  uint64_t consumed_ = 0;
};

// Checks each record as it arrives in one of two FI_MULTI_RECV buffers, and posts those again in turn.
class RecordReceiver final : public Side {
 public:
  RecordReceiver(FabricPort& port, size_t records, size_t size)
      : port_(port),
        size_(size),
        buffer_bytes_(records / 2 * size),
        buffers_(port.allocate(2 * buffer_bytes_)) {
    port.on_records([this](std::span<const fi_cq_data_entry> entries) { consume(entries); });
    post_released();
  }

  void prepare(const Round& round) override {
    whole_ = round.whole != 0;
    stamp_sum_ = 0;
    port_.expect_signal();
  }

  void run(const Round& round) override {
    while (port_.busy(0) || consumed_ < round.first + round.count) {
      port_.poll();
      post_released();
    }
    port_.signal();
  }

  void check(const Round& round) override {
    uint64_t expected = 0;
    for (uint64_t i = 0; i < round.count; ++i) expected += round.first + i;
    check_total("the sum of the records' numbers", stamp_sum_, expected);
  }

 private:
  void post_released() {
    for (; !port_.busy(data_id(next_buffer_)); next_buffer_ ^= 1) {
      port_.receive_records(data_id(next_buffer_), buffers_ + next_buffer_ * buffer_bytes_, buffer_bytes_);
    }
  }

  // Large messages may complete out of order. Those too small to carry their number do not.
  void consume(std::span<const fi_cq_data_entry> entries) {
    const Payload payload(size_, whole_);
    for (const fi_cq_data_entry& entry : entries) {
      check_total("bytes in a record", entry.len, size_);
      const auto* data = static_cast<const std::byte*>(entry.buf);
      const uint64_t number = size_ < sizeof number ? consumed_ : Payload::number_of(data);
      payload.check(data, number);
      stamp_sum_ += number;
      ++consumed_;
    }
  }

  FabricPort& port_;
  size_t size_;
  size_t buffer_bytes_;
  std::byte* buffers_;
  size_t next_buffer_ = 0;
  bool whole_ = false;
  uint64_t consumed_ = 0;
  uint64_t stamp_sum_ = 0;
};

}  // namespace bench
