// SPDX-License-Identifier: BSD-2-Clause
// Short ways to send, receive and check messages.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <deque>
#include <map>

#include "harness/harness.hpp"

namespace rdmo::test::messaging {

using namespace std::chrono_literals;

inline constexpr size_t kTinyBytes = 24;
inline constexpr size_t kEagerBytes = 4 * kKiB;
inline constexpr size_t kSegmentedBytes = 40 * kKiB;
inline constexpr size_t kRendezvousBytes = 260 * kKiB;
// One size for each way that a message can travel.
inline constexpr std::array kProtocolSizes{kTinyBytes, kEagerBytes, kSegmentedBytes, kRendezvousBytes};

inline constexpr uint64_t kAnyTag = ~uint64_t{0};
inline constexpr uint64_t kUsualCaps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
inline constexpr uint64_t kDirectedCaps = kUsualCaps | FI_DIRECTED_RECV | FI_SOURCE;

// How long something that must not happen is given the chance to.
inline constexpr auto kChance = 20ms;

// The memory of one operation. Its address is that operation's context.
class Buffer {
 public:
  // To receive into.
  explicit Buffer(size_t len);
  // To send: a pattern.
  Buffer(size_t len, uint64_t seed);

  [[nodiscard]] uint8_t* data() { return bytes_.data(); }
  [[nodiscard]] size_t size() const;
  // Does it start with `len` bytes of that pattern, with the rest and what follows it unchanged?
  [[nodiscard]] testing::AssertionResult holds(size_t len, uint64_t seed) const;
  [[nodiscard]] testing::AssertionResult untouched() const { return holds(0, 0); }

 private:
  [[maybe_unused]] fi_context2 for_provider_{};  // FI_CLAIM needs it at the context's address.
  Bytes bytes_;
};

// Growing it moves no buffer.
using Buffers = std::deque<Buffer>;

// The arguments of a *msg call that most tests leave alone.
struct How {
  uint64_t tag = 0;
  uint64_t ignore = 0;
  fi_addr_t source = FI_ADDR_UNSPEC;
  uint64_t flags = 0;
  uint64_t data = 0;
};

// One call each, and its result.
ssize_t try_send(fid_ep* ep, fi_addr_t to, Buffer& buffer, const How& how = {});
ssize_t try_tsend(fid_ep* ep, fi_addr_t to, Buffer& buffer, const How& how = {});
ssize_t try_recv(fid_ep* ep, Buffer& buffer, const How& how = {});
ssize_t try_trecv(fid_ep* ep, Buffer& buffer, const How& how = {});

// The same under post().
void post_send(Node& node, fi_addr_t to, Buffer& buffer, const How& how = {}, Where where = Where::current());
void post_tsend(Node& node, fi_addr_t to, Buffer& buffer, const How& how = {},
                Where where = Where::current());
void post_recv(Node& node, Buffer& buffer, const How& how = {}, Where where = Where::current());
void post_trecv(Node& node, Buffer& buffer, const How& how = {}, Where where = Where::current());

// The next `count` entries by context, for completions whose order is not promised.
std::map<const void*, Completion> collect(fid_cq* cq, size_t count, Where where = Where::current());

// One small message from posting to both completions. Returns the receiver's.
Completion deliver(Node& sender, fi_addr_t to, Node& receiver, Where where = Where::current());
// The halves of that, for nodes in different processes.
void send_one(Node& sender, fi_addr_t to, Where where = Where::current());
Completion receive_one(Node& receiver, Where where = Where::current());

// Returns once all earlier messages have arrived, and fails if one of them completed a receive meanwhile.
void settle(Node& sender, fi_addr_t to, Node& receiver, Where where = Where::current());

// Two nodes in this process, so that a test decides the order of all that happens on both sides.
struct Duo {
  explicit Duo(const Options& options = {}) : Duo(options, options) {}
  Duo(const Options& sending, const Options& receiving) : sender(sending), receiver(receiving) {
    if (sending.enable && receiving.enable) introduce();
  }

  // For a test that enables the endpoints itself.
  void introduce() {
    to = sender.insert(receiver.address());
    from = receiver.insert(sender.address());
  }

  Completion deliver(Where where = Where::current()) {
    return messaging::deliver(sender, to, receiver, where);
  }
  void settle(Where where = Where::current()) { messaging::settle(sender, to, receiver, where); }

  Node sender;
  Node receiver;
  fi_addr_t to = FI_ADDR_NOTAVAIL;    // The receiver, in the sender's address vector.
  fi_addr_t from = FI_ADDR_NOTAVAIL;  // The sender, in the receiver's.
};

// Objects beside those of a Node.
Owned<fid_cq> open_cq(fid_domain* domain, fi_wait_obj wait = FI_WAIT_NONE);
Owned<fid_cntr> open_counter(fid_domain* domain, fi_wait_obj wait = FI_WAIT_NONE);
Owned<fid_av> open_av(fid_domain* domain);
// Bound to nothing, and not enabled.
Owned<fid_ep> open_bare_endpoint(fid_domain* domain, fi_info* info);

// What fi_getinfo answers, or null for -FI_ENODATA.
Info query(const fi_info* hints, uint32_t version = FI_VERSION(1, 17), Where where = Where::current());

Address name_of(fid_ep* ep);

// A framed ring in registered memory.
class RingLog : public Region {
 public:
  RingLog(Node& node, size_t capacity, uint32_t more_flags = 0);

  [[nodiscard]] bool empty() const;
  // Releases the oldest record, and returns a copy.
  Bytes take(Where where = Where::current());
};

}  // namespace rdmo::test::messaging
