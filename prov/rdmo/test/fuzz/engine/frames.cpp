// An admitted peer sends anything to an engine that has regions, logs, receives and operations under way.
#include "test/fuzz/engine/outlet.hpp"
#include "test/fuzz/engine/samples.hpp"

namespace rdmo::test::fuzz {
namespace {

enum class FrameAction : uint8_t {
  // The peer's.
  kFrame,
  kFrameWithBody,
  kConnect,
  kAccept,
  kSwitchWire,
  kHangUp,
  kToggleReading,
  // The application's.
  kPost,
  kReceive,
  kPeek,
  kConsume,
  kToggleRegion,
  kWait,
  kCount,
};

constexpr std::array<size_t, 5> kReceiveBytes{0, 100, 9 * kKiB, kSarBytes + 1, 130 * kKiB};

constexpr Secret kRoutedSecret{1};

enum class PeerKind : uint8_t { kPlain, kNamed, kWithWorker, kCount };

// Its worker listens in the same place, so the script is that too.
Address peer_address(PeerKind kind) {
  Address address = Node::address_of(RawPeer::kIndex);
  if (kind == PeerKind::kWithWorker) address.worker = address.target;
  return kind == PeerKind::kNamed ? Address::named(address.target) : address;
}

class FrameRig {
 public:
  explicit FrameRig(Step scene) : world_(link_of(scene)), peer_(peer_address(scene.action<PeerKind>())) {
    node_.ordering = static_cast<Ordering>(scene.below(3));
    if (scene.flag()) node_.settings.unexpected_limit_bytes = 0;
    if (scene.flag()) node_.settings.staging_limit_bytes = 1;
    open_node(node_);
    for (Region& region : estate_.regions) (void)node_.regions.add(region);
    wire_ = &outlet_.greet(node_.address);
    rest();
  }

  ~FrameRig() { close_node(node_); }

  void play(Step step) {
    act(step);
    rest();
    for (Pending& pending : pending_) {
      if (pending.ticket->waits()) continue;
      pending.data.reset();
      pending.result.reset();
    }
  }

  // It has cost the peer its connections, and nobody else anything.
  void finish() {
    outlet_.shut();
    for (int i = 0; i < 2; ++i) {
      pass_time(std::chrono::minutes(1));
      rest();
    }
    for (Pending& pending : pending_) {
      expect(pending.ticket->refusal != 0 || !pending.ticket->waits() || node_.cancel(*pending.ticket),
             "whatever needed a lost peer ends");
      expect(pending.ticket->events.size() <= 1, "nothing ends twice");
    }
    for (Pending& many : many_) node_.cancel(*many.ticket);
    expect(node_.engine->initiator().operations().room() == kMaxOperations, "no operation is left over");
    expect(node_.engine->inbox().receives().room() == kMaxReceives, "no receive is left over");
    for (const Region& region : estate_.regions) expect(region.users == 0, "a lost peer holds no region");
    Outlet other(world_.network, Node::address_of(1));
    Wire& wire = other.greet(node_.address);
    come_to_rest([&] { return other.progress() + node_.progress(); });
    wire.send(bytes_of(RequestHeader{FrameType::kRequest, Verb::kFlush, 0, 0, 0, 0, 0, 0, 0}));
    come_to_rest([&] { return other.progress() + node_.progress(); });
    expect(wire.has_received(FrameType::kDone), "another peer is served");
  }

 private:
  static FakeOptions link_of(Step& scene) {
    const size_t traits = scene.below(kTraits);
    return link_for(traits, scene.flag() ? 2000 : kMiB);
  }

  void rest() {
    come_to_rest([&] { return outlet_.progress() + node_.progress(); });
  }

  // Answers the engine's dial, as the peer or as its worker.
  void accept(bool as_worker) {
    const Secret workers = peer_.is_named() ? kRoutedSecret : worker_secret_for(peer_.secret);
    wire_->shake_hands({.secret = as_worker ? workers : peer_.secret}, {.incarnation = 1000});
  }

  void act(Step& step) {
    switch (step.action<FrameAction>()) {
      case FrameAction::kFrame:
        return wire_->send(step.padded());
      case FrameAction::kFrameWithBody: {
        const size_t body_bytes = step.take<uint16_t>();
        return wire_->send(step.rest(), body_bytes);
      }
      case FrameAction::kConnect:
        wire_ = &outlet_.greet(node_.address, 1000 + step.below(2));
        return;
      case FrameAction::kAccept:
        return accept(step.flag());
      case FrameAction::kSwitchWire:
        wire_ = &outlet_.wires[step.below(outlet_.wires.size())];
        return;
      case FrameAction::kHangUp:
        return wire_->hang_up();
      case FrameAction::kToggleReading:
        outlet_.reads = !outlet_.reads;
        return;
      case FrameAction::kPost:
        return post(step);
      case FrameAction::kReceive:
        return receive(step);
      case FrameAction::kPeek:
        return peek(step);
      case FrameAction::kConsume:
        if (const size_t key = step.below(kKeys); !closed_[key]) estate_.consume(key);
        return;
      case FrameAction::kToggleRegion:
        return toggle(step.below(kKeys));
      default:
        return pass_time(std::chrono::milliseconds(step.take<uint16_t>()));
    }
  }

  void post(Step& step) {
    Pending& pending = pending_.emplace_back();
    Call call = sample(step.below(kSamples), pending);
    call.post.fence = step.flag();
    call.post.inject = step.flag() && pending.data && pending.data->bytes().size() <= kInjectBytes;
    pending.ticket = &node_.post(index_, call);
    if (call.post.inject) pending.data.reset();
  }

  void receive(Step& step) {
    const size_t bytes = kReceiveBytes[step.below(kReceiveBytes.size())];
    const size_t kind = step.below(3);
    const fi_addr_t source = step.flag() ? index_ : FI_ADDR_UNSPEC;
    Pending& pending = (kind == 2 ? many_ : pending_).emplace_back();
    const MutableBytes buffer = pending.result.emplace(bytes).bytes();
    pending.ticket =
        kind == 2 ? &node_.receive_many(buffer, 16, source)
                  : &node_.receive(buffer,
                                   {.ignore = kind == 0 ? ~0ULL : 0, .source = source, .tagged = kind == 0});
  }

  void peek(Step& step) {
    const auto mode = step.flag() ? Inbox::Peek::kDiscard : Inbox::Peek::kClaim;
    Ticket& ticket = node_.peek({.ignore = step.take<uint8_t>()}, mode);
    if (mode != Inbox::Peek::kClaim || !ticket.succeeded() || step.flag()) return;
    ticket.events.clear();
    Pending& pending = pending_.emplace_back();
    pending.ticket = &ticket;
    expect(node_.receive_claimed(ticket, pending.result.emplace(100).bytes(), false), "a claim holds");
  }

  void toggle(size_t key) {
    closed_[key] = !closed_[key];
    if (closed_[key]) {
      node_.regions.remove(estate_.regions[key]);
      expect(estate_.regions[key].users == 0, "nothing refers to a closed region");
      estate_.memory(key).forbid();
    } else {
      estate_.memory(key).allow();
      (void)node_.regions.add(estate_.regions[key]);
    }
  }

  Estate estate_;
  std::array<bool, kKeys> closed_{};
  std::deque<Pending> pending_;
  std::deque<Pending> many_;  // FI_MULTI_RECV
  World world_;
  const Address peer_;
  Node& node_ = world_.add_closed();
  const fi_addr_t index_ = node_.book.insert(peer_);
  Outlet outlet_{world_.network, peer_};
  Wire* wire_ = nullptr;
};

Script& send_all(Script& script, const std::vector<Blob>& frames) {
  for (const Blob& frame : frames) {
    if (load<FrameType>(frame.data()) == FrameType::kBody) {
      script.then(FrameAction::kFrameWithBody, load<uint16_t>(&frame.at(sizeof(DataHeader))), frame);
    } else {
      script.then(FrameAction::kFrame, Script::padded(frame));
    }
  }
  return script;
}

// Every answer that a peer could give to an operation.
std::vector<std::vector<Blob>> answers_to(OpId id, const Pending& buffers) {
  const Blob done = frame_of(DoneHeader{}, IdRun{id});
  std::vector<std::vector<Blob>> answers{{done}, {frame_of(FailFrame{.reason = Reason::kLogFull, .id = id})}};
  if (buffers.data)
    answers.push_back({frame_of(PullFrame{.id = id, .end = buffers.data->bytes().size()}), done});
  if (!buffers.result) return answers;
  const Bytes result = filler(buffers.result->bytes().size());
  answers.push_back({frame_of(DataHeader{FrameType::kData, kReply | kLast, 0, id, 0}, result)});
  answers.push_back(
      {frame_of(DataHeader{FrameType::kBody, kReply, 0, id, 0}, uint64_t{result.size()}), done});
  return answers;
}

void add_sample_seeds(Seeds& seeds) {
  const Blob credit = frame_of(CreditFrame{.bytes = kMiB});
  const Blob key = frame_of(KeyReplyFrame{.access = 15, .key = kPlainKey, .length = kMiB});
  for (size_t which = 0; which < kSamples; ++which) {
    for (size_t traits = 0; traits < kTraits; ++traits) {
      const Script scene(choice(traits), uint32_t{0});
      const std::vector<Blob> frames = frames_of_sample(which, traits);
      Script& served = send_all(seeds.emplace_back(scene), frames);
      served.then(FrameAction::kReceive, choice(3), choice(which % 2))
          .then(FrameAction::kConsume, kWaitingKey);
      send_all(served, frames);
      Pending buffers;
      (void)sample(which, buffers);
      if (traits == 0 || traits == 2) continue;  // Answers differ only with bodies, RDMA and rings.
      for (const std::vector<Blob>& answer : answers_to(0, buffers)) {
        Script& asking =
            send_all(seeds.emplace_back(scene), {credit}).then(FrameAction::kPost, choice(which));
        send_all(send_all(asking, {key}), answer).then(FrameAction::kPost, choice(which));
      }
    }
  }
}

// Each verb on the last bytes of each region, and one byte further.
void add_edge_seeds(Seeds& seeds) {
  const Estate estate;
  for (const Region& region : estate.regions) {
    for (const Verb verb : {Verb::kWrite, Verb::kRead, Verb::kAtomic, Verb::kAppendPointer}) {
      const uint8_t flags = verb == Verb::kRead ? kFetch : 0;
      const RequestHeader header{FrameType::kRequest, verb, flags, FI_SUM, 0, FI_UINT8, 0, 1, 0};
      Script& seed = seeds.emplace_back(choice(0));
      for (const size_t address : {region.length - 8, region.length - 7})
        send_all(seed, {frame_of(header, Piece{address, 8, region.key}, filler(header.data_bytes(8)))});
    }
  }
}

// Signals, and fences behind appends that wait for room, with and without a peer that hangs up.
void add_fence_seeds(Seeds& seeds) {
  const auto request = [](Verb verb, int flags, int extras, Key key, size_t bytes) {
    const RequestHeader header{
        FrameType::kRequest, verb, static_cast<uint8_t>(flags), 0, 0, 0, static_cast<uint8_t>(extras), 1, 0};
    const Blob signal = header.signals() ? frame_of(Signal{8, kPlainKey, 1}) : Blob();
    return frame_of(header, signal, Piece{0, bytes, key}, filler(bytes));
  };
  for (const int flags : {0, int{kInjected}}) {
    for (const FrameAction action : {FrameAction::kHangUp, FrameAction::kToggleRegion, FrameAction::kWait}) {
      Script& seed = seeds.emplace_back(choice(0));
      send_all(seed, std::vector(9, request(Verb::kAppend, flags, kSignalAdds, kWaitingKey, 240)));
      send_all(seed, {request(Verb::kWrite, flags, kFenced | kSignalSets, kWriteOnlyKey, 8),
                      request(Verb::kAppend, flags, 0, kWaitingKey, 240),
                      request(Verb::kWrite, kInjected, kFenced, kPlainKey, 8)});
      seed.then(action);
      for (int i = 0; i < 4; ++i) seed.then(FrameAction::kConsume, kWaitingKey);
    }
  }
}

// The peer stops reading until the ring is full, and it then wraps.
void add_full_ring_seeds(Seeds& seeds) {
  for (const size_t which : {1, 13}) {
    Script& seed = send_all(seeds.emplace_back(choice(kOnRings)), {frame_of(CreditFrame{.bytes = kMiB})});
    seed.then(FrameAction::kToggleReading);
    for (size_t i = 0; i < 80; ++i) seed.then(FrameAction::kPost, choice(i % 8 == 7 ? 7 : which));
    seed.then(FrameAction::kToggleReading);
  }
}

void add_other_seeds(Seeds& seeds) {
  for (const Blob& frame :
       {frame_of(KeyFrame{FrameType::kKeyQuery}), frame_of(KeyFrame{FrameType::kKeyRevoke}),
        frame_of(MapFrame{}), frame_of(ServerFrame{}), frame_of(PositionFrame{FrameType::kBye}),
        frame_of(PositionFrame{FrameType::kSeen}), frame_of(PositionFrame{FrameType::kDisconnect}),
        frame_of(ResultsHeader{.ids = {0, 2}}, uint64_t{0}), frame_of(QueryFrame{FrameType::kKeepOpen}),
        frame_of(CreditFrame{.type = FrameType::kCreditQuery, .bytes = 700}),
        frame_of(QueryFrame{FrameType::kSeenQuery}), frame_of(QueryFrame{FrameType::kServerQuery})}) {
    send_all(seeds.emplace_back(choice(3)), {frame}).then(FrameAction::kToggleRegion, kPlainKey);
  }
  const Blob large = frame_of(MessageHeader{FrameType::kRendezvous, kTagged, 0, 0, 0, 0}, uint64_t{kMiB},
                              Source{0, kMiB, 0});
  send_all(seeds.emplace_back(choice(2)).then(FrameAction::kReceive, choice(4)), {large, large})
      .then(FrameAction::kPeek);
  // A request goes to the peer's worker, which drains or dies.
  const Blob route = frame_of(ServerFrame{
      .who = Executes::kWorker, .worker = peer_address(PeerKind::kPlain).target, .secret = kRoutedSecret});
  for (const PeerKind kind : {PeerKind::kNamed, PeerKind::kWithWorker}) {
    Script seed(choice(0), false, kind);
    send_all(seed, {route}).then(FrameAction::kPost, choice(13)).then(FrameAction::kSwitchWire, choice(1));
    seed.then(FrameAction::kAccept, true).then(FrameAction::kPost, choice(7));
    send_all(seeds.emplace_back(seed),
             {frame_of(ServerFrame{.who = Executes::kRecall}), frame_of(DoneHeader{}, IdRun{0, 2})});
    seed.then(FrameAction::kHangUp)
        .then(FrameAction::kPost, choice(5))
        .then(FrameAction::kSwitchWire, choice(0));
    seeds.push_back(send_all(seed, {frame_of(ServerFrame{.who = Executes::kStandIn})}));
  }
}

}  // namespace

void run_frames(Step scene, Steps steps) {
  FrameRig rig(scene);
  for (const Step& step : steps) rig.play(step);
  rig.finish();
}

Seeds frames_seeds() {
  Seeds seeds;
  add_sample_seeds(seeds);
  add_edge_seeds(seeds);
  add_fence_seeds(seeds);
  add_full_ring_seeds(seeds);
  add_other_seeds(seeds);
  return seeds;
}

}  // namespace rdmo::test::fuzz
