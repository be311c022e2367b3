// SPDX-License-Identifier: BSD-2-Clause
// One endpoint of the target, and the thread that drives it and reads its entries.
#pragma once

#include <set>

#include "model/watcher.hpp"

namespace rdmo::test::model {

class Server {
 public:
  // In the domain of `first`, unless that is null.
  Server(const Plan& plan, Board& board, const Options& options, Node* first);
  ~Server() { stop(); }

  [[nodiscard]] Node& node() { return node_; }
  [[nodiscard]] Owned<fid_mr> open_region(void* memory, size_t bytes, uint64_t key) const;

  // `watcher` is used until stop.
  void start(Watcher& watcher);
  void stop();

  // Posts the receive of a placed send.
  void expect(const Operation& send, uint8_t* arena);
  // Cancels the receives that no send has reached, and waits until all have ended and the queue is empty.
  void end_round();

 private:
  struct PoolBuffer {
    Bytes bytes = Bytes(kLongestPooledMessage);
    uint64_t serial = 0;
  };

  bool poll(Watcher& watcher);
  void post_pooled(PoolBuffer& buffer);
  void on_pooled(PoolBuffer& buffer, const Completion& entry);
  [[nodiscard]] const Operation& operation_named(uint64_t id) const;

  const Plan& plan_;
  Board& board_;
  std::array<PoolBuffer, 4> pool_;
  uint64_t pooled_receives_ = 0;
  Node node_;
  std::mutex mutex_;
  std::set<const void*> expected_;
  std::atomic<uint64_t> empty_polls_{0};
  std::atomic<bool> ending_{false};
  std::jthread thread_;
};

}  // namespace rdmo::test::model
