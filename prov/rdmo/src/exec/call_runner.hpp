// SPDX-License-Identifier: BSD-2-Clause
// Runs one call at a time, in the target or in a worker. Nothing else may change the call's memory meanwhile.
#pragma once

#include "exec/chain_runner.hpp"
#include "exec/log_commands.hpp"

namespace rdmo {

class CallRunner : Immovable {
 public:
  // `data` is the call's. No peer can write to it, and it stays in place until the call has been committed.
  void begin(FarCopies* far, Bytes data) noexcept {
    data_ = data;
    recycle(result_);
    memory_.begin(far, data);
    logs_.begin();
    chain_.begin();
  }
  // After CallEnd::Kind::kLoading, it is called again.
  CallEnd run(const Access& access, bool may_wait) {
    return access.header.is_chain() ? chain_.run(access, data_) : logs_.run(access, data_, may_wait);
  }

  // Once it is done.
  void commit(auto& memory) const { memory_.commit(memory); }
  [[nodiscard]] Bytes result() const noexcept { return result_; }
  void end() noexcept { begin(nullptr, {}); }

 private:
  Bytes data_;
  Transaction memory_;
  std::vector<std::byte> result_;
  LogCommands logs_{memory_, result_};
  ChainRunner chain_{memory_, result_};
};

}  // namespace rdmo
