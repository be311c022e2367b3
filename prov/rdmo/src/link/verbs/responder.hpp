// SPDX-License-Identifier: BSD-2-Clause
// The queue pair that serves a peer's jobs, and the memory windows that lend it parts of our regions.
#pragma once

#include <list>

#include "link/verbs/queues.hpp"
#include "link/verbs/rc_callbacks.hpp"

namespace rdmo::verbs {

// A window is bound by a request on this pair, and its key leaves in a frame on another. The peer's read
// comes a round trip later. Should it still be first, it is refused, and the data is streamed.
class Responder final : Pair::Callbacks, Immovable {
 public:
  // Throws.
  Responder(Queues& queues, const Path& path, PairAddress requester, RcCallbacks& connection);
  ~Responder();

  [[nodiscard]] PairAddress address() const noexcept { return pair_.device_pair().address(); }

  // Channel::lend, and Link::recall.
  [[nodiscard]] std::unique_ptr<Pin> lend(const MemoryPin& region, MutableBytes part);
  void recall(const MemoryPin& region) noexcept;
  // Has a window been destroyed under a request that names it, which may then fail?
  [[nodiscard]] bool has_recalled() const noexcept { return recalled_; }

 private:
  class Loan;

  struct Entry {
    std::shared_ptr<Registration> region;  // While the window is bound.
    std::unique_ptr<MemoryWindow> window;
    uint32_t key = 0;
    const MemoryPin* pin = nullptr;  // That of `region`, for recall to know it by.
    Loan* loan = nullptr;
    uint32_t last_request = 0;
  };
  using Entries = std::list<Entry>;

  void on_completion(ibv_wc_status status) override;
  void take_back(Entries::iterator entry) noexcept;
  void post(const ibv_send_wr& request, Entry& entry) noexcept;

  Device& device_;
  RcCallbacks& connection_;
  Pair pair_;  // Some devices keep a pair for as long as it has windows, so it is destroyed after them.
  Entries lent_;
  Entries returning_;  // Their invalidation has been posted.
  Entries spare_;
  bool recalled_ = false;
};

}  // namespace rdmo::verbs
