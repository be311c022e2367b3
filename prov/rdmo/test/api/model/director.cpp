// SPDX-License-Identifier: BSD-2-Clause
#include "model/director.hpp"

#include <csignal>

namespace rdmo::test::model {
namespace {

using Clock = std::chrono::steady_clock;

Settings iface_of_target(const Route& route) {
  const char* iface =
      std::getenv(route.worker == Route::Worker::kOnAnotherDevice ? "RDMO_TEST_PEER_IFACE" : "FI_RDMO_IFACE");
  return {{"FI_RDMO_IFACE", iface != nullptr ? iface : ""}};
}

// A mapping may serve a dead target until then.
void await_clock_tick() {
  timespec start{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &start);
  for (timespec now = start; now.tv_nsec == start.tv_nsec; nap()) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
}

bool has_event(const Round& round, Event::Kind kind) {
  return std::ranges::find(round.events, kind, &Event::kind) != round.events.end();
}

}  // namespace

Director::Director(const Plan& plan, std::chrono::seconds patience)
    : plan_(plan),
      patience_(patience),
      board_(plan),
      judge_(plan, board_),
      iface_(iface_of_target(plan.route)) {
  const ScopedSettings in_force(iface_);
  while (plan.named && services_.size() < plan.domains) services_.emplace_back();
}

uint64_t Director::run() {
  try {
    for (; round_ < plan_.rounds.size(); ++round_) play(plan_.rounds[round_]);
    order(Phase::kPrepare);
    for (std::optional<Peer>& initiator : initiators_) {
      if (initiator) initiator->join();
    }
    note_workers_evidence();
    if (target_) end_target(Ending::kClose);
    return board_.evidence;
  } catch (const std::exception& error) {
    throw std::runtime_error(
        error.what() + ("\n" + plan_.describe(std::min(round_, plan_.rounds.size() - 1))) + judge_.history());
  }
}

void Director::play(const Round& round) {
  judge_.begin(round);
  start_members(round);
  order(Phase::kPrepare);
  await_target(Phase::kPrepare);
  await_initiators(Phase::kPrepare);
  std::this_thread::sleep_for(round.idle);

  strike(round);
  await_initiators(Phase::kPost);
  bury(round);
  order(Phase::kRecover);
  await_initiators(Phase::kRecover);

  await([&] { return judge_.first_awaited() == nullptr; },
        [&] {
          return "the target has no entry for what has completed: " + judge_.first_awaited()->describe();
        });
  order(Phase::kCollect);
  if (target_) await_target(Phase::kCollect);
  judge_.check(target_ ? target_->pid() : 0);
}

// ---- Starting and ending

void Director::start_members(const Round& round) {
  for (InitiatorReport& report : board_.initiators) report.errors = report.anonymous_errors = 0;
  board_.posts = 0;
  board_.orders.initiators_idle = round.idle.count() != 0;
  if (round.target_ending_before != Ending::kNone) end_target(round.target_ending_before);
  if (round.new_target && plan_.route.allocator) await_clock_tick();
  if (round.replaces_worker) start_worker();
  if (!target_) start_target();
  for (unsigned i = 0; i < plan_.initiators; ++i) {
    if (!initiators_[i])
      initiators_[i].emplace([&](Channel&) { be_initiator(plan_, board_, round_, i, services_); });
  }
}

void Director::start_worker() {
  using Worker = Route::Worker;
  if (plan_.route.worker == Worker::kNone || worker_) return;
  worker::Launch launch{.flags = {"--drain", std::to_string(2 * patience_.count())},
                        .listen = worker_address_};
  if (plan_.route.worker == Worker::kRelaying) launch.settings = {{"FI_RDMO_CMA", "no"}};
  if (plan_.route.worker == Worker::kOnAnotherDevice) {
    launch.listen = std::string(worker_port_.node()) + ":" + worker_port_.port();
    launch.secret_file = secret_.path();
    launch.settings = {{"FI_RDMO_STAGING_LIMIT", "1M"}};  // So that the larger appends go in slices.
  }
  worker_.emplace(launch);
}

void Director::start_target() {
  start_worker();
  Options options = plan_.options();
  options.settings.insert(options.settings.end(), iface_.begin(), iface_.end());
  if (worker_) options = worker_->attaching(options);
  board_.orders.target_ending = Ending::kNone;
  for (std::atomic<bool>& close : board_.orders.close_arena) close = false;
  target_.emplace([&](Channel&) { be_target(plan_, board_, round_, options, services_); });
}

void Director::end_target(Ending ending) {
  if (ending == Ending::kKill) {
    target_->kill();
  } else {
    board_.orders.target_ending = ending;
    target_->join();
  }
  target_.reset();
}

// Waits for those that the round has ended.
void Director::bury(const Round& round) {
  if (target_ && round.target_ending != Ending::kNone) end_target(round.target_ending);
  for (unsigned i = 0; i < plan_.initiators; ++i) {
    if (round.initiator_endings[i] == Ending::kNone || !initiators_[i]) continue;
    initiators_[i]->join();
    initiators_[i].reset();
  }
  if (has_event(round, Event::Kind::kDrainWorker)) {
    await([&] { return worker_->ended(); }, [] { return "the worker has not drained"; });
    if (worker_->wait() != 0) fail("the worker's drain has failed: " + worker_->errors());
    worker_.reset();
  }
}

void Director::note_workers_evidence() {
  if (worker_) board_.evidence += worker_->counts().at(plan_.route.evidence);
}

// ---- Events

void Director::strike(const Round& round) {
  const auto release_streams = [&] {
    order(Phase::kPost);
    board_.orders.initiators_idle = false;
  };
  if (round.kills_worker || has_event(round, Event::Kind::kDrainWorker)) note_workers_evidence();
  for (const Event& event : round.events) {
    if (event.after_posts != 0) release_streams();
    for (const auto due = Clock::now() + event.patience; !is_due(event) && Clock::now() < due;) nap();
    carry_out(event, round);
  }
  release_streams();
}

bool Director::is_due(const Event& event) const {
  return event.during != nullptr ? board_.outcomes[event.during->id].state != Outcome::State::kNotPosted
                                 : board_.posts >= event.after_posts;
}

// 0 for one that we have killed. Nobody else is reaped while events strike, so each number is still its own.
pid_t Director::pid_of(unsigned who) const {
  if (who == Event::kWorker) return worker_ ? worker_->pid() : 0;
  const std::optional<Peer>& peer = who == Event::kTarget ? target_ : initiators_[who];
  return peer ? peer->pid() : 0;
}

void Director::carry_out(const Event& event, const Round& round) {
  using Kind = Event::Kind;
  switch (event.kind) {
    case Kind::kPauseTarget:
    case Kind::kUnpauseTarget:
      board_.orders.target_paused = event.kind == Kind::kPauseTarget;
      return;
    case Kind::kStop:
    case Kind::kContinue:
      if (const pid_t pid = pid_of(event.who)) kill(pid, event.kind == Kind::kStop ? SIGSTOP : SIGCONT);
      return;
    case Kind::kEndTarget:
      if (round.target_ending == Ending::kKill) return end_target(Ending::kKill);
      board_.orders.target_ending = round.target_ending;
      return;
    case Kind::kKillInitiator:
      initiators_[event.who]->kill();
      return initiators_[event.who].reset();
    case Kind::kDrainWorker:
      return worker_->signal(SIGTERM);
    case Kind::kKillWorker:
      return worker_.reset();
    case Kind::kCloseArena:
      board_.orders.close_arena[event.who] = true;
      return;
  }
}

// ---- Waiting

void Director::await(const std::function<bool()>& done, const std::function<std::string()>& what) {
  for (const auto deadline = Clock::now() + patience_; !done(); nap()) {
    Peer::check_all(Where::current());
    if (Clock::now() > deadline && !done())
      fail("after " + std::to_string(patience_.count()) + " s, " + what());
  }
}

void Director::await_target(Phase phase) {
  await([&] { return board_.target.step_done >= step_of(round_, phase); },
        [] { return "the target is stuck"; });
}

void Director::await_initiators(Phase phase) {
  for (unsigned i = 0; i < plan_.initiators; ++i) {
    await([&] { return !initiators_[i] || board_.initiators[i].step_done >= step_of(round_, phase); },
          [&] { return "initiator " + std::to_string(i) + " is stuck" + first_unfinished(i); });
  }
}

std::string Director::first_unfinished(unsigned initiator) const {
  for (const StreamRound& stream : plan_.rounds[round_].streams) {
    for (const Operation* operation : stream.operations) {
      const Outcome::State state = board_.outcomes[operation->id].state;
      const bool unfinished =
          state == Outcome::State::kPosting || (state == Outcome::State::kPosted && !operation->silent);
      if (unfinished && plan_.initiator_of(operation->stream) == initiator)
        return " at " + operation->describe();
    }
  }
  return "";
}

}  // namespace rdmo::test::model
