// SPDX-License-Identifier: BSD-2-Clause
// The model test's part for shared receive contexts: two plain lists say what each call has to give.
//
// Messages from one sender to one endpoint match alike whenever they arrive, so they race with the receives.
// The test waits for them only before it turns to another pair, and before a call whose result depends on
// time.
#include <list>
#include <numeric>

#include "harness/seeds.hpp"
#include "messaging/sharing.hpp"
#include "model/dice.hpp"

namespace rdmo::test::messaging {
namespace {

class SharingModel {
 public:
  explicit SharingModel(uint64_t seed)
      : dice_(seed), group_({.threading = dice_.pick({FI_THREAD_SAFE, FI_THREAD_DOMAIN})}) {
    check(
        fi_setopt(&group_.srx->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &kLeastRoom, sizeof kLeastRoom));
    std::iota(open_.begin(), open_.end(), 0);
    sources_[0] = group_.know(0);
  }

  void step() {
    const uint64_t roll = dice_.below(100);
    if (roll < 40) return send(dice_.one_in(2), dice_.below(kTags), draw_size());
    if (roll < 70) return post_receive();
    settle();
    if (roll < 80) return peek();
    if (roll < 85) return take_claimed();
    if (roll < 89) return cancel();
    if (roll < 90) return replace_endpoint();
    if (roll < 91 && sources_[1] == FI_ADDR_NOTAVAIL) sources_[1] = group_.know(1);
    sender_ = dice_.below(sources_.size());
    place_ = dice_.below(open_.size());
  }

  // Ends every receive and every send.
  void finish() {
    settle();
    while (!posted_.empty()) cancel();
    while (!claimed_.empty()) take_claimed();
    while (!unexpected_.empty()) {
      const Message& oldest = *unexpected_.front();
      start(make_receive(oldest.tagged, {.tag = oldest.tag}, oldest.out.size()));
    }
    settle();
    for (size_t sender = 0; sender != sources_.size(); ++sender) judge_sends(sender);
    EXPECT_FALSE(poll_cq(group_.cq.get()));
    for (const Receive& each : receives_) EXPECT_TRUE(each.used != 0 || each.in.untouched());
  }

 private:
  static constexpr uint64_t kTags = 4;
  static constexpr size_t kLeastRoom = 100;

  struct Message {
    Buffer out;
    uint64_t number;  // Its CQ data, and the seed of its bytes.
    bool tagged;
    uint64_t tag;
    size_t sender;
    fi_addr_t endpoint;
  };

  struct Receive {
    Buffer in;
    bool tagged;
    How how;
    size_t used = 0;
    size_t unreported = 0;  // Its entries that are due.
    bool is_used_up = false;

    [[nodiscard]] bool is_multi() const { return (how.flags & FI_MULTI_RECV) != 0; }
  };

  // An entry that is due. Its message, if any, has left `bytes` at `offset`.
  struct Due {
    Receive* receive;
    const Message* message;
    int error = 0;
    size_t offset = 0;
    size_t bytes = 0;
  };

  size_t draw_size() { return dice_.one_in(16) ? kRendezvousBytes : dice_.size(0, 64 * kKiB); }

  How draw_pattern() {
    // A sender that has not been inserted is FI_ADDR_NOTAVAIL, which is also FI_ADDR_UNSPEC.
    return {.tag = dice_.below(kTags),
            .ignore = dice_.one_in(2) ? 0 : dice_.below(kTags),
            .source = dice_.one_in(2) ? FI_ADDR_UNSPEC : sources_[dice_.below(sources_.size())]};
  }

  [[nodiscard]] bool accepts(const Receive& receive, const Message& message) const {
    const How& how = receive.how;
    return receive.tagged == message.tagged &&
           (!receive.tagged || ((how.tag ^ message.tag) & ~how.ignore) == 0) &&
           (how.source == FI_ADDR_UNSPEC || how.source == sources_[message.sender]);
  }

  auto first_for(const Receive& receive) {
    return std::ranges::find_if(unexpected_, [&](const Message* each) { return accepts(receive, *each); });
  }

  void expect(const Due& due) {
    due_.push_back(due);
    ++due.receive->unreported;
  }

  void fill(Receive& receive, const Message& message) {
    const size_t bytes = std::min(message.out.size(), receive.in.size() - receive.used);
    expect({&receive, &message, bytes < message.out.size() ? FI_ETRUNC : 0, receive.used, bytes});
    receive.used += bytes;
    receive.is_used_up = !receive.is_multi() || receive.in.size() - receive.used < kLeastRoom;
    if (receive.is_used_up) posted_.remove(&receive);
  }

  // ---- The calls

  void send(bool tagged, uint64_t tag, size_t bytes) {
    const uint64_t number = messages_.size();
    Message& message = messages_.emplace_back(
        Message{Buffer(bytes, number), number, tagged, tagged ? tag : 0, sender_, open_[place_]});
    (tagged ? post_tsend : post_send)(*group_.senders[sender_], message.endpoint, message.out,
                                      {.tag = tag, .flags = FI_REMOTE_CQ_DATA, .data = number},
                                      Where::current());
    const auto taker = std::ranges::find_if(posted_, [&](Receive* each) { return accepts(*each, message); });
    taker != posted_.end() ? fill(**taker, message) : unexpected_.push_back(&message);
    for (uint64_t rounds = dice_.below(3); rounds != 0; --rounds) {
      progress();
      group_.drive();
    }
  }

  Receive& make_receive(bool tagged, const How& how, size_t bytes) {
    return receives_.emplace_back(Receive{Buffer(bytes), tagged, how});
  }

  void call(Receive& receive) {
    check((receive.tagged ? try_trecv : try_recv)(group_.srx.get(), receive.in, receive.how));
  }

  void start(Receive& receive) {
    call(receive);
    posted_.push_back(&receive);
    for (auto next = first_for(receive); next != unexpected_.end() && !receive.is_used_up;
         next = first_for(receive)) {
      fill(receive, **next);
      unexpected_.erase(next);
    }
  }

  void post_receive() {
    const bool tagged = dice_.one_in(2);
    How how = draw_pattern();
    if (!tagged && dice_.one_in(6)) how.flags = FI_MULTI_RECV;
    start(make_receive(tagged, how, kLeastRoom + (dice_.one_in(2) ? kRendezvousBytes : draw_size())));
  }

  void peek() {
    How how = draw_pattern();
    how.flags = FI_PEEK | dice_.pick<uint64_t>({0, FI_CLAIM, FI_DISCARD});
    Receive& receive = make_receive(true, how, draw_size());
    call(receive);
    const auto found = first_for(receive);
    if (found == unexpected_.end()) return expect({&receive, nullptr, FI_ENOMSG});
    expect({&receive, *found});
    if ((how.flags & FI_CLAIM) != 0) claimed_.emplace_back(&receive, *found);
    if (how.flags != FI_PEEK) unexpected_.erase(found);
    judge_entries();
  }

  void take_claimed() {
    if (claimed_.empty()) return;
    const auto [receive, message] = claimed_.front();
    claimed_.pop_front();
    const bool discards = dice_.one_in(3);
    receive->how.flags = FI_CLAIM | (discards ? FI_DISCARD : 0);
    call(*receive);
    discards ? expect({receive, message}) : fill(*receive, *message);
  }

  void cancel() {
    if (posted_.empty()) return;
    Receive* receive = *std::next(posted_.begin(), static_cast<ptrdiff_t>(dice_.below(posted_.size())));
    const bool by_context = dice_.one_in(2);
    check(fi_cancel(&(by_context ? group_.srx : group_.endpoints[open_[place_]])->fid, &receive->in));
    posted_.remove(receive);
    receive->is_used_up = true;
    expect({receive, nullptr, FI_ECANCELED});
  }

  // The messages that no receive has taken go with their endpoint.
  void replace_endpoint() {
    const fi_addr_t closed = std::exchange(open_[place_], group_.endpoints.size());
    group_.endpoints[closed].reset();
    group_.add_endpoint();
    unexpected_.remove_if([&](const Message* each) { return each->endpoint == closed; });
    claimed_.remove_if([&](const auto& claim) { return claim.second->endpoint == closed; });
  }

  // ---- The results

  // A last message shows that those before it have arrived.
  void settle() {
    start(make_receive(true, {.tag = SharingGroup::kMarker}, 0));
    send(true, SharingGroup::kMarker, 0);
    judge_entries();
  }

  void judge_entries() {
    while (!due_.empty()) {
      const Completion entry = group_.next();
      const auto due = std::ranges::find_if(due_, [&](const Due& each) {
        return entry.op_context == &each.receive->in &&
               (each.message == nullptr || entry.data == each.message->number);
      });
      if (due == due_.end()) fail("an entry that is not due, with data " + std::to_string(entry.data));
      judge(entry, *due);
      due_.erase(due);
    }
  }

  void judge(const Completion& entry, const Due& due) const {
    Receive& receive = *due.receive;
    const bool releases = --receive.unreported == 0 && receive.is_multi() && receive.is_used_up;
    EXPECT_EQ(entry.err, due.error) << entry.text;
    EXPECT_EQ((entry.flags & FI_MULTI_RECV) != 0, releases);
    if (due.message == nullptr) return;
    const Message& message = *due.message;
    SCOPED_TRACE("message " + std::to_string(message.number));
    EXPECT_EQ(entry.flags & ~FI_MULTI_RECV,
              FI_RECV | FI_REMOTE_CQ_DATA | (message.tagged ? FI_TAGGED : FI_MSG));
    EXPECT_EQ(entry.tag, message.tag);
    EXPECT_EQ(entry.len, due.error == FI_ETRUNC ? due.bytes : message.out.size());
    EXPECT_EQ(entry.len + entry.olen, message.out.size());
    EXPECT_TRUE(due.error != 0 || entry.source == sources_[message.sender]);
    if (!receive.is_multi()) {
      EXPECT_TRUE(receive.in.holds(due.bytes, message.number));
      return;
    }
    EXPECT_EQ(entry.buf, receive.in.data() + due.offset);
    EXPECT_TRUE(has_pattern(receive.in.data() + due.offset, due.bytes, message.number));
  }

  // Each send ends once, and fails only if its endpoint has closed.
  void judge_sends(size_t sender) {
    std::map<const void*, fi_addr_t> outstanding;
    for (const Message& each : messages_) {
      if (each.sender == sender) outstanding.emplace(&each.out, each.endpoint);
    }
    wait_until([&] {
      group_.drive();
      while (const std::optional<Completion> entry = poll_cq(group_.senders[sender]->tx_cq)) {
        const auto sent = outstanding.extract(entry->op_context);
        if (!sent) fail("a send has ended twice");
        EXPECT_TRUE(entry->err == 0 || !group_.endpoints[sent.mapped()]) << entry->text;
      }
      return outstanding.empty();
    });
  }

  model::Dice dice_;
  std::deque<Message> messages_;
  std::deque<Receive> receives_;
  SharingGroup group_;
  std::array<fi_addr_t, SharingGroup::kEndpoints> open_{};
  std::array<fi_addr_t, 2> sources_{FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL};
  // Messages now go from this sender to the endpoint at this place of `open_`.
  size_t sender_ = 0;
  size_t place_ = 0;

  std::list<Receive*> posted_;
  std::list<const Message*> unexpected_;
  std::list<std::pair<Receive*, const Message*>> claimed_;
  std::list<Due> due_;
};

TEST(Model, SharedReceives) {
  constexpr size_t kSteps = 400;
  const uint64_t first = number_in("RDMO_TEST_SEED").value_or(1500);
  for (uint64_t i = 0; i != number_in("RDMO_TEST_SEEDS").value_or(1) && !HasFailure(); ++i) {
    SCOPED_TRACE(begin_seed(first + i));
    SharingModel model(first + i);
    for (size_t step = 0; step != kSteps && !HasFailure(); ++step) model.step();
    if (!HasFailure()) model.finish();
  }
}

}  // namespace
}  // namespace rdmo::test::messaging
