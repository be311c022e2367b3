// The matcher against a model that searches plain lists from the front.
#include <list>

#include "node.hpp"
#include "seeds.hpp"

namespace rdmo::test {
namespace {

// Few enough tags to match often, or enough for deep queues; and more shapes than either queue has indexes.
class Tags {
 public:
  explicit Tags(Dice& dice)
      : dice_(dice),
        values_(dice.one_of<size_t>({4, 64, 1024})),
        wild_percent_(dice.one_of({0U, 10U, 60U})) {}

  uint64_t tag() { return dice_.below(values_) * 0x0001000000000001ULL; }
  uint64_t ignore() {
    if (!dice_.chance(wild_percent_)) return 0;
    return dice_.chance(10) ? ~0ULL : dice_.below(16) * 0x0001000000000001ULL;
  }

 private:
  Dice& dice_;
  size_t values_;
  unsigned wild_percent_;
};

bool tags_match(uint64_t wanted, uint64_t ignore, uint64_t tag) {
  return (wanted | ignore) == (tag | ignore);
}

// Queues grow and drain by turns.
unsigned growth_percent(int step) { return step / 400 % 2 == 0 ? 75 : 15; }

template <class T>
T& any_of(Dice& dice, std::list<T>& list) {
  return *std::next(list.begin(), static_cast<ptrdiff_t>(dice.below(list.size())));
}

struct Senders {
  Peer* any(Dice& dice) { return table.with_address(Node::address_of(dice.below(kept.size()))).get(); }

  AddressBook book;
  EndpointStatus status;
  PeerTable table{book, status, [](PeerTable& owner, const Address& address) {
                    return std::make_unique<Peer>(owner, address);
                  }};
  std::array<PeerRef, 3> kept{table.with_address(Node::address_of(0)),
                              table.with_address(Node::address_of(1)),
                              table.with_address(Node::address_of(2))};
};

TEST(Matcher, ThePostedQueueGivesTheOldestReceiveThatAccepts) {
  for_each_seed(12, [](Dice& dice) {
    Tags tags(dice);
    Senders senders;
    PostedQueue queue;
    std::list<Receive> model;
    const auto take = [&](Receive& receive) {
      queue.remove(receive);
      model.remove_if([&](const Receive& each) { return &each == &receive; });
    };
    for (int step = 0; step < 1600; ++step) {
      Peer* sender = senders.any(dice);
      if (dice.chance(growth_percent(step))) {
        Receive& receive = model.emplace_back();
        receive.tag = tags.tag();
        receive.ignore = tags.ignore();
        receive.source = PeerRef(dice.chance(50) ? sender : nullptr);
        receive.context = pointer_at(dice.chance(50) ? 0 : step);
        queue.push(receive);
      } else if (!model.empty() && dice.chance(10)) {
        take(any_of(dice, model));
      } else if (!model.empty() && dice.chance(5)) {
        const void* context = any_of(dice, model).context;
        Receive& oldest = *std::ranges::find(model, context, &Receive::context);
        ASSERT_EQ(queue.find_context(context), &oldest) << "step " << step;
        take(oldest);
        queue.trim();
      } else {
        const uint64_t tag = !model.empty() && dice.chance(70) ? any_of(dice, model).tag : tags.tag();
        const auto oldest = std::ranges::find_if(model, [&](const Receive& each) {
          return tags_match(each.tag, each.ignore, tag) && (!each.source || each.source.get() == sender);
        });
        ASSERT_EQ(queue.find(tag, sender), oldest != model.end() ? &*oldest : nullptr) << "step " << step;
        if (oldest != model.end() && dice.chance(90)) take(*oldest);
      }
    }
    for (; !model.empty(); take(model.front()))
      ASSERT_EQ(queue.find_context(model.front().context), &model.front());
    EXPECT_EQ(queue.find_context(nullptr), nullptr);
  });
}

TEST(Matcher, TheUnexpectedQueueGivesTheOldestMessageThatMatches) {
  for_each_seed(12, [](Dice& dice) {
    Tags tags(dice);
    Senders senders;
    UnexpectedQueue queue;
    std::list<Unexpected> model;
    for (int step = 0; step < 1600; ++step) {
      Peer* sender = senders.any(dice);
      if (dice.chance(growth_percent(step))) {
        Unexpected& message = model.emplace_back();
        message.envelope.header.tag = tags.tag();
        message.sender = PeerRef(sender);
        queue.push(message);
        continue;
      }
      const uint64_t tag =
          !model.empty() && dice.chance(70) ? any_of(dice, model).envelope.header.tag : tags.tag();
      const Pattern wanted{tag, tags.ignore(), dice.chance(50) ? sender : nullptr};
      const auto oldest = std::ranges::find_if(model, [&](const Unexpected& each) {
        return tags_match(wanted.tag, wanted.ignore, each.envelope.header.tag) &&
               (wanted.source == nullptr || wanted.source == each.sender.get());
      });
      ASSERT_EQ(queue.find(wanted), oldest != model.end() ? &*oldest : nullptr) << "step " << step;
      if (oldest == model.end() || dice.chance(10)) continue;
      queue.remove(*oldest);
      model.erase(oldest);
    }
  });
}

// Three senders and a receiver. Each step runs to its end, so the model knows the order of arrival.
class MatchingRun {
 public:
  explicit MatchingRun(Dice& dice) : dice_(dice), tags_(dice) {
    for (int i = 0; i < 3; ++i) world_.add();
  }

  void step(int number) {
    // By turns messages pile up, and receives.
    if (dice_.chance(number / 150 % 2 == 0 ? 75 : 20)) {
      send();
    } else {
      using Step = void (MatchingRun::*)();
      (this->*dice_.one_of<Step>({&MatchingRun::receive, &MatchingRun::receive, &MatchingRun::receive,
                                  &MatchingRun::receive, &MatchingRun::receive, &MatchingRun::peek,
                                  &MatchingRun::take_claimed, &MatchingRun::cancel}))();
    }
    world_.settle();
  }

  void judge() const {
    for (const Slot& slot : slots_) {
      ASSERT_EQ(slot.ticket->events.size(), slot.entries.size());
      for (size_t i = 0; i < slot.entries.size(); ++i) judge(slot, slot.entries[i], slot.ticket->events[i]);
    }
  }

 private:
  struct Message {
    uint64_t serial;  // Its CQ data, and the salt of its content.
    fi_addr_t source;
    uint64_t tag;
    bool tagged;
    size_t bytes;
  };

  struct Entry {
    Reason reason = Reason::kNone;
    std::optional<Message> message{};
    size_t length = 0;
    std::optional<size_t> offset{};  // Of its data, if it has any.
    bool releases = false;
  };

  // A receive or a peek, and the entries that it is owed.
  struct Slot {
    Wanted wanted;
    Blob buffer{};
    size_t minimum = 0;  // Not 0 for a multi-receive buffer.
    size_t used = 0;
    Ticket* ticket = nullptr;
    std::vector<Entry> entries{};
  };

  static bool accepts(const Wanted& wanted, const Message& message) {
    return wanted.tagged == message.tagged && tags_match(wanted.tag, wanted.ignore, message.tag) &&
           (wanted.source == FI_ADDR_UNSPEC || wanted.source == message.source);
  }

  // True if the slot takes no more.
  static bool fill(Slot& slot, const Message& message) {
    const size_t length = std::min(message.bytes, slot.buffer.size() - slot.used);
    const size_t offset = std::exchange(slot.used, slot.used + length);
    const bool releases = slot.minimum != 0 && slot.buffer.size() - slot.used < slot.minimum;
    slot.entries.push_back(
        {length < message.bytes ? Reason::kTruncated : Reason::kNone, message, length, offset, releases});
    return slot.minimum == 0 || releases;
  }

  std::list<Message>::iterator oldest_for(const Wanted& wanted) {
    return std::ranges::find_if(unexpected_, [&](const Message& each) { return accepts(wanted, each); });
  }

  Slot& make_slot(bool tagged) {
    const fi_addr_t source = dice_.chance(50) ? dice_.between(1, 3) : FI_ADDR_UNSPEC;
    Wanted wanted{.source = source, .tagged = tagged};
    if (tagged) wanted = {tags_.tag(), tags_.ignore(), source, true};
    if (tagged && !unexpected_.empty() && dice_.chance(50)) wanted.tag = any_of(dice_, unexpected_).tag;
    return slots_.emplace_back(Slot{wanted});
  }

  void send() {
    Message message{++serials_, dice_.between(1, 3), 0, dice_.chance(70), dice_.below(100)};
    if (message.tagged)
      message.tag = !posted_.empty() && dice_.chance(50) ? any_of(dice_, posted_)->wanted.tag : tags_.tag();
    // A large one is fetched later, so it would not end in the order of this model's multi-receive entries.
    if (message.tagged && dice_.chance(5)) message.bytes = dice_.one_of({kEagerBytes + 1, kSarBytes + 1});
    Call call = Call::message(noise(message.bytes, message.serial), message.tag,
                              message.tagged ? kTagged | kHasData : kHasData);
    call.post.cq_data = message.serial;
    world_.nodes[message.source].post(receiver_.index, call);
    const auto taker =
        std::ranges::find_if(posted_, [&](const Slot* each) { return accepts(each->wanted, message); });
    if (taker == posted_.end()) {
      unexpected_.push_back(message);
    } else if (fill(**taker, message)) {
      posted_.erase(taker);
    }
  }

  void receive() {
    Slot& slot = make_slot(dice_.chance(80));
    if (!slot.wanted.tagged && dice_.chance(40)) slot.minimum = dice_.between(1, 120);
    slot.buffer.resize(slot.minimum != 0 ? dice_.between(120, 400) : dice_.below(200));
    slot.ticket = slot.minimum != 0 ? &receiver_.receive_many(slot.buffer, slot.minimum, slot.wanted.source)
                                    : &receiver_.receive(slot.buffer, slot.wanted);
    for (auto found = oldest_for(slot.wanted); found != unexpected_.end(); found = oldest_for(slot.wanted)) {
      const bool full = fill(slot, *found);
      unexpected_.erase(found);
      if (full) return;
    }
    posted_.push_back(&slot);
  }

  void peek() {
    Slot& slot = make_slot(true);
    const auto mode = dice_.one_of({Inbox::Peek::kLook, Inbox::Peek::kClaim, Inbox::Peek::kDiscard});
    slot.ticket = &receiver_.peek(slot.wanted, mode);
    const auto found = oldest_for(slot.wanted);
    if (found == unexpected_.end()) return slot.entries.push_back({Reason::kNoMessage});
    slot.entries.push_back({Reason::kNone, *found, found->bytes});
    if (mode == Inbox::Peek::kClaim) claimed_.emplace_back(&slot, *found);
    if (mode != Inbox::Peek::kLook) unexpected_.erase(found);
  }

  void take_claimed() {
    if (claimed_.empty()) return;
    if (dice_.chance(50)) claimed_.reverse();
    const auto [slot, message] = claimed_.front();
    claimed_.pop_front();
    const bool discard = dice_.chance(30);
    slot->buffer.resize(dice_.below(200));
    EXPECT_TRUE(receiver_.receive_claimed(*slot->ticket, slot->buffer, discard));
    EXPECT_FALSE(receiver_.receive_claimed(*slot->ticket, slot->buffer, discard));
    if (discard) return slot->entries.push_back({Reason::kNone, message, message.bytes});
    fill(*slot, message);
  }

  void cancel() {
    if (slots_.empty()) return;
    Slot& slot =
        !posted_.empty() && dice_.chance(70) ? *any_of(dice_, posted_) : slots_[dice_.below(slots_.size())];
    const bool posted = posted_.remove(&slot) != 0;
    EXPECT_EQ(receiver_.cancel(*slot.ticket), posted);
    if (posted) slot.entries.push_back({.reason = Reason::kCancelled, .releases = slot.minimum != 0});
  }

  static void judge(const Slot& slot, const Entry& owed, const Event& event) {
    ASSERT_EQ(event.failure.fault.reason, owed.reason);
    EXPECT_EQ((event.entry.flags & FI_MULTI_RECV) != 0, owed.releases);
    if (!owed.message) return;
    const Message& message = *owed.message;
    ASSERT_EQ(event.entry.data, message.serial);
    EXPECT_TRUE(event.source == message.source && event.entry.tag == message.tag);
    EXPECT_TRUE(event.entry.len == owed.length && event.failure.overflow == message.bytes - owed.length);
    if (!owed.offset) return;
    const Bytes data = Bytes(slot.buffer).subspan(*owed.offset, owed.length);
    EXPECT_TRUE(equal(data, noise(owed.length, message.serial)));
    EXPECT_TRUE(slot.minimum == 0 || event.entry.buf == data.data());
  }

  Dice& dice_;
  Tags tags_;
  uint64_t serials_ = 0;
  std::deque<Slot> slots_;
  std::list<Slot*> posted_;
  std::list<Message> unexpected_;
  std::list<std::pair<Slot*, Message>> claimed_;
  World world_;
  Node& receiver_ = world_.add();
};

TEST(Matcher, AnEndpointMatchesPeeksClaimsAndCancelsAsTheModelDoes) {
  for_each_seed(10, [](Dice& dice) {
    MatchingRun run(dice);
    for (int step = 0; step < 600; ++step) run.step(step);
    run.judge();
  });
}

}  // namespace
}  // namespace rdmo::test
