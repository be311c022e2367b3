// SPDX-License-Identifier: BSD-2-Clause
// An initiator posts what the plan says, and writes down what comes of it. It judges almost nothing.
#include <unistd.h>

#include <cstring>
#include <mutex>

#include "model/members.hpp"

namespace rdmo::test::model {
namespace {

// One for each connection that may be stale, and one for each report of a loss.
constexpr unsigned kMostRecoveryErrors = 6;

// An operation's buffers, and its context.
struct Flight {
  const Operation* operation;
  Bytes input;
  Bytes result;

  // The input is the program's again, so the provider must have done with it.
  void reuse_input() { std::ranges::fill(input, 0xee); }
};

Options initiator_options(const Plan& plan) {
  Options options = plan.options();
  options.stats = plan.route.worker == Route::Worker::kNone && plan.route.evidence != nullptr;
  return options;
}

class InitiatorProcess {
 public:
  InitiatorProcess(const Plan& plan, Board& board, unsigned index, const Services& services)
      : plan_(plan),
        board_(board),
        report_(board.initiators[index]),
        index_(index),
        services_(services),
        node_(initiator_options(plan)) {}

  void run(size_t first) {
    for (size_t i = first; i < plan_.rounds.size(); ++i) {
      const Round& round = plan_.rounds[i];
      take_step(i, Phase::kPrepare, [&] { prepare(round); });
      take_step(i, Phase::kPost, [&] {
        if (i == first || (round.new_target && !plan_.named)) find_target();
        post_all();
        if (round.initiator_endings[index_] == Ending::kClose) close();
      });
      if (round.initiator_endings[index_] == Ending::kExit)
        _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
      if (round.initiator_endings[index_] == Ending::kClose) return;
      take_step(i, Phase::kRecover, [&] {
        if (round.is_lossy() && round.target_ending == Ending::kNone) recover();
      });
    }
    take_step(plan_.rounds.size(), Phase::kPrepare, [&] { close(); });
  }

 private:
  void take_step(size_t round, Phase phase, const std::function<void()>& body) {
    note_wait();
    while (board_.orders.step < step_of(round, phase)) {
      if (board_.orders.initiators_idle || !reap()) nap();
    }
    body();
    report_.step_done = step_of(round, phase);
  }

  void prepare(const Round& round) {
    for (unsigned thread = 0; thread < plan_.route.threads; ++thread) {
      flights_[thread].clear();
      for (const Operation* operation : round.streams[index_ * plan_.route.threads + thread].operations)
        flights_[thread].push_back({operation, operation->input(), Bytes(operation->result_bytes, 0xdd)});
    }
  }

  void find_target() {
    const unsigned domain = plan_.domain_of(index_);
    peer_ =
        plan_.named ? services_[domain].insert_into(node_) : node_.insert(board_.target.addresses[domain]);
  }

  void post_all() {
    std::vector<std::jthread> others;
    for (unsigned thread = 1; thread < plan_.route.threads; ++thread)
      others.push_back(start_vital_thread([this, thread] { post_stream(thread); }));
    post_stream(0);
  }

  void post_stream(unsigned thread) {
    const auto has_all = [&] {
      const std::scoped_lock lock(mutex_);
      return outstanding_[thread] == 0;
    };
    for (Flight& flight : flights_[thread]) {
      if (flight.operation->waits) reap_until(has_all);
      post_one(flight, outstanding_[thread]);
    }
    reap_until(has_all);
  }

  void post_one(Flight& flight, size_t& outstanding) {
    const Operation& operation = *flight.operation;
    Outcome& outcome = board_.outcomes[operation.id];
    const Call call{node_.ep, peer_, flight.input.data(), flight.result.data(), &flight};
    const auto count = [&](int change) {
      const std::scoped_lock lock(mutex_);
      if (!operation.silent) outstanding += change;
    };
    count(1);
    outcome.state = Outcome::State::kPosting;
    ++board_.posts;
    ssize_t code = 0;
    reap_until([&] { return (code = operation.post(call)) != -FI_EAGAIN; });
    if (code != 0) {
      count(-1);
      ++report_.errors;
      outcome.error = static_cast<int>(-code);
      outcome.state = Outcome::State::kRefused;
      return;
    }
    if (operation.silent || (operation.flags & FI_INJECT) != 0) flight.reuse_input();
    // Another thread may have read its completion already.
    auto posting = Outcome::State::kPosting;
    outcome.state.compare_exchange_strong(posting, Outcome::State::kPosted);
  }

  void reap_until(const std::function<bool()>& done) {
    for (unsigned misses = 0; !done();) {
      misses = reap() ? 0 : misses + 1;
      if (misses > 20) nap();
    }
  }

  bool reap() {
    // Else two threads could both be told of one error entry.
    const std::unique_lock reading(reading_, std::try_to_lock);
    if (!reading) return fi_cq_read(node_.tx_cq, nullptr, 0) > 0;
    const std::optional<Completion> entry = poll_cq(node_.tx_cq);
    if (!entry) return false;
    if (entry->err != 0) ++report_.errors;
    if (entry->op_context == &recovery_error_) {
      recovery_error_ = entry->err;
    } else if (entry->op_context != nullptr) {
      complete(*static_cast<Flight*>(entry->op_context), *entry);
    } else if (entry->err != 0) {
      ++report_.anonymous_errors;
    } else {
      fail("a success names no operation");
    }
    return true;
  }

  void complete(Flight& flight, const Completion& entry) {
    const std::scoped_lock lock(mutex_);
    const Operation& operation = *flight.operation;
    Outcome& outcome = board_.outcomes[operation.id];
    if (outcome.state != Outcome::State::kPosting && outcome.state != Outcome::State::kPosted)
      fail("a completion that is not due, for " + operation.describe());
    std::ranges::copy(flight.result, board_.results + operation.result_at);
    if ((operation.flags & FI_INJECT) == 0) flight.reuse_input();
    outcome.error = entry.err;
    outcome.error_data = entry.data;
    outcome.state = Outcome::State::kCompleted;
    --outstanding_[operation.stream % plan_.route.threads];
  }

  // Afterwards nothing of ours is on its way, and no connection is stale. A flush would restart strict logs.
  void recover() {
    uint64_t word = 0;
    const fi_msg message{nullptr, nullptr, 0, peer_, &recovery_error_, kNoOperation};
    unsigned errors = 0;
    const auto insist = [&](const std::function<ssize_t()>& call) {
      for (;; ++errors) {
        if (errors > kMostRecoveryErrors)
          fail(std::string("the target is not reached again: ") + fi_strerror(*recovery_error_));
        ssize_t code = 0;
        recovery_error_.reset();
        reap_until([&] { return (code = call()) != -FI_EAGAIN; });
        if (code != 0) {
          ++report_.errors;
          recovery_error_ = static_cast<int>(-code);
        }
        reap_until([&] { return recovery_error_.has_value(); });
        if (recovery_error_ == 0) return;
      }
    };
    insist([&] {
      return fi_sendmsg(node_.ep, &message, FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA | FI_COMPLETION);
    });
    insist([&] {
      return fi_read(node_.ep, &word, sizeof word, nullptr, peer_, kSpareWordOffset, kCommonsKey,
                     &recovery_error_);
    });
  }

  void close() {
    if (initiator_options(plan_).stats) {
      board_.evidence += node_.close_for_stats().at(plan_.route.evidence);
    } else {
      node_.close_endpoint();
    }
  }

  const Plan& plan_;
  Board& board_;
  InitiatorReport& report_;
  const unsigned index_;
  const Services& services_;
  std::array<std::vector<Flight>, kMostStreams> flights_;
  Node node_;
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
  std::optional<int> recovery_error_;
  std::mutex reading_;
  // Of outstanding_. ThreadSanitizer sees a mutex in code that it did not instrument, and no atomic.
  std::mutex mutex_;
  std::array<size_t, kMostStreams> outstanding_{};
};

}  // namespace

void be_initiator(const Plan& plan, Board& board, size_t first, unsigned index, const Services& services) {
  InitiatorProcess(plan, board, index, services).run(first);
}

}  // namespace rdmo::test::model
