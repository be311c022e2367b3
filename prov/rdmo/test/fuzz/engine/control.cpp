// The connection between a target and its worker, from either end. At the worker's, an initiator sends
// anything too.
#include "attach/worker_session.hpp"
#include "test/fuzz/engine/outlet.hpp"
#include "test/fuzz/engine/samples.hpp"
#include "worker/target_session.hpp"

namespace rdmo::test::fuzz {
namespace {

using control::Type;

Handshake::Credentials credentials() {
  return {.protocol = Protocol::kControl, .auth_key = AuthKey::of(filler(32))};
}

// One end's links, as the worker's server and the target's attachment drive them.
class ControlEnd : public ChannelSink {
 protected:
  ControlEnd(size_t traits, size_t queue_bytes) : network_(link_for(traits, queue_bytes)) {
    links_.open(fake_opener({&network_}), self_);
  }
  ~ControlEnd() = default;

  unsigned progress() {
    const unsigned work = outlet_.progress() + links_.progress() + Outbox::pump_all(pending_);
    links_.flush();
    return work;
  }

  Estate estate_;
  FakeNetwork network_;
  const Settings settings_;
  PendingWork pending_;
  LinkSet links_{settings_, *this};
  Address self_ = Node::address_of(0);
  Outlet outlet_{network_, Node::address_of(1)};
  bool proved_ = false;
};

enum class WorkerAction : uint8_t {
  kProve,
  kCommand,
  kRequest,
  kServeRelays,
  kConsume,
  kToggleReading,
  kDrain,
  kWait,
  kCount
};

// The target's regions seem to lie 1 MiB apart.
constexpr uint64_t far_address(size_t key) { return (key + 1) * kMiB; }

// Nobody is admitted without a proof, the worker asks only for memory that it was lent, and it keeps nothing
// of a target that has gone.
class WorkerRig final : ControlEnd {
 public:
  explicit WorkerRig(Step scene) : ControlEnd(scene.below(kTraits), kMiB) {
    options_.secret = credentials().auth_key;
    options_.listen_address.local = scene.flag();
    options_.max_endpoints = 3;
    options_.max_regions = kKeys + 2;
    options_.settings.staging_limit_bytes = scene.flag() ? 1 : kMiB;
    context_.opener = [this](const LinkContext& context, Address& self) {
      self.target = Node::address_of(2 + proxies_++).target;
      return fake_opener({&network_})(context, self);
    };
    rest();
  }

  void play(Step step) {
    act(step);
    rest();
    expect(proved_ || session_->tenant() == nullptr, "only a target with the secret is admitted");
  }

  void finish() {
    target_.hang_up();
    rest();
    pass_time(std::chrono::minutes(1));
    rest();
    expect(session_->gone(), "a target that has gone leaves nothing behind");
  }

 private:
  void on_accepted(std::unique_ptr<Channel> channel) override {
    session_.emplace(context_, links_, pending_, std::move(channel));
  }

  void rest() {
    come_to_rest([&] {
      unsigned work = progress();
      work += waiter_.progress();
      if (session_->tenant() != nullptr) work += session_->tenant()->pump();
      return work + session_->serve(true);
    });
  }

  void act(Step& step) {
    switch (step.action<WorkerAction>()) {
      case WorkerAction::kProve:
        return prove();
      case WorkerAction::kCommand:
        return command(step.padded());
      case WorkerAction::kRequest:
        if (initiator_ == nullptr || !initiator_->open()) {
          initiator_ = &outlet_.greet(Node::address_of(2));
          rest();
        }
        return initiator_->send(step.padded());
      case WorkerAction::kServeRelays:
        for (size_t count = step.below(32); count != 0 && target_.handled < target_.frames.size(); --count)
          serve(target_.frames[target_.handled++]);
        return;
      case WorkerAction::kConsume:
        return estate_.consume(step.below(kKeys));
      case WorkerAction::kToggleReading:
        outlet_.reads = !outlet_.reads;
        return;
      case WorkerAction::kDrain:
        context_.draining = true;
        if (session_->tenant() != nullptr) session_->tenant()->drain();
        return;
      default:
        return pass_time(std::chrono::milliseconds(step.take<uint16_t>()));
    }
  }

  void prove() {
    proved_ = true;
    target_.shake_hands(credentials());
  }

  void command(Bytes frame) {
    if (control::Register lent; parse_whole(frame, lent) && lent.type == Type::kRegister)
      lent_.push_back(lent);
    if (control::OpenEndpoint opened; parse_whole(frame, opened) && opened.type == Type::kOpenEndpoint) {
      lent_.push_back({.rights = kMayWrite,
                       .region = opened.endpoint,
                       .address = opened.board_address,
                       .length = sizeof(control::NoticeBoard)});
    }
    target_.send(frame);
  }

  void serve(Bytes frame) {
    control::Relay relay{};
    if (!take(frame, relay) || (relay.type != Type::kLoad && relay.type != Type::kStore)) return;
    const bool stores = relay.type == Type::kStore;
    const auto allows = [&](const control::Register& lent) {
      return lent.region == relay.region && within(relay.address - lent.address, relay.length, lent.length) &&
             (!stores || (lent.rights & kMayWrite) != 0);
    };
    expect(std::ranges::any_of(lent_, allows), "the worker keeps to what it was lent");
    // A notice board, whose content is of no interest.
    if (stores && relay.address < far_address(0))
      return target_.send(bytes_of(control::Relay{.type = Type::kRelayed, .length = relay.length}));
    const size_t key = relay.address / kMiB - 1;
    const size_t offset = relay.address % kMiB;
    const bool there = key < kKeys && within(offset, relay.length, estate_.regions[key].length) &&
                       (!stores || key != kReadOnlyKey);
    const MutableBytes memory =
        there ? estate_.memory(key).bytes().subspan(offset, relay.length) : MutableBytes();
    if (stores) copy_bytes(memory.data(), frame.data(), memory.size());
    target_.send(
        frame_of(control::Relay{.type = Type::kRelayed, .length = static_cast<uint32_t>(memory.size())},
                 stores ? Bytes() : Bytes(memory)));
    rest();
  }

  worker::Options options_;
  Waiter waiter_{Threading::kSerial, false};
  worker::WorkerContext context_{options_, waiter_, {}, {}};
  size_t proxies_ = 0;
  std::optional<worker::TargetSession> session_;
  Wire& target_ = outlet_.dial(self_);
  Wire* initiator_ = nullptr;
  std::vector<control::Register> lent_;
};

enum class TargetAction : uint8_t { kProve, kFrame, kRelay, kToggleReading, kCount };

// A worker touches nothing before its proof, and afterwards only what it was lent.
class TargetRig final : ControlEnd {
 public:
  explicit TargetRig(Step scene) : TargetRig(scene.below(3)) {}
  // A long queue, a short one, or the rings.
  explicit TargetRig(size_t link) : ControlEnd(link == 2 ? kOnRings : 0, link == 1 ? 2000 : kMiB) {
    for (const Region& region : estate_.regions)
      session_.lent[region.key] = {{region.base, region.length}, (region.rights & kMayWrite) != 0};
    session_.answers[1];
    come_to_rest([&] { return progress(); });
  }

  void play(Step step) {
    Wire& worker = outlet_.wires.front();
    const auto action = step.action<TargetAction>();
    if (action == TargetAction::kProve) {
      proved_ = true;
      worker.shake_hands(credentials());
    } else if (action == TargetAction::kToggleReading) {
      outlet_.reads = !outlet_.reads;
    } else {
      Blob frame = step.padded();
      // A script cannot know where the regions are.
      if (action == TargetAction::kRelay && frame.size() >= sizeof(control::Relay)) {
        auto relay = load<control::Relay>(frame.data());
        relay.address += address_of(estate_.regions[relay.region % kKeys].base);
        store(frame.data(), relay);
      }
      worker.send(frame);
    }
    come_to_rest([&] { return progress(); });
  }

  void finish() {
    expect(
        proved_ || (outlet_.wires.front().frames.size() <= 2 && !session_.answers[0] && estate_.untouched()),
        "a worker without the secret gets nothing but a Hello and a Proof");
  }

 private:
  void on_accepted(std::unique_ptr<Channel> /*channel*/) override {}

  WorkerSession session_{links_, pending_, links_.links().front()->dial(Node::address_of(1)),
                         credentials().auth_key};
};

template <class... Parts>
Blob padded_frame(const Parts&... parts) {
  return Script::padded(frame_of(parts...));
}

// It attaches, and lends the regions of `keys` for one endpoint.
Script attached(const std::vector<uint8_t>& keys, bool pinned) {
  const Estate estate;
  Script seed(true, choice(pinned ? 3 : kOnRings), false, false);
  seed.then(WorkerAction::kProve)
      .then(WorkerAction::kCommand,
            padded_frame(control::OpenEndpoint{
                .counts_writes = 1, .secret = Node::address_of(2).secret, .serial = 1, .endpoint = 1}));
  for (const uint8_t key : keys) {
    const Region& region = estate.regions[key];
    seed.then(WorkerAction::kCommand, padded_frame(control::Register{.rights = region.rights,
                                                                     .pinned = pinned,
                                                                     .serial = 2,
                                                                     .region = key,
                                                                     .key = key,
                                                                     .address = far_address(key),
                                                                     .length = region.length}));
  }
  return seed;
}

void add_worker_seeds(Seeds& seeds) {
  for (size_t which = 0; which < kSamples; ++which) {
    Pending buffers;
    std::vector<uint8_t> keys;
    for (const Piece& piece : sample(which, buffers).pieces) {
      if (std::ranges::count(keys, piece.key) == 0) keys.push_back(choice(piece.key));
    }
    if (keys.empty()) continue;
    Script seed = attached(keys, which % 2 == 0);
    seed.then(WorkerAction::kCommand,
              padded_frame(control::Command{.type = Type::kCount, .object = keys[0], .value = 9}));
    for (const Blob& frame : frames_of_sample(which, 0))
      seed.then(WorkerAction::kRequest, Script::padded(frame)).then(WorkerAction::kServeRelays, choice(20));
    seeds.push_back(seed);
    seed.then(WorkerAction::kRequest, Script::padded(frames_of_sample(which, 0).front()));
    const Type type = std::array{Type::kRevoke, Type::kCloseEndpoint, Type::kNoticeCredit}[which % 3];
    seed.then(WorkerAction::kCommand,
              padded_frame(control::Command{
                  .type = type, .serial = 3, .object = type == Type::kRevoke ? keys[0] : 1U}))
        .then(WorkerAction::kCommand, padded_frame(control::Relay{.type = Type::kRelayed}));
    seeds.push_back(seed);
  }
  seeds.push_back(
      Script(true)
          .then(WorkerAction::kCommand,
                padded_frame(HelloFrame{.keyed = 1, .protocol = Protocol::kControl, .public_key = {9}}))
          .then(WorkerAction::kCommand, padded_frame(ProofFrame{FrameType::kProof})));
}

void add_target_seeds(Seeds& seeds) {
  const Blob store = padded_frame(control::Relay{.type = Type::kStore, .length = 8}, filler(8));
  seeds.push_back(Script(false)
                      .then(TargetAction::kFrame, padded_frame(HelloFrame{.type = FrameType::kChallenge,
                                                                          .keyed = 1,
                                                                          .protocol = Protocol::kControl,
                                                                          .public_key = {9}}))
                      .then(TargetAction::kFrame, padded_frame(ProofFrame{FrameType::kWelcome}))
                      .then(TargetAction::kRelay, store));
  seeds.push_back(Script(false)
                      .then(TargetAction::kProve)
                      .then(TargetAction::kFrame, padded_frame(control::Answer{}))
                      .then(TargetAction::kFrame, padded_frame(control::Doorbell{})));
  // The last bytes of each region, and one byte further.
  const Estate estate;
  for (const Region& region : estate.regions) {
    for (const uint32_t length : {8, 96}) {
      Script& seed = seeds.emplace_back(false, choice(length == 8 ? 0 : 2)).then(TargetAction::kProve);
      for (const size_t address : {region.length - length, region.length - length + 1}) {
        control::Relay relay{.type = Type::kLoad, .length = length, .region = region.key, .address = address};
        seed.then(TargetAction::kRelay, padded_frame(relay));
        relay.type = Type::kStore;
        seed.then(TargetAction::kRelay, padded_frame(relay, filler(length)));
      }
    }
  }
}

}  // namespace

void run_control(Step scene, Steps steps) {
  const auto play = [&](auto&& rig) {
    for (const Step& step : steps) rig.play(step);
    rig.finish();
  };
  const bool at_worker = scene.flag();
  at_worker ? play(WorkerRig(scene)) : play(TargetRig(scene));
}

Seeds control_seeds() {
  Seeds seeds;
  add_worker_seeds(seeds);
  add_target_seeds(seeds);
  return seeds;
}

}  // namespace rdmo::test::fuzz
