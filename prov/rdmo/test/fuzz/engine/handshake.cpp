// Two engines, each on a network of its own, and a script between them that passes their frames on, alters,
// replays and invents them. An engine trusts only a proof that one with its key has made for that very
// connection, and no frame shows a secret.
#include <sodium/utils.h>

#include "test/fuzz/engine/outlet.hpp"

namespace rdmo::test::fuzz {
namespace {

enum class TapAction : uint8_t {
  kPassAll,
  kPass,
  kAlter,
  kReplay,
  kInvent,
  kHangUp,
  kDial,
  kPost,
  kRestart,
  kWait,
  kCount
};

enum class Keys : uint8_t { kNone, kSame, kDifferent, kOnlyFirst, kCount };

Address address_for(size_t index, bool named) {
  return named ? Address::named(Node::address_of(index).target) : Node::address_of(index);
}

// An engine, and the outlet that stands in for the other one on its network.
struct Side {
  Side(size_t index, bool named, bool rings, std::optional<uint8_t> key)
      : network({.rings = rings}),
        node(fake_opener({&network}), index),
        outlet(network, Node::address_of(1 - index)) {
    node.address = address_for(index, named);
    if (key) node.auth_key = AuthKey::of(bytes_of(*key));
    other = named ? node.book.insert(address_for(1 - index, true)) : 1 - index;
    open_node(node);
  }
  ~Side() { close_node(node); }

  FakeNetwork network;
  Node node;
  Outlet outlet;
  fi_addr_t other;
};

class TapRig {
 public:
  explicit TapRig(Step scene) : keys_(scene.action<Keys>()) {
    const bool named = scene.flag();
    const bool rings = scene.flag();
    for (const uint8_t i : {0, 1}) {
      const bool keyed = keys_ != Keys::kNone && (keys_ != Keys::kOnlyFirst || i == 0);
      sides_.emplace_back(i, named, rings,
                          keyed ? std::optional(choice(keys_ == Keys::kSame ? 0 : 1 + i)) : std::nullopt);
    }
  }

  void play(Step step) {
    act(step);
    rest();
  }

  // Whatever went before, the two connect afterwards if their keys let them.
  void finish() {
    for (Tap& tap : taps_) tap.wire->hang_up();
    for (int i = 0; i < 2; ++i) {
      pass_time(std::chrono::minutes(1));
      pass_all();
    }
    // This one may report that completed sends were lost with a connection.
    sides_[0].node.post(sides_[0].other, Call::flush());
    pass_all();
    const Ticket& flush = sides_[0].node.post(sides_[0].other, Call::flush());
    pass_all();
    pass_time(std::chrono::minutes(1));
    pass_all();
    expect(!flush.waits(), "a dial ends");
    expect(flush.succeeded() == (keys_ == Keys::kNone || keys_ == Keys::kSame),
           "the keys decide who connects");
  }

  // For seeds.
  [[nodiscard]] const std::deque<Blob>& frames_of(size_t tap) const { return taps_.at(tap).wire->frames; }

 private:
  struct Tap {
    size_t side;
    Wire* wire;
    Tap* onward = nullptr;
    Blob first_sent{};
    size_t searched = 0;  // Of its wire's frames.
    bool had_proof = false;
  };

  void act(Step& step) {
    const auto action = step.action<TapAction>();
    if (action == TapAction::kPassAll) return pass_all();
    if (action == TapAction::kWait) return pass_time(std::chrono::milliseconds(step.take<uint16_t>()));
    if (action >= TapAction::kDial) return act_on(step.below(2), action);
    if (taps_.empty()) return;
    Tap& tap = taps_[step.below(taps_.size())];
    if (action == TapAction::kHangUp) return tap.wire->hang_up();
    if (action == TapAction::kInvent) return send(tap, step.rest());
    if (action != TapAction::kReplay) return (void)pass(tap, action == TapAction::kAlter ? step : Step({}));
    const std::deque<Blob>& old = taps_[step.below(taps_.size())].wire->frames;
    if (!old.empty()) send(tap, old[step.below(old.size())]);
  }

  void act_on(size_t index, TapAction action) {
    Side& side = sides_[index];
    if (action == TapAction::kDial) {
      dial(index);
    } else if (action == TapAction::kPost) {
      side.node.post(side.other, Call::message(filler(8), 0));
    } else {
      close_node(side.node);
      open_node(side.node);
    }
  }

  Tap& dial(size_t side) {
    return taps_.emplace_back(Tap{side, &sides_[side].outlet.dial(sides_[side].node.address)});
  }

  // `change` is an offset, and the bytes to put there.
  bool pass(Tap& tap, Step change) {
    if (tap.onward == nullptr || tap.wire->handled == tap.wire->frames.size()) return false;
    Blob frame = tap.wire->frames[tap.wire->handled++];
    const size_t offset = change.below(frame.size());
    frame.resize(std::max(frame.size(), offset + change.rest().size()));
    copy_bytes(&frame[offset], change.rest().data(), change.rest().size());
    send(*tap.onward, frame);
    return true;
  }

  void pass_all() {
    come_to_rest([&] {
      rest();
      unsigned work = 0;
      for (Tap& tap : taps_) {
        while (pass(tap, Step({}))) ++work;
        if (tap.wire->open() || tap.onward == nullptr || !tap.onward->wire->open()) continue;
        tap.onward->wire->hang_up();
        ++work;
      }
      return work;
    });
  }

  void send(Tap& tap, Bytes frame) {
    if (tap.first_sent.empty()) tap.first_sent = blob_of(frame);
    if (is_genuine(frame, tap)) tap.had_proof = true;
    tap.wire->send(frame);
  }

  // Did an engine with this tap's key make that proof, in the opposite role, and in answer to this tap's
  // engine?
  [[nodiscard]] bool is_genuine(Bytes proof, const Tap& to) const {
    // libFuzzer learns from memcmp, and would so forge proofs: the keys are the same for every input.
    const auto alike = [](Bytes a, Bytes b) {
      return a.size() == b.size() && sodium_memcmp(a.data(), b.data(), a.size()) == 0;
    };
    return std::ranges::any_of(taps_, [&](const Tap& from) {
      return (from.side == to.side || keys_ == Keys::kSame || keys_ == Keys::kNone) &&
             from.wire->dialled != to.wire->dialled && from.wire->frames.size() > 1 &&
             !to.wire->frames.empty() && alike(from.wire->frames[1], proof) &&
             alike(from.first_sent, to.wire->frames[0]);
    });
  }

  [[nodiscard]] bool shows_a_secret(Bytes frame) const {
    return std::ranges::any_of(sides_, [&](const Side& side) {
      const Address& address = side.node.address;
      return !address.is_named() && !std::ranges::search(frame, bytes_of(address.secret)).empty();
    });
  }

  void rest() {
    come_to_rest([&] {
      unsigned work = 0;
      for (Side& side : sides_) work += side.outlet.progress() + side.node.progress();
      return work + tap_callers(0) + tap_callers(1);
    });
    for (Tap& tap : taps_) {
      const std::deque<Blob>& frames = tap.wire->frames;
      // The handshake has two frames each way.
      expect(tap.had_proof || frames.size() <= 2, "only a holder of the secret and the key is trusted");
      for (; tap.searched < frames.size(); ++tap.searched)
        expect(!shows_a_secret(frames[tap.searched]), "no secret crosses in clear");
    }
  }

  // Each dial of an engine's goes on to the other.
  unsigned tap_callers(size_t side) {
    unsigned work = 0;
    for (std::deque<Wire>& wires = sides_[side].outlet.wires; seen_[side] < wires.size(); ++seen_[side]) {
      if (wires[seen_[side]].dialled) continue;
      Tap& caller = taps_.emplace_back(Tap{side, &wires[seen_[side]]});
      caller.onward = &dial(1 - side);
      caller.onward->onward = &caller;
      ++work;
    }
    return work;
  }

  const Keys keys_;
  std::deque<Side> sides_;
  std::deque<Tap> taps_;
  std::array<size_t, 2> seen_{};
};

}  // namespace

void run_handshake(Step scene, Steps steps) {
  TapRig rig(scene);
  for (const Step& step : steps) rig.play(step);
  rig.finish();
}

Seeds handshake_seeds() {
  Seeds seeds;
  for (size_t keys = 0; keys < static_cast<size_t>(Keys::kCount); ++keys) {
    for (const auto& [named, rings] : {std::pair{false, false}, {false, true}, {true, false}}) {
      const Script scene(choice(keys), named, rings);
      // Both dial at once, and frames pass one at a time.
      Script& stepwise = seeds.emplace_back(scene).then(TapAction::kPost, false).then(TapAction::kPost, true);
      for (size_t i = 0; i < 16; ++i) stepwise.then(TapAction::kPass, choice(i % 4));
      stepwise.then(TapAction::kRestart, false).then(TapAction::kPost, false).then(TapAction::kPassAll);

      // A stranger says what a real dialler said, and then what a real acceptor did.
      TapRig honest{Step(scene.bytes)};
      honest.finish();
      for (const size_t tap : {0, 1}) {
        Script& stranger =
            seeds.emplace_back(scene).then(tap == 0 ? TapAction::kDial : TapAction::kPost, tap == 0);
        for (const Blob& frame : honest.frames_of(tap)) stranger.then(TapAction::kInvent, choice(0), frame);
      }
    }
  }
  return seeds;
}

}  // namespace rdmo::test::fuzz
