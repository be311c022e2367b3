// SPDX-License-Identifier: BSD-2-Clause
// A chain, and its runs, one at a time.
#pragma once

#include "one_sided/caller.hpp"

namespace rdmo::test::chains {

inline constexpr uint64_t kChainAccess = kRemoteAccess | FI_RDMO_CHAIN;

struct Chain : fi_rdmo_chain {
  explicit Chain(const std::function<void(fi_rdmo_chain*)>& build) : fi_rdmo_chain{} {
    fi_rdmo_chain_init(this);
    build(this);
    built = fi_rdmo_chain_end(this);
  }

  int built = 0;
};

class Runner {
 public:
  Runner(Initiator& initiator, std::initializer_list<uint64_t> keys, size_t output_room = kKiB)
      : self_(initiator), words_((sizeof(fi_rdmo_chain_result) + output_room) / 8 + 1) {
    std::ranges::copy(keys, call.keys);
    call.result = reinterpret_cast<fi_rdmo_chain_result*>(words_.data());
    call.result_size = sizeof(fi_rdmo_chain_result) + output_room;
  }

  ssize_t start(const fi_rdmo_chain& chain, std::initializer_list<uint64_t> regs = {}, Local input = {},
                uint64_t flags = 0) {
    std::ranges::fill(call.regs, 0);
    std::ranges::copy(regs, call.regs);
    call.input = input.data;
    call.input_len = input.len;
    return TRY_POST(fi_rdmo_run_chain(self_.ep, &chain, &call, self_.peer, nullptr, flags));
  }

  // Returns the error number, of the call or of its completion.
  int run(const fi_rdmo_chain& chain, std::initializer_list<uint64_t> regs = {}, Local input = {},
          uint64_t flags = 0) {
    const ssize_t posted = start(chain, regs, input, flags);
    return posted != 0 ? static_cast<int>(-posted) : self_.finish();
  }

  // The error number, and the step that its entry names.
  std::pair<int, uint64_t> refusal(const fi_rdmo_chain& chain, std::initializer_list<uint64_t> regs = {},
                                   Local input = {}) {
    const int error = run(chain, regs, input);
    return {error, self_.last.data};
  }

  const fi_rdmo_chain_result* operator->() const { return call.result; }
  [[nodiscard]] Bytes output() const {
    size_t len = 0;
    const auto* bytes = static_cast<const uint8_t*>(fi_rdmo_chain_output(call.result, &len));
    return {bytes, bytes + len};
  }

  fi_rdmo_chain_call call{};

 private:
  Initiator& self_;
  std::vector<uint64_t> words_;
};

}  // namespace rdmo::test::chains
