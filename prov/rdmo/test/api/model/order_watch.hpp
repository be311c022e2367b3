// SPDX-License-Identifier: BSD-2-Clause
// Checks the order in which one stream's bytes become visible in the target.
//
// A probe is a byte that just one piece of the round writes. Once it has changed, that piece has begun, so
// every piece that is promised to come before it has ended. Their probes are then sealed: they must not
// change again. That needs no knowledge of what they should hold.
#pragma once

#include "model/dice.hpp"
#include "model/plan.hpp"

namespace rdmo::test::model {

class OrderWatch {
 public:
  // Before the round's first post.
  OrderWatch(const Plan& plan, const StreamRound& round, const uint8_t* arena);

  void look();
  // The target has an entry for this operation, which follows its data.
  void on_announced(const Operation& operation);
  // Fails if a sealed probe has changed.
  void check() const;

 private:
  struct Probe {
    const Operation* operation;
    size_t piece;
    size_t offset;
    // A pointer word has many writers. It shows that this one has begun by holding this value.
    std::optional<uint64_t> awaited;
    uint8_t initial = 0;
    bool begun = false;
    // Who sealed it: a probe, or else its own operation's entry.
    const Probe* sealed_by = nullptr;
    std::optional<uint8_t> sealed{};
  };

  void choose_probes(const StreamRound& round, Dice& dice);
  void drop_ambiguous(const StreamRound& round);
  [[nodiscard]] bool has_begun(const Probe& probe) const;
  [[nodiscard]] bool follows(const Probe& probe, const Probe& earlier) const;
  void seal(Probe& probe, const Probe* by) const;

  Ordering ordering_;
  bool is_on_device_;
  const uint8_t* arena_;
  // In the order of operations and pieces.
  std::vector<Probe> probes_;
};

}  // namespace rdmo::test::model
