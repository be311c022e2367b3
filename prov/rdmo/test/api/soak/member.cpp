// SPDX-License-Identifier: BSD-2-Clause
#include "soak/member.hpp"

#include <malloc.h>
#include <poll.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <thread>

#include "one_sided/log.hpp"
#include "soak/route.hpp"
#include "worker/memory.hpp"

namespace rdmo::test::soak {
namespace {

// Outside a storm, a member gives work to one route this often.
constexpr std::chrono::milliseconds kPace{40};
constexpr std::chrono::milliseconds kMostArrears{500};
constexpr size_t kReceives = 2 * kSeats;  // Each seat has up to two messages under way.
constexpr size_t kBallastReceives = 64;

// The next number of each recent sender.
class Sequences {
 public:
  void advance(const Label& label, bool may_skip, const char* what) {
    auto& [life, next] = next_.at(label.sender.seat)[label.sender.life % kLives];
    if (std::exchange(life, label.sender.life) != label.sender.life) next = 0;
    if (label.number < next || (label.number > next && !may_skip)) {
      fail(std::string(what) + " " + std::to_string(label.number) + " from seat " +
           std::to_string(label.sender.seat) + " came in place of " + std::to_string(next));
    }
    next = label.number + 1;
  }

 private:
  static constexpr size_t kLives = 256;
  std::array<std::array<std::pair<uint32_t, uint32_t>, kLives>, kSeats> next_{};
};

worker::Kind kind_for(Who who) {
  return (who.seat + who.life) % 2 == 0 ? worker::Kind::kAllocated : worker::Kind::kHeap;
}

class Member {
 public:
  Member(Board& board, Who self, const Options& options)
      : board_(board), self_(self), node_(options), log_(node_, kind_for(self), fi_rdmo_log_size(kLogBytes)) {
    check(fi_rdmo_log_init(log_->as<fi_rdmo_log>(), log_->size(), kWaitingRing));
    for (size_t i = 0; i < kReceives; ++i) post_receive(Bytes(kLongestMessage));
    for (size_t i = 0; i < kBallastReceives; ++i) receive_ballast();
  }

  [[noreturn]] void run() {
    for (size_t turn = 0;;) {
      const bool due = Clock::now() >= next_turn_;
      if (due) {
        // Turns that a round of flooding has delayed are made up, so that a stall is offered the usual load.
        next_turn_ = std::max(next_turn_ + kPace, Clock::now() - kMostArrears);
        ++turn;
        arm_watchdog("a member of the soak", kHang.count());
      }
      const size_t storm = board_.storm;
      for (size_t seat = 0; seat < kSeats; ++seat) {
        if (seat == self_.seat) continue;
        keep_grant({seat, board_.seats[seat].life});
        keep_route({seat, board_.seats[seat].life},
                   storm == seat || storm == self_.seat || (due && turn % kSeats == seat));
      }
      bool moved = false;
      for (; const auto entry = poll_cq(node_.tx_cq); moved = true) Route::complete(*entry);
      moved = take_messages() || moved;
      if (!take_records() && !moved) sleep();
      if (board_.seats[self_.seat].polls_seldom) std::this_thread::sleep_for(std::chrono::seconds(1));
    }
  }

 private:
  struct Granted {
    uint32_t life = 0;
    std::optional<worker::Memory> area;
  };

  struct Receive {
    Bytes buffer;
    std::optional<Label> label{};  // Once it has ended.
  };

  void keep_grant(Who initiator) {
    Granted& granted = granted_[initiator.seat];
    if (std::exchange(granted.life, initiator.life) == initiator.life) return;
    granted.area.reset();
    if (initiator.life == 0) return;
    const worker::Memory& area = granted.area.emplace(node_, kind_for(initiator), kAreaBytes);
    board_.publish(self_, initiator, {node_.address(), area->remote(), log_->remote()});
  }

  // A dead target gets work until its seat is empty.
  void keep_route(Who target, bool works) {
    std::optional<Route>& route = routes_[target.seat];
    if (!route) {
      if (const auto grant = board_.grant(target, self_)) route.emplace(node_, board_, self_, target, *grant);
    } else if (route->idle() && route->target.life != target.life) {
      fi_addr_t address = route->address;
      check(fi_av_remove(node_.av, &address, 1, 0));
      route.reset();
      malloc_trim(0);  // So that our size shows what is in use.
    }
    board_.seats[self_.seat].routes =
        std::ranges::count_if(routes_, [](const auto& each) { return each.has_value(); });
    if (!works || !route || route->target.life != target.life) return;
    self_.seat < kLasting&& board_.seats[target.seat].flooded ? route->flood() : route->work();
  }

  void receive_ballast() {
    check(fi_recv(node_.ep, ballast_.data(), ballast_.size(), nullptr, FI_ADDR_UNSPEC, &ballast_));
  }

  void post_receive(Bytes buffer) {
    Receive& receive = receives_.emplace_back(Receive{std::move(buffer)});
    check(fi_trecv(node_.ep, receive.buffer.data(), receive.buffer.size(), nullptr, FI_ADDR_UNSPEC, 0, ~0ULL,
                   &receive));
  }

  // A buffer is posted again at once, or a stopped sender's half message would keep out all others.
  void take_message(Receive& receive, const Completion& entry) {
    const Label label = Label::from(entry.tag);
    if (entry.err == 0) {
      check_data(label, receive.buffer.data(), entry.len, kLongestMessage);
    } else if (entry.err != FI_ECONNRESET || !board_.doomed(label.sender)) {
      fail("a receive from seat " + std::to_string(label.sender.seat) + " failed: " + entry.text);
    }
    receive.label = label;
    post_receive(std::move(receive.buffer));
  }

  bool take_messages() {
    bool moved = false;
    size_t ballast = 0;
    for (; const auto entry = poll_cq(node_.rx_cq); moved = true) {
      if (entry->op_context == &ballast_) {
        ++ballast;
      } else {
        take_message(*static_cast<Receive*>(entry->op_context), *entry);
      }
    }
    for (; ballast != 0; --ballast) receive_ballast();
    // In the order in which they were matched.
    for (; receives_.front().label; receives_.pop_front())
      messages_.advance(*receives_.front().label, false, "message");
    return moved;
  }

  bool take_records() {
    auto* log = log_->as<fi_rdmo_log>();
    bool moved = false;
    for (size_t len = 0; const auto* record = static_cast<const uint8_t*>(fi_rdmo_log_peek(log, &len));) {
      uint64_t word = 0;
      if (len < sizeof word) fail("a record has no label");
      std::memcpy(&word, record, sizeof word);
      records_.advance(Label::from(word), board_.lost_worker(self_), "record");
      check_data(Label::from(word), record + sizeof word, len - sizeof word, kLongestRecord);
      fi_rdmo_log_release(log, len);
      moved = true;
    }
    return moved;
  }

  void check_data(const Label& label, const uint8_t* data, size_t len, size_t longest) {
    const std::string from = "data from seat " + std::to_string(label.sender.seat);
    if (len != size_from(label.seed(self_), longest)) fail(from + " has a wrong length");
    if (const auto whole = has_pattern(data, len, label.seed(self_)); !whole)
      fail(from + " is wrong: " + whole.message());
    board_.checked_bytes += len;
  }

  void sleep() {
    std::array<fid*, 2> queues{&node_.tx_cq->fid, &node_.rx_cq->fid};
    std::array<pollfd, 2> watched{{{-1, POLLIN, 0}, {-1, POLLIN, 0}}};
    for (size_t i = 0; i < queues.size(); ++i) check(fi_control(queues[i], FI_GETWAIT, &watched[i].fd));
    if (fi_trywait(node_.fabric, queues.data(), queues.size()) != 0 || take_records()) return;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(next_turn_ - Clock::now()).count();
    poll(watched.data(), watched.size(), static_cast<int>(std::max<int64_t>(left, 0)));
  }

  Board& board_;
  const Who self_;
  Node node_;
  const worker::Memory log_;
  std::array<Granted, kSeats> granted_;
  std::array<std::optional<Route>, kSeats> routes_;
  std::deque<Receive> receives_;
  Bytes ballast_ = Bytes(kBallastBytes);
  Sequences messages_;
  Sequences records_;
  Clock::time_point next_turn_ = Clock::now();
};

}  // namespace

void run_member(Board& board, Who self, Options options) {
  options.wait = FI_WAIT_FD;
  arm_watchdog("a member of the soak", kHang.count());
  // It stays open after a failure, whose report would else come second to those of its peers.
  static std::optional<Member> member;
  member.emplace(board, self, options).run();
}

}  // namespace rdmo::test::soak
