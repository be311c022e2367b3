// SPDX-License-Identifier: BSD-2-Clause
#include "model/plan.hpp"

#include <sstream>

#include "model/burst.hpp"
#include "model/kinds.hpp"

namespace rdmo::test::model {
namespace {

constexpr size_t kRounds = 8;
constexpr std::chrono::microseconds kLongestPatience{8000};
// Time for hundreds of sends, and for a process to end.
constexpr std::chrono::milliseconds kBacklogPatience{40};

void draw_logs(Plan& plan, Dice& dice) {
  plan.commons_bytes = FI_RDMO_LOG_ALIGN;
  for (unsigned i = 0; i < kSharedLogs + kLogsOfAStream * plan.streams(); ++i) {
    uint32_t flags = dice.one_in(4) ? 0 : FI_RDMO_LOG_FRAMED;
    const bool waits = i == 0 || (i % 2 == 0 && dice.one_in(2));
    if (waits || !dice.one_in(6)) flags |= FI_RDMO_LOG_RING;
    if (waits) flags |= FI_RDMO_LOG_WAIT;
    // A flush belongs to the endpoint, so a thread cannot tell when its appends may resume.
    if (i != 0 && plan.route.threads == 1 && (i % 2 == 1 || dice.one_in(3))) flags |= FI_RDMO_LOG_STRICT;
    const size_t capacity = dice.size(waits ? 16 * kKiB : 512, scaled(kMiB, 256 * kKiB)) / 8 * 8;
    if ((flags & FI_RDMO_LOG_FRAMED) != 0 && dice.one_in(2)) flags |= FI_RDMO_LOG_CHECKED;
    plan.logs.push_back(plan.place_log(capacity, flags));
  }
}

class RoundDrawer {
 public:
  RoundDrawer(Plan& plan, Dice& dice) : plan_(plan), dice_(dice), has_worker_(wants_worker()) {}

  Round draw(const Round* previous) {
    round_ = {};
    draw_start(previous);
    draw_endings();
    draw_operations();
    draw_events();
    return std::move(round_);
  }

 private:
  [[nodiscard]] bool wants_worker() const { return plan_.route.worker != Route::Worker::kNone; }
  Ending any_ending() { return dice_.pick({Ending::kClose, Ending::kExit, Ending::kKill}); }

  void draw_start(const Round* previous) {
    if (previous != nullptr) {
      const bool has_ended = previous->target_ending != Ending::kNone;
      if (!has_ended && dice_.one_in(8)) round_.target_ending_before = any_ending();
      round_.new_target = has_ended || round_.target_ending_before != Ending::kNone;
    }
    if (round_.new_target) {
      has_worker_ = wants_worker();
      if (dice_.one_in(2)) round_.idle = std::chrono::milliseconds(dice_.size(1, 40));
    }
    round_.streams.resize(plan_.streams());
    for (unsigned i = 0; i < plan_.streams(); ++i) {
      StreamRound& stream = round_.streams[i];
      // What an initiator left in flight must not reach its successor's arena.
      const bool is_new =
          previous == nullptr || previous->initiator_endings[plan_.initiator_of(i)] != Ending::kNone;
      stream.arena_key = is_new ? next_key_ += kArenaKeys : previous->streams[i].arena_key;
      stream.fresh_arena = is_new || round_.new_target || previous->streams[i].closes;
    }
  }

  void draw_endings() {
    if (dice_.one_in(16)) round_.target_ending = any_ending();
    if (has_worker_ != wants_worker() && !dice_.one_in(3)) has_worker_ = round_.replaces_worker = true;
    if (has_worker_ && dice_.one_in(4)) {
      has_worker_ = false;
      round_.kills_worker = dice_.one_in(2);
      drains_worker_ = !round_.kills_worker;
    }
    for (unsigned i = 0; i < plan_.initiators; ++i) {
      const Ending ending = dice_.one_in(8) ? any_ending() : Ending::kNone;
      round_.initiator_endings.push_back(round_.is_lossy() && ending != Ending::kKill ? Ending::kNone
                                                                                      : ending);
    }
    const auto leaves = [](Ending ending) { return ending == Ending::kClose || ending == Ending::kExit; };
    leaves_a_backlog_ = std::ranges::any_of(round_.initiator_endings, leaves) && dice_.one_in(2);
    for (StreamRound& stream : round_.streams) stream.closes = dice_.one_in(8);
  }

  void draw_operations() {
    const Mix mix = leaves_a_backlog_ ? Mix::of_sends(plan_, dice_) : Mix(plan_, dice_);
    size_t result_bytes = 0;
    posts_ = 0;
    for (unsigned i = 0; i < plan_.streams(); ++i) {
      Burst(plan_, round_, i, mix, dice_).draw();
      for (const Operation* operation : round_.streams[i].operations) {
        plan_.operations[operation->id]->result_at = result_bytes;
        result_bytes += operation->result_bytes;
        ++posts_;
      }
    }
    plan_.result_bytes = std::max(plan_.result_bytes, result_bytes);
  }

  size_t any_moment() { return dice_.one_in(3) ? 0 : dice_.between(1, posts_); }

  void add(Event::Kind kind, unsigned who, size_t after_posts) {
    round_.events.push_back(
        {kind, who, after_posts, std::chrono::microseconds(dice_.size(500, kLongestPatience.count()))});
  }

  // It lasts past the last post in half of all cases, and so into an initiator's close or exit.
  void add_hold(Event::Kind begin, Event::Kind end, unsigned who, size_t from) {
    add(begin, who, from);
    add(end, who, dice_.one_in(2) ? posts_ + 1 : dice_.between(from + 1, posts_ + 1));
  }

  // These strike as a long operation begins, since a call that copies is over in a moment.
  void draw_stream_events(unsigned index) {
    using Kind = Event::Kind;
    const StreamRound& stream = round_.streams[index];
    const auto bytes = [&](size_t at) {
      return stream.operations[at]->input_bytes + stream.operations[at]->result_bytes;
    };
    size_t longest = dice_.below(stream.operations.size());
    for (size_t tries = dice_.below(8); tries != 0; --tries) {
      if (const size_t other = dice_.below(stream.operations.size()); bytes(other) > bytes(longest))
        longest = other;
    }
    const auto add_during = [&](Kind kind, unsigned who) {
      round_.events.push_back({kind, who, std::min(posts_, 1 + longest * plan_.streams()), kLongestPatience,
                               stream.operations[longest]});
    };
    if (dice_.one_in(stream.closes ? 2 : 8)) {
      add_during(Kind::kStop, plan_.initiator_of(index));
      add(Kind::kContinue, plan_.initiator_of(index), posts_ + 1);
    }
    if (stream.closes)
      dice_.one_in(4) ? add(Kind::kCloseArena, index, any_moment()) : add_during(Kind::kCloseArena, index);
  }

  void draw_events() {
    using Kind = Event::Kind;
    const bool worker_leaves = round_.kills_worker || drains_worker_;
    if (leaves_a_backlog_) {
      add(Kind::kPauseTarget, Event::kTarget, dice_.between(posts_ / 2, posts_));
      round_.events.back().patience = kBacklogPatience;
      round_.events.push_back({Kind::kUnpauseTarget, Event::kTarget, posts_ + 1, kBacklogPatience});
    } else if (dice_.one_in(3)) {
      add_hold(Kind::kPauseTarget, Kind::kUnpauseTarget, Event::kTarget, any_moment());
    }
    if (dice_.one_in(6)) add_hold(Kind::kStop, Kind::kContinue, Event::kTarget, any_moment());
    if ((has_worker_ || worker_leaves) && dice_.one_in(3))
      add_hold(Kind::kStop, Kind::kContinue, Event::kWorker, any_moment());
    for (unsigned i = 0; i < plan_.streams(); ++i) draw_stream_events(i);
    for (unsigned i = 0; i < plan_.initiators; ++i) {
      if (round_.initiator_endings[i] == Ending::kKill)
        add(Kind::kKillInitiator, i, dice_.between(1, posts_));
    }
    if (round_.target_ending != Ending::kNone) add(Kind::kEndTarget, Event::kTarget, any_moment());
    if (worker_leaves)
      add(std::exchange(drains_worker_, false) ? Kind::kDrainWorker : Kind::kKillWorker, Event::kWorker,
          any_moment());
    std::ranges::stable_sort(round_.events, {}, &Event::after_posts);
  }

  Plan& plan_;
  Dice& dice_;
  Round round_;
  size_t posts_ = 0;
  uint64_t next_key_ = kCommonsKey;
  bool has_worker_;
  bool drains_worker_ = false;
  // An initiator leaves while the target is behind with its messages.
  bool leaves_a_backlog_ = false;
};

const char* name_of(Ending ending) {
  return std::array{"stays", "closes", "exits", "is killed"}.at(static_cast<size_t>(ending));
}

std::string describe_event(const Event& event) {
  constexpr std::array kNames{"pause", "unpause", "stop", "continue",          "end",
                              "kill",  "drain",   "kill", "close the arena of"};
  std::string who =
      (event.kind == Event::Kind::kCloseArena ? "stream " : "initiator ") + std::to_string(event.who);
  if (event.who >= Event::kTarget) who = event.who == Event::kTarget ? "the target" : "the worker";
  const std::string when = event.during != nullptr ? "at #" + std::to_string(event.during->id)
                                                   : "after " + std::to_string(event.after_posts) + " posts";
  return when + ", " + kNames.at(static_cast<size_t>(event.kind)) + " " + who;
}

}  // namespace

Plan::Plan(const Route& its_route, uint64_t its_seed)
    : route(its_route), seed(its_seed), operations(1), records(1) {
  Dice dice(seed);
  initiators = route.threads == 1 && dice.one_in(4) ? 3 : 2;
  domains = route.one_domain ? 2 : dice.between(1, 2);
  named = !dice.one_in(3);
  target_sleeps = dice.one_in(3);
  cma = !dice.one_in(4) || route.prefers_cma;
  ordering = dice.one_in(4) ? dice.pick({Ordering::kOneSided, Ordering::kAll}) : Ordering::kBasic;
  many_buffers = !dice.one_in(3);
  arena_bytes = dice.size(128 * kKiB, scaled(6 * kMiB, 400 * kKiB));
  // That right rules out the mapping and the NIC, so their routes seldom have it.
  const bool may_be_direct =
      route.worker == Route::Worker::kNone && !route.counted && (route.allocator || on_nic());
  has_device_arenas = on_device() && !route.allocator && seed % 4 != 3;
  grants_chains = (!may_be_direct || dice.one_in(4)) && !has_device_arenas;
  draw_logs(*this, dice);
  RoundDrawer drawer(*this, dice);
  while (rounds.size() < kRounds) rounds.push_back(drawer.draw(rounds.empty() ? nullptr : &rounds.back()));
}

LogShape Plan::place_log(size_t capacity, uint32_t flags) {
  const size_t bytes = (fi_rdmo_log_size(capacity) / FI_RDMO_LOG_ALIGN + 1) * FI_RDMO_LOG_ALIGN;
  return {std::exchange(commons_bytes, commons_bytes + bytes), capacity, flags};
}

Options Plan::options() const {
  uint64_t order = 0;
  if (ordering != Ordering::kBasic) order |= FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW;
  if (ordering == Ordering::kAll) order |= FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_RAS | FI_ORDER_WAS;
  Options result{.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_FENCE};
  result.hints = [order, automatic = route.automatic, many = many_buffers](fi_info& hints) {
    if (many) hints.tx_attr->iov_limit = kMostAskedBuffers;
    hints.tx_attr->msg_order = hints.rx_attr->msg_order = order;
    if (automatic) hints.domain_attr->data_progress = FI_PROGRESS_AUTO;
  };
  if (!cma) result.settings.emplace_back("FI_RDMO_CMA", "no");
  if (route.prefers_cma) result.settings.emplace_back("FI_RDMO_STREAM_ABOVE", "1G");
  return result;
}

std::string Plan::describe(size_t round) const {
  const Round& shown = rounds[round];
  std::ostringstream text;
  text << initiators << " initiators, " << domains << " domains, " << (named ? "named" : "not named") << ", "
       << std::array{"basic", "one-sided", "all"}.at(static_cast<size_t>(ordering)) << " orders"
       << (cma ? "" : ", no CMA") << (has_device_arenas ? ", arenas on the device" : "") << "\nround "
       << round << ":\n";
  if (shown.new_target) {
    text << "  before it the target "
         << (shown.target_ending_before == Ending::kNone ? "has ended" : name_of(shown.target_ending_before))
         << ", another starts, and the initiators idle for " << shown.idle.count() << " ms\n";
  }
  text << "  the target " << name_of(shown.target_ending) << "\n";
  for (unsigned i = 0; i < initiators; ++i)
    text << "  initiator " << i << " " << name_of(shown.initiator_endings[i]) << "\n";
  for (const Event& event : shown.events) text << "  " << describe_event(event) << "\n";
  return text.str();
}

}  // namespace rdmo::test::model
