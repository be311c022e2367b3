// SPDX-License-Identifier: BSD-2-Clause
// One member's operations to another, with the model that their results are held against.
#pragma once

#include "soak/board.hpp"

namespace rdmo::test::soak {

// A longer send could wait for its receive, outside its share.
inline constexpr size_t kBallastBytes = 512;
// A grant's area has a part for each errand that reads and writes, so that no two of them race.
inline constexpr size_t kPartBytes = 192 * kKiB;
inline constexpr size_t kAreaBytes = 2 * kPartBytes;

class Route {
 public:
  Route(Node& node, Board& board, Who self, Who target, const Grant& grant);
  Route(const Route&) = delete;
  Route& operator=(const Route&) = delete;

  // Starts an operation for each idle errand.
  void work();
  // Posts sends and reads of no meaning, until both kinds are refused. No errand starts while any is
  // outstanding.
  void flood();
  // For an entry of the node's transmit queue.
  static void complete(const Completion& entry);
  // Fails if an operation has hung.
  [[nodiscard]] bool idle() const;

  const Who target;
  const fi_addr_t address;

 private:
  // One operation at a time, whose context it is.
  struct Errand {
    Route* route = nullptr;
    Deed deed = kSend;
    std::optional<Clock::time_point> began;
    Bytes data;
    Bytes result;
    // Of one that reads and writes.
    Remote part;
    Bytes mirror;
    bool mirror_holds = true;
    std::vector<fi_rma_iov> pieces;
  };

  uint64_t roll() { return mix(++dice_); }
  ssize_t send(Errand& errand);
  ssize_t append(Errand& errand);
  ssize_t access(Errand& errand);
  ssize_t sum(Errand& errand);
  void choose_pieces(Errand& errand);
  void succeed(Errand& errand);
  void check_and_apply(Errand& errand);
  void excuse(Errand& errand, int error, const std::string& text);
  [[nodiscard]] std::string describe(const Errand& errand) const;

  Node& node_;
  Board& board_;
  const Who self_;
  const Remote log_;
  uint64_t dice_;
  uint32_t messages_ = 0;
  uint32_t records_ = 0;
  std::array<Errand, 6> errands_;
  Errand ballast_;
  size_t ballast_count_ = 0;
};

}  // namespace rdmo::test::soak
