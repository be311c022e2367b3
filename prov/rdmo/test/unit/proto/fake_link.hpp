// A link inside one thread, which takes every liberty that link.hpp allows, as its seed decides.
// It reads no clock and wakes no sleeper. A caller that breaks link.hpp's rules gets std::logic_error.
#pragma once

#include <map>

#include "dice.hpp"
#include "link/link_set.hpp"
#include "wire/frames.hpp"

namespace rdmo::test {

// All but `kind`, `traits` and `rings` may be changed at any time.
struct FakeOptions {
  LinkKind kind = LinkKind::kTcp;  // Never kShm, which the engine takes for the real one.
  Channel::Traits traits{};
  bool coherent_atomics = false;
  size_t queue_bytes = kMiB;  // Each way. An empty queue takes a frame of any size.
  // Frames cross the shm link's rings, which decide what fits in place of `queue_bytes`. None is held, and
  // there are no bodies.
  bool rings = false;

  // That a frame, a part of a body, a job, an accept or an end waits for a later round; and that a channel
  // turns full for a while.
  unsigned delay_percent = 0;
  unsigned hold_percent = 0;  // That an urgent frame waits for the next flush, as behind a full socket.
  unsigned refuse_job_percent = 0;
  unsigned refuse_pin_percent = 0;
  unsigned refuse_copy_percent = 0;

  enum class Dial : uint8_t { kConnects, kFailsAtOnce, kFailsLater, kThrows };
  Dial dial = Dial::kConnects;
  bool full = false;       // No channel takes anything.
  bool jobs_wait = false;  // No job runs or ends.
  bool ends_wait = false;  // Nobody hears that the other side has closed.
};

class FakeChannel;
class FakeLink;

// What the links of one kind are plugged into. It outlives them.
class FakeNetwork : Immovable {
 public:
  explicit FakeNetwork(const FakeOptions& chosen = {}, uint64_t seed = 1);

  // Listens on the address's `target`.
  std::unique_ptr<Link> open(const LinkContext& context, const Address& self);
  // Accepts what has been dialled, as a real link does from the poller. Call it between rounds of progress.
  unsigned accept();
  // Nothing is under way, apart from what the options hold up.
  [[nodiscard]] bool idle() const;

  // Resets the connections between two endpoints. Some of what is on its way is lost.
  void cut(const NetAddress& one, const NetAddress& other);

  [[nodiscard]] size_t channels() const;  // Two to a connection.
  [[nodiscard]] size_t pins() const { return pins_.size(); }
  [[nodiscard]] size_t sent(FrameType type) const { return sent_[static_cast<size_t>(type)]; }
  [[nodiscard]] size_t jobs_started() const { return jobs_started_; }

  FakeOptions options;

 private:
  friend class FakeChannel;
  friend class FakeLink;
  friend class FakePin;

  struct Pinned {
    const Link* link;
    MutableBytes memory;
    unsigned access;
  };

  bool delays() { return dice_.chance(options.delay_percent); }

  Dice dice_;
  std::vector<FakeLink*> links_;
  std::map<const Link*, std::vector<FakeChannel*>> channels_;
  std::map<uint64_t, Pinned> pins_;
  uint64_t last_key_ = 0;
  std::array<size_t, 256> sent_{};
  size_t jobs_started_ = 0;
};

// One link to each network, in that order of preference.
LinkOpener fake_opener(std::vector<FakeNetwork*> networks);

}  // namespace rdmo::test
