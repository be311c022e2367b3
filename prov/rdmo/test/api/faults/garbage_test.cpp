// SPDX-License-Identifier: BSD-2-Clause
// Bytes that no rdmo would send cost their connection, and one line of the log.
#include <unistd.h>

#include "faults/gauges.hpp"
#include "faults/impostor.hpp"
#include "messaging/host.hpp"
#include "messaging/transfer.hpp"

namespace rdmo::test::faults {
namespace {

using Flaw = Impostor::Flaw;

// An endpoint with a real peer, and a receive that names that peer and would fail with its connection.
class Bystanders {
 public:
  Bystanders() {
    const fi_addr_t from = target.insert(real_.emplace().address());
    messaging::deliver(*real_, real_->insert(target.address()), target);
    messaging::post_trecv(target, awaited_, {.source = from});
  }

  void expect_dropped(const char* what, const std::function<void(Impostor&)>& misbehave) {
    SCOPED_TRACE(what);
    const messaging::LogCapture log(FI_LOG_WARN);
    Impostor impostor(door);
    misbehave(impostor);
    wait_until([&] { return impostor.was_dropped() && !log.text().empty(); });
    messaging::deliver(*real_, 0, target);
    EXPECT_EQ(std::ranges::count(log.text(), '\n'), 1) << log.text();
  }

  void greet(Impostor& impostor, Greeting greeting) const {
    impostor.begin();
    impostor.greet(target.address(), greeting);
  }

 private:
  messaging::Buffer awaited_{8};

 public:
  Node target{{.caps = messaging::kDirectedCaps}};
  const Door door = Door::of(getpid(), target.address());

 private:
  std::optional<Node> real_;
};

TEST_IF(!with_worker(), Garbage, FromAStrangerCostsItsConnectionAndOneLine) {
  Bystanders scene;
  scene.expect_dropped("another protocol", [](Impostor& it) { it.send_raw(pattern(200, 1)); });
  scene.expect_dropped("another version of the link", [](Impostor& it) { it.begin(Flaw::kVersion); });
  scene.expect_dropped("another version of the frames",
                       [&](Impostor& it) { scene.greet(it, Greeting::kOtherVersion); });
  scene.expect_dropped("a record of no length that a frame has", [](Impostor& it) {
    it.begin();
    it.send_bad_record();
  });
  scene.expect_dropped("frames of noise", [](Impostor& it) {
    it.begin();
    for (size_t seed = 1; seed < 10; ++seed) it.send_frame(pattern(7 * seed, seed));
  });
  if (!scene.door.is_unix()) return;
  // Mapping either could raise SIGBUS.
  scene.expect_dropped("memory that can shrink", [](Impostor& it) { it.begin(Flaw::kUnsealed); });
  scene.expect_dropped("too little memory", [](Impostor& it) { it.begin(Flaw::kWrongSize); });
}

TEST_IF(on_own_link() && !with_worker(), Garbage, FromAnAdmittedPeerCostsItsConnectionAndOneLine) {
  Bystanders scene;
  scene.expect_dropped("a record of no length that a frame has", [&](Impostor& it) {
    scene.greet(it, Greeting::kSound);
    it.send_bad_record();
  });
  const Bytes cut_short = [] {
    Bytes frame = write_frame({}, pattern(8, 1));
    frame.pop_back();
    return frame;
  }();
  for (const Bytes& frame : {Bytes(16, 0xee), message_frame(pattern(9 * kKiB, 1)), cut_short}) {
    scene.expect_dropped("a malformed frame", [&](Impostor& it) {
      scene.greet(it, Greeting::kSound);
      for (int again = 0; again < 2; ++again) it.send_frame(frame);
    });
  }
}

TEST_IF(on_own_link() && !with_worker(), Strangers, WithoutTheSecretDeliverNothingAndTouchNoMemory) {
  Bystanders scene;
  const Region region(scene.target, 8);
  const auto intrude = [&](Impostor& it) {
    it.send_frame(write_frame(region.remote(), pattern(8, 1)));
    it.send_frame(message_frame(pattern(8, 2)));
  };
  scene.expect_dropped("no greeting", [&](Impostor& it) {
    it.begin();
    intrude(it);
  });
  scene.expect_dropped("a wrong secret", [&](Impostor& it) {
    scene.greet(it, Greeting::kWrongSecret);
    intrude(it);
  });
  messaging::Buffer in(8);
  messaging::post_recv(scene.target, in);
  EXPECT_FALSE(poll_cq(scene.target.rx_cq));
  EXPECT_TRUE(all_bytes(region.data(), region.size(), 0));

  // The secret is all that they lacked.
  Impostor admitted(scene.door);
  scene.greet(admitted, Greeting::kSound);
  intrude(admitted);
  scene.target.rx_ok();
  EXPECT_TRUE(in.holds(8, 2));
  EXPECT_TRUE(has_pattern(region.data(), region.size(), 1));
}

}  // namespace
}  // namespace rdmo::test::faults
