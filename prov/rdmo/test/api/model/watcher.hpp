// SPDX-License-Identifier: BSD-2-Clause
// The target's thread that looks at memory while the provider writes to it, and never calls the provider.
#pragma once

#include <mutex>

#include "model/consumer.hpp"
#include "model/members.hpp"
#include "model/order_watch.hpp"

namespace rdmo::test::model {

class Watcher {
 public:
  // Makes the logs in `commons`.
  Watcher(const Plan& plan, Board& board, uint8_t* commons);
  ~Watcher() { ending_ = true; }

  // Until end_round.
  void watch(unsigned stream, const StreamRound& round, const uint8_t* arena);
  // The target has read an entry for this operation, so all of its data must be there.
  void on_announced(const Operation& operation);
  // Takes a last look, checks the order, and empties the rings.
  void end_round();

 private:
  void look();

  const Plan& plan_;
  Board& board_;
  std::mutex mutex_;
  std::vector<Consumer> consumers_;
  std::vector<std::optional<OrderWatch>> streams_;
  std::atomic<bool> ending_{false};
  std::jthread thread_;
};

}  // namespace rdmo::test::model
