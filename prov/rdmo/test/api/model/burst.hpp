// SPDX-License-Identifier: BSD-2-Clause
// Draws the operations of one stream in one round, so that the manual leaves them only one result.
#pragma once

#include "model/dice.hpp"
#include "model/plan.hpp"

namespace rdmo::test::model {

class Burst;
class HeldLog;
using DrawOperation = void (*)(Burst&);

// The character of a round. Each has a few kinds of operation only: a mix of everything would never fill a
// queue or a log, or leave the way clear for a direct access.
struct Mix {
  Mix(const Plan& plan, Dice& dice);
  // Enough sends to earn credit and to fill a socket.
  static Mix of_sends(const Plan& plan, Dice& dice);

  std::vector<DrawOperation> kinds;
  size_t operations = 0;
  size_t least_bytes = 0;
  size_t most_bytes = 0;
  // One operation in so many waits for those before it; has flags or several buffers; is an inject.
  unsigned waits = 0;
  unsigned unusual = 0;
  unsigned silent = 0;
  // The log that most appends go to, counted as Burst::draw_log counts.
  unsigned favourite_log = 0;
};

class Burst {
 public:
  Burst(Plan& plan, Round& round, unsigned stream, const Mix& mix, Dice& its_dice);

  void draw();

  // ---- For the kinds of operation

  // No operation will be lost or cut off, so one may rely on what an earlier one wrote.
  [[nodiscard]] bool is_calm() const { return !round_.is_lossy() && !arena_closes(); }
  [[nodiscard]] bool arena_closes() const { return own_.closes; }
  [[nodiscard]] const Plan& plan() const { return plan_; }

  size_t draw_bytes(size_t least, size_t most);
  size_t draw_piece_count(size_t most);
  uint64_t draw_key() { return own_.arena_key + (dice.one_in(8) ? dice.below(kArenaKeys) : 0); }
  // `count` pieces that hold `elements` together. They may overlap, and often lie where the last ones did.
  std::vector<Extent> draw_extents(size_t elements, size_t count, size_t element_bytes = 1);
  // `count` numbers of at least `least` that add up to `total`, evenly or not.
  std::vector<size_t> draw_shares(size_t total, size_t count, size_t least);
  unsigned draw_log();
  Record add_record(unsigned log, size_t len);
  LogShape add_held_log(size_t capacity, uint32_t flags) {
    return plan_.held_logs.emplace_back(plan_.place_log(capacity, flags));
  }

  // Which ways to post an operation has, beside the plain one.
  struct Forms {
    bool inject = false;
    bool cq_data = false;
    bool wrong_key = false;
  };
  // Draws its form, and puts a fence or a wait before it if it would otherwise race with an earlier one.
  void add(std::unique_ptr<Operation> operation, Forms forms);

  Dice& dice;
  // What each pointer word will hold, once an operation of this burst has set it.
  std::array<std::optional<uint64_t>, kPointerWords> pointers{};
  std::shared_ptr<HeldLog> held_log;

 private:
  struct Footprint {
    const Operation* operation;
    std::vector<Extent> spans;
  };

  void draw_form(Operation& operation, Forms forms);
  void note_barriers(Operation& operation);
  void keep_from_racing(Operation& operation);
  [[nodiscard]] bool races(const Footprint& footprint) const;

  Plan& plan_;
  Round& round_;
  StreamRound& own_;
  const unsigned stream_;
  const Mix& mix_;
  size_t bytes_ = 0;
  size_t last_offset_ = kArenaDataOffset;
  uint32_t last_flush_ = 0;
  bool needs_flush_ = false;
  // Since the last fence.
  std::vector<Footprint> footprints_;
};

}  // namespace rdmo::test::model
