// SPDX-License-Identifier: BSD-2-Clause
// Seeded histories of a log in a file, whose power goes again and again.
#include <condition_variable>
#include <list>
#include <thread>

#include "harness/seeds.hpp"
#include "logs/disk.hpp"
#include "logs/log_file.hpp"
#include "logs/promises.hpp"
#include "logs/storage.hpp"
#include "worker/daemon.hpp"

namespace rdmo::test::logs {
namespace {

// Holds each sync of the provider's threads until the test lets it end. The test's own go to `on_own_sync`.
class SyncGate {
 public:
  explicit SyncGate(const std::function<int()>& on_own_sync)
      : hook_([state = state_, on_own_sync, tester = std::this_thread::get_id()] {
          if (std::this_thread::get_id() == tester) return on_own_sync();
          std::unique_lock lock(state->mutex);
          const uint64_t number = ++state->begun;
          state->changed.wait(lock, [&] { return state->ended >= number; });
          return 0;
        }) {}
  ~SyncGate() { let_end(UINT64_MAX); }

  [[nodiscard]] bool holds_one() const {
    const std::lock_guard lock(state_->mutex);
    return state_->begun > state_->ended;
  }
  void let_one_end() { let_end(state_->ended + 1); }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    uint64_t begun = 0;
    uint64_t ended = 0;
  };

  void let_end(uint64_t count) {
    const std::lock_guard lock(state_->mutex);
    state_->ended = count;
    state_->changed.notify_all();
  }

  std::shared_ptr<State> state_ = std::make_shared<State>();
  SyncHook hook_;
};

// What shows that the histories have reached their subject.
struct Reached {
  size_t torn_ends = 0;
  size_t broken_recoveries = 0;
  size_t broken_truncations = 0;
  size_t repeated_records = 0;
  size_t laps = 0;
};

class History {
 public:
  History(Rig& rig, const std::string& path, uint64_t seed, Reached& reached)
      : rig_(rig), path_(path), dice_(seed), reached_(reached), disk_(created(path, dice_)) {}
  History(const History&) = delete;
  History& operator=(const History&) = delete;
  ~History() {
    mr_.reset();
    disk_.kill_owner();
    if (file_.log != nullptr) fi_rdmo_log_close(&file_);
  }

  void run() {
    constexpr size_t kLives = 30;
    recover();
    for (size_t life = 0; life < kLives && !promises_.asked().closed; ++life) {
      check(register_memory(rig_.target, file_.log, file_.bytes, FI_RMA_PMEM, mr_));
      settle();
      for (size_t steps = dice_.between(2, 24); steps != 0 && step();) --steps;
      if (life > kLives * 2 / 3 && dice_.one_in(2) && is_applied()) close_log();
      end_life();
      recover();
    }
    reached_.laps += file_.log->tail / file_.log->capacity;
  }

 private:
  struct Request {
    Bytes data;
    std::function<void()> on_success;
  };

  static const std::string& created(const std::string& path, model::Dice& dice) {
    const SyncHook at_once([] { return 0; });
    const bool is_ring = !dice.one_in(3);
    fi_rdmo_log_file file{};
    unlink(path.c_str());
    check(fi_rdmo_log_open(path.c_str(), dice.between(1500, is_ring ? 5000 : 10000),
                           is_ring ? kCheckedRing : 0, &file));
    check(fi_rdmo_log_close(&file));
    return path;
  }

  // ---- Going down and coming up

  void go_down() {
    if (dice_.one_in(4)) return disk_.kill_owner();
    disk_.lose_power(dice_);
    whole_tail_.reset();
  }

  // In fi_rdmo_log_open or fi_rdmo_log_close.
  int on_own_sync() {
    disk_.begin_sync();
    if (!disk_.is_down() && dice_.one_in(6)) go_down();
    if (disk_.is_down()) return EIO;
    disk_.end_sync();
    return 0;
  }

  void end_life() {
    whole_tail_ = file_.log->tail;
    reached_.broken_truncations += file_.log->cut_end != 0 ? 1 : 0;
    if (!dice_.one_in(8)) go_down();
    mr_.reset();
    for (; !requests_.empty(); requests_.pop_back()) rig_.self.finish();
    if (std::exchange(is_syncing_, false)) gate_.let_one_end();
    const int error = fi_rdmo_log_close(&file_);
    EXPECT_EQ(error, disk_.is_down() ? -FI_EIO : 0);
    if (!disk_.is_down()) promises_.on_durable_position(state_.tail);
  }

  void recover() {
    for (;; ++reached_.broken_recoveries) {
      if (disk_.is_down()) disk_.restart();
      const int error = fi_rdmo_log_open(path_.c_str(), 0, 0, &file_);
      reached_.torn_ends += file_.torn != 0 ? 1 : 0;
      if (disk_.is_down()) continue;
      check(error);
      break;
    }
    if (whole_tail_ && whole_tail_ != file_.log->tail)
      fail("the tail has moved from " + std::to_string(*whole_tail_) + ", though the power has stayed");
    promises_.check_recovered(file_.log);
  }

  // ---- Requests

  [[nodiscard]] uint64_t key() const { return fi_mr_key(mr_.get()); }
  [[nodiscard]] bool is_applied() const { return state_.tail == promises_.asked().last->end; }

  // A request's context. It has just been told to the promises.
  Request& expect(bool syncs, Bytes data = {}) {
    return requests_.emplace_back(Request{std::move(data), [this, syncs, state = promises_.asked()] {
                                            if (syncs) promises_.on_synced(state);
                                          }});
  }

  void reap() {
    while (const std::optional<Completion> entry = poll_cq(rig_.self.tx_cq)) {
      if (entry->err != 0) fail("a request has failed: " + entry->text);
      static_cast<Request*>(entry->op_context)->on_success();
      requests_.remove_if([&](const Request& request) { return &request == entry->op_context; });
    }
  }

  void query() {
    bool is_answered = false;
    Request& request = requests_.emplace_back(Request{{}, [&] { is_answered = true; }});
    POST(fi_rdmo_query(rig_.self.ep, &state_, rig_.self.peer, 0, key(), &request));
    wait_until([&] { return reap(), disk_.observe(), is_answered; });
    promises_.on_durable_position(state_.durable);
  }

  // Until nothing more happens unless a sync ends.
  void settle() {
    wait_until([&] { return reap(), gate_.holds_one() || (requests_.empty() && file_.log->cut_end == 0); });
    if (gate_.holds_one() && !std::exchange(is_syncing_, true)) disk_.begin_sync();
    query();
  }

  void end_sync() {
    if (std::exchange(is_syncing_, false)) {
      disk_.end_sync();
      gate_.let_one_end();
    }
    settle();
  }

  // ---- Steps

  // False if the life has to end here.
  bool step() {
    const uint64_t choice = dice_.below(32);
    if (choice < 20) return append();
    if (choice < 22) {
      release();
    } else if (choice < 24) {
      truncate();
    } else if (choice == 24) {
      promises_.claim();
      Request& request = expect(true);
      POST(fi_rdmo_claim(rig_.self.ep, FI_RDMO_NEXT_EPOCH, nullptr, rig_.self.peer, 0, key(), &request));
      settle();
    } else if (choice == 25 && requests_.empty()) {
      Request& request = expect(true);
      POST(fi_rdmo_commit(rig_.self.ep, rig_.self.peer, &request));
      settle();
    } else {
      end_sync();
    }
    return true;
  }

  // A writer that resumes sends what was lost again, until it has something else of the same size.
  bool append() {
    const Promises::Entry* dropped = promises_.dropped();
    const bool repeats = dropped != nullptr && !dice_.one_in(3);
    const size_t len = dropped != nullptr ? dropped->len
                       : dice_.one_in(4)  ? dice_.below(24)
                                          : dice_.below(700);
    const uint64_t seed = repeats ? dropped->seed : dice_.below(UINT64_MAX);
    const fi_rdmo_condition condition{state_.epoch, state_.tail};
    const uint64_t end = fi_rdmo_tail_after(&state_, state_.tail, len);
    const bool is_ring = (state_.flags & FI_RDMO_LOG_RING) != 0;
    if ((is_ring ? end - state_.head + 16 : end) > state_.capacity) {
      is_ring ? release() : truncate();
      return true;
    }
    reached_.repeated_records += repeats ? 1 : 0;
    promises_.append(len, seed, end);
    const bool commits = dice_.one_in(dropped != nullptr ? 20 : 6);
    Request& request = expect(commits, pattern(len, seed));
    POST(fi_rdmo_append_if(rig_.self.ep, request.data.data(), len, nullptr, condition, rig_.self.peer, 0,
                           key(), &request, commits ? FI_COMMIT_COMPLETE : 0));
    for (settle(); !is_applied(); end_sync()) {
      if (dice_.one_in(10)) return false;
    }
    // This is when a record that has stayed on storage could come back.
    return dropped == nullptr || repeats || dice_.one_in(2);
  }

  // The end of a record that has not been released, or the head.
  Promises::Entry* draw_place(uint64_t most_behind) {
    Promises::Entry* place = promises_.asked().last;
    for (uint64_t back = dice_.between(0, most_behind); back != 0 && place->end > state_.head; --back)
      place = place->previous;
    return place;
  }

  void release() {
    // What a plain log releases, it cannot truncate.
    if ((state_.flags & FI_RDMO_LOG_RING) == 0 && state_.tail > state_.capacity / 4) return;
    const Mark mark{draw_place(4)->end, 0};
    promises_.release(mark.position);
    if (dice_.one_in(2)) {
      check(fi_rdmo_log_release_to(file_.log, mark));
    } else {
      Request& request = expect(false);
      POST(fi_rdmo_release(rig_.self.ep, mark, nullptr, rig_.self.peer, 0, key(), &request));
    }
    settle();
  }

  void truncate() {
    Promises::Entry* last = draw_place(8);
    promises_.truncate(last);
    Request& request = expect(true);
    request.on_success = [this, synced = request.on_success] { synced(), promises_.on_truncated(); };
    POST(fi_rdmo_truncate(rig_.self.ep, state_.epoch, {last->end, 0}, nullptr, rig_.self.peer, 0, key(),
                          &request));
    settle();
  }

  void close_log() {
    promises_.close();
    Request& request = expect(true);
    POST(fi_rdmo_close_log(rig_.self.ep, state_.epoch, nullptr, rig_.self.peer, 0, key(), &request));
    for (settle(); dice_.one_in(2);) end_sync();
  }

  Rig& rig_;
  const std::string path_;
  model::Dice dice_;
  Reached& reached_;
  Disk disk_;
  Promises promises_;
  SyncGate gate_{[this] { return on_own_sync(); }};
  bool is_syncing_ = false;
  fi_rdmo_log_file file_{};
  Owned<fid_mr> mr_;
  std::list<Request> requests_;
  fi_rdmo_log_state state_{};
  // Where the log ended, unless the power has gone since.
  std::optional<uint64_t> whole_tail_;
};

TEST_IF(worker::once_only() && !with_worker(), PowerLoss,
        LeavesAPrefixWithEveryDurableRecordAndNoTruncatedOne) {
  const std::optional<uint64_t> first = number_in("RDMO_TEST_SEED");
  const uint64_t count = number_in("RDMO_TEST_SEEDS").value_or(first ? 1 : scaled(10, 4));
  const Directory directory;
  Rig rig(durable());
  Reached reached;
  for (uint64_t seed = first.value_or(1); seed < first.value_or(1) + count; ++seed) {
    SCOPED_TRACE(begin_seed(seed));
    try {
      History(rig, directory / "log", seed, reached).run();
    } catch (const std::exception& error) {
      FAIL() << error.what();
    }
  }
  if (count < 3) return;
  for (const size_t times : {reached.torn_ends, reached.broken_recoveries, reached.broken_truncations,
                             reached.repeated_records, reached.laps})
    EXPECT_GT(times, 0U);
}

}  // namespace
}  // namespace rdmo::test::logs
