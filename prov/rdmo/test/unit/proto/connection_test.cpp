// The connection map and the handshake.
#include "raw_peer.hpp"
#include "seeds.hpp"

namespace rdmo::test {
namespace {

TEST(Connections, SimultaneousDialsSettleOnOneAndLoseNothing) {
  for_each_seed(60, [](Dice& dice) {
    World world({.delay_percent = 60}, dice.word());
    Node& a = world.add();
    Node& b = world.add();
    const bool a_first = dice.chance(50);
    Node& first = a_first ? a : b;
    Node& second = a_first ? b : a;
    const Ticket& there = first.post(second.index, Call::message({}, 1, kTagged | kAckArrival));
    for (size_t rounds = dice.below(6); rounds != 0; --rounds) world.round();
    const Ticket& back = second.post(first.index, Call::message({}, 2, kTagged | kAckArrival));
    world.settle();
    EXPECT_TRUE(there.succeeded() && back.succeeded());
    EXPECT_EQ(world.network.channels(), 2U);
    EXPECT_EQ(a.stat(Stat::kReceived), 1U);
    EXPECT_EQ(b.stat(Stat::kReceived), 1U);
  });
}

// On verbs a connection's end travels by TCP, and frames by RDMA.
TEST(Connections, ADialThatGaveWayIsNotWelcomedWhileItsEndIsLate) {
  World world;
  Node& a = world.add();
  Node& b = world.add();
  world.network.options.ends_wait = true;
  const Ticket& there = a.post(b.index, Call::flush());
  const Ticket& back = b.post(a.index, Call::flush());
  const auto run = [&] {
    for (int i = 0; i < 100; ++i) world.round();
  };
  run();
  ASSERT_TRUE(there.succeeded() && back.succeeded());
  a.book.remove(b.index);
  run();
  const Ticket& again = b.post(a.index, Call::flush());
  world.network.options.ends_wait = false;
  run();
  EXPECT_TRUE(again.succeeded());
}

TEST(Connections, NothingOvertakesAWelcomeThatFindsTheLinkFull) {
  World world;
  Node& a = world.add();
  Node& b = world.add();
  const Ticket& there = a.post(b.index, Call::message({}, 1, kTagged | kAckArrival));
  world.network.options.full = true;
  world.settle();
  const Ticket& back = b.post(a.index, Call::message({}, 2, kTagged | kAckArrival));
  world.network.options.full = false;
  world.settle();
  EXPECT_TRUE(there.succeeded() && back.succeeded());
}

TEST(Connections, ARecordedHandshakeAdmitsNobody) {
  World world;
  Node& node = world.add();
  std::vector<Blob> recorded;
  {
    RawPeer member(world, node);
    recorded = member.greet();
    ASSERT_TRUE(member.welcomed());
  }
  const Blob message = frame_of(MessageHeader{FrameType::kEager, 0, 0, 0, 0, 0});
  for (const Blob& answer : {recorded.at(1), message}) {
    world.settle();
    RawPeer stranger(world, node);
    for (const Blob& frame : {recorded.at(0), answer, message}) stranger.send(frame);
    EXPECT_TRUE(stranger.dropped);
  }
  EXPECT_EQ(node.stat(Stat::kReceived), 0U);
}

TEST(Connections, EndpointsWithOneAuthKeySettleSimultaneousDials) {
  for_each_seed(20, [](Dice& dice) {
    World world({.delay_percent = 60}, dice.word());
    Node& a = world.add();
    Node& b = world.add();
    for (Node* node : {&a, &b}) {
      node->close();
      node->auth_key = AuthKey::of(noise(20, 1));
      node->open();
    }
    const Ticket& there = a.post(b.index, Call::message({}, 1, kTagged | kAckArrival));
    for (size_t rounds = dice.below(10); rounds != 0; --rounds) world.round();
    const Ticket& back = b.post(a.index, Call::message({}, 2, kTagged | kAckArrival));
    world.settle();
    EXPECT_TRUE(there.succeeded() && back.succeeded());
    EXPECT_EQ(world.network.channels(), 2U);
  });
}

// The second message needs over three quarters of the credit, and a query leaves no room for it on the link.
TEST(Connections, AnEmptyGrantDrawsNoFurtherQueryForTheSameMessage) {
  World world({.queue_bytes = 2000});
  Node& a = world.add();
  Node& b = world.add_closed();
  b.settings.unexpected_limit_bytes = 0;
  b.open();
  world.connect(a, b);
  const size_t queries = world.network.sent(FrameType::kCreditQuery);
  for (const size_t bytes : {size_t{6000}, kEagerBytes}) {
    const Ticket& sent = a.post(b.index, Call::message(noise(bytes, 1), 1));
    for (int i = 0; i < 100; ++i) world.round();
    EXPECT_TRUE(sent.succeeded());
  }
  EXPECT_LE(world.network.sent(FrameType::kCreditQuery), queries + 1);
}

TEST(Connections, AnEndpointSendsToItself) {
  World world;
  Node& node = world.add();
  EXPECT_TRUE(passes(world, node, node));
  EXPECT_TRUE(passes(world, node, node));
  EXPECT_EQ(node.stat(Stat::kConnections), 1U);
}

TEST(Connections, AFailedDialFallsBackToTheNextLink) {
  using Dial = FakeOptions::Dial;
  for (const Dial failure : {Dial::kFailsAtOnce, Dial::kFailsLater, Dial::kThrows}) {
    World world({.kind = LinkKind::kVerbs, .dial = failure});
    const FakeNetwork& second = world.add_network({});
    Node& a = world.add();
    EXPECT_TRUE(passes(world, a, world.add()));
    EXPECT_EQ(world.network.channels(), 0U);
    EXPECT_EQ(second.channels(), 2U);
  }
}

TEST(Connections, TheLastLinksFailureReachesTheOperationAndTheNextOneDialsAgain) {
  using Dial = FakeOptions::Dial;
  World world;
  Node& a = world.add();
  Node& b = world.add();
  for (const auto& [failure, reason] : {std::pair(Dial::kFailsAtOnce, Reason::kUnreachable),
                                        {Dial::kFailsLater, Reason::kClosedPort},
                                        {Dial::kThrows, Reason::kNoDescriptors}}) {
    world.network.options.dial = failure;
    const Ticket& sent = a.post(b.index, Call::message({}, 1));
    world.settle();
    EXPECT_EQ(sent.reason(), reason);
  }
  world.network.options.dial = Dial::kConnects;
  EXPECT_TRUE(passes(world, a, b));
}

TEST(Connections, AnInjectHearsOfAFailedDialOnItsNextTry) {
  World world;
  Node& a = world.add();
  EXPECT_EQ(a.post(1, Call::message({}, 1).silent()).refusal, -FI_EAGAIN);
  world.settle();
  EXPECT_EQ(a.post(1, Call::message({}, 1).silent()).refusal, -FI_ECONNREFUSED);
}

TEST(Connections, ALossFailsOperationsAndDirectedReceivesButAByeLeavesTheReceives) {
  for (const bool clean : {false, true}) {
    World world;
    Node& a = world.add();
    Node& b = world.add();
    const Ticket& sent = a.post(b.index, Call::message(noise(100 * kKiB, 1), 1));
    const Ticket& directed = a.receive({}, {.source = b.index});
    const Ticket& open = a.receive({});
    world.settle();
    clean ? b.close() : world.network.cut(a.address.target, b.address.target);
    world.settle();
    EXPECT_EQ(sent.reason(), Reason::kConnectionLost);
    EXPECT_TRUE(clean ? directed.waits() : directed.reason() == Reason::kConnectionLost);
    EXPECT_TRUE(open.waits());
  }
}

TEST(Connections, AReceiveFromALostPeerFailsIfItsHelloComesToNothing) {
  World world;
  Node& a = world.add();
  Node& b = world.add();
  world.connect(a, b);
  world.network.cut(a.address.target, b.address.target);
  world.settle();
  b.post(a.index, Call::flush());
  // As far as b's Proof.
  world.network.accept();
  a.progress();
  b.progress();
  world.network.options.full = true;
  world.network.options.dial = FakeOptions::Dial::kFailsLater;
  world.settle();
  const Ticket& directed = a.receive({}, {.source = b.index});
  world.settle();
  EXPECT_TRUE(directed.waits());
  b.close();
  world.settle();
  EXPECT_EQ(directed.reason(), Reason::kConnectionLost);
}

TEST(Connections, ARestartedPeerReplacesAConnectionThatNeverEnds) {
  World world;
  Node& a = world.add();
  Node& b = world.add();
  const Ticket& stale = a.post(b.index, Call::message(noise(100 * kKiB, 1), 1));
  world.settle();
  // As when its host loses power: no Bye leaves, and no reset.
  world.network.options.ends_wait = true;
  world.network.options.full = true;
  b.close();
  world.network.options.full = false;
  b.open();
  const Ticket& hello = b.post(a.index, Call::flush());
  while (hello.waits()) {
    if (!world.round()) usleep(1000);
  }
  EXPECT_TRUE(hello.succeeded());
  EXPECT_EQ(stale.reason(), Reason::kConnectionLost);
  EXPECT_TRUE(passes(world, a, b));
}

TEST(Connections, ADiallerIsWelcomedOnlyIfAllOfItIsRight) {
  using Change = void (*)(RawPeer&);
  const std::array<Change, 6> changes{[](RawPeer& raw) { raw.credentials.secret.back() ^= 1; },
                                      [](RawPeer& raw) { raw.credentials.secret = {}; },
                                      [](RawPeer& raw) { raw.credentials.auth_key.digest.back() ^= 1; },
                                      [](RawPeer& raw) { raw.credentials.auth_key = {}; },
                                      [](RawPeer& raw) { raw.credentials.protocol = Protocol::kControl; },
                                      [](RawPeer& raw) { ++raw.identity.address.magic; }};
  World world;
  Node& node = world.add();
  node.close();
  node.auth_key = AuthKey::of(noise(20, 1));
  node.open();
  for (const Change change : changes) {
    RawPeer raw(world, node);
    change(raw);
    raw.greet();
    EXPECT_TRUE(raw.dropped && !raw.welcomed());
    // It has had nothing that was made with the secret or the key.
    for (size_t i = 1; i < raw.frames.size(); ++i)
      EXPECT_TRUE(equal(raw.frames[i], frame_of(ProofFrame{.type = FrameType::kWelcome})));
  }
  RawPeer raw(world, node);
  raw.greet();
  EXPECT_TRUE(raw.welcomed() && !raw.dropped);
}

// Changes one bit of the four frames, whose bytes `at` counts through. True if the handshake succeeds.
bool survives_a_changed_bit(size_t at) {
  Handshake dialler(Party::kDialler, {.secret = {1}}, {});
  Handshake acceptor(Party::kAcceptor, {.secret = {1}}, {});
  const auto pass = [&](Bytes frame, Handshake& to) {
    Blob copy = blob_of(frame);
    if (at < copy.size()) copy[at] ^= std::byte{1} << at % 8;
    at -= copy.size();
    return to.on_frame(copy);
  };
  const Bytes challenge = pass(bytes_of(dialler.hello()), acceptor).reply;
  const Bytes proof = pass(challenge, dialler).reply;
  return pass(proof, acceptor).outcome == Handshake::Outcome::kProved &&
         pass(bytes_of(acceptor.welcome()), dialler).outcome == Handshake::Outcome::kProved;
}

TEST(Handshakes, FailIfAnyByteIsChanged) {
  constexpr size_t kAllBytes = 2 * (sizeof(HelloFrame) + sizeof(ProofFrame));
  for (size_t at = 0; at < kAllBytes; ++at) EXPECT_FALSE(survives_a_changed_bit(at)) << at;
  EXPECT_TRUE(survives_a_changed_bit(kAllBytes));
}

TEST(Handshakes, RefuseAPublicKeyThatFixesTheResultAndAProofThatIsSentBack) {
  const HelloFrame zero_key{.type = FrameType::kChallenge};
  EXPECT_TRUE(Handshake(Party::kDialler, {}, {}).on_frame(bytes_of(zero_key)).refused());

  Handshake dialler(Party::kDialler, {}, {});
  Handshake acceptor(Party::kAcceptor, {}, {});
  Blob proof = blob_of(dialler.on_frame(acceptor.on_frame(bytes_of(dialler.hello())).reply).reply);
  store(proof.data(), FrameType::kWelcome);
  EXPECT_EQ(dialler.on_frame(proof).outcome, Handshake::Outcome::kWrongProof);
}

}  // namespace
}  // namespace rdmo::test
