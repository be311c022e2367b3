// SPDX-License-Identifier: BSD-2-Clause
// The calls that hold and read a log: claim, truncate, close, copy, release, query and fetch.
#pragma once

#include "exec/access.hpp"
#include "exec/call_end.hpp"

namespace rdmo {

class LogCommands : Immovable {
 public:
  LogCommands(Transaction& memory, std::vector<std::byte>& result) noexcept
      : memory_(memory), result_(result) {}

  void begin() noexcept;
  // Without `may_wait`, a fetch that finds no records says so in its result.
  CallEnd run(const Access& access, Bytes data, bool may_wait);

 private:
  using Words = LogWords<Transaction>;

  CallEnd open(const Access& access);
  CallEnd seek(const Operands& operands);
  CallEnd end_with(int error);
  static const void* bytes_at(void* self, uint64_t offset, uint64_t count) noexcept;
  CallEnd command(const Access& access, Bytes data);
  CallEnd claim(uint64_t epoch);
  void cut_unpublished();
  CallEnd truncate(const Operands& operands);
  CallEnd close(uint64_t epoch);
  CallEnd release(const Operands& operands);
  CallEnd copy(const Operands& operands, Bytes data);
  CallEnd fetch(const Operands& operands, bool may_wait);
  int fetch_one(const rdmo_log_view& log, size_t most_bytes);
  void on_synced() noexcept;

  Transaction& memory_;
  std::vector<std::byte>& result_;
  // These last from one load to the next.
  bool has_mark_ = false;
  uint64_t walked_ = 0;
  fi_rdmo_records records_{};  // Its `end` is the mark that has been checked.

  Region* region_ = nullptr;
  LogState log_;
  rdmo_log_view view_{};
  bool is_in_file_ = false;
  size_t ahead_bytes_ = 0;
  CallEnd unreadable_;         // Why bytes_at has given null.
  uint64_t needed_bytes_ = 0;  // For the record that did not fit.
};

}  // namespace rdmo
